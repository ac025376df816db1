//! Work that no caller asks for: retention, late receipts, and the health status.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use countersign_proto::Failure;
use countersign_proto::v1::{call, reply};
use futures_util::StreamExt;
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;

use crate::hosts::Link;
use crate::ledger::{Change, InvocationRecord, Unsettled};
use crate::machine::{attach_late_receipt, resolve_call};
use crate::state::State;

pub async fn run(state: Arc<State>, health: HealthReporter, services: Vec<&'static str>) {
    let period = state
        .limits
        .retention
        .min(state.limits.artifact)
        .min(Duration::from_secs(60));
    let sweeping = async {
        loop {
            tokio::time::sleep(period).await;
            if let Err(failure) = prune(&state).await {
                tracing::warn!(%failure, "retention could not prune");
                // The ledger may lack just the room that expired files take.
                state.artifacts.remove_expired(SystemTime::now());
            }
            // A commit that failed leaves its file behind, and other replicas store and prune files
            // too.
            let _ = take_stock(&state, false).await;
            let _ = crate::metrics::declare_tenants(&state).await;
            let links = state.hosts.links();
            futures_util::future::join_all(
                links.iter().map(|link| collect_late_receipts(&state, link)),
            )
            .await;
        }
    };
    let reporting = async {
        let mut reported = None;
        loop {
            // Pruning may make room, and shows whether writes go through again while no caller
            // tries one.
            let writable = state.ledger.is_writable() || prune(&state).await.is_ok();
            if reported.replace(writable) != Some(writable) {
                let status = if writable {
                    ServingStatus::Serving
                } else {
                    ServingStatus::NotServing
                };
                for service in &services {
                    health.set_service_status(service, status).await;
                }
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    };
    state
        .stopping
        .run_until_cancelled(futures_util::future::join(sweeping, reporting))
        .await;
}

/// Brings the artifact store in line with the ledger.
pub async fn take_stock(state: &State, starting: bool) -> Result<(), Failure> {
    // A file without a record may be one that is being stored, here or by another replica.
    let alone = starting && state.cluster.is_none();
    let grace = if alone {
        Duration::ZERO
    } else {
        Duration::from_hours(1) + state.limits.action
    };
    state
        .artifacts
        .take_stock(&state.ledger.artifacts().await?, grace)
}

/// Asks a host about its invocations that became unknown while it could not be asked.
pub async fn collect_late_receipts(state: &State, link: &Arc<Link>) {
    let records = state
        .ledger
        .unsettled(&link.tenant, Unsettled::AwaitingReceipt)
        .await
        .unwrap_or_default();
    let collect = |record| async move {
        if let Err(failure) = collect_late_receipt(state, link, record).await {
            tracing::debug!(%failure, host = link.name, "a late receipt is still missing");
        }
    };
    futures_util::stream::iter(records)
        .for_each_concurrent(16, collect)
        .await;
}

async fn collect_late_receipt(
    state: &State,
    link: &Arc<Link>,
    record: InvocationRecord,
) -> Result<(), Failure> {
    let session = state.ledger.session(&record.prepared().session_id).await?;
    let Some(session) =
        session.filter(|s| s.session.host == link.name && s.journal_id == link.journal_id)
    else {
        return Ok(());
    };
    match link
        .ask(
            &session.session,
            state.limits.action,
            call::Kind::Resolve(resolve_call(&record)),
        )
        .await?
    {
        Some(reply::Result::Receipt(receipt)) => {
            let tenure = state
                .cluster
                .as_ref()
                .map(|cluster| cluster.tenure(&link.tenant, &link.name));
            state
                .commit(Change {
                    tenure,
                    ..attach_late_receipt(record, receipt, SystemTime::now())
                })
                .await
        }
        _ => Ok(()),
    }
}

async fn prune(state: &State) -> Result<(), Failure> {
    loop {
        let now = SystemTime::now();
        let pruned = state
            .ledger
            .prune(now - state.limits.retention, now)
            .await?;
        pruned
            .artifacts
            .iter()
            .for_each(|record| state.artifacts.remove(record));
        if !pruned.more {
            return Ok(());
        }
    }
}
