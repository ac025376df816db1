//! The state folder: its lock, a failing disk, retention, backups and formats.

use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use countersign_broker::ledger::EmbeddedLedger;
use countersign_broker::{Broker, restore};
use countersign_proto::identity::Role;
use countersign_proto::v1::*;
use futures_util::TryStreamExt;
use redb::backends::FileBackend;
use redb::{BackendError, StorageBackend};
use tonic_health::pb::health_check_response::ServingStatus;

use crate::rig::*;

const WORKS: u8 = 0;
const FULL: u8 = 1;
/// The first sync of a commit passes; its second and last fails after everything is written.
const SECOND_SYNC_FAILS: u8 = 2;
const NEXT_SYNC_FAILS: u8 = 3;

#[derive(Debug)]
struct Disk(FileBackend, Arc<AtomicU8>);

impl StorageBackend for Disk {
    fn len(&self) -> Result<u64, BackendError> {
        self.0.len()
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        self.0.read(offset, out)
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        self.0.set_len(len)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        let step = |from, to| {
            self.1
                .compare_exchange(from, to, Ordering::SeqCst, Ordering::SeqCst)
                .is_ok()
        };
        if !step(SECOND_SYNC_FAILS, NEXT_SYNC_FAILS) && step(NEXT_SYNC_FAILS, WORKS) {
            return Err(std::io::Error::other("the sync failed").into());
        }
        self.0.sync_data()
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        if self.1.load(Ordering::SeqCst) == FULL {
            return Err(std::io::Error::from(ErrorKind::StorageFull).into());
        }
        self.0.write(offset, data)
    }
}

async fn on_a_failing_disk(config: &str) -> (Rig, Arc<AtomicU8>) {
    let (mut rig, mode) = (Rig::stopped(config), Arc::new(AtomicU8::new(WORKS)));
    let (path, shared) = (rig.folder.path().join("disk"), Arc::clone(&mode));
    let disk = move || {
        let file = std::fs::File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(&path)?;
        Ok(Disk(FileBackend::new(file), Arc::clone(&shared)))
    };
    let open = || EmbeddedLedger::open_with("disk".into(), disk);
    rig.broker = Some(
        Broker::start_on(rig.config(), rig.state_dir(), open)
            .await
            .unwrap(),
    );
    rig.connect_host().await;
    (rig, mode)
}

#[tokio::test]
async fn a_full_disk_refuses_before_dispatch_and_service_returns_with_room() {
    let (rig, disk) = on_a_failing_disk("").await;
    let agent = rig.open("").await.unwrap();
    let approved = rig
        .approve(&agent.click("r", "pay").await.unwrap())
        .await
        .unwrap();
    disk.store(FULL, Ordering::SeqCst);
    assert_eq!(
        refusal(agent.execute(&approved.action_id).await),
        Reason::StoreFull
    );
    await_health(&rig, ServingStatus::NotServing).await;
    assert!(agent.click("other", "more").await.is_err());
    assert_eq!(rig.host.ran(), [""; 0]);

    disk.store(WORKS, Ordering::SeqCst);
    await_health(&rig, ServingStatus::Serving).await;
    assert_eq!(
        fate(&agent.execute(&approved.action_id).await.unwrap()),
        RAN
    );
}

#[tokio::test]
async fn an_outcome_is_recorded_once_there_is_room_however_long_that_takes() {
    let (rig, disk) = on_a_failing_disk("[limits]\naction = \"3s\"\ngrace = \"1s\"").await;
    let agent = rig.open("").await.unwrap();
    rig.host.hanging.send_replace(true);
    let (unrecorded, ()) = tokio::join!(agent.click("r", "more"), async {
        until("it runs", async || !rig.host.ran().is_empty()).await;
        disk.store(FULL, Ordering::SeqCst);
        rig.host.hanging.send_replace(false);
    });
    let id = &unrecorded.unwrap_err().details["action_id"];
    tokio::time::sleep(std::time::Duration::from_millis(4500)).await;
    disk.store(WORKS, Ordering::SeqCst);
    await_health(&rig, ServingStatus::Serving).await;
    assert_eq!(fate(&agent.execute(id).await.unwrap()), RAN);
}

