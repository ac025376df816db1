//! Whom the ledger's restrictions shut out, and who has connected.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::SystemTime;

use countersign_proto::certificate::Certified;
use countersign_proto::identity::{Principal, Role};
use countersign_proto::time::system_time;
use countersign_proto::{Failure, Reason};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::ledger::{IdentityRecord, Restrictions};

/// The most identities that are remembered for having connected.
const MOST_SEEN: usize = 50_000;

#[derive(Default)]
pub struct Access {
    /// A copy of the ledger's restrictions, which `fleet::refresh` alone replaces.
    pub admission: watch::Sender<Arc<Admission>>,
    /// Who has connected since the start, and when their newest certificate expires. The ledger
    /// does not hear of a certificate that was issued offline.
    pub seen: Mutex<HashMap<Principal, SystemTime>>,
}

/// The restrictions as of one reading.
#[derive(Debug, Default, PartialEq)]
pub struct Admission(Restrictions);

impl Access {
    pub fn admission(&self) -> Arc<Admission> {
        Arc::clone(&self.admission.borrow())
    }

    /// Resolves once the holder of a credential from `issued` is shut out, with the reason.
    pub fn barred(
        &self,
        who: &Principal,
        issued: SystemTime,
    ) -> impl Future<Output = Failure> + use<> {
        let (mut changes, who) = (self.admission.subscribe(), who.clone());
        async move {
            loop {
                if let Err(refusal) = changes.borrow_and_update().admit(&who, issued) {
                    return refusal;
                }
                if changes.changed().await.is_err() {
                    return std::future::pending().await;
                }
            }
        }
    }

    pub fn saw(&self, peer: &Certified) {
        let mut seen = self.seen.lock();
        if let Some(expires) = seen.get_mut(&peer.principal) {
            *expires = peer.expires.max(*expires);
        } else if seen.len() < MOST_SEEN {
            seen.insert(peer.principal.clone(), peer.expires);
        }
    }
}

impl Admission {
    pub fn new(mut restrictions: Restrictions) -> Self {
        // A database's collation need not be the order that the searches below rely on.
        restrictions.identities.sort_by(|a, b| key(a).cmp(&key(b)));
        restrictions.suspended_tenants.sort();
        Self(restrictions)
    }

    /// Refuses a credential that was issued at `issued`, if it no longer counts.
    pub fn admit(&self, who: &Principal, issued: SystemTime) -> Result<(), Failure> {
        self.admit_tenant(&who.tenant)?;
        self.record(&who.tenant, who.role, &who.name)
            .map_or(Ok(()), |record| admit_record(record, issued))
    }

    pub fn admit_tenant(&self, tenant: &str) -> Result<(), Failure> {
        let suspended = &self.0.suspended_tenants;
        let found = suspended.binary_search_by(|name| name.as_str().cmp(tenant));
        if found.is_err() {
            return Ok(());
        }
        let why =
            format!("The tenant {tenant} is suspended. Ask the broker's operator to resume it.");
        Err(Failure::new(Reason::Denied, why).with("cause", "suspended"))
    }

    /// Whether what the identity began at `since` has been voided by a revocation.
    pub fn has_revoked(&self, tenant: &str, role: Role, name: &str, since: SystemTime) -> bool {
        self.record(tenant, role, name)
            .is_some_and(|record| admit_record(record, since).is_err())
    }

    pub fn is_revoked(&self, tenant: &str, role: Role, name: &str) -> bool {
        self.record(tenant, role, name)
            .is_some_and(|record| record.revoked)
    }

    pub fn is_draining(&self, tenant: &str, host: &str) -> bool {
        self.record(tenant, Role::Host, host)
            .is_some_and(|record| record.draining)
    }

    pub fn revoked_approvers(&self, tenant: &str) -> Vec<String> {
        let records = self.0.identities.iter();
        let own = records.filter(|record| record.revoked && record.tenant == tenant);
        own.filter(|record| record.role == Role::Approver.as_str())
            .map(|record| record.name.clone())
            .collect()
    }

    fn record(&self, tenant: &str, role: Role, name: &str) -> Option<&IdentityRecord> {
        let (records, wanted) = (&self.0.identities, (tenant, role.as_str(), name));
        let found = records.binary_search_by(|record| key(record).cmp(&wanted));
        records.get(found.ok()?)
    }
}

pub fn admit_record(record: &IdentityRecord, issued: SystemTime) -> Result<(), Failure> {
    if !record.revoked && (record.revoke_time.is_none() || issued > system_time(record.revoke_time))
    {
        return Ok(());
    }
    let IdentityRecord { role, name, .. } = record;
    let time = humantime::format_rfc3339_seconds(system_time(record.revoke_time));
    let why = format!(
        "The identity {role}/{name} was revoked at {time}. To join again, ask an admin for a token from `countersign \
         pair {role} {name}`."
    );
    Err(Failure::new(Reason::Denied, why).with("cause", "revoked"))
}

fn key(record: &IdentityRecord) -> (&str, &str, &str) {
    (&record.tenant, &record.role, &record.name)
}
