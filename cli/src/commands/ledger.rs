//! `countersign backup`, `restore` and `ledger`.

use std::path::PathBuf;

use countersign_broker::DatabaseUrl;
use countersign_client::{Failure, Home, Result};
use serde_json::json;

use super::Context;
use crate::local::{ConfigFile, broker_folder};
use crate::output::Exit;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Copy the ledger to a file while the broker runs
    Backup { file: PathBuf },
    /// Put a backup in place of the ledger, with the broker stopped. Every session in it is ended
    Restore { file: PathBuf },
    /// Move the ledger to PostgreSQL, and look after it there
    #[command(subcommand)]
    Ledger(Shared),
}

#[derive(clap::Subcommand)]
pub enum Shared {
    /// Move the ledger of a stopped broker into an empty PostgreSQL database
    Migrate(Database),
    /// End every session in a database that was put back from a backup. Run it before any replica
    /// starts
    Restored(Database),
}

#[derive(clap::Args)]
pub struct Database {
    /// A postgres:// URL, with the password in PGPASSWORD [default: `ledger` under [broker] in the
    /// configuration]
    url: Option<String>,
    #[command(flatten)]
    config: ConfigFile,
}

impl Database {
    fn url(&self, home: &Home) -> Result<DatabaseUrl> {
        if let Some(url) = &self.url {
            return url.parse();
        }

        let why = "Which database? Give its postgres:// URL, or set `ledger` under [broker].";
        let configured = self.config.for_broker(home)?.broker.ledger;
        configured.ok_or_else(|| Failure::invalid(why))
    }
}

impl Command {
    pub async fn run(self, Context { out, access }: &Context<'_>) -> Result<Exit> {
        match self {
            Self::Backup { file } => {
                let size = access.admin().await?.backup(&file).await?;
                out.say(format!("Wrote {} ({size} bytes).", file.display()));
                out.value(&json!({ "file": file.display().to_string(), "size": size }));
            }
            Self::Restore { file } => {
                countersign_broker::restore(&file, &broker_folder(&access.home)).await?;
                out.say("Restored. Every session in the backup is ended, so none of its approvals can run.");
                out.value(&json!({ "restored": file.display().to_string() }));
            }
            Self::Ledger(Shared::Migrate(database)) => {
                let url = database.url(&access.home)?;
                let moved = countersign_broker::migrate(&broker_folder(&access.home), &url).await?;

                let name = url.name();
                out.say(format!(
                    "Moved the ledger to {name}. Every audit chain verifies as before."
                ));
                for (kind, count) in &moved {
                    out.say(format!("{count:>10} {}", kind.replace('_', " ")));
                }
                out.say("Start the broker with `ledger` under [broker] set to that database.");
                out.value(&json!({ "ledger": url.name(), "moved": moved }));
            }
            Self::Ledger(Shared::Restored(database)) => {
                let url = database.url(&access.home)?;
                countersign_broker::mark_restored(&url).await?;
                out.say(format!(
                    "Every session in {} is ended, so none of its approvals can run.",
                    url.name()
                ));
                out.value(&json!({ "restored": url.name() }));
            }
        }
        Ok(Exit::Done)
    }
}
