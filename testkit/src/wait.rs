//! Waits for a condition, so that no test depends on how fast the machine is.

use std::time::Duration;

use tokio::time::Instant;

/// How long anything may take on a loaded machine before a test gives up.
pub const TIMEOUT: Duration = Duration::from_secs(90);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Polls until `check` gives something.
pub async fn eventually<T>(what: &str, mut check: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + TIMEOUT;
    loop {
        if let Some(found) = check().await {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting: {what}");
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

/// Polls until the condition holds.
pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    eventually(what, async move || holds().await.then_some(())).await;
}

/// `None` if the work outlasts [`TIMEOUT`].
pub async fn in_time<T>(work: impl Future<Output = T>) -> Option<T> {
    tokio::time::timeout(TIMEOUT, work).await.ok()
}
