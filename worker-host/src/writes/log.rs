//! Which writes are an action's, and what became of each. It is given the time, and touches no
//! browser.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use countersign_proto::v1::{self, WriteState};
use countersign_proto::{Failure, Reason};
use tokio::time::Instant;

use crate::egress::ResendGuard;

/// How long an action waits for the answer to a write.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
/// A write of the page's own that took this long, and is repeated within as long, is a long poll.
const LONG_POLL: Duration = Duration::from_secs(1);
/// More than Chromium has connections for.
const MOST_PENDING: usize = 1024;
const MOST_LISTED: usize = 32;
const MOST_WARNINGS: usize = 5;
const MOST_FRAMES: usize = 1024;

#[derive(Default)]
pub(super) struct Log {
    /// By the id under which the browser will report the answer.
    pending: HashMap<String, Pending>,
    action: Option<Action>,
    /// The address of the long poll that ended last, and when.
    last_long_poll: Option<(String, Instant)>,
    warnings: Vec<String>,
}

/// A request that is about to leave the browser.
#[derive(Clone)]
pub(crate) struct Outgoing {
    pub id: String,
    pub network_id: String,
    pub frame_id: String,
    pub method: String,
    /// Masked, and without query and fragment.
    pub url: String,
    pub kind: Kind,
    /// It goes to the site of the page that sends it.
    pub same_site: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// A GET that an approved action causes. It is not resent, and otherwise of no interest.
    Read,
    Form,
    Script,
    Beacon,
    /// A person approved this very request.
    Released,
}

/// What an action does, as far as that decides which writes are its own.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Gesture {
    ApprovedInput,
    Input,
    /// Loading or scrolling a page. What the page's script then sends is the page's own.
    Browsing,
}

pub(crate) enum End {
    Answered(u32),
    /// The connection failed.
    Failed,
    /// The page gave it up, or left. Its bytes may still be on their way to the proxy.
    Aborted,
    NotSent,
}

/// What an action's writes came to.
#[derive(Default)]
pub(crate) struct Account {
    pub writes: Vec<v1::Write>,
    pub left_out: u32,
    /// A write may have reached the site, and has no answer.
    pub doubt: Option<Failure>,
    /// A write that the action depends on never left.
    pub failure: Option<Failure>,
}

struct Action {
    gesture: Gesture,
    /// The frames that have loaded another document since it began.
    reloaded: HashSet<String>,
    account: Account,
}

struct Pending {
    request: Outgoing,
    since: Instant,
    role: Role,
    /// Absent in a browser that has no proxy.
    guard: Option<ResendGuard>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    /// The running action has not ended until it is answered.
    Awaited,
    /// A page that the action loaded sent it. It counts if it ends in time: it may be a long poll.
    Incidental,
    /// Its action has ended as unknown.
    Overdue,
    Background,
}

impl Log {
    pub(super) fn begin(&mut self, gesture: Gesture) {
        self.action = Some(Action {
            gesture,
            reloaded: HashSet::new(),
            account: Account::default(),
        });
    }

    pub(super) fn has_room(&self) -> bool {
        self.pending.len() < MOST_PENDING
    }

    /// Whether what this frame asks for now follows from an approved input.
    pub(super) fn follows_approval(&self, frame_id: &str) -> bool {
        self.action.as_ref().is_some_and(|action| {
            action.gesture == Gesture::ApprovedInput && !action.reloaded.contains(frame_id)
        })
    }

    pub(super) fn frame_reloaded(&mut self, frame_id: &str) {
        if let Some(action) = &mut self.action
            && action.reloaded.len() < MOST_FRAMES
        {
            action.reloaded.insert(frame_id.to_owned());
        }
    }

    pub(super) fn sent(&mut self, request: Outgoing, guard: Option<ResendGuard>, now: Instant) {
        let pending = Pending {
            role: self.role_of(&request, now),
            request,
            since: now,
            guard,
        };
        self.pending.insert(pending.request.id.clone(), pending);
    }

