//! Runs a tool's action through approval to its outcome, and words that outcome for the model.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use countersign_proto::text::{printable, safe_file_name};
use rmcp::model::ProgressNotificationParam;

use super::answer::Answer;
use super::calls::Turn;
use crate::step::is_request;
use crate::v1::{self, InvocationState, View};
use crate::{Act, Agent, Failure, Reason, Result, Session, Status, Step, may_have_run, report};

const REMEMBERED: usize = 32;

/// What the server recalls about its last few actions, by the id that the model was given.
#[derive(Default)]
pub(super) struct Memory {
    recent: Mutex<VecDeque<(String, Recalled)>>,
    /// The last action, if it was left waiting for approval, and the id of the record that waits.
    waiting: Mutex<Option<(v1::Action, String)>>,
}

#[derive(Clone)]
enum Recalled {
    /// It has ended. Asking again gives this, and saves no file twice.
    Final(Box<Answer>),
    /// It waits, and its download goes to this file.
    SaveAs(String),
    /// The broker's answer was lost before its action id was known. Sending the same call again is
    /// safe.
    Unanswered(Box<Act>, Option<String>),
}

impl Memory {
    fn keep(&self, id: &str, recalled: Recalled) {
        let mut entries = self.recent.lock().unwrap_or_else(PoisonError::into_inner);
        entries.retain(|(known, _)| known != id);
        entries.push_front((id.into(), recalled));
        entries.truncate(REMEMBERED);
    }

    fn waiting(&self) -> MutexGuard<'_, Option<(v1::Action, String)>> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Keeps up with a step that the model is told of, if it is the one that waited.
    fn follow(&self, step: &Step) {
        let mut waiting = self.waiting();
        let own = |id: &str| {
            step.requests
                .iter()
                .chain([&step.invocation])
                .any(|record| record.action_id == id)
        };
        if let Some((action, _)) = waiting.take_if(|(_, id)| own(id)) {
            *waiting = (step.status() == Status::AwaitingApproval)
                .then(|| (action, step.action_id().to_owned()));
        }
    }

    fn recall(&self, id: &str) -> Option<Recalled> {
        let entries = self.recent.lock().unwrap_or_else(PoisonError::into_inner);
        entries
            .iter()
            .find(|(known, _)| known == id)
            .map(|(_, recalled)| recalled.clone())
    }
}

