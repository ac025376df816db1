//! Who gets into the console, and who does not.

use std::time::SystemTime;

use countersign_broker::{Broker, Config};
use countersign_client::{Approver, Reason};
use countersign_proto::time::system_time;
use reqwest::{Client, ClientBuilder, StatusCode};
use serde_json::{Value, json};

use super::{Person, ask_to_click, link};
use crate::harness::{CHECKOUT, Deployment, eventually};

fn client() -> ClientBuilder {
    countersign_proto::credentials::install_crypto();
    Client::builder().no_proxy().tls_certs_only([])
}

/// The console's origin and the token in a link.
fn parts(link: &str) -> (&str, &str) {
    link.split_once("/#/sign-in/").unwrap()
}

/// A call as the console's own page makes it.
async fn post(origin: &str, path: &str, token: &str, body: impl ToString) -> (StatusCode, Value) {
    let request = client()
        .build()
        .unwrap()
        .post(format!("{origin}/api/{path}"))
        .header("origin", origin);
    let response = request
        .bearer_auth(token)
        .body(body.to_string())
        .send()
        .await
        .unwrap();
    (
        response.status(),
        serde_json::from_slice(&response.bytes().await.unwrap()).unwrap_or_default(),
    )
}

async fn redeem(link: &str) -> Option<String> {
    let (origin, link) = parts(link);
    post(origin, "sign-in", "", json!({ "link": link })).await.1["token"]
        .as_str()
        .map(str::to_owned)
}

#[tokio::test]
async fn a_link_survives_a_preview_works_once_and_its_sign_in_ends_everywhere() {
    let mut world = Deployment::start("").await;
    let url = link(&world, &[]).await;
    let (origin, _) = parts(&url);
    assert_eq!(
        world.agent().await.targets().await.unwrap().console_url,
        format!("{origin}/")
    );
    let page = client().build().unwrap().get(&url).send().await.unwrap();
    assert!(
        page.headers()["content-security-policy"]
            .to_str()
            .unwrap()
            .contains("frame-ancestors 'none'")
    );

    // Even a preview that runs the page's scripts spends nothing.
    let person = Person::start().await;
    person.visit(&url).await;
    person.sees("This link works once").await;
    person.send("Page.reload", json!({})).await;
    person
        .until("performance.getEntriesByType('navigation')[0].type === 'reload'")
        .await;
    person.press("Sign in").await;
    person.sees("Nothing is waiting for you").await;
    assert_eq!(person.evaluate("location.hash").await, "#/inbox");
    assert_eq!(redeem(&url).await, None);
    person.visit(&url).await;
    person.sees("This link has been used or has expired").await;
    person.press("Continue").await;

    // Ended behind the page's back, so that only its open stream can tell it.
    person.sees("Nothing is waiting for you").await;
    let token = person.evaluate("localStorage['countersign.sign-in']").await;
    post(origin, "sign-out", token.as_str().unwrap(), "{}").await;
    person.sees("You are not signed in").await;

    person.visit(&link(&world, &[]).await).await;
    person.press("Sign in").await;
    person.sees("Nothing is waiting for you").await;
    world.broker.stop().await;
    person.sees("Reconnecting").await;
    person.met_no_fault();
}

