//! Applies the hook to each target, and keeps a tab from use unless it holds in all of them.
//!
//! In a person's own browser the hook is what enforces the network policy, so there is no going on
//! without it.

use std::collections::HashMap;
use std::sync::Arc;

use countersign_proto::{Failure, Reason};
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::tab::{Tab, TabId};
use super::tabs::Tabs;
use crate::cdp::{self, Ignored, Reply, Session, SessionId};
use crate::driver::{Budget, Driver, TargetHook};
use crate::timing;

/// Chromium refuses a command that a navigation cuts off, so a refusal is final only when repeated.
const ATTEMPTS: usize = 5;

/// A tab, out-of-process frame or worker that has just been attached.
pub(super) struct Target {
    pub tab: Option<TabId>,
    pub session: Session,
    pub parent: SessionId,
    pub kind: String,
    pub paused: bool,
}

/// The targets that keep a tab from use: the hook has failed in them, or they run and have not
/// confirmed it yet.
#[derive(Default)]
pub struct Readiness(HashMap<SessionId, Barred>);

struct Barred {
    parent: SessionId,
    failure: Option<Failure>,
}

/// Has the target's frames and workers attached, and new ones paused.
pub(super) fn attach_children(session: &Session) -> Reply<Ignored> {
    let all = json!({"autoAttach": true, "waitForDebuggerOnStart": true, "flatten": true});
    session.send_raw("Target.setAutoAttach", all)
}

/// `children` is the reply to [`attach_children`]. They are announced before it comes, so a tab is
/// clear only after the last of them.
pub(super) fn apply(
    driver: &Driver,
    tabs: &mut Tabs,
    hook: Arc<dyn TargetHook>,
    target: Target,
    children: Option<Reply<Ignored>>,
) {
    if !target.paused {
        target.bar_tab(tabs, None);
    }

    let driver = driver.clone();
    tokio::spawn(async move {
        let hooked = target.hook(&*hook, children).await;
        driver.update(|state| target.record(&mut state.tabs, hooked));
    });
}

impl Target {
    async fn hook(
        &self,
        hook: &dyn TargetHook,
        children: Option<Reply<Ignored>>,
    ) -> Result<(), cdp::Error> {
        let (session, kind) = (&self.session, self.kind.as_str());
        retry(|| hook.attached(session, kind)).await?;
        session.send_raw("Runtime.runIfWaitingForDebugger", json!({}));

        // The rest is answered by the target's own process, and so only once it runs.
        if let Some(children) = children
            && children.await.is_err()
        {
            retry(|| attach_children(session)).await?;
        }
        retry(|| hook.confirm(session, kind)).await?;
        if !self.paused {
            // The browser answers for the hook before that process has heard of it.
            retry(|| session.send_raw("Runtime.evaluate", json!({"expression": "0"}))).await?;
        }
        Ok(())
    }

    fn record(&self, tabs: &mut Tabs, hooked: Result<(), cdp::Error>) -> Option<()> {
        let id = tabs.owner(self.session.id())?;
        let Err(error) = hooked else {
            return tabs
                .get_mut(id)?
                .readiness
                .0
                .remove(self.session.id())
                .map(drop);
        };

        // The session is ending.
        if matches!(error, cdp::Error::Closed) {
            return self.bar_tab(tabs, Some(error.into()));
        }

        let kind = &self.kind;
        tracing::warn!(%error, kind, tab = %id, "the network policy could not be applied");
        let message = format!(
            "Tab {id} cannot be used, since the network policy could not be applied to its {kind}: \
             {error}. Ask the person to take the tab back, reload it and share it again."
        );
        self.bar_tab(
            tabs,
            Some(Failure::new(Reason::DriverIncompatible, message)),
        )
    }

    fn bar_tab(&self, tabs: &mut Tabs, failure: Option<Failure>) -> Option<()> {
        // What has lost its parent is gone, whether or not the browser says so.
        let orphaned = self.kind != "page" && tabs.owner(&self.parent).is_none();
        let tab = tabs.get_mut(self.tab.filter(|_| !orphaned)?)?;
        let parent = self.parent.clone();
        tab.readiness
            .0
            .insert(self.session.id().clone(), Barred { parent, failure });
        Some(())
    }
}

impl Readiness {
    /// Why the tab may not be used, if that is final.
    pub fn failure(&self) -> Option<Failure> {
        self.0.values().find_map(|target| target.failure.clone())
    }

    /// A target has gone, and its children with it.
    pub(super) fn forget(&mut self, session: &SessionId) {
        self.0
            .retain(|own, target| own != session && target.parent != *session);
    }
}

impl Driver {
    /// Waits until the hook holds in all of the chosen tabs, or says why it does not.
    pub(in crate::driver) async fn hooked(
        &self,
        budget: &Budget,
        chosen: impl Fn(TabId) -> bool,
    ) -> Result<(), Failure> {
        let is_waiting = |tab: &&Tab| chosen(tab.id) && !tab.readiness.0.is_empty();
        let decided = self.until(|state| {
            let mut waiting = state.tabs.iter().filter(is_waiting).peekable();
            if waiting.peek().is_none() {
                return Some(Ok(()));
            }
            let blocked = |tab: &Tab| tab.dialog().is_some().then(|| behind_dialog(tab.id));
            waiting
                .find_map(|tab| tab.readiness.failure().or_else(|| blocked(tab)))
                .map(Err)
        });

        let waited = tokio::select! {
            biased;
            waited = budget.limit(timeout(timing::SET_UP_TIMEOUT, decided)) => waited?,
            () = self.0.connection.closed() => return Err(cdp::Error::Closed.into()),
        };
        waited.unwrap_or_else(|_| {
            let late = self.read(|state| state.tabs.iter().find(is_waiting).map(|tab| tab.id));
            late.map_or(Ok(()), |tab| Err(unanswered(tab)))
        })
    }
}

async fn retry<T, F>(command: impl Fn() -> F) -> Result<T, cdp::Error>
where
    F: Future<Output = Result<T, cdp::Error>>,
{
    for _ in 1..ATTEMPTS {
        if let Ok(answer) = command().await {
            return Ok(answer);
        }
        sleep(timing::SET_UP_RETRY_INTERVAL).await;
    }
    command().await
}

fn behind_dialog(tab: TabId) -> Failure {
    let message = format!(
        "Tab {tab} cannot be used yet: it shows a dialog, which keeps the network policy from being \
         applied. Ask the person to answer it, then try again."
    );
    Failure::new(Reason::DialogOpen, message)
}

fn unanswered(tab: TabId) -> Failure {
    let message = format!(
        "Tab {tab} cannot be used yet: its page, or a frame or worker in it, does not answer, so the \
         network policy may not hold there. Try again, or ask the person to reload it."
    );
    Failure::new(Reason::PageHung, message)
}
