//! Reads out every record, for a move to another store.

use redb::{Key, ReadTransaction, ReadableTable, TableDefinition};
use tokio::sync::mpsc;

use super::packing::unpack;
use super::tables::*;
use crate::ledger::format::Record;
use crate::ledger::{AuditChain, Exported, Fault, Lease};

/// The indexes follow from the records, and a link's epoch from the clock, so neither is sent.
pub fn export(view: &ReadTransaction, sink: &mpsc::Sender<Exported>) -> Result<(), Fault> {
    use Exported::{Artifact, Audit, Identity, Invocation, Session};

    each(view, SESSIONS, sink, |_, row| Session(Box::new(row)))?;
    for table in [INVOCATIONS, NEW_INVOCATIONS] {
        each(view, table, sink, |_, row| Invocation(Box::new(row)))?;
    }
    each(view, ARTIFACTS, sink, |_, row| Artifact(Box::new(row)))?;
    each(view, AUDIT, sink, |_, row| Audit(Box::new(row)))?;
    each(view, AUDIT_CHAINS, sink, |tenant, chain: AuditChain| {
        Exported::Chain(tenant.to_owned(), chain)
    })?;
    each(view, LEASES, sink, |(tenant, profile), lease: Lease| {
        Exported::Lease(tenant.into(), profile.into(), lease)
    })?;
    each(view, IDENTITIES, sink, |_, record| Identity(record))?;
    each(view, TENANTS, sink, |_, record| Exported::Tenant(record))?;
    each(view, TOKENS, sink, |_, record| Exported::Token(record))?;
    each(view, DELEGATIONS, sink, |_, row| {
        Exported::Delegation(Box::new(row))
    })?;
    Ok(sink.blocking_send(Exported::End)?)
}

fn each<K: Key + 'static, M: Record>(
    view: &ReadTransaction,
    table: TableDefinition<K, &'static [u8]>,
    sink: &mpsc::Sender<Exported>,
    wrap: impl Fn(K::SelfType<'_>, M) -> Exported,
) -> Result<(), Fault> {
    for row in view.open_table(table)?.iter()? {
        let (key, value) = row?;
        sink.blocking_send(wrap(key.value(), unpack(value.value())?))?;
    }
    Ok(())
}