    /// The host kept a write from leaving, and nobody will be asked about it.
    pub(super) fn refused(&mut self, request: &Outgoing, cause: Failure, now: Instant) {
        if self.role_of(request, now) == Role::Awaited
            && let Some(Action { account, .. }) = &mut self.action
        {
            account.list(request, WriteState::NotSent, 0);
            account.failure.get_or_insert(cause);
        }
    }

    pub(super) fn ended(&mut self, id: &str, end: End, now: Instant) {
        let Some(pending) = self.pending.remove(id) else {
            return;
        };
        let request = &pending.request;
        let stopped = pending.guard.as_ref().filter(|it| !it.may_have_left());
        let end = match (end, stopped) {
            (End::Failed, Some(_)) => End::NotSent,
            (End::Aborted, Some(guard)) if guard.forbidden => End::NotSent,
            (end, _) => end,
        };

        match (pending.role, &mut self.action) {
            (Role::Awaited | Role::Incidental, Some(action)) => action.account.add(request, end),
            (Role::Overdue, _) => {
                if let (End::Answered(status), ..MOST_WARNINGS) = (end, self.warnings.len()) {
                    let name = request.name();
                    let warning = format!("{name} has now been answered, with status {status}.");
                    self.warnings.push(warning);
                }
            }
            _ => {}
        }

        let is_the_pages_own = matches!(pending.role, Role::Background | Role::Incidental);
        if is_the_pages_own && request.kind == Kind::Script && now - pending.since >= LONG_POLL {
            self.last_long_poll = Some((request.url.clone(), now));
        }
    }

    pub(super) fn pending(&self) -> impl Iterator<Item = &Outgoing> {
        self.pending.values().map(|pending| &pending.request)
    }

    /// The newest write that the action still waits for, and until when.
    pub(super) fn awaited(&self) -> Option<(&Outgoing, Instant)> {
        let awaited = self
            .pending
            .values()
            .filter(|pending| pending.role == Role::Awaited);
        let newest = awaited.max_by_key(|pending| pending.since)?;
        Some((&newest.request, newest.since + ANSWER_TIMEOUT))
    }

    /// Ends the action. What is still awaited has no answer.
    pub(super) fn finish(&mut self) -> Account {
        let action = self.action.take();
        let mut account = action.map(|action| action.account).unwrap_or_default();

        for pending in self.pending.values_mut() {
            pending.role = match pending.role {
                Role::Awaited => {
                    account.list(&pending.request, WriteState::Unanswered, 0);
                    let message = format!("{} has not been answered yet.", pending.request.name());
                    let overdue = Failure::new(Reason::Timeout, message);
                    account.doubt.get_or_insert(overdue);
                    Role::Overdue
                }
                Role::Incidental => Role::Background,
                role @ (Role::Overdue | Role::Background) => role,
            };
        }
        account
    }

    pub(super) fn take_warnings(&mut self) -> Vec<String> {
        std::mem::take(&mut self.warnings)
    }

    fn role_of(&self, request: &Outgoing, now: Instant) -> Role {
        let Some(action) = &self.action else {
            return Role::Background;
        };
        let continues_long_poll = self
            .last_long_poll
            .as_ref()
            .is_some_and(|(url, ended)| *url == request.url && now - *ended < LONG_POLL);
        let from_new_page = action.reloaded.contains(&request.frame_id);

        match request.kind {
            Kind::Released | Kind::Form => Role::Awaited,
            Kind::Read => Role::Background,
            _ if action.gesture == Gesture::Browsing => Role::Background,
            // Telemetry, whose fate says nothing about the action.
            Kind::Beacon if !request.same_site => Role::Background,
            Kind::Script if !request.same_site && from_new_page => Role::Background,
            _ if from_new_page || continues_long_poll => Role::Incidental,
            Kind::Script | Kind::Beacon => Role::Awaited,
        }
    }
}

impl Outgoing {
    pub(crate) fn name(&self) -> String {
        format!("{} {}", self.method, self.url)
    }
}

