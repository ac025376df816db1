//! An MCP client that speaks the wire format itself, so that it shares no code with the server.

use std::path::Path;
use std::process::Stdio;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::time::timeout;

use super::PATIENCE;

pub struct Mcp {
    child: Child,
    input: ChildStdin,
    output: Lines<BufReader<ChildStdout>>,
    last_id: u64,
    roots: Vec<Value>,
}

#[derive(Debug)]
pub struct Reply {
    pub text: String,
    pub is_error: bool,
    /// The structured content.
    pub facts: Value,
    pub content: Value,
}

impl Mcp {
    pub async fn start(command: Command) -> Self {
        Self::start_with_roots(command, &[]).await
    }

    /// A client that names these folders as its roots, when the server asks.
    pub async fn start_with_roots(mut command: Command, roots: &[&Path]) -> Self {
        let capabilities = if roots.is_empty() {
            json!({})
        } else {
            json!({ "roots": {} })
        };
        let roots = roots
            .iter()
            .map(|root| json!({ "uri": format!("file://{}", root.display()) }))
            .collect();
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let (input, output) = (
            child.stdin.take().unwrap(),
            BufReader::new(child.stdout.take().unwrap()).lines(),
        );
        let mut mcp = Self {
            child,
            input,
            output,
            last_id: 0,
            roots,
        };
        let hello = json!({ "protocolVersion": "2025-06-18", "capabilities": capabilities, "clientInfo": { "name": "test", "version": "1" } });
        mcp.request("initialize", hello).await;
        mcp.notify("notifications/initialized", json!({})).await;
        mcp
    }

    pub fn pid(&self) -> u32 {
        self.child.id().unwrap()
    }

    /// Calls a tool that must not answer with an error.
    pub async fn ok(&mut self, tool: &str, arguments: Value) -> Reply {
        let reply = self.call(tool, arguments).await;
        assert!(!reply.is_error, "{tool}: {}", reply.text);
        reply
    }

    /// Calls a tool that must answer with an error.
    pub async fn refused(&mut self, tool: &str, arguments: Value) -> Reply {
        let reply = self.call(tool, arguments).await;
        assert!(reply.is_error, "{tool}: {}", reply.text);
        reply
    }

    pub async fn call(&mut self, tool: &str, arguments: Value) -> Reply {
        let id = self.begin(tool, arguments).await;
        self.finish(id).await
    }

    /// Sends a call without waiting for its answer.
    pub async fn begin(&mut self, tool: &str, arguments: Value) -> u64 {
        self.send_request(
            "tools/call",
            json!({ "name": tool, "arguments": arguments }),
        )
        .await
    }

    pub async fn finish(&mut self, id: u64) -> Reply {
        let result = self.result(id).await;
        Reply {
            text: result["content"][0]["text"].as_str().unwrap().into(),
            is_error: result["isError"] == true,
            facts: result["structuredContent"].clone(),
            content: result["content"].clone(),
        }
    }

    pub async fn request(&mut self, method: &str, parameters: Value) -> Value {
        let id = self.send_request(method, parameters).await;
        self.result(id).await
    }

    pub async fn notify(&mut self, method: &str, parameters: Value) {
        self.send(json!({ "jsonrpc": "2.0", "method": method, "params": parameters }))
            .await;
    }

    /// Closes its input as a client does, and checks that it ends cleanly.
    pub async fn hang_up(mut self) {
        drop(self.input);
        assert!(
            timeout(PATIENCE, self.child.wait())
                .await
                .expect("the server did not end")
                .unwrap()
                .success()
        );
    }

    async fn send_request(&mut self, method: &str, parameters: Value) -> u64 {
        self.last_id += 1;
        self.send(
            json!({ "jsonrpc": "2.0", "id": self.last_id, "method": method, "params": parameters }),
        )
        .await;
        self.last_id
    }

    async fn send(&mut self, message: Value) {
        self.input
            .write_all(format!("{message}\n").as_bytes())
            .await
            .unwrap();
    }

    async fn result(&mut self, id: u64) -> Value {
        loop {
            let line = timeout(PATIENCE, self.output.next_line())
                .await
                .expect("the call hung")
                .unwrap();
            let mut message: Value =
                serde_json::from_str(&line.expect("the server ended")).unwrap();
            if message["method"] == "roots/list" {
                self.send(json!({ "jsonrpc": "2.0", "id": message["id"], "result": { "roots": self.roots } })).await;
            } else if message["id"] == id {
                assert!(message["error"].is_null(), "{message}");
                return message["result"].take();
            }
        }
    }
}

impl Reply {
    pub fn status(&self) -> &str {
        self.facts["status"].as_str().unwrap_or_default()
    }

    pub fn action_id(&self) -> &str {
        self.facts["action_id"]
            .as_str()
            .unwrap_or_else(|| panic!("no action id: {}", self.text))
    }

    pub fn ref_of(&self, role: &str, name: &str) -> String {
        super::ref_in(&self.text, role, name)
    }
}
