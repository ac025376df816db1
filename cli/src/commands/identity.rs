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
                let holds = |file| folder.join(file).exists();
                if !force && (holds("cert.pem") || holds("key.pem")) {
                    let folder = folder.display();
                    let message = format!("{folder} holds an identity. Add --force to replace it.");
                    return Err(Failure::new(Reason::Conflict, message));
                }

                // A new CA would sign for a broker that trusts another.
                let broker = broker_folder(&access.home);
                if !Authority::exists(&broker) && !in_home(&access.home).is_empty() {
                    let message = "This home has no CA. Use `countersign pair`, or run this in the broker's home.";
                    return Err(Failure::new(Reason::NotFound, message));
                }
                Authority::open(&broker)?.issue(&tenant, role, &name, &folder)?;

                let issued = Credentials::load(&folder)?;
                let (identity, expires) = (issued.principal().uri(), expiry(&issued));
                let whole = std::path::absolute(&folder).unwrap_or_else(|_| folder.clone());
                let option = format!("--identity {}", whole.display());
                out.say(format!("Issued {identity}, valid until {expires}."));
                out.line(plain("Use it with ").styled(COMMAND, option));
                out.value(&describe(&folder, &Ok(issued)));
            }
            Self::List => {
                let found = in_home(&access.home);
                let values = found.iter().map(|(path, loaded)| describe(path, loaded));
                out.value(&values.collect());

                let rows = found.iter().map(|(folder, loaded)| {
                    let name = folder.file_name().unwrap_or_default().display().to_string();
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
    let entries = std::fs::read_dir(home.identity("")).into_iter().flatten();
    let paths = entries.flatten().map(|entry| entry.path());
    let mut folders: Vec<_> = paths.filter(|path| path.is_dir()).collect();
    folders.sort();

    let load = |folder: PathBuf| (folder.clone(), Credentials::load(&folder));
    folders.into_iter().map(load).collect()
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
