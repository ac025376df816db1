//! Notices that the ledger's file was deleted, replaced or cut short under a running broker, which
//! would otherwise go on from its cache and acknowledge commits that no restart can find.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

pub struct FileWatch {
    path: PathBuf,
    inode: u64,
    state: Mutex<State>,
}

struct State {
    least_bytes: u64,
    /// It stays set: a file that was cut and has grown again is no less damaged.
    damage: Option<&'static str>,
}

impl FileWatch {
    pub fn new(path: &Path) -> std::io::Result<Self> {
        let file = path.metadata()?;
        let state = State {
            least_bytes: file.len(),
            damage: None,
        };
        Ok(Self {
            path: path.to_owned(),
            inode: file.ino(),
            state: state.into(),
        })
    }

    /// What has happened to the file, if anything.
    pub fn damage(&self) -> Option<&'static str> {
        let mut state = self.state.lock();
        if state.damage.is_some() {
            return state.damage;
        }

        state.damage = match self.path.metadata() {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Some("deleted"),
            Ok(file) if file.ino() != self.inode => Some("replaced"),
            Ok(file) if file.len() < state.least_bytes => Some("cut short"),
            Ok(_) | Err(_) => None,
        };
        if let Some(damage) = state.damage {
            tracing::error!(path = %self.path.display(), "the ledger's file was {damage}");
        }
        state.damage
    }

    pub fn length(&self) -> Option<u64> {
        Some(self.path.metadata().ok()?.len())
    }

    /// Call this before redb writes, since it may shorten the file itself.
    pub fn allow_shrinking(&self) {
        self.state.lock().least_bytes = 1;
    }

    /// Call this once redb has finished writing.
    pub fn note_length(&self) {
        if let Ok(file) = self.path.metadata() {
            self.state.lock().least_bytes = file.len().max(1);
        }
    }
}
