//! Lengths of time as people write them, in the configuration and on the command line.

use std::time::Duration;

use serde::Deserializer;
use serde::de::{Error, Visitor};

use crate::Failure;
use crate::text::quoted;

/// Reads `90s`, `1H` or `5 Minutes`. Case does not matter, except that a bare `M` is refused.
pub fn parse(text: &str) -> Result<Duration, Failure> {
    // Some tools take it for minutes and others for months, and either guess can do harm.
    let mut units = text.split(|c: char| !c.is_alphabetic());
    if units.any(|unit| unit == "M") {
        return Err(Failure::invalid(format!(
            "The M in {} could mean minutes or months. Write `min` or `months`.",
            quoted(text)
        )));
    }

    humantime::parse_duration(&text.trim().to_lowercase()).map_err(|error| {
        Failure::invalid(format!(
            "{} is not a length of time ({error}). Write it like 90s, 5m or 7d.",
            quoted(text)
        ))
    })
}

/// For `#[serde(deserialize_with)]`, on a `Duration` or an `Option` of one.
pub fn deserialize<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: From<Duration>,
{
    deserializer.deserialize_str(Written).map(T::from)
}

struct Written;

impl Visitor<'_> for Written {
    type Value = Duration;

    fn expecting(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("a length of time with its unit, such as \"90s\", \"5m\" or \"7d\"")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Duration, E> {
        parse(text).map_err(E::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn case_and_spacing_do_not_change_a_duration() {
        for (text, millis) in [
            ("1H", 3_600_000),
            ("5 Minutes", 300_000),
            (" 5\u{a0}MIN ", 300_000),
            ("1H 30m", 5_400_000),
            ("1.5h", 5_400_000),
            ("250MS", 250),
            ("1 Month", 2_630_016_000),
        ] {
            assert_eq!(parse(text), Ok(Duration::from_millis(millis)), "{text}");
        }
    }

    #[test]
    fn a_unit_is_never_guessed() {
        for text in ["5M", "5 M", "1h30M", "5M 10s"] {
            let message = parse(text).unwrap_err().message;
            assert!(message.contains("minutes or months"), "{message}");
        }
        for text in ["5", "", "-5m", "1,5h", "five minutes"] {
            let message = parse(text).unwrap_err().message;
            assert!(message.contains("is not a length of time"), "{message}");
        }
    }
}
