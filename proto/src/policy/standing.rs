//! Decides on what is prepared or held, in the light of the grants and budgets as they stand.

use std::collections::BTreeMap;

use super::amount::Amount;
use super::scope::{action_scope, request_scope, visit_scope};
use super::write_rule::{Budget, EscalationRule, Match, WriteRule, match_summary};
use super::{Decision, Ground, Pattern, Policy, Rule, Ruling};
use crate::subject::Subject;
use crate::v1::action::Kind;
use crate::v1::{Binding, Effect, Escalation, Grant, RequestSummary};

/// What has been delegated to one agent, and used up, so far.
#[derive(Clone, Debug, Default)]
pub struct Standing<'a> {
    pub grants: Vec<&'a Grant>,
    /// By the number of each rule. A sum that is absent is not known, and so not drawn on.
    pub spent: BTreeMap<usize, Amount>,
}

/// A decision, and what it takes to act on it.
#[derive(Clone, Debug, PartialEq)]
pub struct Verdict {
    pub decision: Decision,
    /// Why a person is asked, or by which rules nobody is. Empty where it is the profile's mode.
    pub why: String,
    /// What allowing it takes from each rule's budget.
    pub charges: BTreeMap<usize, Amount>,
    /// How many uses it takes of each grant.
    pub uses: Vec<(String, u32)>,
    /// What a grant would have to cover for nobody to be asked. Empty if none could.
    pub scopes: Vec<String>,
    pub escalation: Option<Escalation>,
}

impl Policy {
    /// [`Self::decide`] about something prepared, with the grants and budgets taken in.
    pub fn weigh(
        &self,
        binding: &Binding,
        effect: Effect,
        raised: bool,
        standing: &Standing<'_>,
    ) -> Verdict {
        match binding.subject() {
            Some(Subject::Action(kind)) => {
                let decision = self.decide_action(kind, binding, effect, raised);
                self.weigh_action(kind, binding, decision, standing)
            }
            Some(Subject::Write(_)) | None if self.dry_run => Decision::DryRun.into(),
            Some(Subject::Write(_)) => self.weigh_write(binding, standing),
            None => Decision::Ask(Ground::Mode).into(),
        }
    }

    fn weigh_action(
        &self,
        kind: &Kind,
        binding: &Binding,
        decision: Decision,
        standing: &Standing<'_>,
    ) -> Verdict {
        let url = kind.url().and_then(|url| url.parse().ok());
        let new = url.filter(|url| self.is_new_origin(url));

        let (decision, scope) = match (decision, new) {
            (Decision::Allow(_), Some(_)) if self.dry_run => (Decision::DryRun, None),
            (Decision::Allow(_), Some(url)) => {
                (Decision::Ask(Ground::NewOrigin), visit_scope(url.as_str()))
            }
            (Decision::Ask(Ground::Mode), _) => (decision, action_scope(kind, binding)),
            // No grant covers what a rule or the caller asks about.
            _ => (decision, None),
        };
        let verdict = Verdict {
            scopes: scope.into_iter().collect(),
            ..decision.into()
        };
        verdict.under(&standing.grants)
    }

