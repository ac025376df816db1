//! A session in a person's own browser: what an interruption does to it, and what that person can
//! do about it.

use countersign_proto::v1::{AttachmentChange, Controller, SessionState};

use super::draft::{Draft, details};
use crate::audit::BROKER;

impl Draft<'_> {
    pub fn follow_attachment(&mut self, change: AttachmentChange) {
        let session = self.session();
        if !self.record.attached || session.state() != SessionState::Ready {
            return;
        }
        let person = format!(
            "person/{}",
            session.owner.as_ref().map_or("", |owner| &owner.actor_id)
        );
        let handoff = session.handoff.clone().unwrap_or_default();
        match (change, session.interrupted, session.controller()) {
            (AttachmentChange::Interrupted, false, controller) => {
                self.record.session.interrupted = true;
                self.record.paused_by_interruption = controller != Controller::Paused;
                self.hand_to(Controller::Paused, None, "session.interrupted", BROKER);
            }
            (AttachmentChange::Resumed, true, _) => {
                self.record.session.interrupted = false;
                // An approver's pause is not this person's to lift.
                match std::mem::take(&mut self.record.paused_by_interruption) {
                    true => self.hand_to(
                        Controller::ResumePending,
                        None,
                        "session.reattached",
                        &person,
                    ),
                    false => self.audit("session.reattached", &person, details(&[])),
                }
            }
            (AttachmentChange::TakenOver, _, Controller::HumanPending) => {
                let handoff = self.lease(handoff.prompt, person.clone());
                self.hand_to(
                    Controller::Human,
                    Some(handoff),
                    "session.taken_over",
                    &person,
                );
            }
            // An approver's takeover is not this person's to end. No approver's name has a slash.
            (AttachmentChange::HandedBack, _, controller)
                if controller == Controller::HumanPending
                    || (controller == Controller::Human && handoff.holder == person) =>
            {
                self.hand_to(Controller::ResumePending, None, "session.released", &person);
            }
            (
                AttachmentChange::Interrupted
                | AttachmentChange::Resumed
                | AttachmentChange::HandedBack
                | AttachmentChange::TakenOver
                | AttachmentChange::Unspecified,
                ..,
            ) => {}
        }
    }
}
