//! Learns the outcome of actions that became unknown while their host was away.

use std::sync::Arc;
use std::time::SystemTime;

use countersign_proto::Failure;
use countersign_proto::v1::{call, reply};
use futures_util::StreamExt;

use super::Sessions;
use crate::hosts::Link;
use crate::ledger::{InvocationRecord, Unsettled};
use crate::machine::{attach_late_receipt, resolve_call};

/// Asks a host about its invocations that became unknown while it could not be asked.
pub async fn collect_late_receipts(sessions: &Sessions, link: &Arc<Link>) {
    let ledger = &sessions.ledger;
    let records = ledger.unsettled(&link.tenant, Unsettled::AwaitingReceipt);
    let records = records.await.unwrap_or_default();
    let collect = |record| async move {
        if let Err(failure) = collect_late_receipt(sessions, link, record).await {
            tracing::debug!(%failure, host = link.name, "a late receipt is still missing");
        }
    };
    futures_util::stream::iter(records)
        .for_each_concurrent(16, collect)
        .await;
}

async fn collect_late_receipt(
    sessions: &Sessions,
    link: &Arc<Link>,
    record: InvocationRecord,
) -> Result<(), Failure> {
    let session = sessions
        .ledger
        .session(&record.prepared().session_id)
        .await?;
    let Some(session) =
        session.filter(|s| s.session.host == link.name && s.journal_id == link.journal_id)
    else {
        return Ok(());
    };

    let call = call::Kind::Resolve(resolve_call(&record));
    let reply = link
        .ask(&session.session, sessions.limits.action, call)
        .await?;
    let Some(reply::Result::Receipt(receipt)) = reply else {
        return Ok(());
    };

    let mut change = attach_late_receipt(record, receipt, SystemTime::now());
    change.tenure = sessions.tenure(&link.tenant, &link.name);
    sessions.ledger.commit(change).await
}
