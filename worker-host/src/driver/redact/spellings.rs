//! The forms in which a page may repeat a secret.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, utf8_percent_encode};

use super::{DISTINCTIVE, SHORTEST};

const LONGEST_CODE: usize = 10;
/// What `encodeURIComponent` escapes.
const URI_COMPONENT: &AsciiSet = &UNRESERVED
    .remove(b'!')
    .remove(b'*')
    .remove(b'\'')
    .remove(b'(')
    .remove(b')');
const UNRESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~');
/// What the browser itself escapes in each part of a URL, and what `encodeURI` escapes.
const URL_PARTS: [&AsciiSet; 5] = [
    &ANY_URL_PART.add(b'`'),
    &ANY_URL_PART.add(b'\''),
    &ANY_URL_PART.add(b'`').add(b'{').add(b'}'),
    &ANY_URL_PART
        .add(b'`')
        .add(b'{')
        .add(b'}')
        .add(b'^')
        .add(b'|'),
    &ANY_URL_PART
        .add(b'`')
        .add(b'{')
        .add(b'}')
        .add(b'^')
        .add(b'|')
        .add(b'%')
        .add(b'[')
        .add(b']')
        .add(b'\\'),
];
const ANY_URL_PART: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>');

pub(super) fn spellings(secret: &str) -> Vec<String> {
    let quoted = serde_json::Value::from(secret).to_string();
    let mut all = vec![
        secret.to_owned(),
        secret.to_uppercase(),
        secret.to_lowercase(),
        secret.split_whitespace().collect::<Vec<_>>().join(" "),
        quoted[1..quoted.len() - 1].to_owned(),
        secret
            .replace('&', "&amp;")
            .replace('<', "&lt;")
            .replace('>', "&gt;")
            .replace('"', "&quot;"),
        utf8_percent_encode(secret, URI_COMPONENT).to_string(),
        utf8_percent_encode(secret, UNRESERVED).to_string(),
        url::form_urlencoded::byte_serialize(secret.as_bytes()).collect(),
        hex::encode(secret),
    ];
    all.extend(URL_PARTS.map(|escaped| utf8_percent_encode(secret, escaped).to_string()));

    // Within a longer text the base64 of a secret depends on where it starts, and its ends on its
    // neighbours.
    for engine in [STANDARD_NO_PAD, URL_SAFE_NO_PAD] {
        all.push(engine.encode(secret));
        let inner = (0..3).filter_map(|skip| secret.as_bytes().get(skip..));
        let whole_groups = inner.map(|bytes| engine.encode(&bytes[..bytes.len() / 3 * 3]));
        all.extend(whole_groups.filter(|encoded| encoded.len() >= DISTINCTIVE));
    }

    // Card numbers and codes are regrouped.
    if secret
        .chars()
        .all(|c| c.is_ascii_digit() || c == ' ' || c == '-')
    {
        let digits: Vec<_> = secret.matches(|c: char| c.is_ascii_digit()).collect();
        let groups: Vec<_> = digits
            .chunks(if digits.len() == 6 { 3 } else { 4 })
            .map(<[_]>::concat)
            .collect();
        all.extend(["", " ", "-"].map(|separator| groups.join(separator)));
    }

    // A code that was typed into boxes is shown and sent a character at a time.
    let characters: Vec<_> = secret.chars().map(String::from).collect();
    if characters.len() <= LONGEST_CODE {
        all.extend([" ", "\n", "-", ",", "\",\""].map(|separator| characters.join(separator)));
    }

    all.retain(|spelling| spelling.chars().count() >= SHORTEST);
    all.sort();
    all.dedup();
    all
}
