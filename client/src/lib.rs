//! The Rust SDK for Countersign, and the MCP server built on it.
//!
//! There is one client for each role: an [`Agent`] opens a [`Session`] and acts in it, an
//! [`Approver`] decides, and an [`Admin`] operates the broker. Each needs a [`Connection`] made
//! with a certificate of that role.
//!
//! ```no_run
//! use std::time::Duration;
//!
//! use countersign_client::{Agent, Home, Status, action};
//!
//! # async fn order() -> countersign_client::Result<()> {
//! // The broker and the identity that `countersign up` made on this machine.
//! let agent = Agent::new(Home::locate()?.connect("agent").await?);
//! let session = agent.open("default").await?;
//! session.act(action::navigate("https://shop.example/checkout")).await?.succeeded()?;
//!
//! let pay = session.locate("button", "Pay").await?;
//! let step = session
//!     .act(action::click(pay))
//!     .request_id("order-1042") // Repeat the call with this id as often as you like: it pays once.
//!     .wait_for_approval(Duration::from_secs(120))
//!     .await?;
//! match step.status() {
//!     Status::Succeeded => println!("paid"),
//!     Status::AwaitingApproval => println!("nobody has decided on {} yet", step.action_id()),
//!     Status::Failed | Status::Canceled => println!("not paid: {:?}", step.failure()),
//!     Status::Unknown => println!("it may have run: look at the shop before ordering again"),
//! }
//! session.close().await?;
//! # Ok(())
//! # }
//! ```
//!
//! # Errors and retries
//!
//! An action that fails is an answer: a [`Step`] whose status says so. An `Err` is a [`Failure`] of
//! the call, with a stable [`Reason`]. While the broker cannot be reached, calls that are safe to
//! repeat are repeated for a few seconds, always under the same request id. If that does not help,
//! [`may_have_run`] tells whether the action's fate is open.
//!
//! Every call carries the current `tracing` span as W3C trace context.

mod act;
pub mod action;
mod admin;
mod agent;
mod approver;
mod artifact;
mod connection;
mod delegation;
mod fleet;
mod home;
pub mod mcp;
pub mod report;
mod session;
mod sign_ins;
mod snapshot;
mod step;
mod vault;

pub use act::{Act, Execute, may_have_run};
pub use admin::Admin;
pub use agent::Agent;
pub use approver::{Approver, Decision};
pub use connection::Connection;
pub use countersign_proto::v1::{self, Reason};
pub use countersign_proto::{Failure, credentials::Credentials};
pub use delegation::Reach;
pub use fleet::Fleet;
pub use home::Home;
pub use session::Session;
pub use snapshot::find_ref;
pub use step::{Status, Step};

/// The result of a call.
pub type Result<T> = std::result::Result<T, Failure>;
