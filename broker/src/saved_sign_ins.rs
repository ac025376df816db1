//! The sign-ins of profiles with `storage = "per_user"`, and the links by which users fill them.
//! The ledger knows whose they are; the cookies stay on a host.

use std::time::{Duration, SystemTime};

use countersign_proto::certificate::Certified;
use countersign_proto::digest::sha256_hex;
use countersign_proto::ids::random_token;
use countersign_proto::text::quoted;
use countersign_proto::time::{system_time, timestamp};
use countersign_proto::v1::SignIn;
use countersign_proto::{Failure, Reason};

use crate::audit;
use crate::cluster::named_caller;
use crate::commits::ObservedLedger;
use crate::ledger::{Change, DelegationRecord, SignInLink};

/// The agent as which the broker opens a browser for a link. No certificate of this name is admitted.
pub const LINK_AGENT: &str = "countersign.sign-in-link";
const PER_PROFILE: usize = 10_000;

pub struct SavedSignIn {
    pub sign_in: SignIn,
    pub link: Option<SignInLink>,
    record: DelegationRecord,
}

/// In the order of their keys.
pub async fn all(
    ledger: &ObservedLedger,
    tenant: &str,
    profile: &str,
) -> Result<Vec<SavedSignIn>, Failure> {
    let prefix = format!("{}{profile}/", DelegationRecord::SIGN_INS);
    let records = ledger.delegations(tenant, &prefix).await?;
    Ok(records.into_iter().filter_map(SavedSignIn::of).collect())
}

/// Also one that is being deleted.
pub async fn find(
    ledger: &ObservedLedger,
    (tenant, profile, user): (&str, &str, &str),
) -> Result<SavedSignIn, Failure> {
    let record = stored(ledger, tenant, &key(profile, user)).await?;
    SavedSignIn::of(record).ok_or_else(|| absent(profile, user))
}

pub async fn usable(
    ledger: &ObservedLedger,
    (tenant, profile, user): (&str, &str, &str),
) -> Result<SavedSignIn, Failure> {
    let found = find(ledger, (tenant, profile, user)).await?;
    match found.sign_in.deleting {
        true => Err(absent(profile, user)),
        false => Ok(found),
    }
}

pub async fn create(
    ledger: &ObservedLedger,
    by: &str,
    (tenant, profile, user): (&str, &str, &str),
) -> Result<SignIn, Failure> {
    let record = stored(ledger, tenant, &key(profile, user)).await?;
    match record.sign_in {
        Some(sign_in) if sign_in.deleting => {
            let why = "That user's last sign-in is not erased yet. Delete it again first.";
            return Err(Failure::new(Reason::Conflict, why));
        }
        Some(sign_in) => return Ok(sign_in),
        None => {}
    }
    if all(ledger, tenant, profile).await?.len() >= PER_PROFILE {
        let why = format!("The profile {profile} has {PER_PROFILE} sign-ins. Delete some first.");
        return Err(Failure::new(Reason::Busy, why));
    }

    let sign_in = SignIn {
        sign_in_id: random_token()[..32].to_owned(),
        profile: profile.to_owned(),
        user: user.to_owned(),
        create_time: Some(timestamp(SystemTime::now())),
        ..Default::default()
    };
    let mut created = SavedSignIn {
        sign_in,
        link: None,
        record,
    };
    created.save(ledger, "sign_in.created", by).await?;
    Ok(created.sign_in)
}

/// Whether the token is a link's, and not a console sign-in's.
pub fn is_link_token(token: &str) -> bool {
    token.contains('/')
}

