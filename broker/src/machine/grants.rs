//! A grant's life: offered on a card, made, used and ended.
//!
//! One that ends with its session is part of that session's record. One that lasts has a record of
//! its own, which all sessions share.

use countersign_proto::digest::sha256_hex;
use countersign_proto::policy::{Decision, Ground, Verdict, visited_origin};
use countersign_proto::text::printable;
use countersign_proto::time::timestamp;
use countersign_proto::v1::{
    Binding, Grant, GrantOffer, InvocationState, PasskeySignature, RequestShape,
};
use countersign_proto::{Failure, Reason};

use super::Decider;
use super::draft::{Draft, details};
use crate::audit::BROKER;
use crate::ledger::{DelegationRecord, InvocationRecord};

const MOST_IN_SESSION: usize = 100;
/// For one agent under one profile.
const MOST_LASTING: usize = 1000;
const COVERS_BYTES: usize = 4000;
/// The card lists the others.
const MOST_NAMED_FIELDS: usize = 12;

/// What an approver adds to an approval.
#[derive(Clone, Debug, Default)]
pub(crate) struct Terms {
    pub for_session: bool,
    /// 0: no limit is set.
    pub uses: u32,
    pub always: bool,
    /// It has been verified.
    pub passkey: Option<PasskeySignature>,
}

impl Terms {
    pub fn wants_grant(&self) -> bool {
        self.for_session || self.always || self.uses > 0
    }

    /// Whether these terms, on a card with this offer, make such a grant.
    pub fn describe(&self, grant: &Grant, offer: &GrantOffer) -> bool {
        grant.max_uses == self.uses && grant.session_id.is_empty() != self.end_with_session(offer)
    }

    fn end_with_session(&self, offer: &GrantOffer) -> bool {
        !self.always && (self.for_session || offer.session_only)
    }
}

