//! Prints a page to a PDF, which is withheld if a secret might be in it. See `printing.js`.

use std::collections::HashMap;

use bytes::Bytes;
use countersign_proto::v1::ScreenshotOptions;
use countersign_proto::{Failure, Reason};
use serde::Deserialize;

use super::picture::{Picture, from_base64};
use super::snapshots::Sighting;
use crate::cdp::command;
use crate::driver::page::{Document, Page, Stop, rejected, stale};

const CHUNK_BYTES: u32 = 1 << 20;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Printed {
    text: String,
    bare_field: bool,
}

#[derive(Deserialize)]
struct Stream {
    stream: String,
}

#[derive(Deserialize)]
struct Chunk {
    data: String,
    eof: bool,
}

impl Page {
    pub(super) async fn print(&self, options: &ScreenshotOptions) -> Result<Picture, Stop> {
        self.check()?;
        if !options.r#ref.is_empty() || options.jpeg || options.refs {
            let why = "A PDF is of the whole page, and takes no `ref`, `jpeg` or `refs`.";
            return Err(Failure::invalid(why).into());
        }
        if self.driver.read(|state| state.settings.attached) {
            let why = "A person's own browser makes no PDF. Take a screenshot instead.";
            return Err(Failure::new(Reason::DriverIncompatible, why).into());
        }

        // This also finds closed shadow roots, and the frames that do not answer.
        let mut exposure = self.exposure().await?;
        let sighting = self.read(Sighting::of)?;
        let mut documents = self.read(|tab| tab.frames.documents())?;
        documents.retain(|document| exposure.contains_key(&document.frame_id));
        self.watch_printing(&documents, &mut exposure).await?;

        let masked = self.blot_secrets(&exposure).await?;
        let bytes = self.print_to_bytes().await?;
        let mask = self.driver.mask();
        for document in &documents {
            let printed: Printed = self.call(document, "endPrint", &[]).await?;
            if printed.bare_field || !mask.within(&printed.text).is_empty() {
                let why = "No PDF was kept, since it may hold a secret that cannot be blotted out.";
                return Err(Failure::new(Reason::Denied, why).into());
            }
        }
        drop(masked);

        if self.read(Sighting::of)? != sighting {
            return Err(stale("The page or a frame navigated while it was printed.").into());
        }
        Ok(Picture {
            bytes,
            media_type: "application/pdf",
            snapshot_id: self.driver.update(|state| state.snapshots.record(sighting)),
        })
    }

    /// Adds to `exposure` the text that only the print styles might show.
    async fn watch_printing(
        &self,
        documents: &[Document],
        exposure: &mut HashMap<String, String>,
    ) -> Result<(), Stop> {
        for document in documents {
            let all: String = self.call(document, "beginPrint", &[]).await?;
            let shown = exposure.entry(document.frame_id.clone()).or_default();
            shown.extend(["\n", &all]);
        }
        Ok(())
    }

    async fn print_to_bytes(&self) -> Result<Bytes, Stop> {
        let print = command::PrintToPdf {
            print_background: true,
            prefer_css_page_size: true,
            generate_tagged_pdf: false,
            transfer_mode: "ReturnAsStream",
        };
        let Stream { stream } = self
            .watch(self.session.call(print))
            .await?
            .map_err(|error| rejected(format!("The page could not be printed: {error}.")))?;

        let bytes = self.read_stream(&stream).await;
        self.session.send(command::CloseStream { handle: stream });
        bytes
    }

    async fn read_stream(&self, handle: &str) -> Result<Bytes, Stop> {
        let limit = self
            .driver
            .read(|state| state.settings.limits.screenshot_bytes);
        let mut bytes = Vec::new();
        loop {
            let read = command::ReadStream {
                handle: handle.to_owned(),
                size: CHUNK_BYTES,
            };
            let Chunk { data, eof } = self.ask(self.session.call(read)).await?;
            bytes.extend(from_base64(&data)?);
            if bytes.len() > limit {
                let why = format!("The PDF is larger than the limit of {limit} bytes.");
                return Err(rejected(why).into());
            }
            if eof {
                return Ok(bytes.into());
            }
        }
    }
}
