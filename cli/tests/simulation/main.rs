//! A seeded simulation of the broker's session machine and the host's journal machine.
//!
//! A schedule interleaves a blindly retrying agent, a page that writes, an approver who grants, a
//! rival for the budget, lost, repeated and reordered messages, crashes of either side between any
//! two steps, failed commits, and leaps of the clock. Then the faults stop and it settles.
//!
//! `SIMULATION_SCHEDULES` sets how many run. `SIMULATION_SEED` runs one and prints it.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod broker;
mod host;
mod spending;
mod world;

use world::{Bug, Tally, World};

const SCHEDULES: u64 = 10_000;

#[test]
fn no_schedule_runs_an_action_twice_or_unapproved_or_misreports_it() {
    if let Ok(seed) = std::env::var("SIMULATION_SEED") {
        let mut world = World::new(seed.parse().unwrap(), None);
        let result = world.run();
        println!("{}", world.history.join("\n"));
        result.unwrap();
        return;
    }
    let schedules =
        std::env::var("SIMULATION_SCHEDULES").map_or(SCHEDULES, |it| it.parse().unwrap());
    let run = |first: u64| {
        let tallies = (first..schedules).step_by(2).map(|seed| {
            World::new(seed, None)
                .run()
                .unwrap_or_else(|violation| panic!("SIMULATION_SEED={seed}: {violation}"))
        });
        tallies.fold(Tally::new(), add)
    };
    let tally = std::thread::scope(|scope| {
        let odd = scope.spawn(|| run(1));
        add(run(0), odd.join().unwrap())
    });
    println!("{schedules} schedules: {tally:?}");
    // Otherwise the checks could hold because nothing ever happens.
    for fate in [
        "succeeded",
        "approved and succeeded",
        "failed",
        "unknown",
        "late receipt",
        "canceled",
        "approved write",
        "write within the budget",
        "write under a grant",
        "lost race",
    ] {
        assert!(
            tally.get(fate).is_some_and(|count| *count >= 100),
            "too few were {fate}: {tally:?}"
        );
    }
}

#[test]
fn each_planted_bug_is_caught() {
    for (bug, symptom) in [
        (
            Bug::DispatchDespiteFailedCommit,
            "ran without being accepted",
        ),
        (
            Bug::LostReplyMeansNeverSent,
            "is reported as not dispatched, and ran",
        ),
        (
            Bug::AnyJournalWillDo,
            "is reported as not dispatched, and ran",
        ),
        (Bug::JournalIsNotAsked, "ran twice"),
        (Bug::AnyHashWillDo, "ran without a matching approval"),
        (Bug::LastSpenderWins, "the budget is overspent"),
        (Bug::UsesAreNotCounted, "a grant was used too often"),
    ] {
        let mut violations =
            (0..SCHEDULES).filter_map(|seed| World::new(seed, Some(bug)).run().err());
        assert!(
            violations.any(|violation| violation.contains(symptom)),
            "{bug:?} went unnoticed"
        );
    }
}

fn add(mut sum: Tally, tally: Tally) -> Tally {
    tally
        .into_iter()
        .for_each(|(fate, count)| *sum.entry(fate).or_default() += count);
    sum
}
