//! Fetches a document's outline, of which only the changed stretch crosses from the page.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::json;

use crate::driver::page::{Document, Page, Stop};
use crate::driver::redact::Mask;

/// The outline that a document last gave.
pub struct KnownOutline {
    id: u64,
    /// Its cuts were finished with this.
    mask: Mask,
    text: String,
}

/// See `reuse.js`.
#[derive(Deserialize)]
struct Edit {
    id: u64,
    /// How many lines stay at the start, and at the end.
    head: usize,
    tail: usize,
    middle: String,
}

impl Page {
    pub(super) async fn outline_of(
        &self,
        document: &Document,
        renderings: Option<&str>,
    ) -> Result<String, Stop> {
        let mask = self.driver.mask();
        let known = document.world.notes.lock().outline.clone();
        let known = known.filter(|known| known.mask.is_same(&mask));

        let arguments = [json!(renderings), json!(known.as_ref().map(|it| it.id))];
        let edit: Edit = self.call_numbering(document, "outline", &arguments).await?;
        let text = edit.apply(known.as_ref().map_or("", |it| &it.text));

        document.world.notes.lock().outline = Some(Arc::new(KnownOutline {
            id: edit.id,
            mask,
            text: text.clone(),
        }));
        Ok(text)
    }
}

impl Edit {
    fn apply(&self, known: &str) -> String {
        let mut lines = known.split_inclusive('\n').map(str::len);
        let head: usize = lines.by_ref().take(self.head).sum();
        let tail: usize = lines.rev().take(self.tail).sum();
        [&known[..head], &self.middle, &known[known.len() - tail..]].concat()
    }
}
