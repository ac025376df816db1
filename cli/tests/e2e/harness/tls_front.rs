//! A proxy that speaks TLS for a server on loopback.

use std::net::SocketAddr;
use std::sync::Arc;

use testkit::TestCa;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{RootCertStore, ServerConfig};

/// It runs until the test ends. If it is `mutual`, clients need a certificate from the same CA.
pub async fn tls_front(authority: &TestCa, mutual: bool, behind: String) -> SocketAddr {
    let der = |pem: &str| CertificateDer::from_pem_slice(pem.as_bytes()).unwrap();
    let (crypto, mut roots) = (
        countersign_proto::credentials::crypto(),
        RootCertStore::empty(),
    );
    roots.add(der(&authority.pem())).unwrap();
    let clients = match mutual {
        true => WebPkiClientVerifier::builder_with_provider(roots.into(), crypto.clone())
            .build()
            .unwrap(),
        false => WebPkiClientVerifier::no_client_auth(),
    };

    let (certificate, key) = authority.issue("127.0.0.1");
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap();
    let config = ServerConfig::builder_with_provider(crypto).with_safe_default_protocol_versions();
    let config = config.unwrap().with_client_cert_verifier(clients);
    let config = config.with_single_cert(vec![der(&certificate)], key);
    let acceptor = TlsAcceptor::from(Arc::new(config.unwrap()));

    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let (accepting, behind) = (acceptor.accept(stream), behind.clone());
            tokio::spawn(async move {
                let (mut outer, mut inner) = (accepting.await?, TcpStream::connect(behind).await?);
                tokio::io::copy_bidirectional(&mut outer, &mut inner).await
            });
        }
    });
    address
}
