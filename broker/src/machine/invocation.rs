//! An invocation's life: prepared, then accepted and ended by a receipt, or canceled.

use std::time::SystemTime;

use countersign_proto::effect::classify;
use countersign_proto::hash::action_hash;
use countersign_proto::ids::ActionId;
use countersign_proto::policy::{Decision, Ground};
use countersign_proto::subject::Subject;
use countersign_proto::text::clip;
use countersign_proto::time::{system_time, timestamp};
use countersign_proto::v1::InvocationState::{
    Accepted, Canceled, Failed, Prepared, Succeeded, Unknown,
};
use countersign_proto::v1::action::Kind;
use countersign_proto::v1::{
    Dispatch, ExecuteCall, Invocation, InvocationState, ObserveOptions, Outcome, PreparedAction,
    Receipt,
};
use countersign_proto::{Failure, Reason};
use humantime::format_duration;

use super::draft::{Draft, action_entry};
use super::session::require_ready;
use super::{Effect, LinkState, Proposal, require_agent_control};
use crate::audit::{self, BROKER};
use crate::ledger::{ArtifactRecord, Change, Fence, InvocationRecord};
use crate::limits::Quota;
use crate::summary::summarize;

/// The most invocations that one session has prepared or accepted at once.
const MAX_OPEN: usize = 64;
/// The most records of refused requests in one session; a page can cause them at will.
const MAX_REFUSED: u32 = 1000;

