//! What the driver takes from a session's policy, with defaults for what that leaves out.

use std::time::Duration;

use countersign_proto::{time, v1};

use crate::timing;

#[derive(Default)]
pub struct Settings {
    pub limits: Limits,
    pub viewport: (u32, u32),
    pub ignore_selectors: Vec<String>,
    /// `approval = "write"`.
    pub holds_writes: bool,
    pub refuses_sockets: bool,
    /// The agent may run its own script.
    pub evaluates: bool,
    /// The browser is a person's own.
    pub attached: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Limits {
    pub action: Duration,
    pub element_wait: Duration,
    pub tabs: usize,
    pub snapshot_characters: usize,
    pub screenshot_bytes: usize,
    pub file_bytes: u64,
}

impl From<v1::SessionPolicy> for Settings {
    fn from(policy: v1::SessionPolicy) -> Self {
        fn or<T: Default + PartialEq>(given: T, default: T) -> T {
            if given == T::default() {
                default
            } else {
                given
            }
        }

        let limits = policy.limits.unwrap_or_default();
        let limits = Limits {
            action: or(
                time::from_wire(limits.action),
                timing::DEFAULT_ACTION_TIMEOUT,
            ),
            element_wait: or(
                time::from_wire(limits.element_wait),
                timing::DEFAULT_ELEMENT_TIMEOUT,
            ),
            tabs: or(limits.tabs, 16) as usize,
            snapshot_characters: or(limits.snapshot_characters, 24_000) as usize,
            screenshot_bytes: usize::try_from(or(limits.screenshot_bytes, 8 << 20))
                .unwrap_or(usize::MAX),
            file_bytes: or(limits.file_bytes, 32 << 20),
        };

        let gate = policy.gate.unwrap_or_default();
        Self {
            limits,
            attached: policy.attached,
            // The broker has checked as much, but the host's own policy may have added a dry run.
            evaluates: policy.evaluate
                && !policy.attached
                && (gate.refuse_sockets || !gate.dry_run),
            holds_writes: gate.classify,
            refuses_sockets: gate.refuse_sockets,
            viewport: (
                or(policy.viewport_width, 1280),
                or(policy.viewport_height, 720),
            ),
            ignore_selectors: policy.ignore_selectors,
        }
    }
}
