//! Calls into one tab, none of which can hang: each ends when it is answered or when something says
//! it will not be.

use std::pin::pin;
use std::time::Duration;

use countersign_proto::Failure;
use countersign_proto::action::split_ref;
use countersign_proto::text::quoted;
use countersign_proto::v1::Reason;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::browser::state::State;
use super::browser::tab::{Tab, TabId};
use super::redact::Mask;
use super::script::{self, Answer, Evaluated, RefusalKind, World};
use super::{Driver, cuts};
use crate::cdp::{self, Session, command};
use crate::timing;

/// How long a call may take, and the means to stop it sooner.
#[derive(Clone)]
pub struct Budget {
    pub(super) deadline: Instant,
    cancel: CancellationToken,
}

#[derive(Clone)]
pub(super) struct Page {
    pub driver: Driver,
    pub tab: TabId,
    pub session: Session,
    pub budget: Budget,
}

/// One document in one frame.
#[derive(Clone)]
pub(super) struct Document {
    pub frame_id: String,
    pub parent_id: Option<String>,
    pub world: World,
}

/// Why a call has no answer. After input, all but `Failed` are ordinary things for a page to do.
pub(super) enum Stop {
    Dialog(Failure),
    /// The tab is waiting for its next page.
    Navigating,
    /// The document is gone.
    Replaced,
    TabClosed,
    Failed(Failure),
}

impl Budget {
    pub fn new(timeout: Duration, cancel: CancellationToken) -> Self {
        Self {
            deadline: Instant::now() + timeout.min(countersign_proto::time::LONGEST),
            cancel,
        }
    }

    /// Runs `work` unless the call is stopped or its time runs out first.
    pub(super) async fn limit<T>(&self, work: impl Future<Output = T>) -> Result<T, Failure> {
        tokio::select! {
            biased;
            done = work => Ok(done),
            () = self.cancel.cancelled() => Err(canceled()),
            () = sleep_until(self.deadline) => Err(timed_out()),
        }
    }

    /// Returns when the call is stopped, or only has time left to report.
    pub(crate) async fn spent(&self) {
        let last_moment = sleep_until(self.within(Duration::MAX));
        self.cancel.run_until_cancelled(last_moment).await;
    }

    pub(super) fn check(&self) -> Result<(), Failure> {
        match (self.cancel.is_cancelled(), Instant::now() >= self.deadline) {
            (true, _) => Err(canceled()),
            (false, true) => Err(timed_out()),
            (false, false) => Ok(()),
        }
    }

    /// The moment `wanted` from now, or sooner if no time would be left to report.
    pub(super) fn within(&self, wanted: Duration) -> Instant {
        let now = Instant::now();
        let left = self.deadline.saturating_duration_since(now);
        now + wanted.min(left - (left / 10).min(timing::REPORT_RESERVE))
    }
}

impl Driver {
    /// The selected tab. If a page has closed the last one, a blank one takes its place.
    pub(super) async fn selected_page(&self, budget: &Budget) -> Result<Page, Failure> {
        if self.0.hook.is_some() && self.read(|state| state.tabs.selected().is_none()) {
            // The tabs of a browser that has just come back are announced before this is answered.
            budget.limit(self.0.source.titles()).await??;
        }
        let tab = match self.read(|state| state.tabs.selected()) {
            Some(tab) => tab,
            None => self.open_tab(budget).await?,
        };
        self.hooked(budget, |other| other == tab).await?;
        Ok(self.page(tab, budget)?)
    }

    pub(super) async fn open_tab(&self, budget: &Budget) -> Result<TabId, Failure> {
        let target = budget.limit(self.0.source.open()).await??;
        let attached = self.until(|state| {
            state
                .tabs
                .iter()
                .find(|tab| tab.frames.main_id() == target)
                .map(|tab| tab.id)
        });
        let tab = tokio::select! {
            tab = budget.limit(attached) => tab?,
            () = self.0.connection.closed() => return Err(cdp::Error::Closed.into()),
        };
        self.hooked(budget, |other| other == tab).await?;
        Ok(tab)
    }

    pub(super) fn page(&self, tab: TabId, budget: &Budget) -> Result<Page, Stop> {
        if self.0.connection.is_closed() {
            return Err(cdp::Error::Closed.into());
        }
        self.read(|state| state.redactor.check())?;
        let session = self
            .read(|state| state.tabs.get(tab).map(|tab| tab.session.clone()))
            .ok_or(Stop::TabClosed)?;
        Ok(Page {
            driver: self.clone(),
            tab,
            session,
            budget: budget.clone(),
        })
    }
}

