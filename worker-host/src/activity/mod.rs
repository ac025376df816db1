//! The one record of the agent's inputs and the page's traffic. It is given the time, and touches no
//! browser.
//!
//! Whoever needs to know whether a request is the agent's doing asks here: the gate, to hold it; the
//! driver, to wait for it; and `writes`, to report its answer.
//!
//! ```text
//! action   begin ──────────────────────────────────────────────── end ── ATTRIBUTION_WINDOW ──▶
//! input            began ── direct ── handled ── FOLLOW_UP_WINDOW ──▶
//! ```

mod repeats;
mod typed;

use std::collections::HashSet;
use std::sync::Arc;

use countersign_proto::ids::ActionId;
use countersign_proto::v1::{Binding, Evidence};
use countersign_proto::verb::{Gesture, Verb};
use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;

use self::repeats::Repeats;
use self::typed::TypedText;
use crate::timing::{ATTRIBUTION_WINDOW, FOLLOW_UP_WINDOW, LONG_POLL};

/// Each write that an approval covers is audited, so their number is bounded.
const MOST_COVERED: usize = 256;
const MOST_FRAMES: usize = 1024;
/// A request that the page has made this often by itself is a poll.
const POLL: u8 = 2;
/// So many like requests after one input may be the pages of a list. More are a poll.
const CHAIN: u8 = 6;

/// Take no other lock while this one is held.
#[derive(Clone, Default)]
pub(crate) struct Activity(Arc<Mutex<Record>>);

#[derive(Default)]
pub(crate) struct Record {
    pub typed: TypedText,
    pub inputs_sent: u64,
    pub fields_left: u64,
    running: Option<Action>,
    /// The last action that touched the page, and when it ended.
    previous: Option<(Action, Instant)>,
    /// The last action that a person would take for the cause of a write, however long ago.
    latest: Option<Latest>,
    actions_begun: u64,
    /// The tabs that have had no input since their page loaded.
    untouched: HashSet<u64>,
    input: Option<Input>,
    /// By a digest of the whole request. Nothing less may excuse a write from approval.
    identical: Repeats<u64>,
    /// A likeness is enough not to wait for a request.
    alike: Repeats<Shape>,
    /// The address of the long poll that ended last, and when.
    long_poll: Option<(String, Instant)>,
}

pub(crate) struct Action {
    pub id: ActionId,
    pub gesture: Gesture,
    pub approved: bool,
    /// What the page showed around it, which tells a person what `POST /items/3/delete` is about.
    pub evidence: Option<Evidence>,
    /// The page has had something to respond to.
    touched: bool,
    /// Until then it may still be refused, and its approval covers nothing.
    input_sent: bool,
    covered: usize,
    /// The frames that have loaded another document since it began.
    reloaded: HashSet<String>,
}

pub(crate) struct Latest {
    pub id: ActionId,
    pub binding: Binding,
}

/// A request's tab, method and address, without the query and the digits.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Shape(pub u64, pub String);

/// How closely a request that starts now follows the agent's input.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Proximity {
    /// The page is still handling the input.
    Direct,
    /// After a timer or another request.
    FollowUp,
    /// A page that the input has loaded is starting.
    Loading,
}

struct Input {
    direct: bool,
    loaded: bool,
    /// The last moment at which the input was seen to have an effect.
    anchor: Instant,
    finished: Repeats<Shape>,
}

impl Activity {
    pub(crate) fn lock(&self) -> MutexGuard<'_, Record> {
        self.0.lock()
    }
}

/// The agent's actions.
impl Record {
    /// The last action may still cause something, but that can no longer be told from what this one
    /// does.
    pub(crate) fn begin(&mut self, action: Action) {
        self.withdraw_approvals();
        self.running = Some(action);
    }

    pub(crate) fn end(&mut self, now: Instant) {
        let may_cause_more = |action: &Action| action.gesture == Gesture::Input && action.touched;
        if let Some(action) = self.running.take().filter(may_cause_more) {
            self.previous = Some((action, now));
        }
    }

    pub(crate) fn running(&self) -> Option<&Action> {
        self.running.as_ref()
    }

    /// The running action, or the one before it.
    pub(crate) fn action(&mut self, id: &ActionId) -> Option<&mut Action> {
        self.actions().find(|action| action.id == *id)
    }

    /// After a refusal, or a change of controller or policy, no earlier approval covers anything.
    pub(crate) fn withdraw_approvals(&mut self) {
        self.actions().for_each(|action| action.approved = false);
    }

    /// The running action has moved the focus or the pointer, to which a page may respond.
    pub(crate) fn page_touched(&mut self) {
        self.running.iter_mut().for_each(|it| it.touched = true);
    }

    /// Preparing has made a field lose the focus, and a field may then save itself.
    pub(crate) fn field_left(&mut self) {
        self.fields_left += 1;
        self.page_touched();
    }

    pub(crate) fn input_sent(&mut self) {
        self.inputs_sent += 1;
        self.running.iter_mut().for_each(|it| it.input_sent = true);
    }

    /// The action that caused a request with this digest, if any did. The closer to the input, the
    /// more it takes to believe that the page would have sent it anyway.
    pub(crate) fn cause_of(&mut self, digest: u64, now: Instant) -> Option<&mut Action> {
        let sent_unasked = self.identical.count(&digest);
        let running = self.running.as_mut().filter(|_| sent_unasked < POLL);
        let previous = (self.previous.as_mut())
            .filter(|(_, ended)| now < *ended + ATTRIBUTION_WINDOW && sent_unasked == 0);
        running.or(previous.map(|(action, _)| action))
    }

    fn actions(&mut self) -> impl Iterator<Item = &mut Action> {
        let previous = self.previous.iter_mut().map(|(action, _)| action);
        self.running.iter_mut().chain(previous)
    }
}

