//! Draws the refs of a page's controls on its screenshot. See `marks.js`.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::lines::Line;
use super::picture::from_base64;
use super::snapshots::Shot;
use crate::driver::page::{Page, Stop};

/// More could not be read. One in a child frame costs several round trips.
const MOST_MARKS: usize = 1000;

/// An element's box, by its middle.
#[derive(Deserialize, Serialize)]
struct Mark {
    #[serde(rename = "ref")]
    reference: String,
    x: f64,
    y: f64,
    width: f64,
    height: f64,
}

/// The marks of one frame, and the size of its viewport.
#[derive(Deserialize)]
struct Marks {
    marks: Vec<Mark>,
    width: f64,
    height: f64,
}

impl Page {
    pub(super) async fn draw_refs(
        &self,
        picture: Bytes,
        media_type: &str,
        lines: &[Line],
        shot: &Shot,
        beyond_viewport: bool,
    ) -> Result<Bytes, Stop> {
        let mut frames: BTreeMap<_, Vec<_>> = BTreeMap::new();
        let controls = lines.iter().filter(|line| line.interactive);
        for reference in controls.filter_map(Line::reference) {
            let frame = reference.split('e').next();
            frames.entry(frame).or_default().push(reference);
        }

        let mut drawn = Vec::new();
        for references in frames.values() {
            let document = self.document_of(references[0]).await?;
            let beyond = beyond_viewport && document.parent_id.is_none();
            let found: Marks = self
                .call(&document, "marksFor", &[json!(references), json!(beyond)])
                .await?;
            for mark in found.marks.into_iter().take(MOST_MARKS - drawn.len()) {
                let viewport = (found.width, found.height);
                let place = self.visible_at(&document, (mark.x, mark.y), viewport);
                drawn.extend(place.await?.map(|(x, y)| Mark {
                    x: (x - shot.left) * shot.scale,
                    y: (y - shot.top) * shot.scale,
                    width: mark.width * shot.scale,
                    height: mark.height * shot.scale,
                    ..mark
                }));
            }
        }

        let arguments = [
            json!(STANDARD.encode(picture)),
            json!(media_type),
            json!(drawn),
        ];
        let main = self.main_document().await?;
        from_base64(&self.call::<String>(&main, "drawMarks", &arguments).await?)
    }
}
