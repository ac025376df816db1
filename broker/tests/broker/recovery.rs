//! Whatever dies, the caller learns the truth.

use countersign_proto::identity::Role;
use countersign_proto::v1::*;

use crate::fake_host::FakeHost;
use crate::rig::*;

const UNKNOWN: (InvocationState, Dispatch, Option<Reason>) = (
    InvocationState::Unknown,
    Dispatch::MaybeDispatched,
    Some(Reason::HostLost),
);

/// Starts an action whose reply never comes, hangs up on it, and cuts the link. Returns the
/// action's id.
async fn cut_during_an_action(rig: &mut Rig, agent: &Agent) -> String {
    rig.host.hanging.send_replace(true);
    let running = async || agent.session().await.unwrap().activity.unwrap().action_id;
    let deaf = rig.host.memory.lock().deaf;
    tokio::select! {
        result = agent.click("r", "more") => panic!("the action ended: {result:?}"),
        () = until("it is accepted", async || !running().await.is_empty() && (deaf || !rig.host.ran().is_empty())) => {}
    }
    let id = running().await;
    rig.link = None;
    rig.host.hanging.send_replace(false);
    id
}

#[tokio::test]
async fn a_restart_keeps_the_session_and_its_pending_approval() {
    let mut rig = Rig::new("").await;
    let agent = rig.open("").await.unwrap();
    let asked = agent.click("r", "pay").await.unwrap();
    rig.stop().await;
    rig.start().await;
    let agent = rig.rejoin(&agent).await;
    rig.approve(&asked).await.unwrap();
    assert_eq!(
        refusal(agent.execute(&asked.action_id).await),
        Reason::HostUnavailable
    );
    rig.connect_host().await;
    agent.await_host(true).await;
    assert_eq!(fate(&agent.click("r", "pay").await.unwrap()), RAN);
    assert_eq!(rig.host.ran(), [asked.action_id]);
}

#[tokio::test]
async fn an_action_whose_reply_was_lost_takes_its_journalled_receipt() {
    let mut rig = Rig::new("").await;
    let agent = rig.open("").await.unwrap();
    let id = cut_during_an_action(&mut rig, &agent).await;
    agent.await_host(false).await;
    rig.stop().await;
    rig.start().await;
    rig.connect_host().await;
    assert_eq!(
        fate(&rig.rejoin(&agent).await.click("r", "more").await.unwrap()),
        RAN
    );
    assert_eq!(rig.host.ran(), [id]);
}

#[tokio::test]
async fn a_dispatch_that_was_lost_fails_once_the_journal_has_barred_it() {
    let mut rig = Rig::new("").await;
    let agent = rig.open("").await.unwrap();
    rig.host.memory.lock().deaf = true;
    let id = cut_during_an_action(&mut rig, &agent).await;
    rig.connect_host().await;
    let barred = (
        InvocationState::Failed,
        Dispatch::NotDispatched,
        Some(Reason::HostUnavailable),
    );
    assert_eq!(fate(&agent.execute(&id).await.unwrap()), barred);
}

#[tokio::test]
async fn another_journal_proves_nothing() {
    let mut rig = Rig::new("").await;
    let agent = rig.open("").await.unwrap();
    let id = cut_during_an_action(&mut rig, &agent).await;
    let sessions = rig.host.memory.lock().sessions.clone();
    rig.host = FakeHost::new();
    rig.host.memory.lock().sessions = sessions;
    rig.connect_host().await;
    assert_eq!(fate(&agent.execute(&id).await.unwrap()), UNKNOWN);
    assert_eq!(agent.session().await.unwrap().state(), SessionState::Lost);
    assert!(rig.host.memory.lock().sessions.is_empty());
}

#[tokio::test]
async fn a_receipt_that_comes_after_the_grace_is_attached_to_the_unknown_record() {
    let mut rig = Rig::new("[limits]\ngrace = \"200ms\"").await;
    let agent = rig.open("").await.unwrap();
    let id = cut_during_an_action(&mut rig, &agent).await;
    assert_eq!(fate(&agent.execute(&id).await.unwrap()), UNKNOWN);
    rig.connect_host().await;
    until("the receipt is attached", async || {
        agent.get(&id).await.unwrap().late_outcome.is_some()
    })
    .await;
    let record = agent.execute(&id).await.unwrap();
    assert_eq!(
        (fate(&record), record.late_outcome.unwrap().dispatch()),
        (UNKNOWN, Dispatch::Dispatched)
    );
}

#[tokio::test]
async fn a_newer_link_replaces_the_older_and_a_session_needs_its_proof() {
    let mut rig = Rig::new("").await;
    let (kept, forged) = (rig.open("").await.unwrap(), rig.open("").await.unwrap());
    rig.host
        .memory
        .lock()
        .sessions
        .insert(forged.session_id.clone(), "another browser".into());
    let older = rig.link.take().unwrap();
    rig.connect_host().await;
    assert_eq!(older.ended.await.unwrap().reason(), Reason::Conflict);
    forged.await_state(SessionState::Lost).await;
    kept.await_host(true).await;
    assert_eq!(fate(&kept.click("r", "more").await.unwrap()), RAN);
}

#[tokio::test]
async fn a_download_that_was_stored_completes_without_a_second_click() {
    use store_artifact_request::Part;
    let mut rig =
        Rig::new("[limits]\ngrace = \"200ms\"\n[profiles.default]\napproval = \"none\"").await;
    let agent = rig.open("").await.unwrap();
    rig.host.hanging.send_replace(true);
    let (acted, stored) = tokio::join!(
        agent.act("r", action::Kind::Download(Download { r#ref: "e1".into() })),
        async {
            until("it runs", async || !rig.host.ran().is_empty()).await;
            let (session_id, action_id) = (agent.session_id.clone(), rig.host.ran().remove(0));
            let header = StoreHeader {
                session_id,
                action_id,
                name: "../a.pdf".into(),
                size: 2,
                ..Default::default()
            };
            let parts = [Part::Header(header), Part::Chunk("hi".into())]
                .map(|part| StoreArtifactRequest { part: Some(part) });
            let mut host =
                host_service_client::HostServiceClient::new(rig.channel(Role::Host).await);
            let stored = host
                .store_artifact(tokio_stream::iter(parts))
                .await
                .unwrap()
                .into_inner()
                .artifact
                .unwrap();
            rig.link = None;
            stored
        }
    );
    let invocation = acted.unwrap().invocation.unwrap();
    assert_eq!((fate(&invocation), stored.name.as_str()), (RAN, "a.pdf"));
    assert_eq!(invocation.outcome.unwrap().downloads, [stored]);
}