#[tokio::test]
async fn expired_files_go_even_when_the_ledger_has_no_room_to_say_so() {
    let (rig, disk) = on_a_failing_disk("[limits]\nartifact = \"2s\"").await;
    let stored = crate::rig::upload(rig.channel(Role::Agent).await, 3, "old").await;
    disk.store(FULL, Ordering::SeqCst);
    let file = rig
        .state_dir()
        .join("artifacts")
        .join(stored.unwrap().artifact_id);
    until("the file is gone", async || !file.exists()).await;
    assert!(rig.state_dir().join("artifacts/FORMAT").exists());
}

#[tokio::test]
async fn an_acceptance_that_failed_yet_is_durable_is_never_dispatched() {
    let (rig, disk) = on_a_failing_disk("").await;
    let agent = rig.open("").await.unwrap();
    let approved = rig
        .approve(&agent.click("r", "pay").await.unwrap())
        .await
        .unwrap();
    disk.store(SECOND_SYNC_FAILS, Ordering::SeqCst);
    assert_eq!(
        refusal(agent.execute(&approved.action_id).await),
        Reason::StoreFull
    );
    let (state, dispatch, _) = fate(&agent.execute(&approved.action_id).await.unwrap());
    assert_eq!(
        (state, dispatch, rig.host.ran().len()),
        (InvocationState::Failed, Dispatch::NotDispatched, 0)
    );
}

#[tokio::test]
async fn a_second_broker_is_refused_by_name() {
    let rig = Rig::new("").await;
    let message = Broker::start(rig.config(), rig.state_dir())
        .await
        .err()
        .unwrap()
        .message;
    assert!(
        message.contains(&format!("process {}", std::process::id()))
            && message.contains("ledger.redb"),
        "{message}"
    );
}

#[tokio::test]
async fn a_start_that_fails_leaves_the_ledger_free() {
    let (mut rig, taken) = (
        Rig::stopped(""),
        std::net::TcpListener::bind("127.0.0.1:0").unwrap(),
    );
    for _ in 0..20 {
        let mut config = rig.config();
        config.broker.listen = taken.local_addr().unwrap();
        let message = Broker::start(config, rig.state_dir())
            .await
            .err()
            .unwrap()
            .message;
        assert!(message.contains("the port is in use"), "{message}");
    }
    rig.start().await;
}

#[tokio::test]
async fn retention_prunes_ended_sessions_and_a_pruned_request_id_cannot_run_again() {
    let rig = Rig::new("[limits]\nretention = \"100ms\"").await;
    let (live, ended) = (rig.open("").await.unwrap(), rig.open("").await.unwrap());
    let (kept, pruned) = (
        live.click("r", "more").await.unwrap(),
        ended.click("r", "more").await.unwrap(),
    );
    ended.close().await;
    until("it is pruned", async || {
        ended.session().await.is_err() && rig.audit().await.is_empty()
    })
    .await;
    assert_eq!(
        refusal(ended.execute(&pruned.action_id).await),
        Reason::NotFound
    );
    assert_eq!(refusal(ended.click("r", "more").await), Reason::NotFound);
    assert_eq!(live.click("r", "more").await.unwrap(), kept);
    assert_eq!(rig.host.ran().len(), 2);

    live.click("next", "more").await.unwrap();
    let report = rig
        .admin()
        .await
        .verify_audit(VerifyAuditRequest {})
        .await
        .unwrap()
        .into_inner();
    assert_eq!((report.intact, report.pruned + report.entries), (true, 7));
}

