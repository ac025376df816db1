//! What an admin sees of identities, hosts and tenants, and how they restrict them.

use std::collections::BTreeMap;
use std::time::SystemTime;

use countersign_proto::identity::{Principal, Role};
use countersign_proto::time::{system_time, timestamp};
use countersign_proto::v1::{Host, IdentityStatus, Session, TenantStatus};
use countersign_proto::{Failure, Reason};

use super::{Fleet, change, entry};
use crate::ledger::{Change, IdentityRecord, Page, TenantRecord};

/// The role of an identity that an admin can pair or revoke.
pub fn member_role(text: &str) -> Result<Role, Failure> {
    match text.parse()? {
        Role::Broker => Err(Failure::invalid(
            "Only the broker has that role. Use agent, approver, host or admin.",
        )),
        role @ (Role::Agent | Role::Approver | Role::Host | Role::Admin) => Ok(role),
    }
}

/// By role and name.
pub async fn identities(fleet: &Fleet, tenant: &str) -> Result<Vec<IdentityStatus>, Failure> {
    let records = fleet.ledger.identities(tenant).await?.into_iter();
    let mut all: BTreeMap<_, _> = records
        .map(|record| ((record.role.clone(), record.name.clone()), record))
        .collect();

    let seen = fleet.access.seen.lock();
    for (who, expires) in seen.iter().filter(|(who, _)| who.tenant == tenant) {
        let record = all
            .entry((who.role.to_string(), who.name.clone()))
            .or_insert_with(|| blank(who));
        record.expire_time = Some(timestamp(system_time(record.expire_time).max(*expires)));
    }
    Ok(all.into_values().map(status).collect())
}

/// By name. A revoked host is left out.
pub async fn hosts(fleet: &Fleet, tenant: &str) -> Result<Vec<Host>, Failure> {
    let mut known = identities(fleet, tenant).await?;
    known.retain(|identity| identity.role == Role::Host.as_str() && !identity.revoked);
    let names = known.into_iter().map(|identity| identity.name);
    Ok(fleet.sessions.hosts(tenant, names))
}

pub async fn tenants(fleet: &Fleet) -> Result<Vec<TenantStatus>, Failure> {
    let mut all: BTreeMap<String, TenantStatus> = BTreeMap::new();
    for record in fleet.ledger.tenants().await? {
        all.entry(record.name).or_default().suspended = record.suspended;
    }
    for who in fleet.access.seen.lock().keys() {
        all.entry(who.tenant.clone()).or_default();
    }
    for (name, tenant) in &mut all {
        tenant.hosts = fleet.sessions.hosts(name, []).len() as u32;
        tenant.sessions = count_sessions(fleet, name, |_| true).await?;
    }
    Ok(all
        .into_iter()
        .map(|(name, tenant)| TenantStatus { name, ..tenant })
        .collect())
}

/// Returns the identity, and how many sessions ended with it.
pub async fn revoke(
    fleet: &Fleet,
    by: &Principal,
    who: &Principal,
    reason: &str,
    force: bool,
) -> Result<(IdentityStatus, u32), Failure> {
    if who == by {
        return Err(Failure::invalid(
            "That is your own identity. Have another admin revoke it, so that one remains.",
        ));
    }
    let ending = count_sessions(fleet, &who.tenant, |session| match who.role {
        Role::Agent => session.agent == who.name,
        Role::Host => session.host == who.name,
        Role::Approver | Role::Admin | Role::Broker => false,
    })
    .await?;
    let revoked = amend(fleet, by, who, "identity.revoked", reason, |record| {
        if !force && !is_known(fleet, who, record) && ending == 0 {
            return Err(unknown(
                who,
                "`countersign identities`; add --force for one that was issued elsewhere",
            ));
        }
        // Not before its newest certificate, even if that came from a broker whose clock is ahead.
        record.revoke_time = Some(timestamp(
            SystemTime::now().max(system_time(record.issue_time)),
        ));
        (record.revoked, record.draining) = (true, false);
        Ok(())
    });
    let revoked = revoked.await?;

    if let Err(failure) = super::delegations::end_with_identity(&fleet.ledger, by, who).await {
        tracing::warn!(%failure, "the void grants and passkeys of a revoked identity stay stored");
    }
    Ok((revoked, ending))
}

pub async fn reinstate(
    fleet: &Fleet,
    by: &Principal,
    who: &Principal,
) -> Result<IdentityStatus, Failure> {
    amend(fleet, by, who, "identity.reinstated", "", |record| {
        record.revoked = false;
        record.revoke_time.map(drop).ok_or_else(|| {
            Failure::new(
                Reason::NotFound,
                format!("{who} was never revoked. `countersign identities` shows who was."),
            )
        })
    })
    .await
}

