//! What becomes of an agent's request for help, as the browser changes hands.

use countersign_proto::time::timestamp;
use countersign_proto::v1::{Controller, HelpRequest, HelpState};

use super::draft::Draft;

impl Draft<'_> {
    /// The agent's prompt, while it has not had its help.
    pub(super) fn unmet_help(&self) -> Option<String> {
        let help = self.session().help.as_ref()?;
        is_unmet(help.state()).then(|| help.prompt.clone())
    }

    /// Call it once the session has its new controller. `lapsed`: time brought that about.
    pub(super) fn follow_help(&mut self, lapsed: bool, by: &str) {
        let (now, session) = (self.context.now, &mut self.record.session);
        let before = session.help.as_ref().map(HelpRequest::state);

        let state = match session.controller() {
            Controller::HumanPending => {
                session.help = session.handoff.as_ref().map(|handoff| HelpRequest {
                    prompt: handoff.prompt.clone(),
                    request_time: Some(timestamp(now)),
                    state: HelpState::Waiting.into(),
                    ..HelpRequest::default()
                });
                HelpState::Waiting
            }
            Controller::Paused if lapsed => HelpState::Lapsed,
            Controller::Paused | Controller::Unspecified => HelpState::Paused,
            Controller::Human => HelpState::TakenOver,
            Controller::ResumePending if before == Some(HelpState::TakenOver) => HelpState::Helped,
            Controller::ResumePending => HelpState::Declined,
            Controller::Agent => HelpState::Withdrawn,
        };
        self.settle_help(state, by);
    }

    /// A request that has been met or dropped stays as it ended.
    pub(super) fn settle_help(&mut self, state: HelpState, by: &str) {
        let help = self.record.session.help.as_mut();
        if let Some(help) = help.filter(|help| is_unmet(help.state())) {
            help.set_state(state);
            by.clone_into(&mut help.principal);
            help.change_time = Some(timestamp(self.context.now));
        }
    }
}

fn is_unmet(state: HelpState) -> bool {
    match state {
        HelpState::Waiting | HelpState::Lapsed | HelpState::Paused | HelpState::TakenOver => true,
        HelpState::Helped
        | HelpState::Declined
        | HelpState::Withdrawn
        | HelpState::SessionEnded
        | HelpState::Unspecified => false,
    }
}
