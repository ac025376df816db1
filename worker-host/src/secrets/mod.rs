//! Named secrets that the agent fills without seeing them. Each is encrypted together with the
//! origins it is for.

pub(crate) mod codes;
pub(crate) mod names;
mod totp;

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use countersign_proto::origin::OriginPattern;
use countersign_proto::text::quoted;
use countersign_proto::v1::VaultSecret;
use countersign_proto::{Failure, Reason, files};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use totp::Totp;

use crate::vault::{self, Vault};

const VALUE_BYTES: usize = 16 << 10;

/// The secrets of one host. Each use reads the file, so a change needs no restart.
#[derive(Clone, Debug)]
pub struct Secrets {
    folder: PathBuf,
    vault: Vault,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SecretKind {
    /// Filled as it is.
    Text,
    /// A base32 seed or an `otpauth://` URL. The current code is filled.
    Totp,
}

/// All about a secret but its value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct SecretInfo {
    pub name: String,
    pub kind: SecretKind,
    pub origins: Vec<String>,
}

/// What to type now, and where it may be typed.
#[derive(Debug)]
pub(crate) struct Revealed {
    pub text: SecretString,
    pub origins: Vec<OriginPattern>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    kind: SecretKind,
    origins: Vec<OriginPattern>,
    value: String,
}

impl Secrets {
    pub fn open(state_dir: impl AsRef<Path>) -> Result<Self, Failure> {
        let folder = state_dir.as_ref().join("secrets");
        files::private_folder(&folder)?;
        let vault = Vault::new(state_dir.as_ref());
        Ok(Self { folder, vault })
    }

    /// Stores a secret, in place of any of that name.
    pub fn set(
        &self,
        name: &str,
        value: SecretString,
        kind: SecretKind,
        origins: &[String],
    ) -> Result<(), Failure> {
        let path = self.path(name)?;
        let origins = origins.iter().map(|origin| origin.parse());
        let origins = origins.collect::<Result<Vec<_>, _>>()?;
        if origins.is_empty() {
            return Err(Failure::invalid(
                "A secret needs an origin where it may be filled, such as https://example.com.",
            ));
        }
        let value = value.expose_secret().to_owned();
        if value.is_empty() || value.len() > VALUE_BYTES {
            let why = format!("A secret must have between 1 and {VALUE_BYTES} bytes.");
            return Err(Failure::invalid(why));
        }
        if kind == SecretKind::Totp {
            Totp::parse(&value)?;
        }

        let stored = Stored {
            kind,
            origins,
            value,
        };
        self.vault.write(&path, &label(name), &stored)
    }

    pub fn list(&self) -> Result<Vec<SecretInfo>, Failure> {
        let describe = |name: String| {
            let Stored { kind, origins, .. } = self.read(&name)?;
            Ok(SecretInfo {
                name,
                kind,
                origins: origins.iter().map(ToString::to_string).collect(),
            })
        };
        self.names()?.into_iter().map(describe).collect()
    }

    /// [`Self::set`], for a secret as it travels.
    #[doc(hidden)]
    pub fn store(&self, secret: VaultSecret) -> Result<(), Failure> {
        let kind = match secret.totp {
            true => SecretKind::Totp,
            false => SecretKind::Text,
        };
        self.set(&secret.name, secret.value.into(), kind, &secret.origins)
    }

    /// [`Self::list`], as it travels.
    #[doc(hidden)]
    pub fn describe(&self) -> Result<Vec<VaultSecret>, Failure> {
        let describe = |it: SecretInfo| VaultSecret {
            totp: it.kind == SecretKind::Totp,
            name: it.name,
            origins: it.origins,
            value: String::new(),
        };
        Ok(self.list()?.into_iter().map(describe).collect())
    }

    pub fn remove(&self, name: &str) -> Result<(), Failure> {
        let path = self.path(name)?;
        std::fs::remove_file(&path).map_err(|error| match error.kind() {
            std::io::ErrorKind::NotFound => not_found(name),
            _ => files::unwritable(&path, &error),
        })
    }

