//! Follows each write from the moment it leaves the browser to the site's answer.
//!
//! In the host's own browser the gate announces a write before it lets it go, so the proxy can keep
//! it from being sent twice. In a person's browser `observed` learns of writes from the page.

mod log;
mod observed;
mod paused;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use countersign_proto::Failure;
use countersign_proto::origin::{Origin, without_query};
use countersign_proto::text::clip;
use countersign_proto::v1::{Dispatch, Receipt, Write, WriteState};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};
use url::{Host, Url};

use self::log::{Account, Log};
pub(crate) use self::log::{End, Kind, Outgoing};
pub(crate) use self::paused::{Handle, HeldRequest, HeldWrite, withdrawn};
use crate::cdp::Session;
use crate::driver::{Budget, Driver};
use crate::egress::Egress;

/// Begins the id of a message on a socket, and of no request.
pub(crate) const MESSAGE_PREFIX: &str = "message ";

const METHOD_BYTES: usize = 32;
const URL_BYTES: usize = 300;

pub(crate) struct Writes {
    browser: Session,
    driver: Driver,
    /// Absent in a person's own browser.
    proxy: Option<Arc<Egress>>,
    /// There, the gate sees the writes too, and tells of those that it lets go.
    gated: AtomicBool,
    log: Mutex<Log>,
    changed: Notify,
}

/// How the browser describes a request, whichever event it does so in.
pub(crate) struct Described<'a> {
    pub id: &'a str,
    pub network_id: &'a str,
    pub frame_id: &'a str,
    pub resource_type: &'a str,
    pub method: &'a str,
    pub url: &'a Url,
}

impl Writes {
    pub(crate) fn start(browser: Session, driver: Driver, proxy: Option<Arc<Egress>>) -> Arc<Self> {
        let writes = Arc::new(Self {
            browser,
            driver,
            proxy,
            gated: AtomicBool::new(false),
            log: Mutex::default(),
            changed: Notify::new(),
        });

        if writes.proxy.is_none() {
            let listener = writes.clone();
            let connection = writes.browser.connection();
            connection.listen(move |event| {
                listener.observe(event);
            });
        }
        writes
    }

    pub(crate) fn set_gated(&self, gated: bool) {
        self.gated.store(gated, Ordering::Relaxed);
    }

    /// What is sent from now until [`Self::conclude`] may be the action's.
    pub(crate) fn begin(&self) {
        self.log.lock().begin();
    }

    pub(crate) fn describe(&self, request: &Described<'_>) -> Outgoing {
        let page = self.driver.page_of(request.frame_id);
        let page = page.and_then(|tab| tab.url.parse::<Url>().ok());

        Outgoing {
            id: request.id.to_owned(),
            network_id: request.network_id.to_owned(),
            frame_id: request.frame_id.to_owned(),
            method: clip(request.method, METHOD_BYTES),
            url: self.shown(request.url),
            to: Origin::of(request.url),
            kind: match request.resource_type {
                "Document" => Kind::Form,
                "Ping" | "CSPViolationReport" => Kind::Beacon,
                _ => Kind::Script,
            },
            // A worker has no page, and is taken to work for its own site.
            same_site: page.is_none_or(|page| site_of(&page) == site_of(request.url)),
        }
    }

    /// Masked, bounded, and without query and fragment.
    pub(crate) fn shown(&self, url: &Url) -> String {
        clip(&self.driver.redact(&without_query(url.as_str())), URL_BYTES)
    }

    /// Whether the site's answer to a released write has sent this request on.
    pub(crate) fn has_redirected(&self, network_id: &str) -> bool {
        self.log.lock().has_redirected(network_id)
    }

    /// Whether this request has been let go, and must not be sent again.
    pub(crate) fn is_following(&self, id: &str) -> bool {
        self.log.lock().pending().any(|request| request.id == id)
    }

    pub(crate) fn has_room(&self) -> bool {
        self.log.lock().has_room()
    }

    /// The host keeps a write from leaving, which fails the action that depends on it.
    pub(crate) fn refuse(&self, request: &Outgoing, cause: Failure) {
        let activity = self.driver.activity();
        (self.log.lock()).refused(request, cause, &activity.lock(), Instant::now());
    }

    /// Waits for the answers to the action's writes, and makes its receipt say what they came to.
    pub(crate) async fn conclude(&self, receipt: &mut Receipt, budget: &Budget) {
        let outcome = receipt.outcome.get_or_insert_default();
        let ran = outcome.dispatch() != Dispatch::NotDispatched;
        if ran {
            tokio::select! {
                () = self.await_answers(budget) => {}
                () = budget.spent() => {}
                () = self.browser.connection().closed() => {}
            }
        }

        let Account {
            writes,
            left_out,
            unreleased,
            doubt,
            failure,
        } = self.log.lock().finish();
        (outcome.writes, outcome.writes_left_out) = (writes, left_out);

        if let Some(doubt) = doubt.filter(|_| ran) {
            tracing::warn!(cause = doubt.message, "an action's write has no answer");
            outcome.failure = Some(doubt);
            outcome.set_dispatch(Dispatch::MaybeDispatched);
            receipt.unknown = true;
        } else if outcome.failure.is_none() {
            outcome.failure = failure;
            let is_unsent = |write: &Write| write.state() == WriteState::NotSent;
            if unreleased && left_out == 0 && outcome.writes.iter().all(is_unsent) {
                outcome.set_dispatch(Dispatch::NotDispatched);
            }
        }
    }

    pub(crate) fn take_warnings(&self) -> Vec<String> {
        self.log.lock().take_warnings()
    }

    pub(crate) fn unanswered(&self) -> Vec<Outgoing> {
        self.log.lock().pending().cloned().collect()
    }

    async fn await_answers(&self, budget: &Budget) {
        let mut waited_for = None;
        loop {
            let changed = self.changed.notified();
            let awaited = {
                let log = self.log.lock();
                let awaited = log.awaited();
                awaited.map(|(request, until)| (request.network_id.clone(), until))
            };

            match (awaited, waited_for.take()) {
                (Some((network_id, until)), _) => {
                    if timeout_at(until, changed).await.is_err() {
                        return;
                    }
                    waited_for = Some(network_id);
                }
                // The page gets its turn to show the answer, or to send the next write.
                (None, Some(network_id)) => self.driver.release(&network_id, budget).await,
                (None, None) => return,
            }
        }
    }

    pub(crate) fn end(&self, id: &str, end: End) {
        let activity = self.driver.activity();
        (self.log.lock()).ended(id, end, &mut activity.lock(), Instant::now());
        self.changed.notify_waiters();
    }

    /// Call this before the request is let go.
    fn follow(&self, request: Outgoing) {
        let origin = request.to.as_ref().filter(|_| !request.is_message());
        let proxy = self.proxy.as_ref().zip(origin);
        let guard = proxy.map(|(proxy, origin)| proxy.guard_against_resend(origin));

        let mut log = self.log.lock();
        log.sent(
            request,
            guard,
            &self.driver.activity().lock(),
            Instant::now(),
        );
    }
}

/// The registrable domain, or the address.
fn site_of(url: &Url) -> Option<&str> {
    match url.host()? {
        Host::Domain(name) => psl::domain_str(name).or(Some(name)),
        Host::Ipv4(_) | Host::Ipv6(_) => url.host_str(),
    }
}
