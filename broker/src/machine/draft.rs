//! A step in the making: copies of the records that it has touched, and what follows from them.

use std::collections::BTreeMap;

use countersign_proto::ids::ActionId;
use countersign_proto::origin::Origin;
use countersign_proto::subject::Subject;
use countersign_proto::v1::{AuditEntry, InvocationState, Session};

use super::{Context, Effect, Machine, Step};
use crate::audit;
use crate::ledger::{Change, DelegationRecord, InvocationRecord, SessionRecord};
use crate::summary::subject_name;

/// The most notes from the host that one session adds to the audit log; a page can cause them at
/// will.
const MAX_NOTES: u32 = 1000;

pub(super) struct Draft<'a> {
    machine: &'a Machine,
    pub context: &'a Context<'a>,
    pub record: SessionRecord,
    touched: BTreeMap<ActionId, InvocationRecord>,
    pub change: Change,
    pub effects: Vec<Effect>,
    /// The budgets and lasting grants, if they were read for this step.
    pub shared: Option<&'a [DelegationRecord]>,
    /// The next revisions of those that it changes.
    pub delegations: Vec<DelegationRecord>,
}

impl<'a> Draft<'a> {
    pub fn new(
        machine: &'a Machine,
        shared: Option<&'a [DelegationRecord]>,
        context: &'a Context<'a>,
    ) -> Self {
        let record = machine.record.clone();
        Self {
            machine,
            context,
            record,
            touched: BTreeMap::new(),
            change: Change::default(),
            effects: Vec::new(),
            shared,
            delegations: Vec::new(),
        }
    }

    pub fn finish(mut self) -> Step {
        if self.record != self.machine.record {
            self.record.session.revision += 1;
            self.change.session = Some(self.record);
        }
        self.change.invocations = self.touched.into_values().collect();
        self.change
            .invocations
            .iter_mut()
            .for_each(|record| record.invocation.revision += 1);
        Step {
            change: self.change,
            effects: self.effects,
        }
    }

    pub fn session(&self) -> &Session {
        &self.record.session
    }

    /// The session's agent, as a principal of the audit log.
    pub fn agent(&self) -> String {
        format!("agent/{}", self.session().agent)
    }

    pub fn get(&self, id: &ActionId) -> Option<&InvocationRecord> {
        self.touched.get(id).or_else(|| self.machine.open.get(id))
    }

    /// A copy of the invocation to change and [`Self::put`] back, if it is in that state.
    pub fn take(&self, id: &ActionId, state: InvocationState) -> Option<InvocationRecord> {
        self.get(id)
            .filter(|record| record.state() == state)
            .cloned()
    }

    pub fn put(&mut self, record: InvocationRecord) {
        self.touched.insert(record.action_id(), record);
    }

    /// The ids of the open invocations that pass `test`.
    pub fn ids(&self, test: impl Fn(&InvocationRecord) -> bool) -> Vec<ActionId> {
        let stored = self.machine.open.iter();
        let untouched = stored.filter(|(id, _)| !self.touched.contains_key(id));
        let open = untouched
            .chain(&self.touched)
            .filter(|(_, record)| !record.is_final());
        open.filter(|(_, record)| test(record))
            .map(|(id, _)| id.clone())
            .collect()
    }

    pub fn audit(&mut self, event: &str, principal: &str, details: BTreeMap<String, String>) {
        let session = self.session();
        let entry = audit::entry(&session.tenant, event, principal, self.context.now);
        let (profile, session_id) = (session.profile.clone(), session.session_id.clone());
        self.change.audit.push(AuditEntry {
            profile,
            session_id,
            details,
            ..entry
        });
    }

    pub fn audit_action(
        &mut self,
        event: &str,
        principal: &str,
        record: &InvocationRecord,
        more: &[(&str, &str)],
    ) {
        self.change.audit.push(action_entry(
            record,
            audit::entry("", event, principal, self.context.now),
            more,
        ));
    }

    pub fn note(&mut self, event: &str, details: BTreeMap<String, String>) {
        // The host bounds the writes that one approval covers.
        let approved = details.get("verdict").is_some_and(|it| it == "covered");
        if approved {
            self.audit(event, &self.agent(), details);
        } else if self.record.notes < MAX_NOTES {
            self.record.notes += 1;
            self.audit(event, &self.agent(), details);
            if self.record.notes == MAX_NOTES {
                self.audit("session.notes_capped", audit::BROKER, BTreeMap::new());
            }
        }
    }
}

/// Details without the empty ones.
pub(super) fn details(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
    let filled = pairs.iter().filter(|(_, value)| !value.is_empty());
    filled
        .map(|(key, value)| ((*key).to_owned(), (*value).to_owned()))
        .collect()
}

/// Fills `entry` with what identifies the action, and `more`.
pub(super) fn action_entry(
    record: &InvocationRecord,
    entry: AuditEntry,
    more: &[(&str, &str)],
) -> AuditEntry {
    let (prepared, binding) = (record.prepared(), record.binding());
    let element = binding.elements.first();
    // As in a rule, a navigation's origin is where it leads.
    let url = match binding.subject() {
        Some(Subject::Action(kind)) => kind.url(),
        Some(Subject::Write(_)) | None => None,
    };
    let destination = url.and_then(|url| Some(Origin::of(&url.parse().ok()?)?.to_string()));

    let facts = [
        ("action", subject_name(binding)),
        ("summary", &record.invocation.summary),
        ("action_hash", &record.invocation.action_hash),
        (
            "origin",
            destination
                .as_ref()
                .or(element.map(|element| &element.origin))
                .unwrap_or(&binding.origin),
        ),
        ("role", element.map_or("", |element| &element.role)),
        ("name", element.map_or("", |element| &element.name)),
    ];
    let mut details = details(&[&facts, more].concat());
    details.extend(crate::card::audit_details(binding, &entry.event));

    AuditEntry {
        tenant: prepared.tenant.clone(),
        profile: prepared.profile.clone(),
        session_id: prepared.session_id.clone(),
        action_id: prepared.action_id.clone(),
        details,
        ..entry
    }
}
