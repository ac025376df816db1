//! Binds an action to the page as it is now. No input is sent.

use std::path::PathBuf;
use std::sync::Arc;

use countersign_proto::origin::{page_url, without_query};
use countersign_proto::point::Point;
use countersign_proto::v1::action::Kind as Action;
use countersign_proto::v1::{self, Fill, PrepareCall, Reason, form_field};
use countersign_proto::{Failure, effect};
use prost::Message;
use serde::Deserialize;
use serde_json::{Value, json};

use super::card::Card;
use super::facts::{Facts, Kind};
use super::settle::{Reaction, TimerWait};
use super::shown::shown_action;
use super::{Plan, Prepared, Scope, Target};
use crate::driver::browser::traffic::origin_of;
use crate::driver::page::{Budget, Document, Page, Stop, rejected, stale};
use crate::driver::reading::Label;
use crate::driver::selectors::Choice;
use crate::driver::{Driver, REVISION};

impl Driver {
    /// `files` are the local copies of `call.artifacts`. The browser reads them when it sends them,
    /// which may be much later, so they must stay until the session ends.
    #[tracing::instrument(name = "page.prepare", skip_all)]
    pub async fn prepare(
        &self,
        call: &PrepareCall,
        files: Vec<PathBuf>,
        budget: &Budget,
    ) -> Result<Prepared, Failure> {
        let action = call.action.as_ref().and_then(|action| action.kind.as_ref());
        let action = action.ok_or_else(|| {
            Failure::new(
                Reason::DriverIncompatible,
                "This host does not know the action.",
            )
        })?;
        action.url().map(page_url).transpose()?;
        let page = match action {
            Action::SelectTab(v1::SelectTab { tab_id }) => {
                self.page(self.read(|state| state.tabs.named(tab_id))?, budget)?
            }
            Action::CloseTab(v1::CloseTab { tab_id }) if !tab_id.is_empty() => {
                self.page(self.read(|state| state.tabs.named(tab_id))?, budget)?
            }
            _ => self.selected_page(budget).await?,
        };
        let plan = page
            .plan(call, action, files)
            .await
            .map_err(|stop| self.masked(stop.into()))
            .inspect_err(|failure| {
                let reason = failure.reason().name();
                tracing::debug!(tab = %page.tab, reason, "refused to prepare an action");
            })?;
        Ok(Prepared(Arc::new(plan)))
    }
}

impl Page {
    async fn plan(
        &self,
        call: &PrepareCall,
        action: &Action,
        files: Vec<PathBuf>,
    ) -> Result<Plan, Stop> {
        let (controller_generation, ignore) = self.driver.read(|state| {
            (
                state.control.generation(),
                state.settings.ignore_selectors.clone(),
            )
        });
        let (inputs, identity) =
            self.read(|tab| (tab.input.count(), tab.frames.identity(tab.frames.main_id())))?;
        let mut plan = Plan {
            binding: v1::Binding {
                artifacts: call.artifacts.clone(),
                ..Default::default()
            },
            action: action.clone(),
            tab: self.tab,
            controller_generation,
            inputs,
            identity,
            targets: Vec::new(),
            scope: Scope {
                ignore,
                pins: Vec::new(),
            },
            files,
            chooser: None,
            history_entry: None,
        };
        let snapshot = self
            .driver
            .read(|state| state.snapshots.find(&call.snapshot_id));
        plan.binding.snapshot_id = snapshot
            .as_ref()
            .map(|(id, _)| id.clone())
            .unwrap_or_default();
        for (reference, purpose) in named_elements(action) {
            self.check()?;
            if let Some(point) = Point::parse(reference) {
                plan.targets.push(self.bind_point(point, action).await?);
                continue;
            }
            let reference = &self.resolve(reference, Choice::Matching).await?;
            let (target, label) = self.bind_labelled(reference, purpose, true).await?;
            let (snapshot_id, sighting) = snapshot.clone()?;
            if !self.read(|tab| sighting.shows(tab, &target.document.frame_id))? {
                return Err(stale(
                    "The page has navigated, or another tab was selected, since that snapshot.",
                )
                .into());
            }
            if !matches!(action, Action::Scroll(_)) {
                self.check_label(reference, &snapshot_id, &target.document, &label)
                    .await?;
            }
            plan.targets.push(target);
        }
        let seen_dialog = snapshot
            .ok()
            .and_then(|(_, sighting)| sighting.dialog_id.clone());
        self.examine(&mut plan, seen_dialog).await?;
        self.describe(&mut plan)?;
        let has_card = call.always_evidence
            || (effect::classify(&plan.binding).is_gated() && !call.skip_evidence);
        if has_card && !plan.targets.is_empty() {
            self.gather_evidence(&mut plan, call).await?;
            self.describe(&mut plan)?;
        }
        Ok(plan)
    }

