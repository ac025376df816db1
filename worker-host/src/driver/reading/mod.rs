//! Observations and pictures of the selected tab.

mod capture;
mod discovery;
mod labels;
mod lines;
mod marks;
mod outline;
mod pdfs;
mod picture;
mod printing;
mod snapshots;
mod views;

use std::sync::Arc;

use countersign_proto::Failure;
use countersign_proto::text::quoted;
use countersign_proto::v1::{Observation, ObserveOptions, View};

pub(super) use self::labels::Label;
use self::lines::Line;
pub(super) use self::outline::KnownOutline;
pub use self::pdfs::Pdfs;
pub use self::picture::Picture;
pub use self::snapshots::Snapshots;
use self::snapshots::{Listing, Sighting};
pub(super) use self::views::fold;
use super::Driver;
use super::browser::traffic::origin_of;
use super::page::{Budget, Page, Stop, stale};
use super::selectors::Choice;
use crate::timing;

const SOCKET_WARNING: &str =
    "The page has a WebSocket open. What it sends there passes no request gate and no dry run.";

const HELD_PAGE_WARNING: &str = "The tab's next page waits for approval. This is the page as it \
    was last read, and it takes no action until the decision.";

impl Driver {
    /// Reads the selected tab. While a dialog or a pending navigation blocks it, the answer has no
    /// snapshot.
    #[tracing::instrument(name = "page.observe", skip_all)]
    pub async fn observe(
        &self,
        options: &ObserveOptions,
        budget: &Budget,
    ) -> Result<Observation, Failure> {
        if !options.cursor.is_empty() {
            let (listing, offset) = self.read(|state| state.snapshots.resume(&options.cursor))?;
            return Ok(self.turn_page(listing, offset, options));
        }
        let options = &self.with_ref(options, budget).await?;

        // A page that redirects by script may be replaced more than once while it is read.
        let mut attempts = 0;
        let (page, content) = loop {
            let page = self.selected_page(budget).await?;
            attempts += 1;
            match page.content(options).await {
                Ok(content) => break (page, Some(content)),
                Err(Stop::Replaced | Stop::TabClosed) if attempts < 8 => page.await_load().await,
                Err(Stop::Dialog(cause)) => {
                    if page.read(|tab| tab.dialog().is_none())? {
                        page.note(cause.message);
                    }
                    break (page, None);
                }
                Err(Stop::Navigating) if let Some(content) = page.last_content() => {
                    page.note(HELD_PAGE_WARNING);
                    break (page, Some(content));
                }
                Err(Stop::Navigating | Stop::Replaced) => {
                    page.note(Failure::from(Stop::Navigating).message);
                    break (page, None);
                }
                Err(stop) => return Err(self.masked(stop.into())),
            }
        };
        if self.read(|state| state.tabs.len() > 1)
            && let Ok(Ok(mut titles)) =
                tokio::time::timeout(timing::TITLES_TIMEOUT, self.0.source.titles()).await
        {
            self.update(|state| {
                for tab in state.tabs.iter_mut().filter(|tab| tab.id != page.tab) {
                    tab.set_title(titles.remove(tab.frames.main_id()).unwrap_or_default());
                }
            });
        }
        let listing = page.list(content, options)?;
        Ok(self.turn_page(listing, 0, options))
    }

    /// The options, with a ref in place of any selector.
    async fn with_ref(
        &self,
        options: &ObserveOptions,
        budget: &Budget,
    ) -> Result<ObserveOptions, Failure> {
        let mut options = options.clone();
        if options.r#ref.is_empty() {
            return Ok(options);
        }

        let choice = match options.view() {
            View::Text => Choice::Matching,
            _ => Choice::Listed,
        };
        let page = self.selected_page(budget).await?;
        let resolved = page.resolve(&options.r#ref, choice).await;
        options.r#ref = resolved.map_err(|stop| self.masked(stop.into()))?;
        Ok(options)
    }

    /// A failure may quote the page.
    pub(super) fn masked(&self, mut failure: Failure) -> Failure {
        if let Err(overflow) = self.read(|state| state.redactor.check()) {
            return overflow;
        }
        for text in failure.details.values_mut().chain([&mut failure.message]) {
            *text = self.redact(text);
        }
        failure
    }

    fn turn_page(
        &self,
        listing: Arc<Listing>,
        offset: usize,
        options: &ObserveOptions,
    ) -> Observation {
        self.update(|state| {
            let asked = Some(options.max_characters as usize)
                .filter(|&asked| asked > 0)
                .unwrap_or(usize::MAX);
            let (text, next) = views::page_of(
                &listing.text,
                offset,
                asked.min(state.settings.limits.snapshot_characters),
            );
            state
                .snapshots
                .note_read(&listing.heading.snapshot_id, text);
            let mut observation = Observation {
                snapshot: text.to_owned(),
                ..listing.heading.clone()
            };
            observation.generation = state.snapshots.next_generation();
            if let Some(next) = next {
                observation.truncated = true;
                observation.next_cursor = state.snapshots.keep(listing.clone(), next);
            }
            observation
        })
    }
}

