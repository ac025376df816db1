//! Commits the sessions' changes in groups, which share one turn on the audit chain and one flush.
//!
//! If the database refuses any part of a group, the group is rolled back and each change is made
//! alone, so that each caller learns of its own refusal. A group whose commit was sent is never
//! made again.

use std::sync::{Arc, OnceLock};

use countersign_proto::Failure;
use tokio::time::timeout;

use super::batches::Batches;
use super::database::{Database, TIMEOUT};
use super::sql::{after_preamble, code_of};
use super::write;
use crate::Limits;
use crate::ledger::{Change, DelegationRecord};

/// Has a statement on many rows look each up by its key, and so lock them in the order given.
const ROW_BY_ROW: &str = "SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off;";

/// A row that something else has locked holds up the other sessions for no longer than this.
const IMPATIENT: &str = "SET LOCAL lock_timeout = '2s';";

pub struct Writer {
    target: Arc<Target>,
    /// A change comes back if it must be made alone.
    groups: Batches<Change, Option<Change>>,
}

struct Target {
    database: Arc<Database>,
    limits: OnceLock<Limits>,
}

impl Writer {
    pub fn start(database: &Arc<Database>) -> Self {
        let target = Arc::new(Target {
            database: Arc::clone(database),
            limits: OnceLock::new(),
        });
        let shared = Arc::clone(&target);
        let groups = Batches::start(move |changes| Arc::clone(&shared).commit_group(changes));
        Self { target, groups }
    }

    pub fn enforce(&self, limits: &Limits) {
        self.target.limits.get_or_init(|| limits.clone());
    }

    pub async fn commit(
        &self,
        mut change: Change,
        delegations: Vec<DelegationRecord>,
    ) -> Result<(), Failure> {
        // Replicas race for delegations, and a loser would cost its whole group the round.
        let is_step = change.session.is_some() || !change.invocations.is_empty();
        if is_step && delegations.is_empty() {
            match self.groups.call(change).await? {
                Some(returned) => change = returned,
                None => return Ok(()),
            }
        }
        self.target.commit(&[change], &delegations, false).await?
    }
}

impl Target {
    async fn commit_group(
        self: Arc<Self>,
        changes: Vec<Change>,
    ) -> Result<Vec<Option<Change>>, Failure> {
        let refused = self.commit(&changes, &[], true).await?.is_err();
        let back = changes.into_iter().map(|change| refused.then_some(change));
        Ok(back.collect())
    }

    /// The inner error is a refusal, after which nothing has changed.
    async fn commit(
        &self,
        changes: &[Change],
        delegations: &[DelegationRecord],
        is_group: bool,
    ) -> Result<Result<(), Failure>, Failure> {
        let database = &self.database;
        let mut client = database.client().await?;
        let work = async {
            let transaction = client.transaction().await?;
            let applying = write::apply(&transaction, changes, delegations, self.limits.get());
            let patience = if is_group { IMPATIENT } else { "" };
            let preamble = [&database.preamble, ROW_BY_ROW, patience].concat();
            let applied = match after_preamble(&transaction, &preamble, applying).await {
                // One change may be to blame, as by a NUL character or a locked row.
                Err(fault) if is_group && code_of(&fault).is_some() => {
                    return Ok(Err(Failure::internal(fault.to_string())));
                }
                applied => applied?,
            };

            if applied.is_ok() {
                transaction.commit().await?
            } else {
                transaction.rollback().await?
            }
            Ok(applied)
        };
        let result = timeout(TIMEOUT, work).await;
        database.outcome(client, result)
    }
}
