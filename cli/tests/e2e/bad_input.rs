//! Bad input gets an error that names the cause and the remedy, and costs nothing.

use std::time::{Duration, SystemTime};

use countersign_broker::Authority;
use countersign_client::{Home, Reason, action, may_have_run};
use countersign_proto::identity::Role;

use crate::harness::{CHECKOUT, Deployment, command, run};

#[tokio::test]
async fn the_session_outlives_every_bad_action() {
    let world = Deployment::start("approval = \"none\"").await;
    let session = world.open(CHECKOUT).await;
    let (note, pay) = (
        session.locate("textbox", "Note").await.unwrap(),
        session.locate("button", "Pay").await.unwrap(),
    );
    let with_user = world.site.origin.replace("//", "//user:password@");
    for (action, reason, words) in [
        (action::click("e99999"), Reason::NotFound, "e99999"),
        (action::click(""), Reason::Invalid, "ref"),
        (
            action::navigate("file:///page.html"),
            Reason::Invalid,
            "http",
        ),
        (
            action::navigate("javascript:record('ran')"),
            Reason::Invalid,
            "http",
        ),
        (action::navigate(with_user), Reason::Invalid, "user"),
        (
            action::navigate(crate::harness::Site::start().await.origin),
            Reason::Denied,
            "--allow",
        ),
        (
            action::fill(&note, "x".repeat(20_000)),
            Reason::Invalid,
            "16384",
        ),
        (
            action::fill(&note, "x".repeat(5_000_000)),
            Reason::Invalid,
            "large",
        ),
        (action::press("Contrl+q"), Reason::Invalid, "Contrl"),
        (Default::default(), Reason::Invalid, "action"),
    ] {
        let failure = session
            .act(action)
            .await
            .and_then(|step| step.succeeded())
            .unwrap_err();
        assert_eq!(failure.reason(), reason, "{failure}");
        assert!(
            failure.message.contains(words),
            "no {words:?} in: {failure}"
        );
        assert!(!may_have_run(&failure), "{failure:?}");
    }
    let _ = session
        .act(action::fill(&note, "one"))
        .request_id("same")
        .await
        .unwrap();
    assert_eq!(
        session
            .act(action::fill(&note, "two"))
            .request_id("same")
            .await
            .unwrap_err()
            .reason(),
        Reason::Conflict
    );

    let _ = session
        .act(action::click(pay))
        .await
        .unwrap()
        .succeeded()
        .unwrap();
    world.site.expect(&["paid"]).await;
    let order = world.site.hits().pop().unwrap();
    assert_eq!(
        (order.method.as_str(), &order.body[..]),
        ("POST", &b"to=alice&note=one"[..])
    );
}

#[tokio::test]
async fn an_expired_or_foreign_certificate_a_wrong_role_or_a_second_broker_is_named() {
    let world = Deployment::start("").await;
    let ours = Authority::open(&world.home.path().join("broker")).unwrap();
    let past = SystemTime::now() - Duration::from_secs(60);
    ours.issue_until(
        "default",
        Role::Approver,
        "old",
        &world.home.identity("old"),
        past,
    )
    .unwrap();
    let theirs = Authority::open(&world.work).unwrap();
    for name in ["foreign", "disguised"] {
        theirs
            .issue("default", Role::Approver, name, &world.home.identity(name))
            .unwrap();
    }
    // This one trusts the broker, so it is the broker that must refuse it.
    std::fs::copy(
        world.home.identity("agent").join("ca.pem"),
        world.home.identity("disguised").join("ca.pem"),
    )
    .unwrap();

    for (identity, words) in [
        ("old", ["expired", "identity issue"]),
        ("foreign", ["TLS", "identity issue"]),
        ("disguised", ["TLS", "identity issue"]),
        ("missing", ["cert.pem", "identity issue"]),
        ("agent", ["agent", "approver"]),
    ] {
        world
            .run(&["approvals", "--identity", identity])
            .await
            .failed_saying(&words);
    }
    world
        .run(&["mcp", "--identity", "approver"])
        .await
        .failed_saying(&["agent's identity"]);
    world
        .run(&["broker", "--listen", "127.0.0.1:0"])
        .await
        .failed_saying(&["broker", "COUNTERSIGN_HOME"]);
    assert_eq!(world.json(&["approvals"]).await, serde_json::json!([]));
}

#[tokio::test]
async fn what_keeps_up_from_starting_is_named_with_its_remedy() {
    let folder = tempfile::tempdir().unwrap();
    let home = Home::at(folder.path().join("home"));
    let up = |more: &[&str]| command(&home, &[&["up", "--listen", "127.0.0.1:0"], more].concat());

    let config = folder.path().join("config.toml");
    std::fs::write(&config, "[profiles.default]\naproval = \"none\"\n").unwrap();
    run(up(&["--config", config.to_str().unwrap()]), "")
        .await
        .failed_saying(&["line 2", "aproval", "approval"]);
    run(up(&["--config", "absent.toml"]), "")
        .await
        .failed_saying(&["absent.toml"]);
    run(up(&["--allow", "example"]), "")
        .await
        .failed_saying(&["not an origin"]);

    for mut browserless in [
        up(&[]),
        command(&home, &["doctor"]),
        command(&home, &["demo", "--yes"]),
    ] {
        browserless.env("COUNTERSIGN_BROWSER", folder.path().join("no-browser"));
        run(browserless, "")
            .await
            .failed_saying(&["no-browser", "install chromium"]);
    }

    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    run(command(&home, &["up", "--listen", &address]), "")
        .await
        .failed_saying(&[&address, "--listen"]);
}

#[tokio::test]
async fn every_error_is_json_when_json_is_asked_for() {
    let folder = tempfile::tempdir().unwrap();
    let home = Home::at(folder.path());
    for (arguments, code, reason, words) in [
        (
            &["approvals", "--json"][..],
            1,
            "BROKER_UNAVAILABLE",
            "countersign up",
        ),
        // These two may be repeats, so they must not read as "it did not run".
        (
            &["continue", "act_1", "--json"],
            4,
            "BROKER_UNAVAILABLE",
            "may have run",
        ),
        (
            &["click", "e1", "--request-id", "order-1", "--json"],
            4,
            "BROKER_UNAVAILABLE",
            "--request-id order-1",
        ),
        (
            &["click", "e1", "--json"],
            1,
            "BROKER_UNAVAILABLE",
            "countersign up",
        ),
        (&["--json", "clik", "e1"], 2, "INVALID", "click"),
        (&["fill", "e1", "--json"], 2, "INVALID", "TEXT"),
        (
            &["open", "file:///page.html", "--json"],
            1,
            "INVALID",
            "http",
        ),
    ] {
        let error = run(command(&home, arguments), "").await.exited(code).json()["error"].take();
        assert_eq!(error["reason"], reason, "{error}");
        assert!(
            error["message"].as_str().unwrap().contains(words),
            "{error}"
        );
    }
}
