//! One fault at a time, at a chosen moment, with real processes. `chaos` mixes them at random.

use std::time::Duration;

use countersign_client::v1::{Dispatch, InvocationState, SessionState};
use countersign_client::{Act, Reason, Session, Status, action, may_have_run};
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

use crate::harness::{
    Deployment, Relay, browsers_under, descendants, eventually, is_running, kill,
};

/// The button stays, so a second click would be recorded.
const PAY: &str = "<button onclick=\"record('paid')\">Pay</button>";

async fn approved(world: &Deployment, session: &Session) -> (Act, String) {
    let pay = session.act(action::click(
        session.locate("button", "Pay").await.unwrap(),
    ));
    let record = world
        .approver()
        .await
        .approve(&pay.clone().prepare().await.unwrap())
        .await
        .unwrap();
    (pay, record.action_id)
}

#[tokio::test]
async fn a_client_that_goes_away_after_acceptance_leaves_a_finished_record() {
    let world = Deployment::start("").await;
    let session = world.open(PAY).await;
    let (pay, id) = approved(&world, &session).await;
    world.site.hold(true);
    let mut client = world.command(&["continue", &id]).spawn().unwrap();
    world.site.expect(&["paid"]).await;
    client.kill().await.unwrap();
    world.site.hold(false);

    let ended = async || session.agent().action(&id).await.unwrap().outcome;
    assert_eq!(
        eventually("the record had an outcome", ended).await.failure,
        None
    );
    assert!(pay.await.unwrap().succeeded().unwrap().replayed);
    assert_eq!(world.site.records(), ["paid"]);
}

#[tokio::test]
async fn a_host_that_is_cut_off_ends_its_browsers_and_reports_the_truth_when_it_is_back() {
    let mut world = Deployment::start("[limits]\nheartbeat = \"3s\"\ngrace = \"4s\"").await;
    let link = Relay::to(&world.broker.address).await;
    world.restart_host(&link.address).await;
    let session = world.open(PAY).await;
    let (pay, id) = approved(&world, &session).await;

    world.site.hold(true);
    let partition = async {
        world.site.expect(&["paid"]).await;
        link.stall(true);
        world.site.hold(false);
    };
    let (step, ()) = tokio::join!(pay.clone().into_future(), partition);
    let step = step.unwrap();
    assert_eq!(
        (step.status(), step.dispatch()),
        (Status::Unknown, Dispatch::MaybeDispatched)
    );
    assert_eq!(session.record().await.unwrap().state(), SessionState::Lost);
    eventually("the host had ended its browser", async || {
        descendants(world.host.pid).is_empty().then_some(())
    })
    .await;

    link.cut();
    link.stall(false);
    let late = eventually("the receipt came", async || {
        session.agent().action(&id).await.unwrap().late_outcome
    })
    .await;
    assert_eq!(
        (late.dispatch(), late.failure),
        (Dispatch::Dispatched, None)
    );
    let said = world.run(&["continue", &id]).await.exited(4).stdout;
    assert!(
        said.contains("The host reported later (dispatched)"),
        "{said}"
    );
    assert_eq!(world.site.records(), ["paid"]);
}

#[tokio::test]
async fn a_killed_host_leaves_no_browser_folder_or_lock_and_its_approved_action_never_runs() {
    let mut world = Deployment::start("storage = \"persistent\"").await;
    let session = world.open(PAY).await;
    let (pay, _) = approved(&world, &session).await;
    let second = session.agent().open("default").await.unwrap_err();
    assert!(
        second.reason() == Reason::Busy && second.message.contains(session.id()),
        "{second}"
    );
    let processes = descendants(world.host.pid);

    world.host.kill().await;
    eventually("the browser was gone", async || {
        processes
            .iter()
            .all(|(pid, _)| !is_running(*pid))
            .then_some(())
    })
    .await;
    world.restart_host(&world.broker.address.clone()).await;
    let folders = world.host_home.path().join("host/browsers");
    eventually("its folder was swept", async || {
        folders.read_dir().unwrap().next().is_none().then_some(())
    })
    .await;

    let lost =
        async || (session.record().await.unwrap().state() == SessionState::Lost).then_some(());
    eventually("the session was lost", lost).await;
    let failure = pay.await.unwrap().succeeded().unwrap_err();
    assert!(
        !may_have_run(&failure) && failure.message.contains("Open a new session"),
        "{failure}"
    );
    world.open(PAY).await;
    assert_eq!(world.site.records(), [""; 0]);
}

#[tokio::test]
async fn a_released_request_whose_browser_dies_before_the_answer_is_unknown() {
    let world = Deployment::start("approval = \"request\"").await;
    let session = world.open(PAY).await;
    let held = session
        .act(action::click(
            session.locate("button", "Pay").await.unwrap(),
        ))
        .await
        .unwrap();
    world.site.hold(true);
    world
        .approver()
        .await
        .approve(held.decisive())
        .await
        .unwrap();
    world.site.expect(&["paid"]).await;
    // The host cannot tell this from a browser that died before the request had left it.
    browsers_under(world.host.pid).into_iter().for_each(kill);

    let step = session.agent().execute(held.action_id()).await.unwrap();
    assert_eq!(
        (step.status(), step.dispatch()),
        (Status::Unknown, Dispatch::MaybeDispatched)
    );
}

