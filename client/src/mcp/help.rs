//! Handing the browser to a person, and taking it back.

use super::acting::console_place;
use super::answer::{AWAITING_HELP, Answer};
use super::tools::Help;
use super::turn::Turn;
use crate::v1::{Controller, SessionState};
use crate::{Failure, Reason, Result, Session, Status};

const RETURNED: &str =
    "The browser is yours again. Earlier actions that were waiting are void. This is the page now:";

impl Turn<'_> {
    /// `browser_request_help`: asks, or goes on waiting if it has asked already.
    pub async fn help(&self, Help { prompt, withdraw }: Help) -> Result<Answer> {
        let session = self.server.browser.session().await?;
        let record = session.record().await?;
        let ours = record.controller() == Controller::Agent;
        if withdraw == Some(true) {
            return take_back(&session, ours).await;
        }
        if ours && prompt.trim().is_empty() {
            let why = "Nobody has been asked. Say in `prompt` what the person should do.";
            return Err(Failure::invalid(why));
        } else if ours {
            session.request_help(&prompt).await?;
        }

        let place = console_place(session.agent()).await;
        // The command signs its caller in as an approver, so the model is not told of it.
        let (how, command) = match record.activity.and_then(|activity| activity.attached) {
            Some(_) => (
                "go to their browser and answer in the Countersign extension".into(),
                String::new(),
            ),
            None => (
                format!("take over in Countersign's console{place}"),
                format!("; `countersign console {}` opens it", session.id()),
            ),
        };
        self.tell_person(format!("Waiting for a person to {how}{command}."));

        let record = tokio::select! {
            record = session.wait_for_release(self.wait_for_person()) => record?,
            () = self.abandoned() => session.record().await?,
        };
        let news = match (record.state(), record.controller()) {
            (SessionState::Ready, Controller::Agent) => return take_back(&session, true).await,
            (SessionState::Ready, Controller::ResumePending) => {
                return take_back(&session, false).await;
            }
            (SessionState::Ready, Controller::HumanPending) => {
                format!("Nobody has come yet. Ask the user to {how}.")
            }
            (SessionState::Ready, Controller::Human) => "A person has the browser.".into(),
            (SessionState::Ready, Controller::Paused | Controller::Unspecified) => {
                format!("The session is paused. Ask the user to {how}.")
            }
            _ => return Err(Failure::new(Reason::SessionEnded, "The session has ended.")),
        };
        let advice =
            "Call browser_request_help again to keep waiting; other tools are refused until then.";
        let answer = Answer::default().fact("status", AWAITING_HELP);
        Ok(answer.say(format!("awaiting_help: {news}")).say(advice))
    }

    /// Takes the browser back if a person has let go of it, and returns whether it did.
    pub async fn resume_if_released(&self) -> Option<Session> {
        let session = self.server.browser.current().await?;
        let released = session.record().await.ok()?.controller() == Controller::ResumePending;
        (released && session.resume().await.is_ok()).then_some(session)
    }

    /// Explains a call that was refused because a person had the browser.
    pub async fn not_in_control(&self, failure: &Failure) -> Answer {
        let Some(session) = self.resume_if_released().await else {
            return Answer::refusal(failure)
                .say("Call browser_request_help to wait until the browser is yours again.");
        };
        let message =
            "Nothing ran: a person had paused or used the browser, so the page may have changed.";
        let page = session.snapshot().await.ok();
        let answer = Answer::refusal(&Failure::new(Reason::Stale, message)).say(RETURNED);
        answer.page(Vec::new(), page.as_slice(), "browser_snapshot")
    }
}

async fn take_back(session: &Session, already: bool) -> Result<Answer> {
    if !already {
        session.resume().await?;
    }
    let page = session.snapshot().await?;
    Ok(Answer::default()
        .status(Status::Succeeded)
        // Asking again would call the person back.
        .committing(true)
        .say(RETURNED)
        .page(Vec::new(), &[page], "browser_snapshot"))
}
