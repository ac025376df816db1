//! Framing: JSON messages, each ended by a NUL byte.

use std::borrow::Cow;
use std::io;

use memchr::memmem;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

/// Room for the largest screenshot or request body, in base64.
pub const MAX_MESSAGE: u64 = 128 << 20;
/// Room for what follows a paused request's body, such as the headers of its response.
const TAIL_BYTES: usize = 1 << 20;

/// A reply or an event, with its payload still unparsed.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Incoming<'a> {
    pub id: Option<u64>,
    pub method: Option<&'a str>,
    pub session_id: Option<&'a str>,
    #[serde(borrow)]
    pub params: Option<&'a RawValue>,
    #[serde(borrow)]
    pub result: Option<&'a RawValue>,
    pub error: Option<Refusal>,
}

#[derive(Deserialize)]
pub struct Refusal {
    #[serde(default)]
    pub code: i64,
    #[serde(default)]
    pub message: String,
}

#[derive(Debug, PartialEq)]
pub enum Read {
    Message,
    /// The message was skipped. If it was a reply, this is its id.
    TooLarge(Option<u64>),
    End,
}

/// Reads the next message into `buffer`, without its terminator. A paused request that is too large
/// is given without its body, since it would wait for ever if it were skipped.
pub async fn read(
    reader: &mut (impl AsyncBufRead + Unpin),
    buffer: &mut Vec<u8>,
    limit: u64,
) -> io::Result<Read> {
    buffer.clear();
    buffer.shrink_to(1 << 20);
    let mut oversized = None;
    loop {
        if (&mut *reader).take(limit).read_until(0, buffer).await? == 0 {
            return Ok(Read::End);
        }
        if buffer.pop_if(|last| *last == 0).is_some() {
            break;
        }
        oversized.get_or_insert_with(|| (leading_id(buffer), before_body(buffer)));
        buffer.drain(..buffer.len().saturating_sub(TAIL_BYTES));
    }

    let Some((id, head)) = oversized else {
        return Ok(Read::Message);
    };
    let Some((head, tail)) = head.zip(memmem::rfind(buffer, br#""initialPriority":"#)) else {
        return Ok(Read::TooLarge(id));
    };
    *buffer = [&head[..], br#","hasPostData":true,"#, &buffer[tail..]].concat();
    Ok(Read::Message)
}

fn before_body(message: &[u8]) -> Option<Vec<u8>> {
    let paused = message.starts_with(br#"{"method":"Fetch.requestPaused""#);
    let starts = [&br#","postData":"#[..], br#","hasPostData":"#].into_iter();
    let body = starts
        .filter_map(|start| memmem::find(message, start))
        .min();
    Some(message[..body.filter(|_| paused)?].to_vec())
}

fn leading_id(message: &[u8]) -> Option<u64> {
    let digits = message
        .strip_prefix(b"{\"id\":")?
        .split(|byte| !byte.is_ascii_digit())
        .next()?;
    str::from_utf8(digits).ok()?.parse().ok()
}

/// Makes a message valid Unicode. JavaScript strings may hold half a surrogate pair, which Chromium
/// passes on as an escape that `serde_json` would reject along with the whole message.
pub fn repair(message: &[u8]) -> Cow<'_, str> {
    let mut text =
        str::from_utf8(message).map_or_else(|_| String::from_utf8_lossy(message), Cow::Borrowed);
    let mut from = 0;
    while let Some(at) = text
        .get(from..)
        .and_then(|rest| rest.find('\\'))
        .map(|found| from + found)
    {
        from = match (escaped_unit(&text, at), escaped_unit(&text, at + 6)) {
            (Some(0xD800..=0xDBFF), Some(0xDC00..=0xDFFF)) => at + 12,
            (Some(0xD800..=0xDFFF), _) => {
                text.to_mut().replace_range(at..at + 6, "\\ufffd");
                at + 6
            }
            _ => at + 2,
        };
    }
    text
}

fn escaped_unit(text: &str, at: usize) -> Option<u16> {
    u16::from_str_radix(text.get(at..at + 6)?.strip_prefix("\\u")?, 16).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn half_a_surrogate_pair_costs_one_character_and_not_the_message() {
        let message = br#""a\ud83d \ud83d\ude00 \ude00\ud83d \\ud83d""#;
        let text: String = serde_json::from_str(&repair(message)).unwrap();
        assert_eq!(text, "a\u{fffd} \u{1f600} \u{fffd}\u{fffd} \\ud83d");
    }

    #[tokio::test]
    async fn an_oversized_message_is_skipped_and_the_next_is_read() {
        let mut stream = &b"{\"id\":42,\"result\":\"far too long for the limit\"}\0{}\0"[..];
        let mut buffer = Vec::new();
        assert_eq!(
            read(&mut stream, &mut buffer, 16).await.unwrap(),
            Read::TooLarge(Some(42))
        );
        assert_eq!(
            read(&mut stream, &mut buffer, 16).await.unwrap(),
            Read::Message
        );
        assert_eq!(buffer, b"{}");
        assert_eq!(read(&mut stream, &mut buffer, 16).await.unwrap(), Read::End);
    }
}
