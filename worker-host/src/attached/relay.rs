//! The CDP between a session's driver and the extension. The driver's connection outlives an
//! interruption: to the driver, all tabs then close, and others appear once the person resumes.
//! Nothing is kept to be sent again.

use std::collections::{BTreeMap, HashSet};

use countersign_proto::Failure;
use countersign_proto::origin::Origin;
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

/// Has the extension announce its tabs. The driver's own ids start at 1, so it ignores the answer.
pub const ANNOUNCE: &str = r#"{"id":0,"method":"Target.setAutoAttach"}"#;
const SESSION_NOT_FOUND: i64 = -32001;
/// More unanswered commands than this are refused.
const UNANSWERED: usize = 4096;

#[derive(Default)]
pub struct Relay {
    /// The session of each command.
    unanswered: BTreeMap<u64, String>,
    /// By session.
    tabs: BTreeMap<String, Tab>,
    /// The sessions of frames and workers.
    children: HashSet<String>,
    pub tally: Tally,
}

struct Tab {
    target: String,
    /// `None` for a blank or error page.
    origin: Option<Origin>,
}

/// Counts what decides whether the driver's account of an action can be trusted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// Commands that act on a page, and that have left the host.
    sent: u64,
    /// Times that a tab was taken away. The driver would take it for one that closed itself.
    pub cuts: u64,
    pub overheard: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    CutBeforeInput,
    CutAfterInput,
    /// The page may have heard input that the guard refused.
    Overheard,
}

/// What to send on.
#[derive(Default)]
pub struct Output {
    pub to_driver: Vec<String>,
    /// Targets to take from the session, each with the reason.
    pub refused: Vec<(String, Failure)>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Envelope<'a> {
    id: Option<u64>,
    #[serde(default)]
    method: &'a str,
    #[serde(default)]
    session_id: &'a str,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
}

/// The fields of the few events that matter here.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Details {
    session_id: String,
    #[serde(alias = "id", alias = "frameId")]
    target_id: serde_json::Value,
    #[serde(alias = "origin")]
    url: String,
    #[serde(
        alias = "targetInfo",
        alias = "frame",
        alias = "context",
        alias = "auxData"
    )]
    inner: Option<Box<Details>>,
}

impl Relay {
    /// Notes a command of the driver's, or gives the answer that refuses it.
    pub fn command(&mut self, text: &str, granted: bool) -> Result<(), String> {
        let command: Envelope = serde_json::from_str(text).map_err(|_| refusal(0))?;
        let id = command.id.ok_or_else(|| refusal(0))?;
        if !granted || !self.knows(command.session_id) || self.unanswered.len() >= UNANSWERED {
            return Err(refusal(id));
        }

        self.unanswered.insert(id, command.session_id.to_owned());
        self.tally.sent += u64::from(acts(command.method));
        Ok(())
    }

    /// Passes on a reply or an event, unless it shows that its tab is on an origin that `admit`
    /// refuses.
    pub fn receive(
        &mut self,
        text: &str,
        admit: impl Fn(&Origin) -> Result<(), Failure>,
    ) -> Output {
        let Ok(message) = serde_json::from_str::<Envelope>(text) else {
            return Output::default();
        };
        let session_id = message.session_id;
        let passed = || Output::for_driver([text.to_owned()]);
        match message.id {
            Some(id) if self.unanswered.remove(&id).is_some() => return passed(),
            None if self.knows(session_id) => {}
            Some(_) | None => return Output::default(),
        }

        let params = message.params.map_or("", RawValue::get);
        let details = || serde_json::from_str::<Details>(params).unwrap_or_default();
        let (session, frame, url) = match message.method {
            "Target.attachedToTarget" if session_id.is_empty() => {
                let attached = details();
                let Some(info) = attached.inner else {
                    return Output::default();
                };
                let target = info.target_id.as_str().unwrap_or_default().to_owned();
                let tab = Tab {
                    target,
                    origin: None,
                };
                self.tabs.insert(attached.session_id.clone(), tab);
                (attached.session_id, info.target_id, info.url)
            }
            "Target.attachedToTarget" => {
                self.children.insert(details().session_id);
                return passed();
            }
            "Target.detachedFromTarget" => {
                self.forget(&details().session_id);
                return passed();
            }
            "Page.frameNavigated" => {
                let frame = details().inner.unwrap_or_default();
                (session_id.to_owned(), frame.target_id, frame.url)
            }
            // This one also tells of a document that loaded while the tab was being attached.
            "Runtime.executionContextCreated" => {
                let context = details().inner.unwrap_or_default();
                let frame = context.inner.unwrap_or_default();
                (session_id.to_owned(), frame.target_id, context.url)
            }
            _ => return passed(),
        };

        let tab = self.tabs.get_mut(&session);
        let Some(tab) = tab.filter(|tab| frame == tab.target) else {
            return passed();
        };
        let url = url.trim_start_matches("blob:").parse().ok();
        tab.origin = url.as_ref().and_then(Origin::of);

        let mut output = self.enforce(admit);
        if self.tabs.contains_key(&session) {
            output.to_driver.push(text.to_owned());
            return output;
        }
        // A tab that the driver never had is not taken from it.
        self.tally.cuts -= u64::from(session_id.is_empty());
        output
    }

