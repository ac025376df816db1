//! The broker's tables of the configuration file.

mod console;
mod profile_names;
mod webhook;

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use countersign_proto::identity::check_name;
use countersign_proto::origin::OriginPattern;
use countersign_proto::{Failure, config};
use serde::Deserialize;
use serde::de::IgnoredAny;
use url::Url;

pub(crate) use self::console::{USUAL_ADDRESS, is_loopback};
pub(crate) use self::webhook::WebhookFormat;
pub use self::webhook::{Webhook, WebhookEvent};
use crate::Limits;
use crate::ledger::DatabaseUrl;
use crate::ledger_cap::Storage;
use crate::policy::{ActionQuery, DEFAULT, Explanation, Policy, Pools, Profile};

#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Tables")]
pub struct Config {
    pub broker: BrokerConfig,
    pub limits: Limits,
    pub profiles: BTreeMap<String, Profile>,
    pub webhooks: Vec<Webhook>,
    pub(crate) webhook_tables: Vec<webhook::WebhookTable>,
    pub(crate) targets: Pools,
    pub(crate) storage: Storage,
    source: Option<PathBuf>,
    /// From `--allow`; they outlive a reload.
    allowed: Vec<OriginPattern>,
}

/// The file as it is written.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Tables {
    broker: BrokerConfig,
    limits: Limits,
    profiles: Option<BTreeMap<String, Profile>>,
    webhooks: Vec<webhook::WebhookTable>,
    targets: Pools,
    storage: Storage,
    #[serde(rename = "host")]
    _read_by_the_host: IgnoredAny,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct BrokerConfig {
    pub listen: SocketAddr,
    /// Where the web console listens, if anywhere.
    #[serde(deserialize_with = "console::address")]
    pub console: Option<SocketAddr>,
    /// Where people reach the console, if not at that address.
    #[serde(deserialize_with = "console::public_url")]
    pub console_url: Option<Url>,
    /// PEM files with which the console speaks TLS.
    pub console_certificate: Option<PathBuf>,
    pub console_key: Option<PathBuf>,
    /// Host names and addresses by which others reach the broker, beside those of this machine's
    /// loopback.
    pub names: Vec<String>,
    /// A folder with the operator's `cert.pem`, `key.pem` and `ca.pem`, to use instead of the
    /// broker's own CA.
    pub identity: Option<PathBuf>,
    /// How long a certificate lasts that is issued by enrolment or renewal.
    #[serde(deserialize_with = "countersign_proto::duration::deserialize")]
    pub certificate_lifetime: Duration,
    /// Where Prometheus metrics and a health probe are served over plain HTTP, if anywhere.
    pub metrics: Option<SocketAddr>,
    /// The database that replicas share. Without one, the ledger is a file in the state folder.
    pub ledger: Option<DatabaseUrl>,
    /// The `host:port` at which other replicas reach this one.
    pub advertise: Option<String>,
}

impl Config {
    pub fn load(path: &Path) -> Result<Self, Failure> {
        let (text, folder) = (
            config::read_text(path)?,
            path.parent().unwrap_or(Path::new("")),
        );
        let mut loaded = Self::from_text(&text, &path.display().to_string(), folder)?;

        let broker = &mut loaded.broker;
        let files = broker.identity.iter_mut().chain(&mut broker.console_key);
        for file in files.chain(&mut broker.console_certificate) {
            *file = folder.join(&file);
        }
        for webhook in &mut loaded.webhooks {
            webhook.resolve_paths(folder);
        }
        loaded.source = Some(std::path::absolute(path).unwrap_or_else(|_| path.to_owned()));
        Ok(loaded)
    }

    pub fn parse(text: &str) -> Result<Self, Failure> {
        Self::from_text(text, "the configuration", Path::new(""))
    }

    /// Adds an origin to the default profile.
    pub fn allow(&mut self, origin: &str) -> Result<(), Failure> {
        if !self.profiles.contains_key(DEFAULT) {
            return Err(Failure::invalid(
                "--allow adds to the profile default, and this configuration has none. Add the origin to the `origins` \
                 of one of its profiles.",
            ));
        }
        self.add_origin(origin.parse()?);
        Ok(())
    }

