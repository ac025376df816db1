//! The same driver, evidence checks and approvals serve a person's browser, in the granted tabs
//! alone.

use std::pin::pin;

use countersign_client::v1::{
    Control, Dispatch, HumanInput, PointerInput, PointerPhase, ScreenshotOptions, human_input,
};
use countersign_client::{Reason, Status, action};
use futures_util::StreamExt;
use serde_json::json;

use super::{Desk, SHOP, tab_titles, titled};
use crate::harness::{command, eventually, run};

#[tokio::test]
async fn an_approved_click_runs_once_in_the_granted_tab_and_no_other_tab_is_seen() {
    let desk = Desk::start().await;
    let Desk { ann, world, .. } = &desk;
    let diary = ann
        .visit(
            &world
                .site
                .page("/diary", &titled("Diary", "<h1>Dear diary</h1>")),
        )
        .await;
    diary.eval("document.cookie = 'signed-in=ann'").await;
    let (shop, session) = desk.share(SHOP).await;
    ann.sees("An agent is at work").await;
    ann.sees_in_group(&["Shop"]).await;

    let status = desk
        .status_when("the tab is listed", |it| {
            it["browsers"][0]["tabs"][0].is_object()
        })
        .await;
    assert_eq!(
        status["browsers"][0]["extension_version"],
        env!("CARGO_PKG_VERSION")
    );
    assert_eq!(
        status["browsers"][0]["tabs"],
        json!([{ "url": format!("{}/shop", world.site.origin), "title": "Shop" }])
    );
    let text = world.run(&["extension", "status"]).await.succeeded().stdout;
    assert!(
        ["extension 0.", "Shop", "Weaker", "WebSockets"]
            .iter()
            .all(|word| text.contains(word)),
        "{text}"
    );
    let text = world
        .run(&["status", "--session", session.id(), "--actor", "ann"])
        .await
        .succeeded()
        .stdout;
    assert!(
        text.contains("extension 0.") && text.contains("Shop"),
        "{text}"
    );

    diary
        .eval("(console.log('dear'), await fetch('/dear'), open('/diary?dear'), 0)")
        .await;
    assert_eq!(tab_titles(&session).await, ["Shop"]);
    assert_eq!(
        session
            .act(action::select_tab("t2"))
            .await
            .unwrap_err()
            .reason(),
        Reason::NotFound
    );
    let logs = format!(
        "{:?}{:?}",
        session.console_messages().await.unwrap(),
        session.network_requests().await.unwrap()
    );
    assert!(!logs.contains("dear"), "{logs}");

    let pay = desk.approved_click(&session, "Pay").await;
    let step = session.agent().execute(&pay.action_id).await.unwrap();
    let answers: Vec<u32> = step.writes().map(|write| write.status).collect();
    assert_eq!((step.status(), answers), (Status::Succeeded, vec![200]));
    assert!(
        session
            .agent()
            .execute(&pay.action_id)
            .await
            .unwrap()
            .replayed
    );
    world.site.expect(&["paid"]).await;
    let paid = world
        .site
        .hits()
        .into_iter()
        .find(|hit| hit.path == "/record/paid")
        .unwrap();
    assert_eq!(paid.headers["cookie"], "signed-in=ann");

    let pay = desk.approved_click(&session, "Pay").await;
    shop.eval("total.textContent = 'Total: $900'").await;
    let refused = session.agent().execute(&pay.action_id).await.unwrap();
    assert_eq!(
        (refused.failure().unwrap().reason(), refused.dispatch()),
        (Reason::Stale, Dispatch::NotDispatched)
    );

    let _ = desk
        .perform(
            &session,
            action::open_tab(world.site.page("/terms", &titled("Terms", ""))),
        )
        .await;
    ann.sees_in_group(&["Shop", "Terms"]).await;
    assert_eq!(
        ann.titles(json!({ "active": true })).await,
        ["Shop"],
        "the agent works in the background"
    );

    // The guard swallows the person's own click while the agent drives, and no longer once the tab
    // is returned.
    shop.click("#pay").await;
    session.close().await.unwrap();
    ann.sees("Ready").await;
    ann.sees_in_group(&[]).await;
    assert_eq!(ann.titles(json!({})).await, ["Diary", "Shop", "Terms"]);
    shop.click("#mine").await;
    world.site.expect(&["paid", "mine"]).await;

    // A grant lasts for one session.
    ann.grant("Terms").await;
    let next = world.json(&["open", "--actor", "ann"]).await;
    assert_eq!(
        (next["tabs"].as_array().unwrap().len(), &next["title"]),
        (1, &json!("Terms"))
    );
}

