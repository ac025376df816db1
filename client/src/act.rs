//! Running an action: the two calls that do it, their options, and following the requests that the
//! gate holds.

use std::time::Duration;

use countersign_proto::ids::random_token;
use countersign_proto::time::to_wire;
use futures_util::future::BoxFuture;
use tokio::time::Instant;
use tracing::Instrument;

use crate::connection::{REPEATED, required, rpc};
use crate::step::is_request;
use crate::v1::browser_service_client::BrowserServiceClient as BrowserRpc;
use crate::v1::{self, Dispatch, Invocation, InvocationState, ObserveOptions};
use crate::{Agent, Failure, Reason, Result, Session, Step};

/// The most held requests that one step follows. Any beyond them still wait in the approver's list.
const MOST_REQUESTS: usize = 200;

/// Whether the action of a failed call may have reached the page. If so, repeat the call with the
/// same request id, or execute the same action id, to learn its outcome. Never start it afresh.
pub fn may_have_run(failure: &Failure) -> bool {
    !matches!(failure.dispatch(), None | Some(Dispatch::NotDispatched))
}

/// An action about to be sent. Await it to prepare, execute and observe; see [`Session::act`].
#[derive(Clone)]
#[must_use = "nothing is sent until this is awaited"]
pub struct Act {
    session: Session,
    request_id: String,
    /// An earlier call may have used this request id.
    maybe_repeat: bool,
    action: v1::Action,
    options: v1::PrepareOptions,
    wait: Duration,
    observe: Option<ObserveOptions>,
}

impl Session {
    /// Runs an action from [`crate::action`] when awaited. Set options on the result first.
    pub fn act(&self, action: v1::Action) -> Act {
        let random: String = random_token().chars().take(32).collect();
        Act {
            session: self.clone(),
            request_id: format!("req_{random}"),
            maybe_repeat: false,
            action,
            options: v1::PrepareOptions::default(),
            wait: Duration::ZERO,
            observe: None,
        }
    }
}

impl Act {
    /// Names the action within its session. The same name gives the same record, also to another
    /// process. The default is random, and a clone keeps it.
    pub fn request_id(mut self, id: impl Into<String>) -> Self {
        (self.request_id, self.maybe_repeat) = (id.into(), true);
        self
    }

    /// Its request id.
    pub fn id(&self) -> &str {
        &self.request_id
    }

    /// Waits this long for a person's decision. By default a step that needs one returns at once.
    pub fn wait_for_approval(mut self, wait: Duration) -> Self {
        self.wait = wait;
        self
    }

    /// Names the snapshot from which the action was chosen, instead of the newest.
    pub fn snapshot(mut self, snapshot_id: impl Into<String>) -> Self {
        self.options.snapshot_id = snapshot_id.into();
        self
    }

    /// Makes another element's text part of the evidence.
    pub fn pin(mut self, target: impl Into<String>) -> Self {
        self.options.pinned_refs.push(target.into());
        self
    }

    /// Raises the action's effect, for instance to have a person asked about a link.
    pub fn effect(mut self, effect: v1::Effect) -> Self {
        self.options.set_effect(effect);
        self
    }

    /// Chooses what to read afterwards, instead of what changed.
    pub fn observe(mut self, options: ObserveOptions) -> Self {
        self.observe = Some(options);
        self
    }

    /// Only binds the action to the page, and sends no input. [`Agent::execute`] runs it.
    pub async fn prepare(self) -> Result<Invocation> {
        let agent = self.session.agent();
        let request = v1::PrepareActionRequest {
            owner: agent.owner(),
            session_id: self.session.id().into(),
            request_id: self.request_id,
            action: Some(self.action),
            options: Some(self.options),
        };
        let answer = rpc!(agent.repeating, BrowserRpc::prepare_action, request)?;
        required(answer.invocation)
    }

    /// The same call, over another connection of the same owner.
    pub(crate) fn through(mut self, agent: &Agent) -> Self {
        self.session = agent.session(self.session.id());
        self.maybe_repeat = true;
        self
    }

    async fn run(self) -> Result<Step> {
        let agent = self.session.agent();
        let request = v1::ActRequest {
            owner: agent.owner(),
            session_id: self.session.id().into(),
            request_id: self.request_id.clone(),
            action: Some(self.action),
            options: Some(self.options),
            approval_wait: Some(to_wire(self.wait)),
            observe: self.observe.clone(),
        };
        let follow = Follow {
            agent,
            started: Instant::now(),
            wait: self.wait,
            observe: self.observe,
        };
        let step = async {
            let answer = rpc!(agent.repeating, BrowserRpc::act, request);
            let answer = answer.map_err(|failure| judged(failure, self.maybe_repeat))?;
            let record = required(answer.invocation)?;
            let step = Step::new(record, answer.observation, answer.replayed);
            follow.requests(step).await
        };
        let done = step.await;
        done.map_err(|failure| failure.with("request_id", self.request_id))
    }
}

