//! A person's decisions, and the standing grants that follow from them.

use countersign_proto::digest::sha256_hex;
use countersign_proto::ids::ActionId;
use countersign_proto::subject::Subject;
use countersign_proto::text::quoted;
use countersign_proto::time::timestamp;
use countersign_proto::v1::action::Kind;
use countersign_proto::v1::{Approval, Binding, Click, InvocationState, ObserveOptions};
use countersign_proto::{Failure, Reason};

use super::draft::Draft;
use super::{Decider, LinkState};
use crate::action_hash::ActionHash;
use crate::ledger::{Grant, InvocationRecord};

const MAX_GRANTS: usize = 100;

impl Draft<'_> {
    /// Changes nothing unless the invocation is open; the caller then reads its final state.
    pub fn approve(
        &mut self,
        id: &ActionId,
        hash: &str,
        by: Decider,
        for_session: bool,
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
        if for_session {
            let scope = scope(record.binding()).ok_or_else(|| {
                Failure::invalid(
                    "Only a click or key on a named element can be approved for the session. Approve it once.",
                )
            })?;
            if self.record.grants.len() >= MAX_GRANTS {
                return Err(Failure::new(
                    Reason::Busy,
                    format!("The session has {MAX_GRANTS} grants. Approve it once."),
                ));
            }
            self.record.grants.push(Grant {
                scope,
                approver: by.approver.clone(),
                person: by.person.clone(),
            });
        }
        let facts = [
            ("person", by.person.as_str()),
            ("for_session", if for_session { "true" } else { "" }),
        ];
        self.audit_action(
            "action.approved",
            &format!("approver/{}", by.approver),
            &record,
            &facts,
        );
        record.invocation.approval = Some(self.approval(&record, by, false));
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
        Ok(())
    }

    pub fn apply_grant(&mut self, record: &mut InvocationRecord) {
        let scope = scope(record.binding());
        let Some(grant) = self
            .record
            .grants
            .iter()
            .find(|grant| Some(&grant.scope) == scope.as_ref())
        else {
            return;
        };
        let by = Decider {
            approver: grant.approver.clone(),
            person: grant.person.clone(),
        };
        self.audit_action(
            "action.granted",
            &format!("approver/{}", by.approver),
            record,
            &[("person", &by.person)],
        );
        record.invocation.approval = Some(self.approval(record, by, true));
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

    fn approval(&self, record: &InvocationRecord, by: Decider, standing: bool) -> Approval {
        Approval {
            approver: by.approver,
            person: by.person,
            action_hash: record.invocation.action_hash.clone(),
            policy_revision: self.record.policy_revision.clone(),
            approve_time: Some(timestamp(self.context.now)),
            expire_time: record.prepared().expire_time,
            standing,
        }
    }
}

/// What a standing grant covers: this gesture on an element of this role, name and destination, on
/// these origins. A ref would not do, since it ends with its page.
fn scope(binding: &Binding) -> Option<String> {
    let kind = match binding.subject()? {
        Subject::Action(kind) => kind,
        Subject::Write(_) => return None,
    };
    let gesture = match kind {
        Kind::Click(Click {
            r#ref: _,
            button,
            double,
            modifiers,
        }) => format!("click {button} {double} {modifiers:?}"),
        Kind::Press(press) => format!("press {}", press.key),
        Kind::Fill(fill) if fill.submit && fill.secret.is_empty() => "press Enter".to_owned(),
        Kind::Download(_) => "download".to_owned(),
        _ => return None,
    };
    let element = binding
        .elements
        .first()
        .filter(|element| !element.name.is_empty())?;
    let parts = [
        &gesture,
        &binding.origin,
        &element.origin,
        &element.role,
        &element.name,
        &element.destination,
    ];
    Some(sha256_hex(serde_json::json!(parts).to_string().as_bytes()))
}
