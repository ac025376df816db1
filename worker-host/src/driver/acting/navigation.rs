//! Actions on a tab as a whole: navigation, history, dialogs, opening, closing and waiting.

use std::time::Duration;

use countersign_proto::origin::without_query;
use countersign_proto::text::quoted;
use countersign_proto::v1::{AnswerDialog, Reason, Wait};
use countersign_proto::{Failure, time};
use serde::Deserialize;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::execute::Run;
use super::settle::TimerWait;
use super::shown::asks_for_password;
use crate::cdp::protocol::Page::HandleJavaScriptDialog;
use crate::cdp::{self, command};
use crate::timing;

use crate::driver::page::{Page, Stop, rejected, stale};
use crate::driver::reading::fold;

impl Page {
    /// The entry before or after the current one, and whether going there would send a form again.
    pub(super) async fn neighbour_in_history(&self, back: bool) -> Result<(i64, bool), Stop> {
        let history = self.history().await?;
        let index = history
            .current_index
            .checked_add_signed(if back { -1 } else { 1 });
        let entry = index.and_then(|index| history.entries.get(index));
        let entry = entry.ok_or_else(|| {
            rejected(format!(
                "The tab has no {} page.",
                if back { "earlier" } else { "later" }
            ))
        })?;
        Ok((entry.id, self.read(|tab| entry.resends(tab))?))
    }
}

