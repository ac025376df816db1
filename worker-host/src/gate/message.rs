//! Reads a WebSocket message as fields.
//!
//! Protocols put JSON in frames of their own: after a number, between separators, or behind a table
//! of offsets. The JSON is read as a request's is. All else is kept as a field too, so that the
//! approver sees the whole message.

use countersign_proto::digest::sha256_hex;
use serde_json::value::RawValue;

use super::body::{self, FIELD_LIMIT, Field};

/// The name of a message that is one word, such as `ping`.
const WORD: &str = "message";
/// The name of what stands around the JSON.
pub(super) const FRAME: &str = "frame";
/// A search through more false starts would be slow.
const MOST_ATTEMPTS: usize = 64;
/// More than this around the JSON is content of its own, such as a file.
const FRAME_BYTES: usize = 256;

/// `None` for a message that is not made of fields.
pub(super) fn fields(message: &[u8]) -> Option<Vec<Field>> {
    let is_word = |it: &u8| it.is_ascii_alphabetic() || b"_-".contains(it);
    if (1..=32).contains(&message.len()) && message.iter().all(is_word) {
        return Some(vec![(WORD.into(), String::from_utf8_lossy(message).into())]);
    }

    let (mut fields, mut frame, mut rest) = (Vec::new(), Vec::new(), message);
    for _ in 0..MOST_ATTEMPTS {
        let Some(start) = memchr::memchr2(b'{', b'[', rest) else {
            break;
        };
        let mut values =
            serde_json::Deserializer::from_slice(&rest[start..]).into_iter::<&RawValue>();
        let (before, length) = match values.next() {
            Some(Ok(value)) => (start, value.get().len()),
            _ => (start + 1, 0),
        };

        frame.extend(&rest[..before]);
        let members = body::json(&rest[before..before + length]).unwrap_or_default();
        fields.extend(members.into_iter().filter(|(name, _)| !name.is_empty()));
        rest = &rest[before + length..];
    }
    frame.extend(rest);

    if !frame.is_empty() {
        fields.push(describe(&frame));
    }
    let has_json = fields.len() > usize::from(!frame.is_empty());
    (has_json && fields.len() <= FIELD_LIMIT).then_some(fields)
}

fn describe(frame: &[u8]) -> Field {
    // A type number or a table of offsets has no words.
    let has_words = frame
        .windows(4)
        .any(|run| run.iter().all(u8::is_ascii_alphabetic));
    let is_mere_frame = frame.len() <= FRAME_BYTES && !has_words;
    let name = if is_mere_frame { FRAME } else { "text" };

    let value = match str::from_utf8(frame) {
        Ok(text) if !text.contains('\0') => text.to_owned(),
        _ if frame.len() <= FRAME_BYTES => {
            let printable = frame.iter().filter(|byte| byte.is_ascii_alphabetic());
            let letters: String = printable.map(|byte| char::from(*byte)).collect();
            return (FRAME.into(), format!("{} bytes: {letters}", frame.len()));
        }
        _ => format!("{} bytes, SHA-256 {}", frame.len(), sha256_hex(frame)),
    };
    (name.into(), value)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn shown(message: &[u8]) -> Vec<String> {
        let fields = fields(message).unwrap_or_default().into_iter();
        fields
            .map(|(name, value)| format!("{name}={value}"))
            .collect()
    }

    #[test]
    fn json_is_found_in_any_frame_and_the_frame_is_kept() {
        assert_eq!(
            shown(br#"42["send",{"to":"ann"}]"#),
            ["[0]=send", "[1].to=ann", "frame=42"]
        );
        assert_eq!(
            shown(b"\x02\0{\0shell{\"type\":\"run\"}{}{\"code\":\"1\"}"),
            ["type=run", "code=1", "frame=9 bytes: shell"]
        );
        assert_eq!(
            shown(b"SEND to:mallory {\"a\":1}"),
            ["a=1", "text=SEND to:mallory "]
        );
        assert_eq!(shown(b"ping"), ["message=ping"]);
        assert!(fields(b"pay 5").is_none());
    }

    proptest! {
        #[test]
        fn no_message_upsets_the_decoder(message in r#"([{}\[\]":,\x00é1a]|"a":1){0,30}"#) {
            prop_assert!(fields(message.as_bytes()).is_none_or(|fields| !fields.is_empty()));
        }
    }
}
