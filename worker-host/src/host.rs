//! A worker host as a whole: started, watched and stopped.

use std::fs::TryLockError;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use countersign_proto::credentials::Credentials;
use countersign_proto::identity::Role;
use countersign_proto::{Failure, Reason, files};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::AbortOnDropHandle;

use crate::attached::Attached;
use crate::browsers::{Browsers, Installation};
use crate::config::Config;
use crate::journal::Journal;
use crate::link::{Link, Status};
use crate::outbox::Outbox;
use crate::profiles::Profiles;
use crate::remote_vault::RemoteVault;
use crate::secrets::Secrets;
use crate::session::{Services, Sessions};
use crate::setup::{Environment, Setup};

const PRUNE_INTERVAL: Duration = Duration::from_secs(5);
/// A broker may ask about an invocation for a while after it has expired, however short the
/// retention.
const LEAST_RETENTION: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub struct Options {
    pub config: Config,
    /// Holds the journal, secrets, profiles and the browsers' folders. One host at a time can use
    /// it.
    pub state_dir: PathBuf,
    /// `host:port`.
    pub broker: String,
    pub credentials: Credentials,
}

/// A running host. Dropping it stops it without waiting.
#[derive(Debug)]
pub struct Host {
    status: watch::Receiver<Status>,
    stop: DropGuard,
    task: JoinHandle<()>,
}

/// The trial run of the browser with which a host starts. It needs no broker, so it can go on while
/// one starts.
#[derive(Debug)]
pub struct BrowserCheck {
    inspecting: AbortOnDropHandle<Result<Installation, Failure>>,
    environment: Environment,
    expects_session: bool,
}

impl BrowserCheck {
    pub fn begin(config: &Config) -> Self {
        Self::begin_with(&config.clone().into())
    }

    /// The host that starts after this check has the setup's proxy and desktop.
    pub fn begin_with(setup: &Setup) -> Self {
        let (environment, setup) = (setup.environment.clone(), setup.clone());
        let inspecting = tokio::spawn(async move { Installation::inspect(&setup).await });
        Self {
            inspecting: AbortOnDropHandle::new(inspecting),
            environment,
            expects_session: false,
        }
    }

    /// Has the host start its first browser at once, and keep it for a few seconds.
    #[doc(hidden)]
    #[must_use]
    pub fn expecting_session(self, expects_session: bool) -> Self {
        Self {
            expects_session,
            ..self
        }
    }
}

impl Host {
    /// Checks the browser and opens the journal, then keeps dialling the broker in the background.
    pub async fn start(options: Options) -> Result<Self, Failure> {
        Self::start_after(BrowserCheck::begin(&options.config), options).await
    }

