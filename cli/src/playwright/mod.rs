//! Takes Playwright MCP's flags, environment variables and configuration file, so that a client's
//! entry for that server works here once its command is changed.

mod settings;
mod table;

use std::collections::BTreeMap;
use std::path::Path;

use clap::{Arg, ArgAction, ArgMatches, Command};
use countersign_client::{Failure, Result};
use countersign_proto::text::quoted;
use serde_json::Value;

pub use self::settings::{Listen, OwnProfile};
use self::table::{Form, Row, TABLE};

/// The options that were given, by their names in the table.
#[derive(Default)]
pub struct Options(BTreeMap<&'static str, Given>);

#[derive(Clone)]
struct Given {
    row: &'static Row,
    /// As the user wrote it: a flag, a variable, or a key and its file.
    source: String,
    value: Value,
    /// It comes from the environment, and beside a written policy may be meant for another program.
    ambient: bool,
}

impl Options {
    /// Adds what the environment and the file set. A flag goes before a variable, and that before
    /// the file.
    pub fn complete(
        mut self,
        variable: impl Fn(&str) -> Option<String>,
        has_policy: bool,
    ) -> Result<Self> {
        for row in TABLE.iter().filter(|row| row.is_flag()) {
            let source = row.variable();
            let Some(text) = variable(&source).filter(|text| !text.trim().is_empty()) else {
                continue;
            };
            let value = match row.form {
                Form::Switch => (!matches!(text.trim(), "false" | "0")).into(),
                Form::Value | Form::List(_) => text.into(),
            };
            self.add(row, source, value, has_policy);
        }

        if let Some(file) = self.0.remove("config") {
            let path = file.value.as_str().unwrap_or_default();
            let added = self.add_file(Path::new(path), file.ambient);
            file.excuse(added)?;
        }
        Ok(self)
    }

    fn add(&mut self, row: &'static Row, source: String, value: Value, ambient: bool) {
        let given = Given {
            row,
            source,
            value,
            ambient,
        };
        self.0.entry(row.name).or_insert(given);
    }

    fn add_file(&mut self, path: &Path, ambient: bool) -> Result<()> {
        let (text, name) = (countersign_proto::config::decode(path)?, path.display());
        let table = serde_json::from_str(&text).map_err(|error| {
            Failure::invalid(format!(
                "{name} is not Playwright MCP's configuration in JSON: {error}. Countersign's own \
                 file is named by $COUNTERSIGN_CONFIG."
            ))
        })?;

        let mut unknown = Vec::new();
        let mut waiting: Vec<(String, Value)> = Vec::from_iter::<serde_json::Map<_, _>>(table);
        while let Some((key, value)) = waiting.pop() {
            let row = TABLE
                .iter()
                .find(|row| row.keys.split(' ').any(|it| it == key));
            match (row, value) {
                (_, Value::Null) => {}
                (Some(row), value) => self.add(row, format!("`{key}` in {name}"), value, ambient),
                (None, Value::Object(inner)) => {
                    waiting.extend(
                        inner
                            .into_iter()
                            .map(|(part, it)| (format!("{key}.{part}"), it)),
                    );
                }
                (None, _) if key == "$schema" => {}
                (None, _) => unknown.push(quoted(&key)),
            }
        }

        // Another key's own advice comes first: a proxy's password goes with its user name.
        unknown
            .retain(|key| !(key.contains("proxy.password") && self.0.contains_key(".proxy-login")));
        match unknown.as_slice() {
            [] => Ok(()),
            keys => Err(Failure::invalid(format!(
                "Countersign has nothing like {} in {name}. Remove it; docs/playwright.md lists the keys that work.",
                keys.join(" or ")
            ))),
        }
    }
}

impl Given {
    /// What the environment asks for in vain is only a warning.
    fn excuse(&self, outcome: Result<()>) -> Result<()> {
        match outcome {
            Err(failure) if self.ambient => {
                tracing::warn!("{failure} The server starts without {}.", self.source);
                Ok(())
            }
            outcome => outcome,
        }
    }
}

impl clap::Args for Options {
    fn augment_args(command: Command) -> Command {
        let flag = |row: &Row| {
            let flag = Arg::new(row.name).long(row.name).hide(true);
            match row.form {
                Form::Switch => flag.action(ArgAction::SetTrue),
                Form::Value => flag.overrides_with(row.name),
                Form::List(_) => flag.action(ArgAction::Append).num_args(1..),
            }
        };
        command.args(TABLE.iter().filter(|row| row.is_flag()).map(flag))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Options {
    fn from_arg_matches(matches: &ArgMatches) -> std::result::Result<Self, clap::Error> {
        let mut options = Self::default();
        options.update_from_arg_matches(matches).map(|()| options)
    }

    fn update_from_arg_matches(
        &mut self,
        matches: &ArgMatches,
    ) -> std::result::Result<(), clap::Error> {
        for row in TABLE.iter().filter(|row| row.is_flag()) {
            let texts = || matches.get_many::<String>(row.name).map(Iterator::cloned);
            let value = match row.form {
                Form::Switch => matches.get_flag(row.name).then_some(Value::Bool(true)),
                Form::Value => texts().and_then(Iterator::last).map(Value::from),
                Form::List(_) => texts().map(Value::from_iter),
            };
            if let Some(value) = value {
                self.add(row, format!("--{}", row.name), value, false);
            }
        }
        Ok(())
    }
}
