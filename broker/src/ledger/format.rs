//! How both stores write a record: as its protobuf encoding, in format [`FORMAT`]. The redb file
//! compresses some, and has a format number of its own.
//!
//! Records embed wire messages, so a change to one of those is a change to the disk.
//! `tests/fixtures/stored-fields.txt` lists every stored field, and a test fails when they differ.

use countersign_proto::v1::AuditEntry;
use prost::{DecodeError, Message};

use super::{
    ArtifactRecord, AuditChain, DelegationRecord, IdentityRecord, InvocationRecord, Lease,
    PresenceRecord, SessionRecord, TenantRecord, TokenRecord,
};

/// Rises with each change that an older broker would misread.
pub const FORMAT: u64 = 1;

/// What the stores may write and read.
pub(crate) trait Record: Message + Default {
    fn to_stored(&self) -> Vec<u8> {
        self.encode_to_vec()
    }

    fn from_stored(bytes: &[u8]) -> Result<Self, DecodeError> {
        Self::decode(bytes)
    }
}

impl Record for ArtifactRecord {}
impl Record for AuditChain {}
impl Record for AuditEntry {}
impl Record for DelegationRecord {}
impl Record for IdentityRecord {}
impl Record for InvocationRecord {}
impl Record for Lease {}
impl Record for PresenceRecord {}
impl Record for SessionRecord {}
impl Record for TenantRecord {}
impl Record for TokenRecord {}
impl<R: Message + Default + std::fmt::Debug> Record for Stored<R> {}

/// A stored record, of which only the revision of the message in its first field is read.
#[derive(Clone, PartialEq, Message)]
pub struct Stored<R: Message + Default + std::fmt::Debug> {
    #[prost(message, required, tag = 1)]
    pub inner: R,
}

#[derive(Clone, PartialEq, Message)]
pub struct SessionRevision {
    #[prost(uint64, tag = 16)]
    pub revision: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct InvocationRevision {
    #[prost(uint64, tag = 13)]
    pub revision: u64,
}
