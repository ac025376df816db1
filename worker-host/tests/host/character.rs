//! What sites and their scripts take the browser for, and its window.

use std::process::Stdio;

use countersign_proto::v1::*;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use crate::rig::{Rig, eventually};

const REPORT: &str = "const {locale, timeZone} = Intl.DateTimeFormat().resolvedOptions();
    const {userAgent, onLine, language} = navigator;
    const body = JSON.stringify({userAgent, onLine, language, locale, timeZone});
    fetch('/did/' + (self.name || self.constructor.name), {method: 'POST', body});";
const PLACES: [&str; 5] = [
    "Window",
    "frame",
    "DedicatedWorkerGlobalScope",
    "SharedWorkerGlobalScope",
    "ServiceWorkerGlobalScope",
];

/// A page that reports from each of the places, and then runs `script`.
fn everywhere(rig: &Rig, script: &str) -> String {
    rig.site.script("/report.js", REPORT);
    let frame = (rig.partner).page("/frame", &format!("<script>{REPORT}</script>"));
    format!(
        "<iframe name=frame src={frame}></iframe><script src=/report.js></script><script>
        self.kept = [new Worker('/report.js'), new SharedWorker('/report.js')];
        navigator.serviceWorker.register('/report.js'); {script}</script>"
    )
}

/// What a place reported, with its request's headers.
async fn report(rig: &Rig, place: &str) -> Value {
    let is_frame = place == "frame";
    let site = if is_frame { &rig.partner } else { &rig.site };
    let hit = site.hit(&format!("/did/{place}")).await;

    let mut report: Value = serde_json::from_slice(&hit.body).unwrap();
    for (name, value) in &hit.headers {
        report[name.as_str()] = value.to_str().unwrap().into();
    }
    report
}

fn with(rig: &Rig, settings: BrowserSettings) -> SessionPolicy {
    SessionPolicy {
        browser: Some(settings),
        ..rig.policy()
    }
}

#[tokio::test]
async fn every_frame_and_worker_in_the_sandbox_is_an_ordinary_chrome_that_is_online() {
    for config in ["warm_spare = true", "browser = 'chromium'"] {
        let rig = Rig::start(&format!("sandbox = 'required'\n{config}")).await;
        rig.open(rig.policy(), &everywhere(&rig, "")).await;

        for place in PLACES {
            let seen = report(&rig, place).await;
            let text = |key: &str| seen[key].as_str().unwrap();
            assert!(text("userAgent").contains(") Chrome/"), "{place}: {seen}");
            assert_eq!(text("user-agent"), text("userAgent"), "{place}");
            assert!(text("accept-language").starts_with("en-US,en"), "{place}");
            assert_eq!(seen["onLine"], true, "{place}");
        }
        for hit in [rig.site.hits(), rig.partner.hits()].concat() {
            let headers = format!("{:?}", hit.headers);
            assert!(!headers.contains("Headless"), "{}: {headers}", hit.path);
        }
    }
}

#[tokio::test]
async fn a_profile_sets_the_user_agent_locale_time_zone_and_permissions() {
    let settings = BrowserSettings {
        user_agent: "Back office/2".into(),
        locale: "de-CH".into(),
        time_zone: "Asia/Tokyo".into(),
        permissions: vec!["geolocation".into()],
        geolocation: Some(Position {
            latitude: 47.5,
            longitude: 8.5,
        }),
        ..Default::default()
    };
    let asking = "navigator.geolocation.getCurrentPosition(async ({coords}) => did('asked', JSON.stringify(
        [coords.latitude, (await navigator.permissions.query({name: 'clipboard-read'})).state != 'granted'])))";

    for config in ["warm_spare = true", "browser = 'chromium'\nsandbox = 'off'"] {
        let rig = Rig::start(config).await;
        (rig.open(with(&rig, settings.clone()), &everywhere(&rig, asking))).await;

        for place in PLACES {
            let seen = report(&rig, place).await;
            let values = ["userAgent", "user-agent", "timeZone"].map(|key| &seen[key]);
            assert_eq!(values, ["Back office/2", "Back office/2", "Asia/Tokyo"]);
            let languages = seen["accept-language"].as_str().unwrap();
            assert!(languages.starts_with("de-CH,de"), "{place}: {seen}");
            if PLACES[..3].contains(&place) {
                assert_eq!(
                    [&seen["language"], &seen["locale"]],
                    ["de-CH"; 2],
                    "{place}"
                );
            }
        }
        let asked = rig.site.hit("/did/asked").await.body;
        assert_eq!(asked, json!([47.5, true]).to_string());
    }
}

#[tokio::test]
async fn a_time_zone_that_the_browser_does_not_know_opens_no_session() {
    let rig = Rig::start("").await;
    let settings = BrowserSettings {
        time_zone: "Europe/Zurik".into(),
        ..Default::default()
    };
    let refusal = rig.try_open(with(&rig, settings)).await.err().unwrap();
    assert!(refusal.message.contains("no `time_zone`"), "{refusal}");
}

#[tokio::test]
async fn a_person_who_has_taken_over_clicks_in_a_headed_browsers_own_window() {
    let mut server = Command::new("Xvfb");
    server.args(["-displayfd", "1", "-nolisten", "tcp", "-terminate"]);
    server.stdout(Stdio::piped()).stderr(Stdio::null());
    let mut server = server.kill_on_drop(true).spawn().unwrap();
    let mut said = BufReader::new(server.stdout.take().unwrap()).lines();
    let display = format!(":{}", said.next_line().await.unwrap().unwrap());

    let config = format!("sandbox = 'required'\nheaded = true\ndisplay = '{display}'");
    let rig = Rig::start(&config).await;
    let html = "<button style='position: fixed; inset: 0' onclick=did('click')>Go</button>";
    let mut session = rig.open(rig.policy(), html).await;
    session.find("Go").await;
    session.generation += 1;
    session.sync(Controller::Human).await.unwrap();

    eventually("a click in the window", async || {
        let mut mouse = Command::new("xdotool");
        mouse.args(["mousemove", "400", "400", "click", "1"]);
        assert!(
            mouse
                .env("DISPLAY", &display)
                .status()
                .await
                .unwrap()
                .success()
        );
        rig.site
            .hits()
            .into_iter()
            .find(|it| it.path == "/did/click")
    })
    .await;
    session.close().await;
}
