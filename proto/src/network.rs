//! Which origins and addresses a browser may reach. The broker asks before a navigation; the host's
//! proxy enforces.

use std::net::IpAddr;
use std::sync::LazyLock;

use ipnet::IpNet;
use url::Host;

use crate::origin::{Origin, OriginPattern};
use crate::v1::NetworkRules;
use crate::{Failure, Reason};

#[derive(Clone, Debug)]
pub struct NetworkPolicy {
    public: bool,
    origins: Vec<OriginPattern>,
    denied: Vec<OriginPattern>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("it is on the deny list")]
    Denied,
    #[error("it is not among the profile's origins")]
    NotListed,
    #[error("its port is neither 80 nor 443, and it is not listed")]
    Port,
    #[error("{0} is not a public address, and is not listed")]
    Private(IpAddr),
}

impl NetworkPolicy {
    pub fn new(rules: &NetworkRules) -> Result<Self, Failure> {
        let parse = |texts: &[String]| {
            texts
                .iter()
                .map(|text| text.parse())
                .collect::<Result<Vec<_>, Failure>>()
        };
        Ok(Self {
            public: rules.public,
            origins: parse(&rules.origins)?,
            denied: parse(&rules.deny_origins)?,
        })
    }

    /// All that can be decided without resolving the name.
    pub fn check_origin(&self, origin: &Origin) -> Result<(), Refusal> {
        if self.denies(&origin.host) {
            return Err(Refusal::Denied);
        }
        match &origin.host {
            _ if self.lists(origin) => Ok(()),
            _ if !self.public => Err(Refusal::NotListed),
            Host::Ipv4(address) if !is_public((*address).into()) => {
                Err(Refusal::Private((*address).into()))
            }
            Host::Ipv6(address) if !is_public((*address).into()) => {
                Err(Refusal::Private((*address).into()))
            }
            _ if matches!(origin.port, 80 | 443) => Ok(()),
            _ => Err(Refusal::Port),
        }
    }

    /// Whether `address`, to which an allowed origin resolved, may be dialled.
    pub fn check_address(&self, origin: &Origin, address: IpAddr) -> Result<(), Refusal> {
        let literal = Origin {
            host: host_of(address),
            ..*origin
        };
        let local_name = matches!(&origin.host, Host::Domain(name) if name.rsplit('.').next() == Some("localhost"));
        if self.denies(&literal.host) {
            Err(Refusal::Denied)
        } else if is_public(address)
            || self.lists(&literal)
            || local_name && address.is_loopback() && self.lists(origin)
        {
            Ok(())
        } else {
            Err(Refusal::Private(address))
        }
    }

    fn lists(&self, origin: &Origin) -> bool {
        self.origins.iter().any(|pattern| pattern.matches(origin))
    }

    /// A denied host is denied on every scheme and port.
    fn denies(&self, host: &Host) -> bool {
        self.denied.iter().any(|pattern| pattern.matches_host(host))
    }
}

impl Refusal {
    /// The error for a refused navigation, with the flag and the line that would allow it.
    pub fn explain(self, origin: &Origin, profile: &str) -> Failure {
        let needed = match self {
            Self::Private(address) => Origin {
                host: host_of(address),
                ..*origin
            },
            Self::Denied | Self::NotListed | Self::Port => origin.clone(),
        };
        let line = format!("add \"{needed}\" to `origins` under [profiles.{profile}]");
        let remedy = match self {
            Self::Denied => format!("take it off `deny_origins` under [profiles.{profile}]"),
            _ if profile == "default" => {
                format!("start with `countersign up --allow {needed}`, or {line}")
            }
            _ => line,
        };
        let message = format!(
            "The policy does not let the browser reach {origin}: {self}. To allow it, {remedy}."
        );
        Failure::new(Reason::Denied, message).with("origin", origin)
    }
}

/// Whether the address lies outside every special-purpose range that IANA lists.
pub fn is_public(address: IpAddr) -> bool {
    static SPECIAL: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
        "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 192.0.2.0/24 \
         192.31.196.0/24 192.52.193.0/24 192.88.99.0/24 192.168.0.0/16 192.175.48.0/24 198.18.0.0/15 198.51.100.0/24 \
         203.0.113.0/24 224.0.0.0/3 \
         ::/3 4000::/2 8000::/1 2001::/23 2001:db8::/32 2002::/16 2620:4f:8000::/48 3fff::/20"
            .split_whitespace()
            .filter_map(|range| range.parse().ok())
            .collect()
    });
    !SPECIAL.iter().any(|range| range.contains(&address))
}

fn host_of(address: IpAddr) -> Host {
    match address {
        IpAddr::V4(address) => Host::Ipv4(address),
        IpAddr::V6(address) => Host::Ipv6(address),
    }
}
