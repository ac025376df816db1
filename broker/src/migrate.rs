//! Moves a stopped redb ledger to PostgreSQL.

use std::collections::BTreeMap;
use std::path::Path;

use countersign_proto::Failure;
use countersign_proto::files::unwritable;

use crate::audit::verify_stored;
use crate::ledger::{DatabaseUrl, EmbeddedLedger, Ledger, PostgresLedger};
use crate::state_folder::{self, LEDGER_FILE, MOVED_FILE, lock_folder};

/// Copies every record of the ledger in `state_dir` into an empty database, checks each audit chain
/// there, and returns how many records of each kind it moved. Sessions go on if a replica starts
/// within the grace period.
pub async fn migrate(
    state_dir: &Path,
    to: &DatabaseUrl,
) -> Result<BTreeMap<&'static str, u64>, Failure> {
    let _lock = lock_folder(state_dir)?;
    let (path, moved) = (state_dir.join(LEDGER_FILE), state_dir.join(MOVED_FILE));
    if !path.exists() {
        let why = format!("There is no ledger at {} to move.", path.display());
        return Err(Failure::invalid(why));
    }
    // The source first: if it is damaged, the database stays untouched.
    let source = EmbeddedLedger::open_existing(&path)?;
    let copied = copy(&source, to, state_dir).await;
    source.close().await;
    let counts = copied?;
    // Two ledgers that both hold an approval could each spend it.
    let retire =
        std::fs::rename(&path, &moved).and_then(|()| std::fs::File::open(state_dir)?.sync_all());
    retire.map_err(|error| unwritable(&moved, &error))?;
    Ok(counts)
}

async fn copy(
    source: &EmbeddedLedger,
    to: &DatabaseUrl,
    state_dir: &Path,
) -> Result<BTreeMap<&'static str, u64>, Failure> {
    let target = &PostgresLedger::connect(to).await?;
    let mark = state_folder::mark(state_dir)?;

    let (sink, records) = tokio::sync::mpsc::channel(1000);
    let (exported, imported) = tokio::join!(source.export(sink), target.import(records, &mark));
    let counts = imported?;
    exported?;
    for tenant in source.tenants().await? {
        if verify_stored(source, &tenant.name).await? != verify_stored(target, &tenant.name).await?
        {
            let why = format!(
                "The audit chain of the tenant {} differs after the copy. The redb ledger stays in force; drop the \
                 schema `countersign` and try again.",
                tenant.name
            );
            return Err(Failure::internal(why));
        }
    }
    Ok(counts)
}
