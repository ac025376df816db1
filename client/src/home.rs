//! The folder in which Countersign keeps its state on this machine.

use std::path::{Path, PathBuf};

use crate::{Connection, Credentials, Failure, Reason, Result};

/// `$COUNTERSIGN_HOME`, or the platform's data folder.
#[derive(Clone, Debug)]
pub struct Home(PathBuf);

impl Home {
    /// Finds the home of the current user. The folder need not exist yet.
    pub fn locate() -> Result<Self> {
        if let Some(named) = std::env::var_os("COUNTERSIGN_HOME").filter(|path| !path.is_empty()) {
            return Ok(Self::at(named));
        }

        let why = "This user has no home folder. Set COUNTERSIGN_HOME to a private folder.";
        let folders = directories::BaseDirs::new().ok_or_else(|| Failure::invalid(why))?;
        Ok(Self::at(folders.data_dir().join("countersign")))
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
        let file = self.address_file();
        let (shown, home) = (file.display(), self.0.display());
        match std::fs::read_to_string(&file) {
            Ok(address) if !address.trim().is_empty() => Ok(address.trim().to_owned()),
            Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
                let why = format!("Cannot read {shown}: {error}. Check its permissions.");
                Err(Failure::invalid(why))
            }
            _ => {
                let remedy = "Start one with `countersign up`, or name one with --broker.";
                let why = format!("No broker has run in {home}. {remedy}");
                Err(Failure::new(Reason::BrokerUnavailable, why))
            }
        }
    }

    /// Connects to the broker on this machine as the identity with this name.
    pub async fn connect(&self, identity: &str) -> Result<Connection> {
        let address = self.address()?;
        Connection::open(&address, &Credentials::load(&self.identity(identity))?).await
    }
}
