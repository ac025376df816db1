//! Applies a change within a transaction that other changes share.
//!
//! All checks come before the first write, so that a refused change leaves no trace in its
//! neighbours' commit. One thread does this for the whole broker, so whatever a caller can do for
//! itself is left to the caller.

use countersign_proto::Failure;
use countersign_proto::v1::AuditEntry;
use redb::{ReadableTable, Table, WriteTransaction};

use super::invocations::Invocations;
use super::packing::pack;
use super::requests::Requests;
use super::tables::*;
use super::{delegations, members};
use crate::ledger::format::{Record, SessionRevision, Stored};
use crate::ledger::{
    AuditChain, Change, DelegationRecord, Fault, InvocationRecord, Lease, SessionRecord, conflict,
    millis, stamp_millis,
};

/// A change with its large records already encoded.
pub struct Staged {
    change: Change,
    delegations: Vec<DelegationRecord>,
    session: Vec<u8>,
    invocations: Vec<Vec<u8>>,
}

/// The transaction that a group of writes shares.
pub struct Group<'t> {
    transaction: &'t WriteTransaction,
    busy: Option<BusyTables<'t>>,
}

/// The tables that nearly every change uses, kept open from one to the next.
struct BusyTables<'t> {
    transaction: &'t WriteTransaction,
    links: Table<'t, Pair, u64>,
    sessions: Table<'t, &'static str, &'static [u8]>,
    invocations: Invocations<'t>,
    requests: Requests<'t>,
    unsettled: Table<'t, (&'static str, &'static str, &'static str), u8>,
    chains: Table<'t, &'static str, &'static [u8]>,
    audit: Table<'t, (&'static str, u64), &'static [u8]>,
}

impl Staged {
    pub fn new(change: Change, delegations: Vec<DelegationRecord>) -> Result<Self, Fault> {
        let session = change.session.as_ref().map(Record::to_stored);
        let encode = |record: &InvocationRecord| match record.is_final() {
            true => pack(record),
            false => Ok(record.to_stored()),
        };
        Ok(Self {
            session: session.unwrap_or_default(),
            invocations: change
                .invocations
                .iter()
                .map(encode)
                .collect::<Result<_, _>>()?,
            change,
            delegations,
        })
    }
}

impl<'t> Group<'t> {
    pub fn new(transaction: &'t WriteTransaction) -> Self {
        Self {
            transaction,
            busy: None,
        }
    }

    /// The transaction, with no table open.
    pub fn transaction(&mut self) -> &'t WriteTransaction {
        self.busy = None;
        self.transaction
    }

    pub fn apply(&mut self, staged: &mut Staged) -> Result<Result<(), Failure>, Fault> {
        let tables = match &mut self.busy {
            Some(tables) => tables,
            closed => closed.insert(BusyTables::open(self.transaction)?),
        };
        if !delegations::are_next(self.transaction, &staged.delegations)? {
            return Ok(Err(conflict(
                "A grant, budget or passkey has changed meanwhile",
            )));
        }
        match tables.refusal(&staged.change)? {
            Some(refusal) => Ok(Err(refusal)),
            None => tables.put(staged).map(Ok),
        }
    }

    pub fn begin_link(&mut self, tenant: &str, host: &str) -> Result<u64, Fault> {
        let mut links = self.transaction().open_table(LINKS)?;
        let last = links.get((tenant, host))?.map_or(0, |epoch| epoch.value());
        // The clock keeps epochs rising after a restore has taken the counter back.
        let epoch = (last + 1).max(millis(std::time::SystemTime::now()));
        links.insert((tenant, host), epoch)?;
        Ok(epoch)
    }
}

impl<'t> BusyTables<'t> {
    fn open(transaction: &'t WriteTransaction) -> Result<Self, Fault> {
        Ok(Self {
            transaction,
            links: transaction.open_table(LINKS)?,
            sessions: transaction.open_table(SESSIONS)?,
            invocations: Invocations::open(transaction)?,
            requests: Requests::open(transaction)?,
            unsettled: transaction.open_table(UNSETTLED)?,
            chains: transaction.open_table(AUDIT_CHAINS)?,
            audit: transaction.open_table(AUDIT)?,
        })
    }

