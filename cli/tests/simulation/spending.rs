//! Writes that go unasked: a budget for orders, and grants for deletions.

use std::collections::BTreeMap;

use countersign_broker::Profile;
use countersign_broker::ledger::{DelegationRecord, InvocationRecord};
use countersign_broker::machine::Proposal;
use countersign_proto::ids::ActionId;
use countersign_proto::v1::{self, Binding, EvidenceField, RequestShape, RequestSummary};

use crate::world::Bug;

/// No schedule lasts as long as the budget's period.
const PROFILE: &str = r#"
approval = "write"
[[rules]]
decision = "allow"
request = { method = "POST", url = "https://shop.example/order" }
budget = { field = "total", each = 40, sum = 60, per = "30d" }
"#;
const EACH: u32 = 40;
const SUM: u32 = 60;

#[derive(Clone, Copy, Debug)]
pub enum Write {
    Order(u32),
    Delete,
}

/// The ledger's table of budgets and lasting grants.
#[derive(Default)]
pub struct Shared(BTreeMap<String, DelegationRecord>);

/// What the person has said yes to beyond single cards.
#[derive(Default)]
pub struct Granted {
    pub deletions: u32,
    pub for_session: bool,
}

pub fn profile() -> Profile {
    toml::from_str(PROFILE).unwrap()
}

impl Write {
    pub fn pick(random: &mut fastrand::Rng) -> Self {
        match random.u32(..10) {
            step @ 1..=5 => Self::Order(step * 10),
            _ => Self::Delete,
        }
    }

    pub fn of(record: &InvocationRecord) -> Option<Self> {
        let total = record.binding().request.as_ref()?.fields.first();
        Some(total.map_or(Self::Delete, |it| Self::Order(it.value.parse().unwrap())))
    }

    /// As a host reports it once it holds the request.
    pub fn held(self, id: ActionId) -> Box<Proposal> {
        let (method, path, total) = match self {
            Self::Order(total) => ("POST", "order", Some(total)),
            Self::Delete => ("DELETE", "row", None),
        };
        let url = format!("https://shop.example/{path}");
        let field = |total: u32| EvidenceField {
            label: "total".into(),
            value: total.to_string(),
            ..Default::default()
        };
        let request = RequestSummary {
            method: method.into(),
            fields: total.map(field).into_iter().collect(),
            shape: Some(RequestShape {
                digest: path.into(),
                method: method.into(),
                address: url.clone(),
                ..Default::default()
            }),
            url,
            ..Default::default()
        };

        Box::new(Proposal {
            request_id: id.to_string(),
            id,
            fingerprint: String::new(),
            binding: Binding {
                request: Some(request),
                ..Default::default()
            },
            effect: v1::Effect::Unspecified,
            parent: None,
            asked_under: None,
            may_ask: true,
            execute: None,
        })
    }
}

impl Shared {
    pub fn read(&self) -> Vec<DelegationRecord> {
        self.0.values().cloned().collect()
    }

    pub fn takes(&self, records: &[DelegationRecord], bug: Option<Bug>) -> bool {
        let is_next = |record: &DelegationRecord| {
            self.0.get(&record.key).map_or(0, |old| old.revision) + 1 == record.revision
        };
        bug == Some(Bug::LastSpenderWins) || records.iter().all(is_next)
    }

    pub fn store(&mut self, records: Vec<DelegationRecord>, bug: Option<Bug>) {
        for record in records {
            let is_use_of_grant = record.key.starts_with("grant/") && record.revision > 1;
            if !(is_use_of_grant && bug == Some(Bug::UsesAreNotCounted)) {
                self.0.insert(record.key.clone(), record);
            }
        }
    }
}

impl Granted {
    /// `unasked` are the writes that reached the site without a person's approval of their own.
    pub fn check(&self, unasked: &[Write]) -> Result<(), String> {
        let (mut spent, mut deletions) = (0, 0);
        for write in unasked {
            match *write {
                Write::Order(total) if total > EACH => return Err(format!("{total} went unasked")),
                Write::Order(total) => spent += total,
                Write::Delete => deletions += 1,
            }
        }

        if spent > SUM {
            return Err(format!("the budget is overspent, with {spent}"));
        }
        if deletions > self.deletions && !self.for_session {
            return Err(format!("a grant was used too often, {deletions} times"));
        }
        Ok(())
    }
}
