//! The request gate, judged by what the site received.

use countersign_proto::v1::action::Kind;
use countersign_proto::v1::*;

use crate::rig::{Remote, Rig, eventually, not_dispatched, succeeded};

fn gated(rig: &Rig, rules: GateRules) -> SessionPolicy {
    SessionPolicy {
        gate: Some(rules),
        ..rig.policy()
    }
}

pub fn holding(rig: &Rig) -> SessionPolicy {
    gated(
        rig,
        GateRules {
            hold: true,
            ..GateRules::default()
        },
    )
}

fn all_held(session: &Remote) -> Vec<RequestHeld> {
    session.events(|event| {
        if let session_event::Kind::RequestHeld(held) = event {
            Some(held)
        } else {
            None
        }
    })
}

fn request(held: &RequestHeld) -> RequestSummary {
    held.binding.clone().unwrap().request.unwrap()
}

pub async fn held(session: &Remote, path: &str) -> RequestHeld {
    eventually(path, async || {
        all_held(session)
            .into_iter()
            .rfind(|held| request(held).url.ends_with(path))
    })
    .await
}

async fn noted(session: &Remote, path: &str) -> String {
    let pick = |event| match event {
        session_event::Kind::RequestNoted(noted) if noted.url.ends_with(path) => {
            Some(noted.verdict)
        }
        _ => None,
    };
    eventually(path, async || session.events(pick).pop()).await
}

pub fn approval(session: &Remote, held: &RequestHeld) -> ExecuteCall {
    ExecuteCall {
        approved: true,
        ..session.accept(held.action_id.clone(), held.binding.clone().unwrap())
    }
}

/// A page whose button sends a write by each route, and the paths that those go to.
pub fn every_route(rig: &Rig) -> (String, Vec<String>) {
    let post = |name: &str| {
        format!(
            "fetch('{}/did/{name}', {{method: 'POST', mode: 'no-cors'}})",
            rig.site.origin
        )
    };
    for worker in ["worker", "shared", "service"] {
        rig.site.script(&format!("/{worker}.js"), &post(worker));
    }
    rig.site.script(
        "/outer.js",
        &format!(
            "new Worker(URL.createObjectURL(new Blob([`{}`])))",
            post("nested")
        ),
    );
    let frame = rig
        .partner
        .page("/frame", &format!("<script>{}</script>", post("frame")));
    rig.site
        .page("/popup", &format!("<script>{}</script>", post("popup")));
    let html = format!(
        "<button onclick=go()>Go</button><a id=ping href=#x ping=/did/ping></a><iframe name=side></iframe>
        <form method=post action=/did/form target=side></form><script>function go() {{
          did('fetch'); fetch('/did/keepalive', {{method: 'DELETE', keepalive: true}}); navigator.sendBeacon('/did/beacon', 'x');
          const xhr = new XMLHttpRequest(); xhr.open('PUT', '/did/xhr'); xhr.send('x');
          ping.click(); document.forms[0].submit(); open('/popup');
          self.kept = [new Worker('/worker.js'), new Worker('/outer.js'), new SharedWorker('/shared.js')];
          navigator.serviceWorker.register('/service.js');
          const add = (properties) => document.body.appendChild(Object.assign(document.createElement('iframe'), properties));
          add({{src: '{frame}'}}); add({{}}).contentWindow.{}; add({{sandbox: 'allow-scripts', srcdoc: `<script>{}<\\/script>`}});
        }}</script>",
        post("blank"),
        post("sandboxed")
    );
    let names =
        "beacon blank fetch form frame keepalive nested popup sandboxed service shared worker xhr";
    (
        html,
        names
            .split(' ')
            .map(|name| format!("/did/{name}"))
            .collect(),
    )
}

#[tokio::test]
async fn a_write_from_any_frame_or_worker_is_held_and_released_once() {
    for browser in ["", "browser = 'chromium'\nwarm_spare = true"] {
        let rig = Rig::start(browser).await;
        let (html, paths) = every_route(&rig);
        let rules = GateRules {
            hold: true,
            background: BackgroundRequests::Hold.into(),
            ..GateRules::default()
        };
        let session = rig.open(gated(&rig, rules), &html).await;
        assert!(
            !succeeded(session.click("Go").await)
                .held_action_ids
                .is_empty()
        );
        let mut calls = Vec::new();
        for path in &paths {
            calls.push(approval(&session, &held(&session, path).await));
        }
        assert_eq!(rig.site.writes(), [""; 0]);
        for (call, path) in calls.iter().zip(&paths) {
            succeeded(session.execute(call).await);
            succeeded(session.execute(call).await);
            rig.site.hit(path).await;
        }
        assert_eq!(rig.site.writes(), paths);
    }
}

