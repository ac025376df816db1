//! The broker's tests that need a PostgreSQL server, on the rig of those that need none.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[allow(dead_code)]
#[path = "../broker/fake_host.rs"]
mod fake_host;
#[path = "../broker/format_1.rs"]
mod format_1;
#[path = "../broker/ledger/mod.rs"]
mod ledger;
#[allow(dead_code)]
#[path = "../broker/rig.rs"]
mod rig;
#[allow(dead_code)]
#[path = "../broker/writes.rs"]
mod writes;

mod budgets;
mod contract;
mod limits;
mod replica_storage;
mod replicas;
