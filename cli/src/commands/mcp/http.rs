//! `countersign mcp --port`: checks each request's origin and token, and gives each token an
//! endpoint of its own, so that none can reach the sessions or files of another.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use countersign_broker::web::{self, Tls};
use countersign_client::mcp::http::Endpoint;
use countersign_client::mcp::{Connect, Extras, Options};
use countersign_client::{Failure, Result};
use countersign_proto::files::private_folder;
use countersign_proto::identity::Role;
use countersign_proto::origin::Origin;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::Mutex;

use super::connector::Connector;
use crate::output::{Exit, Output};
use crate::playwright::Listen;
use crate::signals::{self, Stop};
use crate::tokens::{Token, Tokens};

const CONNECTIONS: usize = 1024;
/// A request is checked as it comes. This is how soon a revoked token's streams and browsers end.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const LOOPBACK: [&str; 3] = ["localhost", "127.0.0.1", "::1"];

#[derive(clap::Args)]
#[group(id = "http")]
pub struct Args {
    /// With --port: serve HTTPS with this PEM certificate, which any address but loopback needs
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_certificate: Option<PathBuf>,
    /// The certificate's key
    #[arg(long, value_name = "FILE", requires = "tls_certificate")]
    tls_key: Option<PathBuf>,
    /// With --port: take requests that have this Origin header. May be repeated
    #[arg(long, value_name = "ORIGIN", value_parser = parse_origin)]
    client_origin: Vec<Origin>,
}

/// What every token's endpoint begins from.
pub(super) struct Terms {
    pub options: Options,
    pub extras: Extras,
    pub connector: Arc<Connector>,
}

struct Gateway {
    terms: Terms,
    tokens: Tokens,
    hosts: Vec<String>,
    client_origins: Vec<Origin>,
    endpoints: Mutex<HashMap<Token, Arc<Endpoint>>>,
}

impl Args {
    pub(super) fn refuse_any(&self) -> Result<()> {
        if self.tls_key.is_none() && self.client_origin.is_empty() {
            return Ok(());
        }
        let why = "--tls-certificate, --tls-key and --client-origin are for HTTP. Add --port.";
        Err(Failure::invalid(why))
    }
}

pub(super) async fn serve(
    listen: Listen,
    args: Args,
    terms: Terms,
    mut stop: Stop,
    out: &Output,
) -> Result<Exit> {
    let files = args.tls_certificate.zip(args.tls_key);
    let tls = files.map(|files| Tls::load(files.into())).transpose()?;
    let unusable = |why: &dyn std::fmt::Display| {
        let (host, port) = (&listen.host, listen.port);
        Failure::invalid(format!("Cannot listen on {host}, port {port}: {why}."))
    };
    let socket = TcpListener::bind((listen.host.as_str(), listen.port)).await;
    let socket = socket.map_err(|error| unusable(&error))?;
    let address = socket.local_addr().map_err(|error| unusable(&error))?;
    if tls.is_none() && !address.ip().is_loopback() {
        return Err(unusable(
            &"tokens would cross the network in clear. Give --tls-certificate and --tls-key, or stay \
              on 127.0.0.1 behind a proxy that has TLS",
        ));
    }

    let mut hosts = listen.allowed_hosts;
    hosts.extend(LOOPBACK.map(String::from).into_iter().chain([listen.host]));
    if hosts.iter().any(|host| host == "*") {
        hosts.clear();
    }
    let gateway = Arc::new(Gateway {
        tokens: Tokens::of(&terms.connector.access.home),
        terms,
        hosts,
        client_origins: args.client_origin,
        endpoints: Mutex::default(),
    });

    let scheme = if tls.is_some() { "https" } else { "http" };
    let url = format!("{scheme}://{address}/mcp");
    if gateway.tokens.list()?.is_empty() {
        out.hint("No agent can connect yet. Make a token with `countersign token create NAME`.");
    }
    out.say(format!("ready {url}"));
    out.value(&json!({ "ready": url }));
    signals::tell_systemd_ready();

    let router = Router::new().route("/mcp", axum::routing::any(answer));
    let router = router.with_state(gateway.clone());
    tokio::select! {
        () = web::serve(socket, tls, router, CONNECTIONS) => {}
        () = gateway.end_lapsed() => {}
        () = stop.requested() => {}
    }
    let endpoints = gateway.endpoints.lock().await;
    futures_util::future::join_all(endpoints.values().map(|it| it.close())).await;
    Ok(Exit::Done)
}

