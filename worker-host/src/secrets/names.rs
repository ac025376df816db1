//! Tells a credential by its name, for cards, the ledger and the page's logs alike.
//!
//! The one list is `js/credential-names.json`, which the page's script reads too. Its patterns
//! match a name's words in lower case, so `apiKey`, `API_KEY` and `user[api-key]` are the same.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde::{Deserialize, Deserializer};

pub(crate) const LIST: &str = include_str!("../../js/credential-names.json");

/// No card's number is shorter.
const CARD_DIGITS: usize = 12;

#[expect(clippy::expect_used, reason = "the list is part of the source")]
static NAMES: LazyLock<Names> =
    LazyLock::new(|| serde_json::from_str(LIST).expect("the list of credential names is valid"));

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Names {
    secret: Pattern,
    /// India's postal code is a "PIN code".
    not_secret: Pattern,
    /// Holds a card's number, or the choice of a saved card.
    card: Pattern,
    /// A `token` is as often a currency, and a `session` a time of day.
    ambiguous: Pattern,
    anti_forgery: Pattern,
}

struct Pattern(Regex);

/// Whether a field must be hidden from an approver, and kept out of the ledger.
pub(crate) fn is_credential(name: &str, value: &str) -> bool {
    if is_switch(value) {
        return false;
    }

    let words = words_of(name);
    let digits = value.bytes().filter(u8::is_ascii_digit).count();
    names_secret(&words)
        || is_anti_forgery(name)
        || (NAMES.card.0.is_match(&words) && digits >= CARD_DIGITS)
        || (NAMES.ambiguous.0.is_match(&words) && !is_meant_for_people(value))
}

/// Hides each credential that stands after its name in a text, as in an address, JSON or XML.
pub(crate) fn mask_credentials_in(text: &str, mask: &str) -> String {
    #[expect(clippy::expect_used, reason = "the pattern is part of the source")]
    static PAIR: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?-u)([\w-]+)(=|": ?"|>)([\w.+/|%~-]{6,})"#).expect("the pattern is valid")
    });

    let hide = |pair: &Captures<'_>| match is_credential(&pair[1], &pair[3]) {
        true => [&pair[1], &pair[2], mask].concat(),
        false => pair[0].to_owned(),
    };
    PAIR.replace_all(text, hide).into_owned()
}

/// Whether a name may announce a credential. This is for logs, where nobody's decision depends on
/// the value.
pub(crate) fn may_name_credential(name: &str) -> bool {
    let words = words_of(name);
    names_secret(&words) || is_anti_forgery(name) || NAMES.ambiguous.0.is_match(&words)
}

/// Whether a field only proves that the site's own page sent the request.
pub(crate) fn is_anti_forgery(name: &str) -> bool {
    // Laravel's and Symfony's. Without its underscore the name says nothing.
    name == "_token" || NAMES.anti_forgery.0.is_match(&words_of(name))
}

fn names_secret(words: &str) -> bool {
    let words = NAMES.not_secret.0.replace_all(words, "");
    NAMES.secret.0.is_match(&words)
}

/// `mfa=off` holds no secret, and is just what an approver must see.
fn is_switch(value: &str) -> bool {
    const STATES: [&str; 10] = [
        "", "0", "1", "true", "false", "on", "off", "yes", "no", "null",
    ];
    STATES.iter().any(|state| value.eq_ignore_ascii_case(state))
}

/// A word, a ticker, a phrase, a date, a small number or an account's address, rather than
/// something generated to be unguessable.
fn is_meant_for_people(value: &str) -> bool {
    #[expect(clippy::expect_used, reason = "the pattern is part of the source")]
    static READABLE: LazyLock<Regex> = LazyLock::new(|| {
        let word = r"[a-z]?[A-Z]{1,8}[0-9]?(\.[a-z])?|[0-9][A-Z]{2,5}|[A-Z]?[a-z]{1,11}";
        let phrase = r"[^\s=]{1,20}(\s+[^\s=]{1,20})+";
        let number = "[0-9]{1,3}|[0-9]{4}-[0-9]{2}-[0-9]{2}|0x[0-9a-fA-F]{40}";
        Regex::new(&format!("^({word}|{phrase}|{number})$")).expect("the pattern is valid")
    });
    READABLE.is_match(value) && !value.starts_with("Bearer ") && !value.starts_with("Basic ")
}

pub(crate) fn words_of(name: &str) -> String {
    let mut spaced = String::with_capacity(name.len());
    let mut after_lower_case = false;
    for character in name.chars() {
        if after_lower_case && character.is_ascii_uppercase() {
            spaced.push(' ');
        }
        after_lower_case = character.is_ascii_lowercase();
        spaced.push(character.to_ascii_lowercase());
    }

    let words = spaced.split(|character: char| !character.is_ascii_alphanumeric());
    let words: Vec<&str> = words.filter(|word| !word.is_empty()).collect();
    words.join(" ")
}

impl<'de> Deserialize<'de> for Pattern {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let pattern = String::deserialize(deserializer)?;
        Regex::new(&pattern)
            .map(Self)
            .map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_credential_is_known_however_its_name_is_spelled() {
        let names = "api_key apiKey X-API-KEY user[api-key] apikey aws_secret_access_key \
            client_secret privateKey password2 user.pwd access_token refreshToken id_token \
            Authorization PHPSESSID session_id cardNumber cvv2 otp pin _csrf csrfmiddlewaretoken \
            authenticity_token __RequestVerificationToken _wpnonce _token";
        for name in names.split_whitespace() {
            assert!(is_credential(name, "maple"), "{name}");
        }
    }

    #[test]
    fn an_ambiguous_name_is_judged_by_its_value() {
        for (name, value, hidden) in [
            ("token", "USDC", false),
            ("from_token", "wETH", false),
            ("token", "1INCH", false),
            ("token", &*format!("0x{}", "a1".repeat(20)), false),
            ("session", "Morning", false),
            ("session", "2030-01-31", false),
            ("signature", "Best wishes, Ann", false),
            ("card", "Visa 4242", false),
            ("token", "maple-57-zr", true),
            ("token", "482913", true),
            ("token", "kQzTbWxRpL", true),
            ("auth", "Bearer abc", true),
            ("stripeToken", "tok_1Nq2", true),
            ("signature", "9f8e7d6c5b4a", true),
            ("card", "4242 4242 4242 4242", true),
        ] {
            assert_eq!(is_credential(name, value), hidden, "{name}={value}");
        }
    }

    #[test]
    fn what_only_sounds_like_a_credential_is_shown() {
        for (name, value) in [
            ("token_amount", "5000"),
            ("secret_name", "deploy-key-2"),
            ("shipping", "air"),
            ("passengers", "12"),
            ("PIN code", "560001"),
            ("paid_token", "USDC"),
            ("require_2fa", "false"),
            ("key", "PROJ-123"),
        ] {
            assert!(!is_credential(name, value), "{name}={value}");
        }
    }
}
