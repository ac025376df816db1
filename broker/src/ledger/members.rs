//! The records of who belongs to the fleet. The tags are a released format: add fields, and never
//! renumber one.

use prost::Message;
use prost_types::Timestamp;

/// An identity that has enrolled, renewed, been revoked or been drained. A valid certificate needs
/// no record.
#[derive(Clone, PartialEq, Message)]
pub struct IdentityRecord {
    #[prost(string, tag = 1)]
    pub tenant: String,
    #[prost(string, tag = 2)]
    pub role: String,
    #[prost(string, tag = 3)]
    pub name: String,
    #[prost(uint64, tag = 4)]
    pub revision: u64,
    /// Of the newest certificate that a broker issued to it.
    #[prost(message, optional, tag = 5)]
    pub issue_time: Option<Timestamp>,
    #[prost(message, optional, tag = 6)]
    pub expire_time: Option<Timestamp>,
    /// Every certificate of it is refused.
    #[prost(bool, tag = 7)]
    pub revoked: bool,
    /// Certificates issued up to then stay refused once it is reinstated.
    #[prost(message, optional, tag = 8)]
    pub revoke_time: Option<Timestamp>,
    /// A host that gets no new sessions.
    #[prost(bool, tag = 9)]
    pub draining: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct TenantRecord {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(uint64, tag = 2)]
    pub revision: u64,
    #[prost(bool, tag = 3)]
    pub suspended: bool,
}

/// A join token. Its secret is stored nowhere.
#[derive(Clone, PartialEq, Message)]
pub struct TokenRecord {
    /// The SHA-256 of the secret, in hexadecimal.
    #[prost(string, tag = 1)]
    pub hash: String,
    #[prost(uint64, tag = 2)]
    pub revision: u64,
    #[prost(string, tag = 3)]
    pub tenant: String,
    #[prost(string, tag = 4)]
    pub role: String,
    /// Empty: the host names itself.
    #[prost(string, tag = 5)]
    pub name: String,
    #[prost(uint32, tag = 6)]
    pub uses: u32,
    #[prost(uint32, tag = 7)]
    pub uses_left: u32,
    #[prost(message, optional, tag = 8)]
    pub create_time: Option<Timestamp>,
    #[prost(message, optional, tag = 9)]
    pub expire_time: Option<Timestamp>,
    /// The URI of the admin who made it, whose revocation voids it.
    #[prost(string, tag = 10)]
    pub creator: String,
}

/// All that a broker must keep in memory to admit calls and place sessions.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Restrictions {
    /// Those for which [`IdentityRecord::is_restricted`] holds, by tenant, role and name.
    pub identities: Vec<IdentityRecord>,
    /// By name.
    pub suspended_tenants: Vec<String>,
}

impl IdentityRecord {
    /// Such a record is never pruned.
    pub fn is_restricted(&self) -> bool {
        self.revoke_time.is_some() || self.draining
    }
}
