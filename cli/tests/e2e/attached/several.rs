//! Several sessions in one browser, and the agent's tab in front.

use countersign_client::v1::{Controller, SessionState};
use countersign_client::{Reason, action};
use serde_json::json;

use super::{Desk, SHOP, record_when, tab_titles, titled};
use crate::harness::eventually;

#[tokio::test]
async fn each_session_has_its_own_tabs_and_its_own_request_for_help() {
    let desk = Desk::start().await;
    let Desk { ann, world, .. } = &desk;
    let (_shop, first) = desk.share(SHOP).await;
    let second = desk.open().await;
    let [news, mail] =
        ["News", "Mail"].map(|it| world.site.page(&format!("/{it}"), &titled(it, "")));
    let _ = desk.perform(&second, action::navigate(news)).await;

    let _mail = ann.visit(&mail).await;
    ann.press("Grant to session 2 Mail").await;
    eventually("the second has the tab", async || {
        (tab_titles(&second).await == ["News", "Mail"]).then_some(())
    })
    .await;
    assert_eq!(tab_titles(&first).await, ["Shop"]);

    // One waits for the person while the other works.
    second.request_help("Read the news").await.unwrap();
    ann.sees("Read the news").await;
    let pay = action::click(first.locate("button", "Pay").await.unwrap());
    let _ = desk.perform(&first, pay).await;
    world.site.expect(&["paid"]).await;
    ann.press("Hand back").await;
    record_when(&second, "it is handed back", |it| {
        it.controller() == Controller::ResumePending
    })
    .await;
    assert_eq!(
        first.record().await.unwrap().controller(),
        Controller::Agent
    );

    // After a cut, each gets its own tabs back.
    ann.end_worker().await;
    for session in [&first, &second] {
        record_when(session, "it is interrupted", |it| it.interrupted).await;
    }
    desk.resume(&first).await;
    record_when(&second, "it is resumed too", |it| !it.interrupted).await;
    assert_eq!(tab_titles(&first).await, ["Shop"]);

    first.close().await.unwrap();
    ann.sees_in_group(&["Mail", "News"]).await;

    let mut all = vec![second];
    while all.len() < 8 {
        all.push(desk.open().await);
    }
    let ninth = desk.agent_for("ann").await.open("default").await;
    assert_eq!(ninth.unwrap_err().reason(), Reason::Busy);
    ann.press("Stop").await;
    for session in &all {
        record_when(session, "it has ended", |it| {
            it.state() != SessionState::Ready
        })
        .await;
    }
    ann.sees_in_group(&[]).await;
}

#[tokio::test]
async fn the_agents_tab_comes_to_the_front_only_when_the_person_asks() {
    let desk = Desk::start().await;
    let Desk { ann, world, .. } = &desk;
    let page = |title: &str| world.site.page(&format!("/{title}"), &titled(title, ""));
    let in_front = async |title: &str| {
        let is_so = async || (ann.titles(json!({ "active": true })).await == [title]).then_some(());
        eventually(title, is_so).await;
    };
    let (_shop, session) = desk.share(SHOP).await;
    let _diary = ann.visit(&page("Diary")).await;

    let _ = desk.perform(&session, action::open_tab(page("News"))).await;
    in_front("Diary").await;
    ann.press("Show Shop").await;
    in_front("Shop").await;

    ann.popup
        .eval("document.getElementById('follows').click()")
        .await;
    ann.popup
        .until("(await chrome.storage.local.get('follows')).follows")
        .await;
    let _ = desk.perform(&session, action::open_tab(page("Mail"))).await;
    in_front("Mail").await;
}
