//! Countersign's broker: the authority over sessions, policy and approvals. It knows no CDP.
//!
//! A call enters through `api`, which turns the certificate into a caller. Each session has a task
//! in `sessions` that feeds events to the pure [`machine`], commits the resulting change to the
//! [`ledger`], and only then lets a host in `hosts` hear of it.

mod action_hash;
mod admission;
mod api;
mod artifacts;
mod audit;
mod audit_search;
mod authority;
mod budgets;
#[doc(hidden)]
pub mod card;
mod cluster;
mod commits;
mod config;
mod console;
mod fleet;
mod hosts;
pub mod ledger;
mod ledger_cap;
mod lifecycle;
mod limits;
pub mod machine;
mod metrics;
mod migrate;
mod monitoring;
mod policy;
mod rate;
mod receipts;
mod replicas;
mod restore;
mod saved_sign_ins;
mod server;
mod sessions;
mod sign_in;
mod state_folder;
mod summary;
mod tls;
mod upkeep;
mod watchers;
#[doc(hidden)]
pub mod web;
mod webauthn;
mod webhooks;

pub use audit::verify_audit;
pub use authority::Authority;
pub use config::{BrokerConfig, Config, Webhook, WebhookEvent};
pub use ledger::DatabaseUrl;
pub use limits::Limits;
pub use migrate::migrate;
pub use policy::{ActionQuery, Explanation, Profile, suggest_rules};
pub use receipts::verify_receipt;
pub use restore::{mark_restored, restore};
pub use server::{Broker, check_ledger_present};
