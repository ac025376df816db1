//! Matches replies to calls and hands events to listeners.

use std::collections::HashMap;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::protocol::types::Method;
use super::wire::{self, Incoming, Read};
use super::{Error, Ignored};

const SESSION_NOT_FOUND: i64 = -32001;

/// One browser's DevTools channel. It ends with [`Connection::close`], or when the last clone or
/// [`Session`] is dropped.
#[derive(Clone)]
pub struct Connection(Arc<Shared>);

/// The channel to one target: the browser itself, a tab, an out-of-process frame or a worker.
#[derive(Clone)]
pub struct Session {
    connection: Connection,
    id: SessionId,
}

/// Names a [`Session`]. The browser's own is empty.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SessionId(String);

/// A notification from the browser. Its parameters may hold typed text, so it has no `Debug`.
pub struct Event<'a> {
    pub method: &'a str,
    pub session: Session,
    params: &'a str,
}

/// The result of a command that is already on its way. Dropping it ignores the result and recalls
/// nothing.
pub struct Reply<T> {
    id: u64,
    method: &'static str,
    receiver: oneshot::Receiver<Answer>,
    shared: Weak<Shared>,
    result: PhantomData<fn() -> T>,
}

type Answer = Result<Box<RawValue>, Error>;
type Listener = Arc<dyn Fn(&Event<'_>) + Send + Sync>;

struct Shared {
    next_id: AtomicU64,
    /// `None` once the connection has ended.
    pending: Mutex<Option<HashMap<u64, Pending>>>,
    listeners: Mutex<Arc<[Listener]>>,
    outgoing: mpsc::UnboundedSender<Vec<u8>>,
    closed: CancellationToken,
}

struct Pending {
    session: SessionId,
    method: &'static str,
    sender: oneshot::Sender<Answer>,
    /// Lasts until the answer.
    _span: Option<tracing::Span>,
}

impl Connection {
    /// Starts the tasks that read and write, so it must be called inside a tokio runtime.
    pub fn new(
        reader: impl AsyncRead + Send + Unpin + 'static,
        writer: impl AsyncWrite + Send + Unpin + 'static,
    ) -> Self {
        let (outgoing, queue) = mpsc::unbounded_channel();
        let closed = CancellationToken::new();
        let shared = Arc::new(Shared {
            next_id: AtomicU64::new(1),
            pending: Mutex::new(Some(HashMap::new())),
            listeners: Mutex::default(),
            outgoing,
            closed: closed.clone(),
        });
        let weak = Arc::downgrade(&shared);
        tokio::spawn(async move {
            tokio::select! {
                _ = read_all(reader, &weak) => {}
                _ = write_all(writer, queue) => {}
                () = closed.cancelled() => {}
            }
            if let Some(shared) = weak.upgrade() {
                Connection(shared).close();
            }
        });
        Self(shared)
    }

    pub fn browser(&self) -> Session {
        self.session(SessionId::default())
    }

    pub fn session(&self, id: SessionId) -> Session {
        Session {
            connection: self.clone(),
            id,
        }
    }

    /// Calls `listener` for every event from now on, before any later reply is delivered: whoever
    /// gets a reply has seen the effect of all events that preceded it. The listener must not
    /// block. It may send commands.
    pub fn listen(&self, listener: impl Fn(&Event<'_>) + Send + Sync + 'static) {
        let mut listeners = self.0.listeners.lock();
        *listeners = listeners
            .iter()
            .cloned()
            .chain([Arc::new(listener) as Listener])
            .collect();
    }

    /// Closes the stream, upon which Chromium exits, and fails all calls.
    pub fn close(&self) {
        self.0.closed.cancel();
        self.0.pending.lock().take();
        // Listeners may hold sessions, and through them this connection.
        let listeners = std::mem::take(&mut *self.0.listeners.lock());
        drop(listeners);
    }

    pub async fn closed(&self) {
        self.0.closed.cancelled().await;
    }

    pub fn is_closed(&self) -> bool {
        self.0.closed.is_cancelled()
    }

    fn deliver(&self, message: Incoming<'_>) {
        if let Some(id) = message.id {
            return self
                .0
                .answer(id, |method| match (message.result, message.error) {
                    (Some(result), _) => Ok(result.to_owned()),
                    (None, Some(refusal)) if refusal.code == SESSION_NOT_FOUND => {
                        Err(Error::Detached)
                    }
                    (None, Some(refusal)) => Err(Error::Refused {
                        method,
                        message: refusal.message,
                    }),
                    (None, None) => Err(Error::Unreadable { method }),
                });
        }
        let event = Event {
            method: message.method.unwrap_or_default(),
            session: self.session(SessionId(message.session_id.unwrap_or_default().to_owned())),
            params: message.params.map_or("{}", RawValue::get),
        };
        let listeners = self.0.listeners.lock().clone();
        listeners.iter().for_each(|listener| listener(&event));
        self.fail_orphans(&event);
    }

    /// Chromium never answers what was pending in a target that has gone.
    fn fail_orphans(&self, event: &Event<'_>) {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Detached {
            session_id: SessionId,
        }
        let (session, error) = match event.method {
            "Target.detachedFromTarget" => (
                event.parse::<Detached>().map(|gone| gone.session_id),
                Error::Detached,
            ),
            "Inspector.targetCrashed" => (Some(event.session.id.clone()), Error::Crashed),
            _ => return,
        };
        if let (Some(session), Some(pending)) = (session, self.0.pending.lock().as_mut()) {
            for (_, call) in pending.extract_if(|_, call| call.session == session) {
                let _ = call.sender.send(Err(error.clone()));
            }
        }
    }
}

impl Session {
    pub fn id(&self) -> &SessionId {
        &self.id
    }

    pub fn connection(&self) -> &Connection {
        &self.connection
    }

    /// Sends a command at once, in the order of the calls, whether or not the reply is awaited.
    pub fn call<T, C: Method + Serialize>(&self, command: C) -> Reply<T> {
        self.call_raw(C::NAME, command)
    }

    /// Like [`Session::call`], for a command whose result holds nothing of interest.
    pub fn send<C: Method + Serialize>(&self, command: C) -> Reply<Ignored> {
        self.call(command)
    }

    pub fn send_raw(&self, method: &'static str, params: impl Serialize) -> Reply<Ignored> {
        self.call_raw(method, params)
    }

    pub fn call_raw<T>(&self, method: &'static str, params: impl Serialize) -> Reply<T> {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Outgoing<'a, P> {
            id: u64,
            method: &'static str,
            params: P,
            #[serde(skip_serializing_if = "str::is_empty")]
            session_id: &'a str,
        }
        let shared = &self.connection.0;
        let id = shared.next_id.fetch_add(1, Ordering::Relaxed);
        let (sender, receiver) = oneshot::channel();
        // Only within a broker's call, or each background command would be a trace of its own.
        let _span = tracing::Span::current()
            .id()
            .map(|_| tracing::debug_span!("cdp", otel.name = method));
        if let Some(pending) = shared.pending.lock().as_mut() {
            pending.insert(
                id,
                Pending {
                    session: self.id.clone(),
                    method,
                    sender,
                    _span,
                },
            );
        }
        match serde_json::to_vec(&Outgoing {
            id,
            method,
            params,
            session_id: &self.id.0,
        }) {
            Ok(message) => drop(shared.outgoing.send(message)),
            Err(error) => shared.answer(id, |method| {
                Err(Error::Refused {
                    method,
                    message: error.to_string(),
                })
            }),
        }
        Reply {
            id,
            method,
            receiver,
            shared: Arc::downgrade(shared),
            result: PhantomData,
        }
    }
}

impl<'a> Event<'a> {
    /// The parameters, or `None` if they lack something that `T` requires.
    pub fn parse<T: Deserialize<'a>>(&self) -> Option<T> {
        let parsed = serde_json::from_str(self.params).ok();
        if parsed.is_none() {
            tracing::debug!(
                method = self.method,
                "ignored an event that was not understood"
            );
        }
        parsed
    }
}

