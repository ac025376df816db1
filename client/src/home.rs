//! The folder in which Countersign keeps its state on this machine.

use std::path::{Path, PathBuf};

use crate::{Connection, Credentials, Failure, Reason, Result};

/// `$COUNTERSIGN_HOME`, or the platform's data folder.
#[derive(Clone, Debug)]
pub struct Home(PathBuf);

impl Home {
    /// Finds the home of the current user. The folder need not exist yet.
    pub fn locate() -> Result<Self> {
        let named = std::env::var_os("COUNTERSIGN_HOME")
            .filter(|path| !path.is_empty())
            .map(PathBuf::from);
        let usual =
            || directories::BaseDirs::new().map(|folders| folders.data_dir().join("countersign"));
        named.or_else(usual).map(Self::at).ok_or_else(|| {
            Failure::new(
                Reason::Invalid,
                "This user has no home folder. Set COUNTERSIGN_HOME to a private folder.",
            )
        })
    }

    /// The home in this folder.
    pub fn at(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        Self(std::path::absolute(&path).unwrap_or(path))
    }

    /// The folder itself.
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The folder of the identity with this name.
    pub fn identity(&self, name: &str) -> PathBuf {
        self.0.join("identities").join(name)
    }

    /// The file in which a broker on this machine records its address.
    pub fn address_file(&self) -> PathBuf {
        self.0.join("address")
    }

    /// The address that the broker on this machine recorded last.
    pub fn address(&self) -> Result<String> {
        match std::fs::read_to_string(self.address_file()) {
            Ok(address) if !address.trim().is_empty() => Ok(address.trim().to_owned()),
            Err(error) if error.kind() != std::io::ErrorKind::NotFound => Err(Failure::new(
                Reason::Invalid,
                format!(
                    "Cannot read {}: {error}. Check its permissions.",
                    self.address_file().display()
                ),
            )),
            _ => Err(Failure::new(
                Reason::BrokerUnavailable,
                format!(
                    "No broker has run in {}. Start one with `countersign up`, or name one with --broker.",
                    self.0.display()
                ),
            )),
        }
    }

    /// Connects to the broker on this machine as the identity with this name.
    pub async fn connect(&self, identity: &str) -> Result<Connection> {
        let address = self.address()?;
        Connection::open(&address, &Credentials::load(&self.identity(identity))?).await
    }
}
