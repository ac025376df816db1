//! The host's one control stream to its broker, dialled again whenever it is lost.

mod machine;

use std::future::pending;
use std::sync::Arc;
use std::time::{Duration, Instant};

use countersign_proto::credentials::Credentials;
use countersign_proto::renewal::keep_fresh;
use countersign_proto::time::from_wire;
use countersign_proto::v1::host_service_client::HostServiceClient;
use countersign_proto::v1::{Call, Heartbeat, LinkRequest, link_request, link_response};
use countersign_proto::{Failure, Reason};
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use machine::{Effect, Event, Machine};
use tokio::sync::{Semaphore, mpsc, watch};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::outbox::{Attempt, Outbox};
use crate::session::Sessions;

const CALLS_IN_FLIGHT: usize = 4096;
const FAREWELL: Duration = Duration::from_secs(1);

type Received = Result<Option<link_response::Message>, Failure>;

/// How the link stands.
#[derive(Clone, Debug)]
pub(crate) enum Status {
    Down,
    Up,
    Ended(Failure),
}

pub(crate) struct Link {
    broker: String,
    credentials: Credentials,
    sessions: Arc<Sessions>,
    status: watch::Sender<Status>,
    calls: Arc<Semaphore>,
    machine: Machine,
    /// What the last failed dial said, so that an outage is logged once.
    complaint: Option<Failure>,
}

/// One dial. Dropping it hangs up.
struct Line {
    attempt: Attempt,
    welcomed: bool,
    outgoing: mpsc::Sender<LinkRequest>,
    incoming: BoxStream<'static, Received>,
}

impl Link {
    pub(crate) fn new(
        broker: String,
        credentials: Credentials,
        sessions: Arc<Sessions>,
        status: watch::Sender<Status>,
    ) -> Self {
        let machine = Machine::new(Instant::now(), fastrand::u64(..));
        let calls = Arc::new(Semaphore::new(CALLS_IN_FLIGHT));
        Self {
            broker,
            credentials,
            sessions,
            status,
            calls,
            machine,
            complaint: None,
        }
    }

    /// Keeps the link until `stop`, or until dialling again is of no use; then ends all sessions.
    pub(crate) async fn run(mut self, stop: CancellationToken) {
        let outbox = self.sessions.services().outbox.clone();
        // The link itself stays as it is, so that a renewal interrupts nothing.
        let (held, broker) = (self.credentials.clone(), self.broker.clone());
        let sessions = self.sessions.clone();
        let use_channel = move |channel| sessions.services().transfer.use_channel(channel);
        let renewing = tokio::spawn(async move { keep_fresh(held, &broker, use_channel).await });
        let _renewing = AbortOnDropHandle::new(renewing);

        let why = "The host was stopped, and its browsers with it. Open a new session.";
        let stopped = Failure::new(Reason::HostLost, why);
        let mut line: Option<Line> = None;
        let cause = 'linked: loop {
            let tick = self.machine.next_tick().unwrap_or_else(Instant::now);
            let event = tokio::select! {
                () = stop.cancelled() => break stopped,
                () = tokio::time::sleep_until(tick.into()) => Event::Tick,
                (attempt, received) = exchange(line.as_mut(), &outbox) => self.receive(attempt, received, &mut line),
            };
            for effect in self.machine.handle(event, Instant::now()) {
                match effect {
                    Effect::Dial(attempt) => line = Some(self.dial(attempt)),
                    // A full queue means that the broker has other messages to hear.
                    Effect::SendHeartbeat => line.iter().for_each(|line| {
                        let storage_full = self.sessions.services().journal.lacks_room();
                        line.try_send(link_request::Message::Heartbeat(Heartbeat { storage_full }))
                    }),
                    Effect::HangUp(cause) => {
                        line = None;
                        self.hung_up(cause);
                    }
                    Effect::EndSessions => {
                        let message = "The host was cut off from the broker for too long, and ended the browser. Open a new session.";
                        self.sessions
                            .end_except(&[], &Failure::new(Reason::HostLost, message));
                    }
                    Effect::GiveUp(cause) => {
                        line = None;
                        break 'linked cause;
                    }
                }
            }
        };

