//! A secret reaches its site, and nothing else: no reply, log, trace or file, in any usual
//! encoding.

use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use serde_json::json;

use crate::harness::{Deployment, Mcp, Site, command, run};

/// Each canary begins with letters and digits, which URL, JSON and HTML escapes leave as they are.
const CORES: [&str; 2] = ["canaryStored7QxVw", "canaryTyped9ZkRtu"];
const ESCAPED_TAIL: &str = " &\"<é";

/// A sign-in page that gives both values back in every way that an honest page might.
const SIGN_IN: &str = "<form method=post action=/record/in><input name=a aria-label=Token>\
    <input name=b type=password aria-label=Password><button type=button onclick=reveal()>Show</button>\
    <button>Sign in</button></form><p></p><script>function reveal() {\
      $('[name=b]').type = 'text';\
      const both = $('[name=a]').value + ' ' + $('[name=b]').value;\
      const query = '?' + new URLSearchParams(new FormData($('form')));\
      document.title = $('p').textContent = 'Shown: ' + both;\
      console.error(both); history.replaceState(null, '', query + '#' + both); fetch('/check' + query);\
    }</script>";

#[tokio::test]
async fn a_secret_and_a_typed_password_reach_the_site_and_no_reply_log_trace_or_file() {
    let [stored, typed] = CORES.map(|core| format!("{core}{ESCAPED_TAIL}"));
    let traces = Site::start().await;
    traces.serve(
        "/v1/traces",
        &[("content-type", "application/x-protobuf")],
        "",
    );
    let verbose = [
        ("COUNTERSIGN_LOG", "trace"),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &traces.origin),
    ];
    let mut world = Deployment::start_with("approval = \"request\"", &verbose).await;
    let on_host = |arguments: &[&str]| command(&world.host_home, arguments);
    run(
        on_host(&["secret", "set", "shop", "--origin", &world.site.origin]),
        &format!("{stored}\n"),
    )
    .await
    .succeeded();
    let listed = run(on_host(&["secret", "list"]), "")
        .await
        .succeeded()
        .stdout;
    assert!(listed.contains("shop"));
    assert_clean("secret list", listed.as_bytes());

    let mut server = world.command(&["mcp", "--wait-approval", "0s"]);
    server.stderr(std::fs::File::create(world.work.join("mcp.log")).unwrap());
    let mut mcp = Mcp::start(server).await;
    let page = mcp
        .ok(
            "browser_navigate",
            json!({ "url": world.site.page("/page", SIGN_IN) }),
        )
        .await;
    let [token, password] = ["Token", "Password"].map(|name| page.ref_of("textbox", name));
    let mut last = String::new();
    for (tool, arguments, is_error) in [
        (
            "browser_type_secret",
            json!({ "target": token, "secret": "shop" }),
            false,
        ),
        (
            "browser_type",
            json!({ "target": "e99999", "text": typed }),
            true,
        ),
        (
            "browser_type",
            json!({ "target": password, "text": typed }),
            false,
        ),
        (
            "browser_click",
            json!({ "target": page.ref_of("button", "Show") }),
            false,
        ),
        ("browser_snapshot", json!({}), false),
        ("browser_page_text", json!({}), false),
        ("browser_find", json!({ "text": "Shown" }), false),
        (
            "browser_select_option",
            json!({ "target": password, "values": ["x"] }),
            true,
        ),
        ("browser_tabs", json!({ "action": "list" }), false),
        ("browser_console_messages", json!({}), false),
        ("browser_network_requests", json!({}), false),
        (
            "browser_click",
            json!({ "target": page.ref_of("button", "Sign in") }),
            false,
        ),
    ] {
        let reply = mcp.call(tool, arguments).await;
        assert_eq!(reply.is_error, is_error, "{reply:?}");
        assert_clean(tool, format!("{reply:?}").as_bytes());
        last = reply.facts["action_id"].as_str().unwrap_or_default().into();
    }
    assert!(
        mcp.ok("browser_find", json!({ "text": "Shown" }))
            .await
            .text
            .contains("[secret]")
    );

    let session = world.json(&["sessions"]).await[0]["session_id"]
        .as_str()
        .unwrap()
        .to_owned();
    for arguments in [
        &["approvals"][..],
        &["approve", &last],
        &["continue", &last],
        &["sessions", &session],
        &["audit", "export"],
        &["backup", "ledger.bak"],
    ] {
        let ran = world
            .run(&[arguments, &["--json"]].concat())
            .await
            .succeeded();
        assert_clean(arguments[0], (ran.stdout + &ran.stderr).as_bytes());
    }
    let sent = world
        .site
        .hits()
        .into_iter()
        .find(|hit| hit.path == "/record/in")
        .unwrap()
        .body;
    assert_eq!(
        sent,
        format!(
            "a={}+%26%22%3C%C3%A9&b={}+%26%22%3C%C3%A9",
            CORES[0], CORES[1]
        )
    );

    mcp.hang_up().await;
    world.host.stop().await;
    world.broker.stop().await;
    assert!(!traces.hits().is_empty() && !world.host.log().is_empty());
    traces
        .hits()
        .iter()
        .for_each(|hit| assert_clean("a trace", &hit.body));
    assert_clean("the host's log", world.host.log().as_bytes());
    assert_clean("the broker's log", world.broker.log().as_bytes());
    [world.home.path(), world.host_home.path(), &world.work]
        .into_iter()
        .for_each(assert_files_clean);
}

fn assert_files_clean(path: &Path) {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.for_each(|entry| assert_files_clean(&entry.unwrap().path())),
        Err(_) => assert_clean(&path.display().to_string(), &std::fs::read(path).unwrap()),
    }
}

#[track_caller]
fn assert_clean(place: &str, content: &[u8]) {
    if let Some(encoding) = leak_in(content) {
        let start = String::from_utf8_lossy(&content[..content.len().min(4000)]);
        panic!("a canary is in {place}, as {encoding}:\n{start}");
    }
}

fn leak_in(content: &[u8]) -> Option<&'static str> {
    let found = |(_, spelling): &(_, Vec<u8>)| memchr::memmem::find(content, spelling).is_some();
    CORES
        .into_iter()
        .flat_map(spellings)
        .find(found)
        .map(|(encoding, _)| encoding)
}

fn spellings(core: &str) -> Vec<(&'static str, Vec<u8>)> {
    let each = |write: fn(u8) -> String| core.bytes().map(write).collect::<String>().into_bytes();
    let mut all = vec![
        ("text", core.into()),
        ("UTF-16", each(|byte| format!("{}\0", byte as char))),
        ("hex", each(|byte| format!("{byte:02x}"))),
        ("HEX", each(|byte| format!("{byte:02X}"))),
        ("a list of bytes", each(|byte| format!("{byte}, "))),
    ];
    // Whatever comes before it, one of these starts on a boundary of three bytes.
    all.extend((0..3).map(|skip| {
        (
            "base64",
            STANDARD_NO_PAD.encode(&core[skip..skip + 12]).into_bytes(),
        )
    }));
    all
}

#[test]
fn the_search_finds_a_canary_behind_any_prefix() {
    for prefix in ["", "a", "a=", "user:"] {
        let content = format!("{prefix}{}{ESCAPED_TAIL}", CORES[1]);
        assert_eq!(
            leak_in(STANDARD_NO_PAD.encode(&content).as_bytes()),
            Some("base64")
        );
        assert_eq!(
            leak_in(format!("{:?}", content.as_bytes()).as_bytes()),
            Some("a list of bytes")
        );
    }
}
