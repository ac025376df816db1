//! A join token as text, and its exchange for an identity with a broker that is known only by the
//! token.

use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use prost::Message;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tonic::transport::Channel;

use super::credentials::{ADDRESS_FILE, Credentials, tls_endpoint};
use super::files::{check_writable, write_private};
use super::renewal::{FIRST_AUTHORITY_FILE, certificate_request, unusable_key};
use super::tls::{Pinned, crypto};
use crate::digest::sha256_hex;
use crate::failure::from_transport;
use crate::identity::Role;
use crate::v1::enrollment_service_client::EnrollmentServiceClient;
use crate::v1::{EnrollRequest, JoinToken};
use crate::{Failure, Reason};

const PREFIX: &str = "csj1_";
/// The most addresses in a token.
pub const MOST_ADDRESSES: usize = 6;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const ENROLL_TIMEOUT: Duration = Duration::from_secs(30);

impl JoinToken {
    /// The form that a person copies. It holds the secret.
    pub fn to_text(&self) -> String {
        format!("{PREFIX}{}", URL_SAFE_NO_PAD.encode(self.encode_to_vec()))
    }

    /// Whether the first certificate in `pem` is the CA that the token names.
    pub fn pins(&self, pem: &[u8]) -> bool {
        CertificateDer::from_pem_slice(pem)
            .is_ok_and(|der| sha256_hex(&der) == hex::encode(&self.authority_sha256))
    }

    /// Makes a key, spends the token on a certificate for it, and writes the identity to `folder`
    /// in place of any that is there. `name` is what a host would like to be called.
    pub async fn enroll(&self, name: &str, folder: &Path) -> Result<Credentials, Failure> {
        check_writable(folder)?;
        let key = rcgen::KeyPair::generate().map_err(unusable_key)?;
        let certificate_request = certificate_request(&key)?;
        let request = EnrollRequest {
            secret: self.secret.clone(),
            certificate_request,
            name: name.to_owned(),
        };

        let (address, channel) = self.find_broker().await?;
        let mut client = EnrollmentServiceClient::new(channel);
        let answer = tokio::time::timeout(ENROLL_TIMEOUT, client.enroll(request)).await;
        let why = "The broker did not answer, and may have spent the token.";
        let late = |_| Failure::new(Reason::Timeout, why);
        let issued = answer.map_err(late)??.into_inner();

        // The certificate goes last, so that an interrupted write leaves no identity rather than a
        // mismatched one.
        let _ = std::fs::remove_file(folder.join("cert.pem"));
        let _ = std::fs::remove_file(folder.join(FIRST_AUTHORITY_FILE));
        let files = [
            ("ca.pem", issued.authority),
            ("key.pem", key.serialize_pem()),
            (ADDRESS_FILE, format!("{address}\n")),
            ("cert.pem", issued.certificate),
        ];
        files.iter().try_for_each(|(file, content)| {
            write_private(&folder.join(file), content.as_bytes())
        })?;
        Credentials::load(folder)
    }

    /// The first entry at one of whose addresses the holder of the pinned CA answers. No other
    /// server hears the secret.
    async fn find_broker(&self) -> Result<(&str, Channel), Failure> {
        let pinned = Arc::new(Pinned {
            sha256: hex::encode(&self.authority_sha256),
            provider: crypto(),
        });
        let (mut reason, mut tried) = (Reason::BrokerUnavailable, Vec::new());
        let entries = self.addresses.iter();
        let each = entries.flat_map(|all| all.split(',').map(move |address| (all, address)));

        for (replicas, address) in each {
            let (endpoint, tls) = tls_endpoint(address)?;
            let endpoint = endpoint.connect_timeout(CONNECT_TIMEOUT);
            let connected = match endpoint.tls_config_with_verifier(tls, pinned.clone()) {
                Ok(endpoint) => endpoint.connect().await,
                Err(error) => Err(error),
            };
            let error = match connected {
                Ok(channel) => return Ok((replicas, channel)),
                Err(error) => error,
            };
            if from_transport(&error).reason() == Reason::Unauthenticated {
                reason = Reason::Unauthenticated;
            }
            let outermost: &dyn std::error::Error = &error;
            let causes = std::iter::successors(Some(outermost), |cause| cause.source());
            let said = causes.last().map(ToString::to_string).unwrap_or_default();
            tried.push(match said.contains("UnknownIssuer") {
                true => format!("{address} (its CA is not the one in the token)"),
                false => format!("{address} ({said})"),
            });
        }
        let why = format!(
            "Cannot reach the broker that made the token, so it is not spent. Tried {}. Give the broker's address with \
             --broker; it must listen there, and have that name under `names` in [broker].",
            tried.join(", ")
        );
        Err(Failure::new(reason, why))
    }
}

impl FromStr for JoinToken {
    type Err = Failure;

    /// Mail and terminals break long lines, so white space does not count. The error never quotes
    /// the text.
    fn from_str(text: &str) -> Result<Self, Failure> {
        let text = String::from_iter(text.trim_start_matches('\u{feff}').split_whitespace());
        let body = text.strip_prefix(PREFIX);
        let bytes = body.and_then(|body| URL_SAFE_NO_PAD.decode(body).ok());
        let whole = |token: &Self| {
            (token.secret.len(), token.authority_sha256.len()) == (32, 32)
                && (1..=MOST_ADDRESSES).contains(&token.addresses.len())
                && token.role.parse::<Role>().is_ok()
                && !token.tenant.is_empty()
        };
        bytes.and_then(|bytes| Self::decode(bytes.as_slice()).ok()).filter(whole).ok_or_else(|| {
            let why =
                format!("That is not a whole join token. Copy all that `countersign pair` printed from {PREFIX} on.");
            Failure::invalid(why)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_survives_line_breaks_and_no_part_of_one_passes_for_it() {
        let token = JoinToken {
            secret: vec![1; 32].into(),
            authority_sha256: vec![2; 32].into(),
            addresses: vec!["broker.example:7443".into()],
            role: "host".into(),
            name: "a".into(),
            tenant: "default".into(),
        };
        let text = token.to_text();
        assert_eq!(
            format!(" {}\r\n{}\n", &text[..40], &text[40..]).parse(),
            Ok(token)
        );
        assert!((0..text.len()).all(|end| text[..end].parse::<JoinToken>().is_err()));
    }
}
