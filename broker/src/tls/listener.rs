//! Turns TCP connections into TLS connections that know who is at the other end.

use std::convert::Infallible;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use countersign_proto::certificate::Certified;
use countersign_proto::{Failure, Reason};
use futures_util::{Stream, StreamExt};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Sleep, sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tonic::transport::server::{Connected, TcpIncoming};

use super::Tls;
use crate::admission::Access;
use crate::metrics::Metrics;

const HANDSHAKE: Duration = Duration::from_secs(10);
const HANDSHAKES: usize = 4096;
/// Anybody can connect without a certificate, so such connections are few and short.
const ANONYMOUS_PEERS: usize = 256;
const ANONYMOUS_TIMEOUT: Duration = Duration::from_secs(30);

/// What the peer of a connection showed, if anything. Each of its requests has this among its
/// extensions.
#[derive(Clone, Default)]
pub struct Presented(Option<Arc<Result<Certified, Failure>>>);

pub struct Peer {
    stream: TlsStream<TcpStream>,
    presented: Presented,
    anonymous: Option<(Pin<Box<Sleep>>, OwnedSemaphorePermit)>,
}

pub fn accept(
    tls: Arc<Tls>,
    access: Arc<Access>,
    metrics: Arc<Metrics>,
    incoming: TcpIncoming,
) -> impl Stream<Item = Result<Peer, Infallible>> {
    let permits = Arc::new(Semaphore::new(ANONYMOUS_PEERS));
    let incoming = incoming.with_nodelay(Some(true));
    let sockets = incoming.filter_map(|accepted| async {
        if accepted.is_err() {
            // Out of descriptors, most likely, which trying again at once would not mend.
            sleep(Duration::from_millis(50)).await;
        }
        accepted.ok()
    });
    let handshake = move |socket| {
        let (tls, access, metrics) = (tls.clone(), access.clone(), metrics.clone());
        let shaking = handshake(tls, access, metrics, socket, permits.clone());
        tokio::spawn(timeout(HANDSHAKE, shaking))
    };
    sockets
        .map(handshake)
        .buffer_unordered(HANDSHAKES)
        .filter_map(|done| async { done.ok()?.ok()?.map(Ok) })
}

async fn handshake(
    tls: Arc<Tls>,
    access: Arc<Access>,
    metrics: Arc<Metrics>,
    socket: TcpStream,
    permits: Arc<Semaphore>,
) -> Option<Peer> {
    let acceptor = TlsAcceptor::from(Arc::clone(&tls.current.read().1));
    let stream = match acceptor.accept(socket).into_fallible().await {
        Ok(stream) => stream,
        Err((error, socket)) => {
            tracing::debug!(%error, peer = ?socket.peer_addr().ok(), "a TLS handshake failed");
            metrics.handshake_failed();
            // Closing with unread data resets the connection, and the peer would lose the alert
            // that says why.
            let (mut unread, mut nowhere) = (socket.take(64 << 10), tokio::io::sink());
            let drain = tokio::io::copy(&mut unread, &mut nowhere);
            let _ = timeout(Duration::from_secs(1), drain).await;
            return None;
        }
    };

    let (_, connection) = stream.get_ref();
    let leaf = connection.peer_certificates().and_then(<[_]>::first);
    let certified = leaf.map(|leaf| Certified::from_der(leaf));
    let is_own = |domain| tls.current.read().0.principal.trust_domain == domain;
    let anonymous = match &certified {
        Some(Ok(peer)) if is_own(peer.principal.trust_domain.as_str()) => {
            access.saw(peer);
            None
        }
        Some(_) | None => Some((
            Box::pin(sleep(ANONYMOUS_TIMEOUT)),
            permits.try_acquire_owned().ok()?,
        )),
    };
    Some(Peer {
        stream,
        presented: Presented(certified.map(Arc::new)),
        anonymous,
    })
}

impl Presented {
    pub fn certified(&self) -> Result<Certified, Failure> {
        self.0.as_deref().cloned().unwrap_or_else(|| {
            // Some TLS libraries hold back a certificate that is not from a CA that the server
            // names.
            let why = "The call came without a client certificate from this broker's CA. Use such an identity; \
                       `countersign pair` and `countersign join` make one.";
            Err(Failure::new(Reason::Unauthenticated, why))
        })
    }
}

impl Peer {
    fn stream(&mut self, context: &mut Context<'_>) -> io::Result<Pin<&mut TlsStream<TcpStream>>> {
        if let Some((deadline, _)) = &mut self.anonymous
            && deadline.as_mut().poll(context).is_ready()
        {
            return Err(io::ErrorKind::TimedOut.into());
        }
        Ok(Pin::new(&mut self.stream))
    }
}

impl Connected for Peer {
    type ConnectInfo = Presented;

    fn connect_info(&self) -> Presented {
        self.presented.clone()
    }
}

impl AsyncRead for Peer {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.get_mut().stream(context)?.poll_read(context, buffer)
    }
}

impl AsyncWrite for Peer {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.get_mut().stream(context)?.poll_write(context, bytes)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let stream = self.get_mut().stream(context)?;
        stream.poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().stream(context)?.poll_flush(context)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().stream(context)?.poll_shutdown(context)
    }
}
