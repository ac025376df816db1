//! What is refused or explained before any tab is shared.

use countersign_client::{Home, Reason};

use super::{Desk, Person, SETTINGS};
use crate::harness::{Service, command, run};

#[tokio::test]
async fn up_takes_the_extension_for_an_attached_profile_unless_that_would_fail_open() {
    let folder = tempfile::tempdir().unwrap();
    let home = Home::at(folder.path());
    let countersign = async |arguments: &[&str]| run(command(&home, arguments), "").await;
    let configure = |more: &str| {
        let text = format!("[profiles.own]\nstorage = \"attached\"\n{more}\n");
        std::fs::write(folder.path().join("config.toml"), text).unwrap();
    };
    let up = ["up", "--listen", "127.0.0.1:0"];
    for (setting, named) in [
        ("dry_run = true", "`dry_run`"),
        ("approval = \"request\"", "request gate"),
        ("approval = \"both\"", "request gate"),
        ("require_sandbox = true", "sandbox"),
    ] {
        configure(setting);
        countersign(&up).await.failed_saying(&[named, "attached"]);
    }
    countersign(&["extension", "pair", "ann"])
        .await
        .failed_saying(&["[host.attached]"]);
    countersign(&["extension", "rotate"])
        .await
        .failed_saying(&["No browser is paired"]);
    let status = countersign(&["extension", "status", "--json"])
        .await
        .succeeded()
        .json();
    assert!(
        status["paired"].is_null() && status["broker_error"].is_object(),
        "{status}"
    );
    countersign(&["extension", "--out", folder.path().to_str().unwrap()])
        .await
        .failed_saying(&["holds other files"]);

    configure("");
    let mut running = Service::start(command(&home, &up)).await;
    countersign(&["extension", "pair", "ann"]).await.succeeded();
    countersign(&["extension", "pair", "a\nb"])
        .await
        .failed_saying(&["printable"]);
    let open = ["open", "http://127.0.0.1/", "--profile", "own"];
    countersign(&open).await.failed_saying(&["--actor"]);
    countersign(&[&open[..], &["--actor", "ann"]].concat())
        .await
        .failed_saying(&["countersign extension pair"]);
    running.stop().await;
}

#[tokio::test]
async fn the_extension_refuses_commands_that_reach_beyond_a_tab_and_hides_cookies() {
    let folder = tempfile::tempdir().unwrap();
    countersign_host::attached::write_extension(folder.path()).unwrap();
    let ann = Person::with_extension(folder.path().to_str().unwrap()).await;
    ann.popup
        .eval("void (self.limits = await import('./limits.js'))")
        .await;
    let verdict = async |method: &str, parameters: &str| {
        let confine = format!("async () => (limits.confine('{method}', {parameters}), 'passed')");
        ann.popup
            .eval(&format!(
                "await ({confine})().catch(error => error.message)"
            ))
            .await
            .to_string()
    };
    assert_eq!(
        verdict("Page.navigate", "{url: 'https://shop.example/'}").await,
        "\"passed\""
    );
    for (method, parameters) in [
        ("Network.getAllCookies", "{}"),
        ("Target.attachToTarget", "{}"),
        ("Page.navigate", "{url: 'file:///notes.txt'}"),
        ("DOM.setFileInputFiles", "{files: ['/notes.txt']}"),
        ("Input.dispatchKeyEvent", "{key: 'v', modifiers: 2}"),
        ("Input.dispatchMouseEvent", "{button: 'middle'}"),
    ] {
        assert!(
            verdict(method, parameters).await.contains("does not allow"),
            "{method}"
        );
    }
    let event = "{request: {url: 'u', headers: {Cookie: 'c', Authorization: 'a'}, postData: 'p'}}";
    let censored = ann
        .popup
        .eval(&format!("limits.censor('Fetch.requestPaused', {event})"))
        .await;
    assert_eq!(
        censored,
        serde_json::json!({ "request": { "url": "u", "headers": {} } })
    );
}

#[tokio::test]
async fn a_host_that_allows_only_a_dry_run_opens_no_session_in_a_persons_browser() {
    let desk = Desk::start_with(&format!("{SETTINGS}\n[host.policy]\ndry_run = true")).await;
    desk.status_when("the browser is connected", |status| status["ready"] == true)
        .await;
    let refusal = desk
        .agent_for("ann")
        .await
        .open("default")
        .await
        .unwrap_err();
    assert_eq!(refusal.reason(), Reason::Denied);
    assert!(refusal.message.contains("dry run"), "{refusal}");
}
