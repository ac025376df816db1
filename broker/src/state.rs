//! What the broker's services share.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::{Instant, SystemTime};

use countersign_proto::Failure;
use countersign_proto::digest::DigestKey;
use countersign_proto::identity::Principal;
use countersign_proto::v1::AuditEntry;
use parking_lot::RwLock;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::api::{RateLimiter, Screens};
use crate::artifacts::Artifacts;
use crate::console::Entrance;
use crate::fleet::{Fleet, Issuer};
use crate::hosts::Roster;
use crate::ledger::{Change, Ledger};
use crate::machine::Event;
use crate::metrics::{Metrics, Tally};
use crate::policy::Policy;
use crate::replicas::{self, Cluster};
use crate::sessions::Registry;
use crate::tls::Tls;
use crate::webhooks::Webhooks;
use crate::{Config, Limits, audit};

pub struct State {
    /// The broker's own identity, which names its trust domain and tenant.
    pub principal: Principal,
    pub folder: PathBuf,
    pub limits: Limits,
    pub ledger: Arc<dyn Ledger>,
    /// Set if this broker is one of several replicas.
    pub cluster: Option<Cluster>,
    pub artifacts: Artifacts,
    pub digest_key: DigestKey,
    pub tls: Tls,
    pub fleet: Fleet,
    pub metrics: Metrics,
    pub hosts: Roster,
    pub sessions: Registry,
    pub screens: Screens,
    pub rates: RateLimiter,
    /// Set during the start, if the console is on.
    pub console: OnceLock<Arc<Entrance>>,
    pub webhooks: Webhooks,
    /// Changes when what awaits a person may have.
    pub inbox: watch::Sender<()>,
    /// Changes with each commit.
    pub commits: watch::Sender<()>,
    /// Ends streams and waits, and refuses new calls.
    pub stopping: CancellationToken,
    /// Ends the host links and the sessions' tasks, once running actions have had time to finish.
    pub halt: CancellationToken,
    pub tasks: TaskTracker,
    policy: RwLock<Arc<Policy>>,
    /// Locked for the whole of a reload.
    config: tokio::sync::Mutex<Config>,
}

impl State {
    pub fn new(
        config: Config,
        tls: Tls,
        issuer: Option<Issuer>,
        folder: PathBuf,
        ledger: Arc<dyn Ledger>,
        cluster: Option<Cluster>,
    ) -> Result<Self, Failure> {
        let artifacts = Artifacts::open(folder.join("artifacts"))?;
        Ok(Self {
            principal: tls.identity().principal,
            tls,
            fleet: Fleet::new(issuer, config.targets.clone()),
            metrics: Metrics::default(),
            limits: config.limits.clone(),
            artifacts,
            ledger,
            cluster,
            digest_key: DigestKey::load_or_create(
                &folder.join(crate::state_folder::DIGEST_KEY_FILE),
            )?,
            folder,
            hosts: Roster::default(),
            sessions: Registry::default(),
            screens: Screens::default(),
            rates: RateLimiter::default(),
            console: OnceLock::new(),
            webhooks: Webhooks::default(),
            inbox: watch::Sender::new(()),
            commits: watch::Sender::new(()),
            stopping: CancellationToken::new(),
            halt: CancellationToken::new(),
            tasks: TaskTracker::new(),
            policy: RwLock::new(Arc::new(Policy::new(&config))),
            config: config.into(),
        })
    }

    pub fn policy(&self) -> Arc<Policy> {
        Arc::clone(&self.policy.read())
    }

    pub fn console_url(&self) -> Option<&str> {
        self.console.get().map(|console| console.url())
    }

    pub async fn commit(&self, change: Change) -> Result<(), Failure> {
        let notices = self.webhooks.notices(&change);
        let (tally, started) = (Tally::of(&change), Instant::now());
        let committed = self.ledger.commit(change).await;
        self.metrics
            .committed(tally, started.elapsed(), committed.is_ok());
        committed?;
        self.webhooks.announce(&notices);
        self.commits.send_replace(());
        Ok(())
    }

    /// Audits something that concerns no one session.
    pub async fn record(
        &self,
        by: &Principal,
        event: &str,
        details: &[(&str, &str)],
    ) -> Result<(), Failure> {
        let details = details
            .iter()
            .map(|(key, value)| ((*key).to_owned(), (*value).to_owned()))
            .collect();
        let entry = AuditEntry {
            details,
            ..audit::entry(&by.tenant, event, &by.to_string(), SystemTime::now())
        };
        self.commit(Change {
            audit: vec![entry],
            ..Default::default()
        })
        .await
    }

    /// Reads the profiles again, and returns the names of those that differ once their sessions
    /// have followed.
    pub async fn reload_policy(&self, by: &Principal) -> Result<Vec<String>, Failure> {
        let config = self.config.lock().await;
        let fresh = config.reread()?;
        let changed = self.policy().differences(&Policy::new(&fresh));
        self.record(
            by,
            "policy.reloaded",
            &[("changed_profiles", &changed.join(","))],
        )
        .await?;
        match &self.cluster {
            Some(cluster) => {
                cluster.ledger.publish_policy(&fresh.shared(), true).await?;
                replicas::follow_policy(self, cluster).await?;
            }
            None => self.adopt_policy(fresh, 0).await,
        }
        Ok(changed)
    }

    /// Puts the profiles and targets of `config` in force, unless a later version is.
    pub async fn adopt_policy(&self, config: Config, version: u64) {
        let changed = {
            let (mut current, next) = (
                self.policy.write(),
                Arc::new(Policy::numbered(&config, version)),
            );
            if current.version > version {
                return;
            }
            self.fleet.set_pools(config.targets);
            std::mem::replace(&mut *current, Arc::clone(&next)).differences(&next)
        };
        self.sessions.vacancy.notify_waiters();
        let affected = self
            .sessions
            .matching(|handle| changed.contains(&handle.view().record.session.profile));
        // One that cannot commit now follows at its next step, before it does anything else.
        futures_util::future::join_all(
            affected
                .iter()
                .map(|handle| handle.request(Event::Tick, None)),
        )
        .await;
        self.inbox.send_replace(());
    }
}
