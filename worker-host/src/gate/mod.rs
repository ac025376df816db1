//! The request gate: holds, blocks or passes each write before it leaves the browser.
//!
//! It runs under every profile, since a write that is known before it leaves can be kept from being
//! sent twice. It intercepts at the browser's own session, which sees every frame and worker from
//! their first request on. It fails closed: a request goes on only when told to, and the proxy ends
//! before the interception does.

mod body;
mod fingerprint;
mod judge;
mod request;
mod summary;

use std::sync::Arc;

use countersign_proto::digest::DigestKey;
use countersign_proto::ids::ActionId;
use countersign_proto::origin::{Origin, without_query};
use countersign_proto::policy::{Decision, Ground, Policy};
use countersign_proto::v1::session_event::Kind;
use countersign_proto::v1::{Artifact, Binding, Evidence, Outcome, RequestNoted, RequestSummary};
use countersign_proto::{Failure, Reason};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::time::Instant;

use self::judge::Judge;
use self::request::{Paused, Request, Responded};
use crate::cdp::{self, Event, Session, command};
use crate::driver::Driver;
use crate::egress::Egress;
use crate::outbox::Reporter;
use crate::pending::{Pending, Subject};
use crate::writes::{self, Described, End, HeldWrite, Outgoing, Writes};

const WITHHELD_LIMIT: usize = 16;
const WARNING_LIMIT: usize = 5;

pub(crate) struct Gate {
    parts: Parts,
    state: Mutex<State>,
}

/// The parts of its session that the gate works with.
pub(crate) struct Parts {
    pub browser: Session,
    pub driver: Driver,
    pub egress: Arc<Egress>,
    pub writes: Arc<Writes>,
    pub pending: Arc<Pending>,
    pub reporter: Reporter,
    pub key: DigestKey,
}

#[derive(Default)]
struct State {
    judge: Judge,
    /// The files that uploads have given to the page.
    files: Vec<Artifact>,
    /// For the next outcome.
    withheld: Vec<RequestSummary>,
    /// For the next observation.
    warnings: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Failed {
    request_id: String,
}

impl Gate {
    /// Listens, so that no request is paused unheard. Call [`Gate::intercept`] next.
    pub(crate) fn start(parts: Parts, policy: Policy) -> Arc<Self> {
        let gate = Arc::new(Self {
            parts,
            state: Mutex::default(),
        });
        gate.state.lock().judge.policy = policy;

        let listener = gate.clone();
        let connection = gate.parts.browser.connection();
        connection.listen(move |event| {
            listener.on_event(event);
        });
        gate
    }

    /// Pauses the requests that the policy concerns, in the documents and workers that are made
    /// after the first call. Images, scripts and the like are GETs, which only a rule can stop.
    pub(crate) fn intercept(&self) -> cdp::Reply<cdp::Ignored> {
        let patterns = if self.state.lock().judge.policy.drops_requests() {
            vec![command::RequestPattern::UrlPattern("*")]
        } else {
            let kinds = ["Document", "XHR", "Ping", "CSPViolationReport", "Other"];
            kinds.map(command::RequestPattern::ResourceType).into()
        };
        (self.parts.browser).send(command::EnableFetch {
            patterns: Some(patterns),
        })
    }

    pub(crate) fn set_policy(&self, policy: Policy, person_drives: bool) {
        let drops = policy.drops_requests();
        let before = {
            let judge = &mut self.state.lock().judge;
            judge.person_drives = person_drives;
            std::mem::replace(&mut judge.policy, policy)
        };

        if before.drops_requests() != drops {
            self.intercept();
        }
    }

    pub(crate) fn bind_files(&self, files: &[Artifact]) {
        let bound = &mut self.state.lock().files;
        for file in files {
            bound.retain(|it| (&it.name, &it.sha256) != (&file.name, &file.sha256));
            bound.push(file.clone());
        }
    }

