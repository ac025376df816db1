//! A tab's input: how much it has had, and what the page has made of the latest.

use serde_json::Value;

use crate::driver::acting::GuardReport;
use crate::driver::steering::InFlight;

#[derive(Default)]
pub struct Input {
    pub guard: GuardReport,
    /// The input of a person who drives.
    pub in_flight: InFlight,
    count: u64,
    /// The data of a native drag that Chromium has left to us.
    dragged: Option<Value>,
    chooser: Option<Chooser>,
}

/// A file chooser that the page has opened and Chromium has left to us.
#[derive(Clone)]
pub struct Chooser {
    pub frame_id: String,
    pub node: i64,
    pub multiple: bool,
}

impl Input {
    /// Voids the actions that were prepared before.
    pub fn begin(&mut self) {
        self.count += 1;
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn dragged(&self) -> Option<&Value> {
        self.dragged.as_ref()
    }

    pub fn set_dragged(&mut self, data: Option<Value>) {
        self.dragged = data;
    }

    pub fn chooser(&self) -> Option<&Chooser> {
        self.chooser.as_ref()
    }

    pub fn set_chooser(&mut self, chooser: Option<Chooser>) {
        self.chooser = chooser;
    }

    /// A chooser does not outlive its document.
    pub(super) fn committed(&mut self, frame_id: &str, main: bool) {
        self.chooser
            .take_if(|chooser| main || chooser.frame_id == frame_id);
    }
}
