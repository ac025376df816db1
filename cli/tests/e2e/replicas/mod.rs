//! Three broker processes on a real PostgreSQL, with a real host and browser.

mod database;

use std::time::{Duration, Instant};

use countersign_client::{Agent, Approver, Status, action};
use rustix::process::Signal;
use testkit::{Postgres, unused_port};

use crate::harness::{CHECKOUT, Deployment, Orders, Service, eventually, size};

struct Replicas {
    /// Its own broker has been stopped, and its ledger moved.
    world: Deployment,
    brokers: Vec<Service>,
    database: Postgres,
    /// Of all three, as hosts and clients are given them.
    addresses: String,
}

impl Replicas {
    async fn start() -> Self {
        let database = Postgres::start();
        let mut world = Deployment::start("").await;
        world.broker.stop().await;
        world.configure(&format!("[broker]\nconsole = false\n{}", database.config()));
        let moved = world
            .json(&[
                "ledger",
                "migrate",
                "--config",
                world.config.to_str().unwrap(),
            ])
            .await;
        assert!(moved["moved"].is_object(), "{moved}");
        let mut brokers = Vec::new();
        for _ in 0..3 {
            brokers.push(replica(&world, &format!("127.0.0.1:{}", unused_port())).await);
        }
        let addresses = brokers
            .iter()
            .map(|broker| broker.address.as_str())
            .collect::<Vec<_>>()
            .join(",");
        world.restart_host(&addresses).await;
        Self {
            world,
            brokers,
            database,
            addresses,
        }
    }

    async fn client(&self, address: &str) -> (Agent, Approver) {
        let connect = |identity| self.world.connect_through(address, identity);
        (
            Agent::new(connect("agent").await),
            Approver::new(connect("approver").await),
        )
    }

    /// The replica that has the host's lease.
    async fn holder(&self) -> usize {
        let (client, connection) =
            tokio_postgres::connect(&self.database.url(), tokio_postgres::NoTls)
                .await
                .unwrap();
        tokio::spawn(connection);
        let address: String = client
            .query_one("SELECT address FROM countersign.links", &[])
            .await
            .unwrap()
            .get(0);
        self.brokers
            .iter()
            .position(|broker| broker.address == address)
            .unwrap()
    }

    async fn restart(&mut self, index: usize) {
        self.brokers[index].kill().await;
        self.brokers[index] = replica(&self.world, &self.brokers[index].address).await;
    }
}

async fn replica(world: &Deployment, address: &str) -> Service {
    Service::start(world.command(&[
        "broker",
        "--listen",
        address,
        "--config",
        world.config.to_str().unwrap(),
    ]))
    .await
}

#[tokio::test]
async fn a_session_and_its_approval_are_usable_within_ten_seconds_of_their_replica_dying() {
    let mut replicas = Replicas::start().await;
    let (agent, approver) = replicas.client(&replicas.addresses).await;
    let session = eventually("a session opened", async || {
        agent.open("default").await.ok()
    })
    .await;
    let _ = session
        .act(action::navigate(replicas.world.site.page("/", CHECKOUT)))
        .await
        .unwrap()
        .succeeded()
        .unwrap();
    let pay = session.act(action::click(
        session.locate("button", "Pay").await.unwrap(),
    ));
    approver
        .approve(&pay.clone().prepare().await.unwrap())
        .await
        .unwrap();

    // A machine that loses power closes no connection, which is what a frozen process looks like.
    for signal in [Signal::KILL, Signal::STOP] {
        let (holder, died) = (replicas.holder().await, Instant::now());
        replicas.brokers[holder].signal(signal);
        eventually("the page could be read", async || {
            session.locate("button", "Pay").await.ok()
        })
        .await;
        println!("usable {:.1?} after {signal:?}", died.elapsed());
        assert!(died.elapsed() < Duration::from_secs(10));
        assert_ne!(replicas.holder().await, holder);
        replicas.restart(holder).await;
    }
    assert_eq!(pay.await.unwrap().status(), Status::Succeeded);
    assert_eq!(replicas.world.site.records(), ["paid"]);
}

#[tokio::test]
async fn no_fault_of_a_replica_or_the_database_makes_an_order_arrive_twice_or_an_outcome_untrue() {
    let mut replicas = Replicas::start().await;
    // One customer follows the failover. The other keeps calling one replica, even as that wakes
    // from a freeze.
    let clients = vec![
        replicas.client(&replicas.addresses).await,
        replicas.client(&replicas.brokers[0].address).await,
    ];
    let count = size("COUNTERSIGN_CHAOS_ORDERS", 30);
    let orders = Orders::new(
        &replicas.world.site,
        clients,
        count,
        count.div_ceil(8).max(5),
    );
    let strike = async |index: usize| {
        let holder = replicas.holder().await;
        match index % 5 {
            0 | 4 => replicas.restart(holder).await,
            1 => {
                replicas.brokers[holder].signal(Signal::STOP);
                eventually("its lease was taken", async || {
                    (replicas.holder().await != holder).then_some(())
                })
                .await;
                replicas.brokers[holder].signal(Signal::CONT);
            }
            2 => replicas.restart((holder + 1) % 3).await,
            _ => {
                replicas.database.crash();
                replicas.database.resume();
            }
        }
    };
    orders.place_through(strike).await;
    replicas.world.host.stop().await;
    let admin = countersign_client::Admin::new(
        replicas
            .world
            .connect_through(&replicas.addresses, "admin")
            .await,
    );
    println!("{}", orders.verdict(&admin).await);
}

#[tokio::test]
async fn sign_ins_a_hosts_vault_and_closing_all_work_through_any_replica() {
    let replicas = Replicas::start().await;
    let world = &replicas.world;
    let database = replicas.database.config();
    world.configure(&format!(
        "storage = \"per_user\"\n[broker]\nconsole = false\n{database}"
    ));
    let owner = countersign_client::v1::Owner {
        actor_id: "dana".into(),
        ..Default::default()
    };

    for broker in &replicas.brokers {
        let admin =
            countersign_client::Admin::new(world.connect_through(&broker.address, "admin").await);
        admin.reload_policy().await.unwrap();
        assert_eq!(admin.vault("local").await.unwrap().sealing_key.len(), 64);

        let (agent, approver) = replicas.client(&broker.address).await;
        let agent = agent.for_owner(owner.clone());
        approver.create_sign_in("default", "dana").await.unwrap();
        let session = agent.open("default").await.unwrap();
        assert_eq!(agent.close_all(false).await.unwrap(), [session.id()]);

        agent.open("default").await.unwrap();
        approver.delete_sign_in("default", "dana").await.unwrap();
        let saved = std::fs::read_dir(world.host_home.path().join("host/sign-ins/default"));
        assert_eq!(
            (
                saved.unwrap().count(),
                agent.sessions(false).await.unwrap().len()
            ),
            (0, 0)
        );
    }
}
