//! The live view.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use countersign_proto::origin::without_query;
use countersign_proto::v1;
use serde::Deserialize;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::Driver;
use super::browser::tab::{Tab, TabId};
use super::page::Budget;
use super::trouble::{Probe, Trouble};
use crate::cdp::{Session, command};
use crate::egress::Egress;
use crate::timing;

/// Pictures of the selected tab. Chromium makes the next only when one has been taken, and none
/// after this is dropped.
pub struct Screencast {
    driver: Driver,
    casting: Option<(Subject, Session)>,
    jpeg: Bytes,
    viewport: Option<(u32, u32)>,
    caption: Caption,
    /// The last picture could not be taken, so another is tried even if the page does not paint.
    owed: bool,
    due: Instant,
    probe: Probe,
    /// Knows why a page could not be loaded.
    egress: Option<Arc<Egress>>,
}

/// A change of either needs a new picture, which a page at rest gives only when a cast starts.
#[derive(Clone, Copy, PartialEq)]
struct Subject {
    tab: TabId,
    human: bool,
}

/// What a viewer must hear of although nothing is painted.
#[derive(Default, PartialEq)]
struct Caption {
    url: String,
    dialog_id: Option<String>,
    trouble: Option<Trouble>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct LiveFrame {
    data: String,
    session_id: i64,
    metadata: Viewport,
}

/// The newest picture of a tab, until it is taken.
#[derive(Default)]
pub(super) struct Pictures(Option<LiveFrame>);

/// An attached browser has the size of its window, whatever the profile says.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Viewport {
    device_width: f64,
    device_height: f64,
}

impl Driver {
    pub fn screencast(&self) -> Screencast {
        let (jpeg, viewport, caption) = Default::default();
        Screencast {
            driver: self.clone(),
            casting: None,
            jpeg,
            viewport,
            caption,
            owed: false,
            due: Instant::now(),
            probe: Probe::default(),
            egress: None,
        }
    }
}

impl Screencast {
    pub(crate) fn explained_by(mut self, egress: Arc<Egress>) -> Self {
        self.egress = Some(egress);
        self
    }

    /// The next picture, or `None` once the browser is gone.
    pub async fn next(&mut self) -> Option<v1::Frame> {
        let connection = self.driver.0.connection.clone();
        loop {
            tokio::select! {
                frame = self.advance() => if frame.is_some() { return frame },
                () = connection.closed() => return None,
            }
        }
    }

