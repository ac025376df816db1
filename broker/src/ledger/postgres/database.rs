//! The pool of connections, and what a caller is told when the database fails.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use countersign_proto::{Failure, Reason};
use deadpool_postgres::{Client, Pool};
use tokio::time::timeout;
use tokio_postgres::error::SqlState;

use super::sql::{self, Values};
use super::{Fault, causes};

/// How long an operation waits for a connection, and then for the database.
pub const TIMEOUT: Duration = Duration::from_secs(8);

pub struct Database {
    pub name: String,
    pub pool: Pool,
    /// What each transaction starts with.
    pub preamble: String,
    pub reachable: AtomicBool,
}

impl Database {
    pub async fn rows(
        &self,
        sql: &str,
        values: Values<'_>,
    ) -> Result<Vec<tokio_postgres::Row>, Failure> {
        let client = self.client().await?;
        let work = sql::alone(&client, &self.preamble, sql, values);
        let result = timeout(TIMEOUT, work).await;
        self.outcome(client, result)
    }

    pub async fn client(&self) -> Result<Client, Failure> {
        let client: Result<Client, Fault> =
            async { Ok(timeout(TIMEOUT, self.pool.get()).await??) }.await;
        client.map_err(|fault| self.failure(&fault))
    }

    pub fn outcome<T>(
        &self,
        client: Client,
        result: Result<Result<T, Fault>, tokio::time::error::Elapsed>,
    ) -> Result<T, Failure> {
        let result = result.unwrap_or_else(|elapsed| {
            // The connection is still busy with what was given up.
            drop(Client::take(client));
            Err(elapsed.into())
        });
        result
            .inspect(|_| self.reachable.store(true, Ordering::Relaxed))
            .map_err(|fault| self.failure(&fault))
    }

    fn failure(&self, fault: &Fault) -> Failure {
        let code = sql::code_of(fault);
        if code == Some(&SqlState::CHARACTER_NOT_IN_REPERTOIRE) {
            return Failure::invalid("A name or token holds a NUL character. Remove it.");
        }

        let name = &self.name;
        let why = match code {
            Some(&SqlState::DIVISION_BY_ZERO | &SqlState::UNDEFINED_TABLE) => {
                "its tables have been emptied or dropped. An operator must stop the replicas, \
                 load a dump and run `countersign ledger restored`"
                    .to_owned()
            }
            _ => causes(&**fault),
        };
        if self.reachable.swap(false, Ordering::Relaxed) {
            tracing::error!(ledger = name, why, "the database failed");
        }

        let reason = match code {
            Some(&SqlState::DISK_FULL) => Reason::StoreFull,
            _ => Reason::BrokerUnavailable,
        };
        let advice = "Repeat the call unchanged, shortly.";
        let message = format!("The ledger {name} is unavailable: {why}. {advice}");
        Failure::new(reason, message)
    }

    pub fn decoded<T>(&self, decode: impl FnOnce() -> Result<T, Fault>) -> Result<T, Failure> {
        let name = &self.name;
        let damaged = |fault| format!("The ledger {name} holds a damaged record: {fault}.");
        decode().map_err(|fault| Failure::internal(damaged(fault)))
    }
}
