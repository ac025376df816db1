//! What each process needs to take part in the protocol: its files, identity, connection and traces.
//!
//! All of the crate's I/O is here, and no other module uses this one. It cannot be a crate of its
//! own: it returns the generated `Failure`, and its modules are public at this crate's root.

pub mod config;
pub mod credentials;
pub mod dial;
pub mod duration;
pub mod files;
pub mod join;
pub mod pem;
pub mod renewal;
mod tls;
pub mod trace;
pub mod trust;
