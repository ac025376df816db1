//! Secrets and saved sign-ins that an admin loads from another machine. They arrive sealed for a key
//! that only this host has, with their name and origins inside the seal.

use std::path::Path;

use countersign_proto::digest::DigestKey;
use countersign_proto::v1::{VaultChange, VaultContents, VaultItem, vault_change, vault_item};
use countersign_proto::{Failure, Reason};
use crypto_box::SecretKey;
use prost::Message;

use crate::config::LocalPolicy;
use crate::profiles::Profiles;
use crate::secrets::Secrets;

pub(crate) struct RemoteVault {
    key: SecretKey,
    secrets: Secrets,
    profiles: Profiles,
    /// The host's own policy limits its broker, which may then add but not replace or remove.
    adds_only: bool,
}

impl RemoteVault {
    pub(crate) fn open(state_dir: &Path, policy: &LocalPolicy) -> Result<Self, Failure> {
        let seed = DigestKey::load_or_create(&state_dir.join("sealing.key"))?;
        let mut key = [0; crypto_box::KEY_SIZE];
        hex::decode_to_slice(seed.digest(&[b"x25519"]), &mut key)
            .map_err(|_| Failure::internal("The sealing key has the wrong length."))?;

        Ok(Self {
            key: key.into(),
            secrets: Secrets::open(state_dir)?,
            profiles: Profiles::open(state_dir)?,
            adds_only: policy.profiles.is_some(),
        })
    }

    pub(crate) fn public_key(&self) -> String {
        hex::encode(self.key.public_key())
    }

    pub(crate) fn update(&self, change: VaultChange) -> Result<VaultContents, Failure> {
        match change.kind {
            Some(vault_change::Kind::Sealed(sealed)) => self.store(&sealed)?,
            Some(_) if self.adds_only => return Err(kept()),
            Some(vault_change::Kind::RemoveSecret(name)) => self.secrets.remove(&name)?,
            Some(vault_change::Kind::RemoveProfile(name)) => self.profiles.remove(&name)?,
            None => {}
        }

        Ok(VaultContents {
            sealing_key: self.public_key(),
            secrets: self.secrets.describe()?,
            profiles: self.profiles.list()?,
        })
    }

    fn store(&self, sealed: &[u8]) -> Result<(), Failure> {
        let opened = self.key.unseal(sealed).ok();
        let item = opened.and_then(|plain| VaultItem::decode(plain.as_slice()).ok());

        let is_kept = |names: Vec<String>, name: &String| self.adds_only && names.contains(name);
        match item.and_then(|item| item.kind) {
            Some(vault_item::Kind::Secret(it)) if is_kept(self.secrets.names()?, &it.name) => {
                Err(kept())
            }
            Some(vault_item::Kind::Profile(it)) if is_kept(self.profiles.list()?, &it.name) => {
                Err(kept())
            }
            Some(vault_item::Kind::Secret(secret)) => self.secrets.store(secret),
            Some(vault_item::Kind::Profile(profile)) => self
                .profiles
                .import_bytes(&profile.name, &profile.storage_state),
            None => Err(Failure::invalid(
                "The item was altered, or not sealed for this host's key. Nothing was stored.",
            )),
        }
    }
}

fn kept() -> Failure {
    let why = "This host lists `profiles` under [host.policy], so what it keeps can be replaced or removed only on the host itself.";
    Failure::new(Reason::Denied, why)
}
