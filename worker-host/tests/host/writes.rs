//! A write reaches its site once, and its action tells what the site answered.

use std::time::Duration;

use countersign_proto::v1::*;

use crate::gate::{approval, every_route, held};
use crate::lossy_site::{CA, Loss, LossySite, Protocol};
use crate::rig::{Remote, Rig, not_dispatched, succeeded};

async fn open_on(rig: &Rig, origin: &str, hold: bool) -> Remote {
    let mut policy = rig.trusting(&CA, &[origin]);
    policy.gate.get_or_insert_default().hold = hold;
    rig.try_open(policy).await.unwrap()
}

pub async fn approved_click(session: &Remote, name: &str) -> Receipt {
    let call = session.prepare_click(name).await;
    session
        .execute(&ExecuteCall {
            approved: true,
            ..call
        })
        .await
}

/// Each write's path and end, sorted.
fn writes_of(outcome: &Outcome) -> Vec<String> {
    let tail = |write: &Write| write.to_string().rsplit('/').next().unwrap().to_owned();
    let mut writes: Vec<String> = outcome.writes.iter().map(tail).collect();
    writes.sort();
    writes
}

#[track_caller]
pub fn assert_unanswered(receipt: Receipt, case: &str) {
    let outcome = receipt.outcome.unwrap();
    assert!(receipt.unknown, "{case}: {outcome:?}");
    assert_eq!(writes_of(&outcome), ["pay => no answer"], "{case}");
}

#[tokio::test]
async fn an_approved_click_whose_reply_is_lost_pays_once_and_is_unknown() {
    let rig = Rig::start("").await;
    for protocol in [
        Protocol::Plain,
        Protocol::Tls12,
        Protocol::Tls13,
        Protocol::Http2,
    ] {
        let site = LossySite::start(protocol).await;
        let session = open_on(&rig, &site.origin, false).await;

        for (loss, button) in [
            (Loss::Close, "Form"),
            (Loss::Reset, "Script"),
            (Loss::Shutdown, "Form"),
            (Loss::Shutdown, "Script"),
        ] {
            let case = format!("{protocol:?}, {loss:?}, {button}");
            succeeded(session.goto(&site.checkout(loss)).await);
            let receipt = approved_click(&session, button).await;

            assert_eq!(site.take_payments(), 1, "{case}");
            assert_unanswered(receipt, &case);
        }

        succeeded(session.goto(&site.checkout(Loss::Close)).await);
        let receipt = approved_click(&session, "Link").await;
        assert_eq!(site.take_payments(), 1, "{protocol:?}, by a GET");
        assert!(receipt.outcome.unwrap().failure.is_some());
        session.close().await;
    }
}

#[tokio::test]
async fn a_released_request_whose_reply_is_lost_pays_once_and_is_unknown() {
    let rig = Rig::start("").await;
    for protocol in [Protocol::Plain, Protocol::Tls13, Protocol::Http2] {
        let site = LossySite::start(protocol).await;
        let session = open_on(&rig, &site.origin, true).await;
        succeeded(session.goto(&site.checkout(Loss::Close)).await);
        succeeded(session.click("Script").await);

        let request = held(&session, "/pay").await;
        let receipt = session.execute(&approval(&session, &request)).await;

        assert_eq!(site.take_payments(), 1, "{protocol:?}");
        assert_unanswered(receipt, &format!("{protocol:?}"));
        session.close().await;
    }
}

#[tokio::test]
async fn a_write_on_an_http2_connection_that_falls_silent_is_not_sent_on_another() {
    let rig = Rig::start("").await;
    let site = LossySite::start(Protocol::Http2).await;
    let session = open_on(&rig, &site.origin, false).await;
    succeeded(session.goto(&site.checkout(Loss::Silence)).await);

    let receipt = approved_click(&session, "Script, then read").await;

    assert_eq!(site.take_payments(), 1);
    assert_unanswered(receipt, "silence");
}

