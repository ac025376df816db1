//! Keeps a model of the browser from its events: tabs, frames, dialogs, requests, downloads and
//! logs. `state` composes the parts; `attach` and the `*_events` modules feed them.
//!
//! Events are applied as they are read, so the model is never older than the reply to a call.

mod attach;
mod control;
pub mod downloads;
pub mod frames;
mod holds;
mod hooks;
pub mod input;
mod loads;
mod logs;
mod media;
mod network_events;
mod page_events;
pub mod realms;
mod refs;
mod script_events;
mod set_up;
pub mod settings;
mod settling;
pub mod source;
pub mod state;
pub mod tab;
pub mod tabs;
pub mod traffic;

pub(super) use self::attach::change_settings;
use self::state::State;
use super::Driver;
use crate::cdp::Event;

const PASSKEY_WARNING: &str = "The page asked for a passkey or security key. This browser has \
    none, so the prompt was declined. Look for another way to sign in, or ask a person.";

pub(super) fn on_event(driver: &Driver, event: &Event<'_>) {
    let domain = event.method.split('.').next().unwrap_or_default();
    match domain {
        "Target" => driver.update(|state| attach::on_event(driver, state, event)),
        "Browser" => driver.update(|state| {
            let (source, limit) = (driver.0.source.as_ref(), state.settings.limits.file_bytes);
            state
                .downloads
                .on_event(event, source, limit, &mut state.redactor)
        }),
        "Page" | "Inspector" | "Input" => driver
            .update(|state| page_events::on_event(&mut state.tabs, &mut state.downloads, event)),
        "Runtime" | "Log" => driver.update(|state| on_script_event(state, event)),
        "Network" => driver.update(|state| {
            let State {
                tabs,
                holds,
                logs,
                downloads,
                redactor,
                settings,
                ..
            } = state;
            network_events::on_event(event, tabs, holds, logs, downloads, redactor, settings)
        }),
        _ => None,
    };
}

fn on_script_event(state: &mut State, event: &Event<'_>) -> Option<()> {
    let owner = state.tabs.owner(event.session.id());
    state.realms.on_event(event, owner);

    let tab = state.tabs.get_mut(owner?)?;
    match event.method {
        "Runtime.executionContextCreated" => {
            script_events::world_created(&mut tab.frames, state.control.is_human(), event)
        }
        "Runtime.executionContextDestroyed" | "Runtime.executionContextsCleared" => {
            script_events::worlds_destroyed(&mut tab.frames, event)
        }
        "Runtime.bindingCalled" if realms::tells_of_reading(event) => {
            tab.traffic.reading_began();
            Some(())
        }
        "Runtime.bindingCalled" => {
            let message = script_events::guard_message(&mut state.redactor, event)?;
            if message.scene.is_some() {
                tab.told_scene = message.scene;
            } else if message.passkey {
                state.warnings.add(PASSKEY_WARNING.into());
            } else if message.download {
                state.downloads.expect(state.settings.limits.element_wait);
            } else {
                tab.input.guard.record(message);
            }
            Some(())
        }
        _ => state
            .logs
            .on_console_event(tab.id, event, &state.redactor.mask()),
    }
}
