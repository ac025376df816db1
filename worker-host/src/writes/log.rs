//! Which writes are an action's, and what became of each. It is given the time, and touches no
//! browser.

use std::collections::HashMap;

use countersign_proto::origin::Origin;
use countersign_proto::v1::{self, WriteState};
use countersign_proto::verb::Gesture;
use countersign_proto::{Failure, Reason};
use tokio::time::Instant;

use crate::activity::Record;
use crate::egress::ResendGuard;
use crate::timing::WRITE_ANSWER_TIMEOUT;

/// More than Chromium has connections for.
const MOST_PENDING: usize = 1024;
const MOST_LISTED: usize = 32;
const MOST_WARNINGS: usize = 5;

#[derive(Default)]
pub(super) struct Log {
    /// By the id under which the browser will report the answer.
    pending: HashMap<String, Pending>,
    /// Present while an action runs.
    account: Option<Account>,
    warnings: Vec<String>,
    /// The network id of the released write that the site has last redirected.
    redirected: Option<String>,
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
    pub to: Option<Origin>,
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

pub(crate) enum End {
    Answered(u32),
    /// With the status, and the address as it may be shown.
    Redirected(u32, String),
    /// A message has gone out on its socket.
    Sent,
    /// The connection failed.
    Failed,
    /// The page gave it up, or left. Its bytes may still be on their way to the proxy.
    Aborted,
    NotSent,
    /// The page had given it up before it was let go.
    Withdrawn,
}

/// What an action's writes came to.
#[derive(Default)]
pub(crate) struct Account {
    pub writes: Vec<v1::Write>,
    pub left_out: u32,
    /// The write that a person released never left.
    pub unreleased: bool,
    /// A write may have reached the site, and has no answer.
    pub doubt: Option<Failure>,
    /// A write that the action depends on never left.
    pub failure: Option<Failure>,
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
    pub(super) fn begin(&mut self) {
        self.account = Some(Account::default());
    }

    pub(super) fn has_room(&self) -> bool {
        self.pending.len() < MOST_PENDING
    }

    pub(super) fn sent(
        &mut self,
        request: Outgoing,
        guard: Option<ResendGuard>,
        record: &Record,
        now: Instant,
    ) {
        let pending = Pending {
            role: self.role_of(&request, record, now),
            request,
            since: now,
            guard,
        };
        self.pending.insert(pending.request.id.clone(), pending);
    }

    /// The host kept a write from leaving, and nobody will be asked about it.
    pub(super) fn refused(
        &mut self,
        request: &Outgoing,
        cause: Failure,
        record: &Record,
        now: Instant,
    ) {
        if self.role_of(request, record, now) == Role::Awaited
            && let Some(account) = &mut self.account
        {
            account.list(request, WriteState::NotSent, 0);
            account.failure.get_or_insert(cause);
        }
    }

    pub(super) fn ended(&mut self, id: &str, end: End, record: &mut Record, now: Instant) {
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

        if request.kind == Kind::Released && matches!(end, End::Redirected(..)) {
            self.redirected = Some(request.network_id.clone());
        }

        match (pending.role, &mut self.account) {
            (Role::Awaited | Role::Incidental, Some(account)) => account.add(request, end),
            (Role::Overdue, _) => {
                if let (End::Answered(status) | End::Redirected(status, _), ..MOST_WARNINGS) =
                    (end, self.warnings.len())
                {
                    let name = request.name();
                    let warning = format!("{name} has now been answered, with status {status}.");
                    self.warnings.push(warning);
                }
            }
            _ => {}
        }

        let is_the_pages_own = matches!(pending.role, Role::Background | Role::Incidental);
        if is_the_pages_own && request.kind == Kind::Script {
            record.page_write_ended(&request.url, pending.since, now);
        }
    }

    pub(super) fn has_redirected(&self, network_id: &str) -> bool {
        self.redirected.as_deref() == Some(network_id)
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
        Some((&newest.request, newest.since + WRITE_ANSWER_TIMEOUT))
    }

    /// Ends the action. What is still awaited has no answer.
    pub(super) fn finish(&mut self) -> Account {
        let mut account = self.account.take().unwrap_or_default();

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

    fn role_of(&self, request: &Outgoing, record: &Record, now: Instant) -> Role {
        let Some(action) = record.running().filter(|_| self.account.is_some()) else {
            return Role::Background;
        };
        let from_new_page = action.has_reloaded(&request.frame_id);

        match request.kind {
            Kind::Released | Kind::Form => Role::Awaited,
            Kind::Read => Role::Background,
            _ if action.gesture == Gesture::Browsing => Role::Background,
            // Telemetry, whose fate says nothing about the action.
            Kind::Beacon if !request.same_site => Role::Background,
            Kind::Script if !request.same_site && from_new_page => Role::Background,
            _ if from_new_page || record.renews_long_poll(&request.url, now) => Role::Incidental,
            Kind::Script | Kind::Beacon => Role::Awaited,
        }
    }
}

impl Outgoing {
    pub(crate) fn name(&self) -> String {
        format!("{} {}", self.method, self.url)
    }

    fn listed(&self, state: WriteState, status: u32) -> v1::Write {
        v1::Write {
            method: self.method.clone(),
            url: self.url.clone(),
            state: state.into(),
            status,
            location: String::new(),
        }
    }

