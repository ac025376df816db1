//! Starts and stops the broker: makes each part from those below it, and starts their tasks.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use countersign_proto::Failure;
use countersign_proto::digest::DigestKey;
use countersign_proto::files::Locked;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_util::sync::DropGuard;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;

use crate::api::{self, Api, Services};
use crate::artifacts::Artifacts;
use crate::cluster::Cluster;
use crate::commits::ObservedLedger;
use crate::config::{Config, cannot_listen};
use crate::fleet::{self, Fleet};
use crate::ledger::{EmbeddedLedger, Ledger, PostgresLedger, Purpose};
use crate::ledger_cap::LedgerCap;
use crate::lifecycle::Lifecycle;
use crate::receipts::{self, ReceiptKey};
use crate::sessions::{self, Sessions};
use crate::sign_in::SignIns;
use crate::state_folder::{
    DIGEST_KEY_FILE, LEDGER_FILE, has_had_ledger, lock_folder, refuse_if_lost, refuse_if_moved,
    refuse_if_unmoved,
};
use crate::tls::{self, Tls};
use crate::webhooks::{self, Webhooks};
use crate::{console, monitoring, replicas, upkeep};

/// How long a shutdown waits for running actions, and then for connections. What is left, the next
/// start reconciles.
const DRAIN: Duration = Duration::from_secs(5);
const FAREWELL: Duration = Duration::from_millis(500);

