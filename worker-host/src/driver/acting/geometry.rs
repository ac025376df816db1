//! Maps points from a frame to the tab's viewport, through every frame above it and their
//! transforms.

use std::time::Duration;

use countersign_proto::v1::Region;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::Target;
use super::execute::Run;
use crate::cdp::command;
use crate::driver::page::{Document, Page, Stop, rejected};
use crate::timing;

#[derive(Clone, Copy, Deserialize)]
pub(super) struct Point {
    pub x: f64,
    pub y: f64,
}

/// A point, and the size of the viewport that it is in.
#[derive(Clone, Copy, Deserialize)]
pub(super) struct Spot {
    pub x: f64,
    pub y: f64,
    width: f64,
    height: f64,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Aim {
    Spot(Spot),
    Obstacle(String),
}

/// The corners of a box, clockwise from its own top left, in the viewport of the topmost frame of
/// its process.
#[derive(Clone, Copy, Deserialize)]
struct Quad([f64; 8]);

#[derive(Deserialize)]
struct Boxes {
    content: Quad,
    border: Quad,
}

/// The attempts to reach one element.
pub(super) struct Approach {
    /// The `purpose` of `aim.js`.
    purpose: &'static str,
    retries: u32,
    hurry_at: Instant,
    give_up_at: Instant,
}

impl Approach {
    pub fn is_over(&self) -> bool {
        Instant::now() >= self.give_up_at
    }
}

impl Run<'_> {
    /// Waits until the element can be reached, and gives the point in the tab's viewport.
    pub(super) async fn aim(
        &self,
        target: &Target,
        approach: &mut Approach,
    ) -> Result<Point, Stop> {
        loop {
            match self.page.aim_once(target, approach).await? {
                Aim::Spot(Spot { x, y, .. }) => return Ok(Point { x, y }),
                Aim::Obstacle(obstacle) => self.hindered(target, approach, &obstacle).await?,
            }
        }
    }

    pub(super) async fn hindered(
        &self,
        target: &Target,
        approach: &Approach,
        obstacle: &str,
    ) -> Result<(), Stop> {
        self.check_identity(target)?;
        self.page.hindered(target, approach, obstacle).await
    }
}

impl Page {
    /// Waits until a press would reach the element, so that nobody is asked about one that cannot
    /// be made.
    pub(super) async fn await_reach(&self, target: &Target) -> Result<(), Stop> {
        // It may still move: where it is matters only when it is pressed.
        let mut approach = Approach {
            hurry_at: Instant::now(),
            ..self.approach("press")
        };
        while let Aim::Obstacle(obstacle) = self.aim_once(target, &mut approach).await? {
            self.hindered(target, &approach, &obstacle).await?;
        }
        Ok(())
    }

    pub(super) fn approach(&self, purpose: &'static str) -> Approach {
        let within = |wait: Duration| self.budget.within(wait);
        let wait = self.driver.read(|state| state.settings.limits.element_wait);
        Approach {
            purpose,
            retries: 0,
            hurry_at: within(wait * 3 / 4),
            give_up_at: within(wait),
        }
    }

    async fn aim_once(&self, target: &Target, approach: &mut Approach) -> Result<Aim, Stop> {
        // What never stops moving is aimed at all the same: the guard stops a press that misses.
        let await_still = Instant::now() < approach.hurry_at;
        let how = json!({"purpose": approach.purpose, "retries": approach.retries, "awaitStill": await_still, "anchor": target.anchor});
        match self
            .call(&target.document, "aim", &[json!(target.reference), how])
            .await?
        {
            Aim::Spot(spot) => {
                let lifted = self.lift(&target.document, spot).await?;
                approach.retries += u32::from(matches!(lifted, Aim::Obstacle(_)));
                Ok(lifted)
            }
            obstacle => Ok(obstacle),
        }
    }

