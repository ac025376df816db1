//! One tool call, from its place in the queue to its answer: progress on the way, repeats of calls
//! that timed out, and news of answers that the model missed.

use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use rmcp::RoleServer;
use rmcp::model::{InputRequiredResult, ProgressNotificationParam};
use rmcp::service::RequestContext;
use tokio::sync::watch;
use tokio::time::Instant;

use super::answer::Answer;
use super::history::{BATCH, Delivery, History, PROMPT, Repeat, Timing};
use super::queue::Ticket;
use super::tools::Call;
use super::{Server, locked};
use crate::step::is_request;
use crate::v1::{self, InvocationState};
use crate::{Failure, Reason, Result};

/// Well within the shortest time-out, for clients that restart theirs on progress.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);

const REPLAYED: &str = "This repeats a call whose answer may not have reached you, so nothing was \
    started anew. Here is that call's answer. To do it a second time, call again once it has ended.";
const NEW_SESSION: &str =
    "This is a new browser session: the tabs and refs of the one that ended are gone.";

/// One call of a tool.
pub(super) struct Turn<'a> {
    pub server: &'a Server,
    pub context: RequestContext<RoleServer>,
    pub ticket: Arc<Ticket>,
    pub call: Call,
    /// What the client is asked in place of the answer, which it gets when it repeats the call.
    pub question: Mutex<Option<InputRequiredResult>>,
    /// What the client shows its user while the call lasts.
    progress: watch::Sender<String>,
}

/// What an answer means for the history.
enum Handled {
    /// It was taken as a new action.
    Ran,
    /// It is a further answer about this call.
    Again(Call),
    /// It was canceled before it did anything.
    Dropped,
    /// It changed nothing.
    Passive,
}

impl<'a> Turn<'a> {
    pub fn new(
        server: &'a Server,
        context: RequestContext<RoleServer>,
        ticket: Arc<Ticket>,
        call: Call,
    ) -> Self {
        ticket.announce(&call);
        Self {
            server,
            context,
            ticket,
            call,
            question: Mutex::default(),
            progress: watch::Sender::new("Waiting for the browser".into()),
        }
    }

    pub async fn answer(&self) -> Answer {
        let (answer, handled) = tokio::select! {
            handled = self.handle() => handled,
            never = self.report_progress() => match never {},
        };

        let timing = Timing {
            arrived: self.ticket.arrived,
            answered: Instant::now(),
            canceled: self.context.ct.is_cancelled(),
            lead: self.ticket.lead(),
        };
        let replayed = matches!(&handled, Handled::Again(call) if *call == self.call);
        let mut notices = self.record(&answer, handled, timing);
        if timing.delivery() != Delivery::Missed && self.server.browser.take_replaced() {
            notices.insert(0, NEW_SESSION.into());
        }

        let answer = match replayed {
            true => answer.say_first(REPLAYED).fact("replayed", true),
            false => answer,
        };
        notices.into_iter().rfold(answer, Answer::say_first)
    }

    /// Says something to the person alone: clients show progress and log standard error, and give
    /// neither to the model.
    pub fn tell_person(&self, message: String) {
        // A model may ask about one action many times, and the log needs it once.
        if std::mem::replace(&mut *locked(&self.server.last_logged), message.clone()) != message {
            tracing::warn!("{message}");
        }
        self.progress.send_replace(message);
    }

    /// How long this call may wait for a person.
    pub fn wait_for_person(&self) -> Duration {
        let configured = self.server.options.wait_approval;
        let Some(timeout) = *locked(&self.server.client_timeout) else {
            return configured;
        };
        // Otherwise every call times out, and the model never learns that it must ask the user.
        let left = (timeout * 3 / 4).saturating_sub(self.ticket.arrived.elapsed());
        configured.min(left)
    }

    /// Completes when waiting for a person no longer serves the client, because it has canceled the
    /// call or has gone on to another.
    pub async fn abandoned(&self) {
        let timeout = tokio::select! {
            () = self.context.ct.cancelled() => {
                Some(self.ticket.arrived.elapsed()).filter(|waited| *waited >= BATCH)
            }
            () = self.ticket.followed_after(BATCH) => {
                Some(PROMPT).filter(|_| self.ticket.lead() >= PROMPT)
            }
        };
        if timeout.is_some() {
            tracing::info!(?timeout, "The client gave up; later calls wait less long.");
            *locked(&self.server.client_timeout) = timeout;
        }
    }

    /// Completes when the running action is of no more use. Any other action runs to its end,
    /// since one that is stopped halfway leaves its outcome in doubt.
    pub async fn unwanted(&self) {
        tokio::select! {
            () = self.context.ct.cancelled() => {}
            () = self.ticket.followed_after(PROMPT) => {}
        }
        if matches!(self.call, Call::Wait(_)) {
            return;
        }

        let replaces = |next: &Call| match next {
            Call::Close(_) => true,
            Call::Navigate(_) => matches!(self.call, Call::Navigate(_)) && *next != self.call,
            _ => false,
        };
        self.ticket.followed_by(replaces).await;
    }

