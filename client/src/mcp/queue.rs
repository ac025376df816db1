//! The order of tool calls. Models send several at once and mean them in sequence, so each takes a
//! ticket as it is read, and runs when all earlier tickets have been dropped.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

use super::tools::Call;

/// The most calls that run or wait at once.
pub(super) const CAPACITY: usize = 64;

#[derive(Clone, Default)]
pub(super) struct Queue(watch::Sender<Line>);

#[derive(Default)]
struct Line {
    places: VecDeque<Place>,
    issued: u64,
    last_arrival: Option<Instant>,
}

struct Place {
    number: u64,
    /// Known once its arguments have been read.
    call: Option<Call>,
}

/// A call's place in the queue, which it leaves when this is dropped.
pub(super) struct Ticket {
    queue: Queue,
    number: u64,
    pub arrived: Instant,
}

impl Queue {
    /// `None` if the queue is full.
    pub fn join(&self) -> Option<Arc<Ticket>> {
        let arrived = Instant::now();
        let mut number = None;
        self.0.send_modify(|line| {
            if line.places.len() < CAPACITY {
                line.issued += 1;
                line.last_arrival = Some(arrived);
                line.places.push_back(Place {
                    number: line.issued,
                    call: None,
                });
                number = Some(line.issued);
            }
        });

        Some(Arc::new(Ticket {
            queue: self.clone(),
            number: number?,
            arrived,
        }))
    }

    async fn until(&self, condition: impl FnMut(&Line) -> bool) {
        // This holds a sender, so the channel cannot close.
        let _ = self.0.subscribe().wait_for(condition).await;
    }
}

impl Ticket {
    /// Lets the calls ahead see what waits behind them.
    pub fn announce(&self, call: &Call) {
        self.queue.0.send_modify(|line| {
            let mut places = line.places.iter_mut();
            if let Some(place) = places.find(|place| place.number == self.number) {
                place.call = Some(call.clone());
            }
        });
    }

    /// Completes when every earlier call has ended.
    pub async fn turn(&self) {
        let is_first = |line: &Line| line.places.front().map(|it| it.number) == Some(self.number);
        self.queue.until(is_first).await;
    }

    /// How long after this call the newest one arrived.
    pub fn lead(&self) -> Duration {
        self.lead_in(&self.queue.0.borrow())
    }

    /// Completes when a call has arrived at least `gap` after this one.
    pub async fn followed_after(&self, gap: Duration) {
        self.queue.until(|line| self.lead_in(line) >= gap).await;
    }

    /// Completes when such a call waits behind this one.
    pub async fn followed_by(&self, wanted: impl Fn(&Call) -> bool) {
        let waits = |line: &Line| {
            let behind = line.places.iter().filter(|it| it.number > self.number);
            behind.filter_map(|it| it.call.as_ref()).any(&wanted)
        };
        self.queue.until(waits).await;
    }

    fn lead_in(&self, line: &Line) -> Duration {
        line.last_arrival
            .map_or(Duration::ZERO, |last| last.duration_since(self.arrived))
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let leave = |line: &mut Line| line.places.retain(|place| place.number != self.number);
        self.queue.0.send_modify(leave);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn may_run(ticket: &Ticket) -> bool {
        ticket.turn().now_or_never().is_some()
    }

    #[test]
    fn a_call_that_leaves_early_lets_nobody_pass_the_one_that_runs() {
        let queue = Queue::default();
        let [first, second, third] = [(); 3].map(|()| queue.join().unwrap());
        assert!(may_run(&first) && !may_run(&second));

        drop(second);
        assert!(!may_run(&third));

        drop(first);
        assert!(may_run(&third));
    }

    #[test]
    fn a_full_queue_takes_no_call_until_one_has_left() {
        let queue = Queue::default();
        let mut tickets: Vec<_> = (0..CAPACITY).map(|_| queue.join().unwrap()).collect();
        assert!(queue.join().is_none());

        tickets.pop();
        assert!(queue.join().is_some());
    }
}
