//! A profile's revision, to which approvals are bound.
//!
//! An upgrade must not change it, or it would void every pending approval. So a key that a later
//! version adds counts only where it differs from its default.

use countersign_proto::digest::sha256_hex;
use serde_json::{Value, json};

use super::Profile;

const REVISION_DIGITS: usize = 32;

/// The keys that count even at their defaults, as in the first release. Never add one.
const FIRST_KEYS: &str = "target storage start_from network origins deny_origins approval dry_run \
    rules safe_requests drop_requests background_requests ignore_selectors require_sandbox secrets \
    tenants agents approvers max_steps viewport";
/// The same within a rule or a request pattern, where a key's default is to be absent.
const FIRST_RULE_KEYS: &str = "decision origin action role name method url fields";

pub(super) fn of(profile: &Profile) -> String {
    digest(json!(profile), &json!(Profile::default()))
}

fn digest(mut profile: Value, defaults: &Value) -> String {
    let is_among = |keys: &str, key: &str| keys.split(' ').any(|first| first == key);

    if let Some(settings) = profile.as_object_mut() {
        settings.retain(|key, value| is_among(FIRST_KEYS, key) || *value != defaults[key]);

        let lists = settings.values_mut().filter_map(Value::as_array_mut);
        for rule in lists.flatten().filter_map(Value::as_object_mut) {
            rule.retain(|key, value| is_among(FIRST_RULE_KEYS, key) || !value.is_null());
        }
    }

    let mut revision = sha256_hex(profile.to_string().as_bytes());
    revision.truncate(REVISION_DIGITS);
    revision
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_rules() -> Profile {
        let settings = json!({
            "approval": "both",
            "rules": [{ "decision": "deny", "name": "Delete*" }],
            "safe_requests": [{ "url": "/search" }],
        });
        serde_json::from_value(settings).unwrap()
    }

    #[test]
    fn a_profile_has_the_revision_that_the_first_release_gave_it() {
        assert_eq!(of(&Profile::default()), "18d18a8c205e5e8bfb260eeaceffe765");
        assert_eq!(of(&with_rules()), "24936a2b6facebac5801fbef2f5bacd3");
    }

    #[test]
    fn a_new_key_counts_only_where_it_is_set() {
        let mut defaults = json!(Profile::default());
        defaults["locale"] = json!("en");

        for (locale, budget, same) in [
            ("en", None, true),
            ("de", None, false),
            ("en", Some(5), false),
        ] {
            let mut later = json!(with_rules());
            later["locale"] = json!(locale);
            later["rules"][0]["budget"] = json!(budget);
            assert_eq!(digest(later, &defaults) == of(&with_rules()), same);
        }
    }
}
