//! The connection breaks. The agent is told the truth, nothing is replayed, and only the person can
//! go on.

use countersign_client::v1::{Control, Controller, Dispatch, InvocationState};
use countersign_client::{Reason, Session, Status, action};

use super::{Desk, SHOP, record_when};
use crate::harness::eventually;

/// The click reaches the site, and is not acknowledged until the site serves `/go`.
const SLOW: &str = "<button onclick=\"ask('POST', '/record/slow'); while (ask('GET', '/go') != 200);\">Slow</button>\
    <script>function ask(method, path) { const request = new XMLHttpRequest(); request.open(method, path, false);\
    try { request.send() } catch {} return request.status }</script>";

async fn expect_interruption(desk: &Desk, session: &Session) {
    let record = record_when(session, "it is interrupted", |record| record.interrupted).await;
    assert_eq!(record.controller(), Controller::Paused);
    // The extension has dialled again by itself, and that is no consent.
    desk.ann.sees("Paused").await;
    for refusal in [
        session.snapshot().await.unwrap_err(),
        session.resume().await.unwrap_err(),
    ] {
        assert_eq!(refusal.reason(), Reason::NotInControl);
        assert!(refusal.message.contains("press Resume"), "{refusal}");
    }
    let unpause = desk
        .world
        .approver()
        .await
        .control(session.id(), Control::Unpause)
        .await;
    assert_eq!(unpause.unwrap_err().reason(), Reason::Conflict);
}

#[tokio::test]
async fn a_cut_before_input_says_not_run_and_a_cut_after_it_says_unknown() {
    let desk = Desk::start().await;
    let site = &desk.world.site;
    let (_shop, session) = desk.share(&format!("{SHOP}{SLOW}")).await;
    let agent = session.agent();

    let before = desk.approved_click(&session, "Pay").await;
    desk.wire.stall(true);
    let (step, ()) = tokio::join!(agent.execute(&before.action_id).into_future(), async {
        let state = async || agent.action(&before.action_id).await.unwrap().state();
        eventually("it is accepted", async || {
            (state().await == InvocationState::Accepted).then_some(())
        })
        .await;
        desk.wire.cut();
        desk.wire.stall(false);
    });
    let step = step.unwrap();
    assert_eq!(
        (step.status(), step.dispatch()),
        (Status::Failed, Dispatch::NotDispatched),
        "{:?}",
        step.failure()
    );
    expect_interruption(&desk, &session).await;
    desk.resume(&session).await;

    let after = desk.approved_click(&session, "Slow").await;
    let (step, ()) = tokio::join!(agent.execute(&after.action_id).into_future(), async {
        site.expect(&["slow"]).await;
        desk.wire.cut();
    });
    let step = step.unwrap();
    assert_eq!(
        (step.status(), step.dispatch()),
        (Status::Unknown, Dispatch::MaybeDispatched),
        "{:?}",
        step.failure()
    );
    site.serve("/go", &[], "");
    expect_interruption(&desk, &session).await;
    desk.resume(&session).await;

    let waiting = desk.approved_click(&session, "Pay").await;
    desk.wire.cut();
    expect_interruption(&desk, &session).await;
    desk.resume(&session).await;

    for (action, status) in [
        (before, Status::Failed),
        (after, Status::Unknown),
        (waiting, Status::Canceled),
    ] {
        assert_eq!(
            agent.execute(&action.action_id).await.unwrap().status(),
            status
        );
    }
    let _ = desk
        .perform(
            &session,
            action::click(session.locate("button", "Mine").await.unwrap()),
        )
        .await;
    site.expect(&["slow", "mine"]).await;
}

#[tokio::test]
async fn the_session_outlives_the_extensions_worker_and_the_broker_and_the_tabs_outlive_the_host() {
    let mut desk = Desk::start().await;
    let (shop, session) = desk.share(SHOP).await;
    let _ = desk
        .perform(
            &session,
            action::hover(session.locate("button", "Pay").await.unwrap()),
        )
        .await;

    desk.ann.end_worker().await;
    expect_interruption(&desk, &session).await;
    // Nothing could tell the page that the debugger has gone, so it finds that out when its person
    // tries it.
    eventually("the page takes the person's input", async || {
        shop.click("#total").await;
        let heard = shop
            .eval("(onclick = () => self.heard = true, self.heard)")
            .await;
        (heard == true).then_some(())
    })
    .await;
    desk.resume(&session).await;

    desk.world.restart_broker().await;
    eventually("the host is back", async || session.snapshot().await.ok()).await;
    let _ = desk
        .perform(
            &session,
            action::click(session.locate("button", "Pay").await.unwrap()),
        )
        .await;

    let broker = desk.world.broker.address.clone();
    desk.world.restart_host(&broker).await;
    desk.ann.sees("Paused").await;
    desk.ann.sees_in_group(&[]).await;
    shop.click("#mine").await;
    desk.world.site.expect(&["paid", "mine"]).await;
    desk.status_when("it is paused", |status| {
        status["problem"]
            .as_str()
            .is_some_and(|it| it.contains("paused"))
    })
    .await;
    assert_eq!(
        desk.agent_for("ann")
            .await
            .open("default")
            .await
            .unwrap_err()
            .reason(),
        Reason::NotInControl
    );
    desk.ann.press("Resume").await;
    desk.open().await;
}

#[tokio::test]
async fn stop_ends_the_session_also_when_it_is_pressed_while_the_host_is_out_of_reach() {
    let desk = Desk::start().await;
    let (_shop, session) = desk.share(SHOP).await;
    desk.wire.stall(true);
    desk.wire.cut();
    desk.ann.sees("Not connected").await;
    desk.ann.press("Stop").await;
    desk.ann.sees_in_group(&[]).await;
    desk.wire.stall(false);
    let record = record_when(&session, "it has ended", |record| {
        record.end_cause.is_some()
    })
    .await;
    assert!(record.end_cause.unwrap().message.contains("pressed Stop"));
}
