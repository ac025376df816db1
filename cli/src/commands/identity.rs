//! `countersign identity`.

use std::path::{Path, PathBuf};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use countersign_broker::Authority;
use countersign_client::{Credentials, Failure, Home, Reason, Result};
use countersign_proto::identity::{DEFAULT_TENANT, Role, check_name};
use serde_json::{Value, json};

use super::Context;
use crate::local::broker_folder;
use crate::output::{COMMAND, Exit, plain};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Issue a certificate from the CA of the broker in this home
    Issue {
        #[arg(value_parser = PossibleValuesParser::new(["agent", "approver", "host", "admin"]).try_map(|role| role.parse::<Role>()))]
        role: Role,
        name: String,
        #[arg(long, default_value = DEFAULT_TENANT)]
        tenant: String,
        /// The folder for cert.pem, key.pem and ca.pem [default: identities/NAME in the home]
        #[arg(long, value_name = "FOLDER")]
        out: Option<PathBuf>,
        /// Replace an identity that is in that folder
        #[arg(long)]
        force: bool,
    },
    /// List the identities in this home
    List,
}

impl Command {
    pub fn run(self, Context { out, access }: &Context<'_>) -> Result<Exit> {
        match self {
            Self::Issue {
                role,
                name,
                tenant,
                out: folder,
                force,
            } => {
                check_name("identity", &name)?;
                let folder = folder.unwrap_or_else(|| access.home.identity(&name));
                if !force
                    && ["cert.pem", "key.pem"]
                        .iter()
                        .any(|file| folder.join(file).exists())
                {
                    let message = format!(
                        "{} holds an identity. Add --force to replace it.",
                        folder.display()
                    );
                    return Err(Failure::new(Reason::Conflict, message));
                }
                // A new CA would sign for a broker that trusts another.
                if !Authority::exists(&broker_folder(&access.home))
                    && !in_home(&access.home).is_empty()
                {
                    let message = "This home has no CA. Use `countersign pair`, or run this in the broker's home.";
                    return Err(Failure::new(Reason::NotFound, message));
                }
                Authority::open(&broker_folder(&access.home))?
                    .issue(&tenant, role, &name, &folder)?;
                let issued = Credentials::load(&folder)?;
                out.line(plain(format!(
                    "Issued {}, valid until {}.",
                    issued.principal().uri(),
                    expiry(&issued)
                )));
                out.line(plain("Use it with ").styled(
                    COMMAND,
                    format!(
                            "--identity {}",
                            std::path::absolute(&folder)
                                .unwrap_or_else(|_| folder.clone())
                                .display()
                        ),
                ));
                out.value(&describe(&folder, &Ok(issued)));
            }
            Self::List => {
                let found = in_home(&access.home);
                out.value(
                    &found
                        .iter()
                        .map(|(folder, loaded)| describe(folder, loaded))
                        .collect(),
                );
                let rows = found.iter().map(|(folder, loaded)| {
                    let name = folder
                        .file_name()
                        .unwrap_or_default()
                        .to_string_lossy()
                        .into_owned();
                    match loaded {
                        Ok(identity) => [name, expiry(identity), identity.principal().uri()],
                        Err(failure) => [name, "unusable".into(), failure.message.clone()],
                    }
                });
                out.table(["NAME", "EXPIRES", "IDENTITY"], rows);
            }
        }
        Ok(Exit::Done)
    }
}

pub fn in_home(home: &Home) -> Vec<(PathBuf, Result<Credentials>)> {
    let entries = std::fs::read_dir(home.identity(""))
        .into_iter()
        .flatten()
        .flatten();
    let mut folders: Vec<_> = entries
        .map(|entry| entry.path())
        .filter(|path| path.is_dir())
        .collect();
    folders.sort();
    folders
        .into_iter()
        .map(|folder| (folder.clone(), Credentials::load(&folder)))
        .collect()
}

fn expiry(identity: &Credentials) -> String {
    humantime::format_rfc3339_seconds(identity.expires()).to_string()
}

fn describe(folder: &Path, loaded: &Result<Credentials>) -> Value {
    let folder = folder.display().to_string();
    match loaded {
        Ok(identity) => {
            json!({ "folder": folder, "identity": identity.principal().uri(), "expire_time": expiry(identity) })
        }
        Err(failure) => json!({ "folder": folder, "problem": failure.message }),
    }
}
