//! An action returns when the work that it set off is done, and waits for nothing else.

use std::time::{Duration, Instant};

use countersign_proto::time;
use countersign_proto::v1::action::Kind;
use countersign_proto::v1::{self, Reason};

use super::rig::*;

const LOAD: &str = "<script>const show = text => $('p').textContent = text;\
                    const load = (path = '/rows') => fetch(path).then(r => r.text()).then(show)</script><p></p>";

/// As component libraries draw a press.
const RIPPLE: &str = "<script>onpointerdown = event => { const ripple = event.target.appendChild(document.createElement('span'));\
                      ripple.animate({opacity: [1, 0], scale: [0, 1]}, 5000); setTimeout(() => ripple.remove(), 5000) }</script>";

/// A wait for nothing would make every click take 400 ms or more, on any machine.
async fn assert_some_click_is_quick(rig: &Rig) {
    let mut times = Vec::new();
    while times.len() < 20 && times.iter().all(|time| *time >= Duration::from_millis(400)) {
        let started = Instant::now();
        assert_has(&rig.click("Go").await.unwrap().snapshot, "Invoice 1042");
        times.push(started.elapsed());
    }
    assert!(times.len() < 20, "{times:?}");
}

#[tokio::test]
async fn a_ripple_is_not_waited_for() {
    let rig = Rig::new().await;
    rig.slow("/rows", "Invoice 1042", 0);
    each(["show('Invoice 1042')", "load()"], async |handler| {
        rig.open(&format!(
            "{LOAD}{RIPPLE}<button onclick=\"{handler}\">Go</button>"
        ))
        .await;
        assert_some_click_is_quick(&rig).await;
    })
    .await;
}

#[tokio::test]
async fn a_step_with_a_ripple_shows_what_it_brought() {
    show_what_steps_with_a_ripple_bring(&Rig::new().await).await;
    show_what_steps_with_a_ripple_bring(&Rig::with_realm_script().await).await;
}

async fn show_what_steps_with_a_ripple_bring(rig: &Rig) {
    rig.slow("/rows", "Invoice 1042", 700);
    let handlers = [
        "onclick=\"load()\"",
        "onclick=\"show('Loading'); setTimeout(load, 100)\"",
        "onclick=\"setTimeout(show, 200, 'Invoice 1042')\"",
        "onclick=\"load().then(() => { show('Almost'); setTimeout(show, 100, 'Invoice 1042') })\"",
        "onmousedown=\"setTimeout(show, 200, 'Invoice 1042')\" onclick=\"show('Opening')\"",
        "onmouseup=\"setTimeout(show, 200, 'Invoice 1042')\"",
    ];
    each(handlers, async |handler| {
        rig.open(&format!("{LOAD}{RIPPLE}<button {handler}>Go</button>"))
            .await;
        assert_has(&rig.click("Go").await.unwrap().snapshot, "Invoice 1042");
    })
    .await;
}

#[tokio::test]
async fn a_timer_is_not_waited_for_if_it_is_far_off_or_cleared_or_has_run() {
    let rig = Rig::with_realm_script().await;
    let timers = [
        "setTimeout(show, 60000, 'Signed out')",
        "setTimeout(() => {}, 550)",
        "clearTimeout(setTimeout(show, 390, 'Loading'))",
        "setTimeout(() => setTimeout(() => {}, 10))",
    ];
    each(timers, async |timer| {
        let handler = format!("show('Invoice 1042'); {timer}");
        rig.open(&format!("{LOAD}<button onclick=\"{handler}\">Go</button>"))
            .await;
        assert_some_click_is_quick(&rig).await;
    })
    .await;
}

