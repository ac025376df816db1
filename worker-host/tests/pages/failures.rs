//! A hung page, a crashed tab and a crashed browser each have their own error, and the first two a
//! way out.

use std::time::Duration;

use countersign_host::cdp::Session;
use countersign_host::driver::Budget;
use countersign_proto::v1::action::Kind;
use countersign_proto::v1::{self, Dispatch, Reason};
use serde_json::json;

use super::rig::*;

async fn assert_works(rig: &Rig) {
    rig.open(GO).await;
    rig.click("Go").await.unwrap();
    rig.expect("afterwards", &["go"]).await;
}

fn crash(session: &Session) {
    session.send_raw("Page.crash", json!({}));
}

#[tokio::test]
async fn a_hung_page_says_so_and_can_be_left() {
    let rig = Rig::new().await;
    let within = |seconds| Budget::new(Duration::from_secs(seconds), Default::default());
    for way_out in [
        navigate(&rig.page("/other", GO)),
        Kind::Reload(v1::Reload {}),
        Kind::CloseTab(Default::default()),
    ] {
        rig.open("<button onclick='for (;;);'>Spin</button>").await;
        let prepared = rig.prepare(click(&rig.find("Spin").await)).await.unwrap();
        let outcome = rig
            .driver
            .execute(&prepared, false, &within(7))
            .await
            .outcome;
        assert_eq!(outcome.dispatch(), Dispatch::Dispatched);
        assert_eq!(outcome.failure.unwrap().reason(), Reason::PageHung);
        rig.act(way_out).await.unwrap();
    }
    rig.open("<script>onCue(() => setTimeout(() => { navigator.sendBeacon('/did/spinning'); for (;;); }))</script>")
        .await;
    rig.cue().await;
    rig.expect("the loop has begun", &["spinning"]).await;
    assert_fails(
        rig.driver.observe(&Default::default(), &within(4)).await,
        Reason::PageHung,
        "keeps it busy",
    );
    assert_works(&rig).await;
}

#[tokio::test]
async fn a_frame_that_hangs_or_crashes_costs_only_its_own_content() {
    let rig = Rig::new().await;
    let frame = rig.page(
        "/frame",
        "Inner<script>onCue(() => setTimeout(() => { navigator.sendBeacon('/did/spinning'); for (;;); }))</script>",
    );
    assert_has(
        &rig.open(&format!("{GO}<iframe src={frame}></iframe>"))
            .await,
        "Inner",
    );
    let session = rig.world(&rig.partner).0;
    rig.cue().await;
    rig.expect("the loop has begun", &["spinning"]).await;
    assert_has(&rig.snapshot().await, "does not answer");
    session.send_raw("Runtime.terminateExecution", json!({}));
    crash(&session);
    rig.click("Go").await.unwrap();
    rig.expect("beside the frame", &["go"]).await;
}

#[tokio::test]
async fn a_crashed_tab_says_so_and_can_be_loaded_again() {
    let rig = Rig::new().await;
    for way_out in [
        navigate(&rig.page("/other", GO)),
        Kind::Reload(v1::Reload {}),
    ] {
        rig.open(GO).await;
        let prepared = rig.prepare(click(&rig.find("Go").await)).await.unwrap();
        crash(&rig.world(&rig.origin).0);
        assert_fails(
            rig.look(Default::default()).await,
            Reason::TabCrashed,
            "Reload it",
        );
        let (dispatch, failure) = rig.approve(&prepared).await;
        assert_eq!(
            (dispatch, failure.unwrap().reason()),
            (Dispatch::NotDispatched, Reason::TabCrashed)
        );
        assert_has(&rig.act(way_out).await.unwrap().snapshot, "Go");
        rig.click("Go").await.unwrap();
        rig.expect("only the click after the crash", &["go"]).await;
    }
}

#[tokio::test]
async fn a_crashed_browser_says_so_and_whether_the_click_arrived() {
    let rig = Rig::new().await;
    rig.slow("/did/paid", "", 600_000);
    rig.open("<form method=post action=/did/paid><button>Pay</button></form>")
        .await;
    let prepared = rig.prepare(click(&rig.find("Pay").await)).await.unwrap();
    let killed = async {
        rig.expect("the order", &["paid"]).await;
        rig.browser.kill().await;
    };
    let limit = budget();
    let (executed, ()) = tokio::join!(rig.driver.execute(&prepared, true, &limit), killed);
    assert_ne!(executed.outcome.dispatch(), Dispatch::NotDispatched);
    assert_eq!(
        executed.outcome.failure.unwrap().reason(),
        Reason::BrowserCrashed
    );
    assert_fails(
        rig.look(Default::default()).await,
        Reason::BrowserCrashed,
        "new session",
    );
}
