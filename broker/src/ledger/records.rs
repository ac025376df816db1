//! What the ledger stores, as protobuf. The tags are a released format: add fields, and never
//! renumber one.

use countersign_proto::hash::audit_hash;
use countersign_proto::ids::{ActionId, ArtifactId, SessionId};
use countersign_proto::v1::{
    Approval, Artifact, AuditEntry, Binding, Controller, HelpState, Invocation, InvocationState,
    Owner, PreparedAction, Session, SessionState,
};
use countersign_proto::{Failure, Reason};
use prost::Message;

#[derive(Clone, PartialEq, Message)]
pub struct SessionRecord {
    #[prost(message, required, tag = 1)]
    pub session: Session,
    /// The secret by which the host shows that it still has this browser.
    #[prost(string, tag = 2)]
    pub proof: String,
    /// The host's journal when the session opened. No other can speak for its invocations.
    #[prost(string, tag = 3)]
    pub journal_id: String,
    /// A digest of the owner and the request id that opened it, if one did.
    #[prost(string, tag = 4)]
    pub request_key: String,
    /// It holds the lease on its profile.
    #[prost(bool, tag = 5)]
    pub persistent: bool,
    #[prost(string, tag = 6)]
    pub policy_revision: String,
    /// How many invocations it has, against the profile's budget.
    #[prost(uint64, tag = 7)]
    pub steps: u64,
    /// As the first release kept them. A session's next step moves them to `session.grants`.
    #[prost(message, repeated, tag = 8)]
    pub grants: Vec<Grant>,
    /// How many of the host's notes went into the audit log.
    #[prost(uint32, tag = 9)]
    pub notes: u32,
    /// It uses a person's own browser.
    #[prost(bool, tag = 15)]
    pub attached: bool,
    /// Only the interruption of that browser keeps it paused.
    #[prost(bool, tag = 16)]
    pub paused_by_interruption: bool,
    /// How many held requests were recorded only to be canceled, since a limit refused them.
    #[prost(uint32, tag = 17)]
    pub refused_requests: u32,
}

/// An approver's standing consent, for the rest of a session.
#[derive(Clone, PartialEq, Message)]
pub struct Grant {
    /// A digest of the action and the element that it covers.
    #[prost(string, tag = 1)]
    pub scope: String,
    #[prost(string, tag = 2)]
    pub approver: String,
    #[prost(string, tag = 3)]
    pub person: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct InvocationRecord {
    #[prost(message, required, tag = 1)]
    pub invocation: Invocation,
    /// A keyed digest of the caller's fields, to tell a repeat from another action under the same
    /// request id.
    #[prost(string, tag = 2)]
    pub fingerprint: String,
    /// It became unknown without a word from the host, which may yet have a receipt.
    #[prost(bool, tag = 3)]
    pub awaits_receipt: bool,
    /// The files that the host stored while it ran.
    #[prost(message, repeated, tag = 4)]
    pub downloads: Vec<Artifact>,
}

#[derive(Clone, PartialEq, Message)]
pub struct ArtifactRecord {
    #[prost(message, required, tag = 1)]
    pub artifact: Artifact,
    #[prost(string, tag = 2)]
    pub tenant: String,
    #[prost(string, tag = 3)]
    pub agent: String,
    #[prost(message, required, tag = 4)]
    pub owner: Owner,
    /// The profile of the session that made it; empty for an agent's upload.
    #[prost(string, tag = 5)]
    pub profile: String,
}

/// Where a persistent profile lives, and which session has it.
#[derive(Clone, PartialEq, Message)]
pub struct Lease {
    #[prost(string, tag = 1)]
    pub host: String,
    /// Empty while it is free.
    #[prost(string, tag = 2)]
    pub session_id: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct AuditChain {
    /// The newest entry that retention has removed, from which the rest verifies.
    #[prost(message, required, tag = 1)]
    pub pruned: AuditMark,
    #[prost(message, required, tag = 2)]
    pub head: AuditMark,
}

#[derive(Clone, PartialEq, Message)]
pub struct AuditMark {
    #[prost(uint64, tag = 1)]
    pub sequence: u64,
    #[prost(string, tag = 2)]
    pub hash: String,
}

impl ArtifactRecord {
    /// What a file counts for at least, so that the quota also bounds their number.
    pub(crate) const LEAST_BYTES: u64 = 64 << 10;

    pub(crate) fn weight(&self) -> u64 {
        self.artifact.size.max(Self::LEAST_BYTES)
    }

