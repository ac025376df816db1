//! Which extension may connect. Only hashes are stored, in one file that the host and the command
//! line both change.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use countersign_proto::digest::sha256_hex;
use countersign_proto::ids::random_token;
use countersign_proto::text::printable;
use countersign_proto::{Failure, Reason, files};
use ring::hmac;
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;
use url::Url;

use super::Config;

const FORMAT: u32 = 1;
pub const CODE_LIFE: Duration = Duration::from_secs(300);
const NAME_BYTES: usize = 128;
/// How often a connected browser is noted as seen.
const SEEN_INTERVAL: Duration = Duration::from_secs(60);
/// The file's times end with the year 9999.
const LONGEST: Duration = Duration::from_secs(100 * 365 * 86_400);

/// The pairing of the host whose state is in one folder.
#[derive(Clone, Debug)]
pub struct Pairing {
    folder: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PairedBrowser {
    /// Stays the same through rotations.
    pub(super) id: String,
    pub person: String,
    /// The extension's.
    pub origin: String,
    #[serde(with = "humantime_serde")]
    pub paired: SystemTime,
    #[serde(default)]
    pub terms: Terms,
}

/// What a pairing is made with, besides the person's name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Terms {
    /// Tells people which browser it is.
    pub label: String,
    /// After this the pairing ends, however often its token was replaced.
    #[serde(with = "humantime_serde")]
    pub lifetime: Option<Duration>,
    /// For a browser on another machine: the `wss` address of a proxy in front of the host's port.
    pub url: Option<String>,
}

