//! Digests. What a person typed is digested with a key, so that a stolen record cannot be tested
//! against guesses.

use std::fmt;

use ring::{digest, hmac};

use crate::ids::random_token;

#[derive(Clone)]
pub struct DigestKey(hmac::Key);

impl DigestKey {
    /// A key that lives only in memory.
    pub fn generate() -> Self {
        Self::from_secret(random_token().as_bytes())
    }

    /// The HMAC-SHA-256 of `parts`, each with its length, in hexadecimal.
    pub fn digest(&self, parts: &[&[u8]]) -> String {
        let mut context = hmac::Context::with_key(&self.0);
        for part in parts {
            context.update(&(part.len() as u64).to_be_bytes());
            context.update(part);
        }
        hex::encode(context.sign())
    }

    pub(crate) fn from_secret(secret: &[u8]) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, secret))
    }
}

impl fmt::Debug for DigestKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("DigestKey")
    }
}

/// SHA-256 of content that arrives in chunks.
pub struct Sha256(digest::Context);

impl Sha256 {
    pub fn update(&mut self, chunk: &[u8]) {
        self.0.update(chunk);
    }

    pub fn hex(self) -> String {
        hex::encode(self.0.finish())
    }
}

impl Default for Sha256 {
    fn default() -> Self {
        Self(digest::Context::new(&digest::SHA256))
    }
}

pub fn sha256_hex(content: &[u8]) -> String {
    hex::encode(digest::digest(&digest::SHA256, content))
}
