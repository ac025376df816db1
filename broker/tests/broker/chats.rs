//! The ntfy and Slack formats, against stand-ins that take a message where those services do.

use std::sync::Arc;

use axum::extract::State;
use axum::http::Uri;
use axum::{Json, Router, routing::post};
use countersign_broker::{Broker, Config};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use crate::rig::{Rig, until};
use crate::writes::request;

type Inbox = Arc<Mutex<Vec<(String, Value)>>>;

async fn take(State(inbox): State<Inbox>, uri: Uri, Json(body): Json<Value>) {
    inbox.lock().push((uri.to_string(), body));
}

#[tokio::test]
async fn a_chat_gets_the_cards_link_and_a_pages_words_only_as_text_and_on_request() {
    let (inbox, listener) = (
        Inbox::default(),
        tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap(),
    );
    let address = listener.local_addr().unwrap();
    let router = Router::new()
        .route("/", post(take))
        .route("/services/T/B/X", post(take));
    let serving = axum::serve(listener, router.with_state(Arc::clone(&inbox)));
    let _services = AbortOnDropHandle::new(tokio::spawn(serving.into_future()));

    let (rig, agent) = Rig::writing(&format!(
        "[[webhooks]]\nurl = \"http://{address}/my-topic?auth=token\"\nformat = \"ntfy\"\n\
         [[webhooks]]\nurl = \"http://{address}/services/T/B/X\"\nformat = \"slack\"\ncard = true"
    ))
    .await;
    let card = rig
        .write(
            &agent,
            request("POST", "/order", &[("note", "<!channel> *now*")]),
        )
        .await;
    until("both have a message", async || inbox.lock().len() == 2).await;

    let mut messages = inbox.lock().clone();
    messages.sort_by(|a, b| a.0.cmp(&b.0));
    let [(ntfy_address, ntfy), (_, slack)] = &messages[..] else {
        unreachable!()
    };
    let console = rig.broker.as_ref().unwrap().console_url().unwrap();
    let link = format!("{console}#/inbox/{}", card.action_id);

    assert_eq!(
        (&**ntfy_address, &ntfy["topic"], &ntfy["click"]),
        ("/?auth=token", &json!("my-topic"), &json!(link))
    );
    assert_eq!(ntfy["title"], "agent asks for approval");
    assert!(!ntfy.to_string().contains("channel"));

    let [words, button] = [0, 1].map(|index| &slack["blocks"][index]["text"]);
    assert_eq!(
        (&slack["text"], &words["type"]),
        (&ntfy["title"], &json!("plain_text"))
    );
    assert!(
        words["text"].as_str().unwrap().contains("<!channel> *now*"),
        "{words}"
    );
    assert_eq!(button["text"], format!("<{link}|Open in Countersign>"));
}

#[tokio::test]
async fn an_ntfy_address_without_a_topic_stops_the_start() {
    let config = Config::parse("[[webhooks]]\nurl = \"http://127.0.0.1:1\"\nformat = \"ntfy\"");
    let (mut config, rig) = (config.unwrap(), Rig::stopped(""));
    config.broker.listen.set_port(0);
    config.broker.console = None;

    let refused = Broker::start(config, rig.state_dir()).await.err().unwrap();
    assert!(refused.message.contains("topic"), "{refused}");
}