/// A connection that has shown a valid secret.
#[derive(Debug)]
pub(super) struct Admission {
    pub browser: PairedBrowser,
    pub credential: Credential,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Credential {
    Code,
    Token,
    /// The extension never stored its successor.
    ReplacedToken,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Record {
    format: u32,
    port: u16,
    /// With the person that it is for.
    code: Option<(Secret, String)>,
    /// Those of the code.
    #[serde(default)]
    terms: Terms,
    browser: Option<PairedBrowser>,
    #[serde(default, with = "humantime_serde")]
    seen: Option<SystemTime>,
    token: Option<Secret>,
    replaced: Option<Secret>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Secret {
    sha256: String,
    /// A code or a replaced token then stops working; the current token is then replaced.
    #[serde(with = "humantime_serde")]
    until: SystemTime,
}

impl Pairing {
    pub fn at(state_dir: &Path) -> Self {
        Self {
            folder: state_dir.join("attached"),
        }
    }

    /// Makes a code, in place of any unused one. Whichever browser enters it becomes this person's,
    /// in place of any other.
    pub fn new_code(&self, person: &str, now: SystemTime) -> Result<String, Failure> {
        self.new_code_with(person, &Terms::default(), now)
    }

    /// The same, on these terms.
    pub fn new_code_with(
        &self,
        person: &str,
        terms: &Terms,
        now: SystemTime,
    ) -> Result<String, Failure> {
        if person.is_empty() || !is_name(person) {
            return Err(Failure::invalid(format!(
                "A person's name is 1 to {NAME_BYTES} bytes of printable text, the same as the agent's `actor_id`."
            )));
        }
        let terms = terms.checked()?;

        let digest = ring::digest::digest(&ring::digest::SHA256, random_token().as_bytes());
        let mut secret = data_encoding::BASE32_NOPAD.encode(digest.as_ref());
        secret.truncate(16);

        self.change(|record| {
            if record.port == 0 {
                let why = "No host in this home has taken the extension yet. Give a profile `storage = \"attached\"` and \
                           start `countersign up` anew, or add the line `[host.attached]` to a host's configuration.";
                return Err(Failure::new(Reason::HostUnavailable, why));
            }
            record.code = Some((Secret::new(&secret, now + CODE_LIFE), person.to_owned()));
            let groups = secret.as_bytes().chunks(4).map(String::from_utf8_lossy).collect::<Vec<_>>();
            record.terms = terms;
            Ok(match &record.terms.url {
                Some(url) => format!("{url}#{}", groups.join("-")),
                None => format!("{}-{}", record.port, groups.join("-")),
            })
        })
    }

    pub fn browser(&self) -> Result<Option<PairedBrowser>, Failure> {
        Ok(self.read()?.browser)
    }

    /// When the paired browser was last connected, to the minute.
    pub fn last_seen(&self) -> Result<Option<SystemTime>, Failure> {
        Ok(self.read()?.seen)
    }

    /// Forgets the browser and any unused code. A running host ends its connection and session
    /// within a second.
    pub fn revoke(&self) -> Result<Option<PairedBrowser>, Failure> {
        self.change(|record| Ok(std::mem::replace(record, Record::empty(record.port)).browser))
    }

    /// Has the token replaced as soon as the browser is connected.
    pub fn rotate_soon(&self) -> Result<Option<PairedBrowser>, Failure> {
        self.change(|record| {
            if let Some(token) = &mut record.token {
                token.until = SystemTime::UNIX_EPOCH;
            }
            Ok(record.browser.clone())
        })
    }

    /// Where the host listens on 127.0.0.1, or 0 if none has yet.
    pub fn port(&self) -> Result<u16, Failure> {
        Ok(self.read()?.port)
    }

    pub(super) fn set_port(&self, port: u16) -> Result<(), Failure> {
        self.change(|record| {
            record.port = port;
            Ok(())
        })
    }

    /// Shows the extension that this host has the hash of its secret, whichever that is.
    pub(super) fn proofs(&self, nonce: &str, now: SystemTime) -> Result<Vec<String>, Failure> {
        let prove = |(secret, _): (&Secret, _)| {
            let key = hmac::Key::new(hmac::HMAC_SHA256, secret.sha256.as_bytes());
            hex::encode(hmac::sign(&key, nonce.as_bytes()))
        };
        Ok(self.read()?.secrets(now).map(prove).collect())
    }

    /// A code is used up by this, and its browser has no token until [`Self::renew`].
    pub(super) fn admit(
        &self,
        shown: &str,
        origin: &str,
        now: SystemTime,
    ) -> Result<Option<Admission>, Failure> {
        let hash = sha256_hex(shown.as_bytes());
        self.change(|record| {
            let found = record
                .secrets(now)
                .find(|(secret, _)| secret.sha256.as_bytes().ct_eq(hash.as_bytes()).into());
            let Some((_, credential)) = found else {
                return Ok(None);
            };
            if let Some((_, person)) = record.code.take_if(|_| credential == Credential::Code) {
                record.browser = Some(PairedBrowser {
                    id: random_token(),
                    person,
                    origin: origin.into(),
                    paired: now,
                    terms: std::mem::take(&mut record.terms),
                });
                (record.token, record.replaced, record.seen) = (None, None, None);
            } else if credential == Credential::ReplacedToken && record.is_from(origin) {
                record.token = None;
            }
            let browser = record.browser.clone().filter(|_| record.is_from(origin));
            Ok(browser.map(|browser| Admission {
                browser,
                credential,
            }))
        })
    }

    /// Notes the connected browser as seen, and makes it a new token if it has none or one that is due.
    pub(super) fn renew(
        &self,
        id: &str,
        config: &Config,
        now: SystemTime,
    ) -> Result<Option<String>, Failure> {
        self.change(|record| {
            let fresh = record.token.as_ref().is_some_and(|token| now < token.until);
            let paired = record.browser.as_ref().is_some_and(|it| it.id == id);
            if paired && record.seen.is_none_or(|seen| now >= seen + SEEN_INTERVAL) {
                record.seen = Some(now);
            }
            if fresh || !paired {
                return Ok(None);
            }

            let after = |span: Duration| now + span.min(LONGEST);
            let token = random_token();
            let secret = Secret::new(&token, after(config.rotate));
            if let Some(old) = record.token.replace(secret) {
                let until = after(config.grace);
                record.replaced = Some(Secret { until, ..old });
            }
            Ok(Some(token))
        })
    }

    fn read(&self) -> Result<Record, Failure> {
        let path = self.folder.join("pairing.json");
        let unreadable = |why: String| {
            let path = path.display();
            Failure::internal(format!(
                "Cannot read {path}: {why}. Remove it, and pair the browser again."
            ))
        };

        let record: Record = match std::fs::read(&path) {
            Ok(text) => {
                serde_json::from_slice(&text).map_err(|error| unreadable(error.to_string()))?
            }
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Record::empty(0),
            Err(error) => return Err(unreadable(error.to_string())),
        };
        match record.format {
            FORMAT => Ok(record),
            other => Err(unreadable(format!(
                "it has format {other}, and this version knows only {FORMAT}"
            ))),
        }
    }

    /// Under a lock, so that a rotation cannot undo a revocation.
    fn change<T>(
        &self,
        change: impl FnOnce(&mut Record) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        files::private_folder(&self.folder)?;
        let path = self.folder.join("lock");
        let file = files::private_file().create(true).open(&path);
        let lock = file.and_then(|file| file.lock().map(|()| file));
        let _lock = lock.map_err(|error| files::unwritable(&path, &error))?;

        let before = self.read()?;
        let mut record = before.clone();
        let result = change(&mut record)?;
        if record != before {
            let text = serde_json::to_vec_pretty(&record)
                .map_err(|error| Failure::internal(error.to_string()))?;
            files::write_private(&self.folder.join("pairing.json"), &text)?;
        }
        Ok(result)
    }
}

impl Record {
    fn empty(port: u16) -> Self {
        Self {
            format: FORMAT,
            port,
            ..Self::default()
        }
    }

    fn secrets(&self, now: SystemTime) -> impl Iterator<Item = (&Secret, Credential)> {
        let code = self.code.iter().map(|(code, _)| (code, Credential::Code));
        let replaced = self.replaced.iter();
        let expiring = code.chain(replaced.map(|token| (token, Credential::ReplacedToken)));
        let unexpired = expiring.filter(move |(secret, _)| now < secret.until);
        let all = unexpired.chain(self.token.iter().map(|token| (token, Credential::Token)));

        let has_expired = self.browser.as_ref().is_some_and(|it| it.has_expired(now));
        all.filter(move |(_, credential)| !has_expired || *credential == Credential::Code)
    }

    fn is_from(&self, origin: &str) -> bool {
        self.browser.as_ref().is_some_and(|it| it.origin == origin)
    }
}

impl PairedBrowser {
    /// When the pairing ends, if it does.
    pub fn expires(&self) -> Option<SystemTime> {
        Some(self.paired + self.terms.lifetime?.min(LONGEST))
    }

    pub fn has_expired(&self, now: SystemTime) -> bool {
        self.expires().is_some_and(|end| now >= end)
    }
}

impl Terms {
    fn checked(&self) -> Result<Self, Failure> {
        if !is_name(&self.label) {
            let why = format!("A label is up to {NAME_BYTES} bytes of printable text.");
            return Err(Failure::invalid(why));
        }
        let url = self.url.as_deref().map(socket_url).transpose()?;
        Ok(Self {
            url,
            ..self.clone()
        })
    }
}

fn is_name(text: &str) -> bool {
    text.len() <= NAME_BYTES && printable(text) == text && text.trim() == text
}

/// A proxy's address is usually known with `https`.
fn socket_url(text: &str) -> Result<String, Failure> {
    let why = "The address must be like wss://host.example/extension. All that the agent sees and types passes over \
               it, so it needs TLS.";
    let is_plain = |url: &Url| url.fragment().is_none() && url.username().is_empty();
    let url = Url::parse(text).ok().filter(is_plain);
    let url = url.filter(|url| matches!(url.scheme(), "wss" | "https"));

    let url = url.ok_or_else(|| Failure::invalid(why))?;
    Ok(format!("wss{}", &url[url::Position::AfterScheme..]))
}

impl Secret {
    fn new(text: &str, until: SystemTime) -> Self {
        let sha256 = sha256_hex(text.as_bytes());
        Self { sha256, until }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ORIGIN: &str = "chrome-extension://one";

    fn with_code(now: SystemTime) -> (tempfile::TempDir, Pairing, String) {
        let folder = tempfile::tempdir().unwrap();
        let pairing = Pairing::at(folder.path());
        pairing.set_port(4000).unwrap();
        let code = pairing.new_code("ann", now).unwrap();
        let code = code.strip_prefix("4000-").unwrap().replace('-', "");
        (folder, pairing, code)
    }

    fn credential(pairing: &Pairing, secret: &str, now: SystemTime) -> Option<Credential> {
        let admission = pairing.admit(secret, ORIGIN, now).unwrap();
        admission.map(|admission| admission.credential)
    }

    #[test]
    fn a_code_works_once_and_for_five_minutes() {
        let now = SystemTime::now();
        let (_folder, pairing, code) = with_code(now);
        assert_eq!(credential(&pairing, "AAAAAAAAAAAAAAAA", now), None);
        assert_eq!(credential(&pairing, &code, now + CODE_LIFE), None);
        assert_eq!(credential(&pairing, &code, now), Some(Credential::Code));
        assert_eq!(credential(&pairing, &code, now), None);
    }

    #[test]
    fn a_token_is_kept_as_a_hash_serves_one_extension_and_outlives_its_rotation_by_the_grace() {
        let (now, config) = (SystemTime::now(), Config::default());
        let (folder, pairing, code) = with_code(now);
        let admission = pairing.admit(&code, ORIGIN, now).unwrap().unwrap();
        let id = admission.browser.id;
        let first = pairing.renew(&id, &config, now).unwrap().unwrap();
        let stored = std::fs::read_to_string(folder.path().join("attached/pairing.json")).unwrap();
        assert!(!stored.contains(&first) && !stored.contains(&code));
        let other = pairing.admit(&first, "chrome-extension://other", now);
        assert!(other.unwrap().is_none());
        assert_eq!(pairing.renew(&id, &config, now).unwrap(), None);

        let (pairing, later) = (Pairing::at(folder.path()), now + config.rotate);
        assert_eq!(credential(&pairing, &first, later), Some(Credential::Token));
        let lost = pairing.renew(&id, &config, later).unwrap().unwrap();
        let in_grace = later + config.grace / 2;
        let found = credential(&pairing, &first, in_grace);
        assert_eq!(found, Some(Credential::ReplacedToken));
        let third = pairing.renew(&id, &config, in_grace).unwrap().unwrap();
        let found =
            [&first, &lost, &third].map(|token| credential(&pairing, token, later + config.grace));
        assert_eq!(found, [None, None, Some(Credential::Token)]);

        assert_eq!(pairing.revoke().unwrap().unwrap().person, "ann");
        assert_eq!(credential(&pairing, &third, later), None);
        assert_eq!(pairing.renew(&id, &config, later).unwrap(), None);
    }

    #[test]
    fn a_pairing_ends_with_its_lifetime_however_new_its_token_is() {
        let (now, config) = (SystemTime::now(), Config::default());
        let (_folder, pairing, _) = with_code(now);
        let terms = |url: &str| Terms {
            label: "laptop".into(),
            lifetime: Some(config.rotate * 2),
            url: Some(url.into()),
        };
        for url in [
            "ws://a.example",
            "a.example",
            "wss://a.example/#b",
            "wss://u@a.example",
        ] {
            assert!(
                pairing.new_code_with("ann", &terms(url), now).is_err(),
                "{url}"
            );
        }
        let code = pairing
            .new_code_with("ann", &terms("HTTPS://A.example:443/x"), now)
            .unwrap();
        let code = code
            .strip_prefix("wss://a.example/x#")
            .unwrap()
            .replace('-', "");
        let id = pairing
            .admit(&code, ORIGIN, now)
            .unwrap()
            .unwrap()
            .browser
            .id;

        let end = now + config.rotate * 2;
        let late = end - Duration::from_secs(1);
        let token = pairing.renew(&id, &config, late).unwrap().unwrap();
        assert_eq!(pairing.last_seen().unwrap(), Some(late));
        assert_eq!(credential(&pairing, &token, late), Some(Credential::Token));
        assert_eq!(credential(&pairing, &token, end), None);
    }

    #[test]
    fn a_file_of_the_first_format_is_read() {
        let (folder, pairing, _) = with_code(SystemTime::now());
        let file = serde_json::json!({
            "format": 1, "port": 4000, "code": null, "replaced": null,
            "browser": {"id": "b", "person": "ann", "origin": ORIGIN, "paired": "2026-01-01T00:00:00Z"},
            "token": {"sha256": sha256_hex(b"token"), "until": "2026-01-02T00:00:00Z"},
        });
        let path = folder.path().join("attached/pairing.json");
        std::fs::write(path, file.to_string()).unwrap();
        assert_eq!(
            credential(&pairing, "token", SystemTime::now()),
            Some(Credential::Token)
        );
    }

    #[test]
    fn a_damaged_or_newer_file_admits_nobody_and_is_left_alone() {
        let now = SystemTime::now();
        let (folder, pairing, code) = with_code(now);
        let path = folder.path().join("attached/pairing.json");
        let newer = std::fs::read_to_string(&path)
            .unwrap()
            .replace("\"format\": 1", "\"format\": 2");
        for text in [newer.as_str(), "{"] {
            std::fs::write(&path, text).unwrap();
            let failure = pairing.admit(&code, ORIGIN, now).unwrap_err();
            assert!(failure.message.contains("pairing.json"));
            assert_eq!(std::fs::read_to_string(&path).unwrap(), text);
        }
    }
}
