//! The client for the role `admin`.

use std::path::Path;

use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use tokio::io::AsyncWriteExt;

use crate::artifact::{draft_beside, file_failure};
use crate::connection::rpc;
use crate::v1::{self, admin_service_client::AdminServiceClient as AdminRpc};
use crate::{Connection, Failure, Result};

/// Operates a broker: audit, policy, backup and the fleet.
#[derive(Clone, Debug)]
pub struct Admin {
    pub(crate) connection: Connection,
}

impl Admin {
    /// An admin on a connection that was made with an admin's certificate.
    pub fn new(connection: Connection) -> Self {
        Self { connection }
    }

    /// The tenant's audit entries, in order.
    pub async fn audit(
        &self,
        range: v1::ReadAuditRequest,
    ) -> Result<impl Stream<Item = Result<v1::AuditEntry>> + use<>> {
        let batches = rpc!(self.repeating, AdminRpc::read_audit, range)?;
        let entries = batches.map_ok(|batch| stream::iter(batch.entries).map(Ok));
        Ok(entries.map_err(Failure::from).try_flatten())
    }

    /// Has the broker check the tenant's audit chain. A broken chain is an answer, not an error.
    pub async fn verify_audit(&self) -> Result<v1::VerifyAuditResponse> {
        let request = v1::VerifyAuditRequest {};
        rpc!(self.repeating, AdminRpc::verify_audit, request)
    }

    /// Has the broker read its profiles again, and returns the names of those that changed.
    pub async fn reload_policy(&self) -> Result<Vec<String>> {
        let request = v1::ReloadPolicyRequest {};
        Ok(rpc!(self.once, AdminRpc::reload_policy, request)?.changed_profiles)
    }

    /// Saves a consistent copy of the ledger at `path`, readable by its owner only, and returns its
    /// size. A file that is already there is replaced only by a complete copy.
    pub async fn backup(&self, path: &Path) -> Result<u64> {
        let unwritable = |error| file_failure("write", path, error);
        let (file, partial) = draft_beside(path)?.into_parts();
        let mut file = tokio::fs::File::from_std(file);

        let mut chunks = rpc!(self.repeating, AdminRpc::backup, v1::BackupRequest {})?;
        let mut size = 0;
        while let Some(part) = chunks.message().await? {
            file.write_all(&part.chunk).await.map_err(unwritable)?;
            size += part.chunk.len() as u64;
        }

        file.flush().await.map_err(unwritable)?;
        file.sync_all().await.map_err(unwritable)?;
        partial.persist(path).map_err(|it| unwritable(it.error))?;
        Ok(size)
    }
}