async fn answer(State(gateway): State<Arc<Gateway>>, request: Request) -> Response {
    let headers = request.headers();
    let is_foreign = |value: &header::HeaderValue| {
        let origin = value.to_str().ok().and_then(|it| parse_origin(it).ok());
        !origin.is_some_and(|origin| gateway.client_origins.contains(&origin))
    };
    if headers.get_all(header::ORIGIN).iter().any(is_foreign) {
        let why = "Requests from this origin are refused. The operator can allow it with --client-origin.\n";
        return (StatusCode::FORBIDDEN, why).into_response();
    }

    let given = headers.get(header::AUTHORIZATION);
    let given = given.and_then(|it| it.to_str().ok()?.split_once(' '));
    let secret = given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    let Some(token) = secret.and_then(|(_, secret)| gateway.tokens.find(secret.trim())) else {
        let why = "The token is missing, wrong, revoked or expired. Send `Authorization: Bearer TOKEN`, \
                   with one from `countersign token create`.\n";
        let challenge = [(header::WWW_AUTHENTICATE, "Bearer realm=\"countersign\"")];
        return (StatusCode::UNAUTHORIZED, challenge, why).into_response();
    };

    match gateway.endpoint(token).await {
        Ok(endpoint) => endpoint.answer(request).await,
        Err(failure) => (StatusCode::INTERNAL_SERVER_ERROR, failure.message).into_response(),
    }
}

impl Gateway {
    async fn endpoint(&self, token: Token) -> Result<Arc<Endpoint>> {
        if let Some(endpoint) = self.endpoints.lock().await.get(&token) {
            return Ok(endpoint.clone());
        }
        // Not under the lock, since it may wait for the broker.
        let made = Arc::new(self.make_endpoint(&token).await?);
        let mut endpoints = self.endpoints.lock().await;
        Ok(endpoints.entry(token).or_insert(made).clone())
    }

    async fn make_endpoint(&self, token: &Token) -> Result<Endpoint> {
        let (mut options, mut extras) = (self.terms.options.clone(), self.terms.extras.clone());
        let connector = self.terms.connector.clone();
        let access = connector.access.for_token(token);

        options.profile = token.profile.clone().unwrap_or(options.profile);
        options.forbidden.push(access.identity_folder(Role::Agent));
        for folder in options.roots.iter_mut().chain(&mut extras.output_folder) {
            folder.push(&token.name);
            private_folder(folder)?;
        }
        // A client's folders are on its own machine, and this one's working folder is not its.
        (extras.ignore_roots, extras.ignore_working_folder) = (true, true);
        extras.evaluate = connector.evaluates(&options.profile).await;

        let connect: Connect = Box::new(move || {
            let (connector, access) = (connector.clone(), access.clone());
            Box::pin(async move {
                connector.start_if_local().await?;
                access.agent().await
            })
        });
        Ok(Endpoint::new(options, extras, connect, self.hosts.clone()))
    }

    async fn end_lapsed(&self) {
        loop {
            tokio::time::sleep(CHECK_INTERVAL).await;
            let mut endpoints = self.endpoints.lock().await;
            for (token, endpoint) in endpoints.extract_if(|token, _| !self.tokens.holds(token)) {
                tracing::info!(
                    token = token.name,
                    "a token has ended, and its browsers close"
                );
                tokio::spawn(async move { endpoint.close().await });
            }
            endpoints.values().for_each(|it| it.forget_idle());
        }
    }
}

fn parse_origin(text: &str) -> std::result::Result<Origin, &'static str> {
    let origin = text.parse().ok().as_ref().and_then(Origin::of);
    origin.ok_or("write an origin, such as https://app.example.com")
}
