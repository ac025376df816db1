//! A person's decisions.

use countersign_proto::ids::ActionId;
use countersign_proto::subject::Subject;
use countersign_proto::text::quoted;
use countersign_proto::time::timestamp;
use countersign_proto::v1::{Approval, InvocationState, ObserveOptions};
use countersign_proto::{Failure, Reason};

use super::draft::Draft;
use super::{Decider, LinkState, Terms};
use crate::action_hash::ActionHash;
use crate::ledger::InvocationRecord;

impl Draft<'_> {
    /// Changes nothing unless the invocation is open; the caller then reads its final state.
    pub fn approve(
        &mut self,
        id: &ActionId,
        hash: &str,
        by: Decider,
        terms: &Terms,
    ) -> Result<(), Failure> {
        let Some(mut record) = self.get(id).filter(|record| !record.is_final()).cloned() else {
            return Ok(());
        };
        if record.invocation.action_hash != hash {
            return Err(ActionHash::mismatch());
        }
        if !record.awaits_approval() {
            return Ok(());
        }

        let needed = record.invocation.escalation.unwrap_or_default();
        if needed.passkey && terms.passkey.is_none() {
            let why = "This write needs a passkey's signature, so it is not approved. Approve it in the console.";
            return Err(Failure::new(Reason::Denied, why));
        }
        let approval = Approval {
            grant: self.make_grant(&record, &by, terms)?,
            passkey: terms.passkey.clone(),
            ..self.approval(&record, by)
        };

        // A gateway can name any person, so only certificates tell approvers apart.
        let earlier = &record.invocation.endorsements;
        if earlier.iter().any(|it| it.approver == approval.approver) {
            return Ok(());
        }
        let is_last = earlier.len() + 1 >= needed.approvers as usize;

        let flag = |set: bool| if set { "true" } else { "" };
        let grant = approval.grant.as_ref();
        let facts = [
            ("person", approval.person.as_str()),
            (
                "for_session",
                flag(grant.is_some_and(|it| !it.session_id.is_empty())),
            ),
            ("grant_id", grant.map_or("", |it| &it.grant_id)),
            ("passkey", flag(approval.passkey.is_some())),
        ];
        let principal = format!("approver/{}", approval.approver);
        if is_last {
            self.audit_action("action.approved", &principal, &record, &facts);
            record.invocation.approval = Some(approval);
        } else {
            self.audit_action("action.endorsed", &principal, &record, &facts);
            record.invocation.endorsements.push(approval);
        }
        self.put(record);
        Ok(())
    }

    pub fn deny(&mut self, id: &ActionId, reason: &str, by: Decider) -> Result<(), Failure> {
        if self.take(id, InvocationState::Accepted).is_some() {
            let why = "The action is already running, so it cannot be denied. Stop the session to interrupt it.";
            return Err(Failure::new(Reason::Conflict, why));
        }
        let Some(record) = self.take(id, InvocationState::Prepared) else {
            return Ok(());
        };
        let principal = format!("approver/{}", by.approver);
        self.audit_action(
            "action.denied",
            &principal,
            &record,
            &[("person", &by.person), ("why", reason)],
        );
        let who = if by.person.is_empty() {
            by.approver.clone()
        } else {
            quoted(&by.person)
        };
        let said = if reason.is_empty() {
            String::new()
        } else {
            format!(" Their reason: {reason}")
        };
        let why = format!(
            "The approver ({who}) denied the action, so it did not run. Do not try it another way.{said}"
        );
        self.cancel(
            id,
            &principal,
            Failure::new(Reason::Denied, why).with("approver", by.approver),
        );

        let approval = record.invocation.approval.unwrap_or_default();
        let made = approval.grant.map(|grant| grant.grant_id);
        let ids: Vec<String> = approval.grant_ids.into_iter().chain(made).collect();
        let why = "An approval under it was withdrawn.";
        self.end_grants(|it| ids.contains(&it.grant_id), &principal, why);
        Ok(())
    }

    /// A held request has a page waiting for it and perhaps no agent, so approval alone releases
    /// it.
    pub fn release_approved_requests(&mut self) {
        if matches!(self.context.link, LinkState::Up { .. }) {
            let is_released = |record: &InvocationRecord| match record.binding().subject() {
                Some(Subject::Write(_)) => record.invocation.approval.is_some(),
                Some(Subject::Action(_)) | None => false,
            };
            for id in self.ids(is_released) {
                // Only a link that is down can fail it.
                let _ = self.execute(&id, ObserveOptions::default());
            }
        }
    }

    pub fn approval(&self, record: &InvocationRecord, by: Decider) -> Approval {
        Approval {
            approver: by.approver,
            person: by.person,
            action_hash: record.invocation.action_hash.clone(),
            policy_revision: self.record.policy_revision.clone(),
            approve_time: Some(timestamp(self.context.now)),
            expire_time: record.prepared().expire_time,
            ..Approval::default()
        }
    }
}
