//! The sessions that are not finished, each with a task of its own.

mod attached;
mod calls;
mod handle;
mod late_receipts;
mod placement;
mod quota;
mod readiness;
mod shared;
mod task;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use countersign_proto::Failure;
use countersign_proto::ids::SessionId;
use countersign_proto::v1::{Hello, Session, SessionState};
use futures_util::future::join_all;
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;

pub use self::handle::{Executed, Handle, Message};
pub use self::late_receipts::collect_late_receipts;
use self::task::Task;
use crate::Limits;
use crate::admission::Access;
use crate::cluster::Cluster;
use crate::commits::ObservedLedger;
use crate::hosts::{Link, Roster};
use crate::ledger::{Ledger, SessionRecord, Tenure, Unsettled};
use crate::lifecycle::Lifecycle;
use crate::machine::{Event, Machine};
use crate::policy::{Policy, Pools};
use crate::rate::RateLimiter;
use crate::watchers::Watchers;

/// The sessions that run in this broker, the hosts that they run on, and the policy over them.
pub struct Sessions {
    pub limits: Limits,
    pub ledger: Arc<ObservedLedger>,
    /// Set if this broker is one of several replicas.
    pub cluster: Option<Arc<Cluster>>,
    pub lifecycle: Lifecycle,
    pub access: Arc<Access>,
    pub roster: Roster,
    pub rates: RateLimiter,
    /// Wakes the callers that queue for a free place.
    pub vacancy: Notify,
    /// Woken when what awaits a person in their tenant may have changed.
    pub inboxes: Watchers,
    policy: RwLock<Arc<Policy>>,
    /// Locked only to look up, add or count; never across an await.
    handles: Mutex<HashMap<SessionId, Arc<Handle>>>,
    /// Those that ask for help, so that an inbox need not look at the rest.
    asking: Mutex<HashSet<SessionId>>,
    approvals: quota::ApprovalQuotas,
    turns: shared::Turns,
}

impl Sessions {
    pub fn new(
        limits: Limits,
        policy: Policy,
        ledger: Arc<ObservedLedger>,
        cluster: Option<Arc<Cluster>>,
        lifecycle: Lifecycle,
    ) -> Self {
        Self {
            limits,
            ledger,
            cluster,
            lifecycle,
            access: Arc::default(),
            roster: Roster::default(),
            rates: RateLimiter::default(),
            vacancy: Notify::new(),
            inboxes: Watchers::default(),
            policy: Arc::new(policy).into(),
            handles: Mutex::default(),
            asking: Mutex::default(),
            approvals: Default::default(),
            turns: Default::default(),
        }
    }

    pub fn policy(&self) -> Arc<Policy> {
        Arc::clone(&self.policy.read())
    }

    pub fn pools(&self) -> Arc<Pools> {
        Arc::clone(&self.policy.read().pools)
    }

    /// Puts the policy in force, unless a later version is, and waits for the sessions to follow.
    pub async fn adopt_policy(&self, next: Policy) {
        let changed = {
            let mut current = self.policy.write();
            if current.version > next.version {
                return;
            }
            std::mem::replace(&mut *current, Arc::new(next)).differences(&current)
        };
        self.vacancy.notify_waiters();

        // One that cannot commit now follows at its next step, before it does anything else.
        let affected = self.matching(|it| changed.contains(&it.view().record.session.profile));
        join_all(affected.iter().map(|it| it.request(Event::Tick, None))).await;
        self.inboxes.wake_all();
    }

    pub fn get(&self, id: &SessionId) -> Option<Arc<Handle>> {
        self.handles.lock().get(id).cloned()
    }

    pub fn asking_for_help(&self) -> Vec<Session> {
        let ids = self.asking.lock().clone();
        let handles = ids.iter().filter_map(|id| self.get(id));
        let asking = handles.filter(|handle| handle.view().record.needs_help());
        asking.map(|handle| handle.session()).collect()
    }

    /// Gives each session a task. Their hosts have the grace period to come back.
    pub fn take_up(self: &Arc<Self>, machines: Vec<Machine>) {
        let mut handles = self.handles.lock();
        for machine in machines {
            let handle = Task::spawn(self, machine, None);
            if let Some(earlier) = handles.insert(handle.id.clone(), handle) {
                earlier.evicted.cancel();
            }
        }
    }

    /// What a replica's writes for the host's sessions must carry.
    pub fn tenure(&self, tenant: &str, host: &str) -> Option<Tenure> {
        Some(self.cluster.as_ref()?.tenure(tenant, host))
    }

    /// Looks at every session, so it has no place on an action's path.
    pub fn matching(&self, test: impl Fn(&Handle) -> bool) -> Vec<Arc<Handle>> {
        let handles = self.handles.lock();
        handles.values().filter(|it| test(it)).cloned().collect()
    }

    /// Ends the tasks of a host's sessions and records nothing, since another replica answers for
    /// them now.
    pub fn evict(&self, tenant: &str, host: &str) {
        let of_host = |_: &SessionId, handle: &mut Arc<Handle>| {
            handle.tenant == tenant && handle.host == host
        };
        for (id, handle) in self.handles.lock().extract_if(of_host) {
            handle.evicted.cancel();
            self.asking.lock().remove(&id);
        }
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
pub async fn load(
    ledger: &dyn Ledger,
    records: Vec<SessionRecord>,
) -> Result<Vec<Machine>, Failure> {
    let mut machines = Vec::new();
    for record in records {
        let Session {
            tenant, session_id, ..
        } = &record.session;
        let open = ledger
            .unsettled(tenant, Unsettled::Open(session_id))
            .await?;
        machines.push(Machine::new(record, open));
    }
    Ok(machines)
}