/// A running broker.
pub struct Broker {
    services: Arc<Services>,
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
            return Self::start_on(config, folder, || open_ledger(folder)).await;
        };
        refuse_if_unmoved(folder)?;
        let ledger = Arc::new(PostgresLedger::connect_for(url, Purpose::Serve(folder)).await?);
        Self::serve(
            config,
            folder,
            Arc::clone(&ledger) as _,
            Some(Arc::new(Cluster::new(ledger))),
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
        cluster: Option<Arc<Cluster>>,
    ) -> Result<Self, Failure> {
        let listen = config.broker.listen;
        let incoming =
            TcpIncoming::bind(listen).map_err(|error| cannot_listen(listen, &error, "--listen"))?;
        let address = incoming
            .local_addr()
            .map_err(|error| cannot_listen(listen, &error, "--listen"))?;
        if let Some(cluster) = &cluster {
            cluster.advertise(&mut config.broker, address)?;
            cluster.ledger.enforce(&config.limits);
        }
        let (tls, issuer) = Tls::open(&config.broker, folder, address)?;
        let (principal, tls) = (tls.identity().principal, Arc::new(tls));
        let scrapes = monitoring::bind(config.broker.metrics).await?;
        let console = console::Listener::bind(&config.broker).await?;
        let endpoints = webhooks::load(&config, &principal.tenant)?;
        let artifacts = Arc::new(Artifacts::open(folder.join("artifacts"))?);
        let digest_key = DigestKey::load_or_create(&folder.join(DIGEST_KEY_FILE))?;
        let receipt_key = ReceiptKey::load_or_create(&folder.join(receipts::KEY_FILE))?;

        // A start that fails leaves no task running.
        let lifecycle = Lifecycle::default();
        let unwinding = [&lifecycle.stopping, &lifecycle.halt].map(|it| it.clone().drop_guard());

        let console_url = console.as_ref().map(console::Listener::url);
        let sign_ins =
            console_url.map(|url| Arc::new(SignIns::new(url.clone(), cluster.as_deref())));
        let ledger = Arc::new(ObservedLedger {
            webhooks: Webhooks::start(endpoints, &ledger, console_url, &lifecycle),
            store: ledger,
            cap: LedgerCap::new(config.storage),
            metrics: Arc::default(),
            followers: Default::default(),
        });
        let sessions = Arc::new(Sessions::new(
            config.limits.clone(),
            config.policy(0),
            Arc::clone(&ledger),
            cluster,
            lifecycle.clone(),
        ));
        let fleet = Arc::new(Fleet::new(principal, issuer, Arc::clone(&sessions)));
        recover(&fleet, &artifacts, &config).await?;

        let services = Arc::new(Services {
            folder: folder.to_owned(),
            limits: config.limits.clone(),
            config: config.into(),
            lifecycle: lifecycle.clone(),
            ledger: Arc::clone(&ledger),
            sessions: Arc::clone(&sessions),
            fleet: Arc::clone(&fleet),
            artifacts: Arc::clone(&artifacts),
            tls: Arc::clone(&tls),
            sign_ins: sign_ins.clone(),
            digest_key,
            receipt_key,
            screens: Default::default(),
        });
        let api = Api(Arc::clone(&services));
        let (health, health_service) = tonic_health::server::health_reporter();
        let routes = api.authenticating(api.routes()?.add_service(health_service));

        lifecycle.spawn_until_halt(fleet::keep_refreshing(Arc::clone(&fleet)));
        lifecycle.spawn_until_halt(tls::keep_reloading(Arc::clone(&tls)));
        if let Some(listener) = scrapes {
            lifecycle.spawn_until_halt(monitoring::serve(sessions.clone(), tls.clone(), listener));
        }
        if let Some((listener, sign_ins)) = console.zip(sign_ins) {
            tracing::info!(url = sign_ins.url(), "the console listens");
            lifecycle.spawn_until_stopping(console::serve(api, sign_ins, listener));
        }
        lifecycle.spawn_until_stopping(upkeep::run(sessions, artifacts, health, &api::SERVICES));

        let peers = tls::accept(tls, fleet.access.clone(), ledger.metrics.clone(), incoming);
        let server = Server::builder()
            .max_concurrent_streams(4096)
            .http2_keepalive_interval(Some(Duration::from_secs(30)))
            .add_routes(routes)
            .serve_with_incoming_shutdown(peers, lifecycle.halt.cancelled_owned());
        let server = tokio::spawn(server);
        drop(unwinding.map(DropGuard::disarm));
        tracing::info!(%address, "the broker listens");
        Ok(Self {
            services,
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
        self.services.console_url().map(str::to_owned)
    }

    /// Reads the profiles from the configuration file again, and returns the names of those that
    /// changed.
    pub async fn reload_policy(&self) -> Result<Vec<String>, Failure> {
        self.services
            .reload_policy(&self.services.fleet.principal)
            .await
    }

    /// Refuses new calls, lets running actions finish, and closes the ledger. Sessions stay open on
    /// their hosts, for the next start to take up.
    pub async fn shutdown(mut self) {
        self.services.lifecycle.stopping.cancel();
        let drained = async {
            for handle in self
                .services
                .sessions
                .matching(|handle| handle.link().is_ok())
            {
                let _ = handle.watch().wait_for(|view| view.running.is_none()).await;
            }
        };
        let _ = timeout(DRAIN, drained).await;
        self.services.lifecycle.halt.cancel();
        self.services.lifecycle.tasks.close();
        self.services.lifecycle.tasks.wait().await;
        let _ = timeout(FAREWELL, &mut self.server).await;
        if let Some(cluster) = &self.services.sessions.cluster {
            let _ = timeout(FAREWELL, cluster.ledger.resign()).await;
        }
        self.services.ledger.close().await;
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.services.lifecycle.stopping.cancel();
        self.services.lifecycle.halt.cancel();
        self.server.abort();
    }
}

/// Fails if the folder has had a ledger, and the one that `config` names is gone, empty or not its
/// own. It changes nothing, and does not read a file's content.
pub async fn check_ledger_present(config: &Config, state_dir: &Path) -> Result<(), Failure> {
    let Some(url) = &config.broker.ledger else {
        refuse_if_moved(state_dir)?;
        return refuse_if_lost(state_dir);
    };

    refuse_if_unmoved(state_dir)?;
    if has_had_ledger(state_dir) {
        PostgresLedger::connect_for(url, Purpose::Check(state_dir)).await?;
    }
    Ok(())
}

/// Opens the folder's redb ledger, which is made only if there has never been one.
fn open_ledger(folder: &Path) -> Result<EmbeddedLedger, Failure> {
    refuse_if_lost(folder)?;

    let path = folder.join(LEDGER_FILE);
    if has_had_ledger(folder) {
        EmbeddedLedger::open_existing(&path)
    } else {
        EmbeddedLedger::open(&path)
    }
}

/// Takes up what the ledger holds, before the first call.
async fn recover(
    fleet: &Arc<Fleet>,
    artifacts: &Artifacts,
    config: &Config,
) -> Result<(), Failure> {
    let (sessions, ledger) = (&fleet.sessions, &fleet.sessions.ledger);
    match &sessions.cluster {
        Some(cluster) => replicas::join(fleet, cluster, &config.shared()).await?,
        None => {
            let records = ledger.unfinished_sessions().await?;
            sessions.take_up(sessions::load(&*ledger.store, records).await?);
        }
    }

    upkeep::take_stock(sessions, artifacts, true).await?;
    ledger.metrics.declare_tenant(&fleet.principal.tenant);
    upkeep::declare_tenants(sessions).await?;
    fleet::refresh(fleet).await?;

    let (asking, handoff) = (sessions.asking_for_help(), config.limits.handoff);
    ledger
        .webhooks
        .announce_waiting(&*ledger.store, &asking, handoff)
        .await
}
