//! Puts the link to a waiting card before the person, by MCP's URL-mode elicitation.
//!
//! The link signs nobody in, and the client's answer decides nothing: the client is the agent's own,
//! so only the console's sign-in says who approves.
//!
//! Before protocol revision 2026-07-28 the server sends a request of its own while the call waits.
//! Since then it answers the call with `input_required`, and the client repeats the call.

use std::num::NonZeroUsize;
use std::sync::Mutex;
use std::time::Duration;

use lru::LruCache;
use rmcp::model::{
    CallToolRequestParams, CustomNotification, ElicitRequest, ElicitRequestParams, InputRequest,
    InputRequiredResult, ServerNotification, ServerRequest,
};
use rmcp::service::PeerRequestOptions;
use serde_json::json;

use super::acting::console_url;
use super::locked;
use super::turn::Turn;
use crate::Agent;

const REMEMBERED: NonZeroUsize = NonZeroUsize::new(32).unwrap();
/// After this the client is told to take the link away. A card expires sooner.
const SHOWN_FOR: Duration = Duration::from_hours(1);
/// It quotes no page, since a client shows it as the server's own words.
const MESSAGE: &str = "The browser waits for your approval. Open the card in Countersign to see what \
    it would do, and decide there.";
const STATE_PREFIX: &str = "card:";

/// The cards whose links the client has been given, so that it gets each once.
pub(super) struct CardLinks(Mutex<LruCache<String, ()>>);

impl Default for CardLinks {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(REMEMBERED)))
    }
}

/// Makes a call that comes back with the link's answer a `browser_continue`, so that its action is
/// not started again.
pub(super) fn continue_after_link(request: &mut CallToolRequestParams) {
    let state = request.request_state.as_deref();
    let Some(action_id) = state.and_then(|state| state.strip_prefix(STATE_PREFIX)) else {
        return;
    };

    request.arguments = json!({ "action_id": action_id }).as_object().cloned();
    request.name = "browser_continue".into();
    (request.request_state, request.input_responses) = (None, None);
}

impl Turn<'_> {
    /// Offers the card with this action id. Returns whether the call must end now for the client to
    /// get the link.
    pub async fn offer_card(&self, agent: &Agent, card: &str) -> bool {
        let capabilities = self.context.client_capabilities();
        let opens_links = capabilities
            .is_some_and(|it| it.elicitation.as_ref().is_some_and(|it| it.url.is_some()));
        if !opens_links || locked(&self.server.card_links.0).contains(card) {
            return false;
        }
        let Some(console) = console_url(agent).await else {
            return false;
        };
        locked(&self.server.card_links.0).put(card.to_owned(), ());

        let by_request = self.may_send_requests();
        let link = ElicitRequest::new(ElicitRequestParams::UrlElicitationParams {
            meta: None,
            message: MESSAGE.into(),
            url: format!("{console}#/inbox/{card}"),
            elicitation_id: if by_request {
                card.into()
            } else {
                String::new()
            },
        });

        if by_request {
            let mut options = PeerRequestOptions::no_options();
            options.timeout = Some(SHOWN_FOR);
            let link = ServerRequest::ElicitRequest(link);
            if let Ok(sent) = self
                .context
                .peer
                .send_request_with_option(link, options)
                .await
            {
                tokio::spawn(sent.await_response());
            }
        } else {
            let questions = [("card".into(), InputRequest::Elicitation(link))].into();
            let state = format!("{STATE_PREFIX}{card}");
            *locked(&self.question) = Some(InputRequiredResult::new(Some(questions), Some(state)));
        }
        !by_request
    }

    /// Tells the client that a card whose link it has no longer waits.
    pub async fn retire_card(&self, card: &str) {
        let was_offered = locked(&self.server.card_links.0).pop(card).is_some();
        if was_offered && self.may_send_requests() {
            let params = Some(json!({ "elicitationId": card }));
            let done = CustomNotification::new("notifications/elicitation/complete", params);
            let done = ServerNotification::CustomNotification(done);
            let _ = self.context.peer.send_notification(done).await;
        }
    }
}
