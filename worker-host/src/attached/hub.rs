//! The task around the [`Machine`]. All that passes between the extension and a session goes
//! through it in one order, so nothing is relayed once the right is withdrawn.

use std::future::pending;
use std::time::{Duration, SystemTime};

use axum::extract::ws::Utf8Bytes;
use countersign_proto::origin::without_query;
use countersign_proto::text::{clip, quoted};
use countersign_proto::v1::{
    AttachedBrowser, AttachedState, AttachmentChange, Controller, GrantedTab, session_event,
};
use countersign_proto::{Failure, Reason};
use futures_util::StreamExt;
use serde_json::value::RawValue;
use tokio::io::{AsyncWriteExt, DuplexStream};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::spawn_blocking;
use tokio_util::codec::{AnyDelimiterCodec, FramedRead};

use super::machine::{Dismissal, Effect, Ending, Event, Line, Machine, Refusal};
use super::pairing::{Admission, Credential, PairedBrowser, Pairing};
use super::relay::{ANNOUNCE, Output, Relay};
use super::wire::{FromExtension, Kind, SessionView, Tab, ToExtension};
use super::{Claim, Config, Redact, Standing};

/// How often the pairing is read again and the extension is pinged.
const TICK: Duration = Duration::from_secs(1);
const TABS_LISTED: usize = 64;

pub(super) enum Input {
    Connected(Box<Peer>),
    Said(Line, Utf8Bytes),
    Lost(Line),
    Open(Box<Opening>),
}

/// An admitted connection. Dropping it hangs up.
pub(super) struct Peer {
    pub line: Line,
    pub admission: Admission,
    pub version: String,
    pub browser: String,
    pub outgoing: mpsc::Sender<String>,
}

pub(super) struct Opening {
    pub claim: Claim,
    pub pipe: DuplexStream,
    pub controls: watch::Receiver<(Controller, String)>,
    pub standings: watch::Sender<Standing>,
    pub opened: oneshot::Sender<Result<(), Failure>>,
}

pub(super) struct Hub {
    config: Config,
    pairing: Pairing,
    machine: Machine,
    paired: Option<PairedBrowser>,
    peer: Option<Peer>,
    tabs: Vec<GrantedTab>,
    /// The last session's, kept until its tabs have been returned: a page can put what was typed
    /// into its title.
    redact: Option<Redact>,
    session: Option<Session>,
    announce: Box<dyn Fn(AttachedBrowser) + Send + Sync>,
    announced: AttachedBrowser,
}

struct Session {
    claim: Claim,
    pipe: FramedRead<DuplexStream, AnyDelimiterCodec>,
    controls: watch::Receiver<(Controller, String)>,
    standings: watch::Sender<Standing>,
    opened: Option<oneshot::Sender<Result<(), Failure>>>,
    relay: Relay,
}

enum FromSession {
    Control,
    Command(bytes::Bytes),
    Closed,
}

impl Hub {
    pub(super) fn new(
        config: Config,
        pairing: Pairing,
        announce: Box<dyn Fn(AttachedBrowser) + Send + Sync>,
    ) -> Self {
        let (machine, announced) = Default::default();
        Self {
            config,
            pairing,
            machine,
            paired: None,
            peer: None,
            tabs: Vec::new(),
            redact: None,
            session: None,
            announce,
            announced,
        }
    }

