//! Files and folders that only their owner can read.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Write};
use std::path::Path;

use crate::Failure;
use crate::ids::random_token;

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
    builder
        .recursive(true)
        .create(path)
        .map_err(|error| unwritable(path, &error))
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
    place(path, content, |draft| fs::rename(draft, path))
}

/// Writes the file durably unless it exists, so that of several processes that race, all read the
/// same content.
pub fn create_private(path: &Path, content: &[u8]) -> Result<(), Failure> {
    place(path, content, |draft| match fs::hard_link(draft, path) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => fs::remove_file(draft),
    })
}

fn place(
    path: &Path,
    content: &[u8],
    publish: impl Fn(&Path) -> io::Result<()>,
) -> Result<(), Failure> {
    let folder = path
        .parent()
        .filter(|folder| !folder.as_os_str().is_empty())
        .unwrap_or(Path::new("."));
    private_folder(folder)?;
    let draft = folder.join(format!(".{}.draft", random_token()));
    let write = || -> io::Result<()> {
        let mut file = private_file().create_new(true).open(&draft)?;
        file.write_all(content)?;
        file.sync_all()?;
        publish(&draft)?;
        File::open(folder)?.sync_all()
    };
    write().map_err(|error| {
        let _ = fs::remove_file(&draft);
        unwritable(path, &error)
    })
}

/// Finds out that a folder cannot be written before something is obtained that must be saved there.
pub fn check_writable(folder: &Path) -> Result<(), Failure> {
    private_folder(folder)?;
    let probe = folder.join(format!(".{}.draft", random_token()));
    let written = private_file()
        .create_new(true)
        .open(&probe)
        .and_then(|mut file| file.write_all(b"\n"));
    let _ = fs::remove_file(&probe);
    written.map_err(|error| unwritable(folder, &error))
}

pub fn unwritable(path: &Path, error: &io::Error) -> Failure {
    let full = matches!(
        error.kind(),
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded
    );
    let (reason, remedy) = match full {
        true => (crate::Reason::StoreFull, "Free some space there."),
        false => (
            crate::Reason::Internal,
            "Check the path and its permissions.",
        ),
    };
    Failure::new(
        reason,
        format!("Cannot write {}: {error}. {remedy}", path.display()),
    )
}