    /// Pauses before the next attempt, or fails if the time for attempts is up.
    async fn hindered(
        &self,
        target: &Target,
        approach: &Approach,
        obstacle: &str,
    ) -> Result<(), Stop> {
        if approach.is_over() {
            tracing::debug!(tab = %self.tab, approach.purpose, "gave up on reaching an element");
            return Err(rejected(format!(
                "The {} {obstacle}.",
                target.facts.describe(&self.driver.mask())
            ))
            .into());
        }
        self.pause().await
    }

    /// Gives the page a moment before it is asked again.
    pub(super) async fn pause(&self) -> Result<(), Stop> {
        self.watch(tokio::time::sleep(timing::ELEMENT_RETRY_INTERVAL))
            .await
    }

    /// The left, top, right and bottom of an element in the tab's viewport, once it has been
    /// scrolled into view.
    pub(in crate::driver) async fn bounds(
        &self,
        document: &Document,
        reference: &str,
    ) -> Result<[f64; 4], Stop> {
        if !self
            .call::<bool>(document, "reveal", &[json!(reference)])
            .await?
        {
            return Err(rejected(format!("The element {reference} is not visible.")).into());
        }
        if document.parent_id.is_some() {
            // Frames in other processes scroll a moment later.
            self.call::<Value>(&self.main_document().await?, "awaitScroll", &[])
                .await?;
        }
        self.present_bounds(document, reference).await
    }

    /// Where an element is now, in shares of the tab's viewport. Nothing is scrolled.
    pub(in crate::driver) async fn region(
        &self,
        document: &Document,
        reference: &str,
    ) -> Result<Region, Stop> {
        let [left, top, right, bottom] = self.present_bounds(document, reference).await?;
        match self
            .call(&self.main_document().await?, "pageSpot", &[])
            .await?
        {
            Aim::Spot(Spot { width, height, .. }) => Ok(Region {
                left: left / width,
                top: top / height,
                right: right / width,
                bottom: bottom / height,
            }),
            Aim::Obstacle(obstacle) => Err(rejected(format!("The page {obstacle}.")).into()),
        }
    }

    async fn present_bounds(&self, document: &Document, reference: &str) -> Result<[f64; 4], Stop> {
        let object = self.element(document, reference).await?;
        let mut corners = self
            .boxes(
                document,
                command::GetBoxModel {
                    object_id: Some(object),
                    backend_node_id: None,
                },
            )
            .await?
            .border
            .corners();
        let mut child = document.clone();
        while let Some(parent_id) = &child.parent_id {
            let parent = self.document(parent_id).await?;
            if parent.world.session.id() != child.world.session.id() {
                let Aim::Spot(Spot { width, height, .. }) =
                    self.call(&child, "pageSpot", &[]).await?
                else {
                    break;
                };
                let window = self.window_of(&child, &parent).await?;
                corners = corners.map(|corner| window.at(corner.x / width, corner.y / height));
            }
            child = parent;
        }
        let extremes = |[left, top, right, bottom]: [f64; 4], Point { x, y }| {
            [left.min(x), top.min(y), right.max(x), bottom.max(y)]
        };
        Ok(corners
            .into_iter()
            .fold([f64::MAX, f64::MAX, f64::MIN, f64::MIN], extremes))
    }

    /// Carries a spot up to the main frame, asking each frame on the way whether something covers
    /// it.
    async fn lift(&self, document: &Document, mut spot: Spot) -> Result<Aim, Stop> {
        let mut child = document.clone();
        while let Some(parent_id) = &child.parent_id {
            let parent = self.document(parent_id).await?;
            let mut point = self
                .window_of(&child, &parent)
                .await?
                .at(spot.x / spot.width, spot.y / spot.height);
            let above = match &parent.parent_id {
                Some(id) => Some(self.document(id).await?),
                None => None,
            };
            let above = above.filter(|above| above.world.session.id() == parent.world.session.id());
            if let Some(above) = &above {
                point = self.window_of(&parent, above).await?.fractions(point);
            }
            if !(point.x.is_finite() && point.y.is_finite()) {
                return Ok(Aim::Obstacle("is in a frame that is not visible".into()));
            }
            let arguments = [
                json!(child.frame_id),
                json!(point.x),
                json!(point.y),
                json!(above.is_some()),
            ];
            match self.call(&parent, "through", &arguments).await? {
                Aim::Spot(lifted) => spot = lifted,
                obstacle => return Ok(obstacle),
            }
            child = parent;
        }
        Ok(Aim::Spot(spot))
    }

