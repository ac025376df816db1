//! Customers who place approved orders and retry blindly while faults strike, and the verdict on
//! what the shop got. The caller chooses the deployment and the faults.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::time::{Duration, Instant};

use countersign_client::v1::{Dispatch, Invocation, InvocationState};
use countersign_client::{
    Act, Admin, Agent, Approver, Failure, Reason, Result, Session, Status, Step, action,
};
use futures_util::future::join_all;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::{Site, TIMEOUT, eventually};

pub struct Orders {
    site: Site,
    /// One for each customer, who has a session of their own.
    clients: Vec<(Agent, Approver)>,
    orders_wanted: usize,
    faults_wanted: usize,
    attempts: Cell<usize>,
    faults: Cell<usize>,
    /// The last step of each approved order, by its number.
    ended: RefCell<BTreeMap<usize, Step>>,
    /// An approved order is about to be executed, which is the worst moment for a fault.
    executing: Notify,
    /// How long each successful execution took.
    durations: RefCell<Vec<Duration>>,
    started: Instant,
    /// The profile has `approval = "write"`.
    by_write: bool,
}

enum Order {
    Click(Box<Act>),
    /// A request that the gate holds. Approving it is what sends it.
    Request(Box<Invocation>),
    /// A click that asks nobody, and then the write that it causes. Faults strike either.
    Write(Box<Act>),
}

/// What became of the approved orders.
#[derive(Debug, Default)]
pub struct Tally {
    pub orders: usize,
    pub faults: usize,
    /// Each of these arrived once.
    pub succeeded: usize,
    /// None of these arrived.
    pub not_dispatched: usize,
    /// Unknown, or failed after input may have been sent.
    pub in_doubt: usize,
    pub in_doubt_and_arrived: usize,
    pub took: Duration,
}

impl Orders {
    /// At least this many orders and exactly this many faults. The profile `default` must reach
    /// `site`, and ask about either the click or its request.
    pub fn new(site: &Site, clients: Vec<(Agent, Approver)>, orders: usize, faults: usize) -> Self {
        Self {
            site: site.clone(),
            clients,
            orders_wanted: orders,
            faults_wanted: faults,
            attempts: Cell::new(0),
            faults: Cell::new(0),
            ended: RefCell::default(),
            executing: Notify::new(),
            durations: RefCell::new(vec![Duration::from_millis(100)]),
            started: Instant::now(),
            by_write: false,
        }
    }

    pub fn by_write(self, by_write: bool) -> Self {
        Self { by_write, ..self }
    }

    /// Places the orders. `strike` gets the number of each fault, from 0, at a random moment of an
    /// execution. It must leave the deployment able to recover.
    pub async fn place_through(&self, mut strike: impl AsyncFnMut(usize)) {
        let saboteur = async {
            for index in 0..self.faults_wanted {
                loop {
                    self.executing.notified().await;
                    if self.ended.borrow().len() >= index * self.orders_wanted / self.faults_wanted
                    {
                        break;
                    }
                }
                sleep(self.usual_duration().mul_f64(fastrand::f64())).await;
                strike(index).await;
                self.faults.set(index + 1);
            }
        };
        tokio::join!(
            join_all(
                self.clients
                    .iter()
                    .map(|(agent, approver)| self.customer(agent, approver))
            ),
            saboteur
        );
    }

    /// Holds every outcome against the shop's own count and the ledger. Call it once no browser is
    /// left, so that nothing more can arrive, and while the first customer's broker runs.
    pub async fn verdict(self, admin: &Admin) -> Tally {
        let mut arrived = HashMap::<usize, usize>::new();
        self.site
            .records()
            .iter()
            .for_each(|number| *arrived.entry(number.parse().unwrap()).or_default() += 1);
        let mut tally = Tally {
            faults: self.faults.get(),
            took: self.started.elapsed(),
            ..Default::default()
        };
        for (number, step) in self.ended.take() {
            let count = arrived.remove(&number).unwrap_or(0);
            let told = step.decisive();
            let kept = match self.clients[0].0.action(step.action_id()).await {
                // A write that died with its host before the broker had heard of it.
                Err(failure) if failure.reason() == Reason::NotFound && told.revision == 0 => {
                    told.clone()
                }
                kept => kept.unwrap(),
            };
            assert_eq!((kept.state(), &kept.outcome), (told.state(), &told.outcome));
            assert!(count <= 1, "order {number} arrived {count} times: {kept:?}");
            for outcome in [&kept.outcome, &kept.late_outcome].into_iter().flatten() {
                assert!(
                    outcome.failure.is_some() || count == 1,
                    "order {number} succeeded and is missing: {kept:?}"
                );
                assert!(
                    outcome.dispatch() != Dispatch::NotDispatched || count == 0,
                    "{number} arrived: {kept:?}"
                );
            }
            tally.orders += 1;
            match (step.status(), step.dispatch()) {
                (Status::Succeeded, _) => tally.succeeded += 1,
                (_, Dispatch::NotDispatched) => {
                    assert_eq!(count, 0, "{number} arrived: {step:?}");
                    tally.not_dispatched += 1;
                }
                _ => {
                    let was_released = step.requests.iter().any(|it| it.accept_time.is_some());
                    assert!(
                        was_released || !self.by_write,
                        "{number} is in doubt, though nothing was released: {step:?}"
                    );
                    tally.in_doubt += 1;
                    tally.in_doubt_and_arrived += count;
                }
            }
        }
        assert!(
            arrived.is_empty(),
            "orders arrived that nobody executed: {arrived:?}"
        );
        assert!(admin.verify_audit().await.unwrap().intact);
        assert!(
            tally.succeeded >= tally.orders / 3,
            "too few succeeded to show anything: {tally}"
        );
        tally
    }

