//! The files of the state folder, its lock, and the checks that keep it from starting over with an
//! empty ledger. The certificates that it has issued would all still count, and every revocation
//! would be forgotten.

use std::fs::TryLockError;
use std::io::{Read, Write};
use std::path::Path;

use countersign_proto::digest::DigestKey;
use countersign_proto::files::{Locked, private_file, private_folder, unwritable};
use countersign_proto::{Failure, Reason};

pub(crate) const LEDGER_FILE: &str = "ledger.redb";
/// Starts the names of copies of the ledger that are being made; a crash may leave one behind.
pub(crate) const DRAFT_PREFIX: &str = ".ledger-copy";
/// What the ledger's file is called once it has moved. A broker on redb refuses to start beside it.
pub(crate) const MOVED_FILE: &str = "ledger.redb.moved";
pub(crate) const DIGEST_KEY_FILE: &str = "digest.key";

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

pub(crate) fn refuse_if_lost(folder: &Path) -> Result<(), Failure> {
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

/// Refuses to use redb in a folder whose ledger has moved on: a new, empty one would forget every
/// revocation.
pub(crate) fn refuse_if_moved(state_dir: &Path) -> Result<(), Failure> {
    if !state_dir.join(MOVED_FILE).exists() {
        return Ok(());
    }
    Err(Failure::invalid(format!(
        "The ledger in {} was moved to PostgreSQL. Set `ledger` under [broker] to that database.",
        state_dir.display()
    )))
}

/// Refuses to use PostgreSQL beside a redb ledger, whose records and files would be left behind.
pub(crate) fn refuse_if_unmoved(state_dir: &Path) -> Result<(), Failure> {
    let path = state_dir.join(LEDGER_FILE);
    if !path.exists() {
        return Ok(());
    }
    Err(Failure::invalid(format!(
        "`ledger` names a database, but there is a ledger in {}. Move it there with `countersign ledger migrate`.",
        path.display()
    )))
}

/// Takes the state folder for this process. redb has a lock of its own, but lets go of it while it
/// reopens its file.
pub(crate) fn lock_folder(folder: &Path) -> Result<Locked, Failure> {
    private_folder(folder)?;
    let path = folder.join("lock");
    let mut file = private_file()
        .read(true)
        .create(true)
        .open(&path)
        .map_err(|error| unwritable(&path, &error))?;
    match file.try_lock() {
        Ok(()) => {
            // Only for the message below, so a full disk need not stop the start.
            let _ = file
                .set_len(0)
                .and_then(|()| write!(file, "{}", std::process::id()));
            let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
            for draft in entries.filter(|entry| {
                entry
                    .file_name()
                    .to_string_lossy()
                    .starts_with(DRAFT_PREFIX)
            }) {
                let _ = std::fs::remove_file(draft.path());
            }
            Ok(Locked(file))
        }
        Err(TryLockError::WouldBlock) => {
            let mut holder = String::new();
            let _ = file.take(16).read_to_string(&mut holder);
            let ledger = folder.join(LEDGER_FILE);
            let why = format!(
                "Another broker (process {holder}) is using the ledger {}. Stop it, or set another COUNTERSIGN_HOME.",
                ledger.display()
            );
            Err(Failure::new(Reason::Conflict, why))
        }
        Err(TryLockError::Error(error)) => Err(unwritable(&path, &error)),
    }
}
