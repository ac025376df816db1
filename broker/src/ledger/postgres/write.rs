//! A change as one transaction. Locks are taken in one order: policy, fences, records, profile
//! lease, audit chains.

use std::collections::BTreeMap;

use countersign_proto::Failure;
use countersign_proto::v1::AuditEntry;
use futures_util::future::try_join_all;
use tokio_postgres::Transaction;

use super::Fault;
use super::rows::Row;
use super::sql::{Values, exists, query};
use crate::ledger::format::Record;
use crate::ledger::{AuditChain, Change, DelegationRecord, Lease, SessionRecord, conflict};

/// After a refusal the caller must roll back.
pub async fn apply(
    transaction: &Transaction<'_>,
    change: Change,
    delegations: &[DelegationRecord],
) -> Result<Result<(), Failure>, Fault> {
    if let Some(version) = change.policy_version {
        // A new version waits for this lock. Unlike a row's, it cannot be starved by those who
        // share it.
        let sql = "SELECT pg_advisory_xact_lock_shared(hashtext('countersign.policy'))";
        exists(transaction, sql, &[]).await?;
        let sql = "SELECT FROM policy WHERE version > $1";
        if exists(transaction, sql, &[&(version as i64)]).await? {
            return Ok(Err(super::superseded()));
        }
    }
    if let Some(tenure) = &change.tenure {
        let sql = "SELECT FROM links WHERE tenant = $1 AND host = $2 AND token = $3 AND expires > clock_timestamp() \
                   FOR KEY SHARE";
        let values: Values = &[&tenure.tenant, &tenure.host, &(tenure.token as i64)];
        if !exists(transaction, sql, values).await? {
            return Ok(Err(super::superseded()));
        }
    }
    if let Some(fence) = &change.fence {
        let sql = "SELECT FROM links WHERE tenant = $1 AND host = $2 AND epoch = $3 FOR KEY SHARE";
        let values: Values = &[&fence.tenant, &fence.host, &(fence.epoch as i64)];
        if !exists(transaction, sql, values).await? {
            return Ok(Err(conflict("The host has reconnected meanwhile")));
        }
    }

    // In one order, so that two who spend from the same records cannot each wait for the other.
    let mut delegations: Vec<_> = delegations.iter().collect();
    delegations.sort_by_key(|record| &record.key);

    let rows: Vec<Row> = (change.session.iter().map(Row::from))
        .chain(change.invocations.iter().map(Row::from))
        .chain(change.artifact.iter().map(Row::from))
        .chain(change.identity.iter().map(Row::from))
        .chain(change.tenant.iter().map(Row::from))
        .chain(change.token.iter().map(Row::from))
        .chain(delegations.into_iter().map(Row::from))
        .collect();
    let advanced = try_join_all(rows.iter().map(|row| row.advance(transaction))).await?;
    if advanced.contains(&false) {
        let what = "A record has changed meanwhile, or its request id is taken";
        return Ok(Err(conflict(what)));
    }
    if let Some(record) = change.session.as_ref().filter(|record| record.persistent)
        && let Err(refusal) = move_lease(transaction, record).await?
    {
        return Ok(Err(refusal));
    }

    let mut by_tenant: BTreeMap<String, Vec<AuditEntry>> = BTreeMap::new();
    for entry in change.audit {
        let entries = by_tenant.entry(entry.tenant.clone()).or_default();
        entries.push(entry);
    }
    for (tenant, entries) in by_tenant {
        append_audit(transaction, &tenant, entries).await?;
    }
    Ok(Ok(()))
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
    let inserts = try_join_all(rows.iter().map(|row| row.insert(transaction)));
    let (inserted, _) = tokio::try_join!(inserts, store_chain(transaction, tenant, &chain))?;
    if inserted.contains(&false) {
        return Err("the audit log has entries beyond its recorded head".into());
    }
    Ok(())
}
