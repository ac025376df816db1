//! The broker's own certificate authority.

use std::path::Path;
use std::time::{Duration, SystemTime};

use countersign_proto::Failure;
use countersign_proto::certificate::serial_number;
use countersign_proto::credentials::{ADDRESS_FILE, Credentials};
use countersign_proto::files::{create_private, write_private};
use countersign_proto::identity::{DEFAULT_TENANT, Principal, Role};
use countersign_proto::ids::random_token;
use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, IsCa, KeyPair, KeyUsagePurpose,
    PublicKeyData, SanType,
};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

const TRUST_DOMAIN: &str = "countersign";
const CERTIFICATE_START: &str = "-----BEGIN CERTIFICATE-----";
const DAY: Duration = Duration::from_hours(24);
const AUTHORITY_DAYS: u32 = 3650;
const FILE: &str = "authority.pem";
const IDENTITY_DAYS: u32 = 365;

pub struct Authority {
    issuer: rcgen::Issuer<'static, KeyPair>,
    certificate: String,
}

/// What the broker presents to its peers, and whom it trusts, in PEM.
#[derive(Clone, PartialEq)]
pub struct ServerIdentity {
    pub principal: Principal,
    pub chain: Vec<u8>,
    pub key: Vec<u8>,
    pub authority: Vec<u8>,
    pub expires: SystemTime,
}

/// What a broker with its own CA needs to let others join.
pub struct Issuer {
    pub authority: Authority,
    pub lifetime: Duration,
    /// Where others may reach the broker, best first.
    pub addresses: Vec<String>,
}

impl Authority {
    pub fn exists(state_dir: &Path) -> bool {
        state_dir.join(FILE).exists()
    }

    /// Opens the CA in the broker's state folder, and makes it on first use.
    pub fn open(state_dir: &Path) -> Result<Self, Failure> {
        let path = state_dir.join(FILE);
        if !path.exists() {
            create(&path)?;
        }
        let damaged = |why: &dyn std::fmt::Display| {
            let path = path.display();
            let message = format!("Cannot read the CA in {path}: {why}. Restore that file.");
            Failure::internal(message)
        };
        let text = std::fs::read_to_string(&path).map_err(|error| damaged(&error))?;
        let (key, certificate) = text.split_at(text.find(CERTIFICATE_START).unwrap_or_default());
        let key = KeyPair::from_pem(key).map_err(|error| damaged(&error))?;
        let issuer =
            rcgen::Issuer::from_ca_cert_pem(certificate, key).map_err(|error| damaged(&error))?;
        Ok(Self {
            issuer,
            certificate: certificate.to_owned(),
        })
    }

    /// Writes a new identity, good for a year, to `folder`.
    pub fn issue(
        &self,
        tenant: &str,
        role: Role,
        name: &str,
        folder: &Path,
    ) -> Result<(), Failure> {
        let expires = SystemTime::now() + DAY * IDENTITY_DAYS;
        self.issue_until(tenant, role, name, folder, expires)
    }

    pub fn issue_until(
        &self,
        tenant: &str,
        role: Role,
        name: &str,
        folder: &Path,
        expires: SystemTime,
    ) -> Result<(), Failure> {
        if role == Role::Broker {
            let why = "Only the broker has that role. Use agent, approver, host or admin.";
            return Err(Failure::invalid(why));
        }

        let principal = Principal::new(TRUST_DOMAIN, tenant, role, name)?;
        let key = KeyPair::generate().map_err(unmade)?;
        let certificate = self.certify(&principal, &key, SystemTime::now(), expires)?;

        // The certificate goes last, so that `ensure` takes an interrupted write for a missing
        // identity.
        let _ = std::fs::remove_file(folder.join("cert.pem"));
        // An identity that was here may have joined another broker.
        let _ = std::fs::remove_file(folder.join(ADDRESS_FILE));
        let write = |file: &str, pem: &str| write_private(&folder.join(file), pem.as_bytes());
        write("ca.pem", &self.certificate)?;
        write("key.pem", &key.serialize_pem())?;
        write("cert.pem", &certificate)
    }

