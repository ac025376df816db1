//! `approval = "write"` in a real browser, judged by what the site received.

use std::time::Duration;

use countersign_proto::v1::action::Kind;
use countersign_proto::v1::*;
use testkit::{Hit, Route, assert_has, assert_lacks};

use crate::gate::{approval, every_route, held};
use crate::rig::{Remote, Rig, eventually, succeeded};

fn classifying(rig: &Rig, rules: GateRules) -> SessionPolicy {
    let rules = GateRules {
        hold: true,
        classify: true,
        ..rules
    };
    SessionPolicy {
        gate: Some(rules),
        ..rig.policy()
    }
}

async fn open(rig: &Rig, html: &str) -> Remote {
    rig.open(classifying(rig, GateRules::default()), html).await
}

fn cards(session: &Remote) -> Vec<RequestHeld> {
    session.events(|event| match event {
        session_event::Kind::RequestHeld(held) => Some(held),
        _ => None,
    })
}

fn binding(card: &RequestHeld) -> Binding {
    card.binding.clone().unwrap()
}

async fn approve(session: &Remote, card: &RequestHeld) -> Outcome {
    succeeded(session.execute(&approval(session, card)).await)
}

async fn deny(session: &Remote, card: &RequestHeld) {
    let action_id = card.action_id.clone();
    let discard = call::Kind::Discard(DiscardCall { action_id });
    session.call(discard).await.unwrap();
}

async fn fill(session: &Remote, name: &str, text: &str) {
    let fill = Fill {
        r#ref: session.find(&format!("textbox \"{name}\"")).await,
        text: text.into(),
        ..Default::default()
    };
    succeeded(session.act(Kind::Fill(fill)).await);
}

async fn shows(session: &Remote, text: &str) {
    let has_it = |page: &Observation| page.snapshot.contains(text);
    eventually(text, async || session.observe().await.ok().filter(has_it)).await;
}

