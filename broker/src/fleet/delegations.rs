//! Ends lasting grants and passkeys, one by one or with the identity that they belong to.

use std::time::SystemTime;

use countersign_proto::identity::{Principal, Role};
use countersign_proto::v1::{AuditEntry, Grant};
use countersign_proto::{Failure, Reason};

use crate::audit;
use crate::commits::ObservedLedger;
use crate::ledger::{Change, DelegationRecord};
use crate::machine::end_details;
use crate::sign_in::passkeys;

/// A busy agent's uses of a grant race with its end.
const ATTEMPTS: usize = 50;

/// Ends the tenant's lasting grants that pass `test`, and returns them.
pub async fn end_lasting_grants(
    ledger: &ObservedLedger,
    by: &Principal,
    tenant: &str,
    test: impl Fn(&Grant) -> bool,
    why: &str,
) -> Result<Vec<Grant>, Failure> {
    for _ in 0..ATTEMPTS {
        let mut records = ledger.delegations(tenant, DelegationRecord::GRANTS).await?;
        records.retain(|record| record.grant.as_ref().is_some_and(&test));
        if records.is_empty() {
            return Ok(Vec::new());
        }

        let now = SystemTime::now();
        let ended = records.iter().map(|record| record.ended(now)).collect();
        let grants: Vec<Grant> = records.into_iter().filter_map(|it| it.grant).collect();
        let entry = |grant: &Grant| AuditEntry {
            profile: grant.profile.clone(),
            details: end_details(grant, why),
            ..audit::entry(tenant, "grant.ended", &by.to_string(), now)
        };

        let change = Change::audited(grants.iter().map(entry).collect::<Vec<_>>());
        match ledger.commit_with(change, ended).await {
            Err(failure) if failure.reason() == Reason::Conflict => {}
            committed => return committed.map(|()| grants),
        }
    }
    let why = "The grant is being used too fast to be ended. Pause its sessions, and call again.";
    Err(Failure::new(Reason::Busy, why))
}

/// The revocation alone has voided these. This puts that in the audit log, and frees their places.
pub(super) async fn end_with_identity(
    ledger: &ObservedLedger,
    by: &Principal,
    who: &Principal,
) -> Result<(), Failure> {
    let rests_on_it = |grant: &Grant| match who.role {
        Role::Approver => grant.approver == who.name,
        Role::Agent => grant.agent == who.name,
        Role::Admin | Role::Host | Role::Broker => false,
    };
    let why = format!("{who} was revoked.");
    end_lasting_grants(ledger, by, &who.tenant, rests_on_it, &why).await?;

    for stored in passkeys::all(ledger, |holder| holder == who).await? {
        stored.remove(ledger, by).await?;
    }
    Ok(())
}
