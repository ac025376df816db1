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
            let congested = self.peer.take_if(|peer| peer.outgoing.capacity() == 0);
            if let Some(line) = congested.map(|peer| peer.line) {
                self.apply(Event::Lost(line)).await;
            }
        }
    }

    async fn receive(&mut self, input: Input) {
        match input {
            Input::Connected(peer) => self.welcome(*peer).await,
            Input::Lost(line) => {
                self.peer.take_if(|peer| peer.line == line);
                self.apply(Event::Lost(line)).await;
            }
            Input::Said(line, _) if self.peer.as_ref().is_none_or(|peer| peer.line != line) => {}
            Input::Said(line, text) => {
                let text = crate::cdp::repair(text.as_bytes());
                let Ok(message) = serde_json::from_str(&text) else {
                    tracing::warn!("ignored a message from the extension that was not understood");
                    return;
                };
                self.hear(line, message).await;
            }
            Input::Open(opening) => self.open(*opening).await,
        }
    }

    async fn welcome(&mut self, peer: Peer) {
        // It may have been admitted just before a revocation.
        self.follow_pairing().await;
        let PairedBrowser { id, person, .. } = &peer.admission.browser;
        if self.paired.as_ref().is_none_or(|paired| paired.id != *id) {
            return;
        }

        let (line, consent) = (peer.line, peer.admission.credential == Credential::Code);
        self.apply(Event::Connected { line, consent }).await;

        let welcome = ToExtension::Welcome { person }.text();
        let _ = self.peer.insert(peer).outgoing.try_send(welcome);
        self.tabs.clear();
        self.show_session();
        self.tick().await;
    }

    async fn open(&mut self, opening: Opening) {
        self.follow_pairing().await;
        if let Err(refusal) = self.check(&opening.claim) {
            return drop(opening.opened.send(Err(refusal)));
        }

        self.redact = Some(opening.claim.redact.clone());
        self.session = Some(Session {
            claim: opening.claim,
            pipe: FramedRead::new(opening.pipe, AnyDelimiterCodec::new(vec![0], Vec::new())),
            controls: opening.controls,
            standings: opening.standings,
            opened: Some(opening.opened),
            relay: Relay::default(),
        });
        self.show_session();
        self.apply(Event::Open).await;
    }

    async fn hear(&mut self, line: Line, message: FromExtension<'_>) {
        let current = self.machine.granted() == Some(message.attempt);
        match (message.kind, self.session.as_mut().filter(|_| current)) {
            (Kind::Attached, _) => self.apply(Event::Attached(line, message.attempt)).await,
            (Kind::Resume, _) => self.apply(Event::Resumed(line)).await,
            (Kind::Stop, _) => self.apply(Event::Stopped(line)).await,
            (Kind::Helping, _) => self.report(AttachmentChange::TakenOver),
            (Kind::Done, _) => self.report(AttachmentChange::HandedBack),
            (Kind::Tabs, _) => {
                let redact = |text: &str| match &self.redact {
                    Some(redact) => redact(text),
                    None => text.to_owned(),
                };
                let brief = |Tab { url, title }: &Tab| GrantedTab {
                    url: clip(&without_query(&redact(url)), 500),
                    title: clip(&redact(title), 300),
                };
                self.tabs = message.tabs.iter().take(TABS_LISTED).map(brief).collect();
                if self.tabs.is_empty() && self.session.is_none() {
                    self.redact = None;
                }
                self.publish();
            }
            (Kind::Cdp, Some(Session { relay, claim, .. })) => {
                let text = message.message.map_or("", RawValue::get);
                let output = relay.receive(text, |origin| claim.egress.admit(origin));
                self.pass(output).await;
            }
            (Kind::Taken, Some(session)) => session.relay.tally.cuts += 1,
            (Kind::Overheard, Some(session)) => session.relay.tally.overheard += 1,
            (Kind::Cdp | Kind::Taken | Kind::Overheard, None) | (Kind::Pong, _) => {}
        }
    }

    async fn serve(&mut self, said: FromSession) {
        let granted = self.machine.granted();
        let Some(Session { relay, claim, .. }) = &mut self.session else {
            return;
        };

        match said {
            FromSession::Closed => self.apply(Event::Close).await,
            FromSession::Control => {
                // The broker may have missed the last change.
                claim.report(match granted {
                    Some(_) => AttachmentChange::Resumed,
                    None => AttachmentChange::Interrupted,
                });
                let output = relay.enforce(|origin| claim.egress.admit(origin));
                self.pass(output).await;
                self.show_session();
            }
            FromSession::Command(bytes) => {
                let Ok(message) = serde_json::from_slice::<&RawValue>(&bytes) else {
                    return;
                };
                let refusal = relay.command(message.get(), granted.is_some()).err();
                let attempt = granted.filter(|_| refusal.is_none());

                // First, so that the tally counts the command before the browser can act on it.
                self.pass(Output::for_driver(refusal)).await;
                if let Some(attempt) = attempt {
                    self.send(&ToExtension::Cdp { attempt, message });
                }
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
                        let goodbye = ToExtension::Goodbye { why, unpaired };
                        let _ = peer.outgoing.try_send(goodbye.text());
                    }
                }
                (Effect::Attach(attempt), _) => self.send(&ToExtension::Attach { attempt }),
                (Effect::Grant { first }, Some(session)) => {
                    session.standings.send_modify(|it| it.granted = true);
                    session.answer_opening(Ok(()));
                    if !first
                        && let Some(attempt) = self.machine.granted()
                        && let Ok(message) = serde_json::from_str(ANNOUNCE)
                    {
                        self.report(AttachmentChange::Resumed);
                        self.send(&ToExtension::Cdp { attempt, message });
                    }
                }
                (Effect::Withdraw, Some(session)) => {
                    session.standings.send_modify(|it| it.granted = false);
                    let output = session.relay.withdraw();
                    self.pass(output).await;
                }
                (Effect::Interrupt, _) => self.report(AttachmentChange::Interrupted),
                (Effect::End(ending), Some(session)) => {
                    let cause = cause_of(ending);
                    session.answer_opening(Err(cause.clone()));
                    session.standings.send_modify(|it| it.end = Some(cause));
                    self.session = None;
                    self.tabs.clear();
                    self.show_session();
                }
                (Effect::Grant { .. } | Effect::Withdraw | Effect::End(_), None) => {}
            }
        }
        self.publish();
    }

    async fn tick(&mut self) {
        self.follow_pairing().await;
        self.publish();
        let Some(peer) = &self.peer else { return };

        let (pairing, config) = (self.pairing.clone(), self.config);
        let id = peer.admission.browser.id.clone();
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
        let owner = self.paired.as_ref().map(|paired| &paired.person);
        if owner != Some(&claim.actor) {
            let why = format!("The host has no browser that belongs to {who}.");
            return Err(Failure::new(Reason::Denied, why));
        }

        match self.machine.refusal() {
            Some(Refusal::InUse) => {
                let why = format!("Another session has the browser of {who}. Wait for it.");
                Err(Failure::new(Reason::Busy, why))
            }
            Some(Refusal::Disconnected | Refusal::Suspended) => Err(super::cut_off()),
            None => Ok(()),
        }
    }

    async fn pass(&mut self, Output { to_driver, refused }: Output) {
        for (target, why) in refused {
            let (target, why) = (&target, &format!("A tab was returned. {why}"));
            self.send(&ToExtension::Refuse { target, why });
        }

        let Some(session) = &mut self.session else {
            return;
        };
        session.standings.send_if_modified(|standing| {
            standing.tally = session.relay.tally;
            // Nobody waits for the tally to change.
            false
        });

        let pipe = session.pipe.get_mut();
        for text in to_driver {
            // The driver's reader never blocks, and its end shows as the end of the pipe.
            let _ = pipe.write_all((text + "\0").as_bytes()).await;
        }
    }

    fn show_session(&self) {
        let session = self.session.as_ref();
        let control = session.map(|it| (&it.claim, it.controls.borrow().clone()));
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
        if let Some(peer) = &self.peer {
            let _ = peer.outgoing.try_send(message.text());
        }
    }

    fn report(&self, change: AttachmentChange) {
        if let Some(session) = &self.session {
            session.claim.report(change);
        }
    }

    fn publish(&mut self) {
        let state = match (&self.paired, self.machine.unreadiness()) {
            (None, _) => AttachedState::Unspecified,
            (_, Some(Refusal::Disconnected)) => AttachedState::Disconnected,
            (_, Some(Refusal::Suspended)) => AttachedState::Suspended,
            (_, Some(Refusal::InUse) | None) => AttachedState::Ready,
        };

        let (paired, peer) = (self.paired.as_ref(), self.peer.as_ref());
        let browser = AttachedBrowser {
            state: state.into(),
            person: paired.map(|it| it.person.clone()).unwrap_or_default(),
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

    fn answer_opening(&mut self, answer: Result<(), Failure>) {
        if let Some(opened) = self.opened.take() {
            let _ = opened.send(answer);
        }
    }
}

impl Claim {
    fn report(&self, change: AttachmentChange) {
        let event = session_event::Kind::Attachment(change.into());
        self.reporter.send(event);
    }
}

fn cause_of(ending: Ending) -> Failure {
    let reason = match ending {
        Ending::Closed => Reason::SessionEnded,
        Ending::Stopped => Reason::Canceled,
        Ending::Unpaired => Reason::Denied,
        Ending::NeverAttached => Reason::HostUnavailable,
    };
    let why = match ending {
        Ending::Closed => "The session is closed.",
        Ending::Stopped => "The person pressed Stop in their browser.",
        Ending::Unpaired => "The pairing of the person's browser has ended.",
        Ending::NeverAttached => "The person's browser was cut off while the session opened.",
    };
    Failure::new(reason, why)
}
