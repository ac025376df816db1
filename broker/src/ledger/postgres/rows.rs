//! Each kind of record as a row, and the one statement that stores a row if its revision is the
//! next.

use countersign_proto::v1::AuditEntry;
use prost_types::Timestamp;
use tokio_postgres::Transaction;

use super::Fault;
use super::sql::{Value, execute};
use crate::ledger::format::Record;
use crate::ledger::{
    ArtifactRecord, DelegationRecord, IdentityRecord, InvocationRecord, SessionRecord,
    TenantRecord, TokenRecord, stamp_millis,
};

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

    /// Returns whether it was stored: as a new row at revision 1, else over the revision before.
    pub async fn advance(&self, transaction: &Transaction<'_>) -> Result<bool, Fault> {
        if self.revision <= 1 {
            return self.insert(transaction).await;
        }

        let term = |(column, n)| format!("{column} = ${n}");
        let terms: Vec<String> = self.names().zip(1..).map(term).collect();
        let (keys, values) = terms.split_at(self.key_columns);
        let (keys, values) = (keys.join(" AND "), values.join(", "));
        let (table, last) = (self.table, terms.len());
        let sql = format!("UPDATE {table} SET {values} WHERE {keys} AND revision + 1 = ${last}");
        self.run(transaction, &sql).await
    }

    /// Returns whether it was stored, which it is not if it clashes with a row that is there.
    pub async fn insert(&self, transaction: &Transaction<'_>) -> Result<bool, Fault> {
        let names: Vec<&str> = self.names().collect();
        let places: Vec<String> = (1..=names.len()).map(|n| format!("${n}")).collect();
        let (table, names, places) = (self.table, names.join(", "), places.join(", "));
        let sql = format!("INSERT INTO {table} ({names}) VALUES ({places}) ON CONFLICT DO NOTHING");
        self.run(transaction, &sql).await
    }

    fn names(&self) -> impl Iterator<Item = &'static str> {
        self.columns.iter().map(|(name, _)| *name)
    }

    fn with(mut self, column: &'static str, value: impl Value + Send + 'static) -> Self {
        self.columns.push((column, Box::new(value)));
        self
    }

    /// Must be the last column.
    fn revision(self, revision: u64) -> Self {
        Self { revision, ..self }.with("revision", revision as i64)
    }

    async fn run(&self, transaction: &Transaction<'_>, sql: &str) -> Result<bool, Fault> {
        let values = self.columns.iter().map(|(_, value)| value.as_ref() as _);
        let values: Vec<&dyn Value> = values.collect();
        Ok(execute(transaction, sql, &values).await? == 1)
    }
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
