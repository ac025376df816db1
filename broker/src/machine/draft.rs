//! A step in the making: copies of the records that it has touched, and what follows from them.

use std::collections::BTreeMap;

use countersign_proto::origin::Origin;
use countersign_proto::v1::{AuditEntry, InvocationState, Session};

use super::{Context, Effect, Machine, Step};
use crate::audit;
use crate::ledger::{Change, InvocationRecord, SessionRecord};

/// The most notes from the host that one session adds to the audit log; a page can cause them at
/// will.
const MAX_NOTES: u32 = 1000;

pub(super) struct Draft<'a> {
    machine: &'a Machine,
    pub context: &'a Context<'a>,
    pub record: SessionRecord,
    touched: BTreeMap<String, InvocationRecord>,
    pub change: Change,
    pub effects: Vec<Effect>,
}

impl<'a> Draft<'a> {
    pub fn new(machine: &'a Machine, context: &'a Context<'a>) -> Self {
        let record = machine.record.clone();
        Self {
            machine,
            context,
            record,
            touched: BTreeMap::new(),
            change: Change::default(),
            effects: Vec::new(),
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

    pub fn get(&self, id: &str) -> Option<&InvocationRecord> {
        self.touched.get(id).or_else(|| self.machine.open.get(id))
    }

    /// A copy of the invocation to change and [`Self::put`] back, if it is in that state.
    pub fn take(&self, id: &str, state: InvocationState) -> Option<InvocationRecord> {
        self.get(id)
            .filter(|record| record.state() == state)
            .cloned()
    }

    pub fn put(&mut self, record: InvocationRecord) {
        self.touched.insert(record.id().to_owned(), record);
    }

    /// The ids of the open invocations that pass `test`.
    pub fn ids(&self, test: impl Fn(&InvocationRecord) -> bool) -> Vec<String> {
        let untouched = self
            .machine
            .open
            .values()
            .filter(|record| !self.touched.contains_key(record.id()));
        let open = untouched
            .chain(self.touched.values())
            .filter(|record| !record.is_final());
        open.filter(|record| test(record))
            .map(|record| record.id().to_owned())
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
    let kind = binding
        .action
        .as_ref()
        .and_then(|action| action.kind.as_ref());
    let element = binding.elements.first();
    // As in a rule, a navigation's origin is where it leads.
    let destination = kind
        .and_then(|kind| kind.url()?.parse().ok())
        .and_then(|url| Origin::of(&url));
    let destination = destination.map(|origin| origin.to_string());
    let facts = [
        ("action", kind.map_or("request", |kind| kind.name())),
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
    AuditEntry {
        tenant: prepared.tenant.clone(),
        profile: prepared.profile.clone(),
        session_id: prepared.session_id.clone(),
        action_id: prepared.action_id.clone(),
        details: details(&[&facts, more].concat()),
        ..entry
    }
}
