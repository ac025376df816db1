//! The schedule, the network between the two sides, and the checks.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use countersign_broker::Profile;
use countersign_broker::machine::{Decider, Event, Proposal, Revised};
use countersign_host::journal::Fault;
use countersign_proto::ids::ActionId;
use countersign_proto::v1::{
    self, Binding, Click, Control, Dispatch, Element, ElementKind, ExecuteCall, InvocationState,
    Receipt, ResolveCall,
};

use crate::broker::BrokerSide;
use crate::host::HostSide;
use crate::spending::{self, Granted, Write};

/// One that asks about clicks, and one that asks about writes.
static PROFILES: LazyLock<[Revised; 2]> = LazyLock::new(|| {
    [Profile::default(), spending::profile()].map(|profile| Revised::new("default", &profile))
});

/// A mistake in how the machines are driven.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bug {
    DispatchDespiteFailedCommit,
    LostReplyMeansNeverSent,
    AnyJournalWillDo,
    JournalIsNotAsked,
    AnyHashWillDo,
    LastSpenderWins,
    UsesAreNotCounted,
}

/// How many invocations ended in each way.
pub type Tally = BTreeMap<&'static str, u64>;

#[derive(Clone, Debug)]
pub enum Message {
    Execute(Box<ExecuteCall>),
    Resolve(ResolveCall),
    Close,
    Closed,
    Receipt(ActionId, Box<Receipt>),
}

/// A message in flight, with the epoch of the link that carries it.
pub type Packet = (u64, Message);

pub struct World {
    random: fastrand::Rng,
    now: SystemTime,
    bug: Option<Bug>,
    broker: BrokerSide,
    host: HostSide,
    network: Vec<Packet>,
    /// What the person really said yes to.
    consents: BTreeSet<String>,
    granted: Granted,
    gates_writes: bool,
    made: u64,
    pub history: Vec<String>,
}

impl World {
    pub fn new(seed: u64, bug: Option<Bug>) -> Self {
        let now = SystemTime::UNIX_EPOCH + Duration::from_secs(1_800_000_000);
        let gates_writes = seed % 4 >= 2;
        Self {
            granted: Granted::default(),
            gates_writes,
            random: fastrand::Rng::with_seed(seed),
            now,
            bug,
            broker: BrokerSide::new(now, &PROFILES[usize::from(gates_writes)], bug),
            host: HostSide::new(bug),
            network: Vec::new(),
            consents: BTreeSet::new(),
            made: 0,
            history: Vec::new(),
        }
    }

    pub fn run(&mut self) -> Result<Tally, String> {
        for _ in 0..self.random.usize(20..100) {
            self.step();
            self.check()?;
        }
        self.settle()?;
        let mut tally = Tally::new();
        for record in self.broker.invocations.values() {
            let approval = record.invocation.approval.as_ref();
            let fate = match record.state() {
                InvocationState::Succeeded if let Some(write) = Write::of(record) => {
                    match (approval.is_some_and(|it| it.standing), write) {
                        (false, _) => "approved write",
                        (true, Write::Order(_)) => "write within the budget",
                        (true, Write::Delete) => "write under a grant",
                    }
                }
                InvocationState::Succeeded if approval.is_some() => "approved and succeeded",
                InvocationState::Succeeded => "succeeded",
                InvocationState::Failed => "failed",
                InvocationState::Unknown if record.invocation.late_outcome.is_some() => {
                    "late receipt"
                }
                InvocationState::Unknown => "unknown",
                InvocationState::Canceled => "canceled",
                state => return Err(format!("{} is still {state:?}", record.id())),
            };
            *tally.entry(fate).or_default() += 1;
        }
        tally.insert("lost race", self.broker.rival_sent.len() as u64);
        Ok(tally)
    }

