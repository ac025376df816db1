//! The words by which addresses, operations, fields and controls say what they are for.
//!
//! They are the general vocabulary of web programming, and never a product's. A word that lets a
//! request go must mean nothing else in ordinary use: `poll`, `status` and `read` are absent,
//! because a vote, a change of status and "mark as read" are writes.

use crate::secrets::names::words_of;

/// A name, split into its words in lower case: `getUserList` is "get user list".
#[derive(Clone, Default, PartialEq)]
pub(super) struct Words(String);

/// Verbs that change something, wherever in a name they stand.
const COMMITTING: &str = "accept activate approve archive assign ban buy cancel charge checkout \
    confirm create deactivate decline delete deploy destroy disable discard donate enable erase execute \
    insert invite logout merge overwrite pay paid publish purchase purge refund reject remove rename reset \
    restore revert revoke save send sent signout signup submit trash unlink unpublish update upload \
    upsert withdraw write";
/// These are nouns as often, so they count only as a name's first word.
const COMMITTING_FIRST: &str = "bid block book close comment follow like lock order place post \
    release reply run share star subscribe transfer unsubscribe vote";
/// A POST to such a collection makes one.
const MONEY: &str = "bookings charges orders payment payments payouts purchases refunds transfers";
/// These may change something, and are enough to doubt a name that also says it reads.
const CHANGING: &str = "add apply change clear complete copy edit import index mark modify move \
    new put rebuild register reindex replace set start stop store sync toggle";

const STATEMENTS: &str = "alter create delete drop grant insert merge replace truncate update";

const PREVIEW: &str = "preview validate markdown markup spellcheck";
const SEARCH: &str = "search msearch autocomplete typeahead suggest suggestions lookup";
const FETCH_FIRST: &str = "get list find fetch load count query describe retrieve";
const FETCH_LAST: &str = "get list find fetch load count query info";
/// On a button, these say that a form only shows something.
const SHOWING: &str = "search find filter go preview";

const HEARTBEAT: &str = "heartbeat keepalive alive ping pong presence typing";
const FAREWELL: &str = "release leave unlock end exit";
const SOCKET_SET_UP: &str = "subscribe unsubscribe sub unsub hello connect init auth \
    authenticate ack handshake info history";
const TELEMETRY: &str = "analytics telemetry rum beacon pageview pageviews vitals";
/// On the page's own site these may be its business, as in "collect a payment".
const TELEMETRY_ELSEWHERE: &str = "collect track tracking metrics event events log logs \
    envelope traces stats pixel impression";
const LAYOUT: &str = "layout layouts";
/// What a page does after a write, to tidy up or to move on.
const BOOKKEEPING: &str = "checkpoint checkpoints redirect ack";

const TECHNICAL_FIELDS: &str = "seq sequence nonce timestamp ts rand random cachebuster \
    idempotency correlation traceparent tick since attempt attempts retry retries";
const TECHNICAL_IDS: &str = "request req msg trace span call mutation";
const PRESENCE_FIELDS: &str = "idle active activity visible visibility hidden focus focused \
    editing typing online away revision elapsed duration interval uptime cursor screen \
    n count counter beat t time now page url path route session client tab";
const VIEW_FIELDS: &str = "layout scroll sidebar collapsed expanded pane panes splitter viewport";

impl Words {
    pub(super) fn of(name: &str) -> Self {
        // What a name is for shows in its start, and a page chooses its length.
        Self(words_of(&name[..name.floor_char_boundary(200)]))
    }

    pub(super) fn as_str(&self) -> &str {
        &self.0
    }

    pub(super) fn commits(&self) -> bool {
        self.all().any(|word| is_form_of(COMMITTING, word))
            || self
                .first()
                .is_some_and(|it| is_form_of(COMMITTING_FIRST, it))
            || listed(MONEY, &self.0)
    }

    /// For a control. A noun or a past tense, as in "Payments" or "Sent", names a place to go.
    pub(super) fn promises_change(&self) -> bool {
        let is_verb = |word: &str| listed(COMMITTING, word) && !matches!(word, "paid" | "sent");
        self.all().any(is_verb) || self.first().is_some_and(|it| listed(COMMITTING_FIRST, it))
    }

    /// For a field's name. It may hold an anti-forgery token, or any other kind.
    pub(super) fn may_name_token(&self) -> bool {
        let is_for_reading = self.has("page next continuation sync access id");
        let last = self.all().last().unwrap_or_default();
        listed("nonce token tok security", last) && !is_for_reading
    }

