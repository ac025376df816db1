//! What the script reads about an element: gathering it across frames, comparing it, and the copy
//! that people see.

use countersign_proto::origin::without_query;
use countersign_proto::text::quoted;
use countersign_proto::v1::{self, ElementKind, FormKind};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Scope, Target};
use crate::driver::page::{Document, Page, Stop};
use crate::driver::redact::{MASK, Mask};

const CONTEXT_BYTES: usize = 4000;
const VALUE_BYTES: usize = 500;
const LABEL_BYTES: usize = 200;
const ENTRIES: usize = 40;
/// A hidden field whose name has one of these holds a credential.
const CREDENTIAL_NAMES: [&str; 8] = [
    "token",
    "csrf",
    "xsrf",
    "nonce",
    "secret",
    "passw",
    "session",
    "signature",
];

#[derive(Clone, Deserialize)]
pub struct Reading {
    pub facts: Facts,
    pub evidence: Option<Evidence>,
    /// The guard will see no event.
    #[serde(default)]
    pub blind: bool,
}

/// See `facts.js`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Facts {
    pub role: String,
    pub name: String,
    pub kind: Kind,
    form: Form,
    pub origin: String,
    method: String,
    url: String,
    markup: String,
    pub secret: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    PlainLink,
    Field,
    Editor,
    Choice,
    Opener,
    Submit,
    Button,
    Other,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Form {
    None,
    Search,
    Other,
}

/// See `evidence.js`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Evidence {
    context: String,
    fields: Vec<Field>,
    amounts: Vec<Amount>,
    pinned: Vec<Pin>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Pin {
    text: String,
    secret: bool,
}

#[derive(Clone, Serialize, Deserialize)]
struct Field {
    label: String,
    value: String,
    sent: String,
    hidden: bool,
    secret: bool,
    own: bool,
}

#[derive(Clone, Serialize, Deserialize)]
struct Amount {
    amount: String,
    /// Only for show: the words beside an amount may be a clock.
    line: String,
}

impl Scope {
    /// The `Scope` of `evidence.js` for one document.
    pub fn for_script(&self, document: &Document) -> Value {
        let pins = self
            .pins
            .iter()
            .filter(|(holder, _)| holder.frame_id == document.frame_id);
        json!({"ignore": self.ignore, "pins": pins.map(|(_, reference)| reference).collect::<Vec<_>>()})
    }
}

impl Page {
    pub(super) async fn read_evidence(
        &self,
        target: &Target,
        scope: &Scope,
    ) -> Result<Reading, Stop> {
        self.uncover(&target.document.frame_id).await?;
        let arguments = [json!(target.reference), scope.for_script(&target.document)];
        let mut reading = self.call(&target.document, "read", &arguments).await?;
        self.add_other_frames(&mut reading, &target.document, scope)
            .await?;
        Ok(reading)
    }

    /// Adds the evidence that a document cannot see: the amounts in the frames above it, and pins
    /// in other frames.
    pub(super) async fn add_other_frames(
        &self,
        reading: &mut Reading,
        own: &Document,
        scope: &Scope,
    ) -> Result<(), Stop> {
        let Some(evidence) = &mut reading.evidence else {
            return Ok(());
        };
        let mut above = own.parent_id.clone();
        while let Some(frame_id) = above {
            let document = self.document(&frame_id).await?;
            evidence.amounts.extend(
                self.call::<Vec<Amount>>(&document, "amounts", &[json!(scope.ignore)])
                    .await?,
            );
            above = document.parent_id;
        }
        for (document, reference) in scope
            .pins
            .iter()
            .filter(|(holder, _)| holder.frame_id != own.frame_id)
        {
            evidence
                .pinned
                .push(self.call(document, "pinned", &[json!(reference)]).await?);
        }
        Ok(())
    }
}

impl Facts {
    /// For use in a sentence.
    pub fn describe(&self, mask: &Mask) -> String {
        let role = if self.role == "generic" {
            "element"
        } else {
            &self.role
        };
        if self.name.is_empty() {
            role.to_owned()
        } else {
            format!("{role} {}", quoted(&mask.apply(&self.name)))
        }
    }

