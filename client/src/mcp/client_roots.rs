//! The folders that the MCP client offers.
//!
//! Before protocol revision 2026-07-28 the server asks for them with a request of its own. Since
//! then it may send none: it answers the tool call with `input_required`, and the client repeats
//! the call with its roots attached.

#![allow(
    deprecated,
    reason = "MCP has deprecated roots, but clients still name their folders this way"
)]

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use countersign_proto::ids::random_token;
use rmcp::model::{
    CallToolRequestParams, InputRequest, InputRequiredResult, ListRootsRequest, ListRootsResult,
};
use serde::Deserialize;

use super::locked;
use super::queue::Ticket;
use super::roots::Roots;
use super::turn::Turn;
use crate::Result;

/// How long a client has to name its roots. Later calls wait meanwhile.
const ANSWER_WITHIN: Duration = Duration::from_secs(3);
const INPUT_KEY: &str = "roots";

#[derive(Default)]
pub(super) struct ClientRoots {
    /// What the client last attached to a call. A download that no call named goes by this.
    attached: Mutex<Option<Vec<PathBuf>>>,
    /// The tickets of calls that are back with the client, by their `requestState`.
    kept: Arc<Mutex<HashMap<String, Arc<Ticket>>>>,
}

impl ClientRoots {
    /// The place that a repeated call had, so that an upload still precedes the click behind it.
    pub fn kept_ticket(&self, request_state: &str) -> Option<Arc<Ticket>> {
        locked(&self.kept).remove(request_state)
    }

    fn keep_ticket(&self, ticket: Arc<Ticket>) -> String {
        let request_state = random_token();
        locked(&self.kept).insert(request_state.clone(), ticket);

        // A client need not come back.
        let (kept, key) = (self.kept.clone(), request_state.clone());
        tokio::spawn(async move {
            tokio::time::sleep(ANSWER_WITHIN).await;
            locked(&kept).remove(&key);
        });
        request_state
    }
}

impl Turn<'_> {
    /// Takes in the roots that came with the request, or asks for them if the call needs them.
    pub fn exchange_roots(&self, request: &CallToolRequestParams) -> Option<InputRequiredResult> {
        if !self.uses_client_roots() || self.may_send_requests() {
            return None;
        }
        let client_roots = &self.server.client_roots;

        // A client that comes back without roots has none, and is not asked in a circle.
        if request.request_state.is_some() || request.input_responses.is_some() {
            let responses = request.input_responses.as_ref();
            let listed = responses
                .and_then(|responses| responses.get(INPUT_KEY))
                .and_then(|response| ListRootsResult::deserialize(response).ok());
            *locked(&client_roots.attached) = Some(folders(listed));
            return None;
        }

        // Any click can start a download, which needs some folder to go to.
        let has_no_folder = working_folder().is_none() && locked(&client_roots.attached).is_none();
        (self.call.names_files() || has_no_folder).then(|| {
            let question = InputRequest::ListRoots(ListRootsRequest::default());
            let request_state = client_roots.keep_ticket(self.ticket.clone());
            InputRequiredResult::new(
                Some([(INPUT_KEY.into(), question)].into()),
                Some(request_state),
            )
        })
    }

    /// Where this call may read and write.
    pub async fn roots(&self) -> Result<Roots> {
        let options = &self.server.options;
        let mut allowed = options.roots.clone();
        if allowed.is_empty() && !self.server.extras.ignore_working_folder {
            allowed.extend(working_folder());
        }
        if self.uses_client_roots() {
            allowed.extend(self.roots_of_client().await);
        }
        allowed.extend(self.server.extras.output_folder.clone());
        Roots::new(&allowed, &options.forbidden)
    }

    async fn roots_of_client(&self) -> Vec<PathBuf> {
        let mut offered = if self.may_send_requests() {
            let listed = tokio::time::timeout(ANSWER_WITHIN, self.context.peer.list_roots()).await;
            folders(listed.ok().and_then(|answer| answer.ok()))
        } else {
            let attached = locked(&self.server.client_roots.attached);
            attached.clone().unwrap_or_default()
        };
        offered.retain(|folder| folder.exists());
        offered
    }

    fn uses_client_roots(&self) -> bool {
        let capabilities = self.context.client_capabilities();
        let is_wanted = self.server.options.roots.is_empty() && !self.server.extras.ignore_roots;
        is_wanted && capabilities.is_some_and(|it| it.roots.is_some())
    }

    pub fn may_send_requests(&self) -> bool {
        let revision = self.context.protocol_version();
        revision.is_none_or(|revision| revision.has_initialize())
    }
}

fn folders(listed: Option<ListRootsResult>) -> Vec<PathBuf> {
    let roots = listed.into_iter().flat_map(|listed| listed.roots);
    roots
        .filter_map(|root| url::Url::parse(&root.uri).ok()?.to_file_path().ok())
        .collect()
}

/// Desktop clients start their servers in `/`, which nobody means as a permission.
fn working_folder() -> Option<PathBuf> {
    let folder = std::env::current_dir().ok()?;
    folder.parent().is_some().then_some(folder)
}
