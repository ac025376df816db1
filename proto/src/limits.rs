//! The bounds that are part of the protocol, and so are not configurable.

/// The largest gRPC message, in either direction.
pub const MESSAGE_BYTES: usize = 4 << 20;
/// The largest chunk of an artifact.
pub const CHUNK_BYTES: usize = 256 << 10;
/// The longest id, ref, name or owner field.
pub const ID_BYTES: usize = 128;
/// The longest list within an action: fields, options, files or pinned refs.
pub const LIST_ITEMS: usize = 100;
/// The longest failure message. Percent-encoded, it still fits in gRPC trailers.
pub const FAILURE_BYTES: usize = 1500;
/// A secret or storage state on its way to a host.
#[doc(hidden)]
pub const SEALED_BYTES: usize = 1 << 20;