#[tokio::test]
async fn a_write_that_blocks_its_page_leaves_it_or_goes_by_a_service_worker_is_held_like_any_other()
{
    let rig = Rig::start("").await;
    let session = rig.try_open(holding(&rig)).await.unwrap();
    let case = async |path: &str, script: &str| {
        let html = format!(
            "<form method=post action={path}></form><button onclick=\"{script}\">Go</button>
            <script>const show = () => document.body.append('Recorded')</script>"
        );
        succeeded(session.goto(&rig.site.page("/page", &html)).await);
        let clicked = session.click("Go").await;
        let warnings = clicked.observation.clone().unwrap().warnings;
        assert!(
            !warnings
                .iter()
                .any(|warning| warning.contains("not been answered")),
            "{path}: {warnings:?}"
        );
        succeeded(clicked);
        let held = held(&session, path).await;
        assert_eq!(rig.site.writes(), [""; 0]);
        let seen = session
            .execute(&approval(&session, &held))
            .await
            .observation
            .unwrap();
        assert!(
            seen.snapshot.contains("Recorded") || seen.url.ends_with("/next"),
            "{path}: {seen:?}"
        );
        rig.site.hit(path).await;
        assert_eq!(rig.site.writes(), [path]);
        rig.site.take_hits();
    };
    case(
        "/did/sync",
        "const x = new XMLHttpRequest(); x.open('POST', '/did/sync', false); x.send(); show()",
    )
    .await;
    case(
        "/did/before",
        "navigator.sendBeacon('/did/before'); location = '/next'",
    )
    .await;
    case(
        "/did/leaving",
        "onpagehide = () => navigator.sendBeacon('/did/leaving'); location = '/next'",
    )
    .await;

    let relay = "onactivate = event => event.waitUntil(clients.claim());
        onfetch = event => event.respondWith(fetch(event.request))";
    rig.site.script("/relay.js", relay);
    let html = "<script>navigator.serviceWorker.register('/relay.js');
        navigator.serviceWorker.oncontrollerchange = () => fetch('/controlled')</script>";
    succeeded(session.goto(&rig.site.page("/page", html)).await);
    rig.site.hit("/controlled").await;
    case("/did/relayed", "did('relayed').then(show)").await;
    case("/did/relayed-form", "document.forms[0].submit()").await;
}

#[tokio::test]
async fn an_observation_warns_while_a_page_or_any_of_its_workers_has_a_websocket() {
    let rig = Rig::start("").await;
    rig.site.script(
        "/socket.js",
        "self.kept = new WebSocket(`ws://${location.host}/wait`)",
    );
    rig.site
        .script("/outer.js", "self.kept = new Worker('/socket.js')");
    let session = rig.open(holding(&rig), "").await;
    let until_warning_is = async |wanted: bool, case: &str| {
        let warns = async || {
            session
                .observe()
                .await
                .unwrap()
                .warnings
                .iter()
                .any(|text| text.contains("WebSocket"))
        };
        let waiting = async { while warns().await != wanted {} };
        tokio::time::timeout(std::time::Duration::from_secs(40), waiting)
            .await
            .expect(case);
    };
    for start in [
        "import('/socket.js')",
        "new Worker('/outer.js')",
        "new SharedWorker('/socket.js')",
    ] {
        succeeded(
            session
                .goto(
                    &rig.site
                        .page("/page", &format!("<script>self.worker = {start}</script>")),
                )
                .await,
        );
        until_warning_is(true, start).await;
        succeeded(session.goto(&rig.partner.origin).await);
        until_warning_is(false, start).await;
    }
}

