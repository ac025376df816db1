//! How a rule matches an action.

use unicode_normalization::UnicodeNormalization;
use wildmatch::WildMatch;

use crate::origin::{Origin, OriginPattern};
use crate::v1::action::Kind;
use crate::v1::{Binding, Element, form_field};
use crate::verb::Verb;

/// What is absent matches anything.
#[derive(Clone, Debug)]
pub struct ActionPattern {
    pub origin: Option<OriginPattern>,
    pub verb: Option<Verb>,
    pub role: Option<String>,
    pub name: Option<String>,
}

/// One thing that an action does.
pub(super) struct Step<'a> {
    verb: Verb,
    /// Where it leads, or else where it is done.
    place: &'a str,
    element: Option<&'a Element>,
}

impl ActionPattern {
    pub(super) fn matches(&self, step: &Step<'_>) -> bool {
        let is_on = |pattern: &OriginPattern| {
            let origin = step.place.parse().ok().as_ref().and_then(Origin::of);
            origin.is_some_and(|origin| pattern.matches(&origin))
        };
        let has_role = |role: &String| step.element.is_some_and(|it| like(role, &it.role));
        let has_name = |name: &String| step.element.is_some_and(|it| like(name, &it.name));

        self.verb.is_none_or(|verb| verb == step.verb)
            && self.origin.as_ref().is_none_or(is_on)
            && self.role.as_ref().is_none_or(has_role)
            && self.name.as_ref().is_none_or(has_name)
    }
}

impl Step<'_> {
    /// Another way to do the same thing.
    pub(super) fn twin(&self) -> Option<Self> {
        let verb = self.verb.twin()?;
        Some(Self { verb, ..*self })
    }
}

pub(super) fn steps<'a>(kind: &'a Kind, binding: &'a Binding) -> impl Iterator<Item = Step<'a>> {
    verbs(kind).into_iter().map(|(verb, index)| {
        let element = binding.elements.get(index);
        let place = kind
            .url()
            .or(element.map(|element| element.origin.as_str()));
        Step {
            verb,
            place: place.unwrap_or(&binding.origin),
            element,
        }
    })
}

/// Whether a rule's `role` or `name` matches the element's.
pub fn like(pattern: &str, text: &str) -> bool {
    WildMatch::new_case_insensitive(&as_read(pattern)).matches(&as_read(text))
}

/// One spelling for texts that a person reads alike, so that no rule misses its element over how
/// either was encoded.
fn as_read(text: &str) -> String {
    let invisible = |c: &char| {
        matches!(
            c,
            '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}'
        )
    };
    let text: String = text.chars().filter(|c| !invisible(c)).nfkc().collect();
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Each thing that the action does, with the index of the element that it does it to.
fn verbs(kind: &Kind) -> Vec<(Verb, usize)> {
    let of_field = |field: &form_field::Kind| match field {
        form_field::Kind::Fill(_) => Verb::Fill,
        form_field::Kind::Select(_) => Verb::Select,
        form_field::Kind::Check(_) => Verb::Check,
    };

    match kind {
        Kind::FillForm(form) => {
            let fields = form.fields.iter().filter_map(|field| field.kind.as_ref());
            fields.map(of_field).zip(0..).collect()
        }
        Kind::Fill(fill) if fill.submit => vec![(Verb::Fill, 0), (Verb::Press, 0)],
        Kind::Type(_) => vec![(Verb::Type, 0), (Verb::Fill, 0)],
        Kind::Drag(_) => vec![(Verb::Drag, 0), (Verb::Drag, 1)],
        // So that it is no way round a rule on dragging, uploading or typing.
        Kind::Drop(drop) => {
            let upload = (!drop.artifact_ids.is_empty()).then_some(Verb::Upload);
            let fill = (!drop.items.is_empty()).then_some(Verb::Fill);
            let verbs = [Verb::Drop, Verb::Drag]
                .into_iter()
                .chain(upload)
                .chain(fill);
            verbs.map(|verb| (verb, 0)).collect()
        }
        kind => vec![(kind.verb(), 0)],
    }
}
