//! A gateway's users, each signing a browser of their own in by a link.

use std::time::Duration;

use countersign_client::v1::{Owner, SessionState};
use countersign_client::{Reason, Result, Session, action};
use serde_json::{Value, json};

use super::person::Person;
use crate::harness::{Deployment, eventually};

const PROFILE: &str = "[profiles.shop]\nstorage = \"per_user\"\napproval = \"write\"\n\
    agents = [\"agent\"]\norigins = [\"{site}\"]";
const FORM: &str = "<form method=post action=/session><input type=password name=password \
    style='position:fixed;inset:0;width:100%;background:#0f0'></form>";

async fn open_for(world: &Deployment, user: &str) -> Result<Session> {
    let owner = Owner {
        actor_id: user.into(),
        ..Default::default()
    };
    world.agent().await.for_owner(owner).open("shop").await
}

/// What the site gets from the session's browser.
async fn cookies(world: &Deployment, session: &Session) -> String {
    world.site.take_hits();
    let step = session.act(action::navigate(world.site.page("/account", "")));
    let _ = step.await.unwrap().succeeded().unwrap();
    world.site.hit("/account").await.cookies().to_owned()
}

async fn link_for(world: &Deployment, user: &str) -> String {
    let page = world.site.page("/sign-in", FORM);
    let link = world.json(&["sign-ins", "link", "shop", user, &page]).await;
    link["url"].as_str().unwrap().to_owned()
}

/// Calls the console as the page behind `link` would, with that or another token.
async fn post(link: &str, token: Option<&str>, path: &str, body: Value) -> Value {
    countersign_proto::credentials::install_crypto();
    let (origin, own) = link.split_once("/visit.html#").unwrap();
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let request = client
        .post(format!("{origin}/api/{path}"))
        .header("origin", origin);
    let request = request
        .bearer_auth(token.unwrap_or(own))
        .body(body.to_string());
    serde_json::from_str(&request.send().await.unwrap().text().await.unwrap()).unwrap()
}

fn saved_on_host(world: &Deployment) -> usize {
    let folder = world.host_home.path().join("host/sign-ins/shop");
    std::fs::read_dir(folder).unwrap().count()
}

#[tokio::test]
async fn a_user_signs_in_by_a_link_and_only_an_agent_that_acts_for_them_gets_that_browser() {
    let mut world = Deployment::start(PROFILE).await;
    let headers = [("content-type", "text/html"), ("set-cookie", "user=dana")];
    world.site.serve("/session", &headers, "Welcome");
    let link = link_for(&world, "dana@example.org").await;

    let person = Person::start().await;
    person.visit(&link).await;
    person.sees("dana@example.org").await;
    person.looks_at("visit-offer").await;
    assert!(
        world.site.hits().is_empty(),
        "looking at a link opens nothing"
    );
    person.press("Open the site").await;
    person.sees_colour(1).await;
    person.click(person.middle_of_page().await).await;
    person.type_text("sesame\n").await;
    person.sees("/session").await;
    person.looks_at("visit").await;

    // A reload goes on, and meanwhile the agent must wait.
    person.send("Page.reload", json!({})).await;
    person.take_phone().await;
    person.sees("/session").await;
    person.looks_at("visit-phone").await;
    let busy = open_for(&world, "dana@example.org").await.unwrap_err();
    assert!(busy.message.contains("has been signing in"), "{busy}");
    person.press("Done").await;
    person.sees("saved as you left it").await;
    person.met_no_fault();
    assert_eq!(world.site.hit("/session").await.body, "password=sesame");

    let approver = world.approver().await;
    approver.create_sign_in("shop", "eli").await.unwrap();
    let dana = open_for(&world, "dana@example.org").await.unwrap();
    let eli = open_for(&world, "eli").await.unwrap();
    assert_eq!(cookies(&world, &dana).await, "user=dana");
    assert_eq!(cookies(&world, &eli).await, "");
    for nobody in ["", "frank"] {
        assert_eq!(
            open_for(&world, nobody).await.unwrap_err().reason(),
            Reason::NotFound
        );
    }
    let listed = world.json(&["sign-ins", "list", "shop"]).await;
    assert!(
        listed[0]["finish_time"].is_string() && listed[1]["finish_time"].is_null(),
        "{listed}"
    );

    // Deleting stops the session, and the next sign-in of that name starts empty.
    world
        .json(&["sign-ins", "delete", "shop", "dana@example.org"])
        .await;
    assert_eq!(dana.record().await.unwrap().state(), SessionState::Closed);
    assert_eq!(saved_on_host(&world), 1);
    approver
        .create_sign_in("shop", "dana@example.org")
        .await
        .unwrap();
    let dana = open_for(&world, "dana@example.org").await.unwrap();
    assert_eq!(cookies(&world, &dana).await, "");

    // While its host is away, a deletion shuts the sign-in and says that it is not complete.
    eli.close().await.unwrap();
    world.host.stop().await;
    let refusal = approver.delete_sign_in("shop", "eli").await.unwrap_err();
    assert!(refusal.message.contains("not erased yet"), "{refusal}");
    world.restart_host(&world.broker.address.clone()).await;
    assert_eq!(
        open_for(&world, "eli").await.unwrap_err().reason(),
        Reason::NotFound
    );
    eventually("it is erased", async || {
        approver.delete_sign_in("shop", "eli").await.ok()
    })
    .await;
    assert_eq!(
        (
            saved_on_host(&world),
            approver.sign_ins("shop").await.unwrap().len()
        ),
        (1, 1)
    );
}

