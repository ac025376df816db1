//! Replacing the broker's CA under a running fleet.

use countersign_client::action;
use countersign_proto::trust::fingerprints;

use super::members::at;
use crate::harness::{CHECKOUT, Deployment, Service, command, eventually};

#[tokio::test]
async fn the_ca_is_replaced_with_nobody_pairing_again_and_the_old_one_then_admits_nobody() {
    // A short life makes a running host look at its certificate often.
    let mut world = Deployment::start("[broker]\ncertificate_lifetime = \"20s\"").await;
    let session = world.open(CHECKOUT).await;
    let (far, token) = (world.elsewhere("far"), world.pair(&["host", "far"]).await);
    let join = || Service::start(command(&far, &["host", "--join", &token]));
    let mut far_host = join().await;

    let (laptop, stolen) = (world.elsewhere("laptop"), world.elsewhere("stolen"));
    for (home, name) in [(&laptop, "bot"), (&stolen, "thief")] {
        let folder = home.identity("agent");
        let issue = [
            "identity",
            "issue",
            "agent",
            name,
            "--out",
            folder.to_str().unwrap(),
        ];
        world.json(&issue).await;
    }
    let whoami = ["whoami", "--broker", &world.broker.address.clone()];
    at(&laptop, &whoami).await.succeeded();

    let begun = world.json(&["ca", "rotate"]).await;
    let next = begun["next_sha256"].as_str().unwrap();
    assert_eq!(world.json(&["ca", "rotate"]).await["next_sha256"], next);
    eventually("only the laptop is left", async || {
        let waiting = world.json(&["ca"]).await["waiting"].take();
        (waiting.as_array()?.len() == 1).then_some(())
    })
    .await;
    world
        .run(&["ca", "finish"])
        .await
        .failed_saying(&["agent/bot", "--force"]);

    at(&laptop, &whoami).await.succeeded();
    assert_eq!(world.json(&["ca", "finish"]).await["sha256"], next);
    at(&laptop, &whoami).await.succeeded();
    let trusted = std::fs::read(laptop.identity("agent").join("ca.pem")).unwrap();
    assert_eq!(fingerprints(&trusted), [next]);

    // It is refused for its certificate, even if it trusts the broker.
    std::fs::write(stolen.identity("agent").join("ca.pem"), trusted).unwrap();
    at(&stolen, &whoami).await.failed_saying(&["CA"]);

    // Every connection is made anew, and the far host starts with the token of the old CA.
    far_host.stop().await;
    world.restart_broker().await;
    let mut far_host = join().await;
    let session = world.agent().await.session(session.id());
    eventually("its host is back", async || session.snapshot().await.ok()).await;
    let step = session.act(action::navigate(world.site.page("/after", "")));
    let _ = step.await.unwrap().succeeded().unwrap();
    far_host.stop().await;
}
