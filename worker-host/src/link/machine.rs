//! When the host dials, beats, hangs up and gives up. It is given the time, and says what to do.

use std::time::{Duration, Instant};

use countersign_proto::{Failure, Reason};

use crate::outbox::Attempt;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// Short, since a frozen broker takes a connection and another may be ready. It doubles, for one
/// that is only slow.
const FIRST_DIAL_TIMEOUT: Duration = Duration::from_secs(3);
const LONGEST_DIAL_TIMEOUT: Duration = Duration::from_secs(12);
const SHORTEST_HEARTBEAT: Duration = Duration::from_millis(20);
/// A link that has lasted this long is healthy, and the troubles before it are forgotten.
const STEADY: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// The time of [`Machine::next_tick`] may have come.
    Tick,
    Welcomed {
        attempt: Attempt,
        heartbeat: Duration,
        grace: Duration,
    },
    Heard {
        attempt: Attempt,
    },
    Lost {
        attempt: Attempt,
        cause: Failure,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    Dial(Attempt),
    SendHeartbeat,
    HangUp(Failure),
    /// The grace period is over.
    EndSessions,
    GiveUp(Failure),
}

#[derive(Debug)]
pub struct Machine {
    state: State,
    attempt: Attempt,
    failures: u32,
    /// Dials given up without an answer. One may still reach the broker and displace its own
    /// successor.
    unanswered: u32,
    ever_welcomed: bool,
    /// While there is no link, when the sessions end.
    grace_ends: Option<Instant>,
    jitter: fastrand::Rng,
}

#[derive(Clone, Copy, Debug)]
enum State {
    Pausing {
        until: Instant,
    },
    Dialling {
        until: Instant,
    },
    Linked {
        since: Instant,
        heard: Instant,
        beat_due: Instant,
        heartbeat: Duration,
        grace: Duration,
    },
    Ended,
}

impl Machine {
    pub fn new(now: Instant, seed: u64) -> Self {
        Self {
            state: State::Pausing { until: now },
            attempt: 0,
            failures: 0,
            unanswered: 0,
            ever_welcomed: false,
            grace_ends: None,
            jitter: fastrand::Rng::with_seed(seed),
        }
    }

    pub fn next_tick(&self) -> Option<Instant> {
        let own = match self.state {
            State::Pausing { until } | State::Dialling { until } => until,
            State::Linked {
                heard,
                beat_due,
                heartbeat,
                ..
            } => beat_due.min(heard + 3 * heartbeat),
            State::Ended => return None,
        };
        Some(self.grace_ends.map_or(own, |ends| own.min(ends)))
    }

    pub fn handle(&mut self, event: Event, now: Instant) -> Vec<Effect> {
        match (event, &mut self.state) {
            (Event::Tick, _) => self.tick(now),
            (
                Event::Welcomed {
                    attempt,
                    heartbeat,
                    grace,
                },
                State::Dialling { .. },
            ) if attempt == self.attempt => {
                let heartbeat = heartbeat.max(SHORTEST_HEARTBEAT);
                self.state = State::Linked {
                    since: now,
                    heard: now,
                    beat_due: now + heartbeat,
                    heartbeat,
                    grace,
                };
                (self.ever_welcomed, self.grace_ends) = (true, None);
                Vec::new()
            }
            (Event::Heard { attempt }, State::Linked { heard, .. }) if attempt == self.attempt => {
                *heard = now;
                Vec::new()
            }
            (Event::Lost { attempt, cause }, State::Dialling { .. } | State::Linked { .. })
                if attempt == self.attempt =>
            {
                vec![self.lose(cause, now)]
            }
            (Event::Welcomed { .. } | Event::Heard { .. } | Event::Lost { .. }, _) => Vec::new(),
        }
    }

    fn tick(&mut self, now: Instant) -> Vec<Effect> {
        let silence = || Failure::new(Reason::BrokerUnavailable, "The broker has gone silent.");
        let effect = match &mut self.state {
            State::Pausing { until } if now >= *until => {
                self.attempt += 1;
                let until =
                    now + backoff(FIRST_DIAL_TIMEOUT, self.unanswered, LONGEST_DIAL_TIMEOUT);
                self.state = State::Dialling { until };
                Some(Effect::Dial(self.attempt))
            }
            State::Dialling { until } if now >= *until => {
                self.unanswered += 1;
                Some(self.lose(silence(), now))
            }
            State::Linked {
                heard, heartbeat, ..
            } if now >= *heard + 3 * *heartbeat => Some(self.lose(silence(), now)),
            State::Linked {
                beat_due,
                heartbeat,
                ..
            } if now >= *beat_due => {
                *beat_due = now + *heartbeat;
                Some(Effect::SendHeartbeat)
            }
            State::Pausing { .. }
            | State::Dialling { .. }
            | State::Linked { .. }
            | State::Ended => None,
        };

        let expired = self.grace_ends.take_if(|ends| now >= *ends);
        let ending = expired.map(|_| Effect::EndSessions);
        ending.into_iter().chain(effect).collect()
    }

