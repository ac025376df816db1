//! How the rest of the broker reads a session and talks to its task.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::SystemTime;

use countersign_proto::ids::{ActionId, SessionId};
use countersign_proto::origin::without_query;
use countersign_proto::time::timestamp;
use countersign_proto::v1::{Activity, Invocation, Observation, Session};
use countersign_proto::{Failure, Reason};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;
use tracing::Span;

use crate::hosts::Link;
use crate::ledger::SessionRecord;
use crate::machine::{Addendum, Event, require_agent_control};

pub struct Handle {
    pub id: SessionId,
    pub tenant: String,
    pub agent: String,
    pub host: String,
    /// Ends the task where it stands.
    pub(super) evicted: CancellationToken,
    inbox: mpsc::Sender<Message>,
    view: watch::Receiver<View>,
    recent: Mutex<Recent>,
    /// The request ids that are being prepared. Each sender is dropped when that ends.
    claims: Mutex<HashMap<String, watch::Receiver<()>>>,
}

/// The committed state, which the task publishes after each step.
#[derive(Clone)]
pub struct View {
    pub record: SessionRecord,
    pub link: Option<Arc<Link>>,
    pub running: Option<Activity>,
    pub awaiting_approval: usize,
}

/// What is known of the session's recent use, and is not worth a commit.
pub struct Recent {
    pub used: SystemTime,
    /// The controller generation under which the agent last saw the page.
    pub observed_generation: u64,
    pub url: String,
    pub title: String,
    pub failure: Option<Failure>,
    /// The last action's observation, for a caller whose reply was lost.
    pub result: Option<(ActionId, Observation)>,
}

pub enum Message {
    /// A caller's event. With an id, the reply waits until that invocation is no longer running.
    Request {
        event: Event,
        addendum: Addendum,
        awaited: Option<ActionId>,
        span: Span,
        reply: oneshot::Sender<Result<Executed, Failure>>,
    },
    /// Something that has happened, whether or not it can be committed now.
    Fact(Event),
    /// A call to the host, named by its key, has ended; with the event that follows from its reply,
    /// if any.
    Answered {
        epoch: u64,
        key: CallKey,
        event: Option<Event>,
    },
    Linked {
        link: Arc<Link>,
        hosted: bool,
    },
}

/// Names a call to the host, of which only one is under way at a time.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum CallKey {
    Open,
    Close,
    Action(ActionId),
}

#[derive(Clone, Default)]
pub struct Executed {
    /// `None` if no invocation was awaited, or if it had ended before and so is only in the ledger.
    pub invocation: Option<Invocation>,
    pub observation: Option<Observation>,
}

/// The sole right to prepare under one request id.
pub struct Claim {
    handle: Arc<Handle>,
    request_id: String,
    _ended: watch::Sender<()>,
}

impl Handle {
    pub(super) fn new(inbox: mpsc::Sender<Message>, view: watch::Receiver<View>) -> Self {
        let session = view.borrow().record.session.clone();
        let recent = Recent {
            used: SystemTime::now(),
            observed_generation: 1,
            url: String::new(),
            title: String::new(),
            failure: None,
            result: None,
        };
        let Session {
            session_id: id,
            tenant,
            agent,
            host,
            ..
        } = session;
        let evicted = CancellationToken::new();
        Self {
            id: SessionId::from_stored(&id),
            tenant,
            agent,
            host,
            evicted,
            inbox,
            view,
            recent: recent.into(),
            claims: Mutex::default(),
        }
    }

    pub fn view(&self) -> watch::Ref<'_, View> {
        self.view.borrow()
    }

    /// Changes after each step, and closes when the task ends.
    pub fn watch(&self) -> watch::Receiver<View> {
        let mut view = self.view.clone();
        view.mark_unchanged();
        view
    }

    pub fn recent(&self) -> MutexGuard<'_, Recent> {
        self.recent.lock()
    }

    /// The session with what it is doing now.
    pub fn session(&self) -> Session {
        let (view, recent) = (self.view().clone(), self.recent());
        let person = super::attached::actor_of(&view.record.session);
        let in_use = view
            .link
            .as_ref()
            .filter(|_| view.record.attached && !view.record.has_ended());
        let activity = Activity {
            attached: in_use
                .and_then(|link| link.attached())
                .filter(|browser| browser.person == person),
            host_connected: view.link.is_some_and(|link| !link.is_closed()),
            url: recent.url.clone(),
            title: recent.title.clone(),
            last_failure: recent.failure.clone(),
            last_use_time: Some(timestamp(recent.used)),
            ..view.running.unwrap_or_default()
        };
        Session {
            activity: Some(activity),
            ..view.record.session
        }
    }

    /// The link over which the agent may use the browser now. This counts as use.
    pub fn agent_access(&self) -> Result<(SessionRecord, Arc<Link>), Failure> {
        let record = self.view().record.clone();
        require_agent_control(&record.session)?;
        self.recent().used = SystemTime::now();
        Ok((record, self.link()?))
    }

    pub fn link(&self) -> Result<Arc<Link>, Failure> {
        self.view()
            .link
            .clone()
            .filter(|link| !link.is_closed())
            .ok_or_else(|| {
                let why = format!(
                    "The host {} is not connected. Nothing ran; try again shortly.",
                    self.host
                );
                Failure::new(Reason::HostUnavailable, why)
            })
    }

    /// Notes that the agent has been shown the page.
    pub fn observed(&self, observation: &Observation, generation: u64) {
        let mut recent = self.recent();
        recent.observed_generation = generation;
        recent.url = without_query(&observation.url);
        recent.title.clone_from(&observation.title);
        recent.result = None;
    }

    /// Applies a caller's event. `None`: the task has ended, so the ledger has the last word.
    pub async fn request(
        &self,
        event: Event,
        awaited: Option<ActionId>,
    ) -> Result<Option<Executed>, Failure> {
        self.request_with(event, Addendum::None, awaited).await
    }

    pub async fn request_with(
        &self,
        event: Event,
        addendum: Addendum,
        awaited: Option<ActionId>,
    ) -> Result<Option<Executed>, Failure> {
        let (reply, replied) = oneshot::channel();
        // The task waits only for the ledger, so a full queue drains soon.
        if self
            .inbox
            .send(Message::Request {
                event,
                addendum,
                awaited,
                span: Span::current(),
                reply,
            })
            .await
            .is_err()
        {
            return Ok(None);
        }
        replied.await.ok().transpose()
    }

    /// Returns whether the task still runs.
    pub async fn tell(&self, message: Message) -> bool {
        self.inbox.send(message).await.is_ok()
    }

    /// Waits until nobody else is preparing under this request id. Without this, a repeat could be
    /// told that its action did not run while the first call goes on to run it.
    pub async fn claim(self: &Arc<Self>, request_id: &str) -> Claim {
        loop {
            let mut holder = {
                let mut claims = self.claims.lock();
                let Some(holder) = claims.get(request_id) else {
                    let (ended, holder) = watch::channel(());
                    claims.insert(request_id.to_owned(), holder);
                    return Claim {
                        handle: Arc::clone(self),
                        request_id: request_id.to_owned(),
                        _ended: ended,
                    };
                };
                holder.clone()
            };
            let _ = holder.changed().await;
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.handle.claims.lock().remove(&self.request_id);
    }
}
