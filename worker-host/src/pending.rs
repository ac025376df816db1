//! What waits on the host for the broker's word: prepared actions and held writes, in one table.
//!
//! An entry that leaves the table can never run, unless it was claimed. Dropping a held write aborts
//! it.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use countersign_proto::ids::ActionId;
use countersign_proto::v1::session_event::Kind;
use countersign_proto::v1::{ActionVoided, Binding, RequestHeld};
use countersign_proto::verb::Gesture;
use countersign_proto::{Failure, Reason};
use parking_lot::Mutex;

use crate::driver::Prepared;
use crate::outbox::Reporter;
use crate::writes::{HeldRequest, HeldWrite};

const MOST_ACTIONS: usize = 256;
const MOST_WRITES: usize = 32;
const DECIDED_KEPT: usize = 96;

pub(crate) struct Pending {
    reporter: Reporter,
    table: Mutex<Table>,
}

/// What gets approved.
pub(crate) enum Subject {
    Action {
        prepared: Prepared,
        gesture: Gesture,
        /// What it will type, for the gate to recognise.
        typed: Vec<String>,
    },
    Write(Box<HeldWrite>),
}

#[derive(Default)]
struct Table {
    waiting: BTreeMap<ActionId, (Subject, Instant)>,
    /// The newest that the broker has decided. It may do so before a write's action has ended, or
    /// while an action is on its way through the journal.
    decided: VecDeque<Decided>,
}

struct Decided {
    id: ActionId,
    parent: Option<ActionId>,
}

impl Pending {
    pub(crate) fn new(reporter: Reporter) -> Self {
        Self {
            reporter,
            table: Mutex::default(),
        }
    }

    pub(crate) fn has_room_for_action(&self) -> bool {
        let table = self.table.lock();
        table.waiting.len() - table.writes().count() < MOST_ACTIONS
    }

    pub(crate) fn has_room_for_write(&self) -> bool {
        self.table.lock().writes().count() < MOST_WRITES
    }

    pub(crate) fn add(&self, id: ActionId, subject: Subject) {
        let mut table = self.table.lock();
        if let Subject::Write(write) = &subject {
            self.announce(&id, write);
        }
        table.waiting.insert(id, (subject, Instant::now()));
    }

    /// Takes it out, to be run or dropped.
    pub(crate) fn claim(&self, id: &ActionId) -> Result<Subject, Failure> {
        let mut table = self.table.lock();
        let Some((subject, _)) = table.waiting.remove(id) else {
            if table.decided.iter().any(|decided| decided.id == *id) {
                let why = "It was canceled before it began.";
                return Err(Failure::new(Reason::Canceled, why));
            }
            let why = "The action is no longer prepared on the host: it expired, was canceled, or \
                       the page moved on.";
            return Err(Failure::new(Reason::Stale, why));
        };

        if table.decided.len() == DECIDED_KEPT {
            table.decided.pop_front();
        }
        table.decided.push_back(Decided {
            id: id.clone(),
            parent: subject.as_write().and_then(|write| write.parent.clone()),
        });
        Ok(subject)
    }

    /// Drops each one for which there is a cause, and tells the broker.
    pub(crate) fn void(&self, cause_of: impl Fn(&Subject, Duration) -> Option<Failure>) {
        self.table.lock().waiting.retain(|id, (subject, since)| {
            let Some(cause) = cause_of(subject, since.elapsed()) else {
                return true;
            };
            tracing::debug!(action = %id, reason = cause.reason().name(), "voided");
            self.reporter.send(Kind::Voided(ActionVoided {
                action_id: id.to_string(),
                cause: Some(cause),
                maybe_sent: false,
            }));
            false
        });
    }

    /// Drops each write of which a request may have left the browser by itself, and tells the
    /// broker.
    pub(crate) fn lose(&self, why: &str, has_left: impl Fn(&HeldRequest) -> bool) {
        self.table.lock().waiting.retain(|id, (subject, _)| {
            let is_lost = (subject.as_write()).is_some_and(|it| it.requests.iter().any(&has_left));
            if is_lost {
                self.reporter.send(Kind::Voided(ActionVoided {
                    action_id: id.to_string(),
                    cause: Some(Failure::new(Reason::NotInControl, why)),
                    maybe_sent: true,
                }));
            }
            !is_lost
        });
    }

    /// Tells the broker of every held write again.
    pub(crate) fn announce_writes(&self) {
        for (id, write) in self.table.lock().writes() {
            self.announce(id, write);
        }
    }

    /// The writes that the action caused and that were held, decided or not.
    pub(crate) fn held_for(&self, action: &ActionId) -> Vec<String> {
        let table = self.table.lock();
        let decided = table.decided.iter().map(|it| (&it.id, &it.parent));
        let waiting = table.writes().map(|(id, write)| (id, &write.parent));

        let own = (decided.chain(waiting)).filter(|(_, parent)| parent.as_ref() == Some(action));
        own.map(|(id, _)| id.to_string()).collect()
    }

    /// What `pick` makes of those that wait, oldest first.
    pub(crate) fn select<T>(&self, pick: impl Fn(&ActionId, &Subject) -> Option<T>) -> Vec<T> {
        self.select_older_than(Duration::ZERO, pick)
    }

    pub(crate) fn select_older_than<T>(
        &self,
        age: Duration,
        pick: impl Fn(&ActionId, &Subject) -> Option<T>,
    ) -> Vec<T> {
        let table = self.table.lock();
        let old = table
            .waiting
            .iter()
            .filter(|(_, (_, since))| since.elapsed() >= age);
        old.filter_map(|(id, (subject, _))| pick(id, subject))
            .collect()
    }

    fn announce(&self, id: &ActionId, write: &HeldWrite) {
        let parent = write.parent.as_ref().map(ToString::to_string);
        self.reporter.send(Kind::RequestHeld(RequestHeld {
            action_id: id.to_string(),
            parent_action_id: parent.unwrap_or_default(),
            binding: Some(write.binding.clone()),
        }));
    }
}

impl Table {
    fn writes(&self) -> impl Iterator<Item = (&ActionId, &HeldWrite)> {
        let waiting = self.waiting.iter();
        waiting.filter_map(|(id, (subject, _))| Some((id, subject.as_write()?)))
    }
}

impl Subject {
    pub(crate) fn binding(&self) -> &Binding {
        match self {
            Self::Action { prepared, .. } => prepared.binding(),
            Self::Write(write) => &write.binding,
        }
    }

    pub(crate) fn as_action(&self) -> Option<&Prepared> {
        match self {
            Self::Action { prepared, .. } => Some(prepared),
            Self::Write(_) => None,
        }
    }

    pub(crate) fn as_write(&self) -> Option<&HeldWrite> {
        match self {
            Self::Write(write) => Some(write),
            Self::Action { .. } => None,
        }
    }
}
