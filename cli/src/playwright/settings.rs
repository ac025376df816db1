//! Says Playwright MCP's options in Countersign's terms.

use std::path::{Path, PathBuf};

use countersign_client::mcp::Extras;
use countersign_client::{Failure, Result};
use countersign_proto::digest::sha256_hex;
use countersign_proto::text::quoted;
use serde_json::{Value, json};

use super::table::{Form, Treatment};
use super::{Given, Options};

#[derive(Default)]
pub struct Settings {
    pub extras: Extras,
    /// Set if any option is about the browser, and not about this server.
    pub profile: Option<OwnProfile>,
    /// Set if the server speaks HTTP.
    pub listen: Option<Listen>,
}

pub struct Listen {
    pub host: String,
    pub port: u16,
    pub allowed_hosts: Vec<String>,
}

/// A profile that is made of options, for the local broker that the server starts.
pub struct OwnProfile {
    /// Differs with the options, so that a broker which has other ones does not know it.
    pub name: String,
    /// A whole configuration file.
    pub config: String,
    /// To be saved on the host under the profile's name.
    pub storage_state: Option<PathBuf>,
    /// The options, as the user wrote them.
    pub sources: String,
}

/// A key of the configuration, under `profile`, `limits` or `host`, and its value.
type Key = (&'static str, Value);

impl Options {
    /// `allow` are further origins. With an `obstacle`, which says why, options cannot make a profile.
    pub fn settings(self, allow: &[String], obstacle: Option<&str>) -> Result<Settings> {
        let mut settings = Settings::default();
        let (mut config, mut sources) = (json!({}), Vec::new());
        let has_proxy = self.0.contains_key("proxy-server");

        for given in self
            .0
            .values()
            .filter(|it| has_proxy || it.row.name != "proxy-bypass")
        {
            let applied = given.apply(&mut settings).and_then(|keys| {
                if let (Some(why), Some((key, _))) = (obstacle, keys.first()) {
                    return Err(given.refusal(&format!("{why} {}", advice(key))));
                }
                sources.extend(keys.first().map(|_| given.source.as_str()));
                for (key, value) in keys {
                    *key.split('.')
                        .fold(&mut config, |table, part| &mut table[part]) = value;
                }
                Ok(())
            });
            given.excuse(applied)?;
        }

        settings.listen = self.listen()?;
        if !sources.is_empty() {
            let advice = "That profile is made of this server's options, so the user must change those \
                          instead: --allow ORIGIN adds an origin.";
            settings.extras.origin_advice = Some(advice.into());
            settings.profile = Some(OwnProfile::new(config, allow, sources.join(", "))?);
        }
        Ok(settings)
    }

    fn listen(&self) -> Result<Option<Listen>> {
        let (host, hosts) = (self.0.get("host"), self.0.get("allowed-hosts"));
        let Some(port) = self.0.get("port") else {
            for given in host.iter().chain(&hosts) {
                given.excuse(Err(given.refusal("It is for HTTP. Add --port.")))?;
            }
            return Ok(None);
        };
        // A client that has started this server waits on its standard output.
        if port.ambient {
            port.excuse(Err(port.refusal("To serve HTTP, give --port.")))?;
            return Ok(None);
        }

        let number = number(&port.value).and_then(|it| u16::try_from(it.as_u64()?).ok());
        let allowed_hosts = hosts.map(Given::list).transpose()?.unwrap_or_default();
        Ok(Some(Listen {
            host: host.map_or(Ok("127.0.0.1"), Given::text)?.to_owned(),
            port: number.ok_or_else(|| port.refusal("It is a number up to 65535."))?,
            allowed_hosts: allowed_hosts.into_iter().map(String::from).collect(),
        }))
    }
}

impl OwnProfile {
    fn new(mut config: Value, allow: &[String], sources: String) -> Result<Self> {
        let listed = config["profile"]["origins"]
            .as_array()
            .into_iter()
            .flatten()
            .cloned();
        let origins = Value::from_iter(listed.chain(allow.iter().map(|it| json!(it))));
        config["profile"]["origins"] = origins;
        config["profile"]["approval"] = json!("write");

        let name = format!("options-{:.8}", sha256_hex(config.to_string().as_bytes()));
        let profile = config
            .as_object_mut()
            .and_then(|it| it.shift_remove("profile"));
        let mut profile = profile.unwrap_or_default();
        let storage_state = profile["start_from"].as_str().map(PathBuf::from);
        if storage_state.is_some() {
            profile["start_from"] = json!(name);
        }
        // A server with no options shares the broker, and must not get this one's cookies.
        config["profiles"] = json!({ "default": { "approval": "write" }, &name: profile });

        let unusable = |why: &dyn std::fmt::Display| {
            Failure::invalid(format!("Cannot use {sources}. In {why}"))
        };
        let config = toml::to_string(&config).map_err(|error| unusable(&error))?;
        countersign_broker::Config::parse(&config).map_err(|failure| unusable(&failure))?;
        countersign_host::Setup::parse(&config).map_err(|failure| unusable(&failure))?;
        Ok(Self {
            name,
            config,
            storage_state,
            sources,
        })
    }
}

impl Given {
    /// Sets what is the server's own, and gives the keys for the rest.
    fn apply(&self, settings: &mut Settings) -> Result<Vec<Key>> {
        let is_off = self.value == false || self.value == json!([]) || self.value == "allow";
        match self.row.treatment {
            Treatment::Works => return self.apply_working(settings),
            Treatment::Ignored(why) => {
                tracing::warn!("{} changes nothing here: {why}.", self.source)
            }
            Treatment::Refused(_) if is_off => {}
            Treatment::Refused(instead) => return Err(self.refusal(instead)),
        }
        Ok(Vec::new())
    }

    fn apply_working(&self, settings: &mut Settings) -> Result<Vec<Key>> {
        let is_on = self.value != false;
        let key = match self.row.name {
            "allowed-origins" if !self.list()?.is_empty() => {
                let origins = ("profile.origins", self.origins(false)?);
                return Ok(vec![origins, ("profile.network", json!("origins"))]);
            }
            "caps" if self.list()?.contains(&"evaluate") => {
                self.apply_to_server(settings)?;
                let sockets = ("profile.websockets", json!("refuse"));
                return Ok(vec![("profile.evaluate", json!(true)), sockets]);
            }
            "blocked-origins" => ("profile.deny_origins", self.origins(true)?),
            "executable-path" => ("host.browser", json!(self.text()?)),
            "grant-permissions" => ("profile.permissions", json!(self.list()?)),
            "headless" if !is_on => ("host.headed", json!(true)),
            "idle-timeout" => ("limits.idle", self.duration()?),
            "timeout-action" => ("limits.element_wait", self.duration()?),
            "timeout-navigation" => ("limits.action", self.duration()?),
            "no-sandbox" if is_on => ("host.chromium_sandbox", json!(false)),
            "sandbox" if !is_on => ("host.chromium_sandbox", json!(false)),
            "proxy-bypass" => ("host.proxy.bypass", json!(self.list()?)),
            "proxy-server" => {
                let url = self.text()?;
                let scheme = if url.contains("://") { "" } else { "http://" };
                let url = ("host.proxy.url", json!(format!("{scheme}{url}")));
                // As in Playwright, where often only the proxy knows a site's name.
                return Ok(vec![url, ("host.proxy.resolve", json!("proxy"))]);
            }
            "storage-state" => ("profile.start_from", json!(self.path()?.to_string_lossy())),
            "user-agent" => ("profile.user_agent", json!(self.text()?)),
            "viewport-size" => ("profile.viewport", self.viewport()?),
            ".locale" => ("profile.locale", json!(self.text()?)),
            ".time-zone" => ("profile.time_zone", json!(self.text()?)),
            ".geolocation" => ("profile.geolocation", self.pair("latitude", "longitude")?),
            _ => return self.apply_to_server(settings).map(|()| Vec::new()),
        };
        Ok(Vec::from_iter((key.1 != json!([])).then_some(key)))
    }

    fn apply_to_server(&self, settings: &mut Settings) -> Result<()> {
        let extras = &mut settings.extras;
        match self.row.name {
            "browser"
                if !["chrom", "msedge"]
                    .iter()
                    .any(|it| self.text().is_ok_and(|name| name.starts_with(it))) =>
            {
                return Err(self.refusal(
                    "Countersign drives Chromium, Chrome or Edge, whichever is installed.",
                ));
            }
            "caps" => {
                for capability in self.list()? {
                    match capability {
                        "vision" => extras.vision = true,
                        "pdf" => extras.pdf = true,
                        "evaluate" => {}
                        _ if capability.starts_with("core") => {}
                        _ => {
                            return Err(
                                self.refusal("The capabilities are evaluate, vision and pdf.")
                            );
                        }
                    }
                }
            }
            "ignore-roots" => extras.ignore_roots = self.value != false,
            "image-responses" => match self.text()? {
                "omit" => extras.omit_images = true,
                "allow" | "only" => {}
                _ => return Err(self.refusal("It is allow or omit.")),
            },
            "output-dir" => {
                let folder = self.path()?;
                let made = std::fs::create_dir_all(&folder);
                made.map_err(|error| {
                    self.refusal(&format!("The folder cannot be made: {error}."))
                })?;
                extras.output_folder = Some(folder);
            }
            // These ask for what happens anyway.
            _ => {}
        }
        Ok(())
    }

    fn text(&self) -> Result<&str> {
        let text = self.value.as_str().map(str::trim);
        text.ok_or_else(|| self.refusal("It must be a text."))
    }

    fn path(&self) -> Result<PathBuf> {
        let path = std::path::absolute(Path::new(self.text()?));
        path.map_err(|_| self.refusal("It must be a path."))
    }

    fn list(&self) -> Result<Vec<&str>> {
        let items = self
            .value
            .as_array()
            .map_or(std::slice::from_ref(&self.value), Vec::as_slice);
        let texts: Option<Vec<_>> = items.iter().map(Value::as_str).collect();
        let texts = texts.ok_or_else(|| self.refusal("It must be a list of texts."))?;

        let parts = texts
            .into_iter()
            .flat_map(|text| text.split(|sign| self.row.form == Form::List(sign)));
        Ok(parts.map(str::trim).filter(|it| !it.is_empty()).collect())
    }

    /// A bare host stands for both its schemes. What is denied is denied on every port.
    fn origins(&self, denied: bool) -> Result<Value> {
        let mut origins = Vec::new();
        for entry in self.list()? {
            let origin = entry.strip_suffix(":*").unwrap_or(entry);
            if origin != entry && !denied {
                let why = format!("{} allows every port. List each one.", quoted(entry));
                return Err(self.refusal(&why));
            }
            let schemes: &[&str] = if origin.contains("://") {
                &[""]
            } else {
                &["http://", "https://"]
            };
            origins.extend(schemes.iter().map(|scheme| format!("{scheme}{origin}")));
        }
        Ok(origins.into())
    }

    fn duration(&self) -> Result<Value> {
        let milliseconds = number(&self.value).filter(|it| it.as_u64() > Some(0));
        let why = "It must be a number of milliseconds above 0, since every wait here has a limit.";
        Ok(json!(format!(
            "{}ms",
            milliseconds.ok_or_else(|| self.refusal(why))?
        )))
    }

    fn viewport(&self) -> Result<Value> {
        let Some(text) = self.value.as_str() else {
            return self.pair("width", "height");
        };
        let side = |part: &str| part.trim().parse::<u32>().ok();
        let sides = text
            .split_once(['x', ','])
            .and_then(|(width, height)| side(width).zip(side(height)));
        Ok(json!(
            sides.ok_or_else(|| self.refusal("Write it like 1280x720."))?
        ))
    }

    fn pair(&self, first: &str, second: &str) -> Result<Value> {
        let numbers = number(&self.value[first]).zip(number(&self.value[second]));
        let wrong = || self.refusal(&format!("It needs the numbers `{first}` and `{second}`."));
        Ok(json!(numbers.ok_or_else(wrong)?))
    }

    fn refusal(&self, why: &str) -> Failure {
        Failure::invalid(format!("Cannot use {}. {why}", self.source))
    }
}

/// `900`, `900.0` and `"900"` are the same whole number.
fn number(value: &Value) -> Option<Value> {
    let number = value
        .as_f64()
        .or_else(|| value.as_str()?.trim().parse().ok());
    let number = number.filter(|it| it.is_finite())?;
    Some(if number.fract() == 0.0 {
        json!(number as i64)
    } else {
        json!(number)
    })
}

fn advice(key: &str) -> String {
    match key.rsplit_once('.') {
        Some(("profile", "start_from")) => {
            "Save the file with `countersign profile import`, and set `start_from` in the profile there.".into()
        }
        Some(("profile", key)) => format!("Set `{key}` in the profile there instead."),
        Some((table, key)) => format!("Set `{key}` under [{table}] there instead."),
        None => String::new(),
    }
}

#[cfg(test)]
mod tests {
    use clap::{Args, FromArgMatches};

    use super::*;

    fn read(
        flags: &[&str],
        variables: &[(&str, &str)],
        obstacle: Option<&str>,
    ) -> Result<Settings> {
        let command = Options::augment_args(clap::Command::new("mcp").no_binary_name(true));
        let options = Options::from_arg_matches(&command.get_matches_from(flags)).unwrap();
        let variable = |name: &str| Some(variables.iter().find(|it| it.0 == name)?.1.to_owned());
        options
            .complete(variable, obstacle.is_some())?
            .settings(&[], obstacle)
    }

    fn config(flags: &[&str], variables: &[(&str, &str)]) -> String {
        read(flags, variables, None)
            .unwrap()
            .profile
            .unwrap()
            .config
    }

    fn refusal(flags: &[&str], obstacle: Option<&str>) -> String {
        read(flags, &[], obstacle).err().unwrap().message
    }

    fn file(content: impl AsRef<[u8]>) -> tempfile::NamedTempFile {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, content).unwrap();
        file
    }

    #[test]
    fn a_flag_a_variable_and_a_key_mean_the_same_and_count_in_that_order() {
        let by_flag = config(
            &[
                "--viewport-size=900x640",
                "--allowed-origins",
                "a.test; https://b.test",
            ],
            &[],
        );
        assert!(by_flag.contains(r#"["http://a.test", "https://a.test", "https://b.test"]"#));
        assert!(by_flag.contains("network = \"origins\"") && by_flag.contains("[900, 640]"));

        let variables = [
            ("PLAYWRIGHT_MCP_VIEWPORT_SIZE", "900, 640"),
            ("PLAYWRIGHT_MCP_ALLOWED_ORIGINS", "a.test;https://b.test"),
        ];
        assert_eq!(config(&[], &variables), by_flag);

        let text = "\u{feff}{\"browser\": {\"contextOptions\": {\"viewport\": {\"width\": 900.0, \"height\": \"640\"}}},\r\n\
                    \"network\": {\"allowedOrigins\": [\"a.test\", \"https://b.test\"]}, \"extension\": false}";
        let utf16: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in [file(text), file(utf16)] {
            let named = ["--config", saved.path().to_str().unwrap()];
            assert_eq!(config(&named, &[]), by_flag);

            let variable = [("PLAYWRIGHT_MCP_VIEWPORT_SIZE", "500x500")];
            assert!(config(&named, &variable).contains("[500, 500]"));
            let flags = [&named[..], &["--viewport-size", "400x400"]].concat();
            assert!(config(&flags, &variable).contains("[400, 400]"));
        }
    }

    #[test]
    fn options_that_ask_for_what_happens_anyway_make_no_profile() {
        let flags = [
            "--headless",
            "--isolated",
            "--browser=chrome",
            "--codegen=none",
            "--caps=core,vision",
        ];
        let settings = read(&flags, &[], Some("There is a file.")).unwrap();
        assert!(settings.profile.is_none() && settings.extras.vision && !settings.extras.pdf);
    }

    #[test]
    fn what_cannot_work_names_the_option_and_our_way() {
        let unknown = file(r#"{"browser": {"launchOptions": {"args": ["--x"]}}}"#);
        let unknown = format!("--config={}", unknown.path().display());
        for (flag, words) in [
            ("--ignore-https-errors", "ca_certificates"),
            ("--browser=firefox", "Chromium"),
            ("--caps=devtools", "vision and pdf"),
            ("--allowed-origins=http://localhost:*", "List each"),
            ("--viewport-size=wide", "1280x720"),
            ("--viewport-size=1x1", "between 100"),
            ("--idle-timeout=0", "above 0"),
            ("--proxy-server=ftp://a:hunter2@proxy.test", "socks5"),
        ] {
            let said = refusal(&[flag], None);
            assert!(
                said.contains(words) && said.contains(flag.split('=').next().unwrap()),
                "{said}"
            );
            assert!(!said.contains("hunter2"), "{said}");
        }
        assert!(refusal(&[&unknown], None).contains("browser.launchOptions.args"));
        assert!(
            refusal(&["--blocked-origins=a.test"], Some("There is a file."))
                .contains("`deny_origins`")
        );
    }

    #[test]
    fn a_variable_that_cannot_work_is_passed_over_only_beside_a_written_policy() {
        let wrong = [("PLAYWRIGHT_MCP_ALLOWED_ORIGINS", "http://localhost:*")];
        assert!(read(&[], &wrong, None).is_err());

        let variables = [
            ("PLAYWRIGHT_MCP_BROWSER", "firefox"),
            ("PLAYWRIGHT_MCP_USER_AGENT", "Bot"),
        ];
        assert!(
            read(&[], &variables, Some("There is a file."))
                .unwrap()
                .profile
                .is_none()
        );
    }
}
