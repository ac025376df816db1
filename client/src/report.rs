//! Observations, outcomes and logs as text, worded once for the MCP server and the command line.
//! What these functions return quotes the page, so it is untrusted.

use std::fmt::Write;

use countersign_proto::text::printable;

use crate::step::{dispatch_of, is_request, loads_page};
use crate::v1::{self, Dispatch, FieldNote, Observation, View};
use crate::{Failure, Status, Step};

/// The page after a step: each of its observations, under the newest one's heading.
pub fn pages(observations: &[Observation]) -> String {
    let Some(newest) = observations.last() else {
        return String::new();
    };
    let mut text = format!("URL: {}\n", printable(&newest.url));
    if !newest.title.is_empty() {
        let _ = writeln!(text, "Title: {}", printable(&newest.title));
    }
    if newest.tabs.len() > 1 {
        let _ = writeln!(text, "Tabs:\n{}", tabs(&newest.tabs));
    }
    if let Some(dialog) = &newest.dialog {
        let kind = printable(&dialog.r#type);
        let _ = write!(text, "Dialog ({kind}): {:?}", dialog.message);
        if !dialog.default_prompt.is_empty() {
            let _ = write!(text, ", suggesting {:?}", dialog.default_prompt);
        }
        text.push('\n');
    }

    for result in observations.iter().flat_map(|page| &page.script_result) {
        let _ = writeln!(text, "Result: {result}");
    }

    let has_content = |page: &&Observation| !page.snapshot.trim().is_empty();
    for observation in observations.iter().filter(has_content) {
        if observation.view() == View::Changes {
            text.push_str("Changes:\n");
        }
        let _ = writeln!(text, "{}", observation.snapshot.trim_end());
    }
    text.truncate(text.trim_end().len());
    text
}

/// Whether the observations say that the page is as it was.
pub fn unchanged(observations: &[Observation]) -> bool {
    let quiet = |page: &Observation| {
        page.view() == View::Changes && page.snapshot.trim().is_empty() && page.dialog.is_none()
    };
    !observations.is_empty() && observations.iter().all(quiet)
}

/// The tabs, one a line, with the index that selects each.
pub fn tabs(tabs: &[v1::Tab]) -> String {
    let line = |(index, tab): (usize, &v1::Tab)| {
        let mark = if tab.selected { " (selected)" } else { "" };
        format!("- {index}:{mark} {:?} {}", tab.title, printable(&tab.url))
    };
    let lines: Vec<_> = tabs.iter().enumerate().map(line).collect();
    lines.join("\n")
}

/// What else happened during a step: writes made, tabs opened, connections blocked, requests
/// withheld.
pub fn side_effects(step: &Step) -> Vec<String> {
    let tabs = step.observation().map_or(&[][..], |page| &page.tabs);
    let mut notes = Vec::new();
    for outcome in step.outcomes() {
        for write in &outcome.writes {
            notes.push(printable(&format!("Write: {write}")));
        }
        if outcome.writes_left_out > 0 {
            notes.push(format!("And {} more writes.", outcome.writes_left_out));
        }
        if !outcome.page_message.is_empty() {
            let message = &outcome.page_message;
            notes.push(printable(&format!("The page then said: {message:?}")));
        }
        for id in &outcome.opened_tab_ids {
            notes.push(match tabs.iter().position(|tab| tab.tab_id == *id) {
                Some(index) => format!("Opened tab {index}."),
                None => "Opened a tab.".into(),
            });
        }
        for blocked in &outcome.blocked {
            let note = format!("Blocked by policy: {} ({})", blocked.origin, blocked.reason);
            notes.push(printable(&note));
        }
        for request in &outcome.withheld {
            let (method, url) = (&request.method, &request.url);
            let is_telling = |field: &&v1::EvidenceField| {
                !matches!(field.note(), FieldNote::Unchanged | FieldNote::Technical)
            };
            let fields = request.fields.iter().filter(is_telling);
            let rest = match request.fields.len() - fields.clone().count() {
                0 => String::new(),
                count => format!(" (and {count} unchanged or technical)"),
            };
            let fields = fields.map(|field| format!(" {}={:?}", field.label, field.value));
            let content = format!("{} {}", fields.collect::<String>(), request.body);
            let note = format!(
                "Dry run, not sent: {method} {url}{}{rest}",
                content.trim_end()
            );
            notes.push(printable(&note));
        }
    }

    if step.status() != Status::Succeeded {
        let requests = step.requests.iter();
        let sent = requests.filter(|request| request.state() == v1::InvocationState::Succeeded);
        notes.extend(sent.map(|request| format!("Already sent: {}", printable(&request.summary))));
    }
    if let Some(late) = &step.decisive().late_outcome {
        let (dispatch, failure) = (late.dispatch().name(), late.failure.as_ref());
        let end = printable(failure.map_or("It succeeded.", |failure| &failure.message));
        notes.push(format!("The host reported later ({dispatch}): {end}"));
    }
    notes
}

/// What keeps a step that succeeded from being a plain success, such as `the site answered 402`. It
/// quotes nothing from the page.
pub fn setback(step: &Step) -> Option<String> {
    if step.outcomes().any(|outcome| !outcome.withheld.is_empty()) {
        return Some("this is a dry run, so its writes were not sent".to_owned());
    }

    let mut setbacks = step.writes().filter(|write| !write.was_taken()).peekable();
    setbacks.peek()?;
    let refused = setbacks.find(|write| write.state() == v1::WriteState::Answered);
    Some(match refused {
        Some(write) => format!("the site answered {}", write.status),
        None => "a write was not sent".to_owned(),
    })
}

/// One sentence on whether a step that did not succeed had any effect.
pub fn fate(step: &Step) -> &'static str {
    let waits = step.status() == Status::AwaitingApproval;
    let outcome = step.decisive().outcome.as_ref();
    let lost_harmlessly = outcome.is_some_and(|outcome| outcome.no_write_sent);

    match (dispatch_of(step.decisive()), is_request(step.decisive())) {
        (Dispatch::NotDispatched, _) if lost_harmlessly => "No write was sent.",
        (Dispatch::NotDispatched, false) if waits => "It has not run yet.",
        (Dispatch::NotDispatched, true) if waits => "The request has not been sent yet.",
        (Dispatch::NotDispatched, false) => "The action did not run.",
        (Dispatch::NotDispatched, true) => "The request was not sent.",
        (Dispatch::Dispatched, false) if loads_page(step.decisive()) => {
            "The browser did try to load the page."
        }
        (Dispatch::Dispatched, false) => "Its input did reach the page.",
        (Dispatch::Dispatched, true) => "The request was sent.",
        (Dispatch::MaybeDispatched | Dispatch::Unspecified, _) => {
            "It may have taken effect. Do not repeat it before you have checked."
        }
    }
}

