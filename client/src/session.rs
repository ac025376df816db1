//! One browser, as its agent drives it.

use std::time::Duration;

use countersign_proto::ids::random_token;
use futures_util::{Stream, StreamExt};

use crate::connection::{required, rpc};
use crate::v1::browser_service_client::BrowserServiceClient as BrowserRpc;
use crate::v1::{self, Controller, Observation, ObserveOptions, SessionState, View};
use crate::{Agent, Failure, Reason, Result, find_ref};

/// A handle to a session. Dropping it leaves the session open until [`Self::close`] or its idle
/// limit.
#[derive(Clone, Debug)]
pub struct Session {
    agent: Agent,
    id: String,
}

/// Makes a call whose request names the owner, the session and the given fields.
macro_rules! session_rpc {
    ($session:ident.$how:ident, $method:ident($request:ident $(, $field:ident)*)) => {{
        let (owner, session_id) = ($session.agent.owner(), $session.id.clone());
        let request = v1::$request { owner, session_id, $($field),* };
        rpc!(on $session.agent.connection, $how, BrowserRpc::$method, request)
    }};
}

impl Agent {
    /// Starts a browser under a profile, such as `"default"`.
    pub async fn open(&self, profile: &str) -> Result<Session> {
        self.open_once(profile, &random_token()).await
    }

    /// Like [`Self::open`], but every call with this request id gets the same session.
    #[tracing::instrument(name = "client.open", skip(self, request_id))]
    pub async fn open_once(&self, profile: &str, request_id: &str) -> Result<Session> {
        let request = v1::OpenSessionRequest {
            owner: self.owner(),
            profile: profile.into(),
            request_id: request_id.into(),
        };
        let answer = rpc!(self.repeating, BrowserRpc::open_session, request)?;
        Ok(self.session(required(answer.session)?.session_id))
    }

    /// A handle to a session that was opened earlier. Makes no call.
    pub fn session(&self, session_id: impl Into<String>) -> Session {
        Session {
            agent: self.clone(),
            id: session_id.into(),
        }
    }
}

impl Session {
    /// The id with which [`Agent::session`] finds it again.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Its owner.
    pub fn agent(&self) -> &Agent {
        &self.agent
    }

    /// Reads the selected tab: a view, a subtree, the lines that hold a text, or the next page of a
    /// long one.
    #[tracing::instrument(name = "client.observe", skip_all, fields(session_id = self.id))]
    pub async fn observe(&self, options: ObserveOptions) -> Result<Observation> {
        let options = Some(options);
        let answer = session_rpc!(self.repeating, observe(ObserveRequest, options))?;
        required(answer.observation)
    }

    /// Reads the selected tab from the top, in one view.
    pub async fn view(&self, view: View) -> Result<Observation> {
        let mut options = ObserveOptions::default();
        options.set_view(view);
        self.observe(options).await
    }

    /// The full snapshot of the selected tab, as far as it fits the limit.
    pub async fn snapshot(&self) -> Result<Observation> {
        self.view(View::Full).await
    }

    /// The snapshot lines that hold `text`, from anywhere on the page.
    pub async fn find(&self, text: &str) -> Result<Observation> {
        self.observe(ObserveOptions {
            find: text.into(),
            ..Default::default()
        })
        .await
    }

    /// The ref of the first element with this role and exactly this name.
    pub async fn locate(&self, role: &str, name: &str) -> Result<String> {
        // A snapshot escapes quotes and backslashes, so search by a part of the name that has none.
        let parts = name.split(['"', '\\']);
        let plain = parts.max_by_key(|part| part.len()).unwrap_or_default();
        let mut options = ObserveOptions {
            find: plain.into(),
            ..Default::default()
        };
        loop {
            let page = self.observe(options.clone()).await?;
            if let Some(found) = find_ref(&page.snapshot, role, name) {
                return Ok(found.into());
            }
            if page.next_cursor.is_empty() {
                let message = format!(
                    "The page has no {role} named {name:?}. Read a snapshot to see what it has."
                );
                return Err(Failure::new(Reason::NotFound, message));
            }
            options.cursor = page.next_cursor;
        }
    }

