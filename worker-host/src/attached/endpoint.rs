//! The WebSocket on loopback. A connection reaches the hub only from an extension's origin and with
//! a valid secret.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use axum::Router;
use axum::extract::State;
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use countersign_proto::text::{clip, printable};
use countersign_proto::{Failure, Reason};
use futures_util::{SinkExt, StreamExt};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use serde::de::DeserializeOwned;
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, mpsc};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::timeout;

use super::hub::{Input, Peer};
use super::machine::Line;
use super::pairing::Pairing;
use super::wire::{Hello, Introduction, PROTOCOL, ToExtension};

/// How many connections may be at each step before admission, and for how long.
const STRANGERS: usize = 16;
const STRANGER_TIME: Duration = Duration::from_secs(10);
/// Room for the largest screenshot, in base64.
const MESSAGE_BYTES: usize = 64 << 20;
const OUTGOING: usize = 8192;
const SILENCE: Duration = Duration::from_secs(30);

#[derive(Clone)]
struct Admission {
    pairing: Pairing,
    inbox: mpsc::Sender<Input>,
    strangers: Arc<Semaphore>,
    lines: Arc<AtomicU64>,
}

/// The extension remembers the port, so the host does too.
pub(super) async fn bind(configured: u16, pairing: &Pairing) -> Result<TcpListener, Failure> {
    let port = match configured {
        0 => pairing.port()?,
        port => port,
    };
    let listening = async {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
        Ok((listener.local_addr()?.port(), listener))
    };
    let (bound, listener) = listening.await.map_err(|error: std::io::Error| {
        let why = format!(
            "Cannot listen for the extension on 127.0.0.1:{port}: {error}. Free that port, or set another `port` under \
             [host.attached] and pair the browser again."
        );
        Failure::new(Reason::Busy, why)
    })?;
    pairing.set_port(bound)?;
    Ok(listener)
}

pub(super) async fn serve(listener: TcpListener, pairing: Pairing, inbox: mpsc::Sender<Input>) {
    let admission = Admission {
        pairing,
        inbox,
        strangers: Arc::new(Semaphore::new(STRANGERS)),
        lines: Arc::default(),
    };
    let service = TowerToHyperService::new(Router::new().fallback(upgrade).with_state(admission));
    let mut requests = JoinSet::new();
    loop {
        tokio::select! {
            Some(_) = requests.join_next() => {}
            accepted = listener.accept(), if requests.len() < STRANGERS => match accepted {
                Ok((stream, _)) => {
                    let _ = stream.set_nodelay(true);
                    let http = hyper::server::conn::http1::Builder::new();
                    let request = http.serve_connection(TokioIo::new(stream), service.clone()).with_upgrades();
                    requests.spawn(timeout(STRANGER_TIME, request));
                }
                // Out of descriptors, most likely: asking again at once would spin.
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            },
        }
    }
}

async fn upgrade(
    State(admission): State<Admission>,
    headers: HeaderMap,
    request: WebSocketUpgrade,
) -> Response {
    // A browser sets this header itself, so no web page can claim to be an extension.
    let origin = headers.get(header::ORIGIN).and_then(|it| it.to_str().ok());
    let Some(origin) = origin.filter(|it| is_extension(it)).map(str::to_owned) else {
        let why = "Only the Countersign extension can connect here.";
        return (StatusCode::FORBIDDEN, why).into_response();
    };
    let Ok(stranger) = admission.strangers.clone().try_acquire_owned() else {
        return StatusCode::SERVICE_UNAVAILABLE.into_response();
    };

    request
        .max_message_size(MESSAGE_BYTES)
        .max_frame_size(MESSAGE_BYTES)
        .on_upgrade(async move |mut socket| {
            let (outgoing, queue) = mpsc::channel(OUTGOING);
            let admitting = admission.admit(&mut socket, origin, outgoing);
            let admitted = timeout(STRANGER_TIME, admitting).await;
            drop(stranger);

            match admitted {
                Ok(Ok(Some(peer))) => admission.converse(socket, peer, queue).await,
                Ok(Err(failure)) => {
                    tracing::warn!(%failure, "the extension was turned away");
                    let (why, unpaired) = (&failure.message, false);
                    send(&mut socket, ToExtension::Goodbye { why, unpaired }).await;
                }
                Ok(Ok(None)) | Err(_) => tracing::debug!("a connection showed no valid token"),
            }
        })
}

impl Admission {
    async fn admit(
        &self,
        socket: &mut WebSocket,
        origin: String,
        outgoing: mpsc::Sender<String>,
    ) -> Result<Option<Peer>, Failure> {
        let Some(Hello { protocol, nonce }) = receive(socket).await else {
            return Ok(None);
        };
        if protocol != PROTOCOL {
            let why = "The extension does not match the host. Run `countersign extension` again, and reload it.";
            return Err(Failure::new(Reason::DriverIncompatible, why));
        }

        let proofs = self.pairing.proofs(&nonce, SystemTime::now())?;
        send(socket, ToExtension::Challenge { proofs }).await;
        let Some(shown) = receive::<Introduction>(socket).await else {
            return Ok(None);
        };

        let pairing = self.pairing.clone();
        let admit = move || pairing.admit(&shown.secret, &origin, SystemTime::now());
        let admitted = spawn_blocking(admit).await;
        let admission = admitted.map_err(|error| Failure::internal(error.to_string()))??;

        let [version, browser] = [shown.version, shown.browser].map(|it| printable(&clip(&it, 64)));
        let line = Line(self.lines.fetch_add(1, Ordering::Relaxed));
        Ok(admission.map(|admission| Peer {
            line,
            admission,
            version,
            browser,
            serves_several: shown.serves_several,
            outgoing,
        }))
    }

    /// Ends when the hub drops the peer, once what it had queued is written.
    async fn converse(&self, socket: WebSocket, peer: Peer, mut queue: mpsc::Receiver<String>) {
        let (line, (mut writer, mut reader)) = (peer.line, socket.split());
        let write = async {
            let mut batch = Vec::new();
            while queue.recv_many(&mut batch, 64).await > 0 {
                for text in batch.drain(..) {
                    writer.feed(Message::text(text)).await.ok()?;
                }
                writer.flush().await.ok()?;
            }
            writer.close().await.ok()
        };
        let read = async {
            let connected = Input::Connected(Box::new(peer));
            self.inbox.send(connected).await.ok()?;
            while let Message::Text(text) = timeout(SILENCE, reader.next()).await.ok()??.ok()? {
                self.inbox.send(Input::Said(line, text)).await.ok()?;
            }
            Some(())
        };
        tokio::select! {
            _ = write => {}
            _ = read => {}
        }
        let _ = self.inbox.send(Input::Lost(line)).await;
    }
}

fn is_extension(origin: &str) -> bool {
    let id = origin.strip_prefix("chrome-extension://");
    id.is_some_and(|id| id.len() == 32 && id.bytes().all(|letter| matches!(letter, b'a'..=b'p')))
}

async fn receive<T: DeserializeOwned>(socket: &mut WebSocket) -> Option<T> {
    serde_json::from_str(socket.recv().await?.ok()?.to_text().ok()?).ok()
}

async fn send(socket: &mut WebSocket, message: ToExtension<'_>) {
    let _ = socket.send(Message::text(message.text())).await;
}
