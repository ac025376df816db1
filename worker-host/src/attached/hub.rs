//! The task around the [`Machine`]s. All that passes between the extension and a session goes
//! through it in one order, so nothing is relayed once the right is withdrawn.

use std::collections::VecDeque;
use std::time::{Duration, SystemTime};

use axum::extract::ws::Utf8Bytes;
use countersign_proto::origin::without_query;
use countersign_proto::text::{clip, quoted};
use countersign_proto::time::timestamp;
use countersign_proto::v1::{AttachedBrowser, AttachedState, AttachmentChange, GrantedTab};
use countersign_proto::{Failure, Reason};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use super::machine::{Dismissal, Effect, Event, Line, Machine, Refusal};
use super::pairing::{Admission, Credential, PairedBrowser, Pairing};
use super::seat::{FromSession, Opening, Seat};
use super::wire::{FromExtension, Kind, Tab, ToExtension};
use super::{Claim, Config, Redact};

/// How often the pairing is read again and the extension is pinged.
const TICK: Duration = Duration::from_secs(1);
const TABS_LISTED: usize = 64;
const SESSIONS: u32 = 8;
const REDACTORS: usize = 64;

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
    /// The extension of the first release serves one session at a time.
    pub serves_several: bool,
    pub outgoing: mpsc::Sender<String>,
}

pub(super) struct Hub {
    config: Config,
    pairing: Pairing,
    /// Follows the line and the person's consent. Each session has a machine that starts from it.
    machine: Machine,
    paired: Option<PairedBrowser>,
    last_seen: Option<SystemTime>,
    peer: Option<Peer>,
    tabs: Vec<GrantedTab>,
    /// The latest sessions', kept until their tabs have been returned: a page can put what was
    /// typed into its title.
    redactors: VecDeque<Redact>,
    /// Oldest first.
    seats: Vec<Seat>,
    announce: Box<dyn Fn(AttachedBrowser) + Send + Sync>,
    announced: AttachedBrowser,
}

impl Peer {
    pub fn send(&self, message: &ToExtension<'_>) {
        let _ = self.outgoing.try_send(message.text());
    }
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
            last_seen: None,
            peer: None,
            tabs: Vec::new(),
            redactors: VecDeque::new(),
            seats: Vec::new(),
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
                Some((seat, said)) = next_word(&mut self.seats) => self.serve(seat, said).await,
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

