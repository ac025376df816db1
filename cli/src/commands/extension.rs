//! `countersign extension`: sets up the extension that attaches a person's own browser to this
//! home's host.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use countersign_client::report::lower_name;
use countersign_client::v1::{AttachedBrowser, AttachedReadiness};
use countersign_client::{Approver, Failure, Reason, Result};
use countersign_host::attached::{CODE_LIFE, PairedBrowser, Pairing, Terms, write_extension};
use countersign_proto::identity::Role;
use countersign_proto::json::to_value;
use countersign_proto::time::system_time;
use serde_json::{Value, json};

use super::Context;
use super::fleet::date;
use crate::access::Access;
use crate::local::host_folder;
use crate::output::{BOLD, COMMAND, Exit, FAINT, GOOD, Output, WARY, failure_value, plain, styled};

const REMOTE_LIFETIME: Duration = Duration::from_hours(30 * 24);

#[derive(clap::Args)]
pub struct Args {
    /// Where to write the extension [default: `extension` in the home]
    #[arg(long, value_name = "FOLDER")]
    out: Option<PathBuf>,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Print a single-use code that makes a browser this person's, in place of any other
    Pair {
        /// Only an agent that acts for this name (`--actor`) can use the browser
        person: String,
        /// Which browser it is, such as "work laptop"
        #[arg(long, default_value = "", hide_default_value = true)]
        label: String,
        /// For a browser on another machine: the wss:// address of a proxy in front of this host's port
        #[arg(long)]
        url: Option<String>,
        /// When the pairing ends [default: 30d with --url, else never]
        #[arg(long, value_parser = countersign_proto::duration::parse, value_name = "DURATION")]
        lifetime: Option<Duration>,
    },
    /// Show the pairing, the extension's version, the granted tabs and what is weaker
    Status,
    /// Replace the browser's token now, or when it next connects
    Rotate,
    /// End the pairing, and with it the connection and any session
    Revoke,
}

pub async fn run(args: Args, Context { out, access }: &Context<'_>) -> Result<Exit> {
    let pairing = Pairing::at(&host_folder(&access.home));
    match (args.command, args.out) {
        (None, Some(folder)) => write(folder, out)?,
        (None, None) => write(access.home.path().join("extension"), out)?,
        (Some(_), Some(_)) => {
            let why = "`--out` is for `countersign extension` alone. Remove it.";
            return Err(Failure::invalid(why));
        }
        (
            Some(Command::Pair {
                person,
                label,
                url,
                lifetime,
            }),
            None,
        ) => {
            let mut terms = Terms::default();
            terms.lifetime = lifetime.or(url.as_ref().map(|_| REMOTE_LIFETIME));
            (terms.label, terms.url) = (label, url);
            pair(&pairing, &person, &terms, out)?;
        }
        (Some(Command::Status), None) => status(&pairing, readiness(access).await, out)?,
        (Some(Command::Rotate), None) => {
            let why = "No browser is paired, so there is no token to replace.";
            let none = || Failure::new(Reason::NotFound, why);
            let PairedBrowser { person, .. } = pairing.rotate_soon()?.ok_or_else(none)?;
            out.say(format!(
                "The browser of {person} gets a new token now, or when it next connects."
            ));
            out.value(&json!({ "rotating": person }));
        }
        (Some(Command::Revoke), None) => {
            let person = pairing.revoke()?.map(|browser| browser.person);
            out.say(match &person {
                Some(person) => format!("Revoked the browser of {person}."),
                None => "No browser was paired. Any unused code is void.".into(),
            });
            out.value(&json!({ "revoked": person }));
        }
    }
    Ok(Exit::Done)
}

fn write(folder: PathBuf, out: &Output) -> Result<()> {
    write_extension(&folder)?;
    let folder = std::path::absolute(&folder).unwrap_or(folder);
    let folder = folder.display().to_string();

    out.line(plain("Wrote the extension to ").styled(BOLD, &folder));
    out.say("  1. Open chrome://extensions and turn on Developer mode.");
    out.say("  2. Choose Load unpacked and that folder, or Reload if it is listed already.");
    let pair = "countersign extension pair YOUR_NAME";
    out.line(plain("  3. The first time, run ").styled(COMMAND, pair));
    out.value(&json!({ "folder": folder, "version": env!("CARGO_PKG_VERSION") }));
    Ok(())
}

fn pair(pairing: &Pairing, person: &str, terms: &Terms, out: &Output) -> Result<()> {
    let now = SystemTime::now();
    let code = pairing.new_code_with(person, terms, now)?;
    out.line(styled(BOLD, &code));
    out.value(&json!({ "code": code, "person": person, "expire_time": date(now + CODE_LIFE) }));
    if !out.is_json() {
        let life = humantime::format_duration(CODE_LIFE);
        out.hint(format!(
            "Enter it in the extension's popup. It works once, within {life}."
        ));
        if terms.url.is_some() {
            let port = pairing.port()?;
            out.hint(format!(
                "That address must pass WebSockets on to 127.0.0.1:{port} on this machine."
            ));
        }
        if let Some(PairedBrowser { person, .. }) = pairing.browser()? {
            let note = format!("Entering it ends the present pairing, of {person}.");
            out.remark(styled(WARY, "note: ").plain(note));
        }
    }
    Ok(())
}

