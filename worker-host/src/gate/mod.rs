//! The request gate: holds, blocks or passes each write before it leaves the browser.
//!
//! It runs under every profile, since a write that is known before it leaves can be kept from being
//! sent twice. It intercepts at the browser's own session, which sees every frame and worker from
//! their first request on. It fails closed: a request goes on only when told to, and the proxy ends
//! before the interception does.
//!
//! ```text
//! request, message ─▶ judge (classify, policy) ─▶ verdict ─▶ batch ─▶ card ─▶ pending
//! ```

mod authentication;
mod batch;
mod body;
mod card;
mod circumstances;
mod classify;
mod earlier;
mod fingerprint;
mod holding;
mod judge;
mod message;
mod request;
mod summary;
mod verdict;

use std::collections::HashMap;
use std::sync::Arc;

use countersign_proto::digest::DigestKey;
use countersign_proto::ids::ActionId;
use countersign_proto::origin::OriginPattern;
use countersign_proto::policy::Policy;
use countersign_proto::v1::{Artifact, Outcome, RequestSummary};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::value::RawValue;

use self::batch::Batch;
use self::card::Accounts;
pub(crate) use self::circumstances::is_for_searching;
pub(crate) use self::earlier::EarlierWrites;
use self::holding::Asked;
use self::judge::Judge;
use self::request::{Paused, Request, Responded};
use self::verdict::{Arrival, Noted};
use crate::cdp::{self, Event, Session, SessionId, command};
use crate::driver::{Driver, SocketMessage};
use crate::egress::Egress;
use crate::outbox::Reporter;
use crate::pending::{Pending, Subject};
use crate::secrets::PermittedSecrets;
use crate::writes::{self, End, Handle, Writes};

const WARNING_LIMIT: usize = 5;
/// The kinds of request that can have a body.
const SENDING_KINDS: [&str; 5] = ["Document", "XHR", "Ping", "CSPViolationReport", "Other"];
/// Any other is paused only if its query may have an anti-forgery token or a method override.
const TOKEN_PATTERNS: [&str; 13] = [
    r"*\?*srf*",
    r"*\?*SRF*",
    r"*\?*tok*",
    r"*\?*Tok*",
    r"*\?*TOK*",
    r"*\?*once*",
    r"*\?*orgery*",
    r"*\?*key=*",
    r"*\?*Key=*",
    r"*\?*rumb=*",
    r"*\?*security=*",
    r"*\?*_method=*",
    r"*\?*%*=*",
];

pub(crate) struct Gate {
    parts: Parts,
    state: Mutex<State>,
    /// Held while a card is made, so that whoever takes it next finds that card among the pending.
    sealing: tokio::sync::Mutex<()>,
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
    /// The browser is a person's own, whose requests come by way of [`Gate::on_admitted`].
    pub attached: bool,
    pub profile: String,
    pub earlier: Arc<EarlierWrites>,
    pub secrets: Arc<PermittedSecrets>,
    /// The origins that had a secret for HTTP authentication when the session began.
    pub with_login: Vec<OriginPattern>,
}

#[derive(Default)]
struct State {
    judge: Judge,
    batch: Batch,
    /// What is kept of each card until it has been decided and has run.
    asked: HashMap<ActionId, Asked>,
    accounts: Accounts,
    noted: Noted,
    given: authentication::Given,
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

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Received {
    request_id: String,
    response: Response,
}

#[derive(Deserialize)]
struct Response {
    status: u32,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Detached {
    session_id: SessionId,
}

impl Gate {
    /// Listens, so that no request is paused unheard. Call [`Gate::intercept`] next.
    pub(crate) fn start(parts: Parts, policy: Policy) -> Arc<Self> {
        let gate = Arc::new(Self {
            parts,
            state: Mutex::default(),
            sealing: Default::default(),
        });
        gate.parts.writes.set_gated(policy.classifies);
        gate.state.lock().judge.policy = policy;

        let listener = gate.clone();
        let connection = gate.parts.browser.connection();
        connection.listen(move |event| {
            listener.on_event(event);
        });
        gate
    }

