//! Several brokers on one PostgreSQL ledger. All their agreement is the database's.
//!
//! Each host is leased to one replica, which alone runs the tasks of that host's sessions. Any
//! replica reads the ledger; a call that needs a session's task is forwarded to the holder
//! (`api::forward`).

mod leases;
mod named;
mod peers;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use countersign_proto::dial::parse_addresses;
use countersign_proto::{Failure, Reason};
use parking_lot::{Mutex, RwLock};

pub use self::leases::{follow_leases, lease_lost};
pub use self::named::{name_caller, named_caller};
use self::peers::Peers;
use crate::hosts::Link;
use crate::ledger::{LEASE, PostgresLedger, Presence, PresenceRecord, Tenure};
use crate::state::State;
use crate::{BrokerConfig, Config, fleet, tls};

/// How often leases are renewed, and so how soon a replica sees what the others did.
const ROUND: Duration = Duration::from_millis(500);

pub struct Cluster {
    pub ledger: Arc<PostgresLedger>,
    pub peers: Peers,
    /// The fencing token of each lease whose sessions run here, by tenant and host.
    held: Mutex<HashMap<(String, String), u64>>,
    /// Held while leases are read and followed, so that an older reading never undoes a newer.
    following: tokio::sync::Mutex<()>,
    /// When the last renewal that succeeded began.
    renewed: Mutex<Instant>,
    /// The hosts of the other replicas, as of the last round.
    elsewhere: RwLock<Vec<Presence>>,
}

impl Cluster {
    pub fn new(ledger: Arc<PostgresLedger>) -> Self {
        Self {
            ledger,
            peers: Peers::default(),
            held: Mutex::default(),
            following: Default::default(),
            renewed: Instant::now().into(),
            elsewhere: RwLock::default(),
        }
    }

    /// What each write for the host's sessions must carry. Without the lease it is a token that the
    /// ledger refuses.
    pub fn tenure(&self, tenant: &str, host: &str) -> Tenure {
        let key = (tenant.to_owned(), host.to_owned());
        let token = self.held.lock().get(&key).copied().unwrap_or_default();
        Tenure {
            tenant: key.0,
            host: key.1,
            token,
        }
    }

    /// Whether the leases were renewed so recently that none can have run out.
    pub fn is_current(&self) -> bool {
        self.renewed.lock().elapsed() < LEASE
    }

    /// Settles where the other replicas reach this one, which listens at `listening`.
    pub fn advertise(
        &self,
        config: &mut BrokerConfig,
        listening: SocketAddr,
    ) -> Result<(), Failure> {
        let given = std::env::var("COUNTERSIGN_ADVERTISE")
            .ok()
            .filter(|address| !address.is_empty());
        let address = given
            .or(config.advertise.take())
            .unwrap_or_else(|| tls::own_address(listening).to_string());
        parse_addresses(&address)
            .map_err(|failure| Failure::invalid(format!("`advertise`: {failure}")))?;
        self.ledger
            .advertise(config.advertise.insert(address).clone());
        Ok(())
    }
}

/// The tenant's hosts that are connected to other replicas.
pub fn elsewhere(state: &State, tenant: &str) -> Vec<PresenceRecord> {
    let Some(cluster) = &state.cluster else {
        return Vec::new();
    };
    cluster
        .elsewhere
        .read()
        .iter()
        .filter(|host| host.tenant == tenant)
        .map(|host| host.record.clone())
        .collect()
}

pub fn presence(link: &Link) -> PresenceRecord {
    PresenceRecord {
        host: link.describe(),
        attached: link.attached(),
    }
}

/// Takes the policy that the replicas follow, or gives them their first, and starts the rounds.
pub async fn join(state: &Arc<State>, cluster: &Cluster, own_policy: &str) -> Result<(), Failure> {
    let own = state.policy();
    cluster.ledger.publish_policy(own_policy, false).await?;
    follow_policy(state, cluster).await?;
    let differing = own.differences(&state.policy());
    if !differing.is_empty() {
        // Otherwise a replica that restarts with an old file would quietly put an old policy back.
        tracing::warn!(
            profiles = differing.join(", "),
            "The replicas follow the policy in the ledger, and this one's file differs. `countersign policy reload` puts \
             the file in force."
        );
    }
    look_around(state, cluster).await?;
    state.tasks.spawn(keep_up(Arc::clone(state)));
    Ok(())
}

pub async fn follow_policy(state: &State, cluster: &Cluster) -> Result<(), Failure> {
    if let Some((version, text)) = cluster.ledger.policy_after(state.policy().version).await? {
        state
            .adopt_policy(Config::from_shared(&text)?, version)
            .await;
    }
    Ok(())
}

/// Tells the other replicas which hosts are connected here.
pub async fn announce(state: &State, cluster: &Cluster) -> Result<(), Failure> {
    let links = state.hosts.links();
    cluster
        .ledger
        .announce(
            links
                .iter()
                .map(|link| (link.tenant.clone(), presence(link)))
                .collect(),
        )
        .await
}

async fn keep_up(state: Arc<State>) {
    let Some(cluster) = &state.cluster else {
        return;
    };
    // Renewal has a loop of its own, so that nothing slow can cost a lease.
    let renewing = async {
        let mut steady_since = None;
        loop {
            // After an outage every lease has run out. Their holders get the time to renew them
            // first.
            let steady = steady_since.is_none_or(|since: Instant| since.elapsed() > LEASE);
            let round = async || {
                // A replica that wakes from a freeze first finds out what it still holds.
                follow_leases(&state, cluster).await?;
                if steady && cluster.ledger.adopt_orphans().await? {
                    follow_leases(&state, cluster).await
                } else {
                    Ok(())
                }
            };
            if round().await.is_err() {
                steady_since = Some(Instant::now());
            }
            tokio::time::sleep(ROUND).await;
        }
    };
    let looking = async {
        loop {
            if let Err(failure) = look_around(&state, cluster).await {
                tracing::debug!(%failure, "this replica could not catch up");
            }
            tokio::time::sleep(ROUND).await;
        }
    };
    // If only this replica is cut off from the database, its hosts must be free to find another.
    let releasing = async {
        loop {
            tokio::time::sleep(ROUND).await;
            if !cluster.is_current() && !state.ledger.is_writable() {
                let why = Failure::new(
                    Reason::BrokerUnavailable,
                    "This replica cannot reach the database.",
                );
                state
                    .hosts
                    .links()
                    .iter()
                    .for_each(|link| link.close(why.clone()));
            }
        }
    };
    state
        .halt
        .run_until_cancelled(futures_util::future::join3(renewing, looking, releasing))
        .await;
}

async fn look_around(state: &State, cluster: &Cluster) -> Result<(), Failure> {
    announce(state, cluster).await?;
    let mut hosts = cluster.ledger.presences().await?;
    hosts.retain(|presence| presence.replica.is_some());
    *cluster.elsewhere.write() = hosts;
    if *state.fleet.admission() != fleet::Admission::new(state.ledger.restrictions().await?) {
        fleet::refresh(state).await?;
    }
    follow_policy(state, cluster).await?;
    // Watchers read the ledger again, and send only what is new. NOTIFY would serialise every
    // commit.
    state.inbox.send_replace(());
    state.commits.send_replace(());
    Ok(())
}
