//! Starts and stops the broker.

use std::fs::TryLockError;
use std::io::{ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use countersign_proto::files::{Locked, private_file, private_folder, unwritable};
use countersign_proto::{Failure, Reason};
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_util::sync::DropGuard;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;

use crate::ledger::{Ledger, PostgresLedger, Purpose};
use crate::migrate::{refuse_if_moved, refuse_if_unmoved};
use crate::replicas::{self, Cluster};
use crate::state::State;
use crate::tls::{self, Tls};
use crate::{Config, api, console, fleet, metrics, sessions, state_folder, upkeep, webhooks};

pub(crate) const LEDGER_FILE: &str = "ledger.redb";
/// Starts the names of copies of the ledger that are being made; a crash may leave one behind.
pub(crate) const DRAFT_PREFIX: &str = ".ledger-copy";
/// How long a shutdown waits for running actions, and then for connections. What is left, the next
/// start reconciles.
const DRAIN: Duration = Duration::from_secs(5);
const FAREWELL: Duration = Duration::from_millis(500);

/// A running broker.
pub struct Broker {
    state: Arc<State>,
    address: SocketAddr,
    server: JoinHandle<Result<(), tonic::transport::Error>>,
    _lock: Option<Locked>,
}

impl Broker {
    /// Opens the ledger, takes up its sessions and listens.
    pub async fn start(config: Config, state_dir: impl AsRef<Path>) -> Result<Self, Failure> {
        let folder = state_dir.as_ref();
        let Some(url) = &config.broker.ledger else {
            refuse_if_moved(folder)?;
            return Self::start_on(config, folder, || state_folder::open_ledger(folder)).await;
        };
        refuse_if_unmoved(folder)?;
        let ledger = Arc::new(PostgresLedger::connect_for(url, Purpose::Serve(folder)).await?);
        Self::serve(
            config,
            folder,
            Arc::clone(&ledger) as _,
            Some(Cluster::new(ledger)),
        )
        .await
    }

    /// Starts a lone broker on the ledger that `open` gives.
    pub async fn start_on<L: Ledger + 'static>(
        config: Config,
        state_dir: impl AsRef<Path>,
        open: impl FnOnce() -> Result<L, Failure>,
    ) -> Result<Self, Failure> {
        let lock = lock_folder(state_dir.as_ref())?;
        let ledger: Arc<dyn Ledger> = Arc::new(open()?);
        let started = Self::serve(config, state_dir.as_ref(), Arc::clone(&ledger), None).await;
        if started.is_err() {
            // So that the next attempt finds the file free.
            ledger.close().await;
        }
        started.map(|mut broker| {
            broker._lock = Some(lock);
            broker
        })
    }

    async fn serve(
        mut config: Config,
        folder: &Path,
        ledger: Arc<dyn Ledger>,
        cluster: Option<Cluster>,
    ) -> Result<Self, Failure> {
        let listen = config.broker.listen;
        let incoming =
            TcpIncoming::bind(listen).map_err(|error| cannot_listen(listen, &error, "--listen"))?;
        let address = incoming
            .local_addr()
            .map_err(|error| cannot_listen(listen, &error, "--listen"))?;
        if let Some(cluster) = &cluster {
            cluster.advertise(&mut config.broker, address)?;
        }
        let (tls, issuer) = Tls::open(&config.broker, folder, address)?;
        let scrapes = metrics::bind(config.broker.metrics).await?;
        let mut server = Server::builder()
            .max_concurrent_streams(4096)
            .http2_keepalive_interval(Some(Duration::from_secs(30)));

        let console = console::Listener::bind(&config.broker).await?;
        let endpoints = webhooks::load(&config.webhooks, &tls.identity().principal.tenant)?;
        let own_policy = config.shared();
        let state = Arc::new(State::new(
            config,
            tls,
            issuer,
            folder.to_owned(),
            ledger,
            cluster,
        )?);
        // A start that fails leaves no task running.
        let unwinding = [
            state.stopping.clone().drop_guard(),
            state.halt.clone().drop_guard(),
        ];
        match &state.cluster {
            Some(cluster) => replicas::join(&state, cluster, &own_policy).await?,
            None => sessions::take_up(
                &state,
                sessions::load(&state, state.ledger.unfinished_sessions().await?).await?,
            ),
        }
        upkeep::take_stock(&state, true).await?;
        metrics::declare_tenants(&state).await?;
        fleet::refresh(&state).await?;
        state
            .tasks
            .spawn(fleet::keep_refreshing(Arc::clone(&state)));
        state.tasks.spawn(tls::keep_reloading(Arc::clone(&state)));
        if let Some(listener) = scrapes {
            state
                .tasks
                .spawn(metrics::serve(Arc::clone(&state), listener));
        }
        if let Some(listener) = console {
            console::serve(&state, listener);
        }
        webhooks::start(&state, endpoints).await?;
        let (health, health_service) = tonic_health::server::health_reporter();
        let router = server.add_routes(api::behind_door(
            &state,
            api::routes(&state)?.add_service(health_service),
        ));
        state.tasks.spawn(upkeep::run(
            Arc::clone(&state),
            health,
            api::SERVICES.to_vec(),
        ));
        let halted = state.halt.clone().cancelled_owned();
        let server = tokio::spawn(
            router.serve_with_incoming_shutdown(tls::accept(Arc::clone(&state), incoming), halted),
        );
        drop(unwinding.map(DropGuard::disarm));
        tracing::info!(%address, "the broker listens");
        Ok(Self {
            state,
            address,
            server,
            _lock: None,
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Where people decide, if the console is on. It holds no credential.
    pub fn console_url(&self) -> Option<String> {
        self.state.console_url().map(str::to_owned)
    }

    /// Reads the profiles from the configuration file again, and returns the names of those that
    /// changed.
    pub async fn reload_policy(&self) -> Result<Vec<String>, Failure> {
        self.state.reload_policy(&self.state.principal).await
    }

    /// Refuses new calls, lets running actions finish, and closes the ledger. Sessions stay open on
    /// their hosts, for the next start to take up.
    pub async fn shutdown(mut self) {
        self.state.stopping.cancel();
        let drained = async {
            for handle in self.state.sessions.matching(|handle| handle.link().is_ok()) {
                let _ = handle.watch().wait_for(|view| view.running.is_none()).await;
            }
        };
        let _ = timeout(DRAIN, drained).await;
        self.state.halt.cancel();
        self.state.tasks.close();
        self.state.tasks.wait().await;
        let _ = timeout(FAREWELL, &mut self.server).await;
        if let Some(cluster) = &self.state.cluster {
            let _ = timeout(FAREWELL, cluster.ledger.resign()).await;
        }
        self.state.ledger.close().await;
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.state.stopping.cancel();
        self.state.halt.cancel();
        self.server.abort();
    }
}

/// Takes the state folder for this process. redb has a lock of its own, but lets go of it while it
/// reopens its file.
pub(crate) fn lock_folder(folder: &Path) -> Result<Locked, Failure> {
    private_folder(folder)?;
    let path = folder.join("lock");
    let mut file = private_file()
        .read(true)
        .create(true)
        .open(&path)
        .map_err(|error| unwritable(&path, &error))?;
    match file.try_lock() {
        Ok(()) => {
            // Only for the message below, so a full disk need not stop the start.
            let _ = file
                .set_len(0)
                .and_then(|()| write!(file, "{}", std::process::id()));
            let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
            for draft in entries.filter(|entry| {
                entry
                    .file_name()
                    .to_string_lossy()
                    .starts_with(DRAFT_PREFIX)
            }) {
                let _ = std::fs::remove_file(draft.path());
            }
            Ok(Locked(file))
        }
        Err(TryLockError::WouldBlock) => {
            let mut holder = String::new();
            let _ = file.take(16).read_to_string(&mut holder);
            let ledger = folder.join(LEDGER_FILE);
            let why = format!(
                "Another broker (process {holder}) is using the ledger {}. Stop it, or set another COUNTERSIGN_HOME.",
                ledger.display()
            );
            Err(Failure::new(Reason::Conflict, why))
        }
        Err(TryLockError::Error(error)) => Err(unwritable(&path, &error)),
    }
}

/// `setting` names the flag or key that chooses another address.
pub(crate) fn cannot_listen(address: SocketAddr, error: &std::io::Error, setting: &str) -> Failure {
    let why = if error.kind() == ErrorKind::AddrInUse {
        "the port is in use".to_owned()
    } else {
        error.to_string()
    };
    Failure::invalid(format!(
        "Cannot listen on {address}: {why}. Choose another address with {setting}; port 0 picks one."
    ))
}
