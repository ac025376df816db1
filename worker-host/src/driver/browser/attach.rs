//! Sets up each new tab, out-of-process frame and worker while it is still paused, so that none
//! runs unguarded. One that was running already, as in a person's own browser, keeps its tab from
//! use until the hook holds in it.

use serde::Deserialize;
use serde_json::json;

use super::frames::{Frame, Navigation};
use super::hooks;
use super::loads::Loads;
use super::page_events::FrameInfo;
use super::state::{State, Tab, TabId};
use super::tabs::TargetInfo;
use super::traffic::{POPUP_PATIENCE, Traffic};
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
    let tab = match state.owners.get(parent.id()) {
        Some(&tab) => Some(tab),
        None if target.kind == "page" => add_tab(
            driver,
            state,
            &session,
            &target,
            !attachment.waiting_for_debugger,
        ),
        // It belongs to no tab, and is put down to the one that most likely started it.
        None if target.kind == "shared_worker" => state.selected,
        None => return None,
    };
    let mut children = None;
    if let Some(tab) = tab {
        state.owners.insert(session.id().clone(), tab);
        // Bodies are not read here, so Chromium need not keep them.
        let buffers =
            json!({"maxTotalBufferSize": 1, "maxResourceBufferSize": 1, "maxPostDataSize": 1});
        session.send_raw("Network.enable", buffers);
        if target.kind == "iframe" {
            let frames = &mut state.tab_mut(tab)?.frames;
            let new = || Frame::new(session.clone(), target.parent_frame_id.clone());
            frames
                .entry(target.target_id.clone())
                .or_insert_with(new)
                .session = session.clone();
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
    hooks::apply(driver, state, hook, target, children);
    Some(())
}

fn add_tab(
    driver: &Driver,
    state: &mut State,
    session: &Session,
    target: &TargetInfo,
    running: bool,
) -> Option<TabId> {
    let named = state
        .tabs
        .iter()
        .position(|tab| Some(&tab.main_frame) == target.opener_id.as_ref());
    let opener = named.or_else(|| state.tabs.iter().position(|tab| tab.popup.is_some()));
    let opener = opener.and_then(|index| state.tabs.get_mut(index));
    let (opener, expected, caused) = opener.map_or((None, None, false), |tab| {
        (Some(tab.id), tab.popup.take(), tab.traffic.is_acting())
    });
    if state.tabs.len() >= state.limits.tabs + usize::from(state.replacing_tab) {
        driver.0.tabs.close(&target.target_id);
        state.note(format!(
            "The page opened a tab beyond the limit of {}, so it was closed.",
            state.limits.tabs
        ));
        return None;
    }
    state.tabs_opened += 1;
    let id = TabId(state.tabs_opened);
    let mut tab = Tab::new(
        id,
        session.clone(),
        target.target_id.clone(),
        target.url.clone(),
        opener,
    );
    tab.traffic = Traffic::new(id.0, state.activity.clone());
    if running && target.url.starts_with("http") {
        tab.traffic.loads = Loads::inherited();
    }
    if let Some(main) = tab.frames.get_mut(&target.target_id).filter(|_| caused) {
        tab.traffic.join();
        main.pending = expected
            .is_some_and(|popup| !popup.blank)
            .then(Navigation::requested);
        main.awaited_until = Some(tokio::time::Instant::now() + POPUP_PATIENCE);
    }
    state.tabs.push(tab);
    // A person has no list of tabs, and expects a sign-in window to come to the front.
    if state.selected.is_none() || state.human {
        state.selected = Some(id);
    }
    let (width, height) = state.viewport;
    let metrics =
        json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
    session.send_raw("Emulation.setDeviceMetricsOverride", metrics);
    // Every tab behaves as if it were in front, and so keeps drawing.
    session.send(Emulation::SetFocusEmulationEnabled { enabled: true });
    session.send_raw("Inspector.enable", json!({}));
    Some(id)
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
        let tab = state.tab_mut(tab)?;
        while let Some(Branch {
            frame: info,
            child_frames,
        }) = branches.pop()
        {
            let frame = tab
                .frames
                .entry(info.id.clone())
                .or_insert_with(|| Frame::new(session.clone(), None));
            if frame.navigations == 0 {
                frame.parent = frame.parent.take().or(info.parent_id.clone());
                frame.url = info.address();
                branches.extend(child_frames);
            }
        }
        Some(())
    })
}

fn detached(state: &mut State, session: &SessionId) -> Option<()> {
    let id = state.owners.remove(session)?;
    let tab = state.tab_mut(id)?;
    if tab.session.id() != session {
        for frame in tab.frames.values_mut() {
            frame.world.take_if(|world| world.session.id() == session);
        }
        tab.traffic.forget_session(session);
        tab.unhooked
            .retain(|own, target| own != session && target.parent != *session);
        return Some(());
    }
    let opener = tab.opener;
    state.parting_report = Some((id, std::mem::take(&mut tab.guard)));
    state.tabs.retain(|tab| tab.id != id);
    state.owners.retain(|_, owner| *owner != id);
    state.snapshots.forget_tab(id);
    if state.selected.take_if(|selected| *selected == id).is_some() {
        let next = opener
            .and_then(|opener| state.tab(opener))
            .or(state.tabs.last())?
            .id;
        state.select(next);
        state.note(format!("Tab {id} has closed, and {next} is now selected."));
    }
    Some(())
}
