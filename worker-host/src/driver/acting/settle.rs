//! Waits for the work that an action set off, and for nothing else.

use std::time::Duration;

use countersign_proto::Failure;
use countersign_proto::v1::Reason;
use serde::Deserialize;
use serde_json::json;
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::driver::Driver;
use crate::driver::browser::state::State;
use crate::driver::browser::tab::{Tab, TabId};
use crate::driver::page::{Budget, Document, Page, Stop};
use crate::timing;

/// What a document did about input. See `activity.js`.
#[derive(Clone, Copy, Default, Deserialize)]
pub(super) struct Reaction {
    /// It set a timer, whose purpose cannot be seen.
    pub timers: bool,
    /// The timers were waited for until they had run, and not just until the page changed.
    #[serde(default)]
    pub foreseen: bool,
    pub changed: bool,
    pub scrolled: bool,
}

/// How long to give a timer that the input set.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum TimerWait {
    None,
    Pointing,
    Typing,
}

impl Driver {
    /// Call this before a held request is continued or failed, and await it afterwards: it waits
    /// for what follows.
    pub fn release(
        &self,
        network_id: &str,
        budget: &Budget,
    ) -> impl Future<Output = ()> + Send + use<> {
        let tab = self.update(|state| {
            let network_id = &*state.holds.let_go(network_id);
            let holder = state
                .tabs
                .iter()
                .find(|tab| tab.traffic.has_request(network_id))
                .map(|tab| tab.id);
            let tab = state.tabs.get_mut(holder.or(state.tabs.selected())?)?;
            tab.resume(network_id);
            Some(tab.id)
        });
        let release = Release(self.clone());
        let page = tab.and_then(|tab| self.page(tab, budget).ok());
        async move {
            if let Some(page) = page {
                // What went wrong shows in the observation that follows.
                let _ = page
                    .settle(None, Reaction::default(), TimerWait::None)
                    .await;
            }
            drop(release);
        }
    }

    /// The downloads that have finished outside any action, such as one that a released request
    /// brought.
    pub fn take_downloads(&self) -> Vec<crate::driver::Download> {
        self.update(|state| {
            let (files, lost) = state
                .downloads
                .collect(self.0.source.as_ref(), &mut state.warnings);
            if let Some(lost) = lost {
                state.warnings.add(lost.message);
            }
            files
        })
    }
}

/// Ends the wait for a released request, also if it is never awaited.
struct Release(Driver);

impl Drop for Release {
    fn drop(&mut self) {
        self.0.update(State::end_action);
    }
}

impl Page {
    /// Fails only if the page hangs or crashes. An action that has run is not undone by a page that
    /// is slow.
    #[tracing::instrument(name = "page.settle", skip_all)]
    pub(super) async fn settle(
        &self,
        document: Option<&Document>,
        reaction: Reaction,
        timer_wait: TimerWait,
    ) -> Result<(), Stop> {
        match timeout_at(
            self.budget.within(Duration::MAX),
            self.await_rest(document, reaction, timer_wait),
        )
        .await
        {
            Ok(Err(Stop::Failed(failure))) if !only_ends_waiting(&failure) => Err(failure.into()),
            Ok(_) => Ok(()),
            Err(_) => {
                tracing::debug!(tab = %self.tab, "the time ran out before the page had settled");
                Ok(())
            }
        }
    }

