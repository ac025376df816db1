//! `countersign mcp --port`, spoken to in plain HTTP so that the test shares no code with it.

use serde_json::{Value, json};

use crate::harness::{CHECKOUT, Deployment, Service, eventually, run};

#[derive(Clone)]
struct Client {
    url: String,
    headers: Vec<(&'static str, String)>,
    /// What each request of revision 2026-07-28 carries.
    meta: Option<Value>,
}

impl Client {
    fn new(url: &str, token: &str) -> Self {
        Self {
            url: url.into(),
            headers: vec![("authorization", format!("Bearer {token}"))],
            meta: None,
        }
    }

    fn with(&self, header: &'static str, value: &str) -> Self {
        let mut client = self.clone();
        client.headers.retain(|(name, _)| *name != header);
        client.headers.push((header, value.into()));
        client
    }

    fn stateless(&self) -> Self {
        let meta = json!({
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientCapabilities": {},
            "io.modelcontextprotocol/clientInfo": { "name": "test", "version": "1" },
        });
        Self {
            meta: Some(meta),
            ..self.with("mcp-protocol-version", "2026-07-28")
        }
    }

    async fn send(&self, method: reqwest::Method, message: Value) -> reqwest::Response {
        let _ = (*countersign_proto::credentials::crypto())
            .clone()
            .install_default();
        let http = reqwest::Client::builder().no_proxy().build().unwrap();
        let mut request = http.request(method, &self.url).body(message.to_string());
        request = request.header("content-type", "application/json");
        request = request.header("accept", "application/json, text/event-stream");
        for (name, value) in &self.headers {
            request = request.header(*name, value);
        }
        request.send().await.unwrap()
    }

    async fn post(&self, message: Value) -> reqwest::Response {
        self.send(reqwest::Method::POST, message).await
    }

