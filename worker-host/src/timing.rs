//! How long the host waits for a page, and why. A profile's own limits are not here.

use std::time::Duration;

const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

// Whose doing a request is.

/// How long after it has ended an action is still taken for the cause of a write: pages debounce,
/// animate and then send.
pub const ATTRIBUTION_WINDOW: Duration = seconds(5);
/// An action waits for no request that starts later than this after its input, its direct requests
/// or a load.
pub const FOLLOW_UP_WINDOW: Duration = seconds(2);
/// A write of the page's own that took this long, and is repeated within as long, is a long poll.
pub const LONG_POLL: Duration = seconds(1);
/// How long an action waits for the answer to a write. Payments are often slower than pages.
pub const WRITE_ANSWER_TIMEOUT: Duration = seconds(30);
