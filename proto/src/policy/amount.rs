//! Amounts of money as exact decimals, and how one is read from a request.

use std::fmt;
use std::str::FromStr;

use serde::de::{self, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::text::quoted;
use crate::v1::RequestSummary;

/// On each side of the point.
const DIGITS: usize = 18;
const ONE: u128 = 10_u128.pow(DIGITS as u32);
/// A binary float gives back a decimal of this many digits as it was written.
const FLOAT_DIGITS: usize = 15;

/// Never negative.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Amount(u128);

/// Where a request has its amount.
#[derive(Clone, Debug)]
pub struct AmountField {
    pub name: String,
    pub currency: Option<String>,
}

impl Amount {
    pub const MAX: Self = Self(u128::MAX);

    /// A sum that is too large to hold is over every limit.
    #[must_use]
    pub fn plus(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl AmountField {
    /// The amount, if a server could read the request in only one way. If not, why.
    pub fn read(&self, request: &RequestSummary) -> Result<Amount, String> {
        let name = quoted(&self.name);
        if request.truncated || !request.body.is_empty() {
            return Err("part of the request cannot be read as fields".into());
        }

        let mut fields = request.fields.iter().filter(|it| self.is_named(&it.label));
        let value = match (fields.next(), fields.next()) {
            (None, _) => return Err(format!("the request has no field {name}")),
            (Some(field), None) if field.label == self.name => &field.value,
            (Some(_), _) => return Err(format!("the field {name} is not one single value")),
        };
        self.check_currency(request)?;

        let number = self.without_currency(value.trim());
        let amount = number.parse().ok().filter(|_| !may_be_thousands(number));
        amount.ok_or_else(|| format!("{} in {name} is not a clear amount", quoted(value)))
    }

    /// Servers take `Total`, `total[]` and `total[0]` for `total`, too.
    fn is_named(&self, label: &str) -> bool {
        let label = label.trim().to_lowercase();
        let rest = label.strip_prefix(&self.name.to_lowercase());
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['[', '.']))
    }

    fn check_currency(&self, request: &RequestSummary) -> Result<(), String> {
        let named = request.fields.iter().filter(|it| names_currency(&it.label));
        for value in named.map(|field| field.value.trim()) {
            let found = quoted(value);
            match &self.currency {
                Some(wanted) if wanted.eq_ignore_ascii_case(value) => {}
                Some(wanted) => return Err(format!("the currency is {found}, not {wanted}")),
                None => return Err(format!("the currency is {found}, and the rule names none")),
            }
        }
        Ok(())
    }

    fn without_currency<'a>(&self, text: &'a str) -> &'a str {
        let bare = self.currency.as_deref().and_then(|currency| {
            (text.strip_prefix(currency)).or_else(|| text.strip_suffix(currency))
        });
        bare.map_or(text, str::trim)
    }
}

fn names_currency(label: &str) -> bool {
    let label = label.to_lowercase();
    let mut words = label.split(|c: char| !c.is_alphabetic());
    label.contains("currency") || words.any(|word| matches!(word, "ccy" | "cur" | "curr"))
}

/// Much of the world reads "1.200" as twelve hundred.
fn may_be_thousands(number: &str) -> bool {
    number
        .split_once('.')
        .is_some_and(|(whole, fraction)| fraction.len() == 3 && whole.len() <= 3 && whole != "0")
}

impl FromStr for Amount {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let digits = |part: &str| {
            let plain = part.len() <= DIGITS && part.bytes().all(|it| it.is_ascii_digit());
            part.parse::<u128>().ok().filter(|_| plain)
        };

        let (whole, fraction) = text.split_once('.').unwrap_or((text, "0"));
        let Some((units, parts)) = digits(whole).zip(digits(fraction)) else {
            let text = quoted(text);
            return Err(format!(
                "{text} is not an amount. Write it like 50 or 49.99."
            ));
        };
        let scale = 10_u128.pow((DIGITS - fraction.len()) as u32);
        Ok(Self(units * ONE + parts * scale))
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = format!("{}.{:0DIGITS$}", self.0 / ONE, self.0 % ONE);
        formatter.write_str(text.trim_end_matches('0').trim_end_matches('.'))
    }
}

impl Serialize for Amount {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Amount {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Written)
    }
}

struct Written;

impl Visitor<'_> for Written {
    type Value = Amount;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an amount, such as 50 or 49.99")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Amount, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Amount, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Amount, E> {
        self.visit_str(&number.to_string())
    }

    /// TOML has made a float of it. Its shortest spelling is what the file says.
    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Amount, E> {
        let text = number.to_string();
        if text.bytes().filter(u8::is_ascii_digit).count() > FLOAT_DIGITS {
            return Err(E::custom("put an amount with this many digits in quotes"));
        }
        self.visit_str(&text)
    }
}
