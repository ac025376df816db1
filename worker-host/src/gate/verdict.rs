//! Has a request judged, and does with it what the decision says.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::SystemTime;

use countersign_proto::policy::{Class, Decision, Ground};
use countersign_proto::v1::RequestNoted;
use countersign_proto::v1::session_event::Kind;
use countersign_proto::{Failure, Reason};
use tokio::time::Instant;

use super::batch::Part;
use super::classify::{Anatomy, Channel, Circumstances, Why};
use super::request::Request;
use super::{Gate, Parts, State, circumstances, judge, summary};
use crate::writes::{self, Described, Handle, HeldRequest, Outgoing};

const WITHHELD_LIMIT: usize = 64;
/// Room for the largest upload in base64.
const MOST_BODY_BYTES: usize = 48 << 20;
const MOST_NOTED: usize = 4096;

/// A request or message that has just been paused.
pub(super) struct Arrival {
    pub id: String,
    pub network_id: String,
    pub frame_id: String,
    pub resource_type: String,
    pub handle: Handle,
    pub request: Request,
}

/// The addresses that have been reported with a reason, so that a heartbeat is reported once.
#[derive(Default)]
pub(super) struct Noted(HashSet<(u64, Why)>);

impl Gate {
    pub(super) fn decide(self: &Arc<Self>, state: &mut State, arrival: Arrival) {
        let request = &arrival.request;
        if state.judge.policy.classifies {
            // Most requests are plain reads, and cost no more than this.
            let is_plain = request.is_safe() && request.query.is_empty();
            if is_plain
                && matches!(
                    state.judge.by_class(request, Class::Read),
                    Decision::Allow(_)
                )
            {
                return self.send_read(&arrival);
            }
            return self.decide_by_class(state, arrival);
        }

        let redact = self.parts.driver.redactor();
        let is_secret = |text: &str| redact(text) != text;
        let (decision, parent) = (state.judge).judge(
            request,
            &mut self.parts.driver.activity().lock(),
            &is_secret,
            Instant::now(),
        );
        if let Decision::Allow(Ground::Read | Ground::Rule(_)) = decision {
            return self.send_read(&arrival);
        }

        let write = self.describe(&arrival);
        tracing::debug!(request = write.name(), ?decision, "judged");
        if self.is_refused(state, decision, &arrival, &write) {
            return;
        }
        match decision {
            Decision::Ask(ground) => {
                let (held, visit) = (self.held(write, &arrival), ground == Ground::NewOrigin);
                self.hold_alone(held, request, parent, visit)
            }
            Decision::Allow(ground) => {
                if ground == Ground::Approval {
                    // A person's approval let it go, so no flood of other notes may displace this.
                    self.parts.reporter.send(note(&write, "covered", ""));
                } else if state.judge.policy.stops_requests() {
                    self.parts.reporter.note(note(&write, "passed", ""));
                }
                drop(self.parts.writes.send(write, &arrival.handle));
            }
            Decision::DryRun => self.withhold(state, &arrival, &write, ""),
            Decision::Deny(ground) => {
                let reason = format!("{ground} forbids it");
                self.parts.reporter.note(note(&write, "dropped", &reason));
                arrival.handle.abort();
            }
        }
    }