#[tokio::test]
async fn a_ripple_that_fades_in_steps_holds_up_no_step_and_hides_no_timer() {
    let rig = Rig::with_realm_script().await;
    let fade = "const fade = () => { ripple.className += 'x'; setTimeout(() => ripple.remove(), 380) };\
                const draw = () => window.ripple = $('button').appendChild(document.createElement('span'))";
    let ripples = [
        "onpointerdown = draw; onpointerup = () => { setTimeout(() => {}); fade() }",
        "onclick = () => { draw(); setTimeout(fade, 5) }",
    ];
    each(ripples, async |ripple| {
        let open = async |handler: &str| {
            let button = format!("<button onclick=\"{handler}\">Go</button>");
            rig.open(&format!("{LOAD}<script>{fade}; {ripple}</script>{button}"))
                .await;
        };
        open("show('Invoice 1042 ' + Math.random())").await;
        assert_some_click_is_quick(&rig).await;

        open("show('Opening'); setTimeout(show, 200, 'Invoice 1042')").await;
        assert_has(&rig.click("Go").await.unwrap().snapshot, "Invoice 1042");
    })
    .await;
}

#[tokio::test]
async fn a_change_does_not_end_the_wait_for_a_timer_that_is_still_to_run() {
    let rig = Rig::with_realm_script().await;
    let handlers = [
        "setTimeout(show, 50, 'Opening'); setTimeout(show, 300, 'Invoice 1042')",
        "$('p').animate({}, 50).onfinish = () => show('Opening'); setTimeout(show, 300, 'Invoice 1042')",
        "setTimeout(show, 60000); setTimeout(show, '200', 'Invoice 1042')",
        "setTimeout(show, 60000); const id = setInterval(() => { show('Invoice 1042'); clearInterval(id) }, 200)",
    ];
    each(handlers, async |handler| {
        rig.open(&format!("{LOAD}<button onclick=\"{handler}\">Go</button>"))
            .await;
        assert_has(&rig.click("Go").await.unwrap().snapshot, "Invoice 1042");
    })
    .await;
}

#[tokio::test]
async fn the_body_of_a_writes_answer_is_waited_for_only_if_the_page_reads_it() {
    let rig = Rig::with_realm_script().await;
    rig.route(
        "/save",
        Route {
            body: "Invoice 1042".into(),
            pause: Some(Duration::from_millis(120)),
            ..Default::default()
        },
    );
    let open = async |then: &str| {
        let handler = format!("fetch('/save', {{method: 'POST'}}).then(r => {then}).then(show)");
        rig.open(&format!("{LOAD}<button onclick=\"{handler}\">Go</button>"))
            .await;
    };

    let readings = [
        "r.text()",
        "r.clone().blob().then(blob => 'Invoice ' + (1030 + blob.size))",
        "new Response(r.body).arrayBuffer().then(bytes => new TextDecoder().decode(bytes))",
        "r.body.pipeTo(new WritableStream).then(() => 'Invoice 1042')",
    ];
    each(readings, async |reading| {
        open(reading).await;
        assert_has(&rig.click("Go").await.unwrap().snapshot, "Invoice 1042");
    })
    .await;

    open("r.ok && 'Invoice 1042'").await;
    assert_some_click_is_quick(&rig).await;
}

#[tokio::test]
async fn a_step_shows_what_it_brought() {
    show_what_steps_bring(&Rig::new().await).await;
}

#[tokio::test]
async fn a_step_shows_what_it_brought_where_its_timers_are_known() {
    show_what_steps_bring(&Rig::with_realm_script().await).await;
}

