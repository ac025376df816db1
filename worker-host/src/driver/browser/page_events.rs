//! Applies the events of a tab's documents: navigations, dialogs, choosers and crashes.

use countersign_proto::v1;
use serde::Deserialize;

use super::downloads::Downloads;
use super::frames::FrameInfo;
use super::input::Chooser;
use super::tab::{Dialog, Tab};
use super::tabs::Tabs;
use super::traffic::origin_of;
use crate::cdp::Event;
use crate::timing;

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

pub fn on_event(tabs: &mut Tabs, downloads: &mut Downloads, event: &Event<'_>) -> Option<()> {
    let tab = tabs.owner_mut(event.session.id())?;
    if event.method == "Page.screencastFrame" {
        tab.pictures.offer(event.parse(), &tab.session);
        return Some(());
    }

    let details: PageEvent = event.parse()?;
    match event.method {
        "Inspector.targetCrashed" => tab.process_crashed(event.session.id()),
        "Page.javascriptDialogOpening" => {
            let shown = v1::Dialog {
                dialog_id: tabs.next_dialog_id(),
                r#type: details.kind,
                message: details.message,
                default_prompt: details.default_prompt,
            };
            let origin = origin_of(&details.url);
            tabs.owner_mut(event.session.id())?
                .open_dialog(Dialog { shown, origin });
        }
        "Page.javascriptDialogClosed" => tab.close_dialog(details.result)?,
        "Page.fileChooserOpened" => tab.input.set_chooser(Some(Chooser {
            frame_id: details.frame_id,
            node: details.backend_node_id?,
            multiple: details.mode == "selectMultiple",
        })),
        "Input.dragIntercepted" => tab.input.set_dragged(details.data),
        "Page.windowOpen" => {
            tab.settling.expect_popup(&details.url);
            // A file that the page has made, such as a PDF. No request tells that it is coming.
            if details.url.starts_with("blob:") {
                downloads.expect(timing::POSSIBLE_DOWNLOAD_TIMEOUT);
            }
        }
        "Page.frameRequestedNavigation" if is_for_another_program(&details.url) => {
            tab.settling.asked_for_another_program();
        }
        "Page.frameRequestedNavigation" if details.disposition != "currentTab" => {
            tab.settling.expect_popup(&details.url);
        }
        _ => return on_frame_event(tab, event, details),
    }
    Some(())
}

fn on_frame_event(tab: &mut Tab, event: &Event<'_>, details: PageEvent) -> Option<()> {
    let (id, frames) = (details.frame_id.as_str(), &mut tab.frames);
    let main = id == frames.main_id();
    let deadline = || tab.settling.navigation_deadline(main);
    let same_document = details
        .navigation_type
        .to_lowercase()
        .ends_with("samedocument");
    if !main
        && matches!(
            event.method,
            "Page.frameStartedNavigating" | "Page.navigatedWithinDocument"
        )
    {
        frames.child_navigated();
    }

    match event.method {
        "Page.frameAttached" => {
            frames.attached(id, &event.session, details.parent_frame_id);
        }
        // A frame that only moves to another process stays the same frame.
        "Page.frameDetached" if details.reason != "swap" && !main => {
            frames.remove(id);
            tab.traffic.forget_frames(|id| frames.get(id).is_some());
        }
        "Page.frameRequestedNavigation" => frames.navigation_requested(id, deadline())?,
        "Page.frameStartedNavigating" if !same_document => {
            frames.navigation_started(id, details.loader_id, deadline())?;
        }
        "Page.frameStartedLoading" => frames.set_loading(id, true)?,
        "Page.frameStoppedLoading" => {
            frames.set_loading(id, false)?;
            tab.settling.advance();
        }
        "Page.frameNavigated" => tab.committed(details.frame?, &event.session),
        "Page.domContentEventFired" if tab.session.id() == event.session.id() => {
            frames.parsed()?;
            tab.settling.renew();
        }
        "Page.navigatedWithinDocument" if frames.get(id).is_some() => {
            let restated = tab.input.guard.take_restated(&details.url);
            let new_route = !(restated && details.navigation_type == "historyApi");
            frames.address_changed(id, details.url, new_route)?;
        }
        "Page.documentOpened" => frames.rewritten(&details.frame?.id)?,
        _ => {}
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
