//! Passkeys in the ledger. Each stands for the certificate from whose sign-in it was added, and
//! ends with that identity.

use std::time::SystemTime;

use countersign_proto::certificate::Certified;
use countersign_proto::digest::sha256_hex;
use countersign_proto::identity::Principal;
use countersign_proto::time::timestamp;
use countersign_proto::v1::{Passkey, PasskeySignature};
use countersign_proto::{Failure, Reason};

use crate::audit;
use crate::cluster::{name_caller, named_caller};
use crate::commits::ObservedLedger;
use crate::ledger::{Change, DelegationRecord};
use crate::webauthn::RelyingParty;

const PER_IDENTITY: usize = 16;

pub struct StoredPasskey {
    pub passkey: Passkey,
    pub holder: Certified,
    record: DelegationRecord,
}

pub fn relying_party(console_url: Option<&str>) -> Result<RelyingParty, Failure> {
    console_url.and_then(RelyingParty::at).ok_or_else(|| {
        Failure::invalid(
            "Passkeys need a console with a host name. Set `console_url` under [broker], such as \"http://localhost:7444\".",
        )
    })
}

/// The passkeys of those who pass `test`.
pub async fn all(
    ledger: &ObservedLedger,
    test: impl Fn(&Principal) -> bool,
) -> Result<Vec<StoredPasskey>, Failure> {
    let records = ledger.delegations(DelegationRecord::NO_TENANT, DelegationRecord::PASSKEYS);
    let stored = records.await?.into_iter().filter_map(StoredPasskey::of);
    Ok(stored.filter(|it| test(&it.holder.principal)).collect())
}

pub async fn find(
    ledger: &ObservedLedger,
    credential_id: &[u8],
) -> Result<Option<StoredPasskey>, Failure> {
    let key = format!("{}{}", DelegationRecord::PASSKEYS, id_of(credential_id));
    let mut records = ledger
        .delegations(DelegationRecord::NO_TENANT, &key)
        .await?;
    Ok(records.pop().and_then(StoredPasskey::of))
}

/// Stores a passkey whose creation has been verified.
pub async fn add(
    ledger: &ObservedLedger,
    holder: &Certified,
    made: PasskeySignature,
    label: String,
) -> Result<(), Failure> {
    let who = &holder.principal;
    if all(ledger, |it| it == who).await?.len() >= PER_IDENTITY {
        let why = format!("{who} has {PER_IDENTITY} passkeys. Remove one first.");
        return Err(Failure::new(Reason::Busy, why));
    }

    let passkey = Passkey {
        passkey_id: id_of(&made.credential_id),
        holder: who.to_string(),
        label,
        create_time: Some(timestamp(SystemTime::now())),
        last_use_time: None,
        credential_id: made.credential_id,
        public_key: made.public_key,
    };
    let key = format!("{}{}", DelegationRecord::PASSKEYS, passkey.passkey_id);
    let change = audited("passkey.added", &who.tenant, who, &passkey);

    // At revision 1 it cannot take the place of somebody else's.
    let record = DelegationRecord {
        passkey: Some(passkey),
        holder: name_caller(holder),
        ..DelegationRecord::blank(DelegationRecord::NO_TENANT, key).next()
    };
    ledger.commit_with(change, vec![record]).await
}

impl StoredPasskey {
    /// Records a sign-in. Each needs a later challenge than the one before, so none can be replayed.
    pub async fn sign_in(
        &self,
        ledger: &ObservedLedger,
        challenge_millis: u64,
    ) -> Result<(), Failure> {
        if challenge_millis <= self.record.challenge_millis {
            let why = "The passkey's answer has been used already. Try again.";
            return Err(Failure::new(Reason::Denied, why));
        }

        let passkey = Passkey {
            last_use_time: Some(timestamp(SystemTime::now())),
            ..self.passkey.clone()
        };
        let who = &self.holder.principal;
        let change = audited("console.signed_in", &who.tenant, who, &passkey);
        let record = DelegationRecord {
            passkey: Some(passkey),
            challenge_millis,
            ..self.record.next()
        };
        ledger.commit_with(change, vec![record]).await
    }

    pub async fn remove(&self, ledger: &ObservedLedger, by: &Principal) -> Result<(), Failure> {
        let change = audited(
            "passkey.removed",
            &self.holder.principal.tenant,
            by,
            &self.passkey,
        );
        let ended = self.record.ended(SystemTime::now());
        ledger.commit_with(change, vec![ended]).await
    }

    fn of(record: DelegationRecord) -> Option<Self> {
        Some(Self {
            passkey: record.passkey.clone()?,
            holder: named_caller(record.holder.as_bytes())?,
            record,
        })
    }
}

fn id_of(credential_id: &[u8]) -> String {
    format!("psk_{}", &sha256_hex(credential_id)[..32])
}

fn audited(event: &str, tenant: &str, by: &Principal, passkey: &Passkey) -> Change {
    let mut entry = audit::entry(tenant, event, &by.to_string(), SystemTime::now());
    let facts = [
        ("passkey_id", passkey.passkey_id.clone()),
        ("holder", passkey.holder.clone()),
        ("label", passkey.label.clone()),
        ("key_sha256", sha256_hex(&passkey.public_key)),
    ];
    entry.details = facts.map(|(key, value)| (key.to_owned(), value)).into();
    Change::audited([entry])
}
