//! The role and name under which the agent last read each ref.
//!
//! They are taken from the text that it was given. A relabelling that a search or a cut-off view
//! left out has not been read, although the host has seen it.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use countersign_proto::text::quoted;
use serde::Deserialize;

use crate::driver::redact::Mask;

/// Beyond this many refs, the half that was read longest ago is forgotten.
const REFS_KEPT: usize = 100_000;
/// An action may name an older snapshot than the newest.
const VERSIONS_KEPT: usize = 8;

/// What a snapshot would call an element now. See `labels.js`.
#[derive(Deserialize)]
pub struct Label {
    role: String,
    name: String,
    text: Option<String>,
    guess: String,
}

#[derive(Default)]
pub struct Labels(HashMap<String, Vec<Seen>>);

/// One line of a snapshot, as far as it says which control this is.
#[derive(Clone)]
pub struct Seen {
    role: String,
    name: String,
    /// It is clickable and has no name, so `name` is its text.
    by_text: bool,
    /// The page gave it no name, and `name` is the snapshot's guess.
    guessed: bool,
    /// The number of the first snapshot that showed it so.
    since: u64,
    last_read: Instant,
}

pub struct Relabelled {
    pub before: String,
    pub after: String,
    /// Set if only the name differs, which may be by time passing.
    pub names: Option<(String, String)>,
    pub age: Duration,
}

impl Labels {
    /// Notes the lines of a view that the agent is given.
    pub fn record(&mut self, snapshot: u64, view: &str) {
        let now = Instant::now();
        for (reference, seen) in view.lines().filter_map(|line| parse(line, snapshot, now)) {
            let versions = self.0.entry(reference.to_owned()).or_default();
            match versions.last_mut() {
                Some(last) if (&last.role, &last.name) == (&seen.role, &seen.name) => {
                    last.last_read = now
                }
                // A later page of an old listing.
                Some(last) if last.since > snapshot => {}
                _ => versions.push(seen),
            }
            if versions.len() > VERSIONS_KEPT {
                versions.remove(0);
            }
        }

        if self.0.len() > REFS_KEPT {
            let last_read = |versions: &[Seen]| versions.last().map(|seen| seen.last_read);
            let mut times: Vec<_> = self
                .0
                .values()
                .map(|versions| last_read(versions))
                .collect();
            let median = *times.select_nth_unstable(REFS_KEPT / 2).1;
            self.0.retain(|_, versions| last_read(versions) > median);
        }
    }

    /// How the agent knew a ref when it had read up to this snapshot.
    pub fn as_of(&self, reference: &str, snapshot: u64) -> Option<Seen> {
        let versions = self.0.get(reference)?;
        let known = versions.iter().rfind(|seen| seen.since <= snapshot);
        known.or(versions.first()).cloned()
    }
}

impl Seen {
    pub fn compare(&self, now: &Label, mask: &Mask) -> Option<Relabelled> {
        // A snapshot gives no role to what only styles its text, and calls any frame an iframe.
        let unstyled = [
            "code",
            "emphasis",
            "strong",
            "subscript",
            "superscript",
            "mark",
            "time",
            "rowgroup",
        ];
        let same_role = self.role == now.role
            || self.role == "iframe"
            || (self.role == "generic" && unstyled.contains(&now.role.as_str()));
        let text = now
            .text
            .as_ref()
            .filter(|_| self.by_text && now.name.is_empty());
        if same_role && self.by_text && text.is_none() && now.name.is_empty() {
            return None;
        }

        let guess = Some(&now.guess).filter(|_| self.guessed && now.name.is_empty());
        let (before, after) = (
            mask.apply(&self.name),
            mask.apply(text.or(guess).unwrap_or(&now.name)),
        );
        // A snapshot and a name may space the same words differently.
        let letters = |name: &str| name.replace(' ', "");
        if same_role && letters(&before) == letters(&after) {
            return None;
        }
        let describe = |role: &str, name: &str| match name {
            "" => role.to_owned(),
            _ => format!("{role} {}", quoted(name)),
        };
        Some(Relabelled {
            before: describe(&self.role, &before),
            after: describe(&now.role, &after),
            names: same_role.then(|| (before.into_owned(), after.into_owned())),
            age: self.last_read.elapsed(),
        })
    }
}

/// Undoes what `lines.rs` and `views.rs` write: `+ - button "Pay" [disabled] [ref=e7]: text`.
fn parse(line: &str, since: u64, last_read: Instant) -> Option<(&str, Seen)> {
    let (head, tail) = line.split_once(" [ref=")?;
    let (reference, content) = tail.split_once(']')?;
    let head = head.trim_start_matches(['+', '-', ' ']);
    let role = head.split(' ').next()?;

    let quoted = head
        .split_once('"')
        .and_then(|(_, rest)| rest.rsplit_once('"'));
    let text = content
        .strip_prefix(": ")
        .filter(|_| role == "generic" && head.contains("[cursor=pointer]"));
    let name = match (quoted, text) {
        (Some((name, _)), _) => unescape(&name.replace("[ref\\=", "[ref=")),
        (None, Some(text)) => text.replace("[ref\\=", "[ref="),
        (None, None) => String::new(),
    };
    let by_text = quoted.is_none() && text.is_some();
    Some((
        reference,
        Seen {
            role: role.to_owned(),
            name,
            by_text,
            guessed: head.contains("\" [guessed]"),
            since,
            last_read,
        },
    ))
}

fn unescape(name: &str) -> String {
    let parts: Vec<_> = name
        .split("\\\\")
        .map(|part| part.replace("\\\"", "\""))
        .collect();
    parts.join("\\")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn differs(labels: &Labels, snapshot: u64, role: &str, name: &str) -> bool {
        let now = Label {
            role: role.into(),
            name: name.into(),
            text: None,
            guess: String::new(),
        };
        let seen = labels.as_of("e1", snapshot).unwrap();
        seen.compare(&now, &Mask::default()).is_some()
    }

    #[test]
    fn a_ref_is_known_as_the_named_snapshot_showed_it() {
        let mut labels = Labels::default();
        labels.record(
            1,
            r#"- button "Say \"hi\" \\ [ref\=e9]" [pressed] [ref=e1]: "x""#,
        );
        labels.record(3, "  - list [ref=e0]:\n+   - link \"Mute\" [ref=e1]:");

        assert!(!differs(&labels, 2, "button", r#"Say "hi" \ [ref=e9]"#));
        assert!(differs(&labels, 2, "link", "Mute"));
        assert!(!differs(&labels, 3, "link", "Mute"));
        assert!(differs(&labels, 3, "button", "Mute"));
    }
}