    fn lose(&mut self, cause: Failure, now: Instant) -> Effect {
        if let State::Linked { since, grace, .. } = self.state {
            self.grace_ends = Some(now + grace);
            if now >= since + STEADY {
                (self.failures, self.unanswered) = (0, 0);
            }
            self.failures = self.failures.min(3);
        }
        let hopeless = match cause.reason() {
            Reason::Conflict if self.unanswered > 0 => {
                self.unanswered -= 1;
                false
            }
            // Another process has this identity. Dialling again would only take turns with it.
            Reason::Conflict | Reason::Denied | Reason::DriverIncompatible => true,
            // Later on, a renewed certificate or a broker that is put right may still mend it.
            Reason::Unauthenticated | Reason::Invalid | Reason::NotFound => !self.ever_welcomed,
            _ => false,
        };
        if hopeless {
            (self.state, self.grace_ends) = (State::Ended, None);
            return Effect::GiveUp(cause);
        }

        let ceiling = backoff(FIRST_PAUSE, self.failures, LONGEST_PAUSE);
        let until = now + ceiling.mul_f64(0.5 + self.jitter.f64() / 2.0);
        self.failures += 1;
        self.state = State::Pausing { until };
        Effect::HangUp(cause)
    }
}

fn backoff(first: Duration, doublings: u32, longest: Duration) -> Duration {
    first.saturating_mul(1 << doublings.min(16)).min(longest)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    struct Bench {
        machine: Machine,
        now: Instant,
    }

    impl Bench {
        fn dialling(seed: u64) -> Self {
            let now = Instant::now();
            let machine = Machine::new(now, seed);
            let mut bench = Self { machine, now };
            assert_eq!(bench.tick(), [Effect::Dial(1)]);
            bench
        }

        fn tick(&mut self) -> Vec<Effect> {
            self.now = self.machine.next_tick().unwrap();
            self.machine.handle(Event::Tick, self.now)
        }

        fn welcome(&mut self, attempt: Attempt) {
            let welcomed = Event::Welcomed {
                attempt,
                heartbeat: SECOND,
                grace: 120 * SECOND,
            };
            self.machine.handle(welcomed, self.now);
        }

        fn lose(&mut self, attempt: Attempt, reason: Reason) -> Vec<Effect> {
            let cause = Failure::new(reason, "lost");
            let lost = Event::Lost { attempt, cause };
            self.machine.handle(lost, self.now)
        }
    }

    #[test]
    fn three_silent_intervals_drop_the_link_and_the_grace_period_ends_the_sessions() {
        let mut bench = Bench::dialling(1);
        bench.welcome(1);
        assert_eq!(
            [bench.tick(), bench.tick()],
            [[Effect::SendHeartbeat], [Effect::SendHeartbeat]]
        );
        assert!(matches!(bench.tick()[..], [Effect::HangUp(_)]));
        let lost = bench.now;
        while !bench.tick().contains(&Effect::EndSessions) {}
        assert_eq!(bench.now - lost, 120 * SECOND);
        assert!((0..100).all(|_| !bench.tick().contains(&Effect::EndSessions)));
    }

    #[test]
    fn a_new_link_within_the_grace_period_keeps_the_sessions_and_the_old_one_is_ignored() {
        let mut bench = Bench::dialling(1);
        bench.welcome(1);
        bench.lose(1, Reason::BrokerUnavailable);
        assert_eq!(bench.tick(), [Effect::Dial(2)]);
        bench.welcome(2);
        assert_eq!(bench.lose(1, Reason::Conflict), []);
        for _ in 0..200 {
            assert_eq!(bench.tick(), [Effect::SendHeartbeat]);
            bench.machine.handle(Event::Heard { attempt: 2 }, bench.now);
        }
    }

    #[test]
    fn pauses_grow_to_a_bound_and_differ_between_hosts() {
        let pauses = |seed| {
            let mut bench = Bench::dialling(seed);
            let pause = |attempt| {
                let before = bench.now;
                bench.lose(attempt, Reason::BrokerUnavailable);
                bench.tick();
                bench.now - before
            };
            (1..100).map(pause).collect::<Vec<_>>()
        };
        let first = pauses(1);
        assert!(first[0] <= FIRST_PAUSE);
        let longest = SECOND..=LONGEST_PAUSE;
        assert!(first[10..].iter().all(|pause| longest.contains(pause)));
        assert_ne!(first, pauses(2));
    }

    #[test]
    fn a_displaced_host_gives_up_unless_its_own_late_dial_may_be_the_cause() {
        let mut bench = Bench::dialling(1);
        assert!(matches!(bench.tick()[..], [Effect::HangUp(_)]));
        bench.tick();
        bench.welcome(2);
        let effects = bench.lose(2, Reason::Conflict);
        assert!(matches!(effects[..], [Effect::HangUp(_)]));
        bench.tick();
        bench.welcome(3);
        let effects = bench.lose(3, Reason::Conflict);
        assert!(matches!(effects[..], [Effect::GiveUp(_)]));
        assert_eq!(bench.machine.next_tick(), None);
    }

    #[test]
    fn a_silent_broker_is_given_up_on_soon_and_then_given_longer() {
        let mut bench = Bench::dialling(1);
        let waits = [(); 4].map(|()| {
            let dialled = bench.now;
            assert!(matches!(bench.tick()[..], [Effect::HangUp(_)]));
            let waited = bench.now - dialled;
            bench.tick();
            waited.as_secs()
        });
        assert_eq!(waits, [3, 6, 12, 12]);
    }

    #[test]
    fn a_foreign_certificate_fails_at_once() {
        let effects = Bench::dialling(1).lose(1, Reason::Unauthenticated);
        assert!(matches!(effects[..], [Effect::GiveUp(_)]));
    }
}
