//! `countersign sign-ins`: a saved sign-in for each user.

use std::time::Duration;

use countersign_client::{Approver, Result, action};
use countersign_proto::identity::Role;
use countersign_proto::json::to_value;
use countersign_proto::time::system_time;
use serde_json::json;

use super::Context;
use crate::output::{Exit, GOOD, styled};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a link at which a user signs in to a site, and give them a saved browser if they have none
    Link {
        /// A profile with `storage = "per_user"`
        profile: String,
        /// The name that an agent gives as --actor to use this sign-in
        user: String,
        /// The site's sign-in page
        url: String,
        /// How long the link waits to be used
        #[arg(long, default_value = "1h", value_parser = countersign_proto::duration::parse, value_name = "DURATION")]
        lifetime: Duration,
    },
    /// List the users who have a saved browser
    List { profile: String },
    /// Stop the session that uses a user's sign-in, and erase it
    Delete { profile: String, user: String },
}

impl Command {
    pub async fn run(self, Context { out, access }: &Context<'_>) -> Result<Exit> {
        let role = match self {
            Self::Link { .. } => Role::Approver,
            Self::List { .. } | Self::Delete { .. } => Role::Admin,
        };
        let approver = Approver::new(access.overseer(role).await?);

        match self {
            Self::Link {
                profile,
                user,
                url,
                lifetime,
            } => {
                let url = action::complete_url(&url);
                countersign_proto::origin::page_url(&url)?;
                approver.create_sign_in(&profile, &user).await?;
                let link = approver
                    .sign_in_link(&profile, &user, &url, lifetime)
                    .await?;

                out.value(&to_value(&link)?);
                out.say(&link.url);
                if !out.is_json() {
                    out.hint("It works once, for whoever has it. Send it to that user alone.");
                }
            }
            Self::List { profile } => {
                let mut sign_ins = approver.sign_ins(&profile).await?;
                sign_ins.sort_by(|a, b| a.user.cmp(&b.user));
                out.value(&sign_ins.iter().map(to_value).collect::<Result<_>>()?);

                let time = |it| humantime::format_rfc3339_seconds(system_time(it)).to_string();
                let rows = sign_ins.into_iter().map(|it| {
                    let finished = match it.finish_time {
                        _ if it.deleting => "being deleted".to_owned(),
                        None => "not yet".to_owned(),
                        finished => time(finished),
                    };
                    [it.user, time(it.create_time), finished]
                });
                out.table(["USER", "CREATED", "SIGNED IN"], rows);
            }
            Self::Delete { profile, user } => {
                approver.delete_sign_in(&profile, &user).await?;
                out.value(&json!({ "deleted": user }));
                out.line(styled(GOOD, "Deleted. ").plain("The site itself has not been told."));
            }
        }
        Ok(Exit::Done)
    }
}
