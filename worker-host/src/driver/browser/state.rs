//! What the driver knows about its browser.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::time::Duration;

use countersign_proto::{time, v1};
use tokio::time::Instant;

use super::downloads::Downloads;
use super::frames::Frame;
use super::hooks::Unhooked;
use super::logs::Logs;
use super::traffic::Traffic;
use crate::activity::Activity;
use crate::cdp::{Reply, Session, SessionId};
use crate::driver::acting::GuardReport;
use crate::driver::live::LiveFrame;
use crate::driver::reading::Snapshots;
use crate::driver::redact::{Mask, Redactor};
use crate::driver::script::{Answer, Evaluated};
use crate::driver::steering::InFlight;

pub const URL_BYTES: usize = 2048;
pub const TITLE_BYTES: usize = 300;
const NOTES: usize = 10;

#[derive(Default)]
pub struct State {
    pub limits: Limits,
    pub ignore_selectors: Vec<String>,
    pub viewport: (u32, u32),
    /// In the order in which they opened.
    pub tabs: Vec<Tab>,
    pub selected: Option<TabId>,
    pub tabs_opened: u64,
    /// A blank tab is being opened in place of the last one, and may exceed the limit.
    pub replacing_tab: bool,
    pub activity: Activity,
    /// The tab to which each page, frame and worker session belongs.
    pub owners: HashMap<SessionId, TabId>,
    /// The guard's last word from the tab that closed last, which a click may have done.
    pub parting_report: Option<(TabId, GuardReport)>,
    pub controller_generation: u64,
    pub human: bool,
    /// The answers of the guards that have been told who drives.
    pub yielding: Vec<Reply<Evaluated<Answer>>>,
    /// The number of the next ref in a main frame.
    pub next_ref: u64,
    pub numbered_frames: u64,
    pub dialogs_shown: u64,
    /// The network ids of the requests that wait for approval.
    pub held: HashSet<String>,
    pub holds: Vec<super::held::Hold>,
    pub snapshots: Snapshots,
    pub downloads: Downloads,
    pub logs: Logs,
    pub redactor: Redactor,
    /// Warnings for the next observation.
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Default)]
pub struct Limits {
    pub action: Duration,
    pub element_wait: Duration,
    pub tabs: usize,
    pub snapshot_characters: usize,
    pub screenshot_bytes: usize,
    pub file_bytes: u64,
}

/// Counts from 1 and is never reused. Callers see `t1`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TabId(pub u64);

pub struct Tab {
    pub id: TabId,
    pub session: Session,
    /// Also the id of the tab's target.
    pub main_frame: String,
    pub opener: Option<TabId>,
    pub frames: HashMap<String, Frame>,
    pub title: String,
    pub dialog: Option<Dialog>,
    pub chooser: Option<Chooser>,
    pub crashed: bool,
    pub hung: bool,
    /// Those of its targets in which the hook does not hold, or not yet.
    pub unhooked: HashMap<SessionId, Unhooked>,
    /// The input of a person who drives.
    pub in_flight: InFlight,
    /// Rises with each action that sends input, and so voids the actions prepared before it.
    pub inputs: u64,
    pub guard: GuardReport,
    pub traffic: Traffic,
    /// A window that the page has asked for and that has not appeared yet.
    pub popup: Option<ExpectedPopup>,
    pub live_frame: Option<LiveFrame>,
    /// The data of a native drag that Chromium has left to us.
    pub dragged: Option<serde_json::Value>,
}

pub struct Dialog {
    /// Neither masked nor clipped.
    pub shown: v1::Dialog,
    pub origin: String,
}

/// A file chooser that the page has opened and Chromium has left to us.
#[derive(Clone)]
pub struct Chooser {
    pub frame_id: String,
    pub node: i64,
    pub multiple: bool,
}

pub struct ExpectedPopup {
    pub until: Instant,
    pub blank: bool,
}

impl State {
    pub fn new(policy: v1::SessionPolicy) -> Self {
        let mut state = Self {
            next_ref: 1,
            ..Self::default()
        };
        state.set_policy(policy);
        state
    }

