//! An agent's limits over all replicas.
//!
//! Sessions, cards and files are counted in the transaction that adds one, under a lock for the
//! agent. Calls are too many for that, so each replica reports its own once a round.

use std::collections::BTreeSet;
use std::time::Duration;

use countersign_proto::Failure;
use tokio_postgres::Transaction;

use super::sql::{Values, exists};
use super::{Fault, PostgresLedger};
use crate::Limits;
use crate::ledger::Change;
use crate::limits::Quota;

/// The refusal, if the rows that `changes` have just added take an agent beyond a limit.
pub async fn exceeded(
    transaction: &Transaction<'_>,
    changes: &[Change],
    limits: &Limits,
) -> Result<Option<Failure>, Fault> {
    let grown: BTreeSet<_> = changes.iter().flat_map(growth).collect();
    for (tenant, agent, quota) in grown {
        let sql = "SELECT pg_advisory_xact_lock(hashtext($1), hashtext($2))";
        let whose: Values = &[&tenant, &agent];
        let sql_of_count = format!("SELECT WHERE ({}) > $3", usage(quota));
        let most = i64::try_from(quota.most(limits)).unwrap_or(i64::MAX);
        let values: Values = &[&tenant, &agent, &most];

        let (_, is_over) = tokio::try_join!(
            biased;
            exists(transaction, sql, whose),
            exists(transaction, &sql_of_count, values),
        )?;
        if is_over {
            return Ok(Some(quota.refusal(limits)));
        }
    }
    Ok(None)
}

/// The tenant, agent and quota of each thing that the change adds.
fn growth(change: &Change) -> impl Iterator<Item = (&str, &str, Quota)> {
    let sessions = change.session.iter().map(|record| &record.session);
    let sessions = sessions
        .filter(|session| session.revision == 1)
        .map(|session| (&*session.tenant, &*session.agent, Quota::Sessions));

    let cards = (change.invocations.iter())
        .filter(|record| record.invocation.revision == 1 && record.awaits_approval())
        .map(|record| record.prepared())
        .map(|prepared| (&*prepared.tenant, &*prepared.agent, Quota::Approvals));

    let files = change.artifact.iter();
    let files = files.map(|record| (&*record.tenant, &*record.agent, Quota::Files));
    sessions.chain(cards).chain(files)
}

/// How much of the quota the agent `$2` of the tenant `$1` uses.
fn usage(quota: Quota) -> &'static str {
    match quota {
        Quota::Sessions => {
            "SELECT count(*) FROM sessions WHERE tenant = $1 AND agent = $2 AND ended_ms IS NULL"
        }
        Quota::Approvals => {
            "SELECT count(*) FROM sessions s JOIN invocations i ON (i.tenant, i.session_id) = (s.tenant, s.id)
             WHERE s.tenant = $1 AND agent = $2 AND ended_ms IS NULL AND unsettled = 1"
        }
        Quota::Files => {
            "SELECT sum(weight) FROM artifacts WHERE tenant = $1 AND agent = $2
             AND expires_ms > (extract(epoch FROM now()) * 1000)::bigint"
        }
    }
}

impl PostgresLedger {
    /// Whether the agent's sessions at all replicas leave it no room for another.
    pub(crate) async fn is_at_session_limit(
        &self,
        tenant: &str,
        agent: &str,
        limits: &Limits,
    ) -> Result<bool, Failure> {
        let sql = format!("SELECT WHERE ({}) >= $3", usage(Quota::Sessions));
        let most = i64::try_from(Quota::Sessions.most(limits)).unwrap_or(i64::MAX);
        let rows = self.rows(&sql, &[&tenant, &agent, &most]).await?;
        Ok(!rows.is_empty())
    }

    /// Adds what each identity's calls at this replica have cost over the last `elapsed`. Gives
    /// each identity whose calls at all replicas are not yet paid for, with the time until they are.
    pub(crate) async fn share_calls(
        &self,
        mut costs: Vec<(String, Duration)>,
        elapsed: Duration,
    ) -> Result<Vec<(String, Duration)>, Failure> {
        if !costs.is_empty() {
            // In one order, so that two replicas cannot each wait for the other.
            costs.sort();
            let seconds = costs.iter().map(|(_, cost)| cost.as_secs_f64());
            let names: Vec<&str> = costs.iter().map(|(name, _)| name.as_str()).collect();
            let sql = "INSERT INTO call_rates
                       SELECT name, now() + make_interval(secs => cost - $3) FROM unnest($1::text[], $2::float8[]) new (name, cost)
                       ON CONFLICT (principal) DO UPDATE SET
                       paid = excluded.paid + greatest(call_rates.paid - (now() - make_interval(secs => $3)), '0')";
            let values: Values = &[
                &names,
                &seconds.collect::<Vec<f64>>(),
                &elapsed.as_secs_f64(),
            ];
            self.rows(sql, values).await?;
        }

        let sql = "SELECT principal, extract(epoch FROM paid - now())::float8 FROM call_rates WHERE paid > now()";
        let rows = self.rows(sql, &[]).await?;
        let debt = |row: &tokio_postgres::Row| {
            Ok((
                row.try_get(0)?,
                Duration::try_from_secs_f64(row.try_get(1)?)?,
            ))
        };
        self.decoded(|| rows.iter().map(debt).collect())
    }
}
