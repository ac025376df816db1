//! Who a peer is: the URI SAN `spiffe://<trust domain>/<tenant>/<role>/<name>` of its certificate,
//! and nothing else.

use std::fmt;
use std::str::FromStr;
use std::time::SystemTime;

use x509_parser::prelude::{FromDer, GeneralName, X509Certificate};

use crate::text::quoted;
use crate::{Failure, Reason};

pub const DEFAULT_TENANT: &str = "default";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Agent,
    Approver,
    Host,
    Admin,
    Broker,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Principal {
    pub trust_domain: String,
    pub tenant: String,
    pub role: Role,
    pub name: String,
}

impl Role {
    pub const ALL: [Self; 5] = [
        Self::Agent,
        Self::Approver,
        Self::Host,
        Self::Admin,
        Self::Broker,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Agent => "agent",
            Self::Approver => "approver",
            Self::Host => "host",
            Self::Admin => "admin",
            Self::Broker => "broker",
        }
    }
}

impl Principal {
    pub fn new(trust_domain: &str, tenant: &str, role: Role, name: &str) -> Result<Self, Failure> {
        check_name("trust domain", trust_domain)?;
        check_name("tenant", tenant)?;
        check_name("identity", name)?;

        Ok(Self {
            trust_domain: trust_domain.to_owned(),
            tenant: tenant.to_owned(),
            role,
            name: name.to_owned(),
        })
    }

    pub fn uri(&self) -> String {
        format!(
            "spiffe://{}/{}/{}/{}",
            self.trust_domain, self.tenant, self.role, self.name
        )
    }

    /// The identity in a DER certificate, and when it expires. The caller must have verified the
    /// certificate.
    pub fn from_certificate(der: &[u8]) -> Result<(Self, SystemTime), Failure> {
        let refuse = |why: &str| {
            let form = "spiffe://<trust domain>/<tenant>/<role>/<name>";
            let message = format!("The certificate {why}. It needs one URI SAN, {form}.");
            Failure::new(Reason::Unauthenticated, message)
        };
        let (_, certificate) =
            X509Certificate::from_der(der).map_err(|_| refuse("cannot be read"))?;
        let names = certificate.subject_alternative_name().ok().flatten();
        let mut uris = names
            .iter()
            .flat_map(|names| &names.value.general_names)
            .filter_map(|name| match name {
                GeneralName::URI(uri) => Some(*uri),
                _ => None,
            });
        let (Some(uri), None) = (uris.next(), uris.next()) else {
            return Err(refuse("names no identity, or more than one"));
        };

        let unknown = |_| refuse(&format!("names {}, which is no identity", quoted(uri)));
        let expires = certificate.validity().not_after.to_datetime().into();
        Ok((uri.parse().map_err(unknown)?, expires))
    }
}

/// Refuses a name that could not be a segment of a SPIFFE id, a key of the ledger or a file name.
pub fn check_name(what: &str, name: &str) -> Result<(), Failure> {
    let plain = name
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    if plain && (1..=64).contains(&name.len()) && !name.starts_with('.') {
        return Ok(());
    }
    Err(Failure::invalid(format!(
        "{} is not a valid {what} name. Use 1 to 64 letters, digits, dots, hyphens and underscores, with no dot first.",
        quoted(name)
    )))
}

impl FromStr for Role {
    type Err = Failure;

    fn from_str(text: &str) -> Result<Self, Failure> {
        let role = Self::ALL.into_iter().find(|role| role.as_str() == text);
        role.ok_or_else(|| {
            let text = quoted(text);
            let why = format!("{text} is not a role. Use agent, approver, host or admin.");
            Failure::invalid(why)
        })
    }
}

impl FromStr for Principal {
    type Err = Failure;

    fn from_str(uri: &str) -> Result<Self, Failure> {
        let path = uri.strip_prefix("spiffe://").unwrap_or_default();
        let [trust_domain, tenant, role, name] = path.split('/').collect::<Vec<_>>()[..] else {
            let why = format!("{} is not a Countersign identity.", quoted(uri));
            return Err(Failure::invalid(why));
        };
        Self::new(trust_domain, tenant, role.parse()?, name)
    }
}

impl fmt::Display for Role {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.as_str())
    }
}

/// `role/name`, which is unique within a tenant.
impl fmt::Display for Principal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.role, self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn certificate(uris: &[&str]) -> Vec<u8> {
        let mut params = rcgen::CertificateParams::default();
        params.subject_alt_names = uris
            .iter()
            .map(|uri| rcgen::SanType::URI((*uri).try_into().unwrap()))
            .collect();
        params
            .self_signed(&rcgen::KeyPair::generate().unwrap())
            .unwrap()
            .der()
            .to_vec()
    }

    #[test]
    fn the_one_uri_is_the_identity() {
        let (principal, _) =
            Principal::from_certificate(&certificate(&["spiffe://corp/acme/agent/bot"])).unwrap();
        assert_eq!(
            principal,
            Principal::new("corp", "acme", Role::Agent, "bot").unwrap()
        );
    }

    #[test]
    fn an_ambiguous_or_malformed_identity_is_refused() {
        let cases: [&[&str]; 6] = [
            &[],
            &[
                "spiffe://corp/acme/agent/a",
                "spiffe://corp/acme/approver/a",
            ],
            &["spiffe://corp/acme/root/a"],
            &["spiffe://corp/acme/agent/a/b"],
            &["spiffe://corp/../agent/a"],
            &["https://corp/acme/agent/a"],
        ];
        for uris in cases {
            let failure = Principal::from_certificate(&certificate(uris)).unwrap_err();
            assert_eq!(failure.reason(), Reason::Unauthenticated, "{uris:?}");
        }
    }
}
