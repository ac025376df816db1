//! What a host keeps for agents without showing it to them: `countersign secret` and `countersign
//! profile`.

use std::path::{Path, PathBuf};

use countersign_client::v1::VaultSecret;
use countersign_client::{Failure, Result};
use countersign_proto::pem;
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
        /// An origin on which it may be used, such as https://example.com. May be repeated
        #[arg(long, required = true)]
        origin: Vec<String>,
        /// The value is a TOTP key, and filling it types the current code
        #[arg(long)]
        totp: bool,
        /// The value is this user's password, with which the host answers HTTP authentication
        #[arg(long, value_name = "USER", conflicts_with = "totp")]
        http_user: Option<String>,
        /// Store this client certificate in place of a value. The file may also hold the key
        #[arg(long, value_name = "FILE", conflicts_with_all = ["totp", "http_user"])]
        client_certificate: Option<PathBuf>,
        /// The client certificate's key, if it has a file of its own
        #[arg(long, value_name = "FILE", requires = "client_certificate")]
        client_key: Option<PathBuf>,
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
            SecretCommand::Set {
                name,
                origin,
                totp,
                http_user,
                client_certificate,
                client_key,
            } => {
                let value = if let Some(certificate) = &client_certificate {
                    let files = client_key.iter().chain([certificate]);
                    let texts: Result<Vec<_>> = files.map(|file| read_pem(file)).collect();
                    texts?.join("\n")
                } else {
                    keyboard::confidential(if totp { "TOTP key" } else { "Value" })?
                };
                let secret = VaultSecret {
                    value,
                    name: name.clone(),
                    origins: origin.clone(),
                    totp,
                    http_user,
                    client_certificate: client_certificate.is_some(),
                };
                vault.set_secret(secret).await?;

                let origins = origin.join(" and ");
                out.say(format!("Stored {name}, for use on {origins}."));
                out.value(&json!({ "stored": name }));
            }
            SecretCommand::List => {
                let listed = vault.secrets().await?;
                let values = listed.iter().map(|it| {
                    let mut value =
                        json!({ "name": it.name, "kind": kind_of(it), "origins": it.origins });
                    if let Some(user) = &it.http_user {
                        value["http_user"] = json!(user);
                    }
                    value
                });
                out.value(&values.collect());
                let rows = listed
                    .iter()
                    .map(|it| [it.name.clone(), kind_of(it).into(), it.origins.join(" ")]);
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

fn read_pem(file: &Path) -> Result<String> {
    pem::read(file).map_err(|why| Failure::invalid(format!("{} {why}.", file.display())))
}

fn kind_of(secret: &VaultSecret) -> &'static str {
    match secret.http_user {
        Some(_) => "http",
        None if secret.client_certificate => "certificate",
        None if secret.totp => "totp",
        None => "text",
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
