//! Applies the events of the Network domain to a tab's requests, and to the log of them.

use std::collections::HashMap;

use countersign_proto::origin::without_query;
use countersign_proto::text::clip;
use serde::Deserialize;

use super::downloads::Downloads;
use super::holds::Holds;
use super::logs::Logs;
use super::settings::Settings;
use super::tab::Tab;
use super::tabs::Tabs;
use super::traffic::{Request, bounded_url};
use crate::cdp::{Event, SessionId};
use crate::driver::redact::Redactor;
use crate::timing;

/// The kinds of HTTP authentication for which a browser asks its user.
const PROMPTING_SCHEMES: [&str; 4] = ["basic", "digest", "ntlm", "negotiate"];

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

pub fn on_event(
    event: &Event<'_>,
    tabs: &mut Tabs,
    holds: &mut Holds,
    logs: &mut Logs,
    downloads: &mut Downloads,
    redactor: &mut Redactor,
    settings: &Settings,
) -> Option<()> {
    if event.method.ends_with("ExtraInfo") || event.method.starts_with("Network.webSocketFrame") {
        return None;
    }
    let session = event.session.id();
    let tab = tabs.owner_mut(session)?;
    let details: NetworkEvent = event.parse()?;
    let id = &details.request_id;

    match event.method {
        "Network.requestWillBeSent" if details.request.url.starts_with("http") => {
            if let (Some(hop), Some(response)) = (tab.traffic.get(id), &details.redirect_response) {
                logs.amend_request(hop.log_entry, |entry| entry.status = response.status);
            }
            let url = redactor
                .mask()
                .clip(&without_query(&details.request.url), 500);
            let entry = logs.add_request(tab.id, &details.request.method, url, &details.kind);
            started(tab, session, details, entry);
            holds.pair(tabs);
        }
        "Network.responseReceived" => answered(tab, logs, settings, &details)?,
        "Network.dataReceived" => tab.traffic.get_mut(id)?.wait.received(details.data_length),
        "Network.loadingFinished" => tab.settling.request_ended(&tab.traffic.remove(id)?.wait),
        "Network.loadingFailed" => {
            holds.request_failed(id);
            failed(tab, logs, downloads, details)?;
        }
        "Network.webSocketCreated" => {
            let opener = Some(session).filter(|session| *session != tab.session.id());
            tab.traffic
                .socket_opened(details.request_id, opener.cloned());
        }
        "Network.webSocketClosed" => tab.traffic.socket_closed(id),
        _ => {}
    }
    Some(())
}

fn started(tab: &mut Tab, session: &SessionId, event: NetworkEvent, log_entry: u64) {
    let (url, method) = (
        bounded_url(&event.request.url),
        clip(&event.request.method, 32),
    );
    let page = event.kind == "Document" && event.frame_id == tab.frames.main_id();
    let xhr = event.kind == "XHR";
    // CDP does not say so, but only a synchronous XHR gets the highest priority.
    let synchronous =
        xhr && event.request.initial_priority == "VeryHigh" && !event.frame_id.is_empty();

    let earlier_hop = tab.traffic.remove(&event.request_id).map(|hop| hop.wait);
    let wait = tab
        .settling
        .request_started(&method, &url, &event.kind, earlier_hop);
    if page {
        tab.settling.take_load_error();
        tab.wants_password = false;
    }

    let request = Request {
        session: session.clone(),
        frame: event.frame_id,
        loader: event.loader_id,
        method,
        url,
        page,
        xhr,
        synchronous,
        status: 0,
        log_entry,
        wait,
    };
    tab.traffic.insert(event.request_id, request);
}

fn answered(
    tab: &mut Tab,
    logs: &mut Logs,
    settings: &Settings,
    event: &NetworkEvent,
) -> Option<()> {
    let (request, response) = (tab.traffic.get_mut(&event.request_id)?, &event.response);
    let status = response.status;
    request.status = status;
    logs.amend_request(request.log_entry, |entry| entry.status = status);

    let header = |name: &str| {
        let mut headers = response.headers.iter();
        headers.find(|(key, _)| key.eq_ignore_ascii_case(name))
    };
    let is_prompt = |(_, challenges): (&String, &String)| {
        let challenges = challenges.to_ascii_lowercase();
        PROMPTING_SCHEMES.iter().any(|it| challenges.contains(it))
    };
    tab.wants_password |=
        request.page && status == 401 && header("www-authenticate").is_some_and(is_prompt);

    let length = if matches!(status, 204 | 205) || request.method == "HEAD" {
        Some(0)
    } else {
        let length = header("content-length").filter(|_| header("content-encoding").is_none());
        length.and_then(|(_, length)| length.parse().ok())
    };
    request
        .wait
        .answered(length, response.mime_type == "text/event-stream");
    // Pages often want no more of a write's answer than its status. What they GET they may read in
    // ways that `realm/answers.js` does not see, as by compiling it. A worker is given no turn in
    // which to begin reading.
    let is_a_pages_write = request.method != "GET" && !request.frame.is_empty();
    if settings.holds_writes && event.kind == "Fetch" && is_a_pages_write {
        tab.settling.await_reading(&mut request.wait);
    }

    if status >= 400 && request.method == "GET" && (request.page || request.wait.is_direct()) {
        let trouble = format!("The site answered {request} with status {status}.");
        tab.settling.report_trouble(trouble);
    }
    Some(())
}

fn failed(
    tab: &mut Tab,
    logs: &mut Logs,
    downloads: &mut Downloads,
    event: NetworkEvent,
) -> Option<()> {
    let (request, error) = (tab.traffic.remove(&event.request_id)?, event.error_text);
    tab.settling.request_ended(&request.wait);
    logs.amend_request(request.log_entry, |entry| entry.error.clone_from(&error));

    if event.canceled && event.kind == "Document" {
        tab.frames
            .navigation_canceled(&request.frame, &event.request_id)?;
        if request.status == 200 {
            downloads.expect(timing::POSSIBLE_DOWNLOAD_TIMEOUT);
        }
    } else if request.page {
        tab.wants_password |= error == "net::ERR_INVALID_AUTH_CREDENTIALS";
        tab.settling.load_failed(request.url, error);
    } else if request.wait.is_direct() && !event.canceled {
        tab.settling
            .report_trouble(format!("{request} failed: {error}."));
    }
    Some(())
}
