//! The broker over real mutual TLS, against simulated hosts that speak the real protocol. These
//! tests need no browser and no database; those that need PostgreSQL are in `../postgres`.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod access;
mod approvals;
mod cards;
mod chats;
mod control;
mod delegation;
mod embedded;
mod enrollment;
mod fake_host;
mod files;
mod format_1;
mod grants;
mod housekeeping;
mod ledger;
mod looking_up;
mod pools;
mod proofs;
mod recovery;
mod revocation;
mod rig;
mod storage;
mod writes;
