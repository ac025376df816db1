//! Downloads, from their announcement until an action hands them over.

use std::path::PathBuf;
use std::time::Duration;

use countersign_proto::text::{quoted, safe_file_name};
use countersign_proto::{Failure, time};
use serde::Deserialize;
use tokio::time::Instant;

use super::source::TabSource;
use super::state::Warnings;
use crate::cdp::Event;
use crate::driver::page::rejected;
use crate::driver::redact::Redactor;

/// Downloads that no action has collected. A page that starts more has them canceled.
const UNCOLLECTED: usize = 16;

/// A downloaded file, which the receiver deletes.
#[derive(Debug)]
pub struct Download {
    pub path: PathBuf,
    /// The name that the site suggested, made safe.
    pub name: String,
}

#[derive(Default)]
pub struct Downloads {
    transfers: Vec<Transfer>,
    /// A download is about to be announced.
    expected_until: Option<Instant>,
}

struct Transfer {
    id: String,
    file: Download,
    began: Instant,
    /// It began before the action that now runs.
    earlier: bool,
    end: Option<Result<(), Failure>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DownloadEvent {
    guid: String,
    suggested_filename: String,
    total_bytes: f64,
    received_bytes: f64,
    state: String,
}

impl Downloads {
    pub fn on_event(
        &mut self,
        event: &Event<'_>,
        source: &dyn TabSource,
        limit: u64,
        redactor: &mut Redactor,
    ) -> Option<()> {
        let details: DownloadEvent = event.parse()?;
        match event.method {
            "Browser.downloadWillBegin" if self.transfers.len() >= UNCOLLECTED => {
                tracing::debug!("canceled a download, since too many are uncollected");
                source.cancel_download(&details.guid)
            }
            "Browser.downloadWillBegin" => {
                let name = safe_file_name(&redactor.mask().apply(&details.suggested_filename));
                let file = Download {
                    path: source
                        .download_folder()?
                        .join(safe_file_name(&details.guid)),
                    name,
                };
                self.transfers.push(Transfer {
                    id: details.guid,
                    file,
                    began: Instant::now(),
                    earlier: false,
                    end: None,
                });
                self.expected_until = None;
            }
            "Browser.downloadProgress" => {
                let transfer = self
                    .transfers
                    .iter_mut()
                    .find(|transfer| transfer.id == details.guid)?;
                let name = quoted(&transfer.file.name);
                let end = if details.total_bytes.max(details.received_bytes) > limit as f64 {
                    source.cancel_download(&details.guid);
                    Err(rejected(format!(
                        "The download {name} is larger than the limit of {limit} bytes, and was dropped."
                    )))
                } else {
                    match details.state.as_str() {
                        "completed" => Ok(()),
                        "canceled" => Err(rejected(format!(
                            "The download {name} broke off, or the site refused it."
                        ))),
                        _ => return None,
                    }
                };
                transfer.end.get_or_insert(end);
            }
            _ => {}
        }
        Some(())
    }

    pub fn expect(&mut self, timeout: Duration) {
        // The announcement may also come first.
        if !self.has_new() {
            self.expected_until = Some(Instant::now() + timeout);
        }
    }

    pub fn begin_action(&mut self) {
        self.transfers
            .iter_mut()
            .for_each(|transfer| transfer.earlier = true);
    }

    pub fn has_new(&self) -> bool {
        self.transfers.iter().any(|transfer| !transfer.earlier)
    }

    /// Until when an action should wait for downloads.
    pub fn busy_until(&self) -> Option<Instant> {
        let running = self
            .transfers
            .iter()
            .filter(|transfer| transfer.end.is_none());
        running
            .map(|transfer| transfer.began + time::LONGEST)
            .chain(self.expected_until)
            .max()
    }

    /// Hands over the complete files, the action's own first, and gives up on the rest. The failure
    /// is that of the first of its own; what became of earlier ones is left as a warning.
    pub fn collect(
        &mut self,
        source: &dyn TabSource,
        warnings: &mut Warnings,
    ) -> (Vec<Download>, Option<Failure>) {
        let (mut files, mut failure) = (Vec::new(), None);
        let mut transfers = std::mem::take(self).transfers;
        transfers.sort_by_key(|transfer| transfer.earlier);
        for Transfer {
            id,
            file,
            end,
            earlier,
            ..
        } in transfers
        {
            let late = || {
                Err(rejected(format!(
                    "The download {} did not finish in time.",
                    quoted(&file.name)
                )))
            };
            let Err(cause) = end.unwrap_or_else(late) else {
                if earlier {
                    warnings.add(format!(
                        "The download {} began before this action.",
                        quoted(&file.name)
                    ));
                }
                files.push(file);
                continue;
            };
            source.cancel_download(&id);
            // Absent unless the download had finished before it could be canceled.
            let _ = std::fs::remove_file(&file.path);
            if earlier {
                warnings.add(cause.message);
            } else {
                failure.get_or_insert(cause);
            }
        }
        (files, failure)
    }
}
