//! The broker's own certificate authority.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use countersign_proto::Failure;
use countersign_proto::certificate::serial_number;
use countersign_proto::credentials::{ADDRESS_FILE, Credentials};
use countersign_proto::files::{create_private, unwritable, write_private};
use countersign_proto::identity::{DEFAULT_TENANT, Principal, Role};
use countersign_proto::ids::random_token;
use countersign_proto::renewal::FIRST_AUTHORITY_FILE;
use countersign_proto::trust;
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
/// While the CA is rotated, the one that will replace it.
const NEXT_FILE: &str = "next-authority.pem";
const IDENTITY_DAYS: u32 = 365;

pub struct Authority {
    /// Signs the broker's own certificate, since every identity trusts it.
    current: Signer,
    /// If there is one, it signs for everybody else.
    next: Option<Signer>,
}

struct Signer {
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
    /// The state folder.
    pub folder: PathBuf,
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
        Self::read(state_dir)
    }

    /// Never makes a CA, so that one whose file has gone is not replaced under a running broker.
    pub(crate) fn read(state_dir: &Path) -> Result<Self, Failure> {
        // In this order, a rotation that finishes meanwhile shows as one CA twice, and never as the
        // old one alone.
        let path = state_dir.join(NEXT_FILE);
        let next = match Signer::read(&path) {
            Err(_) if !path.exists() => None,
            next => Some(next?),
        };
        let current = Signer::read(&state_dir.join(FILE))?;

        let next = next.filter(|next| next.certificate != current.certificate);
        Ok(Self { current, next })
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
        let _ = std::fs::remove_file(folder.join(FIRST_AUTHORITY_FILE));
        let write = |file: &str, pem: &str| write_private(&folder.join(file), pem.as_bytes());
        write("ca.pem", &self.trusted())?;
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
            && trust::is_current(&held, &self.trusted())
            && *held.principal() == wanted
            && !held.certified().is_due(SystemTime::now())
        {
            return Ok(());
        }
        self.issue(tenant, role, name, folder)
    }

    pub fn has_issued(&self, identity: &Credentials) -> bool {
        let trusted = trust::fingerprints(self.trusted().as_bytes());
        trust::issuer(identity).is_some_and(|issuer| trusted.contains(&issuer))
    }

    /// A certificate for the given host names and addresses. Its key never leaves memory.
    pub(crate) fn server_identity(&self, names: Vec<String>) -> Result<ServerIdentity, Failure> {
        let principal = Principal::new(TRUST_DOMAIN, DEFAULT_TENANT, Role::Broker, "broker")?;
        let (key, now) = (KeyPair::generate().map_err(unmade)?, SystemTime::now());
        let expires = now + DAY * AUTHORITY_DAYS;
        let leaf = self.current.sign(&principal, &key, names, now..expires);
        // With the CA, in which the holder of a join token looks for the hash that it pins.
        let chain = leaf.map_err(unmade)? + &self.current.certificate;
        let [chain, key, authority] = [chain, key.serialize_pem(), self.trusted()].map(Vec::from);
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
        let signer = self.next.as_ref().unwrap_or(&self.current);
        signer
            .sign(who, key, Vec::new(), issued..expires)
            .map_err(unmade)
    }

    /// The certificate of each CA that counts, in PEM, the next one last.
    pub(crate) fn trusted(&self) -> String {
        let signers = std::iter::once(&self.current).chain(&self.next);
        signers.map(|it| it.certificate.as_str()).collect()
    }

    pub(crate) fn sha256(&self) -> Result<Vec<u8>, Failure> {
        self.current.sha256()
    }

    /// In hexadecimal, while a rotation is under way.
    pub(crate) fn next_sha256(&self) -> Result<Option<String>, Failure> {
        let next = self.next.as_ref().map(Signer::sha256).transpose()?;
        Ok(next.map(hex::encode))
    }
}

impl Issuer {
    /// As it is now. Another replica may have rotated it.
    pub fn authority(&self) -> Result<Authority, Failure> {
        Authority::read(&self.folder)
    }

    pub fn begin_rotation(&self) -> Result<(), Failure> {
        create(&self.folder.join(NEXT_FILE))
    }

    /// The old key is gone with this.
    pub fn finish_rotation(&self) -> Result<(), Failure> {
        let (next, current) = (self.folder.join(NEXT_FILE), self.folder.join(FILE));
        std::fs::rename(next, &current)
            .and_then(|()| std::fs::File::open(&self.folder)?.sync_all())
            .map_err(|error| unwritable(&current, &error))
    }
}

impl Signer {
    fn read(path: &Path) -> Result<Self, Failure> {
        let damaged = |why: &dyn std::fmt::Display| {
            let path = path.display();
            let message = format!("Cannot read the CA in {path}: {why}. Restore that file.");
            Failure::internal(message)
        };
        let text = std::fs::read_to_string(path).map_err(|error| damaged(&error))?;
        let (key, certificate) = text.split_at(text.find(CERTIFICATE_START).unwrap_or_default());
        let key = KeyPair::from_pem(key).map_err(|error| damaged(&error))?;
        let issuer =
            rcgen::Issuer::from_ca_cert_pem(certificate, key).map_err(|error| damaged(&error))?;

        // An editor may have dropped the last line break, and another certificate may follow.
        let certificate = format!("{}\n", certificate.trim_end());
        Ok(Self {
            issuer,
            certificate,
        })
    }

    fn sha256(&self) -> Result<Vec<u8>, Failure> {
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

/// Key and certificate share one file that is made only once, so two first starts cannot make two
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