    fn refusal(&self, change: &Change) -> Result<Option<Failure>, Fault> {
        let conflict = |what: &str| Ok(Some(conflict(what)));
        if let Some(fence) = &change.fence {
            let link = (fence.tenant.as_str(), fence.host.as_str());
            let newest = self.links.get(link)?;
            if newest.map(|epoch| epoch.value()) != Some(fence.epoch) {
                return conflict("The host has reconnected meanwhile");
            }
        }

        if let Some(record) = &change.session {
            let stored: Option<Stored<SessionRevision>> =
                get(&self.sessions, record.session.session_id.as_str())?;
            let last = stored.as_ref().map_or(0, |stored| stored.inner.revision);
            if last + 1 != record.session.revision {
                return conflict("The session has changed meanwhile");
            }
            if stored.is_none() && self.has_opened(&record.request_key)? {
                return conflict("That request id has already opened a session");
            }
            if record.persistent
                && let Err(busy) = self.lease(record)?.after(record)
            {
                return Ok(Some(busy));
            }
        }

        for record in &change.invocations {
            let stored = self.invocations.revision(record.id())?;
            if stored.unwrap_or(0) + 1 != record.invocation.revision {
                return conflict("The action has changed meanwhile");
            }
            if stored.is_none() && self.requests.contains(request_of(record))? {
                return conflict("That request id is already in use");
            }
        }

        if !members::is_next(self.transaction, change)? {
            return conflict("The identity, tenant or join token has changed meanwhile");
        }
        Ok(None)
    }

    fn has_opened(&self, request_key: &str) -> Result<bool, Fault> {
        let requests = self.transaction.open_table(SESSION_REQUESTS)?;
        Ok(requests.get(request_key)?.is_some())
    }

    fn put(&mut self, staged: &mut Staged) -> Result<(), Fault> {
        let (transaction, change) = (self.transaction, &mut staged.change);
        if let Some(record) = &change.session {
            self.put_session(record, &staged.session)?;
        }
        for (record, bytes) in change.invocations.iter().zip(&staged.invocations) {
            self.put_invocation(record, bytes)?;
        }
        if let Some(record) = &change.artifact {
            let id = record.artifact.artifact_id.as_str();
            put_record(transaction, ARTIFACTS, id, record)?;
            let mut expiry = transaction.open_table(ARTIFACT_EXPIRY)?;
            expiry.insert((stamp_millis(record.artifact.expire_time), id), ())?;
        }
        members::put(transaction, change)?;
        delegations::put(transaction, &staged.delegations)?;

        let mut entries = change.audit.iter_mut();
        entries.try_for_each(|entry| self.append_audit(entry))
    }

    fn put_session(&mut self, record: &SessionRecord, bytes: &[u8]) -> Result<(), Fault> {
        let (transaction, session) = (self.transaction, &record.session);
        let (tenant, id) = (session.tenant.as_str(), session.session_id.as_str());
        self.sessions.insert(id, bytes)?;

        if session.revision == 1 {
            for index in [TENANT_SESSIONS, LIVE_SESSIONS] {
                transaction.open_table(index)?.insert((tenant, id), ())?;
            }
            if !record.request_key.is_empty() {
                let mut requests = transaction.open_table(SESSION_REQUESTS)?;
                requests.insert(record.request_key.as_str(), id)?;
            }
        }
        if record.has_ended() {
            remove(transaction, LIVE_SESSIONS, (tenant, id))?;
            let mut ended = transaction.open_table(ENDED_SESSIONS)?;
            ended.insert((stamp_millis(session.end_time), id), ())?;
        }
        if record.persistent {
            let (key, lease) = (record.lease_key(), self.lease(record)?);
            put_record(transaction, LEASES, (tenant, &*key), &lease.after(record)?)?;
        }
        Ok(())
    }

    fn lease(&self, record: &SessionRecord) -> Result<Lease, Fault> {
        let leases = self.transaction.open_table(LEASES)?;
        let key = record.lease_key();
        Ok(get(&leases, (&*record.session.tenant, &*key))?.unwrap_or_default())
    }

    fn put_invocation(&mut self, record: &InvocationRecord, bytes: &[u8]) -> Result<(), Fault> {
        let (id, request) = (record.id(), request_of(record));
        self.invocations.put(record, bytes)?;
        if record.invocation.revision == 1 {
            self.requests.insert(request, id)?;
        }

        let key = (record.prepared().tenant.as_str(), request.0, id);
        match record.unsettled_mark() {
            Some(mark) => self.unsettled.insert(key, mark)?,
            None => self.unsettled.remove(key)?,
        };
        Ok(())
    }

    fn append_audit(&mut self, entry: &mut AuditEntry) -> Result<(), Fault> {
        let mut chain: AuditChain = get(&self.chains, entry.tenant.as_str())?.unwrap_or_default();
        chain.head.append(entry)?;

        let (tenant, stored) = (entry.tenant.as_str(), pack(entry)?);
        self.chains.insert(tenant, chain.to_stored().as_slice())?;
        self.audit.insert((tenant, entry.sequence), &stored[..])?;
        Ok(())
    }
}

/// Its session and request id.
fn request_of(record: &InvocationRecord) -> (&str, &str) {
    (&record.prepared().session_id, &record.prepared().request_id)
}
