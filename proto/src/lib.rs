//! Countersign's gRPC protocol, and the rules that broker and host must compute alike.

pub mod action;
#[doc(hidden)]
pub mod browser_settings;
pub mod certificate;
pub mod digest;
mod dispatch;
pub mod effect;
mod failure;
pub mod hash;
pub mod identity;
pub mod ids;
pub mod json;
pub mod keys;
pub mod limits;
pub mod network;
pub mod origin;
#[doc(hidden)]
pub mod point;
#[doc(hidden)]
pub mod policy;
pub mod pool;
mod runtime;
#[doc(hidden)]
pub mod subject;
pub mod text;
pub mod time;
#[doc(hidden)]
pub mod verb;
mod write;

pub use runtime::{config, credentials, dial, duration, files, join, renewal, trace};
#[doc(hidden)]
pub use runtime::{pem, trust};
pub use v1::{Failure, Reason};

/// The messages and services of `countersign.v1`.
#[allow(clippy::large_enum_variant)]
pub mod v1 {
    tonic::include_proto!("countersign.v1");
}

/// The encoded `FileDescriptorSet` of `countersign.v1`, for reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// The revision of the host link's protocol. It rises only when an older peer could no longer keep
/// the promises.
pub const PROTOCOL_REVISION: u32 = 1;
