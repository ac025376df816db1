//! A profile's network policy, narrowed by the host's own.

use std::net::IpAddr;

use countersign_proto::network::{NetworkPolicy, Refusal};
use countersign_proto::origin::{Origin, OriginPattern};
use countersign_proto::v1::NetworkRules;
use countersign_proto::{Failure, Reason};

use crate::config::{LocalPolicy, Network};

#[derive(Clone, Debug)]
pub struct Policy {
    pub(super) profile: String,
    broker: NetworkPolicy,
    host: NetworkPolicy,
    /// Otherwise only the host's deny list counts.
    host_restricts: bool,
}

/// A refusal, and whose it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blocked {
    ByProfile(Refusal),
    ByHost(Refusal),
}

impl Policy {
    pub fn new(profile: &str, rules: &NetworkRules, local: &LocalPolicy) -> Result<Self, Failure> {
        let texts = |patterns: &[OriginPattern]| patterns.iter().map(ToString::to_string).collect();
        let host = NetworkRules {
            public: local.network == Some(Network::Public),
            origins: texts(&local.origins),
            deny_origins: texts(&local.deny_origins),
        };
        Ok(Self {
            profile: profile.to_owned(),
            broker: NetworkPolicy::new(rules)?,
            host: NetworkPolicy::new(&host)?,
            host_restricts: local.network.is_some() || !local.origins.is_empty(),
        })
    }

    /// Without addresses, decides all that can be decided before the name is resolved.
    pub fn check(&self, origin: &Origin, addresses: &[IpAddr]) -> Result<(), Blocked> {
        let refusals = |policy: &NetworkPolicy| {
            let by_address = addresses
                .iter()
                .map(|address| policy.check_address(origin, *address));
            std::iter::once(policy.check_origin(origin))
                .chain(by_address)
                .filter_map(Result::err)
                .collect::<Vec<_>>()
        };
        if let Some(refusal) = refusals(&self.broker).first() {
            return Err(Blocked::ByProfile(*refusal));
        }
        let binding = refusals(&self.host)
            .into_iter()
            .find(|refusal| self.host_restricts || *refusal == Refusal::Denied);
        binding.map_or(Ok(()), |refusal| Err(Blocked::ByHost(refusal)))
    }

    /// The error for a refused navigation, with what would allow it.
    pub fn explain(&self, blocked: Blocked, origin: &Origin) -> Failure {
        let remedy = match blocked {
            Blocked::ByProfile(refusal) => return refusal.explain(origin, &self.profile),
            Blocked::ByHost(Refusal::Denied) => "take it off `deny_origins`".to_owned(),
            Blocked::ByHost(Refusal::Private(address)) => {
                format!("list its address {address} in `origins`")
            }
            Blocked::ByHost(Refusal::NotListed | Refusal::Port) => {
                format!("add \"{origin}\" to `origins`")
            }
        };
        let message = format!(
            "The host's own policy does not let the browser reach {origin}. To allow it, {remedy} under [host.policy] \
             on the host."
        );
        Failure::new(Reason::Denied, message).with("origin", origin)
    }
}

impl Blocked {
    pub fn reason(self) -> String {
        match self {
            Self::ByProfile(refusal) => refusal.to_string(),
            Self::ByHost(_) => "the host's own policy does not allow it".to_owned(),
        }
    }
}
