//! A website that takes a payment and loses the reply, over each protocol that a browser speaks.

use std::convert::Infallible;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use axum::body::Body;
use countersign_proto::pem;
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::server::WebPkiClientVerifier;
use testkit::TestCa;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Barrier, mpsc};
use tokio_rustls::TlsAcceptor;

/// The page loads this many images at once, which leaves as many connections idle.
const IMAGES: usize = 4;

/// Of the sites that are given no other.
pub static CA: LazyLock<TestCa> = LazyLock::new(|| TestCa::new("shops"));

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    Plain,
    Tls12,
    Tls13,
    Http2,
}

/// How the connection that carried a payment ends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Loss {
    Close,
    Reset,
    /// With TLS's `close_notify` first.
    Shutdown,
    /// It stays open, and nothing more comes back.
    Silence,
}

#[derive(Clone)]
pub struct LossySite {
    pub origin: String,
    protocol: Protocol,
    payments: Arc<AtomicUsize>,
    images: Arc<Barrier>,
}

impl LossySite {
    pub async fn start(protocol: Protocol) -> Self {
        Self::start_under(protocol, &CA, None).await
    }

    /// With `clients`, it lets in only those who have a certificate from that CA.
    pub async fn start_under(protocol: Protocol, ca: &TestCa, clients: Option<&TestCa>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let scheme = if protocol == Protocol::Plain {
            "http"
        } else {
            "https"
        };
        let site = Self {
            origin: format!("{scheme}://{}", listener.local_addr().unwrap()),
            protocol,
            payments: Arc::default(),
            images: Barrier::new(IMAGES).into(),
        };

        let (serving, tls) = (site.clone(), acceptor(protocol, ca, clients));
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(serving.clone().accept(socket, tls.clone()));
            }
        });
        site
    }

    /// A page whose buttons each pay, and lose the reply in that way. A read after 10 s of silence
    /// makes Chromium send the HTTP/2 ping whose failure makes it resend.
    pub fn checkout(&self, loss: Loss) -> String {
        format!("{}/checkout?{loss:?}", self.origin)
    }

    pub fn take_payments(&self) -> usize {
        self.payments.swap(0, Ordering::SeqCst)
    }

    async fn accept(self, mut socket: TcpStream, tls: TlsAcceptor) -> Option<()> {
        let loss = if self.protocol == Protocol::Plain {
            self.serve(&mut socket).await?
        } else {
            let Ok(mut stream) = tls.accept(&mut socket).await else {
                // Closing with unread bytes would reset the connection, and lose the alert.
                let _ = tokio::io::copy(&mut socket, &mut tokio::io::sink()).await;
                return None;
            };
            self.serve(&mut stream).await?
        };

        match loss {
            Loss::Reset => {
                rustix::net::sockopt::set_socket_linger(&socket, Some(Duration::ZERO)).ok()
            }
            Loss::Silence => std::future::pending().await,
            Loss::Close | Loss::Shutdown => None,
        }
    }

    /// Returns when a payment has arrived, and leaves it unanswered.
    async fn serve(&self, stream: &mut (impl AsyncRead + AsyncWrite + Unpin)) -> Option<Loss> {
        let (paid, mut payments) = mpsc::unbounded_channel();
        let site = self.clone();
        let service =
            hyper::service::service_fn(move |request| site.clone().answer(request, paid.clone()));

        let io = TokioIo::new(&mut *stream);
        let connection = async {
            if self.protocol == Protocol::Http2 {
                http2::Builder::new(TokioExecutor::new())
                    .serve_connection(io, service)
                    .await
            } else {
                http1::Builder::new().serve_connection(io, service).await
            }
        };
        let loss = tokio::select! {
            _ = connection => None,
            loss = payments.recv() => loss,
        };

        if loss == Some(Loss::Shutdown) {
            stream.shutdown().await.ok()?;
        }
        loss
    }

    async fn answer(
        self,
        request: Request<Incoming>,
        paid: mpsc::UnboundedSender<Loss>,
    ) -> Result<Response<Body>, Infallible> {
        let (head, body) = request.into_parts();
        let query = head.uri.query().unwrap_or_default();
        let html = match head.uri.path() {
            "/checkout" => {
                let images = (0..IMAGES).map(|n| format!("<img src=/image?{n}>"));
                format!(
                    "<form method=post action=/pay?{query}><input type=hidden name=sum value=84>
                    <button>Form</button></form>
                    <button onclick=\"fetch('/pay?{query}', {{method: 'POST', body: '84'}})\">Script</button>
                    <button onclick=\"fetch('/pay?{query}', {{method: 'POST', body: '84'}});
                      setTimeout(() => fetch('/read'), 11000)\">Script, then read</button>
                    <button onclick=\"location = '/pay?{query}'\">Link</button>{}",
                    images.collect::<String>()
                )
            }
            "/image" => {
                self.images.wait().await;
                String::new()
            }
            "/pay" => {
                let _ = axum::body::to_bytes(Body::new(body), 100).await;
                self.payments.fetch_add(1, Ordering::SeqCst);
                let all = [Loss::Close, Loss::Reset, Loss::Shutdown, Loss::Silence];
                let loss = all.into_iter().find(|loss| format!("{loss:?}") == query);
                let _ = paid.send(loss.unwrap());
                std::future::pending().await
            }
            _ => String::new(),
        };

        let response = Response::builder()
            .header("content-type", "text/html")
            .header("cache-control", "no-store");
        Ok(response.body(html.into()).unwrap())
    }
}

fn acceptor(protocol: Protocol, ca: &TestCa, clients: Option<&TestCa>) -> TlsAcceptor {
    let (version, alpn) = match protocol {
        Protocol::Tls12 => (&rustls::version::TLS12, "http/1.1"),
        Protocol::Plain | Protocol::Tls13 => (&rustls::version::TLS13, "http/1.1"),
        Protocol::Http2 => (&rustls::version::TLS13, "h2"),
    };
    let (certificate, key) = ca.issue("127.0.0.1");
    let (chain, key) = (pem::certificates(&certificate), pem::private_key(&key));

    let provider = countersign_proto::credentials::crypto();
    let verifier = clients.map_or_else(WebPkiClientVerifier::no_client_auth, |ca| {
        let mut roots = rustls::RootCertStore::empty();
        roots.add_parsable_certificates(pem::certificates(&ca.pem()).unwrap());
        let builder = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
        builder.build().unwrap()
    });
    let mut config = rustls::ServerConfig::builder_with_provider(provider)
        .with_protocol_versions(&[version])
        .unwrap()
        .with_client_cert_verifier(verifier)
        .with_single_cert(chain.unwrap(), key.unwrap())
        .unwrap();
    config.alpn_protocols = vec![alpn.into()];
    Arc::new(config).into()
}
