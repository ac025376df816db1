//! The messages between host and extension, one JSON object a frame. They may hold secrets and
//! typed text, so none has `Debug`. `extension/link.js` has the other side.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::machine::Attempt;

pub const PROTOCOL: u32 = 1;

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum ToExtension<'a> {
    Challenge {
        proofs: Vec<String>,
    },
    Welcome {
        person: &'a str,
    },
    Token {
        token: &'a str,
    },
    Ping,
    /// The extension shows this, and dials again only when the person says so.
    Goodbye {
        why: &'a str,
        /// It also returns the tabs.
        unpaired: bool,
    },
    /// When a session that the extension knows is no longer named here, it returns its tabs.
    Session {
        sessions: &'a [SessionView<'a>],
        /// For an extension that serves only one.
        session: Option<&'a SessionView<'a>>,
    },
    Attach {
        attempt: Attempt,
        session: &'a str,
    },
    /// The tab shows what the policy does not allow.
    Refuse {
        target: &'a str,
        why: &'a str,
    },
    Cdp {
        attempt: Attempt,
        message: &'a RawValue,
    },
}

#[derive(Serialize)]
pub struct SessionView<'a> {
    pub id: &'a str,
    pub profile: &'a str,
    /// "agent", "asked", "person" or "nobody".
    pub driver: &'static str,
    pub prompt: String,
}

#[derive(Deserialize)]
pub struct Hello {
    pub protocol: u32,
    pub nonce: String,
}

#[derive(Deserialize)]
pub struct Introduction {
    /// A pairing code or a token.
    pub secret: String,
    pub version: String,
    pub browser: String,
    #[serde(default)]
    pub serves_several: bool,
}

/// Flat, since serde cannot leave a part of a tagged enum unparsed.
#[derive(Deserialize)]
pub struct FromExtension<'a> {
    #[serde(rename = "type")]
    pub kind: Kind,
    #[serde(default)]
    pub attempt: Attempt,
    #[serde(borrow)]
    pub message: Option<&'a RawValue>,
    /// The session that the person is helping.
    pub session: Option<&'a str>,
    #[serde(default)]
    pub tabs: Vec<Tab>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Cdp,
    Attached,
    Tabs,
    Resume,
    Stop,
    /// The person has begun to do what the agent asked.
    Helping,
    /// The person has done what the agent asked.
    Done,
    /// A tab that lives on is no longer the session's.
    Taken,
    /// Input went to a tab in which the page's listeners come before the guard.
    Overheard,
    Pong,
}

#[derive(Deserialize)]
pub struct Tab {
    pub url: String,
    pub title: String,
}

impl ToExtension<'_> {
    pub fn text(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }
}
