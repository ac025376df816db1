//! Reads all frames of a tab at once, so that one which does not answer holds up no other.

use std::collections::HashMap;

use futures_util::future::join_all;
use serde_json::Value;
use tokio::time::timeout;

use super::lines::{Line, compose, defuse};
use crate::cdp::SessionId;
use crate::driver::page::{Document, Page, Stop};
use crate::timing;

/// Below this, walking a page again costs less than finding out whether that is needed.
const FEW_NODES: i64 = 1500;

/// What to read from each document.
#[derive(Clone, Copy)]
enum Reading<'a> {
    Outline,
    /// The text of this frame from this ref down, and all the text of the other frames.
    Text(&'a str, &'a str),
    Exposure,
}

impl Page {
    pub(super) async fn outline(&self) -> Result<Vec<Line>, Stop> {
        let mut outlines = self.read_frames(Reading::Outline).await?;
        let mut lines = Vec::new();
        compose(
            &self.read(|tab| tab.frames.main_id().to_owned())?,
            0,
            &mut outlines,
            &self.driver.mask(),
            &mut lines,
        );
        Ok(lines)
    }

    /// The readable text of the page, or of the element that `reference` names.
    pub(in crate::driver) async fn readable(&self, reference: &str) -> Result<String, Stop> {
        fn splice(frame_id: &str, texts: &mut HashMap<String, String>, whole: &mut String) {
            for line in texts.remove(frame_id).unwrap_or_default().lines() {
                match line.strip_prefix('\t') {
                    Some(child) => splice(child, texts, whole),
                    None => whole.extend([line, "\n"]),
                }
            }
        }
        let top = if reference.is_empty() {
            self.main_document().await?
        } else {
            self.document_of(reference).await?
        };
        let mut texts = self
            .read_frames(Reading::Text(&top.frame_id, reference))
            .await?;
        let mut whole = String::new();
        splice(&top.frame_id, &mut texts, &mut whole);
        Ok(defuse(&self.driver.mask().apply(&whole)).into_owned())
    }

    /// By frame, all the text and values that it shows, unmasked.
    pub(super) async fn exposure(&self) -> Result<HashMap<String, String>, Stop> {
        self.read_frames(Reading::Exposure).await
    }

    async fn read_frames(&self, reading: Reading<'_>) -> Result<HashMap<String, String>, Stop> {
        let mut processes: HashMap<SessionId, Vec<String>> = HashMap::new();
        self.read(|tab| {
            for id in tab.frames.ids() {
                let Some(frame) = tab.frames.get(&id) else {
                    continue;
                };
                processes
                    .entry(frame.session().id().clone())
                    .or_default()
                    .push(id);
            }
        })?;
        let read_process = async |(session, frame_ids): (&SessionId, &Vec<String>)| {
            let texts = self.read_process(frame_ids, reading);
            if session == self.session.id() {
                return texts.await;
            }
            let root = self.read(|tab| tab.frames.document(frame_ids.first()?))?;
            let slow = root
                .as_ref()
                .is_some_and(|root| root.world.notes.lock().unresponsive);
            let texts = timeout(
                if slow {
                    timing::UNRESPONSIVE_FRAME_TIMEOUT
                } else {
                    timing::FRAME_TIMEOUT
                },
                texts,
            )
            .await;
            if texts.is_err() {
                tracing::debug!(tab = %self.tab, "a frame that does not answer is left unread");
            }
            root.inspect(|root| root.world.notes.lock().unresponsive = texts.is_err());
            Ok(texts.ok().and_then(Result::ok).unwrap_or_default())
        };
        let mut readers = Vec::new();
        for process in &processes {
            readers.push(read_process(process));
        }
        let texts: Result<Vec<_>, _> = join_all(readers).await.into_iter().collect();
        Ok(texts?.into_iter().flatten().collect())
    }

    /// Reads the frames of one process, given from the top down.
    async fn read_process(
        &self,
        frame_ids: &[String],
        reading: Reading<'_>,
    ) -> Result<Vec<(String, String)>, Stop> {
        let mut documents = Vec::new();
        for id in frame_ids {
            match self.document(id).await {
                Ok(document) => documents.push(document),
                Err(Stop::Replaced) if !documents.is_empty() => {}
                Err(stop) => return Err(stop),
            }
        }
        let Some(top) = documents.first() else {
            return Ok(Vec::new());
        };
        let is_small = || {
            top.world
                .notes
                .lock()
                .nodes
                .is_some_and(|nodes| nodes < FEW_NODES)
        };
        if is_small() {
            // Discovery seldom finds news in a document that it has seen before, so reading need
            // not wait for it.
            let (news, texts) = tokio::join!(
                self.discover(&documents),
                self.read_documents(&documents, reading, None)
            );
            if !news? {
                return texts;
            }
        } else {
            self.discover(&documents).await?;
        }
        let renderings = if is_small() {
            None
        } else {
            self.count_renderings(top).await?
        };
        self.read_documents(&documents, reading, renderings).await
    }

    /// With `renderings`, an outline may be the last one again. See `reuse.js`.
    async fn read_documents(
        &self,
        documents: &[Document],
        reading: Reading<'_>,
        renderings: Option<String>,
    ) -> Result<Vec<(String, String)>, Stop> {
        let mut texts = Vec::new();
        for document in documents {
            let text = match reading {
                Reading::Outline => self.outline_of(document, renderings.as_deref()).await,
                Reading::Text(frame_id, reference) => {
                    let top = Value::from(if frame_id == document.frame_id {
                        reference
                    } else {
                        ""
                    });
                    self.call(document, "readable", &[top]).await
                }
                Reading::Exposure => self.call(document, "exposure", &[]).await,
            };
            match text {
                Ok(text) => texts.push((document.frame_id.clone(), text)),
                Err(Stop::Replaced) if !texts.is_empty() => {}
                Err(stop) => return Err(stop),
            }
        }
        Ok(texts)
    }
}