impl Page {
    pub fn read<T>(&self, read: impl FnOnce(&Tab) -> T) -> Result<T, Stop> {
        self.driver
            .read(|state| state.tabs.get(self.tab).map(read))
            .ok_or(Stop::TabClosed)
    }

    pub fn update<T>(&self, change: impl FnOnce(&mut Tab) -> T) -> Option<T> {
        self.driver
            .update(|state| state.tabs.get_mut(self.tab).map(change))
    }

    /// Leaves a warning for the next observation.
    pub fn note(&self, warning: impl Into<String>) {
        self.driver
            .update(|state| state.warnings.add(warning.into()));
    }

    /// Fails if the page cannot answer at the moment.
    pub fn check(&self) -> Result<(), Stop> {
        self.budget.check()?;
        self.driver
            .read(|state| self.obstruction(state, Duration::ZERO, true))
            .map_or(Ok(()), Err)
    }

    /// Waits for something that the page's process must answer.
    pub async fn wait<T>(&self, work: impl Future<Output = T>) -> Result<T, Stop> {
        self.race(work, true).await
    }

    /// Waits for something that may rightly take long, such as the network.
    pub async fn watch<T>(&self, work: impl Future<Output = T>) -> Result<T, Stop> {
        self.race(work, false).await
    }

    pub async fn ask<T: DeserializeOwned>(&self, reply: cdp::Reply<T>) -> Result<T, Stop> {
        self.wait(reply).await?.map_err(|error| self.explain(error))
    }

