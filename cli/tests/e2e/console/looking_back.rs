//! After the decision: the site's answer, a session's story, and the audit log.

use countersign_client::action;
use countersign_client::v1::Control;

use super::{Person, ask_to_click};
use crate::harness::{Deployment, TIMEOUT};

#[tokio::test]
async fn an_auditor_finds_who_approved_an_order_what_they_saw_and_what_the_site_answered() {
    let world = Deployment::start("").await;
    world.site.respond(
        "/pay",
        500,
        &[("content-type", "text/html")],
        "<title>Sorry</title>",
    );
    let checkout = "<title>Checkout</title><form method=post action=/pay><p>Total: $10</p><button>Pay</button></form>";
    let session = world.open(checkout).await;
    let person = Person::signed_in(&world, &[]).await;
    let pay = ask_to_click(&session, "Pay").await;
    person
        .until("document.querySelector('.preview canvas')")
        .await;

    let approver = world.approver().await;
    approver
        .on_behalf_of("=Dana;@x")
        .approve(&pay)
        .await
        .unwrap();
    let paid = session
        .agent()
        .execute(&pay.action_id)
        .wait_for_approval(TIMEOUT);
    let _ = paid.await.unwrap();
    person.sees("the site answered 500").await;
    person
        .sees(&format!("POST {}/pay", world.site.origin))
        .await;
    person.looks_at("answered").await;

    session.act(action::click("e999")).await.unwrap_err();
    for control in [Control::TakeOver, Control::Release] {
        approver.control(session.id(), control).await.unwrap();
    }
    session.close().await.unwrap();
    person
        .visit(&super::link(&world, &[session.id()]).await)
        .await;
    for told in [
        "Sorry",
        "(click) was refused",
        "approver took over",
        "The session ended",
        "Site error 500",
    ] {
        person.sees(told).await;
    }
    person
        .until("document.querySelector('.step:has(.emblem.bad) canvas')")
        .await;
    person.looks_at("story").await;

    person.press("Audit").await;
    person
        .until("document.querySelectorAll('.entry').length > 5")
        .await;
    person.looks_at("audit").await;
    person
        .evaluate("document.querySelector('[name=person]').focus()")
        .await;
    person.type_text("dana").await;
    person
        .until("document.querySelectorAll('.entry').length === 1")
        .await;
    let exported = person.saves_with("Export").await;
    assert_eq!(exported.lines().count(), 2);
    assert!(
        exported.contains(r#","'=Dana;'@x","#) && exported.contains(r#""Click button ""Pay""""#),
        "{exported}"
    );

    person.take_phone().await;
    person
        .evaluate("document.querySelector('.entry').open = true")
        .await;
    person.looks_at("audit-phone").await;
    person.tap(person.find("See it as it was").await).await;
    person.sees("Total: $10").await;
    person
        .until("document.querySelector('.preview canvas')?.width > 600")
        .await;
    person.looks_at("as-it-was-phone").await;
    person.met_no_fault();
}
