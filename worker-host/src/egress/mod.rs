//! A session's only way to the network: a proxy that resolves a name once, requires every answer to
//! be permitted, and dials those addresses itself.

mod chain;
mod client_tls;
mod flights;
mod network;
mod policy;
mod records;
mod socks;
#[cfg(test)]
mod tests;
mod tls_trouble;
mod tunnel;
mod upstream;

use std::collections::VecDeque;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use client_tls::ClientTls;
use countersign_proto::origin::Origin;
use countersign_proto::v1::BlockedConnection;
use countersign_proto::{Failure, Reason};
use flights::Flights;
pub(crate) use flights::ResendGuard;
pub use network::{Network, Stream, SystemNetwork};
use parking_lot::Mutex;
pub use policy::{Blocked, Policy};
use socks::{Destination, Reply};
use tls_trouble::TlsTrouble;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use tunnel::Tunnel;
use upstream::Resolver;
pub(crate) use upstream::Upstream;

const CONNECTIONS: usize = 512;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
/// Where the upstream proxy resolves names, the host's own DNS may never answer.
const OPTIONAL_LOOKUP_TIMEOUT: Duration = Duration::from_secs(1);
/// For this long, a failure of the proxy's own TLS is taken for the cause of a failed load.
const TLS_TROUBLE_LIFETIME: Duration = Duration::from_secs(15);
const TLS_BUFFER_BYTES: usize = 64 << 10;
const TROUBLES_KEPT: usize = 64;
/// The first byte of every TLS connection, and of no HTTP request.
const TLS_HANDSHAKE: u8 = 0x16;

pub struct Egress {
    network: Arc<dyn Network>,
    route: Route,
    policy: watch::Sender<Arc<Policy>>,
    /// The browser learns only that the proxy failed, so the causes are kept here.
    troubles: Mutex<VecDeque<(Destination, Trouble)>>,
    flights: Flights,
    on_blocked: Box<dyn Fn(BlockedConnection) + Send + Sync>,
    closing: CancellationToken,
}

/// What lies between the proxy and a site.
#[derive(Default)]
pub(crate) struct Route {
    pub upstream: Option<Upstream>,
    pub client_tls: Option<ClientTls>,
}

#[derive(Clone, Debug)]
enum Trouble {
    Blocked(Blocked),
    Unreachable(String),
    /// With its remedy.
    Upstream(String),
    Tls(TlsTrouble, Instant),
}

impl Egress {
    pub fn new(
        network: Arc<dyn Network>,
        policy: Policy,
        on_blocked: impl Fn(BlockedConnection) + Send + Sync + 'static,
    ) -> Arc<Self> {
        Self::by_route(network, Route::default(), policy, on_blocked)
    }