#[tokio::test]
async fn a_link_works_once_and_reaches_its_own_browser_and_nothing_else() {
    let world = Deployment::start(PROFILE).await;
    let reason = |answer: Value| {
        answer["failure"]["reason"]
            .as_str()
            .unwrap_or("none")
            .to_owned()
    };
    let (replaced, link) = (
        link_for(&world, "dana").await,
        link_for(&world, "dana").await,
    );
    assert_eq!(
        reason(post(&replaced, None, "visit/start", json!({})).await),
        "REASON_EXPIRED"
    );

    let started = post(&link, None, "visit/start", json!({})).await;
    let token = started["token"].as_str();
    for token in [None, token] {
        assert_eq!(
            reason(post(&link, token, "visit/start", json!({})).await),
            "REASON_EXPIRED"
        );
    }
    for path in [
        "identity",
        "call/SurveySessions",
        "call/Approve",
        "call/GetTimeline",
        "file",
        "passkey/offer",
    ] {
        assert_eq!(
            reason(post(&link, token, path, json!({})).await),
            "REASON_UNAUTHENTICATED",
            "{path}"
        );
    }

    // The link's maker drives another browser, and the visitor names that one.
    let other = world
        .open("<input autofocus oninput=\"fetch('/typed')\">")
        .await;
    let approver = world.approver().await;
    let control = countersign_client::v1::Control::TakeOver;
    approver.control(other.id(), control).await.unwrap();
    let own = started["session_id"].as_str().unwrap();
    approver
        .control(own, countersign_client::v1::Control::Pause)
        .await
        .unwrap();
    let input = json!({ "session_id": other.id(), "inputs": [{ "text": "x" }] });
    assert_eq!(
        reason(post(&link, token, "call/SendInput", input).await),
        "REASON_NOT_IN_CONTROL"
    );
    assert_eq!(
        reason(post(&link, token, "visit/stay", json!({})).await),
        "REASON_EXPIRED"
    );

    // A new link frees the browser of the last, and does not outlive its time.
    let page = world.site.page("/sign-in", FORM);
    let brief = approver.sign_in_link("shop", "dana", &page, Duration::from_nanos(1));
    let brief = brief.await.unwrap().url;
    assert_eq!(
        reason(post(&brief, None, "visit", json!({})).await),
        "REASON_EXPIRED"
    );
    open_for(&world, "dana").await.unwrap();

    let impostor = world
        .issue("default", "agent", "countersign.sign-in-link")
        .await;
    let impostor = countersign_client::Agent::new(impostor);
    assert_eq!(
        impostor.open("shop").await.unwrap_err().reason(),
        Reason::Denied
    );
}
