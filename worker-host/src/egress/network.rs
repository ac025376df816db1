//! The proxy's way to the network, behind an interface so that tests can name any address without
//! reaching it.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use url::Host;

/// How long an address has to itself before the next is tried beside it (RFC 8305).
const HEAD_START: Duration = Duration::from_millis(250);

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

#[async_trait]
pub trait Network: Send + Sync {
    async fn resolve(&self, name: &str) -> io::Result<Vec<IpAddr>>;
    async fn dial(&self, address: SocketAddr) -> io::Result<Box<dyn Stream>>;
}

/// The machine's resolver and TCP.
#[derive(Debug)]
pub struct SystemNetwork;

#[async_trait]
impl Network for SystemNetwork {
    async fn resolve(&self, name: &str) -> io::Result<Vec<IpAddr>> {
        // As in a browser, these names never go to DNS (RFC 6761).
        if name.rsplit('.').next() == Some("localhost") {
            return Ok(vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]);
        }
        let found = tokio::net::lookup_host((name, 0)).await?;
        Ok(found.map(|address| address.ip()).collect())
    }

    async fn dial(&self, address: SocketAddr) -> io::Result<Box<dyn Stream>> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        Ok(Box::new(stream))
    }
}

pub(super) async fn addresses_of(network: &dyn Network, host: &Host) -> io::Result<Vec<IpAddr>> {
    match host {
        Host::Ipv4(address) => Ok(vec![(*address).into()]),
        Host::Ipv6(address) => Ok(vec![(*address).into()]),
        Host::Domain(name) => network.resolve(name).await,
    }
}

/// The first connection that any of the addresses gives.
pub(super) async fn dial_any(
    network: &dyn Network,
    addresses: &[IpAddr],
    port: u16,
) -> io::Result<Box<dyn Stream>> {
    let mut untried = addresses.iter();
    let mut attempts = FuturesUnordered::new();
    let mut first_error = None;
    loop {
        let next = untried.next().map(|ip| SocketAddr::new(*ip, port));
        attempts.extend(next.map(|address| network.dial(address)));
        match tokio::time::timeout(HEAD_START, attempts.next()).await {
            Ok(Some(Ok(stream))) => return Ok(stream),
            Ok(Some(Err(error))) => first_error = first_error.or(Some(error)),
            Ok(None) => {
                let no_address = || io::Error::other("the name has no address");
                return Err(first_error.unwrap_or_else(no_address));
            }
            Err(_) => {}
        }
    }
}
