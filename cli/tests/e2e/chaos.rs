//! Orders through faults: `kill -9` of broker, host and browser, links that stall and break, and
//! clients that retry blindly. The shop's own count is the judge. `docs/recovery.md` has the
//! command for the long form.

use std::time::Duration;

use countersign_client::{Agent, Approver};

use crate::harness::{
    Deployment, Orders, Relay, browsers_under, descendants, eventually, is_running, kill, size,
    status_field,
};

const HEARTBEAT: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug)]
enum Fault {
    KillBroker,
    KillHost,
    KillBrowser,
    CutHostLink,
    StallHostLink,
    CutClientLink,
}

const FAULTS: [Fault; 6] = [
    Fault::KillBroker,
    Fault::KillHost,
    Fault::KillBrowser,
    Fault::CutHostLink,
    Fault::StallHostLink,
    Fault::CutClientLink,
];

#[tokio::test]
async fn no_fault_makes_an_order_arrive_twice_or_an_outcome_untrue() {
    order_through_faults("action", size("COUNTERSIGN_CHAOS_ORDERS", 36)).await;
}

#[tokio::test]
async fn no_fault_sends_a_held_request_twice_or_unapproved() {
    order_through_faults("request", size("COUNTERSIGN_CHAOS_ORDERS", 24)).await;
}

#[tokio::test]
async fn no_fault_sends_a_write_twice_or_leaves_one_in_doubt_that_was_never_released() {
    order_through_faults("write", size("COUNTERSIGN_CHAOS_ORDERS", 24)).await;
}

async fn order_through_faults(approval: &str, count: usize) {
    let settings = format!(
        "approval = \"{approval}\"\n[limits]\nheartbeat = \"{}ms\"",
        HEARTBEAT.as_millis()
    );
    let mut world = Deployment::start(&settings).await;
    let (host_link, client_link) = (
        Relay::to(&world.broker.address).await,
        Relay::to(&world.broker.address).await,
    );
    world.restart_host(&host_link.address).await;
    let client = (
        Agent::new(world.connect_through(&client_link.address, "agent").await),
        Approver::new(
            world
                .connect_through(&client_link.address, "approver")
                .await,
        ),
    );
    let orders = Orders::new(
        &world.site,
        vec![client; 2],
        count,
        count.div_ceil(8).max(2 * FAULTS.len()),
    )
    .by_write(approval == "write");

    // The processes that killed hosts had started.
    let mut orphans = Vec::new();
    let strike = async |index: usize| match FAULTS[index % FAULTS.len()] {
        Fault::KillBroker => world.restart_broker().await,
        Fault::KillHost => {
            orphans.retain(|pid| is_running(*pid));
            orphans.extend(descendants(world.host.pid).into_iter().map(|(pid, _)| pid));
            world.restart_host(&host_link.address).await;
        }
        Fault::KillBrowser => browsers_under(world.host.pid).into_iter().for_each(kill),
        Fault::CutHostLink => host_link.cut(),
        Fault::StallHostLink => {
            // Long enough for both sides to give the link up. What was held back then arrives late.
            host_link.stall(true);
            tokio::time::sleep(HEARTBEAT * 4).await;
            host_link.stall(false);
        }
        Fault::CutClientLink => client_link.cut(),
    };
    orders.place_through(strike).await;

    world.host.stop().await;
    eventually("no browser was left", async || {
        orphans.iter().all(|pid| !is_running(*pid)).then_some(())
    })
    .await;
    println!("{}", orders.verdict(&world.admin().await).await);
}

#[tokio::test]
async fn opening_and_closing_leaves_processes_descriptors_and_memory_level() {
    let world = Deployment::start("").await;
    let cycle = async |count| {
        for _ in 0..count {
            world.open("<p>Hello").await.close().await.unwrap();
        }
        eventually("no browser was left", async || {
            descendants(world.host.pid).is_empty().then_some(())
        })
        .await;
    };
    let usage = || {
        [world.broker.pid, world.host.pid].map(|pid| {
            let descriptors = std::fs::read_dir(format!("/proc/{pid}/fd"))
                .unwrap()
                .count();
            (
                descriptors,
                status_field(pid, "RssAnon").parse::<usize>().unwrap(),
            )
        })
    };
    cycle(3).await;
    let before = usage();
    cycle(size("COUNTERSIGN_CHAOS_CYCLES", 20)).await;
    let level = |now: &[(usize, usize); 2]| {
        now.iter()
            .zip(before)
            .all(|(now, before)| now.0 <= before.0)
    };
    let after = eventually("the descriptors were level", async || {
        Some(usage()).filter(level)
    })
    .await;
    println!("(descriptors, KiB) of broker and host: {before:?} before, {after:?} after");
    assert!(
        after
            .iter()
            .zip(before)
            .all(|(after, before)| after.1 < before.1 + (16 << 10))
    );
}
