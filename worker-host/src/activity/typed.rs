//! What the agent has typed, so that a request which carries it is never taken for the page's own.

use std::collections::VecDeque;

const REMEMBERED: usize = 512;
/// Shorter text counts only as a whole value, or it would be found in everything.
const DISTINCTIVE_CHARACTERS: usize = 4;
/// Longer text is recognised by its start.
const PIECE_CHARACTERS: usize = 64;
const PIECES: usize = 4;

/// In lower case, the newest first.
#[derive(Default)]
pub(crate) struct TypedText(VecDeque<String>);

impl TypedText {
    /// Keeps the longest pieces between the characters that an editor would turn into markup.
    pub(crate) fn add(&mut self, text: &str) {
        let pieces = text.split(['\n', '\r', '&', '<', '>', '"', '\'', '\\']);
        let mut pieces: Vec<&str> = pieces.map(str::trim).collect();
        pieces.retain(|piece| piece.chars().count() >= DISTINCTIVE_CHARACTERS);
        pieces.sort_by_key(|piece| std::cmp::Reverse(piece.len()));
        pieces.truncate(PIECES);
        pieces.push(text.trim());

        for piece in pieces {
            let start: String = piece.chars().take(PIECE_CHARACTERS).collect();
            let start = start.to_lowercase();
            if !start.is_empty() && !self.0.contains(&start) {
                self.0.truncate(REMEMBERED - 1);
                self.0.push_front(start);
            }
        }
    }

    /// The pieces in `text` that are too long to be there by chance.
    pub(crate) fn distinctive_in(&self, text: &str) -> impl Iterator<Item = &String> {
        let text = if self.0.is_empty() {
            String::new()
        } else {
            text.to_lowercase()
        };
        let is_in = move |typed: &&String| {
            typed.chars().count() >= DISTINCTIVE_CHARACTERS && text.contains(*typed)
        };
        self.0.iter().filter(is_in)
    }

    /// A person has approved sending these, so a request that carries them is no news.
    pub(crate) fn forget(&mut self, pieces: &[String]) {
        self.0.retain(|typed| !pieces.contains(typed));
    }

    pub(crate) fn is_in(&self, text: &str) -> bool {
        let text = text.to_lowercase();
        self.0.iter().any(|typed| match typed.chars().count() {
            DISTINCTIVE_CHARACTERS.. => text.contains(typed),
            _ => text.trim() == typed || text.rsplit('/').next() == Some(typed),
        })
    }
}
