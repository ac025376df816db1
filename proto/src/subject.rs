//! What gets approved.

use crate::v1::action::Kind;
use crate::v1::{Binding, RequestSummary};

/// An agent's action, or a write that the browser holds. Both are prepared, approved, accepted and
/// recorded as one invocation.
#[derive(Clone, Copy, Debug)]
pub enum Subject<'a> {
    Action(&'a Kind),
    Write(&'a RequestSummary),
}

impl Binding {
    /// `None` if it names neither, as when a newer peer sends a kind of action that is unknown here.
    #[doc(hidden)]
    pub fn subject(&self) -> Option<Subject<'_>> {
        let action = self.action.as_ref().and_then(|action| action.kind.as_ref());
        let write = self.request.as_ref().map(Subject::Write);
        action.map(Subject::Action).or(write)
    }
}
