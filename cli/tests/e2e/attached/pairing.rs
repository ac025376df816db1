//! Who may connect to the host.

use countersign_client::v1::SessionState;
use countersign_client::{Reason, action};
use serde_json::{Value, json};

use super::{Desk, SHOP, extension, new_code, record_when};
use crate::harness::eventually;

async fn stored(desk: &Desk) -> Value {
    desk.ann
        .popup
        .eval("(await chrome.storage.local.get('pairing')).pairing")
        .await
}

/// Dials from the popup as the extension does, and gives the type of the host's first word, or how
/// the line ended.
async fn dial(desk: &Desk, pairing: &Value) -> Value {
    let dial = format!(
        "link.dial({}, {}, message => done(message.type), done)",
        pairing["port"], pairing["token"]
    );
    desk.ann
        .popup
        .eval(&format!(
            "await import('./link.js').then(link => new Promise(done => {dial}))"
        ))
        .await
}

#[tokio::test]
async fn only_the_paired_extension_connects_and_its_token_is_rotated_and_revoked() {
    let desk = Desk::start().await;
    let Desk { ann, world, .. } = &desk;
    let (shop, session) = desk.share(SHOP).await;
    let first = stored(&desk).await;
    let file =
        std::fs::read_to_string(world.host_home.path().join("host/attached/pairing.json")).unwrap();
    assert!(!file.contains(first["token"].as_str().unwrap()));

    let socket = format!("new WebSocket('ws://127.0.0.1:{}/')", first["port"]);
    let knock = format!(
        "await new Promise(done => Object.assign({socket}, {{onopen: done, onerror: done}})).then(it => it.type)"
    );
    assert_eq!(shop.eval(&knock).await, "error");
    assert_eq!(ann.popup.eval(&knock).await, "open");
    let guess = "{type: 'hello', protocol: 1, nonce: ''}, {type: 'secret', secret: 'wrong', version: '', browser: ''}";
    let heard = format!(
        "await new Promise(done => {{ const socket = {socket}, heard = []; socket.onclose = () => done(heard);\
         socket.onmessage = ({{data}}) => heard.push(JSON.parse(data).type);\
         socket.onopen = () => [{guess}].forEach(it => socket.send(JSON.stringify(it))) }})"
    );
    assert_eq!(ann.popup.eval(&heard).await, json!(["challenge"]));

    extension(world, &["rotate"]).await.succeeded();
    eventually("the token is new", async || {
        (stored(&desk).await != first).then_some(())
    })
    .await;
    let _ = desk
        .perform(
            &session,
            action::click(session.locate("button", "Pay").await.unwrap()),
        )
        .await;
    world.site.expect(&["paid"]).await;

    // The old token is within its grace, and a new connection replaces the old.
    assert_eq!(dial(&desk, &first).await, "welcome");
    ann.sees("Another connection has taken this browser's place")
        .await;
    record_when(&session, "it is interrupted", |record| record.interrupted).await;

    assert_eq!(
        extension(world, &["revoke", "--json"])
            .await
            .succeeded()
            .json(),
        json!({ "revoked": "ann" })
    );
    let record = record_when(&session, "it has ended", |record| {
        record.state() != SessionState::Ready
    })
    .await;
    assert_eq!(record.end_cause.unwrap().reason(), Reason::Denied);
    assert_eq!(dial(&desk, &first).await, "stranger");
    ann.press("Try again").await;
    ann.sees("no longer knows this browser").await;
    ann.sees_in_group(&[]).await;

    ann.enter("nonsense").await;
    ann.sees("not a pairing code").await;
    let code = new_code(world, "bob").await;
    ann.enter(&format!(" {} ", code.to_lowercase())).await;
    ann.sees("Ready").await;
    desk.status_when("it is bob's", |status| {
        status["browsers"][0]["person"] == "bob" && status["ready"] == true
    })
    .await;
    assert_eq!(
        session.agent().open("default").await.unwrap_err().reason(),
        Reason::Denied
    );
    let session = desk.agent_for("bob").await.open("default").await.unwrap();
    assert_eq!(
        extension(world, &["status", "--json"])
            .await
            .succeeded()
            .json()["paired"]["person"],
        "bob"
    );

    extension(world, &["revoke"]).await.succeeded();
    ann.sees("The pairing has ended").await;
    ann.sees_in_group(&[]).await;
    record_when(&session, "it has ended", |record| {
        record.state() != SessionState::Ready
    })
    .await;
    ann.enter(&code).await;
    ann.sees("does not know this code").await;
}
