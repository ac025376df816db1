//! The commands. Each module declares its arguments and does its work.

mod audit;
mod authority;
mod card_files;
mod decide;
mod delegate;
mod doctor;
mod drive;
mod explain;
mod extension;
mod fleet;
mod identity;
mod init;
mod ledger;
mod login;
mod mcp;
mod outcome;
mod oversee;
mod pairing;
mod policy;
mod read;
mod receipt;
mod serve;
mod session;
mod sign_ins;
mod token;
mod vault;

use clap::CommandFactory;
use countersign_client::Result;
use serde_json::json;

use crate::access::{Access, AccessArgs};
use crate::output::{Exit, Output};

/// The overview in `--help`, by task. A test holds it to the real list of commands.
const OVERVIEW: &[(&str, &[(&str, &str)])] = &[
    (
        "Start",
        &[
            (
                "demo",
                "See the whole story on a built-in shop, with no set-up",
            ),
            (
                "init",
                "Write a configuration, and add Countersign to an MCP client",
            ),
            ("up", "Run a broker and a host on this machine"),
            (
                "mcp, token",
                "Give an agent the browser by MCP; admit agents over HTTP",
            ),
            ("extension", "Let an agent use tabs of your own browser"),
            (
                "doctor",
                "Find what is wrong, and the command that mends it",
            ),
        ],
    ),
    (
        "Drive a session",
        &[
            ("open, close", "Start a browser on a URL; end it"),
            ("observe, find, text, screenshot", "Read the page"),
            ("navigate, back, forward, reload", "Move between pages"),
            (
                "click, hover, drag, scroll, press",
                "Use the pointer and the keys",
            ),
            ("fill, fill-form, select, check, uncheck", "Set fields"),
            (
                "upload, download, artifacts, dialog, tabs, wait",
                "Handle files, dialogs and tabs; wait for text",
            ),
            (
                "drop, emulate, evaluate",
                "Drop files; change size or colours; run a script",
            ),
            (
                "continue, cancel",
                "Run an action once it is approved; withdraw it",
            ),
            (
                "status, logs, handoff, resume",
                "Inspect the session; give it to a person and take it back",
            ),
        ],
    ),
    (
        "Decide and oversee",
        &[
            (
                "approvals, approve, deny, review",
                "See what waits and decide, by id or in turn",
            ),
            (
                "console, login",
                "Open the web console; sign a profile in to a site",
            ),
            (
                "sign-ins",
                "Keep a sign-in for each user, and send them a link",
            ),
            ("sessions, pause, unpause, stop", "See and halt any session"),
            ("explain", "Say why each request was sent, dropped or held"),
            (
                "grants, budgets, passkeys",
                "See what is delegated, and take it back",
            ),
            ("receipt", "Save and verify the signed record of an action"),
        ],
    ),
    (
        "Run a fleet",
        &[
            (
                "pair, join, whoami",
                "Make a join token; spend it on another machine; check the identity",
            ),
            (
                "hosts, drain, close-sessions",
                "See the hosts; empty one; close an owner's sessions",
            ),
            (
                "identities, revoke, tenants, suspend",
                "See who is admitted, and shut them out",
            ),
            ("ca", "Replace the broker's CA, with nobody pairing again"),
        ],
    ),
    (
        "Operate",
        &[
            ("broker, host", "Run one of the two services"),
            (
                "identity, secret, profile, policy",
                "Manage certificates, secrets, saved sign-ins and rules",
            ),
            (
                "audit, backup, restore, ledger",
                "Read, verify, copy and move the ledger",
            ),
            ("completions", "Print a completion script for your shell"),
        ],
    ),
];

