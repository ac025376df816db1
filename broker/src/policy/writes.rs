//! A profile's keys for budgets and escalations, and what is refused in them.

use std::time::Duration;

use countersign_proto::policy::{self, Amount, AmountField, EscalationRule, Ruling};
use serde::{Deserialize, Serialize, Serializer};

use super::matchable::check_request;
use super::rules::{RequestPattern, Rule};

const MOST_APPROVERS: u32 = 10;

/// A rule's `budget`.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Budget {
    field: String,
    currency: Option<String>,
    each: Option<Amount>,
    sum: Option<Amount>,
    #[serde(
        default,
        deserialize_with = "countersign_proto::duration::deserialize",
        serialize_with = "in_words",
        skip_serializing_if = "Option::is_none"
    )]
    per: Option<Duration>,
}

/// A `[[profiles.NAME.escalations]]` table.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Escalation {
    request: RequestPattern,
    field: Option<String>,
    currency: Option<String>,
    above: Option<Amount>,
    approvers: Option<u32>,
    #[serde(default)]
    pub passkey: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum NewOrigins {
    Allow,
    Ask,
}

impl NewOrigins {
    pub fn is_default(&self) -> bool {
        *self == Self::Allow
    }
}

impl Rule {
    pub fn check_write(&self) -> Result<(), String> {
        let on_actions = self.origin.is_some()
            || self.action.is_some()
            || self.role.is_some()
            || self.name.is_some();

        match (&self.request, &self.budget) {
            (Some(_), _) if on_actions => {
                Err("it has `request`, so it is about no action. Remove \
                `origin`, `action`, `role` and `name`."
                    .into())
            }
            (None, Some(_)) => Err("`budget` needs `request`.".into()),
            (_, Some(_)) if self.decision != Ruling::Allow => {
                Err("`budget` bounds a rule that allows. Set `decision = \"allow\"`.".into())
            }
            (Some(request), budget) => {
                check_pattern(request)?;
                budget.as_ref().map_or(Ok(()), Budget::check)
            }
            (None, None) => Ok(()),
        }
    }
}

impl Budget {
    pub fn compile(&self) -> policy::Budget {
        policy::Budget {
            field: AmountField {
                name: self.field.clone(),
                currency: self.currency.clone(),
            },
            each: self.each,
            sum: self.sum.zip(self.per),
        }
    }

    fn check(&self) -> Result<(), String> {
        check_field(&self.field, self.currency.as_deref())?;

        let periods = Duration::from_secs(1)..=countersign_proto::time::LONGEST;
        Err(match (self.each, self.sum, self.per) {
            (None, None, _) => "its `budget` sets no limit. Give it `each`, or `sum` and `per`.",
            (_, Some(_), None) | (_, None, Some(_)) => "`sum` and `per` go together. Give both.",
            (_, _, Some(per)) if !periods.contains(&per) => {
                "`per` must be between 1s and 10 years."
            }
            _ => return Ok(()),
        }
        .into())
    }
}

impl Escalation {
    pub fn compile(&self) -> EscalationRule {
        let field = self.field.clone().map(|name| AmountField {
            name,
            currency: self.currency.clone(),
        });
        EscalationRule {
            pattern: self.request.compile(),
            above: field.zip(self.above),
            approvers: self.approvers.unwrap_or(1),
            passkey: self.passkey,
        }
    }

    /// `admitted` is how many approvers the profile admits, if it lists them.
    pub fn check(&self, admitted: Option<usize>) -> Result<(), String> {
        check_pattern(&self.request)?;
        match (&self.field, self.above) {
            (Some(field), Some(_)) => check_field(field, self.currency.as_deref())?,
            (None, None) if self.currency.is_none() => {}
            _ => return Err("`field` and `above` go together. Give both.".into()),
        }

        let approvers = self.approvers.unwrap_or(1);
        if !(1..=MOST_APPROVERS).contains(&approvers) {
            return Err(format!(
                "`approvers` must be between 1 and {MOST_APPROVERS}."
            ));
        }
        if approvers == 1 && !self.passkey {
            return Err(
                "it asks for nothing more. Set `approvers = 2` or `passkey = true`.".into(),
            );
        }
        match admitted.filter(|admitted| *admitted < approvers as usize) {
            Some(admitted) => Err(format!(
                "it needs {approvers} approvers, and the profile admits {admitted}."
            )),
            None => Ok(()),
        }
    }
}

fn check_pattern(request: &RequestPattern) -> Result<(), String> {
    check_request(&request.method, &request.url)?;
    if request.url.contains('?') {
        return Err("its `url` has a query. Match the parameters with `fields`.".into());
    }
    Ok(())
}

fn check_field(field: &str, currency: Option<&str>) -> Result<(), String> {
    if field.is_empty() || field.contains('*') {
        return Err("`field` is the exact name of one field, such as \"order.total\".".into());
    }
    let is_odd = |c: char| c.is_numeric() || c.is_whitespace() || "+-.,".contains(c);
    if currency.is_some_and(|it| it.is_empty() || it.contains(is_odd)) {
        return Err("`currency` is a code or sign as the site sends it, such as \"USD\".".into());
    }
    Ok(())
}

fn in_words<S: Serializer>(period: &Option<Duration>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&humantime::format_duration(period.unwrap_or_default()))
}
