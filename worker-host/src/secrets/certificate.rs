//! A client certificate with its key, as PEM text.

use countersign_proto::credentials::crypto;
use countersign_proto::{Failure, pem};
use rustls::sign::CertifiedKey;

/// Finds the key's own certificate among the others, and puts it first.
///
/// rustls's own check of the pair is not used: it refuses the version 1 certificates that
/// `openssl x509 -req` makes, and that servers accept.
pub(super) fn parse(text: &str) -> Result<CertifiedKey, Failure> {
    let refuse = |why: String| Failure::invalid(format!("The client certificate's file {why}."));
    let mut chain = pem::certificates(text).map_err(refuse)?;
    let key = pem::private_key(text).map_err(refuse)?;

    let unusable = "has a key that is not RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519";
    let key = crypto().key_provider.load_private_key(key);
    let key = key.map_err(|_| refuse(unusable.into()))?;

    let public = key.public_key();
    let own = chain.iter().position(|der| {
        x509_parser::parse_x509_certificate(der)
            .is_ok_and(|(_, it)| Some(it.public_key().raw) == public.as_deref())
    });
    let own = own.ok_or_else(|| refuse("has a key that belongs to another certificate".into()))?;
    chain[..=own].rotate_right(1);
    Ok(CertifiedKey::new(chain, key))
}

#[cfg(test)]
mod tests {
    use testkit::TestCa;

    use super::*;

    #[test]
    fn the_keys_own_certificate_goes_first_and_a_foreign_key_is_refused() {
        let ca = TestCa::new("staff");
        let ((certificate, key), (_, foreign)) = (ca.issue("dana"), ca.issue("erin"));

        let parsed = parse(&[key, ca.pem(), certificate.clone()].concat()).unwrap();
        assert_eq!(parsed.cert[..1], pem::certificates(&certificate).unwrap());

        for (key, expected) in [(&*foreign, "another certificate"), ("", "no private key")] {
            let refusal = parse(&format!("{certificate}{key}")).unwrap_err();
            assert!(refusal.message.contains(expected), "{refusal}");
        }
    }
}
