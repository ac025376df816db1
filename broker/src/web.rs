//! Serves a bounded number of HTTP/1 connections, in TLS if there is a certificate. The console and
//! the MCP server's HTTP endpoint both use it.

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

/// For a handshake, and for the head of each request, so it also ends idle connections.
const TIMEOUT: Duration = Duration::from_secs(15);

/// The operator's certificate, which is read again when its files change.
pub struct Tls {
    files: [PathBuf; 2],
    digests: [Option<String>; 2],
    acceptor: TlsAcceptor,
}

/// Connections beyond `most` wait in the system's backlog. Dropping the future ends them all.
pub async fn serve(socket: TcpListener, mut tls: Option<Tls>, router: Router, most: usize) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            Some(_) = connections.join_next() => {}
            accepted = socket.accept(), if connections.len() < most => match accepted {
                Ok((stream, _)) => {
                    connections.spawn(connect(stream, tls.as_mut().map(Tls::current), router.clone()));
                }
                // Most likely out of descriptors, which trying again at once would not mend.
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            },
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
    /// `files` are the certificate and its key.
    pub fn load(files: [PathBuf; 2]) -> Result<Self, Failure> {
        let digests = digests(&files);
        let [certificate, key] = &files;
        let refuse = |why: &dyn std::fmt::Display| {
            Failure::invalid(format!(
                "Cannot use the certificate {} with the key {}: {why}. Both must be PEM files, and belong \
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
                    tracing::warn!(%failure, "the previous certificate stays in use")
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
