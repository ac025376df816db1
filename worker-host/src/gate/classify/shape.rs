//! Takes a request apart into what it does and what it carries.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::LazyLock;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use percent_encoding::percent_decode_str;
use url::Position;

use super::graphql::{self, Operations};
use super::words::Words;
use crate::gate::message::FRAME;
use crate::gate::request::Request;
use crate::secrets::names::{is_anti_forgery, is_credential};

/// A time this close to the clock is a reading of it.
const CLOCK_SLACK: Duration = Duration::from_secs(120);
/// Fields that name the function to call.
const CALL_KEYS: [&str; 14] = [
    "call",
    "method",
    "action",
    "op",
    "operation",
    "operation name",
    "cmd",
    "command",
    "do",
    "task",
    "fn",
    "func",
    "function",
    "intent",
];
/// These do so on a socket. In a request they are as often the kind of thing that it makes.
const KIND_KEYS: [&str; 6] = ["type", "msg type", "msg", "event", "kind", "target"];
const CALL_HEADERS: [&str; 3] = ["next-action", "soapaction", "x-amz-target"];
/// A header whose name has one of these says nothing about what a request does.
const INCIDENTAL_HEADERS: [&str; 17] = [
    "accept",
    "authorization",
    "baggage",
    "content-",
    "cookie",
    "correlation",
    "datadog",
    "newrelic",
    "origin",
    "referer",
    "request-id",
    "requestid",
    "sec-",
    "token",
    "trace",
    "user-agent",
    "x-b3",
];

/// Keyed at random, so that a page cannot make one request pass for another.
static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);

pub(in crate::gate) struct Anatomy<'a> {
    pub request: &'a Request,
    /// The origin and the path, with `{id}` for each id.
    pub address: String,
    /// The path's last segment that is no id.
    pub(super) endpoint: Words,
    pub(super) path: Words,
    /// The query's, the body's, then those of the headers.
    pub(super) fields: Vec<Field<'a>>,
    pub(super) graphql: Option<Operations>,
}

pub(super) struct Field<'a> {
    pub name: &'a str,
    pub value: &'a str,
    pub role: Role,
    pub in_header: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Role {
    /// It names the function to call.
    Call,
    /// It names the kind of message or thing.
    Kind,
    /// A token, a time stamp or the message's id.
    Technical,
    Data,
}

impl Field<'_> {
    /// Whether a request with it says something else than one without.
    pub(super) fn is_content(&self) -> bool {
        let is_stamp = self.role == Role::Technical && !self.in_header && !self.value.is_empty();
        self.role == Role::Data || is_stamp
    }
}

impl<'a> Anatomy<'a> {
    pub(in crate::gate) fn of(request: &'a Request, now: SystemTime) -> Self {
        let segments = request.url.path().split('/');
        let segments: Vec<_> = segments
            .map(|it| if is_id(it) { "{id}" } else { it })
            .collect();
        let last = segments.iter().rfind(|it| !matches!(**it, "" | "{id}"));
        let last = percent_decode_str(last.copied().unwrap_or_default()).decode_utf8_lossy();

        let is_rpc = request.all_fields().any(|it| it.0.ends_with("jsonrpc"));
        let fields = request.all_fields().map(|(name, value)| Field {
            name,
            value,
            role: role_of(name, value, request.is_message(), is_rpc, now),
            in_header: false,
        });
        let is_incidental = |name: &str| INCIDENTAL_HEADERS.iter().any(|it| name.contains(it));
        let headers = request
            .headers
            .iter()
            .filter(|(name, _)| !is_incidental(name));
        let headers = headers.map(|(name, value)| Field {
            name,
            value,
            role: match CALL_HEADERS.contains(&name.as_str()) {
                true => Role::Call,
                false => role_of(name, value, false, false, now),
            },
            in_header: true,
        });

        Self {
            request,
            address: format!(
                "{}{}",
                &request.url[..Position::BeforePath],
                segments.join("/")
            ),
            endpoint: Words::of(without_extension(&last)),
            path: Words::of(request.url.path()),
            fields: fields.chain(headers).collect(),
            graphql: graphql::operations(request),
        }
    }

    /// What names the thing to do, such as `action=archive`.
    pub(in crate::gate) fn operations(&self) -> BTreeSet<String> {
        let named = self
            .fields
            .iter()
            .filter(|it| matches!(it.role, Role::Call | Role::Kind));
        let named = named.map(|it| format!("{}={}", without_positions(it.name), it.value));
        let graphql = match &self.graphql {
            Some(Operations::Mutations(names)) => {
                names.iter().map(|it| format!("mutation {it}")).collect()
            }
            // Whatever is not a variable tells which document it is.
            Some(Operations::Unknown) => {
                let keys = self.carried().filter(|it| {
                    !it.name.contains("variables") && !is_credential(it.name, it.value)
                });
                keys.map(|it| format!("{}={}", without_positions(it.name), it.value))
                    .collect()
            }
            Some(Operations::Reads) | None => Vec::new(),
        };
        named.chain(graphql).collect()
    }

    pub(in crate::gate) fn field_names(&self) -> BTreeSet<String> {
        self.carried()
            .map(|it| without_positions(it.name))
            .collect()
    }

    /// For each of the query's and the body's fields, in their order.
    pub(in crate::gate) fn technical_fields(&self) -> impl Iterator<Item = bool> {
        let own = self.fields.iter().filter(|it| !it.in_header);
        own.map(|it| it.role == Role::Technical)
    }

