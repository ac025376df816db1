//! What can be done with a request that the browser has paused.

use std::sync::Arc;

use countersign_proto::ids::ActionId;
use countersign_proto::v1::{Binding, Receipt};
use countersign_proto::{Failure, Reason};

use super::{End, Kind, Outgoing, Writes};
use crate::cdp::{self, command};
use crate::driver::Budget;
use crate::receipt;

/// A write that waits in the browser for a person. It is aborted if it is dropped unreleased.
pub(crate) struct HeldWrite {
    pub request: Outgoing,
    /// The action that caused it, if any did.
    pub parent: Option<ActionId>,
    pub binding: Binding,
    /// Taken when it is released.
    writes: Option<Arc<Writes>>,
}

impl Writes {
    /// Lets a request go, and thinks no more of it.
    pub(crate) fn pass(&self, id: &str) {
        let order = command::ContinueRequest {
            request_id: id.into(),
            intercept_response: None,
        };
        self.browser.send(order);
    }

    /// Lets a request go once, and has the browser pause it again at the response.
    pub(crate) fn send(&self, request: Outgoing) -> cdp::Reply<cdp::Ignored> {
        let order = command::ContinueRequest {
            request_id: request.id.clone(),
            intercept_response: Some(true),
        };
        self.follow(request);
        self.browser.send(order)
    }

    /// "Aborted" is the one reason that leaves a form's page standing, without an error page in its
    /// place.
    pub(crate) fn abort(&self, id: &str) {
        let order = command::FailRequest {
            request_id: id.into(),
            error_reason: "Aborted".into(),
        };
        self.browser.send(order);
    }

    /// Whether the browser has forgotten a request. No event tells: a page that leaves reports its
    /// beacons as failed too, yet they go on.
    pub(crate) fn is_gone(&self, id: &str) -> impl Future<Output = bool> + use<> {
        // There is no response yet, so this is refused either way, but in other words.
        let order = command::GetResponseBody {
            request_id: id.into(),
        };
        let asked = self.browser.send(order);
        async move {
            matches!(
                asked.await,
                Err(cdp::Error::Refused { message, .. }) if message.contains("InterceptionId")
            )
        }
    }
}

impl HeldWrite {
    /// `url` is the whole address, by which a service worker's request is paired with its page's.
    pub(crate) fn new(
        writes: Arc<Writes>,
        request: Outgoing,
        url: &str,
        parent: Option<ActionId>,
        binding: Binding,
    ) -> Self {
        writes.driver.request_held(&request.network_id, url);
        Self {
            request,
            parent,
            binding,
            writes: Some(writes),
        }
    }

    /// Sends it, and waits for the page to settle.
    pub(crate) async fn release(mut self, budget: &Budget) -> Receipt {
        let Some(writes) = self.writes.take() else {
            return receipt::refused(withdrawn());
        };
        let settled = writes.driver.release(&self.request.network_id, budget);
        let request = Outgoing {
            kind: Kind::Released,
            ..self.request.clone()
        };

        match writes.send(request).await {
            Ok(_) => {
                settled.await;
                receipt::succeeded()
            }
            Err(cdp::Error::Refused { .. }) => {
                writes.end(&self.request.id, End::NotSent);
                receipt::refused(withdrawn())
            }
            Err(error) => {
                let why = format!(
                    "The request may have been sent: {error}. Check the site before you repeat it."
                );
                receipt::unknown(Failure::new(Reason::BrowserCrashed, why))
            }
        }
    }
}

impl Drop for HeldWrite {
    fn drop(&mut self) {
        if let Some(writes) = &self.writes {
            writes.abort(&self.request.id);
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