impl Turn<'_> {
    pub async fn act(&self, action: v1::Action) -> Result<Answer> {
        self.act_in(&self.server.browser.session().await?, action, None)
            .await
    }

    pub async fn act_in(
        &self,
        session: &Session,
        action: v1::Action,
        save_as: Option<String>,
    ) -> Result<Answer> {
        // A model that is told "I have approved it" often repeats its call, and must not start the
        // asking anew.
        let waiting = self
            .server
            .memory
            .waiting()
            .take()
            .filter(|(waiting, _)| *waiting == action);
        if let Some((_, id)) = waiting {
            let record = session.agent().action(&id).await.unwrap_or_default();
            // Approval alone sends a held request, so that one has ended by now.
            if record.approval.is_some()
                && (is_request(&record) || record.state() == InvocationState::Prepared)
            {
                *self.server.memory.waiting() = Some((action, id.clone()));
                return self.carry_on(&id).await;
            }
        }
        if self.context.ct.is_cancelled() {
            return Err(canceled());
        }
        let act = session.act(action.clone());
        let request_id = act.id().to_owned();
        let mut sending = act.clone().into_future();
        let sent = tokio::select! {
            sent = &mut sending => sent,
            () = self.context.ct.cancelled() => return Err(withdraw(session, &request_id, sending).await),
        };
        match sent {
            Ok(step) => {
                *self.server.memory.waiting() = Some((action, step.action_id().to_owned()));
                self.decided(session.agent(), step, save_as).await
            }
            Err(failure) if may_have_run(&failure) => {
                self.server
                    .memory
                    .keep(&request_id, Recalled::Unanswered(Box::new(act), save_as));
                Ok(self.unanswered(&request_id, &failure).await)
            }
            Err(failure) => Err(failure),
        }
    }

    /// `browser_continue`.
    pub async fn carry_on(&self, id: &str) -> Result<Answer> {
        let recalled = self.server.memory.recall(id);
        if let Some(Recalled::Final(answer)) = recalled {
            return Ok(*answer);
        }
        let agent = match self.server.browser.agent().await {
            Ok(agent) => agent,
            Err(failure) => return Ok(self.unanswered(id, &failure).await),
        };
        let (asked, save_as) = match recalled {
            Some(Recalled::Unanswered(act, save_as)) => (act.through(&agent).await, save_as),
            Some(Recalled::SaveAs(name)) => (agent.execute(id).await, Some(name)),
            Some(Recalled::Final(_)) | None => (agent.execute(id).await, None),
        };
        match asked {
            Ok(step) => self.decided(&agent, step, save_as).await,
            Err(failure) if may_have_run(&failure) => Ok(self.unanswered(id, &failure).await),
            // An id that nobody knows, any longer or at all, tells nothing of what ran.
            Err(failure) => Ok(Answer::default()
                .status(Status::Failed)
                .fact("dispatch", "maybe_dispatched")
                .failure(&failure)),
        }
    }

    /// Waits for a person if the step needs one, and reports where it then stands.
    async fn decided(
        &self,
        agent: &Agent,
        mut step: Step,
        save_as: Option<String>,
    ) -> Result<Answer> {
        let wait = self.server.options.wait_approval;
        let id = step.invocation.action_id.clone();
        if step.status() == Status::AwaitingApproval && !wait.is_zero() {
            let waiting = step.action_id().to_owned();
            let notice = format!(
                "Waiting for approval: {}",
                where_to_decide(agent, &waiting).await
            );
            let later = tokio::select! {
                later = agent.execute(&id).wait_for_approval(wait).into_future() => later,
                () = self.until_canceled(notice) => {
                    let _ = agent.cancel(&waiting).await;
                    return Err(canceled());
                }
            };
            match later {
                Ok(later) => step.continued(later),
                Err(failure) => return Ok(self.unanswered(&id, &failure).await),
            }
        }
        if step.status() == Status::Succeeded && step.observations.is_empty() {
            let session = self
                .server
                .browser
                .current()
                .await
                .filter(|session| step.session_id() == session.id());
            if let Some(session) = session {
                step.observations.extend(session.view(View::Changes).await);
            }
        }
        self.server.memory.follow(&step);
        let answer = self.word(agent, &step, save_as.as_deref()).await;
        match (step.status(), save_as) {
            (Status::AwaitingApproval, Some(name)) => self
                .server
                .memory
                .keep(step.action_id(), Recalled::SaveAs(name)),
            // The host may yet report on an unknown one.
            (Status::AwaitingApproval | Status::Unknown, _) => {}
            (Status::Succeeded | Status::Failed | Status::Canceled, _) => {
                self.server
                    .memory
                    .keep(&id, Recalled::Final(Box::new(answer.clone())));
            }
        }
        Ok(answer)
    }

    async fn word(&self, agent: &Agent, step: &Step, save_as: Option<&str>) -> Answer {
        let id = step.action_id();
        let mut notes = report::side_effects(step);
        let mut answer = Answer::default()
            .fact("action_id", id)
            .status(step.status());
        answer = match step.status() {
            Status::Succeeded if report::unchanged(&step.observations) => {
                answer.say("Done. The page did not change.")
            }
            Status::Succeeded => answer.say("Done."),
            Status::AwaitingApproval => {
                notes.insert(
                    0,
                    format!("Waiting: {}", printable(&step.decisive().summary)),
                );
                answer.say(format!("awaiting_approval: a person must decide on {id}. {}", report::fate(step))).say(
                    format!(
                        "Ask the user to {}. Then call browser_continue with this action_id; other input cancels it.",
                        where_to_decide(agent, id).await
                    ),
                )
            }
            status @ (Status::Failed | Status::Canceled | Status::Unknown) => {
                let answer = answer.fact("dispatch", report::dispatch_name(step.dispatch()));
                let answer = answer.say(format!("{}: {}", status.as_str(), report::fate(step)));
                report::cause(step).iter().fold(answer, Answer::failure)
            }
        };
        if step.status() != Status::AwaitingApproval {
            let mut saved = Vec::new();
            for file in step.downloads() {
                match self.save(agent, file, save_as).await {
                    Ok(path) => {
                        notes.push(format!("Downloaded {} bytes to {path}", file.size));
                        saved.push(path);
                    }
                    Err(failure) => notes.push(format!(
                        "Downloaded {}, but could not save it. {failure}",
                        file.name
                    )),
                }
            }
            if !saved.is_empty() {
                answer = answer.fact("files", saved);
            }
        }
        answer.page(notes, &step.observations, "browser_snapshot")
    }

    /// A site chooses a download's name, so by default it goes to a folder where no tool takes it
    /// for its own file.
    pub async fn save(
        &self,
        agent: &Agent,
        file: &v1::Artifact,
        save_as: Option<&str>,
    ) -> Result<String> {
        let named = save_as.map_or_else(
            || format!("downloads/{}", safe_file_name(&file.name)),
            str::to_owned,
        );
        let path = self.roots().await?.place(&named)?;
        Ok(agent
            .download_new(&file.artifact_id, &path)
            .await?
            .display()
            .to_string())
    }

    async fn unanswered(&self, id: &str, failure: &Failure) -> Answer {
        if failure.reason() == Reason::BrokerUnavailable {
            self.server.browser.disconnect().await;
        }
        Answer::default()
            .fact("action_id", id)
            .status(Status::Unknown)
            .fact("dispatch", "maybe_dispatched")
            .say("unknown: the outcome could not be learnt, and the action may have run.")
            .failure(failure)
            .say(format!(
                "Do not repeat it. Call browser_continue with action_id {id} to ask again."
            ))
    }

    /// Shows `notice` as the call's progress, often enough to keep a client from giving up, until
    /// the client cancels.
    pub async fn until_canceled(&self, notice: String) {
        let Some(token) = self.context.meta.get_progress_token() else {
            return self.context.ct.cancelled().await;
        };
        for round in 1u32.. {
            let mut progress = ProgressNotificationParam::new(token.clone(), round.into());
            progress.message = Some(notice.clone());
            let _ = self.context.peer.notify_progress(progress).await;
            if tokio::time::timeout(Duration::from_secs(10), self.context.ct.cancelled())
                .await
                .is_ok()
            {
                return;
            }
        }
    }
}