/// The attached profiles by name. An agent is told only of the person for whom it acts.
async fn readiness(access: &Access) -> Result<Vec<(String, AttachedReadiness)>> {
    let roles = [Role::Approver, Role::Admin, Role::Agent];
    let targets = match roles.into_iter().find_map(|role| access.role_held(role)) {
        Some(Role::Agent) => access.agent().await?.targets().await?.targets,
        Some(Role::Approver | Role::Admin) => {
            let approver = Approver::new(access.overseer(Role::Approver).await?);
            approver.survey(false, 1).await?.1
        }
        _ => {
            let why = "This home has no identity that may ask the broker.";
            return Err(Failure::new(Reason::NotFound, why));
        }
    };
    let profiles = targets.into_iter().flat_map(|target| target.profiles);
    let attached = profiles.filter_map(|profile| Some((profile.name, profile.attached?)));
    Ok(attached.collect())
}

/// A person's machine may hold no identity that can ask the broker, so the pairing is shown in any
/// case.
fn status(
    pairing: &Pairing,
    asked: Result<Vec<(String, AttachedReadiness)>>,
    out: &Output,
) -> Result<()> {
    let (paired, seen) = (pairing.browser()?, pairing.last_seen()?);
    out.line(match &paired {
        Some(browser) => plain("Paired here: the browser of ")
            .styled(BOLD, &browser.person)
            .plain(", since ")
            .plain(date(browser.paired)),
        None => {
            plain("No browser is paired here. Begin with ").styled(COMMAND, "countersign extension")
        }
    });
    if let Some(browser) = &paired {
        let has_expired = browser.has_expired(SystemTime::now());
        for (label, value) in [
            (
                "Label",
                Some(browser.terms.label.clone()).filter(|it| !it.is_empty()),
            ),
            ("Address", browser.terms.url.clone()),
            ("Last seen", seen.map(date)),
            (
                if has_expired { "Expired" } else { "Expires" },
                browser.expires().map(date),
            ),
        ] {
            out.lines(value.map(|value| styled(FAINT, format!("  {label:11}")).plain(value)));
        }
    }
    let profiles = asked.as_deref().unwrap_or_default();
    for (name, readiness) in profiles {
        describe(name, readiness, out);
    }
    out.blank();
    match (&asked, profiles.first()) {
        (Err(failure), _) => out.say(format!(
            "Only the broker and the popup know the rest. {failure}"
        )),
        (Ok(_), None) => out.say("No profile has `storage = \"attached\"`."),
        (Ok(_), Some((_, readiness))) => {
            out.line(styled(WARY, "Weaker than a browser of the host's own:"));
            for sentence in &readiness.weaker {
                out.say(format!("  - {sentence}"));
            }
        }
    }
    let entry = |(name, readiness): &(String, _)| {
        Ok(json!({ "name": name, "attached": to_value(readiness)? }))
    };
    out.value(&json!({
        "paired": paired.map(|it| json!({
            "person": it.person,
            "origin": it.origin,
            "pair_time": date(it.paired),
            "label": it.terms.label,
            "url": it.terms.url,
            "expire_time": it.expires().map(date),
            "last_seen_time": seen.map(date),
        })),
        "profiles": profiles.iter().map(entry).collect::<Result<Value>>()?,
        "broker_error": asked.as_ref().err().map(failure_value),
    }));
    Ok(())
}

fn describe(profile: &str, readiness: &AttachedReadiness, out: &Output) {
    out.blank();
    let verdict = if readiness.ready {
        styled(GOOD, "a session can open")
    } else {
        plain(&readiness.problem)
    };
    out.line(plain(format!("Profile {profile}: ")).then(verdict));
    for browser in &readiness.browsers {
        describe_browser(browser, out);
    }
}

pub fn describe_browser(browser: &AttachedBrowser, out: &Output) {
    let (person, name) = (&browser.person, &browser.browser);
    let extension_version = &browser.extension_version;
    let mut facts = lower_name(browser.state().as_str_name(), "ATTACHED_STATE_");
    if !extension_version.is_empty() {
        facts += &format!(", {name}, extension {extension_version}");
    }
    if !browser.label.is_empty() {
        facts = format!("{}, {facts}", browser.label);
    }
    if browser.last_seen_time.is_some() {
        facts += &format!(", last seen {}", date(system_time(browser.last_seen_time)));
    }
    out.line(styled(BOLD, format!("  Browser of {person}")).plain(format!(": {facts}")));
    for tab in &browser.tabs {
        out.line(plain(format!("    {}  ", tab.title)).styled(FAINT, &tab.url));
    }
}
