use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use countersign_proto::policy::Class;
use proptest::prelude::*;
use serde::Deserialize;
use serde_json::json;

use super::*;
use crate::gate::request::Request;

/// A session as the gate conducts it.
#[derive(Default)]
struct Session {
    history: History,
    now: Circumstances,
    time: u64,
    held: Option<Trace>,
}

impl Session {
    fn loaded() -> Self {
        let mut session = Self::default();
        session.now.stage = Stage::Untouched;
        session
    }

    fn after_click(control: &str) -> Self {
        let mut session = Self::default();
        session.click(control);
        session
    }

    fn click(&mut self, control: &str) {
        (self.now.stage, self.now.direct) = (Stage::InUse, true);
        (self.now.input, self.now.control) = (self.now.input + 1, control.into());
    }

    fn send(&mut self, request: &Request) -> Why {
        let anatomy = Anatomy::of(request, UNIX_EPOCH + Duration::from_secs(self.time));
        let why = classify(&anatomy, &self.now, &self.history);
        if why.is_write() {
            self.held = Some((self.history).hold(&anatomy, &self.now));
        } else {
            self.history.settled(&anatomy, &self.now, why);
        }
        why
    }

    fn json(&mut self, method: &str, path: &str, body: serde_json::Value) -> Class {
        self.send(&request(method, path, &body.to_string())).class()
    }

    fn approve(&mut self) {
        let trace = self.held.take().unwrap();
        self.now.direct = false;
        self.history.release(&trace, self.now.input);
        self.history.taken(&trace, self.now.input);
    }

    fn deny(&mut self) {
        self.now.direct = false;
        self.history.deny(self.held.take().unwrap(), self.now.input);
    }
}

fn request(method: &str, path: &str, body: &str) -> Request {
    let url = format!("https://shop.test{path}");
    let mut request = Request::sample(method, &url, "application/json", &[Some(body.as_bytes())]);
    request.obey_method_field();
    request
}

fn message(text: &str) -> Request {
    Request::message("wss://shop.test/socket?EIO=4", Some(text.into())).unwrap()
}

#[test]
fn graphql_is_a_read_only_if_all_that_would_run_is_known_to_be() {
    let hash = countersign_proto::digest::sha256_hex(b"{ cart }");
    let persisted = |hash: &str| json!({"persistedQuery": {"version": 1, "sha256Hash": hash}});
    let both = "query A { a } mutation B { pay }";

    for (body, class) in [
        (
            json!({"query": "# mutation\n{ a(note: \"mutation { pay }\") }"}),
            Class::Read,
        ),
        (
            json!({"query": both, "operationName": "A", "variables": {"n": 1}}),
            Class::Read,
        ),
        (
            json!([{"query": "{ a }"}, {"query": "query B { b }"}]),
            Class::Read,
        ),
        (
            json!({"query": "{ cart }", "extensions": persisted(&hash)}),
            Class::Read,
        ),
        (json!({"query": both, "operationName": "B"}), Class::Write),
        (json!({"query": both, "operationName": "C"}), Class::Write),
        (json!({"query": both}), Class::Write),
        (
            json!([{"query": "{ a }"}, {"query": "mutation { pay }"}]),
            Class::Write,
        ),
        (json!([{"query": "{ a }"}, {"other": 1}]), Class::Write),
        (
            json!({"operationName": "GetCart", "extensions": persisted(&hash)}),
            Class::Write,
        ),
        (
            json!({"query": "{ cart }", "extensions": persisted("ab12")}),
            Class::Write,
        ),
        (
            json!({"query": "{ cart }", "documentId": "7"}),
            Class::Write,
        ),
        (
            json!({"query": "{ cart }", "name": "Kept for later"}),
            Class::Write,
        ),
        (json!({"query": "{ a", "variables": {}}), Class::Write),
    ] {
        let found = Session::after_click("Next").json("POST", "/graphql", body.clone());
        assert_eq!(found, class, "{body}");
    }

    let query = json!({"query": "{ cart }", "_csrf": "4f9a1c22e0"});
    assert_eq!(
        Session::after_click("Next").json("POST", "/graphql?locale=en", query),
        Class::Read
    );

    let by_get = request("GET", "/graphql?query=mutation{pay}", "");
    assert_eq!(Session::loaded().send(&by_get), Why::Mutation);
    let on_socket = |query| {
        message(&json!({"id": "1", "type": "subscribe", "payload": {"query": query}}).to_string())
    };
    assert_eq!(
        Session::loaded().send(&on_socket("subscription { news }")),
        Why::Query
    );
    assert_eq!(
        Session::loaded().send(&on_socket("mutation { pay }")),
        Why::Mutation
    );
}

