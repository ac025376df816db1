//! Gathers what the classifier needs to know besides the request itself.

use countersign_proto::v1::action::Kind;
use countersign_proto::v1::{Binding, Element, ElementKind, FormKind};

use super::classify::{Channel, Circumstances, ControlKind, Stage};
use super::request::Request;
use super::verdict::Arrival;
use crate::activity::Record;
use crate::driver::Sender;

const SHORTEST_QUERY: usize = 2;
/// A request with more may be the page's whole state, of which the query is a part.
const MOST_SEARCH_FIELDS: usize = 6;

pub(super) fn of(arrival: &Arrival, sender: &Sender, record: &Record) -> Circumstances {
    let channel = match arrival.resource_type.as_str() {
        "Document" => Channel::Navigation,
        "XHR" | "Fetch" | "EventSource" => Channel::Script,
        "Ping" => Channel::Beacon,
        "WebSocket" => Channel::Socket,
        "CSPViolationReport" => Channel::Report,
        _ if arrival.request.is_safe() => Channel::Resource,
        _ => Channel::Script,
    };

    // A request of the last page names that as its referrer, unless the two have one address.
    let referrer = arrival.request.header("referer");
    let is_from_last_page = sender.just_left.as_deref().is_some_and(|left| {
        let from = |url: &str| referrer == url.split('#').next();
        channel == Channel::Beacon || (from(left) && !from(&sender.frame_url))
    });
    // A button may send a beacon and then leave, and that beacon is what it was pressed for.
    let latest = record.latest().map(|it| &it.binding.elements);
    let is_link = |element: &Element| element.kind() == ElementKind::PlainLink;
    let by_button = record.is_input_running() && !latest.is_some_and(|it| it.iter().any(is_link));
    let is_untouched = record.is_untouched(sender.number);
    let is_parting = channel == Channel::Beacon && sender.is_navigating && !by_button;

    let stage = if (is_from_last_page && is_untouched) || is_parting {
        Stage::Leaving
    } else if is_untouched {
        Stage::Untouched
    } else {
        Stage::InUse
    };

    let address = |url: &str| url.split(['?', '#']).next().map(str::to_owned);
    let (control, control_kind) = record
        .latest()
        .map(|it| control(&it.binding))
        .unwrap_or_default();
    Circumstances {
        channel,
        stage,
        posts_back: address(arrival.request.url.as_str()) == address(&sender.frame_url),
        input: record.actions_begun(),
        direct: record.is_input_running(),
        carries_query: record
            .latest()
            .is_some_and(|it| is_query_in(&it.binding, &arrival.request)),
        target: record
            .latest()
            .map(|it| target(&it.binding))
            .unwrap_or_default(),
        control,
        control_kind,
        ..Circumstances::default()
    }
}

pub(crate) fn is_for_searching(element: &Element) -> bool {
    element.role == "searchbox" || element.form() == FormKind::Search
}

/// Text that is typed key by key is searched for as it grows. Enter may do more than search.
fn is_query_in(binding: &Binding, request: &Request) -> bool {
    let Some(Kind::Fill(fill)) = binding.action.as_ref().and_then(|it| it.kind.as_ref()) else {
        return false;
    };
    let is_query = |value: &String| value.len() >= SHORTEST_QUERY && fill.text.starts_with(value);

    !fill.submit
        && binding.elements.iter().all(is_for_searching)
        && request.all_fields().count() <= MOST_SEARCH_FIELDS
        && request.all_fields().any(|(_, value)| is_query(value))
}

fn target(binding: &Binding) -> String {
    let element = binding.elements.first().map(|it| &it.r#ref);
    element.unwrap_or(&binding.action_digest).clone()
}

fn control(binding: &Binding) -> (String, ControlKind) {
    let element = binding.elements.first().cloned().unwrap_or_default();
    let kind = match element.role.as_str() {
        _ if is_for_searching(&element) => ControlKind::Search,
        "switch" => ControlKind::Switch,
        _ => ControlKind::Other,
    };

    let name = match binding.action.as_ref().and_then(|it| it.kind.as_ref()) {
        Some(Kind::Dialog(_)) => binding.dialog.clone().unwrap_or_default().message,
        // A field's label says nothing about when it is sent.
        Some(Kind::Fill(fill)) if !fill.submit => String::new(),
        Some(Kind::FillForm(_) | Kind::Type(_)) => String::new(),
        _ => element.name,
    };
    (name, kind)
}