        peer.send(&ToExtension::Welcome { person });
        self.peer = Some(peer);
        self.tabs.clear();
        self.show_sessions();
        self.tick().await;
    }

    async fn open(&mut self, opening: Opening) {
        self.follow_pairing().await;
        if let Err(refusal) = self.check(&opening.claim) {
            return drop(opening.opened.send(Err(refusal)));
        }

        self.redactors.push_front(opening.claim.redact.clone());
        self.redactors.truncate(REDACTORS);
        let is_remote = self
            .paired
            .as_ref()
            .is_some_and(|it| it.terms.url.is_some());
        let seat = Seat::new(opening, self.machine.for_session(), is_remote);

        self.seats.push(seat);
        self.show_sessions();
        if let Some(seat) = self.seats.last_mut() {
            seat.apply(Event::Open, self.peer.as_ref()).await;
        }
    }

    async fn hear(&mut self, line: Line, message: FromExtension<'_>) {
        match message.kind {
            Kind::Attached => self.apply(Event::Attached(line, message.attempt)).await,
            Kind::Resume => self.apply(Event::Resumed(line)).await,
            Kind::Stop => self.apply(Event::Stopped(line)).await,
            Kind::Helping => self.report(message.session, AttachmentChange::TakenOver),
            Kind::Done => self.report(message.session, AttachmentChange::HandedBack),
            Kind::Tabs => self.list_tabs(&message.tabs),
            Kind::Cdp | Kind::Taken | Kind::Overheard => {
                if let Some(seat) = self.seats.iter_mut().find(|it| it.holds(message.attempt)) {
                    seat.hear(&message, self.peer.as_ref()).await;
                }
            }
            Kind::Pong => {}
        }
    }

    async fn serve(&mut self, index: usize, said: FromSession) {
        let Some(seat) = self.seats.get_mut(index) else {
            return;
        };
        let changes_control = matches!(said, FromSession::Control);
        seat.serve(said, self.peer.as_ref()).await;

        if changes_control {
            self.show_sessions();
        }
        self.drop_ended();
    }

    async fn apply(&mut self, event: Event) {
        for seat in &mut self.seats {
            seat.apply(event, self.peer.as_ref()).await;
        }
        self.drop_ended();

        for effect in self.machine.handle(event) {
            if let Effect::Dismiss(line, dismissal) = effect
                && let Some(peer) = self.peer.take_if(|peer| peer.line == line)
            {
                let why = match dismissal {
                    Dismissal::Replaced => "Another connection has taken this browser's place.",
                    Dismissal::Unpaired => {
                        "The pairing has ended. Pair this browser again to use it."
                    }
                };
                let unpaired = dismissal == Dismissal::Unpaired;
                peer.send(&ToExtension::Goodbye { why, unpaired });
            }
        }
        self.publish();
    }

    fn drop_ended(&mut self) {
        if !self.seats.iter().any(Seat::has_ended) {
            return;
        }
        self.seats.retain(|seat| !seat.has_ended());
        if self.seats.is_empty() {
            self.tabs.clear();
        }
        self.show_sessions();
        self.publish();
    }

    async fn tick(&mut self) {
        self.follow_pairing().await;
        self.publish();
        let Some(peer) = &self.peer else { return };

        let (pairing, config) = (self.pairing.clone(), self.config);
        let id = peer.admission.browser.id.clone();
        match spawn_blocking(move || pairing.renew(&id, &config, SystemTime::now())).await {
            Ok(Ok(Some(token))) => peer.send(&ToExtension::Token { token: &token }),
            Ok(Err(failure)) => tracing::debug!(%failure, "the extension's token was not renewed"),
            Ok(Ok(None)) | Err(_) => {}
        }
        peer.send(&ToExtension::Ping);
    }

    /// A file that cannot be read counts as no pairing, and so does one that has expired.
    async fn follow_pairing(&mut self) {
        let paired = self.pairing.browser().ok().flatten();
        let paired = paired.filter(|it| !it.has_expired(SystemTime::now()));
        self.last_seen = self.pairing.last_seen().ok().flatten();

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
        if self.seats.len() >= self.capacity() as usize {
            let why =
                format!("The browser of {who} serves all the sessions that it can. Wait for one.");
            return Err(Failure::new(Reason::Busy, why));
        }
        self.machine
            .refusal()
            .map_or(Ok(()), |_| Err(super::cut_off()))
    }

    fn capacity(&self) -> u32 {
        match &self.peer {
            Some(peer) if peer.serves_several => SESSIONS,
            Some(_) | None => 1,
        }
    }

    fn list_tabs(&mut self, tabs: &[Tab]) {
        let redact = |text: &str| {
            let redactors = self.redactors.iter();
            redactors.fold(text.to_owned(), |text, redact| redact(&text))
        };
        let brief = |Tab { url, title }: &Tab| GrantedTab {
            url: clip(&without_query(&redact(url)), 500),
            title: clip(&redact(title), 300),
        };
        self.tabs = tabs.iter().take(TABS_LISTED).map(brief).collect();

        if self.tabs.is_empty() && self.seats.is_empty() {
            self.redactors.clear();
        }
        self.publish();
    }

    fn show_sessions(&self) {
        let sessions: Vec<_> = self.seats.iter().map(Seat::view).collect();
        if let Some(peer) = &self.peer {
            let (session, sessions) = (sessions.first(), &sessions[..]);
            peer.send(&ToExtension::Session { session, sessions });
        }
    }

    /// An extension that names no session serves only one.
    fn report(&self, session: Option<&str>, change: AttachmentChange) {
        let is_meant = |seat: &&Seat| session.is_none_or(|id| id == seat.id());
        if let Some(seat) = self.seats.iter().find(is_meant) {
            seat.report(change);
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
            capacity: self.capacity(),
            label: paired.map(|it| it.terms.label.clone()).unwrap_or_default(),
            expire_time: paired.and_then(PairedBrowser::expires).map(timestamp),
            last_seen_time: self.last_seen.filter(|_| peer.is_none()).map(timestamp),
        };
        if browser != self.announced {
            self.announced = browser.clone();
            (self.announce)(browser);
        }
    }
}

/// What any session says next, with its index. `None` at once if there is no session.
async fn next_word(seats: &mut [Seat]) -> Option<(usize, FromSession)> {
    let words = seats.iter_mut().enumerate();
    let words = words.map(|(index, seat)| async move { (index, seat.next().await) });
    words.collect::<FuturesUnordered<_>>().next().await
}