    /// Refuses an element that the agent knows under another role or name.
    async fn check_label(
        &self,
        reference: &str,
        snapshot_id: &str,
        document: &Document,
        label: &Label,
    ) -> Result<(), Stop> {
        let seen = self
            .driver
            .read(|state| state.snapshots.label_of(reference, snapshot_id));
        let mask = self.driver.mask();
        let Some(relabelled) = seen.and_then(|seen| seen.compare(label, &mask)) else {
            return Ok(());
        };
        if let Some((before, after)) = &relabelled.names {
            let arguments = [json!(before), json!(after), json!(relabelled.age.as_secs())];
            if self.call(document, "isSameName", &arguments).await? {
                return Ok(());
            }
        }
        let (before, after) = (relabelled.before, relabelled.after);
        Err(stale(format!(
            "The element {reference} was the {before} when you read it, and is now the {after}."
        ))
        .into())
    }

    /// An empty ref stands for the element that has the focus.
    pub(super) async fn bind(&self, reference: &str, purpose: &str) -> Result<Target, Stop> {
        Ok(self.bind_labelled(reference, purpose, false).await?.0)
    }

    /// The label is that of the element which the ref names, and the target may be a control in it.
    /// With `for_action`, the page notes what a write's card may need.
    pub(super) async fn bind_labelled(
        &self,
        reference: &str,
        purpose: &str,
        for_action: bool,
    ) -> Result<(Target, Label), Stop> {
        #[derive(Deserialize)]
        struct Bound {
            #[serde(rename = "ref")]
            reference: String,
            label: Label,
            #[serde(flatten)]
            facts: Facts,
        }
        let (document, reference) = match reference {
            "" => self.focused().await?,
            _ => (self.document_of(reference).await?, reference.to_owned()),
        };
        let ignore = self.driver.read(|state| {
            let settings = &state.settings;
            (for_action && settings.holds_writes).then(|| settings.ignore_selectors.clone())
        });
        if ignore.is_some() {
            self.update(|tab| {
                (tab.acted_frame, tab.told_scene) = (document.frame_id.clone(), None)
            });
        }

        let arguments = [json!(reference), json!(purpose), json!(ignore)];
        let Bound {
            reference,
            label,
            facts,
        } = self.call_numbering(&document, "bind", &arguments).await?;
        // After the call, so that it counts each navigation that came before the answer.
        let identity = self.read(|tab| tab.frames.identity(&document.frame_id))?;
        let target = Target {
            document,
            reference,
            identity,
            facts,
            card: None,
            evidence: None,
            anchor: None,
        };
        Ok((target, label))
    }

    async fn focused(&self) -> Result<(Document, String), Stop> {
        #[derive(Deserialize)]
        #[serde(rename_all = "snake_case")]
        enum Focus {
            Ref(String),
            Frame(String),
        }
        let mut document = self.main_document().await?;
        loop {
            match self.call_numbering(&document, "focused", &[]).await? {
                Focus::Ref(reference) => return Ok((document, reference)),
                Focus::Frame(id) => document = self.document(&id).await?,
            }
        }
    }

    /// Refuses what cannot work, and binds what an action needs besides elements.
    async fn examine(&self, plan: &mut Plan, seen_dialog: Option<String>) -> Result<(), Stop> {
        match &plan.action {
            Action::Back(_) | Action::Forward(_) => {
                let (entry, resubmits) = self
                    .neighbour_in_history(matches!(plan.action, Action::Back(_)))
                    .await?;
                (plan.history_entry, plan.binding.resubmits) = (Some(entry), resubmits);
            }
            Action::Reload(_) => {
                plan.binding.resubmits = self.read(|tab| tab.traffic.loads.shows_post())?
            }
            Action::Dialog(_) => {
                let mask = self.driver.mask();
                let dialog = self.read(|tab| tab.dialog().map(|dialog| dialog.describe(&mask)))?;
                let dialog =
                    dialog.ok_or_else(|| rejected("No dialog is open in the selected tab."))?;
                if seen_dialog.is_some_and(|seen| seen != dialog.dialog_id) {
                    return Err(stale(
                        "Another dialog has taken the place of the one in that snapshot.",
                    )
                    .into());
                }
                plan.binding.dialog = Some(dialog);
            }
            Action::Fill(fill) => self.examine_fill(fill, plan.targets.first())?,
            Action::FillForm(form) => {
                for (field, target) in form.fields.iter().zip(&plan.targets) {
                    if let Some(form_field::Kind::Fill(fill)) = &field.kind {
                        self.examine_fill(fill, Some(target))?;
                    }
                    if matches!(target.facts.kind, Kind::Submit | Kind::Button | Kind::Other) {
                        let message = format!(
                            "{} may do more than set a field. Act on it separately.",
                            target.reference
                        );
                        return Err(Failure::invalid(message).into());
                    }
                }
            }
            Action::Press(_) => self.protect_echoes(&mut plan.targets).await?,
            Action::Type(typed) => {
                self.protect_echoes(&mut plan.targets).await?;
                if plan.targets.iter().any(|it| it.facts.secret) {
                    (self.driver).update(|state| state.redactor.add_filled(&typed.text))?;
                }
            }
            Action::Upload(_) => self.examine_upload(plan).await?,
            Action::Evaluate(_) => self.driver.read(super::evaluate::check)?,
            Action::Download(_) if self.driver.0.source.download_folder().is_none() => {
                return Err(Failure::new(
                    Reason::DriverIncompatible,
                    "This browser cannot hand over downloads.",
                )
                .into());
            }
            Action::Navigate(_)
            | Action::Click(_)
            | Action::Select(_)
            | Action::Scroll(_)
            | Action::Hover(_)
            | Action::Check(_)
            | Action::Drag(_)
            | Action::Wait(_)
            | Action::OpenTab(_)
            | Action::SelectTab(_)
            | Action::CloseTab(_)
            | Action::Download(_)
            | Action::Emulate(_)
            | Action::Drop(_) => {}
        }
        Ok(())
    }