    /// Calls a method of `main.js`. The call is on its way when this returns, so several can be in
    /// flight.
    pub fn call<T: DeserializeOwned>(
        &self,
        document: &Document,
        method: &'static str,
        arguments: &[Value],
    ) -> impl Future<Output = Result<T, Stop>> + use<'_, T> {
        let reply = document
            .world
            .invoke(method, Value::Null, script::by_value(arguments));
        async move { unpack(method, self.ask(reply).await?, &self.driver.mask()) }
    }

    /// Like [`Page::call`], for a method that may hand out refs.
    pub fn call_numbering<T: DeserializeOwned>(
        &self,
        document: &Document,
        method: &'static str,
        arguments: &[Value],
    ) -> impl Future<Output = Result<T, Stop>> + use<'_, T> {
        let (prefix, first) = self.driver.update(|state| {
            if document.parent_id.is_none() {
                return (String::new(), Some(state.refs.reserve()));
            }
            let mut notes = document.world.notes.lock();
            let number = *notes
                .number
                .get_or_insert_with(|| state.refs.number_frame());
            (format!("f{number}"), None)
        });
        let numbering = json!({"prefix": prefix, "next": first.unwrap_or(1)});
        let reply = document
            .world
            .invoke(method, numbering, script::by_value(arguments));
        let driver = self.driver.clone();
        // In a task of its own, so that the unused numbers are given back even if the caller stops
        // waiting.
        let answered = tokio::spawn(async move {
            let reply = reply.await;
            let next = reply.as_ref().map_or(first, |reply| {
                reply.result.value.as_ref().map(|answer| answer.next)
            });
            if let (Some(first), Some(next)) = (first, next) {
                driver.update(|state| state.refs.give_back(first, next));
            }
            reply
        });
        async move {
            let reply = self
                .wait(answered)
                .await?
                .unwrap_or(Err(cdp::Error::Closed));
            unpack(
                method,
                reply.map_err(|error| self.explain(error))?,
                &self.driver.mask(),
            )
        }
    }

    /// A handle to the element that a ref names.
    pub async fn element(&self, document: &Document, reference: &str) -> Result<String, Stop> {
        let found = self
            .ask(
                document
                    .world
                    .object(&format!("countersign.element({})", json!(reference))),
            )
            .await?;
        found
            .result
            .object_id
            .filter(|_| found.exception_details.is_none())
            .ok_or_else(|| gone(reference).into())
    }

    /// The document in a frame, once its script runs.
    pub async fn document(&self, frame_id: &str) -> Result<Document, Stop> {
        if let Some(document) = self.read(|tab| tab.frames.document(frame_id))? {
            return Ok(document);
        }
        // Chromium makes no world for a document in which nothing has run yet.
        let session = self.read(|tab| {
            tab.frames
                .get(frame_id)
                .map(|frame| frame.session().clone())
        })?;
        let create = command::CreateWorld {
            frame_id: frame_id.to_owned(),
            world_name: script::WORLD_NAME,
        };
        self.ask(session.ok_or(Stop::Replaced)?.send(create))
            .await?;
        let document = self
            .read(|tab| tab.frames.document(frame_id))?
            .ok_or(Stop::Replaced)?;
        self.ask(document.world.object(&format!(
            "void (self.countersign?.retire ?? {})",
            *script::SOURCE
        )))
        .await?;
        Ok(document)
    }

    pub async fn main_document(&self) -> Result<Document, Stop> {
        self.document(&self.read(|tab| tab.frames.main_id().to_owned())?)
            .await
    }

    /// The document that gave out a ref.
    pub async fn document_of(&self, reference: &str) -> Result<Document, Stop> {
        let numbers = split_ref(reference).and_then(|(frame, element)| {
            let frame = frame.map(str::parse::<u64>).transpose().ok()?;
            Some((frame, element.parse::<u64>().ok()?))
        });
        let is_known =
            |&(frame, element): &_| self.driver.read(|state| state.refs.covers(frame, element));
        match numbers.filter(is_known) {
            Some((None, _)) => self.main_document().await,
            Some((Some(frame), _)) => {
                let numbered =
                    |document: &Document| document.world.notes.lock().number == Some(frame);
                self.read(|tab| tab.frames.documents().into_iter().find(numbered))?
                    .ok_or_else(|| gone(reference).into())
            }
            _ => {
                let message = format!(
                    "No element has the ref {}. Take one from a snapshot, such as e7.",
                    quoted(reference)
                );
                Err(Failure::new(Reason::NotFound, message).into())
            }
        }
    }

    async fn race<T>(&self, work: impl Future<Output = T>, needs_answer: bool) -> Result<T, Stop> {
        let (mut work, started) = (pin!(work), Instant::now());
        loop {
            let obstructed = self
                .driver
                .until(|state| self.obstruction(state, started.elapsed(), needs_answer));
            let tick = (Instant::now() + timing::HANG_CHECK_INTERVAL).min(self.budget.deadline);
            tokio::select! {
                biased;
                done = &mut work => return Ok(done),
                stop = obstructed => return Err(stop),
                () = self.driver.0.connection.closed() => return Err(cdp::Error::Closed.into()),
                () = self.budget.cancel.cancelled() => return Err(canceled().into()),
                () = sleep_until(tick) => {}
            }
            let late = Instant::now() >= self.budget.deadline;
            if needs_answer
                && started.elapsed()
                    >= if late {
                        timing::SLOW_AFTER
                    } else {
                        timing::HUNG_AFTER
                    }
            {
                if self.read(|tab| tab.frames.navigation().is_some())? {
                    return Err(Stop::Navigating);
                }
                let waited = started.elapsed();
                tracing::warn!(tab = %self.tab, ?waited, "a page does not answer");
                self.update(|tab| tab.set_hung(true));
                let message = "The page does not answer: a script of its own keeps it busy. \
                               Wait, or reload, navigate or close the tab.";
                return Err(Failure::new(Reason::PageHung, message).into());
            }
            if late {
                return Err(timed_out().into());
            }
        }
    }

    fn obstruction(&self, state: &State, waited: Duration, needs_answer: bool) -> Option<Stop> {
        let Some(tab) = state.tabs.get(self.tab) else {
            return Some(Stop::TabClosed);
        };
        if tab.is_crashed() {
            return Some(cdp::Error::Crashed.into());
        }
        if let Some(failure) = tab.readiness.failure() {
            return Some(failure.into());
        }
        // Tabs that share a process are all blocked by a dialog in one of them.
        let others = state
            .tabs
            .iter()
            .filter(|_| needs_answer && waited >= timing::SLOW_AFTER);
        if let Some((owner, dialog)) = [tab]
            .into_iter()
            .chain(others)
            .find_map(|tab| Some((tab, tab.dialog()?)))
        {
            let remedy = if owner.id == tab.id {
                "Accept"
            } else {
                "Select that tab, then accept"
            };
            let (kind, id) = (&dialog.shown.r#type, owner.id);
            let message =
                format!("A dialog ({kind}) in tab {id} blocks the page. {remedy} or dismiss it.");
            return Some(Stop::Dialog(Failure::new(Reason::DialogOpen, message)));
        }
        if needs_answer && tab.traffic.is_blocked_by(state.holds.ids()) {
            let message = "The page is blocked by a request of its own that waits for approval. Wait for the decision.";
            return Some(Stop::Dialog(Failure::new(Reason::Busy, message)));
        }
        let navigation = tab.frames.navigation()?;
        let stuck = needs_answer && navigation.elapsed() >= timing::HELD_CALL_TIMEOUT;
        (stuck || navigation.is_held(state.holds.ids())).then_some(Stop::Navigating)
    }

    fn explain(&self, error: cdp::Error) -> Stop {
        // Whatever made the call fail has been recorded by now, since events come before later
        // replies.
        match (
            self.driver
                .read(|state| self.obstruction(state, Duration::ZERO, false)),
            error,
        ) {
            (_, error @ cdp::Error::Closed) | (None | Some(Stop::Navigating), error) => {
                error.into()
            }
            (Some(stop), _) => stop,
        }
    }
}