    /// Pauses the requests that the policy concerns, in the documents and workers that are made
    /// after the first call. Images, scripts and the like are GETs, which mostly need no look.
    pub(crate) fn intercept(&self) -> cdp::Reply<cdp::Ignored> {
        let (drops, classifies) = reach(&self.state.lock().judge.policy);
        let patterns = if drops {
            vec![command::RequestPattern::UrlPattern("*")]
        } else {
            let kinds = SENDING_KINDS.map(command::RequestPattern::ResourceType);
            let tokens = TOKEN_PATTERNS.map(command::RequestPattern::UrlPattern);
            let tokens = tokens.into_iter().filter(|_| classifies);
            // Only a request that was paused can have its challenge answered.
            let locked = (self.parts.with_login.iter())
                .map(|origin| command::RequestPattern::OwnUrlPattern(format!("{origin}/*")));
            kinds.into_iter().chain(tokens).chain(locked).collect()
        };
        (self.parts.browser).send(command::EnableFetch {
            patterns: Some(patterns),
            for_gate: None,
            handle_auth_requests: Some(true),
        })
    }

    pub(crate) fn set_policy(&self, policy: Policy, person_drives: bool) {
        let wanted = reach(&policy);
        self.parts.writes.set_gated(policy.classifies);
        // There a person can send no input, so no write is theirs.
        let person_drives = person_drives && !self.parts.driver.is_scripted();
        let before = {
            let judge = &mut self.state.lock().judge;
            judge.person_drives = person_drives;
            std::mem::replace(&mut judge.policy, policy)
        };

        if reach(&before) != wanted && !self.parts.attached {
            self.intercept();
        }
    }

