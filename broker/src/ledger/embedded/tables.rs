//! The tables of the redb file. Their names and types are a released format.

use redb::{
    Key, ReadTransaction, ReadableTable, ReadableTableMetadata, TableDefinition, Value,
    WriteTransaction,
};

use super::packing::unpack;
use crate::ledger::Fault;
use crate::ledger::format::Record;

type Records = TableDefinition<'static, &'static str, &'static [u8]>;
pub type Pair = (&'static str, &'static str);

/// Format 2 is format 1 with [`NEW_INVOCATIONS`], and with records that may be packed.
pub const FILE_FORMAT: u64 = 2;

/// The rows that a table of the newest takes. More would make it dear to write, and their move a
/// long wait for the commit that makes it.
const GATHERED: u64 = 2048;

/// "format" → [`FILE_FORMAT`].
pub const META: TableDefinition<&str, u64> = TableDefinition::new("meta");
pub const SESSIONS: Records = TableDefinition::new("sessions");
/// (tenant, session).
pub const TENANT_SESSIONS: TableDefinition<Pair, ()> = TableDefinition::new("tenant_sessions");
/// (tenant, session), until it ends.
pub const LIVE_SESSIONS: TableDefinition<Pair, ()> = TableDefinition::new("live_sessions");
/// (end time, session).
pub const ENDED_SESSIONS: TableDefinition<(u64, &str), ()> = TableDefinition::new("ended_sessions");
/// Request key → session.
pub const SESSION_REQUESTS: TableDefinition<&str, &str> = TableDefinition::new("session_requests");
/// (tenant, profile) → `Lease`.
pub const LEASES: TableDefinition<Pair, &[u8]> = TableDefinition::new("leases");
pub const INVOCATIONS: Records = TableDefinition::new("invocations");
/// The same, for the newest. An invocation is in one of the two.
pub const NEW_INVOCATIONS: Records = TableDefinition::new("new_invocations");
/// (session, request id) → action.
pub const REQUESTS: TableDefinition<Pair, &str> = TableDefinition::new("requests");
/// The same, for the newest. An entry is in one of the two.
pub const NEW_REQUESTS: TableDefinition<Pair, &str> = TableDefinition::new("new_requests");
/// (tenant, session, action) → its mark.
pub const UNSETTLED: TableDefinition<(&str, &str, &str), u8> = TableDefinition::new("unsettled");
pub const ARTIFACTS: Records = TableDefinition::new("artifacts");
/// (expiry time, artifact).
pub const ARTIFACT_EXPIRY: TableDefinition<(u64, &str), ()> =
    TableDefinition::new("artifact_expiry");
/// (tenant, sequence) → `AuditEntry`.
pub const AUDIT: TableDefinition<(&str, u64), &[u8]> = TableDefinition::new("audit");
/// Tenant → `AuditChain`.
pub const AUDIT_CHAINS: Records = TableDefinition::new("audit_chains");
/// (tenant, host) → epoch.
pub const LINKS: TableDefinition<Pair, u64> = TableDefinition::new("links");
/// (tenant, role, name) → `IdentityRecord`.
pub const IDENTITIES: TableDefinition<(&str, &str, &str), &[u8]> =
    TableDefinition::new("identities");
/// Tenant → `TenantRecord`.
pub const TENANTS: Records = TableDefinition::new("tenants");
/// Hash → `TokenRecord`.
pub const TOKENS: Records = TableDefinition::new("tokens");
/// (tenant, key) → `DelegationRecord`.
pub const DELEGATIONS: TableDefinition<Pair, &[u8]> = TableDefinition::new("delegations");

/// Creates every table, with the rows that `source` has in it.
pub fn create_all(
    target: &WriteTransaction,
    source: Option<&ReadTransaction>,
) -> Result<(), Fault> {
    macro_rules! each {
        ($($table:ident),*) => { $(create($table, target, source)?;)* };
    }
    each!(META, SESSIONS, TENANT_SESSIONS, LIVE_SESSIONS);
    each!(ENDED_SESSIONS, SESSION_REQUESTS, LEASES);
    each!(
        INVOCATIONS,
        NEW_INVOCATIONS,
        REQUESTS,
        NEW_REQUESTS,
        UNSETTLED
    );
    each!(ARTIFACTS, ARTIFACT_EXPIRY, AUDIT, AUDIT_CHAINS);
    each!(LINKS, IDENTITIES, TENANTS, TOKENS, DELEGATIONS);
    Ok(())
}

/// Empties each table of the newest into its large one, if enough have gathered. None may be open.
pub fn settle(transaction: &WriteTransaction) -> Result<(), Fault> {
    move_over(NEW_REQUESTS, REQUESTS, transaction)?;
    move_over(NEW_INVOCATIONS, INVOCATIONS, transaction)
}

pub fn get<'k, K: Key + 'static, M: Record>(
    table: &impl ReadableTable<K, &'static [u8]>,
    key: K::SelfType<'k>,
) -> Result<Option<M>, Fault> {
    table
        .get(key)?
        .map(|bytes| unpack(bytes.value()))
        .transpose()
}

/// Stores a record in a table that is not open.
pub fn put_record<K: Key + 'static>(
    transaction: &WriteTransaction,
    table: TableDefinition<K, &'static [u8]>,
    key: K::SelfType<'_>,
    record: &impl Record,
) -> Result<(), Fault> {
    let mut table = transaction.open_table(table)?;
    table.insert(key, record.to_stored().as_slice())?;
    Ok(())
}

/// Removes a row from a table that is not open.
pub fn remove<K: Key + 'static, V: Value + 'static>(
    transaction: &WriteTransaction,
    table: TableDefinition<K, V>,
    key: K::SelfType<'_>,
) -> Result<(), Fault> {
    transaction.open_table(table)?.remove(key)?;
    Ok(())
}

fn create<K: Key + 'static, V: Value + 'static>(
    table: TableDefinition<K, V>,
    target: &WriteTransaction,
    source: Option<&ReadTransaction>,
) -> Result<(), Fault> {
    let mut copy = target.open_table(table)?;
    if let Some(source) = source {
        for row in source.open_table(table)?.iter()? {
            let (key, value) = row?;
            copy.insert(key.value(), value.value())?;
        }
    }
    Ok(())
}

fn move_over<K: Key + 'static, V: Value + 'static>(
    from: TableDefinition<K, V>,
    to: TableDefinition<K, V>,
    transaction: &WriteTransaction,
) -> Result<(), Fault> {
    let new = transaction.open_table(from)?;
    if new.len()? < GATHERED {
        return Ok(());
    }

    let mut settled = transaction.open_table(to)?;
    for row in new.iter()? {
        let (key, value) = row?;
        settled.insert(key.value(), value.value())?;
    }
    // Far cheaper than removing each row.
    transaction.delete_table(new)?;
    transaction.open_table(from)?;
    Ok(())
}
