//! The live view: what it costs, and that it ends on what the page shows.

use std::time::{Duration, Instant};

use countersign_client::action;
use futures_util::StreamExt;

use super::Person;
use crate::harness::{Deployment, Relay, Site, eventually};

#[tokio::test]
async fn a_stalled_viewer_skips_to_the_newest_frame_and_holds_up_neither_agent_nor_other_viewers() {
    let world = Deployment::start("").await;
    let session = world.open("<h1>Start</h1>").await;
    let person = Person::signed_in(&world, &[]).await;
    let stall = format!(
        "import('./api.js').then(api => {{ window.urls = []; const stalled = new Promise(go => window.go = go); \
        api.watch('WatchScreen', {{ session_id: '{}' }}, new AbortController().signal, \
        ({{ frame }}) => (urls.push(frame.url), stalled)); }})",
        session.id()
    );
    person.evaluate(&stall).await;
    person.until("urls.length === 1").await;

    let mut quick = Box::pin(world.approver().await.screen(session.id()).await.unwrap());
    let mut last = String::new();
    for number in 0..10 {
        last = world
            .site
            .page(&format!("/{number}"), &format!("<h1>{number}</h1>"));
        let _ = session
            .act(action::navigate(&last))
            .await
            .unwrap()
            .succeeded()
            .unwrap();
        while quick.next().await.unwrap().unwrap().url != last {}
    }
    assert_eq!(person.evaluate("go(), urls.length").await, 1);
    person.until("urls.length > 1").await;
    assert_eq!(person.evaluate("urls[1]").await, last);
}

#[tokio::test]
async fn no_frames_leave_the_host_while_nobody_watches() {
    /// Far above a second of heartbeats, and below one picture of the page.
    const QUIET: usize = 4000;
    let mut world = Deployment::start("").await;
    let relay = Relay::to(&world.broker.address).await;
    world.restart_host(&relay.address).await;
    let restless = "<body style=background:#0f0><h1></h1><script>setInterval(() => $('h1').textContent = Math.random(), 100)</script>";
    let session = world.open(restless).await;
    let traffic = async || {
        let before = relay.bytes();
        tokio::time::sleep(Duration::from_secs(1)).await;
        relay.bytes() - before
    };
    let becomes = async |quiet: bool| {
        eventually(&format!("quiet was {quiet}"), async || {
            ((traffic().await < QUIET) == quiet).then_some(())
        })
        .await;
    };
    let person = Person::signed_in(&world, &[]).await;
    person.press("Sessions").await;
    person.sees("Agent driving").await;
    assert!(traffic().await < QUIET);

    person
        .evaluate(&format!("location.hash = '#/sessions/{}'", session.id()))
        .await;
    person.sees_colour(1).await;
    becomes(false).await;
    for hidden in [true, false] {
        let turn = format!(
            "Object.defineProperty(document, 'hidden', {{ value: {hidden}, configurable: true }}); \
            document.dispatchEvent(new Event('visibilitychange'))"
        );
        person.evaluate(&turn).await;
        becomes(hidden).await;
    }
    person.press("Inbox").await;
    becomes(true).await;
}

#[tokio::test]
async fn an_animation_is_thinned_out_and_the_view_ends_on_its_last_picture() {
    let world = Deployment::start("").await;
    let page = "<body style=background:#0f0><h1></h1><script>let last;\
        (function draw(now) { $('h1').textContent = now; if (last) document.body.style.background = last;\
        else requestAnimationFrame(draw) })()</script>";
    let session = world.open(&Site::changeable(page)).await;
    let person = Person::signed_in(&world, &[session.id()]).await;
    person.sees_colour(1).await;

    let started = Instant::now();
    assert_eq!(
        world
            .approver()
            .await
            .screen(session.id())
            .await
            .unwrap()
            .take(40)
            .count()
            .await,
        40
    );
    assert!(
        started.elapsed() > Duration::from_millis(1500),
        "there were far more than 20 pictures a second"
    );
    world.site.run_in_page("last = '#f00'").await;
    person.sees_colour(0).await;
}

#[tokio::test]
async fn a_watcher_gets_no_picture_while_a_secret_cannot_be_blotted_out() {
    let world = Deployment::start("").await;
    let page = "<body style=background:#0f0><p style='filter:none!important'></p>\
        <input type=password aria-label=Password oninput=\"$('p').textContent = value\">";
    let session = world.open(&Site::changeable(page)).await;
    let person = Person::signed_in(&world, &[session.id()]).await;
    person.sees_colour(1).await;
    let field = session.locate("textbox", "Password").await.unwrap();
    let _ = session
        .act(action::fill(field, "correct-horse"))
        .await
        .unwrap()
        .succeeded()
        .unwrap();
    person.sees("cannot be blotted out").await;

    person.press("Take over").await;
    person
        .until("!document.querySelector('.cover').textContent")
        .await;
    person.press("Hand back").await;
    person.sees("cannot be blotted out").await;
    world
        .site
        .run_in_page("$('p').remove(); document.body.style.background = '#00f'")
        .await;
    person.sees_colour(2).await;
    person.met_no_fault();
}
