//! Prepares actions and executes them.
//!
//! Preparing binds an action to elements, navigation identity and evidence. Executing compares all
//! three again, then announces each press or key to the guard in the page, which compares once more
//! as the events arrive.

mod card;
mod change;
mod drop;
mod emulate;
mod evaluate;
mod evidence;
mod execute;
mod facts;
mod files;
mod forms;
mod geometry;
mod guard;
mod keyboard;
mod navigation;
mod pointer;
mod points;
mod prepare;
mod settle;
mod shown;

use std::path::PathBuf;
use std::sync::Arc;

use countersign_proto::v1;

pub(super) use self::card::{Amount, Card};
use self::evidence::Evidence;
use self::facts::Facts;
pub(super) use self::guard::{GuardMessage, GuardReport};
use self::points::Anchor;
use super::Download;
use super::browser::frames::Identity;
use super::browser::input::Chooser;
use super::browser::tab::TabId;
use super::page::Document;

/// An action bound to a page. It holds typed text and raw evidence, so it has no `Debug` and is
/// never stored.
#[derive(Clone)]
pub struct Prepared(Arc<Plan>);

/// How an action ended.
#[derive(Debug)]
pub struct Executed {
    /// With `dispatch`, `failure` and `opened_tab_ids` set.
    pub outcome: v1::Outcome,
    /// Input was sent, and nothing tells what became of it.
    pub unknown: bool,
    pub downloads: Vec<Download>,
}

struct Plan {
    binding: v1::Binding,
    action: v1::action::Kind,
    tab: TabId,
    controller_generation: u64,
    /// The tab's count of inputs at the time.
    inputs: u64,
    /// Of the main frame.
    identity: Identity,
    targets: Vec<Target>,
    scope: Scope,
    files: Vec<PathBuf>,
    chooser: Option<Chooser>,
    history_entry: Option<i64>,
}

/// An element that an action names, as it was when the action was prepared.
#[derive(Clone)]
struct Target {
    document: Document,
    reference: String,
    identity: Identity,
    facts: Facts,
    /// What a person is shown, on the action's own card or on those of its requests.
    card: Option<Card>,
    /// Set if a person may be asked about the action itself.
    evidence: Option<Evidence>,
    /// Set if the action names it by a point.
    anchor: Option<Anchor>,
}

/// What the profile takes out of the evidence, and what the caller adds.
#[derive(Default)]
struct Scope {
    ignore: Vec<String>,
    pins: Vec<(Document, String)>,
}

impl Prepared {
    pub fn binding(&self) -> &v1::Binding {
        &self.0.binding
    }

    pub(super) fn tab(&self) -> TabId {
        self.0.tab
    }

    pub(super) fn element(&self) -> Option<(&Document, &str)> {
        self.0
            .targets
            .first()
            .map(|target| (&target.document, target.reference.as_str()))
    }
}