    /// What `profile` does with a navigation to `url`, or with an action on a page there.
    pub fn check(
        &self,
        profile: &str,
        url: &str,
        query: Option<ActionQuery>,
    ) -> Result<Explanation, Failure> {
        self.policy(0).explain(profile, url, query)
    }

    pub(crate) fn policy(&self, version: u64) -> Policy {
        Policy::new(&self.profiles, &self.targets, version)
    }

    /// The file as it is now, with the same additions.
    pub(crate) fn reread(&self) -> Result<Self, Failure> {
        let source = self.source.as_ref().ok_or_else(|| {
            Failure::invalid("The broker was started without a configuration file. Restart it with --config FILE.")
        })?;
        let mut fresh = Self::load(source)?;
        for origin in &self.allowed {
            fresh.add_origin(origin.clone());
        }
        Ok(fresh)
    }

    /// The tables that a reload replaces, as replicas keep them in their ledger.
    pub(crate) fn shared(&self) -> String {
        serde_json::json!({ "profiles": self.profiles, "targets": self.targets }).to_string()
    }

    pub(crate) fn from_shared(text: &str) -> Result<Self, Failure> {
        serde_json::from_str(text).map_err(|error| {
            Failure::invalid(format!(
                "The policy in the ledger is not one that this version reads ({error}). Upgrade."
            ))
        })
    }

    fn from_text(text: &str, source: &str, folder: &Path) -> Result<Self, Failure> {
        let parsed = config::parse::<Self>(text, source)?.checked(source, folder)?;
        profile_names::check(text)
            .map_err(|failure| Failure::invalid(format!("{source}, {failure}")))?;
        Ok(parsed)
    }

    fn add_origin(&mut self, origin: OriginPattern) {
        if let Some(profile) = self.profiles.get_mut(DEFAULT) {
            profile.origins.push(origin.clone());
        }
        self.allowed.push(origin);
    }

    fn checked(mut self, source: &str, folder: &Path) -> Result<Self, Failure> {
        let within = |table: &str, checked: Result<(), Failure>| {
            checked.map_err(|failure| Failure::invalid(format!("{source}, [{table}]: {failure}")))
        };
        within("limits", self.limits.check())?;
        within("broker", self.broker.check_console())?;
        for webhook in &self.webhooks {
            within("[webhooks]", webhook.check(self.format_of(webhook)))?;
        }
        within("storage", self.storage.check())?;
        within("targets", self.targets.check())?;

        let lifetimes = Duration::from_secs(4)..=countersign_proto::time::LONGEST;
        if !lifetimes.contains(&self.broker.certificate_lifetime) {
            let why = "`certificate_lifetime` must be between 4s and 10 years.";
            within("broker", Err(Failure::invalid(why)))?;
        }

        for (name, profile) in &mut self.profiles {
            within("profiles", check_name("profile", name))?;
            within(
                &format!("profiles.{name}"),
                profile.read_certificates(folder),
            )?;
            within(&format!("profiles.{name}"), profile.check())?;
            if profile.needs_passkeys() {
                within(&format!("profiles.{name}"), self.broker.check_passkeys())?;
            }
        }
        Ok(self)
    }
}

impl From<Tables> for Config {
    fn from(tables: Tables) -> Self {
        // A file that names any profile gets only those: an open `default` beside them would be a
        // way around them.
        let only_default = || BTreeMap::from([(DEFAULT.to_owned(), Profile::default())]);

        Self {
            broker: tables.broker,
            limits: tables.limits,
            profiles: tables.profiles.unwrap_or_else(only_default),
            webhooks: tables.webhooks.iter().map(|it| it.webhook()).collect(),
            webhook_tables: tables.webhooks,
            targets: tables.targets,
            storage: tables.storage,
            source: None,
            allowed: Vec::new(),
        }
    }
}

impl Default for Config {
    fn default() -> Self {
        Tables::default().into()
    }
}

impl Default for BrokerConfig {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 7443).into(),
            console: Some(USUAL_ADDRESS),
            console_url: None,
            console_certificate: None,
            console_key: None,
            names: Vec::new(),
            identity: None,
            certificate_lifetime: Duration::from_hours(90 * 24),
            metrics: None,
            ledger: None,
            advertise: None,
        }
    }
}

