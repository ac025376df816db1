//! The picture of the page on which an invocation waited. It decides nothing: it is for the person
//! who does, and for whoever later asks what they saw.

use std::collections::BTreeMap;

use countersign_proto::ids::ActionId;
use countersign_proto::v1::{Artifact, Invocation, Region};
use countersign_proto::{Failure, json};

use super::Event;
use super::draft::{Draft, details};

pub(super) const EVENT: &str = "action.pictured";

impl Event {
    /// It travels as a note, since programs match on this enum exhaustively.
    pub(crate) fn pictured(
        id: &ActionId,
        picture: Artifact,
        element: Option<Region>,
    ) -> Result<Self, Failure> {
        let news = json::to_value(&Invocation {
            action_id: id.to_string(),
            picture: Some(picture),
            picture_element: element,
            ..Invocation::default()
        })?;
        Ok(Self::Note(EVENT, details(&[("news", &news.to_string())])))
    }
}

impl Draft<'_> {
    /// The first picture stays, so that nobody can replace what an approver was shown.
    pub(super) fn pictured(&mut self, details: &BTreeMap<String, String>) -> Option<()> {
        let news = serde_json::from_str(details.get("news")?).ok()?;
        let news: Invocation = json::from_value(news).ok()?;
        let open = self.get(&news.action_id.parse().ok()?);
        let mut record = open
            .filter(|record| !record.is_final() && record.invocation.picture.is_none())?
            .clone();

        record.invocation.picture = news.picture;
        record.invocation.picture_element = news.picture_element;
        self.put(record);
        Some(())
    }
}
