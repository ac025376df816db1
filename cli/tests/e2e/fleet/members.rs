//! Joining, staying and being shut out, as a person at the command line meets them.

use std::time::SystemTime;

use countersign_client::v1::{Owner, SessionState};
use countersign_client::{Agent, Connection, Credentials, Home, action};
use serde_json::json;

use crate::harness::{CHECKOUT, Deployment, Ran, Service, command, eventually, run};

impl Deployment {
    pub(super) async fn pair(&self, arguments: &[&str]) -> String {
        self.run(&[&["pair"], arguments].concat())
            .await
            .succeeded()
            .stdout
            .trim()
            .to_owned()
    }

    /// The home of another machine.
    pub(super) fn elsewhere(&self, name: &str) -> Home {
        Home::at(self.work.join(name))
    }
}

pub(super) async fn at(home: &Home, arguments: &[&str]) -> Ran {
    run(command(home, arguments), "").await
}

#[tokio::test]
async fn a_token_is_all_that_a_laptop_needs_and_no_mistake_spends_it() {
    let world = Deployment::start("").await;
    let (laptop, token) = (
        world.elsewhere("laptop"),
        world.pair(&["agent", "bot"]).await,
    );
    at(&laptop, &["join", &token[..token.len() - 9]])
        .await
        .failed_saying(&["not a whole join token"]);
    at(&laptop, &["host", "--join", &token])
        .await
        .failed_saying(&["role agent", "not spent"]);
    world
        .run(&["join", &token])
        .await
        .failed_saying(&["agent/agent", "not spent", "--force"]);
    let (closed, open) = (
        std::net::TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr(),
        &world.broker.address,
    );
    let closed = closed.unwrap().to_string();
    at(&laptop, &["join", &token, "--broker", &closed])
        .await
        .failed_saying(&[&closed, "not spent"]);

    let both = format!("{closed},{open}");
    let joined = at(&laptop, &["join", &token, "--broker", &both, "--json"])
        .await
        .succeeded()
        .json();
    assert_eq!(joined["identity"], "spiffe://countersign/default/agent/bot");
    assert_eq!(
        std::fs::read_to_string(laptop.identity("agent").join("address"))
            .unwrap()
            .trim(),
        both
    );
    let token = world.pair(&["agent", "bot"]).await;
    at(&laptop, &["join", &token, "--force"]).await.succeeded();
    at(&laptop, &["join", &world.pair(&["approver", "ana"]).await])
        .await
        .succeeded();
    at(&laptop, &["open", &world.site.page("/page", CHECKOUT)])
        .await
        .succeeded();
    assert_eq!(
        at(&laptop, &["sessions", "--json"])
            .await
            .succeeded()
            .json()[0]["agent"],
        "bot"
    );
    at(&laptop, &["pair"])
        .await
        .failed_saying(&["identities/admin"]);
    at(&laptop, &["identity", "issue", "agent", "x"])
        .await
        .failed_saying(&["has no CA"]);
    at(&laptop, &["host"])
        .await
        .failed_saying(&["host --join TOKEN"]);
    at(&laptop, &["up", "--listen", "127.0.0.1:0"])
        .await
        .failed_saying(&["has joined the broker", open]);

    let mut mcp = crate::harness::Mcp::start(command(&laptop, &["mcp"])).await;
    let navigate = json!({ "name": "browser_navigate", "arguments": { "url": world.site.page("/other", CHECKOUT) } });
    mcp.request("tools/call", navigate).await;
    assert!(world.site.hits().iter().any(|hit| hit.path == "/other"));
    assert!(
        !laptop.path().join("broker").exists(),
        "it started a broker of its own"
    );

    world
        .run(&["revoke", "agent", "bto"])
        .await
        .failed_saying(&["nothing changed"]);
    assert_eq!(
        world
            .json(&["revoke", "agent", "bot", "--reason", "left"])
            .await["ended_sessions"],
        2
    );
    at(&laptop, &["whoami"])
        .await
        .failed_saying(&["agent/bot was revoked"]);
    assert!(
        at(&laptop, &["whoami", "--identity", "approver"])
            .await
            .succeeded()
            .stdout
            .contains("approver/ana")
    );
    let listed = world.run(&["identities"]).await.succeeded().stdout;
    assert!(
        listed.lines().any(|line| line
            .split_whitespace()
            .take(3)
            .eq(["agent", "bot", "revoked"])),
        "{listed}"
    );

    let made = world.json(&["pair", "--uses", "3"]).await;
    world
        .json(&[
            "pair",
            "--withdraw",
            made["status"]["token_id"].as_str().unwrap(),
        ])
        .await;
    at(&laptop, &["join", made["token"].as_str().unwrap()])
        .await
        .failed_saying(&["withdrawn"]);
}

