//! One session and its open invocations as a pure state machine: state, event and time in; change
//! and effects out.
//!
//! Whoever drives it keeps three rules:
//! 1. Perform a step's effects, and [`Machine::apply`] its change, only after that change is
//!    committed.
//! 2. After a commit that did not succeed, perform nothing and build the machine again from the
//!    ledger.
//! 3. Make the calls that [`Machine::owed`] lists, unless the same one is still unanswered on the
//!    current link.
//!
//! [`Effect::Dispatch`] comes only from the step that accepts an invocation, so it cannot come
//! twice.

mod approval;
mod attachment;
mod control;
mod custody;
mod delegation;
mod draft;
mod grants;
mod help;
mod invocation;
mod page_change;
mod picture;
mod revocation;
mod session;

use std::collections::BTreeMap;
use std::time::SystemTime;

use countersign_proto::ids::{ActionId, GrantId};
use countersign_proto::time::system_time;
use countersign_proto::v1::{
    self, Binding, Control, Controller, ExecuteCall, InvocationState, ObserveOptions, Receipt,
    ResolveCall, SessionState,
};
use countersign_proto::{Failure, Reason};

pub(crate) use self::custody::escape_receipt;
use self::draft::Draft;
pub(crate) use self::grants::{Terms, end_details};
pub use self::session::require_agent_control;
use crate::Limits;
use crate::ledger::{ArtifactRecord, Change, DelegationRecord, InvocationRecord, SessionRecord};
pub use crate::policy::Revised;

#[derive(Clone, Debug)]
pub struct Machine {
    record: SessionRecord,
    /// Prepared and accepted invocations. Final ones live only in the ledger.
    open: BTreeMap<ActionId, InvocationRecord>,
}

/// All that the machine knows of the world.
#[derive(Clone, Copy, Debug)]
pub struct Context<'a> {
    pub now: SystemTime,
    pub limits: &'a Limits,
    /// The session's profile as it is now; `None` if it was removed.
    pub profile: Option<&'a Revised>,
    pub link: LinkState,
    /// When this broker took the session up, or last failed to write. Its own downtime counts
    /// against nobody.
    pub since: SystemTime,
    pub last_used: SystemTime,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkState {
    Down {
        since: SystemTime,
    },
    Up {
        epoch: u64,
        /// The host has this very browser.
        hosted: bool,
        /// The host has the journal that it had when the session opened.
        same_journal: bool,
    },
}

#[derive(Clone, Debug)]
pub enum Event {
    /// Records a session that exists only in memory so far.
    Open,
    Opened,
    /// Its owner closes it.
    Close,
    /// The host has answered the call to close.
    BrowserClosed,
    Lose(Failure),
    /// Somebody other than its owner closes it: who, as `role/name`, and why.
    Dismiss(String, Failure),
    /// Its host is shut out.
    CutOff(Failure),
    /// The approvers with these names are revoked.
    Disown(Vec<String>),
    /// The ledger was put back from a backup, so anything may have happened since.
    Restored,
    /// Nothing but time, the link or the policy has changed.
    Tick,
    Propose(Box<Proposal>),
    Execute(ActionId, ObserveOptions),
    Cancel(ActionId),
    /// A cause that says "maybe dispatched" makes the invocation unknown.
    Void(ActionId, Failure),
    Receipt(ActionId, Box<Receipt>),
    Downloaded(ActionId, Box<ArtifactRecord>),
    Approve {
        id: ActionId,
        hash: String,
        by: Decider,
        for_session: bool,
    },
    Deny {
        id: ActionId,
        reason: String,
        by: Decider,
    },
    AskForHelp(String),
    Resume,
    /// The principal is given as `role/name`.
    Control(Control, String),
    Attachment(v1::AttachmentChange),
    /// A fact for the audit log: its event and details.
    Note(&'static str, BTreeMap<String, String>),
}

/// What comes with an [`Event`], whose released form has no room for it.
#[derive(Clone, Debug, Default)]
pub(crate) enum Addendum {
    #[default]
    None,
    /// Of [`Event::Approve`].
    Terms(Box<Terms>),
    /// Ends one of the session's grants. The principal is given as `role/name`.
    Revoke { grant_id: GrantId, by: String },
}

/// An action that the host has prepared, or a request that it holds.
#[derive(Clone, Debug)]
pub struct Proposal {
    pub id: ActionId,
    pub request_id: String,
    pub fingerprint: String,
    pub binding: Binding,
    /// The least effect that the caller wants it to have.
    pub effect: v1::Effect,
    pub parent: Option<ActionId>,
    /// The controller generation and policy revision under which the host was asked; `None` for a
    /// held request.
    pub asked_under: Option<(u64, String)>,
    /// The agent is below its limit of pending approvals.
    pub may_ask: bool,
    /// Execute it in the same commit, if it needs no approval.
    pub execute: Option<ObserveOptions>,
}

#[derive(Clone, Debug)]
pub struct Decider {
    pub approver: String,
    pub person: String,
}

#[derive(Debug, Default)]
pub struct Step {
    pub change: Change,
    pub effects: Vec<Effect>,
}

#[derive(Clone, Debug)]
pub enum Effect {
    Open,
    /// Tell the host the controller and the policy.
    Sync,
    Dispatch(Box<ExecuteCall>),
    Discard(String),
    /// The session is lost; a browser that is still there must go.
    Abandon,
}

/// A call whose answer the machine is waiting for. Each is safe to repeat.
#[derive(Clone, Debug)]
pub enum Owed {
    Close,
    Resolve(ResolveCall),
}

impl Machine {
    pub fn new(record: SessionRecord, open: Vec<InvocationRecord>) -> Self {
        Self {
            record,
            open: open
                .into_iter()
                .map(|record| (record.action_id(), record))
                .collect(),
        }
    }

