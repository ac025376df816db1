//! Countersign's worker host: runs prepared actions in Chromium, each at most once.

mod activity;
pub mod attached;
mod browsers;
pub mod cdp;
pub mod config;
mod diagnosis;
pub mod driver;
pub mod egress;
mod gate;
mod host;
pub mod journal;
pub mod launch;
mod link;
mod obstacles;
mod outbox;
mod pdf;
mod pending;
mod profiles;
pub mod receipt;
mod remote_vault;
mod secrets;
mod session;
mod setup;
mod timing;
mod transfer;
mod vault;
mod writes;

pub use config::Config;
pub use diagnosis::{Finding, diagnose, diagnose_setup, disk_is_full};
pub use host::{BrowserCheck, Host, Options};
pub use launch::sandbox;
pub use pdf::serve_as_pdf_reader;
pub use profiles::Profiles;
pub use secrets::{SecretInfo, SecretKind, Secrets};
pub use setup::Setup;
