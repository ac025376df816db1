//! The ledger in PostgreSQL, which several replicas of the broker share.

mod batches;
mod commit;
mod connect;
mod database;
mod import;
mod prune;
mod quotas;
mod replicas;
mod requests;
mod rows;
mod schema;
mod sql;
mod write;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::SystemTime;

use async_trait::async_trait;
use countersign_proto::ids::random_token;
use countersign_proto::v1::AuditEntry;
use countersign_proto::{Failure, Reason};
use deadpool_postgres::Pool;
use parking_lot::Mutex;
use tokio::time::timeout;

use self::commit::Writer;
pub use self::connect::DatabaseUrl;
use self::database::{Database, TIMEOUT};
pub(crate) use self::replicas::{Holder, LEASE, Presence, PresenceRecord};
use self::requests::Requests;
use self::sql::{Values, after_preamble, decode};
use super::{
    ArtifactRecord, AuditChain, Change, DelegationRecord, Fault, IdentityRecord, InvocationRecord,
    Lease, Ledger, Page, Pruned, Restrictions, SessionRecord, TenantRecord, TokenRecord, Unsettled,
};
use crate::Limits;
use crate::ledger::format::Record;

/// What a connection is for, which says what the database must already hold.
#[derive(Clone, Copy)]
pub(crate) enum Purpose<'a> {
    /// Nothing.
    Any,
    /// To be the ledger of the replicas with this state folder.
    Serve(&'a Path),
    /// To find out whether `Serve` would work. It changes nothing.
    Check(&'a Path),
    /// To look after a ledger that was loaded from a dump.
    Restored,
}

pub struct PostgresLedger {
    database: Arc<Database>,
    writer: Writer,
    requests: Requests,
    /// Names this process in the leases that it holds. A restarted replica is another.
    replica: String,
    /// Where the other replicas reach this one.
    address: Mutex<String>,
}

impl PostgresLedger {
    /// Connects, and brings the schema up to date.
    pub async fn connect(url: &DatabaseUrl) -> Result<Self, Failure> {
        Self::connect_for(url, Purpose::Any).await
    }

    /// A refusal leaves the database as it was, so that a dump can still be loaded into it.
    pub(crate) async fn connect_for(
        url: &DatabaseUrl,
        purpose: Purpose<'_>,
    ) -> Result<Self, Failure> {
        let name = url.name();
        let connect = async || -> Result<Pool, Fault> {
            let pool = url.pool()?;
            let mut client = timeout(TIMEOUT, pool.get()).await??;
            let transaction = client.transaction().await?;
            schema::migrate(&transaction).await?;

            match purpose {
                Purpose::Serve(folder) | Purpose::Check(folder) => {
                    schema::claim(&transaction, folder).await?
                }
                Purpose::Restored if schema::is_blank(&transaction).await? => {
                    return Err("it holds no ledger. Load the dump into it first".into());
                }
                Purpose::Restored | Purpose::Any => {}
            }

            match purpose {
                Purpose::Check(_) => transaction.rollback().await?,
                _ => transaction.commit().await?,
            }
            Ok(pool)
        };
        let refusal = |fault: Fault| match fault.downcast::<Failure>() {
            Ok(refusal) => *refusal,
            Err(fault) => {
                let why = format!("Cannot open the ledger {name}: {}.", causes(&*fault));
                Failure::new(Reason::BrokerUnavailable, why)
            }
        };
        let pool = connect().await.map_err(refusal)?;

        let preamble = match purpose {
            Purpose::Serve(_) => [sql::SETTINGS, sql::NOT_EMPTIED].concat(),
            _ => sql::SETTINGS.to_owned(),
        };
        let database = Arc::new(Database {
            name,
            pool,
            preamble,
            reachable: true.into(),
        });
        Ok(Self {
            writer: Writer::start(&database),
            requests: Requests::start(&database),
            database,
            replica: random_token(),
            address: Mutex::default(),
        })
    }

    pub(crate) fn advertise(&self, address: String) {
        *self.address.lock() = address;
    }

    /// From now on a change is refused if it takes an agent beyond these, over all replicas.
    pub(crate) fn enforce(&self, limits: &Limits) {
        self.writer.enforce(limits);
    }

    pub(crate) async fn rows(
        &self,
        sql: &str,
        values: Values<'_>,
    ) -> Result<Vec<tokio_postgres::Row>, Failure> {
        self.database.rows(sql, values).await
    }

    /// The records in the first column of the result.
    pub(crate) async fn records<M: Record>(
        &self,
        sql: &str,
        values: Values<'_>,
    ) -> Result<Vec<M>, Failure> {
        let rows = self.rows(sql, values).await?;
        self.decoded(|| decode(&rows))
    }

    async fn record<M: Record>(&self, sql: &str, values: Values<'_>) -> Result<Option<M>, Failure> {
        Ok(self.records(sql, values).await?.pop())
    }

    fn decoded<T>(&self, decode: impl FnOnce() -> Result<T, Fault>) -> Result<T, Failure> {
        self.database.decoded(decode)
    }
}

#[async_trait]
impl Ledger for PostgresLedger {
    async fn commit(&self, change: Change) -> Result<(), Failure> {
        self.commit_with(change, Vec::new()).await
    }

    async fn commit_with(
        &self,
        change: Change,
        delegations: Vec<DelegationRecord>,
    ) -> Result<(), Failure> {
        self.writer.commit(change, delegations).await
    }

    async fn delegations(
        &self,
        tenant: &str,
        prefix: &str,
    ) -> Result<Vec<DelegationRecord>, Failure> {
        let sql = "SELECT record FROM delegations WHERE tenant = $1 AND key BETWEEN $2 AND $3 ORDER BY key";
        let end = format!("{prefix}{}", super::LAST);
        self.records(sql, &[&tenant, &prefix, &end]).await
    }

    async fn begin_link(&self, tenant: &str, host: &str) -> Result<u64, Failure> {
        self.take_lease(tenant, host).await
    }

    async fn session(&self, id: &str) -> Result<Option<SessionRecord>, Failure> {
        let sql = "SELECT record FROM sessions WHERE id = $1";
        self.record(sql, &[&id]).await
    }

    async fn session_by_request(
        &self,
        request_key: &str,
    ) -> Result<Option<SessionRecord>, Failure> {
        let sql = "SELECT record FROM sessions WHERE request_key = $1";
        self.record(sql, &[&request_key]).await
    }

    async fn sessions(
        &self,
        tenant: &str,
        include_ended: bool,
        page: Page,
    ) -> Result<Vec<SessionRecord>, Failure> {
        let live = if include_ended {
            ""
        } else {
            "AND ended_ms IS NULL"
        };
        let sql = format!(
            "SELECT record FROM sessions WHERE tenant = $1 AND id < $2 {live} ORDER BY id DESC LIMIT $3"
        );
        self.records(&sql, &[&tenant, &page.bound(), &(page.limit as i64)])
            .await
    }

    async fn unfinished_sessions(&self) -> Result<Vec<SessionRecord>, Failure> {
        let sql = "SELECT record FROM sessions WHERE id IN (SELECT id FROM sessions WHERE ended_ms IS NULL
                   UNION SELECT session_id FROM invocations WHERE unsettled < 2) ORDER BY id";
        self.records(sql, &[]).await
    }

    async fn lease(&self, tenant: &str, profile: &str) -> Result<Option<Lease>, Failure> {
        let sql = "SELECT record FROM profile_leases WHERE tenant = $1 AND profile = $2";
        self.record(sql, &[&tenant, &profile]).await
    }

    async fn invocation(&self, id: &str) -> Result<Option<InvocationRecord>, Failure> {
        let sql = "SELECT record FROM invocations WHERE id = $1";
        self.record(sql, &[&id]).await
    }

    async fn invocation_by_request(
        &self,
        session: &str,
        request: &str,
    ) -> Result<Option<InvocationRecord>, Failure> {
        self.requests.find(session, request).await
    }

    async fn invocations(
        &self,
        session: &str,
        page: Page,
    ) -> Result<Vec<InvocationRecord>, Failure> {
        let sql = "SELECT record FROM invocations WHERE session_id = $1 AND id || '' < $2 ORDER BY id || '' DESC LIMIT $3";
        self.records(sql, &[&session, &page.bound(), &(page.limit as i64)])
            .await
    }

    async fn unsettled(
        &self,
        tenant: &str,
        which: Unsettled<'_>,
    ) -> Result<Vec<InvocationRecord>, Failure> {
        let (session, marks) = which.scope();
        let marks: Vec<i16> = marks.iter().copied().map(i16::from).collect();
        let sql =
            "SELECT record FROM invocations WHERE tenant = $1 AND session_id BETWEEN $2 AND $3
                   AND unsettled IS NOT NULL AND unsettled = ANY($4) ORDER BY id || ''";
        let (first, last) = (session.unwrap_or(""), session.unwrap_or(super::LAST));
        self.records(sql, &[&tenant, &first, &last, &marks]).await
    }

    async fn artifact(&self, id: &str) -> Result<Option<ArtifactRecord>, Failure> {
        let sql = "SELECT record FROM artifacts WHERE id = $1";
        self.record(sql, &[&id]).await
    }

    async fn artifacts(&self) -> Result<Vec<ArtifactRecord>, Failure> {
        let sql = "SELECT record FROM artifacts ORDER BY id";
        self.records(sql, &[]).await
    }

    async fn identity(
        &self,
        tenant: &str,
        role: &str,
        name: &str,
    ) -> Result<Option<IdentityRecord>, Failure> {
        let sql = "SELECT record FROM identities WHERE tenant = $1 AND role = $2 AND name = $3";
        self.record(sql, &[&tenant, &role, &name]).await
    }

    async fn identities(&self, tenant: &str) -> Result<Vec<IdentityRecord>, Failure> {
        let sql = "SELECT record FROM identities WHERE tenant = $1 ORDER BY role, name";
        self.records(sql, &[&tenant]).await
    }

    async fn tenants(&self) -> Result<Vec<TenantRecord>, Failure> {
        let sql = "SELECT coalesce(t.record, ''), coalesce(name, tenant) FROM tenants t
                   FULL JOIN audit_chains ON name = tenant ORDER BY 2";
        let rows = self.rows(sql, &[]).await?;
        let named = |(record, row): (TenantRecord, &tokio_postgres::Row)| {
            Ok(TenantRecord {
                name: row.try_get(1)?,
                ..record
            })
        };
        self.decoded(|| decode(&rows)?.into_iter().zip(&rows).map(named).collect())
    }

    async fn restrictions(&self) -> Result<Restrictions, Failure> {
        let sql = "SELECT record, tenant, role, name FROM identities WHERE expires_ms IS NULL
                   UNION ALL SELECT record, name, NULL, NULL FROM tenants ORDER BY 2, 3, 4";
        let is_identity = |row: &tokio_postgres::Row| row.try_get::<_, &str>(2).is_ok();
        let rows = self.rows(sql, &[]).await?;
        let (identities, tenants): (Vec<_>, Vec<_>) = rows.into_iter().partition(is_identity);
        let (identities, tenants): (_, Vec<TenantRecord>) =
            self.decoded(|| Ok((decode(&identities)?, decode(&tenants)?)))?;

        let suspended = tenants.into_iter().filter(|tenant| tenant.suspended);
        Ok(Restrictions {
            identities,
            suspended_tenants: suspended.map(|tenant| tenant.name).collect(),
        })
    }

    async fn token(&self, hash: &str) -> Result<Option<TokenRecord>, Failure> {
        let sql = "SELECT record FROM tokens WHERE hash = $1";
        self.record(sql, &[&hash]).await
    }

    async fn tokens(&self, tenant: &str) -> Result<Vec<TokenRecord>, Failure> {
        let sql = "SELECT record FROM tokens WHERE tenant = $1 ORDER BY hash";
        self.records(sql, &[&tenant]).await
    }

    async fn audit_chain(&self, tenant: &str) -> Result<AuditChain, Failure> {
        let sql = "SELECT record FROM audit_chains WHERE tenant = $1";
        Ok(self.record(sql, &[&tenant]).await?.unwrap_or_default())
    }

    async fn audit(
        &self,
        tenant: &str,
        after: u64,
        limit: usize,
    ) -> Result<Vec<AuditEntry>, Failure> {
        let sql = "SELECT record FROM audit WHERE tenant = $1 AND sequence > $2 ORDER BY sequence LIMIT $3";
        let after = i64::try_from(after).unwrap_or(i64::MAX);
        self.records(sql, &[&tenant, &after, &(limit as i64)]).await
    }

    async fn prune(&self, cutoff: SystemTime, now: SystemTime) -> Result<Pruned, Failure> {
        let mut client = self.database.client().await?;
        let work = async {
            let transaction = client.transaction().await?;
            let pruning = prune::prune(&transaction, cutoff, now);
            let pruned = after_preamble(&transaction, &self.database.preamble, pruning).await?;
            transaction.commit().await?;
            Ok(pruned)
        };
        let result = timeout(TIMEOUT, work).await;
        self.database.outcome(client, result)
    }

    async fn backup(&self, _: &Path) -> Result<(), Failure> {
        Err(Failure::invalid(
            "This ledger is in PostgreSQL, so back it up with `pg_dump --schema countersign`. After restoring one, run \
             `countersign ledger restored` before any replica starts.",
        ))
    }

    async fn holds_more_than(&self, bytes: u64) -> Result<bool, Failure> {
        // Tables keep the room of deleted rows, so above the cap only the rows can tell.
        let sql = "SELECT WHERE CASE
            WHEN (SELECT sum(pg_total_relation_size(oid)) FROM pg_class
                  WHERE relnamespace = 'countersign'::regnamespace AND relkind = 'r') <= $1 THEN false
            ELSE (SELECT sum(size) FROM (
                  SELECT pg_column_size(record) AS size FROM sessions
                  UNION ALL SELECT pg_column_size(record) FROM invocations
                  UNION ALL SELECT pg_column_size(record) FROM audit) AS sizes) > $1 END";
        let bytes = i64::try_from(bytes).unwrap_or(i64::MAX);
        Ok(!self.rows(sql, &[&bytes]).await?.is_empty())
    }

    fn is_writable(&self) -> bool {
        self.database.reachable.load(Ordering::Relaxed)
    }

    async fn close(&self) {
        self.database.pool.close();
    }
}

/// The driver keeps what went wrong in an error's sources.
fn causes(error: &(dyn std::error::Error + 'static)) -> String {
    let mut text = error.to_string();
    let sources = std::iter::successors(error.source(), |cause| cause.source());
    for cause in sources.map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

/// The refusal of a write from a replica whose lease or policy is out of date.
fn superseded() -> Failure {
    let why = "This replica's lease on the session, or its copy of the policy, is out of date. Repeat the call unchanged.";
    Failure::new(Reason::BrokerUnavailable, why)
}
