//! Who drives the browser: the agent or a person.

use crate::cdp::Reply;
use crate::driver::script::{Answer, Evaluated, World};

#[derive(Default)]
pub struct Control {
    generation: u64,
    human: bool,
    /// The answers of the guards that have been told who drives.
    yielding: Vec<Reply<Evaluated<Answer>>>,
}

impl Control {
    /// Tells the guard in each of the worlds.
    pub fn hand_over<'a>(&mut self, human: bool, worlds: impl Iterator<Item = &'a World>) {
        self.generation += 1;
        self.human = human;
        self.yielding = worlds.map(|world| world.yield_to_person(human)).collect();
    }

    /// Rises with each handover, and so voids the actions prepared before it.
    pub fn generation(&self) -> u64 {
        self.generation
    }

    pub fn is_human(&self) -> bool {
        self.human
    }

    pub fn take_yielding(&mut self) -> Vec<Reply<Evaluated<Answer>>> {
        std::mem::take(&mut self.yielding)
    }
}
