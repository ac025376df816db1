//! The broker's side of TLS: what it presents, whom it trusts, and how the operator replaces both
//! while it runs.

mod listener;
mod names;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use countersign_proto::Failure;
use countersign_proto::credentials::{Credentials, crypto};
use countersign_proto::identity::Role;
use parking_lot::RwLock;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};

pub use self::listener::{Presented, accept};
pub use self::names::own_address;
use crate::authority::{Issuer, ServerIdentity};
use crate::{Authority, BrokerConfig};

/// How often the files are read again.
const RELOAD: Duration = Duration::from_secs(1);

pub struct Tls {
    current: RwLock<(ServerIdentity, Arc<ServerConfig>)>,
    source: Source,
}

enum Source {
    Operator(PathBuf),
    /// The state folder with the broker's own CA, and the broker's names.
    Own(PathBuf, Vec<String>),
}

impl Tls {
    /// Takes the operator's certificates, or else makes one from the CA in `folder` for a broker at
    /// `address`.
    pub fn open(
        config: &BrokerConfig,
        folder: &Path,
        address: SocketAddr,
    ) -> Result<(Self, Option<Issuer>), Failure> {
        let (identity, issuer, source) = match &config.identity {
            Some(operators) => (load(operators)?, None, Source::Operator(operators.clone())),
            None => {
                let authority = Authority::open(folder)?;
                let (names, addresses) = names::of(config, address);
                let identity = authority.server_identity(names.clone())?;
                let issuer = Issuer {
                    folder: folder.to_owned(),
                    lifetime: config.certificate_lifetime,
                    addresses,
                };
                (
                    identity,
                    Some(issuer),
                    Source::Own(folder.to_owned(), names),
                )
            }
        };

        let settings = settings(&identity)?;
        let current = (identity, settings).into();
        Ok((Self { current, source }, issuer))
    }

    pub fn identity(&self) -> ServerIdentity {
        self.current.read().0.clone()
    }

    pub fn reload(&self) -> Result<(), Failure> {
        let current = self.identity();
        let next = match &self.source {
            Source::Operator(folder) => load(folder)?,
            Source::Own(folder, names) => match Authority::read(folder)? {
                authority if authority.trusted().as_bytes() == current.authority => return Ok(()),
                authority => authority.server_identity(names.clone())?,
            },
        };

        if next.principal != current.principal {
            let uri = next.principal.uri();
            let why = format!("The new one is for {uri}. That takes a restart.");
            return Err(Failure::invalid(why));
        }
        if next != current {
            let settings = settings(&next)?;
            let until = humantime::format_rfc3339_seconds(next.expires);
            *self.current.write() = (next, settings);
            tracing::info!(%until, "reloaded the certificates");
        }
        Ok(())
    }
}

/// Follows the operator's files or the broker's own CA, for new connections. Files that do not fit together change
/// nothing, since they may be half-way through being replaced.
pub async fn keep_reloading(tls: Arc<Tls>) {
    let mut complaint = None;
    loop {
        tokio::time::sleep(RELOAD).await;
        let problem = tls.reload().err();
        if let Some(failure) = problem.as_ref().filter(|_| problem != complaint) {
            tracing::warn!("The broker keeps the certificate that it has. {failure}");
        }
        complaint = problem;
    }
}

fn load(folder: &Path) -> Result<ServerIdentity, Failure> {
    let held = Credentials::load(folder)?;
    let principal = held.principal().clone();
    if principal.role != Role::Broker {
        let folder = folder.display();
        let why =
            format!("The identity in {folder} is {principal}. The broker needs the role `broker`.");
        return Err(Failure::invalid(why));
    }
    let [chain, key, authority] =
        [held.certificate_pem(), held.key_pem(), held.authority_pem()].map(Vec::from);
    Ok(ServerIdentity {
        principal,
        chain,
        key,
        authority,
        expires: held.expires(),
    })
}

fn settings(identity: &ServerIdentity) -> Result<Arc<ServerConfig>, Failure> {
    let build = || -> Result<ServerConfig, Box<dyn std::error::Error>> {
        let provider = crypto();
        let mut roots = RootCertStore::empty();
        for root in CertificateDer::pem_slice_iter(&identity.authority) {
            roots.add(root?)?;
        }
        // A certificate that is offered must still verify. Without one, `api::auth` admits only
        // enrolment.
        let peers =
            WebPkiClientVerifier::builder_with_provider(roots.into(), Arc::clone(&provider));
        let chain = CertificateDer::pem_slice_iter(&identity.chain).collect::<Result<_, _>>()?;
        let mut settings = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(peers.allow_unauthenticated().build()?)
            .with_single_cert(chain, PrivateKeyDer::from_pem_slice(&identity.key)?)?;
        settings.alpn_protocols = vec![b"h2".to_vec()];
        Ok(settings)
    };
    build().map(Arc::new).map_err(|error| {
        Failure::invalid(format!(
            "The broker's cert.pem, key.pem and ca.pem are unusable together: {error}."
        ))
    })
}
