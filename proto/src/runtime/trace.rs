//! Carries a trace from one process to the next as a W3C `traceparent`.

use std::collections::HashMap;

use opentelemetry::propagation::TextMapPropagator;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

/// The name of the gRPC metadata entry.
pub const TRACEPARENT: &str = "traceparent";

/// The current span as a `traceparent`; empty while no traces are exported.
pub fn current() -> String {
    let mut carrier = HashMap::new();
    TraceContextPropagator::new().inject_context(&Span::current().context(), &mut carrier);
    carrier.remove(TRACEPARENT).unwrap_or_default()
}

/// Makes `span`, which has not been entered yet, a child of the peer's span.
pub fn adopt(span: &Span, traceparent: &str) {
    if !traceparent.is_empty() {
        let carrier = HashMap::from([(TRACEPARENT.to_owned(), traceparent.to_owned())]);
        // Fails only while no traces are exported.
        let _ = span.set_parent(TraceContextPropagator::new().extract(&carrier));
    }
}
