//! Fill, select and check. Each reads the field back, so that one which did not take the input is a
//! failure.

use countersign_proto::Failure;
use countersign_proto::keys::CONTROL;
use countersign_proto::v1::{Fill, FillForm, Reason, form_field};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::Target;
use super::execute::Run;
use super::facts::Kind;
use super::guard::Gesture;
use super::keyboard::{end_of_typing, insertion, keystroke, named_key};
use super::pointer::Press;
use super::settle::TimerWait;
use crate::driver::page::{Stop, rejected, stale};
use crate::timing;

/// A text for a masked field, such as a card number, is no longer than this.
const RETYPED_BYTES: usize = 64;

/// See `compareValue` in `editing.js`.
#[derive(Deserialize)]
struct Comparison {
    held: Held,
    shown: String,
    empty: bool,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum Held {
    Exactly,
    Reformatted,
    /// The field does not tell all that it holds.
    Unknown,
    No,
}

/// See `beginFill` in `editing.js`.
#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum Entry {
    Insert,
    Type,
    /// An editor with a selection of its own, which must first be made to cover the text.
    Select,
    /// The same, and it tells only the text that is selected.
    Paste,
    Step(Vec<String>),
}

/// See `planSelection` in `editing.js`.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Selection {
    Step(u32),
    Click {
        options: Vec<String>,
        toggle: bool,
    },
    /// An option is not there yet. These are the words for it if it never comes.
    Missing(String),
    Open,
}

