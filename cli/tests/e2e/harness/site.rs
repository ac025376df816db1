//! A site on loopback that records what reaches it. Tests judge an action by this record.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, Method, Uri};
use axum::response::{Html, IntoResponse, Response};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::eventually;

/// `record(x)` posts to `/record/x`, and `$` finds an element.
const HEAD: &str = "<!doctype html><meta charset=utf-8><title>Test</title><link rel=icon href=data:,><script>\
    const record = (what, body) => fetch('/record/' + encodeURIComponent(what), {method: 'POST', body});\
    const $ = selector => document.querySelector(selector);</script>";
const OBEY: &str = "<script>setInterval(async () => { const script = await (await fetch('/script')).text();\
    if (script) { eval(script); fetch('/script/ran'); } }, 200);</script>";

#[derive(Clone)]
pub struct Site {
    pub origin: String,
    state: Arc<Mutex<Shared>>,
    _server: Arc<AbortOnDropHandle<std::io::Result<()>>>,
}

#[derive(Clone, Debug)]
pub struct Hit {
    pub method: Method,
    pub path: String,
    pub headers: HeaderMap,
    pub body: Bytes,
}

#[derive(Default)]
struct Shared {
    routes: HashMap<String, (HeaderMap, Bytes)>,
    hits: Vec<Hit>,
    script: String,
    script_ran: bool,
    held: watch::Sender<bool>,
}

impl Site {
    pub async fn start() -> Self {
        Self::start_on("127.0.0.1").await
    }

    pub async fn start_on(address: &str) -> Self {
        let listener = tokio::net::TcpListener::bind((address, 0)).await.unwrap();
        let origin = format!("http://{}", listener.local_addr().unwrap());
        let state = Arc::<Mutex<Shared>>::default();
        let router = Router::new()
            .fallback(answer)
            .layer(DefaultBodyLimit::disable())
            .with_state(state.clone());
        let server =
            AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, router).into_future()));
        Self {
            origin,
            state,
            _server: Arc::new(server),
        }
    }

    /// Serves a page with this body, and returns its URL.
    pub fn page(&self, path: &str, html: &str) -> String {
        self.serve(
            path,
            &[("content-type", "text/html")],
            format!("{HEAD}{html}"),
        )
    }

    /// Makes a page's body one that [`Self::run_in_page`] can change.
    pub fn changeable(html: &str) -> String {
        format!("{html}{OBEY}")
    }

    /// Serves anything, to any method, and returns its URL.
    pub fn serve(
        &self,
        path: &str,
        headers: &[(&'static str, &str)],
        body: impl Into<Bytes>,
    ) -> String {
        let headers = headers.iter().chain(&[("cache-control", "no-store")]);
        let headers = headers
            .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
            .collect();
        self.state
            .lock()
            .unwrap()
            .routes
            .insert(path.into(), (headers, body.into()));
        format!("{}{path}", self.origin)
    }

    /// Has the open [`Self::changeable`] page run a script, and returns once it has.
    pub async fn run_in_page(&self, script: &str) {
        self.state.lock().unwrap().script = script.into();
        eventually("the page ran the script", async || {
            std::mem::take(&mut self.state.lock().unwrap().script_ran).then_some(())
        })
        .await;
    }

    /// While held, a request is recorded and gets no answer, so the action that caused it has not
    /// settled.
    pub fn hold(&self, held: bool) {
        self.state.lock().unwrap().held.send_replace(held);
    }

    pub fn hits(&self) -> Vec<Hit> {
        self.state.lock().unwrap().hits.clone()
    }

    /// What has arrived under `/record/`, in order.
    pub fn records(&self) -> Vec<String> {
        let state = self.state.lock().unwrap();
        state
            .hits
            .iter()
            .filter_map(|hit| Some(hit.path.strip_prefix("/record/")?.to_owned()))
            .collect()
    }

    /// Waits for as many records as are expected, and compares.
    pub async fn expect(&self, expected: &[&str]) {
        let enough =
            async || Some(self.records()).filter(|records| records.len() >= expected.len());
        assert_eq!(
            eventually(&format!("the site had {expected:?}"), enough).await,
            expected
        );
    }
}

async fn answer(
    State(state): State<Arc<Mutex<Shared>>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let mut held = state.lock().unwrap().held.subscribe();
    let response = respond(
        &mut state.lock().unwrap(),
        Hit {
            method,
            path: uri.path().into(),
            headers,
            body,
        },
    );
    let _ = held.wait_for(|held| !held).await;
    response
}

fn respond(state: &mut Shared, hit: Hit) -> Response {
    match hit.path.clone().as_str() {
        "/script" => (
            [("cache-control", "no-store")],
            std::mem::take(&mut state.script),
        )
            .into_response(),
        "/script/ran" => {
            state.script_ran = true;
            [("cache-control", "no-store")].into_response()
        }
        path => {
            state.hits.push(hit);
            match state.routes.get(path) {
                Some(route) => route.clone().into_response(),
                None if path.starts_with("/record/") => {
                    Html(format!("{HEAD}<h1>Recorded</h1>")).into_response()
                }
                None => (axum::http::StatusCode::NOT_FOUND, "Not found").into_response(),
            }
        }
    }
}
