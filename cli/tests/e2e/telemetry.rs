//! What an operator's tools receive: traces, JSON logs, metrics and word of a start.

use std::collections::HashMap;
use std::process::Stdio;

use countersign_client::Home;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::any_value;
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::harness::{CHECKOUT, Deployment, Site, TIMEOUT, command, ref_in};

const TYPED: &str = "typed-by-the-agent";

#[tokio::test]
async fn one_trace_leads_from_the_client_through_the_broker_to_the_browsers_calls() {
    let receiver = Site::start().await;
    receiver.serve(
        "/v1/traces",
        &[("content-type", "application/x-protobuf")],
        "",
    );
    let settings = [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.origin.as_str()),
        ("OTEL_EXPORTER_OTLP_HEADERS", "x-key=7"),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "60000"),
    ];
    let mut world = Deployment::start_with("", &settings).await;
    let page = world
        .run(&["open", &world.site.page("/page", CHECKOUT)])
        .await
        .succeeded()
        .stdout;
    world
        .run(&["fill", &ref_in(&page, "textbox", "Note"), TYPED])
        .await
        .succeeded();
    let mut mcp = world.mcp("0s").await;
    let (theirs, url) = (b"a-trace-of-16-b.", world.site.page("/page", CHECKOUT));
    let parent = format!(
        "00-{}-00f067aa0ba902b7-01",
        theirs.map(|byte| format!("{byte:02x}")).concat()
    );
    let call = json!({ "name": "browser_navigate", "arguments": { "url": url }, "_meta": { "traceparent": parent } });
    mcp.request("tools/call", call).await;
    mcp.hang_up().await;
    world.host.stop().await;
    world.broker.stop().await;

    let spans = received(&receiver);
    let lineage = |span: &Span| {
        let line = std::iter::successors(spans.get(&span.span_id), |(_, child)| {
            spans.get(&child.parent_span_id)
        });
        let line: Vec<_> = line
            .inspect(|(_, ancestor)| assert_eq!(ancestor.trace_id, span.trace_id))
            .collect();
        let mut services: Vec<_> = line
            .iter()
            .rev()
            .map(|(service, _)| service.as_str())
            .collect();
        services.dedup();
        (line.last().unwrap().1.name.as_str(), services)
    };
    let all = vec![
        "countersign-client",
        "countersign-broker",
        "countersign-host",
    ];
    let named = |name: &'static str| {
        spans
            .values()
            .map(|(_, span)| span)
            .filter(move |span| span.name == name)
    };
    assert_eq!(
        lineage(named("Input.insertText").next().unwrap()),
        ("command", all.clone())
    );
    assert_eq!(
        lineage(
            named("Page.navigate")
                .find(|span| span.trace_id == theirs)
                .unwrap()
        ),
        ("mcp.call", all)
    );
    for hit in receiver.hits() {
        assert_eq!(hit.headers["x-key"], "7");
        assert!(!String::from_utf8_lossy(&hit.body).contains(TYPED));
    }
}

#[tokio::test]
async fn every_line_of_a_log_is_json_and_the_metrics_count_what_happened() {
    let settings = [
        ("COUNTERSIGN_LOG_FORMAT", "json"),
        ("COUNTERSIGN_LOG", "trace"),
    ];
    let mut world = Deployment::start_with("[broker]\nmetrics = \"127.0.0.1:0\"", &settings).await;
    let serving = entries(&world.broker.log())
        .into_iter()
        .find(|entry| entry["message"] == "serving metrics")
        .unwrap();
    let address = serving["address"].as_str().unwrap();
    let at_start = get(address, "/metrics").await;

    let page = world
        .run(&["open", &world.site.page("/page", CHECKOUT)])
        .await
        .succeeded()
        .stdout;
    world
        .run(&["fill", &ref_in(&page, "textbox", "Note"), TYPED])
        .await
        .succeeded();
    world
        .run(&["click", &ref_in(&page, "button", "Pay")])
        .await
        .exited(3);

    assert!(get(address, "/healthz").await.starts_with("HTTP/1.0 200"));
    let metrics = get(address, "/metrics").await;
    for series in [
        r#"countersign_sessions{tenant="default",profile="default"} 1"#,
        r#"countersign_pending_approvals{tenant="default",profile="default"} 1"#,
        r#"countersign_host_capacity{tenant="default",target="default",host="local"} 16"#,
        r#"countersign_calls_total{method="BrowserService/OpenSession",code="Ok"} 1"#,
        r#"countersign_action_duration_seconds_count{state="succeeded"} 2"#,
        "# EOF",
    ] {
        assert!(
            metrics.lines().any(|line| line == series),
            "no {series} in\n{metrics}"
        );
    }

    // Prometheus sees no rise in a series that first appears at 1.
    let unknown = r#"countersign_action_duration_seconds_count{state="unknown"} 0"#;
    assert!(at_start.lines().any(|line| line == unknown), "{at_start}");
    for line in metrics
        .lines()
        .filter(|line| line.starts_with("countersign_"))
    {
        let (series, _) = line.rsplit_once(' ').unwrap();
        assert!(
            at_start.contains(series),
            "{series} was missing at the start"
        );
    }

    let manual =
        std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/fleet.md")).unwrap();
    for name in metrics
        .lines()
        .filter_map(|line| line.strip_prefix("# TYPE countersign_")?.split(' ').next())
    {
        assert!(
            manual.contains(&format!("`{name}")),
            "docs/fleet.md lacks the metric {name}"
        );
    }

    let second = world
        .run(&["broker", "--listen", "127.0.0.1:0"])
        .await
        .exited(1)
        .stderr;
    let last = entries(&second).pop().unwrap();
    assert_eq!(
        (&last["level"], &last["reason"]),
        (&json!("ERROR"), &json!("CONFLICT"))
    );
    world.host.stop().await;
    world.broker.stop().await;
    for log in [world.host.log(), world.broker.log()] {
        assert!(
            entries(&log)
                .iter()
                .all(|entry| entry["timestamp"].is_string() && entry["level"].is_string())
        );
        assert!(!log.is_empty() && !log.contains(TYPED), "{log}");
    }
}

