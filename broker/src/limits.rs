//! The `[limits]` table.

use std::time::Duration;

use countersign_proto::action::Bounds;
use countersign_proto::limits::{CHUNK_BYTES, MESSAGE_BYTES};
use countersign_proto::time::{LONGEST, to_wire};
use countersign_proto::v1::SessionLimits;
use countersign_proto::{Failure, Reason};
use serde::Deserialize;

/// `docs/configuration.md` says what each key bounds.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    #[serde(deserialize_with = "countersign_proto::duration::deserialize")]
    pub session: Duration,
    #[serde(deserialize_with = "countersign_proto::duration::deserialize")]
    pub idle: Duration,
    #[serde(deserialize_with = "countersign_proto::duration::deserialize")]
    pub prepared: Duration,
    #[serde(deserialize_with = "countersign_proto::duration::deserialize")]
    pub handoff: Duration,
    #[serde(deserialize_with = "countersign_proto::duration::deserialize")]
    pub action: Duration,
    #[serde(deserialize_with = "countersign_proto::duration::deserialize")]
    pub element_wait: Duration,
    #[serde(deserialize_with = "countersign_proto::duration::deserialize")]
    pub queue: Duration,
    #[serde(deserialize_with = "countersign_proto::duration::deserialize")]
    pub heartbeat: Duration,
    #[serde(deserialize_with = "countersign_proto::duration::deserialize")]
    pub grace: Duration,
    #[serde(deserialize_with = "countersign_proto::duration::deserialize")]
    pub artifact: Duration,
    #[serde(deserialize_with = "countersign_proto::duration::deserialize")]
    pub retention: Duration,
    #[serde(deserialize_with = "countersign_proto::duration::deserialize")]
    pub console_link: Duration,
    #[serde(deserialize_with = "countersign_proto::duration::deserialize")]
    pub console_sign_in: Duration,
    pub tabs: u32,
    pub snapshot_characters: u32,
    pub text_bytes: usize,
    pub url_bytes: usize,
    pub screenshot_bytes: u64,
    pub file_bytes: u64,
    pub message_bytes: usize,
    pub sessions_per_agent: usize,
    pub approvals_per_agent: usize,
    pub artifact_bytes_per_agent: u64,
    pub requests_per_second: u32,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            session: Duration::from_hours(1),
            idle: Duration::from_mins(10),
            prepared: Duration::from_mins(5),
            handoff: Duration::from_mins(5),
            action: Duration::from_secs(60),
            element_wait: Duration::from_secs(5),
            queue: Duration::from_secs(10),
            heartbeat: Duration::from_secs(2),
            grace: Duration::from_mins(2),
            artifact: Duration::from_hours(2),
            retention: Duration::from_hours(7 * 24),
            console_link: Duration::from_mins(5),
            console_sign_in: Duration::from_hours(12),
            tabs: 16,
            snapshot_characters: 24_000,
            text_bytes: 16 << 10,
            url_bytes: 8 << 10,
            screenshot_bytes: 8 << 20,
            file_bytes: 32 << 20,
            message_bytes: MESSAGE_BYTES / 2,
            sessions_per_agent: 100,
            approvals_per_agent: 50,
            artifact_bytes_per_agent: 2 << 30,
            requests_per_second: 1000,
        }
    }
}

impl Limits {
    pub(crate) fn check(&self) -> Result<(), Failure> {
        for (key, value) in [
            ("session", self.session),
            ("idle", self.idle),
            ("prepared", self.prepared),
            ("handoff", self.handoff),
            ("action", self.action),
            ("element_wait", self.element_wait),
            ("queue", self.queue),
            ("heartbeat", self.heartbeat),
            ("grace", self.grace),
            ("artifact", self.artifact),
            ("retention", self.retention),
            ("console_link", self.console_link),
            ("console_sign_in", self.console_sign_in),
        ] {
            if !(Duration::from_millis(10)..=LONGEST).contains(&value) {
                return Err(Failure::invalid(format!(
                    "`{key}` must be between 10ms and 10 years."
                )));
            }
        }
        // What an agent sends must still fit in a message to the host, and an observation in one
        // from it.
        let most = MESSAGE_BYTES as u64 / 2;
        for (key, value, range) in [
            ("tabs", self.tabs.into(), 1..=128),
            (
                "snapshot_characters",
                self.snapshot_characters.into(),
                1000..=most / 4,
            ),
            ("text_bytes", self.text_bytes as u64, 1..=most),
            ("url_bytes", self.url_bytes as u64, 1..=most),
            (
                "message_bytes",
                self.message_bytes as u64,
                2 * CHUNK_BYTES as u64..=most,
            ),
            (
                "requests_per_second",
                self.requests_per_second.into(),
                1..=u32::MAX.into(),
            ),
        ] {
            if !range.contains(&value) {
                return Err(Failure::invalid(format!(
                    "`{key}` must be between {} and {}.",
                    range.start(),
                    range.end()
                )));
            }
        }
        Ok(())
    }

    pub(crate) fn bounds(&self) -> Bounds {
        Bounds {
            text_bytes: self.text_bytes,
            url_bytes: self.url_bytes,
        }
    }

    pub(crate) fn for_host(&self) -> SessionLimits {
        SessionLimits {
            // The broker ends the session first, and can then say why.
            lifetime: Some(to_wire(self.session + Duration::from_secs(10))),
            prepared: Some(to_wire(self.prepared)),
            action: Some(to_wire(self.action)),
            element_wait: Some(to_wire(self.element_wait)),
            tabs: self.tabs,
            snapshot_characters: self.snapshot_characters,
            screenshot_bytes: self.screenshot_bytes,
            file_bytes: self.file_bytes,
        }
    }
}

/// What one agent may have only so much of.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Quota {
    Sessions,
    Approvals,
    Files,
}

impl Quota {
    pub fn most(self, limits: &Limits) -> u64 {
        match self {
            Self::Sessions => limits.sessions_per_agent as u64,
            Self::Approvals => limits.approvals_per_agent as u64,
            Self::Files => limits.artifact_bytes_per_agent,
        }
    }

    pub fn refusal(self, limits: &Limits) -> Failure {
        let most = self.most(limits);
        let (reason, why) = match self {
            Self::Sessions => (
                Reason::Busy,
                format!(
                    "This agent has {most} sessions, its limit (`sessions_per_agent`). Close one first."
                ),
            ),
            Self::Approvals => (
                Reason::Busy,
                format!(
                    "This agent has {most} actions awaiting approval, its limit. Nothing ran; cancel some."
                ),
            ),
            Self::Files => (
                Reason::StoreFull,
                format!(
                    "This agent's files would exceed {most} bytes (`artifact_bytes_per_agent`). Wait until some expire."
                ),
            ),
        };
        Failure::new(reason, why).with("limit", self.key())
    }

    pub fn has_caused(self, failure: &Failure) -> bool {
        failure
            .details
            .get("limit")
            .is_some_and(|key| key == self.key())
    }

    fn key(self) -> &'static str {
        match self {
            Self::Sessions => "sessions_per_agent",
            Self::Approvals => "approvals_per_agent",
            Self::Files => "artifact_bytes_per_agent",
        }
    }
}
