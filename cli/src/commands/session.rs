//! The life of the session that the command line drives. The home remembers which one that is, for
//! each owner.

use std::time::Duration;

use countersign_client::report::lower_name;
use countersign_client::v1::{self, Controller, SessionState};
use countersign_client::{Agent, Failure, Reason, Result, Session, action};
use countersign_proto::files::write_private;
use countersign_proto::json::to_value;
use serde_json::json;

use super::Context;
use super::outcome::{ActArgs, perform};
use super::read::show_page;
use crate::access::Access;
use crate::output::{BOLD, COMMAND, Exit, FAINT, Output, WARY, counted, plain, styled};

#[derive(clap::Args)]
pub struct Which {
    /// The session [default: the one that `open` opened last]
    #[arg(
        long,
        env = "COUNTERSIGN_SESSION",
        hide_env = true,
        value_name = "ID",
        display_order = 90
    )]
    session: Option<String>,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Load a URL, in the current session or, if there is none, in a new one
    Open {
        /// An http or https URL. Without one, shows the page as it stands, such as a tab that a
        /// person has granted
        url: Option<String>,
        /// The profile of the session [default: the current session's, or "default"]
        #[arg(long)]
        profile: Option<String>,
        /// Open another session, and make it the current one
        #[arg(long)]
        new: bool,
        #[command(flatten)]
        act: ActArgs,
    },
    /// End the session
    Close {
        #[command(flatten)]
        which: Which,
        /// End every session of this owner
        #[arg(long)]
        all: bool,
    },
    /// List the uploads, downloads and screenshots that the broker still keeps
    Artifacts,
    /// Show the state of the session, without keeping it alive
    Status(Which),
    /// Give the browser to a person, for a sign-in or a CAPTCHA
    Handoff {
        /// What the person should do
        prompt: String,
        #[command(flatten)]
        which: Which,
    },
    /// Take the browser back after a person has let go of it
    Resume {
        /// Wait this long for the person to let go
        #[arg(long, default_value = "0s", value_parser = countersign_proto::duration::parse, value_name = "DURATION")]
        wait: Duration,
        #[command(flatten)]
        which: Which,
    },
}

impl Which {
    pub async fn session(&self, context: &Context<'_>) -> Result<Session> {
        // First, so that an unusable identity or an absent broker is what the caller hears of.
        let agent = context.access.agent().await?;
        let why = "No session is open. Start one with `countersign open URL`.";
        let id = match &self.session {
            Some(id) => id.clone(),
            None => {
                remembered(&context.access)?.ok_or_else(|| Failure::new(Reason::NotFound, why))?
            }
        };
        Ok(agent.session(id))
    }
}

impl Command {
    pub async fn run(self, context: &Context<'_>) -> Result<Exit> {
        let Context { out, access } = context;
        match self {
            Self::Open {
                url,
                profile,
                new,
                act,
            } => {
                let url = url.as_deref().map(action::complete_url);
                url.as_deref()
                    .map(countersign_proto::origin::page_url)
                    .transpose()?;
                let session = match &act.which.session {
                    Some(id) if !new => access.agent().await?.session(id),
                    _ => current_or_new(&access.agent().await?, profile, new, context).await?,
                };
                match url {
                    Some(url) => {
                        return perform(&session, action::navigate(url), act, None, context).await;
                    }
                    None => show_page(&session.snapshot().await?, out)?,
                }
            }
            Self::Close { all: true, .. } => {
                let closed = access.agent().await?.close_all(false).await?;
                let _ = std::fs::remove_file(access.session_file()?);
                out.say(format!("Closed {}.", counted(closed.len(), "session")));
                out.value(&json!({ "session_ids": closed }));
            }
            Self::Artifacts => {
                let artifacts = access.agent().await?.artifacts().await?;
                out.value(&artifacts.iter().map(to_value).collect::<Result<_>>()?);
                let row = |it: v1::Artifact| [it.artifact_id, it.size.to_string(), it.name];
                out.table(
                    ["ARTIFACT", "BYTES", "NAME"],
                    artifacts.into_iter().map(row),
                );
            }
            Self::Close { which, .. } => {
                let session = which.session(context).await?;
                let record = session.close().await?;
                if remembered(access).is_ok_and(|id| id.as_deref() == Some(session.id())) {
                    let _ = std::fs::remove_file(access.session_file()?);
                }
                show(&record, out)?;
            }
            Self::Status(which) => show(&which.session(context).await?.record().await?, out)?,
            Self::Handoff { prompt, which } => {
                let record = which.session(context).await?.request_help(&prompt).await?;
                show(&record, out)?;

                let console = format!("countersign console {}", record.session_id);
                out.line(
                    match record
                        .activity
                        .and_then(|it| it.attached)
                        .map(|it| it.person)
                    {
                        Some(person) => {
                            plain(format!("{person} is asked in their browser's extension."))
                        }
                        None => plain("A person takes over with ").styled(COMMAND, console),
                    },
                );
            }
            Self::Resume { wait, which } => {
                let session = which.session(context).await?;
                if !wait.is_zero()
                    && session.wait_for_release(wait).await?.controller()
                        == Controller::HumanPending
                {
                    let message = "Nobody has taken over yet. Wait again, or withdraw the request with `countersign resume`.";
                    return Err(Failure::new(Reason::NotInControl, message));
                }
                session.resume().await?;
                show_page(&session.snapshot().await?, out)?;
            }
        }
        Ok(Exit::Done)
    }
}

