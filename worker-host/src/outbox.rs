//! What waits to be sent to the broker. Replies and events share one queue, so an action's events
//! precede its reply.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use countersign_proto::Failure;
use countersign_proto::ids::SessionId;
use countersign_proto::limits::MESSAGE_BYTES;
use countersign_proto::v1::link_request::Message;
use countersign_proto::v1::{
    AttachedBrowser, PageChange, Reply, SessionEvent, reply, session_event,
};
use parking_lot::Mutex;
use prost::Message as _;
use tokio::sync::{Notify, OwnedSemaphorePermit};

/// Beyond this, events are lost. Hello and Sync make up for those that the broker depends on.
const EVENT_LIMIT: usize = 8192;
/// A page can make notes for the audit log without end, so each session may send this many in a
/// period.
const NOTES_PER_PERIOD: usize = 120;
const NOTE_PERIOD: Duration = Duration::from_secs(60);

/// Numbers the host's attempts to link, so that a late reply is not sent on a newer link.
pub(crate) type Attempt = u64;

#[derive(Debug, Default)]
pub(crate) struct Outbox {
    queue: Mutex<Queue>,
    filled: Notify,
}

#[derive(Debug, Default)]
struct Queue {
    link: Option<Attempt>,
    /// Each new link is told of it.
    attached: Option<AttachedBrowser>,
    /// A reply keeps its call's permit, which bounds the replies that wait.
    messages: VecDeque<(Message, Option<OwnedSemaphorePermit>)>,
}

/// Answers one call, on the link that carried it or not at all.
#[derive(Debug)]
pub(crate) struct Responder {
    outbox: Arc<Outbox>,
    link: Attempt,
    call_id: u64,
    permit: Option<OwnedSemaphorePermit>,
    answered: bool,
}

/// Sends the events of one session, on whichever link there is or comes next.
#[derive(Clone, Debug)]
pub(crate) struct Reporter {
    outbox: Arc<Outbox>,
    session: SessionId,
    notes: Arc<Mutex<Notes>>,
}

#[derive(Debug, Default)]
struct Notes {
    /// Those sent in the last period.
    sent: VecDeque<(Instant, session_event::Kind)>,
    /// How many were left out since the broker was last told, and when the first of them was.
    dropped: Option<(u64, Instant)>,
}

/// `Ok(None)` is "done, with nothing to report".
pub(crate) type Answer = Result<Option<reply::Result>, Failure>;

impl Outbox {
    pub(crate) fn reporter(self: &Arc<Self>, session: SessionId) -> Reporter {
        Reporter {
            outbox: self.clone(),
            session,
            notes: Arc::default(),
        }
    }

    pub(crate) fn responder(
        self: &Arc<Self>,
        link: Attempt,
        call_id: u64,
        permit: Option<OwnedSemaphorePermit>,
    ) -> Responder {
        Responder {
            outbox: self.clone(),
            link,
            call_id,
            permit,
            answered: false,
        }
    }

    pub(crate) fn set_link(&self, link: Option<Attempt>) {
        let mut queue = self.queue.lock();
        queue.link = link;
        let Queue {
            messages, attached, ..
        } = &mut *queue;
        messages.retain(|(message, _)| matches!(message, Message::Event(_)));
        if let Some(browser) = attached.clone() {
            messages.push_front((Message::Attached(browser), None));
        }
    }

    /// Sends the state of the attached browser, in place of any older one that still waits.
    pub(crate) fn announce(&self, browser: AttachedBrowser) {
        let mut queue = self.queue.lock();
        let messages = &mut queue.messages;
        messages.retain(|(message, _)| !matches!(message, Message::Attached(_)));
        messages.push_front((Message::Attached(browser.clone()), None));
        queue.attached = Some(browser);
        self.filled.notify_one();
    }

    pub(crate) fn pop(&self) -> Option<Message> {
        let (message, _permit) = self.queue.lock().messages.pop_front()?;
        Some(message)
    }

    pub(crate) async fn next(&self) -> Message {
        loop {
            if let Some(message) = self.pop() {
                return message;
            }
            self.filled.notified().await;
        }
    }
}

impl Responder {
    pub(crate) fn answer(mut self, answer: Answer) {
        self.send(answer);
    }

    fn send(&mut self, answer: Answer) {
        self.answered = true;
        let mut reply = Reply {
            call_id: self.call_id,
            result: answer.unwrap_or_else(|f| Some(reply::Result::Failure(f))),
        };
        // The broker would end the link over it, and with it every other session's calls.
        if reply.encoded_len() > MESSAGE_BYTES - 64 {
            match &mut reply.result {
                Some(reply::Result::Receipt(receipt)) => receipt.observation = None,
                other => {
                    let too_large = Failure::invalid("The answer is too large. Ask for less.");
                    *other = Some(reply::Result::Failure(too_large));
                }
            }
        }

        let mut queue = self.outbox.queue.lock();
        let has_room = self.permit.is_some() || queue.messages.len() < EVENT_LIMIT;
        if queue.link == Some(self.link) && has_room {
            let queued = (Message::Reply(reply), self.permit.take());
            queue.messages.push_back(queued);
            self.outbox.filled.notify_one();
        }
    }
}

