//! Where common MCP clients keep their servers, and how to add one and leave the rest as it is.

use std::io::Write;
use std::path::{Path, PathBuf};

use countersign_client::{Failure, Reason, Result};
use countersign_proto::files::unwritable;
use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstInputValue, CstRootNode};
use serde_json::{Value, json};
use toml_edit::DocumentMut;

/// The server's name in a client.
const NAME: &str = "countersign";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Client {
    ClaudeCode,
    ClaudeDesktop,
    Codex,
    Cursor,
    Gemini,
    Vscode,
}

/// How a client starts the server.
pub struct Entry {
    pub command: String,
    pub args: Vec<String>,
    /// Set if it is not the usual one.
    pub home: Option<String>,
}

impl Client {
    /// Two of them keep it with the project, which is the working folder.
    pub fn file(self) -> Result<PathBuf> {
        let user = || {
            directories::BaseDirs::new()
                .ok_or_else(|| Failure::invalid("This user has no home folder."))
        };
        Ok(match self {
            Self::ClaudeCode => ".mcp.json".into(),
            Self::Vscode => ".vscode/mcp.json".into(),
            Self::ClaudeDesktop => (user()?.config_dir()).join("Claude/claude_desktop_config.json"),
            Self::Codex => user()?.home_dir().join(".codex/config.toml"),
            Self::Cursor => user()?.home_dir().join(".cursor/mcp.json"),
            Self::Gemini => user()?.home_dir().join(".gemini/settings.json"),
        })
    }

    /// Adds the entry to the client's file, and gives whether that has changed.
    pub fn install(self, entry: &Entry, replace: bool) -> Result<bool> {
        // A link is followed, so that it stays one.
        let file = self.file()?;
        let file = file.canonicalize().unwrap_or(file);
        let before = match file.symlink_metadata() {
            Ok(_) => countersign_proto::config::decode(&file)?,
            Err(_) => String::new(),
        };

        let after = self
            .with_entry(&before, entry, replace)
            .map_err(|failure| {
                let why = format!("{} is unchanged: {failure}", file.display());
                Failure::new(failure.reason(), why)
            })?;
        if after != before {
            replace_file(&file, &after).map_err(|error| unwritable(&file, &error))?;
        }
        Ok(after != before)
    }

    /// The text of its file with the entry in it. Comments and layout are kept.
    pub fn with_entry(self, text: &str, entry: &Entry, replace: bool) -> Result<String> {
        let mut server = json!({ "command": entry.command, "args": entry.args });
        if let Some(home) = &entry.home {
            server["env"] = json!({ "COUNTERSIGN_HOME": home });
        }

        match self {
            Self::Codex => in_toml(text, &server, replace),
            Self::Vscode => {
                server["type"] = json!("stdio");
                in_json(text, "servers", &server, replace)
            }
            Self::ClaudeCode | Self::ClaudeDesktop | Self::Cursor | Self::Gemini => {
                in_json(text, "mcpServers", &server, replace)
            }
        }
    }
}

fn in_json(text: &str, key: &str, server: &Value, replace: bool) -> Result<String> {
    let root = CstRootNode::parse(text, &ParseOptions::default());
    let root = root.map_err(|error| Failure::invalid(format!("it is not JSON. {error}.")))?;
    let servers = root.object_value_or_create();
    let servers = servers.and_then(|it| it.object_value_or_create(key));
    let servers = servers.ok_or_else(|| no_table(key))?;

    match servers.get(NAME) {
        Some(old) if old.to_serde_value().as_ref() == Some(server) => {}
        Some(old) if replace => old.set_value(as_input(server)),
        Some(_) => return Err(taken()),
        None => drop(servers.append(NAME, as_input(server))),
    }
    Ok(root.to_string())
}

/// An entry holds only texts, lists and tables.
fn as_input(value: &Value) -> CstInputValue {
    match value {
        Value::Array(items) => CstInputValue::Array(items.iter().map(as_input).collect()),
        Value::Object(members) => {
            let members = members.iter().map(|(key, it)| (key.clone(), as_input(it)));
            CstInputValue::Object(members.collect())
        }
        text => CstInputValue::String(text.as_str().unwrap_or_default().into()),
    }
}

