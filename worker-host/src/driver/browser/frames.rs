//! A tab's frames, their navigations, and navigation identity.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use serde::Deserialize;
use tokio::time::Instant;

use crate::cdp::{Session, SessionId};
use crate::driver::page::Document;
use crate::driver::script::World;
use crate::timing;

pub struct Frames {
    /// Also the id of the tab's target.
    main: String,
    all: HashMap<String, Frame>,
}

pub struct Frame {
    session: Session,
    parent: Option<String>,
    url: String,
    loader: String,
    /// Rises with each navigation, also within the document.
    navigations: u64,
    world: Option<World>,
    pending: Option<Navigation>,
    loading: bool,
    /// Until when an action waits for its navigation and load.
    awaited_until: Option<Instant>,
}

/// A navigation to another document that has not committed.
pub struct Navigation {
    since: Instant,
    /// Set once it has started. It is also the network id of its request.
    loader: Option<String>,
    start_timeout: Duration,
}

/// Frame id, loader id and navigation count of a frame and each of its ancestors.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity(Vec<(String, String, u64)>);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FrameInfo {
    pub id: String,
    pub parent_id: Option<String>,
    pub loader_id: String,
    url: String,
    #[serde(default)]
    url_fragment: String,
    pub unreachable_url: Option<String>,
}

impl Frames {
    pub(super) fn new(main: &str, session: &Session, url: &str) -> Self {
        let mut frames = Self {
            main: main.to_owned(),
            all: HashMap::new(),
        };
        frames.attached(main, session, None).url = url.to_owned();
        frames
    }

    pub fn main_id(&self) -> &str {
        &self.main
    }

    pub fn main(&self) -> Option<&Frame> {
        self.get(&self.main)
    }

    pub fn get(&self, id: &str) -> Option<&Frame> {
        self.all.get(id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&String, &Frame)> {
        self.all.iter()
    }

    pub fn url(&self) -> &str {
        let url = self.main().map(|frame| frame.url.as_str());
        url.filter(|url| !url.is_empty()).unwrap_or("about:blank")
    }

    /// The main frame's navigation, if one has started.
    pub fn navigation(&self) -> Option<&Navigation> {
        self.main()?.navigation()
    }

    /// A frame and its ancestors, innermost first.
    pub fn lineage<'a>(
        &'a self,
        frame_id: &str,
    ) -> impl Iterator<Item = (&'a String, &'a Frame)> + use<'a> {
        let parent = |(_, frame): &(_, &Frame)| self.all.get_key_value(frame.parent.as_ref()?);
        std::iter::successors(self.all.get_key_value(frame_id), parent).take(self.all.len())
    }

    pub fn identity(&self, frame_id: &str) -> Identity {
        Identity(
            self.lineage(frame_id)
                .map(|(id, frame)| (id.clone(), frame.loader.clone(), frame.navigations))
                .collect(),
        )
    }

    pub(in crate::driver) fn document(&self, frame_id: &str) -> Option<Document> {
        let frame = self.all.get(frame_id)?;
        Some(Document {
            frame_id: frame_id.to_owned(),
            parent_id: frame.parent.clone(),
            world: frame.world.clone()?,
        })
    }

    /// The frames, each after its parent.
    pub fn ids(&self) -> Vec<String> {
        let mut ids: Vec<_> = self.all.keys().cloned().collect();
        ids.sort_by_cached_key(|id| self.lineage(id).count());
        ids
    }

    pub(in crate::driver) fn documents(&self) -> Vec<Document> {
        self.ids()
            .iter()
            .filter_map(|id| self.document(id))
            .collect()
    }
}

/// What events do to the frames. Those that give `None` were about a frame that is not known.
impl Frames {
    pub(super) fn attached(
        &mut self,
        id: &str,
        session: &Session,
        parent: Option<String>,
    ) -> &mut Frame {
        self.all.entry(id.to_owned()).or_insert_with(|| Frame {
            session: session.clone(),
            parent,
            url: String::new(),
            loader: String::new(),
            navigations: 0,
            world: None,
            pending: None,
            loading: false,
            awaited_until: None,
        })
    }

    /// The process behind `session` renders the frame from now on.
    pub(super) fn moved(
        &mut self,
        id: &str,
        session: &Session,
        parent: Option<String>,
    ) -> &mut Frame {
        let frame = self.attached(id, session, parent);
        frame.session = session.clone();
        frame
    }

