//! The MCP server on streamable HTTP, for one agent. The caller has checked who that is.
//!
//! Each MCP session gets a browser of its own. Protocol revision 2026-07-28 has no sessions, so its
//! clients share one, unless they name another with `?browser=NAME` in the URL.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use axum::body::Body;
use axum::http::request::Parts;
use axum::http::{Method, Request, StatusCode};
use axum::response::{IntoResponse, Response};
use countersign_proto::identity::check_name;
use countersign_proto::ids::random_token;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ListToolsResult,
    PaginatedRequestParams, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{ErrorData, RoleServer, ServerHandler};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::answer::Answer;
use super::{Connect, Extras, Options, Server, locked};
use crate::{Failure, Reason, Result};

/// The most MCP sessions, and the most browsers. The broker's own limits apply too.
const MOST: usize = 256;
/// After this a session or a named browser that nobody uses is forgotten.
const IDLE: Duration = Duration::from_hours(1);

pub struct Endpoint {
    service: StreamableHttpService<Client, LocalSessionManager>,
    sessions: Arc<LocalSessionManager>,
    browsers: Arc<Browsers>,
    stop: CancellationToken,
}

struct Browsers {
    options: Options,
    extras: Extras,
    connect: Arc<Connect>,
    /// By a name from a URL, or else by a session's own key. Each with when it was last used.
    open: Mutex<HashMap<String, (Arc<Server>, Instant)>>,
}

/// Lives as long as an MCP session or, without one, a request.
struct Client {
    browsers: Arc<Browsers>,
    own_key: OnceLock<String>,
}

impl Endpoint {
    /// `hosts` are those that a request's `Host` may name. Empty: any.
    pub fn new(options: Options, extras: Extras, connect: Connect, hosts: Vec<String>) -> Self {
        let browsers = Arc::new(Browsers {
            options,
            extras,
            connect: Arc::new(connect),
            open: Mutex::default(),
        });
        let mut sessions = LocalSessionManager::default();
        sessions.session_config.keep_alive = Some(IDLE);
        let sessions = Arc::new(sessions);

        let mut config = StreamableHttpServerConfig::default();
        config.allowed_hosts = hosts;
        let (stop, shared) = (config.cancellation_token.clone(), browsers.clone());
        let client = move || {
            Ok(Client {
                browsers: shared.clone(),
                own_key: OnceLock::new(),
            })
        };
        Self {
            service: StreamableHttpService::new(client, sessions.clone(), config),
            sessions,
            browsers,
            stop,
        }
    }

    pub async fn answer(&self, request: Request<Body>) -> Response {
        let may_open =
            request.method() == Method::POST && !request.headers().contains_key("mcp-session-id");
        if may_open && self.sessions.sessions.read().await.len() >= MOST {
            let why = format!("This token has {MOST} MCP sessions. End one with DELETE.\n");
            return (StatusCode::TOO_MANY_REQUESTS, why).into_response();
        }
        self.service.handle(request).await.into_response()
    }

    /// Call this now and then. An MCP session times out by itself.
    pub fn forget_idle(&self) {
        let is_idle = |key: &String, (_, used): &mut (Arc<Server>, Instant)| {
            !key.starts_with('.') && used.elapsed() > IDLE
        };
        for (_, (server, _)) in locked(&self.browsers.open).extract_if(is_idle) {
            tokio::spawn(async move { server.close().await });
        }
    }

    /// Ends its sessions and streams, and closes its browsers.
    pub async fn close(&self) {
        // First, or a session that ends would leave its browser to a task that nobody waits for.
        let open = std::mem::take(&mut *locked(&self.browsers.open));
        self.stop.cancel();
        futures_util::future::join_all(open.values().map(|(server, _)| server.close())).await;
    }
}

impl Client {
    fn server(&self, context: &RequestContext<RoleServer>) -> Result<Arc<Server>> {
        let query = context
            .extensions
            .get::<Parts>()
            .and_then(|it| it.uri.query());
        let mut pairs = url::form_urlencoded::parse(query.unwrap_or_default().as_bytes());
        let has_session = (context.protocol_version()).is_none_or(|it| it.has_initialize());

        let key = match pairs.find(|(key, _)| key == "browser") {
            Some((_, name)) => check_name("browser", &name).map(|()| name.into_owned())?,
            // No name begins with a dot.
            None if has_session => {
                (self.own_key.get_or_init(|| format!(".{}", random_token()))).clone()
            }
            None => String::new(),
        };
        self.browsers.get(key)
    }
}

impl Browsers {
    fn get(&self, key: String) -> Result<Arc<Server>> {
        let mut open = locked(&self.open);
        if open.len() >= MOST && !open.contains_key(&key) {
            let why = format!(
                "This token has used {MOST} browsers within an hour, so nothing ran. Reuse a name."
            );
            return Err(Failure::new(Reason::Busy, why));
        }

        let (server, used) = open.entry(key).or_insert_with(|| {
            let connect = self.connect.clone();
            let (options, extras) = (self.options.clone(), self.extras.clone());
            let server = Server::new(options, extras, Box::new(move || connect()));
            (server, Instant::now())
        });
        *used = Instant::now();
        Ok(server.clone())
    }
}

impl ServerHandler for Client {
    fn get_info(&self) -> ServerConfig {
        super::introduction()
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> std::result::Result<ListToolsResult, ErrorData> {
        Ok(super::tool_list(&self.browsers.extras))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        mut context: RequestContext<RoleServer>,
    ) -> std::result::Result<CallToolResponse, ErrorData> {
        let server = match self.server(&context) {
            Ok(server) => server,
            Err(failure) => return Ok(CallToolResult::from(Answer::refusal(&failure)).into()),
        };
        if let Some(ticket) = server.queue.join() {
            context.extensions.insert(ticket);
        }
        server.call_tool(request, context).await
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let own = (self.own_key.get()).and_then(|key| locked(&self.browsers.open).remove(key));
        if let (Some((server, _)), Ok(runtime)) = (own, tokio::runtime::Handle::try_current()) {
            runtime.spawn(async move { server.close().await });
        }
    }
}