    pub(crate) fn is_message(&self) -> bool {
        self.id.starts_with(super::MESSAGE_PREFIX)
    }
}

impl Account {
    fn add(&mut self, request: &Outgoing, end: End) {
        let name = request.name();
        match end {
            End::Answered(status) => self.list(request, WriteState::Answered, status),
            End::Redirected(status, location) => self.push(v1::Write {
                location,
                ..request.listed(WriteState::Answered, status)
            }),
            End::Sent => self.list(request, WriteState::Sent, 0),
            End::Withdrawn => {
                self.list(request, WriteState::NotSent, 0);
                self.unreleased |= request.kind == Kind::Released;
                let message = format!("{name} was not sent: the page had withdrawn it.");
                (self.failure).get_or_insert(Failure::new(Reason::Stale, message));
            }
            End::Failed | End::Aborted => {
                self.list(request, WriteState::Unanswered, 0);
                let message = format!("{name} was sent once, and ended with no answer.");
                let lost = Failure::new(Reason::DriverRejected, message);
                self.doubt.get_or_insert(lost);
            }
            End::NotSent => {
                self.list(request, WriteState::NotSent, 0);
                self.unreleased |= request.kind == Kind::Released;
                // Another site's may be a tracker that the network or the policy shuts out.
                if request.same_site || request.kind == Kind::Released {
                    let message = format!("{name} was not sent: the site could not be reached.");
                    let unsent = Failure::new(Reason::DriverRejected, message);
                    self.failure.get_or_insert(unsent);
                }
            }
        }
    }

    fn list(&mut self, request: &Outgoing, state: WriteState, status: u32) {
        self.push(request.listed(state, status));
    }

    /// A full list makes room for bad news.
    fn push(&mut self, write: v1::Write) {
        self.writes.push(write);

        if self.writes.len() > MOST_LISTED {
            let taken = self.writes.iter().rposition(v1::Write::was_taken);
            self.writes.remove(taken.unwrap_or(MOST_LISTED));
            self.left_out = self.left_out.saturating_add(1);
        }
    }
}

#[cfg(test)]
mod tests {
    use countersign_proto::ids::ActionId;

    use super::*;
    use crate::activity::Action;
    use crate::timing::LONG_POLL;

    fn post(path: &str, kind: Kind, same_site: bool) -> Outgoing {
        Outgoing {
            id: path.into(),
            network_id: path.into(),
            frame_id: "main".into(),
            method: "POST".into(),
            url: format!("https://shop.test/{path}"),
            to: None,
            kind,
            same_site,
        }
    }

    fn click(log: &mut Log, record: &mut Record) {
        record.begin(Action::new(ActionId::generate(), Gesture::Input, false));
        log.begin();
    }

    fn clicking() -> (Log, Record, Instant) {
        let (mut log, mut record) = Default::default();
        click(&mut log, &mut record);
        (log, record, Instant::now())
    }

    #[test]
    fn a_write_with_no_answer_leaves_its_action_in_doubt_and_a_late_answer_is_told() {
        let (mut log, mut record, now) = clicking();
        log.sent(post("pay", Kind::Script, true), None, &record, now);
        assert_eq!(log.awaited().unwrap().1, now + WRITE_ANSWER_TIMEOUT);

        let account = log.finish();
        assert_eq!(account.doubt.unwrap().reason(), Reason::Timeout);
        assert_eq!(account.writes[0].state(), WriteState::Unanswered);

        click(&mut log, &mut record);
        log.ended("pay", End::Answered(201), &mut record, now);
        assert!(log.finish().writes.is_empty());
        assert!(log.take_warnings()[0].ends_with("status 201."));
    }

    #[test]
    fn no_action_waits_for_telemetry_a_long_poll_or_what_a_new_page_sends() {
        let (mut log, mut record, start) = (Log::default(), Record::default(), Instant::now());
        let now = start + 20 * LONG_POLL;
        log.sent(post("poll", Kind::Script, true), None, &record, start);

        click(&mut log, &mut record);
        log.ended("poll", End::Answered(200), &mut record, now);
        log.sent(post("poll", Kind::Script, true), None, &record, now);
        log.sent(post("track", Kind::Beacon, false), None, &record, now);
        record.frame_loaded("main");
        log.sent(post("listen", Kind::Script, true), None, &record, now);

        assert!(log.awaited().is_none());
        assert!(log.finish().doubt.is_none());
    }

    #[test]
    fn a_lost_reply_counts_also_where_a_new_page_sent_the_write() {
        let (mut log, mut record, now) = clicking();
        record.frame_loaded("main");
        log.sent(post("charge", Kind::Script, true), None, &record, now);
        log.ended("charge", End::Failed, &mut record, now);
        assert!(log.finish().doubt.is_some());
    }

    #[test]
    fn an_unsent_write_fails_its_action_unless_it_was_for_another_site() {
        for same_site in [true, false] {
            let (mut log, mut record, now) = clicking();
            log.sent(post("pay", Kind::Script, same_site), None, &record, now);
            log.ended("pay", End::NotSent, &mut record, now);

            let account = log.finish();
            assert_eq!(account.failure.is_some(), same_site);
            assert_eq!(account.writes[0].state(), WriteState::NotSent);
        }
    }

    #[test]
    fn a_refusal_is_listed_however_many_writes_came_before() {
        let (mut log, mut record, now) = clicking();
        for status in [200; 40].into_iter().chain([402]) {
            log.sent(post("pay", Kind::Script, true), None, &record, now);
            log.ended("pay", End::Answered(status), &mut record, now);
        }

        let account = log.finish();
        assert_eq!((account.writes.len(), account.left_out), (MOST_LISTED, 9));
        assert_eq!(account.writes.last().unwrap().status, 402);
    }
}