    async fn advance(&mut self) -> Option<v1::Frame> {
        sleep_until(self.due).await;
        let casting = self.casting.as_ref().map(|(subject, _)| *subject);
        self.driver.read(|state| {
            let selected = state.tabs.selected().and_then(|id| state.tabs.get(id));
            selected.inspect(|tab| self.probe.ask(tab));
        });

        let news = self.driver.until(|state| {
            let tab = state.tabs.get(state.tabs.selected()?)?;
            let subject = Subject {
                tab: tab.id,
                human: state.control.is_human(),
            };
            let caption = Caption::of(tab, &self.probe);
            let blocked = caption.dialog_id.is_some()
                || matches!(caption.trouble, Some(Trouble::Hung | Trouble::Crashed));
            let news =
                casting != Some(subject) || tab.pictures.0.is_some() || caption != self.caption;
            (news || (self.owed && !blocked)).then(|| (subject, tab.session.clone(), blocked))
        });
        let (subject, session, blocked) = timeout(timing::LIVE_PROBE_INTERVAL, news).await.ok()?;
        if casting != Some(subject) {
            self.start(subject, session);
            return None;
        }
        self.due = Instant::now() + timing::LIVE_INTERVAL;
        let painted = self
            .driver
            .update(|state| state.tabs.get_mut(subject.tab)?.pictures.0.take());
        if let Some(frame) = &painted {
            frame.acknowledge(&session);
            self.viewport = Some((
                frame.metadata.device_width as u32,
                frame.metadata.device_height as u32,
            ));
        }
        // A person who drives sees what they type. One who only watches sees no secret.
        if self
            .driver
            .read(|state| state.control.is_human() || !state.redactor.is_in_use())
        {
            self.owed = false;
            if let Some(frame) = &painted {
                self.jpeg = STANDARD.decode(&frame.data).ok()?.into();
            }
        } else {
            self.owed |= painted.is_some();
            if self.owed && !blocked {
                self.jpeg = self.masked_picture(subject.tab).await.unwrap_or_default();
                self.owed = self.jpeg.is_empty();
            }
        }
        let mask = self.driver.mask();
        self.driver.read(|state| {
            let tab = state.tabs.get(subject.tab)?;
            let (shown, dialog) = (
                tab.describe(true, &mask),
                tab.dialog().map(|dialog| dialog.describe(&mask)),
            );
            let before = std::mem::replace(&mut self.caption, Caption::of(tab, &self.probe));
            let (trouble, egress) = (self.caption.trouble, self.egress.as_deref());
            let trouble = trouble.map(|it| it.describe(tab.frames.url(), egress));
            let (width, height) = self.viewport.unwrap_or(state.settings.viewport);
            // Without a picture a frame says that a dialog or some trouble has come or gone, or that
            // none may be taken.
            let has_notice = before.has_notice() || self.caption.has_notice();
            (!self.jpeg.is_empty() || self.owed || has_notice).then(|| v1::Frame {
                jpeg: self.jpeg.clone(),
                width,
                height,
                url: without_query(&shown.url),
                title: shown.title,
                dialog: dialog.map(|dialog| dialog.message),
                trouble: mask.clip(&trouble.unwrap_or_default(), 1000),
            })
        })
    }

    fn start(&mut self, subject: Subject, session: Session) {
        self.stop();
        self.driver.update(|state| {
            state
                .tabs
                .get_mut(subject.tab)
                .map(|tab| tab.pictures.0 = None)
        });
        // Chromium drops what is painted while it waits for an acknowledgement. `sendLastFrame`
        // makes up for that.
        session
            .send(command::StartScreencast {
                format: "jpeg",
                quality: 60,
                max_frames_in_flight: 1,
                send_last_frame: true,
            })
            .log_refusal();
        (self.casting, self.jpeg, self.owed) = (Some((subject, session)), Bytes::new(), false);
        self.caption = Caption::default();
    }

    async fn masked_picture(&self, tab: TabId) -> Option<Bytes> {
        sleep(timing::MASKED_LIVE_INTERVAL).await;
        let page = self
            .driver
            .page(
                tab,
                &Budget::new(timing::MASKED_PICTURE_TIMEOUT, Default::default()),
            )
            .ok()?;
        let _camera = self.driver.0.camera.lock().await;
        page.photograph(command::CaptureScreenshot::jpeg(60))
            .await
            .ok()
    }

    fn stop(&mut self) {
        if let Some((_, session)) = self.casting.take() {
            session.send(command::StopScreencast {});
        }
    }
}

impl Drop for Screencast {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Caption {
    fn of(tab: &Tab, probe: &Probe) -> Self {
        Self {
            url: tab.frames.url().to_owned(),
            dialog_id: tab.dialog_id(),
            trouble: Trouble::of(tab, probe),
        }
    }

    fn has_notice(&self) -> bool {
        self.dialog_id.is_some() || self.trouble.is_some()
    }
}

impl LiveFrame {
    fn acknowledge(&self, session: &Session) {
        let session_id = self.session_id;
        session.send(command::AcknowledgeFrame { session_id });
    }
}

impl Pictures {
    /// Keeps the newest picture. A browser without `maxFramesInFlight` sends several, and stops for
    /// good unless each is acknowledged.
    pub(super) fn offer(&mut self, frame: Option<LiveFrame>, session: &Session) {
        if let Some(skipped) = std::mem::replace(&mut self.0, frame) {
            skipped.acknowledge(session);
        }
    }
}
