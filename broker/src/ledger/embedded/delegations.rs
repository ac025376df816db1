//! Grants, budgets and passkeys.

use std::time::SystemTime;

use redb::{ReadTransaction, ReadableTable, WriteTransaction};

use super::tables::*;
use crate::ledger::format::Record;
use crate::ledger::{DelegationRecord, Fault, LAST, millis, stamp_millis};

/// Whether each record is one revision above the stored one.
pub fn are_next(
    transaction: &WriteTransaction,
    records: &[DelegationRecord],
) -> Result<bool, Fault> {
    for record in records {
        let table = transaction.open_table(DELEGATIONS)?;
        let stored: DelegationRecord = get(&table, key(record))?.unwrap_or_default();
        if stored.revision + 1 != record.revision {
            return Ok(false);
        }
    }
    Ok(true)
}

pub fn put(transaction: &WriteTransaction, records: &[DelegationRecord]) -> Result<(), Fault> {
    let put = |record| put_record(transaction, DELEGATIONS, key(record), record);
    records.iter().try_for_each(put)
}

pub fn read(
    view: &ReadTransaction,
    tenant: &str,
    prefix: &str,
) -> Result<Vec<DelegationRecord>, Fault> {
    let (table, end) = (view.open_table(DELEGATIONS)?, format!("{prefix}{LAST}"));
    let rows = table.range((tenant, prefix)..(tenant, end.as_str()))?;
    rows.map(|row| Ok(DelegationRecord::from_stored(row?.1.value())?))
        .collect()
}

pub fn prune(transaction: &WriteTransaction, cutoff: SystemTime, most: usize) -> Result<(), Fault> {
    let mut table = transaction.open_table(DELEGATIONS)?;
    let mut expired = Vec::new();
    for row in table.iter()? {
        let record = DelegationRecord::from_stored(row?.1.value())?;
        if record.expire_time.is_some() && stamp_millis(record.expire_time) < millis(cutoff) {
            expired.push(record);
        }
    }

    for record in expired.iter().take(most) {
        table.remove(key(record))?;
    }
    Ok(())
}

fn key(record: &DelegationRecord) -> (&str, &str) {
    (&record.tenant, &record.key)
}
