//! Named secrets that the agent fills, or the host presents to a site, without the agent seeing
//! them. Each is encrypted together with the origins it is for.

mod certificate;
pub(crate) mod codes;
pub(crate) mod names;
mod permitted;
mod totp;

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use countersign_proto::origin::OriginPattern;
use countersign_proto::text::quoted;
use countersign_proto::v1::VaultSecret;
use countersign_proto::{Failure, Reason, files};
pub(crate) use permitted::PermittedSecrets;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use totp::Totp;
use url::Host;

use crate::vault::{self, Vault};

const VALUE_BYTES: usize = 16 << 10;
const CERTIFICATE_BYTES: usize = 64 << 10;
const USER_BYTES: usize = 255;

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

/// For HTTP authentication, or a proxy.
#[derive(Clone, Debug)]
pub(crate) struct Login {
    pub user: String,
    pub password: SecretString,
}

/// What to type now, and where it may be typed.
#[derive(Debug)]
pub(crate) struct Revealed {
    pub text: SecretString,
    pub origins: Vec<OriginPattern>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    kind: Kind,
    origins: Vec<OriginPattern>,
    value: String,
    /// With it, a text is also the password for HTTP authentication.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    http_user: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Text,
    Totp,
    Certificate,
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
        let kind = match kind {
            SecretKind::Text => Kind::Text,
            SecretKind::Totp => Kind::Totp,
        };
        self.write(name, &Stored::new(kind, &value, origins)?)
    }

    /// Stores a password with which the host answers these origins' HTTP authentication.
    pub fn set_http(
        &self,
        name: &str,
        user: &str,
        password: SecretString,
        origins: &[String],
    ) -> Result<(), Failure> {
        let is_odd = |c: char| c == ':' || c.is_control();
        if !(1..=USER_BYTES).contains(&user.len()) || user.contains(is_odd) {
            let why = format!("An HTTP user name has 1 to {USER_BYTES} bytes, and no colon.");
            return Err(Failure::invalid(why));
        }

        let stored = Stored {
            http_user: Some(user.to_owned()),
            ..Stored::new(Kind::Text, &password, origins)?
        };
        self.write(name, &stored)
    }

    /// Stores a client certificate for these origins. `pem` holds it, its key and any intermediates.
    pub fn set_certificate(
        &self,
        name: &str,
        pem: SecretString,
        origins: &[String],
    ) -> Result<(), Failure> {
        let stored = Stored::new(Kind::Certificate, &pem, origins)?;
        let mut texts = stored.origins.iter().map(ToString::to_string);
        if let Some(plain) = texts.find(|origin| !origin.starts_with("https:")) {
            let why =
                format!("A client certificate needs TLS, and {plain} has none. Use https://.");
            return Err(Failure::invalid(why));
        }
        self.write(name, &stored)
    }

    /// The secrets that can be filled.
    pub fn list(&self) -> Result<Vec<SecretInfo>, Failure> {
        let fillable = self
            .describe()?
            .into_iter()
            .filter(|it| !it.client_certificate);
        let describe = |it: VaultSecret| SecretInfo {
            name: it.name,
            kind: if it.totp {
                SecretKind::Totp
            } else {
                SecretKind::Text
            },
            origins: it.origins,
        };
        Ok(fillable.map(describe).collect())
    }

    /// Stores a secret of any kind, as it travels.
    #[doc(hidden)]
    pub fn store(&self, secret: VaultSecret) -> Result<(), Failure> {
        let (name, value, origins) = (&secret.name, secret.value.into(), &secret.origins);
        match (secret.totp, secret.http_user, secret.client_certificate) {
            (false, None, false) => self.set(name, value, SecretKind::Text, origins),
            (true, None, false) => self.set(name, value, SecretKind::Totp, origins),
            (false, Some(user), false) => self.set_http(name, &user, value, origins),
            (false, None, true) => self.set_certificate(name, value, origins),
            _ => Err(Failure::invalid(
                "A secret is at most one of a TOTP key, an HTTP password and a client certificate.",
            )),
        }
    }

    /// The secrets of every kind, as they travel, and without their values.
    #[doc(hidden)]
    pub fn describe(&self) -> Result<Vec<VaultSecret>, Failure> {
        let describe = |name: String| {
            let stored = self.read(&name)?;
            Ok(VaultSecret {
                name,
                value: String::new(),
                origins: stored.origins.iter().map(ToString::to_string).collect(),
                totp: stored.kind == Kind::Totp,
                http_user: stored.http_user,
                client_certificate: stored.kind == Kind::Certificate,
            })
        };
        self.names()?.into_iter().map(describe).collect()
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
            Kind::Text => stored.value,
            Kind::Totp => Totp::parse(&stored.value)?.code(now),
            Kind::Certificate => {
                return Err(Failure::invalid(format!(
                    "The secret {} is a client certificate. The host presents it by itself, and never types it.",
                    quoted(name)
                )));
            }
        };
        Ok(Revealed {
            text: text.into(),
            origins: stored.origins,
        })
    }

    pub(crate) fn proxy_login(&self, name: &str, proxy: &Host) -> Result<Login, Failure> {
        let stored = self.read(name)?;
        let is_for_proxy = stored.origins.iter().any(|it| it.matches_host(proxy));
        stored.into_login().filter(|_| is_for_proxy).ok_or_else(|| {
            Failure::invalid(format!(
                "The secret {} is no login for {proxy}. Store it with `--origin http://{proxy} --http-user USER`.",
                quoted(name)
            ))
        })
    }

    fn write(&self, name: &str, stored: &Stored) -> Result<(), Failure> {
        self.vault.write(&self.path(name)?, &label(name), stored)
    }

    fn read(&self, name: &str) -> Result<Stored, Failure> {
        let stored = self.vault.read(&self.path(name)?, &label(name))?;
        stored.ok_or_else(|| not_found(name))
    }

    fn path(&self, name: &str) -> Result<PathBuf, Failure> {
        vault::entry(&self.folder, "secret", name)
    }
}

impl Stored {
    fn new(kind: Kind, value: &SecretString, origins: &[String]) -> Result<Self, Failure> {
        let origins = origins.iter().map(|origin| origin.parse());
        let origins = origins.collect::<Result<Vec<_>, _>>()?;
        if origins.is_empty() {
            return Err(Failure::invalid(
                "A secret needs an origin where it may be filled, such as https://example.com.",
            ));
        }

        let value = value.expose_secret().to_owned();
        let most = match kind {
            Kind::Text | Kind::Totp => VALUE_BYTES,
            Kind::Certificate => CERTIFICATE_BYTES,
        };
        if value.is_empty() || value.len() > most {
            let why = format!("A secret must have between 1 and {most} bytes.");
            return Err(Failure::invalid(why));
        }
        match kind {
            Kind::Text => {}
            Kind::Totp => Totp::parse(&value).map(drop)?,
            Kind::Certificate => certificate::parse(&value).map(drop)?,
        }

        Ok(Self {
            kind,
            origins,
            value,
            http_user: None,
        })
    }

    fn is_login(&self) -> bool {
        self.http_user.is_some()
    }

    fn into_login(self) -> Option<Login> {
        Some(Login {
            user: self.http_user?,
            password: self.value.into(),
        })
    }
}

impl Login {
    /// As Basic authentication joins them.
    pub(crate) fn pair(&self) -> SecretString {
        format!("{}:{}", self.user, self.password.expose_secret()).into()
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