impl IntoFuture for Act {
    type Output = Result<Step>;
    type IntoFuture = BoxFuture<'static, Result<Step>>;

    fn into_future(self) -> Self::IntoFuture {
        let span = tracing::info_span!("client.act", session_id = self.session.id());
        Box::pin(self.run().instrument(span))
    }
}

/// A prepared action or held request about to be executed; see [`Agent::execute`].
#[must_use = "nothing is sent until this is awaited"]
pub struct Execute {
    agent: Agent,
    action_id: String,
    wait: Duration,
    observe: Option<ObserveOptions>,
}

impl Agent {
    /// Runs a prepared action, at most once, or waits for a held request. Once it has ended, this
    /// gives the stored result.
    pub fn execute(&self, action_id: impl Into<String>) -> Execute {
        Execute {
            agent: self.clone(),
            action_id: action_id.into(),
            wait: Duration::ZERO,
            observe: None,
        }
    }
}

impl Execute {
    /// Waits this long for a person's decision. By default a step that needs one returns at once.
    pub fn wait_for_approval(mut self, wait: Duration) -> Self {
        self.wait = wait;
        self
    }

    /// Chooses what to read afterwards, instead of what changed.
    pub fn observe(mut self, options: ObserveOptions) -> Self {
        self.observe = Some(options);
        self
    }

    async fn run(self) -> Result<Step> {
        let follow = Follow {
            agent: &self.agent,
            started: Instant::now(),
            wait: self.wait,
            observe: self.observe,
        };
        let step = follow.execute(&self.action_id).await?;
        follow.requests(step).await
    }
}

impl IntoFuture for Execute {
    type Output = Result<Step>;
    type IntoFuture = BoxFuture<'static, Result<Step>>;

    fn into_future(self) -> Self::IntoFuture {
        let span = tracing::info_span!("client.execute", action_id = self.action_id);
        Box::pin(self.run().instrument(span))
    }
}

/// One allowance of time for all the decisions that a step needs.
struct Follow<'a> {
    agent: &'a Agent,
    started: Instant,
    wait: Duration,
    observe: Option<ObserveOptions>,
}

impl Follow<'_> {
    async fn execute(&self, action_id: &str) -> Result<Step> {
        let agent = self.agent;
        // A second round is needed only if the decision fell between the two calls of the first.
        for _ in 0..2 {
            let request = v1::ExecuteActionRequest {
                owner: self.agent.owner(),
                action_id: action_id.into(),
                approval_wait: Some(to_wire(self.wait.saturating_sub(self.started.elapsed()))),
                observe: self.observe.clone(),
            };
            match rpc!(agent.repeating, BrowserRpc::execute_action, request) {
                Ok(answer) => {
                    let record = required(answer.invocation)?;
                    return Ok(Step::new(record, answer.observation, answer.replayed));
                }
                Err(failure) if failure.reason() == Reason::ApprovalRequired => {
                    let record = agent.action(action_id).await.map_err(in_doubt)?;
                    if record.state() == InvocationState::Prepared && record.approval.is_none() {
                        return Ok(Step::new(record, None, false));
                    }
                }
                Err(failure) if matches!(failure.reason(), Reason::NotFound | Reason::Invalid) => {
                    return Err(failure);
                }
                // An earlier call may have run it, whatever stopped this one.
                Err(failure) => return Err(in_doubt(failure)),
            }
        }

        let record = agent.action(action_id).await.map_err(in_doubt)?;
        Ok(Step::new(record, None, false))
    }

    /// Follows the requests that the step caused and, if it is a request itself, the others of its
    /// action.
    async fn requests(&self, mut step: Step) -> Result<Step> {
        let mut queue = held(&step.invocation);
        let parent = self.parent_of(&step.invocation).await?;
        let mut siblings = held(&parent);
        siblings.retain(|id| *id != step.invocation.action_id);
        if step.invocation.state() == InvocationState::Succeeded {
            queue.append(&mut siblings);
        }

        while step.requests.len() < MOST_REQUESTS
            && let Some(id) = queue.get(step.requests.len())
        {
            let request = match self.execute(id).await {
                Err(failure) if failure.reason() == Reason::NotFound => {
                    Step::new(unrecorded(id), None, false)
                }
                request => request.map_err(in_doubt)?,
            };
            for id in held(&request.invocation) {
                if id != step.invocation.action_id && !queue.contains(&id) {
                    queue.push(id);
                }
            }
            for observation in request.observations {
                step.observed(observation);
            }
            step.requests.push(request.invocation);
        }
        // A request that was not sent waits for no others, but must tell of those that were.
        if step.invocation.state() != InvocationState::Succeeded {
            for id in siblings {
                step.requests.extend(self.record(&id).await?);
            }
            step.requests.extend(Some(parent).filter(is_request));
        }
        Ok(step)
    }

    /// An empty record if there is none, as when an action caused a request while it was prepared
    /// and was then refused.
    async fn parent_of(&self, record: &Invocation) -> Result<Invocation> {
        let prepared = record.prepared.as_ref();
        match prepared.map_or("", |prepared| &prepared.parent_action_id) {
            "" => Ok(Invocation::default()),
            id => Ok(self.record(id).await?.unwrap_or_default()),
        }
    }

    async fn record(&self, id: &str) -> Result<Option<Invocation>> {
        match self.agent.action(id).await {
            Err(failure) if failure.reason() == Reason::NotFound => Ok(None),
            found => found.map(Some).map_err(in_doubt),
        }
    }
}

