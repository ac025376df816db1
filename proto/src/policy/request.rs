//! How a rule matches a request.

use percent_encoding::percent_decode_str;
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
    /// It has a body that is not made of fields, such as XML.
    pub opaque: bool,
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
            let mut fields = self.fields.iter();
            self.unreadable
                || self.opaque
                || fields.any(|(key, value)| may_name(name, key) && may_equal(wanted, value))
        };

        method_matches(pattern, method)
            && url_may_match(&pattern.url, self.url)
            && pattern.fields.iter().all(field_matches)
    }

    /// As [`Self::matches`], however the address is spelt.
    pub(super) fn matches_any_spelling(&self, pattern: &RequestPattern, method: &str) -> bool {
        let anywhere = RequestPattern {
            url: String::new(),
            ..pattern.clone()
        };
        url_may_match(&pattern.url, self.url) && self.matches(&anywhere, method)
    }
}

/// Whether a server might read the field `key` as `name`: in another case, or as an item of a list.
pub(super) fn may_name(name: &str, key: &str) -> bool {
    let Some((start, rest)) = key.split_at_checked(name.len()) else {
        return false;
    };
    let is_index = |it: char| it.is_ascii_digit() || "[].".contains(it);
    start.eq_ignore_ascii_case(name)
        && (rest.is_empty() || (rest.starts_with(['[', '.']) && rest.chars().all(is_index)))
}

pub(super) fn may_equal(wanted: &str, value: &str) -> bool {
    glob(wanted, value) || glob(&wanted.to_lowercase(), &value.trim().to_lowercase())
}

/// Whether the address matches as it is, or as a lenient server would route it.
pub(super) fn url_may_match(pattern: &str, url: &Url) -> bool {
    if url_matches(pattern, url) {
        return true;
    }

    let decoded = percent_decode_str(url.path()).decode_utf8_lossy();
    let segments = decoded.split('/').filter(|it| !it.is_empty());
    let segments: Vec<_> = segments.flat_map(|it| it.split(';').next()).collect();
    let path = format!("/{}", segments.join("/")).to_lowercase();

    let pattern = pattern.to_lowercase();
    [format!("{path}/"), path].iter().any(|path| {
        let mut routed = url.clone();
        routed.set_path(path);
        url_matches(&pattern, &routed)
    })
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
