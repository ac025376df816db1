//! What an operator does: audit, backup, policy, saved sign-ins.

use std::process::Stdio;

use countersign_client::{Status, action};
use rustix::process::Signal;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::harness::{CHECKOUT, Deployment, TIMEOUT, command, eventually, run};

#[tokio::test]
async fn the_audit_log_names_the_approver_and_an_edited_export_does_not_verify() {
    let world = Deployment::start("").await;
    let session = world
        .open("<button onclick=\"record('paid')\">Pay</button>")
        .await;
    let mut follow = world
        .command(&["audit", "follow", "--json"])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut news = BufReader::new(follow.stdout.take().unwrap()).lines();
    for _ in 0..3 {
        let pay = session.act(action::click(
            session.locate("button", "Pay").await.unwrap(),
        ));
        world
            .json(&["approve", &pay.clone().prepare().await.unwrap().action_id])
            .await;
        let step = pay.await.unwrap().succeeded().unwrap();
        let mut events = Vec::new();
        while events
            .last()
            .is_none_or(|event| event != "action.succeeded")
        {
            let line = tokio::time::timeout(TIMEOUT, news.next_line())
                .await
                .unwrap()
                .unwrap()
                .unwrap();
            let mut entry: serde_json::Value = serde_json::from_str(&line).unwrap();
            if entry["action_id"] == step.action_id() {
                events.push(entry["event"].take());
            }
        }
        assert_eq!(
            events,
            [
                "action.approval_requested",
                "action.approved",
                "action.accepted",
                "action.succeeded"
            ]
        );
    }
    let entries = world.json(&["audit"]).await;
    let navigation = entries
        .as_array()
        .unwrap()
        .iter()
        .find(|entry| entry["details"]["action"] == "navigate");
    assert_eq!(navigation.unwrap()["details"]["origin"], world.site.origin);
    assert!(
        world
            .run(&["audit"])
            .await
            .succeeded()
            .stdout
            .contains("approver/approver")
    );
    assert_eq!(
        world
            .json(&["audit", "list", "--tail", "2"])
            .await
            .as_array()
            .unwrap()
            .len(),
        2
    );
    assert!(
        world
            .run(&["policy", "suggest"])
            .await
            .succeeded()
            .stdout
            .contains("name = \"Pay\"")
    );

    world.json(&["audit", "export", "log.jsonl"]).await;
    let verdict = world.json(&["audit", "verify", "log.jsonl"]).await;
    assert_eq!(
        verdict["head_hash"],
        world.admin().await.verify_audit().await.unwrap().head_hash
    );
    world.json(&["audit", "verify"]).await;
    let export = std::fs::read_to_string(world.work.join("log.jsonl")).unwrap();
    assert_eq!(
        world.run(&["audit", "export"]).await.succeeded().stdout,
        export
    );
    std::fs::write(
        world.work.join("log.jsonl"),
        export.replace("approver/approver", "approver/somebody"),
    )
    .unwrap();
    world
        .run(&["audit", "verify", "log.jsonl"])
        .await
        .failed_saying(&["broken"]);
}

#[tokio::test]
async fn a_restore_cannot_revive_a_spent_approval() {
    let mut world = Deployment::start("").await;
    let session = world
        .open("<button onclick=\"record('paid')\">Pay</button>")
        .await;
    let pay = session.act(action::click(
        session.locate("button", "Pay").await.unwrap(),
    ));
    world
        .approver()
        .await
        .approve(&pay.clone().prepare().await.unwrap())
        .await
        .unwrap();
    world.json(&["backup", "ledger.bak"]).await;
    let _ = pay.clone().await.unwrap().succeeded().unwrap();

    world
        .run(&["restore", "ledger.bak"])
        .await
        .failed_saying(&["broker"]);
    world.broker.kill().await;
    std::fs::write(world.work.join("junk.bak"), "not a ledger").unwrap();
    world
        .run(&["restore", "junk.bak"])
        .await
        .failed_saying(&["junk.bak"]);
    world.json(&["restore", "ledger.bak"]).await;
    world.restart_broker().await;

    assert!(session.agent().sessions(false).await.unwrap().is_empty());
    let revived = pay.await.unwrap();
    assert!(
        revived.replayed && revived.status() != Status::Succeeded,
        "{revived:?}"
    );
    world.json(&["audit", "verify"]).await;
    assert_eq!(world.site.records(), ["paid"]);
}