#[tokio::test]
async fn an_expired_link_an_agent_and_a_stranger_are_refused_and_an_admin_cannot_approve() {
    let mut world = Deployment::start("").await;
    for role in ["agent", "host"] {
        let refusal = Approver::new(world.connect(role).await)
            .console_link(None)
            .await
            .unwrap_err();
        assert_eq!(refusal.reason(), Reason::Denied);
    }
    let session = world.open(CHECKOUT).await;
    let pay = ask_to_click(&session, "Pay").await;
    let approval = json!({ "action_id": pay.action_id, "action_hash": pay.action_hash });
    let outsider = Approver::new(world.issue("rival", "approver", "outsider").await);
    assert_eq!(
        outsider
            .console_link(Some(session.id()))
            .await
            .unwrap_err()
            .reason(),
        Reason::NotFound
    );

    let unspent = link(&world, &[]).await;
    let (origin, link_token) = parts(&unspent);
    let admin = redeem(&link(&world, &["--identity", "admin"]).await)
        .await
        .unwrap();
    let outsider = redeem(&outsider.console_link(None).await.unwrap().url)
        .await
        .unwrap();
    for (token, status) in [
        ("", 401),
        (link_token, 401),
        (&admin, 403),
        (&outsider, 404),
    ] {
        assert_eq!(
            post(origin, "call/Approve", token, &approval).await.0,
            status
        );
    }
    for (path, body, status) in [
        ("call/CreateConsoleLink", "{}".to_owned(), 404),
        ("call/GetApproval", "{".to_owned(), 400),
        ("call/GetApproval", "{\"action_id\": 7}".to_owned(), 400),
        ("call/VerifyAudit", "{}".to_owned(), 200),
    ] {
        assert_eq!(post(origin, path, &admin, body).await.0, status, "{path}");
    }
    assert_eq!(waiting(&world).await, [pay.action_id]);

    world.configure("[limits]\nconsole_link = \"50ms\"");
    world.restart_broker().await;
    let brief = world.approver().await.console_link(None).await.unwrap();
    eventually("the link expired", async || {
        (SystemTime::now() > system_time(brief.expire_time)).then_some(())
    })
    .await;
    assert_eq!(redeem(&brief.url).await, None);
}

#[tokio::test]
async fn revoking_an_identity_ends_its_sign_in_its_streams_and_its_unspent_links() {
    let world = Deployment::start("").await;
    let session = world.open(CHECKOUT).await;
    let unspent = link(&world, &[]).await;
    let person = Person::signed_in(&world, &[session.id()]).await;
    person.press("Take over").await;
    person.sees("You drive").await;
    let token = person
        .evaluate("localStorage['countersign.sign-in']")
        .await
        .as_str()
        .unwrap()
        .to_owned();
    // Sockets of the test's own, which the console does not close when it learns of the end. None
    // asks for a second item, so each is ended although nothing reads from its source.
    let listen = format!(
        "window.endings = []; Promise.all([['WatchApprovals', {{}}], ['WatchScreen', {{ session_id: '{}' }}], \
            ['ReadAudit', {{ follow: true }}]].map(([method, request]) => new Promise(flowing => {{
                const socket = new WebSocket('/api/watch/' + method);
                socket.onopen = () => socket.send(JSON.stringify({{ token: '{token}', request }}));
                socket.onmessage = ({{ data }}) => {{
                    const {{ item, failure }} = JSON.parse(data);
                    if (item) flowing();
                    if (failure) socket.onclose = () => endings.push(failure.reason);
                }};
            }})))",
        session.id()
    );
    person.evaluate(&listen).await;

    world
        .admin()
        .await
        .fleet("")
        .revoke("approver", "approver", "left the team", false)
        .await
        .unwrap();
    let (origin, _) = parts(&unspent);
    let typing = json!({ "session_id": session.id(), "inputs": [{ "text": "x" }] });
    assert_eq!(post(origin, "call/SendInput", &token, typing).await.0, 401);
    assert_eq!(redeem(&unspent).await, None);
    person.until("endings.length === 3").await;
    assert_eq!(
        person.evaluate("[...new Set(endings)]").await,
        json!(["REASON_UNAUTHENTICATED"])
    );
    person.sees("You are not signed in").await;
    person.sees("revoked").await;
    person.met_no_fault();
}

