//! What an element is and what activating it does, as `facts.js` reads it.

use countersign_proto::origin::without_query;
use countersign_proto::text::quoted;
use countersign_proto::v1::{self, ElementKind, FormKind};
use serde::{Deserialize, Serialize};

use super::change::in_words;
use crate::driver::redact::Mask;

const NAME_BYTES: usize = 500;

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
            name: mask.clip(&self.name, NAME_BYTES),
            kind: kind.into(),
            form: form.into(),
            origin: self.origin.clone(),
            destination: mask.clip(&self.destination(), NAME_BYTES),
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
            Some(in_words(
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
