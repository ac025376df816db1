//! A session's task: the shell around its [`Machine`]. It waits for the ledger and never for the
//! browser.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use countersign_proto::identity::Role;
use countersign_proto::ids::ActionId;
use countersign_proto::v1::{Activity, Controller, InvocationState, Observation};
use countersign_proto::{Failure, Reason};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep_until, timeout_at};
use tracing::Instrument;

use super::Sessions;
use super::handle::{CallKey, Executed, Handle, Message, View};
use super::quota::Share;
use crate::hosts::Link;
use crate::ledger::{Change, DelegationRecord, InvocationRecord, Tenure, Unsettled};
use crate::limits::Quota;
use crate::machine::{Addendum, Context, Effect, Event, LinkState, Machine, Step};

const INBOX: usize = 128;
/// The most callers that wait for one running action, and the most facts that wait for a ledger to
/// recover.
const WAITERS: usize = 1024;
const BACKLOG: usize = 64;
/// How often expiry is swept and unanswered calls are repeated. Each step checks expiry itself, so
/// this is no slack.
const TICK: Duration = Duration::from_millis(500);
/// The same for a session at rest, in case the clock was set or a policy could not be followed.
const RESTING_TICK: Duration = Duration::from_secs(10);
/// How often a step is tried against budgets and grants that other replicas spend from too. After
/// that a person is asked.
const RACES: u32 = 30;

type Waiter = oneshot::Sender<Result<Executed, Failure>>;

pub(super) struct Task {
    pub sessions: Arc<Sessions>,
    pub handle: Arc<Handle>,
    pub machine: Machine,
    view: watch::Sender<View>,
    pub link: Option<Arc<Link>>,
    link_state: LinkState,
    since: SystemTime,
    /// The lease under which the machine was read. A later lease gets a new task.
    tenure: Option<Tenure>,
    /// A commit failed, so the machine may be behind the ledger.
    stale: bool,
    /// The keys of the calls that are unanswered on the current link.
    pub in_flight: HashSet<CallKey>,
    /// The host has not been told the current controller and policy.
    pub unsynced: bool,
    waiters: HashMap<ActionId, Vec<Waiter>>,
    backlog: VecDeque<Event>,
    approvals: Share,
}

impl Task {
    pub fn spawn(
        sessions: &Arc<Sessions>,
        machine: Machine,
        link: Option<Arc<Link>>,
    ) -> Arc<Handle> {
        let (inbox, messages) = mpsc::channel(INBOX);
        let (view, viewer) = watch::channel(view_of(&machine, link.clone()));
        let (handle, since) = (Arc::new(Handle::new(inbox, viewer)), SystemTime::now());
        let link_state = match &link {
            Some(link) => LinkState::Up {
                epoch: link.epoch,
                hosted: true,
                same_journal: true,
            },
            None => LinkState::Down { since },
        };
        let mut approvals = sessions.approvals.share(&handle.tenant, &handle.agent);
        approvals.settle(handle.view().awaiting_approval);
        if machine.record().needs_help() {
            sessions.asking.lock().insert(handle.id.clone());
        }

        let task = Self {
            approvals,
            sessions: Arc::clone(sessions),
            handle: Arc::clone(&handle),
            machine,
            view,
            link,
            link_state,
            since,
            tenure: sessions.tenure(&handle.tenant, &handle.host),
            stale: false,
            in_flight: HashSet::new(),
            unsynced: false,
            waiters: HashMap::new(),
            backlog: VecDeque::new(),
        };
        sessions.lifecycle.tasks.spawn(task.run(messages));
        handle
    }

    async fn run(mut self, mut messages: mpsc::Receiver<Message>) {
        let mut ticked = Instant::now();
        // A new session counts as finished until it is recorded, and its first message does that.
        loop {
            let is_recorded = self.machine.record().session.revision > 0 || self.stale;
            let message = tokio::select! {
                biased;
                () = self.sessions.lifecycle.halt.cancelled() => return,
                () = self.handle.evicted.cancelled() => return,
                () = self.tick_is_due(ticked), if is_recorded => None,
                Some(message) = messages.recv() => Some(message),
            };
            // Boxed, so that a task which waits holds no room for a step.
            match message {
                Some(message) => Box::pin(self.receive(message)).await,
                None => {
                    Box::pin(self.tick()).await;
                    ticked = Instant::now();
                }
            }
            if self.machine.is_finished() && !self.stale {
                break;
            }
        }
        if let Entry::Occupied(entry) = self.sessions.handles.lock().entry(self.handle.id.clone())
            && Arc::ptr_eq(entry.get(), &self.handle)
        {
            entry.remove();
        }
        self.sessions.vacancy.notify_waiters();
        messages.close();
        while let Some(message) = messages.recv().await {
            if let Message::Linked { link, .. } = message {
                self.link = Some(link);
                self.perform(Effect::Abandon);
            }
        }
    }

