//! Who drives the browser: handoff, takeover and pause.

use countersign_proto::time::{system_time, timestamp};
use countersign_proto::v1::{Control, Controller, Handoff, SessionState};
use countersign_proto::{Failure, Reason};

use super::draft::{Draft, details};
use super::session::require_ready;
use super::{Effect, require_agent_control};
use crate::audit::BROKER;

const LAPSED: &str = "session.handoff_expired";

impl Draft<'_> {
    pub fn ask_for_help(&mut self, prompt: String) -> Result<(), Failure> {
        require_ready(self.session())?;
        // A repeated request must not fail, and must not extend the wait.
        if self.session().controller() != Controller::HumanPending {
            require_agent_control(self.session())?;
            let handoff = self.lease(prompt, String::new());
            self.hand_to(
                Controller::HumanPending,
                Some(handoff),
                "session.help_requested",
                &self.agent(),
            );
        }
        Ok(())
    }

    pub fn resume(&mut self) -> Result<(), Failure> {
        require_ready(self.session())?;
        match self.session().controller() {
            Controller::HumanPending | Controller::ResumePending => {
                self.hand_to(Controller::Agent, None, "session.resumed", &self.agent());
                Ok(())
            }
            Controller::Agent
            | Controller::Human
            | Controller::Paused
            | Controller::Unspecified => require_agent_control(self.session()),
        }
    }

    pub fn control(&mut self, control: Control, by: &str) -> Result<(), Failure> {
        if control != Control::Stop {
            require_ready(self.session())?;
        }
        let name = by.split_once('/').map_or(by, |(_, name)| name);
        let handoff = self.session().handoff.clone().unwrap_or_default();
        let conflict = |why: String| Err(Failure::new(Reason::Conflict, why));
        match (control, self.session().controller()) {
            (Control::Unspecified, _) => {
                return Err(Failure::invalid("Name a control, such as CONTROL_PAUSE."));
            }
            (Control::Stop, _) => self.close(
                by,
                Some(Failure::new(Reason::Canceled, format!("{by} stopped it."))),
            ),
            (Control::Pause, Controller::Paused) => self.record.paused_by_interruption = false,
            (Control::Unpause | Control::TakeOver, _) if self.session().interrupted => {
                return conflict(
                    "Its browser was cut off, and its person must press Resume there first."
                        .to_owned(),
                );
            }
            (Control::Pause, _) => self.hand_to(Controller::Paused, None, "session.paused", by),
            (Control::Unpause, Controller::Paused) => {
                self.hand_to(Controller::ResumePending, None, "session.unpaused", by);
            }
            (
                Control::Unpause | Control::Release,
                Controller::Agent | Controller::ResumePending,
            ) => {}
            (Control::Unpause, _) => return conflict("The session is not paused.".to_owned()),
            (Control::TakeOver | Control::Release, Controller::Human) if handoff.holder != name => {
                return conflict(format!(
                    "{} has the browser. Pause the session to take it from them.",
                    handoff.holder
                ));
            }
            (Control::TakeOver, Controller::Human) => {
                self.record.session.handoff = Some(self.lease(handoff.prompt, handoff.holder));
            }
            (Control::TakeOver, _) => {
                let prompt = self.unmet_help().unwrap_or(handoff.prompt);
                let handoff = self.lease(prompt, name.to_owned());
                self.hand_to(Controller::Human, Some(handoff), "session.taken_over", by);
            }
            (Control::Release, Controller::Human | Controller::HumanPending) => {
                self.hand_to(Controller::ResumePending, None, "session.released", by);
            }
            (Control::Release, _) => {
                return conflict("The session is paused. Lift the pause instead.".to_owned());
            }
        }
        Ok(())
    }

    /// The page may be half-way through a sign-in, so it goes to nobody rather than back to the
    /// agent.
    pub fn expire_handoff(&mut self) {
        let over = |handoff: &Handoff| self.context.now >= system_time(handoff.expire_time);
        if self.session().state() == SessionState::Ready
            && self.session().handoff.as_ref().is_some_and(over)
        {
            self.hand_to(Controller::Paused, None, LAPSED, BROKER);
        }
    }

    pub(super) fn lease(&self, prompt: String, holder: String) -> Handoff {
        Handoff {
            prompt,
            holder,
            expire_time: Some(timestamp(self.context.now + self.context.limits.handoff)),
        }
    }

    pub fn hand_to(
        &mut self,
        controller: Controller,
        handoff: Option<Handoff>,
        event: &str,
        by: &str,
    ) {
        let session = &mut self.record.session;
        let facts = details(&[(
            "prompt",
            handoff.as_ref().map_or("", |handoff| &handoff.prompt),
        )]);
        let moves_agent =
            session.controller() == Controller::Agent || controller == Controller::Agent;
        session.set_controller(controller);
        session.handoff = handoff;
        session.controller_generation += u64::from(moves_agent);
        self.audit(event, by, facts);
        self.follow_help(event == LAPSED, by);
        if moves_agent {
            // What a page sends while a person drives is not held.
            self.doubt_held_writes();
            let why = "Control of the browser changed hands, so the action did not run. Observe again once you have it.";
            self.cancel_prepared(&Failure::new(Reason::NotInControl, why));
        }
        self.effects.push(Effect::Sync);
    }
}
