//! Applies the hook to each target, and keeps a tab from use unless it holds in all of them.
//!
//! In a person's own browser the hook is what enforces the network policy, so there is no going on
//! without it.

use std::sync::Arc;
use std::time::Duration;

use countersign_proto::{Failure, Reason};
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::state::{State, Tab, TabId};
use crate::cdp::{self, Ignored, Reply, Session, SessionId};
use crate::driver::{Budget, Driver, TargetHook};

/// How long a call waits for a running target to confirm the hook. A later call waits anew.
const HOOK_TIMEOUT: Duration = Duration::from_secs(10);
/// Chromium refuses a command that a navigation cuts off, so a refusal is final only when repeated.
const ATTEMPTS: usize = 5;
const RETRY_INTERVAL: Duration = Duration::from_millis(100);

/// A tab, out-of-process frame or worker that has just been attached.
pub(super) struct Target {
    pub tab: Option<TabId>,
    pub session: Session,
    pub parent: SessionId,
    pub kind: String,
    pub paused: bool,
}

/// A target in which the hook has failed, or which runs and has not confirmed it yet.
pub struct Unhooked {
    pub(super) parent: SessionId,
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
    state: &mut State,
    hook: Arc<dyn TargetHook>,
    target: Target,
    children: Option<Reply<Ignored>>,
) {
    if !target.paused {
        target.bar_tab(state, None);
    }

    let driver = driver.clone();
    tokio::spawn(async move {
        let hooked = target.hook(&*hook, children).await;
        driver.update(|state| target.record(state, hooked));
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

    fn record(&self, state: &mut State, hooked: Result<(), cdp::Error>) -> Option<()> {
        let id = *state.owners.get(self.session.id())?;
        let Err(error) = hooked else {
            return state
                .tab_mut(id)?
                .unhooked
                .remove(self.session.id())
                .map(drop);
        };

        // The session is ending.
        if matches!(error, cdp::Error::Closed) {
            return self.bar_tab(state, Some(error.into()));
        }

        let kind = &self.kind;
        tracing::warn!(%error, kind, tab = %id, "the network policy could not be applied");
        let message = format!(
            "Tab {id} cannot be used, since the network policy could not be applied to its {kind}: \
             {error}. Ask the person to take the tab back, reload it and share it again."
        );
        self.bar_tab(
            state,
            Some(Failure::new(Reason::DriverIncompatible, message)),
        )
    }

    fn bar_tab(&self, state: &mut State, failure: Option<Failure>) -> Option<()> {
        // What has lost its parent is gone, whether or not the browser says so.
        let orphaned = self.kind != "page" && !state.owners.contains_key(&self.parent);
        let tab = state.tab_mut(self.tab.filter(|_| !orphaned)?)?;
        let parent = self.parent.clone();
        tab.unhooked
            .insert(self.session.id().clone(), Unhooked { parent, failure });
        Some(())
    }
}

impl Tab {
    /// Why the tab may not be used, if the hook has failed in it.
    pub fn hook_failure(&self) -> Option<Failure> {
        let mut targets = self.unhooked.values();
        targets.find_map(|target| target.failure.clone())
    }
}

impl Driver {
    /// Waits until the hook holds in all of the chosen tabs, or says why it does not.
    pub(in crate::driver) async fn hooked(
        &self,
        budget: &Budget,
        chosen: impl Fn(TabId) -> bool,
    ) -> Result<(), Failure> {
        let is_waiting = |tab: &&Tab| chosen(tab.id) && !tab.unhooked.is_empty();
        let decided = self.until(|state| {
            let mut waiting = state.tabs.iter().filter(is_waiting).peekable();
            if waiting.peek().is_none() {
                return Some(Ok(()));
            }
            let blocked = |tab: &Tab| tab.dialog.is_some().then(|| behind_dialog(tab.id));
            waiting
                .find_map(|tab| tab.hook_failure().or_else(|| blocked(tab)))
                .map(Err)
        });

        let waited = tokio::select! {
            biased;
            waited = budget.limit(timeout(HOOK_TIMEOUT, decided)) => waited?,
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
        sleep(RETRY_INTERVAL).await;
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
