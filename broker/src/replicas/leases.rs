//! Keeps the sessions that run here equal to those of the hosts that are leased here.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use countersign_proto::{Failure, Reason};

use super::Cluster;
use crate::sessions;
use crate::state::State;

/// Renews this replica's leases, lets go of what it has lost, and takes up what it has gained as
/// after a restart.
pub async fn follow_leases(state: &Arc<State>, cluster: &Cluster) -> Result<(), Failure> {
    let _turn = cluster.following.lock().await;
    let started = Instant::now();
    let renewed = cluster.ledger.renew().await?.into_iter();
    let leases: HashMap<_, _> = renewed
        .map(|lease| ((lease.tenant, lease.host), lease.token))
        .collect();

    let kept = |key: &(String, String), token: &u64| leases.get(key) == Some(token);
    let lost: Vec<_> = cluster
        .held
        .lock()
        .extract_if(|key, token| !kept(key, token))
        .map(|(key, _)| key)
        .collect();
    for (tenant, host) in lost {
        tracing::info!(tenant, host, "another replica has taken a host's lease");
        state.sessions.evict(&tenant, &host);
    }
    for link in state
        .hosts
        .links()
        .iter()
        .filter(|link| cluster.tenure(&link.tenant, &link.name).token == 0)
    {
        link.close(lease_lost());
    }
    *cluster.renewed.lock() = started;

    for (key, token) in leases {
        if !cluster.held.lock().contains_key(&key) {
            let machines =
                sessions::load(state, cluster.ledger.unfinished_on(&key.0, &key.1).await?).await?;
            cluster.held.lock().insert(key, token);
            sessions::take_up(state, machines);
        }
    }
    Ok(())
}

pub fn lease_lost() -> Failure {
    Failure::new(
        Reason::BrokerUnavailable,
        "This replica has lost the host's lease. Connect again.",
    )
}