    /// A session with nothing under way needs a tick only when its link closes or its time is up.
    async fn tick_is_due(&self, ticked: Instant) {
        let is_settled = !(self.stale || self.unsynced) && self.backlog.is_empty();
        let rest = self
            .machine
            .rests_until(self.handle.recent().used, &self.sessions.limits);
        if let (true, Some(link), Some(until)) = (is_settled, &self.link, rest) {
            let left = until.duration_since(SystemTime::now()).unwrap_or_default();
            let due = (ticked + RESTING_TICK).min(Instant::now() + left);
            let _ = timeout_at(due, link.closed()).await;
        }
        sleep_until(ticked + TICK).await;
    }

    async fn receive(&mut self, message: Message) {
        match message {
            Message::Request {
                event,
                addendum,
                awaited,
                span,
                reply,
            } => {
                // A commit that was given up can still land after the machine has been read again.
                if let Event::Execute(id, _)
                | Event::Cancel(id)
                | Event::Approve { id, .. }
                | Event::Deny { id, .. } = &event
                {
                    self.stale |= self.sessions.cluster.is_some()
                        && self.machine.invocation(id.as_str()).is_none();
                }
                let result = self.apply(event, &addendum).instrument(span).await;
                self.answer(result, awaited, reply);
            }
            Message::Fact(event) => self.record_fact(event).await,
            Message::Answered { epoch, key, event } => {
                if self.link.as_ref().is_some_and(|link| link.epoch == epoch) {
                    self.in_flight.remove(&key);
                }
                if let Some(event) = event {
                    self.record_fact(event).await;
                }
            }
            Message::Linked { link, .. }
                if self
                    .link
                    .as_ref()
                    .is_some_and(|current| current.epoch > link.epoch) => {}
            Message::Linked { link, hosted } => {
                let same_journal = link.journal_id == self.machine.record().journal_id;
                self.link_state = LinkState::Up {
                    epoch: link.epoch,
                    hosted,
                    same_journal,
                };
                self.link = Some(link);
                self.in_flight.clear();
                self.unsynced = hosted;
                // Agent work may follow as soon as the link shows, and must find the host up to
                // date.
                self.sync();
                self.tick().await;
                self.publish();
            }
        }
    }

    async fn tick(&mut self) {
        for event in std::mem::take(&mut self.backlog) {
            self.record_fact(event).await;
        }
        if self.apply(Event::Tick, &Addendum::None).await.is_ok() {
            self.pursue(self.link_state);
        }
    }

    async fn record_fact(&mut self, event: Event) {
        let Err(failure) = self.apply(event.clone(), &Addendum::None).await else {
            return;
        };
        let unwritable = matches!(
            failure.reason(),
            Reason::StoreFull | Reason::BrokerUnavailable
        );
        match event {
            // The host's journal is asked for the receipt again once the ledger takes it.
            Event::Receipt(id, _) => {
                let why = format!(
                    "The action may have run; its outcome is not recorded yet. Execute it again. {failure}"
                );
                let failure = Failure::new(failure.reason(), why).with("action_id", &id);
                for waiter in self.waiters.remove(&id).unwrap_or_default() {
                    let _ = waiter.send(Err(failure.clone()));
                }
            }
            // A held request that has no record could never be decided.
            Event::Propose(proposal) => self.perform(Effect::Discard(proposal.id.to_string())),
            Event::Note(..) => {}
            fact if unwritable && self.backlog.len() < BACKLOG => self.backlog.push_back(fact),
            _ => {}
        }
    }

    /// Applies an event to the session as the ledger and the revocations now have it. Returns the
    /// invocations that changed.
    async fn apply(
        &mut self,
        event: Event,
        addendum: &Addendum,
    ) -> Result<Vec<InvocationRecord>, Failure> {
        if self.stale {
            self.reload()
                .await
                .map_err(|failure| self.without_ledger(failure))?;
        }
        // A revocation may have come while no broker had the session.
        let (admission, tenant) = (self.sessions.access.admission(), &self.handle.tenant);
        let revoked = self
            .machine
            .approvers()
            .filter(|name| admission.is_revoked(tenant, Role::Approver, name));
        let revoked: Vec<String> = revoked.map(str::to_owned).collect();
        if !revoked.is_empty() {
            self.advance(Event::Disown(revoked), &Addendum::None)
                .await?;
        }
        self.advance(event, addendum).await
    }

