//! The part of SOCKS 5 (RFC 1928) that a browser needs: CONNECT, without authentication.
//!
//! SOCKS rather than HTTP, since it carries every scheme as plain bytes: the proxy never parses,
//! rewrites or resends a request.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use url::Host;

const VERSION: u8 = 5;
const NO_AUTHENTICATION: u8 = 0;
const CONNECT: u8 = 1;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Destination {
    pub host: Host,
    pub port: u16,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Reply {
    Connected = 0,
    NotAllowed = 2,
    Unreachable = 4,
}

pub(super) async fn accept(
    client: &mut (impl AsyncRead + AsyncWrite + Unpin),
) -> io::Result<Destination> {
    if client.read_u8().await? != VERSION || !counted(client).await?.contains(&NO_AUTHENTICATION) {
        return Err(io::ErrorKind::InvalidData.into());
    }
    client.write_all(&[VERSION, NO_AUTHENTICATION]).await?;
    let [VERSION, CONNECT, 0, address_type] = client.read_u32().await?.to_be_bytes() else {
        return Err(io::ErrorKind::Unsupported.into());
    };
    let host = match address_type {
        1 => Host::Ipv4(Ipv4Addr::from(client.read_u32().await?)),
        3 => host_named(&counted(client).await?).ok_or(io::ErrorKind::InvalidData)?,
        4 => Host::Ipv6(Ipv6Addr::from(client.read_u128().await?)),
        _ => return Err(io::ErrorKind::InvalidData.into()),
    };
    Ok(Destination {
        host,
        port: client.read_u16().await?,
    })
}

pub(super) async fn reply(client: &mut (impl AsyncWrite + Unpin), reply: Reply) -> io::Result<()> {
    client
        .write_all(&[VERSION, reply as u8, 0, 1, 0, 0, 0, 0, 0, 0])
        .await
}

/// Reads a name as a URL's host is read, so that an address in any spelling is judged as that
/// address.
fn host_named(name: &[u8]) -> Option<Host> {
    let name = std::str::from_utf8(name).ok()?;
    if let Ok(address) = name.parse() {
        return Some(Host::Ipv6(address));
    }
    match Host::parse(name).ok()? {
        Host::Domain(name) => {
            let name = name.strip_suffix('.').unwrap_or(&name);
            // With an empty label, such as a second final dot, a denied name could pass as another.
            (!name.split('.').any(str::is_empty)).then(|| Host::Domain(name.to_owned()))
        }
        address => Some(address),
    }
}

async fn counted(client: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; client.read_u8().await?.into()];
    client.read_exact(&mut bytes).await?;
    Ok(bytes)
}
