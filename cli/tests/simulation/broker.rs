//! The real session machine, on a model of the ledger, driven by the rules that its module states.

use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use countersign_broker::Limits;
use countersign_broker::ledger::{Change, DelegationRecord, InvocationRecord, SessionRecord};
use countersign_broker::machine::*;
use countersign_host::journal::Fault;
use countersign_proto::ids::ActionId;
use countersign_proto::v1::{InvocationState, Receipt, Session, SessionState};

use crate::host::HostSide;
use crate::spending::{Shared, Write};
use crate::world::{Bug, Message, Packet};

pub struct BrokerSide {
    // The ledger.
    pub session: SessionRecord,
    pub invocations: BTreeMap<String, InvocationRecord>,
    shared: Shared,
    epoch: u64,
    pub fault: Option<Fault>,
    pub violation: Option<String>,
    // Another replica's session, of the same agent and profile.
    rival: Machine,
    /// What it commits between this session's next reading of the shared records and its commit.
    pub race: Option<Write>,
    /// Its writes that were accepted with nobody asked.
    pub rival_sent: Vec<Write>,
    // Memory, which a restart loses.
    machine: Machine,
    link: LinkState,
    in_flight: BTreeSet<String>,
    since: SystemTime,
    limits: Limits,
    profile: &'static Revised,
    bug: Option<Bug>,
}

impl BrokerSide {
    pub fn new(now: SystemTime, profile: &'static Revised, bug: Option<Bug>) -> Self {
        let session = Session {
            session_id: "ses_0".into(),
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
            rival: Machine::new(session.clone(), Vec::new()),
            race: None,
            rival_sent: Vec::new(),
            session,
            invocations: BTreeMap::new(),
            shared: Shared::default(),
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
        broker.rival = broker.machine.clone();
        broker
    }

    pub fn apply(&mut self, event: Event, now: SystemTime, network: &mut Vec<Packet>) -> String {
        self.apply_granting(event, 0, now, network)
    }

    /// An approval also grants so many `uses`.
    pub fn apply_granting(
        &mut self,
        event: Event,
        uses: u32,
        now: SystemTime,
        network: &mut Vec<Packet>,
    ) -> String {
        let (step, spent) = loop {
            let (shared, context) = (self.shared.read(), self.context(now));
            let (step, spent) =
                match self
                    .machine
                    .step_sharing((event.clone(), uses), &shared, &context)
                {
                    Ok(made) => made,
                    Err(refusal) => return format!("refused: {refusal}"),
                };
            if let Some(write) = self.race.take_if(|_| !spent.is_empty()) {
                self.send_as_rival(write, now);
            }
            if self.shared.takes(&spent, self.bug) {
                break (step, spent);
            }
        };
        let states: Vec<_> = step
            .change
            .invocations
            .iter()
            .map(|record| (record.id(), record.state()))
            .collect();
        let committed = step.change.is_empty() || self.commit(&step.change, spent);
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
            self.commit(&attach_late_receipt(unknown, receipt, now), Vec::new())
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

    fn context(&self, now: SystemTime) -> Context<'_> {
        Context {
            now,
            limits: &self.limits,
            profile: Some(self.profile),
            link: self.link,
            since: self.since,
            last_used: now,
        }
    }

    fn send_as_rival(&mut self, write: Write, now: SystemTime) {
        let event = Event::Propose(write.held(format!("act_{:032x}", 0).parse().unwrap()));
        let made = (self.rival).step_sharing((event, 0), &self.shared.read(), &self.context(now));
        let Ok((step, spent)) = made else { return };

        self.shared.store(spent, self.bug);
        let dispatches = |effect: &Effect| matches!(effect, Effect::Dispatch(_));
        self.rival_sent
            .extend(step.effects.iter().any(dispatches).then_some(write));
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
    fn commit(&mut self, change: &Change, spent: Vec<DelegationRecord>) -> bool {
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
        self.shared.store(spent, self.bug);
        self.session = change
            .session
            .clone()
            .unwrap_or_else(|| self.session.clone());
        for record in &change.invocations {
            let old = self
                .invocations
                .insert(record.id().to_owned(), record.clone())
                .unwrap_or_default();
            // A running action learns that a write has gone out meanwhile.
            let is_doubted = old.invocation.writes_held && !record.invocation.writes_held;
            if !(is_legal(old.state(), record.state())
                || is_doubted && old.state() == record.state())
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
