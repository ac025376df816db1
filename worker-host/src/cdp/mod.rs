//! The Chrome DevTools Protocol over a byte stream: pipelined calls, flat sessions and events in
//! order.
//!
//! Commands are `headless_chrome`'s generated types, or those of `command`. Replies and events are
//! parsed by the caller into structs that name only the fields it needs.

pub(crate) mod command;
mod connection;
mod wire;

pub use connection::{Connection, Event, Reply, Session, SessionId};
pub use headless_chrome::protocol::cdp as protocol;
/// A reply whose content does not matter.
pub use serde::de::IgnoredAny as Ignored;
pub use wire::repair;

/// Why a call has no result.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the browser has closed its connection")]
    Closed,
    #[error("the tab, frame or worker is gone")]
    Detached,
    #[error("the page's process has crashed")]
    Crashed,
    #[error("the browser refused {method}: {message}")]
    Refused {
        method: &'static str,
        message: String,
    },
    /// Carries no detail, since a parser's message would quote the content.
    #[error("the browser's answer to {method} is too large or not understood")]
    Unreadable { method: &'static str },
}
