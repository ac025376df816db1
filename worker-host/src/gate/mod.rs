//! The request gate: holds, blocks or passes each state-changing request before it leaves the
//! browser.
//!
//! It runs under every profile, since a write that is known before it leaves can be kept from being
//! sent twice. It intercepts at the browser's own session, which sees every frame and worker from their first
//! request on. It fails closed: a request goes on only when told to, and the proxy ends before the
//! interception does.

mod habits;
mod request;
mod rules;
mod summary;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use countersign_proto::digest::DigestKey;
use countersign_proto::ids::ActionId;
use countersign_proto::origin::{Origin, without_query};
use countersign_proto::text::clip;
use countersign_proto::v1::session_event::Kind;
use countersign_proto::v1::{
    ActionVoided, Artifact, Binding, GateRules, Outcome, RequestHeld, RequestNoted, RequestSummary,
};
use countersign_proto::{Failure, Reason};
use parking_lot::Mutex;
pub(crate) use request::changes_state;
use request::{BoundFile, Paused, Request, Responded};
pub(crate) use rules::Cause;
use rules::{Rules, Verdict};
use serde_json::json;

use crate::cdp::{self, Event, Session};
use crate::driver::{Budget, Driver};
use crate::egress::Egress;
use crate::link::Reporter;
use crate::writes::{self, Described, End, Outgoing, Writes};

const HELD_LIMIT: usize = 32;
const WITHHELD_LIMIT: usize = 16;
const WARNING_LIMIT: usize = 5;

pub(crate) struct Gate {
    browser: Session,
    driver: Driver,
    egress: Arc<Egress>,
    writes: Arc<Writes>,
    reporter: Reporter,
    key: DigestKey,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    rules: Rules,
    files: Vec<BoundFile>,
    held: BTreeMap<ActionId, Held>,
    /// The newest requests that the broker has decided, each after its parent. It may do so before
    /// that has ended.
    decided: VecDeque<(String, ActionId)>,
    /// The driver's count of inputs when the last action began.
    inputs_before: u64,
    /// For the next outcome.
    withheld: Vec<RequestSummary>,
    /// For the next observation.
    warnings: Vec<String>,
}

/// A request that waits in the browser.
pub(crate) struct Held {
    outgoing: Outgoing,
    to: Option<Origin>,
    since: Instant,
    report: RequestHeld,
}

impl Held {
    pub(crate) fn binding(&self) -> Option<&Binding> {
        self.report.binding.as_ref()
    }

    fn name(&self) -> Option<String> {
        let RequestSummary { method, url, .. } = self.binding()?.request.as_ref()?;
        Some(format!("{method} {}", clip(url, 200)))
    }
}

/// Whether these rules stop any request.
pub(crate) fn is_needed(rules: &GateRules) -> bool {
    rules.hold || rules.dry_run || !rules.drop_requests.is_empty()
}

/// Pauses the requests that these rules concern, in the documents and workers that are made after
/// the first call. Images, scripts and the like are always GETs, and only a rule can drop those.
pub(crate) fn intercept(browser: &Session, rules: &GateRules) -> cdp::Reply<cdp::Ignored> {
    let patterns = if rules.drop_requests.is_empty() {
        let kinds = ["Document", "XHR", "Ping", "CSPViolationReport", "Other"];
        json!(kinds.map(|kind| json!({ "resourceType": kind })))
    } else {
        json!([{ "urlPattern": "*" }])
    };
    browser.send_raw("Fetch.enable", json!({ "patterns": patterns }))
}

impl Gate {
    pub(crate) fn start(
        browser: Session,
        driver: Driver,
        egress: Arc<Egress>,
        writes: Arc<Writes>,
        reporter: Reporter,
        key: DigestKey,
        rules: GateRules,
    ) -> Arc<Self> {
        let gate = Arc::new(Self {
            browser,
            driver,
            egress,
            writes,
            reporter,
            key,
            state: Mutex::default(),
        });
        gate.state.lock().rules.profile = rules;
        let listener = gate.clone();
        gate.browser
            .connection()
            .listen(move |event| listener.on_event(event));
        gate
    }

    pub(crate) fn set_rules(&self, profile: GateRules, human: bool) {
        let rules = &mut self.state.lock().rules;
        if rules.profile.drop_requests.is_empty() != profile.drop_requests.is_empty() {
            intercept(&self.browser, &profile);
        }
        (rules.profile, rules.human) = (profile, human);
    }

