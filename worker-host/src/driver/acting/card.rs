//! The part of the evidence that an approver is shown, and the bounds on it.

use countersign_proto::v1;
use serde::{Deserialize, Serialize};

use super::change::{is_withheld, masked};
use crate::driver::redact::Mask;

const CONTEXT_BYTES: usize = 4000;
const LABEL_BYTES: usize = 200;
const ENTRIES: usize = 40;
/// A card folds a long value, and unfolds it up to this size.
const VALUE_BYTES: usize = 64 << 10;
/// What long values may take together, so that an inbox of cards fits into one message.
const LONG_VALUES_BYTES: usize = 128 << 10;
/// What each value gets, however long the others are.
const SHORT_VALUE_BYTES: usize = 1000;

/// See `evidence.js`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Card {
    context: String,
    fields: Vec<Field>,
    pub amounts: Vec<Amount>,
    pub pinned: Vec<Pin>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Pin {
    text: String,
    secret: bool,
}

#[derive(Clone, Serialize, Deserialize)]
struct Field {
    label: String,
    name: String,
    value: String,
    hidden: bool,
    secret: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Amount {
    amount: String,
    /// The words around it.
    line: String,
}

/// Masks texts and cuts them to the room that is left.
pub(super) struct Room<'a> {
    mask: &'a Mask,
    left: usize,
    /// Something was cut.
    pub exceeded: bool,
}

impl<'a> Room<'a> {
    pub fn new(mask: &'a Mask) -> Self {
        Self {
            mask,
            left: LONG_VALUES_BYTES,
            exceeded: false,
        }
    }

    pub fn value(&mut self, text: &str) -> String {
        let shown = self.clip(text, self.left.clamp(SHORT_VALUE_BYTES, VALUE_BYTES));
        self.left = self.left.saturating_sub(shown.len());
        shown
    }

    fn clip(&mut self, text: &str, limit: usize) -> String {
        let masked = self.mask.apply(text);
        self.exceeded |= masked.len() > limit;
        countersign_proto::text::clip(&masked, limit)
    }
}

impl Card {
    /// For a write, whose own fields stand in the place of the page's.
    pub fn around(context: String, amounts: Vec<Amount>) -> Self {
        Self {
            context,
            fields: Vec::new(),
            amounts,
            pinned: Vec::new(),
        }
    }

    /// The bounded copy for approvers. What there is no room for is still checked.
    pub fn display(all: &[&Self], mask: &Mask) -> Option<v1::Evidence> {
        let first = all.first()?;
        let mut contexts: Vec<_> = all.iter().map(|card| card.context.as_str()).collect();
        contexts.dedup();

        // Fields that hold something first, and amounts in the element's own context first.
        let mut fields: Vec<_> = first.fields.iter().collect();
        if fields.len() > ENTRIES {
            fields.sort_by_key(|field| matches!(field.value.as_str(), "" | "not checked"));
        }
        let mut amounts: Vec<_> = first.amounts.iter().collect();
        if first.context.len() <= CONTEXT_BYTES {
            amounts.sort_by_cached_key(|amount| !first.context.contains(&amount.amount));
        }
        amounts.dedup_by_key(|amount| &amount.line);
        let crowded = fields.len() > ENTRIES || amounts.len() > ENTRIES;

        let mut room = Room::new(mask);
        let fields = fields.iter().take(ENTRIES).map(|field| v1::EvidenceField {
            label: room.clip(&field.label, LABEL_BYTES),
            value: room.value(field.shown_value()),
            hidden: field.hidden,
            ..Default::default()
        });
        Some(v1::Evidence {
            fields: fields.collect(),
            context: room.clip(&contexts.join("\n\n"), CONTEXT_BYTES),
            amounts: (amounts.iter().take(ENTRIES))
                .map(|amount| room.clip(&amount.line, LABEL_BYTES))
                .collect(),
            pinned: (first.pinned.iter())
                .map(|pin| {
                    room.value(if pin.secret {
                        masked(&pin.text)
                    } else {
                        &pin.text
                    })
                })
                .collect(),
            truncated: crowded || room.exceeded,
        })
    }
}

impl Field {
    fn shown_value(&self) -> &str {
        if self.secret || is_withheld(&self.name, &self.label, &self.value) {
            masked(&self.value)
        } else {
            &self.value
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(fields: &[(&str, &str)]) -> v1::Evidence {
        let field = |(name, value): &(&str, &str)| Field {
            label: (*name).into(),
            name: (*name).into(),
            value: (*value).into(),
            hidden: true,
            secret: false,
        };
        let card = Card {
            context: String::new(),
            fields: fields.iter().map(field).collect(),
            amounts: Vec::new(),
            pinned: Vec::new(),
        };
        Card::display(&[&card], &Mask::default()).unwrap()
    }

    #[test]
    fn long_values_are_whole_up_to_a_bound_and_never_crowd_out_a_short_one() {
        let letter = "Dear Ann, ".repeat(2000);
        let evidence = shown(&[("body", &letter)]);
        assert_eq!(
            (&evidence.fields[0].value, evidence.truncated),
            (&letter, false)
        );

        let huge = "x".repeat(1 << 20);
        let evidence =
            shown(&[[("body", huge.as_str()); 30].as_slice(), &[("to", "ann")]].concat());
        let bytes: usize = evidence.fields.iter().map(|field| field.value.len()).sum();
        assert!(evidence.truncated && bytes < 170 << 10, "{bytes}");
        assert_eq!(evidence.fields[30].value, "ann");
    }
}
