//! The ledger is the truth; everything in memory is a cache of it.

mod delegations;
mod embedded;
mod format;
mod members;
mod postgres;
mod records;

use std::path::Path;
use std::time::SystemTime;

use async_trait::async_trait;
use countersign_proto::time::system_time;
use countersign_proto::v1::AuditEntry;
use countersign_proto::{Failure, Reason};
use prost_types::Timestamp;

pub use self::delegations::{DelegationRecord, SignInLink, Spend};
pub use self::embedded::EmbeddedLedger;
pub use self::format::FORMAT;
pub use self::members::{IdentityRecord, Restrictions, TenantRecord, TokenRecord};
pub use self::postgres::{DatabaseUrl, PostgresLedger};
pub(crate) use self::postgres::{Holder, LEASE, Presence, PresenceRecord, Purpose};
pub(crate) use self::records::lease_key;
pub use self::records::{
    ArtifactRecord, AuditChain, AuditMark, Grant, InvocationRecord, Lease, SessionRecord,
};

/// How an index marks an invocation that is not settled. The numbers are part of both stores'
/// formats.
const OPEN: u8 = 0;
const AWAITING_APPROVAL: u8 = 1;
const AWAITING_RECEIPT: u8 = 2;
/// Sorts after every id.
const LAST: &str = "\u{10ffff}";
/// The most rows of each kind that one round of pruning removes, since new work waits behind it.
const PRUNE_BATCH: usize = 500;

/// A fault of the store, as opposed to a refusal of the change.
type Fault = Box<dyn std::error::Error + Send + Sync>;

/// One transaction. Each record carries its new revision, which must be one above the stored one.
#[derive(Clone, Debug, Default)]
pub struct Change {
    pub session: Option<SessionRecord>,
    pub invocations: Vec<InvocationRecord>,
    pub artifact: Option<ArtifactRecord>,
    pub identity: Option<IdentityRecord>,
    pub tenant: Option<TenantRecord>,
    /// A use is a new revision, so two who spend the last one cannot both commit.
    pub token: Option<TokenRecord>,
    /// The ledger numbers and chains them.
    pub audit: Vec<AuditEntry>,
    pub fence: Option<Fence>,
    pub tenure: Option<Tenure>,
    /// The version of the replicas' policy that the change follows from. It is refused once there
    /// is a newer.
    pub policy_version: Option<u64>,
}

/// A replica writes for a host's sessions only while it has the host's lease, under this fencing
/// token.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tenure {
    pub tenant: String,
    pub host: String,
    pub token: u64,
}

/// A change that leads to a dispatch holds only while the link that it was decided for is the
/// host's newest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fence {
    pub tenant: String,
    pub host: String,
    pub epoch: u64,
}

/// The invocations on which somebody still has to act.
#[derive(Clone, Copy, Debug)]
pub enum Unsettled<'a> {
    /// Prepared or accepted, in the session with this id.
    Open(&'a str),
    AwaitingApproval,
    AwaitingReceipt,
}

/// Up to `limit` records, newest first, that are older than the one with the id `before`.
#[derive(Clone, Debug)]
pub struct Page {
    pub before: Option<String>,
    pub limit: usize,
}

/// What one round of pruning removed.
#[derive(Debug, Default)]
pub struct Pruned {
    /// Their files are the caller's to delete.
    pub artifacts: Vec<ArtifactRecord>,
    /// There is more to remove.
    pub more: bool,
}

/// One record on its way from one store to another.
pub(crate) enum Exported {
    Session(Box<SessionRecord>),
    Invocation(Box<InvocationRecord>),
    Artifact(Box<ArtifactRecord>),
    Audit(Box<AuditEntry>),
    /// With its tenant.
    Chain(String, AuditChain),
    /// With its tenant and profile.
    Lease(String, String, Lease),
    Identity(IdentityRecord),
    Tenant(TenantRecord),
    Token(TokenRecord),
    Delegation(Box<DelegationRecord>),
    /// The source has no more.
    End,
}

/// A store for the broker's records. Every write is durable when it returns `Ok`.
///
/// A write that fails with `Conflict` or `Busy` changed nothing. One that fails otherwise may have
/// been stored all the same, so read before deciding anything further.
#[async_trait]
pub trait Ledger: Send + Sync {
    /// Stores all of the change or none of it. `Conflict`: a revision or the fence is out of date,
    /// or a request id is taken. `Busy`: a new session's persistent profile is leased.
    async fn commit(&self, change: Change) -> Result<(), Failure>;

    /// [`Self::commit`], with these records in the same transaction and under the same rule for
    /// revisions. A store that keeps none refuses them.
    async fn commit_with(
        &self,
        change: Change,
        delegations: Vec<DelegationRecord>,
    ) -> Result<(), Failure> {
        if !delegations.is_empty() {
            let why = "This ledger keeps no budgets, lasting grants or passkeys.";
            return Err(Failure::invalid(why));
        }
        self.commit(change).await
    }

    /// The records whose keys start with the prefix, by key.
    async fn delegations(
        &self,
        _tenant: &str,
        _prefix: &str,
    ) -> Result<Vec<DelegationRecord>, Failure> {
        Ok(Vec::new())
    }

