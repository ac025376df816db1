//! Issues certificates: the first for a join token, and each later one for the one before it.

use std::time::{Duration, SystemTime};

use countersign_proto::digest::sha256_hex;
use countersign_proto::identity::{Principal, check_name};
use countersign_proto::ids::random_token;
use countersign_proto::time::{system_time, timestamp};
use countersign_proto::v1::{EnrollRequest, EnrollResponse};
use countersign_proto::{Failure, Reason};
use rcgen::{CertificateSigningRequestParams, PublicKey};

use super::admission::admit_record;
use super::members::next_record;
use super::{Issuer, change, entry, tokens};
use crate::ledger::{Change, IdentityRecord, TokenRecord};
use crate::state::State;

pub async fn enroll(state: &State, request: &EnrollRequest) -> Result<EnrollResponse, Failure> {
    let (issuer, hash) = (state.fleet.issuer()?, sha256_hex(&request.secret));
    // Anybody can call this, so a bad token is turned away before it can hold up a change.
    usable_token(state, &hash).await?;
    let key = public_key(&request.certificate_request)?;
    let certificate = change(state, || async {
        let token = usable_token(state, &hash).await?;
        let who = name_holder(state, &token, &request.name).await?;
        let mut record = IdentityRecord {
            revoked: false,
            ..next_record(state, &who).await?
        };
        // Making a token after the revocation is how an admin takes an identity back.
        admit_record(&record, system_time(token.create_time))?;
        let certificate = issue(issuer, &who, &key, &mut record, SystemTime::UNIX_EPOCH)?;
        let audit = vec![entry(
            &who.tenant,
            "identity.enrolled",
            &who,
            &[("token_id", tokens::id(&token))],
        )];
        let token = Some(TokenRecord {
            revision: token.revision + 1,
            uses_left: token.uses_left - 1,
            ..token
        });
        state
            .commit(Change {
                identity: Some(record),
                token,
                audit,
                ..Default::default()
            })
            .await?;
        Ok(certificate)
    });
    Ok(EnrollResponse {
        certificate: certificate.await?,
        authority: issuer.authority.certificate().to_owned(),
    })
}

/// `issued` and `expires` are those of the certificate that the caller has now.
pub async fn renew(
    state: &State,
    who: &Principal,
    (issued, expires): (SystemTime, SystemTime),
    certificate_request: &str,
) -> Result<String, Failure> {
    let (issuer, key) = (state.fleet.issuer()?, public_key(certificate_request)?);
    change(state, || async {
        // Judged by the record that the commit depends on, so no renewal slips past a revocation.
        let mut record = next_record(state, who).await?;
        admit_record(&record, issued)?;
        let certificate = issue(issuer, who, &key, &mut record, expires)?;
        let audit = vec![entry(&who.tenant, "identity.renewed", who, &[])];
        state
            .commit(Change {
                identity: Some(record),
                audit,
                ..Default::default()
            })
            .await?;
        Ok(certificate)
    })
    .await
}

async fn usable_token(state: &State, hash: &str) -> Result<TokenRecord, Failure> {
    let refuse = |why: &str| {
        Failure::new(
            Reason::Unauthenticated,
            format!("The join token {why}. Get a new one from `countersign pair`."),
        )
    };
    let token = state
        .ledger
        .token(hash)
        .await?
        .ok_or_else(|| refuse("is unknown to this broker"))?;
    if token.uses_left == 0 {
        return Err(refuse("was already used, or was withdrawn"));
    }
    if system_time(token.expire_time) <= SystemTime::now() {
        return Err(refuse("has expired"));
    }
    let admission = state.fleet.admission();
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
async fn name_holder(state: &State, token: &TokenRecord, wish: &str) -> Result<Principal, Failure> {
    let named = |name: &str| {
        Principal::new(
            &state.principal.trust_domain,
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
        let record = next_record(state, &who).await?;
        // A revoked member of a pool that is restarted with the pool's token must not come back
        // under another name.
        if record.revoked && token.uses > 1 {
            admit_record(&record, SystemTime::now())?;
        }
        let seen = state
            .fleet
            .seen
            .lock()
            .get(&who)
            .copied()
            .unwrap_or(SystemTime::UNIX_EPOCH);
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
    issuer.authority.certify(who, key, issued, expires)
}

fn public_key(request: &str) -> Result<PublicKey, Failure> {
    let parsed = CertificateSigningRequestParams::from_pem(request).map_err(|error| {
        Failure::invalid(format!(
            "The certificate request is unusable: {error}. Send PKCS #10 in PEM, without extensions."
        ))
    });
    Ok(parsed?.public_key)
}
