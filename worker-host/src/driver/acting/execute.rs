//! Runs a prepared action, and keeps account of how far its input got.

use countersign_proto::Failure;
use countersign_proto::v1::action::Kind as Action;
use countersign_proto::v1::{self, Dispatch, Reason};

use super::evidence::Reading;
use super::guard::Withheld;
use super::pointer::Press;
use super::settle::{Reaction, TimerWait};
use super::{Executed, Plan, Prepared, Target};
use crate::driver::Driver;
use crate::driver::browser::settings::Limits;
use crate::driver::browser::state::State;
use crate::driver::page::{Budget, Document, Page, Stop, stale};

/// One execution.
pub(super) struct Run<'a> {
    pub page: Page,
    pub plan: &'a Plan,
    pub approved: bool,
    pub limits: Limits,
    /// Some input has certainly taken effect.
    pub delivered: bool,
    pub doubt: Option<Doubt>,
    /// The document that had the last input, and what it did about it.
    pub reacted: Option<(Document, Reaction)>,
}

/// What is not known about the last input.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Doubt {
    /// The press reached the page's script, and the guard stopped the rest.
    CutShort,
    /// It was sent, and nothing has been heard of it.
    Unheard,
}

impl Driver {
    /// Runs the action unless the page has changed, and waits for what it set off. Never call it
    /// twice for one action.
    #[tracing::instrument(name = "page.execute", skip_all)]
    pub async fn execute(&self, prepared: &Prepared, approved: bool, budget: &Budget) -> Executed {
        let plan = &*prepared.0;
        let (limits, tabs_before) = self.update(|state| {
            state.downloads.begin_action();
            (state.settings.limits, state.tabs.newest_id())
        });
        let (result, delivered, doubt) = match self.page(plan.tab, budget) {
            Ok(page) => {
                let mut run = Run {
                    page,
                    plan,
                    approved,
                    limits,
                    delivered: false,
                    doubt: None,
                    reacted: None,
                };
                let result = Box::pin(run.perform()).await;
                run.reacted
                    .inspect(|(document, _)| document.world.tell("endAction", &[]));
                (result.map_err(Failure::from), run.delivered, run.doubt)
            }
            Err(stop) => (Err(stop.into()), false, None),
        };
        let ((downloads, lost), opened_tab_ids) = self.update(|state| {
            state.end_action();
            let opened = state
                .tabs
                .iter()
                .filter(|tab| tab.id > tabs_before)
                .map(|tab| tab.id.to_string())
                .collect();
            let collected = if result.is_ok() {
                state
                    .downloads
                    .collect(self.0.source.as_ref(), &mut state.warnings)
            } else {
                Default::default()
            };
            (collected, opened)
        });
        let failure = match lost {
            Some(lost)
                if !matches!(
                    plan.action,
                    Action::Download(_) | Action::Click(_) | Action::Navigate(_)
                ) || !delivered =>
            {
                self.update(|state| state.warnings.add(lost.message));
                result.err()
            }
            lost => result.err().or(lost),
        };
        let dispatch = match (doubt, delivered || failure.is_none()) {
            (Some(_), _) => Dispatch::MaybeDispatched,
            (None, true) => Dispatch::Dispatched,
            (None, false) => Dispatch::NotDispatched,
        };
        let failure = failure.map(|mut failure| {
            if doubt == Some(Doubt::CutShort) {
                failure.message += " The press reached the page, and the click did not.";
            }
            self.masked(failure).with_verdict(dispatch)
        });
        // The message is left out here and elsewhere, since it may quote the page or typed text.
        let reason = failure.as_ref().map(|failure| failure.reason().name());
        tracing::debug!(tab = %plan.tab, approved, ?dispatch, reason, "an action has ended");

        let outcome = v1::Outcome {
            dispatch: dispatch.into(),
            failure,
            opened_tab_ids,
            ..Default::default()
        };
        Executed {
            outcome,
            unknown: doubt == Some(Doubt::Unheard),
            downloads,
        }
    }