    fn examine_fill(&self, fill: &Fill, target: Option<&Target>) -> Result<(), Failure> {
        match target {
            Some(target) if !fill.secret.is_empty() => drop(
                self.driver
                    .0
                    .secrets
                    .reveal(&fill.secret, &target.facts.origin)?,
            ),
            Some(target) if target.facts.secret => self
                .driver
                .update(|state| state.redactor.add_filled(&fill.text))?,
            _ => {}
        }
        Ok(())
    }

    /// Keys could cut a secret that a page has copied into an ordinary field down to a part that is
    /// not recognised.
    async fn protect_echoes(&self, targets: &mut [Target]) -> Result<(), Stop> {
        let mask = self.driver.mask();
        for target in targets.iter_mut().filter(|_| !mask.is_empty()) {
            let present = mask.within(
                &self
                    .call::<String>(&target.document, "exposure", &[])
                    .await?,
            );
            if !present.is_empty() {
                self.call::<()>(
                    &target.document,
                    "markSecrets",
                    &[json!(present.spellings())],
                )
                .await?;
                *target = self.bind(&target.reference, "any").await?;
            }
        }
        Ok(())
    }

    async fn gather_evidence(&self, plan: &mut Plan, call: &PrepareCall) -> Result<(), Stop> {
        let needs_baseline = call.always_evidence || !call.skip_baseline;
        for pin in &call.pinned_refs {
            plan.scope
                .pins
                .push((self.document_of(pin).await?, pin.clone()));
        }
        if let Some(first) = plan.targets.first() {
            self.compose_for_approver(first).await?;
        }
        if let Some(first) = plan.targets.first().filter(|_| needs_baseline) {
            if self.begins_with_press(plan, first).await? {
                self.await_reach(first).await?;
            }
            self.call::<()>(&first.document, "awaitDrawing", &[])
                .await?;
        }
        // The fields of a form are all in the evidence of the first.
        let judged = if matches!(plan.action, Action::FillForm(_)) {
            1
        } else {
            plan.targets.len()
        };
        for target in plan.targets.iter_mut().take(judged) {
            if needs_baseline {
                self.bind_evidence(target, &plan.scope).await?;
            } else {
                self.read_card(target, &plan.scope).await?;
            }
        }
        Ok(())
    }

    async fn begins_with_press(&self, plan: &Plan, first: &Target) -> Result<bool, Stop> {
        Ok(match &plan.action {
            Action::Click(_) | Action::Download(_) | Action::Drag(_) => true,
            Action::Check(check) => {
                !self
                    .call::<bool>(
                        &first.document,
                        "isSet",
                        &[json!(first.reference), json!(check.checked)],
                    )
                    .await?
            }
            Action::Upload(_) => plan.chooser.is_none() && !self.file_input(first).await?.input,
            _ => false,
        })
    }

