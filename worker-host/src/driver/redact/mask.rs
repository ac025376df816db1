//! Finds many secrets in a text at once, and replaces them.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use aho_corasick::{AhoCorasick, AhoCorasickKind};

use super::{DISTINCTIVE, MASK};

/// Batches are merged only up to this many bytes, which bounds the time that adding a secret takes.
const BATCH_BYTES: usize = 128 << 10;

/// The spellings of all secrets at one moment.
///
/// An automaton cannot be added to, and building one of all secrets for each new one would be
/// quadratic. So there are a few, and two are merged when they have grown to a like size.
#[derive(Clone, Default)]
pub struct Mask {
    batches: Vec<Arc<Batch>>,
    /// Some secret is not among the batches, so no text is safe to show.
    total: bool,
}

struct Batch {
    /// Longest first.
    spellings: Vec<String>,
    bytes: usize,
    searcher: AhoCorasick,
}

impl Mask {
    /// A mask that hides every text whole.
    pub(super) fn total() -> Self {
        Self {
            batches: Vec::new(),
            total: true,
        }
    }

    /// Whether one is a copy of the other.
    pub fn is_same(&self, other: &Self) -> bool {
        let batches = |mask: &Self| Vec::from_iter(mask.batches.iter().map(Arc::as_ptr));
        self.total == other.total && batches(self) == batches(other)
    }

    pub fn is_empty(&self) -> bool {
        self.batches.is_empty() && !self.total
    }

    pub fn spellings(&self) -> Vec<&str> {
        self.longer_than(0).collect()
    }

    /// The spellings of more than so many bytes.
    pub fn longer_than(&self, bytes: usize) -> impl Iterator<Item = &str> {
        self.batches.iter().flat_map(move |batch| {
            let spellings = batch.spellings.iter().map(String::as_str);
            spellings.take_while(move |spelling| spelling.len() > bytes)
        })
    }

    /// Only the secrets that occur in `text`.
    pub fn within(&self, text: &str) -> Self {
        if self.total {
            return Self::total();
        }

        let present: BTreeSet<&str> = self
            .occurrences(text)
            .filter(|found| stands_out(text, found))
            .map(|found| &text[found])
            .collect();
        let mut narrowed = Self::default();
        narrowed.append(present.into_iter().map(String::from).collect());
        narrowed
    }

    pub fn apply<'a>(&self, text: &'a str) -> Cow<'a, str> {
        if self.total && !text.is_empty() {
            return MASK.into();
        }

        // Secrets that overlap are hidden together, or the end of one would be left to read.
        let mut hidden: Vec<Range<usize>> = Vec::new();
        for found in self
            .occurrences(text)
            .filter(|found| stands_out(text, found))
        {
            match hidden.last_mut() {
                Some(last) if found.start < last.end && last.start < found.end => {
                    *last = last.start.min(found.start)..last.end.max(found.end);
                }
                _ => hidden.push(found),
            }
        }
        if hidden.is_empty() {
            return text.into();
        }
        hidden.sort_unstable_by_key(|range| range.start);

        let (mut masked, mut done) = (String::with_capacity(text.len()), 0);
        for range in hidden {
            if range.start >= done {
                masked.extend([&text[done..range.start], MASK]);
            }
            done = done.max(range.end);
        }
        (masked + &text[done..]).into()
    }

    /// Masks before it clips, since half a secret would not be recognised.
    pub fn clip(&self, text: &str, max_bytes: usize) -> String {
        countersign_proto::text::clip(&self.apply(text), max_bytes)
    }

    /// Every place where a spelling is, also within a word or another spelling, in no order.
    pub fn occurrences(&self, text: &str) -> impl Iterator<Item = Range<usize>> {
        let batches = self.batches.iter();
        batches
            .flat_map(move |batch| batch.searcher.find_overlapping_iter(text))
            .map(|found| found.range())
    }

    /// Adds spellings, together with the newest batches that are no larger.
    pub(super) fn merge(&mut self, mut spellings: Vec<String>) {
        let mut bytes: usize = spellings.iter().map(String::len).sum();
        while let Some(last) = self
            .batches
            .pop_if(|last| last.bytes <= 2 * bytes && last.bytes + bytes <= BATCH_BYTES)
        {
            spellings.extend_from_slice(&last.spellings);
            bytes += last.bytes;
        }
        self.append(spellings);
    }

    /// Adds spellings as a batch of their own.
    pub(super) fn append(&mut self, mut spellings: Vec<String>) {
        if spellings.is_empty() {
            return;
        }
        spellings.sort_by_key(|spelling| Reverse(spelling.len()));

        // Left to choose, the builder would make a DFA, which is many times as large.
        let built = AhoCorasick::builder()
            .kind(Some(AhoCorasickKind::ContiguousNFA))
            .build(&spellings);
        match built {
            Ok(searcher) => self.batches.push(Arc::new(Batch {
                bytes: spellings.iter().map(String::len).sum(),
                spellings,
                searcher,
            })),
            Err(error) => {
                tracing::error!(%error, "secrets cannot be searched for, so all text is masked");
                self.total = true;
            }
        }
    }
}

/// Whether an occurrence is long enough to be no accident, or else a word of its own.
fn stands_out(text: &str, found: &Range<usize>) -> bool {
    let in_word = |character: char| character.is_ascii_alphanumeric();
    let joined = text[..found.start].ends_with(in_word) || text[found.end..].starts_with(in_word);
    found.len() >= DISTINCTIVE || !joined
}