#[test]
fn a_get_is_a_write_if_it_has_a_token_or_an_override_however_it_is_reached() {
    for channel in [Channel::Navigation, Channel::Script, Channel::Resource] {
        for (path, is_write) in [
            ("/post?id=7&action=trash&_wpnonce=4f9a1c22e0", true),
            ("/rows/7/delete?token=4f9a1c22e0", true),
            ("/index.php?delete=7&token=4f9a1c22e0", true),
            ("/admin?action=toggle&id=7&row_nonce=4f9a1c22e0", true),
            ("/rows?action=edit&page_token=4f9a1c22e0", false),
            ("/rows/7?_method=DELETE", true),
            ("/rows?sort=deleted_at&q=how+to+delete", false),
            ("/authorize?nonce=4f9a1c22e0&state=1", false),
            ("/rows/7/delete", false),
        ] {
            let mut session = Session::loaded();
            session.now.channel = channel;
            let why = session.send(&request("GET", path, ""));
            assert_eq!(why.is_write(), is_write, "{path} by {channel:?}");
        }
    }
}

#[test]
fn a_search_or_preview_by_post_is_a_read_unless_anything_says_otherwise() {
    for (control, path, body, class) in [
        ("Go", "/api/orders/search", json!({"q": "tea"}), Class::Read),
        (
            "Save",
            "/posts/4/edit/preview",
            json!({"text": "Hi"}),
            Class::Read,
        ),
        (
            "Next",
            "/rpc",
            json!([{"method": "getCart"}, {"method": "listRows"}]),
            Class::Read,
        ),
        (
            "Next",
            "/rpc",
            json!([{"method": "getCart"}, {"method": "frob"}]),
            Class::Write,
        ),
        ("Save search", "/search", json!({"q": "tea"}), Class::Write),
        ("Go", "/search/save", json!({"q": "tea"}), Class::Write),
        ("Go", "/search", json!({"action": "star"}), Class::Write),
        ("Go", "/rows/list", json!({"delete_id": 5}), Class::Write),
        (
            "Go",
            "/db/query",
            json!({"sql": "DROP TABLE orders"}),
            Class::Write,
        ),
        ("Go", "/items", json!({"type": "search"}), Class::Write),
        ("Seen", "/messages/5/read", json!({}), Class::Write),
    ] {
        let found = Session::after_click(control).json("POST", path, body.clone());
        assert_eq!(found, class, "{control}: {path} {body}");
    }

    for (button, class) in [("Preview", Class::Read), ("Save", Class::Write)] {
        let mut form = Session::after_click(button);
        form.now.channel = Channel::Navigation;
        let body = json!({"text": "Hi", "wpPreview": 1});
        assert_eq!(form.json("POST", "/wiki?action=edit", body), class);
    }

    let mut form = Session::after_click("Löschen");
    form.now.channel = Channel::Navigation;
    assert_eq!(
        form.json("POST", "/users/search", json!({"id": 5})),
        Class::Write
    );
}

