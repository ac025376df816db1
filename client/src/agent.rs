//! The client for the role `agent`.

use crate::connection::{required, rpc};
use crate::v1::{self, browser_service_client::BrowserServiceClient as BrowserRpc};
use crate::{Connection, Result};

/// Opens sessions and runs actions. It can never approve. Clones share the connection.
#[derive(Clone, Debug)]
pub struct Agent {
    pub(crate) connection: Connection,
    owner: v1::Owner,
}

impl Agent {
    /// An agent on a connection that was made with an agent's certificate.
    pub fn new(connection: Connection) -> Self {
        Self {
            connection,
            owner: v1::Owner::default(),
        }
    }

    /// The same identity, narrowed to one owner. No other owner can see its sessions, actions or
    /// files.
    #[must_use]
    pub fn for_owner(&self, owner: v1::Owner) -> Self {
        Self {
            connection: self.connection.clone(),
            owner,
        }
    }

    /// The targets, whether each is ready, and the console's address. Starts nothing.
    pub async fn targets(&self) -> Result<v1::ListTargetsResponse> {
        let owner = self.owner();
        let request = v1::ListTargetsRequest { owner };
        rpc!(self.repeating, BrowserRpc::list_targets, request)
    }

    /// The owner's sessions, newest first.
    pub async fn sessions(&self, include_ended: bool) -> Result<Vec<v1::Session>> {
        let mut sessions = Vec::new();
        let mut request = v1::ListSessionsRequest {
            owner: self.owner(),
            include_ended,
            ..Default::default()
        };
        loop {
            let page = rpc!(self.repeating, BrowserRpc::list_sessions, request.clone())?;
            sessions.extend(page.sessions);
            if page.next_page_token.is_empty() {
                return Ok(sessions);
            }
            request.page_token = page.next_page_token;
        }
    }

    /// Ends all of the owner's sessions, or with `every_owner` all of this identity's, and returns
    /// their ids.
    pub async fn close_all(&self, every_owner: bool) -> Result<Vec<String>> {
        let owner = self.owner();
        let request = v1::CloseAllSessionsRequest { owner, every_owner };
        Ok(rpc!(self.once, BrowserRpc::close_all_sessions, request)?.session_ids)
    }

    /// The record of an action, as it stands.
    pub async fn action(&self, action_id: &str) -> Result<v1::Invocation> {
        let request = v1::GetActionRequest {
            owner: self.owner(),
            action_id: action_id.into(),
        };
        let answer = rpc!(self.repeating, BrowserRpc::get_action, request)?;
        required(answer.invocation)
    }

    /// Cancels a prepared action, or asks the host to stop a running one. Returns the record as it
    /// then is.
    pub async fn cancel(&self, action_id: &str) -> Result<v1::Invocation> {
        let request = v1::CancelActionRequest {
            owner: self.owner(),
            action_id: action_id.into(),
        };
        let answer = rpc!(self.repeating, BrowserRpc::cancel_action, request)?;
        required(answer.invocation)
    }

    pub(crate) fn owner(&self) -> Option<v1::Owner> {
        Some(self.owner.clone())
    }
}
