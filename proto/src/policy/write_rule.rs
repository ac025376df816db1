//! The rules on writes, as the host matches them against a request and the broker against its
//! summary.

use std::time::Duration;

use super::amount::{Amount, AmountField};
use super::request::{glob, may_equal, may_name, method_matches, url_matches, url_may_match};
use super::{Request, Ruling, changes_state};
use crate::v1::{RequestPattern, RequestRule, RequestSummary, RuleDecision};

/// What stands in a summary for a secret.
const MASK: char = '•';

#[derive(Clone, Debug)]
pub struct WriteRule {
    /// Its place among the profile's rules, counting from 1.
    pub number: usize,
    pub ruling: Ruling,
    pub pattern: RequestPattern,
    pub budget: Option<Budget>,
}

/// The bounds of a rule that allows.
#[derive(Clone, Debug)]
pub struct Budget {
    pub field: AmountField,
    pub each: Option<Amount>,
    /// The most in any span of this length.
    pub sum: Option<(Amount, Duration)>,
}

/// Writes that take more than one approver's word, whatever rules and grants say.
#[derive(Clone, Debug, Default)]
pub struct EscalationRule {
    pub pattern: RequestPattern,
    /// Without it, at any amount.
    pub above: Option<(AmountField, Amount)>,
    pub approvers: u32,
    pub passkey: bool,
}

/// A summary is masked and bounded, so it cannot always tell whether a pattern matches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Match {
    No,
    Maybe,
    Yes,
}

impl WriteRule {
    /// Only the broker knows what is left of a budget, so to a host such a rule asks.
    pub(super) fn ruling_on_host(&self) -> Ruling {
        match self.budget {
            Some(_) => Ruling::Ask,
            None => self.ruling,
        }
    }

    pub(super) fn matches(&self, request: &Request<'_>, method: &str) -> bool {
        match self.ruling_on_host() {
            Ruling::Allow => request.matches(&self.pattern, method),
            Ruling::Ask => {
                (request.is_write() || self.names_a_read())
                    && request.may_match(&self.pattern, method)
            }
            Ruling::Deny => request.may_match(&self.pattern, method),
        }
    }

    /// Whether it can stop a request that is no write.
    pub(super) fn stops_reads(&self) -> bool {
        match self.ruling_on_host() {
            Ruling::Allow => false,
            Ruling::Ask => self.names_a_read(),
            Ruling::Deny => true,
        }
    }

    fn names_a_read(&self) -> bool {
        !changes_state(&self.pattern.method)
    }
}

pub(super) fn match_summary(
    pattern: &RequestPattern,
    request: &RequestSummary,
    method: &str,
) -> Match {
    if !method_matches(pattern, method) {
        return Match::No;
    }
    let fields = pattern.fields.iter();
    let fields = fields.map(|(name, wanted)| match_field(name, wanted, request));
    fields.fold(match_url(&pattern.url, request), Match::min)
}

fn match_url(pattern: &str, request: &RequestSummary) -> Match {
    let is_whole = !request.url.contains(MASK) && !request.url.ends_with('…');
    let Some(url) = request.url.parse().ok().filter(|_| is_whole) else {
        return Match::Maybe;
    };

    // A summary has the query's parameters, but not as they were spelt.
    let (address, query) = pattern.split_once('?').unzip();
    let address = address.unwrap_or(pattern);
    if query.is_none() && url_matches(address, &url) {
        Match::Yes
    } else if url_may_match(address, &url) {
        Match::Maybe
    } else {
        Match::No
    }
}

fn match_field(name: &str, wanted: &str, request: &RequestSummary) -> Match {
    let named = || (request.fields.iter()).filter(|field| may_name(name, &field.label));
    let is_hidden = request.truncated
        || !request.body.is_empty()
        || request.fields.iter().any(|it| it.label.contains(MASK))
        || named().any(|field| field.value.contains(MASK));

    if is_hidden {
        Match::Maybe
    } else if !named().any(|field| may_equal(wanted, &field.value)) {
        Match::No
    } else if named().all(|field| field.label == name && glob(wanted, &field.value)) {
        Match::Yes
    } else {
        Match::Maybe
    }
}

impl From<&WriteRule> for RequestRule {
    fn from(rule: &WriteRule) -> Self {
        let decision = match rule.ruling_on_host() {
            Ruling::Allow => RuleDecision::Allow,
            Ruling::Ask => RuleDecision::Ask,
            Ruling::Deny => RuleDecision::Deny,
        };
        Self {
            number: rule.number as u32,
            decision: decision.into(),
            pattern: Some(rule.pattern.clone()),
        }
    }
}

impl From<RequestRule> for WriteRule {
    fn from(rule: RequestRule) -> Self {
        let ruling = match rule.decision() {
            RuleDecision::Allow => Ruling::Allow,
            RuleDecision::Ask | RuleDecision::Unspecified => Ruling::Ask,
            RuleDecision::Deny => Ruling::Deny,
        };
        Self {
            number: rule.number as usize,
            ruling,
            pattern: rule.pattern.unwrap_or_default(),
            budget: None,
        }
    }
}
