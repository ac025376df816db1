//! What became of a write, in the words that the audit log and the clients share.

use std::fmt;

use crate::v1::{Binding, RequestSummary, Write, WriteState};

impl Write {
    /// Whether the site answered it without an error, or a socket carried it.
    pub fn was_taken(&self) -> bool {
        match self.state() {
            WriteState::Answered => self.status < 400,
            WriteState::Sent => true,
            WriteState::Unanswered | WriteState::NotSent | WriteState::Unspecified => false,
        }
    }
}

impl Binding {
    /// The requests of a held write, in the order in which they go out. None for an action.
    pub fn requests(&self) -> impl Iterator<Item = &RequestSummary> {
        let further = self.write.iter().flat_map(|write| &write.further_requests);
        self.request.iter().chain(further)
    }
}

impl fmt::Display for Write {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {} => ", self.method, self.url)?;
        match self.state() {
            WriteState::Answered if self.location.is_empty() => self.status.fmt(formatter),
            WriteState::Answered => write!(formatter, "{} to {}", self.status, self.location),
            WriteState::Sent => formatter.write_str("sent"),
            WriteState::NotSent => formatter.write_str("not sent"),
            WriteState::Unanswered | WriteState::Unspecified => formatter.write_str("no answer"),
        }
    }
}
