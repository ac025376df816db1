//! One session's place in the person's browser: its right to act, and the pipe to its driver.

use countersign_proto::v1::{AttachmentChange, Controller, session_event};
use countersign_proto::{Failure, Reason};
use futures_util::StreamExt;
use serde_json::value::RawValue;
use tokio::io::{AsyncWriteExt, DuplexStream};
use tokio::sync::{oneshot, watch};
use tokio_util::codec::{AnyDelimiterCodec, FramedRead};

use super::hub::Peer;
use super::machine::{Attempt, Effect, Ending, Event, Machine};
use super::relay::{ANNOUNCE, Output, Relay};
use super::wire::{FromExtension, Kind, SessionView, ToExtension};
use super::{Claim, Standing};

pub(super) struct Opening {
    pub claim: Claim,
    pub pipe: DuplexStream,
    pub controls: watch::Receiver<(Controller, String)>,
    pub standings: watch::Sender<Standing>,
    pub opened: oneshot::Sender<Result<(), Failure>>,
}

pub(super) struct Seat {
    claim: Claim,
    machine: Machine,
    pipe: FramedRead<DuplexStream, AnyDelimiterCodec>,
    controls: watch::Receiver<(Controller, String)>,
    standings: watch::Sender<Standing>,
    opened: Option<oneshot::Sender<Result<(), Failure>>>,
    relay: Relay,
}

pub(super) enum FromSession {
    Control,
    Command(bytes::Bytes),
    Closed,
}

impl Seat {
    pub fn new(opening: Opening, machine: Machine, is_remote: bool) -> Self {
        opening.standings.send_modify(|it| it.is_remote = is_remote);
        Self {
            claim: opening.claim,
            machine,
            pipe: FramedRead::new(opening.pipe, AnyDelimiterCodec::new(vec![0], Vec::new())),
            controls: opening.controls,
            standings: opening.standings,
            opened: Some(opening.opened),
            relay: Relay::default(),
        }
    }

    pub fn id(&self) -> &str {
        self.claim.session.as_str()
    }

    /// Whether messages of this attempt are its own, and may pass.
    pub fn holds(&self, attempt: Attempt) -> bool {
        self.machine.granted() == Some(attempt)
    }

    pub fn has_ended(&self) -> bool {
        self.standings.borrow().end.is_some()
    }

    pub fn view(&self) -> SessionView<'_> {
        let (controller, prompt) = self.controls.borrow().clone();
        let driver = match controller {
            Controller::Agent => "agent",
            Controller::HumanPending => "asked",
            Controller::Human => "person",
            Controller::ResumePending | Controller::Paused | Controller::Unspecified => "nobody",
        };
        SessionView {
            id: self.id(),
            profile: &self.claim.profile,
            driver,
            prompt,
        }
    }

    /// A change of control comes before the commands that follow from it.
    pub async fn next(&mut self) -> FromSession {
        tokio::select! {
            biased;
            Ok(()) = self.controls.changed() => FromSession::Control,
            command = self.pipe.next() => command.and_then(Result::ok).map_or(FromSession::Closed, FromSession::Command),
        }
    }

    pub async fn serve(&mut self, said: FromSession, peer: Option<&Peer>) {
        let granted = self.machine.granted();
        match said {
            FromSession::Closed => self.apply(Event::Close, peer).await,
            FromSession::Control => {
                // The broker may have missed the last change.
                self.report(match granted {
                    Some(_) => AttachmentChange::Resumed,
                    None => AttachmentChange::Interrupted,
                });
                let output = self.relay.enforce(|origin| self.claim.egress.admit(origin));
                self.pass(output, peer).await;
            }
            FromSession::Command(bytes) => {
                let Ok(message) = serde_json::from_slice::<&RawValue>(&bytes) else {
                    return;
                };
                let refusal = self.relay.command(message.get(), granted.is_some()).err();
                let attempt = granted.filter(|_| refusal.is_none());

                // First, so that the tally counts the command before the browser can act on it.
                self.pass(Output::for_driver(refusal), peer).await;
                if let Some((peer, attempt)) = peer.zip(attempt) {
                    peer.send(&ToExtension::Cdp { attempt, message });
                }
            }
        }
    }

    /// Only for a message of the attempt that it holds.
    pub async fn hear(&mut self, message: &FromExtension<'_>, peer: Option<&Peer>) {
        match message.kind {
            Kind::Taken => self.relay.tally.cuts += 1,
            Kind::Overheard => self.relay.tally.overheard += 1,
            _ => {
                let text = message.message.map_or("", RawValue::get);
                let admit = |origin: &_| self.claim.egress.admit(origin);
                let output = self.relay.receive(text, admit);
                self.pass(output, peer).await;
            }
        }
    }

    pub async fn apply(&mut self, event: Event, peer: Option<&Peer>) {
        for effect in self.machine.handle(event) {
            match effect {
                // The line is the hub's.
                Effect::Dismiss(..) => {}
                Effect::Attach(attempt) => {
                    let session = self.id();
                    peer.inspect(|it| it.send(&ToExtension::Attach { attempt, session }));
                }
                Effect::Grant { first } => self.grant(first, peer),
                Effect::Withdraw => {
                    self.standings.send_modify(|it| it.granted = false);
                    let output = self.relay.withdraw();
                    self.pass(output, peer).await;
                }
                Effect::Interrupt => self.report(AttachmentChange::Interrupted),
                Effect::End(ending) => {
                    let cause = cause_of(ending);
                    self.answer_opening(Err(cause.clone()));
                    self.standings.send_modify(|it| it.end = Some(cause));
                }
            }
        }
    }

    pub fn report(&self, change: AttachmentChange) {
        let event = session_event::Kind::Attachment(change.into());
        self.claim.reporter.send(event);
    }

    fn grant(&mut self, first: bool, peer: Option<&Peer>) {
        self.standings.send_modify(|it| it.granted = true);
        self.answer_opening(Ok(()));

        if !first
            && let Some((peer, attempt)) = peer.zip(self.machine.granted())
            && let Ok(message) = serde_json::from_str(ANNOUNCE)
        {
            self.report(AttachmentChange::Resumed);
            peer.send(&ToExtension::Cdp { attempt, message });
        }
    }

    async fn pass(&mut self, Output { to_driver, refused }: Output, peer: Option<&Peer>) {
        for (target, why) in refused {
            let (target, why) = (&target, &format!("A tab was returned. {why}"));
            peer.inspect(|it| it.send(&ToExtension::Refuse { target, why }));
        }

        self.standings.send_if_modified(|standing| {
            standing.tally = self.relay.tally;
            // Nobody waits for the tally to change.
            false
        });

        let pipe = self.pipe.get_mut();
        for text in to_driver {
            // The driver's reader never blocks, and its end shows as the end of the pipe.
            let _ = pipe.write_all((text + "\0").as_bytes()).await;
        }
    }

    fn answer_opening(&mut self, answer: Result<(), Failure>) {
        if let Some(opened) = self.opened.take() {
            let _ = opened.send(answer);
        }
    }
}

fn cause_of(ending: Ending) -> Failure {
    let (reason, why) = match ending {
        Ending::Closed => (Reason::SessionEnded, "The session is closed."),
        Ending::Stopped => (
            Reason::Canceled,
            "The person pressed Stop in their browser.",
        ),
        Ending::Unpaired => (
            Reason::Denied,
            "The pairing of the person's browser has ended.",
        ),
        Ending::NeverAttached => (
            Reason::HostUnavailable,
            "The person's browser was cut off while the session opened.",
        ),
    };
    Failure::new(reason, why)
}