impl Account {
    fn add(&mut self, request: &Outgoing, end: End) {
        let name = request.name();
        match end {
            End::Answered(status) => self.list(request, WriteState::Answered, status),
            End::Failed | End::Aborted => {
                self.list(request, WriteState::Unanswered, 0);
                let message = format!("{name} was sent once, and ended with no answer.");
                let lost = Failure::new(Reason::DriverRejected, message);
                self.doubt.get_or_insert(lost);
            }
            End::NotSent => {
                self.list(request, WriteState::NotSent, 0);
                // Another site's may be a tracker that the network or the policy shuts out.
                if request.same_site || request.kind == Kind::Released {
                    let message = format!("{name} was not sent: the site could not be reached.");
                    let unsent = Failure::new(Reason::DriverRejected, message);
                    self.failure.get_or_insert(unsent);
                }
            }
        }
    }

    /// A full list makes room for bad news.
    fn list(&mut self, request: &Outgoing, state: WriteState, status: u32) {
        self.writes.push(v1::Write {
            method: request.method.clone(),
            url: request.url.clone(),
            state: state.into(),
            status,
        });

        if self.writes.len() > MOST_LISTED {
            let taken = self.writes.iter().rposition(v1::Write::was_taken);
            self.writes.remove(taken.unwrap_or(MOST_LISTED));
            self.left_out = self.left_out.saturating_add(1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn post(path: &str, kind: Kind, same_site: bool) -> Outgoing {
        Outgoing {
            id: path.into(),
            network_id: path.into(),
            frame_id: "main".into(),
            method: "POST".into(),
            url: format!("https://shop.test/{path}"),
            kind,
            same_site,
        }
    }

    fn clicking() -> (Log, Instant) {
        let mut log = Log::default();
        log.begin(Gesture::Input);
        (log, Instant::now())
    }

    #[test]
    fn a_write_with_no_answer_leaves_its_action_in_doubt_and_a_late_answer_is_told() {
        let (mut log, now) = clicking();
        log.sent(post("pay", Kind::Script, true), None, now);
        assert_eq!(log.awaited().unwrap().1, now + ANSWER_TIMEOUT);

        let account = log.finish();
        assert_eq!(account.doubt.unwrap().reason(), Reason::Timeout);
        assert_eq!(account.writes[0].state(), WriteState::Unanswered);

        log.begin(Gesture::Input);
        log.ended("pay", End::Answered(201), now);
        assert!(log.finish().writes.is_empty());
        assert!(log.take_warnings()[0].ends_with("status 201."));
    }

    #[test]
    fn no_action_waits_for_telemetry_a_long_poll_or_what_a_new_page_sends() {
        let (mut log, start) = (Log::default(), Instant::now());
        let now = start + 20 * LONG_POLL;
        log.sent(post("poll", Kind::Script, true), None, start);

        log.begin(Gesture::Input);
        log.ended("poll", End::Answered(200), now);
        log.sent(post("poll", Kind::Script, true), None, now);
        log.sent(post("track", Kind::Beacon, false), None, now);
        log.frame_reloaded("main");
        log.sent(post("listen", Kind::Script, true), None, now);

        assert!(log.awaited().is_none());
        assert!(log.finish().doubt.is_none());
    }

    #[test]
    fn a_lost_reply_counts_also_where_a_new_page_sent_the_write() {
        let (mut log, now) = clicking();
        log.frame_reloaded("main");
        log.sent(post("charge", Kind::Script, true), None, now);
        log.ended("charge", End::Failed, now);
        assert!(log.finish().doubt.is_some());
    }

    #[test]
    fn an_unsent_write_fails_its_action_unless_it_was_for_another_site() {
        for same_site in [true, false] {
            let (mut log, now) = clicking();
            log.sent(post("pay", Kind::Script, same_site), None, now);
            log.ended("pay", End::NotSent, now);

            let account = log.finish();
            assert_eq!(account.failure.is_some(), same_site);
            assert_eq!(account.writes[0].state(), WriteState::NotSent);
        }
    }

    #[test]
    fn a_refusal_is_listed_however_many_writes_came_before() {
        let (mut log, now) = clicking();
        for status in [200; 40].into_iter().chain([402]) {
            log.sent(post("pay", Kind::Script, true), None, now);
            log.ended("pay", End::Answered(status), now);
        }

        let account = log.finish();
        assert_eq!((account.writes.len(), account.left_out), (MOST_LISTED, 9));
        assert_eq!(account.writes.last().unwrap().status, 402);
    }
}
