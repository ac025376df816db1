//! What can be said of writes when their browser is lost.
//!
//! A host's own browser takes all that it holds with it, so an action that was running has changed
//! no site. A person's own browser sends what it holds, so there even a cancellation is in doubt.

use countersign_proto::ids::ActionId;
use countersign_proto::subject::Subject;
use countersign_proto::v1::{
    Dispatch, GateRules, InvocationState, Outcome, Receipt, SessionState, WriteState,
};
use countersign_proto::{Failure, Reason};

use super::LinkState;
use super::draft::Draft;
use crate::audit::BROKER;
use crate::ledger::InvocationRecord;

impl Draft<'_> {
    /// Call it for each invocation as it is accepted.
    pub(super) fn track_held_writes(&mut self, record: &mut InvocationRecord) {
        match record.binding().subject() {
            Some(Subject::Write(_)) | None => self.doubt_held_writes(),
            // An action that a person approved may do its work by a plain GET.
            Some(Subject::Action(_)) => {
                record.invocation.writes_held =
                    self.holds_every_write() && record.invocation.approval.is_none();
            }
        }
    }

    /// From now on, a write of a running action may have gone out.
    pub(super) fn doubt_held_writes(&mut self) {
        for id in self.ids(|record| record.invocation.writes_held) {
            if let Some(mut record) = self.get(&id).cloned() {
                record.invocation.writes_held = false;
                self.put(record);
            }
        }
    }

    /// The ending of an action that was cut short by the loss of its browser, if it sent nothing.
    pub(super) fn lost_with_its_writes(
        &self,
        record: &InvocationRecord,
        outcome: &Outcome,
    ) -> Option<Outcome> {
        let reason = outcome.failure.as_ref()?.reason();
        // While the browser lives, it may yet hold a write of this action and have it released.
        let is_gone = reason == Reason::BrowserCrashed || self.has_lost_browser();
        let mut writes = outcome.writes.iter();
        let sent_nothing = record.invocation.writes_held
            && outcome.writes_left_out == 0
            && writes.all(|write| write.state() == WriteState::NotSent);
        if !is_gone || !sent_nothing || outcome.dispatch() == Dispatch::NotDispatched {
            return None;
        }

        let why = "The browser went away during the action, before any write was released, so nothing was sent. \
                   Open a new session, and do it again there.";
        Some(Outcome {
            failure: Some(Failure::new(reason, why)),
            no_write_sent: true,
            ..outcome.clone()
        })
    }

    /// Whether a held write that is canceled now may go out all the same, because no host is there
    /// to abort it.
    pub(super) fn may_escape(&self, record: &InvocationRecord) -> bool {
        let write = record.binding().write.as_ref();
        let can_abort = matches!(self.context.link, LinkState::Up { hosted: true, .. })
            && !self.session().interrupted
            && self.session().state() != SessionState::Lost;

        write.is_some_and(|write| write.may_escape) && !can_abort
    }

    /// Ends an open write that its browser has let go of, approved or not.
    pub(super) fn escaped(&mut self, id: &ActionId, cause: &Failure) {
        let Some(record) = self.get(id).filter(|record| !record.is_final()).cloned() else {
            return;
        };

        let outcome = escape_receipt(cause).outcome.unwrap_or_default();
        self.effects.push(super::Effect::Discard(id.to_string()));
        self.conclude(record, InvocationState::Unknown, outcome, BROKER);
    }

    fn holds_every_write(&self) -> bool {
        let gate = self.context.profile.map(|it| GateRules::from(&it.rules()));
        !self.record.attached
            && gate.is_some_and(|gate| gate.hold && gate.classify && gate.safe_requests.is_empty())
    }

    fn has_lost_browser(&self) -> bool {
        let context = self.context;
        self.record.has_ended()
            || match context.link {
                LinkState::Up {
                    hosted,
                    same_journal,
                    ..
                } => !(hosted && same_journal),
                LinkState::Down { since } => context.now >= since + context.limits.grace,
            }
    }
}

/// The cause's own words are left out, since they may say that nothing was sent.
pub(crate) fn escape_receipt(cause: &Failure) -> Receipt {
    let why = "The person's own browser was cut off while it held the write, and may have sent it. \
               Do not repeat it; check the site first.";
    let outcome = Outcome {
        dispatch: Dispatch::MaybeDispatched.into(),
        failure: Some(Failure::new(cause.reason(), why)),
        ..Outcome::default()
    };
    Receipt {
        outcome: Some(outcome),
        unknown: true,
        observation: None,
    }
}
