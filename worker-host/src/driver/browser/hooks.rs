//! Applies the hook to each target, and keeps a tab from use unless it holds in all of them.
//!
//! In a person's own browser the hook is what enforces the network policy, so there is no going on
//! without it.

use std::collections::HashMap;
use std::sync::Arc;

use countersign_proto::{Failure, Reason};
use tokio::time::timeout;

use super::set_up::{SetUp, insist, retry};
use super::tab::{Tab, TabId};
use super::tabs::Tabs;
use crate::cdp::{self, Ignored, Reply, Session, SessionId, command};
use crate::driver::{Budget, Driver, TargetHook};
use crate::timing;

/// A tab, out-of-process frame or worker that has just been attached.
#[derive(Clone)]
pub(super) struct Target {
    pub tab: Option<TabId>,
    pub session: Session,
    pub parent: SessionId,
    pub kind: String,
    pub paused: bool,
}

/// The targets that keep a tab from use: their set-up or the hook has failed, or they run and have
/// not confirmed the hook yet.
#[derive(Default)]
pub struct Readiness(HashMap<SessionId, Barred>);

struct Barred {
    parent: SessionId,
    failure: Option<Failure>,
}

/// Has the target's frames and workers attached, and new ones paused.
pub(super) fn attach_children(session: &Session) -> Reply<Ignored> {
    session.send(command::AutoAttach::paused(None))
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
    /// Keeps the tab from use if the browser refuses a command of this target's set-up.
    pub(super) async fn check_set_up(self, driver: Driver, set_up: SetUp) -> Option<()> {
        let (error, kind) = (set_up.refusal().await?, &self.kind);
        tracing::warn!(%error, kind, tab = ?self.tab, "a target could not be set up");

        driver.update(|state| {
            // A crash has its own failure, which a reload ends.
            let tab = state.tabs.owner_mut(self.session.id());
            let id = tab.filter(|tab| !tab.is_crashed())?.id;
            let message = format!(
                "Tab {id} cannot be used, since its {kind} could not be set up: {error}. Close the \
                 tab by its id, or open a new session."
            );
            let failure = Failure::new(Reason::DriverIncompatible, message);
            self.bar_tab(&mut state.tabs, Some(failure))
        })
    }

    async fn hook(
        &self,
        hook: &dyn TargetHook,
        children: Option<Reply<Ignored>>,
    ) -> Result<(), cdp::Error> {
        let (session, kind) = (&self.session, self.kind.as_str());
        retry(|| hook.attached(session, kind)).await?;
        let resumed = insist::<Ignored, _>(session, command::Resume {});

        // The rest is answered by the target's own process, and so only once it runs.
        if let Some(children) = children
            && children.await.is_err()
        {
            retry(|| attach_children(session)).await?;
        }
        retry(|| hook.confirm(session, kind)).await?;
        resumed.await?;
        if !self.paused {
            // The browser answers for the hook before that process has heard of it.
            retry(|| session.send(command::Evaluate::ping())).await?;
        }
        Ok(())
    }

    fn record(&self, tabs: &mut Tabs, hooked: Result<(), cdp::Error>) -> Option<()> {
        let id = tabs.owner(self.session.id())?;
        let Err(error) = hooked else {
            // A refusal of the set-up stands.
            let barred = &mut tabs.get_mut(id)?.readiness.0;
            barred.retain(|own, target| own != self.session.id() || target.failure.is_some());
            return Some(());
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
            let Some(tab) = late else { return Ok(()) };
            tracing::warn!(%tab, "a target has not confirmed the network policy");
            Err(unanswered(tab))
        })
    }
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