    pub(crate) fn id(&self) -> ArtifactId {
        ArtifactId::from_stored(&self.artifact.artifact_id)
    }
}

impl SessionRecord {
    pub(crate) fn id(&self) -> SessionId {
        SessionId::from_stored(&self.session.session_id)
    }

    pub(super) fn lease_key(&self) -> String {
        lease_key(&self.session.profile, &self.session.sign_in_id)
    }

    pub fn asks_for_help(&self) -> bool {
        self.session.state() == SessionState::Ready
            && self.session.controller() == Controller::HumanPending
    }

    /// Its agent waits for help, or did until the session was paused.
    pub(crate) fn needs_help(&self) -> bool {
        let help = self.session.help.as_ref();
        let stalled =
            help.is_some_and(|it| matches!(it.state(), HelpState::Lapsed | HelpState::Paused));
        self.asks_for_help() || (stalled && self.session.state() == SessionState::Ready)
    }

    pub fn has_ended(&self) -> bool {
        match self.session.state() {
            SessionState::Opening | SessionState::Ready | SessionState::Closing => false,
            SessionState::Closed
            | SessionState::Expired
            | SessionState::Lost
            | SessionState::Unspecified => true,
        }
    }
}

/// What a lease is filed under. No profile's name has a slash.
pub(crate) fn lease_key(profile: &str, sign_in_id: &str) -> String {
    match sign_in_id {
        "" => profile.to_owned(),
        _ => format!("{profile}/{sign_in_id}"),
    }
}

impl Lease {
    /// The lease once `record`, a session of its profile, is stored. `Busy`: it is new, and another
    /// has the profile.
    pub(super) fn after(mut self, record: &SessionRecord) -> Result<Self, Failure> {
        let session = &record.session;
        if session.revision == 1 && !self.session_id.is_empty() {
            let why = format!(
                "Another session has just taken the profile {}. Try again later.",
                session.profile
            );
            return Err(Failure::new(Reason::Busy, why));
        }
        if session.revision == 1 || self.session_id == session.session_id {
            self.session_id = if record.has_ended() {
                String::new()
            } else {
                session.session_id.clone()
            };
            // A host on which the browser never started has nothing of the profile.
            if session.state() == SessionState::Ready {
                self.host.clone_from(&session.host);
            }
        }
        Ok(self)
    }
}

impl InvocationRecord {
    pub fn id(&self) -> &str {
        &self.invocation.action_id
    }

    pub(crate) fn action_id(&self) -> ActionId {
        ActionId::from_stored(self.id())
    }

    pub(crate) fn session_id(&self) -> SessionId {
        SessionId::from_stored(&self.prepared().session_id)
    }

    pub fn state(&self) -> InvocationState {
        self.invocation.state()
    }

    pub fn prepared(&self) -> &PreparedAction {
        static ABSENT: std::sync::LazyLock<PreparedAction> =
            std::sync::LazyLock::new(PreparedAction::default);
        self.invocation.prepared.as_ref().unwrap_or(&ABSENT)
    }

    pub fn binding(&self) -> &Binding {
        static ABSENT: std::sync::LazyLock<Binding> = std::sync::LazyLock::new(Binding::default);
        self.prepared().binding.as_ref().unwrap_or(&ABSENT)
    }

    pub fn is_final(&self) -> bool {
        !matches!(
            self.state(),
            InvocationState::Prepared | InvocationState::Accepted
        )
    }

    pub fn awaits_approval(&self) -> bool {
        self.state() == InvocationState::Prepared
            && self.invocation.approval_required
            && self.invocation.approval.is_none()
    }

    /// Each that it has so far, also where they are not yet enough.
    pub(crate) fn approvals(&self) -> impl Iterator<Item = &Approval> {
        let invocation = &self.invocation;
        invocation.endorsements.iter().chain(&invocation.approval)
    }

    pub(super) fn unsettled_mark(&self) -> Option<u8> {
        match self {
            _ if self.awaits_approval() => Some(super::AWAITING_APPROVAL),
            _ if !self.is_final() => Some(super::OPEN),
            _ => self.awaits_receipt.then_some(super::AWAITING_RECEIPT),
        }
    }
}

impl AuditMark {
    /// Makes `entry` the link after this one, and moves the mark to it.
    pub(crate) fn append(&mut self, entry: &mut AuditEntry) -> Result<(), Failure> {
        entry.sequence = self.sequence + 1;
        entry.previous_hash = self.hash.clone();
        entry.hash = audit_hash(entry)?;

        (self.sequence, self.hash) = (entry.sequence, entry.hash.clone());
        Ok(())
    }
}
