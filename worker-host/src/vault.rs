//! Encrypts what the host keeps at rest: secrets, and the cookies of saved profiles.

use std::path::{Path, PathBuf};

use countersign_proto::digest::DigestKey;
use countersign_proto::{Failure, files};
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::rand::{SecureRandom, SystemRandom};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Names a key file to use in place of the one in the host's folder, so that a copy of that folder
/// reveals nothing.
const KEY_FILE_VARIABLE: &str = "COUNTERSIGN_VAULT_KEY_FILE";
const MAGIC: &[u8] = b"countersign vault 1\n";
const NAME_BYTES: usize = 64;

#[derive(Clone, Debug)]
pub(crate) struct Vault {
    key_file: PathBuf,
}

impl Vault {
    pub(crate) fn new(state_dir: &Path) -> Self {
        let named = std::env::var_os(KEY_FILE_VARIABLE).filter(|path| !path.is_empty());
        Self {
            key_file: named.map_or_else(|| state_dir.join("vault.key"), Into::into),
        }
    }

    /// `label` is sealed with the value, so that one file cannot stand in for another.
    pub(crate) fn write(
        &self,
        path: &Path,
        label: &str,
        value: &impl Serialize,
    ) -> Result<(), Failure> {
        let failed = || Failure::internal(format!("Cannot encrypt {}.", path.display()));
        let mut nonce = [0; NONCE_LEN];
        SystemRandom::new().fill(&mut nonce).map_err(|_| failed())?;
        let mut content = serde_json::to_vec(value).map_err(|_| failed())?;

        let (key, once) = (self.key()?, Nonce::assume_unique_for_key(nonce));
        let sealed = key.seal_in_place_append_tag(once, Aad::from(label), &mut content);
        sealed.map_err(|_| failed())?;
        files::write_private(path, &[MAGIC, &nonce, &content].concat())
    }

    /// `None` if there is no such file.
    pub(crate) fn read<T: DeserializeOwned>(
        &self,
        path: &Path,
        label: &str,
    ) -> Result<Option<T>, Failure> {
        let unreadable =
            |why: &str| Failure::internal(format!("Cannot read {}: {why}.", path.display()));
        let bytes = match std::fs::read(path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
            read => read.map_err(|error| unreadable(&error.to_string()))?,
        };
        let body = bytes.strip_prefix(MAGIC);
        let parts = body.and_then(|body| body.split_first_chunk::<NONCE_LEN>());
        let (nonce, sealed) =
            parts.ok_or_else(|| unreadable("it is damaged, or a newer Countersign wrote it"))?;

        let key_file = self.key_file.display();
        if !self.key_file.exists() {
            return Err(unreadable(&format!("its key {key_file} is missing")));
        }

        let (key, nonce) = (self.key()?, Nonce::assume_unique_for_key(*nonce));
        let mut sealed = sealed.to_vec();
        let opened = key.open_in_place(nonce, Aad::from(label), &mut sealed).ok();
        let value = opened.and_then(|plain| serde_json::from_slice(plain).ok());
        let wrong =
            format!("it was altered, or not written with the key {key_file}. Store it again");
        value.map(Some).ok_or_else(|| unreadable(&wrong))
    }

    fn key(&self) -> Result<LessSafeKey, Failure> {
        // Two first writers must not each make a key.
        let parent = self.key_file.parent();
        let folder = parent.and_then(|folder| std::fs::File::open(folder).ok());
        let _locked = folder.filter(|folder| folder.lock().is_ok());
        let derived = hex::decode(DigestKey::load_or_create(&self.key_file)?.digest(&[MAGIC]))
            .unwrap_or_default();
        let key = UnboundKey::new(&CHACHA20_POLY1305, &derived);
        key.map(LessSafeKey::new)
            .map_err(|_| Failure::internal("The vault's key has the wrong length."))
    }
}

/// `folder/name`, if the name can do nothing but name an entry of that folder.
pub(crate) fn entry(folder: &Path, noun: &str, name: &str) -> Result<PathBuf, Failure> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.');
    let plain = name.chars().all(is_plain);
    if plain && (1..=NAME_BYTES).contains(&name.len()) && !name.starts_with('.') {
        return Ok(folder.join(name));
    }
    Err(Failure::invalid(format!(
        "{} cannot name a {noun}. Use up to {NAME_BYTES} letters, digits, '-', '_' and '.', with no '.' first.",
        countersign_proto::text::quoted(name)
    )))
}

/// The names in a folder that [`entry`] would accept, sorted.
pub(crate) fn names(folder: &Path) -> Result<Vec<String>, Failure> {
    let unreadable =
        |error| Failure::internal(format!("Cannot read {}: {error}.", folder.display()));
    let entries = std::fs::read_dir(folder).map_err(unreadable)?.flatten();
    let mut names: Vec<String> = entries
        .filter_map(|entry| entry.file_name().into_string().ok())
        .collect();
    names.retain(|name| entry(folder, "", name).is_ok());
    names.sort();
    Ok(names)
}
