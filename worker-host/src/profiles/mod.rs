//! Browser identities that the host keeps: those of persistent profiles and of users, and imported ones.
//!
//! Each is a folder with Chromium's own data and an encrypted [`SavedState`]. The state holds the
//! cookies, since Chromium forgets session cookies and writes the others only now and then.

mod state;
mod storage_state;

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use countersign_proto::text::quoted;
use countersign_proto::{Failure, Reason, files};
pub(crate) use state::SavedState;

use crate::timing;
use crate::vault::{self, Vault};

const CHROMIUM: &str = "chromium";
const STATE: &str = "state";
/// Where sites keep a sign-in besides cookies.
const SITE_DATA: &[&str] = &["Local Storage", "IndexedDB", "WebStorage"];

#[derive(Clone, Debug)]
pub struct Profiles {
    folder: PathBuf,
    vault: Vault,
}

/// The sole use of a profile. The kernel ends it with the process, so a crash leaves no lock
/// behind.
#[derive(Debug)]
pub(crate) struct Lease {
    name: String,
    folder: PathBuf,
    vault: Vault,
    _lock: files::Locked,
}

impl Profiles {
    pub fn open(state_dir: impl AsRef<Path>) -> Result<Self, Failure> {
        let folder = std::path::absolute(&state_dir)
            .map_err(|error| files::unwritable(state_dir.as_ref(), &error))?
            .join("profiles");
        files::private_folder(&folder)?;
        Ok(Self {
            folder,
            vault: Vault::new(state_dir.as_ref()),
        })
    }

    /// Saves the cookies and local storage of a Playwright storage-state file under `name`.
    pub fn import(&self, name: &str, file: &Path) -> Result<(), Failure> {
        self.keep(name, &storage_state::read(file)?)
    }

    pub(crate) fn import_bytes(&self, name: &str, content: &[u8]) -> Result<(), Failure> {
        let refuse = |why| Failure::invalid(format!("Cannot import the file: {why}."));
        self.keep(name, &storage_state::parse(content).map_err(refuse)?)
    }

    /// The sign-ins of a profile's users, by id. No other profile can start from one.
    pub(crate) fn of_users(&self, profile: &str) -> Result<Self, Failure> {
        let all = self.folder.with_file_name("sign-ins");
        let folder = vault::entry(&all, "profile", profile)?;
        files::private_folder(&all)?;
        files::private_folder(&folder)?;

        let vault = self.vault.clone();
        Ok(Self { folder, vault })
    }

    fn keep(&self, name: &str, state: &SavedState) -> Result<(), Failure> {
        let lease = self.try_lease(name)?;
        if lease.user_data().exists() {
            let message = format!(
                "The profile {} has a sign-in of its own, which would be lost. Remove it first, or use another name.",
                quoted(name)
            );
            return Err(Failure::new(Reason::Conflict, message));
        }
        lease.save(state)
    }

    pub fn list(&self) -> Result<Vec<String>, Failure> {
        vault::names(&self.folder)
    }

    pub fn remove(&self, name: &str) -> Result<(), Failure> {
        self.existing(name)?;
        self.try_lease(name)?.erase()
    }

    pub(crate) async fn lease(&self, name: &str) -> Result<Lease, Failure> {
        let deadline = tokio::time::Instant::now() + timing::PROFILE_HANDOVER_TIMEOUT;
        let lease = loop {
            match self.try_lease(name) {
                Err(busy)
                    if busy.reason() == Reason::Busy && tokio::time::Instant::now() < deadline =>
                {
                    tokio::time::sleep(timing::PROFILE_LOCK_INTERVAL).await;
                }
                leased => break leased?,
            }
        };
        // Chromium's own lock names a process and a machine, and outlives a crash.
        for name in ["SingletonLock", "SingletonSocket", "SingletonCookie"] {
            let _ = fs::remove_file(lease.user_data().join(name));
        }
        Ok(lease)
    }

    /// Fills a new user data folder from a saved profile, which may be in use, and gives its state.
    pub(crate) fn copy(&self, name: &str, user_data: &Path) -> Result<SavedState, Failure> {
        let folder = self.existing(name)?;
        let (from, to) = (
            folder.join(CHROMIUM).join("Default"),
            user_data.join("Default"),
        );
        if from.symlink_metadata().is_ok_and(|entry| entry.is_dir()) {
            let copied = SITE_DATA
                .iter()
                .try_for_each(|part| copy_tree(&from.join(part), &to.join(part)));
            copied.map_err(|error| files::unwritable(user_data, &error))?;
        }
        Ok(self
            .vault
            .read(&folder.join(STATE), &label(name))?
            .unwrap_or_default())
    }

    fn existing(&self, name: &str) -> Result<PathBuf, Failure> {
        Some(vault::entry(&self.folder, "profile", name)?).filter(|folder| folder.is_dir()).ok_or_else(|| {
            let message = format!(
                "The host has no saved profile {}. Sign in once with a persistent profile of that name, or import a \
                 storage-state file with `countersign profile import` on the host.",
                quoted(name)
            );
            Failure::new(Reason::NotFound, message)
        })
    }

    fn try_lease(&self, name: &str) -> Result<Lease, Failure> {
        let folder = vault::entry(&self.folder, "profile", name)?;
        files::private_folder(&folder)?;
        let lock = File::open(&folder).map_err(|error| files::unwritable(&folder, &error))?;
        match lock.try_lock() {
            Ok(()) => Ok(Lease {
                name: name.into(),
                folder,
                vault: self.vault.clone(),
                _lock: files::Locked(lock),
            }),
            Err(fs::TryLockError::Error(error)) => Err(files::unwritable(&folder, &error)),
            Err(fs::TryLockError::WouldBlock) => Err(Failure::new(
                Reason::Busy,
                format!(
                    "A session is using the profile {}. Close it first.",
                    quoted(name)
                ),
            )),
        }
    }
}

impl Lease {
    pub(crate) fn user_data(&self) -> PathBuf {
        self.folder.join(CHROMIUM)
    }

    pub(crate) fn erase(self) -> Result<(), Failure> {
        fs::remove_dir_all(&self.folder).map_err(|error| files::unwritable(&self.folder, &error))
    }

    pub(crate) fn load(&self) -> Result<Option<SavedState>, Failure> {
        self.vault
            .read(&self.folder.join(STATE), &label(&self.name))
    }

    pub(crate) fn save(&self, state: &SavedState) -> Result<(), Failure> {
        self.vault
            .write(&self.folder.join(STATE), &label(&self.name), state)
    }
}

fn label(name: &str) -> String {
    format!("profile {name}")
}

/// Follows no link, since a browser wrote the tree, and passes over what a running one removes
/// meanwhile.
fn copy_tree(from: &Path, to: &Path) -> io::Result<()> {
    let copy = || {
        let kind = from.symlink_metadata()?.file_type();
        if kind.is_dir() {
            fs::create_dir_all(to)?;
            for entry in fs::read_dir(from)? {
                let name = entry?.file_name();
                copy_tree(&from.join(&name), &to.join(&name))?;
            }
        } else if kind.is_file() {
            fs::copy(from, to)?;
        }
        io::Result::Ok(())
    };
    copy().or_else(|error| {
        if error.kind() == io::ErrorKind::NotFound {
            Ok(())
        } else {
            Err(error)
        }
    })
}