/// `setting` names the flag or key that chooses another address.
pub(crate) fn cannot_listen(address: SocketAddr, error: &std::io::Error, setting: &str) -> Failure {
    let why = match error.kind() {
        ErrorKind::AddrInUse => "the port is in use".to_owned(),
        _ => error.to_string(),
    };
    Failure::invalid(format!(
        "Cannot listen on {address}: {why}. Choose another address with {setting}; port 0 picks one."
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistake_names_its_place_and_the_choices() {
        for (text, expected) in [
            (
                "[profiles.default]\naproval = \"none\"",
                "line 2: unknown field `aproval`",
            ),
            (
                "[profiles.default]\napproval = \"never\"",
                "expected one of `write`, `action`, `request`, `both`, `none`",
            ),
            (
                "[profiles.default]\n\norigins = [\"example.com\"]",
                "line 3: \"example.com\" is not an origin",
            ),
            ("[profile.default]", "line 1: unknown field `profile`"),
            ("[limits]\nidle = \"0s\"", "[limits]: `idle` must be"),
            ("[limits]\nidle = 10", "line 2"),
            ("[profiles.\"a/b\"]", "not a valid profile name"),
            (
                "[[profiles.a.rules]]\ndecision = \"deny\"\naction = \"clik\"",
                "line 3: unknown variant `clik`",
            ),
            (
                "[profiles.a]\nstorage = \"persistent\"\nstart_from = \"b\"",
                "[profiles.a]: `start_from`",
            ),
        ] {
            let message = Config::parse(text).unwrap_err().message;
            assert!(message.contains(expected), "{message}");
        }
    }

    #[test]
    fn an_error_never_shows_the_ledgers_password() {
        for line in [
            "ledger = \"postgre://u:hunter2@h/d\"",
            "legder = \"postgres://h/d?password=hunter2\"",
        ] {
            let message = Config::parse(&format!("[broker]\n{line}"))
                .unwrap_err()
                .message;
            assert!(
                message.contains("line 2") && !message.contains("hunter2"),
                "{message}"
            );
        }
    }

    #[test]
    fn a_policy_means_the_same_on_every_replica() {
        let config = Config::parse(
            r#"
            targets.gpu = { labels = { zone = "a" }, actions = ["click"] }
            [profiles.a]
            storage = "persistent"
            approval = "both"
            origins = ["https://*.example.com", "http://[::1]:8080"]
            rules = [{ decision = "deny", origin = "https://a.example.com", action = "click", name = "Delete*" }]
            safe_requests = [{ method = "POST", url = "https://a.example.com/search*" }]
            agents = []
            "#,
        )
        .unwrap();
        let copy = Config::from_shared(&config.shared()).unwrap();
        assert_eq!(copy.shared(), config.shared());
        assert!(config.policy(0).differences(&copy.policy(0)).is_empty());
    }

    #[test]
    fn a_file_that_has_become_empty_is_neither_reloaded_nor_started_with() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "[profiles.default]\nnetwork = \"origins\"").unwrap();
        let config = Config::load(file.path()).unwrap();
        for text in ["", "\u{feff}\r\n", "# Shop policy\n"] {
            std::fs::write(&file, text).unwrap();
            assert!(config.reread().unwrap_err().message.contains("is empty"));
            assert!(
                Config::load(file.path())
                    .unwrap_err()
                    .message
                    .contains("is empty")
            );
        }
    }

    #[test]
    fn naming_a_profile_leaves_no_open_default() {
        assert_eq!(
            Config::parse("[profiles.shop]")
                .unwrap()
                .profiles
                .keys()
                .collect::<Vec<_>>(),
            ["shop"]
        );
        assert_eq!(
            Config::parse("[host]\nany = 1")
                .unwrap()
                .profiles
                .keys()
                .collect::<Vec<_>>(),
            ["default"]
        );
        let refusal = Config::parse("[profiles.shop]")
            .unwrap()
            .allow("http://localhost:3000")
            .unwrap_err();
        assert!(refusal.message.contains("has none"), "{refusal}");
    }
}
