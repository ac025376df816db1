//! Checks what a passkey has signed, by sections 7.1 and 7.2 of WebAuthn.
//!
//! No attestation is asked for, and the browser hands over the public key as a
//! SubjectPublicKeyInfo, so there is no CBOR to read.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use countersign_proto::v1::PasskeySignature;
use countersign_proto::{Failure, Reason};
use ring::digest::{SHA256, digest};
use ring::signature::{self, UnparsedPublicKey};
use serde::Deserialize;
use url::Url;
use x509_parser::oid_registry::{
    OID_EC_P256, OID_KEY_TYPE_EC_PUBLIC_KEY, OID_PKCS1_RSAENCRYPTION, OID_SIG_ED25519,
};
use x509_parser::prelude::{FromDer, SubjectPublicKeyInfo};

const USER_PRESENT: u8 = 0x01;
const USER_VERIFIED: u8 = 0x04;
/// In the authenticator's data: after the hash of the relying party's id.
const FLAGS_AT: usize = 32;
/// After the flags, the counter, the authenticator's model and the length of the id.
const CREDENTIAL_ID_AT: usize = 55;
/// For each part of a signature. They are stored with the approval.
const PART_BYTES: usize = 4096;

/// The console, as a passkey knows it.
pub struct RelyingParty {
    pub id: String,
    pub origin: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ClientData {
    r#type: String,
    challenge: String,
    origin: String,
    #[serde(default)]
    cross_origin: bool,
}

impl RelyingParty {
    /// `None` for an IP address, at which browsers allow no passkey.
    pub fn at(url: &str) -> Option<Self> {
        let url = Url::parse(url).ok()?;
        Some(Self {
            id: url.domain()?.to_owned(),
            origin: url.origin().ascii_serialization(),
        })
    }

    /// Checks a new passkey. `made.signature` is not used.
    pub fn verify_creation(&self, made: &PasskeySignature, challenge: &str) -> Result<(), Failure> {
        self.check_ceremony(made, "webauthn.create", challenge)?;

        let id = &made.credential_id;
        let length = (id.len() as u16).to_be_bytes();
        let attested = made.authenticator_data.get(CREDENTIAL_ID_AT - 2..);
        if id.is_empty() || !attested.is_some_and(|it| it.starts_with(&[&length, &id[..]].concat()))
        {
            return Err(refused("it is not the one that the authenticator made"));
        }
        public_key(&made.public_key).map(drop)
    }

    pub fn verify(&self, signed: &PasskeySignature, challenge: &str) -> Result<(), Failure> {
        self.check_ceremony(signed, "webauthn.get", challenge)?;

        let client_hash = digest(&SHA256, &signed.client_data_json);
        let message = [&signed.authenticator_data[..], client_hash.as_ref()].concat();
        let verified = public_key(&signed.public_key)?.verify(&message, &signed.signature);
        verified.map_err(|_| refused("its signature does not match"))
    }

    fn check_ceremony(
        &self,
        signed: &PasskeySignature,
        kind: &str,
        challenge: &str,
    ) -> Result<(), Failure> {
        let (data, client) = (&signed.authenticator_data, &signed.client_data_json);
        if [data, client, &signed.public_key]
            .iter()
            .any(|it| it.len() > PART_BYTES)
        {
            return Err(refused("its answer is too large"));
        }
        let client: ClientData =
            serde_json::from_slice(client).map_err(|_| refused("its answer is malformed"))?;

        let wanted = USER_PRESENT | USER_VERIFIED;
        if client.r#type != kind || client.challenge != BASE64_URL_SAFE_NO_PAD.encode(challenge) {
            Err(refused("it signed something else"))
        } else if client.origin != self.origin
            || client.cross_origin
            || !data.starts_with(digest(&SHA256, self.id.as_bytes()).as_ref())
        {
            Err(refused(&format!("it was not used at {}", self.origin)))
        } else if data
            .get(FLAGS_AT)
            .is_none_or(|flags| flags & wanted != wanted)
        {
            Err(refused("it did not verify you by a PIN, face or finger"))
        } else {
            Ok(())
        }
    }
}

/// Checks a signature against the key and origin that it carries.
pub fn verify_approval(signed: &PasskeySignature, action_hash: &str) -> Result<(), Failure> {
    let party = RelyingParty::at(&signed.origin).ok_or_else(|| refused("it names no console"))?;
    party.verify(signed, &format!("countersign.approve.v1:{action_hash}"))
}

fn public_key(der: &[u8]) -> Result<UnparsedPublicKey<Vec<u8>>, Failure> {
    let unknown = || refused("its key is not P-256, Ed25519 or RSA");
    let (_, info) = SubjectPublicKeyInfo::from_der(der).map_err(|_| unknown())?;
    let (kind, parameters) = (&info.algorithm.algorithm, &info.algorithm.parameters);
    let curve = parameters.as_ref().and_then(|it| it.as_oid().ok());

    let algorithm: &dyn signature::VerificationAlgorithm =
        if *kind == OID_KEY_TYPE_EC_PUBLIC_KEY && curve == Some(OID_EC_P256) {
            &signature::ECDSA_P256_SHA256_ASN1
        } else if *kind == OID_SIG_ED25519 {
            &signature::ED25519
        } else if *kind == OID_PKCS1_RSAENCRYPTION {
            &signature::RSA_PKCS1_2048_8192_SHA256
        } else {
            return Err(unknown());
        };
    Ok(UnparsedPublicKey::new(
        algorithm,
        info.subject_public_key.data.to_vec(),
    ))
}

fn refused(why: &str) -> Failure {
    Failure::new(Reason::Denied, format!("The passkey is refused: {why}."))
}
