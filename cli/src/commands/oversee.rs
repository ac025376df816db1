//! The commands with which a person watches, halts or takes over any session.

use countersign_client::report::lower_name;
use countersign_client::v1::Control;
use countersign_client::{Approver, Result, action};
use countersign_proto::identity::Role;
use countersign_proto::json::to_value;
use countersign_proto::time::system_time;

use super::Context;
use super::session::{describe, show, standing};
use crate::card::{roughly, time_left};
use crate::output::{Exit, Output};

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
                super::login::run(&approver, &profile, &action::complete_url(&url), context).await?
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
        let activity = session.activity.unwrap_or_default();
        let used = activity
            .last_use_time
            .filter(|_| session.end_time.is_none());
        let idle = used.map(|it| roughly(system_time(Some(it)).elapsed().unwrap_or_default()));

        let (id, idle) = (session.session_id, idle.unwrap_or_default());
        [
            id,
            state,
            session.agent,
            session.profile,
            age,
            idle,
            activity.url,
        ]
    });
    let heading = [
        "SESSION", "STATE", "AGENT", "PROFILE", "AGE", "IDLE", "PAGE",
    ];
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
        let approver = match record.approval {
            Some(approval) if approval.approver.is_empty() => "(a rule)".to_owned(),
            approval => approval.unwrap_or_default().approver,
        };
        [time, state, approver, record.summary]
    });
    out.table(["TIME", "STATE", "APPROVER", "ACTION"], rows);
    Ok(())
}
