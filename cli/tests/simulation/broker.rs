//! The real session machine, on a model of the ledger, driven by the rules that its module states.

use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use countersign_broker::ledger::{Change, InvocationRecord, SessionRecord};
use countersign_broker::machine::*;
use countersign_broker::{Limits, Profile};
use countersign_host::journal::Fault;
use countersign_proto::ids::ActionId;
use countersign_proto::v1::{InvocationState, Receipt, Session, SessionState};

use crate::host::HostSide;
use crate::world::{Bug, Message, Packet};

pub struct BrokerSide {
    // The ledger.
    pub session: SessionRecord,
    pub invocations: BTreeMap<String, InvocationRecord>,
    epoch: u64,
    pub fault: Option<Fault>,
    pub violation: Option<String>,
    // Memory, which a restart loses.
    machine: Machine,
    link: LinkState,
    in_flight: BTreeSet<String>,
    since: SystemTime,
    limits: Limits,
    profile: Revised,
    bug: Option<Bug>,
}

impl BrokerSide {
    pub fn new(now: SystemTime, bug: Option<Bug>) -> Self {
        let profile = Revised::new("default", &Profile::default());
        let session = Session {
            target: "default".into(),
            ..Default::default()
        };
        let (journal_id, policy_revision) = ("0".to_owned(), profile.revision.clone());
        let session = SessionRecord {
            session,
            journal_id,
            policy_revision,
            ..Default::default()
        };
        let mut broker = Self {
            machine: Machine::new(session.clone(), Vec::new()),
            session,
            invocations: BTreeMap::new(),
            epoch: 1,
            fault: None,
            violation: None,
            link: LinkState::Up {
                epoch: 1,
                hosted: true,
                same_journal: true,
            },
            in_flight: BTreeSet::new(),
            since: now,
            limits: Limits::default(),
            profile,
            bug,
        };
        broker.apply(Event::Open, now, &mut Vec::new());
        broker.apply(Event::Opened, now, &mut Vec::new());
        broker
    }

    pub fn apply(&mut self, event: Event, now: SystemTime, network: &mut Vec<Packet>) -> String {
        let (limits, profile, link, since) =
            (&self.limits, Some(&self.profile), self.link, self.since);
        let step = match self.machine.step(
            event,
            &Context {
                now,
                limits,
                profile,
                link,
                since,
                last_used: now,
            },
        ) {
            Ok(step) => step,
            Err(refusal) => return format!("refused: {refusal}"),
        };
        let states: Vec<_> = step
            .change
            .invocations
            .iter()
            .map(|record| (record.id(), record.state()))
            .collect();
        let committed = step.change.is_empty() || self.commit(&step.change);
        let story = format!("{states:?}, committed: {committed}");
        if committed {
            self.machine.apply(&step.change);
        } else {
            self.reload();
        }
        let LinkState::Up { epoch, .. } = self.link else {
            return story;
        };
        if committed || self.bug == Some(Bug::DispatchDespiteFailedCommit) {
            for effect in step.effects {
                if let Effect::Dispatch(call) = effect {
                    self.in_flight
                        .insert(call.prepared.as_ref().unwrap().action_id.clone());
                    network.push((epoch, Message::Execute(call)));
                }
            }
        }
        for owed in self.machine.owed(self.link) {
            let (key, message) = match owed {
                Owed::Close => (String::new(), Message::Close),
                Owed::Resolve(call) => (call.action_id.clone(), Message::Resolve(call)),
            };
            network.extend(self.in_flight.insert(key).then_some((epoch, message)));
        }
        story
    }

    pub fn receipt(
        &mut self,
        epoch: u64,
        id: ActionId,
        receipt: Receipt,
        now: SystemTime,
        network: &mut Vec<Packet>,
    ) -> String {
        if !matches!(self.link, LinkState::Up { epoch: current, .. } if current == epoch) {
            return "a reply on an old link".to_owned();
        }
        self.in_flight.remove(id.as_str());
        let Some(unknown) = self
            .invocations
            .get(id.as_str())
            .filter(|record| record.awaits_receipt)
            .cloned()
        else {
            return self.apply(Event::Receipt(id, Box::new(receipt)), now, network);
        };
        format!(
            "a late receipt, committed: {}",
            self.commit(&attach_late_receipt(unknown, receipt, now))
        )
    }

    /// Returns whether the host keeps its browser.
    pub fn connect(&mut self, host: &HostSide, now: SystemTime, network: &mut Vec<Packet>) -> bool {
        self.cut(now);
        self.epoch += 1;
        let same_journal = host.journal_id.to_string() == self.session.journal_id
            || self.bug == Some(Bug::AnyJournalWillDo);
        let hosted =
            host.has_browser && same_journal && self.session.session.state() == SessionState::Ready;
        self.link = LinkState::Up {
            epoch: self.epoch,
            hosted,
            same_journal,
        };
        self.apply(Event::Tick, now, network);
        let unknown = self
            .invocations
            .values()
            .filter(|record| record.awaits_receipt && same_journal);
        network.extend(unknown.map(|record| (self.epoch, Message::Resolve(resolve_call(record)))));
        hosted
    }

    pub fn cut(&mut self, now: SystemTime) -> String {
        if matches!(self.link, LinkState::Up { .. }) {
            self.link = LinkState::Down { since: now };
        }
        let unanswered = std::mem::take(&mut self.in_flight);
        for id in unanswered.iter().filter_map(|id| id.parse().ok()) {
            if self.bug == Some(Bug::LostReplyMeansNeverSent) {
                self.apply(
                    Event::Receipt(id, Box::new(never_sent())),
                    now,
                    &mut Vec::new(),
                );
            }
        }
        "the link is cut".to_owned()
    }

    pub fn restart(&mut self, now: SystemTime) -> String {
        (self.link, self.since) = (LinkState::Down { since: now }, now);
        self.in_flight.clear();
        self.reload();
        "the broker restarts".to_owned()
    }

    fn reload(&mut self) {
        let open = self
            .invocations
            .values()
            .filter(|record| !record.is_final())
            .cloned()
            .collect();
        self.machine = Machine::new(self.session.clone(), open);
    }

    /// Returns whether the commit reported success. A crash just before or after one looks the same
    /// as its failure.
    fn commit(&mut self, change: &Change) -> bool {
        let taken = |new: &InvocationRecord| {
            self.invocations.values().any(|old| {
                old.prepared().request_id == new.prepared().request_id && old.id() != new.id()
            })
        };
        if change.invocations.iter().any(taken) {
            return false;
        }
        let fault = self.fault.take();
        if fault == Some(Fault::Lost) {
            return false;
        }
        self.session = change
            .session
            .clone()
            .unwrap_or_else(|| self.session.clone());
        for record in &change.invocations {
            let old = self
                .invocations
                .insert(record.id().to_owned(), record.clone())
                .unwrap_or_default();
            if !is_legal(old.state(), record.state())
                || old.invocation.revision + 1 != record.invocation.revision
            {
                self.violation = Some(format!(
                    "{} went from {:?} to {:?}",
                    record.id(),
                    old.state(),
                    record.state()
                ));
            }
        }
        fault.is_none()
    }
}

fn is_legal(from: InvocationState, to: InvocationState) -> bool {
    use InvocationState::*;
    matches!(
        (from, to),
        (Unspecified | Prepared, Prepared | Accepted | Canceled)
            | (Accepted, Succeeded | Failed | Unknown)
            | (Unknown, Unknown)
    )
}
