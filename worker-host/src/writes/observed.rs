//! Learns of writes from a page's network events, in a browser where the gate does not see them.

use std::sync::atomic::Ordering;

use countersign_proto::policy::changes_state;
use serde::Deserialize;
use url::Url;

use super::log::{End, Kind};
use super::{Described, Writes};
use crate::cdp::Event;

/// Chromium's errors from before a request's first byte.
const BEFORE_SENDING: [&str; 6] = [
    "net::ERR_BLOCKED_BY_CLIENT",
    "net::ERR_NAME_NOT_RESOLVED",
    "net::ERR_CONNECTION_REFUSED",
    "net::ERR_ADDRESS_UNREACHABLE",
    "net::ERR_INTERNET_DISCONNECTED",
    "net::ERR_CERT_",
];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NetworkEvent {
    request_id: String,
    frame_id: String,
    #[serde(rename = "type")]
    resource_type: String,
    request: Message,
    #[serde(alias = "redirectResponse")]
    response: Option<Message>,
    error_text: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Message {
    url: String,
    method: String,
    status: u32,
}

#[derive(Deserialize)]
struct Navigated {
    frame: Frame,
}

#[derive(Deserialize)]
struct Frame {
    id: String,
}

impl Writes {
    pub(super) fn observe(&self, event: &Event<'_>) -> Option<()> {
        match event.method {
            "Network.requestWillBeSent" | "Network.responseReceived" => {
                let details: NetworkEvent = event.parse()?;
                if let Some(response) = &details.response {
                    self.end(&details.request_id, End::Answered(response.status));
                }
                if !self.gated.load(Ordering::Relaxed) {
                    self.follow_if_write(&details)?;
                }
            }
            "Network.loadingFailed" => {
                let details: NetworkEvent = event.parse()?;
                let mut early = BEFORE_SENDING.iter();
                let unsent = early.any(|error| details.error_text.starts_with(error));
                let end = if unsent { End::NotSent } else { End::Failed };
                self.end(&details.request_id, end);
            }
            // The requests of the frame's last document will never be heard of again.
            "Page.frameNavigated" => {
                let Navigated { frame } = event.parse()?;
                for request in self.unanswered() {
                    if request.frame_id == frame.id
                        && !matches!(request.kind, Kind::Form | Kind::Released)
                    {
                        self.end(&request.id, End::Aborted);
                    }
                }
            }
            _ => {}
        }
        Some(())
    }

    fn follow_if_write(&self, details: &NetworkEvent) -> Option<()> {
        let Message { url, method, .. } = &details.request;
        let url = Url::parse(url).ok()?;
        let request = self.describe(&Described {
            id: &details.request_id,
            network_id: &details.request_id,
            frame_id: &details.frame_id,
            resource_type: &details.resource_type,
            method,
            url: &url,
        });

        // A beacon outlives its page, which is the only witness here.
        if changes_state(method) && request.kind != Kind::Beacon && self.has_room() {
            self.follow(request);
        }
        Some(())
    }
}