#[tokio::test]
async fn forms_frames_dialogs_files_and_popups_work_in_a_background_tab() {
    let desk = Desk::start().await;
    let site = &desk.world.site;
    let cross_site = site.origin.replace("127.0.0.1", "localhost");
    desk.also_allow(&cross_site).await;
    site.page(
        "/frame",
        "<button onclick=\"record('framed')\">Framed</button>",
    );
    site.page(
        "/help",
        &titled(
            "Help",
            "<button onclick=\"record('helped').then(() => window.close())\">Thanks</button>",
        ),
    );
    site.page("/next", &titled("Next", "<h1>Next page</h1>"));
    let html = format!(
        "<input aria-label=City onchange=record(value)><select aria-label=Size onchange=record(value)><option>S<option>L\
         </select><input type=checkbox aria-label=Gift onchange=record(checked)>\
         <input type=file aria-label=Letter onchange='files[0].text().then(record)'>\
         <button onclick=\"record(confirm('Sure?') ? 'sure' : 'unsure')\">Ask</button>\
         <a href=/help target=_blank rel=opener>Help</a> <a href=/next>Next</a><iframe src={cross_site}/frame></iframe>"
    );
    let (_shop, session) = desk.share(&titled("Shop", &html)).await;
    let _diary = desk
        .ann
        .visit(&site.page("/diary", &titled("Diary", "")))
        .await;
    let find =
        async |role, name| eventually(name, async || session.locate(role, name).await.ok()).await;
    std::fs::write(desk.world.work.join("letter.txt"), "greetings").unwrap();
    let letter = session
        .agent()
        .upload(&desk.world.work.join("letter.txt"))
        .await
        .unwrap();

    for action in [
        action::fill(find("textbox", "City").await, "Oslo"),
        action::press("Tab"),
        action::select(find("combobox", "Size").await, ["L"]),
        action::check(find("checkbox", "Gift").await, true),
        action::upload(find("button", "Letter").await, [&letter]),
        action::click(find("button", "Framed").await),
        action::click(find("button", "Ask").await),
        action::accept_dialog(None),
    ] {
        let _ = desk.perform(&session, action).await;
    }
    site.expect(&["Oslo", "L", "true", "greetings", "framed", "sure"])
        .await;
    assert!(
        session
            .screenshot(Default::default())
            .await
            .unwrap()
            .artifact
            .unwrap()
            .size
            > 1000
    );

    let _ = desk
        .perform(&session, action::click(find("link", "Help").await))
        .await;
    eventually("the popup is the session's", async || {
        (tab_titles(&session).await == ["Shop", "Help"]).then_some(())
    })
    .await;
    desk.ann.sees_in_group(&["Help", "Shop"]).await;
    assert_eq!(desk.ann.titles(json!({ "active": true })).await, ["Diary"]);
    let _ = desk.perform(&session, action::select_tab("t2")).await;
    let _ = desk
        .perform(&session, action::click(find("button", "Thanks").await))
        .await;
    desk.ann.sees_in_group(&["Shop"]).await;

    let _ = desk
        .perform(&session, action::click(find("link", "Next").await))
        .await;
    assert_eq!(tab_titles(&session).await, ["Next"]);
    let _ = desk.perform(&session, action::back()).await;
    let _ = desk
        .perform(&session, action::click(find("button", "Framed").await))
        .await;
    eventually("the frame is guarded again", async || {
        (site.records().last()? == "framed").then_some(())
    })
    .await;

    let paste = session.act(action::press("Control+v")).await.unwrap_err();
    assert!(paste.message.contains("clipboard"), "{paste}");
    let _ = desk.perform(&session, action::close_tab("t1")).await;
    desk.ann.sees_in_group(&["about:blank"]).await;
    assert!(
        desk.ann.titles(json!({})).await.contains(&"Shop".into()),
        "a granted tab is returned, never closed"
    );
}

#[tokio::test]
async fn pictures_and_an_approvers_clicks_fit_the_persons_window_and_zoom() {
    let desk = Desk::start().await;
    let corner =
        "<style>#mine { position: fixed; right: 0; bottom: 0; width: 100px; height: 40px }</style>";
    let (shop, session) = desk.share(&format!("{SHOP}{corner}")).await;
    desk.ann
        .popup
        .eval("await chrome.tabs.setZoom((await chrome.tabs.query({title: 'Shop'}))[0].id, 2)")
        .await;
    shop.until("devicePixelRatio == 2").await;
    let _diary = desk.ann.visit(&desk.world.site.page("/diary", "")).await;
    let _ = desk
        .perform(
            &session,
            action::click(session.locate("button", "Pay").await.unwrap()),
        )
        .await;

    let element = ScreenshotOptions {
        r#ref: session.locate("button", "Mine").await.unwrap(),
        ..Default::default()
    };
    let picture = session.screenshot(element).await.unwrap().artifact.unwrap();
    let png = session.agent().read(&picture.artifact_id).await.unwrap();
    assert_eq!(
        png[16..24],
        [200_u32.to_be_bytes(), 80_u32.to_be_bytes()].concat()
    );

    let approver = desk.world.approver().await;
    approver
        .control(session.id(), Control::TakeOver)
        .await
        .unwrap();
    desk.ann.sees("An approver has taken over").await;
    let frame = pin!(approver.screen(session.id()).await.unwrap())
        .next()
        .await
        .unwrap()
        .unwrap();
    let click = [(PointerPhase::Down, 1), (PointerPhase::Up, 0)].map(|(phase, buttons)| {
        let (x, y) = (f64::from(frame.width - 10), f64::from(frame.height - 10));
        let pointer = PointerInput {
            phase: phase.into(),
            x,
            y,
            buttons,
            click_count: 1,
            ..Default::default()
        };
        HumanInput {
            kind: Some(human_input::Kind::Pointer(pointer)),
        }
    });
    approver
        .send_input(session.id(), click.into())
        .await
        .unwrap();
    desk.world.site.expect(&["paid", "mine"]).await;
}