    /// The time in which nothing could be recorded counts against no host. A conflict is the
    /// ledger's word for a race, and a caller would take it for a misused request id.
    fn without_ledger(&mut self, failure: Failure) -> Failure {
        self.since = SystemTime::now();
        match failure.reason() {
            Reason::Conflict => Failure::new(
                Reason::BrokerUnavailable,
                "The record changed meanwhile. Repeat the call unchanged.",
            ),
            _ => failure,
        }
    }

    /// Steps the machine, commits, and only then lets anyone hear of it.
    async fn advance(
        &mut self,
        mut event: Event,
        addendum: &Addendum,
    ) -> Result<Vec<InvocationRecord>, Failure> {
        if self.link.take_if(|link| link.is_closed()).is_some() {
            self.link_state = LinkState::Down {
                since: SystemTime::now(),
            };
            self.publish();
        }
        let observed = match &mut event {
            Event::Receipt(id, receipt) => {
                receipt.observation.take().map(|seen| (id.clone(), seen))
            }
            _ => None,
        };
        let is_use = !matches!(event, Event::Note(..));
        let step = self.commit(event, addendum).await?;
        if step.change.is_empty() {
            step.effects
                .into_iter()
                .for_each(|effect| self.perform(effect));
            return Ok(Vec::new());
        }

        self.machine.apply(&step.change);
        step.effects
            .into_iter()
            .for_each(|effect| self.perform(effect));
        self.pursue(self.link_state);
        if is_use {
            self.handle.recent().used = SystemTime::now();
        }
        self.report(&step.change, observed);
        self.publish();
        Ok(step.change.invocations)
    }

    /// Returns the event's step once it is committed. One that spends from shared records is made
    /// again if another got to them first.
    async fn commit(&mut self, mut event: Event, addendum: &Addendum) -> Result<Step, Failure> {
        let sessions = Arc::clone(&self.sessions);
        let (mut turn, mut races) = (None, 0);
        loop {
            let session = &self.machine.record().session;
            let shared = match races {
                RACES => None,
                _ => sessions.shared_records(session, &event, addendum).await?,
            };
            let policy = sessions.policy();
            let context = Context {
                now: SystemTime::now(),
                limits: &sessions.limits,
                profile: policy.get(&session.profile).map(Arc::as_ref),
                link: self.link_state,
                since: self.since,
                last_used: self.handle.recent().used,
            };

            let (mut step, spent) =
                self.step(event.clone(), addendum, shared.as_deref(), &context)?;
            self.keep_last_page(&mut step.change);
            if step.change.is_empty() {
                return Ok(step);
            }
            let may_race = !spent.is_empty() && races < RACES;
            if may_race && turn.is_none() {
                turn = Some(sessions.turns.take(&self.machine.record().session).await);
                continue;
            }

            let mut change = step.change.clone();
            (change.tenure, change.policy_version) = (self.tenure.clone(), Some(policy.version));
            match sessions.ledger.commit_with(change, spent).await {
                Ok(()) => return Ok(step),
                // A conflict has changed nothing.
                Err(failure) if may_race && failure.reason() == Reason::Conflict => races += 1,
                // The agent's cards at other replicas have filled its limit.
                Err(failure)
                    if Quota::Approvals.has_caused(&failure)
                        && let Event::Propose(proposal) = &mut event =>
                {
                    proposal.may_ask = false;
                    self.approvals.settle(self.handle.view().awaiting_approval);
                    continue;
                }
                // Nothing has changed, so there is nothing to read again.
                Err(failure) if failure.reason() == Reason::Busy => return Err(failure),
                Err(failure) => {
                    self.stale = true;
                    return Err(self.without_ledger(failure));
                }
            }
            tokio::time::sleep(Duration::from_millis(fastrand::u64(..10))).await;
        }
    }

    /// A proposal that asks a person takes its place in the agent's limit before it is committed, so
    /// that no burst and no other session gets past the limit meanwhile.
    fn step(
        &mut self,
        event: Event,
        addendum: &Addendum,
        shared: Option<&[DelegationRecord]>,
        context: &Context<'_>,
    ) -> Result<(Step, Vec<DelegationRecord>), Failure> {
        let make = |event| self.machine.step_with(event, addendum, shared, context);
        let Event::Propose(mut proposal) = event else {
            return make(event);
        };
        let (step, spent) = make(Event::Propose(proposal.clone()))?;

        let mut changed = step.change.invocations.iter();
        let asks =
            changed.any(|record| record.id() == proposal.id.as_str() && record.awaits_approval());
        if !asks || self.approvals.reserve(context.limits.approvals_per_agent) {
            return Ok((step, spent));
        }

        proposal.may_ask = false;
        make(Event::Propose(proposal))
    }