    /// Under `approval = "write"`.
    fn decide_by_class(self: &Arc<Self>, state: &mut State, arrival: Arrival) {
        let Parts {
            driver,
            writes,
            reporter,
            ..
        } = &self.parts;
        let write = self.describe(&arrival);
        let sender = driver.sender(&arrival.frame_id).unwrap_or_default();
        let now = self.circumstances(&arrival, &write, &sender);

        let anatomy = Anatomy::of(&arrival.request, SystemTime::now());
        let (why, decision) = state.judge.classify(&anatomy, &now);
        if matches!(decision, Decision::Allow(_)) && why == Why::SafeMethod {
            return self.send_read(&arrival);
        }
        tracing::debug!(request = write.name(), ?why, ?decision, "judged");
        if self.is_refused(state, decision, &arrival, &write) {
            return;
        }

        let reason = match decision {
            Decision::Allow(rule @ Ground::Rule(_)) => format!("{rule} allows it"),
            Decision::Ask(Ground::NewOrigin) => "it is the first visit to this site".to_owned(),
            Decision::Ask(ground) if !why.is_write() => format!("{ground} asks about it"),
            Decision::Deny(rule @ (Ground::Rule(_) | Ground::Background)) => {
                format!("{rule} forbids it")
            }
            Decision::Deny(Ground::Escalation) => {
                "an escalation names it, so it needs a card, which a takeover does not make"
                    .to_owned()
            }
            Decision::Allow(Ground::Mode) => "a person has the browser".to_owned(),
            _ => why.in_words().to_owned(),
        };
        let history = &mut state.judge.history;
        match decision {
            Decision::Ask(_) => {
                let part = Part {
                    unchanged: history.unchanged_fields(&anatomy),
                    trace: history.hold(&anatomy, &now),
                    held: self.held(write, &arrival),
                    request: arrival.request,
                    reason,
                    visit: decision == Decision::Ask(Ground::NewOrigin),
                };
                self.gather(state, part, sender.tab, &now);
            }
            Decision::Allow(_) if why.is_write() => {
                let trace = history.hold(&anatomy, &now);
                history.release(&trace, now.input);
                reporter.note(note(&write, "passed", &reason));
                drop(writes.send(write, &arrival.handle));
            }
            Decision::Allow(_) => {
                history.settled(&anatomy, &now, why);
                if state.noted.is_first(&anatomy, why) {
                    reporter.note(note(&write, "passed", &reason));
                }
                arrival.handle.pass();
            }
            Decision::DryRun => {
                history.hold(&anatomy, &now);
                self.withhold(state, &arrival, &write, &reason);
            }
            Decision::Deny(_) => {
                history.settled(&anatomy, &now, why);
                let message = format!("{} was not sent: {reason}.", write.name());
                if why.is_write() {
                    writes.refuse(&write, Failure::new(Reason::Denied, message.clone()));
                    state.warn(message);
                    reporter.note(note(&write, "dropped", &reason));
                } else if state.noted.is_first(&anatomy, why) {
                    advice(&write, why, &now).inspect(|it| state.warn(format!("{message} {it}")));
                    reporter.note(note(&write, "dropped", &reason));
                }
                arrival.handle.abort();
            }
        }
    }

    fn circumstances(
        &self,
        arrival: &Arrival,
        write: &Outgoing,
        sender: &crate::driver::Sender,
    ) -> Circumstances {
        let redact = self.parts.driver.redactor();
        let redirected_by_write = self.parts.writes.has_redirected(&arrival.network_id);
        let scripted = self.parts.driver.is_scripted();
        let record = self.parts.driver.activity().lock();
        let is_input =
            |text: &str| record.typed.distinctive_in(text).next().is_some() || redact(text) != text;

        Circumstances {
            other_site: !write.same_site,
            redirected_by_write,
            scripted,
            carries_input: judge::carries(&arrival.request, is_input),
            ..circumstances::of(arrival, sender, &record)
        }
    }

    /// Aborts a write that can be neither sent nor put to a person.
    fn is_refused(
        &self,
        state: &mut State,
        decision: Decision,
        arrival: &Arrival,
        write: &Outgoing,
    ) -> bool {
        let request = &arrival.request;
        let is_shut_out = |origin| self.parts.egress.admit(origin).is_err();
        let (reason, why) = match decision {
            Decision::Ask(_) if request.unreadable && request.is_message() => (
                Reason::DriverRejected,
                "more than 16 MiB or 1,024 messages would wait on the page's sockets",
            ),
            Decision::Ask(_) if request.body.len() > MOST_BODY_BYTES => (
                Reason::DriverRejected,
                "its body is larger than 48 MiB, the most that is put to a person",
            ),
            Decision::Ask(_) if request.unreadable => (
                Reason::DriverRejected,
                "its body cannot be read, so nobody could approve it. It is a stream, a file that \
                 the agent did not upload, or larger than 48 MiB",
            ),
            Decision::Ask(_) if write.to.as_ref().is_some_and(is_shut_out) => {
                (Reason::Denied, "the network policy does not allow it")
            }
            Decision::Ask(_) if !self.parts.pending.has_room_for_write() => {
                (Reason::Busy, "too many requests already wait for approval")
            }
            Decision::Allow(_) if !self.parts.writes.has_room() => {
                (Reason::Busy, "too many requests already wait for an answer")
            }
            _ => return false,
        };

        // A tracker that the policy shuts out does not fail the action.
        let fails_action = write.same_site || reason != Reason::Denied;
        self.refuse(state, write, fails_action.then_some(reason), why);
        arrival.handle.abort();
        true
    }