    pub fn set_policy(&mut self, policy: v1::SessionPolicy) {
        fn or<T: Default + PartialEq>(given: T, default: T) -> T {
            if given == T::default() {
                default
            } else {
                given
            }
        }
        let limits = policy.limits.unwrap_or_default();
        self.limits = Limits {
            action: or(time::from_wire(limits.action), Duration::from_secs(60)),
            element_wait: or(time::from_wire(limits.element_wait), Duration::from_secs(5)),
            tabs: or(limits.tabs, 16) as usize,
            snapshot_characters: or(limits.snapshot_characters, 24_000) as usize,
            screenshot_bytes: usize::try_from(or(limits.screenshot_bytes, 8 << 20))
                .unwrap_or(usize::MAX),
            file_bytes: or(limits.file_bytes, 32 << 20),
        };
        self.viewport = (
            or(policy.viewport_width, 1280),
            or(policy.viewport_height, 720),
        );
        self.ignore_selectors = policy.ignore_selectors;
    }

    pub fn tab(&self, id: TabId) -> Option<&Tab> {
        self.tabs.iter().find(|tab| tab.id == id)
    }

    pub fn tab_mut(&mut self, id: TabId) -> Option<&mut Tab> {
        self.tabs.iter_mut().find(|tab| tab.id == id)
    }

    pub fn guard_report(&self, id: TabId) -> Option<&GuardReport> {
        let parting = self
            .parting_report
            .as_ref()
            .filter(|(closed, _)| *closed == id)
            .map(|(_, report)| report);
        self.tab(id).map(|tab| &tab.guard).or(parting)
    }

    pub fn select(&mut self, id: TabId) {
        if let Some(tab) = self.tab(id) {
            tab.session
                .send_raw("Page.bringToFront", serde_json::json!({}));
            self.selected = Some(id);
        }
    }

    pub fn note(&mut self, warning: String) {
        if self.notes.len() < NOTES && !self.notes.contains(&warning) {
            self.notes.push(warning);
        }
    }
}

impl Tab {
    pub fn new(
        id: TabId,
        session: Session,
        target: String,
        url: String,
        opener: Option<TabId>,
    ) -> Self {
        let mut main = Frame::new(session.clone(), None);
        main.url = url;
        Self {
            id,
            session,
            frames: HashMap::from([(target.clone(), main)]),
            main_frame: target,
            opener,
            title: String::new(),
            dialog: None,
            chooser: None,
            crashed: false,
            hung: false,
            unhooked: HashMap::new(),
            in_flight: InFlight::default(),
            inputs: 0,
            guard: GuardReport::default(),
            traffic: Traffic::default(),
            popup: None,
            live_frame: None,
            dragged: None,
        }
    }

    pub fn url(&self) -> &str {
        self.main()
            .map(|frame| frame.url.as_str())
            .filter(|url| !url.is_empty())
            .unwrap_or("about:blank")
    }

    pub fn describe(&self, selected: bool, mask: &Mask) -> v1::Tab {
        let (url, title) = (
            mask.clip(self.url(), URL_BYTES),
            mask.clip(&self.title, TITLE_BYTES),
        );
        v1::Tab {
            tab_id: self.id.to_string(),
            url,
            title,
            selected,
        }
    }
}

impl Dialog {
    pub fn describe(&self, mask: &Mask) -> v1::Dialog {
        v1::Dialog {
            dialog_id: self.shown.dialog_id.clone(),
            r#type: self.shown.r#type.clone(),
            message: mask.clip(&self.shown.message, 2000),
            default_prompt: mask.clip(&self.shown.default_prompt, 500),
        }
    }
}

impl fmt::Display for TabId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "t{}", self.0)
    }
}

/// The origin of a URL, or "null" if it has none.
pub fn origin_of(url: &str) -> String {
    url::Url::parse(url).map_or_else(|_| "null".into(), |url| url.origin().ascii_serialization())
}
