//! Sets up each new tab, out-of-process frame and worker while it is still paused, so that none
//! runs unguarded. One that was running already, as in a person's own browser, keeps its tab from
//! use until the hook holds in it.

use serde::Deserialize;
use serde_json::json;

use super::frames::FrameInfo;
use super::hooks;
use super::loads::Loads;
use super::source::TargetInfo;
use super::state::State;
use super::tab::TabId;
use crate::cdp::protocol::{Emulation, Runtime};
use crate::cdp::{Event, Reply, Session, SessionId};
use crate::driver::{Driver, script};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Attachment {
    session_id: SessionId,
    target_info: Option<TargetInfo>,
    #[serde(default)]
    waiting_for_debugger: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct FrameTree {
    frame_tree: Branch,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Branch {
    frame: FrameInfo,
    #[serde(default)]
    child_frames: Vec<Branch>,
}

pub fn on_event(driver: &Driver, state: &mut State, event: &Event<'_>) -> Option<()> {
    match event.method {
        "Target.attachedToTarget" => attached(driver, state, &event.session, event.parse()?),
        "Target.detachedFromTarget" => detached(state, &event.parse::<Attachment>()?.session_id),
        _ => None,
    }
}

fn attached(
    driver: &Driver,
    state: &mut State,
    parent: &Session,
    attachment: Attachment,
) -> Option<()> {
    let (session, target) = (
        parent.connection().session(attachment.session_id),
        attachment.target_info?,
    );
    let tab = match state.tabs.owner(parent.id()) {
        Some(tab) => Some(tab),
        None if target.kind == "page" => add_tab(
            driver,
            state,
            &session,
            &target,
            !attachment.waiting_for_debugger,
        ),
        // It belongs to no tab, and is put down to the one that most likely started it.
        None if target.kind == "shared_worker" => state.tabs.selected(),
        None => return None,
    };
    let mut children = None;
    if let Some(tab) = tab {
        state.tabs.adopt(session.id(), tab);
        // Bodies are not read here, so Chromium need not keep them.
        let buffers =
            json!({"maxTotalBufferSize": 1, "maxResourceBufferSize": 1, "maxPostDataSize": 1});
        session.send_raw("Network.enable", buffers);
        if target.kind == "iframe" {
            let frames = &mut state.tabs.get_mut(tab)?.frames;
            frames.moved(&target.target_id, &session, target.parent_frame_id.clone());
        }
        if matches!(target.kind.as_str(), "page" | "iframe") {
            tokio::spawn(learn_frames(
                driver.clone(),
                tab,
                session.clone(),
                set_up_documents(&session),
            ));
        }
        if matches!(target.kind.as_str(), "page" | "iframe" | "worker") {
            children = Some(hooks::attach_children(&session));
        }
    }
    let Some(hook) = driver.0.hook.clone() else {
        session.send_raw("Runtime.runIfWaitingForDebugger", json!({}));
        return Some(());
    };
    let target = hooks::Target {
        tab,
        session,
        parent: parent.id().clone(),
        kind: target.kind,
        paused: attachment.waiting_for_debugger,
    };
    hooks::apply(driver, &mut state.tabs, hook, target, children);
    Some(())
}

fn add_tab(
    driver: &Driver,
    state: &mut State,
    session: &Session,
    target: &TargetInfo,
    running: bool,
) -> Option<TabId> {
    // A person has no list of tabs, and expects a sign-in window to come to the front.
    let (limit, in_front) = (state.settings.limits.tabs, state.control.is_human());
    let Some(tab) = state
        .tabs
        .add(session, target, driver.activity(), limit, in_front)
    else {
        tracing::debug!(limit, "closed a tab beyond the limit");
        driver.0.source.close(&target.target_id);
        let warning =
            format!("The page opened a tab beyond the limit of {limit}, so it was closed.");
        state.warnings.add(warning);
        return None;
    };
    if running && target.url.starts_with("http") {
        tab.traffic.loads = Loads::inherited();
    }

    let (width, height) = state.settings.viewport;
    let metrics =
        json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
    session.send_raw("Emulation.setDeviceMetricsOverride", metrics);
    // Every tab behaves as if it were in front, and so keeps drawing.
    session.send(Emulation::SetFocusEmulationEnabled { enabled: true });
    session.send_raw("Inspector.enable", json!({}));
    Some(tab.id)
}

fn set_up_documents(session: &Session) -> Reply<FrameTree> {
    session.send_raw("Page.enable", json!({}));
    let frames = session.call_raw("Page.getFrameTree", json!({}));
    for method in [
        "Runtime.enable",
        "Log.enable",
        "DOM.enable",
        "Performance.enable",
    ] {
        session.send_raw(method, json!({}));
    }
    session.send(Runtime::AddBinding {
        name: script::BINDING_NAME.into(),
        execution_context_id: None,
        execution_context_name: Some(script::WORLD_NAME.into()),
    });
    let script =
        json!({"source": *script::SOURCE, "worldName": script::WORLD_NAME, "runImmediately": true});
    session.send_raw("Page.addScriptToEvaluateOnNewDocument", script);
    session.send_raw(
        "Page.setInterceptFileChooserDialog",
        json!({"enabled": true}),
    );
    frames
}

/// Fills in what happened before we attached. Events that have arrived since are newer, and stand.
async fn learn_frames(
    driver: Driver,
    tab: TabId,
    session: Session,
    tree: Reply<FrameTree>,
) -> Option<()> {
    let mut branches = vec![tree.await.ok()?.frame_tree];
    driver.update(|state| {
        let tab = state.tabs.get_mut(tab)?;
        while let Some(branch) = branches.pop() {
            if tab.frames.learn(branch.frame, &session) {
                branches.extend(branch.child_frames);
            }
        }
        Some(())
    })
}

fn detached(state: &mut State, session: &SessionId) -> Option<()> {
    let (closed, selected) = state.tabs.detach(session)?;
    state.snapshots.forget_tab(closed);

    let warning = format!(
        "Tab {closed} has closed, and {} is now selected.",
        selected?
    );
    state.warnings.add(warning);
    Some(())
}
