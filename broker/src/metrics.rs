//! Prometheus metrics, and the plain HTTP listener that serves them and a health probe.
//!
//! No label holds anything that a page or an agent chooses, so the number of series stays bounded.
//! Each series starts at zero, since Prometheus sees no rise in one that first appears at 1.

use std::collections::{BTreeMap, BTreeSet};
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
use prost::Message;
use prost_types::FileDescriptorSet;
use tokio::net::TcpListener;
use tonic::Code;

use crate::fleet::Pools;
use crate::ledger::Change;
use crate::server::cannot_listen;
use crate::sessions;
use crate::state::State;

const PREFIX: &str = "countersign";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// The states in which an accepted action ends.
const OUTCOMES: [&str; 3] = ["succeeded", "failed", "unknown"];
/// The events of the audit log.
const EVENTS: &str = "action.accepted action.approval_requested action.approved action.canceled \
    action.denied action.failed action.granted action.late_receipt action.succeeded action.unknown \
    connection.blocked console.signed_in console.signed_out host.draining host.undrained \
    identity.enrolled identity.reinstated identity.renewed identity.revoked ledger.backed_up \
    navigation.refused policy.reloaded request.noted session.closed session.closing \
    session.expired session.handoff_expired session.help_requested session.interrupted \
    session.lost session.notes_capped session.opened session.paused session.reattached \
    session.released session.resumed session.taken_over session.unpaused tenant.resumed \
    tenant.suspended token.created token.withdrawn";

type Labels = Vec<(&'static str, String)>;
type Timings = Family<Labels, Histogram, fn() -> Histogram>;

pub struct Metrics {
    registry: Registry,
    /// The tenants whose series exist.
    tenants: Mutex<BTreeSet<String>>,
    /// The paths of the protocol's methods, and of others that have been answered, with their labels.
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
    /// Each with its tenant first.
    events: Vec<(String, String)>,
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
        let metrics = Self {
            tenants: Mutex::default(),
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
        };

        for state in OUTCOMES {
            drop(
                metrics
                    .action_time
                    .get_or_create(&vec![("state", state.into())]),
            );
        }
        metrics.declare_methods();
        metrics
    }
}

impl Metrics {
    fn declare_methods(&self) {
        let protocol =
            FileDescriptorSet::decode(countersign_proto::DESCRIPTORS).unwrap_or_default();
        let mut methods = self.methods.lock();
        for file in &protocol.file {
            for service in &file.service {
                for method in &service.method {
                    let label = format!("{}/{}", service.name(), method.name());
                    methods.insert(format!("/{}.{label}", file.package()), label);
                }
            }
        }

        for method in methods.values().map(String::as_str).chain(["other"]) {
            let label = ("method", method.to_owned());
            drop(self.call_time.get_or_create(&vec![label.clone()]));
            for code in (Code::Ok as i32..=Code::Unauthenticated as i32).map(Code::from_i32) {
                let labels = vec![label.clone(), ("code", format!("{code:?}"))];
                drop(self.calls.get_or_create(&labels));
            }
        }
    }

    fn declare_tenant(&self, tenant: &str) {
        let mut tenants = self.tenants.lock();
        if tenants.contains(tenant) {
            return;
        }

        tenants.insert(tenant.to_owned());
        for event in EVENTS.split(' ') {
            let labels = vec![("tenant", tenant.into()), ("event", event.into())];
            drop(self.events.get_or_create(&labels));
        }
    }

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
        for (tenant, event) in tally.events {
            self.declare_tenant(&tenant);
            let labels = vec![("tenant", tenant), ("event", event)];
            self.events.get_or_create(&labels).inc();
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
            .map(|entry| (entry.tenant.clone(), entry.event.clone()));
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

/// Starts the series of each tenant that the ledger knows, those begun on other replicas included.
pub async fn declare_tenants(state: &State) -> Result<(), Failure> {
    state.metrics.declare_tenant(&state.principal.tenant);
    for tenant in state.ledger.tenants().await? {
        state.metrics.declare_tenant(&tenant.name);
    }
    Ok(())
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
    let readings = readings(state);
    let mut text = String::new();
    // Writing to a string cannot fail.
    let _ = encode_registry(&mut text, &state.metrics.registry)
        .and_then(|()| encode(&mut text, &readings));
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
    let (tenants, policy) = (state.metrics.tenants.lock().clone(), state.policy());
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
            drop(state.metrics.queued.get_or_create(&labels));
        }
    }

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
