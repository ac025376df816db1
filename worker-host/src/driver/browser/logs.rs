//! The newest console messages and requests, without credentials.

use std::collections::VecDeque;
use std::time::SystemTime;

use countersign_proto::origin::without_query;
use countersign_proto::{time, v1};
use serde::Deserialize;
use serde_json::Value;

use super::tab::TabId;
use crate::cdp::Event;
use crate::driver::redact::{MASK, Mask};
use crate::secrets::names::may_name_credential;

const ENTRIES: usize = 500;
const MESSAGE_BYTES: usize = 2000;

#[derive(Default)]
pub struct Logs {
    messages: Ring<v1::ConsoleMessage>,
    requests: Ring<v1::NetworkRequest>,
}

#[derive(Default)]
struct Ring<T> {
    entries: VecDeque<T>,
    dropped: u64,
}

/// A console call, an uncaught exception, or a message of the browser's own.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Record {
    #[serde(rename = "type", alias = "level")]
    level: String,
    text: String,
    args: Vec<Object>,
    exception: Option<Object>,
    url: String,
    line_number: Option<i64>,
    stack_trace: Option<Stack>,
    #[serde(alias = "exceptionDetails")]
    entry: Option<Box<Record>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Stack {
    call_frames: Vec<Record>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Object {
    #[serde(rename = "type")]
    kind: String,
    subtype: String,
    name: String,
    value: Option<Value>,
    description: Option<String>,
    preview: Option<Box<Object>>,
    properties: Vec<Object>,
}

impl Logs {
    pub fn on_console_event(&mut self, tab: TabId, event: &Event<'_>, mask: &Mask) -> Option<()> {
        let record = match event.method {
            "Runtime.consoleAPICalled" => event.parse::<Record>()?,
            "Runtime.exceptionThrown" | "Log.entryAdded" => *event.parse::<Record>()?.entry?,
            _ => return None,
        };
        let level = match record.level.as_str() {
            "error" | "assert" | "" => "error",
            "warning" => "warning",
            "debug" | "verbose" => "debug",
            _ => "info",
        };
        let parts = record
            .args
            .iter()
            .chain(&record.exception)
            .map(Object::text);
        let text = [record.text.clone()]
            .into_iter()
            .chain(parts)
            .collect::<Vec<_>>()
            .join(" ");
        let place = record
            .stack_trace
            .as_ref()
            .and_then(|stack| stack.call_frames.first())
            .unwrap_or(&record);
        let line = place
            .line_number
            .map(|line| format!(":{}", line.saturating_add(1)))
            .unwrap_or_default();
        self.messages.push(v1::ConsoleMessage {
            time: Some(time::timestamp(SystemTime::now())),
            tab_id: tab.to_string(),
            level: level.into(),
            text: mask.clip(
                &without_credentials(&mask.clip(text.trim(), 2 * MESSAGE_BYTES)),
                MESSAGE_BYTES,
            ),
            source: mask.clip(&without_query(&place.url), 500) + &line,
        });
        Some(())
    }

    /// Gives the number by which the entry can be amended.
    pub fn add_request(&mut self, tab: TabId, method: &str, url: String, kind: &str) -> u64 {
        self.requests.push(v1::NetworkRequest {
            time: Some(time::timestamp(SystemTime::now())),
            tab_id: tab.to_string(),
            method: countersign_proto::text::clip(method, 32),
            url,
            r#type: kind.to_lowercase(),
            ..Default::default()
        })
    }

    pub fn amend_request(&mut self, number: u64, amend: impl FnOnce(&mut v1::NetworkRequest)) {
        let index = number
            .checked_sub(self.requests.dropped)
            .and_then(|index| usize::try_from(index).ok());
        if let Some(entry) = index.and_then(|index| self.requests.entries.get_mut(index)) {
            amend(entry);
        }
    }

    /// Masks again, since a secret may have been logged before it was known to be one.
    pub fn report(&self, mask: &Mask) -> v1::Logs {
        let message = |entry: &v1::ConsoleMessage| v1::ConsoleMessage {
            text: mask.apply(&entry.text).into(),
            ..entry.clone()
        };
        let request = |entry: &v1::NetworkRequest| v1::NetworkRequest {
            url: mask.apply(&entry.url).into(),
            ..entry.clone()
        };
        v1::Logs {
            messages: self.messages.entries.iter().map(message).collect(),
            dropped_messages: self.messages.dropped,
            requests: self.requests.entries.iter().map(request).collect(),
            dropped_requests: self.requests.dropped,
        }
    }
}

impl<T> Ring<T> {
    fn push(&mut self, entry: T) -> u64 {
        if self.entries.len() == ENTRIES {
            self.entries.pop_front();
            self.dropped += 1;
        }
        self.entries.push_back(entry);
        self.dropped + self.entries.len() as u64 - 1
    }
}

impl Object {
    /// Chromium cuts the middle out of a long text in a preview, and a secret that it has cut would
    /// not be recognised.
    fn previewed(&self) -> String {
        let text = self.text();
        if text.encode_utf16().count() >= 99 && text.contains('…') {
            "(a long text)".into()
        } else {
            text
        }
    }

    fn text(&self) -> String {
        match (&self.value, &self.preview) {
            (Some(Value::String(text)), _) => text.clone(),
            (Some(value), _) => value.to_string(),
            (None, Some(preview)) if self.subtype == "array" => {
                format!(
                    "[{}]",
                    preview
                        .properties
                        .iter()
                        .map(Self::previewed)
                        .collect::<Vec<_>>()
                        .join(", ")
                )
            }
            (None, Some(preview)) if self.subtype.is_empty() => {
                let property =
                    |property: &Self| format!("{}: {}", property.name, property.previewed());
                format!(
                    "{{{}}}",
                    preview
                        .properties
                        .iter()
                        .map(property)
                        .collect::<Vec<_>>()
                        .join(", ")
                )
            }
            (None, _) => self
                .description
                .clone()
                .unwrap_or_else(|| self.kind.clone()),
        }
    }
}

/// Takes the queries out of URLs, and the values out of the likes of `token=…` and `Bearer …`.
fn without_credentials(text: &str) -> String {
    const SEPARATORS: [char; 10] = [' ', '\n', '\t', '"', '\'', ',', '(', ')', '{', '}'];
    let (mut clean, mut named, mut announced) = (String::new(), false, false);
    for piece in text.split_inclusive(SEPARATORS) {
        let word = piece.trim_end_matches(SEPARATORS);
        let assignment = word
            .split_once(['=', ':'])
            .filter(|(name, _)| may_name_credential(name) || (named && name.is_empty()));
        let scheme = matches!(word, "Bearer" | "Basic");
        match (assignment, word.find("://")) {
            _ if word.is_empty() || scheme => clean += word,
            _ if announced || word.starts_with("eyJ") => clean += MASK,
            (_, Some(at)) => {
                let start = word[..at]
                    .trim_end_matches(|c: char| c.is_ascii_alphabetic())
                    .len();
                clean.extend([&word[..start], &without_query(&word[start..])]);
            }
            (Some((name, value)), None) if !value.is_empty() => {
                clean.extend([&word[..=name.len()], MASK])
            }
            _ => clean += word,
        }
        clean += &piece[word.len()..];
        if !word.is_empty() {
            announced = word == "Bearer"
                || (scheme && announced)
                || assignment.is_some_and(|(_, value)| value.is_empty());
            named = may_name_credential(word);
        }
    }
    clean
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_leave_a_message_and_its_sense_stays() {
        for (message, clean) in [
            (
                "GET https://ann:pw@a.example/x?key=1 failed",
                "GET https://a.example/x failed",
            ),
            (
                "Authorization: Bearer abc.def sent",
                "Authorization: Bearer [secret] sent",
            ),
            (
                r#"{"user":"ann","accessToken":"abc"}"#,
                r#"{"user":"ann","accessToken":"[secret]"}"#,
            ),
            ("retry with token=abc now", "retry with token=[secret] now"),
            (
                "Unexpected token in JSON: line 3",
                "Unexpected token in JSON: line 3",
            ),
        ] {
            assert_eq!(without_credentials(message), clean);
        }
    }
}