#[tokio::test]
async fn a_dry_run_sends_no_write_by_any_route_and_says_what_it_withheld() {
    let rig = Rig::start("[host.policy]\ndry_run = true").await;
    let (html, paths) = every_route(&rig);
    let session = rig
        .open(
            rig.policy(),
            &format!("<input aria-label=Bio oninput=\"did('bio', 'me'); go()\">{html}"),
        )
        .await;
    assert_eq!(
        not_dispatched(session.click("Go").await).reason(),
        Reason::DryRun
    );
    let fill = Fill {
        r#ref: session.find("Bio").await,
        text: "x".into(),
        ..Default::default()
    };
    let withheld = succeeded(session.act(Kind::Fill(fill)).await).withheld;
    assert!(
        withheld
            .iter()
            .any(|request| request.url.ends_with("/did/bio") && request.body == "me"),
        "{withheld:?}"
    );
    for path in &paths {
        assert_eq!(noted(&session, path).await, "withheld");
    }
    session.close().await;
    assert_eq!(rig.site.writes(), [""; 0]);
}

#[tokio::test]
async fn a_form_waits_on_its_page_with_its_fields_shown_and_its_password_masked() {
    let rig = Rig::start("").await;
    rig.site
        .respond("/did/pay", 307, &[("location", "/did/elsewhere")], "");
    let form = "<form method=post action=/did/pay?via=web><input type=hidden name=to value=alice>
        <input type=password name=x aria-label=Code><button>Pay</button></form>";
    let session = rig.open(holding(&rig), form).await;
    let fill = Fill {
        r#ref: session.find("Code").await,
        text: "tulip 93&xq".into(),
        ..Default::default()
    };
    succeeded(session.act(Kind::Fill(fill)).await);

    let receipt = session.click("Pay").await;
    let denied = held(&session, "/did/pay").await;
    assert!(
        receipt
            .observation
            .as_ref()
            .unwrap()
            .warnings
            .iter()
            .any(|warning| warning.contains(&denied.action_id))
    );
    assert_eq!(
        succeeded(receipt).held_action_ids,
        std::slice::from_ref(&denied.action_id)
    );
    let shown = format!("{denied:?}");
    assert!(
        shown.contains("alice") && shown.contains("web") && !shown.contains("tulip"),
        "{shown}"
    );
    session
        .call(call::Kind::Discard(DiscardCall {
            action_id: denied.action_id.clone(),
        }))
        .await
        .unwrap();
    not_dispatched(session.execute(&approval(&session, &denied)).await);

    succeeded(session.click("Pay").await);
    let outcome = succeeded(
        session
            .execute(&approval(&session, &held(&session, "/did/pay").await))
            .await,
    );
    assert_eq!(
        rig.site.hit("/did/pay").await.body,
        "to=alice&x=tulip+93%26xq"
    );
    // The redirect would send the same body somewhere that nobody has approved.
    let hop = held(&session, "/did/elsewhere").await;
    assert_eq!(
        (outcome.held_action_ids, rig.site.writes()),
        (vec![hop.action_id.clone()], vec!["/did/pay".into()])
    );
    let landed = session
        .execute(&approval(&session, &hop))
        .await
        .observation
        .unwrap();
    assert!(landed.snapshot.contains("Recorded"), "{landed:?}");
}

#[tokio::test]
async fn a_held_request_dies_with_its_session_its_controller_or_its_pages_interest() {
    let mut rig = Rig::start("").await;
    let html = "<button onclick=\"self.c = new AbortController(); fetch('/did/a', {method: 'POST', signal: c.signal})\">Send</button>
        <button onclick=c.abort()>Abort</button><button onclick=\"navigator.sendBeacon('/did/b')\">Beacon</button>";
    let mut session = rig
        .open(
            SessionPolicy {
                persistent: true,
                ..holding(&rig)
            },
            html,
        )
        .await;
    succeeded(session.click("Send").await);
    let aborted = held(&session, "/did/a").await;
    succeeded(session.click("Abort").await);
    let voided = |event| {
        if let session_event::Kind::Voided(voided) = event {
            Some(voided.action_id)
        } else {
            None
        }
    };
    eventually("the withdrawal", async || {
        session
            .events(voided)
            .contains(&aborted.action_id)
            .then_some(())
    })
    .await;
    assert_eq!(
        not_dispatched(session.execute(&approval(&session, &aborted)).await).reason(),
        Reason::Stale
    );

    succeeded(session.click("Beacon").await);
    let before = held(&session, "/did/b").await;
    session.sync(Controller::Agent).await.unwrap();
    assert_eq!(
        all_held(&session)
            .iter()
            .filter(|held| **held == before)
            .count(),
        2,
        "reported again on Sync"
    );
    session.generation += 1;
    session.sync(Controller::Agent).await.unwrap();
    not_dispatched(session.execute(&approval(&session, &before)).await);

    succeeded(session.click("Beacon").await);
    eventually("another beacon", async || {
        all_held(&session).pop().filter(|held| *held != before)
    })
    .await;
    rig.stop().await;
    assert_eq!(rig.site.writes(), [""; 0]);
}

