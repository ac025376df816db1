//! What the gate needs from a page for a write's card and its receipt. See `js/scene.js`.

use std::collections::HashSet;

use countersign_proto::Failure;
use countersign_proto::v1::{Evidence, Preview};
use serde::Deserialize;
use serde_json::json;
use tokio::time::Instant;

use super::Driver;
use super::acting::{Amount, Card};
use super::browser::state::State;
use super::browser::tab::{Tab, TabId};
use super::page::{Budget, Document, Page, Stop};
use crate::cdp::{Session, SessionId};
use crate::timing;

/// It holds what was typed, unmasked, so there is no `Debug`.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Scene {
    context: String,
    amounts: Vec<Amount>,
    pub fields: Vec<PageField>,
    pub notices: Vec<String>,
    /// In one that the page told before it navigated: all that it shows, unless that has a secret.
    pub(super) exposure: Option<String>,
}

/// See `js/edits.js`.
#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PageField {
    pub label: String,
    pub name: String,
    pub old: String,
    pub value: String,
    pub sent: Option<String>,
    pub secret: bool,
    pub shown: bool,
    pub steady: bool,
    pub latest: bool,
    pub in_form: bool,
}

impl Driver {
    /// The scene of the frame that had the tab's latest input. Empty if the page does not tell.
    pub(crate) async fn scene(&self, tab_id: &str) -> Scene {
        let told = || self.read(|state| named(state, tab_id)?.told_scene.clone());
        let asked = async {
            let (page, document) = self.acted_on(tab_id)?;
            page.check()?;
            let ignore = self.read(|state| json!(state.settings.ignore_selectors));
            page.call::<Scene>(&document, "scene", &[ignore]).await
        };

        let asked = tokio::time::timeout(timing::SCENE_TIMEOUT, asked).await;
        let asked = asked.ok().and_then(Result::ok);
        asked.or_else(told).unwrap_or_default()
    }

    pub(crate) fn evidence_of(&self, scene: &Scene) -> Option<Evidence> {
        let card = Card::around(scene.context.clone(), scene.amounts.clone());
        Card::display(&[&card], &self.mask()).filter(|shown| *shown != Evidence::default())
    }

    /// What the page says now and did not say `before`, such as "Order placed".
    pub(crate) async fn new_notice(&self, tab_id: &str, before: &[String]) -> Option<String> {
        let (page, acted_on) = self.acted_on(tab_id).ok()?;
        page.check().ok()?;

        let main = page.read(|tab| tab.frames.document(tab.frames.main_id()));
        let main = main.ok()?.filter(|main| main.frame_id != acted_on.frame_id);
        for document in [acted_on].into_iter().chain(main) {
            let asked = page.call::<Vec<String>>(&document, "notices", &[]);
            let notices = tokio::time::timeout(timing::SCENE_TIMEOUT, asked).await;
            let mut notices = notices.ok()?.ok()?.into_iter();
            if let Some(notice) = notices.find(|notice| !before.contains(notice)) {
                return Some(self.mask().clip(&notice, 600));
            }
        }
        None
    }

    /// The fields with these labels count as unchanged from now on.
    pub(crate) fn fields_sent(&self, tab_id: &str, labels: &[String]) {
        if let Ok((_, document)) = self.acted_on(tab_id) {
            document.world.tell("fieldsSent", &[json!(labels)]);
        }
    }

    /// Stops the timers of these tabs, and lets those of all others run.
    pub(crate) fn stop_timers(&self, tab_ids: &[String]) {
        self.update(|state| {
            let tabs = tab_ids.iter().filter_map(|id| state.tabs.named(id).ok());
            state.realms.stop_timers(tabs.collect::<HashSet<TabId>>());
        });
    }

    /// The main frame of the tab to which a page's, frame's or worker's session belongs.
    pub(crate) fn main_frame_of(&self, session: &Session) -> Option<String> {
        let id: &SessionId = session.id();
        self.read(|state| {
            let tab = state.tabs.get(state.tabs.owner(id)?)?;
            Some(tab.frames.main_id().to_owned())
        })
    }

    pub(crate) fn is_child_frame(&self, frame_id: &str) -> bool {
        let is_child =
            |tab: &Tab| tab.frames.get(frame_id).is_some() && tab.frames.main_id() != frame_id;
        self.read(|state| state.tabs.iter().any(is_child))
    }

    /// Where a request comes from. A worker's is put down to the selected tab.
    pub(crate) fn sender(&self, frame_id: &str) -> Option<Sender> {
        let mask = self.mask();
        self.read(|state| {
            let holder = state
                .tabs
                .iter()
                .find(|it| it.frames.get(frame_id).is_some());
            let tab = holder.or_else(|| state.tabs.get(state.tabs.selected()?))?;
            let navigation = tab.frames.navigation();
            let left = tab.left.as_ref();
            Some(Sender {
                tab: tab.describe(true, &mask),
                number: tab.id.number(),
                frame_url: tab
                    .frames
                    .get(frame_id)
                    .map_or("", |it| it.url())
                    .to_owned(),
                is_navigating: navigation.is_some_and(|it| !it.is_held(state.holds.ids())),
                just_left: left
                    .filter(|(_, at)| Instant::now() < *at + timing::PARTING_WINDOW)
                    .map(|(url, _)| url.clone()),
            })
        })
    }

    /// A JPEG of the tab in which a write waits.
    pub(crate) async fn preview_tab(
        &self,
        tab_id: &str,
        budget: &Budget,
    ) -> Result<Preview, Failure> {
        let page = self.page(self.read(|state| state.tabs.named(tab_id))?, budget)?;
        let _camera = budget.limit(self.0.camera.lock()).await?;
        page.preview(None).await
    }

    fn acted_on(&self, tab_id: &str) -> Result<(Page, Document), Stop> {
        let budget = Budget::new(timing::HUNG_AFTER, Default::default());
        let page = self.page(self.read(|state| state.tabs.named(tab_id))?, &budget)?;
        let document = page.read(|tab| {
            let acted_on = tab.frames.document(&tab.acted_frame);
            acted_on.or_else(|| tab.frames.document(tab.frames.main_id()))
        })?;
        Ok((page, document.ok_or(Stop::Replaced)?))
    }
}

/// The tab and frame that send a request.
#[derive(Default)]
pub(crate) struct Sender {
    pub tab: countersign_proto::v1::Tab,
    pub number: u64,
    /// Not masked.
    pub frame_url: String,
    /// The tab's next page is on its way.
    pub is_navigating: bool,
    /// The address of the page that it had until a moment ago. Not masked.
    pub just_left: Option<String>,
}

fn named<'a>(state: &'a State, tab_id: &str) -> Option<&'a Tab> {
    state.tabs.get(state.tabs.named(tab_id).ok()?)
}