    /// One request is enough to hold the write back, and it takes all of them to let it go.
    fn weigh_write(&self, binding: &Binding, standing: &Standing<'_>) -> Verdict {
        let requests: Vec<_> = binding.requests().collect();
        let matches: Vec<_> = requests.iter().map(|it| self.rules_for(it)).collect();
        let matched = || matches.iter().flatten().flatten();

        let denial = matched().find(|(rule, it)| rule.ruling == Ruling::Deny && *it == Match::Yes);
        let dropped = || requests.iter().find_map(|it| self.dropped_by(it));
        if let Some(number) = denial.map(|(rule, _)| rule.number).or_else(dropped) {
            return Decision::Deny(Ground::Rule(number)).into();
        }
        if let Some(verdict) = self.escalate(&requests) {
            return verdict;
        }

        let mut verdict = Verdict::from(Decision::Ask(Ground::Mode));
        let (mut allowing, mut open) = (Vec::new(), Vec::new());
        for (request, rules) in requests.iter().zip(&matches) {
            if rules.iter().any(Option::is_none) {
                open.push(request_scope(request));
            }
            for (rule, found) in rules.iter().flatten() {
                if let Err(why) = verdict.draw(rule, *found, request, standing) {
                    return Verdict::asking(Ground::Rule(rule.number), why);
                }
                if self.leads_to_new_origin(rule, request) {
                    let why = format!("Rule {} names no site, and this one is new.", rule.number);
                    return Verdict::asking(Ground::Rule(rule.number), why);
                }
                allowing.push(rule.number);
            }
        }

        allowing.sort_unstable();
        allowing.dedup();
        if let (Some(&first), true) = (allowing.first(), open.is_empty()) {
            verdict.decision = Decision::Allow(Ground::Rule(first));
        } else if requests.iter().all(|request| request.visit) {
            verdict = Decision::Ask(Ground::NewOrigin).into();
        }
        verdict.scopes = open.into_iter().collect::<Option<_>>().unwrap_or_default();

        let mut verdict = verdict.under(&standing.grants);
        match verdict.decision {
            Decision::Allow(_) => verdict.why = verdict.allowed_by(&allowing),
            Decision::Ask(_) | Decision::DryRun | Decision::Deny(_) => verdict.charges.clear(),
        }
        verdict
    }

    /// A rule for a path on any site does not make a site a known one.
    fn leads_to_new_origin(&self, rule: &WriteRule, request: &RequestSummary) -> bool {
        let url = request.url.parse().ok();
        !rule.pattern.url.contains("://") && url.is_some_and(|url| self.is_new_origin(&url))
    }

    /// For each method that the server may take the request for, the first rule that may match. A
    /// rule that two of them share is there once.
    fn rules_for(&self, request: &RequestSummary) -> Vec<Option<(&WriteRule, Match)>> {
        // The host has found that no rule holds it, and none makes its origin a known one.
        if request.visit {
            return vec![None];
        }

        let first = |method| {
            self.write_rules.iter().find_map(|rule| {
                match match_summary(&rule.pattern, request, method) {
                    Match::No => None,
                    Match::Maybe if rule.ruling_on_host() == Ruling::Allow => None,
                    found => Some((rule, found)),
                }
            })
        };
        let mut rules: Vec<_> = request.method.split('/').map(first).collect();
        rules.sort_by_key(|it| it.map(|(rule, _)| rule.number));
        rules.dedup_by_key(|it| it.map(|(rule, _)| rule.number));
        rules
    }

    /// The host enforces `drop_requests`, but may have held this before it heard of an entry.
    fn dropped_by(&self, request: &RequestSummary) -> Option<usize> {
        request.method.split('/').find_map(|method| {
            let is_sure = |rule: &Rule| match &rule.pattern {
                Pattern::Request(it) => match_summary(it, request, method) == Match::Yes,
                Pattern::Action(_) | Pattern::Write => false,
            };
            let (ruling, number) = self.first_rule(is_sure)?;
            (ruling == Ruling::Deny).then_some(number)
        })
    }

    fn escalate(&self, requests: &[&RequestSummary]) -> Option<Verdict> {
        let mut needed = Escalation::default();
        let mut reasons = Vec::new();
        for (rule, number) in self.escalations.iter().zip(1..) {
            if let Some(why) = applies(rule, requests) {
                needed.approvers = needed.approvers.max(rule.approvers);
                needed.passkey |= rule.passkey;
                reasons.push(format!("Escalation {number} applies{why}."));
            }
        }

        (!reasons.is_empty()).then(|| Verdict {
            escalation: Some(needed),
            ..Verdict::asking(Ground::Escalation, reasons.join(" "))
        })
    }
}

impl Verdict {
    fn asking(ground: Ground, why: String) -> Self {
        Self {
            why,
            ..Decision::Ask(ground).into()
        }
    }

