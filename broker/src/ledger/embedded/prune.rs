//! Retention. Each round is small, since new work waits behind it.

use std::time::SystemTime;

use countersign_proto::v1::AuditEntry;
use redb::{ReadableTable, TableDefinition, WriteTransaction};

use super::invocations::Invocations;
use super::requests::Requests;
use super::tables::*;
use crate::ledger::format::Record;
use crate::ledger::{
    AWAITING_RECEIPT, AuditChain, AuditMark, Fault, LAST, PRUNE_BATCH, Pruned, SessionRecord,
    millis, stamp_millis,
};

pub fn prune(
    transaction: &WriteTransaction,
    cutoff: SystemTime,
    now: SystemTime,
) -> Result<Pruned, Fault> {
    let mut pruned = Pruned::default();
    for (time, id) in due(transaction, ARTIFACT_EXPIRY, now)? {
        let mut artifacts = transaction.open_table(ARTIFACTS)?;
        pruned.artifacts.extend(get(&artifacts, id.as_str())?);
        artifacts.remove(id.as_str())?;
        remove(transaction, ARTIFACT_EXPIRY, (time, id.as_str()))?;
    }
    super::members::prune(transaction, cutoff, PRUNE_BATCH)?;
    super::delegations::prune(transaction, cutoff, PRUNE_BATCH)?;

    let mut room = PRUNE_BATCH;
    for (time, id) in due(transaction, ENDED_SESSIONS, cutoff)? {
        if room > 0 && prune_session(transaction, &id, &mut room)? {
            remove(transaction, ENDED_SESSIONS, (time, id.as_str()))?;
        }
    }
    pruned.more = prune_audit(transaction, cutoff)? == PRUNE_BATCH
        || room == 0
        || pruned.artifacts.len() == PRUNE_BATCH;
    Ok(pruned)
}

fn due(
    transaction: &WriteTransaction,
    index: TableDefinition<(u64, &'static str), ()>,
    before: SystemTime,
) -> Result<Vec<(u64, String)>, Fault> {
    let index = transaction.open_table(index)?;
    let rows = index.range(..(millis(before), ""))?.take(PRUNE_BATCH);
    Ok(rows
        .map(|row| row.map(|(key, _)| (key.value().0, key.value().1.to_owned())))
        .collect::<Result<_, _>>()?)
}

/// Returns whether the session is gone. Its record goes last, so that no invocation is ever left
/// without one.
fn prune_session(
    transaction: &WriteTransaction,
    id: &str,
    room: &mut usize,
) -> Result<bool, Fault> {
    let mut sessions = transaction.open_table(SESSIONS)?;
    let Some(record): Option<SessionRecord> = get(&sessions, id)? else {
        return Ok(true);
    };
    let tenant = record.session.tenant.as_str();
    let mut unsettled = transaction.open_table(UNSETTLED)?;
    for row in unsettled.range((tenant, id, "")..(tenant, id, LAST))? {
        if row?.1.value() != AWAITING_RECEIPT {
            return Ok(false);
        }
    }

    let mut invocations = Invocations::open(transaction)?;
    for action in Requests::open(transaction)?.extract(id, *room)? {
        invocations.remove(action.as_str())?;
        unsettled.remove((tenant, id, action.as_str()))?;
        *room -= 1;
    }
    if *room == 0 {
        return Ok(false);
    }
    *room -= 1;
    sessions.remove(id)?;
    remove(transaction, TENANT_SESSIONS, (tenant, id))?;
    remove(transaction, SESSION_REQUESTS, record.request_key.as_str())?;
    Ok(true)
}

/// Removes old entries from the front of each chain, and keeps the mark of the last one removed.
fn prune_audit(transaction: &WriteTransaction, cutoff: SystemTime) -> Result<usize, Fault> {
    let mut chains = transaction.open_table(AUDIT_CHAINS)?;
    let mut entries = transaction.open_table(AUDIT)?;
    let mut tenants = Vec::new();
    for row in chains.iter()? {
        tenants.push(row?.0.value().to_owned());
    }

    let mut removed = 0;
    for tenant in tenants.iter().map(String::as_str) {
        let mut chain: AuditChain = get(&chains, tenant)?.unwrap_or_default();
        let before = removed;
        while removed < PRUNE_BATCH
            && let Some(entry) =
                get::<_, AuditEntry>(&entries, (tenant, chain.pruned.sequence + 1))?
            && stamp_millis(entry.time) < millis(cutoff)
        {
            entries.remove((tenant, entry.sequence))?;
            let AuditEntry { sequence, hash, .. } = entry;
            chain.pruned = AuditMark { sequence, hash };
            removed += 1;
        }
        if removed > before {
            chains.insert(tenant, chain.to_stored().as_slice())?;
        }
    }
    Ok(removed)
}
