//! Makes and upgrades the schema `countersign`, and ties it to the replicas' state folder.

use std::path::Path;

use countersign_proto::Failure;
use tokio_postgres::Transaction;

use super::sql::{SETTINGS, execute, exists, rows};
use super::{Fault, causes};
use crate::ledger::FORMAT;
use crate::state_folder;

/// Each is a released format: add one, and never change one.
const MIGRATIONS: [&str; FORMAT as usize] = [include_str!("migrations/1.sql")];
/// What an older broker can run beside, each with the table that shows it to be there.
const ADDITIONS: [(&str, &str); 2] = [
    ("delegations", include_str!("migrations/delegations.sql")),
    ("call_rates", include_str!("migrations/quotas.sql")),
];
const FORMAT_1_TABLES: [&str; 14] = [
    "migrations",
    "sessions",
    "invocations",
    "profile_leases",
    "artifacts",
    "audit",
    "audit_chains",
    "identities",
    "tenants",
    "tokens",
    "links",
    "policy",
    "state_folder",
    "passes",
];

/// Brings the schema up to date in a transaction that has just begun. Replicas that start together
/// take turns.
pub async fn migrate(transaction: &Transaction<'_>) -> Result<(), Fault> {
    // The role's own search path is read before the settings replace it.
    let sql = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED";
    transaction.batch_execute(sql).await?;
    let search_path = names(transaction, "SELECT unnest(current_schemas(false))::text").await?;

    // The longer timeout leaves room for writing to the state folder meanwhile.
    let sql = format!(
        "{SETTINGS}
         SET LOCAL idle_in_transaction_session_timeout = '30s';
         SET LOCAL client_min_messages = warning;
         SELECT pg_advisory_xact_lock(hashtext('countersign'))"
    );
    transaction.batch_execute(&sql).await?;

    create_schema(transaction).await?;
    gather_tables(transaction, &search_path).await?;
    upgrade(transaction).await
}

/// Ties a new ledger to `folder`. Refuses one that is another folder's, or has lost what it held.
pub async fn claim(transaction: &Transaction<'_>, folder: &Path) -> Result<(), Fault> {
    let had_ledger = state_folder::has_had_ledger(folder);
    if had_ledger && is_blank(transaction).await? {
        return Err(lost(folder).into());
    }

    let marks = names(transaction, "SELECT mark FROM state_folder").await?;
    let Some(stored) = marks.first() else {
        let mark = state_folder::mark(folder)?;
        let sql = "INSERT INTO state_folder VALUES (true, $1)";
        return execute(transaction, sql, &[&mark]).await.map(drop);
    };

    if !had_ledger || *stored != state_folder::mark(folder)? {
        return Err(Failure::invalid(format!(
            "The ledger belongs with another state folder than {}. All replicas must share one: \
             it holds their CA, their digest key and the artifacts.",
            folder.display()
        ))
        .into());
    }
    Ok(())
}

/// Whether no broker has used these tables, and no ledger was moved into them.
pub async fn is_blank(transaction: &Transaction<'_>) -> Result<bool, Fault> {
    let sql = "SELECT FROM state_folder UNION ALL SELECT FROM audit_chains LIMIT 1";
    Ok(!exists(transaction, sql, &[]).await?)
}

pub fn lost(folder: &Path) -> Failure {
    Failure::invalid(format!(
        "The database holds no ledger, yet {folder} has had one. A new one would let in everyone \
         who was revoked. Check `ledger` under [broker], or load a dump and run `countersign \
         ledger restored`. Without a dump, move {folder} away and pair everyone again.",
        folder = folder.display()
    ))
}

async fn create_schema(transaction: &Transaction<'_>) -> Result<(), Fault> {
    // IF NOT EXISTS needs the right to make schemas even where there is nothing to make.
    let sql = "SELECT FROM pg_namespace WHERE nspname = 'countersign'";
    if !exists(transaction, sql, &[]).await? {
        let made = transaction.batch_execute("CREATE SCHEMA countersign").await;
        return made.map_err(|error| {
            let remedy = "Have its owner run `CREATE SCHEMA countersign AUTHORIZATION ROLE`";
            format!("{}. {remedy}", causes(&error)).into()
        });
    }

    // The search path silently passes over a schema that the role may not use.
    let sql = "SELECT WHERE has_schema_privilege('countersign', 'USAGE')";
    if !exists(transaction, sql, &[]).await? {
        let why = "this role may not use the schema. Have its owner run `ALTER SCHEMA countersign \
                   OWNER TO ROLE`";
        return Err(why.into());
    }
    Ok(())
}

/// Behind a pooler that dropped its connection options, version 0.1.0 made its tables wherever the
/// search path led, usually in `public`. This moves them to where a backup looks for them.
async fn gather_tables(transaction: &Transaction<'_>, search_path: &[String]) -> Result<(), Fault> {
    let sql = "SELECT quote_ident(schemaname) FROM pg_tables
               WHERE tablename::text = ANY($1)
                 AND (schemaname::text = ANY($2) OR schemaname = 'countersign')
               GROUP BY schemaname HAVING count(*) = cardinality($1) ORDER BY 1";
    let found = rows(transaction, sql, &[&&FORMAT_1_TABLES[..], &search_path]).await?;
    let holders = found.iter().map(|row| row.try_get(0));
    let holders: Vec<&str> = holders.collect::<Result<_, _>>()?;

    match holders[..] {
        [] | ["countersign"] => Ok(()),
        [schema] => {
            tracing::info!(
                from = schema,
                "found the ledger outside the schema countersign"
            );
            let moves = FORMAT_1_TABLES
                .map(|table| format!("ALTER TABLE {schema}.{table} SET SCHEMA countersign;"));
            Ok(transaction.batch_execute(&moves.concat()).await?)
        }
        _ => Err(format!(
            "the schemas {} each hold a ledger. Drop the tables of the one that is not in use",
            holders.join(" and ")
        )
        .into()),
    }
}

async fn upgrade(transaction: &Transaction<'_>) -> Result<(), Fault> {
    let sql = "CREATE TABLE IF NOT EXISTS migrations (version integer PRIMARY KEY)";
    transaction.batch_execute(sql).await?;

    let sql = "SELECT coalesce(max(version), 0) FROM migrations";
    let found: i32 = transaction.query_typed_one(sql, &[]).await?.try_get(0)?;
    let known = MIGRATIONS.len();
    if found as usize > known {
        return Err(format!(
            "it has format {found}, and this Countersign reads format {known}. Upgrade Countersign"
        )
        .into());
    }

    let sql = "SELECT WHERE to_regclass('countersign.sessions') IS NOT NULL";
    if found == 0 && exists(transaction, sql, &[]).await? {
        let why = "its tables have been emptied. Drop the schema countersign, load a dump and run \
                   `countersign ledger restored`";
        return Err(why.into());
    }

    for (version, sql) in (1_i32..).zip(MIGRATIONS).skip(found as usize) {
        transaction.batch_execute(sql).await?;
        let sql = "INSERT INTO migrations VALUES ($1)";
        execute(transaction, sql, &[&version]).await?;
    }

    for (table, addition) in ADDITIONS {
        let sql = "SELECT WHERE to_regclass('countersign.' || $1) IS NULL";
        if exists(transaction, sql, &[&table]).await? {
            transaction.batch_execute(addition).await?;
        }
    }
    Ok(())
}

async fn names(transaction: &Transaction<'_>, sql: &str) -> Result<Vec<String>, Fault> {
    let found = rows(transaction, sql, &[]).await?;
    found.iter().map(|row| Ok(row.try_get(0)?)).collect()
}
