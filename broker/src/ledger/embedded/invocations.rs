//! The invocations, in two tables.
//!
//! A record changes its size as it ends, and the pages of one large table would be left half empty
//! by that. So new ones gather in a small table, and are appended to the large one in bulk.

use redb::{ReadTransaction, ReadableTable, Table, WriteTransaction};

use super::tables::{INVOCATIONS, NEW_INVOCATIONS, get};
use crate::ledger::format::{InvocationRevision, Stored};
use crate::ledger::{Fault, InvocationRecord};

pub struct Invocations<'t> {
    settled: Table<'t, &'static str, &'static [u8]>,
    new: Table<'t, &'static str, &'static [u8]>,
}

impl<'t> Invocations<'t> {
    pub fn open(transaction: &'t WriteTransaction) -> Result<Self, Fault> {
        Ok(Self {
            settled: transaction.open_table(INVOCATIONS)?,
            new: transaction.open_table(NEW_INVOCATIONS)?,
        })
    }

    pub fn revision(&self, id: &str) -> Result<Option<u64>, Fault> {
        let stored: Option<Stored<InvocationRevision>> = match get(&self.new, id)? {
            None => get(&self.settled, id)?,
            found => found,
        };
        Ok(stored.map(|stored| stored.inner.revision))
    }

    pub fn put(&mut self, record: &InvocationRecord, bytes: &[u8]) -> Result<(), Fault> {
        let is_new = record.invocation.revision == 1 || self.new.get(record.id())?.is_some();
        let table = if is_new {
            &mut self.new
        } else {
            &mut self.settled
        };
        table.insert(record.id(), bytes)?;
        Ok(())
    }

    pub fn remove(&mut self, id: &str) -> Result<(), Fault> {
        if self.settled.remove(id)?.is_none() {
            self.new.remove(id)?;
        }
        Ok(())
    }
}

/// Those that exist, in the order of `ids`.
pub fn load(
    view: &ReadTransaction,
    ids: impl IntoIterator<Item = String>,
) -> Result<Vec<InvocationRecord>, Fault> {
    let (new, settled) = (
        view.open_table(NEW_INVOCATIONS)?,
        view.open_table(INVOCATIONS)?,
    );
    let find = |id: String| match get(&new, id.as_str()) {
        Ok(None) => get(&settled, id.as_str()).transpose(),
        found => found.transpose(),
    };
    ids.into_iter().filter_map(find).collect()
}
