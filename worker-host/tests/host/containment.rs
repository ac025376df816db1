//! Real browsers against servers that they must not reach, all of them the test's own.

use std::net::{Ipv4Addr, TcpListener, UdpSocket};

use countersign_host::cdp::{Connection, SessionId};
use countersign_host::launch::{Browser, Launch};
use countersign_proto::v1::action::Kind;
use countersign_proto::v1::*;
use serde_json::{Value, json};

use crate::launch::sandboxed;
use crate::rig::{Rig, eventually, start_site, succeeded};

fn blocked(event: session_event::Kind) -> Option<String> {
    if let session_event::Kind::Blocked(blocked) = event {
        Some(blocked.origin)
    } else {
        None
    }
}

/// Without the sandbox, so that the proxy and the flags are tested alone. Each route has a port of
/// its own.
#[tokio::test]
async fn every_route_out_ends_at_the_proxy_and_the_browser_sends_nothing_of_its_own() {
    for browser in ["", "browser = 'chromium'"] {
        let rig = Rig::start(&format!("sandbox = 'off'\n{browser}")).await;
        let mut outside = Vec::new();
        let mut out = || {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
            listener.set_nonblocking(true).unwrap();
            let origin = format!("http://{}", listener.local_addr().unwrap());
            outside.push((origin.clone(), listener));
            origin
        };
        let udp = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        udp.set_nonblocking(true).unwrap();
        let datagrams = udp.local_addr().unwrap();
        rig.site.respond("/hop", 302, &[("location", &out())], "");
        for worker in ["worker", "shared", "service"] {
            rig.site.script(
                &format!("/{worker}.js"),
                &format!("fetch('{}', {{mode: 'no-cors'}})", out()),
            );
        }
        let html =
            format!(
            "<img src=/hop><iframe src={}></iframe><link rel=prefetch href={}><link rel=stylesheet href={} media=print>
            <form><input autocomplete=email name=email><input type=password></form><script>
              fetch('{}'); navigator.sendBeacon('{}'); new WebSocket('{}'.replace('http', 'ws')); open('{}');
              self.kept = [new Worker('/worker.js'), new SharedWorker('/shared.js')];
              navigator.serviceWorker.register('/service.js');
              const peer = new RTCPeerConnection({{iceServers: [{{urls: 'stun:{datagrams}'}}]}});
              const gathered = new Promise(done => peer.onicecandidate = event => event.candidate || done());
              peer.createDataChannel('x'); peer.setLocalDescription();
              Promise.allSettled([gathered, new WebTransport('https://{datagrams}').ready]).then(() => did('tried'));
            </script>",
            out(), out(), out(), out(), out(), out(), out()
        );
        let session = rig.open(rig.policy(), &html).await;
        rig.site.hit("/did/tried").await;
        for (origin, listener) in &outside {
            eventually(origin, async || {
                session.events(blocked).contains(origin).then_some(())
            })
            .await;
            assert!(listener.accept().is_err(), "{origin} was reached");
        }
        assert!(
            udp.recv(&mut [0; 1500]).is_err(),
            "a datagram left the browser"
        );
        let own: Vec<_> = session
            .events(blocked)
            .into_iter()
            .filter(|origin| !origin.contains("127.0.0.1"))
            .collect();
        assert_eq!(own, [""; 0]);
    }
}

#[tokio::test]
async fn a_refused_navigation_says_what_would_allow_it_and_the_session_lives_on() {
    let rig = Rig::start("").await;
    let outside = start_site(3).await;
    // Bound and not listening, so that it refuses connections and stays ours.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
    let dead = format!("http://{}", socket.local_addr().unwrap());
    let mut policy = rig.policy();
    policy.network.as_mut().unwrap().origins.push(dead.clone());
    let html = format!(
        "<button onclick=\"fetch('{}').catch(() => did('saved'))\">Save</button>",
        outside.origin
    );
    let session = rig.open(policy, &html).await;
    assert_eq!(
        succeeded(session.click("Save").await).blocked[0].origin,
        outside.origin
    );

    let remedy = format!("--allow {}", outside.origin);
    let direct = session
        .prepare(Kind::Navigate(Navigate {
            url: outside.origin.clone(),
        }))
        .await
        .unwrap_err();
    let hop = session
        .goto(
            &rig.site
                .respond("/hop", 302, &[("location", &outside.origin)], ""),
        )
        .await;
    for refusal in [direct, hop.outcome.unwrap().failure.unwrap()] {
        assert!(
            refusal.reason() == Reason::Denied && refusal.message.contains(&remedy),
            "{refusal}"
        );
    }
    assert!(
        session
            .goto(&dead)
            .await
            .outcome
            .unwrap()
            .failure
            .unwrap()
            .message
            .contains("connection refused")
    );
    succeeded(session.goto(&rig.site.origin).await);
    assert!(outside.hits().is_empty());
}

/// Whether a browser with no proxy setting loads each URL.
async fn loads(launch: &Launch, urls: &[String]) -> Vec<bool> {
    let (browser, channel) = Browser::launch(launch).await.unwrap();
    let (reader, writer) = channel.into_split();
    let connection = Connection::new(reader, writer);
    let target: Value = connection
        .browser()
        .call_raw("Target.createTarget", json!({ "url": "about:blank" }))
        .await
        .unwrap();
    let attach = json!({ "targetId": target["targetId"], "flatten": true });
    let attached: Value = connection
        .browser()
        .call_raw("Target.attachToTarget", attach)
        .await
        .unwrap();
    let tab = connection
        .session(serde_json::from_value::<SessionId>(attached["sessionId"].clone()).unwrap());
    let mut loaded = Vec::new();
    for url in urls {
        loaded.push(
            tab.call_raw::<Value>("Page.navigate", json!({ "url": url }))
                .await
                .unwrap()
                .get("errorText")
                .is_none(),
        );
    }
    browser.kill().await;
    loaded
}

#[tokio::test]
async fn a_sandboxed_browser_without_its_proxy_setting_reaches_neither_loopback_nor_the_hosts_files()
 {
    let (site, home) = (start_site(1).await, tempfile::tempdir().unwrap());
    std::fs::write(home.path().join("key.txt"), "key").unwrap();
    let urls = [
        site.origin.clone(),
        format!("file://{}/key.txt", home.path().display()),
    ];
    let confined = sandboxed(&home.path().join("browser")).await;
    assert!(!confined.proxied);
    assert_eq!(loads(&confined, &urls).await, [false, false]);
    assert!(site.hits().is_empty());
    assert_eq!(
        loads(
            &Launch {
                sandbox: None,
                ..confined
            },
            &urls
        )
        .await,
        [true, true],
        "the control"
    );
}
