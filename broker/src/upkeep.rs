//! Work that no caller asks for: retention, asking for late receipts, the ledger's size and the
//! health status.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use countersign_proto::Failure;
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;

use crate::artifacts::Artifacts;
use crate::sessions::{Sessions, collect_late_receipts};

pub async fn run(
    sessions: Arc<Sessions>,
    artifacts: Arc<Artifacts>,
    health: HealthReporter,
    services: &[&str],
) {
    let limits = &sessions.limits;
    let period = Duration::from_secs(60).min(limits.retention.min(limits.artifact));
    let sweeping = async {
        loop {
            tokio::time::sleep(period).await;
            if let Err(failure) = prune(&sessions, &artifacts).await {
                tracing::warn!(%failure, "retention could not prune");
                // The ledger may lack just the room that expired files take.
                artifacts.remove_expired(SystemTime::now());
            }
            // A commit that failed leaves its file behind, and other replicas store and prune files
            // too.
            let _ = take_stock(&sessions, &artifacts, false).await;
            let _ = declare_tenants(&sessions).await;
            let links = sessions.roster.links();
            let collect = |link| collect_late_receipts(&sessions, link);
            futures_util::future::join_all(links.iter().map(collect)).await;
        }
    };
    let reporting = async {
        let mut reported = None;
        loop {
            // Pruning may make room, and shows whether writes go through again while no caller
            // tries one.
            let writable =
                sessions.ledger.is_writable() || prune(&sessions, &artifacts).await.is_ok();
            if reported.replace(writable) != Some(writable) {
                let status = if writable {
                    ServingStatus::Serving
                } else {
                    ServingStatus::NotServing
                };
                for service in services {
                    health.set_service_status(service, status).await;
                }
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    };
    let measuring = sessions.ledger.cap.follow(sessions.ledger.store.as_ref());
    futures_util::future::join3(sweeping, reporting, measuring).await;
}

/// Brings the artifact store in line with the ledger.
pub async fn take_stock(
    sessions: &Sessions,
    artifacts: &Artifacts,
    starting: bool,
) -> Result<(), Failure> {
    // A file without a record may be one that is being stored, here or by another replica.
    let alone = starting && sessions.cluster.is_none();
    let grace = if alone {
        Duration::ZERO
    } else {
        Duration::from_hours(1) + sessions.limits.action
    };
    artifacts.take_stock(&sessions.ledger.artifacts().await?, grace)
}

async fn prune(sessions: &Sessions, artifacts: &Artifacts) -> Result<(), Failure> {
    loop {
        let now = SystemTime::now();
        let cutoff = now - sessions.limits.retention;
        let pruned = sessions.ledger.prune(cutoff, now).await?;
        for record in &pruned.artifacts {
            artifacts.remove(record);
        }
        if !pruned.more {
            return Ok(());
        }
    }
}

/// Starts the series of each tenant that the ledger knows, those begun on other replicas included.
pub async fn declare_tenants(sessions: &Sessions) -> Result<(), Failure> {
    for tenant in sessions.ledger.tenants().await? {
        sessions.ledger.metrics.declare_tenant(&tenant.name);
    }
    Ok(())
}
