//! The client for the role `approver`.

use futures_util::{Stream, StreamExt};

use crate::connection::{required, rpc};
use crate::v1::oversight_service_client::OversightServiceClient as OversightRpc;
use crate::v1::{self, Invocation, approval_service_client::ApprovalServiceClient as ApprovalRpc};
use crate::{Connection, Result};

/// How far an approval reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    /// This one action.
    Once,
    /// Also later actions of its kind on the same element and origin, until the session ends.
    ForSession,
}

/// Decides on actions and oversees sessions. An admin's certificate serves for the calls that only
/// read, pause or stop.
#[derive(Clone, Debug)]
pub struct Approver {
    pub(crate) connection: Connection,
    pub(crate) person: String,
}

impl Approver {
    /// An approver on a connection that was made with an approver's certificate.
    pub fn new(connection: Connection) -> Self {
        Self {
            connection,
            person: String::new(),
        }
    }

    /// The same identity, recording this person as the one who decides. For gateways that collect
    /// approvals.
    #[must_use]
    pub fn on_behalf_of(&self, person: impl Into<String>) -> Self {
        Self {
            connection: self.connection.clone(),
            person: person.into(),
        }
    }

    /// The actions that wait for a decision, oldest first.
    pub async fn pending(&self) -> Result<Vec<Invocation>> {
        let request = v1::ListApprovalsRequest {};
        Ok(rpc!(self.repeating, ApprovalRpc::list_approvals, request)?.invocations)
    }

    /// The waiting actions and the requests for help, now and whenever they change.
    pub async fn watch(
        &self,
    ) -> Result<impl Stream<Item = Result<v1::WatchApprovalsResponse>> + use<>> {
        let request = v1::WatchApprovalsRequest {};
        let lists = rpc!(self.repeating, ApprovalRpc::watch_approvals, request)?;
        Ok(lists.map(|list| Ok(list?)))
    }

    /// The record of an action, in any state.
    pub async fn action(&self, action_id: &str) -> Result<Invocation> {
        let action_id = action_id.into();
        let request = v1::GetApprovalRequest { action_id };
        let answer = rpc!(self.repeating, ApprovalRpc::get_approval, request)?;
        required(answer.invocation)
    }

    /// A JPEG of the page and where a waiting action's element is in it.
    pub async fn preview(&self, action_id: &str) -> Result<v1::Preview> {
        let action_id = action_id.into();
        let request = v1::PreviewApprovalRequest {
            action_id,
            kept: false,
        };
        let answer = rpc!(self.repeating, ApprovalRpc::preview_approval, request)?;
        required(answer.preview)
    }

    /// Lets the action run once. Pass the record that the person was shown: the approval names its
    /// hash.
    pub async fn approve(&self, shown: &Invocation) -> Result<Invocation> {
        self.approve_hash(&shown.action_id, &shown.action_hash, Decision::Once)
            .await
    }

    /// Approves the action if it has this hash.
    #[tracing::instrument(name = "client.approve", skip(self, hash))]
    pub async fn approve_hash(
        &self,
        action_id: &str,
        hash: &str,
        decision: Decision,
    ) -> Result<Invocation> {
        let request = v1::ApproveRequest {
            action_id: action_id.into(),
            action_hash: hash.into(),
            person: self.person.clone(),
            for_session: decision == Decision::ForSession,
            ..Default::default()
        };
        let answer = rpc!(self.repeating, ApprovalRpc::approve, request)?;
        required(answer.invocation)
    }

    /// Cancels the action. The agent reads the reason.
    #[tracing::instrument(name = "client.deny", skip(self, reason))]
    pub async fn deny(&self, action_id: &str, reason: &str) -> Result<Invocation> {
        let request = v1::DenyRequest {
            action_id: action_id.into(),
            reason: reason.into(),
            person: self.person.clone(),
        };
        let answer = rpc!(self.repeating, ApprovalRpc::deny, request)?;
        required(answer.invocation)
    }

    /// The tenant's newest sessions, `limit` at most, and its targets.
    pub async fn survey(
        &self,
        include_ended: bool,
        limit: usize,
    ) -> Result<(Vec<v1::Session>, Vec<v1::Target>)> {
        let mut sessions = Vec::new();
        let mut request = v1::SurveySessionsRequest {
            include_ended,
            ..Default::default()
        };
        loop {
            let next = request.clone();
            let page = rpc!(self.repeating, ApprovalRpc::survey_sessions, next)?;
            sessions.extend(page.sessions);
            if page.next_page_token.is_empty() || sessions.len() >= limit {
                sessions.truncate(limit);
                return Ok((sessions, page.targets));
            }
            request.page_token = page.next_page_token;
        }
    }

    /// A session and one page of its actions, newest first. An empty `page_token` gives the first
    /// page.
    pub async fn timeline(
        &self,
        session_id: &str,
        page_token: &str,
    ) -> Result<v1::GetTimelineResponse> {
        let request = v1::GetTimelineRequest {
            session_id: session_id.into(),
            page_size: 0,
            page_token: page_token.into(),
        };
        rpc!(self.repeating, ApprovalRpc::get_timeline, request)
    }

    /// One page of the audit entries that match, newest first.
    pub async fn search_audit(
        &self,
        search: v1::SearchAuditRequest,
    ) -> Result<v1::SearchAuditResponse> {
        rpc!(self.repeating, OversightRpc::search_audit, search)
    }

    /// For which sites the session's browser keeps cookies or local storage.
    pub async fn site_data(&self, session_id: &str) -> Result<Vec<v1::SiteData>> {
        let session_id = session_id.into();
        let request = v1::GetSiteDataRequest { session_id };
        Ok(rpc!(self.repeating, OversightRpc::get_site_data, request)?.sites)
    }

    /// Pauses, unpauses, stops, takes over or releases a session, at once.
    pub async fn control(&self, session_id: &str, control: v1::Control) -> Result<v1::Session> {
        let request = v1::ControlSessionRequest {
            session_id: session_id.into(),
            control: control.into(),
        };
        let answer = rpc!(self.once, ApprovalRpc::control_session, request)?;
        required(answer.session)
    }

    /// Pictures of the session's selected tab. A slow reader skips frames.
    pub async fn screen(
        &self,
        session_id: &str,
    ) -> Result<impl Stream<Item = Result<v1::Frame>> + use<>> {
        let session_id = session_id.into();
        let request = v1::WatchScreenRequest { session_id };
        let frames = rpc!(self.repeating, ApprovalRpc::watch_screen, request)?;
        Ok(frames.map(|message| required(message?.frame)))
    }

    /// Sends input to a session that this approver has taken over. It is never sent twice.
    pub async fn send_input(&self, session_id: &str, inputs: Vec<v1::HumanInput>) -> Result<()> {
        let session_id = session_id.into();
        let request = v1::SendInputRequest { session_id, inputs };
        rpc!(self.once, ApprovalRpc::send_input, request).map(drop)
    }

    /// A single-use link that signs this identity in to the web console, on a session or on the
    /// inbox.
    pub async fn console_link(
        &self,
        session_id: Option<&str>,
    ) -> Result<v1::CreateConsoleLinkResponse> {
        let session_id = session_id.unwrap_or_default().into();
        let request = v1::CreateConsoleLinkRequest { session_id };
        rpc!(self.repeating, ApprovalRpc::create_console_link, request)
    }
}
