//! The keys of a profile with which its browser is started.

use std::path::Path;

use countersign_proto::text::quoted;
use countersign_proto::v1::{BrowserSettings, Position};
use countersign_proto::{Failure, browser_settings, pem, pool};

use super::Profile;

impl Profile {
    /// Puts each certificate in place of the file that holds it. So a changed file is a changed
    /// policy, and neither a host nor another replica needs the file.
    pub(crate) fn read_certificates(&mut self, folder: &Path) -> Result<(), Failure> {
        let mut all = Vec::new();
        for entry in &self.ca_certificates {
            let path = folder.join(entry);
            let (name, text) = if entry.contains("-----BEGIN ") {
                ("The text".to_owned(), Ok(entry.clone()))
            } else {
                (quoted(&path.to_string_lossy()), pem::read(&path))
            };

            let found = text.and_then(|text| pem::certificates(&text));
            let refuse = |why| Failure::invalid(format!("{name} in `ca_certificates` {why}."));
            all.extend(found.map_err(refuse)?.iter().map(|it| pem::encode(it)));
        }

        all.sort();
        all.dedup();
        self.ca_certificates = all;
        Ok(())
    }

    /// `None` if the profile sets none of it.
    pub(crate) fn browser(&self) -> Option<BrowserSettings> {
        let texts = self.ca_certificates.iter();
        let certificates = texts.flat_map(|text| pem::certificates(text).unwrap_or_default());
        let settings = BrowserSettings {
            ca_certificates: certificates.map(|der| der.to_vec().into()).collect(),
            user_agent: self.user_agent.clone().unwrap_or_default(),
            locale: self.locale.clone().unwrap_or_default(),
            time_zone: self.time_zone.clone().unwrap_or_default(),
            permissions: self.permissions.iter().cloned().collect(),
            geolocation: self.geolocation.map(|[latitude, longitude]| Position {
                latitude,
                longitude,
            }),
        };
        (settings != BrowserSettings::default()).then_some(settings)
    }

    /// The feature without which a host would pass over these keys in silence.
    pub(crate) fn needed_feature(&self) -> Option<&'static str> {
        let is_set = !self.ca_certificates.is_empty() || self.browser().is_some();
        is_set.then_some(pool::BROWSER_SETTINGS_FEATURE)
    }

    pub(super) fn check_browser(&self) -> Result<(), Failure> {
        match self.browser() {
            Some(_) if self.is_attached() => Err(Failure::invalid(
                "`ca_certificates`, `user_agent`, `locale`, `time_zone` and `permissions` cannot be used with \
                 `storage = \"attached\"`: a person's own browser keeps its own. Remove them, or use another `storage`.",
            )),
            Some(settings) => browser_settings::check(&settings),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use testkit::TestCa;

    use crate::Config;

    #[test]
    fn a_ca_file_counts_by_its_content_and_travels_with_the_policy() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("config.toml");
        std::fs::write(&path, "[profiles.a]\nca_certificates = ['ca.pem']").unwrap();
        let load = |pem: &str| {
            std::fs::write(folder.path().join("ca.pem"), pem).unwrap();
            Config::load(&path).unwrap()
        };
        let (ours, theirs) = (TestCa::new("ours").pem(), TestCa::new("theirs").pem());

        let first = load(&ours);
        let changes = |next: Config| first.policy(0).differences(&next.policy(0));
        assert!(changes(load(&ours.replace('\n', "\r\n").repeat(2))).is_empty());
        assert_eq!(changes(load(&theirs)), ["a"]);

        let replica = Config::from_shared(&first.shared()).unwrap();
        let settings = replica.profiles["a"].browser().unwrap();
        assert_eq!(settings.ca_certificates.len(), 1);
        assert!(changes(replica).is_empty());
    }

    #[test]
    fn a_value_that_no_browser_could_take_names_its_key() {
        for (line, expected) in [
            ("ca_certificates = ['/no/ca.pem']", "cannot be read"),
            ("user_agent = \"a\\r\\nCookie: b\"", "`user_agent`"),
            ("locale = 'de_CH.UTF-8'", "no `locale`"),
            ("time_zone = '../etc/passwd'", "no `time_zone`"),
            ("permissions = ['camera']", "Use any of clipboard-read"),
            ("permissions = ['geolocation']", "needs `geolocation"),
            (
                "permissions = ['geolocation']\ngeolocation = [nan, 0]",
                "within 90",
            ),
            ("locale = 'de'\nstorage = 'attached'", "keeps its own"),
        ] {
            let refusal = Config::parse(&format!("[profiles.a]\n{line}")).unwrap_err();
            assert!(refusal.message.contains("[profiles.a]"), "{refusal}");
            assert!(refusal.message.contains(expected), "{refusal}");
        }
    }
}
