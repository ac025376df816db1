//! The broker at scale, with simulated hosts that speak the real protocol over mutual TLS.
//!
//! `cargo bench -p countersign-broker --bench scale [-- PART…]`, where a part is `ledger`,
//! `sessions`, `crowd` or `history`. The broker runs in a process of its own; hosts and agents share this
//! one.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[allow(dead_code)]
#[path = "../../tests/broker/fake_host.rs"]
mod fake_host;
mod fleet;
#[allow(dead_code)]
#[path = "../../tests/broker/rig.rs"]
mod rig;
mod writes;

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use countersign_broker::ledger::{EmbeddedLedger, Ledger, PostgresLedger};
use countersign_broker::{Broker, Config};
use futures_util::future::join_all;
use testkit::Postgres;

use crate::fleet::Fleet;
use crate::rig::{Agent, RAN, fate};

const WRITERS: usize = 256;
const RUN: Duration = Duration::from_secs(5);

#[tokio::main]
async fn main() {
    let arguments: Vec<String> = std::env::args()
        .skip(1)
        .filter(|argument| argument != "--bench")
        .collect();
    if let [mode, folder] = arguments.as_slice()
        && mode == "serve"
    {
        return serve(Path::new(folder)).await;
    }
    let wanted =
        |part: &str| arguments.is_empty() || arguments.iter().any(|argument| argument == part);
    if wanted("ledger") {
        ledger().await;
    }
    if wanted("sessions") {
        sessions("redb", "").await;
        let database = Postgres::start();
        sessions("PostgreSQL", &database.config()).await;
    }
    if wanted("crowd") {
        crowd("redb", "").await;
        let database = Postgres::start();
        crowd("PostgreSQL", &database.config()).await;
    }
    if wanted("history") {
        history().await;
    }
}

async fn serve(folder: &Path) {
    let broker = Broker::start(
        Config::load(&folder.join("config.toml")).unwrap(),
        folder.join("broker"),
    )
    .await
    .unwrap();
    println!("{}", broker.address());
    // Ends with the benchmark, which holds the other end.
    let _ = tokio::task::spawn_blocking(|| std::io::stdin().read_line(&mut String::new())).await;
}

async fn ledger() {
    let folder = tempfile::TempDir::new().unwrap();
    let single = writes::single_commits_per_second(&folder.path().join("plain"), RUN);
    println!("single redb commits: {single:.0} a second");
    let database = Postgres::start();
    let stores: [(&str, usize, Box<dyn Ledger>); 2] = [
        (
            "redb",
            100,
            Box::new(EmbeddedLedger::open(&folder.path().join("ledger")).unwrap()),
        ),
        (
            "PostgreSQL",
            50,
            Box::new(
                PostgresLedger::connect(&database.url().parse().unwrap())
                    .await
                    .unwrap(),
            ),
        ),
    ];
    for (name, actions_each, ledger) in stores {
        let rate = writes::changes_per_second(ledger.as_ref(), WRITERS, actions_each).await;
        println!(
            "{name}, {WRITERS} writers: {rate:.0} changes a second, {:.1} times the single rate",
            rate / single
        );
    }
}

async fn sessions(store: &str, config: &str) {
    let mut fleet = Fleet::new(config);
    fleet.start();
    fleet.add_hosts(1, 1).await;
    let stuck = fleet.open(1).await.remove(0);
    fleet.add_hosts(49, 21).await;
    let agents = fleet.open(999).await;
    join_all(agents.iter().map(|agent| agent.click("first", "more"))).await;
    println!(
        "{store}, 1,000 sessions on 50 hosts: {} MB",
        fleet.broker_megabytes()
    );
    println!(
        "{store}, one action at a time: {}",
        Latency::of(&agents[0], "light").await
    );

    fleet.hosts[0].0.hanging.send_replace(true);
    tokio::select! {
        _ = stuck.click("hang", "more") => panic!("the action did not hang"),
        latency = Latency::of(&agents[1], "beside") => println!("{store}, beside a hung session: {latency}"),
    }

    let started = Instant::now();
    let busy = agents[..WRITERS].iter().map(async |agent| {
        let mut done = 0;
        while started.elapsed() < RUN {
            assert_eq!(
                fate(&agent.click(&format!("busy{done}"), "more").await.unwrap()),
                RAN
            );
            done += 1;
        }
        done
    });
    let rate =
        f64::from(join_all(busy).await.iter().sum::<u32>()) / started.elapsed().as_secs_f64();
    println!(
        "{store}, {WRITERS} busy sessions: {rate:.0} durable actions a second, {} MB",
        fleet.broker_megabytes()
    );
}

