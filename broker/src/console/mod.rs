//! The web console: embedded files, and a bridge from the browser to the calls of
//! [`crate::api::Api`], which alone decides who may see and do what.
//!
//! It sets no cookie. Cookies on loopback go to every port, so any other local server would receive
//! one and any local page could ride on it. A sign-in is a bearer token in the browser's storage,
//! which belongs to one origin.

mod assets;
mod calls;
mod guard;
mod listener;
mod passkeys;
mod streams;
mod visits;

use std::sync::Arc;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::routing::{get, post};

pub use self::listener::Listener;
use crate::api::Api;
use crate::sign_in::SignIns;

/// Room for a long paste.
const BODY_BYTES: usize = 256 << 10;

/// What the handlers share.
#[derive(Clone)]
struct Console {
    api: Api,
    sign_ins: Arc<SignIns>,
    permits: Arc<streams::SocketLimits>,
}

pub async fn serve(api: Api, sign_ins: Arc<SignIns>, listener: Listener) {
    let router = Router::new()
        .route("/api/link", post(calls::inspect_link))
        .route("/api/sign-in", post(calls::sign_in))
        .route("/api/sign-out", post(calls::sign_out))
        .route("/api/passkey/challenge", post(passkeys::challenge))
        .route("/api/passkey/sign-in", post(passkeys::sign_in))
        .route("/api/passkey/offer", post(passkeys::offer))
        .route("/api/passkey/add", post(passkeys::add))
        .route("/api/visit", post(visits::inspect))
        .route("/api/visit/start", post(visits::start))
        .route("/api/visit/stay", post(visits::stay))
        .route("/api/visit/finish", post(visits::finish))
        .route("/api/identity", post(calls::identity))
        .route("/api/call/{method}", post(calls::call))
        .route("/api/file", post(calls::file))
        .route("/api/watch/{method}", get(streams::watch))
        .fallback(get(assets::serve))
        .layer(DefaultBodyLimit::max(BODY_BYTES))
        .layer(axum::middleware::from_fn_with_state(
            listener.site(),
            guard::guard,
        ))
        .with_state(Console {
            api,
            sign_ins,
            permits: Arc::default(),
        });
    listener.run(router).await;
}
