//! Finishes the cuts that the script makes in long texts.
//!
//! A cut may fall within a secret. Masking whatever looks like a secret's beginning would tell an
//! agent which guesses are right, a character at a time. So the script marks each cut and adds what
//! follows it, and only a whole secret is masked.

use std::sync::LazyLock;

use serde_json::Value;

use super::redact::{MASK, Mask};

/// Stands before and after the overhang. It never leaves the driver, so no page can hide text
/// behind it.
pub(super) static MARK: LazyLock<String> = LazyLock::new(countersign_proto::ids::random_token);
/// The least number of bytes in an overhang that does not reach the text's end. See `text.js`.
const OVERHANG: usize = 256;

/// Finishes the cuts in every text of an answer.
pub(super) fn finish_all(value: &mut Value, mask: &Mask) {
    match value {
        Value::String(text) => finish(text, mask),
        Value::Array(items) => items.iter_mut().for_each(|item| finish_all(item, mask)),
        Value::Object(fields) => fields
            .values_mut()
            .for_each(|field| finish_all(field, mask)),
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}

pub(super) fn finish(text: &mut String, mask: &Mask) {
    if !text.contains(MARK.as_str()) {
        return;
    }
    let (mut finished, mut parts) = (String::with_capacity(text.len()), text.split(MARK.as_str()));
    while let Some(kept) = parts.next() {
        let Some(overhang) = parts.next() else {
            finished += kept;
            break;
        };
        match secret_across(kept, overhang, mask) {
            Some(start) => finished.extend([&kept[..start], MASK, "…"]),
            None => finished.extend([kept, "…"]),
        }
    }
    *text = finished;
}

/// Where in `kept` the first secret starts that goes on in `overhang`.
fn secret_across(kept: &str, overhang: &str, mask: &Mask) -> Option<usize> {
    let joined = [kept, overhang].concat();
    let whole = mask
        .occurrences(&joined)
        .filter(|found| found.start < kept.len() && kept.len() < found.end)
        .map(|found| found.start);

    // Only a long one can reach beyond the overhang, less a character that its end has split.
    let long = mask.longer_than(OVERHANG - 4);
    let unfinished = long.filter_map(|secret| start_across(kept, overhang, secret));
    whole.chain(unfinished).min()
}

/// Where in `kept` this secret starts, if it goes on as far as `overhang` shows.
fn start_across(kept: &str, overhang: &str, secret: &str) -> Option<usize> {
    // The overhang's own end may have split a character.
    let seen = overhang
        .strip_suffix(char::REPLACEMENT_CHARACTER)
        .unwrap_or(overhang);
    let goes_on = |rest: &str| {
        overhang.starts_with(rest) || (overhang.len() >= OVERHANG && rest.starts_with(seen))
    };
    let mut splits = (1..secret.len().min(kept.len() + 1))
        .rev()
        .filter_map(|at| secret.split_at_checked(at));
    splits
        .find(|(first, rest)| goes_on(rest) && kept.ends_with(first))
        .map(|(first, _)| kept.len() - first.len())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::driver::redact::Redactor;

    #[test]
    fn a_secret_across_a_cut_is_masked_and_a_guess_at_its_beginning_is_not() {
        let (mut redactor, long) = (Redactor::default(), "key-".repeat(200));
        ["tulip 93 xq", &long]
            .iter()
            .for_each(|secret| redactor.add_filled(secret).unwrap());
        for (kept, overhang, expected) in [
            ("It is tulip", " 93 xq, then", "It is [secret]… end"),
            ("It is tulip", " 93 x", "It is tulip… end"),
            ("It is tu", &"\u{fffd}".repeat(256), "It is tu… end"),
            ("It is tulip", "", "It is tulip… end"),
            ("It is key-", &long[4..260], "It is [secret]… end"),
        ] {
            let mut text = [kept, overhang, " end"].join(&MARK);
            finish(&mut text, &redactor.mask());
            assert_eq!(text, expected);
        }
        assert_eq!(
            redactor.mask().apply("tulip 9… 74756c…"),
            "tulip 9… 74756c…"
        );
    }
}
