//! Applies the events of a tab's documents: navigations, dialogs, choosers, worlds and the guard's
//! reports.

use std::time::Duration;

use countersign_proto::v1;
use serde::Deserialize;
use tokio::time::Instant;

use super::frames::{Frame, Navigation};
use super::state::{Chooser, Dialog, ExpectedPopup, State, Tab, origin_of};
use super::traffic::{LOAD_PATIENCE, PARSE_PATIENCE};
use crate::cdp::Event;
use crate::driver::acting::GuardMessage;
use crate::driver::cuts;
use crate::driver::script::{self, World};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FrameInfo {
    pub id: String,
    pub parent_id: Option<String>,
    loader_id: String,
    url: String,
    #[serde(default)]
    url_fragment: String,
    unreachable_url: Option<String>,
}

/// The fields of all the small events of the Page domain.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PageEvent {
    frame: Option<FrameInfo>,
    frame_id: String,
    parent_frame_id: Option<String>,
    loader_id: Option<String>,
    url: String,
    reason: String,
    disposition: String,
    navigation_type: String,
    #[serde(rename = "type")]
    kind: String,
    message: String,
    default_prompt: String,
    result: bool,
    mode: String,
    data: Option<serde_json::Value>,
    backend_node_id: Option<i64>,
}

impl FrameInfo {
    /// What an address bar would show.
    pub fn address(self) -> String {
        self.unreachable_url
            .unwrap_or(self.url + &self.url_fragment)
    }
}

pub fn on_page_event(state: &mut State, event: &Event<'_>) -> Option<()> {
    let id = *state.owners.get(event.session.id())?;
    let tab = state.tabs.iter_mut().find(|tab| tab.id == id)?;
    if event.method == "Page.screencastFrame" {
        tab.offer_frame(event.parse());
        return Some(());
    }
    let details: PageEvent = event.parse()?;
    match event.method {
        "Inspector.targetCrashed" => {
            tab.crashed |= tab.session.id() == event.session.id();
            tab.dialog.take_if(|_| tab.crashed);
            tab.traffic.forget_session(event.session.id());
            for frame in tab
                .frames
                .values_mut()
                .filter(|frame| frame.session.id() == event.session.id())
            {
                (frame.world, frame.loading) = (None, false);
                frame.navigations += 1;
            }
        }
        "Page.javascriptDialogOpening" => {
            state.dialogs_shown += 1;
            let shown = v1::Dialog {
                dialog_id: format!("d{}", state.dialogs_shown),
                r#type: details.kind,
                message: details.message,
                default_prompt: details.default_prompt,
            };
            tab.dialog = Some(Dialog {
                shown,
                origin: origin_of(&details.url),
            });
        }
        "Page.javascriptDialogClosed" => {
            let leaving = tab.dialog.take()?.shown.r#type == "beforeunload";
            let pending = &mut tab.frames.get_mut(&tab.main_frame)?.pending;
            match (leaving, details.result) {
                (true, false) => *pending = None,
                (true, true) => {
                    pending.get_or_insert_with(Navigation::requested).since = Instant::now()
                }
                (false, _) => {}
            }
        }
        "Page.fileChooserOpened" => {
            let multiple = details.mode == "selectMultiple";
            tab.chooser = Some(Chooser {
                frame_id: details.frame_id,
                node: details.backend_node_id?,
                multiple,
            });
        }
        "Input.dragIntercepted" => tab.dragged = details.data,
        "Page.windowOpen" => expect_popup(tab, &details.url),
        "Page.frameRequestedNavigation" if is_for_another_program(&details.url) => {
            tab.traffic.trouble = Some(
                "The page asked for another program, such as for mail. None was opened.".into(),
            );
        }
        "Page.frameRequestedNavigation" if details.disposition != "currentTab" => {
            expect_popup(tab, &details.url)
        }
        _ => return on_frame_event(tab, event, details),
    }
    Some(())
}

fn is_for_another_program(url: &str) -> bool {
    let scheme = url.split(':').next().unwrap_or_default();
    ![
        "",
        "http",
        "https",
        "about",
        "blob",
        "data",
        "javascript",
        "file",
        "chrome-extension",
    ]
    .contains(&scheme)
}

fn expect_popup(tab: &mut Tab, url: &str) {
    tab.popup = Some(ExpectedPopup {
        until: Instant::now() + Duration::from_secs(3),
        blank: !url.starts_with("http"),
    });
}