    /// Issues the identity unless `folder` already holds it, from this CA and far from expiry.
    pub fn ensure(
        &self,
        tenant: &str,
        role: Role,
        name: &str,
        folder: &Path,
    ) -> Result<(), Failure> {
        let wanted = Principal::new(TRUST_DOMAIN, tenant, role, name)?;
        if let Ok(held) = Credentials::load(folder)
            && self.has_issued(&held)
            && *held.principal() == wanted
            && !held.certified().is_due(SystemTime::now())
        {
            return Ok(());
        }
        self.issue(tenant, role, name, folder)
    }

    pub fn has_issued(&self, identity: &Credentials) -> bool {
        identity.authority_pem() == self.certificate.as_bytes()
    }

    /// A certificate for the given host names and addresses. Its key never leaves memory.
    pub(crate) fn server_identity(&self, names: Vec<String>) -> Result<ServerIdentity, Failure> {
        let principal = Principal::new(TRUST_DOMAIN, DEFAULT_TENANT, Role::Broker, "broker")?;
        let (key, now) = (KeyPair::generate().map_err(unmade)?, SystemTime::now());
        let expires = now + DAY * AUTHORITY_DAYS;
        let leaf = self.sign(&principal, &key, names, now..expires);
        // With the CA, in which the holder of a join token looks for the hash that it pins.
        let chain = leaf.map_err(unmade)? + &self.certificate;
        let [chain, key, authority] =
            [chain, key.serialize_pem(), self.certificate.clone()].map(Vec::from);
        Ok(ServerIdentity {
            principal,
            chain,
            key,
            authority,
            expires,
        })
    }

    /// A client's certificate, for a key that it keeps.
    pub(crate) fn certify(
        &self,
        who: &Principal,
        key: &impl PublicKeyData,
        issued: SystemTime,
        expires: SystemTime,
    ) -> Result<String, Failure> {
        self.sign(who, key, Vec::new(), issued..expires)
            .map_err(unmade)
    }

    /// In PEM.
    pub(crate) fn certificate(&self) -> &str {
        &self.certificate
    }

    pub(crate) fn sha256(&self) -> Result<Vec<u8>, Failure> {
        let der = CertificateDer::from_pem_slice(self.certificate.as_bytes());
        let der = der.map_err(|error| {
            Failure::internal(format!("Cannot read the CA's certificate: {error}."))
        })?;
        let digest = ring::digest::digest(&ring::digest::SHA256, &der);
        Ok(digest.as_ref().to_vec())
    }

    fn sign(
        &self,
        who: &Principal,
        key: &impl PublicKeyData,
        names: Vec<String>,
        life: std::ops::Range<SystemTime>,
    ) -> Result<String, rcgen::Error> {
        let mut params = parameters(&who.name, names, life.end)?;
        params.serial_number = Some(serial_number(life.start).into());
        let uri = SanType::URI(who.uri().try_into()?);
        params.subject_alt_names.push(uri);
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        // No client's certificate can pose as the broker's, with which replicas also call each
        // other.
        params.extended_key_usages = match who.role {
            Role::Broker => vec![ServerAuth, ClientAuth],
            Role::Agent | Role::Approver | Role::Host | Role::Admin => vec![ClientAuth],
        };
        Ok(params.signed_by(key, &self.issuer)?.pem())
    }
}

/// Key and certificate share one file that is never replaced, so two first starts cannot make two
/// CAs.
fn create(path: &Path) -> Result<(), Failure> {
    let name = format!("Countersign CA {:.8}", random_token());
    let mut params =
        parameters(&name, Vec::new(), SystemTime::now() + DAY * AUTHORITY_DAYS).map_err(unmade)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    let key = KeyPair::generate().map_err(unmade)?;
    let pem = key.serialize_pem() + &params.self_signed(&key).map_err(unmade)?.pem();
    create_private(path, pem.as_bytes())
}

fn parameters(
    name: &str,
    hosts: Vec<String>,
    expires: SystemTime,
) -> Result<CertificateParams, rcgen::Error> {
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    // A day early, for peers whose clocks are behind.
    params.not_before = (SystemTime::now().min(expires) - DAY).into();
    params.not_after = expires.into();
    Ok(params)
}

fn unmade(error: rcgen::Error) -> Failure {
    let why = format!("Cannot make the certificate: {error}. Check `names` under [broker].");
    Failure::invalid(why)
}
