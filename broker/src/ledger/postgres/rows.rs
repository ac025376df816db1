//! Each kind of record as a row, and the statements that store rows whose revisions are the
//! next.

use countersign_proto::v1::AuditEntry;
use futures_util::future::try_join_all;
use prost_types::Timestamp;
use tokio_postgres::Transaction;

use super::Fault;
use super::sql::{Value, execute};
use crate::ledger::format::Record;
use crate::ledger::{
    ArtifactRecord, DelegationRecord, IdentityRecord, InvocationRecord, SessionRecord,
    TenantRecord, TokenRecord, stamp_millis,
};

/// Well below the number of parameters that a statement may have.
const ROWS_IN_STATEMENT: usize = 1000;

pub struct Row {
    table: &'static str,
    /// The primary key's come first.
    columns: Vec<(&'static str, Box<dyn Value + Send>)>,
    key_columns: usize,
    /// 0 for a record that never changes.
    revision: u64,
}

impl Row {
    pub fn new(table: &'static str) -> Self {
        Self {
            table,
            columns: Vec::new(),
            key_columns: 0,
            revision: 0,
        }
    }

    pub fn key(mut self, column: &'static str, value: impl Value + Send + 'static) -> Self {
        self.key_columns += 1;
        self.with(column, value)
    }

    pub fn record(self, record: &impl Record) -> Self {
        self.with("record", record.to_stored())
    }

    fn names(&self) -> impl Iterator<Item = &'static str> {
        self.columns.iter().map(|(name, _)| *name)
    }

    fn with(mut self, column: &'static str, value: impl Value + Send + 'static) -> Self {
        self.columns.push((column, Box::new(value)));
        self
    }

    fn revision(self, revision: u64) -> Self {
        Self { revision, ..self }.with("revision", revision as i64)
    }
}

/// Returns whether all were stored: each as a new row at revision 1, else over the revision before.
pub async fn advance(transaction: &Transaction<'_>, rows: &[Row]) -> Result<bool, Fault> {
    store(transaction, rows, |row| row.revision <= 1).await
}

/// Returns whether all were stored, which one is not if it clashes with a row that is there.
pub async fn insert(transaction: &Transaction<'_>, rows: &[Row]) -> Result<bool, Fault> {
    store(transaction, rows, |_| true).await
}

/// Neighbours of one kind share a statement.
async fn store(
    transaction: &Transaction<'_>,
    rows: &[Row],
    is_new: fn(&Row) -> bool,
) -> Result<bool, Fault> {
    let mut statements = Vec::new();
    for alike in rows.chunk_by(|a, b| a.table == b.table && is_new(a) == is_new(b)) {
        for rows in alike.chunks(ROWS_IN_STATEMENT) {
            statements.push(run(transaction, rows, rows.iter().all(is_new)));
        }
    }
    Ok(!try_join_all(statements).await?.contains(&false))
}

async fn run(transaction: &Transaction<'_>, rows: &[Row], are_new: bool) -> Result<bool, Fault> {
    let Some(first) = rows.first() else {
        return Ok(true);
    };
    let (table, names): (_, Vec<&str>) = (first.table, first.names().collect());
    let columns = rows.iter().flat_map(|row| &row.columns);
    let values: Vec<&dyn Value> = columns.map(|(_, value)| value.as_ref() as _).collect();
    let places: Vec<String> = (1..=values.len()).map(|n| format!("${n}")).collect();
    let tuples: Vec<String> = places.chunks(names.len()).map(|it| it.join(", ")).collect();
    let (listed, tuples) = (names.join(", "), tuples.join("), ("));

    let sql = if are_new {
        format!("INSERT INTO {table} ({listed}) VALUES ({tuples}) ON CONFLICT DO NOTHING")
    } else {
        let (keys, others) = names.split_at(first.key_columns);
        let keys: Vec<String> = keys.iter().map(|it| format!("t.{it} = v.{it}")).collect();
        let others: Vec<String> = others.iter().map(|it| format!("{it} = v.{it}")).collect();
        let (keys, others) = (keys.join(" AND "), others.join(", "));
        format!(
            "UPDATE {table} t SET {others} FROM (VALUES ({tuples})) v ({listed}) \
             WHERE {keys} AND t.revision + 1 = v.revision"
        )
    };
    Ok(execute(transaction, &sql, &values).await? == rows.len() as u64)
}

impl From<&SessionRecord> for Row {
    fn from(record: &SessionRecord) -> Self {
        let session = &record.session;
        let request_key = Some(record.request_key.clone()).filter(|key| !key.is_empty());
        let ended = record.has_ended().then(|| millis(session.end_time));
        Self::new("sessions")
            .key("id", session.session_id.clone())
            .with("tenant", session.tenant.clone())
            .with("host", session.host.clone())
            .with("agent", session.agent.clone())
            .with("request_key", request_key)
            .with("ended_ms", ended)
            .with("asks_for_help", record.needs_help())
            .record(record)
            .revision(session.revision)
    }
}

impl From<&InvocationRecord> for Row {
    fn from(record: &InvocationRecord) -> Self {
        let prepared = record.prepared();
        Self::new("invocations")
            .key("id", record.id().to_owned())
            .with("tenant", prepared.tenant.clone())
            .with("session_id", prepared.session_id.clone())
            .with("request_id", prepared.request_id.clone().into_bytes())
            .with("unsettled", record.unsettled_mark().map(i16::from))
            .record(record)
            .revision(record.invocation.revision)
    }
}

impl From<&ArtifactRecord> for Row {
    fn from(record: &ArtifactRecord) -> Self {
        let row = Self::new("artifacts").key("id", record.artifact.artifact_id.clone());
        row.with("expires_ms", millis(record.artifact.expire_time))
            .with("tenant", record.tenant.clone())
            .with("agent", record.agent.clone())
            .with("weight", record.weight() as i64)
            .record(record)
    }
}

impl From<&AuditEntry> for Row {
    fn from(entry: &AuditEntry) -> Self {
        Self::new("audit")
            .key("tenant", entry.tenant.clone())
            .key("sequence", entry.sequence as i64)
            .record(entry)
    }
}

impl From<&IdentityRecord> for Row {
    fn from(record: &IdentityRecord) -> Self {
        let expires = (!record.is_restricted()).then(|| millis(record.expire_time));
        Self::new("identities")
            .key("tenant", record.tenant.clone())
            .key("role", record.role.clone())
            .key("name", record.name.clone())
            .with("expires_ms", expires)
            .record(record)
            .revision(record.revision)
    }
}

impl From<&TenantRecord> for Row {
    fn from(record: &TenantRecord) -> Self {
        Self::new("tenants")
            .key("name", record.name.clone())
            .record(record)
            .revision(record.revision)
    }
}

impl From<&TokenRecord> for Row {
    fn from(record: &TokenRecord) -> Self {
        Self::new("tokens")
            .key("hash", record.hash.clone())
            .with("tenant", record.tenant.clone())
            .with("expires_ms", millis(record.expire_time))
            .record(record)
            .revision(record.revision)
    }
}

impl From<&DelegationRecord> for Row {
    fn from(record: &DelegationRecord) -> Self {
        Self::new("delegations")
            .key("tenant", record.tenant.clone())
            .key("key", record.key.clone())
            .with("expires_ms", record.expire_time.map(|it| millis(Some(it))))
            .record(record)
            .revision(record.revision)
    }
}

fn millis(time: Option<Timestamp>) -> i64 {
    stamp_millis(time) as i64
}