/// What was read from a page, and the state of its frames at the time.
struct Content {
    sighting: Sighting,
    body: Body,
}

enum Body {
    None,
    Outline(Arc<[Line]>),
    Text(String),
}

impl Page {
    async fn content(&self, options: &ObserveOptions) -> Result<Content, Stop> {
        self.check()?;
        let mut attempts = 0;
        loop {
            let main = self.main_document().await?;
            let sighting = self.read(Sighting::of)?;
            let title = self.call::<String>(&main, "title", &[]);
            let body = match options.view() {
                View::Summary => Body::None,
                View::Text => Body::Text(self.readable(&options.r#ref).await?),
                View::Unspecified | View::Full | View::Interactive | View::Changes => {
                    Body::Outline(self.outline().await?.into())
                }
            };
            let title = title.await?;
            self.update(|tab| {
                tab.set_title(title);
                tab.set_hung(false);
            });
            attempts += 1;
            // A page that changes its address without pause is shown all the same, and actions on
            // it are stale.
            if attempts == 3 || self.read(|tab| sighting.shows(tab, &main.frame_id))? {
                if !options.r#ref.is_empty() {
                    self.document_of(&options.r#ref).await?;
                }
                return Ok(Content { sighting, body });
            }
        }
    }

    /// Chromium lets nothing be asked of a page while its navigation is held for a write's card.
    fn last_content(&self) -> Option<Content> {
        self.driver.read(|state| {
            let tab = state
                .tabs
                .get(self.tab)
                .filter(|_| state.settings.holds_writes)?;
            tab.frames
                .navigation()
                .filter(|it| it.is_held(state.holds.ids()))?;

            let sighting = Sighting::of(tab);
            let body = Body::Outline(state.snapshots.baseline(&sighting)?);
            Some(Content { sighting, body })
        })
    }

    /// Gives a page that was replaced while it was read a moment to arrive.
    async fn await_load(&self) {
        let loaded = self.driver.until(|state| {
            let main = state.tabs.get(self.tab)?.frames.main()?;
            (main.world().is_some() && !main.is_loading()).then_some(())
        });
        let _ = tokio::time::timeout(timing::REPLACED_PAGE_TIMEOUT, self.watch(loaded)).await;
    }

    fn list(
        &self,
        content: Option<Content>,
        options: &ObserveOptions,
    ) -> Result<Arc<Listing>, Failure> {
        let Content { sighting, body } = match content {
            Some(content) => content,
            None => Content {
                sighting: self.read(Sighting::of)?,
                body: Body::None,
            },
        };
        let (view, mut text) = match &body {
            Body::None => (View::Summary, String::new()),
            Body::Text(text) => (View::Text, views::find_in_text(text, options)),
            Body::Outline(lines) => {
                let earlier = self
                    .driver
                    .read(|state| state.snapshots.baseline(&sighting));
                views::render(lines, earlier.as_deref(), options).ok_or_else(|| {
                    stale(format!(
                        "The element {} is not in the page's snapshot.",
                        quoted(&options.r#ref)
                    ))
                })?
            }
        };
        if view != View::Summary {
            self.driver
                .update(|state| state.pdfs.append(&mut text, options));
        }
        if text.is_empty() && !options.find.is_empty() && view != View::Summary {
            self.note("No line of the page has that text.");
        }
        let mask = self.driver.mask();
        self.driver.update(|state| {
            if let Body::Outline(lines) = body {
                state.snapshots.set_baseline(&sighting, lines);
            }
            let snapshot_id = state.snapshots.record(sighting);
            let mut warnings: Vec<_> = state
                .warnings
                .take()
                .into_iter()
                .map(|note| mask.clip(&note, 500))
                .collect();
            let tab = state.tabs.get(self.tab).ok_or(Stop::TabClosed)?;
            let standing = [
                (
                    tab.frames.main().is_some_and(|main| main.is_loading())
                        && view != View::Summary,
                    "The page is still loading.",
                ),
                (
                    tab.input.chooser().is_some(),
                    "A file chooser is open. Upload files to answer it.",
                ),
                (
                    tab.traffic.has_socket() && !state.settings.holds_writes,
                    SOCKET_WARNING,
                ),
            ];
            warnings.extend(
                standing
                    .into_iter()
                    .filter(|(holds, _)| *holds)
                    .map(|(_, warning)| warning.to_owned()),
            );
            let selected = tab.describe(true, &mask);
            let heading = Observation {
                snapshot_id,
                tab_id: selected.tab_id,
                origin: origin_of(tab.frames.url()),
                url: selected.url,
                title: selected.title,
                view: view.into(),
                tabs: state
                    .tabs
                    .iter()
                    .map(|tab| tab.describe(tab.id == self.tab, &mask))
                    .collect(),
                dialog: tab.dialog().map(|dialog| dialog.describe(&mask)),
                warnings,
                script_result: state.script_result.take(),
                ..Default::default()
            };
            Ok(Arc::new(Listing { heading, text }))
        })
    }
}
