//! Credentials in the replicas' database, so that a link from one replica signs in at any.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use countersign_proto::Failure;

use super::store::{Credential, Key, PER_IDENTITY, Store};
use crate::cluster::{name_caller, named_caller};
use crate::ledger::{PostgresLedger, millis};

/// Keeps an identity's newest of each kind: this one, and `$5` more.
const PUT: &str = "WITH oldest AS (DELETE FROM passes WHERE key IN
    (SELECT key FROM passes WHERE holder = $2 ORDER BY expires_ms DESC OFFSET $5))
    INSERT INTO passes VALUES ($1, $2, $3, $4)";

pub struct PostgresStore(pub Arc<PostgresLedger>);

#[async_trait]
impl Store for PostgresStore {
    async fn put(&self, key: Key, credential: Credential, _: SystemTime) -> Result<(), Failure> {
        let holder = format!("{:?} {}", key.kind, credential.holder.principal.uri());
        let record = name_caller(&credential.holder).into_bytes();
        let (expires, others) = (millis(credential.expires) as i64, PER_IDENTITY as i64 - 1);
        self.0
            .rows(PUT, &[&text(&key), &holder, &expires, &record, &others])
            .await
            .map(drop)
    }

    async fn get(&self, key: &Key, now: SystemTime) -> Result<Option<Credential>, Failure> {
        let sql = "SELECT expires_ms, record FROM passes WHERE key = $1";
        self.find(sql, key, now).await
    }

    async fn take(&self, key: &Key, now: SystemTime) -> Result<Option<Credential>, Failure> {
        let sql = "DELETE FROM passes WHERE key = $1 RETURNING expires_ms, record";
        self.find(sql, key, now).await
    }
}

impl PostgresStore {
    async fn find(
        &self,
        sql: &str,
        key: &Key,
        now: SystemTime,
    ) -> Result<Option<Credential>, Failure> {
        let row = self.0.rows(sql, &[&text(key)]).await?.pop();
        let credential = row.and_then(|row| {
            let since_epoch =
                Duration::from_millis(row.try_get::<_, i64>(0).ok()?.try_into().ok()?);
            Some(Credential {
                holder: named_caller(row.try_get(1).ok()?)?,
                expires: SystemTime::UNIX_EPOCH + since_epoch,
            })
        });
        Ok(credential.filter(|credential| credential.expires > now))
    }
}

fn text(key: &Key) -> String {
    format!("{:?} {}", key.kind, key.digest)
}
