//! What a host keeps for agents without showing it to them: `countersign secret` and `countersign
//! profile`.

use std::path::PathBuf;

use countersign_client::Result;
use countersign_host::{Profiles, SecretKind, Secrets};
use serde_json::json;

use super::Context;
use crate::keyboard;
use crate::local::host_folder;
use crate::output::Exit;

#[derive(clap::Subcommand)]
pub enum SecretCommand {
    /// Store a secret. Its value is asked for, or read from standard input
    Set {
        name: String,
        /// An origin on which it may be filled, such as https://example.com. May be repeated
        #[arg(long, required = true)]
        origin: Vec<String>,
        /// The value is a TOTP key, and filling it types the current code
        #[arg(long)]
        totp: bool,
    },
    /// List the secrets' names and origins
    List,
    /// Delete a secret
    Remove { name: String },
}

#[derive(clap::Subcommand)]
pub enum ProfileCommand {
    /// Save the cookies and local storage of a Playwright storage-state file under a name
    Import { name: String, file: PathBuf },
    /// List the saved sign-ins
    List,
    /// Delete a saved sign-in
    Remove { name: String },
}

impl SecretCommand {
    pub fn run(self, Context { out, access }: &Context<'_>) -> Result<Exit> {
        let secrets = Secrets::open(host_folder(&access.home))?;
        match self {
            Self::Set { name, origin, totp } => {
                let (kind, prompt) = if totp {
                    (SecretKind::Totp, "TOTP key")
                } else {
                    (SecretKind::Text, "Value")
                };
                secrets.set(&name, keyboard::confidential(prompt)?.into(), kind, &origin)?;
                let origins = origin.join(" and ");
                out.say(format!("Stored {name}, for use on {origins}."));
                out.value(&json!({ "stored": name }));
            }
            Self::List => {
                let listed = secrets.list()?;
                let kind = |kind| match kind {
                    SecretKind::Text => "text",
                    SecretKind::Totp => "totp",
                };
                let values = listed.iter().map(
                    |it| json!({ "name": it.name, "kind": kind(it.kind), "origins": it.origins }),
                );
                out.value(&values.collect());
                let rows = listed
                    .into_iter()
                    .map(|it| [it.name, kind(it.kind).into(), it.origins.join(" ")]);
                out.table(["NAME", "KIND", "ORIGINS"], rows);
            }
            Self::Remove { name } => {
                secrets.remove(&name)?;
                out.say(format!("Removed {name}."));
                out.value(&json!({ "removed": name }));
            }
        }
        Ok(Exit::Done)
    }
}

impl ProfileCommand {
    pub fn run(self, Context { out, access }: &Context<'_>) -> Result<Exit> {
        let profiles = Profiles::open(host_folder(&access.home))?;
        match self {
            Self::Import { name, file } => {
                profiles.import(&name, &file)?;
                out.say(format!(
                    "Imported. A profile starts from it with: start_from = \"{name}\""
                ));
                out.value(&json!({ "imported": name }));
            }
            Self::List => {
                let names = profiles.list()?;
                out.value(&json!(names));
                out.table(["NAME"], names.into_iter().map(|name| [name]));
            }
            Self::Remove { name } => {
                profiles.remove(&name)?;
                out.say(format!("Removed {name}."));
                out.value(&json!({ "removed": name }));
            }
        }
        Ok(Exit::Done)
    }
}
