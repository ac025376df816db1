//! What the driver remembers of its observations: what each one saw, what to compare the next with,
//! and unread pages.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use countersign_proto::Failure;
use countersign_proto::text::quoted;
use countersign_proto::v1::Observation;

use super::labels::{Labels, Seen};
use super::lines::Line;
use crate::driver::browser::frames::Identity;
use crate::driver::browser::tab::{Tab, TabId};
use crate::driver::page::stale;

const SIGHTINGS: usize = 256;
const LISTINGS: usize = 4;

#[derive(Default)]
pub struct Snapshots {
    taken: u64,
    generation: u64,
    sightings: VecDeque<(String, Arc<Sighting>)>,
    baselines: HashMap<TabId, Baseline>,
    listings: VecDeque<Arc<Listing>>,
    labels: Labels,
    shot: Option<Arc<Shot>>,
}

/// A screenshot, as far as a point that is read from it needs to know.
pub struct Shot {
    pub id: String,
    pub sighting: Sighting,
    /// Where its corner is in the viewport.
    pub left: f64,
    pub top: f64,
    /// Its pixels for each of the page's.
    pub scale: f64,
}

/// The navigation identity of a tab's frames at the time of a snapshot.
#[derive(Clone, PartialEq)]
pub struct Sighting {
    pub tab: TabId,
    pub dialog_id: Option<String>,
    loader: String,
    frames: HashMap<String, Identity>,
}

struct Baseline {
    loader: String,
    lines: Arc<[Line]>,
}

/// A whole view, of which an observation carries one page.
pub struct Listing {
    pub heading: Observation,
    pub text: String,
}

impl Sighting {
    pub fn of(tab: &Tab) -> Self {
        Self {
            tab: tab.id,
            dialog_id: tab.dialog_id(),
            loader: tab
                .frames
                .main()
                .map(|main| main.loader().to_owned())
                .unwrap_or_default(),
            frames: tab
                .frames
                .iter()
                .map(|(id, _)| (id.clone(), tab.frames.identity(id)))
                .collect(),
        }
    }

    /// Whether the frame, and each above it, is still what was seen.
    pub fn shows(&self, tab: &Tab, frame_id: &str) -> bool {
        self.tab == tab.id && self.frames.get(frame_id) == Some(&tab.frames.identity(frame_id))
    }
}

impl Snapshots {
    pub fn next_generation(&mut self) -> u64 {
        self.generation += 1;
        self.generation
    }

    /// Gives the new snapshot's id.
    pub fn record(&mut self, sighting: Sighting) -> String {
        self.taken += 1;
        let id = format!("s{}", self.taken);
        self.sightings.push_front((id.clone(), Arc::new(sighting)));
        self.sightings.truncate(SIGHTINGS);
        id
    }

    /// The snapshot with this id, or the newest if the id is empty.
    pub fn find(&self, id: &str) -> Result<(String, Arc<Sighting>), Failure> {
        self.sightings
            .iter()
            .find(|(known, _)| id.is_empty() || known == id)
            .cloned()
            .ok_or_else(|| match id {
                "" => stale(
                    "The page has not been observed since the session opened or a person had it.",
                ),
                _ => stale(format!(
                    "The snapshot {} is unknown, too old, or from before a person had the browser.",
                    quoted(id)
                )),
            })
    }

    pub fn record_shot(&mut self, shot: Shot) {
        self.shot = Some(Arc::new(shot));
    }

    pub fn newest_shot(&self) -> Option<Arc<Shot>> {
        self.shot.clone()
    }

    /// Notes what the agent is given of a snapshot.
    pub fn note_read(&mut self, id: &str, view: &str) {
        self.labels.record(number_of(id), view);
    }

    /// The role and name that the agent had read for a ref by the time of this snapshot.
    pub fn label_of(&self, reference: &str, id: &str) -> Option<Seen> {
        self.labels.as_of(reference, number_of(id))
    }

    /// The tab's previous snapshot, if it was of the same document.
    pub(super) fn baseline(&self, sighting: &Sighting) -> Option<Arc<[Line]>> {
        self.baselines
            .get(&sighting.tab)
            .filter(|known| known.loader == sighting.loader)
            .map(|known| known.lines.clone())
    }

    pub(super) fn set_baseline(&mut self, sighting: &Sighting, lines: Arc<[Line]>) {
        self.baselines.insert(
            sighting.tab,
            Baseline {
                loader: sighting.loader.clone(),
                lines,
            },
        );
    }

    /// Keeps a listing, and gives the cursor for reading on at `offset`.
    pub fn keep(&mut self, listing: Arc<Listing>, offset: usize) -> String {
        let cursor = format!("{}-{offset}", listing.heading.snapshot_id);
        self.listings.retain(|known| !Arc::ptr_eq(known, &listing));
        self.listings.push_front(listing);
        self.listings.truncate(LISTINGS);
        cursor
    }

    pub fn resume(&self, cursor: &str) -> Result<(Arc<Listing>, usize), Failure> {
        let found = cursor.split_once('-').and_then(|(id, offset)| {
            let listing = self
                .listings
                .iter()
                .find(|listing| listing.heading.snapshot_id == id)?;
            Some((
                listing.clone(),
                offset
                    .parse()
                    .ok()
                    .filter(|&offset| listing.text.is_char_boundary(offset))?,
            ))
        });
        found.ok_or_else(|| {
            stale(format!(
                "The cursor {} is unknown or too old.",
                quoted(cursor)
            ))
        })
    }

    pub fn forget_tab(&mut self, tab: TabId) {
        self.baselines.remove(&tab);
    }

    pub fn forget(&mut self) {
        *self = Self {
            taken: self.taken,
            generation: self.generation,
            // So that its points are still held to what it showed.
            shot: self.shot.take(),
            ..Self::default()
        };
    }
}

fn number_of(snapshot_id: &str) -> u64 {
    snapshot_id
        .trim_start_matches('s')
        .parse()
        .unwrap_or(u64::MAX)
}