    /// The id of the tab at this place in the list, counted from 0.
    pub async fn tab_id(&self, index: usize) -> Result<String> {
        let tabs = self.view(View::Summary).await?.tabs;
        let count = tabs.len();
        let Some(tab) = tabs.into_iter().nth(index) else {
            let why = format!(
                "There is no tab {index}: the session has {count}, counted from 0. List the tabs."
            );
            return Err(Failure::new(Reason::NotFound, why));
        };
        Ok(tab.tab_id)
    }

    /// Takes a picture of the selected tab. Fetch it with [`Agent::download`] or [`Agent::read`].
    pub async fn screenshot(&self, options: v1::ScreenshotOptions) -> Result<v1::Screenshot> {
        let (pdf, options) = (options.pdf, Some(options));
        let answer = session_rpc!(
            self.repeating,
            take_screenshot(TakeScreenshotRequest, options)
        )?;
        let taken = required(answer.screenshot)?;

        let is_pdf = |file: &v1::Artifact| file.media_type == "application/pdf";
        if pdf && !taken.artifact.as_ref().is_some_and(is_pdf) {
            let why = "The session's broker or host is too old to make a PDF. Upgrade it.";
            return Err(Failure::new(Reason::DriverIncompatible, why));
        }
        Ok(taken)
    }

    /// The most recent console messages.
    pub async fn console_messages(&self) -> Result<v1::ListConsoleMessagesResponse> {
        session_rpc!(
            self.repeating,
            list_console_messages(ListConsoleMessagesRequest)
        )
    }

    /// The most recent requests.
    pub async fn network_requests(&self) -> Result<v1::ListNetworkRequestsResponse> {
        session_rpc!(
            self.repeating,
            list_network_requests(ListNetworkRequestsRequest)
        )
    }

    /// Its record. Reading it does not keep the session alive.
    pub async fn record(&self) -> Result<v1::Session> {
        required(session_rpc!(self.repeating, get_session(GetSessionRequest))?.session)
    }

    /// Its record now and after each change, until it has ended.
    pub async fn watch(&self) -> Result<impl Stream<Item = Result<v1::Session>> + use<>> {
        let updates = session_rpc!(self.repeating, watch_session(WatchSessionRequest))?;
        Ok(updates.map(|update| required(update?.session)))
    }

    /// Gives up control and asks a person for help. Follow it with [`Self::wait_for_release`] and
    /// [`Self::resume`].
    pub async fn request_help(&self, prompt: &str) -> Result<v1::Session> {
        let prompt = prompt.into();
        let answer = session_rpc!(self.once, request_handoff(RequestHandoffRequest, prompt))?;
        required(answer.session)
    }

    /// Waits until the agent may drive again, the session has ended or `limit` has passed, and
    /// returns the record.
    pub async fn wait_for_release(&self, limit: Duration) -> Result<v1::Session> {
        let released = async {
            let mut updates = self.watch().await?;
            while let Some(Ok(record)) = updates.next().await {
                let ours =
                    [Controller::Agent, Controller::ResumePending].contains(&record.controller());
                if ours || record.state() != SessionState::Ready {
                    break;
                }
            }
            Ok::<_, Failure>(())
        };
        let waited = tokio::time::timeout(limit, released).await;
        waited.unwrap_or(Ok(()))?;
        self.record().await
    }

    /// Takes control back, or withdraws a request for help that nobody has answered. Observe before
    /// acting again.
    pub async fn resume(&self) -> Result<v1::Session> {
        required(session_rpc!(self.once, resume_session(ResumeSessionRequest))?.session)
    }

    /// Ends the session, also while an action hangs.
    pub async fn close(&self) -> Result<v1::Session> {
        required(session_rpc!(self.repeating, close_session(CloseSessionRequest))?.session)
    }
}