async fn show_what_steps_bring(rig: &Rig) {
    rig.slow("/rows", "Invoice 1042", 300);
    rig.slow("/first", "/rows", 200);
    rig.slow("/next", "<h1>Invoice 1042</h1>", 700);
    rig.page("/app", &format!("{LOAD}<script>load()</script>"));
    rig.page("/hop", "<script>location.replace('/next')</script>");
    rig.page(
        "/refresh",
        "<meta http-equiv=refresh content='0;url=/next'>",
    );
    let script = vec![("content-type", "text/javascript".into())];
    let delay = Duration::from_millis(300);
    rig.route(
        "/chunk.js",
        Route {
            body: "show('Invoice 1042')".into(),
            headers: script,
            delay,
            ..Default::default()
        },
    );
    rig.route(
        "/moved",
        Route {
            status: Some(303),
            headers: vec![("location", format!("{}/next", rig.partner))],
            ..Default::default()
        },
    );
    let handlers = [
        "load()",
        "show('Loading'); load()",
        "fetch('/first').then(r => r.text()).then(load)",
        "const x = new XMLHttpRequest(); x.open('GET', '/rows'); x.onload = () => show(x.response); x.send()",
        "setTimeout(load, 150)",
        "show('Loading'); setTimeout(load, 100)",
        "setTimeout(() => show('Invoice 1042'), 200)",
        "requestAnimationFrame(() => requestAnimationFrame(() => show('Invoice 1042')))",
        "const c = new MessageChannel(); c.port1.onmessage = () => load(); c.port2.postMessage(0)",
        "fetch('/rows').then(r => r.text()).then(text => setTimeout(show, 100, text))",
        "fetch('/rows').then(r => r.text()).then(text => requestAnimationFrame(() => show(text)))",
        "document.startViewTransition(() => show('Invoice 1042'))",
        "load().then(() => { show('Almost'); setTimeout(show, 100, 'Invoice 1042') })",
        "(async () => { for (const n of [1, 2, 3]) await load('/first?page=' + n); load() })()",
        "show('Invoice 1042'); const p = $('p'); p.style = 'visibility:hidden'; p.offsetTop; p.style = 'transition:visibility 0s .3s'",
        "import('/chunk.js')",
        "history.pushState(null, '', '/2'); load()",
        "onhashchange = () => load(); location.hash = 'rows'",
        "location = '/next'",
        "setTimeout(() => location = '/next', 100)",
        "load('/first').then(() => location = '/next')",
        "$('p').innerHTML = '<iframe src=/next></iframe>'",
    ];
    let scripted =
        handlers.map(|handler| format!("{LOAD}<button onclick=\"{handler}\">Go</button>"));
    let sent = ["/next", "/moved", "/app", "/hop", "/refresh"]
        .map(|path| format!("<form method=post action={path}><button>Go</button></form>"));
    let framed = "<a href=/next target=f>Go</a><iframe name=f></iframe>".to_owned();
    each(
        scripted.into_iter().chain(sent).chain([framed]),
        async |html| {
            rig.open(&html).await;
            assert_has(&rig.click("Go").await.unwrap().snapshot, "Invoice 1042");
        },
    )
    .await;

    let debounce = "clearTimeout(window.t); show('Searching'); t = setTimeout(load, 300)";
    rig.open(&format!(
        "{LOAD}<input aria-label=Query oninput=\"{debounce}\">"
    ))
    .await;
    assert_has(
        &rig.fill("Query", "inv").await.unwrap().snapshot,
        "Invoice 1042",
    );
}

#[tokio::test]
async fn a_page_that_never_rests_holds_up_no_action() {
    let rig = Rig::new().await;
    rig.slow("/poll", "", 50);
    rig.slow("/forever", "", 600_000);
    let cases = [
        "<script>let flying = 0; setInterval(() => flying < 4 && (flying++, fetch('/poll?' + Date.now()).then(r => r.text()).finally(() => flying--)), 20)</script>",
        "<script>const poll = () => fetch('/poll').then(r => r.text()).then(poll); poll()</script>",
        "<script>onclick = function poll() { fetch('/poll').then(r => r.text()).then(poll) }</script>",
        "<script>fetch('/forever'); new EventSource('/forever')</script><img src=/forever><iframe src=/forever></iframe>",
        "<b>0</b><script>const tick = () => { $('b').textContent++; requestAnimationFrame(tick) }; tick()</script>",
        "<b>0</b><script>const tick = () => { $('b').textContent++; setTimeout(tick, 1) }; tick()</script>",
        "<style>@keyframes spin{to{rotate:1turn}}</style><p style='animation:spin 1s infinite;width:9px'>*",
    ];
    each(cases, async |html| {
        // Far below the limit of an action, and above what a loaded machine needs.
        let started = Instant::now();
        rig.visit(&format!("{GO}{html}")).await;
        rig.click("Go").await.unwrap();
        assert!(
            started.elapsed() < Duration::from_secs(12),
            "{:?}",
            started.elapsed()
        );
        rig.expect(html, &["go"]).await;
    })
    .await;
}

