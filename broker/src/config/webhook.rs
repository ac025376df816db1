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

/// The table as it is written. [`Webhook`] is public, so it cannot take the keys that came later.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct WebhookTable {
    #[serde(deserialize_with = "http_url")]
    url: Url,
    secret_file: Option<PathBuf>,
    secret_env: Option<String>,
    ca_file: Option<PathBuf>,
    tenant: Option<String>,
    profiles: Option<Vec<String>>,
    events: Option<Vec<WebhookEvent>>,
    /// The endpoint may read what a card says.
    #[serde(default)]
    card: bool,
    #[serde(default)]
    format: WebhookFormat,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum WebhookFormat {
    /// Signed JSON, for a receiver of one's own.
    #[default]
    Json,
    Ntfy,
    Slack,
}

impl super::Config {
    pub(crate) fn format_of(&self, webhook: &Webhook) -> WebhookFormat {
        let table = self.webhook_tables.iter().find(|it| it.url == webhook.url);
        table.map(|table| table.format).unwrap_or_default()
    }
}

impl WebhookTable {
    pub(super) fn webhook(&self) -> Webhook {
        let table = self.clone();
        Webhook {
            url: table.url,
            secret_file: table.secret_file,
            secret_env: table.secret_env,
            ca_file: table.ca_file,
            tenant: table.tenant,
            profiles: table.profiles,
            events: table.events,
        }
    }

    /// Whether `webhook` is the one of this table, and gets cards.
    pub(crate) fn shows_cards_to(&self, webhook: &Webhook) -> bool {
        self.card
            && (&self.url, &self.tenant) == (&webhook.url, &webhook.tenant)
            && self.profiles == webhook.profiles
    }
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
    pub(super) fn check(&self, format: WebhookFormat) -> Result<(), Failure> {
        let is_signed = format == WebhookFormat::Json;
        if !is_signed && (self.secret_file.is_some() || self.secret_env.is_some()) {
            let why = "ntfy and Slack check no signature. Remove `secret_file` and `secret_env`.";
            return Err(Failure::invalid(why));
        }
        if is_signed && self.secret_file.is_some() == self.secret_env.is_some() {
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
    fn a_program_that_deserializes_the_configuration_gets_its_webhooks() {
        let tables = r#"{"webhooks": [{"url": "https://a.example", "secret_env": "S"}]}"#;
        let config: Config = serde_json::from_str(tables).unwrap();
        assert_eq!(config.webhooks[0].url.as_str(), "https://a.example/");
    }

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
