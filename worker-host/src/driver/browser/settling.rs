//! Tells the work that an action set off in a tab from what the page does anyway, and decides how
//! long each piece is waited for.

use countersign_proto::origin::without_query;
use tokio::time::Instant;

use crate::activity::{Activity, Proximity, Shape};
use crate::timing;

#[derive(Default)]
pub struct Settling {
    tab: u64,
    activity: Activity,
    /// The running action has sent input to this tab, or has opened it.
    acting: bool,
    progress: u64,
    popup: Option<ExpectedPopup>,
    /// Why the last navigation of the main frame failed: its URL and Chromium's error.
    load_error: Option<(String, String)>,
    /// The first request of the running action that failed, or that the site refused.
    trouble: Option<String>,
}

/// A window that the page has asked for and that has not appeared yet.
struct ExpectedPopup {
    until: Instant,
    has_page: bool,
}

/// Whether, and how long, the running action waits for one request.
pub struct Wait {
    shape: Shape,
    /// It was made while the input was handled.
    direct: bool,
    limit: Option<Instant>,
    missing_bytes: Option<u64>,
    quiet_at: Option<Instant>,
    /// It has been answered, and the page has shown no interest in the body.
    unread: bool,
}

impl Settling {
    pub(super) fn new(tab: u64, activity: Activity) -> Self {
        Self {
            tab,
            activity,
            ..Self::default()
        }
    }

    /// Input begins. With `direct`, all that starts until [`Settling::input_handled`] is its doing.
    pub fn begin(&mut self, direct: bool) {
        self.acting = true;
        self.activity.lock().input_began(direct, Instant::now());
    }

    /// Like [`Settling::begin`], for the input of an action that executes.
    pub fn begin_sending(&mut self, direct: bool) {
        self.acting = true;
        let mut record = self.activity.lock();
        record.input_sent();
        record.input_began(direct, Instant::now());
    }

    pub fn input_handled(&mut self) {
        self.activity.lock().input_handled(Instant::now());
    }

    pub fn is_acting(&self) -> bool {
        self.acting
    }

    /// Rises whenever something that an action waits for starts or ends.
    pub fn progress(&self) -> u64 {
        self.progress
    }

    /// Until when to wait for a navigation that starts now.
    pub fn navigation_deadline(&self, main: bool) -> Option<Instant> {
        let timeout = match self.proximity(None) {
            _ if main && self.acting => timing::NAVIGATION_TIMEOUT,
            Some(Proximity::Direct) => timing::DIRECT_REQUEST_TIMEOUT,
            Some(Proximity::FollowUp | Proximity::Loading) => timing::LOAD_TIMEOUT,
            None => return None,
        };
        Some(Instant::now() + timeout)
    }

    pub fn take_load_error(&mut self) -> Option<(String, String)> {
        self.load_error.take()
    }

    /// The input has opened this tab.
    pub(super) fn join(&mut self) {
        self.acting = true;
        self.renew();
    }

    /// What starts soon after this moment is still the action's doing.
    pub(super) fn renew(&mut self) {
        if self.acting {
            self.activity.lock().input_had_effect(Instant::now());
        }
    }

    pub(super) fn advance(&mut self) {
        self.progress += 1;
    }

