//! Copies a whole redb ledger into an empty database, in one transaction.

use std::collections::BTreeMap;

use countersign_proto::Failure;
use tokio::sync::mpsc;

use super::rows::{self, Row};
use super::sql::{execute, exists};
use super::{Fault, PostgresLedger, causes};
use crate::ledger::Exported;

impl PostgresLedger {
    /// Stores `records` once the source has sent [`Exported::End`], and returns how many of each
    /// kind there were. `mark` is that of the state folder which they come from.
    pub(crate) async fn import(
        &self,
        records: mpsc::Receiver<Exported>,
        mark: &str,
    ) -> Result<BTreeMap<&'static str, u64>, Failure> {
        self.copy(records, mark).await.map_err(|fault| {
            let (name, why) = (&self.database.name, causes(&*fault));
            let message = format!("Cannot move the ledger to {name}: {why}. Nothing was changed.");
            Failure::invalid(message)
        })
    }

    async fn copy(
        &self,
        mut records: mpsc::Receiver<Exported>,
        mark: &str,
    ) -> Result<BTreeMap<&'static str, u64>, Fault> {
        let mut client = self.database.pool.get().await?;
        let transaction = client.transaction().await?;
        transaction.batch_execute(&self.database.preamble).await?;
        let sql = "SET LOCAL idle_in_transaction_session_timeout = 0; LOCK sessions, audit_chains, links IN EXCLUSIVE MODE";
        transaction.batch_execute(sql).await?;
        let sql = "SELECT FROM sessions UNION ALL SELECT FROM audit_chains UNION ALL SELECT FROM links LIMIT 1";
        if exists(&transaction, sql, &[]).await? {
            return Err("it already holds a ledger".into());
        }
        let sql = "INSERT INTO state_folder VALUES (true, $1) ON CONFLICT (one)
                   DO UPDATE SET mark = $1 WHERE state_folder.mark = $1";
        if execute(&transaction, sql, &[&mark]).await? == 0 {
            return Err("it already holds a ledger, of another state folder".into());
        }

        let (mut counts, mut batch) = (BTreeMap::new(), Vec::new());
        while records.recv_many(&mut batch, 500).await > 0 {
            let complete = matches!(batch.last(), Some(Exported::End));
            let (kinds, rows): (Vec<&str>, Vec<Row>) = batch.drain(..).filter_map(row).unzip();
            if !rows::insert(&transaction, &rows).await? {
                return Err("it already holds some of these records".into());
            }
            for kind in kinds {
                *counts.entry(kind).or_default() += 1;
            }
            if complete {
                transaction.commit().await?;
                return Ok(counts);
            }
        }
        Err("the redb ledger could not be read to its end".into())
    }
}

fn row(record: Exported) -> Option<(&'static str, Row)> {
    Some(match record {
        Exported::Session(record) => ("sessions", record.as_ref().into()),
        Exported::Invocation(record) => ("invocations", record.as_ref().into()),
        Exported::Artifact(record) => ("artifacts", record.as_ref().into()),
        Exported::Audit(entry) => ("audit_entries", entry.as_ref().into()),
        Exported::Identity(record) => ("identities", (&record).into()),
        Exported::Tenant(record) => ("tenants", (&record).into()),
        Exported::Token(record) => ("tokens", (&record).into()),
        Exported::Delegation(record) => ("delegations", record.as_ref().into()),
        Exported::Chain(tenant, chain) => {
            let row = Row::new("audit_chains").key("tenant", tenant);
            ("audit_chains", row.record(&chain))
        }
        Exported::Lease(tenant, profile, lease) => {
            let row = Row::new("profile_leases").key("tenant", tenant);
            ("profile_leases", row.key("profile", profile).record(&lease))
        }
        Exported::End => return None,
    })
}
