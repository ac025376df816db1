//! Artifacts.

use countersign_proto::digest::sha256_hex;
use countersign_proto::identity::Role;
use countersign_proto::v1::*;

use crate::rig::*;

fn stored_files(rig: &Rig) -> usize {
    let names = std::fs::read_dir(rig.state_dir().join("artifacts"))
        .unwrap()
        .map(|entry| entry.unwrap().file_name());
    names
        .filter(|name| name.to_string_lossy().starts_with("art_"))
        .count()
}

#[tokio::test]
async fn a_file_is_its_owners_and_an_approver_sees_it_only_when_asked() {
    let rig = Rig::new("").await;
    let file = upload(rig.channel(Role::Agent).await, 5, "hello")
        .await
        .unwrap();
    let id = &file.artifact_id;
    assert_eq!(file.sha256, sha256_hex(b"hello"));
    assert_eq!(
        download(rig.channel(Role::Agent).await, id).await.unwrap(),
        b"hello"
    );
    assert_eq!(
        refusal(download(rig.channel(Role::Approver).await, id).await),
        Reason::NotFound
    );

    let attach = action::Kind::Upload(Upload {
        r#ref: "e1".into(),
        artifact_ids: vec![id.clone()],
    });
    let other = Agent::open(rig.channel_of("default", Role::Agent, "other").await, "")
        .await
        .unwrap();
    assert_eq!(
        refusal(other.act("r", attach.clone()).await),
        Reason::NotFound
    );
    let asked = rig
        .open("")
        .await
        .unwrap()
        .act("r", attach)
        .await
        .unwrap()
        .invocation
        .unwrap();
    assert_eq!(
        download(rig.channel(Role::Approver).await, id)
            .await
            .unwrap(),
        b"hello"
    );
    assert_eq!(asked.prepared.unwrap().binding.unwrap().artifacts, [file]);
}

#[tokio::test]
async fn a_file_that_is_too_large_or_not_as_declared_leaves_nothing() {
    let rig = Rig::new("[limits]\nfile_bytes = 8\nartifact_bytes_per_agent = 70000").await;
    for (declared, content) in [(9, "123456789"), (4, "12345"), (4, "123")] {
        assert_eq!(
            refusal(upload(rig.channel(Role::Agent).await, declared, content).await),
            Reason::Invalid
        );
    }
    assert_eq!(stored_files(&rig), 0);
    upload(rig.channel(Role::Agent).await, 1, "1")
        .await
        .unwrap();
    assert_eq!(
        refusal(upload(rig.channel(Role::Agent).await, 1, "2").await),
        Reason::StoreFull
    );
}

#[tokio::test]
async fn an_expired_file_is_removed_and_frees_its_quota() {
    let rig = Rig::new("[limits]\nartifact = \"100ms\"\nartifact_bytes_per_agent = 70000").await;
    let first = upload(rig.channel(Role::Agent).await, 1, "1")
        .await
        .unwrap();
    until("there is room", async || {
        upload(rig.channel(Role::Agent).await, 1, "2").await.is_ok()
    })
    .await;
    until("both are gone", async || stored_files(&rig) == 0).await;
    assert_eq!(
        refusal(download(rig.channel(Role::Agent).await, &first.artifact_id).await),
        Reason::NotFound
    );
}
