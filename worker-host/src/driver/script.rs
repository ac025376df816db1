//! The script that runs in every frame, and the channel to one running copy of it.

use std::collections::HashSet;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};

use super::reading::KnownOutline;
use crate::cdp::{Ignored, Reply, Session, command};
use crate::secrets::names;

pub const WORLD_NAME: &str = "countersign";
pub const BINDING_NAME: &str = "countersignReport";

/// Each module comes after those whose values it needs as it loads.
const MODULES: &[&str] = &[
    include_str!("../../js/timing.js"),
    include_str!("../../js/dom.js"),
    include_str!("../../js/parts.js"),
    include_str!("../../js/refs.js"),
    include_str!("../../js/text.js"),
    include_str!("../../js/roles.js"),
    include_str!("../../js/credentials.js"),
    include_str!("../../js/fields.js"),
    include_str!("../../js/names.js"),
    include_str!("../../js/times.js"),
    include_str!("../../js/motion.js"),
    include_str!("../../js/ripples.js"),
    include_str!("../../js/timers.js"),
    include_str!("../../js/activity.js"),
    include_str!("../../js/discovery.js"),
    include_str!("../../js/guesses.js"),
    include_str!("../../js/surfaces.js"),
    include_str!("../../js/snapshot.js"),
    include_str!("../../js/reuse.js"),
    include_str!("../../js/facts.js"),
    include_str!("../../js/money.js"),
    include_str!("../../js/address.js"),
    include_str!("../../js/labels.js"),
    include_str!("../../js/survey.js"),
    include_str!("../../js/evidence.js"),
    include_str!("../../js/harmless.js"),
    include_str!("../../js/changes.js"),
    include_str!("../../js/baseline.js"),
    include_str!("../../js/aim.js"),
    include_str!("../../js/wheel.js"),
    include_str!("../../js/points.js"),
    include_str!("../../js/marks.js"),
    include_str!("../../js/codes.js"),
    include_str!("../../js/lines.js"),
    include_str!("../../js/editing.js"),
    include_str!("../../js/pickers.js"),
    include_str!("../../js/secrets.js"),
    include_str!("../../js/guard.js"),
    include_str!("../../js/chooser.js"),
    include_str!("../../js/mask.js"),
    include_str!("../../js/printing.js"),
    include_str!("../../js/edits.js"),
    include_str!("../../js/scene.js"),
    include_str!("../../js/drop.js"),
    include_str!("../../js/selectors.js"),
    include_str!("../../js/main.js"),
];

pub static SOURCE: LazyLock<String> = LazyLock::new(|| {
    let names = ["const credentialNames = ", names::LIST, ";\n"].concat();
    join(&names, MODULES).replacen("{cut}", &super::cuts::MARK, 1)
});

/// Runs in the page's own world.
pub static PROMPTS: LazyLock<String> =
    LazyLock::new(|| join("", &[include_str!("../../js/realm/prompts.js")]));

/// Makes one classic script of modules, since CDP runs nothing else in a new document.
pub fn join(preamble: &str, modules: &[&str]) -> String {
    let mut source = format!("(() => {{\"use strict\";\n{preamble}");
    let mut importing = false;
    for line in modules.iter().flat_map(|module| module.lines()) {
        if importing || line.starts_with("import ") {
            importing = !line.ends_with(';');
        } else {
            source.extend([line.strip_prefix("export ").unwrap_or(line), "\n"]);
        }
    }
    source + "})()"
}

/// The isolated world of one document.
#[derive(Clone)]
pub struct World {
    pub session: Session,
    /// Unlike `context_id`, never given to a document in another process.
    pub unique_id: String,
    pub context_id: i64,
    pub notes: Arc<Mutex<WorldNotes>>,
}

