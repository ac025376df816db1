//! Compares what an identity trusts with what its broker says that it should.

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use x509_parser::prelude::{FromDer, X509Certificate};

use super::credentials::Credentials;
use crate::digest::sha256_hex;

/// The SHA-256 of each certificate in `pem`, so that line endings and comments do not count.
pub fn fingerprints(pem: &[u8]) -> Vec<String> {
    let certificates = CertificateDer::pem_slice_iter(pem).flatten();
    certificates.map(|der| sha256_hex(&der)).collect()
}

/// The fingerprint of the CA in its `ca.pem` that its certificate is from.
pub fn issuer(held: &Credentials) -> Option<String> {
    let leaf = CertificateDer::from_pem_slice(held.certificate_pem()).ok()?;
    let (_, leaf) = X509Certificate::from_der(&leaf).ok()?;
    let has_issued = |der: &CertificateDer<'_>| {
        X509Certificate::from_der(der).is_ok_and(|(_, it)| it.subject() == leaf.issuer())
    };

    let mut authorities = CertificateDer::pem_slice_iter(held.authority_pem()).flatten();
    authorities.find(has_issued).map(|der| sha256_hex(&der))
}

/// Whether it trusts exactly the CAs in `trusted`, and has its certificate from the last of them.
pub fn is_current(held: &Credentials, trusted: &str) -> bool {
    let trusted = fingerprints(trusted.as_bytes());
    fingerprints(held.authority_pem()) == trusted && issuer(held).as_ref() == trusted.last()
}

/// Whether some certificate is in both.
pub fn share_authority(one: &[u8], other: &[u8]) -> bool {
    let others = fingerprints(other);
    fingerprints(one).iter().any(|it| others.contains(it))
}
