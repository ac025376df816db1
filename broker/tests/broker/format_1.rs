//! What a release stored opens whole in this version. A fixture is never changed; a new format gets
//! a new one.
//!
//! `fixtures/format-1` is a state folder without its CA, made under [`SETTINGS`]. It has a closed
//! session, and an open one with an action in each state, an uploaded file, a join token and a
//! revoked agent.

use std::collections::BTreeSet;
use std::path::Path;

use countersign_proto::identity::Role;
use countersign_proto::v1::browser_service_client::BrowserServiceClient;
use countersign_proto::v1::*;
use prost_reflect::DescriptorPool;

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

/// Every field of a stored record, and of each wire message and enum that one embeds.
fn stored_fields() -> BTreeSet<String> {
    let pool = DescriptorPool::decode(countersign_proto::DESCRIPTORS).unwrap();
    let wire = |name: &str| pool.get_message_by_name(&format!("countersign.v1.{name}"));
    let (mut fields, mut embedded) = (BTreeSet::new(), vec![wire("AuditEntry").unwrap()]);

    // The records have no descriptors, so their attributes are read from the source.
    let source = concat!(
        include_str!("../../src/ledger/records.rs"),
        include_str!("../../src/ledger/members.rs"),
        include_str!("../../src/ledger/delegations.rs"),
        include_str!("../../src/ledger/postgres/replicas.rs")
    );
    let (mut record, mut attribute) = ("", None);
    for line in source
        .lines()
        .map(str::trim)
        .filter(|line| !line.starts_with("//"))
    {
        if let Some(name) = line.strip_prefix("pub struct ") {
            record = name.trim_end_matches(" {");
        } else if let Some(text) = line.strip_prefix("#[prost") {
            attribute = Some(text.trim_end_matches(']'));
        } else if let Some(attribute) = attribute.take() {
            let field = line.trim_start_matches("pub ").trim_end_matches(',');
            fields.insert(format!("{record}.{field} {attribute}"));
            embedded.extend(field.split([' ', '<', '>']).filter_map(wire));
        }
    }

    while let Some(message) = embedded.pop() {
        for field in message.fields() {
            let (name, tag, kind) = (field.full_name(), field.number(), field.kind());
            let oneof = field
                .containing_oneof()
                .map(|it| format!(" in {}", it.name()));
            let shape = format!("{:?}{}", field.cardinality(), oneof.unwrap_or_default());
            if !fields.insert(format!("{name} = {tag}: {kind:?}, {shape}")) {
                continue;
            }

            embedded.extend(kind.as_message().cloned());
            for value in kind.as_enum().into_iter().flat_map(|it| it.values()) {
                fields.insert(format!("{} = {}", value.full_name(), value.number()));
            }
        }
    }
    fields
}

/// A line of the list is never changed or removed. One may be added for a field that an older
/// broker can safely ignore and drop; anything else needs a new format.
#[test]
fn no_change_to_a_message_reaches_the_disk_unnoticed() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/stored-fields.txt");
    let listed = std::fs::read_to_string(path).unwrap();
    let listed: BTreeSet<String> = listed.lines().map(str::to_owned).collect();
    let stored = stored_fields();

    let gone = listed.difference(&stored).map(|line| format!("- {line}\n"));
    let new = stored.difference(&listed).map(|line| format!("+ {line}\n"));
    let changes: String = gone.chain(new).collect();
    assert!(changes.is_empty(), "stored-fields.txt differs:\n{changes}");
    assert_eq!(countersign_broker::ledger::FORMAT, 1);
}