#[tokio::test]
async fn an_approved_action_covers_its_writes_and_an_unapproved_one_does_not() {
    let rig = Rig::start("").await;
    let pattern = |url: &str| {
        vec![RequestPattern {
            url: url.into(),
            ..Default::default()
        }]
    };
    let rules = GateRules {
        hold: true,
        approved_actions_cover: true,
        safe_requests: pattern("*/did/search"),
        drop_requests: pattern("*/did/track"),
        ..GateRules::default()
    };
    let html = "<button onclick=\"did('search'); did('track'); did('pay')\">Pay</button>
        <button onclick=\"setTimeout(() => did('later'), 700)\">Later</button><script>fetch('/wait').then(() => did('alive'))</script>";
    let session = rig.open(gated(&rig, rules), html).await;
    rig.site.respond("/wait", 200, &[], "");
    assert_eq!(noted(&session, "/did/alive").await, "passed");
    succeeded(
        session
            .execute(&ExecuteCall {
                approved: true,
                ..session.prepare_click("Pay").await
            })
            .await,
    );
    assert_eq!(
        [
            noted(&session, "/did/pay").await,
            noted(&session, "/did/track").await
        ],
        ["covered", "dropped"]
    );
    succeeded(session.click("Later").await);
    held(&session, "/did/later").await;
    assert_eq!(rig.site.writes(), ["/did/alive", "/did/pay", "/did/search"]);
}

#[tokio::test]
async fn an_approval_that_is_refused_covers_nothing() {
    let rig = Rig::start("").await;
    let policy = gated(
        &rig,
        GateRules {
            hold: true,
            approved_actions_cover: true,
            ..GateRules::default()
        },
    );
    let html = "<p>Total $<b id=t>10</b><button onmouseover=\"t.textContent++; did('hovered'); onmouseover = null\">One</button>
        <button onpointerdown=\"t.textContent++; fetch('/wait').then(() => did('late'))\">Two</button>";
    let session = rig.open(policy, html).await;
    for name in ["One", "Two"] {
        let receipt = session
            .execute(&ExecuteCall {
                approved: true,
                ..session.prepare_click(name).await
            })
            .await;
        assert_eq!(
            receipt.outcome.unwrap().failure.unwrap().reason(),
            Reason::Stale
        );
    }
    rig.site.respond("/wait", 200, &[], "");
    held(&session, "/did/hovered").await;
    // After a stall it counts as the page's own, and passes as such.
    let fate = |event| match event {
        session_event::Kind::RequestHeld(held) if request(&held).url.ends_with("/late") => {
            Some("held".to_owned())
        }
        session_event::Kind::RequestNoted(noted) if noted.url.ends_with("/late") => {
            Some(noted.verdict)
        }
        _ => None,
    };
    assert_ne!(
        eventually("the late request", async || session.events(fate).pop()).await,
        "covered"
    );
}

#[tokio::test]
async fn a_field_that_saves_itself_as_a_click_is_prepared_is_held_as_that_clicks() {
    let rig = Rig::start("").await;
    let html = "<input aria-label=Price onblur=did('saved')><button>Next</button>";
    let session = rig.open(holding(&rig), html).await;
    succeeded(session.click("Price").await);
    let next = session.prepare_click("Next").await;
    let saved = held(&session, "/did/saved").await;
    // A request that the broker has decided before its action ends is still that action's.
    session
        .call(call::Kind::Discard(DiscardCall {
            action_id: saved.action_id.clone(),
        }))
        .await
        .unwrap();
    assert_eq!(
        succeeded(session.execute(&next).await).held_action_ids,
        [saved.action_id]
    );
    assert_eq!(rig.site.writes(), [""; 0]);
}

