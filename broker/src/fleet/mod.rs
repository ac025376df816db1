//! Who belongs to the deployment: how they join, and how they are shut out again.
//!
//! The ledger is the truth. What is kept here is a copy of its restrictions, which [`refresh`]
//! alone replaces.

mod admission;
mod enforce;
pub mod enrollment;
pub mod members;
mod pools;
pub mod tokens;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use countersign_proto::certificate::Certified;
use countersign_proto::identity::Principal;
use countersign_proto::v1::AuditEntry;
use countersign_proto::{Failure, Reason};
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;

pub use self::admission::Admission;
pub use self::enforce::{close_sessions, keep_refreshing, refresh};
pub use self::pools::Pools;
use crate::state::State;
use crate::{Authority, audit};

/// The most identities that are remembered for having connected.
const MOST_SEEN: usize = 50_000;
/// How often a change is made again after another broker's got in first.
const ATTEMPTS: usize = 20;

pub struct Fleet {
    /// `None` under the operator's certificates.
    issuer: Option<Issuer>,
    admission: watch::Sender<Arc<Admission>>,
    pools: RwLock<Arc<Pools>>,
    /// Who has connected since the start, and when their newest certificate expires. The ledger
    /// does not hear of a certificate that was issued offline.
    seen: Mutex<HashMap<Principal, SystemTime>>,
    /// Held for a whole refresh, so that an older reading never replaces a newer.
    refreshing: tokio::sync::Mutex<()>,
    /// Spares this broker's own changes from colliding in the ledger.
    changing: tokio::sync::Mutex<()>,
}

/// What a broker with its own CA needs to let others join.
pub struct Issuer {
    pub authority: Authority,
    pub lifetime: Duration,
    /// Where others may reach the broker, best first.
    pub addresses: Vec<String>,
}

impl Fleet {
    pub fn new(issuer: Option<Issuer>, pools: Pools) -> Self {
        Self {
            issuer,
            admission: watch::Sender::default(),
            pools: RwLock::new(Arc::new(pools)),
            seen: Mutex::default(),
            refreshing: Default::default(),
            changing: Default::default(),
        }
    }

    pub fn admission(&self) -> Arc<Admission> {
        Arc::clone(&self.admission.borrow())
    }

    /// Resolves once the holder of a credential from `issued` is shut out, with the reason.
    pub fn barred(
        &self,
        who: &Principal,
        issued: SystemTime,
    ) -> impl Future<Output = Failure> + use<> {
        let (mut changes, who) = (self.admission.subscribe(), who.clone());
        async move {
            loop {
                if let Err(refusal) = changes.borrow_and_update().admit(&who, issued) {
                    return refusal;
                }
                if changes.changed().await.is_err() {
                    return std::future::pending().await;
                }
            }
        }
    }

    pub fn pools(&self) -> Arc<Pools> {
        Arc::clone(&self.pools.read())
    }

    pub fn set_pools(&self, pools: Pools) {
        *self.pools.write() = Arc::new(pools);
    }

    pub fn saw(&self, peer: &Certified) {
        let mut seen = self.seen.lock();
        if let Some(expires) = seen.get_mut(&peer.principal) {
            *expires = peer.expires.max(*expires);
        } else if seen.len() < MOST_SEEN {
            seen.insert(peer.principal.clone(), peer.expires);
        }
    }

    fn issuer(&self) -> Result<&Issuer, Failure> {
        self.issuer.as_ref().ok_or_else(|| {
            let why = "This broker uses its operator's certificates (`identity` in [broker]) and issues none. Get the \
                       certificate from that CA.";
            Failure::new(Reason::Conflict, why)
        })
    }
}

/// Runs `attempt`, which reads records and commits their next revision, and then brings this broker
/// up to date.
async fn change<T, F: Future<Output = Result<T, Failure>>>(
    state: &State,
    attempt: impl Fn() -> F,
) -> Result<T, Failure> {
    let turn = state.fleet.changing.lock().await;
    let mut result = attempt().await;
    for _ in 1..ATTEMPTS {
        if !result
            .as_ref()
            .is_err_and(|failure| failure.reason() == Reason::Conflict)
        {
            break;
        }
        result = attempt().await;
    }
    drop(turn);
    // A commit that reports failure may be durable all the same.
    let refreshed = refresh(state).await;
    result.and_then(|result| refreshed.map(|()| result))
}

/// An audit entry for the chain of `tenant`, by somebody who may be of another.
fn entry(tenant: &str, event: &str, by: &Principal, facts: &[(&str, &str)]) -> AuditEntry {
    let foreign = [(
        "by_tenant",
        if by.tenant == tenant { "" } else { &by.tenant },
    )];
    let filled = facts
        .iter()
        .chain(&foreign)
        .filter(|(_, value)| !value.is_empty());
    let details = filled
        .map(|(key, value)| ((*key).to_owned(), (*value).to_owned()))
        .collect();
    AuditEntry {
        details,
        ..audit::entry(tenant, event, &by.to_string(), SystemTime::now())
    }
}