    pub(crate) fn by_route(
        network: Arc<dyn Network>,
        route: Route,
        policy: Policy,
        on_blocked: impl Fn(BlockedConnection) + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self {
            network,
            route,
            policy: watch::Sender::new(policy.into()),
            troubles: Mutex::default(),
            flights: Flights::default(),
            on_blocked: Box::new(on_blocked),
            closing: CancellationToken::new(),
        })
    }

    /// Serves the browser until [`Self::close`]. Once this has returned, no connection is left.
    pub async fn serve(self: Arc<Self>, listener: TcpListener) {
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                biased;
                () = self.closing.cancelled() => break,
                Some(_) = connections.join_next() => {}
                accepted = listener.accept(), if connections.len() < CONNECTIONS => match accepted {
                    Ok((client, _)) => {
                        let _ = client.set_nodelay(true);
                        let egress = self.clone();
                        connections.spawn(async move { egress.relay(client).await });
                    }
                    // Out of descriptors, most likely: asking again at once would spin.
                    Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
                },
            }
        }
        drop(listener);
        connections.shutdown().await;
    }

    pub fn close(&self) {
        self.closing.cancel();
    }

    /// Also cuts the open connections that the new policy would refuse.
    pub fn set_policy(&self, policy: Policy) {
        self.policy.send_replace(policy.into());
    }

    /// Refuses, and reports, an origin that can be ruled out without resolving it.
    pub fn admit(&self, origin: &Origin) -> Result<(), Failure> {
        let policy = self.policy();
        policy.check(origin, &[]).map_err(|blocked| {
            self.report(origin, blocked);
            policy.explain(blocked, origin)
        })
    }

    /// For a browser that dials by itself: whether all that the origin's name resolves to is
    /// permitted.
    pub fn admit_at(&self, origin: &Origin, addresses: &[IpAddr]) -> bool {
        let Err(blocked) = self.policy().check(origin, addresses) else {
            return true;
        };
        self.report(origin, blocked);
        self.remember(destination_of(origin), Trouble::Blocked(blocked));
        false
    }

    /// Call this before the browser sends a write to `origin`.
    pub(crate) fn guard_against_resend(&self, origin: &Origin) -> ResendGuard {
        let mut guard = self.flights.begin(destination_of(origin));
        guard.forbidden = self.policy().check(origin, &[]).is_err();
        guard
    }

    /// Why the last connection to this origin failed, if the proxy knows.
    pub fn explain(&self, origin: &Origin) -> Option<Failure> {
        let policy = self.policy();
        if let Err(blocked) = policy.check(origin, &[]) {
            return Some(policy.explain(blocked, origin));
        }

        Some(self.describe(self.last_trouble(origin)?, origin))
    }

    /// Why a page did not load, given the browser's name for the error. To the browser, a refused,
    /// mistyped or dead site is only a proxy that failed.
    pub(crate) fn explain_load(&self, origin: &Origin, error: &str) -> Option<Failure> {
        let known = self.explain(origin);
        if error.contains("SOCKS") || known.as_ref().map(Failure::reason) == Some(Reason::Denied) {
            return known;
        }

        let trouble = match self.last_trouble(origin) {
            Some(Trouble::Tls(trouble, at)) if at.elapsed() < TLS_TROUBLE_LIFETIME => trouble,
            _ => TlsTrouble::of_browser(error)?,
        };
        let failure = self.describe(Trouble::Tls(trouble, Instant::now()), origin);
        Some(failure.with("net_error", error))
    }

    fn last_trouble(&self, origin: &Origin) -> Option<Trouble> {
        let (troubles, wanted) = (self.troubles.lock(), destination_of(origin));
        let (_, trouble) = troubles.iter().rfind(|(to, _)| *to == wanted)?;
        Some(trouble.clone())
    }

    fn describe(&self, trouble: Trouble, origin: &Origin) -> Failure {
        let policy = self.policy();
        let why = match trouble {
            Trouble::Blocked(blocked) => return policy.explain(blocked, origin),
            Trouble::Unreachable(why) => format!("{why}. Check the address, or try again later."),
            Trouble::Upstream(why) => why,
            Trouble::Tls(trouble, _) => trouble.explain(origin, &policy.profile),
        };
        let message = format!("{origin} could not be loaded: {why}");
        Failure::new(Reason::DriverRejected, message).with("origin", origin)
    }

    async fn relay(&self, client: impl Stream) -> io::Result<()> {
        let mut client = BufReader::new(client);
        let to = timeout(HANDSHAKE_TIMEOUT, socks::accept(&mut client)).await??;

        let connected = timeout(CONNECT_TIMEOUT, self.connect(&to)).await;
        let connected = connected.unwrap_or_else(|_| {
            let why = format!("no answer in {} s", CONNECT_TIMEOUT.as_secs());
            let upstream = self.route.upstream.as_ref();
            Err(match upstream.filter(|it| it.carries(&to.host, &[])) {
                Some(upstream) => Trouble::Upstream(format!(
                    "{why}, from the site or from {}. Check `url` and `bypass` under [host.proxy] on the host.",
                    upstream.name()
                )),
                None => Trouble::Unreachable(why),
            })
        });
        let (server, addresses) = match connected {
            Ok(connected) => connected,
            Err(trouble) => {
                let reply = match trouble {
                    Trouble::Blocked(_) => Reply::NotAllowed,
                    Trouble::Unreachable(_) | Trouble::Upstream(_) | Trouble::Tls(..) => {
                        Reply::Unreachable
                    }
                };
                self.remember(to, trouble);
                return socks::reply(&mut client, reply).await;
            }
        };
        socks::reply(&mut client, Reply::Connected).await?;

        // SOCKS names no scheme, so it is read off the first byte, before any is passed on.
        let Some(&first) = client.fill_buf().await?.first() else {
            return Ok(());
        };
        let origin = origin_of(&to, first == TLS_HANDSHAKE);

        let mut policy = self.policy.subscribe();
        let refused = async {
            loop {
                if let Err(blocked) = policy.borrow_and_update().check(&origin, &addresses) {
                    return self.report(&origin, blocked);
                }
                let _ = policy.changed().await;
            }
        };
        tokio::select! {
            biased;
            () = refused => Ok(()),
            carried = self.carry(&origin, client, server) => carried,
        }
    }

    async fn carry(
        &self,
        origin: &Origin,
        browser: impl Stream,
        site: impl Stream,
    ) -> io::Result<()> {
        let to = destination_of(origin);
        let tunnel = Tunnel::new(&self.flights, &to, origin.secure);
        let Some(tls) = &self.route.client_tls else {
            return tunnel.run(browser, site).await;
        };
        let Some(certificate) = tls.certificate_for(origin).await else {
            return tunnel.run(browser, site).await;
        };

        // The tunnel sees TLS as it does with any site, and so stops resends in the same way.
        let (near, mut far) = tokio::io::duplex(TLS_BUFFER_BYTES);
        let presenting = async {
            let carried = tls.carry(origin, certificate, &mut far, site).await;
            if let Some(trouble) = carried.err().as_ref().and_then(TlsTrouble::of_proxy) {
                self.remember(to.clone(), Trouble::Tls(trouble, Instant::now()));
            }
            drop(far);
            std::future::pending().await
        };
        tokio::select! {
            carried = tunnel.run(browser, near) => carried,
            never = presenting => never,
        }
    }

    async fn connect(&self, to: &Destination) -> Result<(Box<dyn Stream>, Vec<IpAddr>), Trouble> {
        // A refused name is not even resolved: the query itself would carry data out.
        self.permit(to, &[])?;
        let upstream = self.route.upstream.as_ref();
        let upstream = upstream.filter(|it| it.carries(&to.host, &[]));
        let addresses = self.resolve(to, upstream).await?;
        self.permit(to, &addresses)?;

        let server = match upstream.filter(|it| it.carries(&to.host, &addresses)) {
            Some(upstream) => {
                let opened = upstream.connect(&*self.network, to, &addresses).await;
                opened.map_err(Trouble::Upstream)?
            }
            None => {
                let dialled = network::dial_any(&*self.network, &addresses, to.port).await;
                dialled.map_err(|error| Trouble::Unreachable(error.kind().to_string()))?
            }
        };
        Ok((server, addresses))
    }

    /// Empty only where the upstream proxy resolves names, and the host cannot.
    async fn resolve(
        &self,
        to: &Destination,
        upstream: Option<&Upstream>,
    ) -> Result<Vec<IpAddr>, Trouble> {
        let lookup = network::addresses_of(&*self.network, &to.host);
        match upstream.map(|it| it.resolver) {
            None => {
                (lookup.await).map_err(|_| Trouble::Unreachable("its name was not found".into()))
            }
            Some(Resolver::Host) => lookup.await.map_err(|_| {
                let why = "its name was not found. If only the proxy knows such names, set \
                           `resolve = \"proxy\"` under [host.proxy] on the host.";
                Trouble::Upstream(why.into())
            }),
            Some(Resolver::Proxy) => {
                let found = timeout(OPTIONAL_LOOKUP_TIMEOUT, lookup).await;
                Ok(found.ok().and_then(Result::ok).unwrap_or_default())
            }
        }
    }

    /// Lets a destination through if either scheme may use it.
    fn permit(&self, to: &Destination, addresses: &[IpAddr]) -> Result<(), Trouble> {
        let policy = self.policy();
        // 443, 8443 and the like. A port that the system has picked says nothing of its scheme.
        let usually_secure = to.port < 10_000 && to.port % 1000 == 443;
        let mut origins = [usually_secure, !usually_secure].map(|secure| origin_of(to, secure));
        // The likelier scheme first: the one that is listed, else the usual one for the port.
        origins.sort_by_key(|origin| policy.check(origin, &[]).is_err());
        let [likely, other] = origins;
        match policy.check(&likely, addresses) {
            Err(blocked) if policy.check(&other, addresses).is_err() => {
                self.report(&likely, blocked);
                Err(Trouble::Blocked(blocked))
            }
            _ => Ok(()),
        }
    }

    fn policy(&self) -> Arc<Policy> {
        self.policy.borrow().clone()
    }

    fn report(&self, origin: &Origin, blocked: Blocked) {
        (self.on_blocked)(BlockedConnection {
            origin: origin.to_string(),
            reason: blocked.reason(),
        });
    }

    fn remember(&self, to: Destination, trouble: Trouble) {
        let mut troubles = self.troubles.lock();
        if troubles.len() >= TROUBLES_KEPT {
            troubles.pop_front();
        }
        troubles.push_back((to, trouble));
    }
}

fn destination_of(origin: &Origin) -> Destination {
    let (host, port) = (origin.host.clone(), origin.port);
    Destination { host, port }
}

fn origin_of(to: &Destination, secure: bool) -> Origin {
    let (host, port) = (to.host.clone(), to.port);
    Origin { secure, host, port }
}