impl Draft<'_> {
    pub fn propose(&mut self, proposal: Proposal) -> Result<(), Failure> {
        let id = proposal.id.clone();
        if self.get(&id).is_some() {
            return Ok(());
        }
        let held = proposal.asked_under.is_none();
        let mut refusal = self
            .admit(&proposal)
            .err()
            .map(|refusal| self.recordable(held, refusal))
            .transpose()?;
        let found = classify(&proposal.binding);
        let effect = found.max(proposal.effect);
        let profile = self
            .context
            .profile
            .ok_or_else(|| Failure::internal("A ready session has no profile."))?;
        let raised = proposal.effect.is_gated() && !found.is_gated();
        let verdict = self.weigh(profile, &proposal.binding, effect, raised);
        let decision = verdict.decision;
        let approval_required = match decision {
            Decision::Ask(_) | Decision::Allow(Ground::Grant) => true,
            Decision::Allow(_) => proposal.binding.request.is_some(),
            Decision::DryRun | Decision::Deny(_) => false,
        };

        let session = self.session();
        let summary = summarize(&proposal.binding);
        let prepared = PreparedAction {
            action_id: id.to_string(),
            tenant: session.tenant.clone(),
            agent: session.agent.clone(),
            owner: session.owner.clone(),
            request_id: proposal.request_id,
            session_id: session.session_id.clone(),
            controller_generation: session.controller_generation,
            profile: session.profile.clone(),
            policy_revision: self.record.policy_revision.clone(),
            effect: effect.into(),
            dry_run: decision == Decision::DryRun,
            expire_time: Some(timestamp(self.context.now + self.context.limits.prepared)),
            binding: Some(proposal.binding),
            parent_action_id: proposal
                .parent
                .map(|parent| parent.to_string())
                .unwrap_or_default(),
        };
        let invocation = Invocation {
            action_id: id.to_string(),
            state: Prepared.into(),
            summary,
            action_hash: action_hash(&prepared)?,
            prepared: Some(prepared),
            approval_required,
            create_time: Some(timestamp(self.context.now)),
            ..Default::default()
        };
        let mut record = InvocationRecord {
            invocation,
            fingerprint: proposal.fingerprint,
            ..Default::default()
        };
        // What is refused spends nothing.
        if refusal.is_none() {
            self.follow_verdict(profile, &mut record, &verdict);
        }
        if record.awaits_approval() && !proposal.may_ask && refusal.is_none() {
            let over = Quota::Approvals.refusal(self.context.limits);
            refusal = Some(self.recordable(held, over)?);
        }
        if let Some(refusal) = refusal {
            self.put(record);
            self.cancel(&id, BROKER, refusal);
            return Ok(());
        }
        if record.awaits_approval() {
            self.audit_action("action.approval_requested", &self.agent(), &record, &[]);
        }
        self.record.steps += 1;
        self.put(record);
        match (decision, proposal.execute) {
            (Decision::Deny(rule), _) => {
                let why = format!(
                    "{rule} of the profile {} forbids this action, so it did not run.",
                    profile.name
                );
                self.cancel(&id, BROKER, Failure::new(Reason::Denied, why));
            }
            (Decision::DryRun, _) => {
                let why = "The profile is a dry run, so the action was recorded and did not run.";
                self.cancel(&id, BROKER, Failure::new(Reason::DryRun, why));
            }
            (Decision::Allow(_) | Decision::Ask(_), Some(observe)) => self.execute(&id, observe)?,
            (Decision::Allow(_) | Decision::Ask(_), None) => {}
        }
        Ok(())
    }

    /// Accepts the invocation if it is prepared and needs nothing more. In any other state this
    /// changes nothing.
    pub fn execute(&mut self, id: &ActionId, observe: ObserveOptions) -> Result<(), Failure> {
        let Some(mut record) = self
            .take(id, Prepared)
            .filter(|record| !record.awaits_approval())
        else {
            return Ok(());
        };
        let LinkState::Up { epoch, .. } = self.context.link else {
            let host = &self.session().host;
            let why = format!(
                "The host {host} is not connected. The action has not run; execute it again shortly."
            );
            return Err(Failure::new(Reason::HostUnavailable, why).with("action_id", id));
        };
        let session = self.session();
        self.change.fence = Some(Fence {
            tenant: session.tenant.clone(),
            host: session.host.clone(),
            epoch,
        });
        self.track_held_writes(&mut record);
        record.invocation.set_state(Accepted);
        record.invocation.accept_time = Some(timestamp(self.context.now));
        if record.invocation.approval_required {
            self.audit_action("action.accepted", &self.agent(), &record, &[]);
        }
        self.note_visit(&record);
        self.effects.push(Effect::Dispatch(Box::new(ExecuteCall {
            prepared: record.invocation.prepared.clone(),
            action_hash: record.invocation.action_hash.clone(),
            approved: record.invocation.approval.is_some(),
            observe: Some(observe),
        })));
        self.put(record);
        Ok(())
    }

    pub fn receive(&mut self, id: &ActionId, receipt: Receipt) {
        let Some(record) = self.take(id, Accepted) else {
            return;
        };
        let (state, outcome) = self.ending(&record, receipt);
        if outcome.dispatch() == Dispatch::NotDispatched {
            self.effects.push(Effect::Discard(id.to_string()));
        }
        self.conclude(record, state, outcome, &self.agent());
    }

    pub fn downloaded(&mut self, id: &ActionId, artifact: ArtifactRecord) {
        if let Some(mut record) = self.take(id, Accepted) {
            record.downloads.push(artifact.artifact.clone());
            self.put(record);
        }
        self.change.artifact = Some(artifact);
    }

    pub fn cancel_by_agent(&mut self, id: &ActionId) {
        if self.take(id, Accepted).is_some() {
            self.effects.push(Effect::Discard(id.to_string()));
        }
        self.cancel(
            id,
            &self.agent(),
            Failure::new(
                Reason::Canceled,
                "Its owner canceled the action; it did not run.",
            ),
        );
    }

    /// Cancels the invocation if it is prepared.
    pub fn cancel(&mut self, id: &ActionId, by: &str, cause: Failure) {
        let Some(record) = self.take(id, Prepared) else {
            return;
        };
        if self.may_escape(&record) {
            return self.escaped(id, &cause);
        }

        let outcome = Outcome {
            dispatch: Dispatch::NotDispatched.into(),
            failure: Some(cause),
            ..Default::default()
        };
        self.effects.push(Effect::Discard(id.to_string()));
        self.conclude(record, Canceled, outcome, by);
    }

    pub fn cancel_prepared(&mut self, cause: &Failure) {
        for id in self.ids(|record| record.state() == Prepared) {
            self.cancel(&id, BROKER, cause.clone());
        }
    }

    /// Ends an open invocation of which the broker cannot learn the truth now.
    pub fn give_up(&mut self, id: &ActionId, why: &str) {
        let Some(mut record) = self.get(id).filter(|record| !record.is_final()).cloned() else {
            return;
        };
        let message =
            format!("{why} The action may have run. Do not repeat it; check the site first.");
        let outcome = Outcome {
            failure: Some(Failure::new(Reason::HostLost, message)),
            ..Default::default()
        };
        let (state, outcome) = self.ending(
            &record,
            Receipt {
                outcome: Some(outcome),
                unknown: true,
                observation: None,
            },
        );
        record.awaits_receipt = state == Unknown;
        self.effects.push(Effect::Discard(id.to_string()));
        self.conclude(record, state, outcome, BROKER);
    }

    pub fn expire_invocations(&mut self) {
        let (context, limits) = (self.context, self.context.limits);
        for id in self.ids(|record| {
            record.state() == Prepared && context.now >= system_time(record.prepared().expire_time)
        }) {
            let within = format_duration(limits.prepared);
            let why = format!(
                "The action was not approved and executed within {within}, and did not run. Ask again."
            );
            self.cancel(&id, BROKER, Failure::new(Reason::Expired, why));
        }
        let overdue = |record: &InvocationRecord| {
            context.now
                >= system_time(record.invocation.accept_time).max(context.since)
                    + limits.action
                    + limits.grace
        };
        for id in self.ids(|record| record.state() == Accepted && overdue(record)) {
            self.give_up(&id, "The host did not report in time.");
        }
    }

    /// A caller hears of its refusal at once. A held request has no caller, and its action would
    /// pass for a success, so its refusal becomes a record.
    fn recordable(&mut self, held: bool, refusal: Failure) -> Result<Failure, Failure> {
        if !held
            || require_ready(self.session()).is_err()
            || self.record.refused_requests >= MAX_REFUSED
        {
            return Err(refusal);
        }
        self.record.refused_requests += 1;
        Ok(refusal)
    }

    fn admit(&self, proposal: &Proposal) -> Result<(), Failure> {
        let current = (
            self.session().controller_generation,
            self.record.policy_revision.clone(),
        );
        match &proposal.asked_under {
            // A page sends requests whoever drives it.
            None => require_ready(self.session())?,
            Some(asked_under) => {
                require_agent_control(self.session())?;
                if *asked_under != current {
                    let why = "Control or policy changed while the action was prepared. Nothing ran; observe and retry.";
                    return Err(Failure::new(Reason::Stale, why));
                }
            }
        }
        if let Some(profile) = self
            .context
            .profile
            .filter(|profile| self.record.steps >= profile.settings.max_steps)
        {
            let (most, name) = (profile.settings.max_steps, &profile.name);
            let why = format!(
                "The session has used its {most} steps (`max_steps` of the profile {name}). Nothing ran."
            );
            return Err(Failure::new(Reason::Denied, why));
        }
        if self.ids(|_| true).len() >= MAX_OPEN {
            let why = format!(
                "The session has {MAX_OPEN} unfinished actions. Nothing ran; execute or cancel some."
            );
            return Err(Failure::new(Reason::Busy, why));
        }
        Ok(())
    }

    fn ending(&self, record: &InvocationRecord, receipt: Receipt) -> (InvocationState, Outcome) {
        let (state, outcome) = interpret(record, receipt);
        match self.lost_with_its_writes(record, &outcome) {
            Some(harmless) => (Failed, harmless),
            None => (state, outcome),
        }
    }

    pub(super) fn conclude(
        &mut self,
        mut record: InvocationRecord,
        state: InvocationState,
        outcome: Outcome,
        by: &str,
    ) {
        let event = format!("action.{}", word(state.as_str_name(), "INVOCATION_STATE_"));
        self.audit_action(&event, by, &record, &[]);
        if let Some(entry) = self.change.audit.last_mut() {
            describe(&outcome, entry);
        }
        record.downloads.clear();
        record.invocation.writes_held = false;
        record.invocation.set_state(state);
        record.invocation.outcome = Some(outcome);
        record.invocation.end_time = Some(timestamp(self.context.now));
        self.put(record);
    }
}

