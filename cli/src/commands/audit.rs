//! `countersign audit`.

use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::pin::pin;

use countersign_client::v1::{AuditEntry, ReadAuditRequest, VerifyAuditResponse};
use countersign_client::{Admin, Failure, Reason, Result};
use countersign_proto::files::unwritable;
use countersign_proto::identity::Role;
use countersign_proto::json::{from_value, to_value};
use countersign_proto::time::system_time;
use futures_util::TryStreamExt;
use serde_json::{Value, json};

use super::Context;
use crate::output::{BAD, BOLD, Exit, FAINT, GOOD, Line, json_line, styled};

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    range: Range,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Print the newest entries. This is the default
    List(Range),
    /// Print the newest entries, then each new one
    Follow(Range),
    /// Write every entry as JSON Lines
    Export {
        /// [default: standard output]
        file: Option<PathBuf>,
        /// Only the entries after this sequence number
        #[arg(long, default_value_t = 0, value_name = "N")]
        after: u64,
    },
    /// Check the hash chain in the broker, or in an exported file
    Verify { file: Option<PathBuf> },
}

#[derive(clap::Args)]
struct Range {
    /// How many entries from the end; 0 is all [default: 100, or all with --after]
    #[arg(long, short = 'n', value_name = "N")]
    tail: Option<u32>,
    /// Only the entries after this sequence number
    #[arg(long, value_name = "N")]
    after: Option<u64>,
    /// Keep printing new entries
    #[arg(long, short)]
    follow: bool,
}

pub async fn run(args: Args, context: &Context<'_>) -> Result<Exit> {
    match args.command.unwrap_or(Command::List(args.range)) {
        Command::List(range) => list(range, context).await,
        Command::Follow(mut range) => {
            range.follow = true;
            list(range, context).await
        }
        Command::Export { file, after } => export(file.as_deref(), after, context).await,
        Command::Verify { file: None } => {
            let verified = context.access.admin().await?.verify_audit().await?;
            verdict(&verified, context)
        }
        Command::Verify { file: Some(file) } => {
            verdict(&countersign_broker::verify_audit(&read(&file)?), context)
        }
    }
}

/// An approver may read the log too.
pub async fn reader(context: &Context<'_>) -> Result<Admin> {
    Ok(Admin::new(context.access.overseer(Role::Admin).await?))
}

async fn list(range: Range, context: &Context<'_>) -> Result<Exit> {
    let (out, follow) = (context.out, range.follow);
    let usual_tail = if range.after.is_some() { 0 } else { 100 };
    let request = ReadAuditRequest {
        after: range.after.unwrap_or(0),
        tail: range.tail.unwrap_or(usual_tail),
        follow,
    };
    let mut entries = pin!(reader(context).await?.audit(request).await?);

    let mut values = Vec::new();
    while let Some(entry) = entries.try_next().await? {
        match (out.is_json(), follow) {
            (false, _) => out.line(line(&entry)),
            (true, true) => out.json_line(&to_value(&entry)?),
            (true, false) => values.push(to_value(&entry)?),
        }
        if out.is_closed() {
            return Ok(Exit::Done);
        }
    }
    if follow {
        let why = "The broker has stopped. Follow again with --after.";
        return Err(Failure::new(Reason::BrokerUnavailable, why));
    }
    out.value(&Value::Array(values));
    Ok(Exit::Done)
}

fn line(entry: &AuditEntry) -> Line {
    let time = humantime::format_rfc3339_seconds(system_time(entry.time));
    let ids = [&entry.action_id, &entry.session_id, &entry.profile];
    let subject = ids.into_iter().find(|id| !id.is_empty());
    let subject = subject.map_or("", String::as_str);
    let mut line = styled(FAINT, format!("{:>5} {time} ", entry.sequence))
        .styled(BOLD, format!("{:20} ", entry.event))
        .plain(format!("{} {subject}", entry.principal));

    // The summary says in words what the details for programs say, and `--json` has those.
    let summary = entry.details.get("summary");
    let covered = |name: &str| {
        summary.is_some() && ["summary", "action", "action_hash", "role", "name"].contains(&name)
    };
    if let Some(summary) = summary {
        line = line.plain(format!(" {summary}"));
    }
    for (name, value) in &entry.details {
        if !covered(name) && !value.is_empty() {
            line = line.styled(FAINT, format!(" {name}="));
            line = line.plain(format!("{value:?}"));
        }
    }
    line
}

async fn export(file: Option<&Path>, after: u64, context: &Context<'_>) -> Result<Exit> {
    let out = context.out;
    let request = ReadAuditRequest {
        after,
        ..Default::default()
    };
    let mut entries = pin!(reader(context).await?.audit(request).await?);
    let Some(path) = file else {
        while let Some(entry) = entries.try_next().await?.filter(|_| !out.is_closed()) {
            out.json_line(&to_value(&entry)?);
        }
        return Ok(Exit::Done);
    };
    let failed = |error: std::io::Error| unwritable(path, &error.kind().into());
    let whole = std::path::absolute(path).map_err(failed)?;
    let folder = whole.parent().unwrap_or(&whole);
    std::fs::metadata(folder).map_err(|error| unwritable(path, &error))?;

    let mut draft = BufWriter::new(tempfile::NamedTempFile::new_in(folder).map_err(failed)?);
    let mut count = 0u64;
    while let Some(entry) = entries.try_next().await? {
        let line = json_line(&to_value(&entry)?);
        draft.write_all(line.as_bytes()).map_err(failed)?;
        count += 1;
    }
    let draft = draft.into_inner().map_err(|it| failed(it.into_error()))?;
    draft.as_file().sync_all().map_err(failed)?;
    draft.persist(path).map_err(|it| failed(it.error))?;

    out.say(format!("Wrote {}. Entries: {count}", path.display()));
    out.value(&json!({ "file": path.display().to_string(), "entries": count }));
    Ok(Exit::Done)
}

fn read(path: &Path) -> Result<Vec<AuditEntry>> {
    let shown = path.display();
    let unreadable = |error| Failure::invalid(format!("Cannot read {shown}: {error}."));
    let file = std::fs::File::open(path).map_err(unreadable)?;

    let mut entries = Vec::new();
    for (number, line) in (1usize..).zip(BufReader::new(file).lines()) {
        let line = line.map_err(unreadable)?;
        let line = line.trim_start_matches('\u{feff}').trim();
        if !line.is_empty() {
            let entry = serde_json::from_str(line)
                .map_err(|_| Failure::invalid("This is not JSON."))
                .and_then(from_value);
            let located = |why| Failure::invalid(format!("{shown}, line {number}: {why}"));
            entries.push(entry.map_err(located)?);
        }
    }
    if entries.is_empty() {
        let why = format!("{shown} holds no entries. Write it with `audit export`.");
        return Err(Failure::invalid(why));
    }
    Ok(entries)
}

fn verdict(verdict: &VerifyAuditResponse, Context { out, .. }: &Context<'_>) -> Result<Exit> {
    out.value(&to_value(verdict)?);
    if !verdict.intact {
        out.line(styled(BAD, "The chain is broken. ").plain(&verdict.problem));
        return Ok(Exit::Failed);
    }
    let counts = format!(
        "Entries checked: {}. Older ones, not at hand: {}.",
        verdict.entries, verdict.pruned
    );
    out.line(styled(GOOD, "The chain is intact. ").plain(counts));
    out.say(format!("Head: {}", verdict.head_hash));
    Ok(Exit::Done)
}
