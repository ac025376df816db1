//! Changes as one transaction. Locks are taken in one order: policy, fences, records, profile
//! leases, agents' quotas, audit chains.

use std::collections::{BTreeMap, BTreeSet};

use countersign_proto::Failure;
use countersign_proto::v1::AuditEntry;
use tokio_postgres::Transaction;

use super::rows::{self, Row};
use super::sql::{Values, execute, exists, query};
use super::{Fault, quotas};
use crate::Limits;
use crate::ledger::format::Record;
use crate::ledger::{AuditChain, Change, DelegationRecord, Lease, SessionRecord, conflict};

/// A tenant, a host, and the token or epoch that its link must still have.
type Expected<'a> = BTreeSet<(&'a str, &'a str, i64)>;

/// Stores all of the changes. After a refusal the caller must roll back.
pub async fn apply(
    transaction: &Transaction<'_>,
    changes: &[Change],
    delegations: &[DelegationRecord],
    limits: Option<&Limits>,
) -> Result<Result<(), Failure>, Fault> {
    if let Some(refusal) = outdated(transaction, changes).await? {
        return Ok(Err(refusal));
    }
    if !rows::advance(transaction, &rows_of(changes, delegations)).await? {
        let what = "A record has changed meanwhile, or its request id is taken";
        return Ok(Err(conflict(what)));
    }

    let sessions = changes.iter().flat_map(|change| &change.session);
    let mut leased: Vec<_> = sessions.filter(|record| record.persistent).collect();
    leased.sort_by_cached_key(|record| (record.session.tenant.clone(), record.lease_key()));
    for record in leased {
        if let Err(refusal) = move_lease(transaction, record).await? {
            return Ok(Err(refusal));
        }
    }
    if let Some(limits) = limits
        && let Some(refusal) = quotas::exceeded(transaction, changes, limits).await?
    {
        return Ok(Err(refusal));
    }

    let mut by_tenant: BTreeMap<&str, Vec<AuditEntry>> = BTreeMap::new();
    for entry in changes.iter().flat_map(|change| &change.audit) {
        by_tenant
            .entry(&entry.tenant)
            .or_default()
            .push(entry.clone());
    }
    for (tenant, entries) in by_tenant {
        append_audit(transaction, tenant, entries).await?;
    }
    Ok(Ok(()))
}

/// The refusal, if a change was decided under a policy, a lease or a link that is over.
async fn outdated(
    transaction: &Transaction<'_>,
    changes: &[Change],
) -> Result<Option<Failure>, Fault> {
    let version = changes.iter().filter_map(|it| it.policy_version).min();
    let tenures = changes.iter().flat_map(|change| &change.tenure);
    let tenures = tenures.map(|it| (&*it.tenant, &*it.host, it.token as i64));
    let fences = changes.iter().flat_map(|change| &change.fence);
    let fences = fences.map(|it| (&*it.tenant, &*it.host, it.epoch as i64));
    let (tenures, fences): (Expected, Expected) = (tenures.collect(), fences.collect());

    let (is_replaced, is_leased, is_linked) = tokio::try_join!(
        biased;
        has_policy_after(transaction, version),
        links_hold(transaction, tenures, "token = number AND expires > clock_timestamp()"),
        links_hold(transaction, fences, "epoch = number"),
    )?;
    Ok(if is_replaced || !is_leased {
        Some(super::superseded())
    } else {
        (!is_linked).then(|| conflict("The host has reconnected meanwhile"))
    })
}

async fn has_policy_after(
    transaction: &Transaction<'_>,
    version: Option<u64>,
) -> Result<bool, Fault> {
    let Some(version) = version else {
        return Ok(false);
    };

    // A new version waits for this lock. Unlike a row's, it cannot be starved by those who share it.
    let lock = "SELECT pg_advisory_xact_lock_shared(hashtext('countersign.policy'))";
    let values: Values = &[&(version as i64)];
    let (_, is_replaced) = tokio::try_join!(
        biased;
        exists(transaction, lock, &[]),
        exists(transaction, "SELECT FROM policy WHERE version > $1", values),
    )?;
    Ok(is_replaced)
}

