//! Sets up each new tab, out-of-process frame and worker while it is still paused, so that none
//! runs unguarded. One that was running already, as in a person's own browser, keeps its tab from
//! use until the hook holds in it.

use serde::Deserialize;

use super::frames::FrameInfo;
use super::hooks;
use super::loads::Loads;
use super::set_up::{SetUp, insist};
use super::settings::Settings;
use super::source::TargetInfo;
use super::state::State;
use super::tab::{Tab, TabId};
use crate::cdp::protocol::{Emulation, Runtime};
use crate::cdp::{Event, Ignored, Session, SessionId, command};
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
    let kind = target.kind.as_str();
    let has_documents = matches!(kind, "page" | "iframe");
    let mut set_up = SetUp::new(&session, has_documents);

    let tab = match state.tabs.owner(parent.id()) {
        Some(tab) => Some(tab),
        None if kind == "page" => {
            let running = !attachment.waiting_for_debugger;
            let tab = add_tab(driver, state, &session, &target, running);
            tab.inspect(|_| set_up_tab(&mut set_up, state.settings.viewport))
        }
        // It belongs to no tab, and is put down to the one that most likely started it.
        None if kind == "shared_worker" => state.tabs.selected(),
        None => return None,
    };

    if let Some(tab) = tab {
        state.tabs.adopt(session.id(), tab);
        // Bodies are not read here, so Chromium need not keep them.
        set_up.send(command::EnableNetwork {
            max_total_buffer_size: 1,
            max_resource_buffer_size: 1,
            max_post_data_size: 1,
        });
        if kind == "iframe" {
            let Tab { frames, media, .. } = state.tabs.get_mut(tab)?;
            frames.moved(&target.target_id, &session, target.parent_frame_id.clone());
            if media.is_emulated() {
                set_up.send(media.command());
            }
        }
        if has_documents {
            set_up_documents(driver, tab, &session, &mut set_up);
        }
        // In a person's own browser, the prompts are theirs to answer.
        if has_documents && !state.settings.attached {
            set_up.send(command::AddScript {
                source: script::PROMPTS.as_str(),
                world_name: None,
                run_immediately: true,
            });
        }
        (state.realms).set_up(&session, has_documents, &state.settings, &mut set_up);
    }

    let has_children = tab.is_some() && (has_documents || kind == "worker");
    let target = hooks::Target {
        tab,
        session,
        parent: parent.id().clone(),
        kind: target.kind,
        paused: attachment.waiting_for_debugger,
    };
    if let Some(hook) = driver.0.hook.clone() {
        let children = has_children.then(|| hooks::attach_children(&target.session));
        hooks::apply(driver, &mut state.tabs, hook, target.clone(), children);
    } else {
        if has_children {
            set_up.send(command::AutoAttach::paused(None));
        }
        set_up.send(command::Resume {});
    }
    tokio::spawn(target.check_set_up(driver.clone(), set_up));
    Some(())
}

/// Takes on a new policy, also in the targets that are there already.
pub fn change_settings(driver: &Driver, state: &mut State, settings: Settings) {
    let before = std::mem::replace(&mut state.settings, settings);
    // Under the earlier policy the page may have opened a socket.
    state.settings.evaluates &= before.evaluates;
    for (session, set_up) in state.realms.follow(&state.settings, &before) {
        let target = hooks::Target {
            tab: state.tabs.owner(session.id()),
            parent: session.id().clone(),
            session,
            kind: "page".into(),
            paused: false,
        };
        tokio::spawn(target.check_set_up(driver.clone(), set_up));
    }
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

    Some(tab.id)
}

fn set_up_tab(set_up: &mut SetUp, viewport: (u32, u32)) {
    set_up.send(command::SetDeviceMetrics::desktop(viewport));
    // Every tab behaves as if it were in front, and so keeps drawing.
    set_up.send(Emulation::SetFocusEmulationEnabled { enabled: true });
    set_up.send(command::EnableInspector {});
}

fn set_up_documents(driver: &Driver, tab: TabId, session: &Session, set_up: &mut SetUp) {
    set_up.send(command::EnablePage {});
    let tree = insist(session, command::GetFrameTree {});
    let (driver, session) = (driver.clone(), session.clone());
    set_up.check(async move {
        let tree = tree.await?;
        driver.update(|state| learn_frames(state.tabs.get_mut(tab)?, &session, tree));
        Ok(Ignored)
    });

    set_up.send(command::EnableRuntime {});
    set_up.send(command::EnableLog {});
    set_up.send(command::EnableDom {});
    set_up.send(command::EnablePerformance {});

    set_up.send(Runtime::AddBinding {
        name: script::BINDING_NAME.into(),
        execution_context_id: None,
        execution_context_name: Some(script::WORLD_NAME.into()),
    });
    set_up.send(command::AddScript {
        source: script::SOURCE.as_str(),
        world_name: Some(script::WORLD_NAME),
        run_immediately: true,
    });
    set_up.send(command::InterceptChooser { enabled: true });
}

/// Fills in what happened before we attached. Events that have arrived since are newer, and stand.
fn learn_frames(tab: &mut Tab, session: &Session, tree: FrameTree) -> Option<()> {
    let mut branches = vec![tree.frame_tree];
    while let Some(branch) = branches.pop() {
        if tab.frames.learn(branch.frame, session) {
            branches.extend(branch.child_frames);
        }
    }
    Some(())
}

fn detached(state: &mut State, session: &SessionId) -> Option<()> {
    state.realms.forget(session);
    let (closed, selected) = state.tabs.detach(session)?;
    state.snapshots.forget_tab(closed);

    let warning = format!(
        "Tab {closed} has closed, and {} is now selected.",
        selected?
    );
    state.warnings.add(warning);
    Some(())
}
