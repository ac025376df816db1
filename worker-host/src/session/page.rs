//! Puts a session's parts together on a fresh browser: proxy, saved state, gate and driver.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use countersign_proto::digest::DigestKey;
use countersign_proto::text::clip;
use countersign_proto::v1::session_event::Kind;
use countersign_proto::v1::{BlockedConnection, SessionPolicy};
use countersign_proto::{Failure, Reason};
use parking_lot::Mutex;
use secrecy::SecretString;

use super::control::rules_of;
use super::{Session, on_disk};
use crate::attached::{Fence, Lease};
use crate::browsers::Scratch;
use crate::cdp::{self, Connection};
use crate::driver::{self, Driver};
use crate::egress::{Egress, Route, SystemNetwork};
use crate::gate::{self, Gate};
use crate::profiles::SavedState;
use crate::secrets::PermittedSecrets;
use crate::writes::Writes;

const BLOCKED_LIMIT: usize = 20;
const ORIGIN_BYTES: usize = 300;

pub(super) struct Page {
    pub driver: Driver,
    pub gate: Arc<Gate>,
    pub writes: Arc<Writes>,
    pub egress: Arc<Egress>,
    pub blocked: Arc<Blocked>,
    pub uploads: Uploads,
    /// Set in a person's own browser.
    pub lease: Option<Lease>,
}

/// What the proxy has refused.
#[derive(Default)]
pub(super) struct Blocked {
    /// Since the running action began.
    pub recent: Mutex<Vec<BlockedConnection>>,
    /// A page can put what was typed into a host name.
    redactor: OnceLock<Driver>,
}

/// The artifacts that the browser may read. A page can do so at any later time, so they stay for
/// the session.
pub(super) struct Uploads {
    pub folder: PathBuf,
    /// The size of each, by its path.
    pub fetched: Mutex<HashMap<PathBuf, u64>>,
}

impl Session {
    pub(super) fn make_egress(
        &self,
        policy: &SessionPolicy,
        route: Route,
        blocked: Arc<Blocked>,
    ) -> Result<Arc<Egress>, Failure> {
        let reporter = self.reporter.clone();
        Ok(Egress::by_route(
            Arc::new(SystemNetwork),
            route,
            self.egress_policy(policy)?,
            move |mut connection| {
                connection.origin = clip(&blocked.redact(&connection.origin), ORIGIN_BYTES);
                let mut blocked = blocked.recent.lock();
                if blocked.len() < BLOCKED_LIMIT && !blocked.contains(&connection) {
                    blocked.push(connection.clone());
                }
                reporter.note(Kind::Blocked(connection));
            },
        ))
    }

    pub(super) async fn assemble(
        &self,
        policy: SessionPolicy,
        connection: &Connection,
        scratch: &Scratch,
        saved: Option<&SavedState>,
        (egress, blocked): (Arc<Egress>, Arc<Blocked>),
    ) -> Result<Page, Failure> {
        if let Some(saved) = saved {
            saved.restore(connection).await.map_err(unfit)?;
        }
        let (rules, gated) = (rules_of(&policy), !policy.attached);
        let (secrets, logins) = (self.secrets.clone(), self.secrets.clone());
        let with_login = on_disk(move || Ok(logins.origins_with_login())).await?;
        let (key, profile) = (DigestKey::generate(), policy.profile.clone());
        let fence = policy.attached.then(|| {
            let network = Arc::new(SystemNetwork);
            Fence::new(connection, egress.clone(), network, rules.classifies)
        });
        let hook = fence.clone().map(|fence| fence as _);
        let options = driver::Options {
            policy,
            downloads: scratch.downloads(),
            digest_key: key.clone(),
            secrets: secrets.clone(),
            hook,
        };
        let driver = Driver::listen(connection.clone(), options);
        let _ = blocked.redactor.set(driver.clone());
        let proxy = gated.then(|| egress.clone());
        let writes = Writes::start(connection.browser(), driver.clone(), proxy);
        let parts = gate::Parts {
            browser: connection.browser(),
            driver: driver.clone(),
            egress: egress.clone(),
            writes: writes.clone(),
            pending: self.pending.clone(),
            reporter: self.reporter.clone(),
            key,
            attached: !gated,
            profile,
            earlier: self.services.earlier_writes.clone(),
            with_login,
            secrets,
        };
        let gate = Gate::start(parts, rules);

        // The gate listens by now: a request that was paused unheard would wait for ever. And no
        // tab is opened before this, so none has a request that is not paused.
        if let Some(fence) = fence {
            let gate = gate.clone();
            fence.hand_on(move |session, paused| gate.on_admitted(session, paused));
        } else {
            gate.intercept().await.map_err(unfit)?;
        }
        driver.attach().await?;

        let uploads = Uploads {
            folder: scratch.uploads(),
            fetched: Mutex::default(),
        };
        Ok(Page {
            driver,
            gate,
            writes,
            egress,
            blocked,
            uploads,
            lease: None,
        })
    }
}

pub(super) fn unfit(error: cdp::Error) -> Failure {
    let message = format!("The session could not be set up: {error}.");
    Failure::new(Reason::DriverIncompatible, message)
}

impl Blocked {
    pub(super) fn redact(&self, text: &str) -> String {
        self.redactor
            .get()
            .map_or_else(|| text.to_owned(), |driver| driver.redact(text))
    }
}

impl driver::Secrets for PermittedSecrets {
    fn reveal(&self, name: &str, origin: &str) -> Result<SecretString, Failure> {
        self.text_for(name, origin)
    }
}