    pub(crate) fn begin(&self, cause: Cause, typed: &[String], files: &[Artifact]) {
        let mut state = self.state.lock();
        state.rules.begin(cause);
        state.inputs_before = self.driver.inputs_begun();
        typed.iter().for_each(|text| state.rules.note_typed(text));
        for Artifact {
            name, size, sha256, ..
        } in files.iter().cloned()
        {
            state
                .files
                .retain(|file| (&file.name, &file.sha256) != (&name, &sha256));
            state.files.push(BoundFile { name, size, sha256 });
        }
    }

    pub(crate) fn end(&self, stirred: bool) {
        self.state.lock().rules.end(stirred, Instant::now());
    }

    pub(crate) fn withdraw_approvals(&self) {
        self.state.lock().rules.withdraw_approvals();
    }

    /// Adds the held requests that the action caused, and what a dry run has withheld since the
    /// last outcome.
    pub(crate) fn complete(&self, action: &ActionId, outcome: &mut Outcome) {
        let mut state = self.state.lock();
        let waiting = state
            .held
            .iter()
            .map(|(id, held)| (&held.report.parent_action_id, id));
        // What was held before an input that covers its own requests has no say in that input's
        // success.
        let waiting_for =
            |parent: &String| parent == action.as_str() && !state.rules.covers(action);
        let all = state
            .decided
            .iter()
            .map(|(parent, id)| (parent, id))
            .chain(waiting);
        outcome.held_action_ids = all
            .filter(|(parent, _)| waiting_for(parent))
            .map(|(_, id)| id.to_string())
            .collect();
        outcome.withheld.append(&mut state.withheld);
    }

    pub(crate) fn take_warnings(&self) -> Vec<String> {
        let mut state = self.state.lock();
        let mut warnings = std::mem::take(&mut state.warnings);
        warnings.extend(
            state
                .held
                .iter()
                .take(WARNING_LIMIT)
                .filter_map(|(id, held)| {
                    Some(format!(
                        "{} has not been sent: it waits for approval as {id}.",
                        held.name()?
                    ))
                }),
        );
        warnings
    }

    /// Takes the request out of the gate's hands. The caller must release or abort it.
    pub(crate) fn take(&self, id: &ActionId) -> Option<Held> {
        let mut state = self.state.lock();
        let held = state.held.remove(id)?;
        if state.decided.len() == HELD_LIMIT {
            state.decided.pop_front();
        }
        state
            .decided
            .push_back((held.report.parent_action_id.clone(), id.clone()));
        Some(held)
    }

    /// Sends the request, and waits for the page to settle.
    pub(crate) async fn release(&self, held: Held, budget: &Budget) -> Result<(), cdp::Error> {
        let Held { outgoing, to, .. } = held;
        let id = outgoing.id.clone();
        let settled = self.driver.release(&outgoing.network_id, budget);

        let released = Outgoing {
            kind: writes::Kind::Released,
            ..outgoing
        };
        let sent = self.send(released, to.as_ref()).await;
        if let Err(cdp::Error::Refused { .. }) = sent {
            self.writes.end(&id, End::NotSent);
        }

        sent?;
        settled.await;
        Ok(())
    }

    pub(crate) fn abort(&self, held: &Held) {
        self.fail(&held.outgoing.id);
        self.driver.request_aborted(&held.outgoing.network_id);
    }

    /// Aborts every held request, and lets no earlier approval cover another.
    pub(crate) fn void_all(&self, cause: &Failure) {
        self.withdraw_approvals();
        self.void(|_| true, cause);
    }

    /// Aborts what has waited too long, and forgets what the page has withdrawn.
    pub(crate) fn expire(self: &Arc<Self>, limit: Duration) {
        let cause = Failure::new(
            Reason::Expired,
            "Nobody approved the request in time, so it was not sent.",
        );
        self.void(|held| held.since.elapsed() > limit, &cause);
        self.void_if_withdrawn(|_| true);
    }

    pub(crate) fn report_again(&self) {
        for held in self.state.lock().held.values() {
            self.reporter.send(Kind::RequestHeld(held.report.clone()));
        }
    }

    fn void(&self, chosen: impl Fn(&Held) -> bool, cause: &Failure) {
        for (id, held) in self
            .state
            .lock()
            .held
            .extract_if(.., |_, held| chosen(held))
        {
            self.abort(&held);
            self.reporter.send(Kind::Voided(ActionVoided {
                action_id: id.to_string(),
                cause: Some(cause.clone()),
            }));
        }
    }

