//! Drafts rules from what approvers have decided.

use std::collections::BTreeMap;

use countersign_proto::origin::OriginPattern;
use countersign_proto::text::printable;
use countersign_proto::v1::AuditEntry;

/// How often a thing must have been decided, always the same way, before it is worth a rule.
const ENOUGH: usize = 3;

/// TOML for a person to review: an `allow` rule for what was always approved, a `deny` for what was
/// always denied.
pub fn suggest_rules(entries: &[AuditEntry]) -> String {
    let mut tallies: BTreeMap<[&str; 5], (usize, usize)> = BTreeMap::new();
    for entry in entries {
        let detail = |key: &str| entry.details.get(key).map_or("", String::as_str);
        let [origin, action, role, name] = ["origin", "action", "role", "name"].map(detail);
        let key = [entry.profile.as_str(), origin, action, role, name];
        // A page chooses its names: one with a wildcard would match more than was approved, and one
        // that is not printable could hide that from the reviewer.
        let plain = key
            .iter()
            .all(|part| !part.is_empty() && !part.contains(['*', '?']) && printable(part) == *part);
        if !plain || origin.parse::<OriginPattern>().is_err() || action == "fill_form" {
            continue;
        }
        match entry.event.as_str() {
            "action.approved" => tallies.entry(key).or_default().0 += 1,
            "action.denied" => tallies.entry(key).or_default().1 += 1,
            _ => {}
        }
    }

    let mut draft = String::new();
    for ([profile, origin, action, role, name], tally) in tallies {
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
        let profile = toml::Value::from(profile);
        draft += &format!("# {note}.\n[[profiles.{profile}.rules]]\n");
        for (key, value) in [
            ("decision", decision),
            ("origin", origin),
            ("action", action),
            ("role", role),
            ("name", name),
        ] {
            draft += &format!("{key} = {}\n", toml::Value::from(value));
        }
        draft.push('\n');
    }
    if draft.is_empty() {
        return format!(
            "# No action on a named element has been decided the same way {ENOUGH} times.\n"
        );
    }
    format!(
        "# Review each rule: an allowed action runs whatever the page's totals and fields say.\n\n{draft}"
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Config;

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
}
