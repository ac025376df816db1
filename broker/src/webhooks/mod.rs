//! Tells a team's own endpoints that a person is needed. Each endpoint has its own bounded queue,
//! so a slow one holds up neither a session nor another endpoint.
//!
//! The queues are in memory. A start announces again whatever still waits, under the same ids.

mod endpoint;
mod notice;
mod signature;

use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use countersign_proto::Failure;
use futures_util::StreamExt;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use self::endpoint::Endpoint;
use self::notice::Notice;
use crate::config::Webhook;
use crate::ledger::Change;
use crate::state::State;

const QUEUE: usize = 1024;
/// The most notices that one endpoint is being sent, or is waiting to be sent again.
const UNDER_WAY: usize = 64;
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_mins(1);
const ATTEMPTS: u32 = 20;

#[derive(Default)]
pub struct Webhooks(OnceLock<Vec<Queue>>);

struct Queue {
    endpoint: Arc<Endpoint>,
    notices: mpsc::Sender<Notice>,
}

pub fn load(configs: &[Webhook], own_tenant: &str) -> Result<Vec<Endpoint>, Failure> {
    configs
        .iter()
        .map(|config| Endpoint::load(config, own_tenant))
        .collect()
}

/// Starts delivering. Call it before the broker takes calls.
pub async fn start(state: &Arc<State>, endpoints: Vec<Endpoint>) -> Result<(), Failure> {
    let mut queues = Vec::new();
    for endpoint in endpoints {
        let (notices, queued) = mpsc::channel(QUEUE);
        let queue = Queue {
            endpoint: Arc::new(endpoint),
            notices,
        };
        Notice::waiting(state, queue.endpoint.tenant())
            .await?
            .iter()
            .for_each(|notice| queue.offer(notice));
        let (shared, endpoint) = (Arc::clone(state), Arc::clone(&queue.endpoint));
        let deliveries = ReceiverStream::new(queued)
            .for_each_concurrent(UNDER_WAY, move |notice| {
                deliver(Arc::clone(&shared), Arc::clone(&endpoint), notice)
            });
        state
            .tasks
            .spawn(state.stopping.clone().run_until_cancelled_owned(deliveries));
        queues.push(queue);
    }
    let _ = state.webhooks.0.set(queues);
    Ok(())
}

impl Webhooks {
    /// What to announce once the change is committed.
    pub fn notices(&self, change: &Change) -> Vec<Notice> {
        if self.queues().is_empty() {
            Vec::new()
        } else {
            Notice::of_change(change)
        }
    }

    /// Never waits.
    pub fn announce(&self, notices: &[Notice]) {
        for notice in notices {
            self.queues().iter().for_each(|queue| queue.offer(notice));
        }
    }

    fn queues(&self) -> &[Queue] {
        self.0.get().map_or(&[], Vec::as_slice)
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
async fn deliver(state: Arc<State>, endpoint: Arc<Endpoint>, notice: Notice) {
    let body = notice.body(state.console_url());
    for attempt in 1..=ATTEMPTS {
        if SystemTime::now() >= notice.expires || (attempt > 1 && notice.is_settled(&state).await) {
            return;
        }
        let Err(setback) = endpoint.post(&notice.id, &body).await else {
            return;
        };
        let last = setback.permanent || attempt == ATTEMPTS;
        tracing::warn!(%endpoint, id = notice.id, attempt, last, why = setback.why, "a webhook was not delivered");
        if last {
            return;
        }
        tokio::time::sleep(pause(attempt, setback.retry_after)).await;
    }
}

/// Doubles with each attempt. The jitter spreads out notices that failed together.
fn pause(attempt: u32, asked: Duration) -> Duration {
    let doubled = FIRST_PAUSE
        .saturating_mul(2_u32.saturating_pow(attempt - 1))
        .min(LONGEST_PAUSE);
    doubled
        .mul_f64(0.75 + fastrand::f64() / 4.0)
        .max(asked.min(LONGEST_PAUSE))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_a_minute_and_heed_the_endpoint() {
        let seconds = |attempt, asked| pause(attempt, Duration::from_secs(asked)).as_secs_f64();
        assert!((0.75..=1.0).contains(&seconds(1, 0)));
        assert!((6.0..=8.0).contains(&seconds(4, 0)));
        assert!((45.0..=60.0).contains(&seconds(ATTEMPTS, 0)));
        assert_eq!([seconds(1, 30), seconds(1, u64::MAX)], [30.0, 60.0]);
    }
}
