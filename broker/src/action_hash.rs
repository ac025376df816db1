//! The hash by which an approver names exactly what they were shown.

use std::fmt;
use std::str::FromStr;

use countersign_proto::{Failure, Reason};

/// A SHA-256 in lower-case hexadecimal.
pub struct ActionHash(String);

impl ActionHash {
    /// Whether it is the hash that a record holds.
    pub fn is(&self, stored: &str) -> bool {
        self.0 == stored
    }

    pub fn mismatch() -> Failure {
        let why = "That is not this action's hash, so nothing was approved. Show the person the \
                   action again.";
        Failure::new(Reason::Conflict, why)
    }
}

impl FromStr for ActionHash {
    type Err = Failure;

    fn from_str(text: &str) -> Result<Self, Failure> {
        let is_digit = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
        let is_hash = text.len() == 64 && text.bytes().all(is_digit);
        is_hash
            .then(|| Self(text.to_owned()))
            .ok_or_else(Self::mismatch)
    }
}

impl fmt::Display for ActionHash {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}
