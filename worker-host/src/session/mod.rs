//! The host's sessions, and the way of each call to the one that it names.
//!
//! Agent work waits in its session's queue. Everything else is done at once or in a task of its
//! own, so that it answers while an action hangs.

mod attached;
mod control;
mod emulation;
mod execute;
mod life;
mod page;
mod person;
mod pictures;
mod watch;
mod work;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use control::Control;
use countersign_proto::ids::SessionId;
use countersign_proto::pool::{BROWSER_SETTINGS_FEATURE, SIGN_INS_FEATURE, WRITE_FEATURE};
use countersign_proto::time::{from_wire, system_time};
use countersign_proto::v1::call::Kind;
use countersign_proto::v1::{Call, Hello, HostInfo, HostedSession, HumanInput, OpenCall, reply};
use countersign_proto::{Failure, PROTOCOL_REVISION, Reason};
use page::Page;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, Span};
use work::{Job, Work};

use crate::browsers::Browsers;
use crate::config::Config;
use crate::gate::EarlierWrites;
use crate::journal::Journal;
use crate::outbox::{Answer, Outbox, Reporter, Responder};
use crate::pending::Pending;
use crate::profiles::Profiles;
use crate::remote_vault::RemoteVault;
use crate::secrets::{PermittedSecrets, Secrets};
use crate::setup::Environment;
use crate::transfer::Transfer;

const WORK_QUEUE: usize = 64;
const INPUT_QUEUE: usize = 256;

/// What all sessions share. None of it is locked across a browser call.
pub(crate) struct Services {
    pub config: Config,
    pub environment: Environment,
    pub browsers: Browsers,
    pub attached: Option<crate::attached::Attached>,
    pub journal: Journal,
    pub secrets: Secrets,
    pub profiles: Profiles,
    pub remote_vault: RemoteVault,
    pub outbox: Arc<Outbox>,
    pub transfer: Transfer,
    pub earlier_writes: Arc<EarlierWrites>,
}

pub(crate) struct Sessions {
    services: Arc<Services>,
    all: Mutex<HashMap<SessionId, Arc<Session>>>,
}

struct Session {
    id: SessionId,
    proof: String,
    /// The person for whom its agent acts.
    actor: String,
    services: Arc<Services>,
    secrets: Arc<PermittedSecrets>,
    reporter: Reporter,
    control: Mutex<Control>,
    pending: Arc<Pending>,
    /// Set once the browser is ready.
    page: OnceLock<Page>,
    work: mpsc::Sender<Job<Work>>,
    input: mpsc::Sender<Job<Vec<HumanInput>>>,
    /// Why it ends. The first cause stands.
    cause: OnceLock<Failure>,
    ending: CancellationToken,
    /// The browser has exited and every queued call is answered.
    ended: CancellationToken,
}

/// What every call carries.
#[derive(Clone, Debug)]
struct Terms {
    generation: u64,
    deadline: Instant,
    span: Span,
}

impl Sessions {
    pub(crate) fn new(services: Arc<Services>) -> Arc<Self> {
        Arc::new(Self {
            services,
            all: Mutex::default(),
        })
    }

    pub(crate) fn services(&self) -> &Services {
        &self.services
    }

    pub(crate) fn hello(&self) -> Hello {
        let Services {
            config,
            browsers,
            journal,
            secrets,
            ..
        } = &*self.services;
        let info = HostInfo {
            version: env!("CARGO_PKG_VERSION").into(),
            target: config.target.clone(),
            capacity: config.capacity.get(),
            browser: browsers.installation.version.clone(),
            isolation: browsers.installation.isolation().into(),
            resource_limits: browsers.installation.has_resource_limits(),
            chromium_sandbox: browsers.installation.chromium_sandbox,
            secrets: secrets.names().unwrap_or_default(),
            labels: config.labels.0.clone(),
            features: [WRITE_FEATURE, SIGN_INS_FEATURE, BROWSER_SETTINGS_FEATURE]
                .map(Into::into)
                .into(),
            actions: countersign_proto::pool::ACTIONS
                .iter()
                .map(ToString::to_string)
                .collect(),
        };
        let all = self.all.lock();
        let ready = all.values().filter(|session| session.page().is_ok());
        let sessions = ready
            .map(|s| HostedSession {
                session_id: s.id.to_string(),
                proof: s.proof.clone(),
            })
            .collect();
        Hello {
            protocol_revision: PROTOCOL_REVISION,
            info: Some(info),
            journal_id: journal.id().into(),
            sessions,
        }
    }