    /// Tells the agent and the audit log. With a reason, the running action fails for it.
    pub(super) fn refuse(
        &self,
        state: &mut State,
        write: &Outgoing,
        reason: Option<Reason>,
        why: &str,
    ) {
        let message = format!("{} was not sent: {why}.", write.name());
        self.parts.reporter.note(note(write, "refused", why));
        if let Some(reason) = reason {
            (self.parts.writes).refuse(write, Failure::new(reason, message.clone()));
        }
        state.warn(message);
    }

    fn withhold(&self, state: &mut State, arrival: &Arrival, write: &Outgoing, reason: &str) {
        if state.withheld.len() < WITHHELD_LIMIT {
            let redact = self.parts.driver.redactor();
            let room = summary::TOTAL_BYTES / (state.withheld.len() + 1);
            let mut shown = summary::summarise(&arrival.request, &[], room, &redact);
            shown.reason = reason.to_owned();
            state.withheld.push(shown);
        }
        self.parts.reporter.note(note(write, "withheld", reason));
        arrival.handle.abort();
    }

    /// A site may act on the GET that an approved click makes, so that is not sent twice either.
    fn send_read(&self, arrival: &Arrival) {
        let Parts { driver, writes, .. } = &self.parts;
        let approved = (driver.activity().lock().running())
            .is_some_and(|action| action.approved && !action.has_reloaded(&arrival.frame_id));
        let may_act = matches!(&*arrival.resource_type, "Document" | "XHR" | "Fetch");

        if approved && may_act && writes.has_room() {
            let read = Outgoing {
                kind: writes::Kind::Read,
                ..self.describe(arrival)
            };
            drop(writes.send(read, &arrival.handle));
        } else {
            arrival.handle.pass();
        }
    }

    fn describe(&self, arrival: &Arrival) -> Outgoing {
        self.parts.writes.describe(&Described {
            id: &arrival.id,
            network_id: &arrival.network_id,
            frame_id: &arrival.frame_id,
            resource_type: &arrival.resource_type,
            method: &arrival.request.method(),
            url: &arrival.request.url,
        })
    }

    fn held(&self, write: Outgoing, arrival: &Arrival) -> HeldRequest {
        let (writes, handle) = (self.parts.writes.clone(), arrival.handle.clone());
        HeldRequest::new(writes, write, handle, arrival.request.url.as_str())
    }
}

/// What the agent is told about a dropped request. No page waits for a beacon, so none breaks.
fn advice(write: &Outgoing, why: Why, now: &Circumstances) -> Option<String> {
    if why == Why::DeniedBefore {
        return Some("Nobody is asked again unless you repeat the action.".into());
    }

    let (method, url) = (&write.method, &write.url);
    let is_missed = matches!(now.channel, Channel::Script | Channel::Socket) && why != Why::Parting;
    is_missed.then(|| {
        format!(
            "If the page needs it, the operator can allow it with the rule \
             {{ decision = \"allow\", request = {{ method = {method:?}, url = {url:?} }} }}."
        )
    })
}

pub(super) fn note(write: &Outgoing, verdict: &str, reason: &str) -> Kind {
    Kind::RequestNoted(RequestNoted {
        method: write.method.clone(),
        url: write.url.clone(),
        verdict: verdict.into(),
        reason: reason.into(),
    })
}

impl Noted {
    fn is_first(&mut self, anatomy: &Anatomy<'_>, why: Why) -> bool {
        if self.0.len() >= MOST_NOTED {
            self.0.clear();
        }
        self.0.insert((anatomy.purpose(), why))
    }
}
