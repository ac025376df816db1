//! Keeps a state folder from starting over with an empty ledger. The certificates that it has issued
//! would all still count, and every revocation would be forgotten.

use std::path::Path;

use countersign_proto::Failure;
use countersign_proto::digest::DigestKey;

use crate::Config;
use crate::ledger::{EmbeddedLedger, PostgresLedger, Purpose};
use crate::migrate::{refuse_if_moved, refuse_if_unmoved};
use crate::server::LEDGER_FILE;

pub(crate) const DIGEST_KEY_FILE: &str = "digest.key";

/// Fails if the folder has had a ledger, and the one that `config` names is gone, empty or not its
/// own. It changes nothing, and does not read a file's content.
pub async fn check_ledger_present(config: &Config, state_dir: &Path) -> Result<(), Failure> {
    let Some(url) = &config.broker.ledger else {
        refuse_if_moved(state_dir)?;
        return refuse_if_lost(state_dir);
    };

    refuse_if_unmoved(state_dir)?;
    if has_had_ledger(state_dir) {
        PostgresLedger::connect_for(url, Purpose::Check(state_dir)).await?;
    }
    Ok(())
}

/// Opens the folder's redb ledger, which is made only if there has never been one.
pub(crate) fn open_ledger(folder: &Path) -> Result<EmbeddedLedger, Failure> {
    refuse_if_lost(folder)?;

    let path = folder.join(LEDGER_FILE);
    if has_had_ledger(folder) {
        EmbeddedLedger::open_existing(&path)
    } else {
        EmbeddedLedger::open(&path)
    }
}

/// Every version makes both of these at its first start, and only once it has a ledger. The CA
/// proves nothing, since identities can be issued before that.
pub(crate) fn has_had_ledger(folder: &Path) -> bool {
    // Not the artifacts' folder itself, which an operator may have mounted beforehand.
    [DIGEST_KEY_FILE, "artifacts/FORMAT"]
        .iter()
        .any(|name| folder.join(name).exists())
}

/// What a database knows the folder by.
pub(crate) fn mark(folder: &Path) -> Result<String, Failure> {
    let key = DigestKey::load_or_create(&folder.join(DIGEST_KEY_FILE))?;
    Ok(key.digest(&[b"state folder"]))
}

fn refuse_if_lost(folder: &Path) -> Result<(), Failure> {
    let path = folder.join(LEDGER_FILE);
    let fault = match path.metadata() {
        _ if !has_had_ledger(folder) => return Ok(()),
        Ok(file) if file.len() > 0 => return Ok(()),
        Ok(_) => "is empty".to_owned(),
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => "is missing".to_owned(),
        Err(error) => format!("cannot be read ({error})"),
    };

    Err(Failure::invalid(format!(
        "The ledger {} {fault}, and a new one would let in everyone who was revoked. Put a backup \
         in place with `countersign restore FILE`, or set `ledger` under [broker] if it is in \
         PostgreSQL. Without a backup, move {} away and pair everyone again.",
        path.display(),
        folder.display()
    )))
}
