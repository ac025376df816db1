//! Replaces the broker's CA in two steps, between which every identity renews.
//!
//! The first CA may sign no other, so the next cannot be vouched for by it. Each identity instead
//! learns of the next from the broker that it already trusts.

use std::collections::{BTreeSet, HashSet};
use std::time::SystemTime;

use countersign_proto::identity::Principal;
use countersign_proto::time::{system_time, timestamp};
use countersign_proto::v1::{IdentityStatus, RotateAuthorityResponse};
use countersign_proto::{Failure, Reason};

use super::{Fleet, members};
use crate::ledger::{Change, DelegationRecord};

const LISTED: usize = 1000;

pub async fn begin(fleet: &Fleet, by: &Principal) -> Result<(), Failure> {
    let issuer = fleet.issuer()?;
    if issuer.authority()?.next_sha256()?.is_none() {
        fleet
            .ledger
            .record(by, "authority.rotation_begun", &[])
            .await?;
        issuer.begin_rotation()?;
    }
    Ok(())
}

pub async fn finish(fleet: &Fleet, by: &Principal, force: bool) -> Result<(), Failure> {
    let RotateAuthorityResponse {
        next_sha256,
        waiting,
        ..
    } = status(fleet).await?;
    if next_sha256.is_empty() {
        let why = "No rotation is under way. Begin one with `countersign ca rotate`.";
        return Err(Failure::new(Reason::Conflict, why));
    }
    if let Some(first) = waiting.first().filter(|_| !force) {
        let why = format!(
            "{} of the identities, such as {}/{}, have no certificate from the new CA yet, and would be shut out. \
             `countersign ca` lists them. Wait, or revoke them, or add --force.",
            waiting.len(),
            first.role,
            first.name
        );
        return Err(Failure::new(Reason::Conflict, why));
    }

    let left_out = waiting.len().to_string();
    let details = [("sha256", &*next_sha256), ("left_out", &*left_out)];
    fleet
        .ledger
        .record(by, "authority.rotated", &details)
        .await?;
    fleet.issuer()?.finish_rotation()
}

pub async fn status(fleet: &Fleet) -> Result<RotateAuthorityResponse, Failure> {
    let authority = fleet.issuer()?.authority()?;
    let next_sha256 = authority.next_sha256()?;
    let waiting = match &next_sha256 {
        Some(next) => waiting(fleet, next).await?,
        None => Vec::new(),
    };

    Ok(RotateAuthorityResponse {
        sha256: hex::encode(authority.sha256()?),
        next_sha256: next_sha256.unwrap_or_default(),
        waiting,
    })
}

/// The CAs that `who` should trust, in PEM, or nothing under the operator's certificates. If it says
/// that its certificate is from the next, the rotation need not wait for it.
pub async fn check_in(
    fleet: &Fleet,
    (who, expires): (&Principal, SystemTime),
    issuer_sha256: &str,
) -> Result<String, Failure> {
    let Some(issuer) = &fleet.issuer else {
        return Ok(String::new());
    };
    let authority = issuer.authority()?;

    if authority.next_sha256()?.as_deref() == Some(issuer_sha256) {
        let key = mark(issuer_sha256, who.role.as_str(), &who.name);
        if fleet
            .ledger
            .delegations(&who.tenant, &key)
            .await?
            .is_empty()
        {
            let mut moved = DelegationRecord::blank(&who.tenant, key).next();
            moved.expire_time = Some(timestamp(expires));
            fleet
                .ledger
                .commit_with(Change::default(), vec![moved])
                .await?;
        }
    }
    Ok(authority.trusted())
}

async fn waiting(fleet: &Fleet, next: &str) -> Result<Vec<IdentityStatus>, Failure> {
    let recorded = fleet.ledger.tenants().await?.into_iter().map(|it| it.name);
    let mut tenants: BTreeSet<String> = recorded.collect();
    tenants.extend(fleet.access.seen.lock().keys().map(|it| it.tenant.clone()));

    let (mut waiting, now) = (Vec::new(), SystemTime::now());
    for tenant in tenants {
        let marks = fleet.ledger.delegations(&tenant, DelegationRecord::MOVED);
        let moved: HashSet<String> = marks.await?.into_iter().map(|it| it.key).collect();

        let is_waiting = |it: &IdentityStatus| {
            let is_member = it.role != "broker" && !it.revoked && system_time(it.expire_time) > now;
            is_member && !moved.contains(&mark(next, &it.role, &it.name))
        };
        let identities = members::identities(fleet, &tenant).await?;
        waiting.extend(identities.into_iter().filter(is_waiting));
    }
    waiting.truncate(LISTED);
    Ok(waiting)
}

/// The last slash keeps one name from being the start of another.
fn mark(authority: &str, role: &str, name: &str) -> String {
    format!("{}{authority}/{role}/{name}/", DelegationRecord::MOVED)
}
