//! Files and folders that only their owner can read.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Write};
use std::path::Path;

use tempfile::{NamedTempFile, PathPersistError, TempPath};

use crate::digest::DigestKey;
use crate::ids::random_token;
use crate::{Failure, Reason};

/// A file whose lock this process holds until this is dropped.
#[derive(Debug)]
pub struct Locked(pub File);

impl Drop for Locked {
    /// Closing the file is not enough while a child that another thread has just forked still has a
    /// copy of it.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

/// Creates the folder and any missing parents.
pub fn private_folder(path: &Path) -> Result<(), Failure> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    let made = builder.recursive(true).create(path);
    made.map_err(|error| unwritable(path, &error))
}

/// Options that create an owner-only file.
pub fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true);
    options
}

/// Replaces the file durably: after a crash it holds either the old content or the new.
pub fn write_private(path: &Path, content: &[u8]) -> Result<(), Failure> {
    place(path, content, |draft| draft.persist(path))
}

/// Writes the file durably unless it exists, so that of several processes that race, all read the
/// same content.
pub fn create_private(path: &Path, content: &[u8]) -> Result<(), Failure> {
    place(path, content, |draft| match draft.persist_noclobber(path) {
        Err(refused) if refused.error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        published => published,
    })
}

fn place(
    path: &Path,
    content: &[u8],
    publish: impl Fn(TempPath) -> Result<(), PathPersistError>,
) -> Result<(), Failure> {
    let folder = path.parent().filter(|it| !it.as_os_str().is_empty());
    let folder = folder.unwrap_or(Path::new("."));
    private_folder(folder)?;

    let write = || -> io::Result<()> {
        let draft = draft_in(folder, content)?;
        draft.as_file().sync_all()?;
        publish(draft.into_temp_path())?;
        File::open(folder)?.sync_all()
    };
    write().map_err(|error| unwritable(path, &error))
}

/// An owner-only file that is removed when it is dropped.
fn draft_in(folder: &Path, content: &[u8]) -> io::Result<NamedTempFile> {
    // Opened here, since `tempfile` would put the draft's own path into each error.
    let open = |path: &Path| private_file().create_new(true).open(path);
    let mut draft = tempfile::Builder::new()
        .suffix(".draft")
        .make_in(folder, open)?;
    draft.as_file_mut().write_all(content)?;
    Ok(draft)
}

/// Finds out that a folder cannot be written before something is obtained that must be saved there.
pub fn check_writable(folder: &Path) -> Result<(), Failure> {
    private_folder(folder)?;
    let probe = draft_in(folder, b"\n");
    probe.map(drop).map_err(|error| unwritable(folder, &error))
}

impl DigestKey {
    /// The key in the file at `path`, which is made on first use.
    pub fn load_or_create(path: &Path) -> Result<Self, Failure> {
        if !path.exists() {
            create_private(path, random_token().as_bytes())?;
        }
        let secret = fs::read(path)
            .map_err(|e| Failure::internal(format!("Cannot read {}: {e}.", path.display())));
        Ok(Self::from_secret(&secret?))
    }
}

pub fn unwritable(path: &Path, error: &io::Error) -> Failure {
    let (reason, remedy) = match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
            (Reason::StoreFull, "Free some space there.")
        }
        _ => (Reason::Internal, "Check the path and its permissions."),
    };
    let why = format!("Cannot write {}: {error}. {remedy}", path.display());
    Failure::new(reason, why)
}