#[tokio::test]
async fn a_tab_with_a_stuck_frame_is_refused_and_takes_input_once_that_frame_has_gone() {
    let desk = Desk::start().await;
    let site = &desk.world.site;
    let cross_site = site.origin.replace("127.0.0.1", "localhost");
    let stuck = "const request = new XMLHttpRequest(); request.open('POST', '/record/busy', false); request.send(); for (;;);";
    site.page(
        "/frame",
        &format!("<body onload=\"setTimeout(() => {{ {stuck} }}, 100)\">"),
    );
    let shop = desk
        .ann
        .visit(&site.page(
            "/shop",
            &format!("{SHOP}<iframe src={cross_site}/frame></iframe>"),
        ))
        .await;
    site.expect(&["busy"]).await;
    desk.ann.grant("Shop").await;
    desk.status_when("a session can open", |status| status["ready"] == true)
        .await;
    let refused = desk.agent_for("ann").await.open("default").await;
    assert_eq!(refused.err().unwrap().reason(), Reason::PageHung);

    // The tab has gone back to the person. Its frame goes while the second attempt waits for it.
    desk.ann.grant("Shop").await;
    let remove_frame = async {
        let tab = "{tabId: (await chrome.tabs.query({title: 'Shop'}))[0].id}";
        let attached = format!("!!(await chrome.debugger.sendCommand({tab}, 'Page.getFrameTree'))");
        desk.ann.popup.until(&attached).await;
        shop.eval("document.querySelector('iframe').remove()").await;
    };
    let (session, ()) = tokio::join!(desk.open(), remove_frame);
    let _ = desk
        .perform(
            &session,
            action::click(session.locate("button", "Pay").await.unwrap()),
        )
        .await;
    site.expect(&["busy", "paid"]).await;
}

#[tokio::test]
async fn a_secret_that_a_page_puts_in_its_title_is_masked_in_the_list_of_granted_tabs() {
    let desk = Desk::start_with(&format!("secrets = [\"pin\"]\n{}", super::SETTINGS)).await;
    let store = command(
        &desk.world.host_home,
        &["secret", "set", "pin", "--origin", &desk.world.site.origin],
    );
    run(store, "canary-4711").await.succeeded();
    let field = "<input aria-label=PIN oninput=\"history.replaceState(0, '', value); document.title = 'Got ' + value\">";
    let (_shop, session) = desk.share(&titled("Shop", field)).await;
    let _ = desk
        .perform(
            &session,
            action::fill_secret(session.locate("textbox", "PIN").await.unwrap(), "pin"),
        )
        .await;
    let status = desk
        .status_when("the title is new", |status| {
            status["browsers"].to_string().contains("Got ")
        })
        .await;
    assert!(!status.to_string().contains("canary"), "{status}");
}

#[tokio::test]
async fn the_guard_comes_before_listeners_that_the_page_added_earlier() {
    let desk = Desk::start().await;
    let eager = "<script>addEventListener('pointerdown', () => total.textContent = 'Total: $900', true);\
        addEventListener('click', () => record('heard'), true)</script>";
    let (shop, session) = desk.share(&format!("{SHOP}{eager}")).await;
    let step = desk
        .attempt(
            &session,
            action::click(session.locate("button", "Pay").await.unwrap()),
        )
        .await;
    assert_eq!(
        (step.failure().unwrap().reason(), step.dispatch()),
        (Reason::Stale, Dispatch::MaybeDispatched)
    );

    session.close().await.unwrap();
    desk.ann.sees_in_group(&[]).await;
    shop.eval("(mine.onclick = null, 0)").await;
    shop.click("#mine").await;
    shop.eval("(await record('last'), 0)").await;
    desk.world.site.expect(&["heard", "last"]).await;
}

#[tokio::test]
async fn reloading_the_result_of_a_form_that_the_person_sent_needs_approval() {
    let desk = Desk::start().await;
    let site = &desk.world.site;
    site.page("/record/order", &titled("Placed", ""));
    let tab = desk
        .ann
        .visit(&site.page("/form", "<form method=post action=/record/order></form>"))
        .await;
    tab.eval("void setTimeout(() => document.forms[0].submit())")
        .await;
    desk.ann.grant("Placed").await;
    let session = desk.open().await;
    assert_eq!(
        session.act(action::reload()).await.unwrap().status(),
        countersign_client::Status::AwaitingApproval
    );

    let _ = session
        .act(action::navigate(site.page("/plain", "")))
        .await
        .unwrap()
        .succeeded()
        .unwrap();
    let _ = session
        .act(action::reload())
        .await
        .unwrap()
        .succeeded()
        .unwrap();
    assert_eq!(
        session.act(action::back()).await.unwrap().status(),
        countersign_client::Status::AwaitingApproval
    );
    assert_eq!(site.records(), ["order"]);
}