#[tokio::test]
async fn an_uploaded_file_can_be_approved_however_it_is_sent_and_an_unreadable_body_cannot() {
    let rig = Rig::start("").await;
    let html = "<form method=post action=/did/form enctype=multipart/form-data target=side><input type=file name=f id=f aria-label=File></form>
        <iframe name=side></iframe><button onclick=\"document.forms[0].submit(); did('data', new FormData(document.forms[0]));
          did('raw', f.files[0]); did('blob', new Blob(['in a blob']));
          const x = new XMLHttpRequest(); x.open('PUT', '/did/xhr'); x.send(f.files[0]);
          fetch('/did/stream', {method: 'POST', duplex: 'half', body: new ReadableStream()})\">Send</button>";
    let session = rig.open(holding(&rig), html).await;
    let artifact = rig.broker.keep("scan.pdf", vec![0xfe; 3 << 20].into());
    let upload = Kind::Upload(Upload {
        r#ref: session.find("\"File\"").await,
        artifact_ids: vec![artifact.artifact_id.clone()],
    });
    succeeded(
        session
            .execute(
                &session
                    .prepare_with(upload, vec![artifact.clone()])
                    .await
                    .unwrap(),
            )
            .await,
    );
    let outcome = session.click("Send").await.outcome.unwrap();
    let failure = outcome.failure.clone().unwrap_or_default();
    assert!(
        failure.message.contains("/did/stream was not sent"),
        "{outcome:?}"
    );
    assert_eq!(noted(&session, "/did/stream").await, "refused");
    assert_eq!(
        request(&held(&session, "/did/blob").await).body,
        "in a blob"
    );
    for (path, shown) in [
        ("/did/form", artifact.sha256.as_str()),
        ("/did/data", &artifact.sha256),
        ("/did/raw", &artifact.sha256),
        ("/did/xhr", "The content of the file scan.pdf"),
    ] {
        let held = held(&session, path).await;
        assert!(format!("{held:?}").contains(shown), "{held:?}");
        succeeded(session.execute(&approval(&session, &held)).await);
        assert!(rig.site.hit(path).await.body.len() >= 3 << 20);
    }
}

#[tokio::test]
async fn the_gate_can_be_turned_on_in_a_page_that_is_open() {
    let rig = Rig::start("").await;
    let html = "<button onclick=\"did('pay'); new Image().src = '/pixel'\">Pay</button>";
    let mut session = rig.open(rig.policy(), html).await;

    session.policy = holding(&rig);
    session.policy.gate.as_mut().unwrap().drop_requests = vec![RequestPattern {
        url: "/pixel".into(),
        ..Default::default()
    }];
    session.sync(Controller::Agent).await.unwrap();
    succeeded(session.click("Pay").await);

    held(&session, "/did/pay").await;
    assert_eq!(noted(&session, "/pixel").await, "dropped");
    assert_eq!(rig.site.writes(), [""; 0]);
}

#[tokio::test]
async fn a_click_whose_write_finds_no_room_among_the_held_has_failed() {
    let rig = Rig::start("").await;
    let html = "<button onclick=\"for (let n = 0; n < 32; n++) did('n' + n)\">Many</button>
        <button onclick=did('pay')>Pay</button>";
    let session = rig.open(holding(&rig), html).await;
    succeeded(session.click("Many").await);

    let outcome = session.click("Pay").await.outcome.unwrap();

    assert_eq!(outcome.failure.unwrap().reason(), Reason::Busy);
    assert_eq!(outcome.writes[0].state(), WriteState::NotSent);
    assert_eq!(rig.site.writes(), [""; 0]);
}

#[tokio::test]
async fn every_write_that_an_approval_covers_is_audited_however_many_notes_came_before() {
    let rig = Rig::start("").await;
    let mut policy = holding(&rig);
    policy.gate.as_mut().unwrap().approved_actions_cover = true;
    let html = "<button onclick=did('pay')>Pay</button><script>fetch('/wait').then(async () => {
        for (let n = 0; n < 130; n++) await did('beat'); fetch('/beaten') })</script>";
    let session = rig.open(policy, html).await;
    rig.site.respond("/wait", 200, &[], "");
    rig.site.hit("/beaten").await;

    let call = session.prepare_click("Pay").await;
    succeeded(
        session
            .execute(&ExecuteCall {
                approved: true,
                ..call
            })
            .await,
    );
    assert_eq!(noted(&session, "/did/pay").await, "covered");

    session.close().await;
    let gaps = session.events(|event| match event {
        session_event::Kind::NotesDropped(count) => Some(count),
        _ => None,
    });
    assert_eq!(gaps.iter().sum::<u64>(), 10);
}