    /// Takes in a frame that was there before we attached, unless events have told of it since.
    pub(super) fn learn(&mut self, info: FrameInfo, session: &Session) -> bool {
        let frame = self.attached(&info.id, session, None);
        let is_news = frame.navigations == 0;
        if is_news {
            frame.parent = frame.parent.take().or(info.parent_id.clone());
            frame.url = info.address();
        }
        is_news
    }

    pub(super) fn remove(&mut self, id: &str) {
        self.remove_under(id);
        self.all.remove(id);
    }

    pub(super) fn remove_under(&mut self, top: &str) {
        let is_under = |id: &&String| self.lineage(id).skip(1).any(|(above, _)| above == top);
        let under: HashSet<_> = self.all.keys().filter(is_under).cloned().collect();
        self.all.retain(|id, _| !under.contains(id));
    }

    pub(super) fn navigation_requested(&mut self, id: &str, until: Option<Instant>) -> Option<()> {
        let frame = self.all.get_mut(id)?;
        if frame.navigation().is_none() {
            frame.pending = Some(Navigation::new(None));
        }
        frame.awaited_until = frame.awaited_until.max(until);
        Some(())
    }

    pub(super) fn navigation_started(
        &mut self,
        id: &str,
        loader: Option<String>,
        until: Option<Instant>,
    ) -> Option<()> {
        let frame = self.all.get_mut(id)?;
        frame.pending = Some(Navigation::new(loader));
        frame.awaited_until = frame.awaited_until.max(until);
        Some(())
    }

    pub(super) fn navigation_canceled(&mut self, id: &str, loader: &str) -> Option<()> {
        let pending = &mut self.all.get_mut(id)?.pending;
        pending.take_if(|navigation| navigation.loader.as_deref() == Some(loader));
        Some(())
    }

    /// A step through the history may move only a child frame, so the main frame may never start.
    pub(super) fn child_navigated(&mut self) {
        if let Some(navigation) = self.main_mut().and_then(|main| main.pending.as_mut()) {
            navigation.start_timeout = timing::NAVIGATION_START_TIMEOUT;
        }
    }

    /// The page's question whether to leave it has been answered.
    pub(super) fn leaving_answered(&mut self, leave: bool) -> Option<()> {
        let pending = &mut self.main_mut()?.pending;
        if leave {
            pending.get_or_insert_with(|| Navigation::new(None)).since = Instant::now();
        } else {
            *pending = None;
        }
        Some(())
    }

    pub(super) fn set_loading(&mut self, id: &str, loading: bool) -> Option<()> {
        let frame = self.all.get_mut(id)?;
        frame.loading = loading;
        frame
            .pending
            .take_if(|navigation| !loading && navigation.loader.is_some());
        Some(())
    }

    pub(super) fn committed(&mut self, info: FrameInfo, session: &Session) {
        let main = info.id == self.main;
        let frame = self.moved(&info.id, session, info.parent_id.clone());
        frame.navigations += 1;
        frame.loading = true;
        frame.loader.clone_from(&info.loader_id);
        frame.url = info.address();

        // A later navigation may already have started.
        let is_later = |loader: &String| *loader != frame.loader;
        frame
            .pending
            .take_if(|navigation| !navigation.loader.as_ref().is_some_and(is_later));
        // A window outlives its first, empty document, and so does its world.
        if let Some(world) = &frame.world {
            *world.notes.lock() = Default::default();
        }
        if main {
            frame.extend_wait(timing::PARSE_TIMEOUT);
        }
    }

    /// The main document has been parsed. Gives `None` if it is already being left.
    pub(super) fn parsed(&mut self) -> Option<()> {
        let main = self.main_mut().filter(|main| main.pending.is_none())?;
        main.extend_wait(timing::LOAD_TIMEOUT);
        Some(())
    }

    /// The address has changed within the document. Only a `new_route` changes the identity.
    pub(super) fn address_changed(&mut self, id: &str, url: String, new_route: bool) -> Option<()> {
        let frame = self.all.get_mut(id)?;
        frame
            .pending
            .take_if(|navigation| navigation.loader.is_none());
        frame.navigations += u64::from(new_route);
        frame.url = url;
        Some(())
    }

    /// A script has replaced the content with `document.open`.
    pub(super) fn rewritten(&mut self, id: &str) -> Option<()> {
        self.all.get_mut(id)?.navigations += 1;
        Some(())
    }

    pub(super) fn world_created(&mut self, id: &str, world: World) {
        let frame = self.attached(id, &world.session, None);
        frame.world = Some(world);
    }

