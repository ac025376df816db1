//! An identity on disk (`cert.pem`, `key.pem` and `ca.pem` in one folder), and the mutual TLS
//! connection made with it.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};

use super::dial::{Address, Dialer};
pub use super::tls::{crypto, install_crypto};
use crate::certificate::Certified;
use crate::identity::Principal;
use crate::{Failure, Reason};

/// In an identity that has joined a broker, the file with that broker's address.
pub const ADDRESS_FILE: &str = "address";

#[derive(Clone, PartialEq)]
pub struct Credentials {
    folder: PathBuf,
    certified: Certified,
    certificate: Vec<u8>,
    key: Vec<u8>,
    authority: Vec<u8>,
}

impl Credentials {
    /// Reads an identity, and refuses one that has expired, since a TLS alert would explain that
    /// less well.
    pub fn load(folder: &Path) -> Result<Self, Failure> {
        let refuse = |why: String| {
            let remedy = "`countersign up` makes the local identities, and `countersign pair` or `countersign identity issue` makes others.";
            let message = format!("The identity in {} {why}. {remedy}", folder.display());
            Failure::new(Reason::Unauthenticated, message)
        };
        let read = |name: &str| {
            std::fs::read(folder.join(name))
                .map_err(|e| refuse(format!("has no readable {name}: {e}")))
        };

        let (certificate, key, authority) = (read("cert.pem")?, read("key.pem")?, read("ca.pem")?);
        let der = CertificateDer::from_pem_slice(&certificate)
            .map_err(|error| refuse(format!("has no certificate in cert.pem: {error}")))?;
        let certified = Certified::from_der(&der)?;
        if certified.expires < SystemTime::now() {
            let time = crate::time::timestamp(certified.expires);
            return Err(refuse(format!("has a certificate that expired at {time}")));
        }
        Ok(Self {
            folder: folder.to_owned(),
            certified,
            certificate,
            key,
            authority,
        })
    }

    pub fn principal(&self) -> &Principal {
        &self.certified.principal
    }

    pub fn certified(&self) -> &Certified {
        &self.certified
    }

    pub fn certificate_pem(&self) -> &[u8] {
        &self.certificate
    }

    pub fn key_pem(&self) -> &[u8] {
        &self.key
    }

    pub fn authority_pem(&self) -> &[u8] {
        &self.authority
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn expires(&self) -> SystemTime {
        self.certified.expires
    }

    pub fn tls_authority(&self) -> Certificate {
        Certificate::from_pem(&self.authority)
    }

    /// Connects to a broker at `host:port`, or at one of several such addresses with commas
    /// between. The channel reconnects by itself afterwards.
    pub async fn connect(&self, addresses: &str) -> Result<Channel, Failure> {
        self.endpoint(addresses)?.connect().await
    }

    pub fn endpoint(&self, addresses: &str) -> Result<Dialer, Failure> {
        Dialer::new(addresses, &self.certificate, &self.key, &self.authority)
    }
}

/// The broker at `host:port`, and TLS settings for it that do not yet say whom to trust.
pub fn tls_endpoint(address: &str) -> Result<(Endpoint, ClientTlsConfig), Failure> {
    let Address { uri, host, .. } = address.parse()?;
    let tls = ClientTlsConfig::new()
        .domain_name(host)
        .timeout(Duration::from_secs(10));
    let endpoint = Endpoint::from(uri)
        .connect_timeout(Duration::from_secs(10))
        .tcp_nodelay(true)
        .http2_keep_alive_interval(Duration::from_secs(10))
        .keep_alive_timeout(Duration::from_secs(20));
    Ok((endpoint, tls))
}

impl fmt::Debug for Credentials {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Credentials")
            .field("principal", self.principal())
            .finish_non_exhaustive()
    }
}