    /// Takes away the tabs whose origin `admit` refuses.
    pub fn enforce(&mut self, admit: impl Fn(&Origin) -> Result<(), Failure>) -> Output {
        let verdict = |(session, tab): (&String, &Tab)| {
            let why = admit(tab.origin.as_ref()?).err()?;
            Some((session.clone(), (tab.target.clone(), why)))
        };
        let (sessions, refused): (Vec<_>, Vec<_>) = self.tabs.iter().filter_map(verdict).unzip();
        self.tally.cuts += sessions.len() as u64;
        sessions.iter().for_each(|session| self.forget(session));
        let to_driver = sessions.iter().map(|session| detached(session)).collect();
        Output { to_driver, refused }
    }

    /// Ends every tab and every call, as far as the driver can tell.
    pub fn withdraw(&mut self) -> Output {
        self.tally.cuts += 1;
        let tabs = std::mem::take(&mut self.tabs).into_keys();
        let closures = self.children.drain().chain(tabs).map(|it| detached(&it));
        let unanswered = std::mem::take(&mut self.unanswered).into_keys();
        Output::for_driver(closures.chain(unanswered.map(refusal)))
    }

    /// The empty session is the browser's own.
    fn knows(&self, session: &str) -> bool {
        session.is_empty() || self.tabs.contains_key(session) || self.children.contains(session)
    }

    fn forget(&mut self, session: &str) {
        self.tabs.remove(session);
        self.children.remove(session);
        self.unanswered.retain(|_, of| of != session);
    }
}

impl Output {
    pub(super) fn for_driver(texts: impl IntoIterator<Item = String>) -> Self {
        Self {
            to_driver: texts.into_iter().collect(),
            refused: Vec::new(),
        }
    }
}

impl Tally {
    pub fn doubt_since(&self, before: &Self) -> Option<Doubt> {
        match (self.cuts > before.cuts, self.sent > before.sent) {
            (true, true) => Some(Doubt::CutAfterInput),
            (true, false) => Some(Doubt::CutBeforeInput),
            (false, _) => (self.overheard > before.overheard).then_some(Doubt::Overheard),
        }
    }
}

/// Whether a command may do something to a page. One that is not known to be harmless may.
fn acts(method: &str) -> bool {
    let (domain, name) = method.split_once('.').unwrap_or_default();
    let reads = [
        "get",
        "describe",
        "resolve",
        "capture",
        "screencast",
        "enable",
        "setIntercept",
        "scroll",
    ];
    !matches!(domain, "Runtime" | "Fetch" | "Network")
        && !reads.iter().any(|verb| name.starts_with(verb))
}

fn refusal(id: u64) -> String {
    json!({"id": id, "error": {"code": SESSION_NOT_FOUND, "message": "The browser is not attached"}}).to_string()
}

fn detached(session: &str) -> String {
    json!({"method": "Target.detachedFromTarget", "params": {"sessionId": session}}).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admit(origin: &Origin) -> Result<(), Failure> {
        if origin.to_string() == "https://shop.example" {
            Ok(())
        } else {
            Err(Failure::invalid("not listed"))
        }
    }

    fn announce(relay: &mut Relay, url: &str) -> Output {
        let params = json!({"sessionId": "s", "targetInfo": {"targetId": "t", "url": url}});
        let event = json!({"method": "Target.attachedToTarget", "params": params});
        relay.receive(&event.to_string(), admit)
    }

    fn command(relay: &mut Relay, id: u64, method: &str, granted: bool) -> Result<(), String> {
        let command = json!({"id": id, "method": method, "sessionId": "s"});
        relay.command(&command.to_string(), granted)
    }

    #[test]
    fn a_cut_fails_what_is_unanswered_and_a_late_reply_goes_nowhere() {
        let mut relay = Relay::default();
        announce(&mut relay, "https://shop.example/");
        let before = relay.tally;
        command(&mut relay, 7, "Input.dispatchMouseEvent", true).unwrap();
        assert_eq!(relay.withdraw().to_driver, [detached("s"), refusal(7)]);
        assert_eq!(relay.tally.doubt_since(&before), Some(Doubt::CutAfterInput));
        let late = relay.receive(r#"{"id":7,"result":{}}"#, admit);
        assert!(late.to_driver.is_empty());
    }

    #[test]
    fn input_that_never_left_the_host_does_not_count() {
        let mut relay = Relay::default();
        announce(&mut relay, "https://shop.example/");
        let before = relay.tally;
        command(&mut relay, 1, "Runtime.callFunctionOn", true).unwrap();
        relay.withdraw();
        assert_eq!(
            command(&mut relay, 2, "Input.dispatchMouseEvent", false),
            Err(refusal(2))
        );
        assert_eq!(
            relay.tally.doubt_since(&before),
            Some(Doubt::CutBeforeInput)
        );
    }

    #[test]
    fn the_driver_gets_no_document_of_a_refused_origin() {
        let mut relay = Relay::default();
        let output = announce(&mut relay, "https://mail.example/");
        assert_eq!(
            (output.to_driver, output.refused.len()),
            (vec![detached("s")], 1)
        );
        assert_eq!(relay.tally, Tally::default());

        announce(&mut relay, "https://shop.example/");
        let context = |frame| {
            let context =
                json!({"id": 3, "origin": "https://mail.example", "auxData": {"frameId": frame}});
            json!({"method": "Runtime.executionContextCreated", "sessionId": "s", "params": {"context": context}})
        };
        let child = relay.receive(&context("child").to_string(), admit);
        assert!(child.refused.is_empty());
        let top = relay.receive(&context("t").to_string(), admit);
        assert_eq!(top.to_driver, [detached("s")]);
        assert!(command(&mut relay, 1, "Runtime.evaluate", true).is_err());
    }
}
