//! Presents client certificates. Chromium has no way to be told which one goes to which origin, so
//! for those origins the proxy ends the browser's TLS and opens its own to the site.
//!
//! The key thus never enters the browser. The browser trusts the proxy by a CA that is made for its
//! session, and whose key stays in the host's memory. The proxy checks the site's certificate before
//! the browser's handshake ends, and passes bytes on without reading them.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use countersign_proto::Failure;
use countersign_proto::credentials::crypto;
use countersign_proto::origin::{Origin, OriginPattern};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::{PrivatePkcs8KeyDer, ServerName};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::io::AsyncWriteExt;
use tokio::task::spawn_blocking;
use tokio_rustls::{LazyConfigAcceptor, TlsConnector};
use url::Host;

use super::network::Stream;
use crate::secrets::PermittedSecrets;

pub(crate) struct ClientTls {
    secrets: Arc<PermittedSecrets>,
    /// Those that had a certificate when the session began.
    origins: Vec<OriginPattern>,
    roots: Arc<RootCertStore>,
    authority: CertifiedIssuer<'static, KeyPair>,
}

impl ClientTls {
    /// `None` if the session may use no client certificate. It reads files.
    pub(crate) fn prepare(
        secrets: Arc<PermittedSecrets>,
        ca_certificates: &[Bytes],
    ) -> Result<Option<Self>, Failure> {
        let origins = secrets.origins_with_certificate();
        if origins.is_empty() {
            return Ok(None);
        }

        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        roots.add_parsable_certificates(ca_certificates.iter().map(|der| der[..].into()));

        let mut params = CertificateParams::default();
        (params.distinguished_name).push(DnType::CommonName, "Countersign session");
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        let authority = KeyPair::generate()
            .and_then(|key| CertifiedIssuer::self_signed(params, key))
            .map_err(|error| {
                Failure::internal(format!("Cannot make the session's CA: {error}."))
            })?;
        Ok(Some(Self {
            secrets,
            origins,
            roots: roots.into(),
            authority,
        }))
    }

    /// The CA that the browser must trust.
    pub(crate) fn authority(&self) -> Bytes {
        self.authority.der().to_vec().into()
    }

    pub(super) async fn certificate_for(&self, origin: &Origin) -> Option<CertifiedKey> {
        self.origins.iter().find(|it| it.matches(origin))?;
        let (secrets, origin) = (self.secrets.clone(), origin.clone());
        let found = spawn_blocking(move || secrets.certificate_for(&origin)).await;
        found.ok()?
    }

    /// Carries one connection until the site ends it. An error is of the site's side.
    pub(super) async fn carry(
        &self,
        origin: &Origin,
        certificate: CertifiedKey,
        browser: impl Stream,
        site: impl Stream,
    ) -> io::Result<()> {
        let Ok(greeted) = LazyConfigAcceptor::new(Default::default(), browser).await else {
            return Ok(());
        };
        let name = match &origin.host {
            Host::Ipv6(address) => address.to_string(),
            host => host.to_string(),
        };

        // Both sides must come to the same protocol, since nothing translates between them.
        let mut config = self.client_config(certificate).map_err(io::Error::other)?;
        let offered = greeted.client_hello().alpn().into_iter().flatten();
        config.alpn_protocols = offered.map(<[u8]>::to_vec).collect();
        let server_name = ServerName::try_from(name.clone()).map_err(io::Error::other)?;
        let connector = TlsConnector::from(Arc::new(config));
        let site = connector.connect(server_name, site).await?;

        let mut config = self.server_config(name).map_err(io::Error::other)?;
        config.alpn_protocols = Vec::from_iter(site.get_ref().1.alpn_protocol().map(Vec::from));
        match greeted.into_stream(config.into()).await {
            Ok(browser) => splice(browser, site).await,
            Err(_) => Ok(()),
        }
    }

    fn client_config(&self, certificate: CertifiedKey) -> Result<ClientConfig, rustls::Error> {
        Ok(ClientConfig::builder_with_provider(crypto())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(self.roots.clone())
            .with_client_cert_resolver(Arc::new(SingleCertAndKey::from(certificate))))
    }

    fn server_config(
        &self,
        name: String,
    ) -> Result<ServerConfig, Box<dyn std::error::Error + Send + Sync>> {
        let key = KeyPair::generate()?;
        let certificate = CertificateParams::new([name])?.signed_by(&key, &self.authority)?;
        let key = PrivatePkcs8KeyDer::from(key.serialize_der());

        let mut config = ServerConfig::builder_with_provider(crypto())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![certificate.der().clone()], key.into())?;
        config.send_tls13_tickets = 0;
        Ok(config)
    }
}

/// A site may answer and close before it has read everything, so only its end ends this.
async fn splice(browser: impl Stream, site: impl Stream) -> io::Result<()> {
    let (mut from_browser, mut to_browser) = tokio::io::split(browser);
    let (mut from_site, mut to_site) = tokio::io::split(site);
    let sending = async {
        let _ = tokio::io::copy(&mut from_browser, &mut to_site).await;
        let _ = to_site.shutdown().await;
        std::future::pending().await
    };
    let received = tokio::select! {
        received = tokio::io::copy(&mut from_site, &mut to_browser) => received,
        never = sending => never,
    };

    // The browser learns of the end as the site gave it: with `close_notify`, or without.
    let _ = match received {
        Ok(_) => to_browser.shutdown().await,
        Err(_) => to_browser.flush().await,
    };
    received.map(drop)
}
