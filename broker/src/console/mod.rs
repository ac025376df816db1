//! The web console: embedded files, and a bridge from the browser to the calls of
//! [`crate::api::Api`], which alone decides who may see and do what.
//!
//! It sets no cookie. Cookies on loopback go to every port, so any other local server would receive
//! one and any local page could ride on it. A sign-in is a bearer token in the browser's storage,
//! which belongs to one origin.

mod assets;
mod calls;
mod entrance;
mod guard;
mod listener;
mod passes;
mod shared_passes;
mod streams;

use std::sync::Arc;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::routing::{get, post};

pub use self::entrance::Entrance;
pub use self::listener::Listener;
use self::passes::{MemoryPasses, Passes};
use self::shared_passes::SharedPasses;
use crate::api::Api;
use crate::state::State;

/// Room for a long paste.
const BODY_BYTES: usize = 256 << 10;

/// What the handlers share.
#[derive(Clone)]
struct Console {
    api: Api,
    entrance: Arc<Entrance>,
    seats: Arc<streams::Seats>,
}

/// Serves the console until the broker stops.
pub fn serve(state: &Arc<State>, listener: Listener) {
    let passes: Box<dyn Passes> = match &state.cluster {
        Some(cluster) => Box::new(SharedPasses(Arc::clone(&cluster.ledger))),
        None => Box::new(MemoryPasses::default()),
    };
    let entrance = Entrance::new(listener.url().clone(), passes);
    let entrance = Arc::clone(state.console.get_or_init(|| Arc::new(entrance)));
    tracing::info!(url = entrance.url(), "the console listens");
    let router = Router::new()
        .route("/api/link", post(calls::inspect_link))
        .route("/api/sign-in", post(calls::sign_in))
        .route("/api/sign-out", post(calls::sign_out))
        .route("/api/identity", post(calls::identity))
        .route("/api/call/{method}", post(calls::call))
        .route("/api/watch/{method}", get(streams::watch))
        .fallback(get(assets::serve))
        .layer(DefaultBodyLimit::max(BODY_BYTES))
        .layer(axum::middleware::from_fn_with_state(
            listener.site(),
            guard::guard,
        ))
        .with_state(Console {
            api: Api(Arc::clone(state)),
            entrance,
            seats: Arc::default(),
        });
    state.tasks.spawn(
        state
            .stopping
            .clone()
            .run_until_cancelled_owned(listener.run(router)),
    );
}
