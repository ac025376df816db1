//! The ledger in a redb file.

mod delegations;
mod export;
mod invocations;
mod members;
mod packing;
mod prune;
mod read;
mod requests;
mod store;
mod tables;
mod watch;
mod write;

use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use countersign_proto::Failure;
use countersign_proto::files::private_file;
use countersign_proto::v1::AuditEntry;
use redb::backends::FileBackend;
use redb::{
    Database, DatabaseError, Key, ReadTransaction, ReadableTable, ReadableTableMetadata,
    StorageBackend, TableDefinition,
};
use tokio::sync::{mpsc, oneshot};

use self::store::{Job, Store, Unused};
use self::tables::*;
use self::write::{Group, Staged};
use super::format::Record;
use super::{
    ArtifactRecord, AuditChain, Change, DelegationRecord, Exported, Fault, IdentityRecord,
    InvocationRecord, Lease, Ledger, Page, Pruned, Restrictions, SessionRecord, TenantRecord,
    TokenRecord, Unsettled,
};

/// redb's default of 1 GiB would become the broker's size; the system's page cache does the rest.
const CACHE_BYTES: usize = 32 << 20;

pub struct EmbeddedLedger {
    store: Arc<Store>,
    jobs: mpsc::Sender<Job>,
}

impl EmbeddedLedger {
    /// Opens the file, and makes it on first use.
    pub fn open(path: &Path) -> Result<Self, Failure> {
        Self::open_file(path, Unused::Initialise)
    }

    /// Opens a file that must hold a ledger already.
    pub(crate) fn open_existing(path: &Path) -> Result<Self, Failure> {
        Self::open_file(path, Unused::Refuse)
    }

    /// Verifies every checksum of a file that nobody has open.
    pub fn check(path: &Path) -> Result<(), DatabaseError> {
        verifying().open(path)?.close()
    }

    /// Opens a ledger on any storage. `backend` is called again after each failed commit.
    pub fn open_with<B: StorageBackend>(
        name: String,
        backend: impl Fn() -> Result<B, DatabaseError> + Send + Sync + 'static,
    ) -> Result<Self, Failure> {
        let open = move || database(backend()?);
        let first = open().map_err(|fault| store::unusable(&name, &fault))?;
        Self::start(Store::new(name, first, Box::new(open), Unused::Initialise)?)
    }

    /// Verifies every checksum first: redb trusts a page that it reads, and panics on a damaged one.
    fn open_file(path: &Path, unused: Unused) -> Result<Self, Failure> {
        let name = path.display().to_string();
        let create = |file| verifying().create_with_backend(file);
        let first = match unused {
            Unused::Initialise => file_backend(path).and_then(create),
            Unused::Refuse => verifying().open(path),
        };
        let first = first.map_err(|fault| store::unusable(&name, &fault))?;

        // After a failed commit the file is opened again, but never made anew.
        let file = path.to_owned();
        let reopen = Box::new(move || builder().open(&file));
        Self::start(Store::new(name, first, reopen, unused)?.watching(path)?)
    }

    fn start(store: Store) -> Result<Self, Failure> {
        let store = Arc::new(store);
        let (jobs, queue) = mpsc::channel(4096);
        let writer = Arc::clone(&store);
        let thread = std::thread::Builder::new().name("ledger".to_owned());
        thread.spawn(move || writer.serve(queue)).map_err(|error| {
            Failure::internal(format!("Cannot start the ledger's thread: {error}."))
        })?;
        Ok(Self { store, jobs })
    }

    /// Sends every record, as of one moment.
    pub(crate) async fn export(&self, sink: mpsc::Sender<Exported>) -> Result<(), Failure> {
        self.scan(move |view| export::export(view, &sink)).await
    }