#[tokio::test]
async fn a_restore_cannot_revive_a_spent_approval() {
    let mut rig = Rig::new("").await;
    let agent = rig.open("").await.unwrap();
    let approved = rig
        .approve(&agent.click("r", "pay").await.unwrap())
        .await
        .unwrap();
    let chunks = rig
        .admin()
        .await
        .backup(BackupRequest {})
        .await
        .unwrap()
        .into_inner();
    let content: Vec<u8> = chunks
        .map_ok(|message| message.chunk.to_vec())
        .try_concat()
        .await
        .unwrap();
    assert_eq!(
        fate(&agent.execute(&approved.action_id).await.unwrap()),
        RAN
    );

    let backup = rig.folder.path().join("backup");
    std::fs::write(&backup, &content).unwrap();
    assert_eq!(
        refusal(restore(&backup, &rig.state_dir()).await),
        Reason::Conflict
    );
    rig.stop().await;
    for damaged in [
        &content[..0],
        &content[..content.len() / 2],
        b"not a ledger",
    ] {
        std::fs::write(&backup, damaged).unwrap();
        assert_eq!(
            refusal(restore(&backup, &rig.state_dir()).await),
            Reason::Invalid
        );
    }
    std::fs::write(&backup, &content).unwrap();
    restore(&backup, &rig.state_dir()).await.unwrap();
    rig.start().await;
    rig.connect_host().await;

    let agent = rig.rejoin(&agent).await;
    assert_eq!(agent.session().await.unwrap().state(), SessionState::Lost);
    assert_eq!(
        agent.click("made since", "more").await.unwrap_err().details["cause"],
        "restored"
    );
    assert_eq!(
        agent.execute(&approved.action_id).await.unwrap().state(),
        InvocationState::Unknown
    );
    assert_eq!(rig.host.ran().len(), 1);
    assert!(
        rig.admin()
            .await
            .verify_audit(VerifyAuditRequest {})
            .await
            .unwrap()
            .get_ref()
            .intact
    );
}

#[tokio::test]
async fn a_restore_lets_nobody_back_in() {
    let mut rig = Rig::new("").await;
    let (mut admin, backup) = (rig.admin().await, rig.folder.path().join("backup"));
    admin
        .create_join_token(CreateJoinTokenRequest {
            role: "host".into(),
            ..Default::default()
        })
        .await
        .unwrap();
    let chunks = admin.backup(BackupRequest {}).await.unwrap().into_inner();
    std::fs::write(
        &backup,
        chunks
            .map_ok(|message| message.chunk.to_vec())
            .try_concat()
            .await
            .unwrap(),
    )
    .unwrap();
    let revoke = RevokeIdentityRequest {
        role: "agent".into(),
        name: "agent".into(),
        force: true,
        ..Default::default()
    };
    admin.revoke_identity(revoke).await.unwrap();
    admin
        .suspend_tenant(SuspendTenantRequest {
            tenant: "acme".into(),
            force: true,
            ..Default::default()
        })
        .await
        .unwrap();
    rig.stop().await;
    restore(&backup, &rig.state_dir()).await.unwrap();
    rig.start().await;

    for tenant in ["default", "acme"] {
        let channel = rig.channel_of(tenant, Role::Agent, "agent").await;
        assert_eq!(
            refusal(crate::rig::Agent::open(channel, "").await),
            Reason::Denied,
            "{tenant}"
        );
    }
    assert_eq!(
        rig.admin()
            .await
            .list_identities(ListIdentitiesRequest::default())
            .await
            .unwrap()
            .get_ref()
            .tokens,
        []
    );
}

#[tokio::test]
async fn a_newer_format_is_refused_by_name() {
    let mut rig = Rig::new("").await;
    rig.stop().await;
    let refused = async || {
        Broker::start(rig.config(), rig.state_dir())
            .await
            .err()
            .unwrap()
            .message
    };
    let whole = std::fs::read(rig.state_dir().join("ledger.redb")).unwrap();
    let database = redb::Database::open(rig.state_dir().join("ledger.redb")).unwrap();
    let transaction = database.begin_write().unwrap();
    transaction
        .open_table(redb::TableDefinition::<&str, u64>::new("meta"))
        .unwrap()
        .insert("format", 9)
        .unwrap();
    transaction.commit().unwrap();
    drop(database);
    assert!(refused().await.contains("ledger.redb has format 9"));

    std::fs::write(rig.state_dir().join("ledger.redb"), whole).unwrap();
    std::fs::write(rig.state_dir().join("artifacts/FORMAT"), "7\n").unwrap();
    assert!(refused().await.contains("artifacts has format 7"));
}
