//! What a release stored opens whole in this version. A fixture is never changed; a new format gets
//! a new one.
//!
//! `fixtures/format-1` is a state folder without its CA, made under [`SETTINGS`]. It has a closed
//! session, and an open one with an action in each state, an uploaded file, a join token and a
//! revoked agent.

use std::path::Path;

use countersign_proto::identity::Role;
use countersign_proto::v1::browser_service_client::BrowserServiceClient;
use countersign_proto::v1::*;

use crate::rig::{Agent, RAN, Rig, canceled, fate, refusal};

pub const SETTINGS: &str = r#"
[limits]
session = "3600 days"
prepared = "3600 days"
artifact = "3600 days"
retention = "3600 days"
"#;

fn copy(from: &Path, to: &Path) {
    std::fs::create_dir_all(to).unwrap();
    for entry in std::fs::read_dir(from).unwrap().map(Result::unwrap) {
        let (source, target) = (entry.path(), to.join(entry.file_name()));
        if source.is_dir() {
            copy(&source, &target)
        } else {
            std::fs::copy(source, target).map(drop).unwrap()
        }
    }
}

pub fn stopped_broker() -> Rig {
    let rig = Rig::stopped(SETTINGS);
    copy(
        &Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-1"),
        &rig.state_dir(),
    );
    rig
}

pub async fn holds_everything(mut rig: Rig) {
    let host: serde_json::Value =
        serde_json::from_slice(&std::fs::read(rig.state_dir().join("host.json")).unwrap()).unwrap();
    let [journal_id, session_id, proof, file] =
        ["journal", "session", "proof", "file"].map(|key| host[key].as_str().unwrap());
    rig.host.memory.lock().journal_id = journal_id.into();
    rig.host
        .memory
        .lock()
        .sessions
        .insert(session_id.into(), proof.into());
    rig.start().await;
    let report = rig
        .admin()
        .await
        .verify_audit(VerifyAuditRequest {})
        .await
        .unwrap()
        .into_inner();
    assert_eq!(
        (report.intact, report.entries),
        (true, host["audit_entries"].as_u64().unwrap())
    );
    rig.connect_host().await;

    let agent = Agent {
        client: BrowserServiceClient::new(rig.channel(Role::Agent).await),
        session_id: session_id.into(),
    };
    agent.await_host(true).await;
    let all = ListSessionsRequest {
        include_ended: true,
        ..Default::default()
    };
    let sessions = agent
        .client
        .clone()
        .list_sessions(all)
        .await
        .unwrap()
        .into_inner()
        .sessions;
    assert_eq!(
        sessions.iter().map(Session::state).collect::<Vec<_>>(),
        [SessionState::Ready, SessionState::Closed]
    );
    assert_eq!(fate(&agent.click("ran", "more").await.unwrap()), RAN);
    assert_eq!(
        fate(&agent.click("denied", "pay").await.unwrap()),
        canceled(Reason::Denied)
    );
    assert_eq!(
        agent.click("asking", "pay").await.unwrap().state(),
        InvocationState::Prepared
    );
    assert_eq!(rig.host.ran(), [""; 0]);
    assert_eq!(fate(&agent.click("approved", "pay").await.unwrap()), RAN);
    assert_eq!(rig.host.ran().len(), 1);

    assert_eq!(
        crate::rig::download(rig.channel(Role::Agent).await, file)
            .await
            .unwrap(),
        b"hello"
    );
    assert_eq!(
        refusal(Agent::open(rig.channel_of("default", Role::Agent, "gone").await, "").await),
        Reason::Denied
    );
}