    async fn await_rest(
        &self,
        document: Option<&Document>,
        reaction: Reaction,
        timer_wait: TimerWait,
    ) -> Result<(), Stop> {
        let mut started = Instant::now();
        let mut grace = if timer_wait == TimerWait::Pointing && reaction.changed {
            timing::ANIMATION_TIMER_TIMEOUT
        } else {
            timing::TIMER_TIMEOUT
        };
        let mut timer = document.filter(|_| reaction.timers && timer_wait != TimerWait::None);
        let mut may_defer = true;
        let progress = || self.read(|tab| tab.settling.progress());
        let mut digested = document.map(|_| progress()).transpose()?;
        loop {
            self.watch(self.driver.await_traffic(self.tab)).await?;
            let seen = progress()?;
            if self.read(|tab| tab.frames.navigation().is_some())? {
                return Ok(());
            }
            if digested != Some(seen) {
                // The page has had an answer, and gets a turn to show it or to ask for more.
                digested = Some(seen);
                let reaction = self.digest(document).await?;
                // An answer that has set a timer may not have been shown yet.
                if reaction.timers
                    && timer_wait != TimerWait::None
                    && std::mem::take(&mut may_defer)
                {
                    (timer, started, grace) =
                        (document, Instant::now(), timing::ANSWER_TIMER_TIMEOUT);
                }
                continue;
            }
            let left = grace.saturating_sub(started.elapsed());
            let Some(waiting) = timer.filter(|_| !left.is_zero()) else {
                return Ok(());
            };
            let began = self
                .driver
                .until(|state| next_awaited(state, self.tab).map(drop));
            let asked = Instant::now();
            let changed = self.call::<Reaction>(waiting, "awaitChange", &[json!(left.as_millis())]);
            let is_too_soon = || {
                timer_wait == TimerWait::Typing && started.elapsed() <= timing::SHORTEST_DEBOUNCE
            };
            let done = tokio::select! {
                reaction = changed => match reaction {
                    Ok(reaction) => !reaction.timers && (reaction.foreseen || !is_too_soon()),
                    Err(Stop::Replaced) => true,
                    Err(stop) => return Err(stop),
                },
                () = began => true,
            };

            let waited = asked.elapsed();
            tracing::debug!(tab = %self.tab, on = "timer", ?waited, "settling waited");
            timer = timer.filter(|_| !done);
        }
    }

    async fn digest(&self, document: Option<&Document>) -> Result<Reaction, Stop> {
        let current = self.read(|tab| {
            tab.frames
                .document(document.map_or(tab.frames.main_id(), |document| &document.frame_id))
        })?;
        let Some(current) = current else {
            return Ok(Reaction::default());
        };
        match self.call::<Reaction>(&current, "digest", &[]).await {
            // The timers of a new document are not the action's.
            Ok(reaction)
                if document.is_some_and(|own| own.world.unique_id == current.world.unique_id) =>
            {
                Ok(reaction)
            }
            Ok(_) | Err(Stop::Replaced | Stop::Navigating) => Ok(Reaction::default()),
            Err(stop) => Err(stop),
        }
    }
}

impl Driver {
    async fn await_traffic(&self, tab: TabId) {
        while let Some(awaited @ (until, on)) = self.read(|state| next_awaited(state, tab)) {
            let began = Instant::now();
            let moved_on = |state: &State| next_awaited(state, tab) != Some(awaited);
            tokio::select! {
                () = self.until(|state| moved_on(state).then_some(())) => {}
                () = sleep_until(until.min(began + timing::SETTLE_RECHECK_INTERVAL)) => {}
            }

            let gave_up = Instant::now() >= until;
            tracing::debug!(%tab, on, waited = ?began.elapsed(), gave_up, "settling waited");
        }
    }
}

/// Of all that the action waits for, what it will give up on first, and when.
fn next_awaited(state: &State, own: TabId) -> Option<(Instant, &'static str)> {
    let involved =
        |tab: &&Tab| tab.id == own || (tab.settling.is_acting() && tab.dialog().is_none());
    let in_tabs = state
        .tabs
        .iter()
        .filter(involved)
        .flat_map(|tab| tab.awaited(state.holds.ids()));
    let downloads = state
        .downloads
        .busy_until()
        .map(|until| (until, "download"));

    let now = Instant::now();
    in_tabs
        .chain(downloads)
        .filter(|(until, _)| *until > now)
        .min()
}

/// Whether a failure only cuts the waiting short, and says nothing against the action.
pub(super) fn only_ends_waiting(failure: &Failure) -> bool {
    matches!(failure.reason(), Reason::Canceled | Reason::Timeout)
}