async fn links_hold(
    transaction: &Transaction<'_>,
    expected: Expected<'_>,
    condition: &str,
) -> Result<bool, Fault> {
    if expected.is_empty() {
        return Ok(true);
    }

    let sql = format!(
        "SELECT FROM links JOIN unnest($1::text[], $2::text[], $3::bigint[]) expected (tenant, host, number)
         USING (tenant, host) WHERE {condition} FOR KEY SHARE OF links"
    );
    let (tenants, hosts, numbers): (Vec<&str>, Vec<&str>, Vec<i64>) =
        expected.into_iter().collect();
    let found = execute(transaction, &sql, &[&tenants, &hosts, &numbers]).await?;
    Ok(found == hosts.len() as u64)
}

/// By table, and within a table the new ones first, so that they take few statements.
fn rows_of(changes: &[Change], delegations: &[DelegationRecord]) -> Vec<Row> {
    let mut sessions: Vec<_> = changes.iter().flat_map(|it| &it.session).collect();
    sessions.sort_by_key(|record| record.session.revision > 1);
    let mut invocations: Vec<_> = changes.iter().flat_map(|it| &it.invocations).collect();
    invocations.sort_by_key(|record| record.invocation.revision > 1);
    // In one order, so that two who spend from the same records cannot each wait for the other.
    let mut delegations: Vec<_> = delegations.iter().collect();
    delegations.sort_by_key(|record| &record.key);

    (sessions.into_iter().map(Row::from))
        .chain(invocations.into_iter().map(Row::from))
        .chain(changes.iter().flat_map(|it| &it.artifact).map(Row::from))
        .chain(changes.iter().flat_map(|it| &it.identity).map(Row::from))
        .chain(changes.iter().flat_map(|it| &it.tenant).map(Row::from))
        .chain(changes.iter().flat_map(|it| &it.token).map(Row::from))
        .chain(delegations.into_iter().map(Row::from))
        .collect()
}

/// The tenant's chain, locked until the transaction ends.
pub async fn lock_chain(transaction: &Transaction<'_>, tenant: &str) -> Result<AuditChain, Fault> {
    let sql = "INSERT INTO audit_chains VALUES ($1, '') \
               ON CONFLICT (tenant) DO UPDATE SET record = audit_chains.record RETURNING record";
    let chain = query(transaction, sql, &[&tenant]).await?.pop();
    Ok(chain.unwrap_or_default())
}

pub async fn store_chain(
    transaction: &Transaction<'_>,
    tenant: &str,
    chain: &AuditChain,
) -> Result<bool, Fault> {
    let sql = "UPDATE audit_chains SET record = $2 WHERE tenant = $1";
    exists(transaction, sql, &[&tenant, &chain.to_stored()]).await
}

async fn move_lease(
    transaction: &Transaction<'_>,
    record: &SessionRecord,
) -> Result<Result<(), Failure>, Fault> {
    let (tenant, profile) = (&record.session.tenant, &record.lease_key());
    let sql = "INSERT INTO profile_leases VALUES ($1, $2, '') \
               ON CONFLICT (tenant, profile) DO UPDATE SET record = profile_leases.record RETURNING record";
    let lease: Option<Lease> = query(transaction, sql, &[tenant, profile]).await?.pop();
    let moved = match lease.unwrap_or_default().after(record) {
        Ok(moved) => moved.to_stored(),
        Err(refusal) => return Ok(Err(refusal)),
    };
    let sql = "UPDATE profile_leases SET record = $3 WHERE tenant = $1 AND profile = $2";
    exists(transaction, sql, &[tenant, profile, &moved]).await?;
    Ok(Ok(()))
}

async fn append_audit(
    transaction: &Transaction<'_>,
    tenant: &str,
    mut entries: Vec<AuditEntry>,
) -> Result<(), Fault> {
    let mut chain = lock_chain(transaction, tenant).await?;
    for entry in &mut entries {
        chain.head.append(entry)?;
    }

    let rows: Vec<Row> = entries.iter().map(Row::from).collect();
    let inserts = rows::insert(transaction, &rows);
    let (inserted, _) = tokio::try_join!(inserts, store_chain(transaction, tenant, &chain))?;
    if !inserted {
        return Err("the audit log has entries beyond its recorded head".into());
    }
    Ok(())
}