/// 1,000 sessions and then 10,000, on one broker.
async fn crowd(store: &str, config: &str) {
    let mut fleet = Fleet::new(config);
    fleet.start();
    let mut agents = Vec::new();
    for sessions in [1_000, 10_000] {
        fleet.add_hosts(sessions / 20 - fleet.hosts.len(), 20).await;
        let opened = fleet.open(sessions - agents.len()).await;
        for some in opened.chunks(WRITERS) {
            let first = some.iter().map(|agent| agent.click("first", "more"));
            assert!(join_all(first).await.iter().all(Result::is_ok));
        }
        agents.extend(opened);

        let latency = Latency::of(&agents[sessions - 1], "timed").await;
        let (hosts, megabytes) = (fleet.hosts.len(), fleet.broker_megabytes());
        println!("{store}, {sessions} sessions on {hosts} hosts: {megabytes} MB, {latency}");
    }
}

/// The two ledgers are measured in turns, so that a slow minute of the machine falls on both.
async fn history() {
    let mut fleets = [
        (100_000, Fleet::new(""), Vec::new(), Vec::new()),
        (1_000_000, Fleet::new(""), Vec::new(), Vec::new()),
    ];
    for (retained, fleet, ..) in &fleets {
        writes::fill(&fleet.rig.state_dir(), *retained).await;
    }
    for _ in 0..7 {
        for (_, fleet, restarts, latencies) in &mut fleets {
            restarts.push(fleet.start());
            fleet.add_hosts(1, 10).await;
            latencies.push(Latency::of(&fleet.open(1).await[0], "r").await.median);
            fleet.kill();
        }
    }
    for (retained, fleet, mut restarts, mut latencies) in fleets {
        // redb doubles its file ahead of need, and that room takes no disk until it is written.
        let file = std::fs::metadata(fleet.rig.state_dir().join("ledger.redb")).unwrap();
        let (on_disk, length) = (file.blocks() * 512 / retained as u64, file.len() >> 20);
        // The first start followed a clean close.
        let (restart, latency) = (
            quantile(&mut restarts[1..], 0.5),
            quantile(&mut latencies, 0.5),
        );
        println!(
            "{retained} retained invocations, {on_disk} bytes each on disk in a file of {length} MB: an action {latency:.2?}, a restart after a kill {restart:.1?}"
        );
    }
}

/// The whole of an `Act` whose host answers at once, so it is what the broker and the wire add.
struct Latency {
    median: Duration,
    p99: Duration,
}

impl Latency {
    async fn of(agent: &Agent, prefix: &str) -> Self {
        let mut times = Vec::new();
        for number in 0..300 {
            let started = Instant::now();
            assert_eq!(
                fate(
                    &agent
                        .click(&format!("{prefix}{number}"), "more")
                        .await
                        .unwrap()
                ),
                RAN
            );
            times.push(started.elapsed());
        }
        Self {
            median: quantile(&mut times, 0.5),
            p99: quantile(&mut times, 0.99),
        }
    }
}

impl std::fmt::Display for Latency {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            formatter,
            "median {:.2?}, 99th percentile {:.2?}",
            self.median, self.p99
        )
    }
}

fn quantile(times: &mut [Duration], share: f64) -> Duration {
    times.sort();
    times[(times.len() as f64 * share) as usize]
}