    /// Where a point of a frame's viewport of this size is in the tab's, unless it is hidden there.
    pub(in crate::driver) async fn visible_at(
        &self,
        document: &Document,
        (x, y): (f64, f64),
        (width, height): (f64, f64),
    ) -> Result<Option<(f64, f64)>, Stop> {
        let spot = Spot {
            x,
            y,
            width,
            height,
        };
        Ok(match self.lift(document, spot).await? {
            Aim::Spot(Spot { x, y, .. }) => Some((x, y)),
            Aim::Obstacle(_) => None,
        })
    }

    /// A point of the parent's process, in shares of the child's viewport.
    pub(super) async fn fractions_in(
        &self,
        child: &Document,
        parent: &Document,
        point: Point,
    ) -> Result<Point, Stop> {
        Ok(self.window_of(child, parent).await?.fractions(point))
    }

    /// Where a frame's viewport lies. That of a frame which is not rendered lies nowhere.
    async fn window_of(&self, child: &Document, parent: &Document) -> Result<Quad, Stop> {
        let owner = self.frame_owner(parent, &child.frame_id).await?;
        let node = command::GetBoxModel {
            object_id: None,
            backend_node_id: Some(owner),
        };
        match self.boxes(parent, node).await {
            Err(Stop::Replaced) => Ok(Quad([f64::NAN; 8])),
            boxes => Ok(boxes?.content),
        }
    }

    async fn boxes(&self, document: &Document, node: command::GetBoxModel) -> Result<Boxes, Stop> {
        #[derive(Deserialize)]
        struct Model {
            model: Boxes,
        }
        Ok(self
            .ask::<Model>(document.world.session.call(node))
            .await?
            .model)
    }
}

impl Quad {
    fn corners(self) -> [Point; 4] {
        [0, 2, 4, 6].map(|index| Point {
            x: self.0[index],
            y: self.0[index + 1],
        })
    }

    /// The point at these fractions of its width and height, under any perspective.
    fn at(self, across: f64, down: f64) -> Point {
        let [a, b, c, d] = self.corners();
        let (skew_x, skew_y) = (a.x - b.x + c.x - d.x, a.y - b.y + c.y - d.y);
        let determinant = (b.x - c.x) * (d.y - c.y) - (d.x - c.x) * (b.y - c.y);
        let g = (skew_x * (d.y - c.y) - (d.x - c.x) * skew_y) / determinant;
        let h = ((b.x - c.x) * skew_y - skew_x * (b.y - c.y)) / determinant;
        let along = |a: f64, b: f64, d: f64| {
            (a + (b - a + g * b) * across + (d - a + h * d) * down) / (1.0 + g * across + h * down)
        };
        Point {
            x: along(a.x, b.x, d.x),
            y: along(a.y, b.y, d.y),
        }
    }

    /// The inverse of [`Quad::at`], exact without perspective. It serves only to look for what is
    /// at a point.
    fn fractions(self, point: Point) -> Point {
        let [a, b, _, d] = self.corners();
        let (x, y) = (point.x - a.x, point.y - a.y);
        let determinant = (b.x - a.x) * (d.y - a.y) - (d.x - a.x) * (b.y - a.y);
        Point {
            x: (x * (d.y - a.y) - (d.x - a.x) * y) / determinant,
            y: ((b.x - a.x) * y - x * (b.y - a.y)) / determinant,
        }
    }
}
