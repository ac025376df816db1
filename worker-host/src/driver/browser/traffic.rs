//! Follows a tab's requests, and tells those that an action caused from those that the page makes
//! anyway.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use countersign_proto::digest::sha256_hex;
use countersign_proto::origin::without_query;
use countersign_proto::text::clip;
use serde::Deserialize;
use tokio::time::Instant;

use super::loads::Loads;
use super::state::{State, URL_BYTES};
use crate::activity::{Activity, Proximity, Shape};
use crate::cdp::{Event, SessionId};

/// How long an action waits for the next page to start arriving.
const NAVIGATION_PATIENCE: Duration = Duration::from_secs(30);
/// For a page that has started to arrive to be parsed.
pub const PARSE_PATIENCE: Duration = Duration::from_secs(15);
/// For a parsed page's images and frames, and for each request that it makes as it starts.
pub const LOAD_PATIENCE: Duration = Duration::from_secs(2);
/// For a request made while the input was handled.
const DIRECT_PATIENCE: Duration = Duration::from_secs(10);
/// For a request made later, after a timer or another request.
const FOLLOW_UP_PATIENCE: Duration = Duration::from_secs(5);
pub const POPUP_PATIENCE: Duration = Duration::from_secs(5);
/// Chromium never reports the end of a response that the page does not read, so silence must stand
/// for it.
const BODY_SILENCE: Duration = Duration::from_millis(500);
const AFTER_LAST_BYTE: Duration = Duration::from_millis(15);
/// For a beacon to get from the page to the gate, which decides whether to wait for its answer.
const BEACON_DELAY: Duration = Duration::from_millis(50);
const TRACKED: usize = 2000;

#[derive(Default)]
pub struct Traffic {
    tab: u64,
    activity: Activity,
    requests: HashMap<String, Request>,
    /// Each with the frame's or worker's session that opened it, unless that is the tab's own.
    sockets: HashMap<String, Option<SessionId>>,
    /// The running action has sent input to this tab, or has opened it.
    acting: bool,
    /// Rises whenever something that an action waits for starts or ends.
    pub stirs: u64,
    pub loads: Loads,
    /// Why the last navigation of the main frame failed: its URL and Chromium's error.
    pub load_error: Option<(String, String)>,
    /// The first request of the running action that failed, or that the site refused.
    pub trouble: Option<String>,
}

