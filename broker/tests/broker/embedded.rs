//! The embedded ledger keeps the contract of every ledger, and opens what a release stored.

use countersign_broker::ledger::{EmbeddedLedger, Ledger};
use countersign_proto::hash::audit_hash;
use tempfile::TempDir;

use crate::format_1;
use crate::ledger::conformance;

async fn in_a_file() -> (TempDir, EmbeddedLedger) {
    let folder = TempDir::new().unwrap();
    let ledger = EmbeddedLedger::open(&folder.path().join("ledger")).unwrap();
    (folder, ledger)
}

conformance!(in_a_file);

#[tokio::test]
async fn the_first_format_opens_whole() {
    format_1::holds_everything(format_1::stopped_broker()).await;
}

/// The fixture has one closed session, which opened a page and filled in a field.
#[tokio::test]
async fn the_second_format_opens_whole() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("ledger.redb");
    std::fs::write(&path, include_bytes!("../fixtures/format-2/ledger.redb")).unwrap();
    let ledger = EmbeddedLedger::open(&path).unwrap();

    let session = "ses_01a2cb3663687425a0bf0106f7821ddf";
    assert!(ledger.session(session).await.unwrap().unwrap().has_ended());
    let filled = ledger.invocation_by_request(session, "fill").await.unwrap();
    assert!(filled.unwrap().invocation.summary.contains("Deliver to"));

    let entries = ledger.audit("default", 0, 100).await.unwrap();
    let hashes: Vec<_> = entries.iter().map(|it| audit_hash(it).unwrap()).collect();
    assert_eq!(hashes.len(), 5);
    assert_eq!(
        hashes[4],
        "b768a3a4358393cf547a96f49b2dff68e1a9ff20d0f28b94de3dae30c8aa1ebc"
    );
}
