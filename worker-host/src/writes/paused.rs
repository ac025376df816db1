//! What can be done with a request that the browser has paused, or a message that a page keeps.

use std::sync::Arc;

use countersign_proto::ids::ActionId;
use countersign_proto::v1::{Binding, Receipt};
use countersign_proto::{Failure, Reason};
use futures_util::future::{BoxFuture, join_all};
use futures_util::{FutureExt, TryFutureExt};

use super::{End, Kind, Outgoing, Writes};
use crate::cdp::{self, Session, command};
use crate::driver::{Budget, Delivery, MessageHandle};
use crate::receipt;

/// By which the browser is told to go on.
#[derive(Clone)]
pub(crate) enum Handle {
    Request { session: Session, id: String },
    Message(MessageHandle),
}

/// A request that waits in the browser for a person. It is aborted if it is dropped unreleased.
pub(crate) struct HeldRequest {
    pub request: Outgoing,
    pub handle: Handle,
    /// Taken when it is released.
    writes: Option<Arc<Writes>>,
}

/// The requests that go out on one decision.
pub(crate) struct HeldWrite {
    /// At least one.
    pub requests: Vec<HeldRequest>,
    /// The action that caused it, if any did.
    pub parent: Option<ActionId>,
    pub binding: Binding,
}

impl Handle {
    /// Lets it go, and thinks no more of it.
    pub(crate) fn pass(&self) {
        match self {
            Self::Request { session, id } => drop(session.send(command::ContinueRequest {
                request_id: id.clone(),
                intercept_response: None,
            })),
            Self::Message(message) => message.decide(true),
        }
    }

    /// "Aborted" is the one reason that leaves a form's page standing, without an error page in its
    /// place.
    pub(crate) fn abort(&self) {
        match self {
            Self::Request { session, id } => drop(session.send(command::FailRequest {
                request_id: id.clone(),
                error_reason: "Aborted".into(),
            })),
            Self::Message(message) => message.decide(false),
        }
    }

    /// Whether the browser has forgotten it. No event tells: a page that leaves reports its beacons
    /// as failed too, yet they go on.
    pub(crate) fn is_gone(&self) -> BoxFuture<'static, bool> {
        let (session, request_id) = match self {
            Self::Request { session, id } => (session, id.clone()),
            Self::Message(message) => return message.is_gone().boxed(),
        };

        // There is no response yet, so this is refused either way, but in other words.
        let asked = session.send(command::GetResponseBody { request_id });
        Box::pin(async move {
            matches!(
                asked.await,
                Err(cdp::Error::Refused { message, .. }) if message.contains("InterceptionId")
            )
        })
    }
}

impl Writes {
    /// Lets it go once, and follows it to its answer. It is on its way when this returns.
    pub(crate) fn send(
        self: &Arc<Self>,
        request: Outgoing,
        handle: &Handle,
    ) -> BoxFuture<'static, Result<(), cdp::Error>> {
        let id = request.id.clone();
        self.follow(request);

        match handle {
            Handle::Request { session, id } => {
                let order = command::ContinueRequest {
                    request_id: id.clone(),
                    intercept_response: Some(true),
                };
                session.send(order).map_ok(drop).boxed()
            }
            Handle::Message(message) => {
                let (writes, delivery) = (self.clone(), message.deliver());
                tokio::spawn(async move {
                    let end = match delivery.await {
                        Ok(Delivery::Sent) => End::Sent,
                        Ok(Delivery::NotSent) => End::Withdrawn,
                        Ok(Delivery::Broken) | Err(_) => End::Failed,
                    };
                    writes.end(&id, end);
                });
                std::future::ready(Ok(())).boxed()
            }
        }
    }
}

impl HeldRequest {
    /// `url` is the whole address, by which a service worker's request is paired with its page's.
    pub(crate) fn new(writes: Arc<Writes>, request: Outgoing, handle: Handle, url: &str) -> Self {
        if let Handle::Request { .. } = handle {
            writes.driver.request_held(&request.network_id, url);
        }
        Self {
            request,
            handle,
            writes: Some(writes),
        }
    }
}

impl HeldWrite {
    pub(crate) fn name(&self) -> String {
        let first = self.requests.first().map(|first| first.request.name());
        match self.requests.len() {
            ..=1 => first.unwrap_or_default(),
            count => format!("{}, with {} more,", first.unwrap_or_default(), count - 1),
        }
    }

    /// Sends all of it, and waits for the page to settle.
    pub(crate) async fn release(mut self, budget: &Budget) -> Receipt {
        // A part of what was approved is something else.
        if self.requests.len() > 1 {
            let gone = join_all(self.requests.iter().map(|held| held.handle.is_gone()));
            let gone = tokio::select! {
                gone = gone => gone.contains(&true),
                () = budget.spent() => true,
            };
            if gone {
                return receipt::refused(withdrawn());
            }
        }

        let (mut settling, mut sending) = (Vec::new(), Vec::new());
        for held in &mut self.requests {
            let Some(writes) = held.writes.take() else {
                continue;
            };
            settling.push(writes.driver.release(&held.request.network_id, budget));
            let request = Outgoing {
                kind: Kind::Released,
                ..held.request.clone()
            };
            let (id, sent) = (request.id.clone(), writes.send(request, &held.handle));
            sending.push(sent.inspect_err(move |error| {
                if let cdp::Error::Refused { .. } = error {
                    writes.end(&id, End::Withdrawn);
                }
            }));
        }

        let sent = join_all(sending).await;
        let is_refusal = |error: &&cdp::Error| matches!(error, cdp::Error::Refused { .. });
        let mut errors = sent.iter().filter_map(|it| it.as_ref().err());
        if let Some(error) = errors.find(|error| !is_refusal(error)) {
            let why = format!(
                "The request may have been sent: {error}. Check the site before you repeat it."
            );
            return receipt::unknown(Failure::new(Reason::BrowserCrashed, why));
        }
        if sent.iter().all(Result::is_err) {
            return receipt::refused(withdrawn());
        }

        // One of them waits for all that the others would.
        if let Some(settled) = settling.pop() {
            settled.await;
        }
        receipt::succeeded()
    }
}

impl Drop for HeldRequest {
    fn drop(&mut self) {
        if let Some(writes) = &self.writes {
            self.handle.abort();
            writes.driver.request_aborted(&self.request.network_id);
        }
    }
}

pub(crate) fn withdrawn() -> Failure {
    Failure::new(
        Reason::Stale,
        "The page withdrew the request, so it was not sent. Observe, and do the action again.",
    )
}
