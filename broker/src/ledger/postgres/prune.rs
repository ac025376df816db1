//! Retention, in rounds as small as the redb ledger's.

use std::time::SystemTime;

use countersign_proto::v1::AuditEntry;
use tokio_postgres::Transaction;

use super::Fault;
use super::sql::{execute, exists, query, rows};
use super::write::{lock_chain, store_chain};
use crate::ledger::{AuditMark, PRUNE_BATCH, Pruned, millis, stamp_millis};

/// Ended long enough ago, with no open invocation.
const DUE: &str = "SELECT id FROM sessions s WHERE ended_ms < $1 AND NOT EXISTS \
                   (SELECT FROM invocations i WHERE i.tenant = s.tenant AND i.session_id = s.id AND unsettled < 2) \
                   ORDER BY ended_ms LIMIT $2";

pub async fn prune(
    transaction: &Transaction<'_>,
    cutoff: SystemTime,
    now: SystemTime,
) -> Result<Pruned, Fault> {
    // One replica at a time; the others have nothing to add.
    let sql = "SELECT WHERE pg_try_advisory_xact_lock(hashtext('countersign.prune'))";
    if !exists(transaction, sql, &[]).await? {
        return Ok(Pruned::default());
    }

    let (cutoff, now) = (millis(cutoff) as i64, millis(now) as i64);
    let batch = PRUNE_BATCH as i64;
    let sql = "DELETE FROM artifacts WHERE id IN (SELECT id FROM artifacts WHERE expires_ms < $1 LIMIT $2) RETURNING record";
    let artifacts = query(transaction, sql, &[&now, &batch]).await?;
    let sql = "DELETE FROM tokens WHERE expires_ms < $1";
    execute(transaction, sql, &[&cutoff]).await?;
    let sql = "DELETE FROM identities WHERE expires_ms < $1";
    execute(transaction, sql, &[&cutoff]).await?;
    let sql = "DELETE FROM delegations WHERE expires_ms < $1";
    execute(transaction, sql, &[&cutoff]).await?;
    let sql = "DELETE FROM passes WHERE expires_ms < $1";
    execute(transaction, sql, &[&now]).await?;
    let sql = "DELETE FROM call_rates WHERE principal IN
               (SELECT principal FROM call_rates WHERE paid < now() - interval '1 hour' FOR UPDATE SKIP LOCKED)";
    execute(transaction, sql, &[]).await?;

    let sql = format!(
        "DELETE FROM invocations WHERE id IN (SELECT id FROM invocations WHERE session_id IN ({DUE}) LIMIT $2)"
    );
    let invocations = execute(transaction, &sql, &[&cutoff, &batch]).await?;
    // A session's record goes last, so that no invocation is ever left without one.
    let sql = format!(
        "DELETE FROM sessions d WHERE id IN ({DUE}) AND NOT EXISTS (SELECT FROM invocations WHERE session_id = d.id)"
    );
    let sessions = execute(transaction, &sql, &[&cutoff, &batch]).await?;
    let entries = prune_audit(transaction, cutoff as u64).await?;

    let most_rows = invocations.max(sessions) as usize;
    let more = most_rows.max(artifacts.len()).max(entries) >= PRUNE_BATCH;
    Ok(Pruned { artifacts, more })
}

async fn prune_audit(transaction: &Transaction<'_>, cutoff: u64) -> Result<usize, Fault> {
    let mut removed = 0;
    let sql = "SELECT tenant FROM audit_chains ORDER BY tenant";
    for row in rows(transaction, sql, &[]).await? {
        let (tenant, room): (&str, i64) = (row.try_get(0)?, (PRUNE_BATCH - removed) as i64);
        let sql = "SELECT record FROM audit WHERE tenant = $1 ORDER BY sequence LIMIT $2";
        let mut old: Vec<AuditEntry> = query(transaction, sql, &[&tenant, &room]).await?;
        let is_old = |entry: &&AuditEntry| stamp_millis(entry.time) < cutoff;
        old.truncate(old.iter().take_while(is_old).count());
        removed += old.len();
        let Some(last) = old.pop() else { continue };

        let AuditEntry { sequence, hash, .. } = last;
        let sql = "DELETE FROM audit WHERE tenant = $1 AND sequence <= $2";
        execute(transaction, sql, &[&tenant, &(sequence as i64)]).await?;
        let mut chain = lock_chain(transaction, tenant).await?;
        chain.pruned = AuditMark { sequence, hash };
        store_chain(transaction, tenant, &chain).await?;
    }
    Ok(removed)
}
