//! Keeps text from a page or a user bounded, and keeps it text.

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

/// `text` on one line, with everything that could steer a terminal or reorder what it shows spelt
/// out as an escape.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if steers(character) {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// A page's or user's text, bounded and in quotes, for use within a sentence.
pub fn quoted(text: &str) -> String {
    format!(
        "\"{}\"",
        printable(&clip(text, 200).replace('\\', "\\\\")).replace('"', "\\\"")
    )
}

/// A name that can be created in a folder without leaving it, hiding in it or looking like another.
pub fn safe_file_name(name: &str) -> String {
    let last = name.rsplit(['/', '\\']).next().unwrap_or_default();
    let plain: String = last
        .chars()
        .map(|c| {
            if steers(c) || "<>:\"|?*".contains(c) {
                '_'
            } else {
                c
            }
        })
        .collect();
    let plain = plain
        .trim_start_matches(['.', ' ', '-'])
        .trim_end_matches(['.', ' ']);
    let (stem, extension) = plain.split_at(
        plain
            .rfind('.')
            .filter(|dot| plain.len() - dot <= 16)
            .unwrap_or(plain.len()),
    );
    let stem = &stem[..stem.floor_char_boundary(180)];
    format!("{}{extension}", if stem.is_empty() { "file" } else { stem })
}

/// Control characters, line separators, and the marks, embeddings, overrides and isolates of
/// bidirectional text.
fn steers(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{061c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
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
