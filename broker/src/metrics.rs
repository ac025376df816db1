//! Prometheus metrics, and the plain HTTP listener that serves them and a health probe.
//!
//! No label holds anything that a page or an agent chooses, so the number of series stays bounded.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::Router;
use axum::extract::State as Shared;
use axum::http::{StatusCode, header};
use axum::routing::get;
use countersign_proto::Failure;
use countersign_proto::time::system_time;
use parking_lot::Mutex;
use prometheus_client::encoding::text::{encode, encode_registry};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tonic::Code;

use crate::fleet::Pools;
use crate::ledger::Change;
use crate::server::cannot_listen;
use crate::sessions;
use crate::state::State;

const PREFIX: &str = "countersign";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Labels = Vec<(&'static str, String)>;
type Timings = Family<Labels, Histogram, fn() -> Histogram>;

pub struct Metrics {
    registry: Registry,
    /// The paths that have been answered by a real method, each with its label.
    methods: Mutex<BTreeMap<String, String>>,
    calls: Family<Labels, Counter>,
    call_time: Timings,
    events: Family<Labels, Counter>,
    action_time: Timings,
    commit_time: Histogram,
    failed_commits: Counter,
    failed_handshakes: Counter,
    queued: Family<Labels, Gauge>,
}

/// What a change adds to the metrics, once it is committed.
pub struct Tally {
    events: Vec<Labels>,
    actions: Vec<(Labels, Duration)>,
}

/// One caller in a target's queue.
pub struct Queued(Gauge);

impl Default for Metrics {
    fn default() -> Self {
        // From a quarter of a millisecond to over a minute.
        let timing: fn() -> Histogram = || Histogram::new(exponential_buckets(0.000_25, 2.0, 19));
        let mut registry = Registry::with_prefix(PREFIX);
        macro_rules! add {
            ($name:literal, $help:literal, $metric:expr) => {{
                let metric = $metric;
                registry.register($name, $help, metric.clone());
                metric
            }};
        }
        let (counters, timings) = (Family::<Labels, Counter>::default, || {
            Timings::new_with_constructor(timing)
        });
        Self {
            methods: Mutex::default(),
            calls: add!("calls", "gRPC calls, by method and status code", counters()),
            call_time: add!(
                "call_duration_seconds",
                "Time until a call or stream is answered",
                timings()
            ),
            events: add!(
                "events",
                "Audit entries written, by tenant and event",
                counters()
            ),
            action_time: add!(
                "action_duration_seconds",
                "Time from acceptance to outcome",
                timings()
            ),
            commit_time: add!(
                "ledger_commit_duration_seconds",
                "Time to commit a change",
                timing()
            ),
            failed_commits: add!(
                "ledger_failed_commits",
                "Changes refused or not written",
                <Counter>::default()
            ),
            failed_handshakes: add!(
                "failed_handshakes",
                "TLS handshakes that failed",
                <Counter>::default()
            ),
            queued: add!(
                "queued_opens",
                "Callers waiting for a free place",
                Family::<Labels, Gauge>::default()
            ),
            registry,
        }
    }
}

impl Metrics {
    pub fn called(&self, path: &str, code: Code, took: Duration) {
        let mut methods = self.methods.lock();
        // These three can be the answer to any path at all.
        let real = !matches!(
            code,
            Code::Unimplemented | Code::Unauthenticated | Code::PermissionDenied
        );
        if real && methods.len() < 200 && !methods.contains_key(path) {
            let name = path.rsplit('.').next().unwrap_or_default();
            methods.insert(
                path.to_owned(),
                name.chars()
                    .filter(|c| c.is_ascii_alphanumeric() || *c == '/')
                    .collect(),
            );
        }
        let mut labels = vec![(
            "method",
            methods.get(path).map_or("other", String::as_str).to_owned(),
        )];
        drop(methods);
        self.call_time
            .get_or_create(&labels)
            .observe(took.as_secs_f64());
        labels.push(("code", format!("{code:?}")));
        self.calls.get_or_create(&labels).inc();
    }

    pub fn handshake_failed(&self) {
        self.failed_handshakes.inc();
    }

    pub fn queue(&self, tenant: &str, target: &str) -> Queued {
        let gauge = self
            .queued
            .get_or_create_owned(&vec![("tenant", tenant.into()), ("target", target.into())]);
        gauge.inc();
        Queued(gauge)
    }

    pub fn committed(&self, tally: Tally, took: Duration, succeeded: bool) {
        self.commit_time.observe(took.as_secs_f64());
        if !succeeded {
            self.failed_commits.inc();
            return;
        }
        for labels in &tally.events {
            self.events.get_or_create(labels).inc();
        }
        for (labels, took) in &tally.actions {
            self.action_time
                .get_or_create(labels)
                .observe(took.as_secs_f64());
        }
    }
}

impl Tally {
    pub fn of(change: &Change) -> Self {
        let events = change
            .audit
            .iter()
            .map(|e| vec![("tenant", e.tenant.clone()), ("event", e.event.clone())]);
        let ended = change.invocations.iter().filter(|record| record.is_final());
        // A late receipt changes a record that was counted when it ended.
        let actions = ended
            .filter(|record| record.invocation.late_outcome.is_none())
            .filter_map(|record| {
                let took = system_time(Some(record.invocation.accept_time?))
                    .elapsed()
                    .unwrap_or_default();
                let state = record
                    .state()
                    .as_str_name()
                    .trim_start_matches("INVOCATION_STATE_")
                    .to_lowercase();
                Some((vec![("state", state)], took))
            });
        Self {
            events: events.collect(),
            actions: actions.collect(),
        }
    }
}

impl Drop for Queued {
    fn drop(&mut self) {
        self.0.dec();
    }
}

pub async fn bind(address: Option<SocketAddr>) -> Result<Option<TcpListener>, Failure> {
    let Some(address) = address else {
        return Ok(None);
    };
    TcpListener::bind(address)
        .await
        .map(Some)
        .map_err(|error| cannot_listen(address, &error, "`metrics` in [broker]"))
}

pub async fn serve(state: Arc<State>, listener: TcpListener) {
    if let Ok(address) = listener.local_addr() {
        tracing::info!(%address, "serving metrics");
    }
    let scrape = async |Shared(state): Shared<Arc<State>>| {
        ([(header::CONTENT_TYPE, OPEN_METRICS)], render(&state))
    };
    let probe = async |Shared(state): Shared<Arc<State>>| match state.ledger.is_writable() {
        _ if state.stopping.is_cancelled() => (StatusCode::SERVICE_UNAVAILABLE, "shutting down\n"),
        false => (
            StatusCode::SERVICE_UNAVAILABLE,
            "the ledger cannot be written\n",
        ),
        true => (StatusCode::OK, "ok\n"),
    };
    let routes = Router::new()
        .route("/metrics", get(scrape))
        .route("/healthz", get(probe));
    let served = axum::serve(listener, routes.with_state(Arc::clone(&state)));
    state.halt.run_until_cancelled(served.into_future()).await;
}

fn render(state: &State) -> String {
    let mut text = String::new();
    // Writing to a string cannot fail.
    let _ = encode_registry(&mut text, &state.metrics.registry)
        .and_then(|()| encode(&mut text, &readings(state)));
    text
}

/// The gauges are read at each scrape, so a host or profile that is gone leaves no series behind.
fn readings(state: &State) -> Registry {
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
    for handle in state
        .sessions
        .matching(|handle| !handle.view().record.has_ended())
    {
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
    let links = state.hosts.links();
    let mut tenants: Vec<String> = links.iter().map(|link| link.tenant.clone()).collect();
    tenants.dedup();
    for tenant in tenants {
        for host in sessions::hosts(state, &tenant, []) {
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
    let expires = state
        .tls
        .identity()
        .expires
        .duration_since(SystemTime::UNIX_EPOCH)
        .unwrap_or_default()
        .as_secs();
    gauge("build_info", "The broker's version")(
        &vec![("version", env!("CARGO_PKG_VERSION").into())],
        1,
    );
    let mut single = |name, help, value: i64| registry.register(name, help, ConstGauge::new(value));
    single(
        "ledger_writable",
        "1 while the ledger takes writes",
        state.ledger.is_writable().into(),
    );
    single(
        "certificate_expiry_timestamp_seconds",
        "When the broker's certificate expires",
        expires as i64,
    );
    registry
}
