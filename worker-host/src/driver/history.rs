//! A tab's history.

use serde::Deserialize;

use super::browser::tab::Tab;
use super::browser::traffic::bounded_url;
use super::page::{Page, Stop};
use crate::cdp::command;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct History {
    pub current_index: usize,
    pub entries: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Entry {
    pub id: i64,
    pub url: String,
    transition_type: String,
}

impl Page {
    pub(super) async fn history(&self) -> Result<History, Stop> {
        Ok(self
            .budget
            .limit(self.session.call(command::GetHistory {}))
            .await??)
    }
}

impl Entry {
    /// Whether going there would send a form again.
    pub(super) fn resends(&self, tab: &Tab) -> bool {
        let url = bounded_url(self.url.split('#').next().unwrap_or_default());
        tab.traffic.loads.resends(&url, &self.transition_type)
    }
}