    /// Adds the held writes that the action caused, and what a dry run has withheld since the last
    /// outcome.
    pub(crate) fn complete(&self, id: &ActionId, outcome: &mut Outcome) {
        let mut state = self.state.lock();
        outcome.withheld.append(&mut state.withheld);

        // What was held before an input that covers its own writes has no say in its success.
        let approved =
            (self.parts.driver.activity().lock().action(id)).is_some_and(|it| it.approved);
        if !(approved && state.judge.policy.approvals_cover_writes) {
            outcome.held_action_ids = self.parts.pending.held_for(id);
        }
    }

    pub(crate) fn take_warnings(&self) -> Vec<String> {
        let waiting = self.parts.pending.select(|id, subject| {
            let name = subject.as_write()?.request.name();
            Some(format!(
                "{name} has not been sent: it waits for approval as {id}."
            ))
        });

        let mut warnings = std::mem::take(&mut self.state.lock().warnings);
        warnings.extend(waiting.into_iter().take(WARNING_LIMIT));
        warnings
    }

    /// Ends the writes, held or sent, that the page has given up. With a network id, only that one
    /// is looked for.
    pub(crate) fn sweep(self: &Arc<Self>, network_id: Option<&str>) {
        let Parts {
            pending, writes, ..
        } = &self.parts;
        let mut requests = pending.select(|_, subject| Some(subject.as_write()?.request.clone()));
        requests.extend(writes.unanswered());
        requests.retain(|request| network_id.is_none_or(|id| id == request.network_id));

        for request in requests {
            let (gate, gone) = (self.clone(), writes.is_gone(&request.id));
            tokio::spawn(async move {
                if gone.await {
                    gate.forget(&request);
                }
            });
        }
    }

    fn forget(&self, request: &Outgoing) {
        let Parts {
            pending, writes, ..
        } = &self.parts;
        writes.end(&request.id, End::Aborted);

        let is_it = |subject: &Subject| {
            let write = subject.as_write();
            write.is_some_and(|write| write.request.id == request.id)
        };
        if !pending.select(|_, it| is_it(it).then_some(())).is_empty() {
            let name = request.name();
            let warning =
                format!("{name} was not sent: the page withdrew it before it was approved.");
            self.state.lock().warn(warning);
            pending.void(|subject, _| is_it(subject).then(writes::withdrawn));
        }
    }

    fn on_event(self: &Arc<Self>, event: &Event<'_>) -> Option<()> {
        match event.method {
            "Fetch.requestPaused" if event.session.id() == self.parts.browser.id() => {
                self.on_paused(event)?;
            }
            "Network.loadingFailed" => self.sweep(Some(&event.parse::<Failed>()?.request_id)),
            _ => {}
        }
        Some(())
    }

    fn on_paused(&self, event: &Event<'_>) -> Option<()> {
        let response: Responded = event.parse()?;
        let error = response.response_error_reason.as_deref();
        let end = match (response.response_status_code, error) {
            (None, None) => return event.parse().map(|paused| self.decide(&paused)),
            (Some(status), _) => End::Answered(status),
            (None, Some("Aborted")) => End::Aborted,
            (None, Some(_)) => End::Failed,
        };

        self.parts.writes.end(&response.request_id, end);
        self.parts.writes.pass(&response.request_id);
        Some(())
    }

    fn decide(&self, paused: &Paused) {
        let Parts {
            driver,
            writes,
            reporter,
            ..
        } = &self.parts;
        let mut state = self.state.lock();
        let Some(request) = Request::read(&paused.request, &state.files) else {
            return writes.abort(&paused.request_id);
        };

        let redact = driver.redactor();
        let is_secret = |text: &str| redact(text) != text;
        let (decision, parent) = (state.judge).judge(
            &request,
            &mut driver.activity().lock(),
            &is_secret,
            Instant::now(),
        );
        if let Decision::Allow(Ground::Read | Ground::Rule(_)) = decision {
            return self.send_read(paused, &request);
        }

        let write = self.describe(paused, &request);
        tracing::debug!(request = write.name(), ?decision, "judged");
        let note = |verdict: &str| {
            Kind::RequestNoted(RequestNoted {
                method: write.method.clone(),
                url: write.url.clone(),
                verdict: verdict.into(),
                reason: String::new(),
            })
        };
        if let Some(cause) = self.obstacle(decision, &request, &write) {
            reporter.note(note("refused"));
            state.warn(cause.message.clone());
            return writes.refuse(&write, cause);
        }

        match decision {
            Decision::Ask(_) => self.hold(write, &request, parent),
            Decision::Allow(ground) => {
                if ground == Ground::Approval {
                    // A person's approval let it go, so no flood of other notes may displace this.
                    reporter.send(note("covered"));
                } else if state.judge.policy.stops_requests() {
                    reporter.note(note("passed"));
                }
                writes.send(write);
            }
            Decision::DryRun => {
                if state.withheld.len() < WITHHELD_LIMIT {
                    state.withheld.push(summary::summarise(&request, &redact));
                }
                reporter.note(note("withheld"));
                writes.abort(&write.id);
            }
            Decision::Deny(_) => {
                reporter.note(note("dropped"));
                writes.abort(&write.id);
            }
        }
    }

