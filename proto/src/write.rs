//! What became of a write, in the words that the audit log and the clients share.

use std::fmt;

use crate::v1::{Write, WriteState};

impl Write {
    /// Whether the site answered it without an error.
    pub fn was_taken(&self) -> bool {
        self.state() == WriteState::Answered && self.status < 400
    }
}

impl fmt::Display for Write {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {} => ", self.method, self.url)?;
        match self.state() {
            WriteState::Answered => self.status.fmt(formatter),
            WriteState::NotSent => formatter.write_str("not sent"),
            WriteState::Unanswered | WriteState::Unspecified => formatter.write_str("no answer"),
        }
    }
}
