//! The cryptography of TLS, and trust in a CA that is known only by its hash.

use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, DigitallySignedStruct, RootCertStore, SignatureScheme};

use crate::digest::sha256_hex;

/// The cryptography behind every TLS connection.
#[allow(
    deprecated,
    reason = "it has no post-quantum key exchange, but is the provider that tonic uses here"
)]
pub fn crypto() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

/// Makes [`crypto`] the process's provider, which HTTP clients take. One that is already installed
/// will do.
pub fn install_crypto() {
    let _ = Arc::unwrap_or_clone(crypto()).install_default();
}

/// Finds the CA in the server's chain by its hash, and then verifies the chain as usual with that
/// as the only root.
#[derive(Debug)]
pub(super) struct Pinned {
    pub sha256: String,
    pub provider: Arc<CryptoProvider>,
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let root = chain.iter().find(|der| sha256_hex(der) == self.sha256);
        let mut roots = RootCertStore::empty();
        roots.add(root.ok_or(CertificateError::UnknownIssuer)?.clone())?;

        let provider = Arc::clone(&self.provider);
        let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), provider).build();
        let verifier = verifier.map_err(|_| CertificateError::UnknownIssuer)?;
        verifier.verify_server_cert(leaf, &[], name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let algorithms = &self.provider.signature_verification_algorithms;
        verify_tls12_signature(message, leaf, signature, algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let algorithms = &self.provider.signature_verification_algorithms;
        verify_tls13_signature(message, leaf, signature, algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        let algorithms = &self.provider.signature_verification_algorithms;
        algorithms.supported_schemes()
    }
}