    fn step(&mut self) {
        let fault = [Fault::Lost, Fault::Durable][self.random.usize(..2)];
        let what = match self.random.u32(..200) {
            0..18 if self.gates_writes => self.hold_write(),
            0..24 => self.propose(),
            24..44 => self.decide(),
            44..68 => self.on_any_invocation(|id| Event::Execute(id, Default::default())),
            68..70 => self.on_any_invocation(Event::Cancel),
            70..120 => self.deliver(),
            120..150 => self.host.advance(&mut self.network),
            150..156 => self.apply(Event::Tick),
            156..160 => format!(
                "lose {:?}",
                self.pick_packet()
                    .map(|index| self.network.swap_remove(index).0)
            ),
            160..164 => {
                let copy = self.pick_packet().map(|index| self.network[index].clone());
                self.network.extend(copy);
                "repeat a message".to_owned()
            }
            164..168 => self.broker.cut(self.now),
            168..180 => self.reconnect(),
            180..183 => self.broker.restart(self.now),
            183..185 => {
                let wiped = self.random.u8(..3) == 0;
                self.host.restart(wiped) + &self.broker.cut(self.now)
            }
            185..190 => format!(
                "the next ledger commit is {:?}",
                self.broker.fault.insert(fault)
            ),
            190..193 => format!(
                "the next journal commit is {:?}",
                self.host.store.fault.insert(fault)
            ),
            193..197 => {
                self.now += Duration::from_secs([1, 20, 130, 310][self.random.usize(..4)]);
                "time passes".to_owned()
            }
            197 => self
                .host
                .prune(self.now + Duration::from_secs(self.random.u64(..600))),
            _ => {
                let pause = |control| Event::Control(control, "approver/a".to_owned());
                let events = [
                    pause(Control::Pause),
                    pause(Control::Unpause),
                    Event::Resume,
                    Event::Close,
                ];
                let event = events[self.random.usize(..events.len())].clone();
                self.apply(event)
            }
        };
        self.history.push(what);
    }

    /// The faults stop. Everything must then come to an end.
    fn settle(&mut self) -> Result<(), String> {
        (self.broker.fault, self.host.store.fault) = (None, None);
        for _ in 0..3 {
            self.reconnect();
            while !self.network.is_empty() || self.host.is_busy() {
                self.deliver();
                self.host.advance(&mut self.network);
                self.check()?;
            }
            self.now += Duration::from_secs(400);
        }
        self.check()
    }