impl Drop for Responder {
    fn drop(&mut self) {
        if !self.answered {
            self.send(Err(Failure::internal("The host dropped the call.")));
        }
    }
}

impl Reporter {
    pub(crate) fn send(&self, kind: session_event::Kind) {
        self.push(kind, EVENT_LIMIT);
    }

    /// Sends an event for the audit log, unless the same was sent lately. If too many were, it is
    /// only counted.
    pub(crate) fn note(&self, kind: session_event::Kind) {
        let mut notes = self.notes.lock();
        let is_old = |(time, _): &mut (Instant, _)| time.elapsed() > NOTE_PERIOD;
        while notes.sent.pop_front_if(is_old).is_some() {}

        // A request that was sent is worth an entry each time; one that was stopped again is not.
        let was_sent =
            matches!(&kind, session_event::Kind::RequestNoted(noted) if noted.verdict == "passed");
        if !was_sent && notes.sent.iter().any(|(_, earlier)| *earlier == kind) {
            return;
        }

        if notes.sent.len() < NOTES_PER_PERIOD && self.push(kind.clone(), EVENT_LIMIT / 2) {
            notes.sent.push_back((Instant::now(), kind));
        } else {
            notes.dropped.get_or_insert((0, Instant::now())).0 += 1;
        }
    }

    /// Marks the gap in the audit log, if notes have been left out for as long as `delay`.
    pub(crate) fn report_dropped_notes(&self, delay: Duration) {
        let mut notes = self.notes.lock();
        notes.dropped.take_if(|(count, since)| {
            since.elapsed() >= delay
                && self.push(session_event::Kind::NotesDropped(*count), EVENT_LIMIT)
        });
    }

    /// Says how the page of a waiting action differs from its evidence.
    pub(crate) fn page_change(&self, change: PageChange) {
        let event = SessionEvent {
            page_change: Some(change),
            ..Default::default()
        };
        self.enqueue(event, EVENT_LIMIT / 2);
    }

    fn push(&self, kind: session_event::Kind, limit: usize) -> bool {
        let event = SessionEvent {
            kind: Some(kind),
            ..Default::default()
        };
        self.enqueue(event, limit)
    }

    fn enqueue(&self, mut event: SessionEvent, limit: usize) -> bool {
        let mut queue = self.outbox.queue.lock();
        if queue.messages.len() >= limit {
            return false;
        }

        event.session_id = self.session.to_string();
        queue.messages.push_back((Message::Event(event), None));
        self.outbox.filled.notify_one();
        true
    }
}

#[cfg(test)]
mod tests {
    use countersign_proto::v1::BlockedConnection;

    use super::*;

    #[test]
    fn events_wait_for_the_next_link_and_replies_do_not() {
        let outbox = Arc::<Outbox>::default();
        outbox.set_link(Some(1));
        let late = outbox.responder(1, 8, None);
        outbox.responder(1, 7, None).answer(Ok(None));
        outbox
            .reporter(SessionId::generate())
            .send(session_event::Kind::Ended(Failure::default()));
        outbox.set_link(Some(2));
        late.answer(Ok(None));
        assert!(matches!(
            (outbox.pop(), outbox.pop()),
            (Some(Message::Event(_)), None)
        ));
    }

    #[test]
    fn a_page_cannot_flood_the_audit_log_and_the_gap_is_marked() {
        let outbox = Arc::<Outbox>::default();
        let reporter = outbox.reporter(SessionId::generate());
        let blocked = |n: usize| {
            session_event::Kind::Blocked(BlockedConnection {
                origin: n.to_string(),
                ..Default::default()
            })
        };
        (0..10).for_each(|_| reporter.note(blocked(0)));
        assert_eq!(std::iter::from_fn(|| outbox.pop()).count(), 1);
        (0..10_000).for_each(|n| reporter.note(blocked(n)));
        assert_eq!(
            std::iter::from_fn(|| outbox.pop()).count(),
            NOTES_PER_PERIOD - 1
        );

        reporter.report_dropped_notes(Duration::ZERO);
        let Some(Message::Event(gap)) = outbox.pop() else {
            panic!("the gap is not marked");
        };
        let dropped = (10_000 - NOTES_PER_PERIOD) as u64;
        assert_eq!(gap.kind, Some(session_event::Kind::NotesDropped(dropped)));
    }
}
