//! The journal's decisions. They use no clock, thread or file, so a simulation can drive them.
//!
//! An invocation may run only after the commit that marks it started, and only if the journal has
//! never heard of it. Every other answer is a receipt that is true whatever was lost: a restart is
//! a new [`Machine`] on the old [`Store`].

use std::collections::BTreeMap;
use std::time::SystemTime;

use countersign_proto::ids::ActionId;
use countersign_proto::v1::{Dispatch, Outcome, Receipt, Write};
use countersign_proto::{Failure, Reason};

use crate::receipt;

/// Beyond this many receipts that could not be written, the oldest is forgotten, and so becomes
/// unknown.
const UNSAVED_LIMIT: usize = 10_000;

/// What the journal keeps of one invocation.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    /// When its prepared action expires, by the broker's clock.
    pub expires: SystemTime,
    /// `None`: it was started, and how it ended is not recorded.
    pub receipt: Option<Receipt>,
}

/// One transaction.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Changes {
    /// `None` removes the entry.
    pub entries: BTreeMap<ActionId, Option<Entry>>,
    pub watermark: Option<SystemTime>,
}

/// Durable storage. A commit that reports failure may have been made all the same.
pub trait Store {
    fn get(&mut self, id: &ActionId) -> Result<Option<Entry>, Failure>;
    /// The latest expiry among all pruned entries. Up to it, a missing entry proves nothing.
    fn watermark(&mut self) -> Result<Option<SystemTime>, Failure>;
    /// Some of the entries that expired before `time`, with their expiry.
    fn expired(&mut self, time: SystemTime) -> Result<Vec<(ActionId, SystemTime)>, Failure>;
    fn commit(&mut self, changes: &Changes) -> Result<(), Failure>;
}

/// `C` tells the callers apart.
#[derive(Debug)]
#[allow(clippy::large_enum_variant)] // Queued only in a box.
pub enum Request<C> {
    /// May it run? Whoever is answered [`Answer::Run`] must send `Finish`.
    Execute {
        id: ActionId,
        expires: SystemTime,
        caller: C,
    },
    Finish {
        id: ActionId,
        receipt: Receipt,
    },
    /// What became of it? It is barred if it has not started.
    Resolve {
        id: ActionId,
        expires: SystemTime,
        caller: C,
    },
    Prune {
        before: SystemTime,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    Run,
    Receipt(Box<Receipt>),
    /// The journal cannot say now, and nothing was started for this request. Ask again.
    Unavailable(Failure),
}

#[derive(Debug)]
pub struct Machine<C> {
    running: BTreeMap<ActionId, Running<C>>,
    /// Receipts that no commit has taken yet. Each later one tries again.
    unsaved: BTreeMap<ActionId, Entry>,
}

#[derive(Debug)]
struct Running<C> {
    expires: SystemTime,
    waiting: Vec<C>,
}

/// The requests that share one commit.
struct Batch<C> {
    changes: Changes,
    starting: Vec<(ActionId, C)>,
    /// Callers whose answer is the bar that this commit makes.
    barring: Vec<C>,
    answers: Vec<(C, Answer)>,
}

impl<C> Default for Machine<C> {
    fn default() -> Self {
        Self {
            running: BTreeMap::new(),
            unsaved: BTreeMap::new(),
        }
    }
}

impl<C> Machine<C> {
    /// Decides the requests in order, with at most one commit. A caller who asks about a running
    /// invocation is answered by the step that finishes it.
    pub fn step(
        &mut self,
        store: &mut impl Store,
        requests: impl IntoIterator<Item = Request<C>>,
    ) -> Vec<(C, Answer)> {
        let mut batch = Batch {
            changes: Changes::default(),
            starting: Vec::new(),
            barring: Vec::new(),
            answers: Vec::new(),
        };
        let mut prune_before = None;
        for request in requests {
            match request {
                Request::Execute {
                    id,
                    expires,
                    caller,
                } => {
                    let unseen = self.answer_if_known(store, &mut batch, &id, expires, caller);
                    if let Some(caller) = unseen {
                        batch.record(id.clone(), expires, None);
                        let waiting = Vec::new();
                        let running = Running { expires, waiting };
                        self.running.insert(id.clone(), running);
                        batch.starting.push((id, caller));
                    }
                }
                Request::Resolve {
                    id,
                    expires,
                    caller,
                } => {
                    let unseen = self.answer_if_known(store, &mut batch, &id, expires, caller);
                    if let Some(caller) = unseen {
                        batch.record(id, expires, Some(barred()));
                        batch.barring.push(caller);
                    }
                }
                Request::Finish { id, receipt } => self.finish(&mut batch.answers, id, &receipt),
                Request::Prune { before } => prune_before = Some(before),
            }
        }

        if let Some(before) = prune_before {
            // A store that cannot be read now is pruned next time.
            let _ = self.prune(store, &mut batch.changes, before);
        }
        self.commit(store, batch)
    }

    /// Gives the caller back if the journal is sure that it has never seen the invocation.
    fn answer_if_known(
        &mut self,
        store: &mut impl Store,
        batch: &mut Batch<C>,
        id: &ActionId,
        expires: SystemTime,
        caller: C,
    ) -> Option<C> {
        if let Some(running) = self.running.get_mut(id) {
            running.waiting.push(caller);
        } else if batch.changes.entries.contains_key(id) {
            batch.barring.push(caller);
        } else {
            let answer = match self.recall(store, id, expires) {
                Ok(None) => return Some(caller),
                Ok(Some(receipt)) => Answer::Receipt(receipt.into()),
                Err(failure) => Answer::Unavailable(failure),
            };
            batch.answers.push((caller, answer));
        }
        None
    }