/// Why a step did not succeed, without the sentence that [`fate`] gives.
pub fn cause(step: &Step) -> Option<Failure> {
    step.failure().cloned().map(Failure::without_verdict)
}

/// `not_dispatched`, `dispatched` or `maybe_dispatched`.
pub fn dispatch_name(dispatch: Dispatch) -> &'static str {
    dispatch.name()
}

/// The last word or words of an enumeration's name on the wire: `("REASON_NOT_FOUND", "REASON_")`
/// gives `not_found`.
pub fn lower_name(wire_name: &str, prefix: &str) -> String {
    let name = wire_name.strip_prefix(prefix).unwrap_or(wire_name);
    name.to_ascii_lowercase()
}

/// A console message on one line.
pub fn console_message(message: &v1::ConsoleMessage) -> String {
    let source = match message.source.as_str() {
        "" => String::new(),
        source => format!(" ({source})"),
    };
    printable(&format!("[{}] {}{source}", message.level, message.text))
}

/// A request and its answer on one line.
pub fn network_request(request: &v1::NetworkRequest) -> String {
    let end = match (request.status, request.error.as_str()) {
        (0, "") => "pending".to_owned(),
        (status, "") => status.to_string(),
        (_, error) => error.to_owned(),
    };
    printable(&format!("[{}] {} => {end}", request.method, request.url))
}