    /// What follows from `event`. An error refuses the event, and changes nothing.
    pub fn step(&self, event: Event, context: &Context<'_>) -> Result<Step, Failure> {
        let (step, _) = self.step_with(event, &Addendum::None, None, context)?;
        Ok(step)
    }

    /// For the simulation: [`Self::step_with`], where an approval also grants so many `uses`.
    #[doc(hidden)]
    pub fn step_sharing(
        &self,
        (event, uses): (Event, u32),
        shared: &[DelegationRecord],
        context: &Context<'_>,
    ) -> Result<(Step, Vec<DelegationRecord>), Failure> {
        let terms = Addendum::Terms(Box::new(Terms {
            uses,
            ..Terms::default()
        }));
        self.step_with(event, &terms, Some(shared), context)
    }

    /// [`Self::step`] that may draw on the budgets and lasting grants in `shared`. It returns their
    /// next revisions, which must be committed with the change.
    pub(crate) fn step_with(
        &self,
        event: Event,
        addendum: &Addendum,
        shared: Option<&[DelegationRecord]>,
        context: &Context<'_>,
    ) -> Result<(Step, Vec<DelegationRecord>), Failure> {
        let mut draft = Draft::new(self, shared, context);
        // Expiry and policy come first, so that no event acts on what is already void.
        if !matches!(event, Event::Open | Event::Restored) {
            draft.catch_up();
        }
        if let Addendum::Revoke { grant_id, by } = addendum {
            draft.end_grants(|it| it.grant_id == grant_id.as_str(), by, "It was revoked.");
        }

        match event {
            Event::Open => draft.open(),
            Event::Opened => draft.opened(),
            Event::Close => draft.close(&draft.agent(), None),
            Event::BrowserClosed => draft.browser_closed(),
            Event::Lose(cause) => draft.lose(cause),
            Event::Dismiss(by, cause) => draft.close(&by, Some(cause)),
            Event::CutOff(cause) => draft.cut_off(cause),
            Event::Disown(approvers) => draft.disown(&approvers),
            Event::Restored => draft.restored(),
            Event::Tick => {}
            Event::Propose(proposal) => draft.propose(*proposal)?,
            Event::Execute(id, observe) => draft.execute(&id, observe)?,
            Event::Cancel(id) => draft.cancel_by_agent(&id),
            Event::Void(id, cause) if cause.dispatch() == Some(v1::Dispatch::MaybeDispatched) => {
                draft.escaped(&id, &cause);
            }
            Event::Void(id, cause) => draft.cancel(&id, crate::audit::BROKER, cause),
            Event::Receipt(id, receipt) => draft.receive(&id, *receipt),
            Event::Downloaded(id, artifact) => draft.downloaded(&id, *artifact),
            Event::Approve {
                id,
                hash,
                by,
                for_session,
            } => {
                let mut terms = match addendum {
                    Addendum::Terms(terms) => (**terms).clone(),
                    Addendum::None | Addendum::Revoke { .. } => Terms::default(),
                };
                terms.for_session = for_session;
                draft.approve(&id, &hash, by, &terms)?
            }
            Event::Deny { id, reason, by } => draft.deny(&id, &reason, by)?,
            Event::AskForHelp(prompt) => draft.ask_for_help(prompt)?,
            Event::Resume => draft.resume()?,
            Event::Control(control, by) => draft.control(control, &by)?,
            Event::Attachment(change) => draft.follow_attachment(change),
            Event::Note(page_change::EVENT, details) => draft.page_changed(&details),
            Event::Note(picture::EVENT, details) => drop(draft.pictured(&details)),
            Event::Note(event, details) => draft.note(event, details),
        }
        draft.release_approved_requests();
        let delegations = std::mem::take(&mut draft.delegations);
        Ok((draft.finish(), delegations))
    }

