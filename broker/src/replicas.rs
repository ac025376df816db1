//! The rounds in which a replica keeps up with the others: it runs the sessions of the hosts that
//! are leased to it, and follows their shared policy and revocations.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use countersign_proto::{Failure, Reason};

use crate::Config;
use crate::admission::Admission;
use crate::cluster::Cluster;
use crate::fleet::{self, Fleet};
use crate::ledger::LEASE;
use crate::sessions::{self, Sessions};

/// How often leases are renewed, and so how soon a replica sees what the others did.
const ROUND: Duration = Duration::from_millis(500);

/// Renews this replica's leases, lets go of what it has lost, and takes up what it has gained as
/// after a restart.
pub async fn follow_leases(sessions: &Arc<Sessions>, cluster: &Cluster) -> Result<(), Failure> {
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
        sessions.evict(&tenant, &host);
    }
    for link in sessions.roster.links() {
        if cluster.tenure(&link.tenant, &link.name).token == 0 {
            link.close(lease_lost());
        }
    }
    *cluster.renewed.lock() = started;

    for (key, token) in leases {
        if !cluster.held.lock().contains_key(&key) {
            let records = cluster.ledger.unfinished_on(&key.0, &key.1).await?;
            let machines = sessions::load(&*sessions.ledger.store, records).await?;
            cluster.held.lock().insert(key, token);
            sessions.take_up(machines);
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

/// Takes the policy that the replicas follow, or gives them their first, and starts the rounds.
pub async fn join(
    fleet: &Arc<Fleet>,
    cluster: &Arc<Cluster>,
    own_policy: &str,
) -> Result<(), Failure> {
    let sessions = &fleet.sessions;
    let own = sessions.policy();
    cluster.ledger.publish_policy(own_policy, false).await?;
    follow_policy(sessions, cluster).await?;
    let differing = own.differences(&sessions.policy());
    if !differing.is_empty() {
        // Otherwise a replica that restarts with an old file would quietly put an old policy back.
        tracing::warn!(
            profiles = differing.join(", "),
            "The replicas follow the policy in the ledger, and this one's file differs. `countersign policy reload` puts \
             the file in force."
        );
    }
    catch_up(fleet, cluster).await?;
    let rounds = keep_up(Arc::clone(fleet), Arc::clone(cluster));
    sessions.lifecycle.spawn_until_halt(rounds);
    Ok(())
}

pub async fn follow_policy(sessions: &Sessions, cluster: &Cluster) -> Result<(), Failure> {
    let current = sessions.policy().version;
    if let Some((version, text)) = cluster.ledger.policy_after(current).await? {
        let policy = Config::from_shared(&text)?.policy(version);
        sessions.adopt_policy(policy).await;
    }
    Ok(())
}

async fn keep_up(fleet: Arc<Fleet>, cluster: Arc<Cluster>) {
    let (sessions, cluster) = (&fleet.sessions, &*cluster);

    // Renewal has a loop of its own, so that nothing slow can cost a lease.
    let renewing = async {
        let mut steady_since = None;
        loop {
            // After an outage every lease has run out. Their holders get the time to renew them
            // first.
            let steady = steady_since.is_none_or(|since: Instant| since.elapsed() > LEASE);
            let round = async || {
                // A replica that wakes from a freeze first finds out what it still holds.
                follow_leases(sessions, cluster).await?;
                if steady && cluster.ledger.adopt_orphans().await? {
                    follow_leases(sessions, cluster).await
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
    let following = async {
        loop {
            if let Err(failure) = catch_up(&fleet, cluster).await {
                tracing::debug!(%failure, "this replica could not catch up");
            }
            tokio::time::sleep(ROUND).await;
        }
    };
    // If only this replica is cut off from the database, its hosts must be free to find another.
    let releasing = async {
        loop {
            tokio::time::sleep(ROUND).await;
            if !cluster.is_current() && !sessions.ledger.is_writable() {
                let why = "This replica cannot reach the database.";
                for link in sessions.roster.links() {
                    link.close(Failure::new(Reason::BrokerUnavailable, why));
                }
            }
        }
    };
    let sharing_rates = async {
        let mut last = Instant::now();
        loop {
            tokio::time::sleep(ROUND).await;
            let elapsed = std::mem::replace(&mut last, Instant::now()).elapsed();
            let costs = sessions.rates.take_untold();
            if let Ok(debts) = cluster.ledger.share_calls(costs, elapsed).await {
                sessions.rates.learn(debts, Instant::now());
            }
        }
    };
    futures_util::future::join4(renewing, following, releasing, sharing_rates).await;
}

async fn catch_up(fleet: &Fleet, cluster: &Cluster) -> Result<(), Failure> {
    let sessions = &fleet.sessions;
    cluster.announce(&sessions.roster).await?;
    cluster.survey().await?;

    if *fleet.access.admission() != Admission::new(sessions.ledger.restrictions().await?) {
        fleet::refresh(fleet).await?;
    }
    follow_policy(sessions, cluster).await?;
    // Watchers read the ledger again, and send only what is new. NOTIFY would serialise every
    // commit.
    sessions.inboxes.wake_all();
    sessions.ledger.followers.wake_all();
    Ok(())
}