    async fn hello(&self) -> reqwest::Response {
        let client = json!({ "name": "test", "version": "1" });
        let params =
            json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client });
        self.post(json!({ "jsonrpc": "2.0", "id": 0, "method": "initialize", "params": params }))
            .await
    }

    async fn session(&self) -> Self {
        let answer = self.hello().await;
        let session = self.with(
            "mcp-session-id",
            answer.headers()["mcp-session-id"].to_str().unwrap(),
        );
        session
            .post(json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }))
            .await;
        session
    }

    async fn try_call(&self, tool: &str, arguments: Value) -> reqwest::Response {
        let mut params = json!({ "name": tool, "arguments": arguments });
        if let Some(meta) = &self.meta {
            params["_meta"] = meta.clone();
        }
        let client = self.with("mcp-method", "tools/call").with("mcp-name", tool);
        let id = fastrand::u32(1..);
        client
            .post(json!({ "jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params }))
            .await
    }

    async fn call(&self, tool: &str, arguments: Value) -> Value {
        let body = self.try_call(tool, arguments).await.text().await.unwrap();
        let last = body
            .lines()
            .rfind(|line| line.contains("\"result\""))
            .expect(&body);
        serde_json::from_str::<Value>(last.trim_start_matches("data:")).unwrap()["result"].take()
    }

    async fn text(&self, tool: &str, arguments: Value) -> String {
        self.call(tool, arguments).await["content"][0]["text"]
            .as_str()
            .unwrap()
            .into()
    }
}

async fn serve(world: &Deployment, flags: &[&str]) -> Service {
    Service::start(world.command(&[&["mcp", "--port=0", "--wait-approval=0s"], flags].concat()))
        .await
}

async fn token(world: &Deployment, arguments: &[&str]) -> String {
    let made = world
        .json(&[&["token", "create"], arguments].concat())
        .await;
    made["token"].as_str().unwrap().into()
}

async fn open_sessions(world: &Deployment, count: usize) {
    let open =
        async || (world.json(&["sessions"]).await.as_array().unwrap().len() == count).then_some(());
    eventually("the number of sessions", open).await;
}

#[tokio::test]
async fn each_session_has_its_browser_and_a_revoked_token_loses_them_all() {
    let world = Deployment::start("approval = \"write\"").await;
    let mut server = serve(&world, &["--root=."]).await;
    let ana = Client::new(
        &server.address,
        &token(&world, &["ana", "--actor=ana"]).await,
    );
    let ben = Client::new(&server.address, &token(&world, &["ben"]).await);

    let clients = [ana.session().await, ana.session().await, ben.stateless()];
    let visits = clients.iter().enumerate().map(|(number, client)| {
        let url = world.site.page(&format!("/page{number}"), CHECKOUT);
        client.call("browser_navigate", json!({ "url": url }))
    });
    futures_util::future::join_all(visits).await;
    for (number, client) in clients.iter().enumerate() {
        let page = client.text("browser_snapshot", json!({})).await;
        assert!(page.contains(&format!("/page{number}")), "{page}");
    }
    let [first, second, bens] = &clients;
    let mut named = bens.clone();
    named.url += "?browser=other";
    assert_eq!(
        named.call("browser_status", json!({})).await["structuredContent"]["open"],
        false
    );

    let asked = first
        .call("browser_click", json!({ "target": "button" }))
        .await;
    let waits = json!({ "action_id": asked["structuredContent"]["action_id"] });
    let stolen = bens.call("browser_continue", waits.clone()).await;
    assert_eq!(stolen["structuredContent"]["reason"], "NOT_FOUND");
    let borrowed = first.with("authorization", &ben.headers[0].1);
    assert_eq!(
        borrowed
            .try_call("browser_status", json!({}))
            .await
            .status(),
        404
    );
    world
        .json(&["approve", waits["action_id"].as_str().unwrap()])
        .await;
    assert!(
        first
            .text("browser_continue", waits)
            .await
            .contains("=> 200")
    );
    assert_eq!(world.site.records(), ["paid"]);

    first
        .call("browser_snapshot", json!({ "filename": "page.yml" }))
        .await;
    assert!(world.work.join("ana/page.yml").exists());
    let upload = json!({ "target": "button", "paths": ["../ana/page.yml"] });
    assert!(
        bens.text("browser_file_upload", upload)
            .await
            .contains("is outside")
    );

    second.send(reqwest::Method::DELETE, json!({})).await;
    open_sessions(&world, 2).await;
    world.json(&["token", "revoke", "ana"]).await;
    assert_eq!(
        first.try_call("browser_status", json!({})).await.status(),
        401
    );
    open_sessions(&world, 1).await;
    server.stop().await;
    open_sessions(&world, 0).await;
}

#[tokio::test]
async fn a_request_needs_a_token_and_a_known_host_and_origin() {
    let world = Deployment::start("").await;
    let flags = [
        "--client-origin=https://app.example",
        "--allowed-hosts=mcp.example",
    ];
    let server = serve(&world, &flags).await;
    let client = Client::new(&server.address, &token(&world, &["ana"]).await);

    for (header, value, status) in [
        ("origin", "https://app.example", 200),
        ("origin", "https://app.example:8443", 403),
        ("origin", "null", 403),
        ("host", "mcp.example", 200),
        ("host", "rebound.example", 403),
        ("authorization", "Bearer cst_ana_0", 401),
        ("authorization", "", 401),
    ] {
        assert_eq!(
            client.with(header, value).hello().await.status(),
            status,
            "{value}"
        );
    }
    let unsaved = client
        .stateless()
        .text("browser_file_upload", json!({ "paths": ["a"] }))
        .await;
    assert!(unsaved.contains("no folder for files"), "{unsaved}");

    let in_clear = world.command(&["mcp", "--port=0", "--host=0.0.0.0"]);
    run(in_clear, "")
        .await
        .failed_saying(&["--tls-certificate"]);
    let approver = world
        .run(&["token", "create", "x", "--identity=approver"])
        .await;
    approver.failed_saying(&["only an agent's identity"]);
}