    fn check(&self) -> Result<(), String> {
        if let Some(violation) = &self.broker.violation {
            return Err(violation.clone());
        }
        let mut unasked = self.broker.rival_sent.clone();
        for (id, runs) in &self.host.site {
            let record = self
                .broker
                .invocations
                .get(id)
                .filter(|record| record.invocation.accept_time.is_some());
            let record = record.ok_or_else(|| format!("{id} ran without being accepted"))?;
            let is_button = |element: &Element| element.kind() == ElementKind::Button;
            let gated = !self.gates_writes && record.binding().elements.iter().any(is_button);
            let is_standing = record.invocation.approval.iter().any(|it| it.standing);
            unasked.extend(
                Write::of(record).filter(|_| is_standing || !self.consents.contains(&runs[0])),
            );
            if runs.len() > 1 {
                return Err(format!("{id} ran twice"));
            }
            if runs[0] != record.invocation.action_hash
                || gated && !self.consents.contains(&runs[0])
            {
                return Err(format!("{id} ran without a matching approval"));
            }
        }
        self.granted.check(&unasked)?;

        for (id, record) in &self.broker.invocations {
            for outcome in [&record.invocation.outcome, &record.invocation.late_outcome]
                .into_iter()
                .flatten()
            {
                match (outcome.dispatch(), self.host.site.contains_key(id)) {
                    (Dispatch::NotDispatched, true) => {
                        return Err(format!("{id} is reported as not dispatched, and ran"));
                    }
                    (Dispatch::Dispatched, false) => {
                        return Err(format!("{id} is reported as dispatched, and never ran"));
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }

    fn new_id(&mut self) -> ActionId {
        self.made += 1;
        format!("act_{:032x}", self.made).parse().unwrap()
    }

    /// The page sends a write, and sometimes so does a page at another replica.
    fn hold_write(&mut self) -> String {
        let write = Write::pick(&mut self.random);
        self.broker.race = (self.random.u8(..3) == 0).then_some(write);
        let proposal = write.held(self.new_id());
        format!(
            "{write:?} is held: {}",
            self.apply(Event::Propose(proposal))
        )
    }

    fn propose(&mut self) -> String {
        let id = self.new_id();
        let request = self.random.u8(..8);
        let kind = if request.is_multiple_of(2) {
            ElementKind::Button
        } else {
            ElementKind::PlainLink
        };
        let binding = Binding {
            action: Some(v1::action::Kind::Click(Click::default()).into()),
            elements: vec![Element {
                kind: kind.into(),
                ..Default::default()
            }],
            ..Default::default()
        };
        let session = &self.broker.session;
        let proposal = Proposal {
            id,
            request_id: request.to_string(),
            fingerprint: String::new(),
            binding,
            effect: v1::Effect::Unspecified,
            parent: None,
            asked_under: Some((
                session.session.controller_generation,
                session.policy_revision.clone(),
            )),
            may_ask: true,
            execute: self.random.bool().then(Default::default),
        };
        self.apply(Event::Propose(Box::new(proposal)))
    }

    /// The person decides on one action. A confused gateway sometimes sends that decision for
    /// another.
    fn decide(&mut self) -> String {
        let Some((shown, id)) = self.pick_invocation().zip(self.pick_invocation()) else {
            return String::new();
        };
        let id = if self.random.u8(..4) == 0 {
            id
        } else {
            shown.clone()
        };
        let by = Decider {
            approver: "a".to_owned(),
            person: String::new(),
        };
        if self.random.u8(..8) == 0 {
            return self.apply(Event::Deny {
                id,
                reason: String::new(),
                by,
            });
        }
        let hash_of = |id: &ActionId| {
            self.broker.invocations[id.as_str()]
                .invocation
                .action_hash
                .clone()
        };
        let hash = hash_of(if self.bug == Some(Bug::AnyHashWillDo) {
            &id
        } else {
            &shown
        });
        self.consents.insert(hash_of(&shown));

        let card = &self.broker.invocations[shown.as_str()];
        let offers_grant = card.awaits_approval() && matches!(Write::of(card), Some(Write::Delete));
        let (for_session, uses) = match self.random.u32(..8) {
            0 if offers_grant => (true, 0),
            choice @ 1..=4 if offers_grant => (choice == 1, 2 + choice / 4),
            _ => (false, 0),
        };
        // The approved write is the grant's first use.
        self.granted.deletions += uses.saturating_sub(1);
        self.granted.for_session |= for_session && uses == 0;

        let event = Event::Approve {
            id,
            hash,
            by,
            for_session,
        };
        (self.broker).apply_granting(event, uses, self.now, &mut self.network)
    }

    fn on_any_invocation(&mut self, event: impl FnOnce(ActionId) -> Event) -> String {
        self.pick_invocation()
            .map(|id| self.apply(event(id)))
            .unwrap_or_default()
    }

    /// Delivers any message in flight, however old its link.
    fn deliver(&mut self) -> String {
        let Some(index) = self.pick_packet() else {
            return String::new();
        };
        match self.network.swap_remove(index) {
            (epoch, Message::Receipt(id, receipt)) => {
                self.broker
                    .receipt(epoch, id, *receipt, self.now, &mut self.network)
            }
            (_, Message::Closed) => self.apply(Event::BrowserClosed),
            packet => self.host.receive(packet, &mut self.network),
        }
    }

    fn reconnect(&mut self) -> String {
        self.host.has_browser = self.broker.connect(&self.host, self.now, &mut self.network);
        "the host connects".to_owned()
    }

    fn apply(&mut self, event: Event) -> String {
        self.broker.apply(event, self.now, &mut self.network)
    }

    fn pick_packet(&mut self) -> Option<usize> {
        self.random.choice(0..self.network.len())
    }

    fn pick_invocation(&mut self) -> Option<ActionId> {
        self.random
            .choice(self.broker.invocations.keys().rev().take(3))
            .map(|id| id.parse().unwrap())
    }
}
