//! Binds an action to all that the frames of its page show, and asks them what has changed since.
//!
//! Each document keeps its own baseline and compares itself with it, since the guard must do the
//! same as the input arrives. See `baseline.js`.

use std::collections::HashSet;
use std::sync::atomic::{AtomicU64, Ordering};

use countersign_proto::Failure;
use countersign_proto::digest::sha256_hex;
use countersign_proto::v1::Reason;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::card::Card;
use super::change::Change;
use super::facts::Facts;
use super::{Plan, Prepared, Scope, Target};
use crate::driver::Driver;
use crate::driver::page::{Budget, Document, Page, Stop};
use crate::driver::redact::Mask;
use crate::timing;

static NEXT_BASELINE: AtomicU64 = AtomicU64::new(1);

/// An element as it is now.
#[derive(Clone, Deserialize)]
pub struct Reading {
    pub facts: Facts,
    pub evidence: Option<Finding>,
    /// The guard will see no event.
    #[serde(default)]
    pub blind: bool,
}

/// How the page compares with its baseline.
#[derive(Clone, Deserialize)]
pub struct Finding {
    change: Option<Change>,
    /// What the element holds, if it is a field.
    own: Option<String>,
}

/// The page as it was when an action was prepared.
#[derive(Clone, Serialize)]
pub struct Evidence {
    /// Of all that each frame showed.
    digests: Vec<String>,
    #[serde(skip)]
    baseline: u64,
    /// The documents that have a baseline, besides the element's own.
    #[serde(skip)]
    others: Vec<Document>,
    /// What the element holds since the action typed into it.
    #[serde(skip)]
    typed: Option<String>,
}

/// What `remember` in `baseline.js` returns.
#[derive(Deserialize)]
struct Remembered {
    shown: String,
    frames: Vec<String>,
}

impl Driver {
    /// What would make the host refuse the action if it were approved now, in words. It sends no
    /// input. An error means that the page cannot tell at the moment.
    pub async fn page_change(
        &self,
        prepared: &Prepared,
        budget: &Budget,
    ) -> Result<Option<String>, Failure> {
        // A picture beyond the viewport resizes the page while it is taken.
        let _camera = budget.limit(self.0.camera.lock()).await?;
        let page = self.page(prepared.0.tab, budget)?;
        let change = match page.change_since(&prepared.0).await {
            Ok(change) => change,
            Err(Stop::Replaced) => Some(NAVIGATED.to_owned()),
            Err(Stop::Failed(failure)) if failure.reason() == Reason::Stale => {
                Some("an element that the action names is no longer in the page".to_owned())
            }
            Err(stop) => return Err(stop.into()),
        };
        Ok(change.map(|change| self.redact(&change)))
    }
}

const NAVIGATED: &str = "the page has navigated, reloaded or changed its address";

impl Prepared {
    /// Whether a person may be asked about it, so that it is bound to its page.
    pub fn has_evidence(&self) -> bool {
        let mut targets = self.0.targets.iter();
        targets.any(|target| target.evidence.is_some())
    }
}

impl Scope {
    /// The `Scope` of `baseline.js` for one document.
    fn for_document(&self, baseline: u64, document: &Document) -> Value {
        json!({"id": baseline, "ignore": self.ignore, "pins": self.pins_in(document)})
    }

    fn pins_in(&self, document: &Document) -> Vec<&String> {
        (self.pins.iter())
            .filter(|(holder, _)| holder.frame_id == document.frame_id)
            .map(|(_, reference)| reference)
            .collect()
    }
}

impl Evidence {
    /// The scope under which a document is compared. Once `touched`, the page may have answered
    /// the action's own pointer or focus.
    pub(super) fn scope(&self, scope: &Scope, document: &Document, touched: bool) -> Value {
        let mut scope = scope.for_document(self.baseline, document);
        scope["touched"] = touched.into();
        scope["typed"] = json!(self.typed);
        scope
    }

    /// The first thing in which the page differs, in words.
    pub fn difference(&self, now: &Finding, mask: &Mask) -> Option<String> {
        now.difference(mask)
    }

    /// Takes the acted-on field's value from `now`, since the action itself has typed it, and gives
    /// that value.
    pub fn accept_own_value<'a>(&mut self, now: &'a Finding) -> Option<&'a str> {
        self.typed.clone_from(&now.own);
        now.own.as_deref()
    }
}

impl Finding {
    pub fn difference(&self, mask: &Mask) -> Option<String> {
        Some(self.change.as_ref()?.describe(mask))
    }
}

