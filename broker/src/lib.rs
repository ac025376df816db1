//! Countersign's broker: the authority over sessions, policy and approvals. It knows no CDP.
//!
//! A call enters through `api`, which turns the certificate into a caller. Each session has a task
//! in `sessions` that feeds events to the pure [`machine`], commits the resulting change to the
//! [`ledger`], and only then lets a host in `hosts` hear of it.

mod api;
mod artifacts;
mod audit;
mod authority;
mod config;
mod console;
mod fleet;
mod hosts;
pub mod ledger;
pub mod machine;
mod metrics;
mod migrate;
mod policy;
mod replicas;
mod restore;
mod server;
mod sessions;
mod state;
mod state_folder;
mod summary;
mod tls;
mod upkeep;
mod webhooks;

pub use audit::verify_audit;
pub use authority::Authority;
pub use config::{BrokerConfig, Config, Limits, Webhook, WebhookEvent};
pub use ledger::DatabaseUrl;
pub use migrate::migrate;
pub use policy::{ActionQuery, Explanation, Profile, suggest_rules};
pub use restore::{mark_restored, restore};
pub use server::Broker;
pub use state_folder::check_ledger_present;
