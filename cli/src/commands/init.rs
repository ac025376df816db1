//! `countersign init`: a first configuration, a client's entry, and the skill.

use std::path::{Path, PathBuf};

use countersign_client::{Failure, Home, Reason, Result};
use countersign_proto::files::{unwritable, write_private};
use serde_json::json;

use super::Context;
use crate::clients::{Client, Entry};
use crate::local::{ConfigFile, FIRST_CONFIG, broker_folder};
use crate::output::{COMMAND, Exit, FAINT, styled};

const SKILL: &str = include_str!("../../templates/SKILL.md");
const SAMPLE_ORIGINS: &str = "# origins = [\"http://localhost:3000\"]";

#[derive(clap::Args)]
pub struct Args {
    /// The MCP client whose entry to print
    client: Option<Client>,
    /// Add the entry to that client's settings
    #[arg(long, requires = "client")]
    install: bool,
    /// Let the browser reach this local or private origin too. May be repeated
    #[arg(long, value_name = "ORIGIN")]
    allow: Vec<String>,
    /// Put the skill that teaches an agent the command line in this folder, such as .claude/skills
    #[arg(long, value_name = "FOLDER")]
    skill: Option<PathBuf>,
    /// Replace a client's entry or a skill that differs. A configuration is never replaced
    #[arg(long)]
    force: bool,
}

pub fn run(args: Args, Context { out, access }: &Context<'_>) -> Result<Exit> {
    let (config, news) = configure(&access.home, &args.allow)?;
    out.say(news);

    let skill = args.skill.map(|folder| folder.join("countersign/SKILL.md"));
    if let Some(file) = &skill {
        write_skill(file, args.force)?;
        out.say(format!("The skill is in {}.", file.display()));
    }

    let (entry, client) = (
        entry(&access.home)?,
        args.client.unwrap_or(Client::ClaudeCode),
    );
    let (file, text) = (client.file()?, client.with_entry("", &entry, false)?);
    let place = file.display();
    match (args.client, args.install) {
        (_, true) if client.install(&entry, args.force)? => {
            out.say(format!("Added it to {place}. Restart the client."));
        }
        (_, true) => out.say(format!("{place} has it already.")),
        (Some(_), false) => out.text(&format!(
            "\nAdd this to {place}, or run again with --install:\n{text}"
        )),
        (None, false) => out.text(&format!(
            "\nAdd this to your MCP client, or run `countersign init CLIENT --install`:\n{text}"
        )),
    }

    out.blank();
    out.line(styled(FAINT, "When the agent waits for you: ").styled(COMMAND, "countersign review"));
    out.value(&json!({
        "config": config,
        "entry": text,
        "installed": args.install.then_some(&file),
        "skill": skill,
    }));
    Ok(Exit::Done)
}

/// Gives the home's configuration file, and what became of it in words.
fn configure(home: &Home, allow: &[String]) -> Result<(Option<PathBuf>, String)> {
    let file = ConfigFile::from_environment().path(home);
    let place = file.clone().unwrap_or(home.path().join("config.toml"));
    // A home that has run on the defaults keeps them.
    if file.is_some() || broker_folder(home).exists() {
        let news = match &file {
            Some(file) => format!("{} stays as it is.", file.display()),
            None => format!(
                "This home is in use, so {} is yours to write.",
                place.display()
            ),
        };
        if allow.is_empty() {
            return Ok((file, news));
        }
        let why = format!("{news} In place of --allow, list the origin under `origins` there.");
        return Err(Failure::new(Reason::Conflict, why));
    }

    let text = match allow {
        [] => FIRST_CONFIG.to_owned(),
        _ => FIRST_CONFIG.replace(SAMPLE_ORIGINS, &format!("origins = {}", json!(allow))),
    };
    for origin in allow {
        countersign_broker::Config::default().allow(origin)?;
    }
    write_private(&place, text.as_bytes())?;
    let news = format!("Wrote {}.", place.display());
    Ok((Some(place), news))
}

fn write_skill(file: &Path, replace: bool) -> Result<()> {
    if !replace && std::fs::read(file).is_ok_and(|old| old != SKILL.as_bytes()) {
        let why = format!(
            "{} has another text. Add --force to replace it.",
            file.display()
        );
        return Err(Failure::new(Reason::Conflict, why));
    }
    let made = std::fs::create_dir_all(file.parent().unwrap_or(file));
    let written = made.and_then(|()| std::fs::write(file, SKILL));
    written.map_err(|error| unwritable(file, &error))
}

/// By its whole path, since a desktop client does not have the shell's `PATH`. A copy in the cache
/// of npx or uvx may be gone tomorrow, so that is started through them.
fn entry(home: &Home) -> Result<Entry> {
    let program = std::env::current_exe();
    let program =
        program.map_err(|error| Failure::internal(format!("Cannot find myself: {error}.")))?;
    let program = program.display().to_string();

    let (command, args): (&str, &[&str]) = if program.contains("/_npx/") {
        ("npx", &["--yes", "countersign", "mcp"])
    } else if program.contains("/archive-v") {
        ("uvx", &["countersign", "mcp"])
    } else {
        (&program, &["mcp"])
    };
    let is_named = std::env::var_os("COUNTERSIGN_HOME").is_some_and(|it| !it.is_empty());
    Ok(Entry {
        command: command.into(),
        args: args.iter().map(|it| (*it).to_owned()).collect(),
        home: is_named.then(|| home.path().display().to_string()),
    })
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::commands::Cli;

    #[test]
    fn the_configuration_holds_with_every_example_switched_on() {
        assert!(FIRST_CONFIG.contains(SAMPLE_ORIGINS));
        let is_example =
            |line: &&str| line.starts_with("[[") || line.split(' ').nth(1) == Some("=");
        let lines = FIRST_CONFIG.lines();
        let lines = lines.map(|line| line.strip_prefix("# ").filter(is_example).unwrap_or(line));

        let text = lines.collect::<Vec<_>>().join("\n");
        assert!(text.contains("\nbudget ="));
        countersign_broker::Config::parse(&text).unwrap();
    }

    #[test]
    fn every_command_in_the_skill_is_one_that_exists() {
        let commands: Vec<_> = SKILL
            .lines()
            .filter(|it| it.starts_with("countersign "))
            .collect();
        assert!(commands.len() > 10);
        for command in commands {
            let parsed = Cli::try_parse_from(shlex::split(command).unwrap());
            assert!(parsed.is_ok(), "{command}");
        }
    }
}