#[tokio::test]
async fn a_hung_page_a_crashed_tab_and_a_crashed_browser_each_get_their_own_error() {
    let world = Deployment::start("approval = \"none\"\n[limits]\naction = \"15s\"").await;
    let hung = world
        .open("<button onclick='for (;;);'>Hang</button>")
        .await;
    let step = hung
        .act(action::click(hung.locate("button", "Hang").await.unwrap()))
        .await
        .unwrap();
    assert_ne!(step.dispatch(), Dispatch::NotDispatched);
    assert_eq!(
        step.failure().map(|failure| failure.reason()),
        Some(Reason::PageHung),
        "{step:?}"
    );
    assert_eq!(hung.close().await.unwrap().state(), SessionState::Closed);

    let session = hung.agent().open("default").await.unwrap();
    let visit = async || {
        session
            .act(action::navigate(world.site.page("/page", PAY)))
            .await?
            .succeeded()
    };
    let _ = visit().await.unwrap();
    let renderers = descendants(world.host.pid)
        .into_iter()
        .filter(|(_, line)| line.contains("--type=renderer"));
    renderers.for_each(|(pid, _)| kill(pid));
    let crashed = eventually("the tab had crashed", async || {
        session.snapshot().await.err()
    })
    .await;
    assert_eq!(crashed.reason(), Reason::TabCrashed, "{crashed}");
    let _ = visit().await.unwrap();

    browsers_under(world.host.pid).into_iter().for_each(kill);
    let cause = eventually("the session had ended", async || {
        session.record().await.unwrap().end_cause
    })
    .await;
    assert_eq!(cause.reason(), Reason::BrowserCrashed, "{cause}");
}

#[tokio::test]
async fn an_action_that_runs_can_be_canceled_and_the_session_lives_on() {
    let world = Deployment::start("[limits]\naction = \"10m\"").await;
    let session = world.open(PAY).await;
    let cancel = async {
        let running = async || {
            Some(session.record().await.unwrap().activity?.action_id).filter(|id| !id.is_empty())
        };
        session
            .agent()
            .cancel(&eventually("the action ran", running).await)
            .await
            .unwrap();
    };
    let (step, _) = tokio::join!(
        session.act(action::wait("Never", "", None)).into_future(),
        cancel
    );
    assert_eq!(step.unwrap().failure().unwrap().reason(), Reason::Canceled);
    session.locate("button", "Pay").await.unwrap();
}

/// While this lives, every write of the process to a file fails, as on a full disk.
struct NoRoom(Option<Pid>);

impl NoRoom {
    fn in_process(pid: u32) -> Self {
        let pid = Pid::from_raw(pid as i32);
        prlimit(
            pid,
            Resource::Fsize,
            Rlimit {
                current: Some(0),
                ..getrlimit(Resource::Fsize)
            },
        )
        .unwrap();
        Self(pid)
    }
}

impl Drop for NoRoom {
    fn drop(&mut self) {
        let _ = prlimit(self.0, Resource::Fsize, getrlimit(Resource::Fsize));
    }
}

#[tokio::test]
async fn a_ledger_or_journal_that_cannot_be_written_refuses_before_input_and_recovers() {
    let world = Deployment::start("approval = \"none\"").await;
    let session = world.open(PAY).await;
    let button = session.locate("button", "Pay").await.unwrap();
    for (paid, process) in [world.broker.pid, world.host.pid].into_iter().enumerate() {
        let full = NoRoom::in_process(process);
        let refusal = session
            .act(action::click(&button))
            .await
            .and_then(|step| step.succeeded())
            .unwrap_err();
        assert_eq!(refusal.reason(), Reason::StoreFull, "{refusal}");
        assert_eq!(world.site.records().len(), paid);

        drop(full);
        let pay = session.act(action::click(&button));
        let step = eventually("there was room again", async || pay.clone().await.ok()).await;
        assert_eq!(
            (step.status(), world.site.records().len()),
            (Status::Succeeded, paid + 1),
            "{step:?}"
        );
    }
    assert!(world.admin().await.verify_audit().await.unwrap().intact);
}

#[tokio::test]
async fn what_retention_has_pruned_cannot_run_again_and_the_audit_chain_still_verifies() {
    let world = Deployment::start("[limits]\nretention = \"1s\"").await;
    let session = world.open(PAY).await;
    let (pay, id) = approved(&world, &session).await;
    let _ = pay.clone().await.unwrap().succeeded().unwrap();
    // Older than the retention, but its session is open.
    let admin = world.admin().await;
    eventually("entries were pruned", async || {
        (admin.verify_audit().await.unwrap().pruned > 0).then_some(())
    })
    .await;
    tokio::time::sleep(Duration::from_secs(2)).await;
    assert_eq!(
        session.agent().action(&id).await.unwrap().state(),
        InvocationState::Succeeded
    );

    session.close().await.unwrap();
    eventually("the session was pruned", async || {
        session.record().await.err()
    })
    .await;
    assert_eq!(pay.await.unwrap_err().reason(), Reason::NotFound);
    assert_eq!(
        session.agent().execute(id).await.unwrap_err().reason(),
        Reason::NotFound
    );
    assert!(admin.verify_audit().await.unwrap().intact);
    assert_eq!(world.site.records(), ["paid"]);
}
