//! Makes, lists and withdraws join tokens.

use std::time::{Duration, SystemTime};

use countersign_proto::dial::parse_addresses;
use countersign_proto::digest::sha256_hex;
use countersign_proto::identity::{Principal, Role, check_name};
use countersign_proto::text::quoted;
use countersign_proto::time::{from_wire, system_time, timestamp};
use countersign_proto::v1::{
    CreateJoinTokenRequest, CreateJoinTokenResponse, JoinToken, JoinTokenStatus,
};
use countersign_proto::{Failure, Reason};
use ring::rand::{SystemRandom, generate};

use super::members::member_role;
use super::{Fleet, change, entry};
use crate::ledger::{Change, TokenRecord};

const LIFETIME: Duration = Duration::from_mins(5);
const LONGEST: Duration = Duration::from_hours(366 * 24);

pub async fn create(
    fleet: &Fleet,
    by: &Principal,
    request: CreateJoinTokenRequest,
) -> Result<CreateJoinTokenResponse, Failure> {
    let issuer = fleet.issuer()?;
    let lifetime = check(&request)?;
    let CreateJoinTokenRequest {
        tenant,
        role,
        name,
        address,
        uses,
        ..
    } = request;
    fleet.access.admission().admit_tenant(&tenant)?;
    let addresses = if address.is_empty() {
        issuer.addresses.clone()
    } else {
        vec![address]
    };
    let secret = generate::<[u8; 32]>(&SystemRandom::new());
    let secret = secret
        .map_err(|_| Failure::internal("The system has no randomness to give."))?
        .expose();
    let now = SystemTime::now();
    let record = TokenRecord {
        hash: sha256_hex(&secret),
        revision: 1,
        tenant: tenant.clone(),
        role: role.clone(),
        name: name.clone(),
        uses: uses.max(1),
        uses_left: uses.max(1),
        create_time: Some(timestamp(now)),
        expire_time: Some(timestamp(now + lifetime)),
        creator: by.uri(),
    };
    let (status, until) = (
        status(&record),
        humantime::format_rfc3339_seconds(now + lifetime).to_string(),
    );
    let uses = record.uses.to_string();
    let facts = [
        ("token_id", id(&record)),
        ("role", &role),
        ("name", &name),
        ("uses", &uses),
        ("until", &until),
    ];
    let audit = vec![entry(&tenant, "token.created", by, &facts)];

    let mut change = Change::audited(audit);
    change.token = Some(record);
    fleet.ledger.commit(change).await?;
    let authority_sha256 = issuer.authority()?.sha256()?.into();
    let token = JoinToken {
        secret: secret.to_vec().into(),
        authority_sha256,
        addresses,
        role,
        name,
        tenant,
    };
    Ok(CreateJoinTokenResponse {
        token: token.to_text(),
        status: Some(status),
        addresses: token.addresses,
    })
}

/// Those that can still be used, the first to expire first.
pub async fn usable(fleet: &Fleet, tenant: &str) -> Result<Vec<JoinTokenStatus>, Failure> {
    let mut records = fleet.ledger.tokens(tenant).await?;
    records.retain(|record| {
        record.uses_left > 0 && system_time(record.expire_time) > SystemTime::now()
    });
    records.sort_by_key(|record| system_time(record.expire_time));
    Ok(records.iter().map(status).collect())
}

pub async fn withdraw(
    fleet: &Fleet,
    by: &Principal,
    tenant: &str,
    token_id: &str,
) -> Result<(), Failure> {
    change(fleet, || async {
        let tokens = fleet.ledger.tokens(tenant).await?;
        let found = tokens.into_iter().find(|record| id(record) == token_id);
        let record = found.ok_or_else(|| {
            let why = format!(
                "There is no join token {}. `countersign identities` lists them.",
                quoted(token_id)
            );
            Failure::new(Reason::NotFound, why)
        })?;
        let token = Some(TokenRecord {
            revision: record.revision + 1,
            uses_left: 0,
            ..record
        });
        let facts = [("token_id", token_id)];
        let audit = [entry(tenant, "token.withdrawn", by, &facts)];

        let mut change = Change::audited(audit);
        change.token = token;
        fleet.ledger.commit(change).await
    })
    .await
}

/// Names a token in lists and in the audit log.
pub(super) fn id(record: &TokenRecord) -> &str {
    record.hash.get(..12).unwrap_or_default()
}

/// Returns the token's lifetime.
fn check(request: &CreateJoinTokenRequest) -> Result<Duration, Failure> {
    match (member_role(&request.role)?, request.name.as_str()) {
        (Role::Host, "") => {}
        // Ownership and a profile's admission go by name, so the holder must not choose it.
        (role, "") => {
            return Err(Failure::invalid(format!(
                "Name the {role}, as in `countersign pair {role} NAME`."
            )));
        }
        _ if request.uses > 1 => {
            return Err(Failure::invalid(
                "Only a token for hosts that name themselves can be used more than once.",
            ));
        }
        (_, name) => check_name("identity", name)?,
    }
    if !request.address.is_empty() {
        countersign_proto::action::within("address", &request.address, 1000)?;
        parse_addresses(&request.address)?;
    }
    let lifetime = request
        .lifetime
        .map_or(LIFETIME, |lifetime| from_wire(Some(lifetime)));
    if lifetime.is_zero() || lifetime > LONGEST {
        return Err(Failure::invalid(
            "A join token's lifetime must be above zero and at most a year.",
        ));
    }
    Ok(lifetime)
}

fn status(record: &TokenRecord) -> JoinTokenStatus {
    JoinTokenStatus {
        token_id: id(record).to_owned(),
        tenant: record.tenant.clone(),
        role: record.role.clone(),
        name: record.name.clone(),
        uses_left: record.uses_left,
        expire_time: record.expire_time,
    }
}
