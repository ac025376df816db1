//! How the site answers a request.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::extract::{self, FromRequestParts, Request};
use axum::response::Response;
use futures_util::{StreamExt, stream};
use tokio::sync::watch;

use super::{Hit, Route, SiteOptions};

/// Pages that others wrote must not call their makers.
const OFFLINE: &str = "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:";

pub(super) struct Shared {
    pub options: SiteOptions,
    pub state: watch::Sender<State>,
}

#[derive(Default)]
pub(super) struct State {
    pub routes: HashMap<String, Route>,
    pub folder: Option<PathBuf>,
    pub hits: Vec<Hit>,
    pub messages: Vec<String>,
    pub held: bool,
    /// What the page is to run next.
    pub script: String,
    pub script_ran: bool,
    /// Given by the test, and not yet sent to a page.
    pub cues: usize,
    /// Reported by the page, and not yet seen by the test.
    pub cues_taken: usize,
}

pub(super) async fn answer(
    extract::State(site): extract::State<Arc<Shared>>,
    request: Request,
) -> Response {
    let (mut head, body) = request.into_parts();
    let upgrade = WebSocketUpgrade::from_request_parts(&mut head, &()).await;
    let body = axum::body::to_bytes(body, usize::MAX).await;
    let hit = Hit {
        method: head.method,
        path: head.uri.path().into(),
        headers: head.headers,
        body: body.unwrap_or_default(),
    };

    if let (Ok(upgrade), "/socket") = (upgrade, hit.path.as_str()) {
        site.state.send_modify(|state| state.hits.push(hit));
        return upgrade.on_upgrade(move |socket| site.echo(socket));
    }

    let route = match site.control(&hit.path).await {
        Some(route) => route.uncached(),
        None => site.record(hit).await,
    };
    tokio::time::sleep(route.delay).await;
    site.wait_for(|state| !state.held).await;

    let mut response = Response::builder().status(route.status.unwrap_or(200));
    for (name, value) in route.headers {
        response = response.header(name, value);
    }
    let body = match route.pause {
        Some(pause) => paused_body(route.body.into(), pause),
        None => Body::from(route.body),
    };
    response.body(body).unwrap()
}

fn paused_body(mut rest: Bytes, pause: Duration) -> Body {
    let parts = [(Duration::ZERO, rest.split_to(1)), (pause, rest)];
    Body::from_stream(stream::iter(parts).then(async |(pause, part)| {
        tokio::time::sleep(pause).await;
        Ok::<_, std::io::Error>(part)
    }))
}

impl Shared {
    pub async fn wait_for(&self, holds: impl Fn(&State) -> bool) {
        let mut changes = self.state.subscribe();
        changes.wait_for(holds).await.map(drop).unwrap();
    }

    async fn echo(self: Arc<Self>, mut socket: WebSocket) {
        while let Some(Ok(message)) = socket.recv().await {
            if let Message::Text(_) | Message::Binary(_) = message {
                let text = String::from_utf8_lossy(&message.clone().into_data()).into_owned();
                self.state.send_modify(|state| state.messages.push(text));
                let _ = socket.send(message).await;
            }
        }
    }

    /// Answers the paths by which a test steers its page. They stay out of the record.
    async fn control(&self, path: &str) -> Option<Route> {
        let mut body = String::new();
        match path {
            "/script" => self
                .state
                .send_modify(|state| body = std::mem::take(&mut state.script)),
            "/script/ran" => self.state.send_modify(|state| state.script_ran = true),
            "/cued" => self.state.send_modify(|state| state.cues_taken += 1),
            "/cue" => return Some(self.next_cue().await),
            _ => return None,
        }
        Some(Route::new(200, &[("content-type", "text/plain")], body))
    }

    async fn next_cue(&self) -> Route {
        // Several pages may wait, and a cue is for one of them.
        let take = |state: &mut State| {
            let available = state.cues > 0;
            state.cues -= usize::from(available);
            available
        };
        while !self.state.send_if_modified(take) {
            self.wait_for(|state| state.cues > 0).await;
        }
        Route::new(
            200,
            &[("content-type", "text/event-stream")],
            "data: now\n\n",
        )
    }

    async fn record(&self, hit: Hit) -> Route {
        let path = hit.decoded_path();
        self.state.send_modify(|state| state.hits.push(hit));
        if path.starts_with("/wait") {
            self.wait_for(|state| state.routes.contains_key(&path))
                .await;
        }

        let state = self.state.borrow();
        let route = state
            .file(&path)
            .or_else(|| state.routes.get(&path).cloned());
        route.unwrap_or_else(|| (self.options.fallback)(&path))
    }
}

impl State {
    fn file(&self, path: &str) -> Option<Route> {
        let content = std::fs::read(self.folder.as_ref()?.join(&path[1..])).ok()?;
        let media_type = mime_guess::from_path(path).first_or_octet_stream();
        let headers = [
            ("content-type", media_type.as_ref()),
            ("content-security-policy", OFFLINE),
        ];
        Some(Route::new(200, &headers, content).uncached())
    }
}
