//! The console's socket, and the URL that leads to it.

use std::io::ErrorKind;
use std::net::SocketAddr;

use axum::Router;
use countersign_proto::Failure;
use tokio::net::TcpListener;
use url::Url;

use super::guard::Site;
use crate::BrokerConfig;
use crate::config::{USUAL_ADDRESS, cannot_listen};
use crate::web::{self, Tls};

/// One that has become a WebSocket counts in `streams` instead.
const CONNECTIONS: usize = 256;

pub struct Listener {
    socket: TcpListener,
    tls: Option<Tls>,
    site: Site,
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
    pub(super) async fn run(self, router: Router) {
        web::serve(self.socket, self.tls, router, CONNECTIONS).await;
    }
}
