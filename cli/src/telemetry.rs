//! Logs on standard error, and traces by OTLP when the standard `OTEL_*` variables ask for them.

use std::io::IsTerminal;
use std::time::Duration;

use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tracing::{Level, Metadata};
use tracing_subscriber::filter::{EnvFilter, FilterExt, filter_fn};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Layer, fmt};

/// Sends the last spans when dropped.
pub struct Telemetry(Option<SdkTracerProvider>);

/// `service` is the name of a long-running command. The others log only warnings.
pub fn start(service: Option<&'static str>, json: bool) -> Telemetry {
    let usual = if service.is_some() { "info" } else { "warn" };
    let asked = setting("COUNTERSIGN_LOG").or_else(|| setting("RUST_LOG"));
    let filter = EnvFilter::new(asked.as_deref().unwrap_or(usual));

    let coloured = std::io::stderr().is_terminal() && setting("NO_COLOR").is_none();
    let logs = fmt::layer()
        .with_writer(std::io::stderr)
        .log_internal_errors(false);
    let logs = match json || logs_are_json() {
        true => logs.json().flatten_event(true).boxed(),
        false => logs.with_target(false).with_ansi(coloured).boxed(),
    };

    let made = wants_traces().then(|| provider(service.unwrap_or("countersign-client")));
    let (provider, problem) = match made.transpose() {
        Ok(provider) => (provider, None),
        Err(problem) => (None, Some(problem)),
    };
    let traces = provider.as_ref().map(|provider| {
        let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("countersign"));
        layer.with_filter(filter_fn(|about| {
            is_ours(about) && *about.level() <= Level::DEBUG
        }))
    });
    tracing_subscriber::registry()
        .with(logs.with_filter(filter.and(filter_fn(may_log))))
        .with(traces)
        .init();
    if let Some(problem) = problem {
        tracing::warn!("Traces are not exported: {problem}");
    }
    Telemetry(provider)
}

/// Whether a collector reads standard error, so that a service must write nothing else there.
pub fn logs_are_json() -> bool {
    setting("COUNTERSIGN_LOG_FORMAT").is_some_and(|format| format.eq_ignore_ascii_case("json"))
}

impl Drop for Telemetry {
    fn drop(&mut self) {
        if let Some(provider) = self.0.take() {
            // A collector that is down must not hold up a short command for the standard ten
            // seconds.
            let asked = setting("OTEL_EXPORTER_OTLP_TRACES_TIMEOUT")
                .or_else(|| setting("OTEL_EXPORTER_OTLP_TIMEOUT"));
            let asked = asked.and_then(|milliseconds| milliseconds.parse().ok());
            let _ = provider.shutdown_with_timeout(Duration::from_millis(asked.unwrap_or(2000)));
        }
    }
}

/// Libraries log whole messages, typed text included, at their verbose levels. No setting turns
/// those on.
fn may_log(about: &Metadata<'_>) -> bool {
    is_ours(about) || (*about.level() <= Level::WARN && !about.target().starts_with("rmcp"))
}

fn is_ours(about: &Metadata<'_>) -> bool {
    about.target().starts_with("countersign")
}

fn wants_traces() -> bool {
    let endpoint = setting("OTEL_EXPORTER_OTLP_ENDPOINT")
        .or_else(|| setting("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"));
    let chosen = setting("OTEL_TRACES_EXPORTER")
        .map(|names| names.split(',').any(|name| name.trim() == "otlp"));
    let disabled =
        setting("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true"));
    !disabled && chosen.unwrap_or(endpoint.is_some())
}

fn provider(service: &'static str) -> Result<SdkTracerProvider, String> {
    let protocol = setting("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL")
        .or_else(|| setting("OTEL_EXPORTER_OTLP_PROTOCOL"));
    if let Some(protocol) = protocol.filter(|protocol| protocol != "http/protobuf") {
        return Err(format!(
            "the protocol {protocol} is not supported. Use http/protobuf, usually on port 4318."
        ));
    }
    countersign_proto::credentials::install_crypto();
    let builder = opentelemetry_otlp::SpanExporter::builder().with_http();
    let exporter = builder.build().map_err(|error| error.to_string())?;

    let named = setting("OTEL_SERVICE_NAME").is_some()
        || setting("OTEL_RESOURCE_ATTRIBUTES")
            .is_some_and(|attributes| attributes.contains("service.name="));
    let resource = if named {
        Resource::builder()
    } else {
        Resource::builder().with_service_name(service)
    };
    Ok(SdkTracerProvider::builder()
        .with_resource(resource.build())
        .with_batch_exporter(exporter)
        .build())
}

fn setting(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