    fn void_if_withdrawn(self: &Arc<Self>, chosen: impl Fn(&Held) -> bool) {
        for held in self.state.lock().held.values().filter(|held| chosen(held)) {
            let (gate, interception) = (self.clone(), held.outgoing.id.clone());
            let gone = writes::is_gone(&self.browser, &interception);
            tokio::spawn(async move {
                if gone.await {
                    gate.forget_withdrawn(&interception);
                }
            });
        }
    }

    fn forget_withdrawn(&self, interception: &str) {
        let mut state = self.state.lock();
        let name = state
            .held
            .values()
            .find(|held| held.outgoing.id == interception)
            .and_then(Held::name);
        if let Some(name) = name.filter(|_| state.warnings.len() < WARNING_LIMIT) {
            state.warnings.push(format!(
                "{name} was not sent: the page withdrew it before it was approved."
            ));
        }
        drop(state);
        self.void(|held| held.outgoing.id == interception, &withdrawn());
    }

    fn on_event(self: &Arc<Self>, event: &Event<'_>) {
        #[derive(serde::Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Failed {
            request_id: String,
        }
        if event.method == "Fetch.requestPaused" && event.session.id() == self.browser.id() {
            self.on_paused(event);
        } else if event.method == "Network.loadingFailed"
            && let Some(Failed { request_id }) = event.parse()
        {
            self.void_if_withdrawn(|held| held.outgoing.network_id == request_id);
            self.writes.sweep(Some(&request_id));
        }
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

