//! What became of an action and of the requests that it caused.

use countersign_proto::subject::Subject;

use crate::v1::{self, Dispatch, Invocation, InvocationState, Observation, View};
use crate::{Failure, Reason, Result};

/// Where a step stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// The action ran, and each write that it sent was answered. [`Step::writes`] tells with what.
    Succeeded,
    /// The action, or a request that it caused, waits for a person. Pass [`Step::action_id`] to
    /// [`crate::Agent::execute`] to go on.
    AwaitingApproval,
    /// It did not do its job. [`Step::dispatch`] tells whether input reached the page.
    Failed,
    /// It never ran: denied, expired, voided or a dry run.
    Canceled,
    /// It may have run. Look at the site before trying anything like it again.
    Unknown,
}

impl Status {
    /// The name that MCP results and the command line's JSON use.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Succeeded => "succeeded",
            Self::AwaitingApproval => "awaiting_approval",
            Self::Failed => "failed",
            Self::Canceled => "canceled",
            Self::Unknown => "unknown",
        }
    }

    fn of(invocation: &Invocation) -> Self {
        match invocation.state() {
            InvocationState::Succeeded => Self::Succeeded,
            InvocationState::Prepared => Self::AwaitingApproval,
            InvocationState::Failed => Self::Failed,
            InvocationState::Canceled => Self::Canceled,
            InvocationState::Accepted | InvocationState::Unknown | InvocationState::Unspecified => {
                Self::Unknown
            }
        }
    }
}

/// The answer to an action.
#[derive(Clone, Debug)]
#[must_use = "the action may have failed or may await approval: read `status`, or call `succeeded`"]
pub struct Step {
    /// The record of the action.
    pub invocation: Invocation,
    /// The records of the requests that the request gate held for it.
    pub requests: Vec<Invocation>,
    /// The page afterwards. Any observation after the first holds what a released request changed.
    pub observations: Vec<Observation>,
    /// The action had already ended, and this is its stored result.
    pub replayed: bool,
}

impl Step {
    pub(crate) fn new(
        invocation: Invocation,
        observation: Option<Observation>,
        replayed: bool,
    ) -> Self {
        Self {
            invocation,
            requests: Vec::new(),
            observations: observation.into_iter().collect(),
            replayed,
        }
    }

    /// Where the step stands as a whole.
    pub fn status(&self) -> Status {
        Status::of(self.decisive())
    }

    /// The id of the record that [`Self::status`] is about.
    pub fn action_id(&self) -> &str {
        &self.decisive().action_id
    }

    /// The record that decides the status: the action, unless it succeeded and one of its requests
    /// has not.
    pub fn decisive(&self) -> &Invocation {
        if Status::of(&self.invocation) != Status::Succeeded {
            return &self.invocation;
        }

        let request = |status| self.requests.iter().find(|it| Status::of(it) == status);
        let open = [
            Status::AwaitingApproval,
            Status::Unknown,
            Status::Failed,
            Status::Canceled,
        ];
        let first_open = open.into_iter().find_map(request);
        first_open.unwrap_or(&self.invocation)
    }

    /// Why it did not succeed.
    pub fn failure(&self) -> Option<&Failure> {
        self.decisive().outcome.as_ref()?.failure.as_ref()
    }

    /// Whether the input or a held request went out. It is `NotDispatched` only if nothing of the
    /// step that was approved did.
    pub fn dispatch(&self) -> Dispatch {
        let approved = Some(&self.invocation).filter(|record| record.approval.is_some());
        let records = self.requests.iter().chain(approved);
        let any = |wanted| records.clone().any(|record| dispatch_of(record) == wanted);

        match dispatch_of(self.decisive()) {
            Dispatch::NotDispatched if any(Dispatch::MaybeDispatched) => Dispatch::MaybeDispatched,
            Dispatch::NotDispatched if any(Dispatch::Dispatched) => Dispatch::Dispatched,
            own => own,
        }
    }

    /// The newest observation, if the page could be read.
    pub fn observation(&self) -> Option<&Observation> {
        self.observations.last()
    }

    /// What the script of [`crate::action::evaluate`] has returned: JSON, or `undefined`.
    pub fn script_result(&self) -> Option<&str> {
        let mut newest_first = self.observations.iter().rev();
        newest_first.find_map(|page| page.script_result.as_deref())
    }

    /// The outcomes of the action and of its requests, as far as they have ended.
    pub fn outcomes(&self) -> impl Iterator<Item = &v1::Outcome> {
        let records = std::iter::once(&self.invocation).chain(&self.requests);
        records.filter_map(|record| record.outcome.as_ref())
    }

    /// The writes that it made, each with the site's answer.
    pub fn writes(&self) -> impl Iterator<Item = &v1::Write> {
        self.outcomes().flat_map(|outcome| &outcome.writes)
    }

    /// The files that it downloaded. Fetch them with [`crate::Agent::download`].
    pub fn downloads(&self) -> impl Iterator<Item = &v1::Artifact> {
        self.outcomes().flat_map(|outcome| &outcome.downloads)
    }

    /// Turns anything but success into an error, with the details `action_id`, `status` and
    /// `dispatch`.
    pub fn succeeded(self) -> Result<Self> {
        let (status, id) = (self.status(), self.action_id());
        let failure = match status {
            Status::Succeeded => return Ok(self),
            Status::AwaitingApproval => {
                let why = format!(
                    "{id} waits for approval and has not run. Execute it again once approved."
                );
                Failure::new(Reason::ApprovalRequired, why)
            }
            Status::Failed | Status::Canceled | Status::Unknown => {
                let why = "The action may have run. Look at the page before you go on.";
                self.failure().cloned().unwrap_or(Failure::internal(why))
            }
        };

        let failure = failure
            .with("action_id", id)
            .with("status", status.as_str());
        Err(failure.with_dispatch(self.dispatch()))
    }

