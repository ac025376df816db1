//! How a rule matches a request.

use url::{Position, Url};
use wildmatch::WildMatchPattern;

use crate::v1::RequestPattern;

/// A request that the browser is about to send.
pub struct Request<'a> {
    /// All that the server may take for its method.
    pub methods: &'a [String],
    pub url: &'a Url,
    /// The query's parameters, then the body's fields.
    pub fields: &'a [&'a (String, String)],
    /// Part of the body is not known.
    pub unreadable: bool,
    pub source: Source,
    /// What the host's classifier takes it for. Without one, its method tells.
    pub class: Option<Class>,
    /// It asks for the document of a tab or popup, and not of a frame within one.
    pub opens_page: bool,
}

/// What stands for the method of a message on a WebSocket.
pub const SOCKET_METHOD: &str = "WEBSOCKET";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Read,
    /// A heartbeat, poll or layout save.
    Own,
    /// Telemetry, or anything else that is not worth a person's time and that a page does without.
    Dispensable,
    /// The page sends again what a person has denied.
    Denied,
    Write,
}

/// Whose doing a request is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// One who has taken the browser over.
    Person,
    ApprovedAction,
    /// Any other action caused it, or it carries what the agent typed.
    Agent,
    Page,
}

impl Request<'_> {
    pub(super) fn is_write(&self) -> bool {
        self.methods.iter().any(|method| changes_state(method))
            || self.class.is_some_and(|class| class != Class::Read)
    }

    pub(super) fn matches(&self, pattern: &RequestPattern, method: &str) -> bool {
        // A repeated field must match each time: the server may read either.
        let field_matches = |(name, wanted): (&String, &String)| {
            let mut values = self.fields.iter().filter(|(key, _)| key == name).peekable();
            !self.unreadable && values.peek().is_some() && values.all(|(_, it)| glob(wanted, it))
        };

        method_matches(pattern, method)
            && url_matches(&pattern.url, self.url)
            && pattern.fields.iter().all(field_matches)
    }

    /// Whether the server might read it in a way that matches, which is enough to hold it back.
    pub(super) fn may_match(&self, pattern: &RequestPattern, method: &str) -> bool {
        let field_matches = |(name, wanted): (&String, &String)| {
            let mut values = self.fields.iter().filter(|(key, _)| key == name);
            self.unreadable || values.any(|(_, it)| glob(wanted, it))
        };

        method_matches(pattern, method)
            && url_matches(&pattern.url, self.url)
            && pattern.fields.iter().all(field_matches)
    }
}

pub(super) fn method_matches(pattern: &RequestPattern, method: &str) -> bool {
    pattern.method.is_empty() || glob(&pattern.method.to_ascii_uppercase(), method)
}

pub fn changes_state(method: &str) -> bool {
    let safe = ["GET", "HEAD", "OPTIONS"];
    !safe
        .iter()
        .any(|safe| method.trim().eq_ignore_ascii_case(safe))
}

/// The query counts only if the pattern has one. A `*` in the pattern's host never reaches into the
/// path.
pub(super) fn url_matches(pattern: &str, url: &Url) -> bool {
    let end = if pattern.contains('?') {
        Position::AfterQuery
    } else {
        Position::AfterPath
    };
    let Some((scheme, rest)) = pattern.split_once("://") else {
        let start = if pattern.starts_with('/') {
            Position::BeforePath
        } else {
            Position::BeforeScheme
        };
        return pattern.is_empty() || glob(pattern, &url[start..end]);
    };
    let (host, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let host_matches = |actual: &str| glob(&host.to_ascii_lowercase(), actual);
    let with_port = format!(
        "{}:{}",
        url.host_str().unwrap_or_default(),
        url.port_or_known_default().unwrap_or(0)
    );
    glob(&scheme.to_ascii_lowercase(), url.scheme())
        && (host_matches(&url[Position::BeforeHost..Position::AfterPort])
            || host_matches(&with_port))
        && (path.is_empty() || glob(path, &url[Position::BeforePath..end]))
}

pub(super) fn glob(pattern: &str, text: &str) -> bool {
    WildMatchPattern::<'*', '\0'>::new(pattern).matches(text)
}