    /// The data of the query and the body.
    pub(super) fn carried(&self) -> impl Iterator<Item = &Field<'a>> {
        self.fields
            .iter()
            .filter(|it| it.role == Role::Data && !it.in_header)
    }

    /// The names of the functions that it calls.
    pub(super) fn calls(&self) -> Vec<Words> {
        let calls = self.fields.iter().filter(|it| it.role == Role::Call);
        calls.map(|it| Words::of(it.value)).collect()
    }

    /// The origin and the path, ids and all.
    pub(super) fn place(&self) -> &str {
        self.request.url[..Position::AfterPath].trim_end_matches('/')
    }

    /// A body that is not made of fields.
    pub(in crate::gate) fn opaque(&self) -> Option<&[u8]> {
        let Request { fields, body, .. } = self.request;
        (fields.is_none() && !body.is_empty()).then_some(body.as_slice())
    }

    /// Equal for requests that do the same thing, whatever they carry.
    pub(in crate::gate) fn purpose(&self) -> u64 {
        hash((&self.request.methods, &self.address, self.operations()))
    }

    /// Equal for a request and its repeat. `varies` names further fields that may differ.
    pub(super) fn identity(&self, varies: impl Fn(&str) -> bool) -> u64 {
        let fields = self
            .fields
            .iter()
            .filter(|it| it.role != Role::Technical && !varies(it.name));
        let fields = fields.filter(|it| !it.in_header || it.role == Role::Call);
        let fields: Vec<_> = fields.map(|it| (it.name, it.value)).collect();
        hash((&self.request.methods, self.place(), fields, self.opaque()))
    }
}

pub(super) fn hash(value: impl Hash) -> u64 {
    HASHER.hash_one(value)
}

/// A number, or something generated, and not a word with a version such as `v2` or `oauth2`.
pub(super) fn is_id(text: &str) -> bool {
    let stem = text.trim_end_matches(|it: char| it.is_ascii_digit());
    let digits = text.len() - stem.len();
    let versioned =
        !stem.is_empty() && digits <= 2 && stem.bytes().all(|it| it.is_ascii_alphabetic());
    let is_plain = |it: u8| it.is_ascii_alphanumeric() || b"-_.:+".contains(&it);

    text.bytes().any(|it| it.is_ascii_digit())
        && text.bytes().all(is_plain)
        && !versioned
        && !Words::of(text).may_change()
}

fn role_of(name: &str, value: &str, on_socket: bool, is_rpc: bool, now: SystemTime) -> Role {
    let own_name = name.rsplit(['.', '[']).next().unwrap_or(name);
    let is_shallow = name.trim_start_matches('[').matches(['.', '[']).count() <= 1;
    let words = Words::of(own_name);

    let is_name = |it: char| it.is_alphanumeric() || "_-.:/".contains(it);
    if is_shallow && (1..=80).contains(&value.len()) && value.chars().all(is_name) {
        // Some protocols give the event's name by its place in a list.
        let by_place = on_socket && ["[0]", "[3]", "message"].contains(&name);
        if CALL_KEYS.contains(&words.as_str()) || (by_place && !is_id(value) && value != "null") {
            return Role::Call;
        }
        if KIND_KEYS.contains(&words.as_str()) && !is_id(value) {
            return if on_socket { Role::Call } else { Role::Kind };
        }
    }

    let is_message_id = (is_rpc && without_positions(name).trim_start_matches("[].") == "id")
        || (on_socket && ["[0]", "[1]", "ref"].contains(&name) && is_id(value))
        || (on_socket && name == FRAME)
        || (["key", "uuid"].contains(&words.as_str())
            && is_shallow
            && value.len() == 36
            && is_id(value));
    // jQuery's and others' way to defeat a cache.
    let busts_cache = name == "_" || (value.is_empty() && is_now(name, now));

    if is_anti_forgery(name)
        || words.is_technical()
        || is_message_id
        || busts_cache
        || is_now(value, now)
    {
        Role::Technical
    } else {
        Role::Data
    }
}

/// In seconds or milliseconds since 1970, or by RFC 3339 in UTC.
fn is_now(text: &str, now: SystemTime) -> bool {
    let whole = text.split('.').next().unwrap_or_default();
    let time = match (whole.parse::<u64>(), whole.len()) {
        (Ok(seconds), 10) => UNIX_EPOCH + Duration::from_secs(seconds),
        (Ok(milliseconds), 13) => UNIX_EPOCH + Duration::from_millis(milliseconds),
        _ => match humantime::parse_rfc3339(text) {
            Ok(time) => time,
            Err(_) => return false,
        },
    };
    let apart = now
        .duration_since(time)
        .unwrap_or_else(|ahead| ahead.duration());
    apart <= CLOCK_SLACK
}

fn without_extension(segment: &str) -> &str {
    let parts = segment.rsplit_once('.');
    let is_extension =
        |it: &str| ["php", "json", "aspx", "ashx", "jsp", "do", "cgi", "html"].contains(&it);
    parts
        .filter(|(_, it)| is_extension(it))
        .map_or(segment, |(stem, _)| stem)
}

/// `items[3].id` is `items[].id`.
fn without_positions(name: &str) -> String {
    let mut parts = name.split('[');
    let mut plain = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let rest = part.trim_start_matches(|it: char| it.is_ascii_digit());
        plain.extend(["[", if rest.starts_with(']') { rest } else { part }]);
    }
    plain
}
