//! Notices that an action has changed or was decided elsewhere while a person is asked about it here.

use std::pin::pin;
use std::time::Duration;

use countersign_client::Approver;
use countersign_client::v1::Invocation;
use futures_util::StreamExt;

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