/// Approves each card as it comes, until the site has all of `expected`.
async fn approve_until(rig: &Rig, session: &Remote, expected: &[String]) {
    let mut approved = 0;
    eventually("all is sent", async || {
        for card in cards(session).into_iter().skip(approved) {
            let asked: Vec<_> = binding(&card).requests().map(|it| it.url.clone()).collect();
            let early = rig
                .site
                .writes()
                .into_iter()
                .find(|it| asked.iter().any(|url| url.ends_with(it)));
            assert_eq!(early, None);
            session.execute(&approval(session, &card)).await;
            approved += 1;
        }
        (rig.site.writes() == expected).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_card_tells_what_changes_and_its_receipt_what_the_site_said() {
    let rig = Rig::start("").await;
    let next = rig.site.page("/next", "<p role=alert>Address saved</p>");
    rig.site
        .route("/did/save", Route::new(303, &[("location", &next)], ""));
    let form = "<form method=post action=/did/save><input type=hidden name=csrf value=9f8e7d6c5b4a>
        <p>Total: $12</p><label>Town <input name=a value=Leeds></label>
        <label>Email <input name=b value=old@example.com></label><button>Save</button></form>";
    let session = open(&rig, form).await;

    fill(&session, "Email", "new@example.com").await;
    let clicked = succeeded(session.click("Save").await);
    let card = held(&session, "/did/save").await;
    assert_eq!(
        clicked.held_action_ids,
        std::slice::from_ref(&card.action_id)
    );

    let Binding {
        write,
        request,
        evidence,
        ..
    } = binding(&card);
    let (write, fields) = (write.unwrap(), request.unwrap().fields);
    let change = FieldChange {
        label: "Email".into(),
        old_value: "old@example.com".into(),
        new_value: "new@example.com".into(),
    };
    assert_eq!(write.changes, [change]);
    assert_eq!(write.cause.unwrap().elements[0].name, "Save");
    assert_eq!(evidence.unwrap().amounts, ["Total: $12"]);
    let notes: Vec<_> = fields.iter().map(EvidenceField::note).collect();
    assert_eq!(
        notes,
        [
            FieldNote::Technical,
            FieldNote::Unchanged,
            FieldNote::Changed
        ]
    );
    assert_lacks(&fields[0].value, "9f8e");

    // The page can be read and pictured although Chromium lets nothing be asked of it.
    assert_has(
        &session.observe().await.unwrap().snapshot,
        "new@example.com",
    );
    let action_id = card.action_id.clone();
    let preview = session
        .call(call::Kind::Preview(PreviewCall { action_id }))
        .await;
    assert!(matches!(preview, Ok(Some(reply::Result::Preview(_)))));

    deny(&session, &card).await;
    assert_has(
        &session.observe().await.unwrap().snapshot,
        "new@example.com",
    );
    assert!(rig.site.writes().is_empty());

    succeeded(session.click("Save").await);
    let again = held(&session, "/did/save").await;
    let earlier = binding(&again).write.unwrap().repeats.unwrap();
    assert_eq!((earlier.action_id, earlier.sent), (card.action_id, false));

    let outcome = approve(&session, &again).await;
    assert_eq!(
        (outcome.writes[0].status, &outcome.writes[0].location),
        (303, &next)
    );
    assert_eq!(outcome.page_message, "Address saved");
    assert_eq!(rig.site.writes(), ["/did/save"]);
}

#[tokio::test]
async fn a_write_from_any_frame_or_worker_waits_for_its_card() {
    let rig = Rig::start("").await;
    let (html, mut paths) = every_route(&rig);
    // A new window has had no input, so what it sends as it loads needs a sign of a change.
    let html = html.replace(
        "open('/popup');",
        "new Image().src = '/did/trash?csrf=9f8e7d6c';",
    );
    paths.retain(|path| path != "/did/popup");
    let session = open(
        &rig,
        &html.replace("ping.click();", "").replace(">Go<", ">Send<"),
    )
    .await;

    succeeded(session.click("Send").await);
    assert!(
        rig.site
            .hits()
            .iter()
            .all(|hit| !hit.path.starts_with("/did/"))
    );
    assert!(binding(&cards(&session)[0]).requests().count() >= 5);

    approve_until(&rig, &session, &paths).await;
    assert_eq!(rig.site.hit("/did/trash").await.method, "GET");
}

#[tokio::test]
async fn a_socket_message_from_any_frame_or_worker_is_held_and_can_be_refused_outright() {
    let rig = Rig::start("").await;
    let socket = rig.site.origin.replace("http", "ws") + "/socket";
    let send = |name: &str, data: &str| {
        format!("{{ const s = new WebSocket('{socket}'); s.onerror = () => console.log('refused');
            s.onopen = () => {{ s.send('ping'); const m = 'send {name}'; s.send({data}); s.close() }} }}")
    };
    rig.site
        .script("/worker.js", &send("worker", "new Blob([m])"));
    rig.site
        .script("/shared.js", &send("shared", "new TextEncoder().encode(m)"));
    rig.site.script("/service.js", &send("service", "m"));
    let frame = rig.partner.page(
        "/frame",
        &format!("<script>{}</script>", send("frame", "m")),
    );
    let html = format!(
        "<button onclick=go()>Send</button><script>function go() {{ {}
            self.kept = [new Worker('/worker.js'), new SharedWorker('/shared.js')];
            navigator.serviceWorker.register('/service.js');
            document.body.appendChild(document.createElement('iframe')).src = '{frame}' }}</script>",
        send("page", "m")
    );
    let names = ["frame", "page", "service", "shared", "worker"].map(|it| format!("send {it}"));
    let sent = || {
        let mut sent = rig.site.messages();
        sent.retain(|message| message != "ping");
        sent.sort();
        sent
    };

    let session = open(&rig, &html).await;
    succeeded(session.click("Send").await);
    let requests = || {
        cards(&session)
            .iter()
            .map(|it| binding(it).requests().count())
            .sum::<usize>()
    };
    eventually("all wait", async || {
        (requests() == 5 && rig.site.messages().len() == 5).then_some(())
    })
    .await;
    assert!(sent().is_empty());
    for card in cards(&session) {
        assert_eq!(
            approve(&session, &card).await.writes[0].state(),
            WriteState::Sent
        );
    }
    eventually("all are sent", async || (sent() == names).then_some(())).await;

    rig.site.take_hits();
    let rules = GateRules {
        refuse_sockets: true,
        ..Default::default()
    };
    let told = "<script>const refused = new BroadcastChannel('refused'); let count = 0;
        refused.onmessage = () => document.body.append(`Refused ${++count}. `)</script>";
    let report = "new BroadcastChannel('refused').postMessage(0)";
    let tell = |script: String| script.replace("console.log('refused')", report);
    for worker in ["worker", "shared", "service"] {
        let script = format!("try {} catch {{ {report} }}", tell(send(worker, "m")));
        rig.site.script(&format!("/{worker}.js"), &script);
    }
    let session = rig
        .open(classifying(&rig, rules), &(tell(html) + told))
        .await;
    succeeded(session.click("Send").await);
    shows(&session, "Refused 4").await;
    assert!(rig.site.hits().iter().all(|hit| hit.path != "/socket"));
}

