//! What a session loses when its host or one of its approvers is no longer trusted.

use countersign_proto::v1::{Control, Controller, InvocationState};
use countersign_proto::{Failure, Reason};

use super::draft::Draft;
use crate::audit::BROKER;

impl Draft<'_> {
    /// The host will not be heard again, so nothing waits for the grace period.
    pub fn cut_off(&mut self, cause: Failure) {
        for id in self.ids(|record| record.state() == InvocationState::Accepted) {
            self.give_up(&id, &cause.message);
        }
        self.lose(cause);
    }

    pub fn disown(&mut self, approvers: &[String]) {
        let unspent = self.ids(|record| {
            record.state() == InvocationState::Prepared
                && record
                    .approvals()
                    .any(|it| approvers.contains(&it.approver))
        });
        for id in unspent {
            let why = "Its approver was revoked, so the action did not run. Ask again under a new request id.";
            self.cancel(&id, BROKER, Failure::new(Reason::Canceled, why));
        }
        let why = "Its approver was revoked.";
        self.end_grants(|it| approvers.contains(&it.approver), BROKER, why);

        let holder = self
            .session()
            .handoff
            .as_ref()
            .filter(|_| self.session().controller() == Controller::Human);
        if holder.is_some_and(|handoff| approvers.contains(&handoff.holder)) {
            // Fails only for a session that is ending anyway.
            let _ = self.control(Control::Pause, BROKER);
        }
    }
}
