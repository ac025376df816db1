//! Prometheus metrics of what happens in the broker. `monitoring` serves them.
//!
//! No label holds anything that a page or an agent chooses, so the number of series stays bounded.
//! Each series starts at zero, since Prometheus sees no rise in one that first appears at 1.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use countersign_proto::time::system_time;
use countersign_proto::v1::AuditEntry;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};
use prost::Message;
use prost_types::FileDescriptorSet;
use tonic::Code;

use crate::ledger::Change;

pub const PREFIX: &str = "countersign";

/// The states in which an accepted action ends.
const OUTCOMES: [&str; 3] = ["succeeded", "failed", "unknown"];
/// The events of the audit log.
const EVENTS: &str = "action.accepted action.allowed action.approval_requested action.approved \
    action.canceled action.endorsed budgets.resumed grant.ended grant.made passkey.added passkey.removed \
    action.denied action.failed action.granted action.late_receipt action.page_changed \
    action.refused action.succeeded action.unknown connection.blocked console.signed_in console.signed_out \
    host.draining host.undrained identity.enrolled identity.reinstated identity.renewed \
    identity.revoked ledger.backed_up navigation.refused policy.reloaded request.noted \
    session.closed session.closing session.expired session.handoff_expired session.help_requested \
    session.interrupted session.lost session.notes_capped session.notes_dropped session.opened \
    session.paused session.reattached session.released session.resumed session.taken_over \
    session.unpaused sign_in.created sign_in.deleted sign_in.finished sign_in.link_used \
    sign_in.linked sign_in.withdrawn tenant.resumed tenant.suspended token.created token.withdrawn \
    vault.change_asked";

pub type Labels = Vec<(&'static str, String)>;
type Timings = Family<Labels, Histogram, fn() -> Histogram>;

pub struct Metrics {
    pub registry: Registry,
    /// The tenants whose series exist.
    pub tenants: Mutex<BTreeSet<String>>,
    /// The paths of the protocol's methods, and of others that have been answered, with their labels.
    methods: Mutex<BTreeMap<String, String>>,
    calls: Family<Labels, Counter>,
    call_time: Timings,
    events: Family<Labels, Counter>,
    action_time: Timings,
    commit_time: Histogram,
    failed_commits: Counter,
    failed_handshakes: Counter,
    pub queued: Family<Labels, Gauge>,
}

/// What a change adds to the metrics, once it is committed.
pub struct Tally {
    /// Each with its tenant first.
    pub events: Vec<(String, String)>,
    actions: Vec<(Labels, Duration)>,
}

/// One caller in a target's queue.
pub struct Queued(Gauge);

impl Default for Metrics {
    fn default() -> Self {
        // From a quarter of a millisecond to over a minute.
        let timing: fn() -> Histogram = || Histogram::new(exponential_buckets(0.000_25, 2.0, 19));
        let mut registry = Registry::with_prefix(PREFIX);
        let timings = || Timings::new_with_constructor(timing);

        let help = "gRPC calls, by method and status code";
        let calls = add(&mut registry, "calls", help, Family::default());
        let help = "Time until a call or stream is answered";
        let call_time = add(&mut registry, "call_duration_seconds", help, timings());
        let help = "Audit entries written, by tenant and event";
        let events = add(&mut registry, "events", help, Family::default());
        let help = "Time from acceptance to outcome";
        let action_time = add(&mut registry, "action_duration_seconds", help, timings());
        let (name, help) = ("ledger_commit_duration_seconds", "Time to commit a change");
        let commit_time = add(&mut registry, name, help, timing());
        let (name, help) = ("ledger_failed_commits", "Changes refused or not written");
        let failed_commits = add(&mut registry, name, help, Counter::default());
        let help = "TLS handshakes that failed";
        let failed_handshakes = add(&mut registry, "failed_handshakes", help, Counter::default());
        let help = "Callers waiting for a free place";
        let queued = add(&mut registry, "queued_opens", help, Family::default());

        let metrics = Self {
            registry,
            tenants: Mutex::default(),
            methods: Mutex::default(),
            calls,
            call_time,
            events,
            action_time,
            commit_time,
            failed_commits,
            failed_handshakes,
            queued,
        };
        for state in OUTCOMES {
            let labels = vec![("state", state.into())];
            drop(metrics.action_time.get_or_create(&labels));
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

    pub fn declare_tenant(&self, tenant: &str) {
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
            let label = name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '/', "");
            methods.insert(path.to_owned(), label);
        }
        let method = methods.get(path).map_or("other", String::as_str).to_owned();
        drop(methods);

        let (mut labels, seconds) = (vec![("method", method)], took.as_secs_f64());
        self.call_time.get_or_create(&labels).observe(seconds);
        labels.push(("code", format!("{code:?}")));
        self.calls.get_or_create(&labels).inc();
    }

    pub fn handshake_failed(&self) {
        self.failed_handshakes.inc();
    }

    pub fn queue(&self, tenant: &str, target: &str) -> Queued {
        let labels = vec![("tenant", tenant.into()), ("target", target.into())];
        let gauge = self.queued.get_or_create_owned(&labels);
        gauge.inc();
        Queued(gauge)
    }

    pub fn committed(&self, tally: &Tally, took: Duration, succeeded: bool) {
        self.commit_time.observe(took.as_secs_f64());
        if !succeeded {
            self.failed_commits.inc();
            return;
        }
        for (tenant, event) in &tally.events {
            self.declare_tenant(tenant);
            let labels = vec![("tenant", tenant.clone()), ("event", event.clone())];
            self.events.get_or_create(&labels).inc();
        }
        for (labels, took) in &tally.actions {
            let seconds = took.as_secs_f64();
            self.action_time.get_or_create(labels).observe(seconds);
        }
    }
}

impl Tally {
    pub fn of(change: &Change) -> Self {
        let event = |entry: &AuditEntry| (entry.tenant.clone(), entry.event.clone());
        let ended = change.invocations.iter().filter(|record| record.is_final());
        // A late receipt changes a record that was counted when it ended.
        let uncounted = ended.filter(|record| record.invocation.late_outcome.is_none());
        let actions = uncounted.filter_map(|record| {
            let accepted = system_time(Some(record.invocation.accept_time?));
            let took = accepted.elapsed().unwrap_or_default();
            let state = record.state().as_str_name();
            let state = state.trim_start_matches("INVOCATION_STATE_").to_lowercase();
            Some((vec![("state", state)], took))
        });
        Self {
            events: change.audit.iter().map(event).collect(),
            actions: actions.collect(),
        }
    }
}

impl Drop for Queued {
    fn drop(&mut self) {
        self.0.dec();
    }
}

fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}