/// What the host remembers about a document.
#[derive(Default)]
pub struct WorldNotes {
    /// The `2` in the refs `f2e1`, `f2e2`… of a child frame.
    pub number: Option<u64>,
    pub document_object: Option<String>,
    pub outline: Option<Arc<KnownOutline>>,
    /// The child frames whose elements the script has been given.
    pub adopted_frames: HashSet<String>,
    /// The nodes with listeners that have been handed in, in this document and those of its process
    /// below it.
    pub adopted_listeners: HashSet<i64>,
    /// How many more nodes than the script Chromium counted after the last search for closed shadow
    /// roots.
    pub surplus: i64,
    /// How many nodes Chromium last counted in the process.
    pub nodes: Option<i64>,
    /// Nodes have been handed in, and their handles not yet released.
    pub holds_objects: bool,
    /// Where the last click left the pointer, and the tab's count of inputs after it.
    pub pointer: Option<(f64, f64, u64)>,
    pub unresponsive: bool,
    /// The pointer has been seen to arrive, so input does reach this document.
    pub takes_input: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Evaluated<T> {
    pub result: Remote<T>,
    pub exception_details: Option<Ignored>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Remote<T> {
    pub value: Option<T>,
    pub object_id: Option<String>,
    pub description: Option<String>,
}

/// What `call` in `main.js` returns.
#[derive(Deserialize)]
pub struct Answer {
    #[serde(default)]
    pub value: Value,
    pub refusal: Option<Refusal>,
    pub next: u64,
}

#[derive(Deserialize)]
pub struct Refusal {
    pub kind: RefusalKind,
    pub message: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RefusalKind {
    Gone,
    Invalid,
    Rejected,
}

impl World {
    /// Calls a method of `main.js`. Each of `arguments` is a CDP `CallArgument`.
    pub fn invoke(
        &self,
        method: &str,
        numbering: Value,
        arguments: impl IntoIterator<Item = Value>,
    ) -> Reply<Evaluated<Answer>> {
        let leading = [json!({ "value": method }), json!({ "value": numbering })];
        self.session.call(command::CallFunction {
            function_declaration: "(...parameters) => countersign.call(...parameters)",
            arguments: leading.into_iter().chain(arguments).collect(),
            unique_context_id: self.unique_id.clone(),
            return_by_value: true,
            await_promise: true,
        })
    }

    /// Calls a method without waiting for it.
    pub fn tell(&self, method: &str, arguments: &[Value]) {
        self.invoke(method, Value::Null, by_value(arguments));
    }

    pub fn yield_to_person(&self, drives: bool) -> Reply<Evaluated<Answer>> {
        self.invoke("yieldToPerson", Value::Null, by_value(&[drives.into()]))
    }

    /// Evaluates an expression to a handle.
    pub fn object(&self, expression: &str) -> Reply<Evaluated<Ignored>> {
        self.session.call(command::Evaluate {
            expression: expression.to_owned(),
            unique_context_id: Some(self.unique_id.clone()),
        })
    }
}

pub fn by_value(arguments: &[Value]) -> Vec<Value> {
    arguments
        .iter()
        .map(|value| json!({ "value": value }))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_module_replaces_a_function_of_another() {
        let mut names = HashSet::new();
        for line in SOURCE
            .lines()
            .map(|line| line.strip_prefix("async ").unwrap_or(line))
        {
            if let Some(declaration) = line.strip_prefix("function") {
                let name = declaration.trim_start_matches(['*', ' ']).split('(').next();
                assert!(names.insert(name), "{name:?} is declared twice");
            }
        }
        assert!(names.contains(&Some("outline")));
    }

    /// Each module passes the type checker alone, and the joined script would not load.
    #[test]
    fn no_variable_has_the_name_of_another_modules_variable_or_function() {
        let mut names = HashSet::new();
        for line in SOURCE.lines() {
            let declared = ["const ", "let ", "function ", "async function "]
                .iter()
                .find_map(|keyword| line.strip_prefix(keyword)?.split([' ', '(', ';']).next());
            if let Some(name) = declared.filter(|name| !name.starts_with(['[', '{'])) {
                assert!(names.insert(name), "{name} is declared twice");
            }
        }
    }
}
