//! Transactions and statements that leave nothing behind on their connection.
//!
//! A pooler may give each transaction another connection, and pass this one to a stranger. So the
//! settings are local to the transaction, and no statement is prepared under a name.

use deadpool_postgres::Client;
use futures_util::future::{join3, try_join};
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Row, Transaction};

use super::Fault;
use crate::ledger::format::Record;

/// A replica that freezes within a transaction holds all others up for no longer than the timeout.
/// An acceptance that a crash can take back could be accepted, and run, a second time.
pub const SETTINGS: &str = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    SET LOCAL search_path = countersign;
    SET LOCAL idle_in_transaction_session_timeout = '3s';
    SELECT set_config('synchronous_commit', 'on', true)
        WHERE current_setting('synchronous_commit') IN ('off', 'local');";

/// Fails the transaction if the tables have been emptied, which would else read as "nobody is
/// revoked". Plain SQL has no cheaper way to raise an error than to divide by zero.
pub const NOT_EMPTIED: &str = "SELECT 1 / count(*) FROM state_folder;";

pub type Values<'a> = &'a [&'a dyn Value];

/// A parameter that knows its SQL type, which spares asking the server.
pub trait Value: ToSql + Sync {
    fn sql_type(&self) -> Type;
}

impl<T: ToSql + Sync> Value for T {
    fn sql_type(&self) -> Type {
        let used = [
            Type::TEXT,
            Type::BYTEA,
            Type::INT8,
            Type::INT4,
            Type::INT2,
            Type::BOOL,
            Type::FLOAT8,
            Type::TEXT_ARRAY,
            Type::BYTEA_ARRAY,
            Type::INT2_ARRAY,
            Type::INT8_ARRAY,
            Type::FLOAT8_ARRAY,
        ];
        // The driver refuses a value whose type is not among these.
        used.into_iter().find(T::accepts).unwrap_or(Type::VOID)
    }
}

/// Runs one statement as a transaction of its own, in one round trip.
pub async fn alone(
    client: &Client,
    preamble: &str,
    sql: &str,
    values: Values<'_>,
) -> Result<Vec<Row>, Fault> {
    let (begin, values) = (format!("BEGIN; {preamble}"), typed(values));

    // The driver sends each request when it is first polled, so these go out together and in order.
    // After an error, COMMIT rolls back.
    let (begun, rows, committed) = join3(
        client.batch_execute(&begin),
        client.query_typed(sql, &values),
        client.batch_execute("COMMIT"),
    )
    .await;

    begun?;
    let rows = rows?;
    committed?;
    Ok(rows)
}

/// Does `work` in a transaction that has just begun. The preamble goes out with its first statement.
pub async fn after_preamble<T>(
    transaction: &Transaction<'_>,
    preamble: &str,
    work: impl Future<Output = Result<T, Fault>>,
) -> Result<T, Fault> {
    let settings = async { Ok(transaction.batch_execute(preamble).await?) };
    let ((), result) = try_join(settings, work).await?;
    Ok(result)
}

/// How many rows the statement found or changed.
pub async fn execute(
    transaction: &Transaction<'_>,
    sql: &str,
    values: Values<'_>,
) -> Result<u64, Fault> {
    Ok(transaction.execute_typed(sql, &typed(values)).await?)
}

/// Whether the statement found or changed any row.
pub async fn exists(
    transaction: &Transaction<'_>,
    sql: &str,
    values: Values<'_>,
) -> Result<bool, Fault> {
    Ok(execute(transaction, sql, values).await? > 0)
}

pub async fn rows(
    transaction: &Transaction<'_>,
    sql: &str,
    values: Values<'_>,
) -> Result<Vec<Row>, Fault> {
    Ok(transaction.query_typed(sql, &typed(values)).await?)
}

/// The records in the first column of the result.
pub async fn query<M: Record>(
    transaction: &Transaction<'_>,
    sql: &str,
    values: Values<'_>,
) -> Result<Vec<M>, Fault> {
    decode(&rows(transaction, sql, values).await?)
}

pub fn decode<M: Record>(rows: &[Row]) -> Result<Vec<M>, Fault> {
    rows.iter()
        .map(|row| Ok(M::from_stored(row.try_get::<_, &[u8]>(0)?)?))
        .collect()
}

pub fn code_of(fault: &Fault) -> Option<&SqlState> {
    fault.downcast_ref::<tokio_postgres::Error>()?.code()
}

fn typed<'a>(values: Values<'a>) -> Vec<(&'a (dyn ToSql + Sync), Type)> {
    let pairs = values.iter().map(|value| (*value as _, value.sql_type()));
    pairs.collect()
}
