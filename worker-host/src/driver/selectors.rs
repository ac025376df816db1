//! Turns a selector into the ref of its one element. See `selectors.js`.

use countersign_proto::action::is_ref;
use countersign_proto::text::quoted;
use countersign_proto::{Failure, Reason};
use serde_json::json;

use super::page::{Page, Stop};

/// Which element a selector stands for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Choice {
    Matching,
    /// The nearest at or above it that has a line in a snapshot, or else the whole page.
    Listed,
}

impl Page {
    /// A ref, or no text at all, stays as it is.
    pub(super) async fn resolve(&self, target: &str, choice: Choice) -> Result<String, Stop> {
        if target.is_empty() || is_ref(target) {
            return Ok(target.to_owned());
        }
        self.check()?;
        let document = self.main_document().await?;

        let mask = self.driver.mask();
        if !mask.is_empty() {
            let tested = self.call::<String>(&document, "wordsTested", &[json!(target)]);
            if !mask.within(&tested.await?).is_empty() {
                let why = "The page shows a secret, so no selector may test its words. Give a ref.";
                return Err(Failure::new(Reason::Denied, why).into());
            }
        }

        let arguments = [json!(target), json!(choice == Choice::Listed)];
        let found: Option<String> =
            (self.call_numbering(&document, "refBySelector", &arguments)).await?;
        found.ok_or_else(|| {
            let why = format!(
                "Nothing on show matches {}. Take a ref from a snapshot, such as e7.",
                quoted(target)
            );
            Failure::new(Reason::NotFound, why).into()
        })
    }
}
