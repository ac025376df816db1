//! Puts into words what `baseline.js` has found changed.

use countersign_proto::text::quoted;
use serde::Deserialize;

use crate::driver::redact::{MASK, Mask};
use crate::secrets::names::{is_anti_forgery, is_credential};

/// The first difference between the page as it was prepared and as it is.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Change {
    subject: Subject,
    /// What a person would call the field, or the element that has the state.
    label: String,
    /// Under which the field is sent.
    name: String,
    secret: bool,
    before: String,
    after: String,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Subject {
    Text,
    Time,
    Link,
    Image,
    Frame,
    Field,
    HiddenField,
    Fields,
    Selection,
    State,
    Pin,
    Address,
    /// The page keeps a bounded number of baselines.
    Forgotten,
    #[default]
    Replaced,
}

impl Change {
    /// A frame that was evidence has another document, or none.
    pub fn frame_replaced() -> Self {
        Self::default()
    }

    pub fn describe(&self, mask: &Mask) -> String {
        let label = quoted(&mask.apply(&self.label));
        let what = match self.subject {
            Subject::Text => "the page's text".to_owned(),
            Subject::Time => "a time on the page".to_owned(),
            Subject::Link => "a link on the page".to_owned(),
            Subject::Image => "the page's imagery".to_owned(),
            Subject::Frame => "the list of frames".to_owned(),
            Subject::Field => format!("the field {label}"),
            Subject::HiddenField => format!("the hidden field {label}"),
            Subject::Fields => "the list of fields".to_owned(),
            Subject::Selection => "the selection".to_owned(),
            Subject::State => format!("the state of {label}"),
            Subject::Pin => "a pinned element".to_owned(),
            Subject::Address => return "the page has changed its address".into(),
            Subject::Forgotten => return "too many actions have been prepared since".into(),
            Subject::Replaced => return "a frame of the page has been replaced".into(),
        };

        let is_field = matches!(self.subject, Subject::Field | Subject::HiddenField);
        let [before, after] = [&self.before, &self.after].map(String::as_str);
        let withheld = |value| is_field && is_withheld(&self.name, &self.label, value);
        if self.secret || withheld(before) || withheld(after) {
            let [before, after] = [before, after].map(masked);
            return in_words(&what, before, after, mask);
        }
        in_words(&what, before, after, mask)
    }
}

/// Whether a field's value is a credential or a token, which no approver needs and no ledger keeps.
pub(super) fn is_withheld(name: &str, label: &str, value: &str) -> bool {
    let is_state = matches!(value, "checked" | "not checked" | "mixed");
    let tells = |name| is_credential(name, value) || is_anti_forgery(name);
    !is_state && (tells(name) || tells(label))
}

/// That a secret field is empty is no secret.
pub(super) fn masked(value: &str) -> &str {
    if value.is_empty() { value } else { MASK }
}

pub(super) fn in_words(what: &str, before: &str, after: &str, mask: &Mask) -> String {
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn described(name: &str, before: &str, after: &str) -> String {
        let change = json!({
            "subject": "hidden_field", "label": name, "name": name, "before": before, "after": after,
        });
        let change: Change = serde_json::from_value(change).unwrap();
        change.describe(&Mask::default())
    }

    #[test]
    fn a_refusal_gives_both_values_unless_they_are_credentials() {
        assert_eq!(
            described("token", "USDC", "DAI"),
            r#"the hidden field "token" was "USDC" and is now "DAI""#
        );
        assert_eq!(
            described("api_key", "maple-57-zr", "birch-12-ab"),
            r#"the hidden field "api_key" has changed"#
        );
    }

    #[test]
    fn a_long_line_is_quoted_from_near_its_difference() {
        let lead = "word ".repeat(200);
        let words = described("memo", &format!("{lead}ann"), &format!("{lead}bob"));
        assert!(words.contains("word ann\"") && words.ends_with("word bob\""));
    }
}