#[tokio::test]
async fn a_reload_takes_a_good_file_and_leaves_the_policy_after_a_bad_one() {
    let world = Deployment::start("").await;
    let session = world.open(CHECKOUT).await;
    let pay = session.locate("button", "Pay").await.unwrap();
    let waiting = session
        .act(action::click(&pay))
        .prepare()
        .await
        .unwrap()
        .action_id;
    let check = [
        "policy",
        "check",
        &world.site.origin,
        "--action",
        "click",
        "--role",
        "button",
        "--config",
        world.config.to_str().unwrap(),
    ];
    assert!(
        world
            .run(&check)
            .await
            .succeeded()
            .stdout
            .starts_with("asks")
    );
    assert_eq!(world.json(&check).await["verdict"], "asks");

    world.configure("aproval = \"none\"");
    world
        .run(&["policy", "reload"])
        .await
        .failed_saying(&["line 4"]);
    world.broker.signal(Signal::HUP);
    eventually("the broker logged its refusal", async || {
        world.broker.log().contains("unchanged").then_some(())
    })
    .await;
    assert_eq!(
        session.agent().execute(&waiting).await.unwrap().status(),
        Status::AwaitingApproval
    );

    // As an editor on Windows might save it, which is no change.
    let origin = world.site.origin.to_uppercase();
    let respelt = format!(
        "\u{feff}[profiles.default]\r\norigins = [\"{origin}/\"]\r\nnetwork = \"origins\"\r\n"
    );
    std::fs::write(&world.config, respelt).unwrap();
    assert_eq!(
        world.json(&["policy", "reload"]).await["changed_profiles"],
        json!([])
    );
    assert_eq!(
        session.agent().execute(&waiting).await.unwrap().status(),
        Status::AwaitingApproval
    );

    world.configure("approval = \"none\"");
    assert!(
        world
            .run(&check)
            .await
            .succeeded()
            .stdout
            .starts_with("allowed")
    );
    assert_eq!(
        world.json(&["policy", "reload"]).await["changed_profiles"],
        json!(["default"])
    );
    assert_eq!(
        session.agent().execute(&waiting).await.unwrap().status(),
        Status::Canceled
    );
    let _ = session
        .act(action::click(
            session.locate("button", "Pay").await.unwrap(),
        ))
        .await
        .unwrap()
        .succeeded()
        .unwrap();
    assert_eq!(world.site.records(), ["paid"]);
}

#[tokio::test]
async fn an_imported_sign_in_is_where_a_session_starts() {
    let world = Deployment::start("start_from = \"shop\"").await;
    let cookie = json!({
        "name": "user", "value": "pat", "domain": "127.0.0.1", "path": "/", "expires": -1,
        "httpOnly": true, "secure": false, "sameSite": "Lax",
    });
    let state = world.work.join("state.json");
    std::fs::write(
        &state,
        json!({ "cookies": [cookie], "origins": [] }).to_string(),
    )
    .unwrap();
    run(
        command(
            &world.host_home,
            &["profile", "import", "shop", state.to_str().unwrap()],
        ),
        "",
    )
    .await
    .succeeded();
    assert_eq!(
        run(
            command(&world.host_home, &["profile", "list", "--json"]),
            ""
        )
        .await
        .json(),
        json!(["shop"])
    );

    world.open("").await;
    assert_eq!(
        world.site.hits().last().unwrap().headers["cookie"],
        "user=pat"
    );
    let doctor = world.json(&["doctor"]).await;
    assert!(
        doctor["checks"]
            .as_array()
            .unwrap()
            .iter()
            .any(|check| check["name"] == "target default" && check["ok"] == true)
    );
}
