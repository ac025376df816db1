//! The ledger as a running broker uses it: each commit is also counted, and announced to the
//! webhooks and to those who follow the audit log.

use std::ops::Deref;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use countersign_proto::Failure;
use countersign_proto::identity::Principal;

use crate::audit;
use crate::ledger::{Change, DelegationRecord, Ledger};
use crate::ledger_cap::LedgerCap;
use crate::metrics::{Metrics, Tally};
use crate::watchers::Watchers;
use crate::webhooks::Webhooks;

/// Everything but a commit goes straight to the store.
pub struct ObservedLedger {
    pub store: Arc<dyn Ledger>,
    pub metrics: Arc<Metrics>,
    pub webhooks: Webhooks,
    pub cap: LedgerCap,
    /// Woken when their tenant's audit log has grown.
    pub followers: Watchers,
}

impl ObservedLedger {
    pub async fn commit(&self, change: Change) -> Result<(), Failure> {
        self.commit_with(change, Vec::new()).await
    }

    pub async fn commit_with(
        &self,
        change: Change,
        delegations: Vec<DelegationRecord>,
    ) -> Result<(), Failure> {
        let (notices, tally) = (self.webhooks.notices(&change), Tally::of(&change));

        let started = Instant::now();
        let committed = self.store.commit_with(change, delegations).await;
        self.metrics
            .committed(&tally, started.elapsed(), committed.is_ok());
        committed?;

        self.webhooks.announce(&notices);
        for (tenant, _) in &tally.events {
            self.followers.wake(tenant);
        }
        Ok(())
    }

    /// Audits something that concerns no one session.
    pub async fn record(
        &self,
        by: &Principal,
        event: &str,
        details: &[(&str, &str)],
    ) -> Result<(), Failure> {
        let mut entry = audit::entry(&by.tenant, event, &by.to_string(), SystemTime::now());
        for &(key, value) in details {
            entry.details.insert(key.to_owned(), value.to_owned());
        }
        self.commit(Change::audited([entry])).await
    }
}

impl Deref for ObservedLedger {
    type Target = dyn Ledger;

    fn deref(&self) -> &Self::Target {
        self.store.as_ref()
    }
}