impl Run<'_> {
    pub(super) async fn fill_and_submit(
        &mut self,
        target: &Target,
        fill: &Fill,
    ) -> Result<(), Stop> {
        let text = self
            .fill(
                target,
                fill,
                if fill.submit {
                    TimerWait::None
                } else {
                    TimerWait::Typing
                },
            )
            .await?;
        if fill.submit {
            let submitted = self.submit(target, &text).await;
            submitted
                .map_err(|stop| in_step("The text was typed, but the key Enter failed.", stop))?;
            self.settle(TimerWait::Typing).await?;
        }
        self.conclude()
    }

    async fn submit(&mut self, target: &Target, text: &SecretString) -> Result<(), Stop> {
        self.page.check()?;
        let (until, reference) = (
            self.page.budget.within(timing::VALIDATION_TIMEOUT),
            [json!(target.reference)],
        );
        while self
            .page
            .call::<Option<String>>(&target.document, "blockingButton", &reference)
            .await?
            .is_some()
            && Instant::now() < until
        {
            self.page.pause().await?;
        }
        let mut typed = target.clone();
        if let Some(evidence) = typed.evidence.as_mut().filter(|_| self.approved) {
            let now = self
                .page
                .read_evidence(target, &self.plan.scope)
                .await?
                .evidence;
            // The guard holds the field to this reading, which must be the text that was approved.
            let value = now.as_ref().and_then(|now| evidence.accept_own_value(now));
            let arguments = [
                json!(target.reference),
                json!(text.expose_secret()),
                json!(value),
            ];
            let Comparison { held, shown, .. } = self
                .page
                .call(&target.document, "compareValue", &arguments)
                .await?;
            if matches!(held, Held::No | Held::Unknown) {
                return Err(stale(format!("The {} now holds {shown}.", self.name(target))).into());
            }
        }
        self.type_into(&typed, Gesture::Key, Value::Null, named_key("Enter").into())
            .await
    }

    pub(super) async fn fill_form(&mut self, form: &FillForm) -> Result<(), Stop> {
        let (fields, count) = (
            form.fields.iter().filter_map(|field| field.kind.as_ref()),
            form.fields.len(),
        );
        let mut set: Vec<(usize, &Target, &form_field::Kind, Option<SecretString>)> = Vec::new();
        for (number, (field, target)) in (1..).zip(fields.zip(&self.plan.targets)) {
            let timer_wait = if number == count {
                TimerWait::Typing
            } else {
                TimerWait::None
            };
            let filled = match field {
                form_field::Kind::Fill(fill) => self.fill(target, fill, timer_wait).await.map(Some),
                form_field::Kind::Select(select) => {
                    self.select(target, &select.values).await.map(|()| None)
                }
                form_field::Kind::Check(check) => {
                    self.check(target, check.checked).await.map(|()| None)
                }
            };
            let progress = format!("Field {number} of {count} failed; those before it are set.");
            set.retain(|(_, earlier, ..)| earlier.reference != target.reference);
            set.push((
                number,
                target,
                field,
                filled.map_err(|stop| in_step(&progress, stop))?,
            ));
        }
        // A field may clear itself as it loses the focus, or be reset by a later one.
        for (number, target, field, typed) in set.iter().rev().skip(1).rev() {
            if let Some(shown) = self.lost_value(target, field, typed.as_ref()).await? {
                let name = self.name(target);
                return Err(rejected(format!(
                    "Field {number} of {count}, the {name}, was set and now holds {shown}."
                ))
                .into());
            }
        }
        self.conclude()
    }

    /// What a field holds in place of the value that it was given. A text that was only rewritten
    /// is a warning.
    async fn lost_value(
        &self,
        target: &Target,
        field: &form_field::Kind,
        typed: Option<&SecretString>,
    ) -> Result<Option<String>, Stop> {
        Ok(match field {
            form_field::Kind::Fill(_) => {
                let text = json!(typed.map(ExposeSecret::expose_secret));
                let now = self
                    .read_back::<Comparison>(target, "compareValue", text)
                    .await?;
                let Some(Comparison { shown, empty, .. }) = now.filter(|now| now.held == Held::No)
                else {
                    return Ok(None);
                };
                if !empty {
                    self.page.note(format!(
                        "The {} changed the text, and holds {shown}.",
                        self.name(target)
                    ));
                }
                empty.then_some(shown)
            }
            form_field::Kind::Select(select) => self
                .read_back(target, "selectionMismatch", json!(select.values))
                .await?
                .flatten(),
            form_field::Kind::Check(check) => {
                let lost = self
                    .read_back(target, "isSet", json!(check.checked))
                    .await?
                    == Some(false);
                lost.then(|| "the opposite".to_owned())
            }
        })
    }

    /// Gives the text that it typed.
    async fn fill(
        &mut self,
        target: &Target,
        fill: &Fill,
        timer_wait: TimerWait,
    ) -> Result<SecretString, Stop> {
        self.aim(target, &mut self.page.approach("focus")).await?;
        let typed = self.text_for(target, fill).await?;
        let text = typed.expose_secret();
        let arguments = [json!(target.reference), json!(text)];
        let entry = self
            .page
            .call(&target.document, "beginFill", &arguments)
            .await?;
        let untouched = self.page.read(|tab| tab.settling.progress()).ok();
        let (inserted, in_code_editor) = (
            entry == Entry::Insert && !fill.slowly,
            entry == Entry::Paste,
        );
        self.enter(target, entry, text, fill.slowly).await?;
        if in_code_editor {
            self.select_all(target).await?;
        }

        let progress = self.page.read(|tab| tab.settling.progress()).ok();
        let at_once = self
            .read_back::<Comparison>(target, "compareValue", json!(text))
            .await?;
        self.settle(timer_wait).await?;
        let Some(Comparison { held, shown, .. }) =
            self.read_back(target, "compareValue", json!(text)).await?
        else {
            if self.page.check().is_ok() && self.check_identity(target).is_ok() {
                self.page.note(format!(
                    "The {} could not be read back. See what the page holds.",
                    self.name(target)
                ));
            }
            return Ok(typed);
        };
        // A field that sends its content by itself, as one for a code does, may well clear itself
        // afterwards.
        let now = self.page.read(|tab| tab.settling.progress()).ok();
        let taken = at_once.is_some_and(|first| first.held != Held::No);
        let sent = taken && now != progress;

        if in_code_editor {
            // The next key must not replace all that was selected for reading.
            let chord = keystroke("Control+End".parse()?).into();
            self.type_into(target, Gesture::Text, Value::Null, chord)
                .await?;
        }

        // A mask may take only keys. They are no repeat if the text was never held or sent.
        let ignored = inserted && held == Held::No && !taken && now == untouched;
        if ignored && self.may_retype(target, text).await? {
            let slowly = Fill {
                slowly: true,
                ..fill.clone()
            };
            return Box::pin(self.fill(target, &slowly, timer_wait)).await;
        }

        let name = self.name(target);
        match held {
            Held::Exactly => {}
            Held::Unknown => self.page.note(format!(
                "The {name} took the text, and does not tell all that it holds. See the page."
            )),
            Held::No if !sent => {
                let hint = if fill.slowly {
                    ""
                } else {
                    " If it needs key presses, fill it slowly."
                };
                return Err(rejected(format!(
                    "The {name} did not accept the text, and holds {shown}.{hint}"
                ))
                .into());
            }
            Held::Reformatted | Held::No => self
                .page
                .note(format!("The {name} changed the text, and holds {shown}.")),
        }
        Ok(typed)
    }

    async fn enter(
        &mut self,
        target: &Target,
        entry: Entry,
        text: &str,
        slowly: bool,
    ) -> Result<(), Stop> {
        if matches!(entry, Entry::Select | Entry::Paste) {
            self.select_all(target).await?;
        }
        if entry == Entry::Paste && !slowly && !text.is_empty() {
            self.page.check()?;
            let arguments = [json!(target.reference), json!(text)];
            if self
                .page
                .call(&target.document, "pasteInto", &arguments)
                .await?
            {
                return Ok(());
            }
        }

        match entry {
            Entry::Step(keys) => {
                let strokes: Result<Vec<_>, Failure> =
                    keys.iter().map(|key| key.parse().map(keystroke)).collect();
                self.type_into(
                    target,
                    Gesture::Step,
                    json!({"value": text, "keys": keys.len()}),
                    strokes?.concat(),
                )
                .await?;
            }
            entry if !text.is_empty() && (slowly || entry == Entry::Type) => {
                self.type_slowly(target, Gesture::Text, text).await?;
            }
            Entry::Insert | Entry::Type | Entry::Select | Entry::Paste => {
                let inputs = match text {
                    "" => named_key("Delete").into(),
                    _ => vec![insertion(text), end_of_typing()],
                };
                self.type_into(target, Gesture::Text, Value::Null, inputs)
                    .await?;
            }
        }
        Ok(())
    }

    async fn may_retype(&self, target: &Target, text: &str) -> Result<bool, Stop> {
        if !(1..=RETYPED_BYTES).contains(&text.len()) {
            return Ok(false);
        }
        Ok(self.read_back(target, "mayRetype", json!(text)).await? == Some(true))
    }

    async fn select_all(&mut self, editor: &Target) -> Result<(), Stop> {
        let chord = keystroke("Control+a".parse()?).into();
        self.type_into(editor, Gesture::Text, Value::Null, chord)
            .await?;
        let (document, reference) = (&editor.document, [json!(editor.reference)]);
        self.page.call::<()>(document, "awaitDrawing", &[]).await?;
        self.page
            .call(document, "selectEditContext", &reference)
            .await
    }

    async fn text_for(&self, target: &Target, fill: &Fill) -> Result<SecretString, Stop> {
        if fill.secret.is_empty() {
            return Ok(fill.text.as_str().into());
        }
        // A document keeps its origin, and the guard of every other document swallows the input.
        let secret = self
            .page
            .driver
            .0
            .secrets
            .reveal(&fill.secret, &target.facts.origin)?;
        self.page
            .driver
            .update(|state| state.redactor.add_filled(secret.expose_secret()))?;
        self.page
            .call::<()>(&target.document, "keepSecret", &[json!(target.reference)])
            .await?;
        Ok(secret)
    }

    pub(super) async fn select(&mut self, target: &Target, values: &[String]) -> Result<(), Stop> {
        let (reference, mut approach, mut opened) =
            (json!(target.reference), self.page.approach("focus"), false);
        self.aim(target, &mut approach).await?;
        loop {
            match self
                .page
                .call_numbering(
                    &target.document,
                    "planSelection",
                    &[reference.clone(), json!(values), json!(opened)],
                )
                .await?
            {
                Selection::Step(index) => {
                    self.page
                        .call::<()>(&target.document, "focus", &[reference])
                        .await?;
                    let step = json!({"value": index, "keys": 1});
                    break self
                        .type_into(target, Gesture::Step, step, named_key("ArrowDown").into())
                        .await?;
                }
                Selection::Click { options, toggle } => {
                    break self.click_options(target, &options, toggle).await?;
                }
                Selection::Missing(words) if approach.is_over() => {
                    return Err(rejected(words).into());
                }
                Selection::Missing(_) => self.page.pause().await?,
                Selection::Open if opened => {
                    self.hindered(target, &approach, "shows no options when it is clicked")
                        .await?
                }
                Selection::Open => {
                    self.click(target, Press::default()).await?;
                    self.settle(TimerWait::None).await?;
                    (opened, approach) = (true, self.page.approach("focus"));
                }
            }
        }
        self.settle(TimerWait::Pointing).await?;
        match self
            .read_back::<Option<String>>(target, "selectionMismatch", json!(values))
            .await?
            .flatten()
        {
            Some(shown) => Err(rejected(format!(
                "The {} did not keep the choice, and holds {shown}.",
                self.name(target)
            ))
            .into()),
            None => self.conclude(),
        }
    }

    async fn click_options(
        &mut self,
        list: &Target,
        options: &[String],
        toggle: bool,
    ) -> Result<(), Stop> {
        if !self.delivered {
            let now = self
                .page
                .call(
                    &list.document,
                    "read",
                    &[json!(list.reference), Value::Null],
                )
                .await?;
            self.compare(list, &now)?;
        }
        for reference in options {
            let option = self.page.bind(reference, "any").await?;
            if option.facts.kind != Kind::Choice {
                return Err(rejected(format!(
                    "The {} is also a link or button. Click it instead.",
                    self.name(&option)
                ))
                .into());
            }
            self.click(&option, Press::with(if toggle { CONTROL } else { 0 }))
                .await?;
        }
        Ok(())
    }

    pub(super) async fn check(&mut self, target: &Target, checked: bool) -> Result<(), Stop> {
        if self
            .page
            .call(
                &target.document,
                "isSet",
                &[json!(target.reference), json!(checked)],
            )
            .await?
        {
            return Ok(());
        }
        self.click(target, Press::default()).await?;
        self.settle(TimerWait::Pointing).await?;
        if self.read_back(target, "isSet", json!(checked)).await? == Some(false) {
            let state = if checked { "not checked" } else { "checked" };
            return Err(rejected(format!(
                "The {} was clicked, and is still {state}.",
                self.name(target)
            ))
            .into());
        }
        self.conclude()
    }

    /// Asks about an element after its input. `None` if the page has moved on, which is also an
    /// answer to input.
    async fn read_back<T: DeserializeOwned>(
        &self,
        target: &Target,
        method: &'static str,
        wanted: Value,
    ) -> Result<Option<T>, Stop> {
        if self.page.check().is_err()
            || self
                .page
                .read(|tab| tab.frames.navigation().is_some())
                .unwrap_or(true)
        {
            return Ok(None);
        }
        match self
            .page
            .call(&target.document, method, &[json!(target.reference), wanted])
            .await
        {
            Err(Stop::Failed(failure))
                if matches!(
                    failure.reason(),
                    Reason::PageHung | Reason::TabCrashed | Reason::BrowserCrashed
                ) =>
            {
                Err(failure.into())
            }
            answer => Ok(answer.ok()),
        }
    }
}

/// Says how far an action of several steps has got.
fn in_step(progress: &str, stop: Stop) -> Stop {
    let failure = Failure::from(stop);
    Failure {
        message: format!("{progress} {}", failure.message),
        ..failure
    }
    .into()
}