    async fn handle(&self) -> (Answer, Handled) {
        tokio::select! {
            biased;
            () = self.context.ct.cancelled() => return (Answer::refusal(&canceled()), Handled::Dropped),
            () = self.ticket.turn() => {}
        }
        self.history().begin(self.ticket.arrived);

        if let Call::Continue(on) = &self.call {
            let call = self.history().call_of(on.action_id.trim());
            let answer = self.or_refusal(self.run(&self.call).await).await;
            return (answer, call.map_or(Handled::Passive, Handled::Again));
        }
        if !self.call.acts() {
            return (
                self.or_refusal(self.run(&self.call).await).await,
                Handled::Passive,
            );
        }

        if let Some(repeated) = self.repeated().await {
            return repeated;
        }
        if let Some(refusal) = self.keep_waiting_action().await {
            return (refusal, Handled::Passive);
        }
        match self.run(&self.call).await {
            Err(failure) if failure == canceled() => (Answer::refusal(&failure), Handled::Dropped),
            done => (self.or_refusal(done).await, Handled::Ran),
        }
    }

    /// The answer, if this call only repeats an earlier one.
    async fn repeated(&self) -> Option<(Answer, Handled)> {
        let repeat = self.history().repeat(&self.call, self.ticket.arrived)?;
        let action_id = match repeat {
            Repeat::Unread(answer) => match answer.open_action() {
                Some(id) => id.to_owned(),
                None => return Some((*answer, Handled::Again(self.call.clone()))),
            },
            // A model that is told "I have approved it" often repeats its call.
            Repeat::Waiting(id) => {
                let record = self.record_of(&id).await?;
                // Approval alone sends a held request, so that one has ended by now.
                let usable = is_request(&record) || record.state() == InvocationState::Prepared;
                // Running a batch anew would also repeat the steps that are done.
                let waits_in_batch = matches!(self.call, Call::Batch(_))
                    && record.state() == InvocationState::Prepared;
                (waits_in_batch || (record.approval.is_some() && usable)).then_some(id)?
            }
        };

        tracing::info!(action_id, "A repeated call continues the earlier action.");
        let mut answer = self.or_refusal(self.carry_on(&action_id).await).await;
        if matches!(self.call, Call::Batch(_)) {
            answer = answer.say("That is the step at which the batch stopped. No later step ran.");
        }
        Some((answer, Handled::Again(self.call.clone())))
    }

    /// Refuses input that would void an approval which the model did not know to be pending.
    async fn keep_waiting_action(&self) -> Option<Answer> {
        let id = self.history().waiting_unseen(self.ticket.arrived)?;
        let record = self.record_of(&id).await?;

        (record.state() == InvocationState::Prepared).then(|| {
            let message = format!(
                "This call did not run, since it would void the earlier action {id}, which is \
                 awaiting_approval. Call browser_continue with that action_id first, or send this \
                 call again to give that action up."
            );
            Answer::refusal(&Failure::new(Reason::ApprovalRequired, message))
        })
    }

    /// Updates the history, and returns the notices that this answer must carry.
    fn record(&self, answer: &Answer, handled: Handled, timing: Timing) -> Vec<String> {
        let mut history = self.history();
        match &handled {
            // Asking again is how a model goes on waiting for help, so that is no repeat to catch.
            Handled::Ran if answer.awaits_help() => {}
            Handled::Ran => history.ran(self.call.clone(), answer.clone(), timing),
            Handled::Again(call) => history.answered_again(call, answer.clone(), timing),
            Handled::Dropped if self.call.acts() => {
                history.dropped(self.call.clone(), timing.arrived);
            }
            Handled::Dropped | Handled::Passive => {}
        }

        match &handled {
            Handled::Again(call) => history.notices(Some(call), timing),
            Handled::Ran => history.notices(Some(&self.call), timing),
            Handled::Dropped | Handled::Passive => history.notices(None, timing),
        }
    }

    async fn report_progress(&self) -> Infallible {
        let Some(token) = self.context.meta.get_progress_token() else {
            return std::future::pending().await;
        };

        let mut messages = self.progress.subscribe();
        let mut round = 0.0;
        loop {
            let _ = tokio::time::timeout(PROGRESS_INTERVAL, messages.changed()).await;
            round += 1.0;
            let mut progress = ProgressNotificationParam::new(token.clone(), round);
            progress.message = Some(messages.borrow_and_update().clone());
            let _ = self.context.peer.notify_progress(progress).await;
        }
    }

    pub async fn or_refusal(&self, done: Result<Answer>) -> Answer {
        match done {
            Ok(answer) => answer,
            Err(failure) => self.refused(failure).await,
        }
    }

    pub async fn record_of(&self, action_id: &str) -> Option<v1::Invocation> {
        let agent = self.server.browser.agent().await.ok()?;
        agent.action(action_id).await.ok()
    }

    pub fn history(&self) -> MutexGuard<'_, History> {
        locked(&self.server.history)
    }
}

pub(super) fn canceled() -> Failure {
    Failure::new(Reason::Canceled, "The call was canceled before it started.")
}
