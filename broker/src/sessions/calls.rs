//! Turns the machine's effects into calls to the host, and their replies into events.

use std::sync::Arc;
use std::time::Duration;

use countersign_proto::ids::ActionId;
use countersign_proto::v1::call::Kind;
use countersign_proto::v1::{
    CloseCall, DiscardCall, OpenCall, SessionPolicy, SessionState, SyncCall, reply,
};
use countersign_proto::{Failure, Reason};
use futures_util::FutureExt;

use super::handle::{CallKey, Message};
use super::task::Task;
use crate::hosts::Unanswered;
use crate::machine::{Effect, Event, LinkState, Owed, never_sent};

/// The least time for starting or ending a browser, however short actions are.
const BROWSER_TIME: Duration = Duration::from_secs(30);

type Answer = Result<Option<reply::Result>, Unanswered>;

impl Task {
    pub fn perform(&mut self, effect: Effect) {
        match effect {
            Effect::Open => {
                let record = self.machine.record();
                let actor_id = super::attached::actor_of(&record.session).to_owned();
                let call = OpenCall {
                    policy: self.policy(),
                    proof: record.proof.clone(),
                    actor_id,
                };
                self.call(CallKey::Open, Kind::Open(call), |answer| match answer {
                    Ok(Some(reply::Result::Failure(failure))) => Some(Event::Lose(failure)),
                    Ok(_) => Some(Event::Opened),
                    Err(_) => Some(open_broke_off()),
                });
            }
            Effect::Sync => {
                self.unsynced = true;
                self.sync();
            }
            Effect::Dispatch(call) => {
                let id = call.prepared.as_ref().map_or("", |it| &it.action_id);
                let id = ActionId::from_stored(id);
                self.call(
                    CallKey::Action(id.clone()),
                    Kind::Execute(*call),
                    move |answer| match answer {
                        Err(Unanswered::NeverSent) => {
                            Some(Event::Receipt(id, Box::new(never_sent())))
                        }
                        answer => receipt(id, answer),
                    },
                );
            }
            Effect::Discard(action_id) => drop(self.post(Kind::Discard(DiscardCall { action_id }))),
            Effect::Abandon => drop(self.post(Kind::Close(CloseCall {}))),
        }
    }

    /// Makes the calls that are owed and not under way.
    pub fn pursue(&mut self, link: LinkState) {
        self.sync();
        // Only a failed commit or a restart leaves a session opening with no call to do it.
        if self.machine.record().session.state() == SessionState::Opening
            && !self.in_flight.contains(&CallKey::Open)
        {
            self.follow(CallKey::Open, async { Some(open_broke_off()) });
        }
        for owed in self.machine.owed(link) {
            match owed {
                Owed::Close => self.call(CallKey::Close, Kind::Close(CloseCall {}), |answer| {
                    answer.is_ok().then_some(Event::BrowserClosed)
                }),
                Owed::Resolve(call) => {
                    let id = ActionId::from_stored(&call.action_id);
                    self.call(
                        CallKey::Action(id.clone()),
                        Kind::Resolve(call),
                        move |answer| receipt(id, answer),
                    );
                }
            }
        }
    }

    pub fn sync(&mut self) {
        let session = &self.machine.record().session;
        if self.unsynced && session.state() == SessionState::Ready {
            let prompt = session
                .handoff
                .as_ref()
                .map(|handoff| handoff.prompt.clone())
                .unwrap_or_default();
            let call = SyncCall {
                controller: session.controller,
                policy: self.policy(),
                prompt,
            };
            self.unsynced = !self.post(Kind::Sync(call));
        }
    }

    fn policy(&self) -> Option<SessionPolicy> {
        let (session, policy) = (&self.machine.record().session, self.sessions.policy());
        let profile = policy.get(&session.profile)?;
        Some(SessionPolicy {
            gate: Some((&profile.rules_in(session)).into()),
            sign_in_id: session.sign_in_id.clone(),
            ..profile.for_host(&self.sessions.limits)
        })
    }

    /// Sends a call whose reply does not matter, and returns whether it was queued.
    fn post(&self, kind: Kind) -> bool {
        let call = self
            .link
            .as_ref()
            .map(|link| link.call(&self.machine.record().session, BROWSER_TIME, kind));
        call.is_some_and(|call| !matches!(call.now_or_never(), Some(Err(Unanswered::NeverSent))))
    }

    /// Sends a call unless one with its key is unanswered.
    fn call(
        &mut self,
        key: CallKey,
        kind: Kind,
        then: impl FnOnce(Answer) -> Option<Event> + Send + 'static,
    ) {
        let Some(link) = self
            .link
            .as_ref()
            .filter(|_| !self.in_flight.contains(&key))
        else {
            return;
        };
        let timeout = match kind {
            Kind::Open(_) | Kind::Close(_) => self.sessions.limits.action.max(BROWSER_TIME),
            _ => self.sessions.limits.action,
        };
        let answer = link.call(&self.machine.record().session, timeout, kind);
        self.follow(key, answer.map(then));
    }

    fn follow(
        &mut self,
        key: CallKey,
        event: impl Future<Output = Option<Event>> + Send + 'static,
    ) {
        let (handle, epoch) = (
            Arc::clone(&self.handle),
            self.link.as_ref().map_or(0, |link| link.epoch),
        );
        self.in_flight.insert(key.clone());
        tokio::spawn(async move {
            handle
                .tell(Message::Answered {
                    epoch,
                    key,
                    event: event.await,
                })
                .await
        });
    }
}

/// Without a receipt the invocation stays accepted, and the journal is asked at the next tick or on
/// the next link.
fn receipt(id: ActionId, answer: Answer) -> Option<Event> {
    let Ok(Some(reply::Result::Receipt(receipt))) = answer else {
        return None;
    };
    Some(Event::Receipt(id, Box::new(receipt)))
}

fn open_broke_off() -> Event {
    Event::Lose(Failure::new(
        Reason::HostUnavailable,
        "The host or the broker went away while the browser started.",
    ))
}
