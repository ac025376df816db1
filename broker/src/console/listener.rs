//! The console's socket: a bounded number of HTTP/1 connections, in TLS where that is configured.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use countersign_proto::Failure;
use countersign_proto::digest::sha256_hex;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use url::Url;

use super::guard::Site;
use crate::BrokerConfig;
use crate::config::USUAL_ADDRESS;
use crate::config::cannot_listen;

/// Further connections wait in the system's backlog. One that has become a WebSocket counts in
/// `streams` instead.
const CONNECTIONS: usize = 256;
/// For a handshake, and for the head of each request, so it also ends idle connections.
const TIMEOUT: Duration = Duration::from_secs(15);

pub struct Listener {
    socket: TcpListener,
    tls: Option<Tls>,
    site: Site,
}

/// The operator's certificate, which is read again when its files change.
struct Tls {
    files: [PathBuf; 2],
    digests: [Option<String>; 2],
    acceptor: TlsAcceptor,
}

impl Listener {
    /// `None` if the console is off.
    pub async fn bind(config: &BrokerConfig) -> Result<Option<Self>, Failure> {
        config.check_console()?;
        let Some(address) = config.console else {
            return Ok(None);
        };
        let certificate = config.console_certificate.clone();
        let files = certificate.zip(config.console_key.clone());
        let tls = files.map(|files| Tls::load(files.into())).transpose()?;

        // A second broker on the machine should just start. Links carry the port, unless a fixed
        // URL leads to it.
        let movable = address == USUAL_ADDRESS && config.console_url.is_none();
        let socket = match TcpListener::bind(address).await {
            Err(error) if movable && error.kind() == ErrorKind::AddrInUse => {
                TcpListener::bind(SocketAddr::new(address.ip(), 0)).await
            }
            bound => bound,
        };
        let refuse = |error| cannot_listen(address, &error, "`console` under [broker]");
        let socket = socket.map_err(refuse)?;

        let scheme = if tls.is_some() { "https" } else { "http" };
        let bound = socket.local_addr().map_err(refuse)?;
        let own = Url::parse(&format!("{scheme}://{bound}")).ok();
        let Some(url) = config.console_url.clone().or(own) else {
            let why = format!("No link can lead to {address}. Set `console_url` under [broker].");
            return Err(Failure::invalid(why));
        };
        let site = Site { url, scheme };
        Ok(Some(Self { socket, tls, site }))
    }

    pub fn url(&self) -> &Url {
        &self.site.url
    }

    pub(super) fn site(&self) -> Site {
        self.site.clone()
    }

    /// Dropping the future ends the connections.
    pub(super) async fn run(mut self, router: Router) {
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                Some(_) = connections.join_next() => {}
                accepted = self.socket.accept(), if connections.len() < CONNECTIONS => match accepted {
                    Ok((stream, _)) => {
                        connections.spawn(connect(stream, self.tls.as_mut().map(Tls::current), router.clone()));
                    }
                    // Most likely out of descriptors, which trying again at once would not mend.
                    Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
                },
            }
        }
    }
}

async fn connect(stream: TcpStream, tls: Option<TlsAcceptor>, router: Router) {
    let _ = stream.set_nodelay(true);
    let Some(tls) = tls else {
        return answer(stream, router).await;
    };
    if let Ok(Ok(stream)) = tokio::time::timeout(TIMEOUT, tls.accept(stream)).await {
        answer(stream, router).await;
    }
}

async fn answer(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static, router: Router) {
    let mut http = hyper::server::conn::http1::Builder::new();
    http.timer(TokioTimer::new())
        .header_read_timeout(TIMEOUT)
        .max_buf_size(64 << 10);
    let connection = http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router));
    let _ = connection.with_upgrades().await;
}

impl Tls {
    fn load(files: [PathBuf; 2]) -> Result<Self, Failure> {
        let digests = digests(&files);
        let [certificate, key] = &files;
        let refuse = |why: &dyn std::fmt::Display| {
            Failure::invalid(format!(
                "Cannot use the console's certificate {} with the key {}: {why}. Both must be PEM files, and belong \
                 together.",
                certificate.display(),
                key.display()
            ))
        };

        let chain = CertificateDer::pem_file_iter(certificate)
            .and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let chain = chain.map_err(|error| refuse(&error))?;
        let private = PrivateKeyDer::from_pem_file(key).map_err(|error| refuse(&error))?;
        let config = ServerConfig::builder_with_provider(countersign_proto::credentials::crypto())
            .with_safe_default_protocol_versions()
            .map(|builder| builder.with_no_client_auth())
            .and_then(|builder| builder.with_single_cert(chain, private))
            .map_err(|error| refuse(&error))?;
        Ok(Self {
            files,
            digests,
            acceptor: Arc::new(config).into(),
        })
    }

    fn current(&mut self) -> TlsAcceptor {
        let now = digests(&self.files);
        if now != self.digests {
            self.digests = now;
            match Self::load(self.files.clone()) {
                Ok(renewed) => *self = renewed,
                // A renewal may have written only one of the two files so far.
                Err(failure) => {
                    tracing::warn!(%failure, "the console keeps its previous certificate")
                }
            }
        }
        self.acceptor.clone()
    }
}

/// Of their content, since a renewal can leave a file's time as it was.
fn digests(files: &[PathBuf; 2]) -> [Option<String>; 2] {
    let digest = |file| Some(sha256_hex(&std::fs::read(file).ok()?));
    files.each_ref().map(digest)
}
