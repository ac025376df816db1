//! The agent's own script: off by default, and no way round an approval or a secret's mask.

use serde_json::{Value, json};

use crate::harness::{Deployment, Mcp, Reply, eventually};
use crate::mcp::visit;

const ON: &str = "approval = \"write\"\nwebsockets = \"refuse\"\nevaluate = true";

async fn evaluate(mcp: &mut Mcp, function: &str) -> Reply {
    mcp.call("browser_evaluate", json!({ "function": function }))
        .await
}

async fn is_listed(mcp: &mut Mcp) -> bool {
    let tools = mcp.request("tools/list", json!({})).await;
    tools.to_string().contains("browser_evaluate")
}

async fn waiting(world: &Deployment) -> Vec<Value> {
    world.json(&["approvals"]).await.as_array().unwrap().clone()
}

#[tokio::test]
async fn a_script_runs_only_under_a_profile_that_began_the_session_with_it() {
    let world = Deployment::start("approval = \"write\"").await;
    let mut mcp = world.mcp("0s").await;
    visit(
        &mut mcp,
        &world.site,
        "<title>Shop</title><input value=tea>",
    )
    .await;
    assert!(!is_listed(&mut mcp).await);
    let refused = evaluate(&mut mcp, "() => 1").await;
    assert!(
        refused.is_error && refused.text.contains("`evaluate = true`"),
        "{refused:?}"
    );

    world.configure(ON);
    world.json(&["policy", "reload"]).await;
    let refused = evaluate(&mut mcp, "() => 1").await;
    assert!(
        refused.is_error && refused.text.contains("began before"),
        "{refused:?}"
    );

    let mut mcp = world.mcp("0s").await;
    assert!(is_listed(&mut mcp).await);
    let html = "<meta http-equiv=Content-Security-Policy content=\"script-src 'unsafe-inline'\">\
                <script>var cart = { items: 2 }</script><input value=tea>";
    visit(&mut mcp, &world.site, html).await;
    for (function, said) in [
        ("async () => cart;", "Result: {\"items\":2}"),
        ("cart.items + 1 // a comment", "Result: 3"),
        ("() => { document.body.append('added') }", "added"),
        ("() => 'x'.repeat(1e6)", "cut off"),
        ("() => missing.name", "missing is not defined"),
        ("() => {", "SyntaxError"),
        ("() => { alert('hello') }", "Dialog (alert)"),
    ] {
        let text = evaluate(&mut mcp, function).await.text;
        assert!(text.contains(said), "{function}: {text}");
    }
    mcp.ok("browser_handle_dialog", json!({ "accept": true }))
        .await;

    let on_element =
        json!({ "function": "(it) => it.value", "target": "input", "filename": "value.json" });
    let saved = mcp.ok("browser_evaluate", on_element).await;
    assert!(!saved.text.contains("Result:"));
    assert_eq!(
        std::fs::read_to_string(world.work.join("value.json")).unwrap(),
        "\"tea\""
    );

    let stuck = evaluate(&mut mcp, "() => { for (;;); }").await;
    assert!(
        stuck.is_error && stuck.text.contains("was stopped"),
        "{stuck:?}"
    );
    assert!(
        evaluate(&mut mcp, "6 * 7")
            .await
            .text
            .contains("Result: 42")
    );
}

#[tokio::test]
async fn all_that_a_script_sends_is_held_however_it_is_disguised() {
    let world = Deployment::start(ON).await;
    let mut mcp = world.mcp("0s").await;
    visit(&mut mcp, &world.site, "<h1>Shop</h1>").await;

    let pay = "async () => (await fetch('/record/paid', { method: 'POST' })).status";
    let asked = evaluate(&mut mcp, pay).await;
    assert_eq!(
        (asked.status(), world.site.records().len()),
        ("awaiting_approval", 0)
    );
    assert!(asked.text.contains("Run the script"), "{asked:?}");
    world.json(&["approve", asked.action_id()]).await;
    let done = mcp
        .ok(
            "browser_continue",
            json!({ "action_id": asked.action_id() }),
        )
        .await;
    assert!(done.text.contains("Result: 200"), "{done:?}");

    // Each of these would pass as a heartbeat, a search or a new page's own request.
    let disguises = [
        "fetch('/record/heartbeat', { method: 'POST' })",
        "fetch('/record/search', { method: 'POST', body: new URLSearchParams({ q: 'tea' }) })",
        "{ const tab = open(location.href); tab.onload = () => tab.fetch('/record/state', { method: 'POST' }) }",
    ];
    for disguise in disguises {
        evaluate(&mut mcp, &format!("() => {disguise}")).await;
        let card = eventually("a card", async || waiting(&world).await.pop()).await;
        world
            .json(&["deny", card["action_id"].as_str().unwrap()])
            .await;
    }
    assert_eq!(world.site.records(), ["paid"]);

    let socket = "() => new Promise(done => { \
        const code = `const it = new WebSocket('${location.origin.replace('http', 'ws')}/socket'); \
                      it.onopen = () => postMessage('open'); it.onerror = () => postMessage('refused')`; \
        const worker = new Worker(URL.createObjectURL(new Blob([code]))); \
        worker.onmessage = (event) => done(event.data); worker.onerror = () => done('refused') })";
    assert!(
        evaluate(&mut mcp, socket)
            .await
            .text
            .contains("Result: \"refused\"")
    );
    assert!(!format!("{:?}", world.site.hits()).contains("/socket"));
}

#[tokio::test]
async fn a_session_has_either_scripts_or_secrets() {
    let world = Deployment::start(ON).await;
    let password = json!({ "target": "input", "text": "tulip-93-xq" });
    let (mut first, mut second) = (world.mcp("0s").await, world.mcp("0s").await);
    for mcp in [&mut first, &mut second] {
        visit(
            mcp,
            &world.site,
            "<input type=password aria-label=Password>",
        )
        .await;
    }

    first.ok("browser_type", password.clone()).await;
    let refused = evaluate(&mut first, "() => 1").await;
    assert!(
        refused.is_error && refused.text.contains("once a secret"),
        "{refused:?}"
    );

    assert!(!evaluate(&mut second, "() => 1").await.is_error);
    let refused = second.refused("browser_type", password).await;
    assert!(refused.text.contains("could read it"), "{refused:?}");
}
