//! `countersign token`.

use std::time::{Duration, SystemTime};

use countersign_client::{Failure, Reason, Result};
use countersign_proto::identity::{Role, check_name};
use countersign_proto::time::LONGEST;
use serde_json::json;

use super::Context;
use crate::output::Exit;
use crate::tokens::{Token, Tokens};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a token, and print it once. With --identity and --actor, its agent acts as those
    Create {
        name: String,
        /// The profile of its sessions [default: the server's]
        #[arg(long)]
        profile: Option<String>,
        /// How long it lasts [default: until it is revoked]
        #[arg(long, value_parser = countersign_proto::duration::parse, value_name = "DURATION")]
        lifetime: Option<Duration>,
    },
    /// List the tokens
    List,
    /// End a token, and close its browsers
    Revoke { name: String },
}

impl Command {
    pub fn run(self, Context { out, access }: &Context<'_>) -> Result<Exit> {
        let tokens = Tokens::of(&access.home);
        match self {
            Self::Create {
                name,
                profile,
                lifetime,
            } => {
                profile
                    .iter()
                    .try_for_each(|it| check_name("profile", it))?;
                let identity = access.named_identity();
                if identity.is_some()
                    && access.credentials(Role::Agent)?.principal().role != Role::Agent
                {
                    let why =
                        "A token takes only an agent's identity. Name another with --identity.";
                    return Err(Failure::new(Reason::Denied, why));
                }

                let secret = tokens.create(Token {
                    name: name.clone(),
                    profile,
                    identity: identity.map(|folder| folder.display().to_string()),
                    actor: access.named_actor().map(str::to_owned),
                    expire_time: lifetime.map(|it| SystemTime::now() + it.min(LONGEST)),
                    ..Token::default()
                })?;
                out.say(&secret);
                out.value(&json!({ "name": name, "token": secret }));
                out.hint(
                    "It is not shown again. An agent sends it as `Authorization: Bearer TOKEN`.",
                );
            }
            Self::List => {
                let listed = tokens.list()?;
                out.value(&json!(listed));
                let heading = ["NAME", "PROFILE", "ACTOR", "EXPIRES", "IDENTITY"];
                out.table(heading, listed.into_iter().map(row));
            }
            Self::Revoke { name } => {
                tokens.revoke(&name)?;
                out.say(format!("Revoked {name}."));
                out.value(&json!({ "revoked": name }));
            }
        }
        Ok(Exit::Done)
    }
}

fn row(token: Token) -> [String; 5] {
    let expires = match token.expire_time {
        Some(_) if token.has_expired() => "expired".into(),
        Some(time) => humantime::format_rfc3339_seconds(time).to_string(),
        None => "never".into(),
    };
    let shown = |value: Option<String>| value.unwrap_or_else(|| "-".into());
    [
        token.name,
        shown(token.profile),
        shown(token.actor),
        expires,
        shown(token.identity),
    ]
}
