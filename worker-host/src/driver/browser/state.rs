//! The model of one browser. Each part keeps its own invariants; one lock covers them all, so that
//! nobody sees half of an event.

use super::control::Control;
use super::downloads::Downloads;
use super::holds::Holds;
use super::logs::Logs;
use super::realms::Realms;
use super::refs::Refs;
use super::settings::Settings;
use super::tabs::Tabs;
use crate::driver::reading::{Pdfs, Snapshots};
use crate::driver::redact::Redactor;

const WARNINGS: usize = 10;

#[derive(Default)]
pub struct State {
    pub settings: Settings,
    pub tabs: Tabs,
    pub control: Control,
    pub holds: Holds,
    pub realms: Realms,
    pub refs: Refs,
    pub snapshots: Snapshots,
    pub downloads: Downloads,
    pub pdfs: Pdfs,
    pub logs: Logs,
    pub redactor: Redactor,
    pub warnings: Warnings,
    /// What the agent's script has returned, for the next observation.
    pub script_result: Option<String>,
}

/// What the next observation will tell the agent, each thing once.
#[derive(Default)]
pub struct Warnings(Vec<String>);

impl State {
    /// Stops waiting for what the running action set off, and warns of what it left unfinished.
    pub fn end_action(&mut self) {
        for tab in self.tabs.iter_mut() {
            for warning in tab.end_action(self.holds.ids()) {
                self.warnings.add(warning);
            }
        }
    }
}

impl Warnings {
    pub fn add(&mut self, warning: String) {
        if self.0.len() < WARNINGS && !self.0.contains(&warning) {
            self.0.push(warning);
        }
    }

    pub fn take(&mut self) -> Vec<String> {
        std::mem::take(&mut self.0)
    }
}
