//! A host without a browser. The ref `pay` is a button, `off` cannot be used, and every other ref
//! is a plain link.

use std::collections::HashMap;
use std::sync::Arc;

use countersign_proto::ids::{ActionId, random_token};
use countersign_proto::time::from_wire;
use countersign_proto::v1::host_service_client::HostServiceClient;
use countersign_proto::v1::link_request::Message;
use countersign_proto::v1::*;
use countersign_proto::{Failure, PROTOCOL_REVISION};
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_util::task::AbortOnDropHandle;
use tonic::transport::Channel;

#[derive(Clone)]
pub struct FakeHost {
    pub memory: Arc<Mutex<Memory>>,
    /// While true, actions run and do not end, and nothing is refused.
    pub hanging: watch::Sender<bool>,
}

#[derive(Default)]
pub struct Memory {
    pub journal_id: String,
    /// Session → proof.
    pub sessions: HashMap<String, String>,
    pub journal: HashMap<String, Receipt>,
    /// Every action that reached the "site", in order.
    pub ran: Vec<String>,
    pub discarded: Vec<String>,
    pub refusals: usize,
    pub controllers: HashMap<String, Controller>,
    /// Dispatches are lost on their way.
    pub deaf: bool,
    /// What each session's gate was last told.
    pub gates: HashMap<String, GateRules>,
}

/// Dropping it cuts the link.
pub struct FakeLink {
    outbox: mpsc::UnboundedSender<LinkRequest>,
    pub ended: AbortOnDropHandle<Failure>,
}

impl FakeHost {
    pub fn new() -> Self {
        let memory = Memory {
            journal_id: random_token(),
            ..Default::default()
        };
        Self {
            memory: Arc::new(memory.into()),
            hanging: watch::Sender::new(false),
        }
    }

    pub fn ran(&self) -> Vec<String> {
        self.memory.lock().ran.clone()
    }

    pub async fn connect(&self, channel: Channel, capacity: u32) -> Result<FakeLink, Failure> {
        self.connect_as(
            channel,
            HostInfo {
                capacity,
                ..Default::default()
            },
        )
        .await
    }

    pub async fn connect_as(&self, channel: Channel, info: HostInfo) -> Result<FakeLink, Failure> {
        let (outbox, messages) = mpsc::unbounded_channel();
        let hello = {
            let memory = self.memory.lock();
            let sessions = memory.sessions.clone().into_iter();
            Hello {
                protocol_revision: PROTOCOL_REVISION,
                info: Some(info),
                journal_id: memory.journal_id.clone(),
                sessions: sessions
                    .map(|(session_id, proof)| HostedSession { session_id, proof })
                    .collect(),
            }
        };
        send(&outbox, Message::Hello(hello));
        let mut inbound = HostServiceClient::new(channel)
            .link(UnboundedReceiverStream::new(messages))
            .await?
            .into_inner();
        let Some(link_response::Message::Welcome(welcome)) =
            inbound.message().await?.and_then(|first| first.message)
        else {
            panic!("the broker did not start with Welcome");
        };
        self.memory
            .lock()
            .sessions
            .retain(|id, _| welcome.session_ids.contains(id));
        let (host, replies) = (self.clone(), outbox.clone());
        let serving = async move {
            let mut beats = tokio::time::interval(from_wire(welcome.heartbeat));
            let mut calls = tokio::task::JoinSet::new();
            loop {
                tokio::select! {
                    _ = beats.tick() => send(&replies, Message::Heartbeat(Heartbeat::default())),
                    Some(_) = calls.join_next() => {}
                    message = inbound.message() => match message {
                        Ok(Some(LinkResponse { message: Some(link_response::Message::Call(call)) })) => {
                            calls.spawn(host.answer(call, replies.clone()));
                        }
                        Ok(Some(_)) => {}
                        Ok(None) => return Failure::default(),
                        Err(status) => return status.into(),
                    },
                }
            }
        };
        Ok(FakeLink {
            outbox,
            ended: AbortOnDropHandle::new(tokio::spawn(serving)),
        })
    }

    fn answer(
        &self,
        call: Call,
        replies: mpsc::UnboundedSender<LinkRequest>,
    ) -> impl Future<Output = ()> + use<> {
        let lost = matches!(call.kind, Some(call::Kind::Execute(_))) && self.memory.lock().deaf;
        let result = (!lost).then(|| self.memory.lock().take(call.session_id, call.kind.unwrap()));
        let mut hanging = self.hanging.subscribe();
        let hangs = *hanging.borrow()
            && matches!(
                result,
                Some(Some(reply::Result::Receipt(_) | reply::Result::Failure(_)))
            );
        async move {
            if hangs {
                let _ = hanging.wait_for(|hanging| !hanging).await;
            }
            if let Some(result) = result {
                send(
                    &replies,
                    Message::Reply(Reply {
                        call_id: call.call_id,
                        result,
                    }),
                );
            }
        }
    }
}

