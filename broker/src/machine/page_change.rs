//! A host's word that the page of a waiting action has changed. It decides nothing: it is for the
//! person who is about to.

use std::collections::BTreeMap;

use countersign_proto::ids::ActionId;
use countersign_proto::limits::FAILURE_BYTES;
use countersign_proto::text::clip;
use countersign_proto::v1::InvocationState;

use super::Event;
use super::draft::{Draft, details};

pub(super) const EVENT: &str = "action.page_changed";

impl Event {
    /// An empty `change` says that the page is again as it was. It travels as a note, since
    /// programs match on this enum exhaustively.
    pub(crate) fn page_changed(id: &ActionId, change: &str) -> Self {
        let change = clip(change, FAILURE_BYTES);
        Self::Note(
            EVENT,
            details(&[("action_id", id.as_str()), ("change", &change)]),
        )
    }
}

impl Draft<'_> {
    pub(super) fn page_changed(&mut self, details: &BTreeMap<String, String>) {
        let detail = |name| details.get(name).map_or("", String::as_str);
        let id = detail("action_id").parse().ok();
        let waiting = id.and_then(|id| self.take(&id, InvocationState::Prepared));
        if let Some(mut record) = waiting.filter(|it| it.invocation.page_change != detail("change"))
        {
            record.invocation.page_change = detail("change").to_owned();
            self.put(record);
        }
    }
}