    pub(crate) fn names(&self) -> Result<Vec<String>, Failure> {
        vault::names(&self.folder)
    }

    pub(crate) fn reveal(&self, name: &str, now: SystemTime) -> Result<Revealed, Failure> {
        let stored = self.read(name)?;
        let text = match stored.kind {
            SecretKind::Text => stored.value,
            SecretKind::Totp => Totp::parse(&stored.value)?.code(now),
        };
        Ok(Revealed {
            text: text.into(),
            origins: stored.origins,
        })
    }

    fn read(&self, name: &str) -> Result<Stored, Failure> {
        let stored = self.vault.read(&self.path(name)?, &label(name))?;
        stored.ok_or_else(|| not_found(name))
    }

    fn path(&self, name: &str) -> Result<PathBuf, Failure> {
        vault::entry(&self.folder, "secret", name)
    }
}

impl fmt::Display for SecretKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Text => "text",
            Self::Totp => "totp",
        })
    }
}

fn label(name: &str) -> String {
    format!("secret {name}")
}

fn not_found(name: &str) -> Failure {
    let message = format!(
        "The host keeps no secret {}. `countersign secret set` on the host stores one.",
        quoted(name)
    );
    Failure::new(Reason::NotFound, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn store() -> (tempfile::TempDir, Secrets) {
        let folder = tempfile::tempdir().unwrap();
        let secrets = Secrets::open(folder.path()).unwrap();
        let (value, origins) = ("tulip-93-xq".into(), ["HTTPS://Shop.example/".into()]);
        secrets
            .set("shop", value, SecretKind::Text, &origins)
            .unwrap();
        (folder, secrets)
    }

    #[test]
    fn a_secret_is_encrypted_at_rest_and_listed_without_its_value() {
        let (folder, secrets) = store();
        let at_rest = std::fs::read(folder.path().join("secrets/shop")).unwrap();
        assert!(!String::from_utf8_lossy(&at_rest).contains("tulip"));
        let info = SecretInfo {
            name: "shop".into(),
            kind: SecretKind::Text,
            origins: vec!["https://shop.example".into()],
        };
        assert_eq!(secrets.list().unwrap(), [info]);
        let revealed = secrets.reveal("shop", SystemTime::now()).unwrap();
        assert_eq!(revealed.text.expose_secret(), "tulip-93-xq");

        secrets.remove("shop").unwrap();
        let failure = secrets.remove("shop").unwrap_err();
        assert_eq!(failure.reason(), Reason::NotFound);
    }

    #[test]
    fn a_file_under_another_name_or_without_its_key_yields_nothing() {
        let (folder, secrets) = store();
        let path = |name: &str| folder.path().join(name);
        let refusal = |name: &str| secrets.reveal(name, SystemTime::now()).unwrap_err().message;

        std::fs::copy(path("secrets/shop"), path("secrets/bank")).unwrap();
        assert!(refusal("bank").contains("altered"));

        std::fs::remove_file(path("vault.key")).unwrap();
        assert!(refusal("shop").contains("vault.key is missing"));
    }

    #[test]
    fn bad_input_is_refused_and_the_old_value_stays() {
        let (_folder, secrets) = store();
        let origins = ["https://shop.example".to_owned()];
        for (name, value, kind, origins) in [
            ("../shop", "x", SecretKind::Text, &origins[..]),
            ("shop", "", SecretKind::Text, &origins),
            ("shop", "x", SecretKind::Text, &[]),
            ("shop", "not base32!", SecretKind::Totp, &origins),
        ] {
            let failure = secrets.set(name, value.into(), kind, origins).unwrap_err();
            assert_eq!(failure.reason(), Reason::Invalid);
        }

        let revealed = secrets.reveal("shop", SystemTime::now()).unwrap();
        assert_eq!(revealed.text.expose_secret(), "tulip-93-xq");
    }
}