    fn recall(
        &self,
        store: &mut impl Store,
        id: &ActionId,
        expires: SystemTime,
    ) -> Result<Option<Receipt>, Failure> {
        let entry = match self.unsaved.get(id) {
            Some(entry) => Some(entry.clone()),
            None => store.get(id)?,
        };
        let unknown = |why| {
            let message = format!(
                "{why}, so the action may have run. Check the site before you ask for it again."
            );
            receipt::unknown(Failure::new(Reason::HostLost, message))
        };

        Ok(match entry.map(|entry| entry.receipt) {
            Some(Some(receipt)) => Some(receipt),
            Some(None) => Some(unknown("The host stopped after it had begun")),
            None if store.watermark()? >= Some(expires) => {
                Some(unknown("The host's journal no longer goes back that far"))
            }
            None => None,
        })
    }

    fn finish(&mut self, answers: &mut Vec<(C, Answer)>, id: ActionId, receipt: &Receipt) {
        let Some(Running { expires, waiting }) = self.running.remove(&id) else {
            return;
        };
        answers.extend(to_each(waiting, || Answer::Receipt(receipt.clone().into())));

        if self.unsaved.len() >= UNSAVED_LIMIT {
            self.unsaved.pop_first();
        }
        let receipt = Some(without_page_content(receipt));
        self.unsaved.insert(id, Entry { expires, receipt });
    }

    fn prune(
        &self,
        store: &mut impl Store,
        changes: &mut Changes,
        before: SystemTime,
    ) -> Result<(), Failure> {
        let mut watermark = store.watermark()?;
        for (id, expires) in store.expired(before)? {
            if !self.running.contains_key(&id) && !self.unsaved.contains_key(&id) {
                watermark = watermark.max(Some(expires));
                changes.watermark = watermark;
                changes.entries.insert(id, None);
            }
        }
        Ok(())
    }

    fn commit(&mut self, store: &mut impl Store, mut batch: Batch<C>) -> Vec<(C, Answer)> {
        for (id, entry) in &self.unsaved {
            batch.record(id.clone(), entry.expires, entry.receipt.clone());
        }
        let mut answers = batch.answers;
        if batch.changes.entries.is_empty() {
            return answers;
        }

        match store.commit(&batch.changes) {
            Ok(()) => {
                self.unsaved.clear();
                let starting = batch.starting.into_iter();
                answers.extend(starting.map(|(_, caller)| (caller, Answer::Run)));
                answers.extend(to_each(batch.barring, || Answer::Receipt(barred().into())));
            }
            Err(failure) => {
                let why = format!("{failure} The action did not run.");
                let refusal = receipt::refused(Failure::new(Reason::StoreFull, why));
                for (id, caller) in batch.starting {
                    answers.push((caller, Answer::Receipt(refusal.clone().into())));
                    self.finish(&mut answers, id, &refusal);
                }
                let unavailable = || Answer::Unavailable(failure.clone());
                answers.extend(to_each(batch.barring, unavailable));
            }
        }
        answers
    }
}

impl<C> Batch<C> {
    fn record(&mut self, id: ActionId, expires: SystemTime, receipt: Option<Receipt>) {
        let entry = Entry { expires, receipt };
        self.changes.entries.insert(id, Some(entry));
    }
}

fn to_each<C>(callers: Vec<C>, answer: impl Fn() -> Answer) -> impl Iterator<Item = (C, Answer)> {
    callers.into_iter().map(move |caller| (caller, answer()))
}

fn barred() -> Receipt {
    let message = "The action did not run: it never reached the browser, and now never can. Observe, and ask again.";
    receipt::refused(Failure::new(Reason::HostUnavailable, message))
}

/// The site's answer must outlast a crash, or a refused order would pass for a success.
fn without_path(write: &Write) -> Write {
    let url = write.url.parse::<url::Url>();
    Write {
        url: url.map_or_else(
            |_| String::new(),
            |url| url.origin().ascii_serialization() + "/…",
        ),
        location: String::new(),
        ..write.clone()
    }
}

/// Messages, withheld requests and blocked origins may quote the page or what was typed into it.
fn without_page_content(receipt: &Receipt) -> Receipt {
    let outcome = receipt.outcome.as_ref().map(|outcome| {
        let fate = match outcome.dispatch() {
            Dispatch::NotDispatched => "It did not run. Observe, and ask again.",
            Dispatch::Dispatched => "Its input reached the page. Observe before you go on.",
            Dispatch::MaybeDispatched | Dispatch::Unspecified => {
                "It may have run. Check before you ask for it again."
            }
        };
        let failure = outcome.failure.as_ref().map(|failure| {
            let name = failure.reason().name();
            let why = format!("The action ended with {name}; the host keeps no details. {fate}");
            Failure::new(failure.reason(), why)
        });
        Outcome {
            dispatch: outcome.dispatch,
            failure,
            opened_tab_ids: outcome.opened_tab_ids.clone(),
            downloads: outcome.downloads.clone(),
            held_action_ids: outcome.held_action_ids.clone(),
            writes: outcome.writes.iter().map(without_path).collect(),
            writes_left_out: outcome.writes_left_out,
            ..Outcome::default()
        }
    });
    Receipt {
        outcome,
        unknown: receipt.unknown,
        observation: None,
    }
}
