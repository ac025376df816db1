//! The console's keys in the `[broker]` table.

use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};

use countersign_proto::Failure;
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use url::{Host, Url};

use super::BrokerConfig;

pub const USUAL_ADDRESS: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 7444));

/// An address, or a switch for the usual one.
pub fn address<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<SocketAddr>, D::Error> {
    let expected = || {
        D::Error::custom("expected an address such as \"127.0.0.1:7444\", or false for no console")
    };
    match toml::Value::deserialize(deserializer)? {
        toml::Value::Boolean(on) => Ok(on.then_some(USUAL_ADDRESS)),
        toml::Value::String(text) => text.parse().map(Some).map_err(|_| expected()),
        _ => Err(expected()),
    }
}

/// An origin that a browser treats as secure.
pub fn public_url<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Url>, D::Error> {
    let url = Url::parse(&String::deserialize(deserializer)?).ok();
    let secure =
        |url: &Url| url.scheme() == "https" || (url.scheme() == "http" && is_loopback(url));
    let bare =
        |url: &Url| url.as_str().strip_suffix('/') == Some(&url.origin().ascii_serialization());
    let expected = "expected an https URL with no path, such as \"https://console.example.com\"";
    let url = url.filter(secure).filter(bare);
    url.map(Some).ok_or_else(|| D::Error::custom(expected))
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

impl BrokerConfig {
    /// Nobody could approve a write that needs a passkey where no browser would make one.
    pub(crate) fn check_passkeys(&self) -> Result<(), Failure> {
        let named = self.console_url.as_ref().and_then(Url::domain);
        if self.console.is_some() && named.is_some() {
            return Ok(());
        }
        Err(Failure::invalid(
            "`passkey` needs a console with a host name. Set `console_url` under [broker], such as \"http://localhost:7444\".",
        ))
    }

    pub(crate) fn check_console(&self) -> Result<(), Failure> {
        let Some(address) = self.console else {
            return Ok(());
        };
        let tls = self.console_certificate.is_some();
        let problem = if tls != self.console_key.is_some() {
            "Set both `console_certificate` and `console_key`, or neither.".to_owned()
        } else if !tls && !address.ip().is_loopback() {
            format!(
                "The console's address {address} is not on loopback, so it needs TLS. Set `console_certificate` and \
                 `console_key`, or keep it on 127.0.0.1 behind a proxy that has TLS."
            )
        } else if address.ip().is_unspecified() && self.console_url.is_none() {
            format!(
                "No link can lead to {address}. Set `console_url` to where people reach the console."
            )
        } else {
            return Ok(());
        };
        Err(Failure::invalid(problem))
    }
}

#[cfg(test)]
mod tests {
    use crate::Config;

    #[test]
    fn the_console_is_on_loopback_unless_it_is_moved_or_switched_off() {
        let address = |text| {
            Config::parse(text)
                .unwrap()
                .broker
                .console
                .map(|address| address.to_string())
        };
        assert_eq!(address("").unwrap(), "127.0.0.1:7444");
        assert_eq!(
            address("[broker]\nconsole = \"[::1]:80\"").unwrap(),
            "[::1]:80"
        );
        assert_eq!(address("[broker]\nconsole = false"), None);
    }

    #[test]
    fn a_console_that_would_be_open_to_the_network_in_clear_is_refused() {
        for (keys, expected) in [
            ("console = \"0.0.0.0:7444\"", "needs TLS"),
            (
                "console = \"0.0.0.0:7444\"\nconsole_url = \"https://a.example\"",
                "needs TLS",
            ),
            (
                "console = \"[::]:1\"\nconsole_certificate = \"c\"\nconsole_key = \"k\"",
                "Set `console_url`",
            ),
            ("console_key = \"k\"", "Set both"),
            (
                "console_url = \"http://a.example\"",
                "line 2: expected an https URL",
            ),
            (
                "console_url = \"https://a.example/console\"",
                "with no path",
            ),
            ("console_url = \"https://me@a.example\"", "with no path"),
            ("console = 7444", "line 2: expected an address"),
        ] {
            let message = Config::parse(&format!("[broker]\n{keys}"))
                .unwrap_err()
                .message;
            assert!(message.contains(expected), "{message}");
        }
    }
}
