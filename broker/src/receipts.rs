//! Signed receipts: one file that shows what was asked, who approved it and what came of it.
//!
//! The file is JSON. Its first line holds an Ed25519 signature over all the bytes after that line,
//! so nothing is put in a normal form and no byte can change unnoticed.

use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use countersign_proto::digest::{DigestKey, sha256_hex};
use countersign_proto::hash::action_hash;
use countersign_proto::v1::ReceiptContent;
use countersign_proto::{Failure, json};
use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use rustls::pki_types::SubjectPublicKeyInfoDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};

use crate::webauthn;

pub const KEY_FILE: &str = "receipt.key";

const FORMAT: &str = "countersign.receipt.v1";
const OPENING: &str = "{ \"signature\": \"";
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// What stands before an Ed25519 key in its SubjectPublicKeyInfo (RFC 8410).
const KEY_PREFIX: &[u8] = b"\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00";

pub struct ReceiptKey(Ed25519KeyPair);

impl ReceiptKey {
    pub fn load_or_create(path: &Path) -> Result<Self, Failure> {
        let seed = hex::decode(DigestKey::load_or_create(path)?.digest(&[FORMAT.as_bytes()]));
        let pair = Ed25519KeyPair::from_seed_unchecked(&seed.unwrap_or_default());
        let unusable = |error| Failure::internal(format!("The receipt key is unusable: {error}."));
        pair.map(Self).map_err(unusable)
    }

    pub fn public_pem(&self) -> String {
        let key = BASE64_STANDARD.encode([KEY_PREFIX, self.0.public_key().as_ref()].concat());
        format!("-----BEGIN PUBLIC KEY-----\n{key}\n-----END PUBLIC KEY-----\n")
    }

    pub fn sign(&self, content: &ReceiptContent) -> Result<Vec<u8>, Failure> {
        let object = json!({ "format": FORMAT, "content": json::to_value(content)? });
        let text = format!("{object:#}\n");
        let body = text.trim_start_matches("{\n");
        Ok((first_line(self.0.sign(body.as_bytes()).as_ref()) + body).into_bytes())
    }
}

/// What a receipt says, if the holder of `public_key` signed exactly this file and its parts fit
/// together. The key is in PEM. It needs no broker.
pub fn verify_receipt(file: &[u8], public_key: &[u8]) -> Result<ReceiptContent, Failure> {
    let key = read_key(public_key)?;
    check_signature(file, &key)?;

    let unreadable = |why: &dyn std::fmt::Display| {
        let message = "The signature is good, but this version cannot read the receipt";
        Failure::invalid(format!("{message}. Upgrade Countersign. {why}"))
    };
    let mut object: Value = serde_json::from_slice(file).map_err(|error| unreadable(&error))?;
    if object["format"] != FORMAT {
        return Err(unreadable(&format!("Its format is {}.", object["format"])));
    }
    let content = json::from_value(object["content"].take()).map_err(|why| unreadable(&why))?;

    check_parts(&content)?;
    Ok(content)
}

fn first_line(signature: &[u8]) -> String {
    format!("{OPENING}{}\",\n", hex::encode(signature))
}

fn read_key(pem: &[u8]) -> Result<Vec<u8>, Failure> {
    let pem = pem.strip_prefix(BYTE_ORDER_MARK).unwrap_or(pem);
    let info = SubjectPublicKeyInfoDer::from_pem_slice(pem).ok();
    let key = info.and_then(|info| Some(info.strip_prefix(KEY_PREFIX)?.to_vec()));
    key.ok_or_else(|| {
        Failure::invalid(
            "The key is not an Ed25519 public key in PEM. `countersign receipt key` prints one.",
        )
    })
}

fn check_signature(file: &[u8], key: &[u8]) -> Result<(), Failure> {
    let end = file
        .iter()
        .position(|it| *it == b'\n')
        .map_or(0, |at| at + 1);
    let (line, body) = file.split_at(end);
    let digits = line.get(OPENING.len()..OPENING.len() + 128);
    let signature = digits.and_then(|digits| hex::decode(digits).ok());
    let signature = signature.filter(|it| first_line(it).as_bytes() == line);

    let key = UnparsedPublicKey::new(&ED25519, key);
    Err(Failure::invalid(match signature {
        Some(signature) if key.verify(body, &signature).is_ok() => return Ok(()),
        Some(_) => {
            "The signature does not match: the receipt was changed, or another key signed it."
        }
        None if file.starts_with(BYTE_ORDER_MARK)
            || file.starts_with(b"\xff\xfe")
            || line.ends_with(b"\r\n") =>
        {
            "The receipt was saved again with a byte order mark or Windows line ends, which changes it. Use the original."
        }
        None => "This is not a receipt as it was signed: its first line holds no signature.",
    }))
}

fn check_parts(content: &ReceiptContent) -> Result<(), Failure> {
    let invocation = content.invocation.clone().unwrap_or_default();
    let misfit = |what| {
        Err(Failure::invalid(format!(
            "The signature is good, but {what}."
        )))
    };

    let hash = action_hash(&invocation.prepared.unwrap_or_default())?;
    if hash != invocation.action_hash {
        return misfit("the action does not have its hash");
    }
    let picture_hash = invocation.picture.unwrap_or_default().sha256;
    if !content.picture.is_empty() && sha256_hex(&content.picture) != picture_hash {
        return misfit("the picture is not the one that was shown");
    }

    for approval in invocation.endorsements.iter().chain(&invocation.approval) {
        if approval.action_hash != hash {
            return misfit("an approval is for another action");
        }
        if let Some(signed) = &approval.passkey {
            webauthn::verify_approval(signed, &hash)?;
        }
    }
    Ok(())
}
