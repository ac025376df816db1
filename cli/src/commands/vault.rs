//! What a host keeps for agents without showing it to them: `countersign secret` and `countersign
//! profile`.

use std::path::PathBuf;

use countersign_client::Result;
use countersign_client::v1::VaultSecret;
use serde_json::json;

use super::Context;
use crate::keyboard;
use crate::output::Exit;
use crate::vault::Place;

#[derive(clap::Args)]
pub struct Args<C: clap::Subcommand> {
    #[command(subcommand)]
    command: C,
    #[command(flatten)]
    place: Place,
}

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

impl Args<SecretCommand> {
    pub async fn run(self, Context { out, access }: &Context<'_>) -> Result<Exit> {
        let vault = self.place.open(access).await?;
        match self.command {
            SecretCommand::Set { name, origin, totp } => {
                let secret = VaultSecret {
                    value: keyboard::confidential(if totp { "TOTP key" } else { "Value" })?,
                    name: name.clone(),
                    origins: origin.clone(),
                    totp,
                };
                vault.set_secret(secret).await?;
                let origins = origin.join(" and ");
                out.say(format!("Stored {name}, for use on {origins}."));
                out.value(&json!({ "stored": name }));
            }
            SecretCommand::List => {
                let listed = vault.secrets().await?;
                let kind = |totp| if totp { "totp" } else { "text" };
                let values = listed.iter().map(
                    |it| json!({ "name": it.name, "kind": kind(it.totp), "origins": it.origins }),
                );
                out.value(&values.collect());
                let rows = listed
                    .into_iter()
                    .map(|it| [it.name, kind(it.totp).into(), it.origins.join(" ")]);
                out.table(["NAME", "KIND", "ORIGINS"], rows);
            }
            SecretCommand::Remove { name } => {
                vault.remove_secret(&name).await?;
                out.say(format!("Removed {name}."));
                out.value(&json!({ "removed": name }));
            }
        }
        Ok(Exit::Done)
    }
}

impl Args<ProfileCommand> {
    pub async fn run(self, Context { out, access }: &Context<'_>) -> Result<Exit> {
        let vault = self.place.open(access).await?;
        match self.command {
            ProfileCommand::Import { name, file } => {
                vault.import_profile(&name, &file).await?;
                out.say(format!(
                    "Imported. A profile starts from it with: start_from = \"{name}\""
                ));
                out.value(&json!({ "imported": name }));
            }
            ProfileCommand::List => {
                let names = vault.profiles().await?;
                out.value(&json!(names));
                out.table(["NAME"], names.into_iter().map(|name| [name]));
            }
            ProfileCommand::Remove { name } => {
                vault.remove_profile(&name).await?;
                out.say(format!("Removed {name}."));
                out.value(&json!({ "removed": name }));
            }
        }
        Ok(Exit::Done)
    }
}
