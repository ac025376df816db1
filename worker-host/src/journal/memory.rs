//! A journal store in memory whose commits can be made to fail, for simulations.

use std::collections::BTreeMap;
use std::time::SystemTime;

use countersign_proto::ids::ActionId;
use countersign_proto::{Failure, Reason};

use super::{Changes, Entry, Store};

#[derive(Clone, Debug, Default)]
pub struct MemoryStore {
    pub entries: BTreeMap<ActionId, Entry>,
    pub watermark: Option<SystemTime>,
    /// What befalls the next commit.
    pub fault: Option<Fault>,
}

/// The two things that a commit which reports failure may mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Lost,
    Durable,
}

impl Store for MemoryStore {
    fn get(&mut self, id: &ActionId) -> Result<Option<Entry>, Failure> {
        Ok(self.entries.get(id).cloned())
    }

    fn watermark(&mut self) -> Result<Option<SystemTime>, Failure> {
        Ok(self.watermark)
    }

    fn expired(&mut self, time: SystemTime) -> Result<Vec<(ActionId, SystemTime)>, Failure> {
        let expired = self
            .entries
            .iter()
            .filter(|(_, entry)| entry.expires < time);
        Ok(expired
            .map(|(id, entry)| (id.clone(), entry.expires))
            .collect())
    }

    fn commit(&mut self, changes: &Changes) -> Result<(), Failure> {
        let fault = self.fault.take();
        if fault != Some(Fault::Lost) {
            for (id, entry) in &changes.entries {
                match entry {
                    Some(entry) => self.entries.insert(id.clone(), entry.clone()),
                    None => self.entries.remove(id),
                };
            }
            self.watermark = changes.watermark.or(self.watermark);
        }
        fault.map_or(Ok(()), |_| {
            Err(Failure::new(
                Reason::StoreFull,
                "The host's journal cannot be written.",
            ))
        })
    }
}