    /// Why a prepared action can no longer run, as far as that is known without asking the page.
    pub fn voided(&self, prepared: &Prepared) -> Option<Failure> {
        self.read(|state| prepared.0.voided(state))
    }
}

impl Plan {
    fn voided(&self, state: &State) -> Option<Failure> {
        if state.control.generation() != self.controller_generation {
            return Some(stale(
                "A person has had the browser since the action was prepared.",
            ));
        }
        let Some(tab) = state.tabs.get(self.tab) else {
            return Some(Stop::TabClosed.into());
        };
        let passive = matches!(
            self.action,
            Action::Wait(_) | Action::SelectTab(_) | Action::OpenTab(_)
        );
        (!passive && tab.input.count() != self.inputs)
            .then(|| stale("The tab has had other input since the action was prepared."))
    }
}

impl<'a> Run<'a> {
    async fn perform(&mut self) -> Result<(), Stop> {
        self.preflight().await?;
        let plan = self.plan;
        match &plan.action {
            Action::Navigate(navigate) => return self.navigate(&navigate.url).await,
            Action::Back(_) | Action::Forward(_) | Action::Reload(_) => {
                return self.revisit().await;
            }
            Action::OpenTab(tab) => return self.open_tab(&tab.url).await,
            Action::SelectTab(_) => {
                self.page.driver.update(|state| state.tabs.select(plan.tab));
                return Ok(());
            }
            Action::CloseTab(_) => return self.close_tab().await,
            Action::Wait(wait) => return self.wait(wait).await,
            Action::Fill(fill) => return self.fill_and_submit(self.target(0)?, fill).await,
            Action::Type(typed) => return self.type_at_caret(self.target(0)?, &typed.text).await,
            Action::Select(select) => return self.select(self.target(0)?, &select.values).await,
            Action::Check(check) => return self.check(self.target(0)?, check.checked).await,
            Action::FillForm(form) => return self.fill_form(form).await,
            Action::Download(_) => return self.download(self.target(0)?).await,
            Action::Dialog(answer) => self.answer_dialog(answer).await?,
            Action::Click(click) => self.click(self.target(0)?, Press::of(click)?).await?,
            Action::Hover(_) => self.hover(self.target(0)?).await?,
            Action::Drag(_) => self.drag(self.target(0)?, self.target(1)?).await?,
            Action::Scroll(scroll) => self.scroll(plan.targets.first(), scroll).await?,
            Action::Press(press) => self.press(self.target(0)?, press).await?,
            Action::Upload(_) => self.upload().await?,
            Action::Emulate(emulate) => self.emulate(emulate).await?,
            Action::Evaluate(script) => return self.evaluate(&script.function).await,
            Action::Drop(drop) => self.drop_on(self.target(0)?, drop).await?,
        }
        self.settle(if matches!(plan.action, Action::Press(_)) {
            TimerWait::Typing
        } else {
            TimerWait::Pointing
        })
        .await?;
        self.conclude()
    }

