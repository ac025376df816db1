//! Gathers the requests that belong on one card, and bounds what a page can put to a person. It is
//! given the time.

use countersign_proto::v1::Tab;
use tokio::time::Instant;

use super::classify::Trace;
use super::request::Request;
use crate::timing::{BATCH_GAP, LONGEST_BATCH};
use crate::writes::{Handle, HeldRequest, Outgoing};

const MOST_REQUESTS: usize = 256;
const MOST_BYTES: usize = 64 << 20;
/// After one input, this many cards may wait or be turned down. More are a page that does not stop.
const MOST_UNAPPROVED: u32 = 5;

#[derive(Default)]
pub(super) struct Batch {
    open: Option<Gathered>,
    /// The identities of the requests whose card is being made.
    sealing: Vec<u64>,
    /// Rises when what was gathered may no longer be put to a person.
    pub epoch: u64,
    /// An input, and how many of the cards since then have not been approved.
    unapproved: (u64, u32),
}

pub(super) struct Gathered {
    pub parts: Vec<Part>,
    pub tab: Tab,
    pub epoch: u64,
    first: Instant,
    last: Instant,
}

pub(super) struct Part {
    pub held: HeldRequest,
    pub request: Request,
    pub reason: String,
    /// It is held only because it opens a page on a new origin.
    pub visit: bool,
    pub trace: Trace,
    /// For each field, whether the page has sent just that by itself.
    pub unchanged: Vec<bool>,
}

pub(super) enum Added {
    First,
    Further,
    /// These are not put to anybody, for this reason.
    Refused(Vec<Part>, &'static str),
}

impl Batch {
    pub(super) fn add(&mut self, part: Part, tab: Tab, input: u64, now: Instant) -> Added {
        if self.unapproved.0 != input {
            self.unapproved = (input, 0);
        }
        let Some(open) = &mut self.open else {
            return self.begin(part, tab, now);
        };

        open.parts.push(part);
        open.last = now;
        let bytes: usize = open.parts.iter().map(|it| it.request.body.len()).sum();
        if open.parts.len() <= MOST_REQUESTS && bytes <= MOST_BYTES {
            return Added::Further;
        }

        self.unapproved.1 = MOST_UNAPPROVED;
        let why = "the page sent more than 256 writes or 64 MiB at once, which is too much for a \
                   person to judge";
        Added::Refused(self.open.take().map(|it| it.parts).unwrap_or_default(), why)
    }

    /// When to stop waiting for more. An action's requests belong together however far apart.
    pub(super) fn due(&self, action_runs: bool) -> Option<Instant> {
        let open = self.open.as_ref()?;
        let latest = open.first + LONGEST_BATCH;
        Some(if action_runs {
            latest
        } else {
            latest.min(open.last + BATCH_GAP)
        })
    }

    pub(super) fn take(&mut self) -> Option<Gathered> {
        let taken = self.open.take().filter(|open| !open.parts.is_empty())?;
        self.sealing = taken.parts.iter().map(|it| it.trace.identity).collect();
        Some(taken)
    }

    pub(super) fn sealed(&mut self) {
        self.sealing.clear();
    }

    pub(super) fn has(&self, identity: u64) -> bool {
        let mut open = self.open.iter().flat_map(|it| &it.parts);
        self.sealing.contains(&identity) || open.any(|it| it.trace.identity == identity)
    }

    pub(super) fn approved(&mut self) {
        self.unapproved.1 = self.unapproved.1.saturating_sub(1);
    }

    pub(super) fn abandon(&mut self) {
        self.open = None;
        self.epoch += 1;
    }

    /// Gives its name, if it was here.
    pub(super) fn withdraw(&mut self, request_id: &str) -> Option<String> {
        let parts = &mut self.open.as_mut()?.parts;
        let part = parts
            .extract_if(.., |it| it.held.request.id == request_id)
            .next()?;
        Some(part.held.request.name())
    }

    pub(super) fn requests(&self) -> Vec<(Outgoing, Handle)> {
        let held = self.open.iter().flat_map(|it| &it.parts).map(|it| &it.held);
        held.map(|it| (it.request.clone(), it.handle.clone()))
            .collect()
    }

    fn begin(&mut self, part: Part, tab: Tab, now: Instant) -> Added {
        if self.unapproved.1 >= MOST_UNAPPROVED {
            let why = "the page keeps sending writes, so nobody is asked about more until your next \
                       action";
            return Added::Refused(vec![part], why);
        }

        self.unapproved.1 += 1;
        self.open = Some(Gathered {
            parts: vec![part],
            tab,
            epoch: self.epoch,
            first: now,
            last: now,
        });
        Added::First
    }
}
