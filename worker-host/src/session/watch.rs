//! Watches the page while an action waits for a person, so that its card can say when approving
//! has become pointless. The check that counts is still the one made when the action runs.

use std::collections::BTreeMap;
use std::convert::Infallible;

use countersign_proto::ids::ActionId;
use countersign_proto::v1::PageChange;
use tokio::time::{Instant, sleep, timeout};

use super::Session;
use super::page::Page;
use crate::driver::{Budget, Prepared};
use crate::timing;

/// The pause is this many times what the last look took, so that a large page is not kept busy.
const REST_FACTOR: u32 = 8;
/// Each report is a commit in the ledger, and a page can change at will.
const REPORTS_PER_ACTION: u32 = 20;

/// What the broker has been told about one action.
#[derive(Default)]
struct Reported {
    change: Option<String>,
    count: u32,
}

impl Reported {
    /// Whether the broker should hear of it. Past the bound, a warning is never taken back.
    fn update(&mut self, change: Option<String>) -> bool {
        let frozen = self.count >= REPORTS_PER_ACTION && self.change.is_some();
        if frozen || change == self.change {
            return false;
        }
        (self.change, self.count) = (change, self.count + 1);
        true
    }
}

impl Session {
    pub(super) async fn watch_waiting_pages(&self, page: &Page) -> Infallible {
        let mut reported = BTreeMap::<ActionId, Reported>::new();
        let mut pause = timing::WATCH_INTERVAL;
        loop {
            sleep(pause).await;
            let (began, waiting) = (Instant::now(), self.waiting());
            let pending = self.pending.select(|id, _| Some(id.clone()));
            reported.retain(|id, _| pending.contains(id));

            for (id, prepared) in waiting {
                // The budget outlasts the look, since running out of it marks a page as hung.
                let budget = Budget::new(timing::WATCH_TIMEOUT * 2, self.ending.child_token());
                let look = page.driver.page_change(&prepared, &budget);
                let Ok(Ok(change)) = timeout(timing::WATCH_TIMEOUT, look).await else {
                    break;
                };
                if reported
                    .entry(id.clone())
                    .or_default()
                    .update(change.clone())
                {
                    tracing::debug!(action = %id, changed = change.is_some(), "a waiting action's page has changed");
                    self.reporter.page_change(PageChange {
                        action_id: id.to_string(),
                        change: change.unwrap_or_default(),
                    });
                }
            }
            pause = (began.elapsed() * REST_FACTOR)
                .clamp(timing::WATCH_INTERVAL, timing::LONGEST_WATCH_INTERVAL);
        }
    }

    /// None while an action runs, and none so new that it may be about to run unasked.
    fn waiting(&self) -> Vec<(ActionId, Prepared)> {
        if self.control.lock().running.is_some() {
            return Vec::new();
        }
        self.pending
            .select_older_than(timing::WATCH_INTERVAL / 2, |id, subject| {
                let prepared = subject.as_action().filter(|it| it.has_evidence())?;
                Some((id.clone(), prepared.clone()))
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_that_keeps_changing_back_ends_with_a_warning_that_stays() {
        let mut reported = Reported::default();
        assert!(!reported.update(None));
        let flips = (0..1000).map(|turn| (turn % 2 == 0).then(|| "the total".to_owned()));
        let sent = flips
            .filter(|change| reported.update(change.clone()))
            .count();
        assert_eq!((sent, reported.change.as_deref()), (21, Some("the total")));
    }
}
