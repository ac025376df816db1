//! Reads certificates and keys from files as people have them: PEM in any text encoding, or DER.
//!
//! An error completes a sentence that starts with the file's name.

use std::io::Read;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::pem::{Error, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

const MAX_BYTES: u64 = 1 << 20;
/// Begins a SEQUENCE of 128 bytes or more. No UTF-8 text starts so.
const DER_STARTS: [[u8; 2]; 3] = [[0x30, 0x81], [0x30, 0x82], [0x30, 0x83]];

/// The file as PEM text.
pub fn read(path: &Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot be read: {error}"))?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err("is larger than 1 MiB".into());
    }

    if DER_STARTS.iter().any(|start| bytes.starts_with(start)) {
        let binary = "is binary, and not one certificate. Convert a .p12 or .pfx file with `openssl \
                      pkcs12 -nodes -in FILE`, and a .p7b file with `openssl pkcs7 -inform DER \
                      -print_certs -in FILE`";
        return check(&bytes)
            .map(|()| encode(&bytes))
            .or(Err(binary.into()));
    }
    // Comments between the blocks may be in any legacy encoding.
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

/// At least one, in the order of the text.
pub fn certificates(text: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    let tidied = tidy(text);
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(tidied.as_bytes()).collect();
    let found = found.map_err(damaged)?;

    if found.len() < text.matches("END CERTIFICATE-").count() {
        return Err("has a certificate whose first line is damaged".into());
    }
    if found.is_empty() && text.contains("BEGIN PKCS7") {
        return Err("is PKCS #7. Convert it with `openssl pkcs7 -print_certs -in FILE`".into());
    }
    if found.is_empty() {
        return Err("holds no certificate: none starts with -----BEGIN CERTIFICATE-----".into());
    }
    found.iter().try_for_each(|it| check(it))?;
    Ok(found)
}

pub fn private_key(text: &str) -> Result<PrivateKeyDer<'static>, String> {
    if text.contains("BEGIN ENCRYPTED") || text.contains("Proc-Type: 4,ENCRYPTED") {
        return Err(
            "has a key under a passphrase. Remove that with `openssl pkey -in FILE`".into(),
        );
    }
    PrivateKeyDer::from_pem_slice(tidy(text).as_bytes()).map_err(|error| match error {
        Error::NoItemsFound => "holds no private key".into(),
        error => damaged(error),
    })
}

/// One certificate, always in the same spelling.
pub fn encode(der: &[u8]) -> String {
    let content = BASE64_STANDARD.encode(der);
    format!("-----BEGIN CERTIFICATE-----\n{content}\n-----END CERTIFICATE-----\n")
}

pub(crate) fn check(der: &[u8]) -> Result<(), String> {
    match x509_parser::parse_x509_certificate(der) {
        Ok(([], _)) => Ok(()),
        _ => Err("has a damaged certificate".into()),
    }
}

/// Undoes what editors, mail and `cat` do: marks of byte order, indentation and joined lines.
fn tidy(text: &str) -> String {
    let text = text.replace('\u{feff}', "");
    let text = text.replace("-----BEGIN ", "\n-----BEGIN ");
    let lines = text.split(['\r', '\n']).map(str::trim);
    lines.flat_map(|line| [line, "\n"]).collect()
}

/// Without the parser's words, which may quote a key.
fn damaged(error: Error) -> String {
    match error {
        Error::MissingSectionEnd { .. } => "is cut off: a block has no -----END line".into(),
        _ => "has a damaged PEM block".into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(content: &[u8]) -> Result<Vec<CertificateDer<'static>>, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, content).unwrap();
        certificates(&read(file.path())?)
    }

    #[test]
    fn a_certificate_is_the_same_however_it_was_saved() {
        let issued = rcgen::generate_simple_self_signed(["a.test".into()]).unwrap();
        let (pem, der) = (issued.cert.pem(), issued.cert.der());
        let windows = format!("\u{feff}{}", pem.replace('\n', "\r\n"));

        for content in [
            der.to_vec(),
            encode(der).into(),
            windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            windows.clone().into(),
            pem.replace('\n', " \n    ").into(),
            [b"subject=Z\xfcrich\n", pem.trim().as_bytes()].concat(),
        ] {
            assert_eq!(load(&content).unwrap(), std::slice::from_ref(der));
        }
        let joined = format!("{}{windows}", pem.trim());
        assert_eq!(load(joined.as_bytes()).unwrap().len(), 2);
    }

    #[test]
    fn a_file_without_a_whole_certificate_says_what_it_is() {
        let issued = rcgen::generate_simple_self_signed(["a.test".into()]).unwrap();
        let (pem, key) = (issued.cert.pem(), issued.signing_key.serialize_pem());

        for (content, expected) in [
            (&b""[..], "holds no certificate"),
            (key.as_bytes(), "holds no certificate"),
            (&pem.as_bytes()[..200], "is cut off"),
            (&pem.as_bytes()[3..], "first line is damaged"),
            (encode(b"not DER").as_bytes(), "damaged certificate"),
            (&issued.cert.der()[..200], "openssl pkcs12"),
        ] {
            let why = load(content).unwrap_err();
            assert!(why.contains(expected), "{why}");
        }
    }
}