#[tokio::test]
async fn no_time_limit_of_the_page_runs_out_while_a_person_decides() {
    let rig = Rig::start("").await;
    let slow = Route {
        delay: Duration::from_millis(200),
        ..Route::html("")
    };
    rig.site.route("/did/save", slow);
    let html = "<button onclick=go()>Save</button><script>
        const post = signal => fetch('/did/save', {method: 'POST', signal});
        function go() {
          const limit = new AbortController(), xhr = new XMLHttpRequest();
          setTimeout(() => limit.abort(), 4000);
          const byXhr = new Promise((resolve, reject) => Object.assign(xhr, {onload: resolve, ontimeout: reject}));
          xhr.open('POST', '/did/save'); xhr.timeout = 4000; xhr.send();
          Promise.all([post(AbortSignal.timeout(4000)), post(limit.signal), byXhr])
            .then(() => document.body.append('Stored'), () => document.body.append('Gave up'));
          limit.signal.onabort = () => document.body.append(', and the timer still fires');
        }</script>";
    let session = open(&rig, html).await;

    succeeded(session.click("Save").await);
    tokio::time::sleep(Duration::from_millis(4200)).await;
    let [card] = &cards(&session)[..] else {
        panic!()
    };
    assert_eq!(binding(card).requests().count(), 3);
    assert_eq!(approve(&session, card).await.writes.len(), 3);
    shows(&session, "the timer still fires").await;
    assert_has(&session.observe().await.unwrap().snapshot, "Stored");
}

#[tokio::test]
async fn what_is_dropped_or_too_much_is_told_to_the_agent_and_asks_nobody() {
    let rig = Rig::start("").await;
    let html = format!(
        "<button onclick=\"fetch('{}/collect', {{method: 'POST', mode: 'no-cors'}}).catch(() => {{}})\">Details</button>
        <button onclick=\"for (let n = 0; n < 300; n++) did(n).catch(() => {{}})\">Flood</button>
        <button onclick=\"did('large', 'x'.repeat(49 << 20)).catch(() => {{}})\">Large</button>
        <button onclick=\"const save = () => did('save').catch(() => setTimeout(save, 20)); save()\">Save</button>",
        rig.partner.origin
    );
    let session = open(&rig, &html).await;

    let warnings = session.click("Details").await.observation.unwrap().warnings;
    assert_has(&warnings.concat(), "decision = \"allow\"");
    for (name, cause) in [("Flood", "more than 256 writes"), ("Large", "48 MiB")] {
        let failure = session.click(name).await.outcome.unwrap().failure;
        assert_has(&failure.unwrap().message, cause);
    }
    assert!(cards(&session).is_empty());

    succeeded(session.click("Save").await);
    deny(&session, &held(&session, "/did/save").await).await;
    eventually("the retry is dropped", async || {
        let warnings = session.observe().await.unwrap().warnings.concat();
        warnings.contains("what was not approved").then_some(())
    })
    .await;
    assert_eq!(cards(&session).len(), 1);
    assert!(rig.site.writes().is_empty() && rig.partner.writes().is_empty());
}

#[tokio::test]
async fn a_change_that_a_loop_sends_until_it_is_answered_is_shown_and_sent_once() {
    let rig = Rig::start("").await;
    let html = "<label>Seats <input id=seats name=seats value=1></label>
        <button onclick=seats.value++>More</button>
        <button onclick=\"ops = [{seats: seats.value}]; setTimeout(() => {}, 600)\">Save</button>
        <script>let n = 0, ops = []; setInterval(() => { const sent = ops;
          fetch('/sync', {method: 'POST', body: JSON.stringify({n: n++, ops})})
            .then(() => sent.length && (ops = []), () => {}) }, 100)</script>";
    let session = open(&rig, html).await;
    assert!(rig.site.wait_for_hits(|hits| hits.len() > 4).await);

    succeeded(session.click("More").await);
    succeeded(session.click("Save").await);
    let card = held(&session, "/sync").await;
    let change = &binding(&card).write.unwrap().changes[0];
    assert_eq!((&*change.old_value, &*change.new_value), ("1", "2"));

    approve(&session, &card).await;
    let sent = rig.site.hits().len();
    assert!(rig.site.wait_for_hits(|hits| hits.len() > sent + 2).await);
    let has_change = |hit: &Hit| String::from_utf8_lossy(&hit.body).contains("seats");
    assert_eq!(rig.site.hits().into_iter().filter(has_change).count(), 1);
    assert_eq!(cards(&session).len(), 1);
}
