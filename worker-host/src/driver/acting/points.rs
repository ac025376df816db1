//! Binds a point of a screenshot to the element that is there. From then on the action is one on
//! that element, with its rules, evidence and guard.

use countersign_proto::point::Point as Pixel;
use countersign_proto::v1::action::Kind as Action;
use countersign_proto::{Failure, Reason};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Target;
use super::geometry::Point;
use crate::driver::page::{Page, Stop};

/// A point in a frame's viewport, and where its element was. See `points.js`.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub(super) struct Anchor {
    x: f64,
    y: f64,
    left: f64,
    top: f64,
}

#[derive(Deserialize)]
struct Found {
    anchor: Anchor,
    #[serde(rename = "ref")]
    reference: String,
    frame: Option<String>,
}

impl Page {
    pub(super) async fn bind_point(&self, pixel: Pixel, action: &Action) -> Result<Target, Stop> {
        let (mut point, picture) = self.in_viewport(pixel)?;
        let picture = match action {
            Action::Click(_) | Action::Hover(_) | Action::Drag(_) => picture,
            // One turn of the wheel would void the point for the next.
            Action::Scroll(_) => None,
            _ => {
                let why = "Only a click, hover, drag or scroll takes a point. Give a ref.";
                return Err(Failure::invalid(why).into());
            }
        };

        let mut document = self.main_document().await?;
        let mut asked = json!({"x": point.x, "y": point.y, "fractions": false});
        let mut tops_process = true;
        loop {
            let found: Found = self
                .call_numbering(&document, "atPoint", &[asked, json!(picture)])
                .await?;
            let Some(frame_id) = found.frame else {
                let (mut target, _) = self.bind_labelled(&found.reference, "any", true).await?;
                target.anchor = Some(found.anchor);
                return Ok(target);
            };

            // Chromium places a frame in the viewport of the topmost frame of its parent's process.
            if tops_process {
                (point.x, point.y) = (found.anchor.x, found.anchor.y);
            }
            let child = self.document(&frame_id).await?;
            let within = self.fractions_in(&child, &document, point).await?;
            asked = json!({"x": within.x, "y": within.y, "fractions": true});
            tops_process = child.world.session.id() != document.world.session.id();
            document = child;
        }
    }

    /// Where a pixel of the newest screenshot is, and that screenshot's id. Before the first
    /// screenshot, it is a pixel of the viewport.
    fn in_viewport(&self, pixel: Pixel) -> Result<(Point, Option<String>), Stop> {
        let (x, y) = (f64::from(pixel.x), f64::from(pixel.y));
        let Some(shot) = self.driver.read(|state| state.snapshots.newest_shot()) else {
            return Ok((Point { x, y }, None));
        };
        if !self.read(|tab| shot.sighting.shows(tab, tab.frames.main_id()))? {
            let why = "The newest screenshot is of another page or tab. Take another, and read \
                       the point again.";
            return Err(Failure::new(Reason::Stale, why).into());
        }

        let (x, y) = (x / shot.scale + shot.left, y / shot.scale + shot.top);
        Ok((Point { x, y }, Some(shot.id.clone())))
    }
}