    /// Takes over a committed change.
    pub fn apply(&mut self, change: &Change) {
        if let Some(record) = &change.session {
            self.record = record.clone();
        }
        for record in &change.invocations {
            if record.is_final() {
                self.open.remove(&record.action_id());
            } else {
                self.open.insert(record.action_id(), record.clone());
            }
        }
        // An emptied map keeps a node with room for eleven records, in each session that rests.
        if self.open.is_empty() {
            self.open = BTreeMap::new();
        }
    }

    pub fn owed(&self, link: LinkState) -> Vec<Owed> {
        let LinkState::Up {
            same_journal: true, ..
        } = link
        else {
            return Vec::new();
        };
        let resolve = |record: &InvocationRecord| Owed::Resolve(resolve_call(record));
        let close = (self.record.session.state() == SessionState::Closing).then_some(Owed::Close);
        self.open()
            .filter(|record| record.state() == InvocationState::Accepted)
            .map(resolve)
            .chain(close)
            .collect()
    }

    pub fn record(&self) -> &SessionRecord {
        &self.record
    }

    pub fn open(&self) -> impl Iterator<Item = &InvocationRecord> {
        self.open.values()
    }

    pub fn invocation(&self, id: &str) -> Option<&InvocationRecord> {
        self.open.get(&ActionId::from_stored(id))
    }

    /// The approvers on whose word something could still run.
    pub fn approvers(&self) -> impl Iterator<Item = &str> {
        let unspent = self
            .open()
            .filter(|record| record.state() == InvocationState::Prepared);
        let approvals = unspent.flat_map(InvocationRecord::approvals);
        let old = self.record.grants.iter().map(|it| &it.approver);
        let grants = self.record.session.grants.iter().map(|it| &it.approver);
        let names = approvals.map(|it| &it.approver).chain(grants).chain(old);
        names.map(String::as_str)
    }

    /// When time alone next changes the session, if nothing is under way in it and its link holds.
    pub(crate) fn rests_until(&self, last_used: SystemTime, limits: &Limits) -> Option<SystemTime> {
        let session = &self.record.session;
        let is_resting = self.open.is_empty()
            && self.approvers().next().is_none()
            && (session.state(), session.controller()) == (SessionState::Ready, Controller::Agent);
        is_resting.then(|| system_time(session.expire_time).min(last_used + limits.idle))
    }

    /// Nothing more can happen to it.
    pub fn is_finished(&self) -> bool {
        self.record.has_ended() && self.open.is_empty()
    }
}

pub fn resolve_call(record: &InvocationRecord) -> ResolveCall {
    ResolveCall {
        action_id: record.id().to_owned(),
        expire_time: record.prepared().expire_time,
    }
}

/// The receipt for a dispatch that provably never left the broker.
pub fn never_sent() -> Receipt {
    let failure = Failure::new(
        Reason::HostUnavailable,
        "The host went away before the action was sent, so it did not run. Send it again under a new request id.",
    );
    let outcome = v1::Outcome {
        dispatch: v1::Dispatch::NotDispatched.into(),
        failure: Some(failure),
        ..Default::default()
    };
    Receipt {
        outcome: Some(outcome),
        ..Default::default()
    }
}

pub use self::invocation::attach_late_receipt;