    /// The session in which it ran.
    pub fn session_id(&self) -> &str {
        let prepared = self.invocation.prepared.as_ref();
        prepared.map_or("", |prepared| &prepared.session_id)
    }

    /// Moves on to a later answer about the same action, and keeps the changes of the page that
    /// only this one saw.
    pub fn continued(&mut self, later: Self) {
        let earlier = std::mem::replace(self, later).observations;
        for observation in std::mem::replace(&mut self.observations, earlier) {
            let mut known = self.observations.iter();
            if known.all(|known| known.generation != observation.generation) {
                self.observed(observation);
            }
        }
    }

    /// Adds a later observation. One that stands alone replaces those before it.
    pub(crate) fn observed(&mut self, mut observation: Observation) {
        if observation.view() != View::Changes {
            let earlier = self.script_result().map(str::to_owned);
            observation.script_result = observation.script_result.or(earlier);
            self.observations.clear();
        }
        self.observations.push(observation);
    }
}

/// Whether it is a held request, rather than an action.
pub(crate) fn is_request(record: &Invocation) -> bool {
    matches!(subject_of(record), Some(Subject::Write(_)))
}

/// Whether it is an action that asks a site for a page.
pub(crate) fn loads_page(record: &Invocation) -> bool {
    matches!(subject_of(record), Some(Subject::Action(kind)) if kind.url().is_some())
}

fn subject_of(record: &Invocation) -> Option<Subject<'_>> {
    record.prepared.as_ref()?.binding.as_ref()?.subject()
}

/// Whether it is a write under `approval = "write"`, whose page stands still while it waits.
pub(crate) fn is_write(record: &Invocation) -> bool {
    let binding = record.prepared.as_ref().and_then(|it| it.binding.as_ref());
    binding.is_some_and(|binding| binding.write.is_some())
}

pub(crate) fn dispatch_of(record: &Invocation) -> Dispatch {
    // What matters to a caller is whether anything came of the input, and nothing can have.
    let reported = record
        .outcome
        .as_ref()
        .map(|outcome| match outcome.no_write_sent {
            true => Dispatch::NotDispatched,
            false => outcome.dispatch(),
        });
    // A person's own browser can send a write just as it is canceled.
    let late = record.late_outcome.as_ref().map(v1::Outcome::dispatch);
    if reported == Some(Dispatch::NotDispatched) && late == Some(Dispatch::MaybeDispatched) {
        return Dispatch::MaybeDispatched;
    }

    match (reported, Status::of(record)) {
        (None, Status::AwaitingApproval | Status::Canceled) => Dispatch::NotDispatched,
        (None | Some(Dispatch::Unspecified), _) => Dispatch::MaybeDispatched,
        (Some(dispatch), _) => dispatch,
    }
}

#[cfg(test)]
mod tests {
    use InvocationState::{Accepted, Canceled, Failed, Prepared, Succeeded, Unknown};

    use super::*;

    fn step(action: InvocationState, requests: &[InvocationState]) -> Step {
        let record = |action_id, state: InvocationState| Invocation {
            action_id,
            state: state.into(),
            ..Default::default()
        };
        let mut step = Step::new(record("action".into(), action), None, false);
        step.requests = requests
            .iter()
            .enumerate()
            .map(|(n, state)| record(format!("request{n}"), *state))
            .collect();
        step
    }

    #[test]
    fn a_click_has_not_succeeded_until_all_its_requests_have() {
        for (requests, status, id) in [
            (&[Succeeded, Succeeded][..], Status::Succeeded, "action"),
            (&[Canceled, Prepared], Status::AwaitingApproval, "request1"),
            (&[Canceled, Unknown], Status::Unknown, "request1"),
            (&[Succeeded, Canceled], Status::Canceled, "request1"),
        ] {
            let step = step(Succeeded, requests);
            assert_eq!((step.status(), step.action_id()), (status, id));
        }
        assert_eq!(step(Failed, &[Prepared]).status(), Status::Failed);
    }

    #[test]
    fn a_click_of_which_one_request_was_sent_is_never_said_not_to_have_run() {
        for other in [Canceled, Prepared] {
            let mut step = step(Succeeded, &[Succeeded, other]);
            step.requests[0]
                .outcome
                .get_or_insert_default()
                .set_dispatch(Dispatch::Dispatched);
            assert_eq!(step.dispatch(), Dispatch::Dispatched);
        }
        let mut step = step(Succeeded, &[Canceled]);
        step.invocation
            .outcome
            .get_or_insert_default()
            .set_dispatch(Dispatch::Dispatched);
        assert_eq!(step.dispatch(), Dispatch::NotDispatched);
        step.invocation.approval = Some(Default::default());
        assert_eq!(step.dispatch(), Dispatch::Dispatched);
    }

    #[test]
    fn a_record_that_has_not_ended_is_never_said_not_to_have_run() {
        let failure = step(Accepted, &[]).succeeded().unwrap_err();
        assert!(crate::may_have_run(&failure));
        assert!(!crate::may_have_run(
            &step(Prepared, &[]).succeeded().unwrap_err()
        ));
    }
}
