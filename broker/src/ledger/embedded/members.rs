//! Identities, tenants and join tokens. There are few enough of them to need no index.

use std::collections::BTreeMap;
use std::time::SystemTime;

use redb::{Key, ReadTransaction, ReadableTable, WriteTransaction};

use super::tables::*;
use crate::ledger::format::Record;
use crate::ledger::{
    Change, Fault, IdentityRecord, Restrictions, TenantRecord, TokenRecord, millis, stamp_millis,
};

/// Whether each of the change's records is one revision above the stored one.
pub fn is_next(transaction: &WriteTransaction, change: &Change) -> Result<bool, Fault> {
    let mut next = true;
    if let Some(record) = &change.identity {
        let stored: IdentityRecord =
            get(&transaction.open_table(IDENTITIES)?, key(record))?.unwrap_or_default();
        next &= stored.revision + 1 == record.revision;
    }
    if let Some(record) = &change.tenant {
        let stored: TenantRecord =
            get(&transaction.open_table(TENANTS)?, record.name.as_str())?.unwrap_or_default();
        next &= stored.revision + 1 == record.revision;
    }
    if let Some(record) = &change.token {
        let stored: TokenRecord =
            get(&transaction.open_table(TOKENS)?, record.hash.as_str())?.unwrap_or_default();
        next &= stored.revision + 1 == record.revision;
    }
    Ok(next)
}

pub fn put(transaction: &WriteTransaction, change: &Change) -> Result<(), Fault> {
    if let Some(record) = &change.identity {
        put_record(transaction, IDENTITIES, key(record), record)?;
    }
    if let Some(record) = &change.tenant {
        put_record(transaction, TENANTS, record.name.as_str(), record)?;
    }
    if let Some(record) = &change.token {
        put_record(transaction, TOKENS, record.hash.as_str(), record)?;
    }
    Ok(())
}

pub fn identities(view: &ReadTransaction, tenant: &str) -> Result<Vec<IdentityRecord>, Fault> {
    let is_own = |record: &IdentityRecord| record.tenant == tenant;
    all(&view.open_table(IDENTITIES)?, is_own)
}

pub fn tokens(view: &ReadTransaction, tenant: &str) -> Result<Vec<TokenRecord>, Fault> {
    let is_own = |record: &TokenRecord| record.tenant == tenant;
    all(&view.open_table(TOKENS)?, is_own)
}

pub fn tenants(view: &ReadTransaction) -> Result<Vec<TenantRecord>, Fault> {
    let recorded = all(&view.open_table(TENANTS)?, |_: &TenantRecord| true)?;
    let by_name = |record: TenantRecord| (record.name.clone(), record);
    let mut tenants = BTreeMap::from_iter(recorded.into_iter().map(by_name));
    for row in view.open_table(AUDIT_CHAINS)?.iter()? {
        let name = row?.0.value().to_owned();
        tenants.entry(name.clone()).or_insert(TenantRecord {
            name,
            ..Default::default()
        });
    }
    Ok(tenants.into_values().collect())
}

pub fn restrictions(view: &ReadTransaction) -> Result<Restrictions, Fault> {
    let is_suspended = |record: &TenantRecord| record.suspended;
    let suspended = all(&view.open_table(TENANTS)?, is_suspended)?;
    Ok(Restrictions {
        identities: all(&view.open_table(IDENTITIES)?, IdentityRecord::is_restricted)?,
        suspended_tenants: suspended.into_iter().map(|record| record.name).collect(),
    })
}

pub fn prune(transaction: &WriteTransaction, cutoff: SystemTime, most: usize) -> Result<(), Fault> {
    let is_old = |expiry| stamp_millis(expiry) < millis(cutoff);
    let mut tokens = transaction.open_table(TOKENS)?;
    let expired = |record: &TokenRecord| is_old(record.expire_time);
    for record in all(&tokens, expired)?.iter().take(most) {
        tokens.remove(record.hash.as_str())?;
    }

    let mut identities = transaction.open_table(IDENTITIES)?;
    let lapsed = |record: &IdentityRecord| !record.is_restricted() && is_old(record.expire_time);
    for record in all(&identities, lapsed)?.iter().take(most) {
        identities.remove(key(record))?;
    }
    Ok(())
}

fn key(record: &IdentityRecord) -> (&str, &str, &str) {
    (&record.tenant, &record.role, &record.name)
}

fn all<K: Key + 'static, M: Record>(
    table: &impl ReadableTable<K, &'static [u8]>,
    wanted: impl Fn(&M) -> bool,
) -> Result<Vec<M>, Fault> {
    let mut records = Vec::new();
    for row in table.iter()? {
        records.extend(Some(M::from_stored(row?.1.value())?).filter(&wanted));
    }
    Ok(records)
}
