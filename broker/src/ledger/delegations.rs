//! The records of what outlasts a session: grants, what budgets have spent, passkeys and users'
//! sign-ins. They share one table. The tags and keys are a released format.
//!
//! A broker that does not know the table approves nothing by it, so it needs no format of its own.

use std::time::SystemTime;

use countersign_proto::time::timestamp;
use countersign_proto::v1::{Grant, Passkey, SignIn};
use prost::Message;
use prost_types::Timestamp;

/// Each use is a new revision, so two who spend the last of something cannot both commit.
#[derive(Clone, PartialEq, Message)]
#[non_exhaustive]
pub struct DelegationRecord {
    #[prost(string, tag = 1)]
    pub tenant: String,
    /// Its kind and its name, as a path.
    #[prost(string, tag = 2)]
    pub key: String,
    #[prost(uint64, tag = 3)]
    pub revision: u64,
    /// From then on it means nothing, and retention may remove it.
    #[prost(message, optional, tag = 4)]
    pub expire_time: Option<Timestamp>,
    #[prost(message, optional, tag = 5)]
    pub grant: Option<Grant>,
    /// Oldest first.
    #[prost(message, repeated, tag = 6)]
    pub spends: Vec<Spend>,
    /// When the ledger was put back from a backup, which may lack what was spent before.
    #[prost(message, optional, tag = 7)]
    pub restore_time: Option<Timestamp>,
    #[prost(message, optional, tag = 8)]
    pub passkey: Option<Passkey>,
    /// The certificate from whose sign-in the passkey was added.
    #[prost(string, tag = 9)]
    pub holder: String,
    /// When the last challenge that the passkey signed in with was made.
    #[prost(uint64, tag = 10)]
    pub challenge_millis: u64,
    #[prost(message, optional, tag = 11)]
    pub sign_in: Option<SignIn>,
    #[prost(message, optional, tag = 12)]
    pub link: Option<SignInLink>,
}

/// The newest link by which a user may fill their sign-in.
#[derive(Clone, PartialEq, Message)]
#[non_exhaustive]
pub struct SignInLink {
    /// The SHA-256 of its token.
    #[prost(string, tag = 1)]
    pub digest: String,
    #[prost(message, optional, tag = 2)]
    pub expire_time: Option<Timestamp>,
    #[prost(string, tag = 3)]
    pub url: String,
    /// The approver's certificate.
    #[prost(string, tag = 4)]
    pub maker: String,
    /// Set once it is used. The token is then one that only the user's page has.
    #[prost(string, tag = 5)]
    pub session_id: String,
}

#[derive(Clone, PartialEq, Message)]
#[non_exhaustive]
pub struct Spend {
    #[prost(message, optional, tag = 1)]
    pub time: Option<Timestamp>,
    /// A decimal number.
    #[prost(string, tag = 2)]
    pub amount: String,
}

impl DelegationRecord {
    pub(crate) const GRANTS: &str = "grant/";
    pub(crate) const BUDGETS: &str = "budget/";
    pub(crate) const RESTORED: &str = "budget-restored";
    pub(crate) const PASSKEYS: &str = "passkey/";
    pub(crate) const SIGN_INS: &str = "sign-in/";
    /// A passkey is looked up before its tenant is known, so all are filed under this one.
    pub(crate) const NO_TENANT: &str = "";

    /// One that is not stored yet, at revision 0.
    pub fn blank(tenant: &str, key: impl Into<String>) -> Self {
        Self {
            tenant: tenant.to_owned(),
            key: key.into(),
            ..Self::default()
        }
    }

    /// What the keys of an agent's grants under a profile start with.
    pub(crate) fn grants_of(profile: &str, agent: &str) -> String {
        format!("{}{profile}/{agent}/", Self::GRANTS)
    }

    /// A copy to change and commit.
    #[must_use]
    pub fn next(&self) -> Self {
        Self {
            revision: self.revision + 1,
            ..self.clone()
        }
    }

    /// The next revision, which holds nothing.
    #[must_use]
    pub fn ended(&self, now: SystemTime) -> Self {
        Self {
            revision: self.revision + 1,
            expire_time: Some(timestamp(now)),
            ..Self::blank(&self.tenant, &self.key)
        }
    }
}
