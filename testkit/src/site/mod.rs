//! A site on loopback that records what reaches it. Tests judge an action by this record.

mod server;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::http::{HeaderMap, Method};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use self::server::{Shared, State};
use crate::in_time;

/// `record(x)` posts to `/record/x`, and `$` finds an element.
const PRELUDE: &str = "<!doctype html><meta charset=utf-8><title>Test</title><link rel=icon href=data:,><script>\
    const record = (what, body) => fetch('/record/' + encodeURIComponent(what), {method: 'POST', body});\
    const $ = selector => document.querySelector(selector);</script>";
const POLL_FOR_SCRIPT: &str = "<script>setInterval(async () => { const script = await (await fetch('/script')).text();\
    if (script) { self.afterwards = null; eval(script); const whatFollows = afterwards;\
    await fetch('/script/ran'); whatFollows?.(); } }, 200);</script>";

/// It listens until its last clone is dropped.
#[derive(Clone)]
pub struct Site {
    pub origin: String,
    shared: Arc<Shared>,
    _server: Arc<AbortOnDropHandle<std::io::Result<()>>>,
}

/// What a suite's pages have in common.
#[derive(Clone, Copy)]
pub struct SiteOptions {
    /// Starts each [`Site::page`].
    pub prelude: &'static str,
    /// The answer for a path that has no route.
    pub fallback: fn(&str) -> Route,
}

