//! `[host.proxy]`: the proxy through which this host reaches sites, and what goes past it.
//!
//! It is the host's setting and not a profile's, so that no broker can send a host's traffic to a
//! server of its choice.

use std::net::IpAddr;

use countersign_proto::Failure;
use countersign_proto::text::quoted;
use ipnet::IpNet;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use url::{Host, Url};

use super::socks::Destination;
use crate::secrets::{Login, Secrets};

const SOCKS_PORT: u16 = 1080;

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Table")]
pub(crate) struct Upstream {
    pub(super) protocol: Protocol,
    pub(super) at: Destination,
    pub(super) login: Option<Login>,
    pub(super) resolver: Resolver,
    secret: Option<String>,
    bypass: Vec<Bypass>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Protocol {
    Http,
    Socks,
}

/// Who turns a site's name into the address that is dialled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Resolver {
    /// The proxy is given an address that the policy has checked.
    #[default]
    Host,
    Proxy,
}

#[derive(Clone, Debug)]
enum Bypass {
    /// And all names below it.
    Name(String),
    Addresses(IpNet),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    url: String,
    secret: Option<String>,
    #[serde(default)]
    bypass: Vec<String>,
    #[serde(default)]
    resolve: Resolver,
}

impl Upstream {
    /// With the login that its `secret` holds now.
    pub(crate) fn signed_in(mut self, secrets: &Secrets) -> Result<Self, Failure> {
        if let Some(name) = &self.secret {
            let login = secrets.proxy_login(name, &self.at.host).map_err(|cause| {
                let message = format!("`secret` under [host.proxy] cannot be used. {cause}");
                Failure::new(cause.reason(), message)
            });
            self.login = Some(login?);
        }
        Ok(self)
    }

    /// Without addresses, all that can be told from the name.
    pub(super) fn carries(&self, host: &Host, addresses: &[IpAddr]) -> bool {
        let all =
            |test: &dyn Fn(&IpAddr) -> bool| !addresses.is_empty() && addresses.iter().all(test);
        let matches = |bypass: &Bypass| match (bypass, host) {
            (Bypass::Name(end), Host::Domain(name)) => name
                .strip_suffix(end)
                .is_some_and(|front| front.is_empty() || front.ends_with('.')),
            (Bypass::Name(_), _) => false,
            (Bypass::Addresses(range), _) => all(&|address| range.contains(address)),
        };

        // On another machine, loopback would mean that machine, which no policy has allowed.
        let is_here = match &self.at.host {
            Host::Domain(name) => name == "localhost",
            Host::Ipv4(address) => address.is_loopback(),
            Host::Ipv6(address) => address.is_loopback(),
        };
        let stays_here = !is_here && addresses.iter().any(IpAddr::is_loopback);
        !stays_here && !self.bypass.iter().any(matches)
    }
}

impl TryFrom<Table> for Upstream {
    type Error = String;

    /// No error repeats the URL, which may hold a password.
    fn try_from(table: Table) -> Result<Self, String> {
        let form = "the proxy's `url` is written like http://proxy.example:3128 or socks5://proxy.example:1080";
        let url = Url::parse(table.url.trim()).map_err(|_| form)?;
        let protocol = match url.scheme() {
            "http" => Protocol::Http,
            "socks5" => Protocol::Socks,
            "socks5h" => return Err(format!("{form}. For socks5h, add `resolve = \"proxy\"`")),
            _ => return Err(form.into()),
        };
        let host = url.host_str().and_then(|host| Host::parse(host).ok());
        let is_bare = matches!(url.path(), "" | "/") && url.query().or(url.fragment()).is_none();
        let at = Destination {
            host: host.filter(|_| is_bare).ok_or(form)?,
            port: url.port_or_known_default().unwrap_or(SOCKS_PORT),
        };

        let decoded = |part| percent_decode_str(part).decode_utf8_lossy().into_owned();
        let login = (!url.username().is_empty()).then(|| Login {
            user: decoded(url.username()),
            password: decoded(url.password().unwrap_or_default()).into(),
        });
        if login.is_some() && table.secret.is_some() {
            return Err("the proxy has a user in its `url` and a `secret`. Remove one".into());
        }

        let bypass = table.bypass.iter().map(|entry| Bypass::parse(entry.trim()));
        Ok(Self {
            protocol,
            at,
            login,
            resolver: table.resolve,
            secret: table.secret,
            bypass: bypass.collect::<Result<_, _>>()?,
        })
    }
}

impl Bypass {
    fn parse(entry: &str) -> Result<Self, String> {
        let address = entry.trim_matches(['[', ']']).parse::<IpAddr>();
        if let Ok(range) = address.map(IpNet::from).or_else(|_| entry.parse()) {
            return Ok(Self::Addresses(range));
        }

        let name = entry.strip_prefix("*.").unwrap_or(entry).trim_matches('.');
        match Host::parse(name) {
            Ok(Host::Domain(name)) if !name.contains(['*', ',', ';']) => Ok(Self::Name(name)),
            _ => Err(format!(
                "{} cannot be in `bypass`. Each entry is one name, address or range, without a port, such as \
                 \"corp.example\" or \"10.0.0.0/8\"",
                quoted(entry)
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Setup;

    #[test]
    fn only_what_is_listed_and_loopback_go_past_the_proxy() {
        let text =
            "[host.proxy]\nurl = 'socks5://proxy.test'\nbypass = ['*.Corp.test', '10.0.0.0/8']";
        let upstream = Setup::parse(text).unwrap().environment.proxy.unwrap();

        for (name, addresses, carried) in [
            ("corp.test", "", false),
            ("wiki.corp.test", "", false),
            ("notcorp.test", "", true),
            ("a.test", "10.1.2.3", false),
            ("a.test", "10.1.2.3 192.0.2.1", true),
            ("localhost", "127.0.0.1 ::1", false),
        ] {
            let addresses = addresses.split_whitespace().map(|it| it.parse().unwrap());
            let (host, addresses) = (Host::Domain(name.into()), Vec::from_iter(addresses));
            assert_eq!(upstream.carries(&host, &addresses), carried, "{name}");
        }
    }

    #[test]
    fn a_mistake_names_its_key_and_never_the_password() {
        for (table, expected) in [
            ("url = 'proxy.test:3128'", "written like"),
            ("url = 'ftp://a:hunter2@proxy.test'", "written like"),
            ("url = 'http://proxy.test/wpad.pac'", "written like"),
            (
                "url = 'http://a:hunter2@p.test', secret = 'p'",
                "Remove one",
            ),
            (
                "url = 'http://p.test', bypass = ['a.test,b.test']",
                "one name",
            ),
        ] {
            let refusal = Setup::parse(&format!("[host]\nproxy = {{ {table} }}")).unwrap_err();
            assert!(refusal.message.contains(expected), "{refusal}");
            assert!(!refusal.message.contains("hunter2"), "{refusal}");
        }
    }
}
