//! Secrets and saved sign-ins, loaded onto a host from the broker's machine.

use countersign_client::{Reason, action, v1};
use serde_json::json;

use crate::harness::{Deployment, command, run};

const VALUE: &str = "canarySealed4HqPw";

#[tokio::test]
async fn what_is_loaded_from_afar_reaches_the_site_and_nothing_of_the_brokers() {
    let settings =
        "approval = \"none\"\n[profiles.shop]\nstart_from = \"shop\"\norigins = [\"{site}\"]";
    let mut world = Deployment::start_with(settings, &[("COUNTERSIGN_LOG", "trace")]).await;
    let (origin, admin) = (world.site.origin.clone(), world.admin().await);
    let key = admin.vault("local").await.unwrap().sealing_key;
    assert!(world.host.log().contains(&key));

    let set = [
        "secret",
        "set",
        "pin",
        "--origin",
        &origin,
        "--host",
        "local",
        "--host-key",
        &key,
    ];
    run(world.command(&set), VALUE).await.succeeded();
    let cookie = json!({ "name": "user", "value": VALUE, "domain": "127.0.0.1", "path": "/" });
    let state = format!("\u{feff}{}", json!({ "cookies": [cookie] }));
    std::fs::write(world.work.join("state.json"), state).unwrap();
    world
        .json(&["profile", "import", "shop", "state.json", "--host", "local"])
        .await;

    let on_host = run(command(&world.host_home, &["--json", "secret", "list"]), "");
    let listed = world.json(&["secret", "list", "--host", "local"]).await;
    assert_eq!(
        (listed[0]["name"].as_str(), &listed),
        (Some("pin"), &on_host.await.json())
    );

    let session = world.agent().await.open("shop").await.unwrap();
    let form =
        "<form action=/in method=post><input name=pin aria-label=PIN><button>Go</button></form>";
    let _ = session
        .act(action::navigate(world.site.page("/form", form)))
        .await
        .unwrap();
    let field = session.locate("textbox", "PIN").await.unwrap();
    let _ = session
        .act(action::fill_secret(field, "pin"))
        .await
        .unwrap();
    let button = action::click(session.locate("button", "Go").await.unwrap());
    let card = session.act(button).await.unwrap();
    world.json(&["approve", &card.decisive().action_id]).await;
    let _ = session
        .agent()
        .execute(&card.decisive().action_id)
        .await
        .unwrap();
    let hit = world.site.hit("/in").await;
    assert_eq!(hit.cookies(), format!("user={VALUE}"));
    assert_eq!(hit.body, format!("pin={VALUE}"));

    world
        .json(&["secret", "remove", "pin", "--host", "local"])
        .await;
    world
        .json(&["profile", "remove", "shop", "--host", "local"])
        .await;
    let left = admin.vault("local").await.unwrap();
    assert_eq!((left.secrets.len(), left.profiles.len()), (0, 0));

    world.broker.stop().await;
    let ledger = std::fs::read(world.home.path().join("broker/ledger.redb")).unwrap();
    for kept in [&ledger, world.broker.log().as_bytes()] {
        assert_eq!(memchr::memmem::find(kept, VALUE.as_bytes()), None);
    }
}

#[tokio::test]
async fn an_item_for_another_key_or_host_is_refused_with_its_cause() {
    let world = Deployment::start("").await;
    let admin = world.admin().await;
    let secret = v1::VaultSecret {
        name: "pin".into(),
        value: VALUE.into(),
        origins: vec![world.site.origin.clone()],
        ..Default::default()
    };
    let item = v1::VaultItem {
        kind: Some(v1::vault_item::Kind::Secret(secret)),
    };

    let other_key = "09".repeat(32);
    for (host, key, reason, cause) in [
        (
            "local",
            &*other_key,
            Reason::Invalid,
            "not sealed for this host",
        ),
        ("local", "0909", Reason::Invalid, "64 hexadecimal digits"),
        (
            "absent",
            &other_key,
            Reason::HostUnavailable,
            "No host absent",
        ),
    ] {
        let refusal = admin.store_on_host(host, key, &item).await.unwrap_err();
        assert_eq!(refusal.reason(), reason);
        assert!(refusal.message.contains(cause), "{refusal}");
    }
    assert_eq!(admin.vault("local").await.unwrap().secrets, []);
}

#[tokio::test]
async fn a_host_that_limits_its_broker_lets_nothing_be_replaced_or_removed_from_afar() {
    let world = Deployment::start("[host.policy]\nprofiles = [\"default\"]").await;
    let set = [
        "secret",
        "set",
        "pin",
        "--origin",
        &world.site.origin,
        "--host",
        "local",
    ];
    run(world.command(&set), VALUE).await.succeeded();

    let refused = ["[host.policy]", "on the host itself"];
    run(world.command(&set), "other")
        .await
        .failed_saying(&refused);
    for kind in ["secret", "profile"] {
        let remove = [kind, "remove", "pin", "--host", "local"];
        world.run(&remove).await.failed_saying(&refused);
    }
}
