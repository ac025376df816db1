//! Records each invocation before its input and its receipt after, so that none runs twice and its
//! fate can be told.
//!
//! One thread owns the file and commits all waiting requests together, so no session waits for
//! another's browser.

mod file;
mod machine;
mod memory;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

use countersign_proto::ids::ActionId;
use countersign_proto::v1::Receipt;
use countersign_proto::{Failure, Reason};
pub use machine::{Answer, Changes, Entry, Machine, Request, Store};
pub use memory::{Fault, MemoryStore};
use tokio::sync::{mpsc, oneshot};

use crate::receipt;

const BATCH_LIMIT: usize = 256;

type Caller = oneshot::Sender<Answer>;

enum Message {
    Request(Box<Request<Caller>>),
    Close(oneshot::Sender<()>),
}

#[derive(Clone, Debug)]
pub struct Journal {
    id: Arc<str>,
    path: Arc<Path>,
    failing: Arc<AtomicBool>,
    /// Bounded by the calls that the link admits: each sends two requests at most.
    messages: mpsc::UnboundedSender<Message>,
}

impl Journal {
    pub fn open(path: &Path) -> Result<Self, Failure> {
        let store = file::FileStore::open(path)?;
        let (id, failing) = (store.id().into(), Arc::clone(&store.failing));
        let (messages, inbox) = mpsc::unbounded_channel();
        let thread = std::thread::Builder::new()
            .name("journal".into())
            .spawn(move || serve(store, inbox));
        thread.map_err(|error| {
            Failure::internal(format!("Cannot start the journal's thread: {error}."))
        })?;
        Ok(Self {
            id,
            path: path.into(),
            failing,
            messages,
        })
    }

    /// Random, and made with the file.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Whether its last commit failed, or its disk has next to no room for another.
    pub(crate) fn lacks_room(&self) -> bool {
        self.failing.load(Ordering::Relaxed) || crate::disk_is_full(&self.path)
    }

    /// Runs `work` unless the invocation is already known, and gives its one receipt.
    pub async fn once(
        &self,
        id: &ActionId,
        expires: SystemTime,
        work: impl Future<Output = Receipt>,
    ) -> Receipt {
        let (caller, answer) = oneshot::channel();
        self.send(Request::Execute {
            id: id.clone(),
            expires,
            caller,
        });
        let answer = answer.await;
        match answer.unwrap_or_else(|_| Answer::Unavailable(closed())) {
            Answer::Run => {}
            Answer::Receipt(receipt) => return *receipt,
            // Unread, the journal cannot rule out an earlier dispatch.
            Answer::Unavailable(failure) => return receipt::unknown(failure),
        }

        let mut running = Running {
            journal: self,
            id,
            receipt: None,
        };
        let receipt = work.await;
        running.receipt = Some(Receipt {
            outcome: receipt.outcome.clone(),
            unknown: receipt.unknown,
            observation: None,
        });
        receipt
    }

    /// The invocation's receipt, once it has one. One that has not started is durably barred first.
    pub async fn resolve(&self, id: &ActionId, expires: SystemTime) -> Result<Receipt, Failure> {
        let (caller, answer) = oneshot::channel();
        self.send(Request::Resolve {
            id: id.clone(),
            expires,
            caller,
        });
        match answer.await {
            Ok(Answer::Receipt(receipt)) => Ok(*receipt),
            Ok(Answer::Unavailable(failure)) => Err(failure),
            Ok(Answer::Run) | Err(_) => Err(closed()),
        }
    }

    /// Forgets a batch of the invocations that expired before this time.
    pub fn prune(&self, before: SystemTime) {
        self.send(Request::Prune { before });
    }

    /// Commits what is waiting and releases the file.
    pub async fn close(&self) {
        let (done, closed) = oneshot::channel();
        let _ = self.messages.send(Message::Close(done));
        let _ = closed.await;
    }

    fn send(&self, request: Request<Caller>) {
        let _ = self.messages.send(Message::Request(request.into()));
    }
}

/// Finishes the invocation however its work ends, so that nobody waits for it for ever. The reply
/// need not wait for this commit: the receipt is true either way, and losing it only makes the
/// outcome unknown.
struct Running<'a> {
    journal: &'a Journal,
    id: &'a ActionId,
    receipt: Option<Receipt>,
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        let receipt = self.receipt.take().unwrap_or_else(abandoned);
        let id = self.id.clone();
        self.journal.send(Request::Finish { id, receipt });
    }
}

fn serve(mut store: impl Store, mut inbox: mpsc::UnboundedReceiver<Message>) {
    let mut machine = Machine::<Caller>::default();
    let (mut messages, mut closing) = (Vec::new(), None);
    while closing.is_none() && inbox.blocking_recv_many(&mut messages, BATCH_LIMIT) > 0 {
        let mut requests = Vec::new();
        for message in messages.drain(..) {
            match message {
                Message::Request(request) => requests.push(*request),
                Message::Close(done) => closing = Some(done),
            }
        }
        for (caller, answer) in machine.step(&mut store, requests) {
            let _ = caller.send(answer);
        }
    }
    drop(store);
    drop(closing);
}

fn abandoned() -> Receipt {
    let why = "The host abandoned the action, which may have run. Check before you repeat it.";
    receipt::unknown(Failure::internal(why))
}

fn closed() -> Failure {
    let why = "The host is stopping, and cannot read its journal.";
    Failure::new(Reason::HostUnavailable, why)
}
