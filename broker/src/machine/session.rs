//! A session's life: opening, closing, and what time, the link and the policy do to it.

use countersign_proto::identity::Role;
use countersign_proto::time::{system_time, timestamp};
use countersign_proto::v1::{Controller, HelpState, InvocationState, Session, SessionState};
use countersign_proto::{Failure, Reason};
use humantime::format_duration;

use super::draft::{Draft, details};
use super::{Effect, LinkState};
use crate::audit::BROKER;

/// Refuses unless the session is ready and its agent drives.
pub fn require_agent_control(session: &Session) -> Result<(), Failure> {
    require_ready(session)?;
    let why = match session.controller() {
        Controller::Agent => return Ok(()),
        Controller::HumanPending => {
            "The session waits for a person to take over. Wait, or resume it to withdraw"
        }
        Controller::Human => {
            "A person has the browser. Wait until they release it, then resume the session"
        }
        Controller::ResumePending => {
            "A person has handed the browser back. Resume the session, then observe"
        }
        Controller::Paused if session.interrupted => {
            "The person's browser was cut off. Ask them to press Resume in its extension, then resume the session"
        }
        Controller::Paused | Controller::Unspecified => {
            "The session is paused. Wait until an approver lifts that"
        }
    };
    let controller = session.controller().as_str_name();
    Err(
        Failure::new(Reason::NotInControl, format!("{why}. Nothing ran."))
            .with("controller", controller),
    )
}

pub(super) fn require_ready(session: &Session) -> Result<(), Failure> {
    match session.state() {
        SessionState::Ready => Ok(()),
        SessionState::Opening => Err(Failure::new(
            Reason::Busy,
            "The session is still opening. Try again shortly.",
        )),
        SessionState::Closing
        | SessionState::Closed
        | SessionState::Expired
        | SessionState::Lost
        | SessionState::Unspecified => Err(ended(session)),
    }
}

fn ended(session: &Session) -> Failure {
    let (cause, why) = session
        .end_cause
        .as_ref()
        .map_or((Reason::SessionEnded, "Its owner closed it."), |cause| {
            (cause.reason(), cause.message.as_str())
        });
    let message =
        format!("The session has ended, so this call did nothing. {why} Open a new session.");
    let finer = session
        .end_cause
        .as_ref()
        .and_then(|cause| cause.details.get("cause"));
    Failure::new(Reason::SessionEnded, message)
        .with("cause", finer.map_or(cause.name(), String::as_str))
}

