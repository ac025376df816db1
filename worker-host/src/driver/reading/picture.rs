//! Screenshots and previews, with secrets blotted out.

use std::collections::HashMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use countersign_proto::Failure;
use countersign_proto::ids::random_token;
use countersign_proto::v1::{Preview, Reason, Region, ScreenshotOptions};
use serde::Deserialize;
use serde_json::json;

use super::snapshots::{Shot, Sighting};
use crate::cdp::command;
use crate::driver::page::{Budget, Page, Stop, rejected, stale};
use crate::driver::script::World;
use crate::driver::selectors::Choice;
use crate::driver::{Driver, Prepared};

const PREVIEW_BYTES: usize = 512 << 10;
/// The longest side that Chromium draws in one piece.
const MAX_SIDE: f64 = 16_384.0;

pub struct Picture {
    pub bytes: Bytes,
    pub media_type: &'static str,
    /// The snapshot that it shows.
    pub snapshot_id: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metrics {
    css_layout_viewport: Viewport,
    css_content_size: Size,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Viewport {
    page_x: f64,
    page_y: f64,
    client_width: f64,
    client_height: f64,
}

#[derive(Deserialize)]
struct Size {
    width: f64,
    height: f64,
}

#[derive(Deserialize)]
struct Captured {
    data: String,
}

/// The documents whose secrets are masked. It unmasks them however the picture ends.
pub(super) struct Masked(Vec<World>);

impl Driver {
    #[tracing::instrument(name = "page.screenshot", skip_all)]
    pub async fn screenshot(
        &self,
        options: &ScreenshotOptions,
        budget: &Budget,
    ) -> Result<Picture, Failure> {
        let page = self.selected_page(budget).await?;
        let _camera = budget.limit(self.0.camera.lock()).await?;
        let picture = match options.pdf {
            true => page.print(options).await,
            false => page.screenshot(options).await,
        };
        picture.map_err(|stop| self.masked(stop.into()))
    }

    /// A JPEG of the viewport and where the action's element is in it. The viewer draws the mark,
    /// since the headless shell has no overlay and the page must not be touched.
    pub async fn preview(&self, prepared: &Prepared, budget: &Budget) -> Result<Preview, Failure> {
        let page = self.page(prepared.tab(), budget)?;
        let _camera = budget.limit(self.0.camera.lock()).await?;
        page.check()?;
        let element = match prepared.element() {
            Some((document, reference)) => page.region(document, reference).await.ok(),
            None => None,
        };
        page.preview(element).await
    }
}

impl Page {
    pub(in crate::driver) async fn preview(
        &self,
        element: Option<Region>,
    ) -> Result<Preview, Failure> {
        for quality in [70, 30, 5] {
            let request = command::CaptureScreenshot::jpeg(quality);
            let jpeg = match self.check() {
                Err(Stop::Navigating) => self.photograph_unasked(request).await?,
                Err(stop) => return Err(stop.into()),
                Ok(()) => self.photograph(request).await?,
            };
            if jpeg.len() <= PREVIEW_BYTES {
                return Ok(Preview { jpeg, element });
            }
        }
        Err(rejected("The viewport is too large for a preview."))
    }

    /// While its navigation is held, a page can blot nothing out. So there is a picture only if it
    /// has said beforehand that it shows no secret.
    async fn photograph_unasked(&self, request: command::CaptureScreenshot) -> Result<Bytes, Stop> {
        let mask = self.driver.mask();
        let is_clean = self.read(|tab| {
            let exposure = tab.told_scene.as_ref().and_then(|it| it.exposure.as_ref());
            let told_all = tab.frames.iter().count() == 1 || mask.is_empty();
            exposure.is_some_and(|shown| told_all && mask.within(shown).is_empty())
        })?;
        if !is_clean {
            return Err(Stop::Navigating);
        }
        decode(self.budget.limit(self.session.call(request)).await??)
    }

    async fn screenshot(&self, options: &ScreenshotOptions) -> Result<Picture, Stop> {
        self.check()?;
        let mut request = if options.jpeg {
            command::CaptureScreenshot::jpeg(80)
        } else {
            command::CaptureScreenshot {
                format: "png",
                ..Default::default()
            }
        };
        let (mut corner, mut beyond) = ((0.0, 0.0), false);
        if let Some((clip, at, beyond_viewport)) = self.frame_picture(options).await? {
            (corner, beyond) = (at, beyond_viewport);
            request.clip = Some(clip);
            request.capture_beyond_viewport = Some(beyond_viewport);
        }
        let sighting = self.read(Sighting::of)?;
        let lines = self.outline().await?;
        let id = random_token();
        let scale = self.note_view(&id).await?;
        let mut bytes = self.photograph(request).await?;

        let media_type = if options.jpeg {
            "image/jpeg"
        } else {
            "image/png"
        };
        let shot = Shot {
            id,
            sighting: sighting.clone(),
            left: corner.0,
            top: corner.1,
            scale,
        };
        if options.refs {
            bytes = self
                .draw_refs(bytes, media_type, &lines, &shot, beyond)
                .await?;
        }
        if !self.read(|tab| sighting.shows(tab, tab.frames.main_id()))? {
            return Err(stale("The page navigated while its picture was taken.").into());
        }
        let limit = self
            .driver
            .read(|state| state.settings.limits.screenshot_bytes);
        if bytes.len() > limit {
            let size = bytes.len();
            return Err(rejected(format!(
                "The picture has {size} bytes, and the limit is {limit}. Ask for a JPEG, the viewport or one element."
            ))
            .into());
        }
        let snapshot_id = self.driver.update(|state| {
            state.snapshots.record_shot(shot);
            let unchanged = state
                .snapshots
                .baseline(&sighting)
                .is_some_and(|earlier| *earlier == *lines);
            match state.snapshots.find("") {
                Ok((id, newest)) if unchanged && *newest == sighting => id,
                _ => state.snapshots.record(sighting),
            }
        });
        Ok(Picture {
            bytes,
            media_type,
            snapshot_id,
        })
    }

    /// Has each document note what it shows, for the points that will be read from the picture.
    /// Gives the picture's scale.
    async fn note_view(&self, id: &str) -> Result<f64, Stop> {
        let documents = self.read(|tab| tab.frames.documents())?;
        for child in documents.iter().filter(|it| it.parent_id.is_some()) {
            child.world.tell("noteView", &[id.into()]);
        }
        self.call(&self.main_document().await?, "noteView", &[id.into()])
            .await
    }

    /// The part of the page to take, unless that is the viewport; where its corner is in the
    /// viewport; and whether it reaches beyond.
    async fn frame_picture(
        &self,
        options: &ScreenshotOptions,
    ) -> Result<Option<(command::Clip, (f64, f64), bool)>, Stop> {
        let reference = self.resolve(&options.r#ref, Choice::Matching).await?;
        let bounds = match reference.as_str() {
            "" if !options.full_page => return Ok(None),
            "" => None,
            reference => Some(
                self.bounds(&self.document_of(reference).await?, reference)
                    .await?,
            ),
        };
        let metrics: Metrics = self
            .ask(self.session.call(command::GetLayoutMetrics {}))
            .await?;
        let (view, page) = (metrics.css_layout_viewport, metrics.css_content_size);
        let [left, top, right, bottom] = bounds.unwrap_or([
            -view.page_x,
            -view.page_y,
            page.width - view.page_x,
            page.height - view.page_y,
        ]);
        let beyond =
            left < 0.0 || top < 0.0 || right > view.client_width || bottom > view.client_height;
        if right - left > MAX_SIDE || bottom - top > MAX_SIDE {
            self.note(format!(
                "The screenshot was cut off after {MAX_SIDE} pixels."
            ));
        }
        let (width, height) = (
            (right - left).clamp(1.0, MAX_SIDE),
            (bottom - top).clamp(1.0, MAX_SIDE),
        );
        let clip = command::Clip {
            x: left + view.page_x,
            y: top + view.page_y,
            width,
            height,
            scale: 1,
        };
        Ok(Some((clip, (left, top), beyond)))
    }

    /// Takes a picture unless a secret might show in it.
    pub(in crate::driver) async fn photograph(
        &self,
        request: command::CaptureScreenshot,
    ) -> Result<Bytes, Stop> {
        let _masked = self.blot_secrets(&self.exposure().await?).await?;
        decode(self.ask(self.session.call(request)).await?)
    }

    /// `exposure` is, by frame, the text in which to look for them.
    pub(super) async fn blot_secrets(
        &self,
        exposure: &HashMap<String, String>,
    ) -> Result<Masked, Stop> {
        let mask = self.driver.mask();
        let mut masked = Masked(Vec::new());
        for document in self.read(|tab| tab.frames.documents())? {
            let hidden = match exposure.get(&document.frame_id) {
                Some(shown) => {
                    masked.0.push(document.world.clone());
                    self.call(
                        &document,
                        "maskSecrets",
                        &[json!(mask.within(shown).spellings())],
                    )
                    .await?
                }
                None => mask.is_empty(),
            };
            if !hidden {
                let message = "No picture was taken, since the page may show a secret that cannot be blotted out.";
                return Err(Failure::new(Reason::Denied, message).into());
            }
        }
        Ok(masked)
    }
}

fn decode(captured: Captured) -> Result<Bytes, Stop> {
    from_base64(&captured.data)
}

pub(super) fn from_base64(data: &str) -> Result<Bytes, Stop> {
    let damaged = |_| Failure::internal("The browser's picture is damaged.");
    Ok(STANDARD.decode(data).map_err(damaged)?.into())
}

impl Drop for Masked {
    fn drop(&mut self) {
        self.0
            .iter()
            .for_each(|world| world.tell("unmaskSecrets", &[]));
    }
}