    /// Forgets one world of a session, or all of them if `unique_id` is empty.
    pub(super) fn forget_worlds(&mut self, session: &SessionId, unique_id: &str) {
        for frame in self.all.values_mut() {
            frame.world.take_if(|world| {
                world.session.id() == session
                    && (unique_id.is_empty() || world.unique_id == unique_id)
            });
        }
    }

    pub(super) fn crashed(&mut self, session: &SessionId) {
        for frame in self
            .all
            .values_mut()
            .filter(|frame| frame.session.id() == session)
        {
            (frame.world, frame.loading) = (None, false);
            frame.navigations += 1;
        }
    }

    fn main_mut(&mut self) -> Option<&mut Frame> {
        self.all.get_mut(&self.main)
    }
}

/// Which frames an action waits for.
impl Frames {
    /// The host has asked for a navigation, and is answered before that starts.
    pub fn await_commanded(&mut self, until: Option<Instant>) {
        if let Some(main) = self.main_mut() {
            main.awaited_until = until;
            main.pending.insert(Navigation::new(None)).start_timeout =
                timing::COMMANDED_START_TIMEOUT;
        }
    }

    /// A dialog may have interrupted a load, which now goes on.
    pub fn await_interrupted(&mut self, until: Option<Instant>) {
        for frame in self
            .all
            .values_mut()
            .filter(|frame| frame.loading || frame.parent.is_none())
        {
            frame.awaited_until = until;
        }
    }

    /// The action has opened this tab, blank or with a page to come.
    pub(super) fn await_popup(&mut self, has_page: bool) {
        if let Some(main) = self.main_mut() {
            main.pending = has_page.then(|| Navigation::new(None));
            main.awaited_until = Some(Instant::now() + timing::POPUP_LOAD_TIMEOUT);
        }
    }

    /// The request of a navigation was held, and is let go.
    pub(super) fn resume(&mut self, loader: &str, until: Option<Instant>) {
        for frame in self.all.values_mut() {
            if let Some(navigation) = &mut frame.pending
                && navigation.loader.as_deref() == Some(loader)
            {
                (navigation.since, frame.awaited_until) = (Instant::now(), until);
            }
        }
    }

    pub(super) fn awaited<'a>(
        &'a self,
        held: &'a HashSet<String>,
    ) -> impl Iterator<Item = Instant> + 'a {
        self.all.values().filter_map(|frame| {
            let until = frame.awaited_until?;
            match &frame.pending {
                Some(navigation) if navigation.is_held(held) => None,
                Some(navigation) if navigation.loader.is_none() && !frame.loading => {
                    Some(until.min(navigation.since + navigation.start_timeout))
                }
                Some(_) => Some(until),
                None => frame.loading.then_some(until),
            }
        })
    }

    pub(super) fn stop_waiting(&mut self) {
        for frame in self.all.values_mut() {
            frame.awaited_until = None;
        }
    }
}

impl Frame {
    /// The session of the process that renders it.
    pub fn session(&self) -> &Session {
        &self.session
    }

    pub fn parent(&self) -> Option<&str> {
        self.parent.as_deref()
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn loader(&self) -> &str {
        &self.loader
    }

    pub fn world(&self) -> Option<&World> {
        self.world.as_ref()
    }

    pub fn is_loading(&self) -> bool {
        self.loading
    }

    /// It has never navigated, nor been asked to.
    pub fn is_new(&self) -> bool {
        self.navigations == 0 && self.pending.is_none()
    }

    /// Its navigation, if one has started.
    pub fn navigation(&self) -> Option<&Navigation> {
        self.pending
            .as_ref()
            .filter(|navigation| navigation.loader.is_some())
    }

    fn extend_wait(&mut self, timeout: Duration) {
        self.awaited_until = self.awaited_until.and(Some(Instant::now() + timeout));
    }
}

impl Navigation {
    fn new(loader: Option<String>) -> Self {
        Self {
            since: Instant::now(),
            loader,
            start_timeout: timing::NAVIGATION_START_TIMEOUT,
        }
    }

    pub fn elapsed(&self) -> Duration {
        self.since.elapsed()
    }

    pub fn is_held(&self, held: &HashSet<String>) -> bool {
        self.loader
            .as_ref()
            .is_some_and(|loader| held.contains(loader))
    }
}

impl FrameInfo {
    /// What an address bar would show.
    fn address(self) -> String {
        self.unreachable_url
            .unwrap_or(self.url + &self.url_fragment)
    }
}