#[derive(clap::Parser)]
#[command(name = "countersign", version, about, help_template = help(), arg_required_else_help = true)]
pub struct Cli {
    /// Print one JSON value, also for an error
    #[arg(long, global = true, display_order = 100)]
    pub json: bool,
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub access: AccessArgs,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// See the whole story on a built-in shop, with no set-up
    Demo(crate::demo::Args),
    /// Write a configuration, and add Countersign to an MCP client
    Init(init::Args),
    /// Run a broker and a host on this machine
    Up(serve::UpArgs),
    /// Run the broker on its own
    Broker(serve::BrokerArgs),
    /// Run a worker host on its own
    Host(serve::HostArgs),
    /// Serve the browser to an agent, by MCP on standard input and output or on HTTP
    Mcp(mcp::Args),
    /// Make and revoke the tokens that agents need for `mcp --port`
    #[command(subcommand)]
    Token(token::Command),
    /// Find what is wrong, and the command that mends it
    Doctor(doctor::Args),
    /// Write out the extension that lets an agent use tabs of your own browser, and manage its
    /// pairing
    Extension(extension::Args),
    #[command(flatten)]
    Session(session::Command),
    #[command(flatten)]
    Read(read::Command),
    #[command(flatten)]
    Drive(drive::Command),
    #[command(flatten)]
    Decide(decide::Command),
    #[command(flatten)]
    Oversee(oversee::Command),
    /// Keep a sign-in for each user of a profile, and make the links at which they sign in
    #[command(subcommand)]
    SignIns(sign_ins::Command),
    /// Say why each request of a session was sent, dropped or held
    Explain(explain::Args),
    #[command(flatten)]
    Delegate(delegate::Command),
    /// Save and verify the signed record of an action
    #[command(subcommand)]
    Receipt(receipt::Command),
    #[command(flatten)]
    Pairing(pairing::Command),
    #[command(flatten)]
    Fleet(fleet::Command),
    /// Show the broker's CA, or replace it
    Ca(authority::Args),
    /// Issue and list certificates
    #[command(subcommand)]
    Identity(identity::Command),
    /// Keep passwords and one-time codes on a host, for agents to fill by name
    Secret(vault::Args<vault::SecretCommand>),
    /// Manage the saved sign-ins on a host
    Profile(vault::Args<vault::ProfileCommand>),
    /// Explain, draft and reload policy
    #[command(subcommand)]
    Policy(policy::Command),
    /// List, follow, export and verify the audit log
    Audit(audit::Args),
    #[command(flatten)]
    Ledger(ledger::Command),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

/// What every command works with.
pub struct Context<'a> {
    pub out: &'a Output,
    pub access: Access,
}

impl Command {
    /// The name under which a long-running command reports its traces.
    pub fn service_name(&self) -> Option<&'static str> {
        match self {
            Self::Up(_) => Some("countersign"),
            Self::Broker(_) => Some("countersign-broker"),
            Self::Host(_) => Some("countersign-host"),
            _ => None,
        }
    }

    pub async fn run(self, context: &Context<'_>) -> Result<Exit> {
        match self {
            Self::Demo(args) => crate::demo::run(args, context.out).await,
            Self::Up(args) => serve::up(args, context).await,
            Self::Broker(args) => serve::broker(args, context).await,
            Self::Host(args) => serve::host(args, context).await,
            Self::Mcp(args) => mcp::run(args, context).await,
            Self::Token(command) => command.run(context),
            Self::Init(args) => init::run(args, context),
            Self::Doctor(args) => doctor::run(args, context).await,
            Self::Extension(args) => extension::run(args, context).await,
            Self::Session(command) => command.run(context).await,
            Self::Read(command) => command.run(context).await,
            Self::Drive(command) => command.run(context).await,
            Self::Decide(command) => command.run(context).await,
            Self::Oversee(command) => command.run(context).await,
            Self::SignIns(command) => command.run(context).await,
            Self::Explain(args) => explain::run(args, context).await,
            Self::Delegate(command) => command.run(context).await,
            Self::Receipt(command) => command.run(context).await,
            Self::Pairing(command) => command.run(context).await,
            Self::Fleet(command) => command.run(context).await,
            Self::Ca(args) => authority::run(args, context).await,
            Self::Identity(command) => command.run(context),
            Self::Secret(args) => args.run(context).await,
            Self::Profile(args) => args.run(context).await,
            Self::Policy(command) => command.run(context).await,
            Self::Audit(args) => audit::run(args, context).await,
            Self::Ledger(command) => command.run(context).await,
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "countersign", &mut script);
                let script = String::from_utf8_lossy(&script);
                context.out.text(&script);
                context.out.value(&json!({ "script": script }));
                Ok(Exit::Done)
            }
        }
    }
}

fn help() -> String {
    let heading = anstyle::Style::new().bold().underline();
    let mut text = String::from("{about}\n\n{usage-heading} {usage}\n");
    for (task, rows) in OVERVIEW {
        let width = rows.iter().map(|(names, _)| names.len()).max().unwrap_or(0);
        text += &format!("\n{heading}{task}:{heading:#}\n");
        text.extend(
            rows.iter()
                .map(|(names, what)| format!("  {names:width$}  {what}\n")),
        );
    }
    text + &format!(
        "\n{heading}Options:{heading:#}\n{{options}}\n\n`countersign help COMMAND` explains one command."
    )
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_help_and_the_manual_name_every_command() {
        Cli::command().debug_assert();
        let real: BTreeSet<_> = Cli::command()
            .get_subcommands()
            .map(|command| command.get_name().to_owned())
            .collect();
        let rows = OVERVIEW.iter().flat_map(|(_, rows)| rows.iter());
        assert_eq!(
            real,
            rows.flat_map(|(names, _)| names.split(", "))
                .map(str::to_owned)
                .collect()
        );
        let manual =
            std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/cli.md"))
                .unwrap();
        for name in real {
            assert!(
                manual.contains(&format!("`{name}`")) || manual.contains(&format!("`{name} ")),
                "{name}"
            );
        }
    }
}