    pub(crate) fn end_except(&self, kept: &[String], cause: &Failure) {
        for (id, session) in self.all.lock().iter() {
            if !kept.iter().any(|kept| kept == id.as_str()) {
                session.end(cause.clone());
            }
        }
    }

    pub(crate) async fn shut_down(&self, cause: Failure) {
        self.end_except(&[], &cause);
        let sessions: Vec<_> = self.all.lock().values().cloned().collect();
        for session in sessions {
            session.ended.cancelled().await;
        }
    }

    /// Never waits, so calls take effect in the order of their arrival.
    pub(crate) fn dispatch(self: &Arc<Self>, call: Call, responder: Responder) {
        let Some(kind) = call.kind else {
            let why = "The host does not know this call. Upgrade it.";
            return responder.answer(Err(Failure::new(Reason::DriverIncompatible, why)));
        };

        let span = tracing::info_span!("host.call", call = name(&kind), session = %call.session_id);
        countersign_proto::trace::adopt(&span, &call.traceparent);
        let terms = Terms {
            generation: call.controller_generation,
            deadline: Instant::now() + from_wire(call.timeout),
            span: span.clone(),
        };
        let (session, services) = (self.find(&call.session_id), self.services.clone());

        let work = match kind {
            Kind::Observe(options) => Work::Observe(options),
            Kind::Screenshot(options) => Work::Screenshot(options),
            Kind::Prepare(call) => Work::Prepare(call),
            Kind::Execute(call) => Work::Execute(call.into()),
            Kind::Open(open) => return self.open(&call.session_id, open, terms, responder),
            Kind::Input(input) => {
                return person::enqueue(session, (input.inputs, terms, responder));
            }
            Kind::Sync(sync) => {
                let synced = session.and_then(|session| session.sync(terms.generation, sync));
                return responder.answer(synced.map(|()| None));
            }
            Kind::Screencast(_) => {
                return responder.answer(session.and_then(Session::screencast).map(|()| None));
            }
            Kind::Logs(_) => return responder.answer(session.and_then(|it| it.logs(&terms))),
            Kind::Discard(discard) => {
                if let (Ok(session), Ok(id)) = (session, discard.action_id.parse()) {
                    session.discard(&id);
                }
                return responder.answer(Ok(None));
            }
            Kind::Close(_) => {
                session.iter().for_each(|it| it.end(life::closed()));
                return answer_later(span, responder, async move {
                    if let Ok(session) = session {
                        session.ended.cancelled().await;
                    }
                    Ok(None)
                });
            }
            Kind::Resolve(resolve) => {
                return answer_later(span, responder, async move {
                    let (id, expires) = (resolve.action_id.parse()?, resolve.expire_time);
                    let receipt = services.journal.resolve(&id, system_time(expires)).await?;
                    Ok(Some(reply::Result::Receipt(receipt)))
                });
            }
            Kind::SiteData(_) => {
                return answer_later(span, responder, async move {
                    let sites = session?.site_data(&terms).await?;
                    Ok(Some(reply::Result::SiteData(sites)))
                });
            }
            Kind::Vault(change) => {
                let update = move || services.remote_vault.update(change);
                return answer_later(span, responder, async move {
                    Ok(Some(reply::Result::Vault(on_disk(update).await?)))
                });
            }
            Kind::EraseSignIn(call) => {
                return answer_later(span, responder, async move {
                    control::require_served(&call.profile, &services)?;
                    let users = services.profiles.of_users(&call.profile)?;
                    let lease = users.lease(&call.sign_in_id).await?;
                    on_disk(move || lease.erase()).await.map(|()| None)
                });
            }
            Kind::Preview(call) => {
                return answer_later(span, responder, async move {
                    let preview = session?.preview(&call.action_id.parse()?, &terms).await?;
                    Ok(Some(reply::Result::Preview(preview)))
                });
            }
        };
        work::enqueue(services, session, (work, terms, responder));
    }