    async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Group<'_>) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Failure> {
        let (job, answered) = store::job(work);
        let sent = self.jobs.send(job).await;
        sent.map_err(|_| self.store.write_failure())?;
        answered.await.map_err(|_| self.store.write_failure())
    }

    fn lookup<K: Key + 'static, M: Record>(
        &self,
        table: TableDefinition<K, &'static [u8]>,
        key: K::SelfType<'_>,
    ) -> Result<Option<M>, Failure> {
        self.store.read(|view| get(&view.open_table(table)?, key))
    }

    /// For queries whose cost grows with the ledger. A lookup by key is cheaper than the hand-over
    /// to a thread.
    async fn scan<T: Send + 'static>(
        &self,
        query: impl FnOnce(&ReadTransaction) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Failure> {
        let store = Arc::clone(&self.store);
        let result = tokio::task::spawn_blocking(move || store.read(query)).await;
        result.map_err(|error| {
            Failure::internal(format!("A query of the ledger broke off: {error}."))
        })?
    }
}

#[async_trait]
impl Ledger for EmbeddedLedger {
    async fn commit(&self, change: Change) -> Result<(), Failure> {
        self.commit_with(change, Vec::new()).await
    }

    async fn commit_with(
        &self,
        change: Change,
        delegations: Vec<DelegationRecord>,
    ) -> Result<(), Failure> {
        let mut staged = Staged::new(change, delegations)
            .map_err(|fault| Failure::internal(format!("Cannot encode a record: {fault}.")))?;
        // It comes back, to be freed here rather than by the writer.
        let applying = self.write(move |group| Ok((group.apply(&mut staged)?, staged)));
        applying.await?.0
    }

    async fn delegations(
        &self,
        tenant: &str,
        prefix: &str,
    ) -> Result<Vec<DelegationRecord>, Failure> {
        let (tenant, prefix) = (tenant.to_owned(), prefix.to_owned());
        self.scan(move |view| delegations::read(view, &tenant, &prefix))
            .await
    }

    async fn begin_link(&self, tenant: &str, host: &str) -> Result<u64, Failure> {
        let (tenant, host) = (tenant.to_owned(), host.to_owned());
        self.write(move |group| group.begin_link(&tenant, &host))
            .await
    }

    async fn session(&self, id: &str) -> Result<Option<SessionRecord>, Failure> {
        self.lookup(SESSIONS, id)
    }

    async fn session_by_request(
        &self,
        request_key: &str,
    ) -> Result<Option<SessionRecord>, Failure> {
        self.store.read(|view| {
            let requests = view.open_table(SESSION_REQUESTS)?;
            let id = requests.get(request_key)?.map(|id| id.value().to_owned());
            Ok(read::load(view, SESSIONS, id)?.pop())
        })
    }

    async fn sessions(
        &self,
        tenant: &str,
        include_ended: bool,
        page: Page,
    ) -> Result<Vec<SessionRecord>, Failure> {
        let tenant = tenant.to_owned();
        self.scan(move |view| read::sessions(view, &tenant, include_ended, &page))
            .await
    }

    async fn unfinished_sessions(&self) -> Result<Vec<SessionRecord>, Failure> {
        self.scan(read::unfinished_sessions).await
    }

    async fn lease(&self, tenant: &str, profile: &str) -> Result<Option<Lease>, Failure> {
        self.lookup(LEASES, (tenant, profile))
    }

    async fn invocation(&self, id: &str) -> Result<Option<InvocationRecord>, Failure> {
        self.store
            .read(|view| Ok(invocations::load(view, [id.to_owned()])?.pop()))
    }

    async fn invocation_by_request(
        &self,
        session: &str,
        request: &str,
    ) -> Result<Option<InvocationRecord>, Failure> {
        self.store.read(|view| {
            let id = requests::action_of(view, (session, request))?;
            Ok(invocations::load(view, id)?.pop())
        })
    }

    async fn invocations(
        &self,
        session: &str,
        page: Page,
    ) -> Result<Vec<InvocationRecord>, Failure> {
        let session = session.to_owned();
        self.scan(move |view| read::invocations(view, &session, &page))
            .await
    }

    async fn unsettled(
        &self,
        tenant: &str,
        which: Unsettled<'_>,
    ) -> Result<Vec<InvocationRecord>, Failure> {
        let (session, marks) = which.scope();
        let (tenant, session) = (tenant.to_owned(), session.map(str::to_owned));
        self.scan(move |view| read::unsettled(view, &tenant, session.as_deref(), marks))
            .await
    }