    /// `open` are the tab's requests, each with whether the site has begun to answer it.
    pub(super) fn end<'a>(&mut self, open: impl Iterator<Item = (&'a mut Wait, bool)>) {
        (self.acting, self.trouble, self.load_error) = (false, None, None);
        let mut record = self.activity.lock();
        record.input_settled();

        for (wait, answered) in open {
            if wait.limit.take().is_some() && !answered {
                record.request_outlasted_input(wait.shape.clone());
            }
            wait.direct = false;
        }
    }

    /// A frame has a new document.
    pub(super) fn committed(&mut self, frame: &str, main: bool) {
        self.advance();
        let mut record = self.activity.lock();
        record.frame_loaded(frame);
        if main {
            record.tab_loaded(self.tab, self.acting, Instant::now());
        }
    }

    pub(super) fn has_loaded_page(&self) -> bool {
        self.activity.lock().input_loaded_page()
    }

    /// `kind` is Chromium's resource type. A redirect is waited for as its `earlier_hop` was.
    pub(super) fn request_started(
        &mut self,
        method: &str,
        url: &str,
        kind: &str,
        earlier_hop: Option<Wait>,
    ) -> Wait {
        let address = without_query(url).replace(|c: char| c.is_ascii_digit(), "");
        let shape = Shape(self.tab, format!("{method} {address}"));
        let brings_content = matches!(kind, "Fetch" | "XHR" | "Script" | "Stylesheet");

        let after = |timeout| Some(Instant::now() + timeout);
        let (direct, limit) = match earlier_hop {
            Some(hop) => (hop.direct, hop.limit),
            None if brings_content => match self.proximity(Some(&shape)) {
                Some(Proximity::Direct) => (true, after(timing::DIRECT_REQUEST_TIMEOUT)),
                Some(Proximity::FollowUp) => (false, after(timing::FOLLOW_UP_REQUEST_TIMEOUT)),
                Some(Proximity::Loading) => (false, after(timing::LOAD_TIMEOUT)),
                None => (false, None),
            },
            None if kind == "Ping" && self.acting => (false, after(timing::BEACON_DELAY)),
            None => (false, None),
        };

        if limit.is_some() {
            self.advance();
        } else if brings_content {
            self.activity.lock().page_requested(shape.clone());
        }
        Wait {
            shape,
            direct,
            limit,
            missing_bytes: None,
            quiet_at: None,
            unread: false,
        }
    }

    pub(super) fn request_ended(&mut self, wait: &Wait) {
        if self.acting {
            self.activity.lock().request_finished(wait.shape.clone());
        }
        self.request_had_effect(wait);
    }

    /// The body of this answer is waited for only if the page begins to read it.
    pub(super) fn await_reading(&mut self, wait: &mut Wait) {
        wait.unread = true;
        self.request_had_effect(wait);
    }

    pub(super) fn load_failed(&mut self, url: String, error: String) {
        self.load_error = Some((url, error));
    }

    pub(super) fn report_trouble(&mut self, trouble: String) {
        self.trouble.get_or_insert(trouble);
    }

    pub(super) fn asked_for_another_program(&mut self) {
        let trouble = "The page asked for another program, such as for mail. None was opened.";
        self.trouble = Some(trouble.into());
    }

    pub(super) fn take_trouble(&mut self) -> Option<String> {
        self.trouble.take()
    }

    pub(super) fn expect_popup(&mut self, url: &str) {
        self.popup = Some(ExpectedPopup {
            until: Instant::now() + timing::POPUP_OPEN_TIMEOUT,
            has_page: url.starts_with("http"),
        });
    }

    pub(super) fn popup_deadline(&self) -> Option<Instant> {
        Some(self.popup.as_ref()?.until)
    }

    /// Says whether the window was expected, and to show a page.
    pub(super) fn popup_opened(&mut self) -> bool {
        self.popup.take().is_some_and(|popup| popup.has_page)
    }

    pub(super) fn forget_popup(&mut self) {
        self.popup = None;
    }

    fn request_had_effect(&mut self, wait: &Wait) {
        if wait.limit.is_some() {
            self.advance();
        }
        if wait.direct {
            self.renew();
        }
    }

    fn proximity(&self, shape: Option<&Shape>) -> Option<Proximity> {
        let proximity = self.activity.lock().proximity(shape, Instant::now());
        proximity.filter(|_| self.acting)
    }
}

impl Wait {
    pub fn is_direct(&self) -> bool {
        self.direct
    }

    /// When the action gives up on the request; `None` if it does not wait for it.
    pub fn deadline(&self) -> Option<Instant> {
        let limit = self.limit.filter(|_| !self.unread)?;
        Some(self.quiet_at.map_or(limit, |quiet| quiet.min(limit)))
    }

    /// Waits as if the action had just made the request.
    pub fn restart(&mut self) {
        self.direct = true;
        self.limit = Some(Instant::now() + timing::DIRECT_REQUEST_TIMEOUT);
    }

    pub fn body_is_read(&mut self) {
        self.unread = false;
    }

    /// The response has begun. An `endless` one is a stream of events.
    pub fn answered(&mut self, length: Option<u64>, endless: bool) {
        self.missing_bytes = length;
        if endless {
            self.limit = self.limit.min(Some(Instant::now() + timing::LOAD_TIMEOUT));
        }
        if endless || length == Some(0) {
            self.received(0);
        }
    }

    pub fn received(&mut self, bytes: u64) {
        self.missing_bytes = self
            .missing_bytes
            .map(|missing| missing.saturating_sub(bytes));
        let silence = match self.missing_bytes {
            Some(0) => timing::AFTER_LAST_BYTE,
            _ => timing::BODY_SILENCE,
        };
        self.quiet_at = Some(Instant::now() + silence);
    }
}
