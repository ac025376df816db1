//! A `[[webhooks]]` table.

use std::path::{Path, PathBuf};

use countersign_proto::Failure;
use countersign_proto::identity::check_name;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};
use url::Url;

/// The secret has no key of its own, because hosts may read this file and its errors quote its
/// lines.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Webhook {
    #[serde(deserialize_with = "http_url")]
    pub url: Url,
    pub secret_file: Option<PathBuf>,
    pub secret_env: Option<String>,
    /// The CA to trust for this endpoint, instead of the system's.
    pub ca_file: Option<PathBuf>,
    /// Absent: the broker's own.
    pub tenant: Option<String>,
    /// Absent: all.
    pub profiles: Option<Vec<String>>,
    /// Absent: all.
    pub events: Option<Vec<WebhookEvent>>,
}

/// Named as in the audit log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum WebhookEvent {
    #[serde(rename = "action.approval_requested")]
    ApprovalRequested,
    #[serde(rename = "session.help_requested")]
    HelpRequested,
}

impl Webhook {
    pub(super) fn check(&self) -> Result<(), Failure> {
        if self.secret_file.is_some() == self.secret_env.is_some() {
            let why = "Give each webhook either `secret_file` or `secret_env`.";
            return Err(Failure::invalid(why));
        }
        if let Some(tenant) = &self.tenant {
            check_name("tenant", tenant)?;
        }
        let mut profiles = self.profiles.iter().flatten();
        profiles.try_for_each(|profile| check_name("profile", profile))
    }

    pub(super) fn resolve_paths(&mut self, folder: &Path) {
        let paths = self.secret_file.iter_mut().chain(&mut self.ca_file);
        paths.for_each(|path| *path = folder.join(&path));
    }
}

fn http_url<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Url, D::Error> {
    let url = Url::parse(&String::deserialize(deserializer)?).ok();
    url.filter(|url| matches!(url.scheme(), "http" | "https"))
        .ok_or_else(|| D::Error::custom("expected an http or https URL"))
}

#[cfg(test)]
mod tests {
    use crate::Config;

    #[test]
    fn a_mistaken_webhook_is_refused_by_its_key() {
        for (keys, expected) in [
            (
                "url = \"https://a.example\"",
                "either `secret_file` or `secret_env`",
            ),
            (
                "url = \"a.example\"\nsecret_env = \"S\"",
                "line 2: expected an http or https URL",
            ),
            (
                "url = \"https://a.example\"\nsecret_env = \"S\"\nevents = [\"help\"]",
                "`session.help_requested`",
            ),
        ] {
            let message = Config::parse(&format!("[[webhooks]]\n{keys}"))
                .unwrap_err()
                .message;
            assert!(message.contains(expected), "{message}");
        }
    }
}
