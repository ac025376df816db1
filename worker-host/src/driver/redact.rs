//! Remembers the secrets typed in a browser, and takes them out of whatever a page gives back.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, utf8_percent_encode};

pub const MASK: &str = "[secret]";
const REMEMBERED: usize = 256;
/// A page can type into its own fields, and each change has all spellings made anew.
const TYPED_BYTES: usize = 64 << 10;
/// Anything shorter occurs by chance all over a page. Its field is masked all the same.
const SHORTEST: usize = 4;
/// Anything shorter is masked only as a whole word.
const DISTINCTIVE: usize = 8;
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

#[derive(Default)]
pub struct Redactor {
    /// Kept apart from `typed`, which a page can flood.
    filled: VecDeque<String>,
    typed: VecDeque<String>,
    mask: Option<Mask>,
}

/// The spellings of all secrets at one moment, longest first.
#[derive(Clone, Default)]
pub struct Mask(Arc<[String]>);

impl Redactor {
    /// A secret that an action fills.
    pub fn add_filled(&mut self, secret: &str) {
        self.filled.retain(|known| known != secret);
        remember(&mut self.filled, secret);
        self.mask = None;
    }

    /// The value of a secret field after a keystroke. It replaces the value before that keystroke.
    pub fn add_typed(&mut self, value: &str) {
        let before = value
            .char_indices()
            .next_back()
            .and_then(|(last, _)| value.get(..last));
        self.typed
            .pop_back_if(|known| Some(known.as_str()) == before || known == value);
        remember(&mut self.typed, value);
        while self.typed.len() > 1
            && self.typed.iter().map(String::len).sum::<usize>() > TYPED_BYTES
        {
            self.typed.pop_front();
        }
        self.mask = None;
    }

    pub fn mask(&mut self) -> Mask {
        let secrets = self.filled.iter().chain(&self.typed);
        let build = || {
            let mut all: Vec<_> = secrets.flat_map(|secret| spellings(secret)).collect();
            all.retain(|spelling| spelling.chars().count() >= SHORTEST);
            all.sort_by(|a, b| b.len().cmp(&a.len()).then(a.cmp(b)));
            all.dedup();
            Mask(all.into())
        };
        self.mask.get_or_insert_with(build).clone()
    }
}

impl Mask {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn spellings(&self) -> &[String] {
        &self.0
    }

    /// Only the secrets that occur in `text`.
    pub fn within(&self, text: &str) -> Self {
        Self(
            self.0
                .iter()
                .filter(|secret| occurrences(text, secret).next().is_some())
                .cloned()
                .collect(),
        )
    }

    pub fn apply<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let mut text = Cow::Borrowed(text);
        for secret in self.0.iter() {
            let (mut masked, mut from) = (String::new(), 0);
            for found in occurrences(&text, secret) {
                masked.extend([&text[from..found.start], MASK]);
                from = found.end;
            }
            if from > 0 {
                text = Cow::Owned(masked + &text[from..]);
            }
        }
        text
    }

    /// Masks before it clips, since half a secret would not be recognised.
    pub fn clip(&self, text: &str, max_bytes: usize) -> String {
        countersign_proto::text::clip(&self.apply(text), max_bytes)
    }
}

fn remember(list: &mut VecDeque<String>, secret: &str) {
    if list.len() == REMEMBERED {
        list.pop_front();
    }
    list.push_back(secret.to_owned());
}

fn occurrences<'a>(text: &'a str, secret: &'a str) -> impl Iterator<Item = Range<usize>> {
    text.match_indices(secret)
        .map(|(at, _)| at..at + secret.len())
        .filter(|found| {
            let in_word = |c: char| c.is_ascii_alphanumeric();
            let joined =
                text[..found.start].ends_with(in_word) || text[found.end..].starts_with(in_word);
            secret.len() >= DISTINCTIVE || !joined
        })
}

fn spellings(secret: &str) -> Vec<String> {
    if secret.chars().count() < SHORTEST {
        return Vec::new();
    }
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
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_masked_in_its_usual_encodings() {
        let mut redactor = Redactor::default();
        redactor.add_filled("tulip 93&\"xq");
        redactor.add_filled("4111111111111111");
        let mask = redactor.mask();
        for echo in [
            "tulip 93&\"xq",
            "tulip%2093%26%22xq",
            "tulip+93%26%22xq",
            "tulip 93&\\\"xq",
            "4111 1111 1111 1111",
        ] {
            assert_eq!(mask.apply(&format!("a={echo};")), "a=[secret];");
        }
        assert!(
            mask.apply(&STANDARD_NO_PAD.encode("user:tulip 93&\"xq"))
                .contains(MASK)
        );
    }

    #[test]
    fn a_secret_is_masked_in_each_part_of_a_url() {
        let (mut redactor, secret) = (Redactor::default(), "tulip &'`{é");
        redactor.add_filled(secret);
        let url =
            url::Url::parse(&format!("https://shop.example/{secret}?{secret}#{secret}")).unwrap();
        assert_eq!(
            redactor.mask().apply(url.as_str()),
            "https://shop.example/[secret]?[secret]#[secret]"
        );
    }

    #[test]
    fn a_page_that_floods_its_own_field_displaces_no_filled_secret_and_takes_bounded_room() {
        let mut redactor = Redactor::default();
        redactor.add_filled("tulip-93");
        (0..300).for_each(|round| redactor.add_typed(&format!("{round}{}", "x".repeat(16_000))));
        assert!(redactor.typed.len() <= 4);
        assert_eq!(redactor.mask().apply("tulip-93"), MASK);
    }

    #[test]
    fn typing_a_secret_does_not_mask_its_beginnings_or_words_that_contain_it() {
        let mut redactor = Redactor::default();
        ["a", "ad", "adm", "admi", "admin"]
            .iter()
            .for_each(|value| redactor.add_typed(value));
        assert_eq!(
            redactor.mask().apply("admi admin administration"),
            "admi [secret] administration"
        );
    }
}
