//! What a person was shown of the writes that they have approved since the agent's last input.
//!
//! A page often completes what it has just made with a second request. That needs no card of its
//! own if it tells the site nothing that the first ones did not.

use std::collections::HashSet;

use percent_encoding::percent_decode_str;

use super::shape::{Anatomy, Field, hash};

const MOST_DIGESTS: usize = 4000;
/// A shorter value, a number or a switch means something only under its own name.
const DISTINCTIVE_BYTES: usize = 4;

/// Digests of addresses, names, fields and the pieces of paths.
#[derive(Clone, Default)]
pub(super) struct Shown(HashSet<u64>);

impl Shown {
    pub(super) fn of(anatomy: &Anatomy<'_>) -> Self {
        let request = anatomy.request;
        let made_in = (request.methods == ["POST"]).then(|| hash(("made in", anatomy.place())));
        let path = percent_decode_str(request.url.path()).decode_utf8_lossy();

        let fields = anatomy.carried().flat_map(|field| {
            let whole = [hash(("name", field.name)), hash((field.name, field.value))];
            whole.into_iter().chain(pieces(field.value))
        });
        let all = made_in.into_iter().chain(pieces(&path)).chain(fields);
        Self(all.take(MOST_DIGESTS).collect())
    }

    pub(super) fn extend(&mut self, other: &Self) {
        let room = MOST_DIGESTS.saturating_sub(self.0.len());
        self.0.extend(other.0.iter().take(room));
    }

    /// It sets fields of an item that an approved POST has made, to what the person has seen.
    pub(super) fn is_restated_by(&self, anatomy: &Anatomy<'_>) -> bool {
        let Some((collection, id)) = anatomy.place().rsplit_once('/') else {
            return false;
        };
        let is_known = |field: &Field<'_>| {
            let is_text = field.value.len() >= DISTINCTIVE_BYTES
                && field.value.contains(['/', '.'])
                && field.value.contains(char::is_alphabetic);
            let is_known_path = is_text
                && self.0.contains(&hash(("name", field.name)))
                && pieces(field.value).all(|piece| self.0.contains(&piece));
            field.value == id || self.0.contains(&hash((field.name, field.value))) || is_known_path
        };

        anatomy.request.methods == ["PATCH"]
            && anatomy.address.ends_with("{id}")
            && self.0.contains(&hash(("made in", collection)))
            && anatomy.operations().is_empty()
            && anatomy.opaque().is_none()
            && anatomy.carried().all(is_known)
    }
}

fn pieces(path: &str) -> impl Iterator<Item = u64> {
    path.split('/').map(|piece| hash(("piece", piece)))
}
