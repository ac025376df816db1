//! The sessions that are not finished, each with a task of its own.

mod attached;
mod calls;
mod handle;
mod placement;
mod quota;
mod task;

use std::collections::HashMap;
use std::sync::Arc;

use countersign_proto::Failure;
use countersign_proto::v1::{Hello, SessionState};
use parking_lot::Mutex;
use tokio::sync::Notify;

pub use self::attached::add_readiness;
pub use self::handle::{Executed, Handle, Message};
pub use self::placement::{hosts, open, targets};
use self::task::Task;
use crate::hosts::Link;
use crate::ledger::{SessionRecord, Unsettled};
use crate::machine::Machine;
use crate::state::State;

#[derive(Default)]
pub struct Registry {
    /// Locked only to look up, add or count; never across an await.
    handles: Mutex<HashMap<String, Arc<Handle>>>,
    /// Wakes the callers that queue for a free place.
    pub vacancy: Notify,
    approvals: quota::ApprovalQuotas,
}

impl Registry {
    pub fn get(&self, id: &str) -> Option<Arc<Handle>> {
        self.handles.lock().get(id).cloned()
    }

    pub fn matching(&self, test: impl Fn(&Handle) -> bool) -> Vec<Arc<Handle>> {
        self.handles
            .lock()
            .values()
            .filter(|handle| test(handle))
            .cloned()
            .collect()
    }

    /// Ends the tasks of a host's sessions and records nothing, since another replica answers for
    /// them now.
    pub fn evict(&self, tenant: &str, host: &str) {
        let of_host =
            |_: &String, handle: &mut Arc<Handle>| handle.tenant == tenant && handle.host == host;
        self.handles
            .lock()
            .extract_if(of_host)
            .for_each(|(_, handle)| handle.evicted.cancel());
    }

    /// The sessions of a host that has just said hello, each with whether it continues.
    pub fn reconcile(&self, link: &Link, hello: &Hello) -> Vec<(Arc<Handle>, bool)> {
        let proofs: HashMap<&str, &str> = hello
            .sessions
            .iter()
            .map(|hosted| (hosted.session_id.as_str(), hosted.proof.as_str()))
            .collect();
        let continues = |record: &SessionRecord| {
            record.session.state() == SessionState::Ready
                && record.journal_id == link.journal_id
                && proofs.get(record.session.session_id.as_str()) == Some(&record.proof.as_str())
        };
        let handles =
            self.matching(|handle| handle.tenant == link.tenant && handle.host == link.name);
        handles
            .into_iter()
            .map(|handle| (Arc::clone(&handle), continues(&handle.view().record)))
            .collect()
    }
}

/// The machines of sessions that the ledger shows as unfinished.
pub async fn load(state: &State, records: Vec<SessionRecord>) -> Result<Vec<Machine>, Failure> {
    let mut machines = Vec::new();
    for record in records {
        let open = state
            .ledger
            .unsettled(
                &record.session.tenant,
                Unsettled::Open(&record.session.session_id),
            )
            .await?;
        machines.push(Machine::new(record, open));
    }
    Ok(machines)
}

/// Gives each session a task. Their hosts have the grace period to come back.
pub fn take_up(state: &Arc<State>, machines: Vec<Machine>) {
    let mut handles = state.sessions.handles.lock();
    for machine in machines {
        let handle = Task::spawn(state, machine, None);
        if let Some(earlier) = handles.insert(handle.id.clone(), handle) {
            earlier.evicted.cancel();
        }
    }
}