/// What tells a write from the page's own traffic.
impl Record {
    /// One of the agent's own actions has begun, as opposed to the release of a write.
    pub(crate) fn agent_acts(&mut self, id: &ActionId, verb: Verb, binding: &Binding) {
        if verb.gesture() == Gesture::Input {
            self.any_input();
        }
        if verb.gesture() != Gesture::Passive && !matches!(verb, Verb::Scroll | Verb::Hover) {
            self.actions_begun += 1;
            self.latest = Some(Latest {
                id: id.clone(),
                binding: binding.clone(),
            });
        }
    }

    /// An agent's or a person's. Tabs talk to one another, so it counts for all.
    pub(crate) fn any_input(&mut self) {
        self.untouched.clear();
    }

    pub(crate) fn is_untouched(&self, tab: u64) -> bool {
        self.untouched.contains(&tab)
    }

    pub(crate) fn latest(&self) -> Option<&Latest> {
        self.latest.as_ref()
    }

    pub(crate) fn actions_begun(&self) -> u64 {
        self.actions_begun
    }

    pub(crate) fn is_input_running(&self) -> bool {
        let running = self
            .running
            .as_ref()
            .filter(|it| it.gesture == Gesture::Input);
        running.is_some_and(|it| {
            self.latest
                .as_ref()
                .is_some_and(|latest| latest.id == it.id)
        })
    }
}

/// The input that the driver is settling.
impl Record {
    /// With `direct`, all that starts until [`Record::input_handled`] is its doing.
    pub(crate) fn input_began(&mut self, direct: bool, now: Instant) {
        let finished = self.input.take().map(|input| input.finished);
        self.input = Some(Input {
            direct,
            loaded: false,
            anchor: now,
            finished: finished.unwrap_or_default(),
        });
    }

    pub(crate) fn input_handled(&mut self, now: Instant) {
        self.input.iter_mut().for_each(|input| input.direct = false);
        self.input_had_effect(now);
    }

    /// What starts soon after this moment is still the input's doing.
    pub(crate) fn input_had_effect(&mut self, now: Instant) {
        self.input.iter_mut().for_each(|input| input.anchor = now);
    }

    pub(crate) fn input_settled(&mut self) {
        self.input = None;
    }

    pub(crate) fn input_loaded_page(&self) -> bool {
        self.input.as_ref().is_some_and(|input| input.loaded)
    }

    /// `None` for what has nothing to do with the input. A navigation has no shape.
    pub(crate) fn proximity(&self, shape: Option<&Shape>, now: Instant) -> Option<Proximity> {
        let input = self.input.as_ref()?;
        let polls = shape.is_some_and(|shape| {
            self.alike.count(shape) >= POLL || input.finished.count(shape) >= CHAIN
        });

        match input {
            Input { direct: true, .. } => Some(Proximity::Direct),
            _ if polls || now > input.anchor + FOLLOW_UP_WINDOW => None,
            Input { loaded: true, .. } => Some(Proximity::Loading),
            Input { loaded: false, .. } => Some(Proximity::FollowUp),
        }
    }
}

/// The page's traffic.
impl Record {
    pub(crate) fn frame_loaded(&mut self, frame_id: &str) {
        if let Some(action) = &mut self.running
            && action.reloaded.len() < MOST_FRAMES
        {
            action.reloaded.insert(frame_id.to_owned());
        }
    }

    /// `by_input` says that the input was for this tab, or opened it.
    pub(crate) fn tab_loaded(&mut self, tab: u64, by_input: bool, now: Instant) {
        self.alike.forget(|shape| shape.0 == tab);
        if self.untouched.len() < MOST_FRAMES {
            self.untouched.insert(tab);
        }
        if let Some(input) = self.input.as_mut().filter(|_| by_input) {
            *input = Input {
                direct: false,
                loaded: true,
                anchor: now,
                finished: Repeats::default(),
            };
        }
    }

    pub(crate) fn page_sent(&mut self, digest: u64) {
        self.identical.add(digest);
    }

    pub(crate) fn page_requested(&mut self, shape: Shape) {
        self.alike.add(shape);
    }

    /// A request that outlasts its action is likely a poll, and is given one more chance.
    pub(crate) fn request_outlasted_input(&mut self, shape: Shape) {
        self.alike.set(shape, POLL - 1);
    }

    pub(crate) fn request_finished(&mut self, shape: Shape) {
        if let Some(input) = &mut self.input {
            input.finished.add(shape);
        }
    }

    /// One of the page's own writes, begun at `since`, has ended.
    pub(crate) fn page_write_ended(&mut self, url: &str, since: Instant, now: Instant) {
        if now - since >= LONG_POLL {
            self.long_poll = Some((url.to_owned(), now));
        }
    }

    pub(crate) fn renews_long_poll(&self, url: &str, now: Instant) -> bool {
        let last = self.long_poll.as_ref();
        last.is_some_and(|(polled, ended)| polled == url && now - *ended < LONG_POLL)
    }
}

impl Action {
    pub(crate) fn new(id: ActionId, gesture: Gesture, approved: bool) -> Self {
        Self {
            id,
            gesture,
            approved,
            evidence: None,
            touched: false,
            input_sent: false,
            covered: 0,
            reloaded: HashSet::new(),
        }
    }

    /// Whether its approval reaches to one more write.
    pub(crate) fn may_cover(&self) -> bool {
        self.approved && self.input_sent && self.covered < MOST_COVERED
    }

    pub(crate) fn cover(&mut self) {
        self.covered += 1;
    }

    pub(crate) fn has_reloaded(&self, frame_id: &str) -> bool {
        self.reloaded.contains(frame_id)
    }
}