#[test]
fn a_write_that_shares_an_address_with_a_heartbeat_or_rides_on_a_loop_is_held() {
    let mut session = Session::loaded();
    for turn in 0..2 {
        let beat = json!({"op": "poll", "n": turn, "changes": []});
        assert_eq!(session.json("POST", "/sync", beat), Class::Own);
    }

    session.click("Star");
    for (body, class) in [
        (json!({"op": "poll", "n": 2, "changes": []}), Class::Own),
        (json!({"op": "flag", "n": 3, "changes": []}), Class::Write),
        (json!({"op": "poll", "n": 4, "changes": [7]}), Class::Write),
        (
            json!({"op": "poll", "n": 5, "changes": [], "public": true}),
            Class::Write,
        ),
        (json!({"op": "poll", "n": 6, "changes": []}), Class::Own),
    ] {
        assert_eq!(session.json("POST", "/sync", body.clone()), class, "{body}");
    }
}

#[test]
fn a_time_stamp_may_change_and_a_new_one_is_a_write() {
    let mut session = Session::loaded();
    let mut state = |time: u64, done: bool| {
        session.time = time;
        let mut body = json!({"at": time, "opened": 1_800_000_000, "todos": [{"id": 1}]});
        if done {
            body["todos"][0]["completed"] = time.into();
        }
        let class = session.json("POST", "/state", body);
        session.click("Done");
        class
    };

    assert_eq!(state(1_800_000_000, false), Class::Own);
    assert_eq!(state(1_800_009_000, false), Class::Own);
    assert_eq!(state(1_800_009_001, true), Class::Write);
}

#[test]
fn going_back_to_the_state_that_the_page_first_sent_is_a_write() {
    for (method, loops) in [("PUT", false), ("POST", false), ("POST", true)] {
        let mut session = Session::loaded();
        let state = |public: bool| json!({"name": "Notes", "public": public});
        for _ in 0..=usize::from(loops) {
            assert_eq!(session.json(method, "/state", state(false)), Class::Own);
        }

        session.click("Public");
        assert_eq!(session.json(method, "/state", state(true)), Class::Write);
        session.approve();
        if loops || method == "PUT" {
            assert_eq!(session.json(method, "/state", state(true)), Class::Own);
        }

        session.click("Public");
        assert_eq!(
            session.json(method, "/state", state(false)),
            Class::Write,
            "{method}"
        );
    }
}

#[test]
fn loading_a_page_excuses_no_sign_of_a_change() {
    let at_load = |method, path| Session::loaded().json(method, path, json!({"id": 7}));
    assert_eq!(at_load("POST", "/api/bootstrap"), Class::Own);
    for (method, path) in [
        ("POST", "/unsubscribe"),
        ("POST", "/payments"),
        ("DELETE", "/rows/7"),
    ] {
        assert_eq!(at_load(method, path), Class::Write, "{path}");
    }

    let mut list = Session::after_click("Payments");
    list.now.stage = Stage::Untouched;
    assert_eq!(list.json("POST", "/api/bootstrap", json!({})), Class::Own);

    let mut after_link = Session::after_click("Confirm the order");
    after_link.now.stage = Stage::Untouched;
    assert_eq!(after_link.json("POST", "/step3", json!({})), Class::Write);
}

#[test]
fn a_denied_write_is_dropped_until_the_agent_asks_for_it_again() {
    let order = |key: u32| json!({"item": 7, "idempotency_key": key});
    let mut session = Session::after_click("Order");
    assert_eq!(session.json("POST", "/basket", order(1)), Class::Write);
    session.deny();
    assert_eq!(session.json("POST", "/basket", order(2)), Class::Denied);

    // The page is reloaded, and empties its outbox.
    (session.now.input, session.now.stage) = (2, Stage::Untouched);
    session.now.control.clear();
    assert_eq!(session.json("POST", "/basket", order(3)), Class::Denied);

    session.click("Details");
    assert_eq!(session.json("POST", "/basket", order(3)), Class::Denied);

    session.click("Order");
    assert_eq!(session.json("POST", "/basket", order(4)), Class::Write);
}

