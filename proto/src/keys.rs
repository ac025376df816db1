//! Keys and chords, as an agent names them: `Enter`, `a`, `Control+Shift+ArrowLeft`.

use std::str::FromStr;

use crate::Failure;
use crate::text::quoted;

pub const ALT: u8 = 1;
pub const CONTROL: u8 = 2;
pub const META: u8 = 4;
pub const SHIFT: u8 = 8;

/// The keys that are not characters, by their DOM names.
const NAMED: &str = "Enter Tab Escape Backspace Delete Insert Home End PageUp PageDown ArrowUp ArrowDown ArrowLeft \
                     ArrowRight ContextMenu Alt Control Meta Shift F1 F2 F3 F4 F5 F6 F7 F8 F9 F10 F11 F12";

/// The plain character, the shifted one, the DOM code and the key code of each key of a US
/// keyboard that is not a letter or digit.
#[doc(hidden)]
pub const PUNCTUATION: [(char, char, &str, u32); 12] = [
    (' ', ' ', "Space", 32),
    (';', ':', "Semicolon", 186),
    ('=', '+', "Equal", 187),
    (',', '<', "Comma", 188),
    ('-', '_', "Minus", 189),
    ('.', '>', "Period", 190),
    ('/', '?', "Slash", 191),
    ('`', '~', "Backquote", 192),
    ('[', '{', "BracketLeft", 219),
    ('\\', '|', "Backslash", 220),
    (']', '}', "BracketRight", 221),
    ('\'', '"', "Quote", 222),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    Character(char),
    Named(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Chord {
    /// The sum of [`ALT`], [`CONTROL`], [`META`] and [`SHIFT`], as CDP takes it.
    pub modifiers: u8,
    pub key: Key,
}

pub fn modifier(name: &str) -> Result<u8, Failure> {
    match name.to_ascii_lowercase().as_str() {
        "alt" | "option" => Ok(ALT),
        "control" | "ctrl" | "controlormeta" => Ok(CONTROL),
        "meta" | "cmd" | "command" => Ok(META),
        "shift" => Ok(SHIFT),
        _ => Err(Failure::invalid(format!(
            "{} is not a modifier. Use Alt, Control, Meta or Shift.",
            quoted(name)
        ))),
    }
}

impl FromStr for Chord {
    type Err = Failure;

    fn from_str(text: &str) -> Result<Self, Failure> {
        // The last character is always part of the key, so that "Control++" is Control and plus.
        let front = &text[..text.floor_char_boundary(text.len().saturating_sub(1))];
        let (held, key) = text.split_at(front.rfind('+').map_or(0, |plus| plus + 1));
        let modifiers = held
            .split_terminator('+')
            .try_fold(0, |sum, name| modifier(name).map(|bit| sum | bit))?;
        Ok(Self {
            modifiers,
            key: key.parse()?,
        })
    }
}

impl FromStr for Key {
    type Err = Failure;

    fn from_str(text: &str) -> Result<Self, Failure> {
        if let Some(character) = character_of_code(text) {
            return Ok(Self::Character(character));
        }

        let mut characters = text.chars();
        let (first, second) = (characters.next(), characters.next());
        let name = match (text.to_ascii_lowercase().as_str(), first, second) {
            ("space", ..) => return Ok(Self::Character(' ')),
            ("return" | "numpadenter" | "\n" | "\r", ..) => "Enter",
            ("esc", ..) => "Escape",
            ("\t", ..) => "Tab",
            (_, Some(character), None) if !character.is_control() => {
                return Ok(Self::Character(character));
            }
            _ => text,
        };

        let mut names = NAMED.split(' ');
        let known = names.find(|known| known.eq_ignore_ascii_case(name));
        known.map(Self::Named).ok_or_else(|| {
            let text = quoted(text);
            let why = format!("{text} is not a key. Use one character, Space, or one of: {NAMED}.");
            Failure::invalid(why)
        })
    }
}

/// What a key types that is named by its code, such as `KeyA`, `Digit1` or `Slash`.
fn character_of_code(code: &str) -> Option<char> {
    let after = |prefix| code.strip_prefix(prefix)?.parse::<char>().ok();
    let letter = after("Key").filter(char::is_ascii_uppercase);
    let digit = after("Digit").filter(char::is_ascii_digit);
    let punctuation = PUNCTUATION.iter().find(|(_, _, name, _)| *name == code);

    let character = letter.or(digit).or(punctuation.map(|(plain, ..)| *plain))?;
    Some(character.to_ascii_lowercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chords_parse_in_their_usual_spellings() {
        for (text, modifiers, key) in [
            ("enter", 0, Key::Named("Enter")),
            ("\n", 0, Key::Named("Enter")),
            ("Ctrl+Shift+é", CONTROL | SHIFT, Key::Character('é')),
            ("Control++", CONTROL, Key::Character('+')),
            ("Control+KeyA", CONTROL, Key::Character('a')),
            ("Digit7", 0, Key::Character('7')),
            ("Slash", 0, Key::Character('/')),
            ("+", 0, Key::Character('+')),
        ] {
            assert_eq!(text.parse(), Ok(Chord { modifiers, key }));
        }
        for text in ["", "Control+", "Hyper+a", "hello", "Key", "KeyAB", "DigitX"] {
            assert!(text.parse::<Chord>().is_err(), "{text}");
        }
    }
}