#[tokio::test]
async fn an_outcome_gives_the_status_of_each_write() {
    let rig = Rig::start("").await;
    rig.site.respond("/did/pay", 402, &[], "");
    rig.site
        .respond("/did/form", 303, &[("location", "/thanks")], "");
    let html = "<button onclick=\"did('pay'); did('note'); navigator.sendBeacon('/did/beacon')\">Pay</button>
        <form method=post action=/did/form?card=4242><button>Order</button></form>";
    let session = rig.open(rig.policy(), html).await;

    let paid = succeeded(session.click("Pay").await);
    let ordered = succeeded(session.click("Order").await);

    assert_eq!(
        writes_of(&paid),
        ["beacon => 200", "note => 200", "pay => 402"]
    );
    let site = &rig.site.origin;
    assert_eq!(
        Vec::from_iter(ordered.writes.iter().map(Write::to_string)),
        [format!("POST {site}/did/form => 303 to {site}/thanks")]
    );
}

#[tokio::test]
async fn a_write_by_any_route_is_sent_once_where_none_is_held() {
    let rig = Rig::start("").await;
    let (html, paths) = every_route(&rig);
    let session = rig.open(rig.policy(), &html).await;

    let outcome = succeeded(session.click("Go").await);

    for path in &paths {
        rig.site.hit(path).await;
    }
    let mut received = rig.site.writes();
    // Only the headless shell follows `<a ping>`.
    received.retain(|path| path != "/did/ping");
    assert_eq!(received, paths);
    assert!(writes_of(&outcome).contains(&"xhr => 200".into()));
}

#[tokio::test]
async fn a_write_that_its_page_gives_up_or_that_outlasts_its_action_is_unknown() {
    let rig = Rig::start("").await;
    let html = "<button onclick=\"fetch('/wait/pay', {method: 'POST'})\">Wait</button>
        <button onclick=\"fetch('/wait/2/pay', {method: 'POST'}); fetch('/wait/go').then(() => location = '/next')\">Leave</button>";
    let mut session = rig.open(rig.policy(), html).await;

    let leaving = async {
        rig.site.hit("/wait/2/pay").await;
        rig.site.respond("/wait/go", 200, &[], "");
    };
    let (left, ()) = tokio::join!(session.click("Leave"), leaving);
    assert_unanswered(left, "left");

    succeeded(session.goto(&rig.site.page("/page", html)).await);
    let call = session.prepare_click("Wait").await;
    let limits = session.policy.limits.as_mut().unwrap();
    limits.action = Some(countersign_proto::time::to_wire(Duration::from_secs(5)));
    session.sync(Controller::Agent).await.unwrap();
    assert_unanswered(session.execute(&call).await, "slow");
}

#[tokio::test]
async fn a_released_request_whose_site_is_down_was_not_sent() {
    let rig = Rig::start("").await;
    // Bound and not listening: connections are refused, and no other test can take the port.
    let down = tokio::net::TcpSocket::new_v4().unwrap();
    down.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let origin = format!("http://{}", down.local_addr().unwrap());
    let session = open_on(&rig, &origin, true).await;
    let html =
        format!("<button onclick=\"fetch('{origin}/pay', {{method: 'POST'}})\">Pay</button>");
    succeeded(session.goto(&rig.site.page("/page", &html)).await);
    succeeded(session.click("Pay").await);

    let request = held(&session, "/pay").await;
    let failure = not_dispatched(session.execute(&approval(&session, &request)).await);

    assert!(
        failure.message.contains("could not be reached"),
        "{failure}"
    );
}

#[tokio::test]
async fn a_body_too_large_to_be_shown_is_sent_where_nobody_is_asked() {
    let rig = Rig::start("").await;
    let html = "<button onclick=\"did('big', 'x'.repeat(60 << 20))\">Send</button>";
    let session = rig.open(rig.policy(), html).await;

    session.click("Send").await;

    assert_eq!(rig.site.hit("/did/big").await.body.len(), 60 << 20);
}
