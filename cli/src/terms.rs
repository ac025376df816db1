//! What the terminal says about rules, grants and escalations.

use countersign_client::v1::{Approval, Grant, Invocation, InvocationState};

use crate::output::counted;

/// A card's rows on why it asks, what it takes, and what a grant from it would cover.
pub fn rows(record: &Invocation) -> Vec<(&'static str, String)> {
    let waits = record.state() == InvocationState::Prepared && record.approval.is_none();
    let mut rows = vec![("Why", record.ask_reason.clone())];
    if record.escalation.is_some() {
        rows.push(("Needs", needs(record)));
    }
    if waits {
        rows.extend(
            record
                .endorsements
                .iter()
                .map(|it| ("Agreed", approver(it))),
        );
    }
    if let Some(offer) = record.grant_offer.as_ref().filter(|_| waits) {
        rows.push(("Grantable", offer.covers.clone()));
    }
    rows.retain(|(_, value)| !value.is_empty());
    rows
}

/// "2 approvers, each with a passkey".
pub fn needs(record: &Invocation) -> String {
    let needed = record.escalation.unwrap_or_default();
    match (needed.approvers, needed.passkey) {
        (0 | 1, _) => "a passkey's signature, in the console".to_owned(),
        (count, true) => format!("{count} approvers, each with a passkey in the console"),
        (count, false) => format!("{count} different approvers"),
    }
}

/// On whose word it ran.
pub fn approver(approval: &Approval) -> String {
    let Approval {
        approver,
        person,
        rules,
        ..
    } = approval;
    let name = match (approver.as_str(), person.as_str()) {
        ("", _) => return rules.clone(),
        (_, "") => approver.clone(),
        _ => format!("{person} ({approver})"),
    };

    match (&approval.passkey, &approval.grant_ids[..]) {
        (Some(_), _) => format!("{name}, with a passkey"),
        (None, []) => name,
        (None, ids) => format!("{name}, by the grant {}", ids.join(" and ")),
    }
}

/// The sentence that follows the making of a grant.
pub fn granted(grant: &Grant) -> String {
    let times = match grant.max_uses.checked_sub(grant.uses) {
        Some(left) if grant.max_uses > 0 => counted(left as usize, "more time"),
        _ => "again".to_owned(),
    };
    let until = match (grant.session_id.is_empty(), grant.max_uses) {
        (false, _) => " in this session",
        (true, 0) => " until that is revoked",
        (true, _) => "",
    };
    let (who, covers) = (agent(grant), &grant.covers);
    format!("{who} may do this {times} without asking{until}: {covers}.")
}

pub fn agent(grant: &Grant) -> String {
    match grant.actor_id.as_str() {
        "" => grant.agent.clone(),
        actor => format!("{} for {actor}", grant.agent),
    }
}