fn on_frame_event(tab: &mut Tab, event: &Event<'_>, details: PageEvent) -> Option<()> {
    let id = &details.frame_id;
    let patience = tab.traffic.frame_patience(*id == tab.main_frame);
    if *id != tab.main_frame
        && matches!(
            event.method,
            "Page.frameStartedNavigating" | "Page.navigatedWithinDocument"
        )
    {
        // A step through the history may move only a child frame.
        tab.frames
            .get_mut(&tab.main_frame)?
            .pending
            .iter_mut()
            .for_each(Navigation::doubt);
    }
    match event.method {
        "Page.frameAttached" => {
            let new = || Frame::new(event.session.clone(), details.parent_frame_id);
            tab.frames.entry(id.clone()).or_insert_with(new);
        }
        // A frame that only moves to another process stays the same frame.
        "Page.frameDetached" if details.reason != "swap" && *id != tab.main_frame => {
            tab.remove_frames_under(id);
            tab.frames.remove(id);
            tab.traffic.forget_frames(|frame| frame != id);
        }
        "Page.frameRequestedNavigation" => {
            let frame = tab.frames.get_mut(id)?;
            frame
                .pending
                .take_if(|navigation| navigation.loader.is_none());
            frame.pending.get_or_insert_with(Navigation::requested);
            frame.awaited_until = frame.awaited_until.max(patience);
        }
        "Page.frameStartedNavigating"
            if !details
                .navigation_type
                .to_lowercase()
                .ends_with("samedocument") =>
        {
            let frame = tab.frames.get_mut(id)?;
            frame.pending = Some(Navigation::started(details.loader_id));
            frame.awaited_until = frame.awaited_until.max(patience);
        }
        "Page.frameStartedLoading" => tab.frames.get_mut(id)?.loading = true,
        "Page.frameStoppedLoading" => {
            let frame = tab.frames.get_mut(id)?;
            frame.loading = false;
            frame
                .pending
                .take_if(|navigation| navigation.loader.is_some());
            tab.traffic.stirred();
        }
        "Page.frameNavigated" => committed(tab, event, details.frame?),
        "Page.domContentEventFired" if tab.session.id() == event.session.id() => {
            let main = tab
                .frames
                .get_mut(&tab.main_frame)
                .filter(|main| main.pending.is_none())?;
            main.awaited_until = main.awaited_until.and(Some(Instant::now() + LOAD_PATIENCE));
            tab.traffic.renew();
        }
        "Page.navigatedWithinDocument" => {
            let frame = tab.frames.get_mut(id)?;
            frame
                .pending
                .take_if(|navigation| navigation.loader.is_none());
            let restated = tab.guard.take_restated(&details.url);
            frame.navigations += u64::from(!(restated && details.navigation_type == "historyApi"));
            frame.url = details.url;
        }
        "Page.documentOpened" => tab.frames.get_mut(&details.frame?.id)?.navigations += 1,
        _ => {}
    }
    Some(())
}

fn committed(tab: &mut Tab, event: &Event<'_>, info: FrameInfo) {
    let main = info.id == tab.main_frame;
    tab.remove_frames_under(&info.id);
    tab.traffic.committed(&info.id, &info.loader_id, main);
    tab.chooser
        .take_if(|chooser| main || chooser.frame_id == info.id);
    let new = || Frame::new(event.session.clone(), info.parent_id.clone());
    let frame = tab.frames.entry(info.id.clone()).or_insert_with(new);
    frame.session = event.session.clone();
    frame.navigations += 1;
    frame.loading = true;
    // A later navigation may already have started.
    frame.pending.take_if(|navigation| {
        navigation
            .loader
            .as_ref()
            .is_none_or(|loader| *loader == info.loader_id)
    });
    // A window outlives its first, empty document, and so does its world.
    if let Some(world) = &frame.world {
        *world.notes.lock() = Default::default();
    }
    frame.loader.clone_from(&info.loader_id);
    frame.url = info.address();
    if main {
        frame.awaited_until = frame
            .awaited_until
            .and(Some(Instant::now() + PARSE_PATIENCE));
        (tab.crashed, tab.hung, tab.dialog) = (false, false, None);
        tab.title.clear();
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Context {
    id: i64,
    name: String,
    unique_id: String,
    aux_data: ContextFrame,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ContextFrame {
    frame_id: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ScriptEvent {
    context: Option<Context>,
    execution_context_unique_id: String,
    name: String,
    payload: String,
}

pub fn on_script_event(state: &mut State, event: &Event<'_>) -> Option<()> {
    let id = *state.owners.get(event.session.id())?;
    let tab = state.tabs.iter_mut().find(|tab| tab.id == id)?;
    match event.method {
        "Runtime.executionContextCreated" => {
            let context = event
                .parse::<ScriptEvent>()?
                .context
                .filter(|context| context.name == script::WORLD_NAME)?;
            let session = event.session.clone();
            let world = World {
                session,
                unique_id: context.unique_id,
                context_id: context.id,
                notes: Default::default(),
            };
            if state.human {
                world.yield_to_person(true);
            }
            let orphan = || Frame::new(event.session.clone(), None);
            tab.frames
                .entry(context.aux_data.frame_id)
                .or_insert_with(orphan)
                .world = Some(world);
        }
        "Runtime.executionContextDestroyed" | "Runtime.executionContextsCleared" => {
            let only = event.parse::<ScriptEvent>()?.execution_context_unique_id;
            let gone = |world: &mut World| {
                world.session.id() == event.session.id()
                    && (only.is_empty() || world.unique_id == only)
            };
            tab.frames
                .values_mut()
                .for_each(|frame| drop(frame.world.take_if(gone)));
        }
        "Runtime.bindingCalled" => {
            let call = event
                .parse::<ScriptEvent>()
                .filter(|call| call.name == script::BINDING_NAME)?;
            let mut message =
                serde_json::from_str(&crate::cdp::repair(call.payload.as_bytes())).ok()?;
            // A report of typing has no cuts, and the mask would be built anew for each key.
            if call.payload.contains(cuts::MARK.as_str()) {
                cuts::finish_all(&mut message, &state.redactor.mask());
            }
            if message["newSecret"] == true {
                state.redactor.finish_typing();
            }
            let message: GuardMessage = serde_json::from_value(message).ok()?;
            match &message.secret {
                Some(secret) => state.redactor.add_typed(secret),
                None if message.download => state.downloads.expect(state.limits.element_wait),
                None => tab.guard.record(message),
            }
        }
        _ => {
            return state
                .logs
                .on_console_event(id, event, &state.redactor.mask());
        }
    }
    Some(())
}
