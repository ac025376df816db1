//! Tells a team's own endpoints that a person is needed. Each endpoint has its own bounded queue,
//! so a slow one holds up neither a session nor another endpoint.
//!
//! The queues are in memory. A start announces again whatever still waits, under the same ids.

mod chat;
mod endpoint;
mod notice;
mod signature;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use backon::{BackoffBuilder, ExponentialBuilder};
use countersign_proto::Failure;
use countersign_proto::v1::Session;
use futures_util::StreamExt;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use url::Url;

use self::endpoint::Endpoint;
use self::notice::Notice;
use crate::config::Config;
use crate::ledger::{Change, Ledger};
use crate::lifecycle::Lifecycle;

const QUEUE: usize = 1024;
/// The most notices that one endpoint is being sent, or is waiting to be sent again.
const UNDER_WAY: usize = 64;
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_mins(1);
const ATTEMPTS: u32 = 20;

pub struct Webhooks(Vec<Queue>);

struct Queue {
    endpoint: Arc<Endpoint>,
    notices: mpsc::Sender<Notice>,
}

pub fn load(config: &Config, own_tenant: &str) -> Result<Vec<Endpoint>, Failure> {
    let load = |webhook| {
        let mut endpoint = Endpoint::load(webhook, config.format_of(webhook), own_tenant)?;
        let mut tables = config.webhook_tables.iter();
        endpoint.gets_cards = tables.any(|table| table.shows_cards_to(webhook));
        Ok(endpoint)
    };
    config.webhooks.iter().map(load).collect()
}

impl Webhooks {
    /// Starts delivering.
    pub fn start(
        endpoints: Vec<Endpoint>,
        ledger: &Arc<dyn Ledger>,
        console_url: Option<&Url>,
        lifecycle: &Lifecycle,
    ) -> Self {
        let start = |endpoint| {
            let (notices, queued) = mpsc::channel::<Notice>(QUEUE);
            let queue = Queue {
                endpoint: Arc::new(endpoint),
                notices,
            };

            let (ledger, endpoint) = (Arc::clone(ledger), Arc::clone(&queue.endpoint));
            let console_url = console_url.cloned();
            let send = move |notice: Notice| {
                let body = endpoint.body(&notice, console_url.as_ref().map(Url::as_str));
                deliver(Arc::clone(&ledger), Arc::clone(&endpoint), notice, body)
            };
            let deliveries = ReceiverStream::new(queued).for_each_concurrent(UNDER_WAY, send);
            lifecycle.spawn_until_stopping(deliveries);
            queue
        };
        Self(endpoints.into_iter().map(start).collect())
    }

    /// Announces the approvals that wait, and those of `sessions` that ask for help. Call it before
    /// the broker takes calls.
    pub async fn announce_waiting(
        &self,
        ledger: &dyn Ledger,
        sessions: &[Session],
        handoff: Duration,
    ) -> Result<(), Failure> {
        for queue in &self.0 {
            let waiting =
                Notice::waiting(ledger, queue.endpoint.tenant(), sessions, handoff).await?;
            waiting.iter().for_each(|notice| queue.offer(notice));
        }
        Ok(())
    }

    /// What to announce once the change is committed.
    pub fn notices(&self, change: &Change) -> Vec<Notice> {
        if self.0.is_empty() {
            return Vec::new();
        }
        Notice::of_change(change)
    }

    /// Never waits.
    pub fn announce(&self, notices: &[Notice]) {
        for notice in notices {
            self.0.iter().for_each(|queue| queue.offer(notice));
        }
    }
}

impl Queue {
    fn offer(&self, notice: &Notice) {
        if self.endpoint.wants(notice) && self.notices.try_send(notice.clone()).is_err() {
            tracing::warn!(endpoint = %self.endpoint, id = notice.id, "a webhook was dropped because its queue is full");
        }
    }
}

/// Tries until the endpoint takes the notice, or nobody is needed any more.
async fn deliver(ledger: Arc<dyn Ledger>, endpoint: Arc<Endpoint>, notice: Notice, body: String) {
    for (attempt, delay) in (1..=ATTEMPTS).zip(backoff()) {
        if SystemTime::now() >= notice.expires || (attempt > 1 && notice.is_settled(&*ledger).await)
        {
            return;
        }
        let Err(error) = endpoint.post(&notice.id, &body).await else {
            return;
        };
        let last = error.permanent || attempt == ATTEMPTS;
        tracing::warn!(%endpoint, id = notice.id, attempt, last, why = error.why, "a webhook was not delivered");
        if last {
            return;
        }
        tokio::time::sleep(pause(delay, error.retry_after)).await;
    }
}

fn backoff() -> impl Iterator<Item = Duration> {
    ExponentialBuilder::new()
        .with_min_delay(FIRST_PAUSE)
        .with_max_delay(LONGEST_PAUSE)
        .without_max_times()
        .build()
}

/// The jitter spreads out notices that failed together. It only shortens, unlike backon's.
fn pause(delay: Duration, asked: Duration) -> Duration {
    let jittered = delay.mul_f64(0.75 + fastrand::f64() / 4.0);
    jittered.max(asked.min(LONGEST_PAUSE))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_a_minute_and_heed_the_endpoint() {
        let delay = |attempt: u32| backoff().nth(attempt as usize - 1).unwrap();
        let seconds =
            |attempt, asked| pause(delay(attempt), Duration::from_secs(asked)).as_secs_f64();
        assert!((0.75..=1.0).contains(&seconds(1, 0)));
        assert!((6.0..=8.0).contains(&seconds(4, 0)));
        assert!((45.0..=60.0).contains(&seconds(ATTEMPTS, 0)));
        assert_eq!([seconds(1, 30), seconds(1, u64::MAX)], [30.0, 60.0]);
    }
}
