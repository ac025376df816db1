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

#[tokio::test]
async fn a_writes_card_shows_its_changes_opens_its_file_as_text_and_ends_with_its_receipt() {
    let world = Deployment::start("approval = \"write\"").await;
    let session = world.open("").await;
    let run = async |action| drop(session.act(action).await.unwrap().succeeded().unwrap());
    let hostile = "<script>document.title = 'ran'</script>";
    let file = session
        .agent()
        .upload_from("terms.html", hostile.len() as u64, hostile.as_bytes());
    let file = [file.await.unwrap()];
    let save = async || {
        run(action::navigate(crate::cards::settings_page(&world.site))).await;
        let email = session.locate("textbox", "Billing email").await.unwrap();
        run(action::fill(email, "new@example.com")).await;
        run(action::upload(
            session.locate("button", "Contract").await.unwrap(),
            &file,
        ))
        .await;
        ask_to_click(&session, "Save").await
    };

    let first = save().await;
    let person = Person::signed_in(&world, &[]).await;
    person.sees("old@example.com → new@example.com").await;
    person
        .until("document.querySelector('.preview canvas')")
        .await;
    let card = person.text(".evidence").await;
    assert!(
        card.contains("gold") && card.contains("1 unchanged field") && !card.contains("csrf"),
        "{card}"
    );
    person.looks_at("write").await;
    person
        .evaluate("document.querySelector('.rest').open = true")
        .await;
    person.sees("csrf_token").await;

    person.press("Open").await;
    person.sees(hostile).await;
    assert_eq!(person.saves_with("Save").await, hostile);
    person.looks_at("write-file").await;
    person.press("Close").await;
    person.press("Approve").await;
    person.sees("The page then said “Settings saved”").await;
    person.looks_at("write-receipt").await;

    person.take_phone().await;
    save().await;
    person
        .sees(&format!("This repeats {}, approved", first.action_id))
        .await;
    person.looks_at("write-phone").await;
    person.met_no_fault();
}