/// The change that attaches a receipt to an invocation that had become unknown. Its state stays as
/// it is.
pub fn attach_late_receipt(
    mut record: InvocationRecord,
    receipt: Receipt,
    now: SystemTime,
) -> Change {
    let (_, outcome) = interpret(&record, receipt);
    let mut entry = action_entry(
        &record,
        audit::entry("", "action.late_receipt", BROKER, now),
        &[],
    );
    describe(&outcome, &mut entry);
    record.awaits_receipt = false;
    record.invocation.late_outcome = Some(outcome);
    record.invocation.revision += 1;
    Change {
        invocations: vec![record],
        audit: vec![entry],
        ..Default::default()
    }
}

/// Whatever a receipt leaves unsaid is taken in the way that promises least.
fn interpret(record: &InvocationRecord, receipt: Receipt) -> (InvocationState, Outcome) {
    let unknown = receipt.unknown || receipt.outcome.is_none();
    let mut outcome = receipt.outcome.unwrap_or_default();
    // Only the broker knows what it has released.
    outcome.no_write_sent = false;
    if outcome.downloads.is_empty() {
        outcome.downloads.clone_from(&record.downloads);
    }
    let is_download = match record.binding().subject() {
        Some(Subject::Action(kind)) => matches!(kind, Kind::Download(_)),
        Some(Subject::Write(_)) | None => false,
    };
    if unknown && is_download && !outcome.downloads.is_empty() {
        return (
            Succeeded,
            Outcome {
                dispatch: Dispatch::Dispatched.into(),
                failure: None,
                ..outcome
            },
        );
    }
    if unknown || outcome.dispatch() == Dispatch::Unspecified {
        outcome.set_dispatch(Dispatch::MaybeDispatched);
    }
    if unknown {
        let why =
            "The host cannot tell whether the action ran. Do not repeat it; check the site first.";
        outcome
            .failure
            .get_or_insert_with(|| Failure::new(Reason::HostLost, why));
        return (Unknown, outcome);
    }
    (
        if outcome.failure.is_some() {
            Failed
        } else {
            Succeeded
        },
        outcome,
    )
}

fn describe(outcome: &Outcome, entry: &mut countersign_proto::v1::AuditEntry) {
    entry.details.insert(
        "dispatch".to_owned(),
        word(outcome.dispatch().as_str_name(), "DISPATCH_"),
    );
    if !outcome.writes.is_empty() {
        let mut writes: Vec<String> = outcome.writes.iter().map(ToString::to_string).collect();
        if outcome.writes_left_out > 0 {
            writes.push(format!("{} more", outcome.writes_left_out));
        }
        entry.details.insert("writes".to_owned(), writes.join("; "));
    }
    if !outcome.page_message.is_empty() {
        let message = clip(&outcome.page_message, 500);
        entry.details.insert("page_message".to_owned(), message);
    }
    if outcome.no_write_sent {
        entry
            .details
            .insert("writes".to_owned(), "none sent".to_owned());
    }
    if let Some(failure) = &outcome.failure {
        entry
            .details
            .insert("reason".to_owned(), failure.reason().name().to_lowercase());
    }
}

fn word(name: &str, prefix: &str) -> String {
    name.trim_start_matches(prefix).to_lowercase()
}