    /// The same, with a check that was begun with the same configuration.
    pub async fn start_after(check: BrowserCheck, options: Options) -> Result<Self, Failure> {
        let (config, credentials) = (options.config, options.credentials);
        if credentials.principal().role != Role::Host {
            let folder = credentials.folder().display();
            let message =
                format!("The identity in {folder} is not a host's. Issue one with the role host.");
            return Err(Failure::new(Reason::Denied, message));
        }
        credentials.endpoint(&options.broker)?;

        files::private_folder(&options.state_dir)?;
        let resolved = options.state_dir.canonicalize();
        let state_dir = resolved.map_err(|error| files::unwritable(&options.state_dir, &error))?;
        let lock = lock(&state_dir)?;

        let private = private_folders(&state_dir, credentials.folder());
        let path = state_dir.join("journal.redb");
        let journal = tokio::task::spawn_blocking(move || Journal::open(&path));
        let (installation, journal) = tokio::join!(check.inspecting, journal);
        let journal = journal
            .map_err(|error| Failure::internal(format!("Cannot open the journal: {error}.")))??;
        let mut installation = installation
            .map_err(|error| Failure::internal(format!("Cannot check the browser: {error}.")))??;
        installation.sandbox = installation.sandbox.map(|sandbox| sandbox.hiding(&private));
        if let Err(why) = &installation.sandbox {
            tracing::warn!("browsers run without bubblewrap: {why}");
        }

        let outbox = Arc::<Outbox>::default();
        let announcer = outbox.clone();
        let announce = move |browser| announcer.announce(browser);
        let attached = match config.attached {
            Some(table) => Some(Attached::start(table, &state_dir, announce).await?),
            None => None,
        };
        let remote_vault = RemoteVault::open(&state_dir, &config.policy)?;
        tracing::info!(key = remote_vault.public_key(), "this host's sealing key");

        let services = Arc::new(Services {
            remote_vault,
            attached,
            browsers: Browsers::new(installation, &config, state_dir.join("browsers"))?,
            secrets: Secrets::open(&state_dir)?,
            profiles: Profiles::open(&state_dir)?,
            outbox,
            transfer: Default::default(),
            earlier_writes: Default::default(),
            journal,
            config,
            environment: check.environment,
        });

        let (status_sender, status) = watch::channel(Status::Down);
        let stop = CancellationToken::new();
        let sessions = Sessions::new(services.clone());
        let link =
            Link::new(options.broker, credentials, sessions, status_sender).run(stop.clone());
        let task = tokio::spawn(async move {
            let expecting = async {
                if check.expects_session {
                    services.browsers.expect_session().await;
                }
            };
            let upkeep = async { tokio::join!(expecting, prune(&services)) };
            tokio::select! {
                () = link => {}
                _ = upkeep => {}
            }
            services.browsers.end_spare().await;
            services.journal.close().await;
            drop(lock);
        });
        Ok(Self {
            status,
            stop: stop.drop_guard(),
            task,
        })
    }

    /// Resolves once the broker has welcomed the host. If it never will, [`Self::ended`] resolves
    /// instead.
    pub async fn connected(&self) {
        let mut status = self.status.clone();
        let is_up = |status: &Status| matches!(status, Status::Up);
        if status.wait_for(is_up).await.is_err() {
            std::future::pending().await
        }
    }

    /// Resolves if the host gives up: the broker refuses it, or another process has taken its
    /// identity.
    pub async fn ended(&self) -> Failure {
        let mut status = self.status.clone();
        let has_ended = |status: &Status| matches!(status, Status::Ended(_));
        match status.wait_for(has_ended).await.as_deref() {
            Ok(Status::Ended(cause)) => cause.clone(),
            _ => Failure::internal("The host stopped unexpectedly."),
        }
    }

    /// Ends every session, tells the broker, and releases the state folder.
    pub async fn shutdown(self) {
        drop(self.stop);
        let _ = self.task.await;
    }
}

/// The parents too: beside the host's folder lie the broker's, and beside its identity the
/// approver's.
fn private_folders(state_dir: &Path, identity: &Path) -> Vec<PathBuf> {
    let holds_identities =
        |folder: &&Path| folder.ends_with("identities") || folder.join("identities").is_dir();
    let parents = state_dir.parent().into_iter().chain(identity.parent());
    let mut folders = vec![state_dir.to_owned(), identity.to_owned()];
    folders.extend(parents.filter(holds_identities).map(Path::to_owned));
    folders
}

fn lock(state_dir: &Path) -> Result<files::Locked, Failure> {
    let path = state_dir.join("lock");
    let opened = files::private_file().create(true).open(&path);
    let file = opened.map_err(|error| files::unwritable(&path, &error))?;
    match file.try_lock() {
        Ok(()) => Ok(files::Locked(file)),
        Err(TryLockError::Error(error)) => Err(files::unwritable(&path, &error)),
        Err(TryLockError::WouldBlock) => {
            let folder = state_dir.display();
            let message = format!(
                "Another host is using {folder}. Stop it, or give this one another $COUNTERSIGN_HOME."
            );
            Err(Failure::new(Reason::Busy, message))
        }
    }
}

async fn prune(services: &Services) {
    loop {
        tokio::time::sleep(PRUNE_INTERVAL).await;
        let retention = services.config.retention.max(LEAST_RETENTION);
        if let Some(before) = SystemTime::now().checked_sub(retention) {
            services.journal.prune(before);
        }
    }
}