        self.writes.end(&response.request_id, end);
        self.proceed(&response.request_id);
        Some(())
    }

    fn decide(&self, paused: &Paused) {
        let mut state = self.state.lock();
        let Some(request) = Request::read(&paused.request, &state.files) else {
            return self.fail(&paused.request_id);
        };
        let redact = |text: &str| self.driver.redact(text);
        state.rules.before_input = self.driver.inputs_begun() == state.inputs_before;
        let verdict = state
            .rules
            .judge(&request, &|text| redact(text) != text, Instant::now());
        if verdict == Verdict::Ignore {
            return self.send_read(paused, &request);
        }

        let outgoing = self.describe(paused, &request);
        let to = Origin::of(&request.url);
        let note = |verdict: &str| {
            Kind::RequestNoted(RequestNoted {
                method: outgoing.method.clone(),
                url: outgoing.url.clone(),
                verdict: verdict.into(),
            })
        };
        if let Some(cause) = self.obstacle(&state, &verdict, &outgoing, to.as_ref()) {
            self.reporter.note(note("refused"));
            return self.refuse(&mut state, &outgoing, cause);
        }

        match verdict {
            Verdict::Hold { parent } => self.hold(&mut state, outgoing, &request, parent),
            Verdict::Cover => {
                // A person's approval let it go, so no flood of other notes may displace this one.
                self.reporter.send(note("covered"));
                self.send(outgoing, to.as_ref());
            }
            Verdict::Pass => {
                if is_needed(&state.rules.profile) {
                    self.reporter.note(note("passed"));
                }
                self.send(outgoing, to.as_ref());
            }
            Verdict::Withhold => {
                if state.withheld.len() < WITHHELD_LIMIT {
                    state.withheld.push(summary::summarise(&request, &redact));
                }
                self.reporter.note(note("withheld"));
                self.fail(&outgoing.id);
            }
            Verdict::Drop | Verdict::Refuse | Verdict::Ignore => {
                self.reporter.note(note("dropped"));
                self.fail(&outgoing.id);
            }
        }
    }

    /// Why a write can be neither sent nor put to a person.
    fn obstacle(
        &self,
        state: &State,
        verdict: &Verdict,
        write: &Outgoing,
        to: Option<&Origin>,
    ) -> Option<Failure> {
        let (reason, why) = match verdict {
            Verdict::Refuse => (
                Reason::DriverRejected,
                "its body cannot be read, so nobody could approve it",
            ),
            Verdict::Hold { .. } if to.is_some_and(|to| self.egress.admit(to).is_err()) => {
                (Reason::Denied, "the network policy does not allow it")
            }
            Verdict::Hold { .. } if state.held.len() >= HELD_LIMIT => {
                (Reason::Busy, "too many requests already wait for approval")
            }
            Verdict::Pass | Verdict::Cover if !self.writes.has_room() => {
                (Reason::Busy, "too many requests already wait for an answer")
            }
            _ => return None,
        };
        let message = format!("{} was not sent: {why}.", write.name());
        Some(Failure::new(reason, message))
    }

    fn refuse(&self, state: &mut State, write: &Outgoing, cause: Failure) {
        if state.warnings.len() < WARNING_LIMIT {
            state.warnings.push(cause.message.clone());
        }
        // A tracker that the policy shuts out does not fail the action.
        if write.same_site || cause.reason() != Reason::Denied {
            self.writes.refused(write, cause);
        }
        self.fail(&write.id);
    }

    /// A site may act on the GET that an approved click makes, so that is not sent twice either.
    fn send_read(&self, paused: &Paused, request: &Request) {
        let approved = self.writes.follows_approval(&paused.frame_id);
        let may_act = matches!(&*paused.resource_type, "Document" | "XHR" | "Fetch");
        if approved && may_act && self.writes.has_room() {
            let read = Outgoing {
                kind: writes::Kind::Read,
                ..self.describe(paused, request)
            };
            self.send(read, Origin::of(&request.url).as_ref());
        } else {
            self.proceed(&paused.request_id);
        }
    }

    fn describe(&self, paused: &Paused, request: &Request) -> Outgoing {
        self.writes.describe(&Described {
            id: &paused.request_id,
            network_id: paused.network_id.as_ref().unwrap_or(&paused.request_id),
            frame_id: &paused.frame_id,
            resource_type: &paused.resource_type,
            method: &request.method(),
            url: &request.url,
        })
    }

    /// Lets the request go, and has the browser pause it again at the response.
    fn send(&self, request: Outgoing, to: Option<&Origin>) -> cdp::Reply<cdp::Ignored> {
        let order = json!({ "requestId": request.id, "interceptResponse": true });
        self.writes.sending(request, to);
        self.browser.send_raw("Fetch.continueRequest", order)
    }

    fn hold(
        &self,
        state: &mut State,
        outgoing: Outgoing,
        request: &Request,
        parent: Option<ActionId>,
    ) {
        let tab = self.driver.page_of(&outgoing.frame_id).unwrap_or_default();
        // A worker has no tab, and then the request's own origin is all there is to show.
        let origin = tab
            .url
            .parse()
            .ok()
            .as_ref()
            .and_then(Origin::of)
            .or_else(|| Origin::of(&request.url));
        let binding = Binding {
            request: Some(summary::summarise(request, &|text| {
                self.driver.redact(text)
            })),
            action_digest: self.key.digest(&[
                request.method().as_bytes(),
                request.url.as_str().as_bytes(),
                &request.body,
            ]),
            tab_id: tab.tab_id,
            origin: origin.map(|origin| origin.to_string()).unwrap_or_default(),
            url: without_query(&tab.url),
            title: tab.title,
            evidence: parent
                .as_ref()
                .and_then(|parent| state.rules.evidence_of(parent)),
            driver_revision: crate::driver::REVISION.into(),
            ..Binding::default()
        };
        let id = ActionId::generate();
        let parent_action_id = parent.map(|parent| parent.to_string()).unwrap_or_default();
        let report = RequestHeld {
            action_id: id.to_string(),
            parent_action_id,
            binding: Some(binding),
        };
        self.reporter.send(Kind::RequestHeld(report.clone()));
        self.driver
            .request_held(&outgoing.network_id, request.url.as_str());
        state.held.insert(
            id,
            Held {
                outgoing,
                to: Origin::of(&request.url),
                since: Instant::now(),
                report,
            },
        );
    }

    fn proceed(&self, interception: &str) -> cdp::Reply<cdp::Ignored> {
        self.browser.send_raw(
            "Fetch.continueRequest",
            json!({ "requestId": interception }),
        )
    }

    /// "Aborted" is the one reason that leaves a form's page standing, without an error page in its
    /// place.
    fn fail(&self, interception: &str) {
        drop(self.browser.send_raw(
            "Fetch.failRequest",
            json!({ "requestId": interception, "errorReason": "Aborted" }),
        ));
    }
}

pub(crate) fn withdrawn() -> Failure {
    Failure::new(
        Reason::Stale,
        "The page withdrew the request, so it was not sent. Observe, and do the action again.",
    )
}