    /// For a field's name, such as `delete_ids`. A past tense, as in `deleted`, is a filter.
    pub(super) fn commands(&self) -> bool {
        self.first()
            .is_some_and(|word| listed(COMMITTING, word) && word != "paid" && word != "sent")
    }

    /// For a value: it starts like a statement of a query language that changes data.
    pub(super) fn is_statement(&self) -> bool {
        self.0.contains(' ') && self.first().is_some_and(|word| listed(STATEMENTS, word))
    }

    pub(super) fn may_change(&self) -> bool {
        self.commits() || self.has(CHANGING)
    }

    /// It shows or checks what was typed, and keeps none of it.
    pub(super) fn previews(&self) -> bool {
        self.begins_or_ends(PREVIEW, PREVIEW) && !self.may_change()
    }

    pub(super) fn searches(&self) -> bool {
        self.has(SEARCH) && !self.may_change()
    }

    pub(super) fn fetches(&self) -> bool {
        let reads_something = self.0.starts_with("read ");
        (reads_something || self.begins_or_ends(FETCH_FIRST, FETCH_LAST)) && !self.may_change()
    }

    pub(super) fn only_shows(&self) -> bool {
        self.first().is_some_and(|word| listed(SHOWING, word)) && !self.may_change()
    }

    pub(super) fn is_heartbeat(&self) -> bool {
        self.has(HEARTBEAT)
    }

    pub(super) fn is_about_presence(&self) -> bool {
        self.has("editing presence typing")
    }

    pub(super) fn is_farewell(&self) -> bool {
        listed(FAREWELL, &self.0)
    }

    pub(super) fn sets_up_socket(&self) -> bool {
        self.has(SOCKET_SET_UP)
            && !self.has(CHANGING)
            && !self.all().any(|word| is_form_of(COMMITTING, word))
    }

    pub(super) fn is_telemetry(&self, on_another_site: bool) -> bool {
        self.has(TELEMETRY) || (on_another_site && self.has(TELEMETRY_ELSEWHERE))
    }

    pub(super) fn is_layout(&self) -> bool {
        self.has(LAYOUT)
    }

    /// Users name and share workspaces too, so this needs a layout beside it.
    pub(super) fn is_workspace(&self) -> bool {
        self.has("workspace workspaces")
    }

    pub(super) fn is_bookkeeping(&self) -> bool {
        self.all().last().is_some_and(|it| listed(BOOKKEEPING, it)) && !self.may_change()
    }

    pub(super) fn may_be_changing(&self) -> bool {
        self.has(CHANGING)
    }

    /// For a field's own name: it tells one message from the next, and says nothing else.
    pub(super) fn is_technical(&self) -> bool {
        let id_of = self
            .0
            .strip_suffix(" id")
            .and_then(|it| it.rsplit(' ').next());
        self.has(TECHNICAL_FIELDS) || id_of.is_some_and(|owner| listed(TECHNICAL_IDS, owner))
    }

    pub(super) fn is_presence(&self) -> bool {
        self.has(PRESENCE_FIELDS)
    }

    pub(super) fn is_view_state(&self) -> bool {
        self.has(VIEW_FIELDS)
    }

    fn all(&self) -> impl Iterator<Item = &str> {
        self.0.split_whitespace()
    }

    fn first(&self) -> Option<&str> {
        self.all().next()
    }

    fn has(&self, list: &str) -> bool {
        self.all().any(|word| listed(list, word))
    }

    fn begins_or_ends(&self, first: &str, last: &str) -> bool {
        self.first().is_some_and(|word| listed(first, word))
            || self.all().last().is_some_and(|word| listed(last, word))
    }
}

fn listed(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|listed| listed == word)
}

/// The verb or its past tense. A long one also counts before a noun with no break, as in
/// "deleteuser".
fn is_form_of(verbs: &str, word: &str) -> bool {
    verbs
        .split_whitespace()
        .any(|verb| match word.strip_prefix(verb) {
            Some("" | "d" | "ed") => true,
            Some(rest) => verb.len() >= 6 && rest.len() >= 4 && !rest.starts_with("ation"),
            None => false,
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_reads_and_also_changes_is_no_read() {
        let reads = |name| {
            let words = Words::of(name);
            words.previews() || words.searches() || words.fetches()
        };
        for name in [
            "getOrders",
            "web_search_read",
            "documents.list",
            "preview",
            "list-posts",
        ] {
            assert!(reads(name), "{name}");
        }
        for name in [
            "get_or_create",
            "findAndDelete",
            "saved-search",
            "search_replace",
            "read",
            "markRead",
            "set_preview",
            "deleteuser.list",
        ] {
            assert!(!reads(name), "{name}");
        }
    }
}
