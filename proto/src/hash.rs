//! The action hash and the audit hash.
//!
//! Each is the SHA-256 of a version line followed by the message as canonical JSON: protobuf's JSON
//! mapping with the `.proto` field names and without default values, with sorted keys and no white
//! space. That is RFC 8785, except that keys sort by code point and not by UTF-16 unit. Protobuf's
//! own bytes would not do, since two encoders may order them differently.

use prost::Name;
use serde::Serializer;
use serde::ser::SerializeMap;

use crate::Failure;
use crate::digest::sha256_hex;
use crate::json::canonical;
use crate::v1::{AuditEntry, PreparedAction};

pub fn action_hash(action: &PreparedAction) -> Result<String, Failure> {
    versioned("countersign.action.v1", action)
}

/// Covers every field of the entry but `hash` itself. A chain is hashed one entry after another
/// while all writes wait, so its JSON is written directly instead of by reflection.
pub fn audit_hash(entry: &AuditEntry) -> Result<String, Failure> {
    let AuditEntry {
        tenant,
        sequence,
        time,
        event,
        principal,
        profile,
        session_id,
        action_id,
        details,
        previous_hash,
        hash: _,
    } = entry;
    let sequence = if *sequence == 0 {
        String::new()
    } else {
        sequence.to_string()
    };
    let mut text = Vec::with_capacity(1024);
    text.extend(b"countersign.audit.v1\n");
    let mut write = || -> serde_json::Result<()> {
        let mut writer = serde_json::Serializer::new(&mut text);
        let mut object = writer.serialize_map(None)?;
        if !action_id.is_empty() {
            object.serialize_entry("action_id", action_id)?;
        }
        if !details.is_empty() {
            object.serialize_entry("details", details)?;
        }
        let time = time.map(|time| time.to_string()).unwrap_or_default();
        let rest = [
            ("event", event),
            ("previous_hash", previous_hash),
            ("principal", principal),
            ("profile", profile),
            ("sequence", &sequence),
            ("session_id", session_id),
            ("tenant", tenant),
            ("time", &time),
        ];
        rest.iter()
            .filter(|(_, value)| !value.is_empty())
            .try_for_each(|(key, value)| object.serialize_entry(key, value))?;
        object.end()
    };
    write().map_err(|error| Failure::invalid(format!("A malformed audit entry: {error}.")))?;
    Ok(sha256_hex(&text))
}

fn versioned<M: Name>(version: &str, message: &M) -> Result<String, Failure> {
    Ok(sha256_hex(
        format!("{version}\n{}", canonical(message)?).as_bytes(),
    ))
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::json::from_value;

    proptest::proptest! {
        #[test]
        fn an_audit_entry_hashes_as_its_canonical_json(
            texts in proptest::array::uniform7("(?s).{0,3}"),
            details in proptest::collection::btree_map("(?s).{0,3}", "(?s).{0,3}", 0..3),
            sequence in proptest::sample::select(vec![0, 1, u64::MAX]),
            seconds in proptest::option::of(0..4_000_000_000_i64),
            nanos in proptest::sample::select(vec![0, 5, 5_000, 5_000_000, 999_999_999]),
        ) {
            let [tenant, event, principal, profile, session_id, action_id, previous_hash] = texts;
            let (time, hash) = (seconds.map(|seconds| prost_types::Timestamp { seconds, nanos }), String::new());
            let entry = AuditEntry {
                tenant, sequence, time, event, principal, profile, session_id, action_id, details, previous_hash, hash,
            };
            assert_eq!(audit_hash(&entry), versioned("countersign.audit.v1", &entry));
        }
    }

    /// The hashes in the file were computed apart from this code, with Python's `json` and
    /// `hashlib`.
    #[test]
    fn golden_vectors_hold() {
        let vectors: Vec<Value> =
            serde_json::from_str(include_str!("../hash-vectors.json")).unwrap();
        assert_eq!(vectors.len(), 4);
        for vector in vectors {
            let message = vector["message"].clone();
            let hash = match vector["version"].as_str().unwrap() {
                "countersign.action.v1" => action_hash(&from_value(message).unwrap()),
                _ => audit_hash(&from_value(message).unwrap()),
            };
            assert_eq!(hash.unwrap(), vector["hash"]);
        }
    }
}