    pub(super) async fn run(mut self, mut inputs: mpsc::Receiver<Input>) {
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                _ = ticks.tick() => self.tick().await,
                Some(input) = inputs.recv() => self.receive(input).await,
                said = Session::next(self.session.as_mut()) => self.serve(said).await,
            }
            // A command that was dropped would leave those after it to run out of order.
            if let Some(line) = self
                .peer
                .take_if(|peer| peer.outgoing.capacity() == 0)
                .map(|peer| peer.line)
            {
                self.apply(Event::Lost(line)).await;
            }
        }
    }

    async fn receive(&mut self, input: Input) {
        match input {
            Input::Connected(peer) => {
                // It may have been admitted just before a revocation.
                self.follow_pairing().await;
                if self
                    .paired
                    .as_ref()
                    .is_some_and(|paired| paired.id == peer.admission.browser.id)
                {
                    let (line, consent) =
                        (peer.line, peer.admission.credential == Credential::Code);
                    self.apply(Event::Connected { line, consent }).await;
                    let welcome = ToExtension::Welcome {
                        person: &peer.admission.browser.person,
                    }
                    .text();
                    let _ = self.peer.insert(*peer).outgoing.try_send(welcome);
                    self.tabs.clear();
                    self.show_session();
                    self.tick().await;
                }
            }
            Input::Lost(line) => {
                self.peer.take_if(|peer| peer.line == line);
                self.apply(Event::Lost(line)).await;
            }
            Input::Said(line, _) if self.peer.as_ref().is_none_or(|peer| peer.line != line) => {}
            Input::Said(line, text) => {
                match serde_json::from_str(&crate::cdp::repair(text.as_bytes())) {
                    Ok(message) => self.hear(line, message).await,
                    Err(_) => tracing::warn!(
                        "ignored a message from the extension that was not understood"
                    ),
                }
            }
            Input::Open(opening) => {
                let Opening {
                    claim,
                    pipe,
                    controls,
                    standings,
                    opened,
                } = *opening;
                self.follow_pairing().await;
                if let Err(refusal) = self.check(&claim) {
                    return drop(opened.send(Err(refusal)));
                }
                self.redact = Some(claim.redact.clone());
                let pipe = FramedRead::new(pipe, AnyDelimiterCodec::new(vec![0], Vec::new()));
                self.session = Some(Session {
                    claim,
                    pipe,
                    controls,
                    standings,
                    opened: Some(opened),
                    relay: Relay::default(),
                });
                self.show_session();
                self.apply(Event::Open).await;
            }
        }
    }

    async fn hear(&mut self, line: Line, message: FromExtension<'_>) {
        let current = self.machine.granted() == Some(message.attempt);
        match (message.kind, self.session.as_mut().filter(|_| current)) {
            (Kind::Attached, _) => self.apply(Event::Attached(line, message.attempt)).await,
            (Kind::Resume, _) => self.apply(Event::Resumed(line)).await,
            (Kind::Stop, _) => self.apply(Event::Stopped(line)).await,
            (Kind::Helping, _) => self
                .session
                .iter()
                .for_each(|session| session.report(AttachmentChange::TakenOver)),
            (Kind::Done, _) => self
                .session
                .iter()
                .for_each(|session| session.report(AttachmentChange::HandedBack)),
            (Kind::Tabs, _) => {
                let redact = |text: &str| {
                    self.redact
                        .as_ref()
                        .map_or_else(|| text.to_owned(), |redact| redact(text))
                };
                let brief = |Tab { url, title }: &Tab| GrantedTab {
                    url: clip(&without_query(&redact(url)), 500),
                    title: clip(&redact(title), 300),
                };
                self.tabs = message.tabs.iter().take(TABS_LISTED).map(brief).collect();
                self.redact
                    .take_if(|_| self.tabs.is_empty() && self.session.is_none());
                self.publish();
            }
            (Kind::Cdp, Some(Session { relay, claim, .. })) => {
                let output = relay.receive(message.message.map_or("", RawValue::get), |it| {
                    claim.egress.admit(it)
                });
                self.pass(output).await;
            }
            (Kind::Taken, Some(session)) => session.relay.tally.cuts += 1,
            (Kind::Overheard, Some(session)) => session.relay.tally.overheard += 1,
            (Kind::Cdp | Kind::Taken | Kind::Overheard, None) | (Kind::Pong, _) => {}
        }
    }

    async fn serve(&mut self, said: FromSession) {
        let granted = self.machine.granted();
        let Some(session) = &mut self.session else {
            return;
        };
        match said {
            FromSession::Closed => self.apply(Event::Close).await,
            FromSession::Control => {
                // The broker may have missed the last change.
                session.report(
                    granted.map_or(AttachmentChange::Interrupted, |_| AttachmentChange::Resumed),
                );
                let output = session
                    .relay
                    .enforce(|origin| session.claim.egress.admit(origin));
                self.pass(output).await;
                self.show_session();
            }
            FromSession::Command(bytes) => {
                let Ok(message) = serde_json::from_slice::<&RawValue>(&bytes) else {
                    return;
                };
                let refusal = session
                    .relay
                    .command(message.get(), granted.is_some())
                    .err();
                let attempt = granted.filter(|_| refusal.is_none());
                // First, so that the tally counts the command before the browser can act on it.
                self.pass(Output {
                    to_driver: refusal.into_iter().collect(),
                    refused: Vec::new(),
                })
                .await;
                attempt
                    .into_iter()
                    .for_each(|attempt| self.send(&ToExtension::Cdp { attempt, message }));
            }
        }
    }

    async fn apply(&mut self, event: Event) {
        for effect in self.machine.handle(event) {
            match (effect, &mut self.session) {
                (Effect::Dismiss(line, dismissal), _) => {
                    let why = match dismissal {
                        Dismissal::Replaced => "Another connection has taken this browser's place.",
                        Dismissal::Unpaired => {
                            "The pairing has ended. Pair this browser again to use it."
                        }
                    };
                    if let Some(peer) = self.peer.take_if(|peer| peer.line == line) {
                        let unpaired = dismissal == Dismissal::Unpaired;
                        let _ = peer
                            .outgoing
                            .try_send(ToExtension::Goodbye { why, unpaired }.text());
                    }
                }
                (Effect::Attach(attempt), _) => self.send(&ToExtension::Attach { attempt }),
                (Effect::Grant { first }, Some(session)) => {
                    session
                        .standings
                        .send_modify(|standing| standing.granted = true);
                    if let Some(opened) = session.opened.take() {
                        let _ = opened.send(Ok(()));
                    }
                    let again = self
                        .machine
                        .granted()
                        .zip(serde_json::from_str(ANNOUNCE).ok())
                        .filter(|_| !first);
                    if let Some((attempt, message)) = again {
                        session.report(AttachmentChange::Resumed);
                        self.send(&ToExtension::Cdp { attempt, message });
                    }
                }
                (Effect::Withdraw, Some(session)) => {
                    session
                        .standings
                        .send_modify(|standing| standing.granted = false);
                    let output = session.relay.withdraw();
                    self.pass(output).await;
                }
                (Effect::Interrupt, Some(session)) => session.report(AttachmentChange::Interrupted),
                (Effect::End(ending), Some(session)) => {
                    let cause = cause_of(ending);
                    if let Some(opened) = session.opened.take() {
                        let _ = opened.send(Err(cause.clone()));
                    }
                    session
                        .standings
                        .send_modify(|standing| standing.end = Some(cause));
                    self.session = None;
                    self.tabs.clear();
                    self.show_session();
                }
                (
                    Effect::Grant { .. } | Effect::Withdraw | Effect::Interrupt | Effect::End(_),
                    None,
                ) => {}
            }
        }
        self.publish();
    }

    async fn tick(&mut self) {
        self.follow_pairing().await;
        self.publish();
        let Some(peer) = &self.peer else { return };
        let (pairing, id, config) = (
            self.pairing.clone(),
            peer.admission.browser.id.clone(),
            self.config,
        );
        match spawn_blocking(move || pairing.renew(&id, &config, SystemTime::now())).await {
            Ok(Ok(Some(token))) => self.send(&ToExtension::Token { token: &token }),
            Ok(Err(failure)) => tracing::debug!(%failure, "the extension's token was not renewed"),
            Ok(Ok(None)) | Err(_) => {}
        }
        self.send(&ToExtension::Ping);
    }

    /// A file that cannot be read counts as no pairing.
    async fn follow_pairing(&mut self) {
        let paired = self.pairing.browser().ok().flatten();
        if std::mem::replace(&mut self.paired, paired.clone()) != paired {
            self.tabs.clear();
            self.apply(Event::Unpaired).await;
        }
    }

    /// The broker has checked all this, but the host does not take its word.
    fn check(&self, claim: &Claim) -> Result<(), Failure> {
        let who = quoted(&claim.actor);
        let (reason, why) = match self.machine.refusal() {
            _ if self
                .paired
                .as_ref()
                .is_none_or(|paired| paired.person != claim.actor) =>
            {
                (
                    Reason::Denied,
                    format!("The host has no browser that belongs to {who}."),
                )
            }
            Some(Refusal::InUse) => (
                Reason::Busy,
                format!("Another session has the browser of {who}. Wait for it."),
            ),
            Some(Refusal::Disconnected | Refusal::Suspended) => return Err(super::cut_off()),
            None => return Ok(()),
        };
        Err(Failure::new(reason, why))
    }

    async fn pass(&mut self, Output { to_driver, refused }: Output) {
        for (target, why) in refused {
            self.send(&ToExtension::Refuse {
                target: &target,
                why: &format!("A tab was returned. {why}"),
            });
        }
        let Some(session) = &mut self.session else {
            return;
        };
        session.standings.send_if_modified(|standing| {
            standing.tally = session.relay.tally;
            // Nobody waits for the tally to change.
            false
        });
        for text in to_driver {
            // The driver's reader never blocks, and its end shows as the end of the pipe.
            let _ = session
                .pipe
                .get_mut()
                .write_all((text + "\0").as_bytes())
                .await;
        }
    }

    fn show_session(&self) {
        let control = self
            .session
            .as_ref()
            .map(|session| (&session.claim, session.controls.borrow().clone()));
        let session = control.as_ref().map(|(claim, (controller, prompt))| {
            let driver = match controller {
                Controller::Agent => "agent",
                Controller::HumanPending => "asked",
                Controller::Human => "person",
                Controller::ResumePending | Controller::Paused | Controller::Unspecified => {
                    "nobody"
                }
            };
            SessionView {
                id: claim.session.as_str(),
                profile: &claim.profile,
                driver,
                prompt,
            }
        });
        self.send(&ToExtension::Session { session });
    }

    fn send(&self, message: &ToExtension<'_>) {
        self.peer
            .iter()
            .for_each(|peer| drop(peer.outgoing.try_send(message.text())));
    }

    fn publish(&mut self) {
        let state = match (&self.paired, self.machine.unreadiness()) {
            (None, _) => AttachedState::Unspecified,
            (_, Some(Refusal::Disconnected)) => AttachedState::Disconnected,
            (_, Some(Refusal::Suspended)) => AttachedState::Suspended,
            (_, Some(Refusal::InUse) | None) => AttachedState::Ready,
        };
        let peer = self.peer.as_ref();
        let browser = AttachedBrowser {
            state: state.into(),
            person: self
                .paired
                .as_ref()
                .map(|paired| paired.person.clone())
                .unwrap_or_default(),
            extension_version: peer.map(|peer| peer.version.clone()).unwrap_or_default(),
            browser: peer.map(|peer| peer.browser.clone()).unwrap_or_default(),
            tabs: peer.map(|_| self.tabs.clone()).unwrap_or_default(),
        };
        if browser != self.announced {
            self.announced = browser.clone();
            (self.announce)(browser);
        }
    }
}

impl Session {
    /// A change of control comes before the commands that follow from it.
    async fn next(session: Option<&mut Self>) -> FromSession {
        let Some(Self { controls, pipe, .. }) = session else {
            return pending().await;
        };
        tokio::select! {
            biased;
            Ok(()) = controls.changed() => FromSession::Control,
            command = pipe.next() => command.and_then(Result::ok).map_or(FromSession::Closed, FromSession::Command),
        }
    }

    fn report(&self, change: AttachmentChange) {
        self.claim
            .reporter
            .send(session_event::Kind::Attachment(change.into()));
    }
}

fn cause_of(ending: Ending) -> Failure {
    match ending {
        Ending::Closed => Failure::new(Reason::SessionEnded, "The session is closed."),
        Ending::Stopped => Failure::new(
            Reason::Canceled,
            "The person pressed Stop in their browser.",
        ),
        Ending::Unpaired => Failure::new(
            Reason::Denied,
            "The pairing of the person's browser has ended.",
        ),
        Ending::NeverAttached => Failure::new(
            Reason::HostUnavailable,
            "The person's browser was cut off while the session opened.",
        ),
    }
}