struct Request {
    session: SessionId,
    frame: String,
    loader: String,
    method: String,
    url: String,
    shape: Shape,
    /// It is for the main frame's document.
    page: bool,
    /// Its document runs nothing until it is answered.
    synchronous: bool,
    direct: bool,
    status: u32,
    missing_bytes: Option<u64>,
    limit: Option<Instant>,
    quiet_at: Option<Instant>,
    log_entry: u64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NetworkEvent {
    request_id: String,
    loader_id: String,
    frame_id: String,
    #[serde(rename = "type")]
    kind: String,
    request: Message,
    response: Message,
    redirect_response: Option<Message>,
    data_length: u64,
    error_text: String,
    canceled: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Message {
    url: String,
    method: String,
    initial_priority: String,
    status: u32,
    mime_type: String,
    headers: HashMap<String, String>,
}

pub fn on_event(state: &mut State, event: &Event<'_>) -> Option<()> {
    if event.method.ends_with("ExtraInfo") || event.method.starts_with("Network.webSocketFrame") {
        return None;
    }
    let id = *state.owners.get(event.session.id())?;
    let tab = state.tabs.iter_mut().find(|tab| tab.id == id)?;
    let (traffic, logs) = (&mut tab.traffic, &mut state.logs);
    let details: NetworkEvent = event.parse()?;
    let request_id = &details.request_id;
    match event.method {
        "Network.requestWillBeSent" if details.request.url.starts_with("http") => {
            if let (Some(hop), Some(response)) =
                (traffic.requests.get(request_id), &details.redirect_response)
            {
                logs.amend_request(hop.log_entry, |entry| entry.status = response.status);
            }
            let url = state
                .redactor
                .mask()
                .clip(&without_query(&details.request.url), 500);
            let entry = logs.add_request(id, &details.request.method, url, &details.kind);
            let page = details.kind == "Document" && details.frame_id == tab.main_frame;
            traffic.started(event.session.id(), details, page, entry);
            state.pair_holds();
        }
        "Network.responseReceived" => {
            let request = traffic.requests.get_mut(request_id)?;
            logs.amend_request(request.log_entry, |entry| {
                entry.status = details.response.status
            });
            request.answered(&details.response);
            let is_read = request.method == "GET";
            if request.status >= 400 && is_read && (request.page || request.direct) {
                let trouble = format!(
                    "The site answered {} with status {}.",
                    request.describe(),
                    request.status
                );
                traffic.trouble.get_or_insert(trouble);
            }
        }
        "Network.dataReceived" => traffic
            .requests
            .get_mut(request_id)?
            .received(details.data_length),
        "Network.loadingFinished" => drop(traffic.ended(request_id)),
        "Network.loadingFailed" => {
            state.held.remove(request_id);
            let request = traffic.ended(request_id)?;
            logs.amend_request(request.log_entry, |entry| {
                entry.error.clone_from(&details.error_text)
            });
            if details.canceled && details.kind == "Document" {
                let frame = tab.frames.get_mut(&request.frame)?;
                frame
                    .pending
                    .take_if(|navigation| navigation.loader.as_ref() == Some(request_id));
                if request.status == 200 {
                    // A navigation that turns into a download ends before the download is
                    // announced.
                    state.downloads.expect(Duration::from_secs(1));
                }
            } else if request.page {
                traffic.load_error = Some((request.url, details.error_text));
            } else if request.direct && !details.canceled {
                traffic.trouble.get_or_insert(format!(
                    "{} failed: {}.",
                    request.describe(),
                    details.error_text
                ));
            }
        }
        "Network.webSocketCreated" if traffic.sockets.len() < TRACKED => {
            let opener = Some(event.session.id()).filter(|session| *session != tab.session.id());
            traffic.sockets.insert(details.request_id, opener.cloned());
        }
        "Network.webSocketClosed" => drop(traffic.sockets.remove(request_id)),
        _ => {}
    }
    Some(())
}

impl Traffic {
    pub fn new(tab: u64, activity: Activity) -> Self {
        Self {
            tab,
            activity,
            ..Self::default()
        }
    }

    /// Input begins. With `direct`, all that starts until [`Traffic::input_handled`] is its doing.
    pub fn begin(&mut self, direct: bool) {
        self.acting = true;
        self.activity.lock().input_began(direct, Instant::now());
    }

    /// The input has opened this tab.
    pub fn join(&mut self) {
        self.acting = true;
        self.renew();
    }

    pub fn input_handled(&mut self) {
        self.activity.lock().input_handled(Instant::now());
    }

    pub fn end(&mut self) {
        (self.acting, self.trouble, self.load_error) = (false, None, None);
        let mut record = self.activity.lock();
        record.input_settled();

        for request in self.requests.values_mut() {
            if request.limit.take().is_some() && request.status == 0 {
                record.request_outlasted_input(request.shape.clone());
            }
            request.direct = false;
        }
    }

    pub fn is_acting(&self) -> bool {
        self.acting
    }

    pub fn has_request(&self, network_id: &str) -> bool {
        self.requests.contains_key(network_id)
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

    /// A request that was held is let go, and is waited for as if the action had just made it.
    pub fn resume(&mut self, network_id: &str) {
        if let Some(request) = self
            .requests
            .get_mut(network_id)
            .filter(|request| !request.page)
        {
            (request.direct, request.limit) = (true, Some(Instant::now() + DIRECT_PATIENCE));
        }
    }

    pub fn stirred(&mut self) {
        self.stirs += 1;
    }

    /// What starts soon after this moment is still the action's doing.
    pub fn renew(&mut self) {
        if self.acting {
            self.activity.lock().input_had_effect(Instant::now());
        }
    }

    /// Until when to wait for a navigation that starts now.
    pub fn frame_patience(&self, main: bool) -> Option<Instant> {
        let patience = match self.proximity(None) {
            _ if main && self.acting => NAVIGATION_PATIENCE,
            Some(Proximity::Direct) => DIRECT_PATIENCE,
            Some(Proximity::FollowUp | Proximity::Loading) => LOAD_PATIENCE,
            None => return None,
        };
        Some(Instant::now() + patience)
    }

    /// For each request that the action still waits for, until when.
    pub fn awaited<'a>(&'a self, held: &'a HashSet<String>) -> impl Iterator<Item = Instant> + 'a {
        let unheld = self.requests.iter().filter(|(id, _)| !held.contains(*id));
        unheld.filter_map(|(_, request)| {
            Some(request.limit?.min(request.quiet_at.or(request.limit)?))
        })
    }

    /// A request of the action to which the site has not begun to answer. The outcome tells of the
    /// action's own writes.
    pub fn unanswered(&self, held: &HashSet<String>) -> Option<String> {
        let loaded = self.activity.lock().input_loaded_page();
        let mut awaited = self
            .requests
            .iter()
            .filter(|(id, request)| request.limit.is_some() && !held.contains(*id));
        awaited
            .find(|(_, request)| request.status == 0 && (loaded || request.method == "GET"))
            .map(|(_, request)| request.describe())
    }

    pub fn has_socket(&self) -> bool {
        !self.sockets.is_empty()
    }

    /// A frame has a new document, and the requests of its old one will never be heard of again.
    pub fn committed(&mut self, frame: &str, loader: &str, main: bool) {
        self.requests.retain(|_, request| {
            request.loader == loader || request.page || !(main || request.frame == frame)
        });
        self.stirred();

        let mut record = self.activity.lock();
        record.frame_loaded(frame);
        if main {
            record.tab_loaded(self.tab, self.acting, Instant::now());
            self.loads.commit(loader);
            self.sockets.retain(|_, opener| opener.is_some());
        }
    }

    pub fn forget_frames(&mut self, exists: impl Fn(&str) -> bool) {
        self.requests
            .retain(|_, request| request.frame.is_empty() || exists(&request.frame));
    }

    pub fn forget_session(&mut self, session: &SessionId) {
        self.requests
            .retain(|_, request| request.session != *session);
        self.sockets
            .retain(|_, opener| opener.as_ref() != Some(session));
    }

    fn started(&mut self, session: &SessionId, event: NetworkEvent, page: bool, log_entry: u64) {
        let Message {
            url,
            method,
            initial_priority,
            ..
        } = event.request;
        let (url, method) = (bounded_url(&url), clip(&method, 32));
        // CDP does not say so, but only a synchronous XHR gets the highest priority.
        let synchronous =
            event.kind == "XHR" && initial_priority == "VeryHigh" && !event.frame_id.is_empty();
        let address = without_query(&url).replace(|c: char| c.is_ascii_digit(), "");
        let shape = Shape(self.tab, format!("{method} {address}"));
        let brings_content = matches!(
            event.kind.as_str(),
            "Fetch" | "XHR" | "Script" | "Stylesheet"
        );
        let (direct, limit) = match self.requests.remove(&event.request_id) {
            Some(earlier_hop) => (earlier_hop.direct, earlier_hop.limit),
            None if brings_content => {
                let proximity = self.proximity(Some(&shape));
                let limit = proximity.map(|it| Instant::now() + timeout_for(it));
                (proximity == Some(Proximity::Direct), limit)
            }
            None if event.kind == "Ping" && self.acting => {
                (false, Some(Instant::now() + BEACON_DELAY))
            }
            None => (false, None),
        };
        if limit.is_some() {
            self.stirred();
        } else if brings_content {
            self.activity.lock().page_requested(shape.clone());
        }
        if page {
            self.load_error = None;
            self.loads.start(&event.loader_id, &method, &url);
        }
        if self.requests.len() >= TRACKED {
            let newest = log_entry.saturating_sub(TRACKED as u64 / 2);
            self.requests
                .retain(|_, request| request.log_entry > newest);
        }
        let request = Request {
            session: session.clone(),
            frame: event.frame_id,
            loader: event.loader_id,
            method,
            url,
            shape,
            page,
            synchronous,
            direct,
            status: 0,
            missing_bytes: None,
            limit,
            quiet_at: None,
            log_entry,
        };
        self.requests.insert(event.request_id, request);
    }

    fn proximity(&self, shape: Option<&Shape>) -> Option<Proximity> {
        let proximity = self.activity.lock().proximity(shape, Instant::now());
        proximity.filter(|_| self.acting)
    }

    fn ended(&mut self, request_id: &str) -> Option<Request> {
        let request = self.requests.remove(request_id)?;
        if request.limit.is_some() {
            self.stirred();
        }
        if self.acting {
            self.activity.lock().request_finished(request.shape.clone());
        }
        if request.direct {
            self.renew();
        }
        Some(request)
    }
}

fn timeout_for(proximity: Proximity) -> Duration {
    match proximity {
        Proximity::Direct => DIRECT_PATIENCE,
        Proximity::FollowUp => FOLLOW_UP_PATIENCE,
        Proximity::Loading => LOAD_PATIENCE,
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
        clip(&super::state::origin_of(url), 300),
        sha256_hex(url.as_bytes())
    )
}

impl Request {
    fn describe(&self) -> String {
        format!("{} {}", self.method, without_query(&self.url))
    }

    fn answered(&mut self, response: &Message) {
        let header = |name: &str| {
            response
                .headers
                .iter()
                .find(|(key, _)| key.eq_ignore_ascii_case(name))
        };
        self.status = response.status;
        let length = header("content-length").filter(|_| header("content-encoding").is_none());
        self.missing_bytes = length.and_then(|(_, length)| length.parse().ok());
        if matches!(response.status, 204 | 205) || self.method == "HEAD" {
            self.missing_bytes = Some(0);
        }
        if response.mime_type == "text/event-stream" {
            self.limit = self.limit.min(Some(Instant::now() + LOAD_PATIENCE));
        }
        if self.missing_bytes == Some(0) || response.mime_type == "text/event-stream" {
            self.received(0);
        }
    }

    fn received(&mut self, bytes: u64) {
        self.missing_bytes = self
            .missing_bytes
            .map(|missing| missing.saturating_sub(bytes));
        self.quiet_at = Some(
            Instant::now()
                + if self.missing_bytes == Some(0) {
                    AFTER_LAST_BYTE
                } else {
                    BODY_SILENCE
                },
        );
    }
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