/// The sign-in whose live link has this token, with the link and the approver who made it.
pub async fn by_token(
    ledger: &ObservedLedger,
    token: &str,
) -> Result<(SavedSignIn, SignInLink, Certified), Failure> {
    let (place, _) = token.rsplit_once('/').ok_or_else(spent)?;
    let (tenant, name) = place.split_once('/').ok_or_else(spent)?;
    let key = format!("{}{name}", DelegationRecord::SIGN_INS);
    let found = SavedSignIn::of(stored(ledger, tenant, &key).await?).ok_or_else(spent)?;

    let is_live = |link: &SignInLink| {
        link.digest == sha256_hex(token.as_bytes())
            && system_time(link.expire_time) > SystemTime::now()
    };
    let link = found.link.clone().filter(is_live).ok_or_else(spent)?;
    let maker = named_caller(link.maker.as_bytes()).ok_or_else(spent)?;
    Ok((found, link, maker))
}

pub fn spent() -> Failure {
    let why = "This link has been used or has expired. Ask for a new one.";
    Failure::new(Reason::Expired, why)
}

impl SavedSignIn {
    fn of(record: DelegationRecord) -> Option<Self> {
        Some(Self {
            sign_in: record.sign_in.clone()?,
            link: record.link.clone(),
            record,
        })
    }

    pub fn key(&self) -> &str {
        &self.record.key
    }

    /// Gives `link` a new token and makes it the only one. The token counts once this is saved.
    pub fn set_link(&mut self, link: SignInLink, lifetime: Duration) -> String {
        let name = self.key().trim_start_matches(DelegationRecord::SIGN_INS);
        let token = format!("{}/{name}/{}", self.record.tenant, random_token());

        self.link = Some(SignInLink {
            digest: sha256_hex(token.as_bytes()),
            expire_time: Some(timestamp(SystemTime::now() + lifetime)),
            ..link
        });
        token
    }

    /// `Conflict`: another call has changed it since it was read.
    pub async fn save(
        &mut self,
        ledger: &ObservedLedger,
        event: &str,
        by: &str,
    ) -> Result<(), Failure> {
        let next = DelegationRecord {
            sign_in: Some(self.sign_in.clone()),
            link: self.link.clone(),
            expire_time: None,
            ..self.record.next()
        };
        let audited = self.audited(event, by);
        ledger.commit_with(audited, vec![next.clone()]).await?;
        self.record = next;
        Ok(())
    }

    pub async fn remove(self, ledger: &ObservedLedger, by: &str) -> Result<(), Failure> {
        let ended = self.record.ended(SystemTime::now());
        let audited = self.audited("sign_in.deleted", by);
        ledger.commit_with(audited, vec![ended]).await
    }

    fn audited(&self, event: &str, by: &str) -> Change {
        let mut entry = audit::entry(&self.record.tenant, event, by, SystemTime::now());
        entry.profile.clone_from(&self.sign_in.profile);
        let user = self.sign_in.user.clone();
        entry.details.insert("user".to_owned(), user);
        Change::audited([entry])
    }
}

/// A user's name may hold anything, and no digest is the start of another.
fn key(profile: &str, user: &str) -> String {
    let digest = sha256_hex(user.as_bytes());
    format!("{}{profile}/{}", DelegationRecord::SIGN_INS, &digest[..32])
}

/// The record at the key, or a blank one.
async fn stored(
    ledger: &ObservedLedger,
    tenant: &str,
    key: &str,
) -> Result<DelegationRecord, Failure> {
    // The key may come from a stranger, and a short one would read every record that it starts.
    let is_whole = key.rsplit('/').next().is_some_and(|last| last.len() == 32);
    let mut records = match is_whole {
        true => ledger.delegations(tenant, key).await?,
        false => Vec::new(),
    };
    records.retain(|record| record.key == key);
    Ok(records
        .pop()
        .unwrap_or_else(|| DelegationRecord::blank(tenant, key)))
}

fn absent(profile: &str, user: &str) -> Failure {
    let why = match user {
        "" => format!(
            "The profile {profile} keeps a sign-in for each user, so say whose. Set the owner's `actor_id` (on the \
             command line, `--actor NAME`)."
        ),
        _ => format!(
            "{} has no sign-in under the profile {profile}. An approver makes one with `countersign sign-ins link`.",
            quoted(user)
        ),
    };
    Failure::new(Reason::NotFound, why).with("missing", "sign-in")
}
