//! The queries that go through an index.

use std::collections::BTreeSet;

use countersign_proto::v1::AuditEntry;
use redb::{ReadTransaction, ReadableTable, TableDefinition};

use super::packing::unpack;
use super::tables::*;
use crate::ledger::format::Record;
use crate::ledger::{
    AWAITING_RECEIPT, ArtifactRecord, Fault, InvocationRecord, LAST, Page, SessionRecord,
};

pub fn sessions(
    view: &ReadTransaction,
    tenant: &str,
    ended: bool,
    page: &Page,
) -> Result<Vec<SessionRecord>, Fault> {
    let table = if ended {
        TENANT_SESSIONS
    } else {
        LIVE_SESSIONS
    };
    let index = view.open_table(table)?;
    let rows = index.range((tenant, "")..(tenant, page.bound()))?;

    let mut ids = Vec::new();
    for row in rows.rev().take(page.limit) {
        ids.push(row?.0.value().1.to_owned());
    }
    load(view, SESSIONS, ids)
}

pub fn unfinished_sessions(view: &ReadTransaction) -> Result<Vec<SessionRecord>, Fault> {
    let mut ids = BTreeSet::new();
    for row in view.open_table(LIVE_SESSIONS)?.iter()? {
        ids.insert(row?.0.value().1.to_owned());
    }
    for row in view.open_table(UNSETTLED)?.iter()? {
        let (key, mark) = row?;
        if mark.value() != AWAITING_RECEIPT {
            ids.insert(key.value().1.to_owned());
        }
    }
    load(view, SESSIONS, ids)
}

/// The step budget bounds how many requests a session has, so they are sorted here and need no
/// second index.
pub fn invocations(
    view: &ReadTransaction,
    session: &str,
    page: &Page,
) -> Result<Vec<InvocationRecord>, Fault> {
    let ids = BTreeSet::from_iter(super::requests::actions_of(view, session)?);
    let before = page.bound();
    let older = ids.into_iter().rev().filter(|id| id.as_str() < before);
    super::invocations::load(view, older.take(page.limit))
}

/// The invocations of one session, or of all if `session` is `None`, that have one of the marks.
pub fn unsettled(
    view: &ReadTransaction,
    tenant: &str,
    session: Option<&str>,
    marks: &[u8],
) -> Result<Vec<InvocationRecord>, Fault> {
    let mut ids = BTreeSet::new();
    let range = (tenant, session.unwrap_or(""), "")..(tenant, session.unwrap_or(LAST), LAST);
    for row in view.open_table(UNSETTLED)?.range(range)? {
        let (key, mark) = row?;
        if marks.contains(&mark.value()) {
            ids.insert(key.value().2.to_owned());
        }
    }
    super::invocations::load(view, ids)
}

pub fn artifacts(view: &ReadTransaction) -> Result<Vec<ArtifactRecord>, Fault> {
    view.open_table(ARTIFACTS)?
        .iter()?
        .map(|row| Ok(ArtifactRecord::from_stored(row?.1.value())?))
        .collect()
}

pub fn audit(
    view: &ReadTransaction,
    tenant: &str,
    after: u64,
    limit: usize,
) -> Result<Vec<AuditEntry>, Fault> {
    let entries = view.open_table(AUDIT)?;
    let rows = entries.range((tenant, after.saturating_add(1))..=(tenant, u64::MAX))?;
    rows.take(limit).map(|row| unpack(row?.1.value())).collect()
}

pub fn load<M: Record>(
    view: &ReadTransaction,
    table: TableDefinition<&'static str, &'static [u8]>,
    ids: impl IntoIterator<Item = String>,
) -> Result<Vec<M>, Fault> {
    let records = view.open_table(table)?;
    ids.into_iter()
        .filter_map(|id| get(&records, id.as_str()).transpose())
        .collect()
}
