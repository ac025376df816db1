//! Several brokers on one PostgreSQL ledger. All their agreement is the database's.
//!
//! Each host is leased to one replica, which alone runs the tasks of that host's sessions. Any
//! replica reads the ledger; a call that needs a session's task is forwarded to the holder
//! (`api::routing`).

mod named;
mod peers;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use countersign_proto::Failure;
use countersign_proto::dial::parse_addresses;
use parking_lot::{Mutex, RwLock};

pub use self::named::{name_caller, named_caller};
use self::peers::Peers;
use crate::hosts::Roster;
use crate::ledger::{LEASE, PostgresLedger, Presence, PresenceRecord, Tenure};
use crate::{BrokerConfig, tls};

pub struct Cluster {
    pub ledger: Arc<PostgresLedger>,
    pub peers: Peers,
    /// The fencing token of each lease whose sessions run here, by tenant and host.
    pub held: Mutex<HashMap<(String, String), u64>>,
    /// Held while leases are read and followed, so that an older reading never undoes a newer.
    pub following: tokio::sync::Mutex<()>,
    /// When the last renewal that succeeded began.
    pub renewed: Mutex<Instant>,
    /// The hosts of the other replicas, as of the last round.
    elsewhere: RwLock<Vec<Presence>>,
}

impl Cluster {
    pub fn new(ledger: Arc<PostgresLedger>) -> Self {
        Self {
            ledger,
            peers: Peers::new(),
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

    /// The tenant's hosts that are connected to other replicas.
    pub fn elsewhere(&self, tenant: &str) -> Vec<PresenceRecord> {
        let hosts = self.elsewhere.read();
        let own = hosts.iter().filter(|host| host.tenant == tenant);
        own.map(|host| host.record.clone()).collect()
    }

    /// Tells the other replicas which hosts are connected here.
    pub async fn announce(&self, roster: &Roster) -> Result<(), Failure> {
        let links = roster.links();
        let hosts = links
            .iter()
            .map(|link| (link.tenant.clone(), link.presence()));
        self.ledger.announce(hosts.collect()).await
    }

    /// Learns which hosts are connected to the other replicas.
    pub async fn survey(&self) -> Result<(), Failure> {
        let mut hosts = self.ledger.presences().await?;
        hosts.retain(|presence| presence.replica.is_some());
        *self.elsewhere.write() = hosts;
        Ok(())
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
