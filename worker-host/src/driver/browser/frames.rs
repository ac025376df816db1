//! A tab's frames, their navigations, and navigation identity.

use std::collections::HashSet;
use std::time::Duration;

use tokio::time::Instant;

use super::state::Tab;
use crate::cdp::Session;
use crate::driver::page::Document;
use crate::driver::script::World;

/// A page may ask for a navigation that never starts, and Chromium does not say so.
const START_PATIENCE: Duration = Duration::from_secs(1);
/// One that the host has commanded does start, but on a busy machine not at once.
const COMMAND_PATIENCE: Duration = Duration::from_secs(10);

pub struct Frame {
    /// The session of the process that renders it.
    pub session: Session,
    pub parent: Option<String>,
    pub url: String,
    pub loader: String,
    /// Rises with each navigation, also within the document.
    pub navigations: u64,
    pub world: Option<World>,
    pub pending: Option<Navigation>,
    pub loading: bool,
    /// Until when an action waits for its navigation and load.
    pub awaited_until: Option<Instant>,
}

/// A navigation to another document that has not committed.
pub struct Navigation {
    pub since: Instant,
    /// Set once it has started. It is also the network id of its request.
    pub loader: Option<String>,
    start_patience: Duration,
}

/// Frame id, loader id and navigation count of a frame and each of its ancestors.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity(Vec<(String, String, u64)>);

impl Frame {
    pub fn new(session: Session, parent: Option<String>) -> Self {
        Self {
            session,
            parent,
            url: String::new(),
            loader: String::new(),
            navigations: 0,
            world: None,
            pending: None,
            loading: false,
            awaited_until: None,
        }
    }

    /// Until when to wait for it, if it is worth waiting for.
    pub fn busy_until(&self, held: &HashSet<String>) -> Option<Instant> {
        let until = self.awaited_until?;
        match &self.pending {
            Some(navigation) if navigation.is_held(held) => None,
            Some(Navigation {
                loader: Some(_), ..
            }) => Some(until),
            _ if self.loading => Some(until),
            Some(Navigation {
                since,
                start_patience,
                ..
            }) => Some(until.min(*since + *start_patience)),
            None => None,
        }
    }
}

impl Navigation {
    pub fn requested() -> Self {
        Self::started(None)
    }

    pub fn commanded() -> Self {
        Self {
            start_patience: COMMAND_PATIENCE,
            ..Self::requested()
        }
    }

    pub fn started(loader: Option<String>) -> Self {
        Self {
            since: Instant::now(),
            loader,
            start_patience: START_PATIENCE,
        }
    }

    /// It may never start.
    pub fn doubt(&mut self) {
        self.start_patience = START_PATIENCE;
    }

    pub fn is_held(&self, held: &HashSet<String>) -> bool {
        self.loader
            .as_ref()
            .is_some_and(|loader| held.contains(loader))
    }
}

impl Tab {
    pub fn main(&self) -> Option<&Frame> {
        self.frames.get(&self.main_frame)
    }

    /// The main frame's navigation, if one has started.
    pub fn navigation(&self) -> Option<&Navigation> {
        self.main()?
            .pending
            .as_ref()
            .filter(|navigation| navigation.loader.is_some())
    }

    /// A frame and its ancestors, innermost first.
    pub fn lineage<'a>(
        &'a self,
        frame_id: &str,
    ) -> impl Iterator<Item = (&'a String, &'a Frame)> + use<'a> {
        let parent = |(_, frame): &(_, &Frame)| self.frames.get_key_value(frame.parent.as_ref()?);
        std::iter::successors(self.frames.get_key_value(frame_id), parent).take(self.frames.len())
    }

    pub fn identity(&self, frame_id: &str) -> Identity {
        Identity(
            self.lineage(frame_id)
                .map(|(id, frame)| (id.clone(), frame.loader.clone(), frame.navigations))
                .collect(),
        )
    }

    pub(in crate::driver) fn document(&self, frame_id: &str) -> Option<Document> {
        let frame = self.frames.get(frame_id)?;
        Some(Document {
            frame_id: frame_id.to_owned(),
            parent_id: frame.parent.clone(),
            world: frame.world.clone()?,
        })
    }

    /// The frames, each after its parent.
    pub fn frame_ids(&self) -> Vec<String> {
        let mut ids: Vec<_> = self.frames.keys().cloned().collect();
        ids.sort_by_cached_key(|id| self.lineage(id).count());
        ids
    }

    pub(in crate::driver) fn documents(&self) -> Vec<Document> {
        self.frame_ids()
            .iter()
            .filter_map(|id| self.document(id))
            .collect()
    }

    pub fn remove_frames_under(&mut self, frame_id: &str) {
        let under = |id: &&String| {
            self.lineage(id)
                .skip(1)
                .any(|(ancestor, _)| ancestor == frame_id)
        };
        for id in self
            .frames
            .keys()
            .filter(under)
            .cloned()
            .collect::<Vec<_>>()
        {
            self.frames.remove(&id);
        }
        self.traffic
            .forget_frames(|id| self.frames.contains_key(id));
    }
}
