//! A browser that reaches its host through a proxy with TLS, and one that is left alone.

use std::time::Duration;

use countersign_client::action;
use testkit::TestCa;

use super::{Desk, SETTINGS, SHOP, extension, new_browser, new_code, record_when};
use crate::harness::{Deployment, Relay, size, tls_front};

#[tokio::test]
async fn a_browser_pairs_over_tls_with_a_label_and_is_dropped_when_its_time_is_up() {
    let world = Deployment::start(SETTINGS).await;
    let port = new_code(&world, "ann")
        .await
        .split('-')
        .next()
        .unwrap()
        .to_owned();
    let wire = Relay::to(&format!("127.0.0.1:{port}")).await;
    let front = tls_front(&TestCa::new("company"), false, wire.address.clone()).await;
    let desk = Desk {
        ann: new_browser(&world).await,
        world,
        wire,
    };

    let url = format!("wss://{front}/extension");
    let pair = async |more: &[&str]| {
        let arguments = [
            &["pair", "ann", "--label", "work laptop", "--url", &url],
            more,
        ]
        .concat();
        desk.ann
            .enter(&extension(&desk.world, &arguments).await.succeeded().stdout)
            .await;
    };
    pair(&[]).await;
    desk.ann.sees(&front.to_string()).await;
    let (_shop, session) = desk
        .share(&format!("{SHOP}<input type=file aria-label=File>"))
        .await;
    let pay = session.locate("button", "Pay").await.unwrap();
    let _ = desk.perform(&session, action::click(&pay)).await;
    desk.world.site.expect(&["paid"]).await;

    let file = session
        .agent()
        .upload_from("a.txt", 1, &b"a"[..])
        .await
        .unwrap();
    let refusal = session.act(action::upload(pay, [&file])).await.unwrap_err();
    assert!(refusal.message.contains("another machine"), "{refusal}");

    let here = extension(&desk.world, &["status", "--json"])
        .await
        .succeeded()
        .json();
    assert!(
        here["paired"]["expire_time"].is_string() && here["paired"]["last_seen_time"].is_string(),
        "{here}"
    );
    desk.ann.press("Forget this host").await;
    desk.status_when("it was last seen", |status| {
        let browser = &status["browsers"][0];
        browser["label"] == "work laptop" && browser["last_seen_time"].is_string()
    })
    .await;
    record_when(&session, "it has ended or is cut off", |it| {
        it.interrupted || it.end_time.is_some()
    })
    .await;

    pair(&["--lifetime", "3s"]).await;
    desk.ann.sees("The pairing has ended").await;
}

/// A browser ends a service worker that has been idle for 30 s.
#[tokio::test]
async fn an_idle_browser_stays_ready_with_no_resume() {
    let desk = Desk::start().await;
    let idle = Duration::from_secs(size("IDLE_SECONDS", 35) as u64);
    desk.ann.look_away(idle).await;

    let session = desk.agent_for("ann").await.open("default").await.unwrap();
    let page = desk.world.site.page("/shop", SHOP);
    let _ = desk.perform(&session, action::navigate(page)).await;
}
