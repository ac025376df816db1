//! The commands with which a person watches, halts or takes over any session.

use std::time::Duration;

use countersign_client::report::lower_name;
use countersign_client::v1::{Control, Controller, SessionState};
use countersign_client::{Agent, Approver, Failure, Reason, Result, Session, action};
use countersign_proto::identity::Role;
use countersign_proto::json::to_value;
use countersign_proto::time::system_time;
use serde_json::json;

use super::Context;
use super::session::{describe, show, standing};
use crate::card::{roughly, time_left};
use crate::keyboard::Keyboard;
use crate::output::{BOLD, Exit, GOOD, Output, plain, styled};
use crate::signals::Stop;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the sessions of all agents, or show one with its recent actions
    Sessions {
        session_id: Option<String>,
        /// Include sessions that have ended
        #[arg(long, short)]
        all: bool,
        /// List no more than this many
        #[arg(long, default_value_t = 1000, value_name = "N")]
        limit: usize,
    },
    /// Take control from a session's agent, at once
    Pause { session_id: String },
    /// Let the agent of a paused session resume
    Unpause { session_id: String },
    /// End any session, at once
    Stop { session_id: String },
    /// Print a single-use link that signs you in to the web console
    Console {
        /// Open on this session instead of the inbox
        session_id: Option<String>,
    },
    /// Sign in to a site yourself, through the console, and keep the sign-in in a persistent
    /// profile
    Login { profile: String, url: String },
}

impl Command {
    pub async fn run(self, context: &Context<'_>) -> Result<Exit> {
        let out = context.out;
        let approver = Approver::new(context.access.overseer(Role::Approver).await?);
        let control = async |id: &str, control| show(&approver.control(id, control).await?, out);

        match self {
            Self::Sessions {
                session_id,
                all,
                limit,
            } => match session_id {
                Some(id) => timeline(&approver, &id, out).await?,
                None => list(&approver, all, limit, out).await?,
            },
            Self::Pause { session_id } => control(&session_id, Control::Pause).await?,
            Self::Unpause { session_id } => control(&session_id, Control::Unpause).await?,
            Self::Stop { session_id } => control(&session_id, Control::Stop).await?,
            Self::Console { session_id } => {
                let link = approver.console_link(session_id.as_deref()).await?;
                out.value(&to_value(&link)?);
                out.say(&link.url);
                if !out.is_json() {
                    let left = time_left(system_time(link.expire_time));
                    out.hint(format!("The link works once, within {left}."));
                }
            }
            Self::Login { profile, url } => {
                login(&approver, &profile, &action::complete_url(&url), context).await?
            }
        }
        Ok(Exit::Done)
    }
}

async fn list(approver: &Approver, all: bool, limit: usize, out: &Output) -> Result<()> {
    let (sessions, _) = approver.survey(all, limit).await?;
    out.value(&sessions.iter().map(to_value).collect::<Result<_>>()?);
    if sessions.is_empty() {
        out.say("No session is open.");
        return Ok(());
    }
    let rows = sessions.into_iter().map(|session| {
        let age = roughly(
            system_time(session.create_time)
                .elapsed()
                .unwrap_or_default(),
        );
        let state = standing(&session);
        let (id, page) = (session.session_id, session.activity.unwrap_or_default().url);
        [id, state, session.agent, session.profile, age, page]
    });
    let heading = ["SESSION", "STATE", "AGENT", "PROFILE", "AGE", "PAGE"];
    out.table(heading, rows);
    Ok(())
}

async fn timeline(approver: &Approver, id: &str, out: &Output) -> Result<()> {
    let timeline = approver.timeline(id, "").await?;
    out.value(&to_value(&timeline)?);
    describe(&timeline.session.unwrap_or_default(), out);
    out.blank();
    let rows = timeline.invocations.into_iter().rev().map(|record| {
        let time = humantime::format_rfc3339_seconds(system_time(record.create_time)).to_string();
        let state = lower_name(record.state().as_str_name(), "INVOCATION_STATE_");
        let approver = record.approval.unwrap_or_default().approver;
        [time, state, approver, record.summary]
    });
    out.table(["TIME", "STATE", "APPROVER", "ACTION"], rows);
    Ok(())
}

async fn login(approver: &Approver, profile: &str, url: &str, context: &Context<'_>) -> Result<()> {
    let out = context.out;
    countersign_proto::origin::page_url(url)?;
    let agent = context.access.agent().await?;
    require_persistent(&agent, profile).await?;
    let mut stop = Stop::listen()?;
    let session = agent.open(profile).await?;
    let signed_in = tokio::select! {
        signed_in = sign_in(&session, approver, url, out) => signed_in,
        () = stop.requested() => Err(Failure::new(Reason::Canceled, "Interrupted. The profile keeps what was done so far.")),
    };
    // Closing is what writes the browser's state to the profile and frees it for agents.
    let closed = session.close().await;
    signed_in.and(closed)?;
    out.line(styled(GOOD, "Saved. ").plain(format!(
        "Sessions of the profile {profile} now start where you left off."
    )));
    out.value(&json!({ "profile": profile, "saved": true }));
    Ok(())
}

async fn require_persistent(agent: &Agent, name: &str) -> Result<()> {
    let targets = agent.targets().await?.targets;
    let mut profiles = targets.into_iter().flat_map(|target| target.profiles);
    if profiles.any(|profile| profile.name == name && profile.storage == "persistent") {
        return Ok(());
    }
    Err(Failure::invalid(format!(
        "There is no persistent profile {name}, so a sign-in would not be kept. Put this in the broker's \
         configuration, then run `countersign policy reload`:\n    [profiles.{name}]\n    storage = \"persistent\""
    )))
}

async fn sign_in(session: &Session, approver: &Approver, url: &str, out: &Output) -> Result<()> {
    let _ = session.act(action::navigate(url)).await?.succeeded()?;
    // Not a request for help, which would call every other approver to this person's sign-in.
    approver.control(session.id(), Control::TakeOver).await?;
    let link = approver.console_link(Some(session.id())).await?;
    out.remark(plain("Open this link and sign in to the site:"));
    out.remark(styled(BOLD, format!("  {}", link.url)));
    let how_to_end = "Then press \"Hand back\" in the console, or Enter here.";
    out.remark(plain(how_to_end));

    let mut keyboard = Keyboard::new();
    let record = tokio::select! {
        record = session.wait_for_release(Duration::from_secs(86_400)) => record?,
        Some(_) = keyboard.answer() => return Ok(()),
    };
    if (record.state(), record.controller()) == (SessionState::Ready, Controller::ResumePending) {
        return Ok(());
    }

    let cause = record.end_cause.map(|cause| format!(" {}", cause.message));
    let cause = cause.unwrap_or_default();
    let why = format!("The browser was never handed back.{cause} Run `login` again.");
    Err(Failure::new(Reason::SessionEnded, why))
}
