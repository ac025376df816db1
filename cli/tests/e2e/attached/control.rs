//! Whose browser it is, and how its person takes it back.

use countersign_client::v1::{Controller, SessionState};
use countersign_client::{Reason, Status, action};
use serde_json::json;

use super::{Desk, SHOP, record_when, tab_titles, titled};
use crate::harness::eventually;

#[tokio::test]
async fn only_its_persons_agent_opens_it_and_the_person_can_help_return_a_tab_and_stop() {
    let desk = Desk::start().await;
    let Desk { ann, world, .. } = &desk;
    let (shop, session) = desk.share(SHOP).await;
    for stranger in ["bob", "Ann", ""] {
        let agent = desk.agent_for(stranger).await;
        assert_eq!(
            agent.open("default").await.unwrap_err().reason(),
            Reason::Denied,
            "{stranger}"
        );
        assert_eq!(
            agent
                .session(session.id())
                .snapshot()
                .await
                .unwrap_err()
                .reason(),
            Reason::NotFound
        );
        let targets = agent.targets().await.unwrap().targets;
        assert_eq!(
            targets[0].profiles[0].attached.as_ref().unwrap().browsers,
            []
        );
    }

    let _diary = ann
        .visit(&world.site.page("/diary", &titled("Diary", "")))
        .await;
    let front = async || ann.titles(json!({ "active": true })).await;
    assert_eq!(front().await, ["Diary"]);
    session
        .request_help("Confirm <b>it</b> yourself")
        .await
        .unwrap();
    ann.sees("Confirm <b>it</b> yourself").await;
    eventually("the tab is in front", async || {
        (front().await == ["Shop"]).then_some(())
    })
    .await;
    assert_eq!(
        session.snapshot().await.unwrap_err().reason(),
        Reason::NotInControl
    );
    shop.click("#mine").await;
    world.site.expect(&["mine"]).await;
    record_when(&session, "the person has it", |record| {
        record.controller() == Controller::Human
    })
    .await;
    assert_eq!(
        session.resume().await.unwrap_err().reason(),
        Reason::NotInControl,
        "it cannot look in on them"
    );
    ann.press("Hand back").await;
    record_when(&session, "it is handed back", |record| {
        record.controller() == Controller::ResumePending
    })
    .await;
    session.resume().await.unwrap();

    ann.grant("Diary").await;
    eventually("it has both", async || {
        (tab_titles(&session).await == ["Shop", "Diary"]).then_some(())
    })
    .await;
    ann.press("Return Diary").await;
    eventually("it is returned", async || {
        (tab_titles(&session).await == ["Shop"]).then_some(())
    })
    .await;
    ann.grant("Diary").await;
    eventually("it has both", async || {
        (tab_titles(&session).await == ["Shop", "Diary"]).then_some(())
    })
    .await;
    ann.popup
        .eval("await chrome.tabs.ungroup((await chrome.tabs.query({title: 'Diary'}))[0].id)")
        .await;
    eventually("it is dragged out", async || {
        (tab_titles(&session).await == ["Shop"]).then_some(())
    })
    .await;
    let _ = desk
        .perform(
            &session,
            action::click(session.locate("button", "Pay").await.unwrap()),
        )
        .await;

    let pay = desk.approved_click(&session, "Pay").await;
    ann.press("Stop").await;
    let record = record_when(&session, "it has ended", |record| {
        record.state() != SessionState::Ready
    })
    .await;
    assert!(record.end_cause.unwrap().message.contains("pressed Stop"));
    assert_eq!(
        session
            .agent()
            .execute(&pay.action_id)
            .await
            .unwrap()
            .status(),
        Status::Canceled
    );
    ann.sees_in_group(&[]).await;
    desk.status_when("it is paused", |status| {
        status["problem"]
            .as_str()
            .is_some_and(|it| it.contains("paused"))
    })
    .await;
    assert_eq!(
        session.agent().open("default").await.unwrap_err().reason(),
        Reason::NotInControl
    );
    shop.click("#mine").await;
    world.site.expect(&["mine", "paid", "mine"]).await;
}
