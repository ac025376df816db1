//! The server's one session: opened on first use, and never replaced without the model being told.

use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::Mutex;

use super::Connect;
use crate::v1::SessionState;
use crate::{Agent, Failure, Reason, Result, Session};

pub(super) struct Browser {
    profile: String,
    connect: Connect,
    /// Held while connecting and opening, never during an action.
    state: Mutex<State>,
    /// The session is not the one that the model knew, and the next result must say so.
    replaced: AtomicBool,
}

#[derive(Default)]
struct State {
    agent: Option<Agent>,
    slot: Slot,
}

#[derive(Default)]
enum Slot {
    #[default]
    Empty,
    Open(String),
    /// The model has been given this failure. Only a navigation or a close leads on.
    Ended(Failure),
}

impl Browser {
    pub fn new(profile: String, connect: Connect) -> Self {
        Self {
            profile,
            connect,
            state: Mutex::default(),
            replaced: AtomicBool::new(false),
        }
    }

    pub async fn agent(&self) -> Result<Agent> {
        self.connected(&mut *self.state.lock().await).await
    }

    /// The session, opened now if there has been none.
    pub async fn session(&self) -> Result<Session> {
        self.open(false).await
    }

    /// The session, or a new one if the model knows that the last has ended.
    pub async fn session_or_new(&self) -> Result<Session> {
        self.open(true).await
    }

    /// The session, if one is open and the broker is in reach.
    pub async fn current(&self) -> Option<Session> {
        match &*self.state.lock().await {
            State {
                agent: Some(agent),
                slot: Slot::Open(id),
            } => Some(agent.session(id)),
            _ => None,
        }
    }

    /// Whether a new session has taken the place of a lost one since this was last asked.
    pub fn take_replaced(&self) -> bool {
        self.replaced.swap(false, Ordering::Relaxed)
    }

    /// Returns whether there was a session to close.
    pub async fn close(&self) -> Result<bool> {
        let mut state = self.state.lock().await;
        let Slot::Open(id) = std::mem::take(&mut state.slot) else {
            return Ok(false);
        };
        let closed = async { self.connected(&mut state).await?.session(&id).close().await };
        match closed.await {
            Err(failure) if failure.reason() != Reason::NotFound => {
                state.slot = Slot::Open(id);
                Err(failure)
            }
            _ => Ok(true),
        }
    }

    /// Connects afresh at the next call, since a broker that was restarted may have another
    /// address.
    pub async fn disconnect(&self) {
        self.state.lock().await.agent = None;
    }

    /// Looks at whether the session has ended, and if so returns what to tell the model.
    pub async fn ended(&self) -> Option<Failure> {
        let session = self.current().await?;
        let cause = match session.record().await {
            Ok(record) if matches!(record.state(), SessionState::Opening | SessionState::Ready) => {
                return None;
            }
            Ok(record) => record
                .end_cause
                .map_or_else(|| "It was closed.".into(), |cause| cause.message),
            Err(failure) if failure.reason() == Reason::NotFound => {
                "The broker no longer knows it.".into()
            }
            Err(_) => return None,
        };
        let message = format!(
            "The browser session has ended, and its tabs and refs are gone. {cause} \
             Call browser_navigate to start a new one."
        );
        let failure = Failure::new(Reason::SessionEnded, message);
        let mut state = self.state.lock().await;
        if matches!(&state.slot, Slot::Open(id) if id == session.id()) {
            state.slot = Slot::Ended(failure.clone());
        }
        Some(failure)
    }

    async fn open(&self, replace: bool) -> Result<Session> {
        let mut state = self.state.lock().await;
        let agent = self.connected(&mut state).await?;
        match &state.slot {
            Slot::Open(id) => Ok(agent.session(id)),
            Slot::Ended(failure) if !replace => Err(failure.clone()),
            Slot::Ended(_) | Slot::Empty => {
                let session = agent.open(&self.profile).await?;
                let before = std::mem::replace(&mut state.slot, Slot::Open(session.id().into()));
                self.replaced
                    .store(matches!(before, Slot::Ended(_)), Ordering::Relaxed);
                Ok(session)
            }
        }
    }

    async fn connected(&self, state: &mut State) -> Result<Agent> {
        match &state.agent {
            Some(agent) => Ok(agent.clone()),
            None => Ok(state.agent.insert((self.connect)().await?).clone()),
        }
    }
}
