//! The origin policy without a proxy, judged by what an unlisted site receives.

use std::time::Duration;

use axum::Router;
use axum::response::Redirect;
use countersign_client::v1::Controller;
use countersign_client::{Reason, action};
use tokio_util::task::AbortOnDropHandle;

use super::{Desk, Tab, record_when, tab_titles, titled};
use crate::harness::{Site, eventually};

#[tokio::test]
async fn a_granted_tab_reaches_only_listed_origins_and_the_persons_other_tabs_reach_any() {
    let (desk, unlisted) = (Desk::start().await, Site::start().await);
    let Desk { ann, world, .. } = &desk;
    let away = &unlisted.origin;
    let mail = ann
        .visit(&unlisted.page("/mail", &titled("Mail", "<h1>Private</h1>")))
        .await;
    world.site.page(
        "/bounce",
        &format!("<script>location = '{away}/bounced'</script>"),
    );
    world.site.serve(
        "/fetcher.js",
        &[("content-type", "text/javascript")],
        "onmessage = ({data}) => fetch(data).catch(() => {}).then(() => postMessage(0))",
    );
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (detour, target) = (
        format!("http://{}", listener.local_addr().unwrap()),
        format!("{away}/redirected"),
    );
    let redirect = Router::new().fallback(axum::routing::any(Redirect::temporary(&target)));
    let _detour =
        AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, redirect).into_future()));
    desk.also_allow(&detour).await;
    let html = format!(
        "<button onclick=\"window.open('{away}/mail?popup')\">Popup</button><a href={away}/linked>Away</a>\
         <script>const old = new Worker('/fetcher.js');\
         const ask = (worker, url) => new Promise(done => {{ worker.onmessage = done; worker.postMessage(url) }});\
         const add = (tag, src) => new Promise(done => document.body.append(Object.assign(\
         document.createElement(tag), {{src, onload: done, onerror: done}})))</script>"
    );
    let (shop, session) = desk.share(&titled("Shop", &html)).await;

    for route in [
        "fetch('AWAY/fetch', {method: 'POST'}).catch(() => {})",
        "fetch('AWAY/keepalive', {keepalive: true}).catch(() => {})",
        &format!("add('img', '{detour}')"),
        "navigator.sendBeacon('AWAY/beacon')",
        "add('img', 'AWAY/image')",
        "add('script', 'AWAY/script.js')",
        "add('iframe', 'AWAY/frame')",
        "ask(old, 'AWAY/old-worker')",
        "ask(new Worker('/fetcher.js'), 'AWAY/new-worker')",
    ] {
        shop.eval(&format!("void await {}", route.replace("AWAY", away)))
            .await;
    }
    shop.eval("void await record('listed')").await;
    mail.eval("void await record('private')").await;

    // Its first request may come before the debugger does, but the agent never sees the answer.
    let popup = desk
        .attempt(
            &session,
            action::click(session.locate("button", "Popup").await.unwrap()),
        )
        .await;
    let seen = format!(
        "{:?}{:?}",
        popup.observations,
        session.snapshot().await.unwrap()
    );
    assert!(
        !seen.contains("Mail") && !seen.contains("Private"),
        "{seen}"
    );

    let direct = session
        .act(action::navigate(format!("{away}/direct")))
        .await
        .unwrap_err();
    assert_eq!(direct.reason(), Reason::Denied);
    let linked = desk
        .attempt(
            &session,
            action::click(session.locate("link", "Away").await.unwrap()),
        )
        .await;
    assert!(
        linked
            .failure()
            .is_some_and(|failure| failure.message.contains(away)),
        "{:?}",
        linked.failure()
    );
    let _ = desk.attempt(&session, action::navigate(&detour)).await;
    let _ = desk
        .attempt(
            &session,
            action::navigate(format!("{}/bounce", world.site.origin)),
        )
        .await;
    let _ = desk
        .attempt(
            &session,
            action::open_tab(format!("{}/bounce", world.site.origin)),
        )
        .await;

    ann.press("Grant Mail").await;
    ann.sees("A tab was returned").await;
    assert!(!tab_titles(&session).await.contains(&"Mail".into()));

    let paths = || {
        unlisted
            .hits()
            .into_iter()
            .map(|hit| hit.path)
            .filter(|path| path != "/mail")
    };
    assert_eq!(paths().collect::<Vec<_>>(), ["/record/private"]);
    assert_eq!(world.site.records(), ["listed"]);
    session.close().await.unwrap();
    ann.sees_in_group(&[]).await;
    shop.eval(&format!("void (location = '{away}/mine')")).await;
    eventually("the returned tab goes anywhere", async || {
        paths().find(|path| path == "/mine")
    })
    .await;
}

#[tokio::test]
async fn on_a_slow_line_the_policy_holds_in_all_that_was_running_once_a_session_opens_or_goes_on() {
    let (desk, unlisted) = (Desk::start().await, Site::start().await);
    let Desk { ann, world, wire } = &desk;
    let script = "const report = (url, to) => fetch(url).catch(() => {}).then(() => to.postMessage(0, to.window && '*'));\
        onmessage = ({data}) => report(data, self.parent ?? self)";
    world.site.serve(
        "/fetcher.js",
        &[("content-type", "text/javascript")],
        script,
    );
    let frame = world
        .site
        .page("/frame", "<script src=/fetcher.js></script>")
        .replace("127.0.0.1", "localhost");
    let html = format!(
        "<iframe src={frame}></iframe><script>const worker = new Worker('/fetcher.js');\
         const everywhere = url => Promise.all([fetch(url + '/page').catch(() => {{}}),\
         new Promise(done => {{ onmessage = done; frames[0].postMessage(url + '/frame', '*') }}),\
         new Promise(done => {{ worker.onmessage = done; worker.postMessage(url + '/worker') }})])</script>"
    );
    let mut tabs = Vec::new();
    for title in ["Shop", "Bank"] {
        tabs.push(
            ann.visit(&world.site.page(&format!("/{title}"), &titled(title, &html)))
                .await,
        );
        ann.grant(title).await;
    }
    let reach = async |tab: &Tab| {
        tab.eval(&format!("void await everywhere('{}')", unlisted.origin))
            .await
    };
    reach(&tabs[0]).await;
    assert_eq!(
        unlisted.hits().len(),
        3,
        "before the session, each route works"
    );

    wire.lag(Duration::from_millis(100));
    let session = desk.open().await;
    futures_util::future::join_all(tabs.iter().map(reach)).await;
    assert_eq!(unlisted.hits().len(), 3);

    wire.cut();
    record_when(&session, "it is paused", |record| {
        record.controller() == Controller::Paused
    })
    .await;
    desk.resume(&session).await;
    assert_eq!(tab_titles(&session).await, ["Shop", "Bank"]);
    reach(&tabs[0]).await;
    assert_eq!(unlisted.hits().len(), 3);
}
