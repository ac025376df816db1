//! Webhooks, judged by a receiver that checks the signature by itself.

use std::sync::{Arc, Mutex};
use std::time::{Instant, SystemTime};

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, Uri};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use countersign_client::{Status, action};
use ring::hmac;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::ask_to_click;
use crate::harness::{CHECKOUT, Deployment, eventually};

const KEY: &[u8] = b"thirty-two bytes of a test's key";

#[derive(Clone)]
struct Delivery {
    path: String,
    headers: HeaderMap,
    body: String,
    time: Instant,
}

type Deliveries = Arc<Mutex<Vec<Delivery>>>;

/// `/flaky` fails twice, `/stuck` never answers, and any other path takes what it gets.
async fn receive(
    State(all): State<Deliveries>,
    uri: Uri,
    headers: HeaderMap,
    body: String,
) -> StatusCode {
    let earlier = to(&all, uri.path()).len();
    all.lock().unwrap().push(Delivery {
        path: uri.path().into(),
        headers,
        body,
        time: Instant::now(),
    });
    match uri.path() {
        "/flaky" if earlier < 2 => StatusCode::BAD_GATEWAY,
        "/stuck" => std::future::pending().await,
        _ => StatusCode::NO_CONTENT,
    }
}

fn to(all: &Deliveries, path: &str) -> Vec<Delivery> {
    all.lock()
        .unwrap()
        .iter()
        .filter(|delivery| delivery.path == path)
        .cloned()
        .collect()
}

async fn arrived(all: &Deliveries, path: &str, count: usize) -> Vec<Delivery> {
    eventually(&format!("{path} had {count}"), async || {
        Some(to(all, path)).filter(|some| some.len() >= count)
    })
    .await
}

impl Delivery {
    /// Its id and payload, if it is signed and fresh.
    fn verified(&self) -> (String, Value) {
        let [id, timestamp, signature] = ["webhook-id", "webhook-timestamp", "webhook-signature"]
            .map(|name| self.headers[name].to_str().unwrap());
        let signature = BASE64_STANDARD
            .decode(signature.strip_prefix("v1,").unwrap())
            .unwrap();
        let content = format!("{id}.{timestamp}.{}", self.body);
        hmac::verify(
            &hmac::Key::new(hmac::HMAC_SHA256, KEY),
            content.as_bytes(),
            &signature,
        )
        .unwrap();
        assert!(
            SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() - timestamp.parse::<u64>().unwrap()
                < 300
        );
        (id.to_owned(), serde_json::from_str(&self.body).unwrap())
    }
}

#[tokio::test]
async fn a_need_is_announced_signed_and_without_evidence_through_failures_and_a_restart() {
    let (all, listener) = (
        Deliveries::default(),
        tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap(),
    );
    let address = listener.local_addr().unwrap();
    let router = axum::Router::new()
        .fallback(receive)
        .with_state(Arc::clone(&all));
    let _receiver =
        AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, router).into_future()));
    let hooks = [
        ("stuck", ""),
        ("flaky", ""),
        ("help", "events = [\"session.help_requested\"]"),
        ("card", "card = true"),
        ("rival", "tenant = \"rival\""),
        ("other", "profiles = [\"other\"]"),
    ];
    let tables = hooks.map(|(path, keys)| {
        format!("[[webhooks]]\nurl = \"http://{address}/{path}\"\nsecret_env = \"HOOK_SECRET\"\n{keys}\n")
    });
    let secret = format!("whsec_{}", BASE64_STANDARD.encode(KEY));
    let mut world = Deployment::start_with(&tables.concat(), &[("HOOK_SECRET", &secret)]).await;
    let session = world.open(CHECKOUT).await;
    let note = action::fill(
        session.locate("textbox", "Note").await.unwrap(),
        "for your eyes only",
    );
    assert_eq!(session.act(note).await.unwrap().status(), Status::Succeeded);
    let pay = ask_to_click(&session, "Pay").await;

    let attempts = arrived(&all, "/flaky", 3).await;
    let (id, payload) = attempts[0].verified();
    assert!(
        attempts
            .iter()
            .all(|attempt| attempt.verified() == (id.clone(), payload.clone()))
    );
    assert!(
        (attempts[2].time - attempts[1].time).as_millis() >= 1500,
        "the pause did not grow"
    );
    let console = world.agent().await.targets().await.unwrap().console_url;
    let expected = json!({ "type": "action.approval_requested", "timestamp": payload["timestamp"], "data": {
        "tenant": "default", "profile": "default", "agent": "agent", "actor_id": "", "session_id": session.id(),
        "action_id": pay.action_id, "action": "click", "origin": world.site.origin,
        "expire_time": payload["data"]["expire_time"], "console_url": format!("{console}#/inbox/{}", pay.action_id),
    }});
    assert_eq!(payload, expected);
    let card = &arrived(&all, "/card", 1).await[0].verified().1["data"]["card"];
    assert_eq!(card["title"], "Click button \"Pay\"");
    assert!(card["text"].as_str().unwrap().contains("$10"), "{card}");
    assert!(!world.broker.log().contains("/flaky") && !world.broker.log().contains(&secret));

    world.restart_broker().await;
    assert_eq!(arrived(&all, "/flaky", 4).await[3].verified().0, id);

    session
        .request_help("The password is on the sticky note")
        .await
        .unwrap();
    let help = arrived(&all, "/help", 1).await;
    let (help_id, payload) = help[0].verified();
    assert_eq!(payload["type"], "session.help_requested");
    assert!(
        payload["data"]["console_url"]
            .as_str()
            .unwrap()
            .ends_with(&format!("#/sessions/{}", session.id()))
    );
    assert!(help_id != id && !help[0].body.contains("sticky"));
    assert_eq!(arrived(&all, "/flaky", 5).await[4].verified().0, help_id);
    assert_eq!(
        [
            to(&all, "/rival").len(),
            to(&all, "/other").len(),
            to(&all, "/help").len()
        ],
        [0, 0, 1]
    );

    let path = world.config.to_str().unwrap();
    let home = countersign_client::Home::at(world.work.join("other"));
    let without_secret = crate::harness::command(
        &home,
        &["broker", "--listen", "127.0.0.1:0", "--config", path],
    );
    crate::harness::run(without_secret, "")
        .await
        .failed_saying(&["HOOK_SECRET is not set"]);
}