    pub fn display(&self, reference: &str, mask: &Mask) -> v1::Element {
        let kind = match self.kind {
            Kind::PlainLink => ElementKind::PlainLink,
            Kind::Field => ElementKind::Field,
            Kind::Editor => ElementKind::Editor,
            Kind::Choice => ElementKind::Choice,
            Kind::Opener => ElementKind::Opener,
            Kind::Submit => ElementKind::Submit,
            Kind::Button => ElementKind::Button,
            Kind::Other => ElementKind::Other,
        };
        let form = match self.form {
            Form::None => FormKind::Unspecified,
            Form::Search => FormKind::Search,
            Form::Other => FormKind::Other,
        };
        v1::Element {
            r#ref: reference.to_owned(),
            role: self.role.clone(),
            name: mask.clip(&self.name, VALUE_BYTES),
            kind: kind.into(),
            form: form.into(),
            origin: self.origin.clone(),
            destination: mask.clip(&self.destination(), VALUE_BYTES),
        }
    }

    /// How `now` differs. Where it leads counts only if `approved`: the effect does not depend on
    /// it.
    pub fn difference(&self, now: &Self, approved: bool, mask: &Mask) -> Option<String> {
        if (&self.role, &self.name) != (&now.role, &now.name) {
            Some(format!("it is now the {}", now.describe(mask)))
        } else if (self.kind, self.form) != (now.kind, now.form) || self.origin != now.origin {
            Some("it has become another kind of control, or its form another kind of form".into())
        } else if approved && self.destination() != now.destination() {
            Some(change(
                "its destination",
                &self.destination(),
                &now.destination(),
                mask,
            ))
        } else if approved && (&self.url, &self.markup) != (&now.url, &now.markup) {
            Some("the query of its destination, or an attribute that decides what it sends, has changed".into())
        } else {
            None
        }
    }

    fn destination(&self) -> String {
        format!("{} {}", self.method, without_query(&self.url))
            .trim()
            .to_owned()
    }
}

impl Evidence {
    /// The first thing in which `now` differs, in words.
    pub fn difference(&self, now: &Self, mask: &Mask) -> Option<String> {
        if let Some(pair) =
            first_difference(&self.amounts, &now.amounts, |a, b| a.amount == b.amount)
        {
            let [before, after] =
                pair.map(|amount| amount.map_or("", |amount| amount.line.as_str()));
            return Some(change("an amount on the page", before, after, mask));
        }
        if let Some(pair) = first_difference(&self.fields, &now.fields, Field::is_same) {
            return Some(match pair {
                [Some(before), Some(after)] if before.label == after.label => {
                    let kind = if before.hidden {
                        "hidden field"
                    } else {
                        "field"
                    };
                    let what = format!("the {kind} {}", quoted(&mask.apply(&before.label)));
                    change(&what, before.shown_value(), after.shown_value(), mask)
                }
                [before, after] => {
                    let [before, after] =
                        [before, after].map(|field| field.map_or("", |field| field.label.as_str()));
                    change("the list of fields", before, after, mask)
                }
            });
        }
        let (before, after): (Vec<_>, Vec<_>) = (
            self.context.lines().collect(),
            now.context.lines().collect(),
        );
        if let Some(pair) = first_difference(&before, &after, |a, b| a == b) {
            let [before, after] = pair.map(|line| line.copied().unwrap_or_default());
            return Some(change("the text around it", before, after, mask));
        }
        let pair = first_difference(&self.pinned, &now.pinned, |a, b| a.text == b.text)?;
        let [before, after] = pair.map(|pin| pin.map_or("", Pin::shown_text));
        Some(change("a pinned element", before, after, mask))
    }