#[tokio::test]
async fn sessions_outlive_the_certificates_that_they_began_with() {
    let mut world = Deployment::start(
        "[broker]\ncertificate_lifetime = \"20s\"\n[limits]\nheartbeat = \"30s\"",
    )
    .await;
    world.host.stop().await;
    let (machine, token) = (
        world.elsewhere("machine"),
        world.pair(&["host", "short"]).await,
    );
    let mut host = Service::start(command(&machine, &["host", "--join", &token])).await;
    at(&machine, &["join", &world.pair(&["agent", "bot"]).await])
        .await
        .succeeded();
    let first = Credentials::load(&machine.identity("agent")).unwrap();
    let agent = Agent::new(
        Connection::open(&world.broker.address, &first)
            .await
            .unwrap(),
    );
    let session = agent.open("default").await.unwrap();

    // The host's was issued earlier, so it has expired too.
    eventually("the first certificates expired", async || {
        (SystemTime::now() > first.expires()).then_some(())
    })
    .await;
    let _ = session
        .act(action::navigate(world.site.page("/page", CHECKOUT)))
        .await
        .unwrap()
        .succeeded()
        .unwrap();
    // A picture travels on another connection than the host's link.
    session.screenshot(Default::default()).await.unwrap();
    assert_eq!(host.log().matches("linked").count(), 1, "{}", host.log());
    world.restart_broker().await;
    eventually("the host linked again", async || {
        session.snapshot().await.ok()
    })
    .await;

    // As a service manager does it: with the same command line, and so with a token that is spent.
    host.stop().await;
    let _host = Service::start(command(&machine, &["host", "--join", &token])).await;
    assert_eq!(
        agent
            .open("default")
            .await
            .unwrap()
            .record()
            .await
            .unwrap()
            .host,
        "short"
    );
    let other = world.pair(&["host", "other"]).await;
    at(&machine, &["host", "--join", &other])
        .await
        .failed_saying(&["host/short", "not spent"]);
}

#[tokio::test]
async fn an_admin_drains_a_host_closes_an_owners_sessions_and_suspends_a_tenant() {
    let world = Deployment::start("[host]\nlabels = { region = \"eu\" }").await;
    let agent = world.agent().await;
    let open = async |actor: &str| {
        agent
            .for_owner(Owner {
                actor_id: actor.into(),
                ..Default::default()
            })
            .open("default")
            .await
            .unwrap()
    };
    let (anas, bos) = (open("ana").await, open("bo").await);
    world
        .run(&["drain", "local", "--wait", "0s"])
        .await
        .failed_saying(&["still has 2 sessions"]);
    let listed = world.run(&["hosts"]).await.succeeded().stdout;
    assert!(
        ["draining", "2/16", "region=eu"]
            .iter()
            .all(|cell| listed.contains(cell)),
        "{listed}"
    );

    let mut bare = world.command(&["close-sessions"]);
    bare.env("COUNTERSIGN_ACTOR", "ana");
    run(bare, "").await.failed_saying(&["Nothing was closed"]);
    world
        .run(&["close-sessions", "--agent", "agent", "--actor", ""])
        .await
        .exited(2);
    let closed = world
        .json(&["--actor", "ana", "close-sessions", "--agent", "agent"])
        .await;
    assert_eq!(closed, json!({ "session_ids": [anas.id()] }));
    assert_eq!(bos.record().await.unwrap().state(), SessionState::Ready);
    let (drained, _) = tokio::join!(
        world.json(&["drain", "local", "--wait", "1m"]),
        world.json(&["close-sessions", "--actor", "bo"])
    );
    assert_eq!(drained["sessions"], 0);
    assert_eq!(
        world.json(&["drain", "local", "--undo"]).await["draining"],
        false
    );

    let theirs = world.elsewhere("acme");
    at(
        &theirs,
        &[
            "join",
            &world.pair(&["admin", "root", "--tenant", "acme"]).await,
        ],
    )
    .await
    .succeeded();
    assert_eq!(
        at(&theirs, &["hosts", "--json"]).await.succeeded().json(),
        json!([])
    );
    world.json(&["suspend", "acme"]).await;
    at(&theirs, &["hosts"])
        .await
        .failed_saying(&["acme is suspended"]);
    assert_eq!(
        world.json(&["tenants"]).await[0],
        json!({"name": "acme", "suspended": true, "hosts": 0, "sessions": 0})
    );
    world.json(&["suspend", "acme", "--undo"]).await;
    at(&theirs, &["hosts"]).await.succeeded();
}

#[tokio::test]
async fn an_identity_that_was_joined_in_the_brokers_own_home_outlives_a_restart() {
    let mut world = Deployment::start("").await;
    world
        .json(&["join", &world.pair(&["approver", "ana"]).await, "--force"])
        .await;
    world.restart_broker().await;
    assert_eq!(
        Credentials::load(&world.home.identity("approver"))
            .unwrap()
            .principal()
            .name,
        "ana"
    );
}
