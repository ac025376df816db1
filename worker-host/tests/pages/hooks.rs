//! A tab is used only while the hook holds in all of it. The browser here is a script, since
//! Chromium cannot be made to refuse a command.

use std::sync::Arc;

use async_trait::async_trait;
use countersign_host::cdp::{self, Connection, Session};
use countersign_host::driver::{Driver, Options, Secrets, TargetHook};
use countersign_proto::Failure;
use countersign_proto::digest::DigestKey;
use countersign_proto::v1::Reason;
use secrecy::SecretString;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::sync::{mpsc, watch};

use super::rig::{assert_fails, budget, in_time};

/// What the browser does about one command in one session. It carries out all others.
#[derive(Clone, Copy)]
enum Fault {
    Refuses(&'static str, &'static str),
    Ignores(&'static str, &'static str),
}

struct ScriptedBrowser {
    connection: Connection,
    messages: mpsc::UnboundedSender<Value>,
    /// Each command as its session and method.
    commands: watch::Receiver<Vec<(String, String)>>,
}

struct Intercept;

#[async_trait]
impl TargetHook for Intercept {
    async fn attached(&self, session: &Session, _: &str) -> Result<(), cdp::Error> {
        session.send_raw("Fetch.enable", json!({})).await.map(drop)
    }
}

impl Secrets for Intercept {
    fn reveal(&self, _: &str, _: &str) -> Result<SecretString, Failure> {
        Err(Failure::new(Reason::NotFound, "There are no secrets."))
    }
}

fn attached(parent: &str, name: &str, kind: &str, paused: bool) -> Value {
    let target = json!({"targetId": name, "type": kind, "url": "https://shop.example/"});
    let params = json!({"sessionId": name, "targetInfo": target, "waitingForDebugger": paused});
    json!({"method": "Target.attachedToTarget", "sessionId": parent, "params": params})
}

impl ScriptedBrowser {
    /// It has a running tab, "tab", and sends `events` as it announces that.
    fn start(fault: Fault, events: Vec<Value>) -> Self {
        let (ours, theirs) = tokio::io::duplex(1 << 20);
        let (reader, mut writer) = tokio::io::split(theirs);
        let (messages, mut outgoing) = mpsc::unbounded_channel::<Value>();
        tokio::spawn(async move {
            while let Some(message) = outgoing.recv().await {
                let _ = writer.write_all(format!("{message}\0").as_bytes()).await;
            }
        });

        let (log, commands) = watch::channel(Vec::new());
        let replies = messages.clone();
        tokio::spawn(async move {
            let mut incoming = BufReader::new(reader).split(0);
            while let Ok(Some(command)) = incoming.next_segment().await {
                let command: Value = serde_json::from_slice(&command).unwrap();
                let text = |name| command[name].as_str().unwrap_or_default();
                let asked = (text("sessionId"), text("method"));
                log.send_modify(|log| log.push((asked.0.into(), asked.1.into())));

                if asked == ("", "Target.setAutoAttach") {
                    let tab = attached("", "tab", "page", false);
                    for event in [tab].iter().chain(&events) {
                        replies.send(event.clone()).unwrap();
                    }
                }
                let reply = match fault {
                    Fault::Ignores(session, method) if asked == (session, method) => continue,
                    Fault::Refuses(session, method) if asked == (session, method) => {
                        json!({"id": command["id"], "error": {"code": -32000, "message": "Not here"}})
                    }
                    _ => json!({"id": command["id"], "result": {}}),
                };
                let _ = replies.send(reply);
            }
        });

        let (reader, writer) = tokio::io::split(ours);
        Self {
            connection: Connection::new(reader, writer),
            messages,
            commands,
        }
    }

    async fn drive(&self) -> Result<Driver, Failure> {
        let options = Options {
            policy: Default::default(),
            downloads: Default::default(),
            digest_key: DigestKey::generate(),
            secrets: Arc::new(Intercept),
            hook: Some(Arc::new(Intercept)),
        };
        Driver::start(self.connection.clone(), options).await
    }

    /// Returns once the driver has seen the event.
    async fn announce(&self, event: Value) {
        self.messages.send(event).unwrap();
        let browser = self.connection.browser();
        browser
            .send_raw("Browser.getVersion", json!({}))
            .await
            .unwrap();
    }

    fn was_asked(&self, session: &str, method: &str) -> bool {
        self.commands
            .borrow()
            .contains(&(session.into(), method.into()))
    }
}

/// An empty batch of a person's input needs a usable tab and nothing more.
async fn use_tab(driver: &Driver) -> Result<(), Failure> {
    driver.set_controller(true);
    driver.input(&[], &budget()).await
}

#[tokio::test]
async fn a_session_does_not_open_if_the_hook_fails_in_a_tab_or_in_what_runs_in_it() {
    let faults = [
        Fault::Refuses("tab", "Fetch.enable"),
        Fault::Refuses("tab", "Target.setAutoAttach"),
        Fault::Refuses("frame", "Fetch.enable"),
    ];
    for fault in faults {
        let browser =
            ScriptedBrowser::start(fault, vec![attached("tab", "frame", "iframe", false)]);
        assert_fails(
            browser.drive().await,
            Reason::DriverIncompatible,
            "Not here",
        );
    }
}

#[tokio::test]
async fn a_session_does_not_open_while_a_tab_has_not_confirmed_the_hook() {
    let silence = Fault::Ignores("tab", "Runtime.evaluate");
    let params = json!({"type": "alert", "message": "Hello", "url": "https://shop.example/"});
    let dialog =
        json!({"method": "Page.javascriptDialogOpening", "sessionId": "tab", "params": params});
    let browser = ScriptedBrowser::start(silence, vec![dialog]);
    assert_fails(browser.drive().await, Reason::DialogOpen, "network policy");

    let browser = ScriptedBrowser::start(silence, Vec::new());
    assert_fails(browser.drive().await, Reason::PageHung, "network policy");
}

#[tokio::test]
async fn a_later_frame_or_worker_whose_hook_fails_stays_paused_and_bars_its_tab_until_it_is_gone() {
    for kind in ["iframe", "worker"] {
        let browser = ScriptedBrowser::start(Fault::Refuses("later", "Fetch.enable"), Vec::new());
        let driver = browser.drive().await.unwrap();
        use_tab(&driver).await.unwrap();

        browser.announce(attached("tab", "later", kind, true)).await;
        let barred = async {
            while use_tab(&driver).await.is_ok() {
                tokio::task::yield_now().await;
            }
        };
        in_time(barred).await.expect("the tab stayed in use");
        assert_fails(use_tab(&driver).await, Reason::DriverIncompatible, kind);
        assert!(!browser.was_asked("later", "Runtime.runIfWaitingForDebugger"));

        let gone = json!({"sessionId": "later"});
        let gone =
            json!({"method": "Target.detachedFromTarget", "sessionId": "tab", "params": gone});
        browser.announce(gone).await;
        use_tab(&driver).await.unwrap();
    }
}