    /// Lets the page do now what it would otherwise do as the action runs: tidy the field that
    /// loses the focus, and load what scrolls into view.
    async fn compose_for_approver(&self, target: &Target) -> Result<(), Stop> {
        let reference = json!(target.reference);
        self.update(|tab| tab.settling.begin(true));
        let composed = async {
            let (holder, _) = self.focused().await?;
            let within = if holder.frame_id == target.document.frame_id {
                reference.clone()
            } else {
                Value::Null
            };
            let left = self.call::<bool>(&holder, "leaveField", &[within]).await?;
            if left {
                self.driver.activity().lock().field_left();
            }
            if target.anchor.is_none() {
                self.call::<bool>(&target.document, "reveal", &[reference])
                    .await?;
            }
            if left {
                self.call::<Reaction>(&holder, "digest", &[]).await?;
                self.update(|tab| tab.settling.input_handled());
                self.settle(Some(&holder), Reaction::default(), TimerWait::None)
                    .await?;
            }
            Ok(())
        };
        let composed = composed.await;
        self.update(|tab| tab.end_input());
        composed
    }

    /// Fills in the binding from the rest of the plan.
    fn describe(&self, plan: &mut Plan) -> Result<(), Stop> {
        let (mask, key) = (self.driver.mask(), &self.driver.0.digest_key);
        let (tab, origin) = self.read(|tab| {
            let asking = tab.dialog().filter(|_| plan.binding.dialog.is_some());
            (
                tab.describe(true, &mask),
                asking.map_or_else(
                    || origin_of(tab.frames.url()),
                    |dialog| dialog.origin.clone(),
                ),
            )
        })?;
        let targets = || plan.targets.iter();
        let facts: Vec<_> = targets().map(|it| &it.facts).collect();
        let cards: Vec<_> = targets().filter_map(|it| it.card.as_ref()).collect();
        let evidence: Vec<_> = targets().filter_map(|it| it.evidence.as_ref()).collect();
        let seen = serde_json::to_vec(&(facts, &cards, evidence)).unwrap_or_default();
        let (action, shortened) = shown_action(plan, &mask);
        plan.binding = v1::Binding {
            action: Some(action.into()),
            action_digest: key.digest(&[&v1::Action::from(plan.action.clone()).encode_to_vec()]),
            tab_id: tab.tab_id,
            origin,
            url: without_query(&tab.url),
            title: tab.title,
            elements: plan
                .targets
                .iter()
                .map(|target| target.facts.display(&target.reference, &mask))
                .collect(),
            evidence: Card::display(&cards, &mask),
            evidence_digest: key.digest(&[&seen]),
            driver_revision: REVISION.into(),
            ..std::mem::take(&mut plan.binding)
        };
        if shortened {
            plan.binding.evidence.get_or_insert_default().truncated = true;
        }
        if let Some(chooser) = &plan.chooser {
            let origin = self.read(|tab| {
                tab.frames
                    .get(&chooser.frame_id)
                    .map(|frame| origin_of(frame.url()))
            })?;
            let (role, name) = ("dialog".into(), "File chooser".into());
            plan.binding.elements = vec![v1::Element {
                role,
                name,
                origin: origin.unwrap_or_default(),
                ..Default::default()
            }];
        }
        Ok(())
    }
}

/// The refs that an action names, each with the `Use` of `editing.js`.
fn named_elements(action: &Action) -> Vec<(&str, &'static str)> {
    match action {
        Action::Click(v1::Click { r#ref, .. })
        | Action::Hover(v1::Hover { r#ref })
        | Action::Drop(v1::DropOn { r#ref, .. })
        | Action::Download(v1::Download { r#ref }) => vec![(r#ref, "any")],
        Action::Press(press) => vec![(&press.r#ref, "press")],
        Action::Scroll(v1::Scroll { r#ref, .. })
        | Action::Upload(v1::Upload { r#ref, .. })
        | Action::Evaluate(v1::Evaluate { r#ref, .. }) => {
            if r#ref.is_empty() {
                Vec::new()
            } else {
                vec![(r#ref, "any")]
            }
        }
        Action::Fill(fill) => vec![(&fill.r#ref, "fill")],
        Action::Type(_) => vec![("", "typing")],
        Action::Select(select) => vec![(&select.r#ref, "select")],
        Action::Check(check) => vec![(&check.r#ref, "check")],
        Action::Drag(drag) => vec![(&drag.from_ref, "any"), (&drag.to_ref, "any")],
        Action::FillForm(form) => (form.fields.iter().filter_map(|field| field.kind.as_ref()))
            .map(|field| match field {
                form_field::Kind::Fill(fill) => (fill.r#ref.as_str(), "fill"),
                form_field::Kind::Select(select) => (select.r#ref.as_str(), "select"),
                form_field::Kind::Check(check) => (check.r#ref.as_str(), "check"),
            })
            .collect(),
        Action::Navigate(_)
        | Action::Back(_)
        | Action::Forward(_)
        | Action::Reload(_)
        | Action::Dialog(_)
        | Action::Wait(_)
        | Action::OpenTab(_)
        | Action::SelectTab(_)
        | Action::CloseTab(_)
        | Action::Emulate(_) => Vec::new(),
    }
}