impl Draft<'_> {
    /// The grant that the terms ask for, if they do. Refuses rather than make one that differs, or
    /// that would never apply.
    pub fn make_grant(
        &mut self,
        record: &InvocationRecord,
        by: &Decider,
        terms: &Terms,
    ) -> Result<Option<Grant>, Failure> {
        if !terms.wants_grant() {
            return Ok(None);
        }
        let offer = record.invocation.grant_offer.clone().unwrap_or_default();
        let in_session = terms.end_with_session(&offer);
        self.check_grant(&offer, in_session)?;

        let (session, now) = (self.session(), Some(timestamp(self.context.now)));
        let grant = Grant {
            grant_id: record.id().replacen("act_", "grt_", 1),
            covers: offer.covers,
            scopes: offer.scopes,
            session_id: if in_session {
                session.session_id.clone()
            } else {
                String::new()
            },
            approver: by.approver.clone(),
            person: by.person.clone(),
            action_id: record.id().to_owned(),
            create_time: now,
            uses: 1,
            max_uses: terms.uses,
            last_use_time: now,
            ..self.blank_grant()
        };

        if in_session {
            self.record.session.grants.push(grant.clone());
        } else {
            let folder = DelegationRecord::grants_of(&grant.profile, &grant.agent);
            let blank = DelegationRecord::blank(&self.session().tenant, folder + &grant.grant_id);
            self.delegations.push(DelegationRecord {
                grant: Some(grant.clone()),
                ..blank.next()
            });
        }

        let max_uses = Some(grant.max_uses).filter(|most| *most > 0);
        let facts = details(&[
            ("grant_id", &grant.grant_id),
            ("covers", &grant.covers),
            (
                "max_uses",
                &max_uses.map(|it| it.to_string()).unwrap_or_default(),
            ),
            (
                "until",
                if in_session {
                    "session ends"
                } else {
                    "revoked"
                },
            ),
            ("person", &by.person),
        ]);
        self.audit("grant.made", &format!("approver/{}", by.approver), facts);
        Ok(Some(grant))
    }

    /// The session's own grants, and the lasting ones that cover its agent and person.
    pub fn grants(&self) -> impl Iterator<Item = &Grant> {
        let actor = self.blank_grant().actor_id;
        let lasting = self.shared.iter().flat_map(|it| it.iter());
        let lasting = lasting.filter_map(|record| record.grant.as_ref());
        let own = lasting.filter(move |grant| grant.actor_id == actor);
        self.session().grants.iter().chain(own)
    }

    /// Counts the uses, and ends the grant with its last.
    pub fn use_grant(&mut self, id: &str, uses: u32) {
        let Some(mut grant) = self.grants().find(|it| it.grant_id == id).cloned() else {
            return;
        };
        grant.uses = grant.uses.saturating_add(uses);
        grant.last_use_time = Some(timestamp(self.context.now));
        let is_used_up = grant.max_uses > 0 && grant.uses >= grant.max_uses;
        if is_used_up {
            self.audit_end(&grant, BROKER, "It is used up.");
        }

        let holds_it = |record: &&DelegationRecord| record.key.ends_with(id);
        if let Some(record) = self.shared.and_then(|all| all.iter().find(holds_it)) {
            self.delegations.push(if is_used_up {
                record.ended(self.context.now)
            } else {
                DelegationRecord {
                    grant: Some(grant),
                    ..record.next()
                }
            });
        } else {
            let grants = &mut self.record.session.grants;
            grants.retain(|it| it.grant_id != id);
            grants.extend((!is_used_up).then_some(grant));
        }
    }

    /// Ends those of the session's grants that pass `test`, and cancels what waits on their word.
    pub fn end_grants(&mut self, test: impl Fn(&Grant) -> bool, by: &str, why: &str) {
        let grants = &mut self.record.session.grants;
        let ended: Vec<Grant> = grants.extract_if(.., |grant| test(grant)).collect();

        for grant in ended {
            self.audit_end(&grant, by, why);
            let follows_from_it = |record: &InvocationRecord| {
                let approval = record.invocation.approval.as_ref();
                record.state() == InvocationState::Prepared
                    && approval.is_some_and(|it| it.grant_ids.contains(&grant.grant_id))
            };
            for id in self.ids(follows_from_it) {
                let why = "Its grant has ended, so the action did not run. Ask again under a new request id.";
                self.cancel(&id, by, Failure::new(Reason::Canceled, why));
            }
        }
    }

    /// The first release kept a grant as a digest and no more. It goes on as one that can be listed
    /// and revoked.
    pub fn adopt_old_grants(&mut self) {
        for old in std::mem::take(&mut self.record.grants) {
            let (session, grants) = (self.session(), self.session().grants.len());
            let digest = sha256_hex(format!("{} {grants}", session.session_id).as_bytes());
            let grant = Grant {
                grant_id: format!("grt_{}", &digest[..32]),
                covers: "A click or key that was approved for the session".into(),
                scopes: vec![old.scope],
                session_id: session.session_id.clone(),
                approver: old.approver,
                person: old.person,
                create_time: session.create_time,
                uses: 1,
                ..self.blank_grant()
            };
            self.record.session.grants.push(grant);
        }
    }

    fn check_grant(&self, offer: &GrantOffer, in_session: bool) -> Result<(), Failure> {
        let refuse = |reason, why: &str| {
            let message = format!("{why} Nothing was approved; approve it once.");
            Err(Failure::new(reason, message))
        };
        let lasting = self
            .shared
            .into_iter()
            .flatten()
            .filter(|it| it.grant.is_some());

        if !offer.refusal.is_empty() {
            refuse(Reason::Invalid, &offer.refusal)
        } else if offer.scopes.is_empty() {
            refuse(Reason::Invalid, "This card offers no grant.")
        } else if offer.session_only && !in_session {
            let why = "A grant on a click or key cannot outlast the session.";
            refuse(Reason::Invalid, why)
        } else if in_session && self.session().grants.len() >= MOST_IN_SESSION {
            refuse(
                Reason::Busy,
                &format!("The session has {MOST_IN_SESSION} grants."),
            )
        } else if !in_session && lasting.count() >= MOST_LASTING {
            refuse(
                Reason::Busy,
                &format!("The agent has {MOST_LASTING} grants."),
            )
        } else {
            Ok(())
        }
    }

    fn blank_grant(&self) -> Grant {
        let session = self.session();
        Grant {
            profile: session.profile.clone(),
            agent: session.agent.clone(),
            actor_id: session.owner.clone().unwrap_or_default().actor_id,
            ..Grant::default()
        }
    }

    fn audit_end(&mut self, grant: &Grant, by: &str, why: &str) {
        self.audit("grant.ended", by, end_details(grant, why));
    }
}

