//! What a host keeps for agents without showing it to them: `countersign secret` and `countersign
//! profile`.

use std::path::{Path, PathBuf};

use countersign_client::{Failure, Result};
use countersign_host::{Profiles, SecretKind, Secrets};
use countersign_proto::pem;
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

impl SecretCommand {
    pub fn run(self, Context { out, access }: &Context<'_>) -> Result<Exit> {
        let secrets = Secrets::open(host_folder(&access.home))?;
        match self {
            Self::Set {
                name,
                origin,
                totp,
                http_user,
                client_certificate,
                client_key,
            } => {
                if let Some(certificate) = client_certificate {
                    let files = client_key.iter().chain([&certificate]);
                    let texts: Result<Vec<_>> = files.map(|file| read_pem(file)).collect();
                    secrets.set_certificate(&name, texts?.join("\n").into(), &origin)?;
                } else if let Some(user) = http_user {
                    let password = keyboard::confidential("Password")?;
                    secrets.set_http(&name, &user, password.into(), &origin)?;
                } else {
                    let (kind, prompt) = if totp {
                        (SecretKind::Totp, "TOTP key")
                    } else {
                        (SecretKind::Text, "Value")
                    };
                    secrets.set(&name, keyboard::confidential(prompt)?.into(), kind, &origin)?;
                }

                let origins = origin.join(" and ");
                out.say(format!("Stored {name}, for use on {origins}."));
                out.value(&json!({ "stored": name }));
            }
            Self::List => {
                let listed = secrets.entries()?;
                out.value(&json!(listed));
                let rows = listed
                    .into_iter()
                    .map(|it| [it.name, it.kind.into(), it.origins.join(" ")]);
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

fn read_pem(file: &Path) -> Result<String> {
    pem::read(file).map_err(|why| Failure::invalid(format!("{} {why}.", file.display())))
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
