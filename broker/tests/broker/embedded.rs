//! The embedded ledger keeps the contract of every ledger, and opens what a release stored.

use countersign_broker::ledger::EmbeddedLedger;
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