impl Memory {
    fn take(&mut self, session: String, call: call::Kind) -> Option<reply::Result> {
        if let call::Kind::Open(OpenCall { policy, .. })
        | call::Kind::Sync(SyncCall { policy, .. }) = &call
        {
            let gate = policy.clone().and_then(|policy| policy.gate);
            self.gates.insert(session.clone(), gate.unwrap_or_default());
        }

        match call {
            call::Kind::Open(open) => drop(self.sessions.insert(session, open.proof)),
            call::Kind::Close(_) => drop(self.sessions.remove(&session)),
            call::Kind::Sync(sync) => drop(self.controllers.insert(session, sync.controller())),
            call::Kind::Discard(discard) => self.discarded.push(discard.action_id),
            call::Kind::Observe(_) => return Some(reply::Result::Observation(page())),
            call::Kind::Screenshot(_) => {
                return Some(reply::Result::Screenshot(Screenshot::default()));
            }
            call::Kind::Logs(_) => return Some(reply::Result::Logs(Logs::default())),
            call::Kind::Preview(_) => {
                return Some(reply::Result::Preview(Preview {
                    jpeg: "jpeg".into(),
                    element: None,
                }));
            }
            call::Kind::Prepare(prepare) if clicks(&prepare, "off") => {
                self.refusals += 1;
                return Some(reply::Result::Failure(Failure::new(
                    Reason::DriverRejected,
                    "It is disabled.",
                )));
            }
            call::Kind::Prepare(prepare) => return Some(reply::Result::Binding(binding(prepare))),
            call::Kind::Execute(execute) => {
                let id = execute.prepared.unwrap().action_id;
                // Unlike a real host it runs a repeat, so that only the broker can be the reason
                // for "once".
                self.ran.push(id.clone());
                self.journal.insert(id, receipt(Dispatch::Dispatched, None));
                let observation = Some(page());
                return Some(reply::Result::Receipt(Receipt {
                    observation,
                    ..receipt(Dispatch::Dispatched, None)
                }));
            }
            call::Kind::Resolve(resolve) => {
                let barred = || {
                    receipt(
                        Dispatch::NotDispatched,
                        Some(Failure::new(Reason::HostUnavailable, "Barred.")),
                    )
                };
                return Some(reply::Result::Receipt(
                    self.journal
                        .entry(resolve.action_id)
                        .or_insert_with(barred)
                        .clone(),
                ));
            }
            _ => {}
        }
        None
    }
}

impl FakeLink {
    pub fn report(&self, session_id: &str, kind: session_event::Kind) {
        send(
            &self.outbox,
            Message::Event(SessionEvent {
                page_change: None,
                session_id: session_id.to_owned(),
                kind: Some(kind),
            }),
        );
    }

    /// Reports a held request, and returns its id.
    pub fn hold(&self, session_id: &str) -> String {
        let request = RequestSummary {
            method: "POST".into(),
            url: "https://shop.example/pay".into(),
            ..Default::default()
        };
        let binding = Some(Binding {
            request: Some(request),
            ..Default::default()
        });
        let action_id = ActionId::generate().to_string();
        let held = RequestHeld {
            action_id: action_id.clone(),
            binding,
            ..Default::default()
        };
        self.report(session_id, session_event::Kind::RequestHeld(held));
        action_id
    }
}

fn send(outbox: &mpsc::UnboundedSender<LinkRequest>, message: Message) {
    let _ = outbox.send(LinkRequest {
        message: Some(message),
    });
}

fn page() -> Observation {
    Observation {
        snapshot: "- button \"Pay\" [ref=pay]".into(),
        url: "https://shop.example/?a=1".into(),
        ..Default::default()
    }
}

fn clicks(prepare: &PrepareCall, target: &str) -> bool {
    matches!(&prepare.action, Some(Action { kind: Some(action::Kind::Click(click)) }) if click.r#ref == target)
}

pub fn binding(prepare: PrepareCall) -> Binding {
    let pays = clicks(&prepare, "pay");
    let (role, name, kind) = if pays {
        ("button", "Pay", ElementKind::Button)
    } else {
        ("link", "More", ElementKind::PlainLink)
    };
    let origin = "https://shop.example".to_owned();
    let element = Element {
        role: role.into(),
        name: name.into(),
        kind: kind.into(),
        origin: origin.clone(),
        ..Default::default()
    };
    Binding {
        action: prepare.action,
        elements: vec![element],
        artifacts: prepare.artifacts,
        origin,
        ..Default::default()
    }
}

pub fn receipt(dispatch: Dispatch, failure: Option<Failure>) -> Receipt {
    Receipt {
        outcome: Some(Outcome {
            dispatch: dispatch.into(),
            failure,
            ..Default::default()
        }),
        ..Default::default()
    }
}