    pub(crate) fn classifies(&self) -> bool {
        self.state.lock().judge.policy.classifies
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
    pub(crate) async fn complete(&self, id: &ActionId, outcome: &mut Outcome) {
        self.seal().await;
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
            let name = subject.as_write()?.name();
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
        let held = self.parts.pending.select(|_, subject| {
            let requests = subject.as_write()?.requests.iter();
            Some(Vec::from_iter(
                requests.map(|it| (it.request.clone(), it.handle.clone())),
            ))
        });
        let gathered = self.state.lock().batch.requests();
        let sent = self.parts.writes.unanswered().into_iter();
        let sent = sent
            .filter(|request| !request.is_message() && !self.parts.attached)
            .map(|request| {
                let handle = self.handle(&request.id);
                (request, handle)
            });

        let all = held.into_iter().flatten().chain(gathered).chain(sent);
        for (request, handle) in all {
            if network_id.is_none_or(|id| id == request.network_id) {
                let (gate, gone) = (self.clone(), handle.is_gone());
                tokio::spawn(async move {
                    if gone.await {
                        gate.forget(&request.id);
                    }
                });
            }
        }
    }

    fn forget(&self, request_id: &str) {
        let Parts {
            pending, writes, ..
        } = &self.parts;
        if !request_id.starts_with(writes::MESSAGE_PREFIX) {
            writes.end(request_id, End::Aborted);
        }

        let name_if_it = |subject: &Subject| {
            let write = subject.as_write()?;
            let mut requests = write.requests.iter();
            requests
                .any(|it| it.request.id == request_id)
                .then(|| write.name())
        };
        let mut state = self.state.lock();
        let gathered = state.batch.withdraw(request_id);
        for name in pending
            .select(|_, it| name_if_it(it))
            .into_iter()
            .chain(gathered)
        {
            state.warn(format!(
                "{name} was not sent: the page withdrew it before it was approved."
            ));
        }
        drop(state);

        pending.void(|subject, _| name_if_it(subject).map(|_| writes::withdrawn()));
        self.pace();
    }

    fn on_event(self: &Arc<Self>, event: &Event<'_>) -> Option<()> {
        match event.method {
            "Fetch.requestPaused" if event.session.id() == self.parts.browser.id() => {
                self.on_paused(event)?;
            }
            "Fetch.authRequired" if event.session.id() == self.parts.browser.id() => {
                self.on_challenge(event.parse()?);
            }
            "Runtime.bindingCalled" => self.on_message(event)?,
            "Network.responseReceived" if self.parts.attached => {
                let Received {
                    request_id,
                    response,
                } = event.parse()?;
                (response.status < 400).then(|| self.answered(&request_id));
            }
            "Target.detachedFromTarget" if self.parts.attached => {
                self.lose_hold(&event.parse::<Detached>()?.session_id);
            }
            "Network.loadingFailed" => self.sweep(Some(&event.parse::<Failed>()?.request_id)),
            _ => {}
        }
        Some(())
    }

    /// A request in a person's own browser that the network policy allows.
    pub(crate) fn on_admitted(self: &Arc<Self>, session: &Session, paused: &RawValue) {
        let Ok(mut paused) = serde_json::from_str::<Paused>(paused.get()) else {
            return;
        };
        let handle = Handle::Request {
            session: session.clone(),
            id: paused.request_id.clone(),
        };
        if !self.classifies() {
            return handle.pass();
        }

        // There its answer is known only from the page's events, which use this id.
        paused.request_id = paused.network_id.clone().unwrap_or(paused.request_id);
        self.on_request(paused, handle);
    }

    /// The extension aborts what waits as it leaves a tab, unless the browser throws it out first.
    fn lose_hold(&self, session: &SessionId) {
        let why = "The tab went back to the person while the write waited. The browser may have \
                   sent it, so check the site before you repeat it.";
        self.parts.pending.lose(why, |held| {
            matches!(&held.handle, Handle::Request { session: own, .. } if own.id() == session)
        });
    }

    fn on_paused(self: &Arc<Self>, event: &Event<'_>) -> Option<()> {
        let response: Responded = event.parse()?;
        let handle = self.handle(&response.request_id);
        let error = response.response_error_reason.as_deref();
        let end = match (response.response_status_code, error) {
            (None, None) => return event.parse().map(|paused| self.on_request(paused, handle)),
            (Some(status), _) => match response.location() {
                Some(location) => End::Redirected(status, self.parts.writes.shown(&location)),
                None => End::Answered(status),
            },
            (None, Some("Aborted")) => End::Aborted,
            (None, Some(_)) => End::Failed,
        };

        if response
            .response_status_code
            .is_some_and(|status| status < 400)
        {
            self.answered(&response.request_id);
        }
        self.parts.writes.end(&response.request_id, end);
        handle.pass();
        Some(())
    }

    fn on_request(self: &Arc<Self>, mut paused: Paused, handle: Handle) {
        let may_be_upload = paused.request.is_opaque() && !self.state.lock().files.is_empty();
        if !may_be_upload {
            return self.read_and_decide(paused, handle);
        }

        let gate = self.clone();
        tokio::spawn(async move {
            let network_id = paused.network_id.as_deref().unwrap_or_default();
            paused.request.by_xhr = gate.parts.driver.is_xhr(network_id).await;
            gate.read_and_decide(paused, handle);
        });
    }

    fn read_and_decide(self: &Arc<Self>, paused: Paused, handle: Handle) {
        let mut state = self.state.lock();
        let Some(mut request) = Request::read(&paused.request, &state.files) else {
            return handle.abort();
        };
        request.opens_page = paused.resource_type == "Document"
            && !self.parts.driver.is_child_frame(&paused.frame_id);
        let policy = &state.judge.policy;
        if policy.classifies || !(policy.write_rules.is_empty() && policy.escalations.is_empty()) {
            request.obey_method_field();
        }

        let arrival = Arrival {
            network_id: (paused.network_id).unwrap_or_else(|| paused.request_id.clone()),
            id: paused.request_id,
            frame_id: paused.frame_id,
            resource_type: paused.resource_type,
            handle,
            request,
        };
        self.decide(&mut state, arrival);
    }

    fn on_message(self: &Arc<Self>, event: &Event<'_>) -> Option<()> {
        let message = SocketMessage::read(event)?;
        let id = format!("{}{}", writes::MESSAGE_PREFIX, message.handle.id());
        let handle = Handle::Message(message.handle);
        // The script stays in a page after its profile has changed to another `approval`.
        if !self.classifies() {
            handle.pass();
            return None;
        }
        let Some(request) = Request::message(&message.url, message.content) else {
            handle.abort();
            return None;
        };

        let arrival = Arrival {
            network_id: id.clone(),
            id,
            frame_id: (self.parts.driver.main_frame_of(&event.session)).unwrap_or_default(),
            resource_type: "WebSocket".into(),
            handle,
            request,
        };
        self.decide(&mut self.state.lock(), arrival);
        Some(())
    }

    fn handle(&self, request_id: &str) -> Handle {
        Handle::Request {
            session: self.parts.browser.clone(),
            id: request_id.to_owned(),
        }
    }
}

/// What decides which requests are paused.
fn reach(policy: &Policy) -> (bool, bool) {
    (policy.drops_requests(), policy.classifies)
}

impl State {
    fn warn(&mut self, warning: String) {
        if self.warnings.len() < WARNING_LIMIT && !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }
}
