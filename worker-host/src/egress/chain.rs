//! Opens a connection through the upstream proxy.
//!
//! An HTTP proxy is always asked for a tunnel, also for a site without TLS. It then has no request
//! that it could send again, and the browser never meets the proxy's password.

use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::client::conn::http1;
use hyper::header::{HOST, PROXY_AUTHORIZATION};
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use secrecy::ExposeSecret;
use tokio_socks::TargetAddr;
use tokio_socks::tcp::Socks5Stream;
use tokio_util::task::AbortOnDropHandle;
use url::Host;

use super::network::{self, Network, Stream};
use super::socks::Destination;
use super::upstream::{Protocol, Resolver, Upstream};

/// How many of a site's addresses the proxy is asked for, one after the other.
const MOST_ADDRESSES: usize = 3;

enum Refusal {
    /// The proxy itself could not be reached.
    Away(String),
    /// What answered does not speak the protocol.
    Garbled,
    Login,
    Forbidden(String),
    SiteAway(String),
}

impl Upstream {
    /// The error says what went wrong, and which key mends it.
    pub(super) async fn connect(
        &self,
        network: &dyn Network,
        to: &Destination,
        addresses: &[IpAddr],
    ) -> Result<Box<dyn Stream>, String> {
        let mut addresses = addresses.to_vec();
        addresses.sort_by_key(IpAddr::is_ipv6);
        let targets: Vec<TargetAddr<'_>> = match (&to.host, self.resolver) {
            (Host::Domain(name), Resolver::Proxy) => vec![TargetAddr::Domain(name.into(), to.port)],
            _ => (addresses.iter().take(MOST_ADDRESSES))
                .map(|address| TargetAddr::Ip((*address, to.port).into()))
                .collect(),
        };

        let mut refusal = Refusal::SiteAway("its name has no address".into());
        for target in targets {
            refusal = match self.tunnel_to(network, target).await {
                Ok(stream) => return Ok(stream),
                Err(refusal) => refusal,
            };
            if !matches!(refusal, Refusal::SiteAway(_)) {
                break;
            }
        }
        Err(self.explain(refusal, to))
    }

    pub(super) fn name(&self) -> String {
        format!("the proxy {}:{}", self.at.host, self.at.port)
    }

    async fn tunnel_to(
        &self,
        network: &dyn Network,
        target: TargetAddr<'_>,
    ) -> Result<Box<dyn Stream>, Refusal> {
        let found = network::addresses_of(network, &self.at.host).await;
        let addresses = found.map_err(|_| Refusal::Away("its name was not found".into()))?;
        let dialled = network::dial_any(network, &addresses, self.at.port).await;
        let proxy = dialled.map_err(|error| Refusal::Away(error.kind().to_string()))?;

        match self.protocol {
            Protocol::Http => self.ask_by_http(proxy, target).await,
            Protocol::Socks => self.ask_by_socks(proxy, target).await,
        }
    }

    async fn ask_by_http(
        &self,
        proxy: Box<dyn Stream>,
        target: TargetAddr<'_>,
    ) -> Result<Box<dyn Stream>, Refusal> {
        let authority = match target {
            TargetAddr::Ip(address) => address.to_string(),
            TargetAddr::Domain(name, port) => format!("{name}:{port}"),
        };
        let mut request = Request::connect(&authority).header(HOST, &authority);
        if let Some(login) = &self.login {
            let pair = BASE64_STANDARD.encode(login.pair().expose_secret());
            request = request.header(PROXY_AUTHORIZATION, format!("Basic {pair}"));
        }
        let odd_name = |_| Refusal::SiteAway("its name cannot be put in a request".into());
        let request = request.body(String::new()).map_err(odd_name)?;

        let garbled = |_: hyper::Error| Refusal::Garbled;
        let mut client = http1::Builder::new();
        let opening = client
            .title_case_headers(true)
            .handshake(TokioIo::new(proxy));
        let (mut sender, connection) = opening.await.map_err(garbled)?;
        let _driving = AbortOnDropHandle::new(tokio::spawn(connection.with_upgrades()));
        let response = sender.send_request(request).await.map_err(garbled)?;

        let status = response.status();
        let said = format!("status {}", status.as_u16());
        match status {
            // Tinyproxy gives the second for a wrong password.
            StatusCode::PROXY_AUTHENTICATION_REQUIRED | StatusCode::UNAUTHORIZED => {
                Err(Refusal::Login)
            }
            _ if status.is_server_error() => Err(Refusal::SiteAway(said)),
            _ if !status.is_success() => Err(Refusal::Forbidden(said)),
            _ => {
                let tunnel = hyper::upgrade::on(response).await.map_err(garbled)?;
                Ok(Box::new(TokioIo::new(tunnel)))
            }
        }
    }

    async fn ask_by_socks(
        &self,
        proxy: Box<dyn Stream>,
        target: TargetAddr<'_>,
    ) -> Result<Box<dyn Stream>, Refusal> {
        use tokio_socks::Error;

        let opened = match &self.login {
            Some(login) => {
                let (user, password) = (&login.user, login.password.expose_secret());
                Socks5Stream::connect_with_password_and_socket(proxy, target, user, password).await
            }
            None => Socks5Stream::connect_with_socket(proxy, target).await,
        };
        let tunnel = opened.map_err(|error| match error {
            Error::NoAcceptableAuthMethods
            | Error::UnknownAuthMethod
            | Error::AuthorizationRequired
            | Error::InvalidAuthValues(_)
            | Error::PasswordAuthFailure(_) => Refusal::Login,
            Error::ConnectionNotAllowedByRuleset => Refusal::Forbidden("by its rules".into()),
            Error::GeneralSocksServerFailure
            | Error::NetworkUnreachable
            | Error::HostUnreachable
            | Error::ConnectionRefused
            | Error::AddressTypeNotSupported
            | Error::TtlExpired => Refusal::SiteAway(error.to_string().to_lowercase()),
            _ => Refusal::Garbled,
        })?;
        Ok(tunnel.into_inner())
    }

    fn explain(&self, refusal: Refusal, to: &Destination) -> String {
        let (proxy, table) = (self.name(), "under [host.proxy] on the host");
        let bypass = format!("If the host reaches the site directly, add it to `bypass` {table}.");
        let was_given_address =
            self.resolver == Resolver::Host && matches!(to.host, Host::Domain(_));

        match refusal {
            Refusal::Away(why) => format!("{proxy} cannot be reached: {why}. Check `url` {table}."),
            Refusal::Garbled => format!(
                "{proxy} did not answer as such a proxy does. Check the scheme and port of `url` {table}."
            ),
            Refusal::Login if self.login.is_some() => format!(
                "{proxy} refused the user name and password. Correct the `secret`, or those in `url`, {table}. \
                 NTLM and Kerberos are not supported."
            ),
            Refusal::Login => format!(
                "{proxy} asks for a user name and password. Store them with `countersign secret set NAME --origin \
                 http://{}:{} --http-user USER`, and set `secret = \"NAME\"` {table}.",
                self.at.host, self.at.port
            ),
            Refusal::Forbidden(how) => {
                let by_name = "If it goes by names, set `resolve = \"proxy\"`. ";
                format!(
                    "{proxy} refused a tunnel to port {} ({how}). {}{bypass}",
                    to.port,
                    if was_given_address { by_name } else { "" }
                )
            }
            Refusal::SiteAway(why) => format!("{proxy} could not reach it ({why}). {bypass}"),
        }
    }
}