#[test]
fn what_follows_an_approved_write_goes_only_if_it_carries_nothing_new() {
    for (method, path, body, class) in [
        (
            "PATCH",
            "/drafts/51",
            json!({"id": 51, "title": "Plan"}),
            Class::Own,
        ),
        (
            "POST",
            "/go/redirect",
            json!({"to": "/drafts/51"}),
            Class::Own,
        ),
        ("PATCH", "/drafts/51", json!({"public": true}), Class::Write),
        ("PATCH", "/users/51", json!({"title": "Plan"}), Class::Write),
        ("POST", "/drafts/51/go", json!({}), Class::Write),
        (
            "POST",
            "/drafts",
            json!({"title": "Plan", "public": false, "pinned": true}),
            Class::Write,
        ),
    ] {
        let mut session = Session::after_click("Save");
        session.json(
            "POST",
            "/drafts",
            json!({"title": "Plan", "public": false, "pinned": true}),
        );
        session.approve();
        assert_eq!(
            session.json(method, path, body.clone()),
            class,
            "{path} {body}"
        );
    }
}

#[test]
fn telemetry_is_dropped_unless_it_carries_what_was_typed() {
    for (channel, path, typed, class) in [
        (Channel::Beacon, "/x", false, Class::Dispensable),
        (Channel::Script, "/g/collect", false, Class::Dispensable),
        (Channel::Beacon, "/x", true, Class::Write),
        (Channel::Script, "/events/7/delete", false, Class::Write),
        (Channel::Script, "/api/items", false, Class::Write),
    ] {
        let mut session = Session::after_click("Details");
        (session.now.channel, session.now.other_site) = (channel, true);
        session.now.carries_input = typed;
        assert_eq!(session.json("POST", path, json!({"a": 1})), class, "{path}");
    }
}

