//! Runs a tool's action through approval to its outcome, and words that outcome for the model.

use std::convert::Infallible;
use std::num::NonZeroUsize;
use std::sync::Mutex;
use std::time::Duration;

use countersign_proto::json::to_value;
use countersign_proto::text::{printable, safe_file_name};
use lru::LruCache;

use super::answer::Answer;
use super::locked;
use super::turn::{Turn, canceled};
use crate::step::is_write;
use crate::v1::{self, View};
use crate::{Act, Agent, Failure, Reason, Result, Session, Status, Step, may_have_run, report};

const REMEMBERED: NonZeroUsize = NonZeroUsize::new(32).unwrap();

/// What the server recalls about its last few actions, by the id that the model was given.
pub(super) struct Memory(Mutex<LruCache<String, Recalled>>);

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
    pub fn new() -> Self {
        Self(Mutex::new(LruCache::new(REMEMBERED)))
    }

    fn keep(&self, id: &str, recalled: Recalled) {
        locked(&self.0).put(id.into(), recalled);
    }

    fn recall(&self, id: &str) -> Option<Recalled> {
        locked(&self.0).peek(id).cloned()
    }
}

impl Turn<'_> {
    pub async fn act(&self, action: v1::Action) -> Result<Answer> {
        let session = self.server.browser.session().await?;
        self.act_in(&session, action, None).await
    }

    pub async fn act_in(
        &self,
        session: &Session,
        action: v1::Action,
        save_as: Option<String>,
    ) -> Result<Answer> {
        if self.context.ct.is_cancelled() {
            return Err(canceled());
        }

        let act = session.act(action);
        let request_id = act.id().to_owned();
        let sent = tokio::select! {
            sent = act.clone().into_future() => sent,
            never = self.stop_if_unwanted(session, &request_id) => match never {},
        };

        match sent {
            Ok(step) => self.decided(session.agent(), step, save_as).await,
            Err(failure) if may_have_run(&failure) => {
                let recalled = Recalled::Unanswered(Box::new(act), save_as);
                self.server.memory.keep(&request_id, recalled);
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
                .dispatch(v1::Dispatch::MaybeDispatched)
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
        let id = step.invocation.action_id.clone();
        let (card, mut wait) = (step.action_id().to_owned(), self.wait_for_person());
        if step.status() == Status::AwaitingApproval {
            self.tell_person(how_to_decide(agent, &card).await);
            if self.offer_card(agent, &card).await {
                wait = Duration::ZERO;
            }
        }
        if step.status() == Status::AwaitingApproval && !wait.is_zero() {
            let later = tokio::select! {
                later = agent.execute(&id).wait_for_approval(wait).into_future() => later,
                // The card stays. Asking once more covers a decision at this very moment.
                () = self.abandoned() => agent.execute(&id).await,
            };
            match later {
                Ok(later) => step.continued(later),
                Err(failure) => return Ok(self.unanswered(&id, &failure).await),
            }
        }
        if step.status() != Status::AwaitingApproval || step.action_id() != card {
            self.retire_card(&card).await;
        }
        if step.status() == Status::Succeeded && step.observations.is_empty() {
            let current = self.server.browser.current().await;
            if let Some(session) = current.filter(|session| step.session_id() == session.id()) {
                step.observations.extend(session.view(View::Changes).await);
            }
        }

        let saved = self.save_script_result(&mut step, save_as.as_deref()).await;
        let answer = self.word(agent, &step, save_as.as_deref()).await;
        let answer = saved.into_iter().fold(answer, Answer::beside);
        let memory = &self.server.memory;
        match (step.status(), save_as) {
            (Status::AwaitingApproval, Some(name)) => {
                memory.keep(step.action_id(), Recalled::SaveAs(name))
            }
            // The host may yet report on an unknown one.
            (Status::AwaitingApproval | Status::Unknown, _) => {}
            (Status::Succeeded | Status::Failed | Status::Canceled, _) => {
                memory.keep(&id, Recalled::Final(Box::new(answer.clone())));
            }
        }
        Ok(answer)
    }

    /// A result that cannot be saved stays in the answer, since the script must not run again.
    async fn save_script_result(&self, step: &mut Step, file: Option<&str>) -> Option<Answer> {
        let saved = self.save_text(step.script_result()?, file?).await;
        let unsaved = |failure| Answer::default().say(format!("It was not saved. {failure}"));
        if saved.is_ok() {
            (step.observations.iter_mut()).for_each(|page| page.script_result = None);
        }
        Some(saved.unwrap_or_else(unsaved))
    }

    async fn word(&self, agent: &Agent, step: &Step, save_as: Option<&str>) -> Answer {
        let id = step.action_id();
        let mut notes = report::side_effects(step);
        let mut answer = Answer::default().fact("action_id", id);
        answer = answer.status(step.status()).committing(may_commit(step));
        if step.writes().next().is_some() {
            let writes = step.writes().filter_map(|write| to_value(write).ok());
            answer = answer.fact("writes", writes.collect::<Vec<_>>());
        }

        answer = match step.status() {
            Status::Succeeded if let Some(setback) = report::setback(step) => {
                answer.say(format!("The action ran, but {setback}."))
            }
            Status::Succeeded if report::unchanged(&step.observations) => {
                answer.say("Done. The page did not change.")
            }
            Status::Succeeded => answer.say("Done."),
            Status::AwaitingApproval => {
                let (summary, fate) = (printable(&step.decisive().summary), report::fate(step));
                notes.insert(0, format!("Waiting: {summary}"));

                let place = console_place(agent).await;
                let news = format!("awaiting_approval: a person must decide on {id}. {fate}");
                let meanwhile = if is_write(step.decisive()) {
                    ". Do not redo your action: it ran, and approval sends its write. Until then \
                     the page's timers stand still, so nothing times out, and you can still read it."
                } else {
                    "; other input cancels it."
                };
                answer.say(news).say(format!(
                    "Tell the user that it waits for them in Countersign{place}. Then call \
                     browser_continue with this action_id{meanwhile}"
                ))
            }
            status @ (Status::Failed | Status::Canceled | Status::Unknown) => {
                let answer = answer.dispatch(step.dispatch());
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
        let usual = self.server.extras.usual_path(&safe_file_name(&file.name));
        let path = self.roots().await?.place(save_as.unwrap_or(&usual))?;
        let saved = agent.download_new(&file.artifact_id, &path).await?;
        Ok(saved.display().to_string())
    }

    async fn unanswered(&self, id: &str, failure: &Failure) -> Answer {
        if failure.reason() == Reason::BrokerUnavailable {
            self.server.browser.disconnect().await;
        }

        let advice =
            format!("Do not repeat it. Call browser_continue with action_id {id} to ask again.");
        Answer::default()
            .fact("action_id", id)
            .status(Status::Unknown)
            .committing(true)
            .dispatch(v1::Dispatch::MaybeDispatched)
            .say("unknown: the outcome could not be learnt, and the action may have run.")
            .failure(failure)
            .say(advice)
    }

    async fn stop_if_unwanted(&self, session: &Session, request_id: &str) -> Infallible {
        self.unwanted().await;
        // The action may not have reached the host yet.
        loop {
            let _ = stop_running(session, request_id).await;
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}

/// Whether doing the same again could commit something twice, or ask a person twice.
fn may_commit(step: &Step) -> bool {
    let prepared = step.invocation.prepared.as_ref();
    let gated = prepared.is_some_and(|prepared| prepared.effect().is_gated());
    gated
        || step.invocation.approval.is_some()
        || !step.requests.is_empty()
        || step.writes().next().is_some()
        || step.status() == Status::AwaitingApproval
}

/// For the person only: a model with a shell could run these commands.
async fn how_to_decide(agent: &Agent, id: &str) -> String {
    let terminal = format!("run `countersign approvals` and `countersign approve {id}`");
    match console_url(agent).await {
        Some(url) => format!(
            "Waiting for approval: decide at {url} (`countersign console` signs you in), or {terminal}."
        ),
        None => format!("Waiting for approval: {terminal}."),
    }
}

/// ` at URL`, or nothing if the broker has no console.
pub(super) async fn console_place(agent: &Agent) -> String {
    let url = console_url(agent).await;
    url.map(|url| format!(" at {url}")).unwrap_or_default()
}

pub(super) async fn console_url(agent: &Agent) -> Option<String> {
    let url = agent.targets().await.ok()?.console_url;
    (!url.is_empty()).then_some(url)
}

/// Asks the host to stop the action that runs, if it is the one with this request id.
async fn stop_running(session: &Session, request_id: &str) -> Result<()> {
    let running = session.record().await?.activity.unwrap_or_default();
    let record = session.agent().action(&running.action_id).await?;
    if record.prepared.unwrap_or_default().request_id == request_id {
        session.agent().cancel(&running.action_id).await?;
    }
    Ok(())
}
