//! An inbox with many cards, and a request for help that nobody answers.

use std::collections::HashSet;

use countersign_client::action;
use countersign_client::v1::Control;

use super::Person;
use crate::harness::{Deployment, eventually};

const CARDS: usize = 30;

#[tokio::test]
async fn thirty_like_cards_are_told_apart_worked_through_in_order_and_never_decided_by_accident() {
    let world = Deployment::start("").await;
    let row = |number| {
        format!(
            "<form method=post><p>Order {number}, ${number}.50</p><textarea aria-label=Note>{}</textarea>\
            <button>Refund</button></form>",
            "Line\n".repeat(12)
        )
    };
    let session = world.open(&(1..=CARDS).map(row).collect::<String>()).await;
    let snapshot = session.snapshot().await.unwrap().snapshot;
    let buttons = snapshot
        .lines()
        .filter_map(|line| countersign_client::find_ref(line, "button", "Refund"));
    let mut cards = Vec::new();
    for button in buttons {
        cards.push(session.act(action::click(button)).prepare().await.unwrap());
    }
    let approver = world.approver().await;
    let waiting = async || approver.pending().await.unwrap().len();

    let person = Person::signed_in(&world, &[]).await;
    person
        .until(&format!(
            "document.querySelectorAll('.need').length === {CARDS}"
        ))
        .await;
    let titles =
        "[...document.querySelectorAll('.need-title')].map(title => title.innerText.slice(0, 30))";
    let titles: HashSet<String> = serde_json::from_value(person.evaluate(titles).await).unwrap();
    assert_eq!(titles.len(), CARDS, "{titles:?}");
    assert!(
        titles.iter().all(|it| it.matches("Order").count() == 1),
        "{titles:?}"
    );
    person.type_text("jjjj").await;
    person.sees(&cards[4].action_hash).await;
    person.looks_at("queue").await;
    person.press("Approve").await;
    person
        .until(&format!(
            "document.querySelectorAll('.need').length === {CARDS} - 1"
        ))
        .await;
    person.type_text("j").await;
    person.sees(&cards[5].action_hash).await;

    person.take_phone().await;
    person.looks_at("queue-phone").await;
    person.tap(person.find("Approve").await).await;
    let next = person.find("Next").await;
    // The page's timers stand still, so that the next taps are quick however slow the machine is.
    let stop_time = "scrollTo(0, 200); window.later = setTimeout; setTimeout = () => 0";
    person.evaluate(stop_time).await;
    person.tap(next).await;
    // Whichever button the further taps land on.
    let buttons = "[...document.querySelectorAll('.decision button')]\
        .map(button => button.getBoundingClientRect()).map(box => [box.x + 20, box.y + 20])";
    person.sees(&cards[6].action_hash).await;
    let buttons: Vec<(f64, f64)> = serde_json::from_value(person.evaluate(buttons).await).unwrap();
    for button in buttons {
        person.tap(button).await;
    }
    assert_eq!(
        person
            .evaluate("[scrollY, document.querySelector('dialog')]")
            .await,
        serde_json::json!([0, null])
    );
    person.evaluate("setTimeout = later").await;
    assert_eq!(waiting().await, CARDS - 2);

    person
        .tap(person.find("Decide 28 like this together").await)
        .await;
    person.find("Approve 28").await;
    person
        .evaluate("document.querySelector('.like input').click()")
        .await;
    person.looks_at("together-phone").await;
    person.tap(person.find("Approve 27").await).await;
    eventually("one was left", async || {
        (waiting().await == 1).then_some(())
    })
    .await;
    assert_eq!(
        approver.pending().await.unwrap()[0].action_id,
        cards[0].action_id
    );
    person.met_no_fault();
}

#[tokio::test]
async fn a_request_for_help_stays_with_what_became_of_it() {
    let world = Deployment::start("").await;
    let session = world.open("<title>Sign in</title>").await;
    let person = Person::signed_in(&world, &[]).await;
    session.request_help("Please sign in").await.unwrap();
    person.sees("asks for help").await;

    let approver = world.approver().await;
    approver
        .control(session.id(), Control::Pause)
        .await
        .unwrap();
    person.sees("Paused by approver").await;
    person.send("Page.reload", serde_json::json!({})).await;
    person.find("Resume").await;
    assert!(person.text(".card").await.contains("Please sign in"));
    person.looks_at("help").await;

    person.press("Resume").await;
    person.sees("approver let the agent go on").await;
    person.until("!document.querySelector('.need')").await;
    person.met_no_fault();
}
