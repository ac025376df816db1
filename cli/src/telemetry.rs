//! Logs on standard error, and traces by OTLP when the standard `OTEL_*` variables ask for them.

use std::io::IsTerminal;
use std::time::Duration;

use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::WithHttpConfig;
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
        let traced = filter_fn(|about| is_ours(about) && *about.level() <= Level::DEBUG);
        layer.with_filter(traced.with_max_level_hint(Level::DEBUG))
    });
    // One filter without a hint would have every span and event of the HTTP/2 stack asked about.
    let permitted = filter_fn(may_log).with_max_level_hint(Level::TRACE);
    tracing_subscriber::registry()
        .with(logs.with_filter(filter.and(permitted)))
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
            let _ = provider.shutdown_with_timeout(timeout().unwrap_or(Duration::from_secs(2)));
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
    let endpoint = exporter_setting("ENDPOINT");
    let chosen = setting("OTEL_TRACES_EXPORTER")
        .map(|names| names.split(',').any(|name| name.trim() == "otlp"));
    let disabled =
        setting("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true"));
    !disabled && chosen.unwrap_or(endpoint.is_some())
}

fn provider(service: &'static str) -> Result<SdkTracerProvider, String> {
    let protocol = exporter_setting("PROTOCOL");
    if let Some(protocol) = protocol.filter(|protocol| protocol != "http/protobuf") {
        return Err(format!(
            "the protocol {protocol} is not supported. Use http/protobuf, usually on port 4318."
        ));
    }
    countersign_proto::credentials::install_crypto();
    // A blocking client cannot be made on a thread that runs async code.
    let client = std::thread::spawn(client).join();
    let client = client.map_err(|_| "the HTTP client could not be made.")??;
    let builder = opentelemetry_otlp::SpanExporter::builder().with_http();
    let exporter = builder
        .with_http_client(client)
        .build()
        .map_err(|error| error.to_string())?;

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

/// Trusts the system's authorities, or only those that the settings name, and shows a certificate if
/// they name one.
fn client() -> Result<reqwest::blocking::Client, String> {
    let mut builder = reqwest::blocking::Client::builder();
    builder = builder.timeout(timeout().unwrap_or(Duration::from_secs(10)));

    if let Some(pem) = pem_file("CERTIFICATE")? {
        let authorities = reqwest::Certificate::from_pem_bundle(&pem).unwrap_or_default();
        if authorities.is_empty() {
            return Err(
                "the file in OTEL_EXPORTER_OTLP_CERTIFICATE has no PEM certificate.".into(),
            );
        }
        builder = builder.tls_certs_only(authorities);
    }

    let unfit = "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and OTEL_EXPORTER_OTLP_CLIENT_KEY must name a PEM certificate and its key.";
    match (pem_file("CLIENT_CERTIFICATE")?, pem_file("CLIENT_KEY")?) {
        (Some(certificate), Some(key)) => {
            let identity = reqwest::Identity::from_pem(&[certificate, key].join(&b'\n'));
            builder = builder.identity(identity.map_err(|_| unfit)?);
        }
        (None, None) => {}
        _ => return Err(unfit.into()),
    }
    builder.build().map_err(|error| format!("{error:?}"))
}

fn pem_file(name: &str) -> Result<Option<Vec<u8>>, String> {
    let read = |path: String| {
        std::fs::read(&path).map_err(|error| format!("cannot read {path}: {error}."))
    };
    exporter_setting(name).map(read).transpose()
}

fn timeout() -> Option<Duration> {
    let milliseconds = exporter_setting("TIMEOUT")?.parse().ok()?;
    Some(Duration::from_millis(milliseconds))
}

/// The setting for traces, or else the one for all signals.
fn exporter_setting(name: &str) -> Option<String> {
    setting(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"))
        .or_else(|| setting(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

fn setting(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