impl Reply<Ignored> {
    /// For a command that nobody waits for, and whose refusal would otherwise go unnoticed.
    pub(crate) fn log_refusal(self) {
        tokio::spawn(async move {
            if let Err(error @ Error::Refused { .. }) = self.await {
                tracing::debug!(%error, "a command that nothing waits for was refused");
            }
        });
    }
}

impl<T: DeserializeOwned> Future for Reply<T> {
    type Output = Result<T, Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let result =
            ready!(Pin::new(&mut self.receiver).poll(context)).unwrap_or(Err(Error::Closed))?;
        Poll::Ready(
            serde_json::from_str(result.get()).map_err(|_| Error::Unreadable {
                method: self.method,
            }),
        )
    }
}

impl<T> Drop for Reply<T> {
    fn drop(&mut self) {
        if let Some(shared) = self.shared.upgrade() {
            shared.take(self.id);
        }
    }
}

impl Shared {
    fn take(&self, id: u64) -> Option<Pending> {
        self.pending.lock().as_mut()?.remove(&id)
    }

    fn answer(&self, id: u64, answer: impl FnOnce(&'static str) -> Answer) {
        if let Some(call) = self.take(id) {
            let _ = call.sender.send(answer(call.method));
        }
    }
}

async fn read_all(reader: impl AsyncRead + Unpin, shared: &Weak<Shared>) -> Option<()> {
    let mut reader = BufReader::with_capacity(64 << 10, reader);
    let mut buffer = Vec::new();
    loop {
        let read = wire::read(&mut reader, &mut buffer, wire::MAX_MESSAGE)
            .await
            .ok()?;
        let connection = Connection(shared.upgrade()?);
        match read {
            Read::Message => match serde_json::from_str(&wire::repair(&buffer)) {
                Ok(message) => connection.deliver(message),
                Err(_) => tracing::warn!("ignored a message from the browser that is not JSON"),
            },
            Read::TooLarge(Some(id)) => connection
                .0
                .answer(id, |method| Err(Error::Unreadable { method })),
            Read::TooLarge(None) => tracing::warn!("ignored an oversized event from the browser"),
            Read::End => return None,
        }
    }
}

async fn write_all(
    mut writer: impl AsyncWrite + Unpin,
    mut queue: mpsc::UnboundedReceiver<Vec<u8>>,
) -> Option<()> {
    let mut batch = Vec::new();
    while queue.recv_many(&mut batch, 64).await > 0 {
        batch.push(Vec::new());
        writer.write_all(&batch.join(&0)).await.ok()?;
        writer.flush().await.ok()?;
        batch.clear();
    }
    None
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use tokio::io::DuplexStream;

    use super::*;

    fn connect() -> (Connection, DuplexStream) {
        let (ours, theirs) = tokio::io::duplex(4096);
        let (reader, writer) = tokio::io::split(ours);
        (Connection::new(reader, writer), theirs)
    }

    #[tokio::test]
    async fn replies_find_their_calls_in_any_order_and_after_earlier_events() {
        let (connection, mut browser) = connect();
        let seen = Arc::new(Mutex::new(Vec::new()));
        let log = seen.clone();
        connection.listen(move |event| log.lock().push(event.method.to_owned()));
        let first = connection.browser().call_raw::<Value>("A.first", json!({}));
        let second = connection
            .browser()
            .call_raw::<Value>("A.second", json!({}));
        let script =
            b"{\"method\":\"A.event\"}\0{\"id\":2,\"result\":2}\0{\"id\":1,\"result\":1}\0";
        browser.write_all(script).await.unwrap();
        assert_eq!(second.await, Ok(json!(2)));
        assert_eq!(*seen.lock(), ["A.event"]);
        assert_eq!(first.await, Ok(json!(1)));
    }

    #[tokio::test]
    async fn no_call_outlives_its_target_or_the_browser() {
        let (connection, mut browser) = connect();
        let in_tab = connection
            .session(SessionId("tab".into()))
            .call_raw::<Value>("A.call", json!({}));
        let in_browser = connection.browser().call_raw::<Value>("A.call", json!({}));
        let detached =
            b"{\"method\":\"Target.detachedFromTarget\",\"params\":{\"sessionId\":\"tab\"}}\0";
        browser.write_all(detached).await.unwrap();
        assert_eq!(in_tab.await, Err(Error::Detached));
        drop(browser);
        assert_eq!(in_browser.await, Err(Error::Closed));
        assert_eq!(
            connection
                .browser()
                .call_raw::<Value>("A.late", json!({}))
                .await,
            Err(Error::Closed)
        );
    }
}