    /// The time over which faults are spread: the median of the last few, since some had to wait
    /// for a recovery.
    fn usual_duration(&self) -> Duration {
        let mut recent: Vec<_> = self
            .durations
            .borrow()
            .iter()
            .rev()
            .take(9)
            .copied()
            .collect();
        recent.sort();
        recent[(recent.len() - 1) / 2]
    }

    async fn customer(&self, agent: &Agent, approver: &Approver) {
        let mut session: Option<Session> = None;
        let mut progress = Instant::now();
        while self.ended.borrow().len() < self.orders_wanted
            || self.faults.get() < self.faults_wanted
        {
            let number = self.attempts.replace(self.attempts.get() + 1);
            match self
                .approved_order(agent, approver, &mut session, number)
                .await
            {
                Ok(order) => {
                    let send = async || match &order {
                        Order::Click(pay) => (**pay).clone().await,
                        Order::Request(held) => {
                            let _ = approver.approve(held).await;
                            agent.execute(&held.action_id).await
                        }
                        Order::Write(pay) => {
                            for held in (**pay).clone().await?.requests {
                                let _ = approver.approve(&held).await;
                            }
                            (**pay).clone().await
                        }
                    };
                    let step = self.insist(send).await;
                    self.ended.borrow_mut().insert(number, step);
                    progress = Instant::now();
                }
                Err(failure) => {
                    assert!(
                        progress.elapsed() < TIMEOUT,
                        "no order could be placed: {failure}"
                    );
                    if let Some(session) = session.take() {
                        let _ = session.close().await;
                    }
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }

    async fn approved_order(
        &self,
        agent: &Agent,
        approver: &Approver,
        session: &mut Option<Session>,
        number: usize,
    ) -> Result<Order> {
        let session = match session {
            Some(session) => session,
            None => session.insert(agent.open("default").await?),
        };
        // The button stays on the page, so a second click would count.
        let page = format!(
            "<p>Order {number}, total $5 <button onclick=\"record({number})\">Pay</button></p>"
        );
        let _ = session
            .act(action::navigate(
                self.site.page(&format!("/order/{number}"), &page),
            ))
            .await?
            .succeeded()?;
        let pay = session.act(action::click(session.locate("button", "Pay").await?));
        let click = pay.clone().prepare().await?;
        if click.approval_required {
            approver.approve(&click).await?;
            return Ok(Order::Click(pay.into()));
        }
        if self.by_write {
            return Ok(Order::Write(pay.into()));
        }
        let held = pay.await?.requests.pop();
        held.map(|held| Order::Request(held.into()))
            .ok_or_else(|| Failure::internal("No request was held."))
    }

    /// Sends the order twice at once, abandons a third call part way, and repeats until it has a
    /// final answer.
    async fn insist(&self, send: impl AsyncFn() -> Result<Step>) -> Step {
        self.executing.notify_waiters();
        let started = Instant::now();
        eventually("the order had an outcome", async || {
            let impatient = timeout(Duration::from_millis(fastrand::u64(0..40)), send());
            let (_, first, second) = tokio::join!(impatient, send(), send());
            let open = [InvocationState::Prepared, InvocationState::Accepted];
            let mut ended = [first, second]
                .into_iter()
                .flatten()
                .filter(|step| !open.contains(&step.decisive().state()));
            let step = ended.next()?;
            assert!(ended.all(|other| other.decisive().outcome == step.decisive().outcome));
            if step.status() == Status::Succeeded {
                self.durations.borrow_mut().push(started.elapsed());
            }
            Some(step)
        })
        .await
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            orders,
            faults,
            succeeded,
            not_dispatched,
            in_doubt,
            in_doubt_and_arrived,
            took,
        } = self;
        let share = 100.0 * *in_doubt as f64 / *orders as f64;
        write!(
            out,
            "{orders} approved orders through {faults} faults in {took:.0?}: {succeeded} succeeded and arrived once, \
             {not_dispatched} were not dispatched and never arrived, {in_doubt} ({share:.1}%) are in doubt, of which \
             {in_doubt_and_arrived} arrived once"
        )
    }
}