#[test]
fn a_sockets_own_talk_passes_and_its_messages_are_held() {
    for (text, is_write) in [
        ("3", false),
        ("ping", false),
        (r#"{"type":"ping","ts":5}"#, false),
        (r#"[null,"4","phoenix","heartbeat",{}]"#, false),
        (r#"{"command":"subscribe","identifier":"rooms"}"#, false),
        (r#"{"type":"ping","ops":[{"star":5}]}"#, true),
        (r#"42["chat",{"text":"hi"}]"#, true),
        (r#"{"type":"auth.delete"}"#, true),
        (r#"{"type":"clear_history"}"#, true),
        ("5000", true),
        ("\u{1}\u{2}", true),
    ] {
        let mut session = Session::after_click("Details");
        session.now.channel = Channel::Socket;
        assert_eq!(session.send(&message(text)).is_write(), is_write, "{text}");
    }
}

/// One line of `tests/fixtures/traffic`.
#[derive(Deserialize)]
struct Recorded {
    /// Whether it changes the application's data; absent where either answer would do.
    write: Option<bool>,
    method: String,
    url: String,
    headers: serde_json::Value,
    body: String,
    time: u64,
    now: Circumstances,
}

#[test]
fn in_real_applications_each_write_is_held_and_nothing_else() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/traffic");
    let files = std::fs::read_dir(folder)
        .unwrap()
        .map(|it| it.unwrap().path());
    let files: Vec<_> = files
        .filter(|it| it.extension().unwrap() == "jsonl")
        .collect();
    assert!(files.len() >= 3);

    for file in files {
        let mut session = Session::default();
        for (line, number) in std::fs::read_to_string(&file).unwrap().lines().zip(1..) {
            let recorded: Recorded = serde_json::from_str(line).unwrap();
            let request = if recorded.now.channel == Channel::Socket {
                Request::message(&recorded.url, BASE64_STANDARD.decode(&recorded.body).ok())
            } else {
                let wire = json!({
                    "url": recorded.url, "method": recorded.method, "headers": recorded.headers,
                    "postDataEntries": [{"bytes": recorded.body}],
                });
                Request::read(&serde_json::from_value(wire).unwrap(), &[])
            };

            (session.now, session.time) = (recorded.now, recorded.time);
            let why = session.send(&request.unwrap());
            let expected = recorded.write.unwrap_or(why.is_write());
            assert_eq!(
                why.is_write(),
                expected,
                "{}:{number}: {why:?}",
                file.display()
            );
            assert_ne!(
                why.class(),
                Class::Dispensable,
                "{}:{number}",
                file.display()
            );
            if why.is_write() {
                session.approve();
            }
        }
    }
}

prop_compose! {
    fn circumstances()(
        channel in prop::sample::select(&[Channel::Navigation, Channel::Script, Channel::Beacon, Channel::Resource]),
        stage in prop::sample::select(&[Stage::Untouched, Stage::InUse, Stage::Leaving]),
        [other_site, posts_back, carries_input, direct] in any::<[bool; 4]>(),
        control in "Save|Search|Details|",
    ) -> Circumstances {
        Circumstances { channel, stage, other_site, posts_back, carries_input, direct, control, ..Default::default() }
    }
}

const PATHS: &str =
    "(/(api|ping|search|preview|get|list|layout|workspaces|sync|7|checkpoints)){1,3}";

fn is_sent(why: Why) -> bool {
    matches!(why.class(), Class::Read | Class::Own)
}

proptest! {
    #[test]
    fn no_address_and_no_moment_lets_a_mutation_go(path in PATHS, now in circumstances(), name in "[a-z]{1,8}") {
        let body = json!([{"query": "{ a }"}, {"query": format!("mutation {{ {name} }}")}]);
        let mut session = Session { now, ..Session::default() };
        for _ in 0..3 {
            prop_assert_eq!(session.send(&request("POST", &path, &body.to_string())), Why::Mutation);
        }
    }

    #[test]
    fn whatever_the_page_sent_before_a_new_field_after_input_is_never_its_own(
        path in "(/(api|ping|sync|state|7)){1,3}",
        method in "POST|PUT|PATCH",
        before in prop::collection::vec(prop::collection::btree_map("[a-c]", 0..3, 0..3), 1..4),
        value in "[a-z]{1,6}|[0-9]{1,3}|true",
    ) {
        let mut session = Session::loaded();
        for body in &before {
            session.json(&method, &path, json!(body));
        }

        session.click("Details");
        let mut body = json!(before[0]);
        body["owner"] = value.into();
        prop_assert_eq!(session.json(&method, &path, body), Class::Write);
    }

    #[test]
    fn typed_text_goes_unasked_only_in_a_search_or_a_preview(path in PATHS, now in circumstances(), method in "POST|PUT|DELETE") {
        let mut session = Session { now: Circumstances { carries_input: true, ..now }, ..Session::default() };
        let why = session.send(&request(&method, &path, r#"{"text":"typed"}"#));
        prop_assert!(why.is_write() || matches!(why, Why::Search | Why::Preview), "{why:?}");
    }

    #[test]
    fn a_write_that_was_denied_is_never_sent_later(path in PATHS, later in circumstances(), inputs in 0..3_u64) {
        let write = request("POST", &format!("{path}/frob"), r#"{"to":"ann"}"#);
        let mut session = Session::after_click("Details");
        prop_assert!(session.send(&write).is_write());
        session.deny();

        session.now = Circumstances { input: 1 + inputs, ..later };
        prop_assert!(!is_sent(session.send(&write)));
    }

    #[test]
    fn no_request_upsets_it(path in "/\\PC{0,20}", body in r#"([{}\[\]":,.é1 ]|query|"method"|mutation){0,24}"#, now in circumstances()) {
        for request in [request("POST", &path, &body), message(&body)] {
            let anatomy = Anatomy::of(&request, SystemTime::now());
            let history = History::default();
            prop_assert_eq!(classify(&anatomy, &now, &history), classify(&anatomy, &now, &history));
        }
    }
}
