//! Saves a signed receipt, and verifies one with no broker.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use countersign_client::report::lower_name;
use countersign_client::v1::ReceiptContent;
use countersign_client::{Approver, Failure, Result};
use countersign_proto::files::private_file;
use countersign_proto::identity::Role;
use countersign_proto::json::to_value;
use countersign_proto::time::system_time;
use serde_json::json;

use super::Context;
use crate::card::full_card;
use crate::output::{Exit, GOOD, Output, styled};

/// Far more than a broker signs.
const MOST_BYTES: u64 = 32 << 20;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Save the receipt of an action or write that has ended
    Save {
        action_id: String,
        /// A new file [default: ACTION_ID.receipt.json]
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Print the public key that verifies this broker's receipts
    Key,
    /// Check a receipt's signature and show what it says. Needs no broker and no identity
    Verify {
        file: PathBuf,
        /// The broker's public key, as `countersign receipt key` prints it
        #[arg(long, value_name = "FILE")]
        key: PathBuf,
        /// Save the picture of the page in this new file
        #[arg(long, value_name = "FILE")]
        picture: Option<PathBuf>,
    },
}

impl Command {
    pub async fn run(self, context: &Context<'_>) -> Result<Exit> {
        let out = context.out;
        let connect = async || {
            context
                .access
                .overseer(Role::Approver)
                .await
                .map(Approver::new)
        };

        match self {
            Self::Save { action_id, output } => {
                let receipt = connect().await?.receipt(&action_id).await?;
                let path = output.unwrap_or_else(|| format!("{action_id}.receipt.json").into());
                save(&path, &receipt)?;
                out.value(&json!({ "path": path.to_string_lossy() }));
                out.line(styled(GOOD, "Saved ").plain(path.display()));
            }
            Self::Key => {
                let public_key = connect().await?.receipt_key().await?;
                out.value(&json!({ "public_key": public_key }));
                out.text(&public_key);
            }
            Self::Verify { file, key, picture } => {
                let content = countersign_broker::verify_receipt(&read(&file)?, &read(&key)?)?;
                match picture {
                    Some(_) if content.picture.is_empty() => {
                        return Err(Failure::invalid(
                            "The receipt is good, but holds no picture.",
                        ));
                    }
                    Some(path) => save(&path, &content.picture)?,
                    None => {}
                }
                out.value(&to_value(&content)?);
                show(content, out);
            }
        }
        Ok(Exit::Done)
    }
}

fn show(content: ReceiptContent, out: &Output) {
    let record = content.invocation.unwrap_or_default();
    let time = |time| humantime::format_rfc3339_seconds(system_time(time));
    out.lines(full_card(&record));

    let state = lower_name(record.state().as_str_name(), "INVOCATION_STATE_");
    out.say(format!("Ended at {}: {state}", time(record.end_time)));
    if let Some(picture) = &record.picture {
        let held = if content.picture.is_empty() {
            "not included"
        } else {
            "included"
        };
        out.say(format!("Picture: SHA-256 {}, {held}", picture.sha256));
    }

    let signed = format!(
        "Signed by {} at {}.",
        content.issuer,
        time(content.issue_time)
    );
    out.line(styled(GOOD, "The receipt is intact. ").plain(signed));
}

fn read(path: &Path) -> Result<Vec<u8>> {
    let mut content = Vec::new();
    let opened = std::fs::File::open(path);
    let read = opened.and_then(|file| file.take(MOST_BYTES + 1).read_to_end(&mut content));

    match read {
        Ok(size) if size as u64 <= MOST_BYTES => Ok(content),
        Ok(_) => Err(Failure::invalid(format!(
            "{} is too large for a receipt or a key.",
            path.display()
        ))),
        Err(error) => Err(Failure::invalid(format!(
            "Cannot read {}: {error}.",
            path.display()
        ))),
    }
}

fn save(path: &Path, content: &[u8]) -> Result<()> {
    let file = private_file().create_new(true).open(path);
    let written = file.and_then(|mut file| file.write_all(content));
    written.map_err(|error| Failure::invalid(format!("Cannot make {}: {error}.", path.display())))
}
