//! Grants, budgets, passkeys and receipts, from the console and the command line to the site.

use countersign_client::v1::Invocation;
use countersign_client::{Session, Status, action};
use serde_json::json;

use super::{Person, ask_to_click};
use crate::harness::{Deployment, TIMEOUT};

const ORDERS: &str = "<form method=post action=/record/small><input type=hidden name=total value=40>\
    <button>Small</button></form>\
    <form method=post action=/record/large><input type=hidden name=total value=900><button>Large</button></form>";
const PHONE: u32 = 360;

/// A deployment whose console has a host name, as passkeys need.
async fn with_named_console(settings: &str) -> (Deployment, String) {
    let free = std::net::TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    let url = format!("http://localhost:{}", free.port());
    let console = format!("[broker]\nconsole = \"{free}\"\nconsole_url = \"{url}\"");
    (
        Deployment::start(&format!("approval = \"write\"\n{settings}\n{console}")).await,
        url,
    )
}

async fn resize(person: &Person, width: u32) {
    let metrics =
        json!({ "width": width, "height": 800, "deviceScaleFactor": 1, "mobile": width == PHONE });
    person
        .send("Emulation.setDeviceMetricsOverride", metrics)
        .await;
}

async fn finish(session: &Session, card: &Invocation) {
    let finishing = session.agent().execute(&card.action_id);
    let _ = finishing
        .wait_for_approval(TIMEOUT)
        .await
        .unwrap()
        .succeeded()
        .unwrap();
}

#[tokio::test]
async fn a_passkey_signs_in_on_the_way_to_a_card_and_signs_its_write_at_either_size() {
    let escalation = "[[profiles.default.escalations]]\nrequest = { url = \"/record/*\" }\n\
        field = \"total\"\nabove = 100\npasskey = true";
    let (world, console) = with_named_console(escalation).await;
    let person = Person::signed_in(&world, &[]).await;
    let options = json!({
        "protocol": "ctap2", "transport": "internal",
        "hasResidentKey": true, "hasUserVerification": true, "isUserVerified": true,
    });
    person.send("WebAuthn.enable", json!({})).await;
    person
        .send(
            "WebAuthn.addVirtualAuthenticator",
            json!({ "options": options }),
        )
        .await;

    person.press("Grants").await;
    person.press("Add a passkey").await;
    person.type_text("Phone\n").await;
    person.sees("For approver/approver").await;
    person.looks_at("grants").await;
    let key = world.run(&["receipt", "key"]).await.succeeded().stdout;
    std::fs::write(world.work.join("key.pem"), &key).unwrap();

    for (width, orders) in [(1400, &["large"][..]), (PHONE, &["large", "large"])] {
        let session = world.open(ORDERS).await;
        let card = ask_to_click(&session, "Large").await;
        world
            .run(&["approve", &card.action_id])
            .await
            .failed_saying(&["passkey"]);

        resize(&person, width).await;
        person.press("Sign out").await;
        person.sees("You are not signed in").await;
        person
            .visit(&format!("{console}/#/inbox/{}", card.action_id))
            .await;
        person.looks_at(&format!("passkey-{width}")).await;
        person.press("Sign in with a passkey").await;
        person.sees("900 is above 100").await;
        person
            .until("document.querySelector('.preview canvas')")
            .await;
        person.looks_at(&format!("escalation-{width}")).await;

        person.press("Approve").await;
        finish(&session, &card).await;
        world.site.expect(orders).await;
        person.sees("with a passkey").await;
        let saved = person.saves_with("Save receipt").await;
        countersign_broker::verify_receipt(saved.as_bytes(), key.as_bytes()).unwrap();
        person.looks_at(&format!("signed-{width}")).await;

        let file = format!("{width}.json");
        world
            .json(&["receipt", "save", &card.action_id, "-o", &file])
            .await;
        let verify = ["receipt", "verify", &file, "--key", "key.pem"];
        let mut offline = world.command(&verify);
        offline.env("COUNTERSIGN_HOME", world.work.join("nowhere"));
        let shown = crate::harness::run(offline, "").await.succeeded().stdout;
        for part in ["900", "approver, with a passkey", "The receipt is intact"] {
            assert!(shown.contains(part), "{shown}");
        }

        assert!(
            shown.contains("Picture: SHA-256") && shown.contains("=> 200"),
            "{shown}"
        );

        let path = world.work.join(&file);
        std::fs::write(
            &path,
            std::fs::read_to_string(&path)
                .unwrap()
                .replace("900", "100"),
        )
        .unwrap();
        world.run(&verify).await.failed_saying(&["was changed"]);
    }
    person.met_no_fault();
}

#[tokio::test]
async fn a_cards_link_outlasts_the_sign_in_and_its_grant_is_counted_and_revoked_on_a_phone() {
    let budget = "[[profiles.default.rules]]\ndecision = \"allow\"\nrequest = { url = \"/record/small\" }\n\
        budget = { field = \"total\", sum = 100, per = \"1d\" }";
    let (world, console) = with_named_console(budget).await;
    let order = async |name: &str| {
        let session = world.open(ORDERS).await;
        let button = session.locate("button", name).await.unwrap();
        (session.act(action::click(button)).await.unwrap(), session)
    };
    assert_eq!(order("Small").await.0.status(), Status::Succeeded);
    let (step, session) = order("Large").await;

    let (person, place) = (
        Person::start().await,
        format!("#/inbox/{}", step.action_id()),
    );
    resize(&person, PHONE).await;
    person.visit(&format!("{console}/{place}")).await;
    person.sees("You are not signed in").await;
    person.visit(&super::link(&world, &[]).await).await;
    person.sees("This link works once").await;
    person.press("Sign in").await;
    person.until(&format!("location.hash === '{place}'")).await;

    person.press("Grant…").await;
    person
        .sees("/record/large, with any value or amount in total")
        .await;
    person
        .evaluate("document.querySelector('[aria-label=Uses]').select()")
        .await;
    person.type_text("5").await;
    person.looks_at("grant-phone").await;
    person.press("Approve and grant").await;
    finish(&session, step.decisive()).await;
    assert_eq!(order("Large").await.0.status(), Status::Succeeded);

    person.visit(&format!("{console}/#/grants")).await;
    person.sees("2 of 5 uses").await;
    person.sees("40 of 100 spent").await;
    person.looks_at("grants-phone").await;
    person.press("Revoke").await;
    person.sees("No grant is in force").await;

    assert_eq!(order("Large").await.0.status(), Status::AwaitingApproval);
    world.site.expect(&["small", "large", "large"]).await;
    person.met_no_fault();
}