impl Page {
    /// Has each frame that is on show remember what it shows, and binds the target to that.
    pub(super) async fn bind_evidence(
        &self,
        target: &mut Target,
        scope: &Scope,
    ) -> Result<(), Stop> {
        #[derive(Deserialize)]
        struct Gathered {
            facts: Facts,
            card: Card,
            #[serde(flatten)]
            remembered: Remembered,
        }
        let (own, baseline) = (
            &target.document,
            NEXT_BASELINE.fetch_add(1, Ordering::Relaxed),
        );
        self.uncover(&own.frame_id).await?;
        let arguments = [json!(target.reference), scope.for_document(baseline, own)];
        let gathered: Gathered = self.call(own, "gather", &arguments).await?;
        let mut evidence = Evidence {
            digests: vec![sha256_hex(gathered.remembered.shown.as_bytes())],
            baseline,
            others: Vec::new(),
            typed: None,
        };

        let above = self.frames_above(own)?;
        let pinned = scope.pins.iter().map(|(holder, _)| holder.frame_id.clone());
        let required: Vec<_> = above.iter().cloned().chain(pinned).collect();
        let mut waiting = [gathered.remembered.frames, required.clone()].concat();
        let mut visited = HashSet::from([own.frame_id.clone()]);
        while let Some(frame_id) = waiting.pop() {
            if !visited.insert(frame_id.clone()) {
                continue;
            }
            let reading = self.remember(&frame_id, scope, baseline, !above.contains(&frame_id));
            let (document, remembered) = if required.contains(&frame_id) {
                reading.await?
            } else if let Ok(Ok(read)) = timeout(timing::FRAME_TIMEOUT, reading).await {
                read
            } else {
                tracing::debug!(frame_id, "a frame that does not answer is no evidence");
                continue;
            };
            evidence
                .digests
                .push(sha256_hex(remembered.shown.as_bytes()));
            evidence.others.push(document);
            waiting.extend(remembered.frames);
        }

        target.card = Some(self.complete_card(gathered.card, own, scope).await?);
        (target.facts, target.evidence) = (gathered.facts, Some(evidence));
        Ok(())
    }

    /// Reads what a card shows of the target, and binds it to nothing else.
    pub(super) async fn read_card(&self, target: &mut Target, scope: &Scope) -> Result<(), Stop> {
        let own = &target.document;
        self.uncover(&own.frame_id).await?;
        let pins = scope.pins_in(own);
        let arguments = [
            json!(target.reference),
            json!({"ignore": scope.ignore, "pins": pins}),
        ];
        let card = self.call(own, "card", &arguments).await?;

        target.card = Some(self.complete_card(card, own, scope).await?);
        Ok(())
    }

    /// Compares the page with the target's evidence, before any of the action's input.
    pub(super) async fn read_evidence(
        &self,
        target: &Target,
        scope: &Scope,
    ) -> Result<Reading, Stop> {
        let own = &target.document;
        let evidence = target.evidence.as_ref();
        self.uncover(&own.frame_id).await?;
        let arguments = [
            json!(target.reference),
            json!(evidence.map(|evidence| evidence.scope(scope, own, false))),
        ];
        let mut reading = self.call(own, "read", &arguments).await?;
        self.add_other_frames(&mut reading, target, scope, false)
            .await?;
        Ok(reading)
    }

    /// Adds the first change in a frame other than the element's, unless that has one itself.
    pub(super) async fn add_other_frames(
        &self,
        reading: &mut Reading,
        target: &Target,
        scope: &Scope,
        touched: bool,
    ) -> Result<(), Stop> {
        let (Some(finding), Some(evidence)) = (&mut reading.evidence, &target.evidence) else {
            return Ok(());
        };
        for document in &evidence.others {
            if finding.change.is_some() {
                break;
            }
            let arguments = [evidence.scope(scope, document, touched)];
            let answer = timeout(
                timing::FRAME_TIMEOUT,
                self.call(document, "changeSince", &arguments),
            );
            finding.change = match answer.await {
                Ok(Err(Stop::Replaced)) => Some(Change::frame_replaced()),
                Ok(answer) => answer?,
                Err(_) => {
                    let silent = "A frame of the page does not answer, so it may have changed.";
                    return Err(Failure::new(Reason::PageHung, silent).into());
                }
            };
        }
        Ok(())
    }

    async fn remember(
        &self,
        frame_id: &str,
        scope: &Scope,
        baseline: u64,
        beside: bool,
    ) -> Result<(Document, Remembered), Stop> {
        let document = self.document(frame_id).await?;
        if beside {
            self.uncover(frame_id).await?;
        }
        let mut scope = scope.for_document(baseline, &document);
        scope["beside"] = beside.into();
        let remembered = self.call(&document, "remember", &[scope]).await?;
        Ok((document, remembered))
    }

    /// Adds what the element's document cannot see: the amounts above it, and pins in other frames.
    async fn complete_card(
        &self,
        mut card: Card,
        own: &Document,
        scope: &Scope,
    ) -> Result<Card, Stop> {
        for frame_id in self.frames_above(own)? {
            let document = self.document(&frame_id).await?;
            let amounts: Vec<_> = self
                .call(&document, "amounts", &[json!(scope.ignore)])
                .await?;
            card.amounts.extend(amounts);
        }
        for (document, reference) in &scope.pins {
            if document.frame_id != own.frame_id {
                card.pinned
                    .push(self.call(document, "pinned", &[json!(reference)]).await?);
            }
        }
        Ok(card)
    }

    fn frames_above(&self, document: &Document) -> Result<Vec<String>, Stop> {
        self.read(|tab| {
            let lineage = tab.frames.lineage(&document.frame_id).skip(1);
            lineage.map(|(id, _)| id.clone()).collect()
        })
    }

    async fn change_since(&self, plan: &Plan) -> Result<Option<String>, Stop> {
        for target in plan.targets.iter().filter(|it| it.evidence.is_some()) {
            if self.read(|tab| tab.frames.identity(&target.document.frame_id) != target.identity)? {
                return Ok(Some(NAVIGATED.into()));
            }
            self.check()?;
            let now = self.read_evidence(target, &plan.scope).await?;
            let mask = self.driver.mask();
            let of_element = target.facts.difference(&now.facts, true, &mask);
            let change = of_element.or_else(|| now.evidence?.difference(&mask));
            if change.is_some() {
                return Ok(change);
            }
        }
        Ok(None)
    }
}
