//! The audit chain: each entry holds the hash of the one before it in its tenant.

use std::time::SystemTime;

use countersign_proto::Failure;
use countersign_proto::hash::audit_hash;
use countersign_proto::time::timestamp;
use countersign_proto::v1::{AuditEntry, VerifyAuditResponse};

use crate::ledger::{AuditMark, Ledger};

/// The principal of what follows from time or policy.
pub const BROKER: &str = "broker";

/// An entry that is not yet part of a chain.
pub fn entry(tenant: &str, event: &str, principal: &str, time: SystemTime) -> AuditEntry {
    AuditEntry {
        tenant: tenant.to_owned(),
        time: Some(timestamp(time)),
        event: event.to_owned(),
        principal: principal.to_owned(),
        ..Default::default()
    }
}

/// Checks exported entries. The first is taken on trust as far as what came before it.
pub fn verify_audit(entries: &[AuditEntry]) -> VerifyAuditResponse {
    let before = |first: &AuditEntry| AuditMark {
        sequence: first.sequence.saturating_sub(1),
        hash: first.previous_hash.clone(),
    };
    let mut report = begin(entries.first().map(before).unwrap_or_default());
    extend(&mut report, entries);
    report
}

/// Checks a tenant's stored chain, from the last pruned entry to the head.
pub async fn verify_stored(
    ledger: &dyn Ledger,
    tenant: &str,
) -> Result<VerifyAuditResponse, Failure> {
    loop {
        let chain = ledger.audit_chain(tenant).await?;
        let mut report = begin(chain.pruned.clone());
        while report.intact && report.pruned + report.entries < chain.head.sequence {
            let reached = report.pruned + report.entries;
            let limit = (chain.head.sequence - reached).min(1000) as usize;
            let entries = ledger.audit(tenant, reached, limit).await?;
            if entries.is_empty() {
                break;
            }
            extend(&mut report, &entries);
        }

        if report.intact && report.head_hash != chain.head.hash {
            let head = chain.head.sequence;
            report.intact = false;
            report.problem =
                format!("The entries do not lead to the recorded head, number {head}.");
        }
        // Pruning during the check leaves a gap that is no fault.
        if report.intact || ledger.audit_chain(tenant).await?.pruned == chain.pruned {
            return Ok(report);
        }
    }
}

fn begin(start: AuditMark) -> VerifyAuditResponse {
    VerifyAuditResponse {
        intact: true,
        pruned: start.sequence,
        head_hash: start.hash,
        ..Default::default()
    }
}

fn extend(report: &mut VerifyAuditResponse, entries: &[AuditEntry]) {
    for entry in entries {
        let expected = report.pruned.saturating_add(report.entries + 1);
        let fault = if entry.sequence != expected {
            "is missing or out of order"
        } else if entry.previous_hash != report.head_hash {
            "does not follow from the entry before it"
        } else if audit_hash(entry).as_ref() != Ok(&entry.hash) {
            "was changed after it was written"
        } else {
            report.entries += 1;
            report.head_hash.clone_from(&entry.hash);
            continue;
        };
        report.intact = false;
        report.problem = format!("Entry {expected} {fault}.");
        return;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chain() -> Vec<AuditEntry> {
        let mut head = AuditMark::default();
        let mut entries = vec![entry("t", "action.approved", "approver/a", SystemTime::now()); 4];
        entries
            .iter_mut()
            .for_each(|entry| head.append(entry).unwrap());
        entries
    }

    #[test]
    fn a_chain_verifies_from_any_entry_on() {
        let report = verify_audit(&chain()[1..]);
        assert_eq!((report.intact, report.pruned, report.entries), (true, 1, 3));
    }

    #[test]
    fn a_changed_removed_or_rehashed_entry_is_named() {
        let mut entries = chain();
        entries[1].principal = "approver/b".into();
        assert_eq!(
            verify_audit(&entries).problem,
            "Entry 2 was changed after it was written."
        );
        entries[1].hash = audit_hash(&entries[1]).unwrap();
        assert_eq!(
            verify_audit(&entries).problem,
            "Entry 3 does not follow from the entry before it."
        );
        entries.remove(1);
        assert_eq!(
            verify_audit(&entries).problem,
            "Entry 2 is missing or out of order."
        );
    }
}