fn unpack<T: DeserializeOwned>(
    method: &str,
    reply: Evaluated<Answer>,
    mask: &Mask,
) -> Result<T, Stop> {
    let fault = |detail: &str| {
        let message = format!(
            "Countersign's script could not {method} this page ({detail}). Please report this."
        );
        Stop::Failed(Failure::internal(message))
    };
    let Some(mut answer) = reply.result.value else {
        return Err(fault(&countersign_proto::text::clip(
            &reply.result.description.unwrap_or_default(),
            300,
        )));
    };
    cuts::finish_all(&mut answer.value, mask);
    answer
        .refusal
        .iter_mut()
        .for_each(|refusal| cuts::finish(&mut refusal.message, mask));
    match answer
        .refusal
        .map(|refusal| (refusal.kind, refusal.message))
    {
        None => serde_json::from_value(answer.value).map_err(|_| fault("its answer is malformed")),
        Some((RefusalKind::Gone, message)) => Err(stale(message).into()),
        Some((RefusalKind::Invalid, message)) => Err(Failure::invalid(message).into()),
        Some((RefusalKind::Rejected, message)) => Err(rejected(message).into()),
    }
}

pub(super) fn stale(what: impl AsRef<str>) -> Failure {
    Failure::new(
        Reason::Stale,
        format!(
            "{} Observe the page again, and decide afresh.",
            what.as_ref()
        ),
    )
}

pub(super) fn rejected(why: impl AsRef<str>) -> Failure {
    Failure::new(Reason::DriverRejected, why)
}

fn gone(reference: &str) -> Failure {
    stale(format!(
        "The element {reference} is no longer in the selected tab's page."
    ))
}

fn canceled() -> Failure {
    Failure::new(Reason::Canceled, "The call was stopped.")
}

fn timed_out() -> Failure {
    Failure::new(Reason::Timeout, "The time for this call ran out.")
}

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl From<cdp::Error> for Stop {
    fn from(error: cdp::Error) -> Self {
        match error {
            // Chromium has one error code for all that it refuses. A well-formed call into a page
            // is refused when its context, frame or node has gone.
            cdp::Error::Detached | cdp::Error::Refused { .. } => Self::Replaced,
            cdp::Error::Closed | cdp::Error::Crashed | cdp::Error::Unreadable { .. } => {
                Self::Failed(error.into())
            }
        }
    }
}

impl From<cdp::Error> for Failure {
    fn from(error: cdp::Error) -> Self {
        match error {
            cdp::Error::Closed => Self::new(
                Reason::BrowserCrashed,
                "The browser has crashed. Open a new session.",
            ),
            cdp::Error::Crashed => Self::new(
                Reason::TabCrashed,
                "The tab has crashed. Reload it, navigate, or close it.",
            ),
            cdp::Error::Detached => Stop::TabClosed.into(),
            cdp::Error::Refused { .. } | cdp::Error::Unreadable { .. } => Self::new(
                Reason::DriverIncompatible,
                format!("The call failed: {error}."),
            ),
        }
    }
}

impl From<Stop> for Failure {
    fn from(stop: Stop) -> Self {
        match stop {
            Stop::Dialog(failure) | Stop::Failed(failure) => failure,
            Stop::Navigating => Self::new(
                Reason::Busy,
                "The tab is waiting for its next page, from the site or for approval. Wait, or navigate elsewhere.",
            ),
            Stop::Replaced => stale("The page has been replaced by another."),
            Stop::TabClosed => stale("The tab has closed."),
        }
    }
}
