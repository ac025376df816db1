//! Who belongs to the deployment: how they join, and how they are shut out again.

mod delegations;
mod enforce;
pub mod enrollment;
pub mod members;
pub mod rotation;
pub mod tokens;

use std::sync::Arc;
use std::time::SystemTime;

use countersign_proto::identity::Principal;
use countersign_proto::v1::AuditEntry;
use countersign_proto::{Failure, Reason};
use tokio::sync::Mutex;

pub use self::delegations::end_lasting_grants;
pub use self::enforce::{close_sessions, keep_refreshing, refresh};
use crate::admission::Access;
use crate::audit;
use crate::authority::Issuer;
use crate::commits::ObservedLedger;
use crate::sessions::Sessions;

/// How often a change is made again after another broker's got in first.
const ATTEMPTS: usize = 20;

pub struct Fleet {
    /// The broker's own identity, which names its trust domain and tenant.
    pub principal: Principal,
    /// `None` under the operator's certificates.
    issuer: Option<Issuer>,
    ledger: Arc<ObservedLedger>,
    pub access: Arc<Access>,
    pub sessions: Arc<Sessions>,
    /// Held for a whole refresh, so that an older reading never replaces a newer.
    refreshing: Mutex<()>,
    /// Spares this broker's own changes from colliding in the ledger.
    changing: Mutex<()>,
}

impl Fleet {
    pub fn new(principal: Principal, issuer: Option<Issuer>, sessions: Arc<Sessions>) -> Self {
        Self {
            principal,
            issuer,
            ledger: Arc::clone(&sessions.ledger),
            access: Arc::clone(&sessions.access),
            sessions,
            refreshing: Mutex::default(),
            changing: Mutex::default(),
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
    fleet: &Fleet,
    attempt: impl Fn() -> F,
) -> Result<T, Failure> {
    let turn = fleet.changing.lock().await;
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
    let refreshed = refresh(fleet).await;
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
