//! Sends input under the watch of `guard.js`, and learns from its reports what became of the input.

use countersign_proto::Failure;
use countersign_proto::v1::action::Kind as Action;
use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::Target;
use super::evidence::Reading;
use super::execute::{Doubt, Run};
use super::settle::Reaction;
use crate::cdp::{Ignored, Reply, Session, command};
use crate::driver::page::{Document, Stop, rejected, stale};
use crate::driver::scene::Scene;
use crate::timing;

/// A CDP command of the Input domain.
#[derive(Clone)]
pub(super) enum Input {
    Mouse(command::MouseEvent),
    Drag(command::DragEvent),
    Key(command::KeyEvent),
    Text(command::InsertText),
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Gesture {
    Click,
    Hover,
    Drag,
    Drop,
    Key,
    /// Replaces what a field holds.
    Text,
    /// Like `Text`, and keeps what it holds.
    Caret,
    Step,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct GuardMessage {
    token: u64,
    pressed: bool,
    done: bool,
    astray: bool,
    refusal: Option<Refusal>,
    invalid: Option<String>,
    withheld: Option<Withheld>,
    pub secret: Option<String>,
    pub download: bool,
    /// The page has asked for a passkey, and was refused.
    pub passkey: bool,
    pub(in crate::driver) scene: Option<Scene>,
    /// The address that the page is about to take with `replaceState`, while it stays about the
    /// same thing.
    restated: Option<String>,
}

/// What the guards of a tab have said about its latest input.
#[derive(Clone, Default)]
pub struct GuardReport {
    token: u64,
    pressed: bool,
    done: bool,
    astray: bool,
    refusal: Option<Refusal>,
    invalid: Option<String>,
    withheld: Option<Withheld>,
    restated: Option<String>,
}

/// What the guard did not let happen to a secret.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Withheld {
    Copy,
    Edit,
}

#[derive(Clone, Deserialize)]
struct Refusal {
    cause: String,
    #[serde(default)]
    missed: bool,
    now: Option<Reading>,
}

/// A guard that expects input. Dropping it makes the guard swallow whatever is still to come.
pub(super) struct Armed {
    document: Document,
    token: u64,
    gesture: Gesture,
    reading: Reading,
    disarmed: bool,
}

pub(super) enum Delivery {
    Done,
    /// The input provably reached no script of the page, for this reason. It is safe to aim again.
    Missed(String),
}

impl Input {
    pub fn send(self, session: &Session) -> Reply<Ignored> {
        match self {
            Self::Mouse(event) => session.send(event),
            Self::Drag(event) => session.send(event),
            Self::Key(event) => session.send(event),
            Self::Text(text) => session.send(text),
        }
    }
}

impl GuardReport {
    pub fn record(&mut self, message: GuardMessage) {
        self.astray |= message.astray;
        self.restated = message.restated.or(self.restated.take());
        if message.token == self.token {
            self.pressed |= message.pressed;
            self.done |= message.done;
            self.withheld = self.withheld.or(message.withheld);
            self.refusal = self.refusal.take().or(message.refusal);
            self.invalid = self.invalid.take().or(message.invalid);
        }
    }

    /// Whether the page has said that its move to this address is no change of route.
    pub fn take_restated(&mut self, url: &str) -> bool {
        self.restated.take().is_some_and(|said| said == url)
    }

    /// Forgets all about earlier input, and gives the token of the next.
    fn restart(&mut self) -> u64 {
        *self = Self {
            token: self.token + 1,
            restated: self.restated.take(),
            ..Self::default()
        };
        self.token
    }

    /// Why the form was not submitted, if the browser found it invalid.
    pub fn take_invalid(&mut self) -> Option<String> {
        self.invalid.take()
    }

    pub fn take_withheld(&mut self) -> Option<Withheld> {
        self.withheld.take()
    }

    fn is_conclusive(&self) -> bool {
        self.done || self.refusal.is_some()
    }
}

impl Run<'_> {
    /// Announces a gesture, and checks that what the guard will hold the page to is what was
    /// prepared.
    pub(super) async fn arm(
        &self,
        target: &Target,
        gesture: Gesture,
        step: Value,
    ) -> Result<Armed, Stop> {
        let (page, document) = (&self.page, &target.document);
        let token = page.update(|tab| tab.input.guard.restart());
        let token = token.ok_or(Stop::TabClosed)?;
        let judged = self.approved && gesture != Gesture::Hover;
        let evidence = target.evidence.as_ref().filter(|_| judged);
        let scope = evidence.map(|evidence| evidence.scope(&self.plan.scope, document, true));
        let choosing = matches!(self.plan.action, Action::Upload(_));
        let order = json!({"token": token, "gesture": gesture, "scope": scope, "step": step, "choosing": choosing});
        let reading = page
            .call::<Reading>(document, "arm", &[json!(target.reference), order])
            .await;
        let reading = reading.inspect_err(|_| document.world.tell("standDown", &[token.into()]))?;
        let armed = Armed {
            document: document.clone(),
            token,
            gesture,
            reading,
            disarmed: false,
        };
        let mut whole = armed.reading.clone();
        page.add_other_frames(&mut whole, target, &self.plan.scope, true)
            .await?;
        // What is dragged, or dragged over, may change the page as it goes. Evidence is compared
        // before the pointer moves and again before the press, with allowance for time passing.
        let only_aiming = self.approved && !judged && target.evidence.is_some();
        if gesture == Gesture::Drop || only_aiming {
            self.check_identity(target)?
        } else {
            self.compare(target, &whole)?
        }
        page.check()?;
        Ok(armed)
    }

