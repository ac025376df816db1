//! The requests that a page has sent by itself, such as polls and heartbeats.

use std::collections::VecDeque;
use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::time::{SystemTime, UNIX_EPOCH};

use super::request::Request;

const REMEMBERED: usize = 256;
/// A number this close to the time, in seconds, is taken for a reading of the clock.
const CLOCK_SLACK: u64 = 60;
/// A header whose name has one of these may differ from one poll to the next.
const INCIDENTAL: [&str; 10] = [
    "cookie",
    "referer",
    "trace",
    "baggage",
    "request-id",
    "requestid",
    "correlation",
    "newrelic",
    "datadog",
    "x-b3",
];

#[derive(Default)]
pub(super) struct Habits {
    /// Keyed at random, so that a page cannot make one request pass for another.
    hasher: RandomState,
    /// The latest first.
    seen: VecDeque<(u64, u8)>,
}

impl Habits {
    /// How often the page has sent this request, the same to the byte but for the time and
    /// incidental headers.
    pub(super) fn count(&self, request: &Request) -> u8 {
        let digest = self.digest(request);
        self.seen
            .iter()
            .find(|(seen, _)| *seen == digest)
            .map_or(0, |(_, count)| *count)
    }

    pub(super) fn add(&mut self, request: &Request) {
        let (digest, count) = (self.digest(request), self.count(request));
        self.seen.retain(|(seen, _)| *seen != digest);
        self.seen.truncate(REMEMBERED - 1);
        self.seen.push_front((digest, count.saturating_add(1)));
    }

    fn digest(&self, request: &Request) -> u64 {
        let now = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default()
            .as_secs();
        let mut hasher = self.hasher.build_hasher();
        (&request.methods, request.unreadable).hash(&mut hasher);
        // Some servers take the name of the function to call from a header.
        let headers = request
            .headers
            .iter()
            .filter(|(name, _)| !INCIDENTAL.iter().any(|word| name.contains(word)));
        let headers = headers.flat_map(|(name, value)| [name.as_bytes(), value.as_bytes()]);
        for part in [request.url.as_str().as_bytes(), &request.body]
            .into_iter()
            .chain(headers)
        {
            for run in part.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()) {
                Some(run)
                    .filter(|run| !is_the_time(run, now))
                    .hash(&mut hasher);
            }
            hasher.write_u8(0xff);
        }
        hasher.finish()
    }
}

/// In seconds or milliseconds since 1970.
fn is_the_time(digits: &[u8], now: u64) -> bool {
    let seconds = || {
        std::str::from_utf8(digits.get(..10)?)
            .ok()?
            .parse::<u64>()
            .ok()
    };
    matches!(digits.len(), 10 | 13)
        && seconds().is_some_and(|seconds| seconds.abs_diff(now) <= CLOCK_SLACK)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_time_may_differ() {
        let now = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap()
            .as_millis();
        let beat = |time: u128, order: u64| {
            Request::post(
                &format!("https://shop.test/beat?_={time}"),
                "",
                &format!("[{},{order}]", time / 1000),
            )
        };
        let mut habits = Habits::default();
        habits.add(&beat(now - 5000, 1_000_000_001));
        habits.add(&beat(now - 2000, 1_000_000_001));
        assert_eq!(habits.count(&beat(now, 1_000_000_001)), 2);
        assert_eq!(habits.count(&beat(now, 1_000_000_002)), 0);
        assert_eq!(habits.count(&beat(now + 86_400_000, 1_000_000_001)), 0);
    }

    #[test]
    fn a_header_makes_another_request_unless_it_only_traces_it() {
        let mut habits = Habits::default();
        for (name, count) in [("Next-Action", 0), ("traceparent", 1)] {
            habits.add(&Request::with_header("POST", name, "status"));
            assert_eq!(
                habits.count(&Request::with_header("POST", name, "delete")),
                count,
                "{name}"
            );
        }
    }
}
