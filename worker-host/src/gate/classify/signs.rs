//! What a request's address, operation and fields say about it.

use super::shape::{Anatomy, Role, is_id};
use super::words::Words;
use super::{Channel, Circumstances, ControlKind, Stage, Why};
use crate::secrets::names::is_anti_forgery;

/// A token is unguessable, so it is no shorter.
const TOKEN_BYTES: usize = 6;
/// JSON-RPC servers that take one method, and name the real one among its parameters.
const ENVELOPE_CALL: &str = "call";

impl Anatomy<'_> {
    /// A site asks for an anti-forgery token only where a request changes something.
    pub(super) fn has_token(&self, now: &Circumstances) -> bool {
        // Sign-in protocols and signed links have a `nonce` or a `token` too, and name no action.
        let names_action = || {
            let by_control = now.direct && now.means_to_write() && now.channel != Channel::Resource;
            by_control || self.commits() || self.hints_at_change()
        };
        let is_token = |name: &str| {
            is_anti_forgery(name) || (Words::of(name).may_name_token() && names_action())
        };

        let mut query = self.request.query.iter();
        query.any(|(name, value)| value.len() >= TOKEN_BYTES && is_token(name))
    }

    /// Too weak a sign by itself, and enough beside a token.
    pub(super) fn hints_at_change(&self) -> bool {
        self.calls().iter().any(Words::may_change)
            || self.carried().any(|field| Words::of(field.name).commands())
    }

    /// It says itself that it changes something.
    pub(super) fn commits(&self) -> bool {
        let is_subscription = |words: &Words| self.request.is_message() && words.sets_up_socket();
        let named = self
            .fields
            .iter()
            .filter(|it| matches!(it.role, Role::Call | Role::Kind));
        let mut names = named.map(|field| Words::of(field.value));

        self.request.methods.iter().any(|method| method == "DELETE")
            || self.request.has_file
            || (self.endpoint.commits() && !self.request.is_message())
            || names.any(|words| words.commits() && !is_subscription(&words))
    }

    /// By the one method that is used for reads as well as writes, or one that is for reads.
    pub(super) fn may_be_read(&self) -> bool {
        let request = self.request;
        request.methods == ["POST"] || request.is_safe() || request.is_message()
    }

    /// A preview, a search or a call for data. `is_known` says that the page also sends such
    /// requests by itself.
    pub(super) fn reads(
        &self,
        now: &Circumstances,
        expects_write: bool,
        is_known: bool,
    ) -> Option<Why> {
        let mut names = self.calls();
        names.retain(|name| name.as_str() != ENVELOPE_CALL);
        if names.is_empty() && !self.request.is_message() {
            names.push(self.endpoint.clone());
        } else if self.endpoint.commits() {
            return None;
        }
        let all = |test: fn(&Words) -> bool| !names.is_empty() && names.iter().all(test);

        // Any button of a form may post to the address of a list or a search, so the button must
        // agree.
        let is_form = now.channel == Channel::Navigation || now.posts_back;
        let control_agrees =
            now.control_kind == ControlKind::Search || Words::of(&now.control).only_shows();
        let discards = self.request.methods == ["DELETE"] && self.carried().next().is_none();
        if self.graphql.is_some() || self.request.has_file || (is_form && !control_agrees) {
            return None;
        }

        // A form's button sends its own name, which is how the site tells it from "Save".
        let is_preview_button = now.channel == Channel::Navigation
            && Words::of(&now.control).previews()
            && self.carried().any(|field| Words::of(field.name).previews());

        if (all(Words::previews) || is_preview_button)
            && (self.may_be_read() || (discards && !expects_write))
        {
            return Some(Why::Preview);
        }
        let field_commits = self.carried().any(|field| {
            let words = Words::of(field.name);
            words.commands() && !matches!(field.value, "" | "0" | "false" | "null" | "[]")
        });
        let is_doubted = expects_write && now.stage != Stage::Untouched;
        if !self.may_be_read() || is_doubted || field_commits {
            return None;
        }

        let has_statement = self
            .carried()
            .any(|field| Words::of(field.value).is_statement());
        let is_live_search =
            now.carries_query && !now.carries_input && !self.commits() && !is_known;
        if all(Words::searches) || is_live_search {
            Some(Why::Search)
        } else if all(|it| it.searches() || it.fetches()) && !now.carries_input && !has_statement {
            Some(Why::Fetch)
        } else {
            None
        }
    }

    pub(super) fn names_telemetry(&self, on_another_site: bool) -> bool {
        let host = Words::of(self.request.url.host_str().unwrap_or_default());
        if on_another_site {
            let is_named = |vaguely| self.path.is_telemetry(vaguely) || host.is_telemetry(vaguely);
            // An API has events and logs too, and asks who is calling.
            return is_named(false) || (is_named(true) && self.is_anonymous_post());
        }
        // A site's settings for analytics are no telemetry.
        let is_sink = self.path.is_telemetry(false) && self.endpoint.is_telemetry(true);
        is_sink && !self.endpoint.may_change()
    }

    pub(super) fn names_heartbeat(&self) -> bool {
        let calls = self.calls();
        // Socket.IO's ping, pong and upgrade are bare digits.
        let is_engine = self
            .request
            .url
            .query_pairs()
            .any(|(name, _)| name == "EIO");
        let is_engine_ping =
            is_engine && matches!(&*self.request.body, b"2" | b"3" | b"5" | b"2probe");

        match calls[..] {
            [] => is_engine_ping || (self.path.is_heartbeat() && !self.request.is_message()),
            _ => calls.iter().all(Words::is_heartbeat),
        }
    }

    /// It has no list, and no value but numbers, ids and the state of the user's attention.
    pub(super) fn is_bare(&self) -> bool {
        let is_plain = |name: &str, value: &str| {
            let is_empty = matches!(value, "" | "null" | "{}" | "[]");
            let is_place = name.starts_with('[') && name.ends_with(']') && name.len() == 3;
            is_empty
                || is_place
                || (!name.contains('[') && (is_id(value) || Words::of(name).is_presence()))
        };
        self.opaque().is_none_or(|body| body.len() <= 6)
            && self.carried().all(|it| is_plain(it.name, it.value))
    }

    /// It tells the site that the user is no longer there, as by `POST /editing/release`.
    pub(super) fn ends_presence(&self) -> bool {
        let is_about_presence = self.path.is_about_presence();
        is_about_presence && self.endpoint.is_farewell() && self.may_be_read() && self.is_bare()
    }

    pub(super) fn names_layout(&self) -> bool {
        let has_layout = || {
            self.carried()
                .any(|field| Words::of(field.name).is_layout())
        };
        self.path.is_workspace() && has_layout()
    }

    pub(super) fn sets_up_socket(&self) -> bool {
        let calls = self.calls();
        let is_harmless = |call: &Words| call.sets_up_socket() || !call.may_change();
        calls.iter().any(Words::sets_up_socket) && calls.iter().all(is_harmless)
    }

    /// It names a chore, and carries no more than an address to go on to.
    pub(super) fn is_bookkeeping(&self) -> bool {
        let is_address = |value: &str| value.starts_with('/') || value.starts_with("http");
        self.request.methods == ["POST"]
            && self.endpoint.is_bookkeeping()
            && self.calls().is_empty()
            && self.opaque().is_none()
            && self.carried().all(|field| is_address(field.value))
    }

    /// It acts for no account, since it has no credentials.
    pub(super) fn is_anonymous_post(&self) -> bool {
        let identifies = |name: &str| {
            ["cookie", "auth", "key", "token"]
                .iter()
                .any(|it| name.contains(it))
        };
        self.request.methods == ["POST"] && !self.request.headers.iter().any(|it| identifies(&it.0))
    }
}
