//! Keeps text from a page or a user bounded, and keeps it text.

use icu_properties::CodePointSetData;
use icu_properties::props::DefaultIgnorableCodePoint;

/// At most `max_bytes` of `text`, ending in an ellipsis if it was cut.
pub fn clip(text: &str, max_bytes: usize) -> String {
    if text.len() <= max_bytes {
        return text.to_owned();
    }
    match max_bytes.checked_sub('…'.len_utf8()) {
        Some(room) => format!("{}…", &text[..text.floor_char_boundary(room)]),
        None => String::new(),
    }
}

/// `text` on one line, with everything that could steer a terminal, reorder what it shows or show
/// as nothing spelt out as an escape.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for (at, character) in text.char_indices() {
        if steers(character) || (is_invisible(character) && !shapes_neighbours(text, at, character))
        {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// A page's or user's text, bounded and in quotes, for use within a sentence.
pub fn quoted(text: &str) -> String {
    let shown = printable(&clip(text, 200).replace('\\', "\\\\"));
    format!("\"{}\"", shown.replace('"', "\\\""))
}

/// A name that can be created in a folder without leaving it, hiding in it or looking like another.
pub fn safe_file_name(name: &str) -> String {
    let last = name.rsplit(['/', '\\']).next().unwrap_or_default();
    let plain = last.replace(|c| steers(c) || "<>:\"|?*".contains(c), "_");
    let plain = plain.trim_start_matches(['.', ' ', '-']);
    let plain = plain.trim_end_matches(['.', ' ']);

    let dot = plain.rfind('.').filter(|dot| plain.len() - dot <= 16);
    let (stem, extension) = plain.split_at(dot.unwrap_or(plain.len()));
    let stem = &stem[..stem.floor_char_boundary(180)];
    format!("{}{extension}", if stem.is_empty() { "file" } else { stem })
}

/// Control characters, line separators, and the marks, embeddings, overrides and isolates of
/// bidirectional text.
fn steers(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{061c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Zero-width characters, tags, fillers and variation selectors, and the blank of Braille.
fn is_invisible(character: char) -> bool {
    !character.is_ascii()
        && (CodePointSetData::new::<DefaultIgnorableCodePoint>().contains(character)
            || matches!(character, '\u{2800}' | '\u{fff9}'..='\u{fffb}'))
}

/// Whether it is a lone joiner or emoji selector where Persian, Indic scripts or emoji need one.
fn shapes_neighbours(text: &str, at: usize, character: char) -> bool {
    // Latin, Greek and Cyrillic come before this, and have no use for either.
    let takes_one = |other: char| other >= '\u{600}' && !is_invisible(other);
    let mut before = text[..at].chars().rev();
    let after = text[at + character.len_utf8()..].chars().next();
    match character {
        '\u{fe0f}' => before.next().is_some_and(takes_one),
        '\u{200c}' | '\u{200d}' => {
            let base = before.find(|other| *other != '\u{fe0f}');
            base.is_some_and(takes_one) && after.is_some_and(takes_one)
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn escapes_and_overrides_are_spelt_out() {
        assert_eq!(
            printable("a\u{1b}[2J\u{202e}b\n李"),
            "a\\u{1b}[2J\\u{202e}b\\n李"
        );
        assert_eq!(quoted("Pay\" on bank"), r#""Pay\" on bank""#);
    }

    #[test]
    fn what_shows_as_nothing_is_spelt_out_unless_a_script_needs_it() {
        for hidden in "\u{200b}\u{200c}\u{200d}\u{2060}\u{feff}\u{ad}\u{34f}\u{180e}\u{3164}\u{2800}\u{fe0f}\u{e0041}\u{e0100}".chars() {
            let spelt = format!("a{}b", hidden.escape_unicode());
            assert_eq!(printable(&format!("a{hidden}b")), spelt);
        }
        for honest in ["می\u{200c}خواهم", "❤\u{fe0f}\u{200d}🔥", "e\u{301}"] {
            assert_eq!(printable(honest), honest);
        }
        assert_eq!(printable("🔥\u{200d}\u{200d}🔥"), "🔥\\u{200d}\\u{200d}🔥");
    }

    #[test]
    fn file_names_stay_in_their_folder() {
        for (given, safe) in [
            ("../../.ssh/id", "id"),
            ("..", "file"),
            ("C:\\x\\.bashrc", "bashrc"),
            ("résumé.txt", "résumé.txt"),
            ("a\u{202e}gpj.exe", "a_gpj.exe"),
        ] {
            assert_eq!(safe_file_name(given), safe);
        }
        assert!(safe_file_name(&format!("{}.pdf", "é".repeat(400))).ends_with("é.pdf"));
    }

    proptest! {
        #[test]
        fn any_text_is_bounded(text in ".{0,300}", max in 0usize..200) {
            prop_assert!(clip(&text, max).len() <= max);
            let name = safe_file_name(&text);
            prop_assert!(name.len() <= 200 && !name.contains('/') && !name.starts_with('.'));
        }
    }
}
