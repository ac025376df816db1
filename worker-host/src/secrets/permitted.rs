//! The host's secrets, as far as one session's profile may use them. Each call reads files.

use std::time::SystemTime;

use countersign_proto::origin::{Origin, OriginPattern};
use countersign_proto::text::quoted;
use countersign_proto::{Failure, Reason};
use parking_lot::Mutex;
use rustls::sign::CertifiedKey;
use secrecy::SecretString;

use super::{Kind, Login, Secrets, Stored, certificate};

pub(crate) struct PermittedSecrets {
    store: Secrets,
    names: Mutex<Vec<String>>,
}

impl PermittedSecrets {
    pub(crate) fn new(store: Secrets, names: Vec<String>) -> Self {
        let names = names.into();
        Self { store, names }
    }

    pub(crate) fn allow(&self, names: Vec<String>) {
        *self.names.lock() = names;
    }

    /// What to type into a field of `origin`.
    pub(crate) fn text_for(&self, name: &str, origin: &str) -> Result<SecretString, Failure> {
        let denied = |message: String| Err(Failure::new(Reason::Denied, message));
        if !self.allows(name) {
            return denied(format!(
                "The profile may not use the secret {}. Add it to the profile's `secrets`.",
                quoted(name)
            ));
        }

        let secret = self.store.reveal(name, SystemTime::now())?;
        if origin
            .parse::<Origin>()
            .is_ok_and(|origin| secret.origins.iter().any(|bound| bound.matches(&origin)))
        {
            return Ok(secret.text);
        }
        let bound: Vec<String> = secret.origins.iter().map(ToString::to_string).collect();
        denied(format!(
            "The secret {} was not typed: it is for {}, and this field belongs to {}.",
            quoted(name),
            bound.join(", "),
            quoted(origin)
        ))
    }

    pub(crate) fn login_for(&self, origin: &Origin) -> Option<Login> {
        self.closest(origin, Stored::is_login)?.into_login()
    }

    pub(crate) fn certificate_for(&self, origin: &Origin) -> Option<CertifiedKey> {
        certificate::parse(&self.closest(origin, is_certificate)?.value).ok()
    }

    pub(crate) fn origins_with_login(&self) -> Vec<OriginPattern> {
        let logins = self.all().filter(Stored::is_login);
        logins.flat_map(|stored| stored.origins).collect()
    }

    pub(crate) fn origins_with_certificate(&self) -> Vec<OriginPattern> {
        let certificates = self.all().filter(is_certificate);
        certificates.flat_map(|stored| stored.origins).collect()
    }

    fn allows(&self, name: &str) -> bool {
        self.names.lock().iter().any(|it| it == name || it == "*")
    }

    /// One that names the origin itself goes before one with a `*`, and then the first by name.
    fn closest(&self, origin: &Origin, is_wanted: fn(&Stored) -> bool) -> Option<Stored> {
        let matches = |stored: &Stored| stored.origins.iter().any(|it| it.matches(origin));
        let exact = origin.to_string();
        let is_exact = |stored: &Stored| stored.origins.iter().any(|it| it.to_string() == exact);

        let candidates = self.all().filter(is_wanted).filter(matches);
        candidates.min_by_key(|stored| !is_exact(stored))
    }

    /// A secret that cannot be read must not keep sessions from all other sites.
    fn all(&self) -> impl Iterator<Item = Stored> {
        let names = self.store.names().unwrap_or_default().into_iter();
        names.filter(|name| self.allows(name)).filter_map(|name| {
            let read = self.store.read(&name);
            read.inspect_err(|failure| tracing::debug!(%failure, "passed over a secret"))
                .ok()
        })
    }
}

fn is_certificate(stored: &Stored) -> bool {
    stored.kind == Kind::Certificate
}