impl Draft<'_> {
    pub fn open(&mut self) {
        if self.session().revision > 0 {
            return;
        }
        let (now, session) = (self.context.now, &mut self.record.session);
        session.set_state(SessionState::Opening);
        session.set_controller(Controller::Agent);
        session.controller_generation = 1;
        session.create_time = Some(timestamp(now));
        session.expire_time = Some(timestamp(now + self.context.limits.session));
        let actor = session.owner.as_ref().map_or("", |owner| &owner.actor_id);
        let facts = details(&[("host", &session.host), ("actor_id", actor)]);
        self.audit("session.opened", &self.agent(), facts);
        self.effects.push(Effect::Open);
    }

    pub fn opened(&mut self) {
        if self.session().state() == SessionState::Opening {
            self.record.session.set_state(SessionState::Ready);
            // The policy may have changed while the browser started.
            self.effects.push(Effect::Sync);
        }
    }

    pub fn close(&mut self, by: &str, cause: Option<Failure>) {
        if !matches!(
            self.session().state(),
            SessionState::Opening | SessionState::Ready
        ) {
            return;
        }
        self.audit(
            "session.closing",
            by,
            details(&[("why", cause.as_ref().map_or("", |cause| &cause.message))]),
        );
        self.record.session.set_state(SessionState::Closing);
        self.record.session.end_cause = cause;
        self.cancel_prepared(&never_ran(self.session()));
        // A host that is away ends the browser when it is not welcomed back, or when its own grace
        // is over. A persistent profile stays leased until then.
        if matches!(self.context.link, LinkState::Down { .. }) && !self.record.persistent {
            self.browser_closed();
        }
    }

    pub fn browser_closed(&mut self) {
        if self.session().state() == SessionState::Closing {
            match self.session().end_cause.as_ref().map(Failure::reason) {
                Some(Reason::Expired) => self.end(SessionState::Expired, "session.expired"),
                _ => self.end(SessionState::Closed, "session.closed"),
            }
        }
    }

    pub fn lose(&mut self, cause: Failure) {
        self.browser_closed();
        if !self.record.has_ended() {
            self.record.session.end_cause = Some(cause);
            self.end(SessionState::Lost, "session.lost");
            self.cancel_prepared(&never_ran(self.session()));
            self.effects.push(Effect::Abandon);
        }
    }

    pub fn restored(&mut self) {
        let why = "The ledger was restored from a backup, and does not know what was done after that was taken.";
        self.doubt_held_writes();
        for id in self.ids(|_| true) {
            self.give_up(&id, why);
        }
        self.lose(Failure::new(Reason::HostLost, why).with("cause", "restored"));
    }

    /// Applies whatever has become true since the last step.
    pub fn catch_up(&mut self) {
        self.adopt_old_grants();
        self.follow_link();
        self.follow_policy();
        self.follow_clock();
    }

    fn follow_link(&mut self) {
        let (context, host) = (self.context, self.session().host.clone());
        let (why, unanswerable) = match context.link {
            LinkState::Up {
                hosted: true,
                same_journal: true,
                ..
            } => return,
            LinkState::Down { since } if context.now < since + context.limits.grace => return,
            LinkState::Up {
                same_journal: true, ..
            } => (format!("The host {host} no longer has its browser."), false),
            LinkState::Up { .. } => (
                format!("The host {host} came back with another journal."),
                true,
            ),
            LinkState::Down { .. } => (
                format!(
                    "The host {host} was away for over {}.",
                    format_duration(context.limits.grace)
                ),
                true,
            ),
        };
        if unanswerable {
            for id in self.ids(|record| record.state() == InvocationState::Accepted) {
                self.give_up(&id, &why);
            }
        }
        self.lose(Failure::new(Reason::HostLost, why));
    }

    fn follow_policy(&mut self) {
        let session = self.session();
        if !matches!(session.state(), SessionState::Opening | SessionState::Ready) {
            return;
        }
        let fitting = self.context.profile.filter(|profile| {
            profile.admits_name(&session.tenant, Role::Agent, &session.agent)
                && profile.is_persistent() == self.record.persistent
                && profile.is_per_user() != session.sign_in_id.is_empty()
                && profile.is_attached() == self.record.attached
                && profile.settings.target == session.target
        });
        match fitting {
            Some(profile) if profile.revision == self.record.policy_revision => {}
            Some(profile) => {
                self.doubt_held_writes();
                self.record.policy_revision.clone_from(&profile.revision);
                let why = "The profile's policy changed, so the action did not run. Send it again under a new request id.";
                self.cancel_prepared(&Failure::new(Reason::Stale, why));
                self.end_grants(|_| true, BROKER, "The profile's policy changed.");
                self.effects.push(Effect::Sync);
            }
            None => {
                let why = "Its profile was removed, changed its storage or target, or no longer admits this agent.";
                self.close(BROKER, Some(Failure::new(Reason::Denied, why)));
            }
        }
    }

    fn follow_clock(&mut self) {
        let (context, limits) = (self.context, self.context.limits);
        // Asked before anything expires: the end of a wait is where the idle time starts.
        let waiting = self.session().controller() != Controller::Agent
            || !self
                .ids(|record| {
                    record.awaits_approval() || record.state() == InvocationState::Accepted
                })
                .is_empty();
        self.expire_invocations();
        self.expire_handoff();
        let why = if context.now >= system_time(self.session().expire_time) {
            format!(
                "It reached its lifetime of {}.",
                format_duration(limits.session)
            )
        } else if !waiting && context.now >= context.last_used + limits.idle {
            format!("It was idle for {}.", format_duration(limits.idle))
        } else {
            return;
        };
        self.close(BROKER, Some(Failure::new(Reason::Expired, why)));
    }

    fn end(&mut self, state: SessionState, event: &str) {
        self.settle_help(HelpState::SessionEnded, BROKER);
        let session = &mut self.record.session;
        session.set_state(state);
        session.end_time = Some(timestamp(self.context.now));
        session.handoff = None;
        let facts = details(&[(
            "why",
            session
                .end_cause
                .as_ref()
                .map_or("", |cause| &cause.message),
        )]);
        self.record.grants.clear();
        self.record.session.grants.clear();
        self.audit(event, BROKER, facts);
    }
}

fn never_ran(session: &Session) -> Failure {
    let why = session
        .end_cause
        .as_ref()
        .map_or("Its owner closed it.", |cause| &cause.message);
    Failure::new(
        Reason::SessionEnded,
        format!("The session ended, so the action did not run. {why} Open a new session."),
    )
}