    /// The page is not worth a commit while it changes, but it is what people know a session by.
    fn keep_last_page(&self, change: &mut Change) {
        let recent = self.handle.recent();
        let ended = change.session.as_mut().filter(|it| it.has_ended());
        if let Some(record) = ended.filter(|_| !recent.url.is_empty()) {
            record.session.activity = Some(Activity {
                url: recent.url.clone(),
                title: recent.title.clone(),
                ..Activity::default()
            });
        }
    }

    async fn reload(&mut self) -> Result<(), Failure> {
        let (ledger, id) = (&self.sessions.ledger, self.handle.id.as_str());
        if let Some(record) = ledger.session(id).await? {
            let open = ledger.unsettled(&self.handle.tenant, Unsettled::Open(id));
            self.machine = Machine::new(record, open.await?);
        }
        // Whatever effects the failed commit had were never performed.
        self.unsynced = true;
        self.stale = false;
        self.waiters
            .retain(|id, _| self.machine.invocation(id.as_str()).is_some());
        self.publish();
        Ok(())
    }

    fn answer(
        &mut self,
        result: Result<Vec<InvocationRecord>, Failure>,
        awaited: Option<ActionId>,
        reply: Waiter,
    ) {
        let Some(id) = awaited else {
            let _ = reply.send(result.map(|_| Executed::default()));
            return;
        };

        let answer = result.map(|changed| {
            let record = self
                .machine
                .invocation(id.as_str())
                .or(changed.iter().find(|record| record.id() == id.as_str()));
            Executed {
                invocation: record.map(|record| record.invocation.clone()),
                observation: None,
            }
        });
        let running = |executed: &Executed| {
            executed.invocation.as_ref().map(|i| i.state()) == Some(InvocationState::Accepted)
        };
        if !answer.as_ref().is_ok_and(running) {
            let _ = reply.send(answer);
            return;
        }
        let waiters = self.waiters.entry(id.clone()).or_default();
        waiters.retain(|waiter| !waiter.is_closed());
        if waiters.len() < WAITERS {
            waiters.push(reply);
        } else {
            let why = "The action is running, and too many calls wait for it. Read its outcome with GetAction.";
            let _ = reply.send(Err(Failure::new(Reason::Busy, why).with("action_id", id)));
        }
    }

    /// Hands each ended invocation to those who wait for it.
    fn report(&mut self, change: &Change, mut observed: Option<(ActionId, Observation)>) {
        let session = &self.machine.record().session;
        let (generation, agent_drives) = (
            session.controller_generation,
            session.controller() == Controller::Agent,
        );
        for record in change.invocations.iter().filter(|record| record.is_final()) {
            // Once control has changed hands, the page may show what a person typed.
            let visible = record.prepared().controller_generation == generation && agent_drives;
            let observation = observed
                .take_if(|(id, _)| visible && id.as_str() == record.id())
                .map(|(_, seen)| seen);
            if let Some(observation) = &observation {
                self.handle.observed(observation, generation);
                self.handle.recent().result = Some((record.action_id(), observation.clone()));
            }
            if let Some(failure) = record
                .invocation
                .outcome
                .as_ref()
                .and_then(|outcome| outcome.failure.clone())
            {
                self.handle.recent().failure = Some(failure);
            }
            let executed = Executed {
                invocation: Some(record.invocation.clone()),
                observation,
            };
            for waiter in self.waiters.remove(&record.action_id()).unwrap_or_default() {
                let _ = waiter.send(Ok(executed.clone()));
            }
        }
    }

    fn publish(&mut self) {
        let before = self
            .view
            .send_replace(view_of(&self.machine, self.link.clone()));
        let asks_for_help = |view: &View| {
            let session = &view.record.session;
            (session.handoff.clone(), session.help.clone())
        };
        let after = self.view.borrow();
        self.approvals.settle(after.awaiting_approval);

        if after.record.needs_help() {
            self.sessions.asking.lock().insert(self.handle.id.clone());
        } else if before.record.needs_help() {
            self.sessions.asking.lock().remove(&self.handle.id);
        }

        if before.awaiting_approval + after.awaiting_approval > 0
            || asks_for_help(&before) != asks_for_help(&after)
        {
            self.sessions.inboxes.wake(&self.handle.tenant);
        }
    }
}

fn view_of(machine: &Machine, link: Option<Arc<Link>>) -> View {
    let running = machine
        .open()
        .find(|record| record.state() == InvocationState::Accepted)
        .map(|record| Activity {
            action_id: record.id().to_owned(),
            summary: record.invocation.summary.clone(),
            start_time: record.invocation.accept_time,
            ..Default::default()
        });
    let awaiting_approval = machine
        .open()
        .filter(|record| record.awaits_approval())
        .count();
    View {
        record: machine.record().clone(),
        link,
        running,
        awaiting_approval,
    }
}