    /// Takes the acted-on field's value from `now`, since the action itself has typed it, and gives
    /// that value.
    pub fn accept_own_value<'a>(&mut self, now: &'a Self) -> Option<&'a str> {
        let (own, typed) = (
            self.fields.iter_mut().find(|f| f.own)?,
            now.fields.iter().find(|f| f.own)?,
        );
        (own.value, own.secret) = (typed.value.clone(), typed.secret);
        Some(&typed.value)
    }

    /// The bounded copy for approvers. What there is no room for is still checked.
    pub fn display(all: &[&Self], mask: &Mask) -> Option<v1::Evidence> {
        let first = all.first()?;
        let mut truncated = first.fields.len() > ENTRIES || first.amounts.len() > ENTRIES;
        let mut clip = |text: &str, limit: usize| {
            truncated |= text.len() > limit;
            mask.clip(text, limit)
        };
        let mut contexts: Vec<_> = all
            .iter()
            .map(|evidence| evidence.context.as_str())
            .collect();
        contexts.dedup();
        // Fields that hold something first, and amounts in the element's own context first.
        let mut fields: Vec<_> = first.fields.iter().collect();
        fields.sort_by_key(|field| {
            first.fields.len() > ENTRIES && matches!(field.value.as_str(), "" | "not checked")
        });
        let mut amounts: Vec<_> = first.amounts.iter().collect();
        if first.context.len() <= CONTEXT_BYTES {
            amounts.sort_by_cached_key(|amount| !first.context.contains(&amount.amount));
        }
        amounts.dedup_by_key(|amount| &amount.line);
        let field = |field: &&Field| v1::EvidenceField {
            label: clip(&field.label, LABEL_BYTES),
            value: clip(field.shown_value(), VALUE_BYTES),
            hidden: field.hidden,
        };
        Some(v1::Evidence {
            fields: fields.iter().take(ENTRIES).map(field).collect(),
            context: clip(&contexts.join("\n\n"), CONTEXT_BYTES),
            amounts: amounts
                .iter()
                .take(ENTRIES)
                .map(|amount| clip(&amount.line, LABEL_BYTES))
                .collect(),
            pinned: first
                .pinned
                .iter()
                .map(|pin| clip(pin.shown_text(), VALUE_BYTES))
                .collect(),
            truncated,
        })
    }
}

impl Field {
    /// Whether it is secret does not count: taking a picture for the approver may make it so.
    fn is_same(&self, other: &Self) -> bool {
        (&self.label, &self.value, &self.sent, self.hidden, self.own)
            == (
                &other.label,
                &other.value,
                &other.sent,
                other.hidden,
                other.own,
            )
    }

    fn shown_value(&self) -> &str {
        let credential = self.hidden
            && CREDENTIAL_NAMES
                .iter()
                .any(|name| self.label.to_lowercase().contains(name));
        if (self.secret || credential) && !self.value.is_empty() {
            MASK
        } else {
            &self.value
        }
    }
}

impl Pin {
    fn shown_text(&self) -> &str {
        if self.secret { MASK } else { &self.text }
    }
}

fn first_difference<'a, T>(
    before: &'a [T],
    after: &'a [T],
    same: impl Fn(&T, &T) -> bool,
) -> Option<[Option<&'a T>; 2]> {
    let at = before
        .iter()
        .zip(after)
        .take_while(|(a, b)| same(a, b))
        .count();
    (at < before.len().max(after.len())).then(|| [before.get(at), after.get(at)])
}

fn change(what: &str, before: &str, after: &str, mask: &Mask) -> String {
    let (before, after) = (mask.apply(before), mask.apply(after));
    // In a long line, from the word before the one that differs.
    let same: usize = before
        .split_inclusive(' ')
        .zip(after.split_inclusive(' '))
        .take_while(|(a, b)| a == b)
        .map(|(a, _)| a.len())
        .sum();
    let from = before.floor_char_boundary(if same > 100 { same - 40 } else { 0 });
    match (&before[from..], &after[from..]) {
        _ if before == after => format!("{what} has changed"),
        ("", after) => format!("{what} now has {}", quoted(after)),
        (before, "") => format!("{what} no longer has {}", quoted(before)),
        (before, after) => format!("{what} was {} and is now {}", quoted(before), quoted(after)),
    }
}
