//! What replicas agree on: who holds each host's link, and which policy is in force.

use std::time::Duration;

use countersign_proto::Failure;
use countersign_proto::v1::{AttachedBrowser, Host};
use prost::Message;
use tokio_postgres::Row;

use super::sql::Values;
use super::{Fault, PostgresLedger};
use crate::ledger::format::Record;
use crate::ledger::{SessionRecord, Tenure};

/// How long a lease lasts without renewal, by the database's clock.
pub const LEASE: Duration = Duration::from_secs(5);

/// Takes the lease in any case. The token rises unless this replica had it already.
const TAKE: &str = "INSERT INTO links VALUES ($1, $2, $3, 1, $4, $5, clock_timestamp() + make_interval(secs => $6))
    ON CONFLICT (tenant, host) DO UPDATE SET
        epoch = greatest(links.epoch + 1, excluded.epoch),
        token = links.token + (links.replica <> excluded.replica)::integer,
        replica = excluded.replica, address = excluded.address, expires = excluded.expires, presence = NULL";
/// The (tenant, host) of each session that has not ended or has an open invocation.
const BUSY: &str = "SELECT tenant, host FROM sessions WHERE ended_ms IS NULL UNION
    SELECT s.tenant, s.host FROM invocations i JOIN sessions s ON s.id = i.session_id WHERE i.unsettled < 2";

/// A host that is connected to some replica.
#[derive(Clone, Debug)]
pub struct Presence {
    pub tenant: String,
    /// With the number of its sessions that have not ended.
    pub record: PresenceRecord,
    /// `None`: this replica.
    pub replica: Option<String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct PresenceRecord {
    #[prost(message, required, tag = 1)]
    pub host: Host,
    #[prost(message, optional, tag = 2)]
    pub attached: Option<AttachedBrowser>,
}

/// Where calls about a host's sessions go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Holder {
    This,
    /// The replica at this address.
    Other(String),
    /// The lease has run out, and nobody has taken it yet.
    Nobody,
}

impl PostgresLedger {
    pub(super) async fn take_lease(&self, tenant: &str, host: &str) -> Result<u64, Failure> {
        let sql = format!("{TAKE} RETURNING epoch");
        let rows = self.lease_statement(&sql, tenant, host).await?;
        self.decoded(|| {
            let row = rows.first().ok_or("no lease was returned")?;
            Ok(row.try_get::<_, i64>(0)? as u64)
        })
    }

    /// Takes the leases that have run out on hosts with unfinished sessions, so that somebody ends
    /// or resumes those. Returns whether there were any.
    pub(crate) async fn adopt_orphans(&self) -> Result<bool, Failure> {
        let sql = format!(
            "SELECT tenant, host FROM ({BUSY}) busy LEFT JOIN links USING (tenant, host)
             WHERE expires IS NULL OR expires < clock_timestamp() LIMIT 100"
        );
        let orphans = self.rows(&sql, &[]).await?;

        let sql = format!("{TAKE} WHERE links.expires < clock_timestamp()");
        for row in &orphans {
            let (tenant, host) = self.decoded(|| Ok((row.try_get(0)?, row.try_get(1)?)))?;
            self.lease_statement(&sql, tenant, host).await?;
        }
        Ok(!orphans.is_empty())
    }

    /// Extends this replica's leases, and returns them. One that ran out and that nobody has
    /// taken goes on: its token shows that no other replica has written under it.
    pub(crate) async fn renew(&self) -> Result<Vec<Tenure>, Failure> {
        let sql = "UPDATE links SET expires = clock_timestamp() + make_interval(secs => $2) WHERE replica = $1
                   RETURNING tenant, host, token";
        let seconds = LEASE.as_secs_f64();
        let rows = self.rows(sql, &[&self.replica, &seconds]).await?;
        let lease = |row: &Row| -> Result<_, Fault> {
            Ok(Tenure {
                tenant: row.try_get(0)?,
                host: row.try_get(1)?,
                token: row.try_get::<_, i64>(2)? as u64,
            })
        };
        self.decoded(|| rows.iter().map(lease).collect())
    }

    /// Lets this replica's leases run out now, so that others need not wait for that.
    pub(crate) async fn resign(&self) -> Result<(), Failure> {
        let sql =
            "UPDATE links SET expires = clock_timestamp(), presence = NULL WHERE replica = $1";
        self.rows(sql, &[&self.replica]).await.map(drop)
    }

    /// Says which hosts are connected to this replica.
    pub(crate) async fn announce(
        &self,
        connected: Vec<(String, PresenceRecord)>,
    ) -> Result<(), Failure> {
        let (mut tenants, mut names, mut records) = (Vec::new(), Vec::new(), Vec::new());
        for (tenant, record) in &connected {
            tenants.push(tenant.as_str());
            names.push(record.host.name.as_str());
            records.push(record.to_stored());
        }

        let sql = "UPDATE links l SET presence = now.record FROM links own
                   LEFT JOIN unnest($2::text[], $3::text[], $4::bytea[]) now (tenant, host, record) USING (tenant, host)
                   WHERE l.replica = $1 AND own.tenant = l.tenant AND own.host = l.host
                     AND l.presence IS DISTINCT FROM now.record";
        let values: Values = &[&self.replica, &tenants, &names, &records];
        self.rows(sql, values).await.map(drop)
    }

