//! Mutual TLS to whichever of several broker addresses answers first.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::select_ok;
use hyper_util::rt::TokioIo;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tonic::transport::{Channel, Endpoint, Uri};

use super::tls::crypto;
use crate::failure::from_transport;
use crate::text::quoted;
use crate::{Failure, Reason};

const MOST_ADDRESSES: usize = 16;
/// How long an address has to itself before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(250);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A connection with a call under way is given up after three such intervals of silence, so that a
/// call to a frozen broker moves to another.
const PING: Duration = Duration::from_secs(2);

type Fault = Box<dyn Error + Send + Sync>;

/// Makes channels that dial again, among the same addresses, whenever their connection is lost.
#[derive(Clone)]
pub struct Dialer {
    addresses: Arc<[Address]>,
    tls: TlsConnector,
}

/// A broker's `host:port`.
#[derive(Clone, Debug)]
pub struct Address {
    pub uri: Uri,
    /// Without the brackets of an IPv6 address.
    pub host: String,
    port: u16,
}

impl Dialer {
    /// `addresses` are separated by commas; the rest is PEM.
    pub fn new(
        addresses: &str,
        chain: &[u8],
        key: &[u8],
        authority: &[u8],
    ) -> Result<Self, Failure> {
        let settings = || -> Result<ClientConfig, Fault> {
            let mut roots = RootCertStore::empty();
            for root in CertificateDer::pem_slice_iter(authority) {
                roots.add(root?)?;
            }
            let chain = CertificateDer::pem_slice_iter(chain).collect::<Result<_, _>>()?;
            let builder = ClientConfig::builder_with_provider(crypto());
            let builder = builder.with_safe_default_protocol_versions()?;
            let key = PrivateKeyDer::from_pem_slice(key)?;
            let builder = builder.with_root_certificates(roots);
            Ok(builder.with_client_auth_cert(chain, key)?)
        };
        let addresses = parse_addresses(addresses)?.into();
        let mut settings = settings().map_err(|cause| {
            let why =
                format!("The identity's cert.pem, key.pem and ca.pem are unusable together ({cause}). Issue it again.");
            Failure::new(Reason::Unauthenticated, why)
        })?;
        settings.alpn_protocols = vec![b"h2".to_vec()];
        let tls = Arc::new(settings).into();
        Ok(Self { addresses, tls })
    }

    pub async fn connect(self) -> Result<Channel, Failure> {
        let addresses: Vec<String> = self.addresses.iter().map(ToString::to_string).collect();
        let endpoint = self.endpoint();
        let connector = tower::service_fn(move |_| self.clone().dial());

        let channel = endpoint.connect_with_connector(connector).await;
        channel.map_err(|error| {
            let failure = from_transport(&error);
            let why = format!("Cannot connect to {}. {failure}", addresses.join(" or "));
            Failure::new(failure.reason(), why)
        })
    }

    /// Connects at the first call.
    pub fn connect_lazy(self) -> Channel {
        self.endpoint()
            .connect_with_connector_lazy(tower::service_fn(move |_| self.clone().dial()))
    }

    /// Its URI says http only to keep tonic from adding TLS of its own.
    fn endpoint(&self) -> Endpoint {
        let origin = self.addresses.first().map(|address| address.uri.clone());
        Endpoint::from_static("http://broker")
            .origin(origin.unwrap_or_default())
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(PING)
            .keep_alive_timeout(PING * 2)
    }

    /// Starts at a random address, to spread the load. A frozen broker still accepts a connection,
    /// so an address has answered only once its handshake is done.
    async fn dial(self) -> Result<TokioIo<TlsStream<TcpStream>>, Fault> {
        let (count, tls) = (self.addresses.len(), &self.tls);
        let first = fastrand::usize(..count);
        let attempt = |(address, turn): (&Address, u32)| {
            let Address { host, port, .. } = address.clone();
            Box::pin(async move {
                if turn > 0 {
                    tokio::time::sleep(HEAD_START * turn).await;
                }
                let socket = TcpStream::connect((host.as_str(), port)).await?;
                socket.set_nodelay(true)?;
                Ok::<_, Fault>(tls.connect(ServerName::try_from(host)?, socket).await?)
            })
        };

        let in_turn = self.addresses.iter().cycle().skip(first).take(count);
        let attempts: Vec<_> = in_turn.zip(0..).map(attempt).collect();
        Ok(TokioIo::new(select_ok(attempts).await?.0))
    }
}

/// One or more `host:port`, separated by commas.
pub fn parse_addresses(text: &str) -> Result<Vec<Address>, Failure> {
    let addresses: Vec<Address> = text.split(',').map(str::parse).collect::<Result<_, _>>()?;
    if addresses.len() > MOST_ADDRESSES {
        let why = format!("Give at most {MOST_ADDRESSES} broker addresses.");
        return Err(Failure::invalid(why));
    }
    Ok(addresses)
}

impl std::str::FromStr for Address {
    type Err = Failure;

    fn from_str(text: &str) -> Result<Self, Failure> {
        let parse = || {
            let authority = text.trim().trim_start_matches("https://");
            let uri: Uri = format!("https://{authority}").parse().ok()?;
            let host = uri.host()?.trim_matches(['[', ']']).to_owned();
            let port = uri.port_u16()?;
            Some(Self { uri, host, port })
        };
        let form = "Write host:port, or several with commas between";
        parse().ok_or_else(|| {
            Failure::invalid(format!("{} is not a broker address. {form}.", quoted(text)))
        })
    }
}

impl std::fmt::Display for Address {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(self.uri.authority().map_or("", |it| it.as_str()))
    }
}
