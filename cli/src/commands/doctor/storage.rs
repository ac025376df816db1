//! Checks what a home stores: the ledger, the journal, and the room that is left for them.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use countersign_client::Home;
use redb::DatabaseError;
use redb::backends::FileBackend;

use super::{Check, check};
use crate::local::{broker_folder, host_folder};

const CACHE_BYTES: usize = 16 << 20;
/// Each commit changes the start of a redb file.
const HEADER_BYTES: u64 = 4096;

const RESTORE: &str = "Stop the broker, and run `countersign restore FILE` with a backup.";
const MOVE_AWAY: &str = "Stop the host, and move the file away. What it recorded is then reported \
                         as unknown, and never runs again.";

/// `config` is `None` if it cannot be read, and so does not say where the ledger is.
pub async fn check_all(home: &Home, config: Option<&countersign_broker::Config>) -> Vec<Check> {
    let (broker, host) = (broker_folder(home), host_folder(home));
    let mut checks = Vec::new();

    if let Some(config) = config.filter(|_| broker.exists()) {
        let present = countersign_broker::check_ledger_present(config, &broker).await;
        checks.extend(match (present, &config.broker.ledger) {
            (Err(failure), _) => Some(check("ledger", false, failure, "")),
            (Ok(()), Some(url)) => Some(check("ledger", true, url.name(), "")),
            (Ok(()), None) => check_file("ledger", &broker.join("ledger.redb"), RESTORE),
        });
    }
    checks.extend(check_file("journal", &host.join("journal.redb"), MOVE_AWAY));

    // Each may be a mount of its own, but a full home explains the two inside it.
    let full = [home.path(), &broker, &host]
        .into_iter()
        .find(|folder| countersign_host::disk_is_full(folder));
    checks.extend(full.map(|folder| {
        let detail = format!("the disk that holds {} is full", folder.display());
        check("disk", false, detail, "Free some space there.")
    }));
    checks
}

fn check_file(name: &str, path: &Path, remedy: &str) -> Option<Check> {
    path.symlink_metadata().ok()?;

    let shown = path.display();
    Some(match verify(path) {
        Ok(Verified::Whole) => check(name, true, format!("{shown}, every checksum verified"), ""),
        Ok(Verified::Not(why)) => check(name, true, format!("{shown}, not verified: {why}"), ""),
        Err(error) => check(name, false, format!("{shown} is unusable: {error}"), remedy),
    })
}

enum Verified {
    Whole,
    Not(String),
}

/// Verifies a redb file without writing to it.
fn verify(path: &Path) -> Result<Verified, Box<dyn std::error::Error>> {
    if path.metadata()?.len() == 0 {
        return Err("it is empty".into());
    }

    let mut builder = redb::Database::builder();
    builder
        .set_cache_size(CACHE_BYTES)
        .set_check_integrity_on_open(true);
    match builder.open_read_only(path) {
        Ok(_) => return Ok(Verified::Whole),
        Err(DatabaseError::DatabaseAlreadyOpen | DatabaseError::RepairAborted) => {}
        Err(error) => return Err(error.into()),
    }

    // A file that is in use, or was when its process died, opens only for repair. So a copy does.
    let copy = match copy_between_commits(path) {
        Ok(Some(copy)) => copy,
        Ok(None) => return Ok(Verified::Not("it is being written".into())),
        Err(error) => return Ok(Verified::Not(format!("it cannot be copied ({error})"))),
    };
    builder.create_with_backend(FileBackend::new(copy))?;
    Ok(Verified::Whole)
}

/// `None`: each attempt met a commit, which may have left the copy torn.
fn copy_between_commits(path: &Path) -> std::io::Result<Option<File>> {
    let header = || -> std::io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        File::open(path)?
            .take(HEADER_BYTES)
            .read_to_end(&mut bytes)?;
        Ok(bytes)
    };

    for _ in 0..3 {
        let before = header()?;
        let mut copy = tempfile::tempfile()?;
        std::io::copy(&mut File::open(path)?, &mut copy)?;
        if header()? == before {
            return Ok(Some(copy));
        }
    }
    Ok(None)
}
