//! The index from a session's request ids to its actions, in two tables.
//!
//! In one large table, each session's newest request would be on a page of its own, and a commit
//! would write a page for every action in it. So new entries gather in a small table, where
//! sessions share pages, and move over in bulk.

use redb::{ReadTransaction, ReadableTable, Table, WriteTransaction};

use super::tables::{NEW_REQUESTS, Pair, REQUESTS};
use crate::ledger::Fault;

pub struct Requests<'t> {
    settled: Table<'t, Pair, &'static str>,
    new: Table<'t, Pair, &'static str>,
}

impl<'t> Requests<'t> {
    pub fn open(transaction: &'t WriteTransaction) -> Result<Self, Fault> {
        Ok(Self {
            settled: transaction.open_table(REQUESTS)?,
            new: transaction.open_table(NEW_REQUESTS)?,
        })
    }

    pub fn contains(&self, request: (&str, &str)) -> Result<bool, Fault> {
        Ok(self.new.get(request)?.is_some() || self.settled.get(request)?.is_some())
    }

    pub fn insert(&mut self, request: (&str, &str), action: &str) -> Result<(), Fault> {
        self.new.insert(request, action)?;
        Ok(())
    }

    /// Removes up to `most` entries of a session, and gives their actions.
    pub fn extract(&mut self, session: &str, most: usize) -> Result<Vec<String>, Fault> {
        let (after, mut actions) = (format!("{session}\0"), Vec::new());
        for table in [&mut self.settled, &mut self.new] {
            let rows = table.extract_if((session, "")..(after.as_str(), ""), |_, _| true)?;
            for row in rows.take(most - actions.len()) {
                actions.push(row?.1.value().to_owned());
            }
        }
        Ok(actions)
    }
}

pub fn action_of(view: &ReadTransaction, request: (&str, &str)) -> Result<Option<String>, Fault> {
    for table in [NEW_REQUESTS, REQUESTS] {
        if let Some(action) = view.open_table(table)?.get(request)? {
            return Ok(Some(action.value().to_owned()));
        }
    }
    Ok(None)
}

pub fn actions_of(view: &ReadTransaction, session: &str) -> Result<Vec<String>, Fault> {
    let (after, mut actions) = (format!("{session}\0"), Vec::new());
    for table in [NEW_REQUESTS, REQUESTS] {
        let table = view.open_table(table)?;
        for row in table.range((session, "")..(after.as_str(), ""))? {
            actions.push(row?.1.value().to_owned());
        }
    }
    Ok(actions)
}
