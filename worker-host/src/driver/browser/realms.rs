//! The script of `js/realm`, which runs in the page's own world and in each worker under
//! `approval = "write"`. It holds socket messages, stops timers, and tells which answers are read.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::set_up::SetUp;
use super::settings::Settings;
use super::tab::TabId;
use crate::cdp::protocol::Runtime;
use crate::cdp::{self, Event, Ignored, Reply, Session, SessionId, command};
use crate::driver::script::{self, Evaluated};

/// More documents and workers than Chromium lets a browser of 16 tabs have.
const MOST_REALMS: usize = 20_000;
/// A longer report is a socket's message, which is read once, by the gate.
const NOTICE_BYTES: usize = 200;

const MODULES: &[&str] = &[
    include_str!("../../../js/realm/link.js"),
    include_str!("../../../js/realm/timers.js"),
    include_str!("../../../js/realm/answers.js"),
    include_str!("../../../js/realm/sockets.js"),
    include_str!("../../../js/realm/watchdog.js"),
    include_str!("../../../js/realm/main.js"),
];

/// Random, so that no page has a variable of that name.
static NAME: LazyLock<String> = LazyLock::new(|| format!("_{:x}", fastrand::u64(..)));
static BINDING: LazyLock<String> = LazyLock::new(|| format!("{}Report", *NAME));
static SOURCE: LazyLock<String> = LazyLock::new(|| source(""));
static SOURCE_WHEN_ATTACHED: LazyLock<String> = LazyLock::new(|| source("yes"));

#[derive(Default)]
pub struct Realms {
    /// The tabs, frames and workers, each with whether it has documents.
    targets: HashMap<SessionId, (Session, bool)>,
    /// By session and execution context.
    known: HashMap<(SessionId, i64), (Realm, Option<TabId>)>,
    /// The tabs whose timers stand still.
    stopped: HashSet<TabId>,
}

/// One document's or worker's copy of the script.
#[derive(Clone)]
struct Realm {
    session: Session,
    context_id: i64,
    /// Its own name for itself. Another process may use the same context id.
    id: String,
}

/// A message that waits in the page. Its content may hold typed text, so there is no `Debug`.
pub(crate) struct SocketMessage {
    pub handle: MessageHandle,
    pub url: String,
    /// `None` if the page has dropped it, since too much was waiting.
    pub content: Option<Vec<u8>>,
}

