//! Notices that an action has changed or was decided elsewhere while a person is asked about it here.

use std::pin::pin;
use std::time::Duration;

use countersign_client::Approver;
use countersign_client::v1::{Invocation, InvocationState};
use futures_util::StreamExt;

/// The next card may be waiting, and the agent gets a later answer in any case.
const ANSWER_WAIT: Duration = Duration::from_secs(5);
/// Between looks for that answer. The pause grows with the wait, so a quick site is heard of at once.
const SHORTEST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// Resolves once the action no longer waits. While the broker is out of reach, it is taken to wait.
pub async fn until_decided(approver: &Approver, action_id: &str) {
    follow(approver, action_id, |_| false).await;
}

/// The action's record once it is news, or nothing once it no longer waits.
pub async fn follow(
    approver: &Approver,
    action_id: &str,
    is_news: impl Fn(&Invocation) -> bool,
) -> Option<Invocation> {
    loop {
        if let Ok(lists) = approver.watch().await {
            let mut lists = pin!(lists);
            while let Some(Ok(list)) = lists.next().await {
                let mut waiting = list.invocations.into_iter();
                let record = waiting.find(|record| record.action_id == action_id)?;
                if is_news(&record) {
                    return Some(record);
                }
            }
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

/// The record of an approved write once the site has answered, or as it is after a short wait.
pub async fn until_answered(approver: &Approver, mut record: Invocation) -> Invocation {
    let began = tokio::time::Instant::now();
    while record.state() == InvocationState::Accepted && began.elapsed() < ANSWER_WAIT {
        tokio::time::sleep((began.elapsed() / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
        match approver.action(&record.action_id).await {
            Ok(later) => record = later,
            Err(_) => break,
        }
    }
    record
}
