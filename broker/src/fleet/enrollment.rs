//! Issues certificates: the first for a join token, and each later one for the one before it.

use std::time::{Duration, SystemTime};

use countersign_proto::digest::sha256_hex;
use countersign_proto::identity::{Principal, check_name};
use countersign_proto::ids::random_token;
use countersign_proto::time::{system_time, timestamp};
use countersign_proto::v1::{EnrollRequest, EnrollResponse, RenewResponse};
use countersign_proto::{Failure, Reason};
use rcgen::{CertificateSigningRequestParams, PublicKey};

use super::members::next_record;
use super::{Fleet, change, entry, tokens};
use crate::admission::admit_record;
use crate::authority::Issuer;
use crate::ledger::{Change, IdentityRecord, TokenRecord};

pub async fn enroll(fleet: &Fleet, request: &EnrollRequest) -> Result<EnrollResponse, Failure> {
    let (issuer, hash) = (fleet.issuer()?, sha256_hex(&request.secret));
    // Anybody can call this, so a bad token is turned away before it can hold up a change.
    usable_token(fleet, &hash).await?;
    let key = public_key(&request.certificate_request)?;
    let certificate = change(fleet, || async {
        let token = usable_token(fleet, &hash).await?;
        let who = name_holder(fleet, &token, &request.name).await?;
        let mut record = IdentityRecord {
            revoked: false,
            ..next_record(fleet, &who).await?
        };
        // Making a token after the revocation is how an admin takes an identity back.
        admit_record(&record, system_time(token.create_time))?;
        let certificate = issue(issuer, &who, &key, &mut record, SystemTime::UNIX_EPOCH)?;
        let facts = [("token_id", tokens::id(&token))];
        let audit = [entry(&who.tenant, "identity.enrolled", &who, &facts)];
        let token = Some(TokenRecord {
            revision: token.revision + 1,
            uses_left: token.uses_left - 1,
            ..token
        });

        let mut change = Change::audited(audit);
        change.identity = Some(record);
        change.token = token;
        fleet.ledger.commit(change).await?;
        Ok(certificate)
    });
    Ok(EnrollResponse {
        certificate: certificate.await?,
        authority: issuer.authority()?.trusted(),
    })
}

/// `issued` and `expires` are those of the certificate that the caller has now.
pub async fn renew(
    fleet: &Fleet,
    who: &Principal,
    (issued, expires): (SystemTime, SystemTime),
    certificate_request: &str,
) -> Result<RenewResponse, Failure> {
    let (issuer, key) = (fleet.issuer()?, public_key(certificate_request)?);
    let certificate = change(fleet, || async {
        // Judged by the record that the commit depends on, so no renewal slips past a revocation.
        let mut record = next_record(fleet, who).await?;
        admit_record(&record, issued)?;
        let certificate = issue(issuer, who, &key, &mut record, expires)?;
        let audit = vec![entry(&who.tenant, "identity.renewed", who, &[])];

        let mut change = Change::audited(audit);
        change.identity = Some(record);
        fleet.ledger.commit(change).await?;
        Ok(certificate)
    });
    Ok(RenewResponse {
        certificate: certificate.await?,
        authority: issuer.authority()?.trusted(),
    })
}

async fn usable_token(fleet: &Fleet, hash: &str) -> Result<TokenRecord, Failure> {
    let refuse = |why: &str| {
        Failure::new(
            Reason::Unauthenticated,
            format!("The join token {why}. Get a new one from `countersign pair`."),
        )
    };
    let token = fleet.ledger.token(hash).await?;
    let token = token.ok_or_else(|| refuse("is unknown to this broker"))?;
    if token.uses_left == 0 {
        return Err(refuse("was already used, or was withdrawn"));
    }
    if system_time(token.expire_time) <= SystemTime::now() {
        return Err(refuse("has expired"));
    }
    let admission = fleet.access.admission();
    admission.admit_tenant(&token.tenant)?;
    if admission
        .admit(&token.creator.parse()?, system_time(token.create_time))
        .is_err()
    {
        let why =
            "The admin who made the join token was revoked. Get a new one from `countersign pair`.";
        return Err(Failure::new(Reason::Denied, why));
    }
    Ok(token)
}

/// A host that names itself never gets a name in use, since it would then stand in for that host.
async fn name_holder(fleet: &Fleet, token: &TokenRecord, wish: &str) -> Result<Principal, Failure> {
    let named = |name: &str| {
        Principal::new(
            &fleet.principal.trust_domain,
            &token.tenant,
            token.role.parse()?,
            name,
        )
    };
    if !token.name.is_empty() {
        return named(&token.name);
    }
    let wish = if wish.is_empty() { "host" } else { wish };
    check_name("host", wish)?;
    let mut who = named(wish)?;
    loop {
        let record = next_record(fleet, &who).await?;
        // A revoked member of a pool that is restarted with the pool's token must not come back
        // under another name.
        if record.revoked && token.uses > 1 {
            admit_record(&record, SystemTime::now())?;
        }
        let seen = fleet.access.seen.lock().get(&who).copied();
        let seen = seen.unwrap_or(SystemTime::UNIX_EPOCH);
        if record.revoke_time.is_none()
            && system_time(record.expire_time).max(seen) < SystemTime::now()
        {
            return Ok(who);
        }
        who = named(&format!("{wish:.59}-{:.4}", random_token()))?;
    }
}

/// Signs a certificate that lasts at least until `not_before_end`, and notes it in the record.
fn issue(
    issuer: &Issuer,
    who: &Principal,
    key: &PublicKey,
    record: &mut IdentityRecord,
    not_before_end: SystemTime,
) -> Result<String, Failure> {
    // After the revocation, even if another broker's clock is ahead of this one's.
    let issued = SystemTime::now().max(system_time(record.revoke_time) + Duration::from_micros(1));
    let expires = (issued + issuer.lifetime).max(not_before_end);
    record.issue_time = Some(timestamp(issued));
    record.expire_time = Some(timestamp(expires.max(system_time(record.expire_time))));
    issuer.authority()?.certify(who, key, issued, expires)
}

fn public_key(request: &str) -> Result<PublicKey, Failure> {
    let parsed = CertificateSigningRequestParams::from_pem(request).map_err(|error| {
        Failure::invalid(format!(
            "The certificate request is unusable: {error}. Send PKCS #10 in PEM, without extensions."
        ))
    });
    Ok(parsed?.public_key)
}