    pub(crate) async fn presences(&self) -> Result<Vec<Presence>, Failure> {
        let sql = "SELECT tenant, presence, CASE WHEN replica <> $1 THEN address END,
                          (SELECT count(*) FROM sessions s WHERE (s.tenant, s.host) = (l.tenant, l.host) AND ended_ms IS NULL)
                   FROM links l WHERE presence IS NOT NULL AND expires > clock_timestamp() ORDER BY tenant, host";
        let rows = self.rows(sql, &[&self.replica]).await?;
        let presence = |row: &Row| -> Result<_, Fault> {
            let mut record = PresenceRecord::from_stored(row.try_get::<_, &[u8]>(1)?)?;
            record.host.sessions = row.try_get::<_, i64>(3)? as u32;
            Ok(Presence {
                tenant: row.try_get(0)?,
                record,
                replica: row.try_get(2)?,
            })
        };
        self.decoded(|| rows.iter().map(presence).collect())
    }

    pub(crate) async fn holder(&self, tenant: &str, host: &str) -> Result<Holder, Failure> {
        let sql = "SELECT CASE WHEN replica <> $3 THEN address END FROM links
                   WHERE tenant = $1 AND host = $2 AND expires > clock_timestamp()";
        let rows = self.rows(sql, &[&tenant, &host, &self.replica]).await?;
        let Some(row) = rows.last() else {
            return Ok(Holder::Nobody);
        };
        let address: Option<String> = self.decoded(|| Ok(row.try_get(0)?))?;
        Ok(address.map_or(Holder::This, Holder::Other))
    }

    /// The addresses of the other replicas that hold a lease.
    pub(crate) async fn other_holders(&self) -> Result<Vec<String>, Failure> {
        let sql = "SELECT DISTINCT address FROM links WHERE replica <> $1 AND expires > clock_timestamp()";
        let rows = self.rows(sql, &[&self.replica]).await?;
        self.decoded(|| rows.iter().map(|row| Ok(row.try_get(0)?)).collect())
    }

    pub(crate) async fn asking_for_help(
        &self,
        tenant: &str,
    ) -> Result<Vec<SessionRecord>, Failure> {
        let sql = "SELECT record FROM sessions WHERE tenant = $1 AND asks_for_help LIMIT 1000";
        self.records(sql, &[&tenant]).await
    }

    pub(crate) async fn unfinished_on(
        &self,
        tenant: &str,
        host: &str,
    ) -> Result<Vec<SessionRecord>, Failure> {
        let sql =
            "SELECT record FROM sessions WHERE tenant = $1 AND host = $2 AND ended_ms IS NULL UNION
                   SELECT s.record FROM invocations i JOIN sessions s ON s.id = i.session_id
                   WHERE i.tenant = $1 AND i.unsettled < 2 AND s.host = $2";
        self.records(sql, &[&tenant, &host]).await
    }

    /// The policy's version and profiles, if newer than `version`.
    pub(crate) async fn policy_after(
        &self,
        version: u64,
    ) -> Result<Option<(u64, String)>, Failure> {
        let sql = "SELECT version, profiles FROM policy WHERE version > $1";
        let row = self.rows(sql, &[&(version as i64)]).await?.pop();
        let policy = |row: Row| Ok((row.try_get::<_, i64>(0)? as u64, row.try_get(1)?));
        self.decoded(|| row.map(policy).transpose())
    }

    /// Stores the profiles as the next version; without `replace`, only as the first.
    pub(crate) async fn publish_policy(
        &self,
        profiles: &str,
        replace: bool,
    ) -> Result<(), Failure> {
        let sql =
            "INSERT INTO policy SELECT true, 1, $1::text FROM pg_advisory_xact_lock(hashtext('countersign.policy'))
                   ON CONFLICT (one)
                   DO UPDATE SET version = policy.version + 1, profiles = $1 WHERE $2 AND policy.profiles <> $1";
        self.rows(sql, &[&profiles, &replace]).await.map(drop)
    }

    async fn lease_statement(
        &self,
        sql: &str,
        tenant: &str,
        host: &str,
    ) -> Result<Vec<Row>, Failure> {
        // As in the redb ledger, the clock keeps epochs rising after a restore or a move.
        let least_epoch = crate::ledger::millis(std::time::SystemTime::now()) as i64;
        let address = self.address.lock().clone();
        let (replica, seconds) = (&self.replica, LEASE.as_secs_f64());
        let values: Values = &[&tenant, &host, &least_epoch, replica, &address, &seconds];
        self.rows(sql, values).await
    }
}
