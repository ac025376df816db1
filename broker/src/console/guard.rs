//! Keeps other sites out: checks `Host` and `Origin` on the way in, and sets the browser's policies
//! on the way out.

use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use countersign_proto::{Failure, Reason};
use tokio::time::timeout;
use url::Url;

use super::calls::Refusal;
use crate::config::is_loopback;

/// For a request's body to arrive and its call to be answered.
const TIMEOUT: Duration = Duration::from_secs(30);

/// With Trusted Types required and no policy allowed, the browser refuses to parse any string as
/// markup or script.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

const POLICIES: [(&str, &str); 8] = [
    ("content-security-policy", CONTENT_POLICY),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("origin-agent-cluster", "?1"),
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
    ("cache-control", "no-store"),
];

/// The names under which the console answers.
#[derive(Clone)]
pub struct Site {
    pub url: Url,
    /// What the listener itself speaks; a proxy in front of it may speak `https` for it.
    pub scheme: &'static str,
}

pub async fn guard(State(site): State<Site>, request: Request, next: Next) -> Response {
    let needs_origin = request.uri().path().starts_with("/api/");
    let too_slow = |_| {
        let why = "The broker took too long to answer. The request may still take effect.";
        Refusal(Failure::new(Reason::Timeout, why)).into_response()
    };
    let mut response = match site.check(request.headers(), needs_origin) {
        Ok(()) => timeout(TIMEOUT, next.run(request))
            .await
            .unwrap_or_else(too_slow),
        Err(why) => (StatusCode::FORBIDDEN, why).into_response(),
    };

    let headers = response.headers_mut();
    for (name, value) in POLICIES {
        headers.insert(name, HeaderValue::from_static(value));
    }
    response
}

impl Site {
    fn check(&self, headers: &HeaderMap, needs_origin: bool) -> Result<(), &'static str> {
        let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
        // A foreign name that resolves here would make its site's pages same-origin with the
        // console. The port is free, since a tunnel may change it.
        let asked = text(header::HOST)
            .and_then(|host| Url::parse(&format!("{}://{host}", self.scheme)).ok());
        let asked = asked
            .filter(|asked| asked.host() == self.url.host() || is_loopback(asked))
            .ok_or("The console does not answer under this name. Set `console_url` under [broker] to it.")?;

        let own = |origin: &str| {
            let is_of = |url: &Url| url.origin().ascii_serialization() == origin;
            is_of(&self.url) || (is_loopback(&asked) && is_of(&asked))
        };
        if needs_origin && !text(header::ORIGIN).is_some_and(own) {
            return Err("Only the console's own pages may call it.");
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_consoles_own_pages_under_its_own_names_get_through() {
        let site = Site {
            url: "https://console.example".parse().unwrap(),
            scheme: "http",
        };
        for (host, origin, admitted) in [
            ("127.0.0.1:7444", "http://127.0.0.1:7444", true),
            ("localhost:9000", "http://localhost:9000", true),
            ("[::1]:7444", "http://[::1]:7444", true),
            ("console.example", "https://console.example", true),
            ("127.0.0.1:7444", "https://console.example", true),
            ("console.example", "http://console.example", false),
            ("127.0.0.1:7444", "http://127.0.0.1:8080", false),
            ("127.0.0.1:7444", "http://localhost:7444", false),
            ("127.0.0.1:7444", "null", false),
            ("127.0.0.1:7444", "", false),
            ("rebound.example:7444", "http://rebound.example:7444", false),
            ("localhost.example", "http://localhost.example", false),
            ("", "https://console.example", false),
        ] {
            let pairs = [(header::HOST, host), (header::ORIGIN, origin)]
                .into_iter()
                .filter(|pair| !pair.1.is_empty());
            let headers = pairs
                .map(|(name, value)| (name, HeaderValue::from_static(value)))
                .collect();
            assert_eq!(
                site.check(&headers, true).is_ok(),
                admitted,
                "{host} {origin}"
            );
        }
    }
}
