//! Catches a profile that exists only because its name was mistyped. It would have the defaults,
//! and so the whole web, while the profile that was meant would lack the rule.

use std::collections::HashMap;

use countersign_proto::Failure;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

/// `text` is a configuration that has parsed. A refusal starts with the line.
pub(super) fn check(text: &str) -> Result<(), Failure> {
    let text = text.trim_start_matches('\u{feff}');
    let document = DeTable::parse(text).map_err(|error| Failure::invalid(error.message()))?;
    let profiles = document.get_ref().get("profiles");
    let Some(profiles) = profiles.and_then(|table| table.get_ref().as_table()) else {
        return Ok(());
    };

    let mut in_order: Vec<_> = profiles.iter().collect();
    in_order.sort_by_key(|(key, _)| key.span().start);

    let mut spellings = HashMap::new();
    for (key, table) in in_order {
        let name = key.get_ref();
        let before = text.get(..key.span().start).unwrap_or_default();
        let line = before.matches('\n').count() + 1;

        let folded = name.to_lowercase().replace('_', "-");
        if let Some(other) = spellings.insert(folded, name) {
            return Err(Failure::invalid(format!(
                "line {line}: `{name}` would be a second profile beside `{other}`. \
                 Spell them alike, or give it a name that differs by more."
            )));
        }

        // TOML makes a table for each name in a header's path, which has no place but that name's.
        let implied = table.span() == key.span() && holds_only_listed_tables(table);
        if implied && profiles.len() > 1 {
            return Err(Failure::invalid(format!(
                "line {line}: there is no [profiles.{name}], so this would make a new profile \
                 that reaches the whole web. Correct the name, or add that table."
            )));
        }
    }
    Ok(())
}

/// Whether all that it has are tables like `[[profiles.NAME.rules]]`.
fn holds_only_listed_tables(profile: &Spanned<DeValue<'_>>) -> bool {
    let lists_tables = |value: &Spanned<DeValue<'_>>| {
        let first = value.get_ref().as_array().and_then(|items| items.first());
        first.is_some_and(|item| item.get_ref().is_table())
    };
    let settings = profile.get_ref().as_table();
    settings.is_some_and(|settings| settings.values().all(lists_tables))
}
