//! A tab's open requests and sockets.

use std::collections::{HashMap, HashSet};
use std::fmt;

use countersign_proto::digest::sha256_hex;
use countersign_proto::origin::without_query;
use countersign_proto::text::clip;
use tokio::time::Instant;

use super::loads::Loads;
use super::settling::Wait;
use crate::cdp::SessionId;

pub const URL_BYTES: usize = 2048;
const TRACKED: usize = 2000;

#[derive(Default)]
pub struct Traffic {
    requests: HashMap<String, Request>,
    /// Each with the frame's or worker's session that opened it, unless that is the tab's own.
    sockets: HashMap<String, Option<SessionId>>,
    pub loads: Loads,
}

pub(super) struct Request {
    pub session: SessionId,
    pub frame: String,
    pub loader: String,
    pub method: String,
    pub url: String,
    /// It is for the main frame's document.
    pub page: bool,
    pub xhr: bool,
    /// Its document runs nothing until it is answered.
    pub synchronous: bool,
    pub status: u32,
    pub log_entry: u64,
    pub wait: Wait,
}

impl Traffic {
    pub fn has_request(&self, network_id: &str) -> bool {
        self.requests.contains_key(network_id)
    }

    /// `None` until the page has told of the request.
    pub fn is_xhr(&self, network_id: &str) -> Option<bool> {
        Some(self.requests.get(network_id)?.xhr)
    }

    /// A worker's request has no frame.
    pub fn is_a_documents(&self, network_id: &str) -> bool {
        self.requests
            .get(network_id)
            .is_some_and(|request| !request.frame.is_empty())
    }

    /// The oldest that a document has made.
    pub fn unanswered_write_to(&self, url: &str, held: &HashSet<String>) -> Option<String> {
        let url = bounded_url(url);
        let waiting = self.requests.iter().filter(|(id, request)| {
            request.url == url
                && request.method != "GET"
                && request.status == 0
                && !held.contains(*id)
        });
        let of_documents = waiting.filter(|(_, request)| !request.frame.is_empty());
        of_documents
            .min_by_key(|(_, request)| request.log_entry)
            .map(|(id, _)| id.clone())
    }

    pub fn is_blocked_by(&self, held: &HashSet<String>) -> bool {
        held.iter().any(|id| {
            self.requests
                .get(id)
                .is_some_and(|request| request.synchronous)
        })
    }

    pub fn has_socket(&self) -> bool {
        !self.sockets.is_empty()
    }

    pub(super) fn get(&self, id: &str) -> Option<&Request> {
        self.requests.get(id)
    }

    pub(super) fn get_mut(&mut self, id: &str) -> Option<&mut Request> {
        self.requests.get_mut(id)
    }

    pub(super) fn insert(&mut self, id: String, request: Request) {
        if request.page {
            self.loads
                .start(&request.loader, &request.method, &request.url);
        }
        if self.requests.len() >= TRACKED {
            tracing::debug!("a page has too many open requests, so the older ones are forgotten");
            let newest = request.log_entry.saturating_sub(TRACKED as u64 / 2);
            self.requests
                .retain(|_, request| request.log_entry > newest);
        }
        self.requests.insert(id, request);
    }

    pub(super) fn remove(&mut self, id: &str) -> Option<Request> {
        self.requests.remove(id)
    }

    pub(super) fn socket_opened(&mut self, id: String, opener: Option<SessionId>) {
        if self.sockets.len() < TRACKED {
            self.sockets.insert(id, opener);
        }
    }

    pub(super) fn socket_closed(&mut self, id: &str) {
        self.sockets.remove(id);
    }

    /// The main document's request is waited for as its frame's navigation instead.
    pub(super) fn resume(&mut self, id: &str) {
        if let Some(request) = self.get_mut(id).filter(|request| !request.page) {
            request.wait.restart();
        }
    }

    /// The page does not say which answer it reads, so it may be any.
    pub(super) fn reading_began(&mut self) {
        for request in self.requests.values_mut() {
            request.wait.body_is_read();
        }
    }

    /// The wait for each request, and whether the site has begun to answer it.
    pub(super) fn waits(&mut self) -> impl Iterator<Item = (&mut Wait, bool)> {
        let requests = self.requests.values_mut();
        requests.map(|request| (&mut request.wait, request.status != 0))
    }

    /// For each request that the action still waits for, until when.
    pub(super) fn awaited<'a>(
        &'a self,
        held: &'a HashSet<String>,
    ) -> impl Iterator<Item = Instant> + 'a {
        let unheld = self.requests.iter().filter(|(id, _)| !held.contains(*id));
        unheld.filter_map(|(_, request)| request.wait.deadline())
    }

    /// A request of the action to which the site has not begun to answer. The outcome tells of the
    /// action's own writes, so writes count only once it has `loaded` another page.
    pub(super) fn unanswered(&self, held: &HashSet<String>, loaded: bool) -> Option<&Request> {
        let unheld = self.requests.iter().filter(|(id, _)| !held.contains(*id));
        unheld.map(|(_, request)| request).find(|request| {
            request.wait.deadline().is_some()
                && request.status == 0
                && (loaded || request.method == "GET")
        })
    }

    /// A frame has a new document, and the requests of its old one will never be heard of again.
    pub(super) fn committed(&mut self, frame: &str, loader: &str, main: bool) {
        self.requests.retain(|_, request| {
            request.loader == loader || request.page || !(main || request.frame == frame)
        });
        if main {
            self.loads.commit(loader);
            self.sockets.retain(|_, opener| opener.is_some());
        }
    }

    pub(super) fn forget_frames(&mut self, exists: impl Fn(&str) -> bool) {
        self.requests
            .retain(|_, request| request.frame.is_empty() || exists(&request.frame));
    }

    pub(super) fn forget_session(&mut self, session: &SessionId) {
        self.requests
            .retain(|_, request| request.session != *session);
        self.sockets
            .retain(|_, opener| opener.as_ref() != Some(session));
    }
}

impl fmt::Display for Request {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}", self.method, without_query(&self.url))
    }
}

/// A URL as it is kept. Of a long one that is its digest and its origin: a cut could fall within a
/// secret.
pub fn bounded_url(url: &str) -> String {
    if url.len() <= URL_BYTES {
        return url.to_owned();
    }
    format!(
        "{}/…?{}",
        clip(&origin_of(url), 300),
        sha256_hex(url.as_bytes())
    )
}

/// The origin of a URL, or "null" if it has none.
pub fn origin_of(url: &str) -> String {
    url::Url::parse(url).map_or_else(|_| "null".into(), |url| url.origin().ascii_serialization())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_url_is_kept_short_and_still_told_from_another() {
        let [one, other] = ["a", "b"]
            .map(|end| bounded_url(&format!("https://shop.test/{}{end}", "x".repeat(1 << 20))));
        assert!(
            one != other && one.len() < 200 && one.starts_with("https://shop.test/"),
            "{one}"
        );
    }
}
