//! Numbers elements and child frames, so that no ref is given out twice in a session.

/// Set aside while a call may be handing out refs, in case its answer never comes.
const RESERVED: u64 = 1_000_000;

#[derive(Default)]
pub struct Refs {
    /// The highest number that an element of a main frame may have.
    elements: u64,
    frames: u64,
}

impl Refs {
    /// Sets numbers aside for one call into a main frame, and gives the first.
    pub fn reserve(&mut self) -> u64 {
        let first = self.elements + 1;
        self.elements += RESERVED;
        first
    }

    /// Takes back the numbers from `next` on, unless others have been reserved since.
    pub fn give_back(&mut self, first: u64, next: u64) {
        if self.elements + 1 == first + RESERVED {
            self.elements = next.max(first) - 1;
        }
    }

    pub fn number_frame(&mut self) -> u64 {
        self.frames += 1;
        self.frames
    }

    /// Whether such a ref may have been given out.
    pub fn covers(&self, frame: Option<u64>, element: u64) -> bool {
        frame.map_or(element <= self.elements, |frame| frame <= self.frames)
    }
}