/// The answer for a path, to any method.
#[derive(Clone, Default)]
pub struct Route {
    pub body: Vec<u8>,
    /// 200 by default.
    pub status: Option<u16>,
    pub headers: Vec<(&'static str, String)>,
    pub delay: Duration,
    /// Sends the body with no stated length, and stops this long after its first byte.
    pub pause: Option<Duration>,
}

/// A request that arrived.
#[derive(Clone, Debug)]
pub struct Hit {
    pub method: Method,
    /// As it was sent, without the query.
    pub path: String,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Site {
    pub async fn start() -> Self {
        Self::start_on("127.0.0.1").await
    }

    /// Each loopback address is another site to the browser.
    pub async fn start_on(address: &str) -> Self {
        let fallback = |path: &str| match path.starts_with("/record/") {
            true => Route::html(format!("{PRELUDE}<h1>Recorded</h1>")),
            false => Route::not_found().or_header("content-type", "text/plain; charset=utf-8"),
        };
        let prelude = PRELUDE;
        Self::start_with(address, SiteOptions { prelude, fallback }).await
    }

    pub async fn start_with(address: &str, options: SiteOptions) -> Self {
        let state = watch::Sender::default();
        Self::listen(address, Arc::new(Shared { options, state })).await
    }

    /// The same routes and the same record under another address.
    pub async fn alias(&self, address: &str) -> Self {
        Self::listen(address, self.shared.clone()).await
    }

    /// Serves a route that no cache keeps, and returns its URL. A request for a path that starts
    /// with `/wait` gets no answer until that path has a route.
    pub fn route(&self, path: &str, route: Route) -> String {
        self.update(|state| drop(state.routes.insert(path.into(), route.uncached())));
        format!("{}{path}", self.origin)
    }

    /// Serves a page with this body, and returns its URL.
    pub fn page(&self, path: &str, html: &str) -> String {
        let prelude = self.shared.options.prelude;
        self.route(path, Route::html(format!("{prelude}{html}")))
    }

    pub fn script(&self, path: &str, source: &str) -> String {
        self.serve(path, &[("content-type", "text/javascript")], source)
    }

    /// Serves anything, as a file of no known type unless the headers name one.
    pub fn serve(
        &self,
        path: &str,
        headers: &[(&'static str, &str)],
        body: impl Into<Vec<u8>>,
    ) -> String {
        let route = Route::new(200, headers, body);
        self.route(
            path,
            route.or_header("content-type", "application/octet-stream"),
        )
    }

    /// Serves exactly this status, these headers and this body.
    pub fn respond(
        &self,
        path: &str,
        status: u16,
        headers: &[(&'static str, &str)],
        body: impl Into<Vec<u8>>,
    ) -> String {
        self.route(path, Route::new(status, headers, body))
    }

    /// Serves the files in a folder, ahead of any route.
    pub fn serve_folder(&self, folder: PathBuf) {
        self.update(|state| state.folder = Some(folder));
    }

    /// While held, a request is recorded and gets no answer, so the action that caused it has not
    /// settled.
    pub fn hold(&self, held: bool) {
        self.update(|state| state.held = held);
    }

    /// Makes a page's body one that [`Self::run_in_page`] can change.
    pub fn changeable(html: &str) -> String {
        format!("{html}{POLL_FOR_SCRIPT}")
    }

    /// Has the open [`Self::changeable`] page run a script, and returns once it has. What would cut
    /// off the page's word of that, as by leaving it, goes into a function named `afterwards`.
    pub async fn run_in_page(&self, script: &str) {
        self.update(|state| state.script = script.into());

        let ran = self.wait_for(|state| state.script_ran).await;
        let taken = self.shared.state.borrow().script.is_empty();
        assert!(ran, "no page ran {script:?}; a page took it: {taken}");
        self.update(|state| state.script_ran = false);
    }

    /// Sends one event to an `EventSource` on `/cue`, and waits until the page fetches `/cued`.
    /// Unlike [`Self::run_in_page`], it needs no polling in the page.
    pub async fn cue(&self) {
        self.update(|state| state.cues += 1);

        let taken = self.wait_for(|state| state.cues_taken > 0).await;
        assert!(taken, "the page never took its cue");
        self.update(|state| state.cues_taken -= 1);
    }

    pub fn hits(&self) -> Vec<Hit> {
        self.shared.state.borrow().hits.clone()
    }

    /// Empties the record, and returns what it held.
    pub fn take_hits(&self) -> Vec<Hit> {
        let mut hits = Vec::new();
        self.update(|state| hits = std::mem::take(&mut state.hits));
        hits
    }

    /// Whether the record came to satisfy `enough` in time.
    pub async fn wait_for_hits(&self, enough: impl Fn(&[Hit]) -> bool) -> bool {
        self.wait_for(|state| enough(&state.hits)).await
    }

    /// The newest request for a path, once there is one.
    pub async fn hit(&self, path: &str) -> Hit {
        let newest = |hits: &[Hit]| hits.iter().rfind(|hit| hit.path == path).cloned();
        self.wait_for_hits(|hits| newest(hits).is_some()).await;
        newest(&self.hits()).unwrap_or_else(|| panic!("no request for {path} arrived"))
    }

    /// The paths of the requests that were neither GET nor OPTIONS, sorted.
    pub fn writes(&self) -> Vec<String> {
        let is_write = |hit: &Hit| !matches!(hit.method, Method::GET | Method::OPTIONS);
        let writes = self.hits().into_iter().filter(is_write);
        let mut paths: Vec<String> = writes.map(|hit| hit.path).collect();
        paths.sort();
        paths
    }

    /// What has arrived on WebSockets to `/socket`, which echo it.
    pub fn messages(&self) -> Vec<String> {
        self.shared.state.borrow().messages.clone()
    }

    /// What has arrived under `/record/`, in order.
    pub fn records(&self) -> Vec<String> {
        records(&self.shared.state.borrow().hits)
    }

    /// Waits for as many records as are expected, and compares.
    pub async fn expect(&self, expected: &[&str]) {
        let enough = |hits: &[Hit]| records(hits).len() >= expected.len();
        self.wait_for_hits(enough).await;
        assert_eq!(self.records(), expected);
    }

    async fn listen(address: &str, shared: Arc<Shared>) -> Self {
        let listener = tokio::net::TcpListener::bind((address, 0)).await.unwrap();
        let origin = format!("http://{}", listener.local_addr().unwrap());

        let router = axum::Router::new().fallback(server::answer);
        let serving = axum::serve(listener, router.with_state(shared.clone()));
        let _server = Arc::new(AbortOnDropHandle::new(tokio::spawn(serving.into_future())));
        Self {
            origin,
            shared,
            _server,
        }
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        self.shared.state.send_modify(change);
    }

    async fn wait_for(&self, holds: impl Fn(&State) -> bool) -> bool {
        in_time(self.shared.wait_for(holds)).await.is_some()
    }
}

impl Route {
    pub fn new(status: u16, headers: &[(&'static str, &str)], body: impl Into<Vec<u8>>) -> Self {
        let headers = headers.iter().map(|&(name, value)| (name, value.into()));
        Self {
            body: body.into(),
            status: Some(status),
            headers: headers.collect(),
            ..Self::default()
        }
    }

    pub fn html(body: impl Into<Vec<u8>>) -> Self {
        Self::new(200, &[], body).or_html()
    }

    pub fn not_found() -> Self {
        Self::new(404, &[], "Not found")
    }

    /// Makes it HTML, unless it has a type.
    pub fn or_html(self) -> Self {
        self.or_header("content-type", "text/html; charset=utf-8")
    }

    pub fn uncached(self) -> Self {
        self.or_header("cache-control", "no-store")
    }

    fn or_header(mut self, name: &'static str, value: &str) -> Self {
        if self.headers.iter().all(|(known, _)| *known != name) {
            self.headers.push((name, value.into()));
        }
        self
    }
}

impl Hit {
    /// The `Cookie` header, or nothing.
    pub fn cookies(&self) -> &str {
        let header = self.headers.get("cookie");
        header.map_or("", |value| value.to_str().unwrap())
    }

    pub fn decoded_path(&self) -> String {
        let decoded = percent_encoding::percent_decode_str(&self.path);
        decoded.decode_utf8_lossy().into_owned()
    }
}

fn records(hits: &[Hit]) -> Vec<String> {
    let record = |hit: &Hit| Some(hit.path.strip_prefix("/record/")?.to_owned());
    hits.iter().filter_map(record).collect()
}