    /// Why a write can be neither sent nor put to a person.
    fn obstacle(&self, decision: Decision, request: &Request, write: &Outgoing) -> Option<Failure> {
        let is_shut_out = |origin| self.parts.egress.admit(origin).is_err();
        let (reason, why) = match decision {
            Decision::Ask(_) if request.unreadable => (
                Reason::DriverRejected,
                "its body cannot be read, so nobody could approve it",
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
            _ => return None,
        };

        let message = format!("{} was not sent: {why}.", write.name());
        Some(Failure::new(reason, message))
    }

    /// A site may act on the GET that an approved click makes, so that is not sent twice either.
    fn send_read(&self, paused: &Paused, request: &Request) {
        let Parts { driver, writes, .. } = &self.parts;
        let approved = (driver.activity().lock().running())
            .is_some_and(|action| action.approved && !action.has_reloaded(&paused.frame_id));
        let may_act = matches!(&*paused.resource_type, "Document" | "XHR" | "Fetch");

        if approved && may_act && writes.has_room() {
            writes.send(Outgoing {
                kind: writes::Kind::Read,
                ..self.describe(paused, request)
            });
        } else {
            writes.pass(&paused.request_id);
        }
    }

    fn describe(&self, paused: &Paused, request: &Request) -> Outgoing {
        self.parts.writes.describe(&Described {
            id: &paused.request_id,
            network_id: paused.network_id.as_ref().unwrap_or(&paused.request_id),
            frame_id: &paused.frame_id,
            resource_type: &paused.resource_type,
            method: &request.method(),
            url: &request.url,
        })
    }

    fn hold(&self, write: Outgoing, request: &Request, parent: Option<ActionId>) {
        let Parts { driver, key, .. } = &self.parts;
        let tab = driver.page_of(&write.frame_id).unwrap_or_default();
        // A worker has no tab, and then the request's own origin is all there is to show.
        let page_origin = tab.url.parse().ok().as_ref().and_then(Origin::of);
        let origin = page_origin.or_else(|| write.to.clone());

        // The request's own fields are what is sent, so the page's are left out.
        let evidence = parent.as_ref().and_then(|parent| {
            let evidence = driver.activity().lock().action(parent)?.evidence.clone()?;
            Some(Evidence {
                fields: Vec::new(),
                ..evidence
            })
        });
        let (method, url) = (request.method(), request.url.as_str());
        let binding = Binding {
            request: Some(summary::summarise(request, &driver.redactor())),
            action_digest: key.digest(&[method.as_bytes(), url.as_bytes(), &request.body]),
            tab_id: tab.tab_id,
            origin: origin.map(|origin| origin.to_string()).unwrap_or_default(),
            url: without_query(&tab.url),
            title: tab.title,
            evidence,
            driver_revision: crate::driver::REVISION.into(),
            ..Binding::default()
        };

        let held = HeldWrite::new(self.parts.writes.clone(), write, url, parent, binding);
        (self.parts.pending).add(ActionId::generate(), Subject::Write(held.into()));
    }
}

impl State {
    fn warn(&mut self, warning: String) {
        if self.warnings.len() < WARNING_LIMIT {
            self.warnings.push(warning);
        }
    }
}