async fn where_to_decide(agent: &Agent, id: &str) -> String {
    let terminal =
        format!("run `countersign approvals` and `countersign approve {id}` in their own terminal");
    match console_url(agent).await {
        Some(url) => {
            format!("decide at {url} (`countersign console` signs them in), or {terminal}")
        }
        None => terminal,
    }
}

pub(super) async fn console_url(agent: &Agent) -> Option<String> {
    agent
        .targets()
        .await
        .ok()
        .map(|answer| answer.console_url)
        .filter(|url| !url.is_empty())
}

/// Follows a call that the client has canceled, which may be at any stage: the action is stopped if
/// it runs, and withdrawn if it comes to await approval.
async fn withdraw(
    session: &Session,
    request_id: &str,
    sending: impl Future<Output = Result<Step>>,
) -> Failure {
    let stopping = async {
        loop {
            stop_running(session, request_id).await;
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    let answered = tokio::select! {
        sent = sending => sent.ok(),
        _ = tokio::time::timeout(Duration::from_secs(10), stopping) => None,
    };
    if let Some(step) = answered.filter(|step| step.status() == Status::AwaitingApproval) {
        let _ = session.agent().cancel(step.action_id()).await;
    }
    canceled()
}

/// Passes a client's cancellation on to the host, if the action that runs is the one with this
/// request id.
async fn stop_running(session: &Session, request_id: &str) {
    let stop = async {
        let running = session
            .record()
            .await?
            .activity
            .unwrap_or_default()
            .action_id;
        let prepared = session
            .agent()
            .action(&running)
            .await?
            .prepared
            .unwrap_or_default();
        if prepared.request_id == request_id {
            session.agent().cancel(&running).await?;
        }
        Ok::<_, Failure>(())
    };
    let _ = stop.await;
}

/// MCP has a client ignore the answer to a call that it canceled.
pub(super) fn canceled() -> Failure {
    Failure::new(Reason::Canceled, "The call was canceled.").with("dispatch", "maybe_dispatched")
}