impl Run<'_> {
    pub(super) async fn navigate(&mut self, url: &str) -> Result<(), Stop> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Navigated {
            error_text: Option<String>,
            #[serde(default)]
            is_download: bool,
        }
        self.begin_leaving().await?;
        let page = self.page.clone();
        let reply = page
            .session
            .call::<Navigated, _>(command::Navigate { url: url.into() });
        // Not `watch`: a crashed tab, or one that waits for another page, can still be navigated.
        let asked_first = page.driver.until(|state| {
            state
                .tabs
                .get(page.tab)
                .is_none_or(|tab| tab.dialog().is_some())
                .then_some(())
        });
        let arrival = async {
            tokio::select! {
                reply = reply => Some(reply),
                () = asked_first => None,
            }
        };
        let arrival = page
            .budget
            .limit(timeout_at(page.budget.within(Duration::MAX), arrival))
            .await;
        self.confirm_input();
        match arrival.and_then(|arrival| arrival.map_err(|_| unanswered(url))) {
            Err(failure) => {
                page.session.send(command::StopLoading {});
                return Err(failure.into());
            }
            Ok(None) => return Ok(()),
            Ok(Some(Err(cdp::Error::Refused { message, .. }))) => {
                return Err(load_failed(url, &message).into());
            }
            Ok(Some(reply)) => match reply? {
                Navigated {
                    is_download: true, ..
                } => page
                    .driver
                    .update(|state| state.downloads.expect(timing::DOWNLOAD_START_TIMEOUT)),
                Navigated {
                    error_text: Some(error),
                    ..
                } if !error.is_empty() => {
                    self.settle(TimerWait::None).await?;
                    // After a redirect it is the last address that failed.
                    self.conclude()?;
                    return Err(load_failed(url, &error).into());
                }
                Navigated { .. } => {}
            },
        }
        self.arrive().await
    }

    /// Back, forward or reload.
    pub(super) async fn revisit(&mut self) -> Result<(), Stop> {
        self.begin_leaving().await?;
        let page = self.page.clone();
        // The commands are answered before the navigation starts.
        page.update(|tab| {
            tab.frames
                .await_commanded(tab.settling.navigation_deadline(true));
        });
        let reply = match self.plan.history_entry {
            Some(entry_id) => page.session.send(command::GoToEntry { entry_id }),
            None => page.session.send(command::Reload {}),
        };
        let blocked = page.driver.until(|state| {
            let tab = state.tabs.get(page.tab)?;
            (tab.dialog().is_some() || tab.frames.navigation().is_some()).then_some(())
        });
        tokio::select! {
            reply = page.budget.limit(reply) => drop(reply??),
            () = blocked => {}
        }
        self.confirm_input();
        self.arrive().await
    }

    async fn begin_leaving(&mut self) -> Result<(), Stop> {
        if let Err(stop @ Stop::Dialog(_)) = self.page.check() {
            return Err(stop);
        }
        if self
            .page
            .read(|tab| tab.frames.main().is_some_and(|main| main.is_new()))?
        {
            // A new tab's process may still be starting. Its first page would then overtake the
            // guard and the log of requests, unless a command sent after theirs has been answered.
            let _ = self
                .page
                .ask(self.page.session.send(command::GetFrameTree {}))
                .await;
            self.page.budget.check()?;
        }
        if self.page.read(|tab| tab.is_hung())? {
            let _ = timeout(
                timing::TERMINATE_TIMEOUT,
                self.page.session.send(command::TerminateExecution {}),
            )
            .await;
        }
        self.begin_input(false);
        self.page.update(|tab| tab.revive());
        Ok(())
    }

    async fn arrive(&mut self) -> Result<(), Stop> {
        self.settle(TimerWait::None).await?;
        self.conclude()
    }

    pub(super) async fn open_tab(&mut self, url: &str) -> Result<(), Stop> {
        let (driver, budget) = (self.page.driver.clone(), self.page.budget.clone());
        if driver.read(|state| state.tabs.len()) >= self.limits.tabs {
            return Err(Failure::new(
                Reason::Busy,
                format!("All {} tabs are in use. Close one first.", self.limits.tabs),
            )
            .into());
        }
        let tab = driver.open_tab(&budget).await?;
        self.confirm_input();
        driver.update(|state| state.tabs.select(tab));
        self.page = driver.page(tab, &budget)?;
        if url.is_empty() {
            Ok(())
        } else {
            self.navigate(url).await
        }
    }

    pub(super) async fn close_tab(&mut self) -> Result<(), Stop> {
        let page = self.page.clone();
        if page.driver.read(|state| state.tabs.len() == 1) {
            // Chromium may exit with its last tab.
            page.driver.update(|state| state.tabs.set_replacing(true));
            let blank = page.driver.open_tab(&page.budget).await;
            page.driver.update(|state| state.tabs.set_replacing(false));
            blank?;
        }
        let (target, can_object) = page.read(|tab| {
            (
                tab.frames.main_id().to_owned(),
                !tab.is_crashed() && !tab.is_hung() && tab.dialog().is_none(),
            )
        })?;
        self.begin_input(false);
        let gone_or_asking = |asking: bool| {
            page.driver.until(move |state| {
                state
                    .tabs
                    .get(page.tab)
                    .is_none_or(|tab| asking && tab.dialog().is_some())
                    .then_some(())
            })
        };
        if can_object {
            page.session.send(command::ClosePage {});
        }
        if !can_object
            || timeout(timing::CLOSE_TIMEOUT, gone_or_asking(true))
                .await
                .is_err()
        {
            page.driver.0.source.close(&target);
            page.budget.limit(gone_or_asking(false)).await?;
        }
        // If the page asks first, its dialog is what the caller must see next.
        page.driver.update(|state| state.tabs.select(page.tab));
        self.confirm_input();
        Ok(())
    }

    pub(super) async fn answer_dialog(&mut self, answer: &AnswerDialog) -> Result<(), Stop> {
        let page = self.page.clone();
        let bound = self
            .plan
            .binding
            .dialog
            .as_ref()
            .map(|dialog| &dialog.dialog_id);
        let open = page.read(|tab| tab.dialog().map(|dialog| dialog.shown.clone()))?;
        let open = open
            .filter(|open| Some(&open.dialog_id) == bound)
            .ok_or_else(|| stale("That dialog is no longer open."))?;
        if let Some(text) = answer
            .prompt_text
            .as_ref()
            .filter(|_| asks_for_password(&open.message))
        {
            page.driver
                .update(|state| state.redactor.add_filled(text))?;
        }
        self.begin_input(true);
        page.update(|tab| {
            tab.frames
                .await_interrupted(tab.settling.navigation_deadline(false));
        });
        let prompt_text = Some(open.answer_of(answer).unwrap_or_default().to_owned());
        match page
            .budget
            .limit(page.session.send(HandleJavaScriptDialog {
                accept: answer.accept,
                prompt_text,
            }))
            .await?
        {
            Err(cdp::Error::Refused { .. }) => {
                self.doubt = None;
                return Err(stale("That dialog is no longer open.").into());
            }
            Ok(_) | Err(cdp::Error::Detached) => self.confirm_input(),
            Err(error) => return Err(error.into()),
        }
        let is_open = |tab: &crate::driver::browser::tab::Tab| {
            tab.dialog()
                .is_some_and(|now| now.shown.dialog_id == open.dialog_id)
        };
        let _ = page
            .budget
            .limit(
                page.driver
                    .until(|state| (!state.tabs.get(page.tab).is_some_and(is_open)).then_some(())),
            )
            .await;
        if open.r#type != "beforeunload"
            && let Ok(document) = page.main_document().await
        {
            self.reacted = page
                .call(&document, "digest", &[])
                .await
                .ok()
                .map(|reaction| (document, reaction));
        }
        Ok(())
    }

    pub(super) async fn wait(&mut self, wait: &Wait) -> Result<(), Stop> {
        let page = &self.page;
        let asked = wait
            .duration
            .map(|duration| time::from_wire(Some(duration)));
        let until = page.budget.within(asked.unwrap_or(Duration::MAX));
        let (wanted, unwanted) = (fold(&wait.text), fold(&wait.text_gone));
        if wanted.is_empty() && unwanted.is_empty() {
            if asked.is_some_and(|asked| {
                asked
                    > page
                        .budget
                        .deadline
                        .saturating_duration_since(Instant::now())
            }) {
                return Err(Failure::invalid(
                    "That is longer than an action may take. Wait several times.",
                )
                .into());
            }
            return Ok(page.budget.limit(tokio::time::sleep_until(until)).await?);
        }
        loop {
            let started = Instant::now();
            // The masked text, so that waiting is no way to test guesses at a secret.
            let text = match page.readable("").await {
                Ok(text) => Some(fold(&text)),
                Err(Stop::Replaced | Stop::Navigating) => None,
                Err(stop) => return Err(stop),
            };
            let missing = !text.as_ref().is_some_and(|text| text.contains(&wanted));
            if !missing
                && (unwanted.is_empty() || !text.is_some_and(|text| text.contains(&unwanted)))
            {
                return Ok(());
            }
            if Instant::now() >= until {
                let (text, verb) = if missing && !wanted.is_empty() {
                    (&wait.text, "appear")
                } else {
                    (&wait.text_gone, "go")
                };
                let text = quoted(&page.driver.redact(text));
                return Err(Failure::new(
                    Reason::Timeout,
                    format!("The text {text} did not {verb} in time."),
                )
                .into());
            }
            // On a large page, leave it as much time as reading it takes.
            let pause = timing::TEXT_POLL_INTERVAL
                .max(started.elapsed())
                .min(until.saturating_duration_since(Instant::now()));
            page.budget.limit(sleep(pause)).await?;
        }
    }
}

/// The details let the egress proxy put its own reason in place of Chromium's.
pub(super) fn load_failed(url: &str, error: &str) -> Failure {
    let url = countersign_proto::text::clip(&without_query(url), 500);
    rejected(format!("{url} did not load: {error}."))
        .with("net_error", error)
        .with("url", url)
}

fn unanswered(url: &str) -> Failure {
    Failure::new(
        Reason::Timeout,
        format!(
            "{} did not answer in time, and loading was stopped.",
            without_query(url)
        ),
    )
}