pub(crate) fn end_details(grant: &Grant, why: &str) -> std::collections::BTreeMap<String, String> {
    details(&[
        ("grant_id", &grant.grant_id),
        ("covers", &grant.covers),
        ("uses", &grant.uses.to_string()),
        ("why", why),
    ])
}

/// What a grant from this card would cover, or why there can be none.
pub(super) fn offer(binding: &Binding, verdict: &Verdict) -> GrantOffer {
    let is_write = binding.request.is_some();
    let refusal = match verdict.decision {
        _ if !verdict.scopes.is_empty() => "",
        Decision::Ask(Ground::Rule(_) | Ground::Escalation) => {
            "The profile has a rule for this, which no grant overrides."
        }
        Decision::Ask(Ground::Caller) => "The agent asked for this approval itself.",
        _ if binding.requests().any(|it| !it.reason.is_empty()) => {
            "It is not made of fields, so a grant could not say what it covers."
        }
        _ if is_write => "A grant on a write needs `approval = \"write\"`.",
        _ => "Only a click or key on a named element can be granted.",
    };
    let refuse = |why: &str| GrantOffer {
        refusal: why.into(),
        ..GrantOffer::default()
    };
    if !refusal.is_empty() {
        return refuse(refusal);
    }

    let mut scopes = verdict.scopes.clone();
    let mut seen = std::collections::HashSet::new();
    scopes.retain(|scope| seen.insert(scope.clone()));

    let visits = scopes.iter().filter_map(|it| visited_origin(it));
    let mut parts: Vec<String> = visits.map(|origin| format!("Visits to {origin}")).collect();
    let session_only = !is_write && parts.is_empty();
    if session_only {
        parts.push(action_in_words(binding));
    }
    for scope in &scopes {
        let mut shapes = binding.requests().filter_map(|it| it.shape.as_ref());
        parts.extend(
            shapes
                .find(|it| !it.digest.is_empty() && scope.ends_with(&it.digest))
                .map(shape_in_words),
        );
    }

    let covers = printable(&parts.join("; "));
    if covers.len() > COVERS_BYTES {
        return refuse("A grant would cover more than a card can say.");
    }
    GrantOffer {
        covers,
        scopes,
        session_only,
        refusal: String::new(),
    }
}

fn action_in_words(binding: &Binding) -> String {
    use countersign_proto::v1::action::Kind;
    use countersign_proto::v1::{Action, Press};

    // A grant on typing with Enter is one on the Enter, after any text.
    let mut granted = binding.clone();
    if let Some(Action {
        kind: Some(kind @ Kind::Fill(_)),
    }) = &mut granted.action
    {
        *kind = Kind::Press(Press {
            key: "Enter".into(),
            ..Press::default()
        });
    }
    let (what, origin) = (crate::summary::summarize(&granted), &binding.origin);
    format!("{what} on {origin}, whatever the amounts and fields are then")
}

fn shape_in_words(shape: &RequestShape) -> String {
    let mut text = format!("{} {}", shape.method, shape.address);
    if shape.address.contains("{id}") {
        text += " for any id";
    }
    if !shape.operations.is_empty() {
        text += &format!(", with {}", shape.operations.join(" and "));
    }

    let (named, others) = (shape.fields).split_at(shape.fields.len().min(MOST_NAMED_FIELDS));
    if !named.is_empty() {
        text += &format!(", with any value or amount in {}", named.join(", "));
    }
    if !others.is_empty() {
        text += &format!(" and the {} other fields of this request", others.len());
    }
    text
}