/// Stands for a held request that the broker could not record. Nobody can approve it, so the host
/// has aborted it.
fn unrecorded(id: &str) -> Invocation {
    let why = "The broker could not record a request of the page, so it was not sent.";
    let outcome = v1::Outcome {
        dispatch: Dispatch::NotDispatched.into(),
        failure: Some(Failure::new(Reason::Busy, why)),
        ..Default::default()
    };
    let binding = Some(v1::Binding {
        request: Some(Default::default()),
        ..Default::default()
    });
    Invocation {
        action_id: id.to_owned(),
        summary: "Send a request of the page".into(),
        prepared: Some(v1::PreparedAction {
            binding,
            ..Default::default()
        }),
        state: InvocationState::Canceled.into(),
        outcome: Some(outcome),
        ..Default::default()
    }
}

fn held(invocation: &Invocation) -> Vec<String> {
    let outcome = invocation.outcome.as_ref();
    outcome.map_or_else(Vec::new, |outcome| outcome.held_action_ids.clone())
}

/// Marks an error of `Act` that can have come after the action was accepted.
fn judged(failure: Failure, maybe_repeat: bool) -> Failure {
    let doubtful = match failure.reason() {
        Reason::BrokerUnavailable | Reason::Internal | Reason::Unspecified => true,
        Reason::Conflict => false,
        _ if failure.details.contains_key("action_id") => true,
        _ if is_blind(&failure) => maybe_repeat || failure.details.contains_key(REPEATED),
        _ => false,
    };
    if doubtful { in_doubt(failure) } else { failure }
}

/// Whether the broker refused without a look at the request id, or at a ledger that may have
/// forgotten it. That says nothing about an earlier attempt.
fn is_blind(failure: &Failure) -> bool {
    let reasons = [Reason::Busy, Reason::Unauthenticated, Reason::StoreFull];
    let detail = |name: &str| failure.details.get(name).map(String::as_str);

    reasons.contains(&failure.reason())
        || matches!(detail("cause"), Some("revoked" | "suspended" | "restored"))
        || detail("missing") == Some("session")
}

fn in_doubt(failure: Failure) -> Failure {
    failure.with_dispatch(Dispatch::MaybeDispatched)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_says_did_not_run_only_if_no_attempt_can_have_been_accepted() {
        let of = |reason| Failure::new(reason, "");
        for (failure, maybe_repeat, doubtful) in [
            (of(Reason::BrokerUnavailable), false, true),
            (
                of(Reason::HostUnavailable).with("action_id", "act_1"),
                false,
                true,
            ),
            (of(Reason::Busy).with(REPEATED, true), false, true),
            (of(Reason::Busy), true, true),
            (of(Reason::Busy), false, false),
            (
                of(Reason::Denied)
                    .with("cause", "revoked")
                    .with(REPEATED, true),
                false,
                true,
            ),
            (of(Reason::Denied).with("cause", "revoked"), false, false),
            (
                of(Reason::SessionEnded).with("cause", "restored"),
                true,
                true,
            ),
            (
                countersign_proto::ids::SessionId::generate().not_found(),
                true,
                true,
            ),
            (of(Reason::NotFound), true, false),
            (of(Reason::Stale).with(REPEATED, true), true, false),
        ] {
            assert_eq!(
                may_have_run(&judged(failure.clone(), maybe_repeat)),
                doubtful,
                "{failure:?}"
            );
        }
    }
}