#[tokio::test]
async fn going_back_within_a_frame_waits_for_no_other_page() {
    let rig = Rig::new().await;
    rig.page("/first", "<a href=/second>Onward</a>");
    rig.page("/second", "Second");
    rig.open("<iframe src=/first></iframe>").await;
    rig.click("Onward").await.unwrap();
    let started = Instant::now();
    rig.act(Kind::Back(v1::Back {})).await.unwrap();
    assert!(
        started.elapsed() < Duration::from_secs(9),
        "{:?}",
        started.elapsed()
    );
    assert_has(&rig.snapshot().await, "Onward");
}

#[tokio::test]
async fn a_page_or_request_that_fails_is_reported() {
    let rig = Rig::new().await;
    rig.route(
        "/broken",
        Route {
            status: Some(500),
            body: "Sorry".into(),
            ..Default::default()
        },
    );
    rig.route(
        "/nothing",
        Route {
            status: Some(204),
            ..Default::default()
        },
    );
    // Bound and not listening, so that it refuses connections and stays ours.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let dead = format!("http://{}/", socket.local_addr().unwrap());
    rig.open(&format!(
        "<button onclick=fetch('/broken')>Save</button><a href=/nothing>Stay</a><a href=mailto:ann@example.com>Mail</a><a href={dead}>Dead</a>"
    ))
    .await;
    assert_has(
        &rig.click("Save").await.unwrap().warnings.concat(),
        "status 500",
    );
    assert_has(
        &rig.click("Mail").await.unwrap().warnings.concat(),
        "another program",
    );
    assert_has(&rig.click("Stay").await.unwrap().url, "/page");
    assert_fails(
        rig.click("Dead").await,
        Reason::DriverRejected,
        "ERR_CONNECTION_REFUSED",
    );
    assert_fails(
        rig.act(navigate(&dead)).await,
        Reason::DriverRejected,
        "did not load",
    );
    let shown = rig
        .act(navigate(&format!("{}/broken", rig.origin)))
        .await
        .unwrap();
    assert_has(&shown.snapshot, "Sorry");
    assert_has(&shown.warnings.concat(), "status 500");
}

#[tokio::test]
async fn waiting_ends_when_text_comes_or_goes() {
    let rig = Rig::new().await;
    let wait = |text: &str, gone: &str, milliseconds| {
        let duration = Some(time::to_wire(Duration::from_millis(milliseconds)));
        rig.act(Kind::Wait(v1::Wait {
            text: text.into(),
            text_gone: gone.into(),
            duration,
        }))
    };
    let frame = rig.page("/frame", "<p>Working</p><b hidden>Ready</b><script>onCue(() => setTimeout(() => $('p').innerHTML = 'All <b>done</b>', 300))</script>");
    rig.open(&format!("<iframe src={frame}></iframe>")).await;
    assert_fails(
        wait("Ready", "", 200).await,
        Reason::Timeout,
        "\"Ready\" did not appear",
    );
    assert_fails(
        wait("", "Working", 200).await,
        Reason::Timeout,
        "\"Working\" did not go",
    );
    rig.cue().await;
    assert_has(
        &wait("all done", "Working", 20_000).await.unwrap().snapshot,
        "All done",
    );
}