    /// Starts a new link of the host, fencing off all earlier ones, and returns its epoch.
    async fn begin_link(&self, tenant: &str, host: &str) -> Result<u64, Failure>;

    async fn session(&self, id: &str) -> Result<Option<SessionRecord>, Failure>;

    async fn session_by_request(&self, request_key: &str)
    -> Result<Option<SessionRecord>, Failure>;

    async fn sessions(
        &self,
        tenant: &str,
        include_ended: bool,
        page: Page,
    ) -> Result<Vec<SessionRecord>, Failure>;

    /// The sessions of all tenants that have not ended, or still have an open invocation.
    async fn unfinished_sessions(&self) -> Result<Vec<SessionRecord>, Failure>;

    async fn lease(&self, tenant: &str, profile: &str) -> Result<Option<Lease>, Failure>;

    async fn invocation(&self, id: &str) -> Result<Option<InvocationRecord>, Failure>;

    async fn invocation_by_request(
        &self,
        session: &str,
        request: &str,
    ) -> Result<Option<InvocationRecord>, Failure>;

    async fn invocations(
        &self,
        session: &str,
        page: Page,
    ) -> Result<Vec<InvocationRecord>, Failure>;

    /// Oldest first.
    async fn unsettled(
        &self,
        tenant: &str,
        which: Unsettled<'_>,
    ) -> Result<Vec<InvocationRecord>, Failure>;

    async fn artifact(&self, id: &str) -> Result<Option<ArtifactRecord>, Failure>;

    async fn artifacts(&self) -> Result<Vec<ArtifactRecord>, Failure>;

    async fn identity(
        &self,
        tenant: &str,
        role: &str,
        name: &str,
    ) -> Result<Option<IdentityRecord>, Failure>;

    /// By role and name.
    async fn identities(&self, tenant: &str) -> Result<Vec<IdentityRecord>, Failure>;

    /// Each tenant that has a record or an audit chain, by name. One without a record has revision
    /// 0.
    async fn tenants(&self) -> Result<Vec<TenantRecord>, Failure>;

    /// As of one moment.
    async fn restrictions(&self) -> Result<Restrictions, Failure>;

    async fn token(&self, hash: &str) -> Result<Option<TokenRecord>, Failure>;

    async fn tokens(&self, tenant: &str) -> Result<Vec<TokenRecord>, Failure>;

    async fn audit_chain(&self, tenant: &str) -> Result<AuditChain, Failure>;

    /// Up to `limit` entries with a sequence number above `after`.
    async fn audit(
        &self,
        tenant: &str,
        after: u64,
        limit: usize,
    ) -> Result<Vec<AuditEntry>, Failure>;

    /// Removes a bounded batch of expired artifacts, and of sessions, audit entries, tokens,
    /// delegations and unrestricted identities that ended before `cutoff`. An invocation goes only after its
    /// session has ended, so its request id can never run again.
    async fn prune(&self, cutoff: SystemTime, now: SystemTime) -> Result<Pruned, Failure>;

    /// Whether the records take up more than this. Room that pruning has freed does not count.
    async fn holds_more_than(&self, _bytes: u64) -> Result<bool, Failure> {
        Err(Failure::invalid("This ledger cannot tell its size."))
    }

    /// Writes a consistent copy to a new file.
    async fn backup(&self, path: &Path) -> Result<(), Failure>;

    /// Whether the last write went through.
    fn is_writable(&self) -> bool;

    /// Finishes the queued writes and lets go of the store.
    async fn close(&self);
}

impl Change {
    /// A change that holds only these entries, so far.
    pub(crate) fn audited(audit: impl Into<Vec<AuditEntry>>) -> Self {
        Self {
            audit: audit.into(),
            ..Self::default()
        }
    }

    pub fn is_empty(&self) -> bool {
        self.session.is_none()
            && self.invocations.is_empty()
            && self.artifact.is_none()
            && self.audit.is_empty()
            && self.identity.is_none()
            && self.tenant.is_none()
            && self.token.is_none()
    }
}

impl<'a> Unsettled<'a> {
    /// The one session to look in, if any, and the marks to look for.
    fn scope(self) -> (Option<&'a str>, &'static [u8]) {
        match self {
            Self::Open(session) => (Some(session), &[OPEN, AWAITING_APPROVAL]),
            Self::AwaitingApproval => (None, &[AWAITING_APPROVAL]),
            Self::AwaitingReceipt => (None, &[AWAITING_RECEIPT]),
        }
    }
}

impl Page {
    fn bound(&self) -> &str {
        self.before.as_deref().unwrap_or(LAST)
    }
}

fn conflict(what: &str) -> Failure {
    Failure::new(
        Reason::Conflict,
        format!("{what}. Nothing ran; call again."),
    )
}

/// Milliseconds since the epoch, the unit of time in keys.
pub(crate) fn millis(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH)
        .map_or(0, |since| since.as_millis() as u64)
}

fn stamp_millis(time: Option<Timestamp>) -> u64 {
    millis(system_time(time))
}
