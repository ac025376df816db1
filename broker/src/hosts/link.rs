//! One control stream. A reply counts only on the link that carried its call, so an old stream can
//! settle nothing.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use countersign_proto::identity::Principal;
use countersign_proto::time::{timestamp, to_wire};
use countersign_proto::v1::{
    self, Call, Hello, HostInfo, LinkResponse, Reply, call, link_response, reply,
};
use countersign_proto::{Failure, Reason, trace};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use crate::ledger::PresenceRecord;

/// The most messages that wait to be written to one host, and the most calls that wait for its
/// reply.
const QUEUE: usize = 1024;
const IN_FLIGHT: usize = 4096;
/// How long past a call's own time limit the host has to say that it ran out.
const REPLY_MARGIN: Duration = Duration::from_secs(10);

pub struct Link {
    pub tenant: String,
    pub name: String,
    pub epoch: u64,
    pub journal_id: String,
    pub info: HostInfo,
    pub connected: SystemTime,
    outbox: mpsc::Sender<LinkResponse>,
    calls: Mutex<Calls>,
    attached: Mutex<Option<v1::AttachedBrowser>>,
    storage_full: AtomicBool,
    closed: CancellationToken,
}

#[derive(Default)]
struct Calls {
    last_id: u64,
    waiting: HashMap<u64, oneshot::Sender<Option<reply::Result>>>,
    ended_by: Option<Failure>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unanswered {
    NeverSent,
    MayHaveRun,
}

/// Forgets the call when its caller stops waiting.
struct Waiting(Arc<Link>, u64);

impl Link {
    pub fn new(
        host: &Principal,
        epoch: u64,
        hello: &Hello,
    ) -> (Arc<Self>, mpsc::Receiver<LinkResponse>) {
        let (outbox, messages) = mpsc::channel(QUEUE);
        let link = Self {
            tenant: host.tenant.clone(),
            name: host.name.clone(),
            epoch,
            journal_id: hello.journal_id.clone(),
            info: hello.info.clone().unwrap_or_default(),
            connected: SystemTime::now(),
            outbox,
            calls: Mutex::default(),
            attached: Mutex::default(),
            storage_full: AtomicBool::default(),
            closed: CancellationToken::new(),
        };
        (Arc::new(link), messages)
    }

    /// Queues the call at once, so calls reach the host in the order they were made. Awaiting the
    /// reply is optional.
    pub fn call(
        self: &Arc<Self>,
        session: &v1::Session,
        timeout: Duration,
        kind: call::Kind,
    ) -> impl Future<Output = Result<Option<reply::Result>, Unanswered>> + use<> {
        let sent = self.enqueue(Call {
            call_id: 0,
            session_id: session.session_id.clone(),
            timeout: Some(to_wire(timeout)),
            controller_generation: session.controller_generation,
            traceparent: trace::current(),
            kind: Some(kind),
        });
        async move {
            let (_waiting, reply) = sent.ok_or(Unanswered::NeverSent)?;
            tokio::time::timeout(timeout + REPLY_MARGIN, reply)
                .await
                .ok()
                .and_then(Result::ok)
                .ok_or(Unanswered::MayHaveRun)
        }
    }

    /// [`Self::call`] for calls that send no input, so that no answer is simply a failure.
    pub fn ask(
        self: &Arc<Self>,
        session: &v1::Session,
        timeout: Duration,
        kind: call::Kind,
    ) -> impl Future<Output = Result<Option<reply::Result>, Failure>> + use<> {
        let (reply, name) = (self.call(session, timeout, kind), self.name.clone());
        async move {
            match reply.await {
                Ok(Some(reply::Result::Failure(failure))) => Err(failure),
                Ok(result) => Ok(result),
                Err(_) => Err(Failure::new(
                    Reason::HostUnavailable,
                    format!("The host {name} did not answer. No action ran; try again shortly."),
                )),
            }
        }
    }

    /// The host, without what only the sessions and the ledger know of it.
    pub fn describe(&self) -> v1::Host {
        let (info, connect_time) = (Some(self.info.clone()), Some(timestamp(self.connected)));
        v1::Host {
            name: self.name.clone(),
            info,
            connect_time,
            storage_full: self.storage_full.load(Ordering::Relaxed),
            ..Default::default()
        }
    }

    pub fn presence(&self) -> PresenceRecord {
        PresenceRecord {
            host: self.describe(),
            attached: self.attached(),
        }
    }

    pub fn set_storage_full(&self, full: bool) {
        self.storage_full.store(full, Ordering::Relaxed);
    }

    /// The person's browser that is paired with the host, if one is.
    pub fn attached(&self) -> Option<v1::AttachedBrowser> {
        self.attached.lock().clone()
    }

    pub fn set_attached(&self, browser: v1::AttachedBrowser) {
        *self.attached.lock() =
            Some(browser).filter(|browser| browser.state() != v1::AttachedState::Unspecified);
    }

    pub fn post(&self, message: link_response::Message) -> bool {
        self.outbox
            .try_send(LinkResponse {
                message: Some(message),
            })
            .is_ok()
    }

    pub fn deliver(&self, reply: Reply) {
        if let Some(caller) = self.calls.lock().waiting.remove(&reply.call_id) {
            let _ = caller.send(reply.result);
        }
    }

    /// Ends the link. Each call in flight learns that it may have run.
    pub fn close(&self, why: Failure) {
        let mut calls = self.calls.lock();
        calls.ended_by.get_or_insert(why);
        self.closed.cancel();
        calls.waiting.clear();
    }

    pub fn is_closed(&self) -> bool {
        self.closed.is_cancelled()
    }

    /// Why it ended, once it has.
    pub async fn closed(&self) -> Failure {
        self.closed.cancelled().await;
        self.calls.lock().ended_by.clone().unwrap_or_default()
    }

    fn enqueue(
        self: &Arc<Self>,
        call: Call,
    ) -> Option<(Waiting, oneshot::Receiver<Option<reply::Result>>)> {
        let mut calls = self.calls.lock();
        calls.last_id += 1;
        let call_id = calls.last_id;
        let room = calls.ended_by.is_none() && calls.waiting.len() < IN_FLIGHT;
        if !room || !self.post(link_response::Message::Call(Call { call_id, ..call })) {
            return None;
        }
        let (caller, reply) = oneshot::channel();
        calls.waiting.insert(call_id, caller);
        Some((Waiting(Arc::clone(self), call_id), reply))
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.0.calls.lock().waiting.remove(&self.1);
    }
}
