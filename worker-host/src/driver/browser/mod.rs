//! Keeps a model of the browser from its events: tabs, frames, dialogs, requests, downloads and
//! logs.
//!
//! Events are applied as they are read, so the model is never older than the reply to a call.

mod attach;
pub mod downloads;
pub mod frames;
mod held;
mod hooks;
pub mod loads;
pub mod logs;
mod page_events;
pub mod state;
pub mod tabs;
pub mod traffic;

use super::Driver;
use crate::cdp::Event;

pub(super) fn on_event(driver: &Driver, event: &Event<'_>) {
    let domain = event.method.split('.').next().unwrap_or_default();
    match domain {
        "Target" => driver.update(|state| attach::on_event(driver, state, event)),
        "Browser" => {
            driver.update(|state| downloads::on_event(state, driver.0.tabs.as_ref(), event))
        }
        "Page" | "Inspector" | "Input" => {
            driver.update(|state| page_events::on_page_event(state, event))
        }
        "Runtime" | "Log" => driver.update(|state| page_events::on_script_event(state, event)),
        "Network" => driver.update(|state| traffic::on_event(state, event)),
        _ => None,
    };
}
