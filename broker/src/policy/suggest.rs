//! Drafts rules from what approvers have decided.

use std::collections::BTreeMap;

use countersign_proto::origin::OriginPattern;
use countersign_proto::text::printable;
use countersign_proto::v1::AuditEntry;
use toml::Value;

use crate::Config;

/// How often a thing must have been decided, always the same way, before it is worth a rule.
const ENOUGH: usize = 3;

/// TOML for a person to review: an `allow` rule for what was always approved, a `deny` for what was
/// always denied.
pub fn suggest_rules(entries: &[AuditEntry]) -> String {
    let mut tallies: BTreeMap<(&str, String), (usize, usize)> = BTreeMap::new();
    for entry in entries {
        let approved = match entry.event.as_str() {
            "action.approved" => true,
            "action.denied" => false,
            _ => continue,
        };
        if let Some(keys) = write_keys(entry).or_else(|| action_keys(entry)) {
            let tally = tallies.entry((&entry.profile, keys)).or_default();
            *if approved { &mut tally.0 } else { &mut tally.1 } += 1;
        }
    }

    let mut draft = String::new();
    for ((profile, keys), tally) in tallies {
        let (decision, note) = match tally {
            (approved, 0) if approved >= ENOUGH => {
                let note = format!("Approved {approved} times and never denied");
                ("allow", note)
            }
            (0, denied) if denied >= ENOUGH => {
                ("deny", format!("Denied {denied} times and never approved"))
            }
            _ => continue,
        };
        let profile = Value::from(profile);
        let rule =
            format!("# {note}.\n[[profiles.{profile}.rules]]\ndecision = \"{decision}\"\n{keys}\n");
        if Config::parse(&rule).is_ok() {
            draft += &rule;
        }
    }

    if draft.is_empty() {
        return format!(
            "# No write, and no action on a named element, has been decided the same way {ENOUGH} times.\n"
        );
    }
    format!(
        "# Review each rule: what it allows goes unasked whatever the totals and fields say, and a `*`\n\
         # in an address also matches longer paths.\n\n{draft}"
    )
}

/// The keys of a rule for an action on a named element.
fn action_keys(entry: &AuditEntry) -> Option<String> {
    let names = ["origin", "action", "role", "name"];
    let values = names.map(|name| entry.details.get(name).map_or("", String::as_str));
    let [origin, action, ..] = values;
    let fits = values.iter().all(|it| is_plain(it) && !it.contains('?'))
        && origin.parse::<OriginPattern>().is_ok()
        && action != "fill_form";

    let line = |(name, value)| format!("{name} = {}\n", Value::from(value));
    fits.then(|| names.into_iter().zip(values).map(line).collect())
}

/// The key of a rule for the shape of a write that is one request.
fn write_keys(entry: &AuditEntry) -> Option<String> {
    let (method, address) = entry.details.get("shape")?.split_once(' ')?;
    let operations = entry.details.get("operations").map_or("", String::as_str);
    if !is_plain(method) || method.contains('/') || !is_plain(address) {
        return None;
    }

    let mut fields = toml::Table::new();
    for operation in operations.lines() {
        let (name, value) = operation.split_once('=').filter(|_| is_plain(operation))?;
        // With two values for one field, no pattern would say the same.
        if fields.insert(name.to_owned(), value.into()).is_some() {
            return None;
        }
    }

    let (method, url) = (
        Value::from(method),
        Value::from(address.replace("{id}", "*")),
    );
    let fields = match fields.is_empty() {
        true => String::new(),
        false => format!(", fields = {}", Value::from(fields)),
    };
    Some(format!(
        "request = {{ method = {method}, url = {url}{fields} }}\n"
    ))
}

/// A page chooses its names: one with a wildcard would match more than was approved, and one that is
/// not printable could hide that from the reviewer.
fn is_plain(text: &str) -> bool {
    !text.is_empty() && !text.contains('*') && printable(text) == text
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decided(event: &str, name: &str, times: usize) -> Vec<AuditEntry> {
        let details = [
            ("origin", "https://a.example"),
            ("action", "click"),
            ("role", "button"),
            ("name", name),
        ];
        let details = details
            .map(|(key, value)| (key.to_owned(), value.to_owned()))
            .into();
        vec![
            AuditEntry {
                event: event.into(),
                profile: "p.1".into(),
                details,
                ..Default::default()
            };
            times
        ]
    }

    #[test]
    fn the_draft_parses_and_holds_only_settled_plain_names() {
        let entries = [
            decided("action.approved", "Next \"page\"", 3),
            decided("action.approved", "*", 5),
            decided("action.approved", "Pay", 4),
            decided("action.denied", "Pay", 1),
            decided("action.approved", "Rare", 2),
        ];
        let config = Config::parse(&suggest_rules(&entries.concat())).unwrap();
        let names: Vec<_> = config.profiles["p.1"]
            .rules
            .iter()
            .map(|rule| rule.name.as_deref())
            .collect();
        assert_eq!(names, [Some("Next \"page\"")]);
    }

    #[test]
    fn a_write_is_drafted_by_its_shape_and_operation() {
        let approved = |shape: &str, operations: &str| {
            let details = [("shape", shape), ("operations", operations)];
            let entry = AuditEntry {
                event: "action.approved".into(),
                profile: "p".into(),
                details: details
                    .map(|(key, value)| (key.into(), value.into()))
                    .into(),
                ..Default::default()
            };
            vec![entry; ENOUGH]
        };
        let entries = [
            approved("POST https://a.example/rows/{id}", "action=archive"),
            approved("POST https://a.example/*", ""),
            approved("POST https://a.example/rows", "action=*"),
        ];

        let draft = suggest_rules(&entries.concat());
        assert_eq!(Config::parse(&draft).unwrap().profiles["p"].rules.len(), 1);
        let request = r#"url = "https://a.example/rows/*", fields = { action = "archive" } }"#;
        assert!(draft.contains(request), "{draft}");
    }
}