    fn find(&self, id: &str) -> Result<Arc<Session>, Failure> {
        let why = "The host has no browser for this session any more. Open a new session.";
        let session = id
            .parse()
            .ok()
            .and_then(|id| self.all.lock().get(&id).cloned());
        session.ok_or_else(|| Failure::new(Reason::HostLost, why))
    }

    fn open(self: &Arc<Self>, id: &str, call: OpenCall, terms: Terms, responder: Responder) {
        let (work, work_queue) = mpsc::channel(WORK_QUEUE);
        let (input, input_queue) = mpsc::channel(INPUT_QUEUE);
        let register = || {
            let id: SessionId = id.parse()?;
            let policy = control::narrow(call.policy.unwrap_or_default(), &self.services)?;
            let mut all = self.all.lock();
            if all.contains_key(&id) {
                let why = "The host already has this session.";
                return Err(Failure::new(Reason::Conflict, why));
            }
            let capacity = self.services.config.capacity;

            let living = all.values().filter(|it| !it.ending.is_cancelled());
            if living.count() >= capacity.get() as usize {
                let message = format!(
                    "The host runs its {capacity} sessions. Close one, or raise `capacity` under [host]."
                );
                return Err(Failure::new(Reason::Busy, message));
            }
            let ending = CancellationToken::new();
            let reporter = self.services.outbox.reporter(id.clone());
            let secrets =
                PermittedSecrets::new(self.services.secrets.clone(), policy.secrets.clone());
            let session = Arc::new(Session {
                id: id.clone(),
                proof: call.proof,
                actor: call.actor_id,
                services: self.services.clone(),
                secrets: secrets.into(),
                pending: Pending::new(reporter.clone()).into(),
                reporter,
                control: Mutex::new(Control::new(terms.generation, policy, &ending)),
                page: OnceLock::new(),
                work,
                input,
                cause: OnceLock::new(),
                ending,
                ended: CancellationToken::new(),
            });
            all.insert(id, session.clone());
            Ok(session)
        };
        match register() {
            Ok(session) => drop(tokio::spawn(life::run(
                self.clone(),
                session,
                terms,
                responder,
                work_queue,
                input_queue,
            ))),
            Err(failure) => responder.answer(Err(failure)),
        }
    }
}

impl Session {
    fn end(&self, cause: Failure) {
        let _ = self.cause.set(cause);
        self.ending.cancel();
    }

    fn page(&self) -> Result<&Page, Failure> {
        match self.cause.get() {
            Some(cause) => Err(cause.clone()),
            None => self.page.get().ok_or_else(|| {
                Failure::new(Reason::Busy, "The session's browser is still starting.")
            }),
        }
    }
}

impl Terms {
    fn remaining(&self) -> std::time::Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }
}

fn answer_later(
    span: Span,
    responder: Responder,
    answer: impl Future<Output = Answer> + Send + 'static,
) {
    tokio::spawn(async move { responder.answer(answer.await) }.instrument(span));
}

async fn on_disk<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    let done = tokio::task::spawn_blocking(work).await;
    done.map_err(|error| Failure::internal(error.to_string()))?
}

fn name(kind: &Kind) -> &'static str {
    match kind {
        Kind::Open(_) => "open",
        Kind::Close(_) => "close",
        Kind::Sync(_) => "sync",
        Kind::Observe(_) => "observe",
        Kind::Screenshot(_) => "screenshot",
        Kind::Prepare(_) => "prepare",
        Kind::Execute(_) => "execute",
        Kind::Discard(_) => "discard",
        Kind::Resolve(_) => "resolve",
        Kind::Logs(_) => "logs",
        Kind::Preview(_) => "preview",
        Kind::Screencast(_) => "screencast",
        Kind::Input(_) => "input",
        Kind::SiteData(_) => "site_data",
        Kind::Vault(_) => "vault",
        Kind::EraseSignIn(_) => "erase_sign_in",
    }
}