#[tokio::test]
async fn systemd_hears_of_the_start_only_once_commands_can_reach_the_broker() {
    let folder = tempfile::tempdir().unwrap();
    let (home, path) = (
        Home::at(folder.path().join("home")),
        folder.path().join("notify"),
    );
    let (socket, mut heard) = (
        tokio::net::UnixDatagram::bind(&path).unwrap(),
        Vec::with_capacity(64),
    );
    let mut broker = command(&home, &["broker", "--listen", "127.0.0.1:0"]);
    let _broker = broker
        .env("NOTIFY_SOCKET", path)
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    tokio::time::timeout(TIMEOUT, socket.recv_buf(&mut heard))
        .await
        .unwrap()
        .unwrap();
    assert_eq!(heard, b"READY=1");
    home.connect("admin")
        .await
        .unwrap()
        .identify()
        .await
        .unwrap();
}

/// Each span by its id, with the name of its service.
fn received(receiver: &Site) -> HashMap<Vec<u8>, (String, Span)> {
    let exports = receiver
        .hits()
        .into_iter()
        .map(|hit| ExportTraceServiceRequest::decode(hit.body).unwrap());
    let mut spans = HashMap::new();
    for batch in exports.flat_map(|export| export.resource_spans) {
        let named = batch
            .resource
            .unwrap()
            .attributes
            .into_iter()
            .find(|attribute| attribute.key == "service.name");
        let Some(any_value::Value::StringValue(service)) = named.unwrap().value.unwrap().value
        else {
            panic!()
        };
        let own = batch.scope_spans.into_iter().flat_map(|scope| scope.spans);
        spans.extend(own.map(|span| (span.span_id.clone(), (service.clone(), span))));
    }
    spans
}

/// The lines that are complete.
fn entries(log: &str) -> Vec<Value> {
    let lines = log
        .split_inclusive('\n')
        .filter(|line| line.ends_with('\n'));
    lines
        .map(|line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}")))
        .collect()
}

async fn get(address: &str, path: &str) -> String {
    let (mut socket, mut answer) = (
        tokio::net::TcpStream::connect(address).await.unwrap(),
        String::new(),
    );
    socket
        .write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())
        .await
        .unwrap();
    socket.read_to_string(&mut answer).await.unwrap();
    answer
}

#[tokio::test]
async fn traces_go_over_mutual_tls_and_only_to_a_collector_that_is_trusted() {
    use tokio_rustls::rustls::pki_types::pem::PemObject;
    use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
    use tokio_rustls::rustls::server::WebPkiClientVerifier;
    use tokio_rustls::rustls::{RootCertStore, ServerConfig};

    countersign_proto::credentials::install_crypto();
    let crypto = tokio_rustls::rustls::crypto::CryptoProvider::get_default()
        .unwrap()
        .clone();
    let (authority, folder) = (
        testkit::TestCa::new("company"),
        tempfile::tempdir().unwrap(),
    );
    authority.write_identity("spiffe://company/sender", folder.path());
    let (certificate, key) = authority.issue("127.0.0.1");
    let der = |pem: &str| CertificateDer::from_pem_slice(pem.as_bytes()).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(der(&authority.pem())).unwrap();
    let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), crypto.clone());
    let config = ServerConfig::builder_with_provider(crypto)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(clients.build().unwrap())
        .with_single_cert(
            vec![der(&certificate)],
            PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap(),
        );
    let acceptor = tokio_rustls::TlsAcceptor::from(std::sync::Arc::new(config.unwrap()));

    let receiver = Site::start().await;
    receiver.serve(
        "/v1/traces",
        &[("content-type", "application/x-protobuf")],
        "",
    );
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = format!("https://{}", listener.local_addr().unwrap());
    let behind = receiver.origin.replace("http://", "");
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            if let Ok(mut stream) = acceptor.accept(stream).await {
                let mut plain = tokio::net::TcpStream::connect(&behind).await.unwrap();
                let _ = tokio::io::copy_bidirectional(&mut stream, &mut plain).await;
            }
        }
    });

    let files = [
        ("CLIENT_CERTIFICATE", "cert.pem"),
        ("CLIENT_KEY", "key.pem"),
        ("CERTIFICATE", "ca.pem"),
    ];
    for (files, arrives) in [
        (&files[..2], false),
        (&files[2..], false),
        (&files[..], true),
    ] {
        let mut sender = command(
            &Home::at(folder.path().join("home")),
            &["completions", "bash"],
        );
        sender.env("OTEL_EXPORTER_OTLP_ENDPOINT", &endpoint);
        sender.env("OTEL_EXPORTER_OTLP_TIMEOUT", "20000");
        for (name, file) in files {
            sender.env(
                format!("OTEL_EXPORTER_OTLP_{name}"),
                folder.path().join(file),
            );
        }
        crate::harness::run(sender, "").await.succeeded();
        assert_eq!(!received(&receiver).is_empty(), arrives, "{files:?}");
    }
}