fn in_toml(text: &str, server: &Value, replace: bool) -> Result<String> {
    let key = "mcp_servers";
    let old: Value = countersign_proto::config::parse(text, "it is not TOML")?;
    match old.get(key).and_then(|servers| servers.get(NAME)) {
        Some(old) if old == server => return Ok(text.into()),
        Some(_) if !replace => return Err(taken()),
        Some(_) | None => {}
    }

    let parse = |text: &str| {
        text.parse::<DocumentMut>()
            .map_err(|it| Failure::invalid(it.to_string()))
    };
    let server = toml::to_string(server).map_err(|error| Failure::internal(error.to_string()))?;
    let (mut document, server) = (parse(text)?, parse(&server)?);
    let mut table = toml_edit::Table::new();
    for (key, item) in server.iter() {
        // On one line, since a table keeps the position that it had in its own document.
        table[key] = item
            .clone()
            .into_value()
            .map_or_else(|it| it, toml_edit::Item::Value);
    }

    let mut implicit = toml_edit::Table::new();
    implicit.set_implicit(true);
    let servers = document
        .entry(key)
        .or_insert(implicit.into())
        .as_table_like_mut();
    servers
        .ok_or_else(|| no_table(key))?
        .insert(NAME, table.into());
    Ok(document.to_string())
}

fn no_table(key: &str) -> Failure {
    Failure::invalid(format!(
        "it has something other than servers where `{key}` belongs."
    ))
}

fn taken() -> Failure {
    let why = format!("it has another entry named {NAME}. Add --force to replace that.");
    Failure::new(Reason::Conflict, why)
}

/// After a crash the file holds the old text or the new. It keeps its permissions.
fn replace_file(file: &Path, text: &str) -> std::io::Result<()> {
    let file = std::path::absolute(file)?;
    let folder = file.parent().unwrap_or(&file);
    std::fs::create_dir_all(folder)?;

    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    draft.write_all(text.as_bytes())?;
    if let Ok(old) = file.metadata() {
        draft.as_file().set_permissions(old.permissions())?;
    }
    draft.as_file().sync_all()?;
    Ok(draft.persist(&file).map(drop)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(command: &str) -> Entry {
        Entry {
            command: command.into(),
            args: vec!["mcp".into()],
            home: Some("/h".into()),
        }
    }

    #[test]
    fn an_entry_is_added_once_and_all_else_in_the_file_stays() {
        let json =
            "{\r\n  // mine\r\n  \"servers\": { \"git\": { \"command\": \"git\" }, },\r\n}\r\n";
        let toml =
            "# mine\nmodel = \"m\"\n\n[mcp_servers.git]\ncommand = \"git\"\n\n[other]\na = 1\n";

        for (client, text) in [(Client::Vscode, json), (Client::Codex, toml)] {
            let added = client.with_entry(text, &entry("ours"), false).unwrap();
            for kept in ["mine", "\"git\"", "\"ours\"", "\"/h\""] {
                assert!(added.contains(kept), "{added}");
            }
            assert_eq!(
                client.with_entry(&added, &entry("ours"), false).unwrap(),
                added
            );

            let refused = client.with_entry(&added, &entry("new"), false).unwrap_err();
            assert!(refused.message.contains("--force"));
            let replaced = client.with_entry(&added, &entry("new"), true).unwrap();
            assert_eq!(replaced, added.replace("ours", "new"));
        }
    }

    #[test]
    fn a_file_that_is_not_understood_is_not_overwritten() {
        for text in ["{ \"mcpServers\": ", "[]", "{ \"mcpServers\": [] }"] {
            assert!(
                Client::Cursor.with_entry(text, &entry("a"), true).is_err(),
                "{text}"
            );
        }
        for text in ["[mcp_servers", "mcp_servers = 1"] {
            assert!(
                Client::Codex.with_entry(text, &entry("a"), true).is_err(),
                "{text}"
            );
        }
    }
}
