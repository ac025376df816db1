//! One tab: its parts, its dialog and its health, and the changes that concern several of them.

use std::collections::HashSet;
use std::fmt;

use countersign_proto::v1;
use tokio::time::Instant;

use super::frames::{FrameInfo, Frames};
use super::hooks::Readiness;
use super::input::Input;
use super::media::Media;
use super::settling::Settling;
use super::source::TargetInfo;
use super::traffic::{Traffic, URL_BYTES};
use crate::activity::Activity;
use crate::cdp::{Session, SessionId};
use crate::driver::live::Pictures;
use crate::driver::redact::Mask;
use crate::driver::scene::Scene;

pub const TITLE_BYTES: usize = 300;

/// Counts from 1 and is never reused. Callers see `t1`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TabId(pub(super) u64);

pub struct Tab {
    pub id: TabId,
    pub session: Session,
    pub opener: Option<TabId>,
    pub frames: Frames,
    pub input: Input,
    pub traffic: Traffic,
    pub settling: Settling,
    pub readiness: Readiness,
    pub pictures: Pictures,
    pub media: Media,
    /// Its page is the browser's own, in place of one that could not be loaded.
    pub shows_load_error: bool,
    /// The site answered its latest load with a challenge of HTTP authentication.
    pub wants_password: bool,
    /// The frame that had the latest action.
    pub acted_frame: String,
    /// What its page said about itself as it began to navigate.
    pub(in crate::driver) told_scene: Option<Scene>,
    /// The address of its last page, and when that was replaced.
    pub left: Option<(String, Instant)>,
    title: String,
    dialog: Option<Dialog>,
    crashed: bool,
    hung: bool,
}

pub struct Dialog {
    /// Neither masked nor clipped.
    pub shown: v1::Dialog,
    pub origin: String,
}

impl Tab {
    pub(super) fn new(
        id: TabId,
        session: &Session,
        target: &TargetInfo,
        opener: Option<TabId>,
        activity: &Activity,
    ) -> Self {
        Self {
            id,
            session: session.clone(),
            opener,
            frames: Frames::new(&target.target_id, session, &target.url),
            input: Input::default(),
            traffic: Traffic::default(),
            settling: Settling::new(id.0, activity.clone()),
            readiness: Readiness::default(),
            pictures: Pictures::default(),
            media: Media::default(),
            shows_load_error: false,
            wants_password: false,
            acted_frame: String::new(),
            told_scene: None,
            left: None,
            title: String::new(),
            dialog: None,
            crashed: false,
            hung: false,
        }
    }

    pub fn describe(&self, selected: bool, mask: &Mask) -> v1::Tab {
        v1::Tab {
            tab_id: self.id.to_string(),
            url: mask.clip(self.frames.url(), URL_BYTES),
            title: mask.clip(&self.title, TITLE_BYTES),
            selected,
        }
    }

    pub fn dialog(&self) -> Option<&Dialog> {
        self.dialog.as_ref()
    }

    pub fn dialog_id(&self) -> Option<String> {
        Some(self.dialog()?.shown.dialog_id.clone())
    }

    pub fn is_crashed(&self) -> bool {
        self.crashed
    }

    pub fn is_hung(&self) -> bool {
        self.hung
    }

    pub fn set_hung(&mut self, hung: bool) {
        self.hung = hung;
    }

    pub fn set_title(&mut self, title: String) {
        self.title = title;
    }

    /// It is about to be navigated, which gives a crashed tab a new process.
    pub fn revive(&mut self) {
        self.crashed = false;
    }

    /// What an action still waits for in this tab, and until when.
    pub fn awaited<'a>(
        &'a self,
        held: &'a HashSet<String>,
    ) -> impl Iterator<Item = (Instant, &'static str)> + 'a {
        let frames = self.frames.awaited(held).map(|until| (until, "frame"));
        let requests = self.traffic.awaited(held).map(|until| (until, "request"));
        let popup = self.settling.popup_deadline().map(|until| (until, "popup"));
        frames.chain(requests).chain(popup)
    }

    /// A request that was held is let go, and is waited for as if an action had just made it.
    pub fn resume(&mut self, network_id: &str) {
        self.settling.begin(false);
        self.traffic.resume(network_id);
        self.frames
            .resume(network_id, self.settling.navigation_deadline(true));
    }

    /// Waits for no request of the latest input any more.
    pub fn end_input(&mut self) {
        self.settling.end(self.traffic.waits());
    }

    /// Waits for nothing any more, and gives warnings of what went wrong or is unfinished.
    pub(super) fn end_action(&mut self, held: &HashSet<String>) -> Vec<String> {
        let unanswered = self
            .traffic
            .unanswered(held, self.settling.has_loaded_page());
        let unanswered = unanswered.map(|request| format!("{request} has not been answered yet."));
        let trouble = self.settling.take_trouble();

        self.end_input();
        self.settling.forget_popup();
        self.frames.stop_waiting();
        trouble.into_iter().chain(unanswered).collect()
    }

    pub(super) fn open_dialog(&mut self, dialog: Dialog) {
        self.dialog = Some(dialog);
    }

    pub(super) fn close_dialog(&mut self, accepted: bool) -> Option<()> {
        if self.dialog.take()?.shown.r#type == "beforeunload" {
            self.frames.leaving_answered(accepted)?;
        }
        Some(())
    }

    /// A frame has a new document.
    pub(super) fn committed(&mut self, info: FrameInfo, session: &Session) {
        let main = info.id == self.frames.main_id();
        if main {
            self.shows_load_error = info.unreachable_url.is_some();
            self.left = Some((self.frames.url().to_owned(), Instant::now()));
        }
        self.frames.remove_under(&info.id);
        self.traffic
            .forget_frames(|id| self.frames.get(id).is_some());
        self.traffic.committed(&info.id, &info.loader_id, main);
        self.settling.committed(&info.id, main);
        self.input.committed(&info.id, main);
        self.frames.committed(info, session);

        if main {
            (self.crashed, self.hung, self.dialog) = (false, false, None);
            self.title.clear();
        }
    }

    /// The process behind one of its sessions has crashed.
    pub(super) fn process_crashed(&mut self, session: &SessionId) {
        let own = self.session.id() == session;
        tracing::warn!(tab = %self.id, main_frame = own, "a page's process has crashed");

        self.crashed |= own;
        self.dialog.take_if(|_| self.crashed);
        self.traffic.forget_session(session);
        self.frames.crashed(session);
    }

    /// One of its frames or workers has gone.
    pub(super) fn forget_session(&mut self, session: &SessionId) {
        self.frames.forget_worlds(session, "");
        self.traffic.forget_session(session);
        self.readiness.forget(session);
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

impl TabId {
    pub fn number(self) -> u64 {
        self.0
    }
}

impl fmt::Display for TabId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "t{}", self.0)
    }
}
