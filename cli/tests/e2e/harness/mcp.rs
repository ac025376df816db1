//! An MCP client that speaks the wire format itself, so that it shares no code with the server.

use std::collections::HashMap;
use std::path::Path;
use std::process::Stdio;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::time::timeout;

use super::TIMEOUT;

/// The TypeScript SDK ends the connection at a longer message.
const MESSAGE_BYTES: usize = 10 << 20;

pub struct Mcp {
    child: Child,
    input: ChildStdin,
    output: Lines<BufReader<ChildStdout>>,
    last_id: u64,
    roots: Vec<Value>,
    /// What each request carries in `_meta`.
    meta: Value,
    /// Answers that came while another was awaited.
    answers: HashMap<u64, Value>,
    progress: Vec<String>,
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
    pub async fn start_with_roots(command: Command, roots: &[&Path]) -> Self {
        let capabilities = if roots.is_empty() {
            json!({})
        } else {
            json!({ "roots": {} })
        };
        let hello = json!({
            "protocolVersion": "2025-06-18",
            "capabilities": capabilities,
            "clientInfo": { "name": "test", "version": "1" },
        });

        let mut mcp = Self::spawn(command, roots, json!({}));
        mcp.request("initialize", hello).await;
        mcp.notify("notifications/initialized", json!({})).await;
        mcp
    }

    /// A client of revision 2026-07-28, which has no handshake and takes no requests.
    pub fn start_stateless(command: Command) -> Self {
        let meta = json!({
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientCapabilities": { "roots": {} },
            "io.modelcontextprotocol/clientInfo": { "name": "test", "version": "1" },
        });
        Self::spawn(command, &[], meta)
    }

    fn spawn(mut command: Command, roots: &[&Path], meta: Value) -> Self {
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
        Self {
            child,
            input,
            output,
            last_id: 0,
            roots,
            meta,
            answers: HashMap::new(),
            progress: Vec::new(),
        }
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
        let meta = json!({ "progressToken": self.last_id + 1 });
        let call = json!({ "name": tool, "arguments": arguments, "_meta": meta });
        self.send_request("tools/call", call).await
    }

    /// Gives up on a call, as a client does at its time-out.
    pub async fn cancel(&mut self, id: u64) {
        self.notify("notifications/cancelled", json!({ "requestId": id }))
            .await;
    }

    /// Waits until this many progress notifications have come in all, and gives their messages.
    pub async fn progress(&mut self, count: usize) -> &[String] {
        while self.progress.len() < count {
            self.receive().await;
        }
        &self.progress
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
            timeout(TIMEOUT, self.child.wait())
                .await
                .expect("the server did not end")
                .unwrap()
                .success()
        );
    }

    pub async fn send_request(&mut self, method: &str, mut parameters: Value) -> u64 {
        for (key, value) in self.meta.as_object().unwrap() {
            parameters["_meta"][key] = value.clone();
        }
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

    pub async fn result(&mut self, id: u64) -> Value {
        loop {
            if let Some(mut message) = self.answers.remove(&id) {
                assert!(message["error"].is_null(), "{message}");
                return message["result"].take();
            }
            self.receive().await;
        }
    }

    async fn receive(&mut self) {
        let line = timeout(TIMEOUT, self.output.next_line()).await;
        let line = line
            .expect("the call hung")
            .unwrap()
            .expect("the server ended");
        assert!(line.len() < MESSAGE_BYTES, "a message of {}", line.len());

        let message: Value = serde_json::from_str(&line).unwrap();
        match message["method"].as_str() {
            Some("roots/list") => {
                let result = json!({ "roots": self.roots });
                self.send(json!({ "jsonrpc": "2.0", "id": message["id"], "result": result }))
                    .await;
            }
            Some("notifications/progress") => {
                let text = message["params"]["message"].as_str().unwrap();
                self.progress.push(text.into());
            }
            Some(other) => panic!("the server sent {other}"),
            None => drop(
                self.answers
                    .insert(message["id"].as_u64().unwrap(), message),
            ),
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
