use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, UNIX_EPOCH};

use countersign_proto::v1::{Dispatch, Observation, RequestSummary};

use super::*;

fn id(number: u32) -> ActionId {
    format!("act_{number:032x}").parse().unwrap()
}

fn at(seconds: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(seconds)
}

fn execute(number: u32) -> Request<u32> {
    Request::Execute {
        id: id(number),
        expires: at(number.into()),
        caller: number,
    }
}

fn resolve(number: u32) -> Request<u32> {
    Request::Resolve {
        id: id(number),
        expires: at(number.into()),
        caller: number,
    }
}

fn finish(number: u32) -> Request<u32> {
    Request::Finish {
        id: id(number),
        receipt: receipt::succeeded(),
    }
}

fn word(receipt: &Receipt) -> &'static str {
    match receipt.outcome.as_ref().unwrap().dispatch() {
        _ if receipt.unknown => "unknown",
        Dispatch::Dispatched => "ran",
        _ => "did not run",
    }
}

#[derive(Default)]
struct Bench {
    machine: Machine<u32>,
    store: MemoryStore,
}

impl Bench {
    fn step<const N: usize>(&mut self, requests: [Request<u32>; N]) -> Vec<&'static str> {
        let answers = self.machine.step(&mut self.store, requests).into_iter();
        answers
            .map(|(_, answer)| match answer {
                Answer::Run => "run",
                Answer::Receipt(receipt) => word(&receipt),
                Answer::Unavailable(_) => "ask again",
            })
            .collect()
    }

    fn restart(&mut self) {
        self.machine = Machine::default();
    }
}

#[test]
fn a_repeat_waits_for_the_first_receipt_and_never_runs() {
    let mut bench = Bench::default();
    assert_eq!(bench.step([execute(1), execute(1)]), ["run"]);
    assert_eq!(bench.step([resolve(1)]), [""; 0]);
    assert_eq!(bench.step([finish(1)]), ["ran", "ran"]);
    bench.restart();
    assert_eq!(bench.step([execute(1), resolve(1)]), ["ran", "ran"]);
}

#[test]
fn what_was_running_at_a_crash_is_unknown() {
    let mut bench = Bench::default();
    bench.step([execute(1)]);
    bench.restart();
    assert_eq!(bench.step([execute(1), resolve(1)]), ["unknown", "unknown"]);
}

#[test]
fn a_barred_invocation_never_runs() {
    let mut bench = Bench::default();
    assert_eq!(
        bench.step([resolve(1), execute(1)]),
        ["did not run", "did not run"]
    );
    bench.restart();
    assert_eq!(bench.step([execute(1)]), ["did not run"]);
}

#[test]
fn a_bar_that_may_not_be_durable_is_not_claimed() {
    let mut bench = Bench::default();
    bench.store.fault = Some(Fault::Lost);
    assert_eq!(bench.step([resolve(1)]), ["ask again"]);
    assert_eq!(bench.step([resolve(1)]), ["did not run"]);
}

#[test]
fn a_failed_commit_refuses_before_input_and_the_next_one_recovers() {
    for fault in [Fault::Lost, Fault::Durable] {
        let mut bench = Bench::default();
        bench.step([execute(1)]);
        bench.store.fault = Some(fault);
        assert_eq!(bench.step([finish(1), execute(2)]), ["did not run"]);
        assert_eq!(
            bench.step([execute(1), execute(2), execute(3)]),
            ["ran", "did not run", "run"]
        );
        bench.restart();
        assert_eq!(bench.step([resolve(1), resolve(2)]), ["ran", "did not run"]);
    }
}

#[test]
fn a_pruned_invocation_neither_runs_again_nor_is_called_undispatched() {
    let mut bench = Bench::default();
    bench.step([execute(1), execute(2), execute(5)]);
    bench.step([finish(2), finish(5)]);
    bench.step([Request::Prune { before: at(4) }]);
    assert_eq!(
        bench.store.entries.keys().collect::<Vec<_>>(),
        [&id(1), &id(5)],
        "a running one is kept"
    );
    bench.restart();
    assert_eq!(
        bench.step([execute(2), resolve(2), resolve(5), execute(3)]),
        ["unknown", "unknown", "ran", "run"]
    );
}

#[tokio::test]
async fn concurrent_repeats_run_once_and_the_file_holds_nothing_of_the_page() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("journal.redb");
    let (journal, runs, id) = (Journal::open(&path).unwrap(), AtomicUsize::new(0), id(1));
    let work = || async {
        runs.fetch_add(1, Ordering::SeqCst);
        let mut receipt =
            receipt::refused(Failure::new(Reason::Stale, "canary changed").with("was", "canary"));
        receipt.observation = Some(Observation {
            snapshot: "canary".into(),
            ..Default::default()
        });
        receipt
            .outcome
            .as_mut()
            .unwrap()
            .withheld
            .push(RequestSummary {
                body: "canary".into(),
                ..Default::default()
            });
        receipt
    };
    futures_util::future::join_all((0..50).map(|_| journal.once(&id, at(1), work()))).await;
    journal.close().await;
    assert_eq!(runs.into_inner(), 1);
    assert!(!String::from_utf8_lossy(&std::fs::read(&path).unwrap()).contains("canary"));

    let reopened = Journal::open(&path).unwrap();
    assert_eq!(reopened.id(), journal.id());
    let failure = reopened
        .resolve(&id, at(1))
        .await
        .unwrap()
        .outcome
        .unwrap()
        .failure
        .unwrap();
    assert_eq!(failure.reason(), Reason::Stale);
}

/// The fixture holds a pruned, a finished, a barred and a started invocation, and must never be
/// written again.
#[tokio::test]
async fn a_journal_of_format_1_still_opens() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("journal.redb");
    std::fs::write(&path, include_bytes!("../../tests/fixtures/journal-1.redb")).unwrap();
    let journal = Journal::open(&path).unwrap();
    for (number, expected) in [
        (1, "unknown"),
        (2, "ran"),
        (3, "did not run"),
        (4, "unknown"),
        (5, "did not run"),
    ] {
        assert_eq!(
            word(
                &journal
                    .resolve(&id(number), at(number.into()))
                    .await
                    .unwrap()
            ),
            expected,
            "{number}"
        );
    }
}