    /// Lets one request go by its rule, or says why a person must be asked.
    fn draw(
        &mut self,
        rule: &WriteRule,
        found: Match,
        request: &RequestSummary,
        standing: &Standing<'_>,
    ) -> Result<(), String> {
        let number = rule.number;
        if found != Match::Yes {
            return Err(format!(
                "Rule {number} may apply: what it names is hidden, repeated or spelt in another way."
            ));
        }
        if rule.ruling != Ruling::Allow {
            return Err(format!("Rule {number} asks about it."));
        }
        let Some(Budget { field, each, sum }) = &rule.budget else {
            return Ok(());
        };

        let unclear = |why| format!("Rule {number} has a budget, and {why}.");
        let amount = field.read(request).map_err(unclear)?;
        let charge = self.charges.entry(number).or_default();
        *charge = charge.plus(amount);

        if let Some(each) = each.filter(|each| *charge > *each) {
            return Err(format!(
                "Rule {number} allows {each} for each write, and this is {charge}."
            ));
        }
        match (sum, standing.spent.get(&number)) {
            (Some(_), None) => Err(unclear("what is spent of it is not known".into())),
            (Some((sum, period)), Some(spent)) if spent.plus(*charge) > *sum => Err(format!(
                "Rule {number} allows {sum} in {}. {spent} is spent, and this is {charge}.",
                humantime::format_duration(*period)
            )),
            _ => Ok(()),
        }
    }

    /// Allows it if the grants cover all of its scopes. One use is one request of each of the
    /// grant's shapes.
    fn under(mut self, grants: &[&Grant]) -> Self {
        let (mut open, mut uses) = (self.scopes.clone(), Vec::new());

        // Those without a limit come first, since they cost nothing.
        let (free, counted): (Vec<&Grant>, _) = grants.iter().partition(|it| it.max_uses == 0);
        for grant in free.into_iter().chain(counted) {
            let needed = |scope| open.iter().filter(|it| *it == scope).count();
            let needed = grant.scopes.iter().map(needed).max().unwrap_or(0) as u32;
            let is_enough =
                grant.max_uses == 0 || grant.uses.saturating_add(needed) <= grant.max_uses;
            if needed > 0 && is_enough {
                open.retain(|scope| !grant.scopes.contains(scope));
                uses.push((grant.grant_id.clone(), needed));
            }
        }

        if open.is_empty() && !uses.is_empty() {
            (self.decision, self.uses) = (Decision::Allow(Ground::Grant), uses);
            self.why.clear();
        }
        self
    }

    fn allowed_by(&self, rules: &[usize]) -> String {
        let describe = |number| match self.charges.get(number) {
            Some(charge) => format!("Rule {number} allows it, for {charge} of its budget."),
            None => format!("Rule {number} allows it."),
        };
        rules.iter().map(describe).collect::<Vec<_>>().join(" ")
    }
}

impl From<Decision> for Verdict {
    fn from(decision: Decision) -> Self {
        let why = match decision {
            Decision::Ask(Ground::Rule(number)) => format!("Rule {number} asks about it."),
            Decision::Ask(Ground::NewOrigin) => {
                "It is a first visit. Approval opens that origin to the session.".into()
            }
            _ => String::new(),
        };
        Self {
            decision,
            why,
            charges: BTreeMap::new(),
            uses: Vec::new(),
            scopes: Vec::new(),
            escalation: None,
        }
    }
}

/// The end of a sentence that says why, if the rule applies. An unclear amount may be any.
fn applies(rule: &EscalationRule, requests: &[&RequestSummary]) -> Option<String> {
    let may_match = |request: &&&RequestSummary| {
        let mut methods = request.method.split('/');
        !request.visit && methods.any(|it| match_summary(&rule.pattern, request, it) != Match::No)
    };
    let mut matching = requests.iter().filter(may_match).peekable();
    matching.peek()?;
    let Some((field, limit)) = &rule.above else {
        return Some(String::new());
    };

    let add = |total: Amount, request: &&RequestSummary| {
        Ok::<_, String>(total.plus(field.read(request)?))
    };
    match matching.try_fold(Amount::default(), add) {
        Ok(total) => (total > *limit).then(|| format!(": {total} is above {limit}")),
        Err(why) => Some(format!(": {why}")),
    }
}
