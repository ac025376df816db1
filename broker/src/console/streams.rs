//! The streaming calls, each on a WebSocket of its own.
//!
//! The page opens with `{token, request}`, and gets `{item}` messages, then `{done}` or
//! `{failure}`. It answers each item, and the next is read only then. So frames never pile up in a
//! socket's buffers: a slow viewer gets the newest.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::extract::{Path, State};
use axum::response::Response;
use countersign_proto::certificate::Certified;
use countersign_proto::identity::Principal;
use countersign_proto::v1::admin_service_server::AdminService;
use countersign_proto::v1::approval_service_server::ApprovalService;
use countersign_proto::{Failure, Reason, json};
use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout};
use tonic::Status;

use super::Console;
use super::calls::{Refusal, failure_json, no_such_method, parse, request};
use crate::saved_sign_ins::is_link_token;

const IN_ALL: usize = 512;
const PER_IDENTITY: usize = 64;
/// How long a socket may take to say who it is.
const GREETING: Duration = Duration::from_secs(5);
/// How often the sign-in is checked again, and the page is sent a sign of life.
const BEAT: Duration = Duration::from_secs(2);
/// After this long without a word the viewer counts as gone, so that no host casts to a closed
/// laptop.
const SILENCE: Duration = Duration::from_secs(30);

type Items = BoxStream<'static, Result<Value, Failure>>;

/// Bounds the open sockets.
pub struct SocketLimits {
    all: Arc<Semaphore>,
    /// Each permit keeps its semaphore alive.
    own: Mutex<HashMap<Principal, Weak<Semaphore>>>,
}

#[derive(Deserialize)]
struct Greeting {
    token: String,
    request: Value,
}

pub async fn watch(
    State(console): State<Console>,
    Path(method): Path<String>,
    upgrade: WebSocketUpgrade,
) -> Result<Response, Refusal> {
    let permit = Arc::clone(&console.permits.all).try_acquire_owned();
    let permit = permit.map_err(|_| crowded())?;
    let upgrade = upgrade
        .read_buffer_size(4096)
        .max_frame_size(4096)
        .max_message_size(4096);
    Ok(upgrade.on_upgrade(async move |mut socket| {
        let last = match console.stream(&method, &mut socket).await {
            Ok(()) => json!({ "done": true }),
            Err(failure) => failure_json(&failure),
        };
        let last = Message::text(last.to_string());
        if send(&mut socket, last).await.is_ok() {
            // Closing with an answer unread would reset the connection, and could lose that last
            // message.
            let _ = send(&mut socket, Message::Close(None)).await;
            let drain = async { while let Some(Ok(_)) = socket.recv().await {} };
            let _ = timeout(GREETING, drain).await;
        }
        drop(permit);
    }))
}

impl Console {
    async fn stream(&self, method: &str, socket: &mut WebSocket) -> Result<(), Failure> {
        let Ok(Some(Ok(Message::Text(greeting)))) = timeout(GREETING, socket.recv()).await else {
            return Err(gone());
        };
        let Greeting { token, request } = parse(greeting.as_bytes())?;
        let (who, request) = if is_link_token(&token) && method == "WatchScreen" {
            let (who, session_id) = self.visit(&token).await?;
            (who, json!({ "session_id": session_id }))
        } else {
            (self.admit(&token).await?.holder, request)
        };
        let _permit = self.permits.take(&who.principal)?;
        let mut items = self.open(method, who, request).await?;

        let mut beats = tokio::time::interval(BEAT);
        beats.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let (mut wanted, mut heard) = (true, Instant::now());
        loop {
            tokio::select! {
                item = items.next(), if wanted => {
                    let Some(item) = item else { return Ok(()) };
                    if item.is_err() {
                        self.recheck(&token).await?;
                    }
                    send(socket, Message::text(json!({ "item": item? }).to_string())).await?;
                    wanted = false;
                }
                message = socket.recv() => {
                    match message {
                        Some(Ok(Message::Text(_))) => wanted = true,
                        Some(Ok(Message::Ping(_) | Message::Pong(_))) => {}
                        Some(Ok(Message::Binary(_) | Message::Close(_)) | Err(_)) | None => return Err(gone()),
                    }
                    heard = Instant::now();
                }
                _ = beats.tick() => {
                    self.recheck(&token).await?;
                    if heard.elapsed() > SILENCE {
                        return Err(gone());
                    }
                    // The browser answers the ping by itself and hides it from the page, which
                    // needs the other.
                    send(socket, Message::Ping(Default::default())).await?;
                    send(socket, Message::text("{}")).await?;
                }
            }
        }
    }

    /// Fails once the sign-in has ended. Being over the rate limit is no reason to end a stream.
    async fn recheck(&self, token: &str) -> Result<(), Failure> {
        let admitted = match is_link_token(token) {
            true => self.visit(token).await.map(drop),
            false => self.admit(token).await.map(drop),
        };
        match admitted {
            Err(why) if why.reason() != Reason::Busy => Err(why),
            _ => Ok(()),
        }
    }

    async fn open(&self, method: &str, who: Certified, body: Value) -> Result<Items, Failure> {
        match method {
            "WatchApprovals" => as_json(self.api.watch_approvals(request(who, body)?).await),
            "WatchScreen" => as_json(self.api.watch_screen(request(who, body)?).await),
            "ReadAudit" => as_json(self.api.read_audit(request(who, body)?).await),
            _ => Err(no_such_method(method)),
        }
    }
}

impl SocketLimits {
    fn take(&self, who: &Principal) -> Result<OwnedSemaphorePermit, Failure> {
        let mut own = self.own.lock();
        own.retain(|_, permits| permits.strong_count() > 0);
        let held = own.get(who).and_then(Weak::upgrade);
        let permits = held.unwrap_or_else(|| Arc::new(Semaphore::new(PER_IDENTITY)));
        own.insert(who.clone(), Arc::downgrade(&permits));
        permits.try_acquire_owned().map_err(|_| crowded())
    }
}

impl Default for SocketLimits {
    fn default() -> Self {
        Self {
            all: Arc::new(Semaphore::new(IN_ALL)),
            own: Mutex::default(),
        }
    }
}

fn as_json<M: prost::Name>(
    answer: Result<tonic::Response<impl Stream<Item = Result<M, Status>> + Send + 'static>, Status>,
) -> Result<Items, Failure> {
    let items = answer?.into_inner();
    Ok(items.map(|item| json::to_value(&item?)).boxed())
}

async fn send(socket: &mut WebSocket, message: Message) -> Result<(), Failure> {
    let sent = timeout(SILENCE, socket.send(message)).await;
    sent.ok().and_then(Result::ok).ok_or_else(gone)
}

fn gone() -> Failure {
    let why = "The broker heard nothing from this page for too long.";
    Failure::new(Reason::Timeout, why)
}

fn crowded() -> Failure {
    let why = "The console is open in too many tabs. Close some.";
    Failure::new(Reason::Busy, why)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_identitys_sockets_are_bounded_and_leave_room_for_others() {
        let permits = SocketLimits::default();
        let [a, b] =
            ["a", "b"].map(|name| format!("spiffe://d/t/approver/{name}").parse().unwrap());
        let mut taken: Vec<_> = (0..1000).filter_map(|_| permits.take(&a).ok()).collect();
        assert_eq!(taken.len(), PER_IDENTITY);
        assert!(permits.take(&b).is_ok());
        taken.pop();
        assert!(permits.take(&a).is_ok());
    }
}
