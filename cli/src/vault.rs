//! A host's secrets and saved sign-ins, in this home or by way of the broker.

use std::io::Read;
use std::path::Path;

use countersign_client::v1::vault_item::Kind;
use countersign_client::v1::{VaultItem, VaultProfile, VaultSecret};
use countersign_client::{Admin, Failure, Result};
use countersign_host::{Profiles, Secrets};
use countersign_proto::limits::SEALED_BYTES;

use crate::access::Access;
use crate::local::host_folder;

#[derive(clap::Args)]
pub struct Place {
    /// Act on this host, by way of the broker and as an admin [default: the host in this home]
    #[arg(long, global = true, value_name = "NAME")]
    host: Option<String>,
    /// Seal for this key, from the host's log [default: the one that the broker passes on]
    #[arg(long, global = true, value_name = "KEY", requires = "host")]
    host_key: Option<String>,
}

pub enum Vault {
    Here(Secrets, Profiles),
    There(Box<Remote>),
}

pub struct Remote {
    admin: Admin,
    host: String,
    key: String,
}

impl Place {
    /// Reaches a remote host now, before anyone has typed a password for it.
    pub async fn open(self, access: &Access) -> Result<Vault> {
        let Some(host) = self.host else {
            let folder = host_folder(&access.home);
            return Ok(Vault::Here(
                Secrets::open(&folder)?,
                Profiles::open(&folder)?,
            ));
        };

        let admin = access.admin().await?;
        let offered = admin.vault(&host).await?.sealing_key;
        let key = self.host_key.unwrap_or(offered);
        Ok(Vault::There(Box::new(Remote { admin, host, key })))
    }
}

impl Vault {
    pub async fn set_secret(&self, secret: VaultSecret) -> Result<()> {
        match self {
            Self::Here(secrets, _) => secrets.store(secret),
            Self::There(remote) => remote.store(Kind::Secret(secret)).await,
        }
    }

    pub async fn secrets(&self) -> Result<Vec<VaultSecret>> {
        match self {
            Self::Here(secrets, _) => secrets.describe(),
            Self::There(it) => Ok(it.admin.vault(&it.host).await?.secrets),
        }
    }

    pub async fn remove_secret(&self, name: &str) -> Result<()> {
        match self {
            Self::Here(secrets, _) => secrets.remove(name),
            Self::There(it) => it.admin.remove_secret(&it.host, name).await.map(drop),
        }
    }

    pub async fn import_profile(&self, name: &str, file: &Path) -> Result<()> {
        let remote = match self {
            Self::Here(_, profiles) => return profiles.import(name, file),
            Self::There(remote) => remote,
        };

        // What is cut here is too large once it is sealed, and is refused as that.
        let mut content = Vec::new();
        std::fs::File::open(file)
            .and_then(|file| file.take(SEALED_BYTES as u64).read_to_end(&mut content))
            .map_err(|error| {
                Failure::invalid(format!("Cannot import {}: {error}.", file.display()))
            })?;
        let profile = VaultProfile {
            name: name.into(),
            storage_state: content.into(),
        };
        remote.store(Kind::Profile(profile)).await
    }

    pub async fn profiles(&self) -> Result<Vec<String>> {
        match self {
            Self::Here(_, profiles) => profiles.list(),
            Self::There(it) => Ok(it.admin.vault(&it.host).await?.profiles),
        }
    }

    pub async fn remove_profile(&self, name: &str) -> Result<()> {
        match self {
            Self::Here(_, profiles) => profiles.remove(name),
            Self::There(it) => it.admin.remove_profile(&it.host, name).await.map(drop),
        }
    }
}

impl Remote {
    async fn store(&self, kind: Kind) -> Result<()> {
        let item = VaultItem { kind: Some(kind) };
        let stored = self.admin.store_on_host(&self.host, &self.key, &item);
        stored.await.map(drop)
    }
}