    async fn artifact(&self, id: &str) -> Result<Option<ArtifactRecord>, Failure> {
        self.lookup(ARTIFACTS, id)
    }

    async fn artifacts(&self) -> Result<Vec<ArtifactRecord>, Failure> {
        self.scan(read::artifacts).await
    }

    async fn identity(
        &self,
        tenant: &str,
        role: &str,
        name: &str,
    ) -> Result<Option<IdentityRecord>, Failure> {
        self.lookup(IDENTITIES, (tenant, role, name))
    }

    async fn identities(&self, tenant: &str) -> Result<Vec<IdentityRecord>, Failure> {
        let tenant = tenant.to_owned();
        self.scan(move |view| members::identities(view, &tenant))
            .await
    }

    async fn tenants(&self) -> Result<Vec<TenantRecord>, Failure> {
        self.scan(members::tenants).await
    }

    async fn restrictions(&self) -> Result<Restrictions, Failure> {
        self.scan(members::restrictions).await
    }

    async fn token(&self, hash: &str) -> Result<Option<TokenRecord>, Failure> {
        self.lookup(TOKENS, hash)
    }

    async fn tokens(&self, tenant: &str) -> Result<Vec<TokenRecord>, Failure> {
        let tenant = tenant.to_owned();
        self.scan(move |view| members::tokens(view, &tenant)).await
    }

    async fn audit_chain(&self, tenant: &str) -> Result<AuditChain, Failure> {
        // The cache would vouch for a chain that is no longer on the disk.
        self.store.check_file()?;
        Ok(self.lookup(AUDIT_CHAINS, tenant)?.unwrap_or_default())
    }

    async fn audit(
        &self,
        tenant: &str,
        after: u64,
        limit: usize,
    ) -> Result<Vec<AuditEntry>, Failure> {
        let tenant = tenant.to_owned();
        self.scan(move |view| read::audit(view, &tenant, after, limit))
            .await
    }

    async fn prune(&self, cutoff: SystemTime, now: SystemTime) -> Result<Pruned, Failure> {
        self.write(move |group| prune::prune(group.transaction(), cutoff, now))
            .await
    }

    async fn backup(&self, path: &Path) -> Result<(), Failure> {
        let path = path.to_owned();
        self.scan(move |view| {
            let copy = database(file_backend(&path)?)?;
            let transaction = copy.begin_write()?;
            create_all(&transaction, Some(view))?;
            transaction.commit()?;
            Ok(copy.close()?)
        })
        .await
    }

    async fn holds_more_than(&self, bytes: u64) -> Result<bool, Failure> {
        if self.store.file_bytes().is_some_and(|file| file <= bytes) {
            return Ok(false);
        }

        // The file seldom shrinks, so only its pages can tell.
        self.scan(move |view| {
            let mut used = 0;
            for table in view.list_tables()? {
                let stats = view.open_untyped_table(table)?.stats()?;
                used += stats.stored_bytes() + stats.metadata_bytes() + stats.fragmented_bytes();
            }
            Ok(used > bytes)
        })
        .await
    }

    fn is_writable(&self) -> bool {
        self.store.is_writable()
    }

    async fn close(&self) {
        // The writer drops the sender once the file is closed.
        let (closer, closed) = oneshot::channel();
        if self.jobs.send(Job::Close(closer)).await.is_ok() {
            let _ = closed.await;
        }
    }
}

fn file_backend(path: &Path) -> Result<FileBackend, DatabaseError> {
    let file = private_file().read(true).create(true).open(path)?;
    Ok(FileBackend::new(file))
}

fn database(backend: impl StorageBackend) -> Result<Database, DatabaseError> {
    builder().create_with_backend(backend)
}

fn verifying() -> redb::Builder {
    let mut builder = builder();
    builder.set_check_integrity_on_open(true);
    builder
}

fn builder() -> redb::Builder {
    let mut builder = Database::builder();
    builder.set_cache_size(CACHE_BYTES);
    builder
}
