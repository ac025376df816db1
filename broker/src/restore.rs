//! Puts a backup in the ledger's place.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::SystemTime;

use countersign_proto::Failure;
use countersign_proto::files::unwritable;
use countersign_proto::identity::DEFAULT_TENANT;
use countersign_proto::time::timestamp;

use crate::ledger::{
    Change, DatabaseUrl, DelegationRecord, EmbeddedLedger, IdentityRecord, Ledger, PostgresLedger,
    Purpose, TenantRecord, TokenRecord,
};
use crate::machine::{Context, Event, LinkState};
use crate::state_folder::{DRAFT_PREFIX, LEDGER_FILE, lock_folder, refuse_if_moved};
use crate::{Limits, audit, sessions};

/// Replaces the ledger of a stopped broker with a copy of `backup` in which every session has
/// ended.
///
/// An action that was open in the backup may have been approved and run since, so it becomes
/// unknown. The ledger that was there is kept beside the new one.
pub async fn restore(backup: &Path, state_dir: &Path) -> Result<(), Failure> {
    let _lock = lock_folder(state_dir)?;
    refuse_if_moved(state_dir)?;
    let unreadable = |why: &dyn std::fmt::Display| {
        Failure::invalid(format!(
            "Cannot restore {}: {why}. The ledger is unchanged.",
            backup.display()
        ))
    };
    let draft = tempfile::Builder::new()
        .prefix(DRAFT_PREFIX)
        .tempfile_in(state_dir);
    let mut draft = draft.map_err(|error| unwritable(state_dir, &error))?;
    let copied =
        std::fs::File::open(backup).and_then(|mut source| std::io::copy(&mut source, &mut draft));
    if copied.map_err(|error| unreadable(&error))? == 0 {
        return Err(unreadable(&"it is empty"));
    }
    EmbeddedLedger::check(draft.path()).map_err(|why| unreadable(&why))?;
    let ledger = EmbeddedLedger::open_existing(draft.path())?;
    let path = state_dir.join(LEDGER_FILE);
    let ended = end_sessions(&ledger)
        .await
        .and(keep_restrictions(&path, &ledger).await);
    ledger.close().await;
    ended?;

    // A link rather than a rename, so that there is a ledger in place at every moment.
    let seconds = SystemTime::now()
        .duration_since(SystemTime::UNIX_EPOCH)
        .unwrap_or_default()
        .as_secs_f64();
    let replace = || -> std::io::Result<()> {
        if path.exists() {
            std::fs::hard_link(
                &path,
                state_dir.join(format!("{LEDGER_FILE}.before-{seconds:.3}")),
            )?;
        }
        draft.persist(&path)?;
        std::fs::File::open(state_dir)?.sync_all()
    };
    replace().map_err(|error| unwritable(&path, &error))
}

/// Does for a database that was put back from a backup what [`restore`] does for a file. No replica
/// may be running.
pub async fn mark_restored(url: &DatabaseUrl) -> Result<(), Failure> {
    let ledger = PostgresLedger::connect_for(url, Purpose::Restored).await?;
    end_sessions(&ledger).await
}

async fn end_sessions(ledger: &dyn Ledger) -> Result<(), Failure> {
    let (now, limits) = (SystemTime::now(), Limits::default());
    let link = LinkState::Down { since: now };
    let context = Context {
        now,
        limits: &limits,
        profile: None,
        link,
        since: now,
        last_used: now,
    };
    let mut tenants = BTreeSet::from([DEFAULT_TENANT.to_owned()]);
    for machine in sessions::load(ledger, ledger.unfinished_sessions().await?).await? {
        tenants.insert(machine.record().session.tenant.clone());
        let step = machine.step(Event::Restored, &context)?;
        ledger.commit(step.change).await?;
    }

    // A join token may have been spent since, too.
    for tenant in ledger.tenants().await? {
        for token in ledger.tokens(&tenant.name).await? {
            let token = Some(TokenRecord {
                revision: token.revision + 1,
                uses_left: 0,
                ..token
            });

            let change = Change {
                token,
                ..Default::default()
            };
            ledger.commit(change).await?;
        }
    }
    end_delegations(ledger, now).await?;

    let entry = |tenant: &String| audit::entry(tenant, "ledger.restored", audit::BROKER, now);
    let audit: Vec<_> = tenants.iter().map(entry).collect();
    ledger.commit(Change::audited(audit)).await
}

/// A grant may have been used up or revoked since the backup, a passkey removed, a sign-in link
/// used, and any budget spent.
async fn end_delegations(ledger: &dyn Ledger, now: SystemTime) -> Result<(), Failure> {
    let known = ledger.tenants().await?.into_iter().map(|it| it.name);
    let tenants: BTreeSet<String> = known.chain([DEFAULT_TENANT.to_owned()]).collect();

    let passkeys = ledger.delegations(DelegationRecord::NO_TENANT, DelegationRecord::PASSKEYS);
    let mut next: Vec<_> = passkeys.await?.iter().map(|it| it.ended(now)).collect();
    for tenant in &tenants {
        let grants = ledger.delegations(tenant, DelegationRecord::GRANTS).await?;
        next.extend(grants.iter().map(|it| it.ended(now)));

        let sign_ins = ledger
            .delegations(tenant, DelegationRecord::SIGN_INS)
            .await?;
        let linked = sign_ins.iter().filter(|it| it.link.is_some());
        next.extend(linked.map(|it| DelegationRecord {
            link: None,
            ..it.next()
        }));

        let key = DelegationRecord::RESTORED;
        let mark = ledger.delegations(tenant, key).await?.pop();
        next.push(DelegationRecord {
            restore_time: Some(timestamp(now)),
            expire_time: None,
            ..mark.unwrap_or(DelegationRecord::blank(tenant, key)).next()
        });
    }
    ledger.commit_with(Change::default(), next).await
}

/// Whoever was shut out after the backup stays shut out, if the ledger at `replaced` can still say
/// who that is.
async fn keep_restrictions(replaced: &Path, ledger: &dyn Ledger) -> Result<(), Failure> {
    let read = async || {
        let old = EmbeddedLedger::open_existing(replaced).ok()?;
        let restrictions = old.restrictions().await;
        old.close().await;
        restrictions.ok()
    };
    let Some(restrictions) = read().await else {
        tracing::warn!(
            "There is no readable ledger to replace. Revoke again whoever was revoked after the backup."
        );
        return Ok(());
    };
    for record in restrictions.identities {
        let stored = ledger
            .identity(&record.tenant, &record.role, &record.name)
            .await?
            .unwrap_or_default();
        let identity = Some(IdentityRecord {
            revision: stored.revision + 1,
            ..record
        });

        let change = Change {
            identity,
            ..Default::default()
        };
        ledger.commit(change).await?;
    }
    let known = ledger.tenants().await?;
    for name in restrictions.suspended_tenants {
        let stored = known.iter().find(|tenant| tenant.name == name);
        let revision = stored.map_or(0, |tenant| tenant.revision) + 1;

        let tenant = Some(TenantRecord {
            name,
            revision,
            suspended: true,
        });
        let change = Change {
            tenant,
            ..Default::default()
        };
        ledger.commit(change).await?;
    }
    Ok(())
}
