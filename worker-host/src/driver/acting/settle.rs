//! Waits for the work that an action set off, and for nothing else.

use std::time::Duration;

use countersign_proto::Failure;
use countersign_proto::v1::Reason;
use serde::Deserialize;
use serde_json::json;
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::driver::Driver;
use crate::driver::browser::state::{State, TabId};
use crate::driver::page::{Budget, Document, Page, Stop};

/// What a document did about input. See `activity.js`.
#[derive(Clone, Copy, Default, Deserialize)]
pub(super) struct Stir {
    /// It set a timer, of which neither the delay nor the purpose can be seen.
    pub timers: bool,
    pub changed: bool,
    pub scrolled: bool,
}

/// How long to give a timer that the input set.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Patience {
    None,
    Pointing,
    Typing,
}

/// Longer than the usual debounce.
const TIMER_PATIENCE: Duration = Duration::from_millis(650);
/// After a click that has already changed the page, its timer is more likely to be for an
/// animation.
const SHORT_TIMER_PATIENCE: Duration = Duration::from_millis(400);
/// For a timer that an answer to the action's request has set.
const ANSWER_TIMER_PATIENCE: Duration = Duration::from_millis(250);
/// A change this soon after typing, such as a spinner, is not yet the debounced result.
const TOO_SOON: Duration = Duration::from_millis(60);

impl Driver {
    /// Call this before a held request is continued or failed, and await it afterwards: it waits
    /// for what follows.
    pub fn release(
        &self,
        network_id: &str,
        budget: &Budget,
    ) -> impl Future<Output = ()> + Send + use<> {
        let tab = self.update(|state| {
            let network_id = &*state.let_go(network_id);
            let holder = state
                .tabs
                .iter()
                .find(|tab| tab.traffic.has_request(network_id))
                .map(|tab| tab.id);
            let tab = state.tab_mut(holder.or(state.selected)?)?;
            tab.traffic.begin(false);
            tab.traffic.resume(network_id);
            for frame in tab.frames.values_mut() {
                if let Some(navigation) = frame
                    .pending
                    .as_mut()
                    .filter(|it| it.loader.as_deref() == Some(network_id))
                {
                    (navigation.since, frame.awaited_until) =
                        (Instant::now(), tab.traffic.frame_patience(true));
                }
            }
            Some(tab.id)
        });
        let release = Release(self.clone());
        let page = tab.and_then(|tab| self.page(tab, budget).ok());
        async move {
            if let Some(page) = page {
                // What went wrong shows in the observation that follows.
                let _ = page.settle(None, Stir::default(), Patience::None).await;
            }
            drop(release);
        }
    }

    /// The downloads that have finished outside any action, such as one that a released request
    /// brought.
    pub fn take_downloads(&self) -> Vec<crate::driver::Download> {
        self.update(|state| {
            let (files, lost) = state.collect_downloads(self.0.tabs.as_ref());
            lost.into_iter().for_each(|lost| state.note(lost.message));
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
    pub(super) async fn settle(
        &self,
        document: Option<&Document>,
        stir: Stir,
        patience: Patience,
    ) -> Result<(), Stop> {
        match timeout_at(
            self.budget.within(Duration::MAX),
            self.await_rest(document, stir, patience),
        )
        .await
        {
            Ok(Err(Stop::Failed(failure))) if !only_ends_waiting(&failure) => Err(failure.into()),
            _ => Ok(()),
        }
    }

    async fn await_rest(
        &self,
        document: Option<&Document>,
        stir: Stir,
        patience: Patience,
    ) -> Result<(), Stop> {
        let mut started = Instant::now();
        let mut grace = if patience == Patience::Pointing && stir.changed {
            SHORT_TIMER_PATIENCE
        } else {
            TIMER_PATIENCE
        };
        let mut timer = document.filter(|_| stir.timers && patience != Patience::None);
        let mut may_defer = true;
        let stirs = || self.read(|tab| tab.traffic.stirs);
        let mut digested = document.map(|_| stirs()).transpose()?;
        loop {
            self.watch(self.driver.await_traffic(self.tab)).await?;
            let seen = stirs()?;
            if self.read(|tab| tab.navigation().is_some())? {
                return Ok(());
            }
            if digested != Some(seen) {
                // The page has had an answer, and gets a turn to show it or to ask for more.
                digested = Some(seen);
                let stir = self.digest(document).await?;
                // An answer that has set a timer may not have been shown yet.
                if stir.timers && patience != Patience::None && std::mem::take(&mut may_defer) {
                    (timer, started, grace) = (document, Instant::now(), ANSWER_TIMER_PATIENCE);
                }
                continue;
            }
            let left = grace.saturating_sub(started.elapsed());
            let Some(waiting) = timer.filter(|_| !left.is_zero()) else {
                return Ok(());
            };
            let began = self
                .driver
                .until(|state| state.busy_until(self.tab).map(drop));
            let done = tokio::select! {
                stir = self.call::<Stir>(waiting, "awaitChange", &[json!(left.as_millis())]) => match stir {
                    Ok(stir) => !stir.timers && (patience != Patience::Typing || started.elapsed() > TOO_SOON),
                    Err(Stop::Replaced) => true,
                    Err(stop) => return Err(stop),
                },
                () = began => true,
            };
            timer = timer.filter(|_| !done);
        }
    }

    async fn digest(&self, document: Option<&Document>) -> Result<Stir, Stop> {
        let current = self.read(|tab| {
            tab.document(document.map_or(&tab.main_frame, |document| &document.frame_id))
        })?;
        let Some(current) = current else {
            return Ok(Stir::default());
        };
        match self.call::<Stir>(&current, "digest", &[]).await {
            // The timers of a new document are not the action's.
            Ok(stir)
                if document.is_some_and(|own| own.world.unique_id == current.world.unique_id) =>
            {
                Ok(stir)
            }
            Ok(_) | Err(Stop::Replaced | Stop::Navigating) => Ok(Stir::default()),
            Err(stop) => Err(stop),
        }
    }
}

impl Driver {
    async fn await_traffic(&self, tab: TabId) {
        while let Some(until) = self.read(|state| state.busy_until(tab)) {
            tokio::select! {
                () = self.until(|state| (state.busy_until(tab) != Some(until)).then_some(())) => {}
                () = sleep_until(until.min(Instant::now() + Duration::from_secs(1))) => {}
            }
        }
    }
}

impl State {
    /// The next moment at which something that the action waits for is given up on; `None` if there
    /// is nothing.
    fn busy_until(&self, tab: TabId) -> Option<Instant> {
        let now = Instant::now();
        let tabs = self.tabs.iter().filter(|other| {
            other.id == tab || (other.traffic.is_acting() && other.dialog.is_none())
        });
        let waits = tabs.flat_map(|tab| {
            let frames = tab
                .frames
                .values()
                .filter_map(|frame| frame.busy_until(&self.held));
            frames
                .chain(tab.traffic.awaited(&self.held))
                .chain(tab.popup.as_ref().map(|popup| popup.until))
        });
        waits
            .chain(self.downloads.busy_until())
            .filter(|until| *until > now)
            .min()
    }
}

/// Whether a failure only cuts the waiting short, and says nothing against the action.
pub(super) fn only_ends_waiting(failure: &Failure) -> bool {
    matches!(failure.reason(), Reason::Canceled | Reason::Timeout)
}