    pub fn target(&self, index: usize) -> Result<&'a Target, Stop> {
        self.plan
            .targets
            .get(index)
            .ok_or_else(|| Failure::invalid("The action names no element.").into())
    }

    /// All that can be checked before the page is touched.
    #[tracing::instrument(name = "page.check", skip_all)]
    async fn preflight(&self) -> Result<(), Stop> {
        let (page, plan) = (&self.page, self.plan);
        page.budget.check()?;
        page.driver
            .read(|state| plan.voided(state))
            .map_or(Ok(()), Err)?;
        let any_tab = matches!(
            plan.action,
            Action::SelectTab(_) | Action::CloseTab(_) | Action::OpenTab(_)
        );
        if !any_tab
            && page
                .driver
                .read(|state| state.tabs.selected() != Some(plan.tab))
        {
            return Err(
                stale("Another tab has been selected since the action was prepared.").into(),
            );
        }
        if !plan.targets.is_empty() {
            page.check()?;
        }
        let relative = matches!(
            plan.action,
            Action::Back(_) | Action::Forward(_) | Action::Reload(_) | Action::Upload(_)
        );
        if (self.approved || relative)
            && page.read(|tab| tab.frames.identity(tab.frames.main_id()) != plan.identity)?
        {
            return Err(navigated());
        }
        for target in &plan.targets {
            self.check_identity(target)?;
            if self.approved && target.evidence.is_some() {
                self.compare(target, &page.read_evidence(target, &plan.scope).await?)?;
            }
        }
        Ok(())
    }

    pub fn check_identity(&self, target: &Target) -> Result<(), Stop> {
        // A later step of an action follows a change of route that an earlier step caused, unless a
        // person has judged.
        let binding = self.approved || !self.delivered;
        let same = self
            .page
            .read(|tab| tab.frames.identity(&target.document.frame_id) == target.identity)?;
        if binding && !same {
            Err(navigated())
        } else {
            Ok(())
        }
    }

    /// Fails, naming what has changed, unless the element and any approved evidence are as they
    /// were prepared.
    pub fn compare(&self, target: &Target, now: &Reading) -> Result<(), Stop> {
        self.check_identity(target)?;
        let mask = self.page.driver.mask();
        let evidence = || {
            target
                .evidence
                .as_ref()?
                .difference(now.evidence.as_ref()?, &mask)
        };
        match target
            .facts
            .difference(&now.facts, self.approved, &mask)
            .or_else(evidence)
        {
            Some(change) => {
                tracing::debug!(tab = %self.page.tab, "refused an action on a changed page");
                let name = self.name(target);
                Err(stale(format!(
                    "The page is not as it was for the {name}: {change}."
                ))
                .into())
            }
            None => Ok(()),
        }
    }

    pub fn name(&self, target: &Target) -> String {
        target.facts.describe(&self.page.driver.mask())
    }

    /// Input is about to be sent.
    pub fn begin_input(&mut self, direct: bool) {
        self.doubt = Some(Doubt::Unheard);
        self.page.update(|tab| {
            tab.input.begin();
            tab.settling.begin_sending(direct);
        });
    }

    pub fn confirm_input(&mut self) {
        (self.delivered, self.doubt) = (true, None);
    }

    /// Notes what the input has set off in the document, so that `settle` waits for it.
    pub async fn note_reaction(&mut self, document: Document) {
        let reaction = self.page.call(&document, "digest", &[]).await;
        self.reacted = Some((document, reaction.unwrap_or_default()));
    }

    pub async fn settle(&mut self, timer_wait: TimerWait) -> Result<(), Stop> {
        self.page.update(|tab| tab.settling.input_handled());
        let (document, reaction) = self
            .reacted
            .as_ref()
            .map(|(document, reaction)| (document, *reaction))
            .unzip();
        self.page
            .settle(document, reaction.unwrap_or_default(), timer_wait)
            .await
    }

    /// Fails if the input, although delivered, has plainly not had its effect.
    pub fn conclude(&self) -> Result<(), Stop> {
        let (invalid, load_error) = self
            .page
            .update(|tab| {
                (
                    tab.input.guard.take_invalid(),
                    tab.settling.take_load_error(),
                )
            })
            .unwrap_or_default();
        if let Some(withheld) = self
            .page
            .update(|tab| tab.input.guard.take_withheld())
            .flatten()
        {
            let why = match withheld {
                Withheld::Copy => "Nothing was copied, since the selection holds a secret.",
                Withheld::Edit => "A secret cannot be edited in part. Fill the field again.",
            };
            return Err(Failure::new(Reason::Denied, why).into());
        }
        if let Some(problem) = invalid {
            return Err(Failure::new(
                Reason::DriverRejected,
                format!("The form was not submitted: {problem}."),
            )
            .into());
        }
        load_error.map_or(Ok(()), |(url, error)| {
            Err(super::navigation::load_failed(&url, &error).into())
        })
    }
}

fn navigated() -> Stop {
    stale("The page has navigated, reloaded or changed its address since the action was prepared.")
        .into()
}
