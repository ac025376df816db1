//! A certificate authority apart from the broker's, as an operator might run.

use std::path::Path;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, SanType};

pub struct TestCa(CertifiedIssuer<'static, KeyPair>);

impl TestCa {
    pub fn new(name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// A certificate and its key, as PEM, for a host or a user of this name.
    pub fn issue(&self, name: &str) -> (String, String) {
        let mut params = CertificateParams::new([name.to_owned()]).unwrap();
        params.distinguished_name.push(DnType::CommonName, name);
        self.sign(&params)
    }

    /// A certificate and its key, as PEM, for a SPIFFE id. It also serves at 127.0.0.1.
    pub fn issue_identity(&self, spiffe_id: &str) -> (String, String) {
        let mut params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
        let uri = SanType::URI(spiffe_id.try_into().unwrap());
        params.subject_alt_names.push(uri);
        self.sign(&params)
    }

    /// Writes an identity as the product reads it.
    pub fn write_identity(&self, spiffe_id: &str, folder: &Path) {
        let (certificate, key) = self.issue_identity(spiffe_id);
        let files = [
            ("cert.pem", certificate),
            ("key.pem", key),
            ("ca.pem", self.pem()),
        ];

        std::fs::create_dir_all(folder).unwrap();
        for (name, pem) in files {
            std::fs::write(folder.join(name), pem).unwrap();
        }
    }

    fn sign(&self, params: &CertificateParams) -> (String, String) {
        let key = KeyPair::generate().unwrap();
        let certificate = params.signed_by(&key, &self.0).unwrap();
        (certificate.pem(), key.serialize_pem())
    }
}