#[tokio::test]
async fn a_page_on_another_port_gets_nothing_from_a_signed_in_browser() {
    let world = Deployment::start("").await;
    let session = world.open(CHECKOUT).await;
    let pay = ask_to_click(&session, "Pay").await;
    let person = Person::signed_in(&world, &[]).await;
    let origin = person
        .evaluate("location.origin")
        .await
        .as_str()
        .unwrap()
        .to_owned();
    let token = person
        .evaluate("localStorage['countersign.sign-in']")
        .await
        .as_str()
        .unwrap()
        .to_owned();
    let approval =
        json!({ "action_id": pay.action_id, "action_hash": pay.action_hash }).to_string();

    person
        .visit(&world.site.page("/neighbour", "<h1>Neighbour</h1>"))
        .await;
    person.sees("Neighbour").await;
    let attempts = format!(
        "(async () => {{
            await fetch('{origin}/api/call/Approve', \
                {{ method: 'POST', mode: 'no-cors', credentials: 'include', body: '{approval}' }}).catch(() => {{}});
            const socket = new WebSocket('{origin}/api/watch/WatchApprovals');
            const opened = await new Promise(done => {{ socket.onopen = () => done(true); socket.onerror = () => done(false) }});
            return [opened, document.cookie, localStorage.length];
        }})()"
    );
    assert_eq!(person.evaluate(&attempts).await, json!([false, "", 0]));
    assert!(
        world
            .site
            .hits()
            .iter()
            .all(|hit| !hit.headers.contains_key("cookie"))
    );

    // Not even with the token, nor under a foreign name that resolves to the console.
    for (host, from) in [
        (&origin[7..], world.site.origin.as_str()),
        ("rebound.test", "http://rebound.test"),
    ] {
        let request = client()
            .build()
            .unwrap()
            .post(format!("{origin}/api/call/Approve"))
            .bearer_auth(&token);
        let response = request
            .header("host", host)
            .header("origin", from)
            .body(approval.clone())
            .send()
            .await;
        assert_eq!(response.unwrap().status(), 403);
    }
    assert_eq!(waiting(&world).await, [pay.action_id]);
}

#[tokio::test]
async fn the_console_speaks_tls_and_takes_up_a_renewed_certificate() {
    let folder = tempfile::tempdir().unwrap();
    let renew = || {
        let issued = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        std::fs::write(folder.path().join("cert.pem"), issued.cert.pem()).unwrap();
        std::fs::write(
            folder.path().join("key.pem"),
            issued.signing_key.serialize_pem(),
        )
        .unwrap();
        client()
            .tls_certs_only([reqwest::Certificate::from_der(issued.cert.der()).unwrap()])
            .build()
            .unwrap()
    };
    let path = folder.path().join("config.toml");
    let keys = "console_certificate = \"cert.pem\"\nconsole_key = \"key.pem\"";
    std::fs::write(
        &path,
        format!("[broker]\nlisten = \"127.0.0.1:0\"\nconsole = \"127.0.0.1:0\"\n{keys}"),
    )
    .unwrap();
    let start =
        async || Broker::start(Config::load(&path).unwrap(), folder.path().join("state")).await;
    assert!(start().await.err().unwrap().message.contains("cert.pem"));

    let first = renew();
    let broker = start().await.unwrap();
    let url = broker.console_url().unwrap();
    assert_eq!(first.get(&url).send().await.unwrap().status(), 200);
    assert!(
        first
            .get(url.replace("https:", "http:"))
            .send()
            .await
            .is_err()
    );
    assert_eq!(renew().get(&url).send().await.unwrap().status(), 200);
    broker.shutdown().await;
}

#[tokio::test]
async fn a_second_broker_finds_a_port_for_its_console_unless_one_was_chosen() {
    let folder = tempfile::tempdir().unwrap();
    let start = async |name: &str, keys: &str| {
        let config = Config::parse(&format!("[broker]\nlisten = \"127.0.0.1:0\"\n{keys}")).unwrap();
        Broker::start(config, folder.path().join(name)).await
    };
    let (first, second) = (
        start("first", "").await.unwrap(),
        start("second", "").await.unwrap(),
    );
    let taken = second.console_url().unwrap();
    assert_ne!(first.console_url().unwrap(), taken);
    let chosen = format!(
        "console = \"{}\"",
        taken.trim_start_matches("http://").trim_end_matches('/')
    );
    assert!(
        start("third", &chosen)
            .await
            .err()
            .unwrap()
            .message
            .contains("`console` under [broker]")
    );
    assert_eq!(
        start("fourth", "console = false")
            .await
            .unwrap()
            .console_url(),
        None
    );
}

/// Only the ids, since a card gains its picture a moment after it is made.
async fn waiting(world: &Deployment) -> Vec<String> {
    let pending = world.approver().await.pending().await.unwrap();
    pending.into_iter().map(|it| it.action_id).collect()
}