pub async fn drain(
    fleet: &Fleet,
    by: &Principal,
    host: &Principal,
    draining: bool,
) -> Result<Host, Failure> {
    let event = if draining {
        "host.draining"
    } else {
        "host.undrained"
    };
    amend(fleet, by, host, event, "", |record| {
        record.draining = draining;
        if is_known(fleet, host, record) {
            Ok(())
        } else {
            Err(unknown(host, "`countersign hosts`"))
        }
    })
    .await?;

    let hosts = fleet.sessions.hosts(&host.tenant, [host.name.clone()]);
    let listed = hosts.into_iter().find(|listed| listed.name == host.name);
    Ok(listed.unwrap_or_default())
}

/// Returns how many sessions ended.
pub async fn suspend(
    fleet: &Fleet,
    by: &Principal,
    (tenant, suspended): (&str, bool),
    reason: &str,
    force: bool,
) -> Result<u32, Failure> {
    if tenant == fleet.principal.tenant {
        return Err(Failure::invalid(
            "That is the broker's own tenant: nobody would be left to resume it.",
        ));
    }
    if !force
        && !tenants(fleet)
            .await?
            .iter()
            .any(|known| known.name == tenant)
    {
        let why = format!(
            "The broker has seen no tenant {tenant}. Check `countersign tenants`, or add --force."
        );
        return Err(Failure::new(Reason::NotFound, why));
    }
    let ending = count_sessions(fleet, tenant, |_| suspended).await?;
    change(fleet, || async {
        let known = fleet.ledger.tenants().await?;
        let stored = known.into_iter().find(|record| record.name == tenant);
        let revision = stored.map_or(0, |record| record.revision) + 1;
        let event = if suspended {
            "tenant.suspended"
        } else {
            "tenant.resumed"
        };
        // In the operator's chain too, since the tenant's own is out of their reach.
        let audit = [tenant, &by.tenant]
            .map(|chain| entry(chain, event, by, &[("tenant", tenant), ("why", reason)]));
        let tenant = Some(TenantRecord {
            name: tenant.to_owned(),
            revision,
            suspended,
        });

        let mut change = Change::audited(audit);
        change.tenant = tenant;
        fleet.ledger.commit(change).await
    })
    .await?;
    Ok(ending)
}

/// The identity's record under its next revision; that is 1 if it has none yet.
pub(super) async fn next_record(fleet: &Fleet, who: &Principal) -> Result<IdentityRecord, Failure> {
    let stored = fleet
        .ledger
        .identity(&who.tenant, who.role.as_str(), &who.name)
        .await?;
    let record = stored.unwrap_or_else(|| blank(who));
    Ok(IdentityRecord {
        revision: record.revision + 1,
        ..record
    })
}

async fn amend(
    fleet: &Fleet,
    by: &Principal,
    who: &Principal,
    event: &str,
    reason: &str,
    edit: impl Fn(&mut IdentityRecord) -> Result<(), Failure>,
) -> Result<IdentityStatus, Failure> {
    change(fleet, || async {
        let mut record = next_record(fleet, who).await?;
        edit(&mut record)?;
        let facts = [("identity", &*who.to_string()), ("why", reason)];
        let audit = [entry(&who.tenant, event, by, &facts)];

        let mut change = Change::audited(audit);
        change.identity = Some(record.clone());
        fleet.ledger.commit(change).await?;
        Ok(status(record))
    })
    .await
}

fn is_known(fleet: &Fleet, who: &Principal, next: &IdentityRecord) -> bool {
    let connected = || {
        let hosts = fleet.sessions.hosts(&who.tenant, []);
        hosts.iter().any(|host| host.name == who.name)
    };
    next.revision > 1
        || fleet.access.seen.lock().contains_key(who)
        || (who.role == Role::Host && connected())
}

/// A mistyped name must not look like a success while the real one goes on working.
fn unknown(who: &Principal, remedy: &str) -> Failure {
    let why = format!(
        "The broker has not seen {who} in the tenant {}, so nothing changed. Check {remedy}.",
        who.tenant
    );
    Failure::new(Reason::NotFound, why)
}

/// From the ledger, since other replicas may run some of them.
async fn count_sessions(
    fleet: &Fleet,
    tenant: &str,
    test: impl Fn(&Session) -> bool,
) -> Result<u32, Failure> {
    let page = Page {
        before: None,
        limit: 100_000,
    };
    let open = fleet.ledger.sessions(tenant, false, page).await?;
    Ok(open.iter().filter(|record| test(&record.session)).count() as u32)
}

fn blank(who: &Principal) -> IdentityRecord {
    let Principal {
        tenant, role, name, ..
    } = who.clone();
    IdentityRecord {
        tenant,
        role: role.to_string(),
        name,
        ..Default::default()
    }
}

fn status(record: IdentityRecord) -> IdentityStatus {
    IdentityStatus {
        tenant: record.tenant,
        role: record.role,
        name: record.name,
        expire_time: record.expire_time,
        revoked: record.revoked,
        revoke_time: record.revoke_time,
    }
}