    /// Sends events without waiting for one before the next, which would cost a frame each.
    pub(super) async fn send(&self, inputs: Vec<Input>) -> Result<(), Stop> {
        let replies: Vec<_> = inputs
            .into_iter()
            .map(|input| input.send(&self.page.session))
            .collect();
        self.page.wait(try_join_all(replies)).await??;
        Ok(())
    }

    /// Moves the pointer, which commits to nothing, and says whether it arrived on the element.
    pub(super) async fn probe(&mut self, target: &Target, movement: Input) -> Result<bool, Stop> {
        let mut armed = self.arm(target, Gesture::Hover, Value::Null).await?;
        self.send(vec![movement]).await?;
        self.disarm(&mut armed).await?;
        Ok(armed.reading.blind || self.page.read(|tab| tab.input.guard.done)?)
    }

    #[tracing::instrument(name = "page.input", skip_all)]
    pub(super) async fn deliver(
        &mut self,
        target: &Target,
        mut armed: Armed,
        inputs: Vec<Input>,
    ) -> Result<Delivery, Stop> {
        self.begin_input(true);
        self.page.update(|tab| tab.input.set_chooser(None));
        let mut ended = self.send(inputs).await;
        if matches!(ended, Ok(()) | Err(Stop::Replaced)) {
            ended = self.disarm(&mut armed).await;
        }
        self.judge(target, &armed, ended).await
    }

    async fn disarm(&mut self, armed: &mut Armed) -> Result<(), Stop> {
        // The call below does all that dropping would.
        armed.disarmed = true;
        let (page, armed) = (&self.page, &*armed);
        // The answer comes after all reports, but not at all once a navigation has started.
        let leaving = page.driver.until(|state| {
            let tab = state.tabs.get(page.tab)?;
            let mut lineage = tab.frames.lineage(&armed.document.frame_id);
            let navigating = lineage.any(|(_, frame)| frame.navigation().is_some());
            (tab.input.guard.is_conclusive() && navigating).then_some(())
        });
        let reaction = tokio::select! {
            biased;
            reaction = page.call(&armed.document, "disarm", &[armed.token.into()]) => reaction?,
            () = leaving => Reaction::default(),
        };
        if let Some((earlier, _)) = self
            .reacted
            .take_if(|(earlier, _)| earlier.frame_id != armed.document.frame_id)
        {
            earlier.world.tell("endAction", &[]);
        }
        let timers = reaction.timers
            || self
                .reacted
                .as_ref()
                .is_some_and(|(_, earlier)| earlier.timers);
        self.reacted = Some((armed.document.clone(), Reaction { timers, ..reaction }));
        Ok(())
    }

    pub(super) async fn judge(
        &mut self,
        target: &Target,
        armed: &Armed,
        ended: Result<(), Stop>,
    ) -> Result<Delivery, Stop> {
        let driver = &self.page.driver;
        let report = || {
            driver.read(|state| {
                state
                    .tabs
                    .guard_report(self.page.tab)
                    .cloned()
                    .unwrap_or_default()
            })
        };
        if !report().pressed
            && !report().is_conclusive()
            && !armed.reading.blind
            && !matches!(ended, Err(Stop::Failed(_)))
        {
            let heard = driver.until(|state| {
                state
                    .tabs
                    .guard_report(self.page.tab)
                    .filter(|r| r.astray || r.is_conclusive())
                    .map(drop)
            });
            let _ = timeout(timing::ASTRAY_TIMEOUT, heard).await;
        }
        let report = report();
        if let Some(refusal) = report.refusal {
            let (pressed, missed) = (report.pressed, refusal.missed);
            tracing::debug!(tab = %self.page.tab, pressed, missed, "the guard stopped input");
            self.doubt = report.pressed.then_some(Doubt::CutShort);
            // Only the second click of two was stopped.
            if report.done && armed.gesture == Gesture::Click {
                self.confirm_input();
            }
            if refusal.missed && !report.pressed {
                return Ok(Delivery::Missed(refusal.cause));
            }
            return Err(self.explain_refusal(target, armed, refusal).into());
        }
        // A press that opens a dialog, leaves the page or closes the tab has been acted on.
        let acted_on = report.pressed
            && matches!(
                ended,
                Err(Stop::Dialog(_) | Stop::Navigating | Stop::Replaced | Stop::TabClosed)
            );
        let held = report.pressed && armed.gesture == Gesture::Drag;
        if report.done
            || acted_on
            || held
            || (armed.reading.blind && !report.astray && !matches!(ended, Err(Stop::Failed(_))))
        {
            self.confirm_input();
            return match ended {
                Err(Stop::Failed(failure)) if !super::settle::only_ends_waiting(&failure) => {
                    Err(failure.into())
                }
                _ => Ok(Delivery::Done),
            };
        }
        if report.astray && !report.pressed {
            self.doubt = None;
            return ended.map(|()| {
                Delivery::Missed("is in a frame that does not have the pointer or the focus".into())
            });
        }
        ended?;
        Err(rejected(format!(
            "The {} did not confirm the input.",
            self.name(target)
        ))
        .into())
    }

    fn explain_refusal(&self, target: &Target, armed: &Armed, refusal: Refusal) -> Failure {
        let (mask, before) = (self.page.driver.mask(), &armed.reading);
        let change = refusal.now.and_then(|now| {
            let evidence = || now.evidence.as_ref()?.difference(&mask);
            before
                .facts
                .difference(&now.facts, self.approved, &mask)
                .or_else(evidence)
        });
        let name = self.name(target);
        stale(match change {
            Some(change) => {
                format!("The page changed as the input for the {name} arrived: {change}.")
            }
            None => format!("The {name} {}.", refusal.cause),
        })
    }
}

impl Drop for Armed {
    fn drop(&mut self) {
        if !self.disarmed {
            self.document.world.tell("standDown", &[self.token.into()]);
        }
    }
}
