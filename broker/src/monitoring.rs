//! The plain HTTP listener that serves the metrics and a health probe.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use countersign_proto::Failure;
use countersign_proto::time::timestamp;
use prometheus_client::encoding::text::{encode, encode_registry};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;

use crate::config::cannot_listen;
use crate::metrics::{Labels, PREFIX};
use crate::policy::Pools;
use crate::sessions::Sessions;
use crate::tls::Tls;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub async fn bind(address: Option<SocketAddr>) -> Result<Option<TcpListener>, Failure> {
    let Some(address) = address else {
        return Ok(None);
    };
    TcpListener::bind(address)
        .await
        .map(Some)
        .map_err(|error| cannot_listen(address, &error, "`metrics` in [broker]"))
}

pub async fn serve(sessions: Arc<Sessions>, tls: Arc<Tls>, listener: TcpListener) {
    if let Ok(address) = listener.local_addr() {
        tracing::info!(%address, "serving metrics");
    }

    let scraped = Arc::clone(&sessions);
    let headers = [(header::CONTENT_TYPE, OPEN_METRICS)];
    let scrape = async move || (headers.clone(), render(&scraped, &tls));
    let probe = async move || match sessions.ledger.is_writable() {
        _ if sessions.lifecycle.stopping.is_cancelled() => {
            (StatusCode::SERVICE_UNAVAILABLE, "shutting down\n")
        }
        false => (
            StatusCode::SERVICE_UNAVAILABLE,
            "the ledger cannot be written\n",
        ),
        true => (StatusCode::OK, "ok\n"),
    };
    let routes = Router::new()
        .route("/metrics", get(scrape))
        .route("/healthz", get(probe));
    let _ = axum::serve(listener, routes).await;
}

fn render(sessions: &Sessions, tls: &Tls) -> String {
    let readings = readings(sessions, tls);
    let mut text = String::new();
    // Writing to a string cannot fail.
    let _ = encode_registry(&mut text, &sessions.ledger.metrics.registry)
        .and_then(|()| encode(&mut text, &readings));
    text
}

/// The gauges are read at each scrape, so a host or profile that is gone leaves no series behind.
fn readings(sessions: &Sessions, tls: &Tls) -> Registry {
    let mut registry = Registry::with_prefix(PREFIX);
    let mut gauge = |name, help| {
        let family = Family::<Labels, Gauge>::default();
        registry.register(name, help, family.clone());
        move |labels: &Labels, amount: u64| {
            family.get_or_create(labels).inc_by(amount as i64);
        }
    };
    let (open, pending) = (
        gauge("sessions", "Open sessions"),
        gauge("pending_approvals", "Actions awaiting a person"),
    );
    let (tenants, policy) = (
        sessions.ledger.metrics.tenants.lock().clone(),
        sessions.policy(),
    );
    for tenant in &tenants {
        for profile in policy.profiles() {
            let labels = vec![
                ("tenant", tenant.clone()),
                ("profile", profile.name.clone()),
            ];
            open(&labels, 0);
            pending(&labels, 0);

            let target = profile.settings.target.clone();
            let labels = vec![("tenant", tenant.clone()), ("target", target)];
            drop(sessions.ledger.metrics.queued.get_or_create(&labels));
        }
    }

    for handle in sessions.matching(|handle| !handle.view().record.has_ended()) {
        let view = handle.view();
        let labels = vec![
            ("tenant", handle.tenant.clone()),
            ("profile", view.record.session.profile.clone()),
        ];
        open(&labels, 1);
        pending(&labels, view.awaiting_approval as u64);
    }
    let capacity = gauge(
        "host_capacity",
        "The most sessions that a connected host runs",
    );
    let load = gauge("host_sessions", "Sessions on a connected host");
    let draining = gauge(
        "host_draining",
        "1 while a connected host gets no new sessions",
    );
    let links = sessions.roster.links();
    let mut tenants: Vec<String> = links.iter().map(|link| link.tenant.clone()).collect();
    tenants.dedup();
    for tenant in tenants {
        for host in sessions.hosts(&tenant, []) {
            // Each replica reports its own hosts, so that a sum over all of them counts none twice.
            let here = links
                .iter()
                .any(|link| link.tenant == tenant && link.name == host.name);
            let Some(info) = host.info.filter(|_| here) else {
                continue;
            };
            let labels = vec![
                ("tenant", tenant.clone()),
                ("target", Pools::home_of(&info).into()),
                ("host", host.name),
            ];
            capacity(&labels, info.capacity.into());
            load(&labels, host.sessions.into());
            draining(&labels, host.draining.into());
        }
    }

    let expires = timestamp(tls.identity().expires).seconds;
    let version = vec![("version", env!("CARGO_PKG_VERSION").into())];
    gauge("build_info", "The broker's version")(&version, 1);
    let mut single = |name, help, value: i64| registry.register(name, help, ConstGauge::new(value));
    single(
        "ledger_writable",
        "1 while the ledger takes writes",
        sessions.ledger.is_writable().into(),
    );
    single(
        "certificate_expiry_timestamp_seconds",
        "When the broker's certificate expires",
        expires,
    );
    registry
}