#[derive(Clone)]
pub(crate) struct MessageHandle {
    realm: Realm,
    number: u64,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Delivery {
    NotSent,
    Sent,
    /// It was sent, and its socket broke before anything came back.
    Broken,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct BindingCall {
    name: String,
    payload: String,
    execution_context_id: i64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Report {
    realm: String,
    hello: bool,
    reads: bool,
    id: u64,
    url: String,
    text: Option<String>,
    bytes: Option<String>,
}

impl Realms {
    pub(super) fn set_up(
        &mut self,
        session: &Session,
        has_documents: bool,
        settings: &Settings,
        set_up: &mut SetUp,
    ) {
        (self.targets).insert(session.id().clone(), (session.clone(), has_documents));
        install(has_documents, settings, &Settings::default(), set_up);
    }

    /// Applies a change of policy to the targets that are there already.
    pub fn follow(&self, settings: &Settings, before: &Settings) -> Vec<(Session, SetUp)> {
        let changed = (settings.holds_writes, settings.refuses_sockets)
            != (before.holds_writes, before.refuses_sockets);
        let targets = self.targets.values().filter(|_| changed);
        let apply = |(session, has_documents): &(Session, bool)| {
            let mut set_up = SetUp::new(session, *has_documents);
            install(*has_documents, settings, before, &mut set_up);
            (session.clone(), set_up)
        };
        targets.map(apply).collect()
    }

    /// Stops the timers of these tabs, and lets those of all others run.
    pub fn stop_timers(&mut self, tabs: HashSet<TabId>) {
        let before = std::mem::replace(&mut self.stopped, tabs);
        if before == self.stopped {
            return;
        }
        for (realm, tab) in self.known.values() {
            let stop = tab.is_some_and(|tab| self.stopped.contains(&tab));
            if stop != tab.is_some_and(|tab| before.contains(&tab)) {
                realm.stop_timers(stop);
            }
        }
    }

    pub(super) fn on_event(&mut self, event: &Event<'_>, tab: Option<TabId>) -> Option<()> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Destroyed {
            execution_context_id: i64,
        }

        let session = event.session.id();
        match event.method {
            "Runtime.bindingCalled" => {
                let (realm, _) = report(event, NOTICE_BYTES).filter(|(_, report)| report.hello)?;
                if self.known.len() < MOST_REALMS {
                    let key = (session.clone(), realm.context_id);
                    self.known.insert(key, (realm.clone(), tab));
                }
                realm.stop_timers(tab.is_some_and(|tab| self.stopped.contains(&tab)));
            }
            "Runtime.executionContextDestroyed" => {
                let context = event.parse::<Destroyed>()?.execution_context_id;
                self.known.remove(&(session.clone(), context));
            }
            "Runtime.executionContextsCleared" => self.known.retain(|key, _| key.0 != *session),
            _ => {}
        }
        Some(())
    }

    pub(super) fn forget(&mut self, session: &SessionId) {
        self.targets.remove(session);
        self.known.retain(|key, _| key.0 != *session);
    }
}

fn source(attached: &str) -> String {
    let script = script::join("", MODULES).replacen("{name}", &NAME, 1);
    let script = script.replacen("{attached}", attached, 1);
    // Worklets have no sockets and no timers. A tab that is shared again has the script already.
    let name = NAME.as_str();
    format!("globalThis.fetch && (globalThis.{name} ? {name}(null) : {script})")
}

/// Sends what `settings` need and `before` did not.
fn install(has_documents: bool, settings: &Settings, before: &Settings, set_up: &mut SetUp) {
    if settings.refuses_sockets != before.refuses_sockets {
        let patterns = ["ws://*:*", "wss://*:*"]
            .into_iter()
            .filter(|_| settings.refuses_sockets);
        set_up.send(command::EmulateNetwork {
            matched_network_conditions: patterns.map(command::NetworkConditions::offline).collect(),
        });
    }
    // Chromium applies no such rule to a shared worker.
    if settings.refuses_sockets && !has_documents {
        set_up.send(command::Evaluate {
            expression: "delete self.WebSocket, delete self.WebSocketStream".into(),
            unique_context_id: None,
        });
    }
    if !settings.holds_writes || before.holds_writes {
        return;
    }

    set_up.send(command::EnableRuntime {});
    set_up.send(Runtime::AddBinding {
        name: BINDING.clone(),
        execution_context_id: None,
        execution_context_name: None,
    });
    let source = match settings.attached {
        true => SOURCE_WHEN_ATTACHED.as_str(),
        false => SOURCE.as_str(),
    };
    if has_documents {
        set_up.send(command::AddScript {
            source,
            world_name: None,
            run_immediately: true,
        });
    } else {
        set_up.send(command::Evaluate {
            expression: source.to_owned(),
            unique_context_id: None,
        });
    }
}

/// Whether the event says that a page has begun to read the body of an answer.
pub(super) fn tells_of_reading(event: &Event<'_>) -> bool {
    report(event, NOTICE_BYTES).is_some_and(|(_, report)| report.reads)
}

fn report(event: &Event<'_>, most_bytes: usize) -> Option<(Realm, Report)> {
    let call = event.parse::<BindingCall>()?;
    if call.name != *BINDING || call.payload.len() > most_bytes {
        return None;
    }

    let mut report: Report = serde_json::from_str(&call.payload).ok()?;
    let realm = Realm {
        session: event.session.clone(),
        context_id: call.execution_context_id,
        id: countersign_proto::text::clip(&std::mem::take(&mut report.realm), 32),
    };
    Some((realm, report))
}

impl Realm {
    fn stop_timers(&self, stop: bool) {
        self.order::<Ignored>("stopTimers", &[stop.into()]);
    }

    fn order<T: DeserializeOwned>(&self, order: &str, parameters: &[Value]) -> Reply<Evaluated<T>> {
        let all = [&[json!(self.id), json!(order)], parameters].concat();
        self.session.call(command::EvaluateInContext {
            expression: format!("globalThis.{}?.(...{})", *NAME, json!(all)),
            context_id: self.context_id,
            return_by_value: true,
            await_promise: true,
        })
    }
}

impl SocketMessage {
    /// From `Runtime.bindingCalled`.
    pub(crate) fn read(event: &Event<'_>) -> Option<Self> {
        let (realm, report) = report(event, usize::MAX).filter(|(_, it)| !it.hello && !it.reads)?;
        let bytes = report
            .bytes
            .and_then(|bytes| BASE64_STANDARD.decode(bytes).ok());
        Some(Self {
            handle: MessageHandle {
                realm,
                number: report.id,
            },
            url: report.url,
            content: report.text.map(String::into_bytes).or(bytes),
        })
    }
}

impl MessageHandle {
    pub(crate) fn id(&self) -> String {
        format!("{} {}", self.realm.id, self.number)
    }

    /// Sends or drops it, and thinks no more of it.
    pub(crate) fn decide(&self, send: bool) {
        (self.realm).order::<Ignored>("decide", &[self.number.into(), send.into()]);
    }

    /// It is on its way when this returns. An error leaves open whether it was sent.
    pub(crate) fn deliver(&self) -> impl Future<Output = Result<Delivery, cdp::Error>> + use<> {
        let reply = self.realm.order("deliver", &[self.number.into()]);
        async move { Ok(reply.await?.result.value.unwrap_or(Delivery::NotSent)) }
    }

    /// Whether its document or its socket has ended.
    pub(crate) fn is_gone(&self) -> impl Future<Output = bool> + use<> {
        let reply = self.realm.order("canSend", &[self.number.into()]);
        async move { !reply.await.is_ok_and(|it| it.result.value == Some(true)) }
    }
}