async fn current_or_new(
    agent: &Agent,
    mut profile: Option<String>,
    new: bool,
    context: &Context<'_>,
) -> Result<Session> {
    let Context { out, access } = context;
    let current = if new { None } else { remembered(access)? };
    if let Some(current) = current.map(|id| agent.session(id)) {
        match current.record().await {
            Ok(record) if profile.as_ref().is_some_and(|it| *it != record.profile) => {}
            Ok(record) if record.state() == SessionState::Ready => return Ok(current),
            Ok(record) => {
                let cause = record.end_cause.unwrap_or_default().message;
                let note = format!("The last session has ended, so this is a new one. {cause}");
                out.remark(styled(WARY, "note: ").plain(note));
                profile = Some(record.profile);
            }
            Err(failure) if failure.reason() == Reason::NotFound => {}
            Err(failure) => return Err(failure),
        }
    }
    let session = agent.open(profile.as_deref().unwrap_or("default")).await?;
    write_private(&access.session_file()?, session.id().as_bytes())?;
    out.line(styled(FAINT, format!("Opened session {}", session.id())));
    Ok(session)
}

fn remembered(access: &Access) -> Result<Option<String>> {
    let path = access.session_file()?;
    match std::fs::read_to_string(&path) {
        Ok(id) => Ok(Some(id.trim().to_owned())),
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(Failure::internal(format!(
            "Cannot read which session is open from {}: {error}. Name one with --session.",
            path.display()
        ))),
    }
}

/// The state of a session in a word or two.
pub fn standing(record: &v1::Session) -> String {
    match (record.state(), record.controller()) {
        (SessionState::Ready, Controller::HumanPending) => "needs help".into(),
        (SessionState::Ready, Controller::Human) => "taken over".into(),
        (SessionState::Ready, Controller::ResumePending) => "released".into(),
        (SessionState::Ready, Controller::Paused) => "paused".into(),
        (state, _) => lower_name(state.as_str_name(), "SESSION_STATE_"),
    }
}

pub fn show(record: &v1::Session, out: &Output) -> Result<()> {
    out.value(&to_value(record)?);
    describe(record, out);
    Ok(())
}

pub fn describe(record: &v1::Session, out: &Output) {
    out.line(plain(format!("Session {}: ", record.session_id)).styled(BOLD, standing(record)));
    let activity = record.activity.clone().unwrap_or_default();
    let message = |failure: Option<v1::Failure>| failure.unwrap_or_default().message;
    let (agent, profile, host) = (&record.agent, &record.profile, &record.host);
    let runs = format!("for {agent}, under the profile {profile}, on the host {host}");

    for (label, value) in [
        ("Runs", runs),
        ("Page", activity.url),
        ("Doing", activity.summary),
        ("Asks", record.handoff.clone().unwrap_or_default().prompt),
        ("Last error", message(activity.last_failure)),
        ("Ended", message(record.end_cause.clone())),
    ] {
        if !value.is_empty() {
            out.line(styled(FAINT, format!("  {label:12}")).plain(value));
        }
    }
    if let Some(browser) = &activity.attached {
        super::extension::describe_browser(browser, out);
    }
}
