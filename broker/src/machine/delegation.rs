//! Approval without a person: by a rule, within a budget, or under a grant.

use countersign_proto::policy::{Decision, Standing, Verdict, visit_scope, visited_origin};
use countersign_proto::subject::Subject;
use countersign_proto::v1::{self, Approval, Binding};

use super::draft::Draft;
use super::{Decider, Effect, LinkState, Revised, grants};
use crate::audit::BROKER;
use crate::budgets::Account;
use crate::ledger::InvocationRecord;

/// Beyond this the oldest is forgotten, and asked about again.
const MOST_VISITED: usize = 256;

impl Draft<'_> {
    /// `raised` says that the caller made a free action gated, which no rule undoes.
    pub fn weigh(
        &self,
        profile: &Revised,
        binding: &Binding,
        effect: v1::Effect,
        raised: bool,
    ) -> Verdict {
        let now = self.context.now;
        let known = self
            .accounts(profile)
            .filter(|(_, it)| !it.is_in_doubt(now));
        let standing = Standing {
            grants: self.grants().collect(),
            spent: known.map(|(rule, it)| (rule, it.spent(now))).collect(),
        };
        let mut verdict = profile
            .rules_in(self.session())
            .weigh(binding, effect, raised, &standing);

        // A write is paid for in the step that accepts it, and none is accepted without a link.
        let is_stuck =
            binding.request.is_some() && matches!(self.context.link, LinkState::Down { .. });
        if let (Decision::Allow(ground), true) = (verdict.decision, is_stuck) {
            verdict = Decision::Ask(ground).into();
            verdict.why = "Its host was away when it was held.".into();
        }
        verdict
    }

    /// Puts on the record what a person must know, or approves it in nobody's presence.
    pub fn follow_verdict(
        &mut self,
        profile: &Revised,
        record: &mut InvocationRecord,
        verdict: &Verdict,
    ) {
        match verdict.decision {
            Decision::Ask(_) => {
                record.invocation.grant_offer = Some(grants::offer(record.binding(), verdict));
                record.invocation.ask_reason.clone_from(&verdict.why);
                record.invocation.escalation = verdict.escalation;
            }
            Decision::Allow(_) if record.invocation.approval_required => {
                self.approve_unasked(record, verdict);
                self.spend(profile, verdict);
            }
            Decision::Allow(_) | Decision::DryRun | Decision::Deny(_) => {}
        }
    }

    /// Once a visit is approved, the rest of that origin is open to the session. The host hears of
    /// it before the visit is dispatched.
    pub fn note_visit(&mut self, record: &InvocationRecord) {
        let asks = self
            .context
            .profile
            .is_some_and(Revised::asks_about_origins);
        if !asks || record.invocation.approval.is_none() {
            return;
        }

        let binding = record.binding();
        let visits = binding.requests().filter(|it| it.visit);
        let mut urls: Vec<&str> = visits.map(|it| it.url.as_str()).collect();
        if let Some(Subject::Action(kind)) = binding.subject() {
            urls.extend(kind.url());
        }

        for scope in urls.into_iter().filter_map(visit_scope) {
            let visited = &mut self.record.session.visited_origins;
            let origin =
                visited_origin(&scope).filter(|it| !visited.iter().any(|known| known == it));
            if let Some(origin) = origin {
                visited.push(origin.to_owned());
                visited.drain(..visited.len().saturating_sub(MOST_VISITED));
                self.effects.push(Effect::Sync);
            }
        }
    }

    fn approve_unasked(&mut self, record: &mut InvocationRecord, verdict: &Verdict) {
        let grant_ids: Vec<String> = verdict.uses.iter().map(|(id, _)| id.clone()).collect();
        let first = self.grants().find(|it| grant_ids.contains(&it.grant_id));
        let by = Decider {
            approver: first.map(|it| it.approver.clone()).unwrap_or_default(),
            person: first.map(|it| it.person.clone()).unwrap_or_default(),
        };

        let (event, principal) = match first {
            Some(grant) => ("action.granted", format!("approver/{}", grant.approver)),
            None => ("action.allowed", BROKER.to_owned()),
        };
        let facts = [
            ("person", by.person.as_str()),
            ("grant_id", &grant_ids.join(",")),
            ("why", &verdict.why),
        ];
        self.audit_action(event, &principal, record, &facts);

        record.invocation.approval = Some(Approval {
            standing: true,
            grant_ids,
            rules: verdict.why.clone(),
            ..self.approval(record, by)
        });
    }

    fn spend(&mut self, profile: &Revised, verdict: &Verdict) {
        let charge = |(rule, account): (usize, Account)| {
            Some(account.charged(*verdict.charges.get(&rule)?, self.context.now))
        };
        let charged: Vec<_> = self.accounts(profile).filter_map(charge).collect();
        self.delegations.extend(charged);

        for (id, uses) in &verdict.uses {
            self.use_grant(id, *uses);
        }
    }

    /// By the numbers of their rules. None where the shared records were not read.
    fn accounts(&self, profile: &Revised) -> impl Iterator<Item = (usize, Account)> {
        let place = (
            self.session().tenant.as_str(),
            self.session().profile.as_str(),
        );
        let rules = profile.write_rules().into_iter();
        rules.filter_map(move |rule| Some((rule.number, Account::of(&rule, place, self.shared?)?)))
    }
}
