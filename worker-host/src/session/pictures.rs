//! Takes the picture for each write's card, once the card is on its way to a person.

use std::collections::BTreeSet;
use std::convert::Infallible;

use countersign_proto::Failure;
use countersign_proto::ids::ActionId;
use countersign_proto::v1::StoreHeader;
use tokio::time::{Instant, sleep};

use super::Session;
use super::page::Page;
use crate::driver::Budget;
use crate::timing;

impl Session {
    pub(super) async fn picture_waiting_writes(&self, page: &Page) -> Infallible {
        let mut taken = BTreeSet::<ActionId>::new();
        loop {
            sleep(timing::PICTURE_DELAY).await;
            let waiting = self
                .pending
                .select_older_than(timing::PICTURE_DELAY, |id, subject| {
                    let binding = &subject.as_write()?.binding;
                    binding
                        .write
                        .as_ref()
                        .map(|_| (id.clone(), binding.tab_id.clone()))
                });
            taken.retain(|id| waiting.iter().any(|(waiting, _)| waiting == id));

            for (id, tab_id) in waiting {
                if taken.insert(id.clone())
                    && let Err(failure) = self.picture(page, &id, &tab_id).await
                {
                    tracing::debug!(action = %id, reason = failure.reason().name(), "a card has no picture");
                }
            }
        }
    }

    async fn picture(&self, page: &Page, id: &ActionId, tab_id: &str) -> Result<(), Failure> {
        let budget = Budget::new(timing::PICTURE_TIMEOUT, self.ending.child_token());
        let preview = page.driver.preview_tab(tab_id, &budget).await?;
        // Once it is released, the picture may show what came of it.
        if self
            .pending
            .select(|it, _| (it == id).then_some(()))
            .is_empty()
        {
            return Ok(());
        }

        let header = StoreHeader {
            session_id: self.id.to_string(),
            action_id: id.to_string(),
            name: "page.jpg".into(),
            media_type: "image/jpeg".into(),
            picture: true,
            ..StoreHeader::default()
        };
        let storing = self.services.transfer.store_bytes(header, preview.jpeg);
        let deadline = Instant::now() + timing::PICTURE_TIMEOUT;
        self.transferring(deadline, storing).await.map(drop)
    }
}