        let lost = Failure::new(Reason::HostLost, &cause.message);
        self.sessions.shut_down(lost).await;
        if let Some(line) = line.filter(|line| line.welcomed) {
            let _ = tokio::time::timeout(FAREWELL, line.finish(&outbox)).await;
        }
        self.status.send_replace(Status::Ended(cause));
    }

    fn dial(&mut self, attempt: Attempt) -> Line {
        // The certificate may have been renewed since the last dial.
        if let Ok(renewed) = Credentials::load(self.credentials.folder()) {
            self.credentials = renewed;
        }
        let (credentials, broker) = (self.credentials.clone(), self.broker.clone());
        let (outgoing, requests) = mpsc::channel(16);
        let incoming = stream::once(async move {
            let mut client = HostServiceClient::new(credentials.connect(&broker).await?);
            let responses = client.link(ReceiverStream::new(requests)).await?;
            let messages = responses.into_inner().map_ok(|response| response.message);
            Ok::<_, Failure>(messages.map_err(Failure::from))
        });
        let line = Line {
            attempt,
            welcomed: false,
            outgoing,
            incoming: incoming.try_flatten().boxed(),
        };
        line.try_send(link_request::Message::Hello(self.sessions.hello()));
        line
    }

    fn receive(&mut self, attempt: Attempt, received: Received, line: &mut Option<Line>) -> Event {
        let welcomed = line.as_ref().is_some_and(|line| line.welcomed);
        match received {
            Err(cause) => Event::Lost { attempt, cause },
            Ok(Some(link_response::Message::Welcome(welcome))) if !welcomed => {
                line.iter_mut().for_each(|line| line.welcomed = true);
                let services = self.sessions.services();
                services.outbox.set_link(Some(attempt));
                if let Ok(endpoint) = self.credentials.endpoint(&self.broker) {
                    services.transfer.use_channel(endpoint.connect_lazy());
                }
                let unknown =
                    Failure::new(Reason::HostLost, "The broker no longer knows the session.");
                self.sessions.end_except(&welcome.session_ids, &unknown);
                tracing::info!(broker = %self.broker, epoch = welcome.epoch, sessions = welcome.session_ids.len(), "linked");
                self.complaint = None;
                self.status.send_replace(Status::Up);
                Event::Welcomed {
                    attempt,
                    heartbeat: from_wire(welcome.heartbeat),
                    grace: from_wire(welcome.grace),
                }
            }
            Ok(Some(link_response::Message::Call(call))) if welcomed => {
                self.admit(attempt, call);
                Event::Heard { attempt }
            }
            Ok(_) => Event::Heard { attempt },
        }
    }

    fn admit(&self, attempt: Attempt, call: Call) {
        let permit = self.calls.clone().try_acquire_owned().ok();
        let admitted = permit.is_some();
        let outbox = &self.sessions.services().outbox;
        let responder = outbox.responder(attempt, call.call_id, permit);
        if admitted {
            self.sessions.dispatch(call, responder);
        } else {
            let why = "The host has too many calls in hand. Try again later.";
            responder.answer(Err(Failure::new(Reason::Busy, why)));
        }
    }

    fn hung_up(&mut self, cause: Failure) {
        self.sessions.services().outbox.set_link(None);
        self.status.send_replace(Status::Down);
        if self.complaint.as_ref() != Some(&cause) {
            tracing::warn!(broker = %self.broker, %cause, "no link to the broker; dialling again");
            self.complaint = Some(cause);
        }
    }
}

impl Line {
    fn try_send(&self, message: link_request::Message) {
        let _ = self.outgoing.try_send(request(message));
    }

    /// Sends the last receipts and events, and waits for the broker to have read them.
    async fn finish(mut self, outbox: &Outbox) {
        while let Some(message) = outbox.pop() {
            let _ = self.outgoing.send(request(message)).await;
        }
        drop(self.outgoing);
        while let Some(Ok(_)) = self.incoming.next().await {}
    }
}

fn request(message: link_request::Message) -> LinkRequest {
    let message = Some(message);
    LinkRequest { message }
}

/// Sends what the outbox holds until something is received.
async fn exchange(line: Option<&mut Line>, outbox: &Outbox) -> (Attempt, Received) {
    let Some(line) = line else {
        return pending().await;
    };

    let send = async {
        while line.welcomed
            && let Ok(slot) = line.outgoing.reserve().await
        {
            slot.send(request(outbox.next().await));
        }
        pending().await
    };
    let received = tokio::select! {
        biased;
        never = send => never,
        received = line.incoming.next() => received,
    };

    let ended = || Failure::new(Reason::BrokerUnavailable, "The broker ended the link.");
    (line.attempt, received.unwrap_or_else(|| Err(ended())))
}
