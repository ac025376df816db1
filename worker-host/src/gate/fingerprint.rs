//! A digest of a request that stays the same from one poll to the next.

use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::time::UNIX_EPOCH;

use super::request::Request;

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

/// Keyed at random, so that a page cannot make one request pass for another.
#[derive(Default)]
pub(super) struct Fingerprints(RandomState);

impl Fingerprints {
    /// Equal for requests that differ only in the time and in incidental headers.
    pub(super) fn of(&self, request: &Request) -> u64 {
        let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let mut hasher = self.0.build_hasher();
        (&request.methods, request.unreadable).hash(&mut hasher);

        // Some servers take the name of the function to call from a header.
        let is_incidental = |name: &str| INCIDENTAL.iter().any(|word| name.contains(word));
        let headers = request
            .headers
            .iter()
            .filter(|(name, _)| !is_incidental(name));
        let headers = headers.flat_map(|(name, value)| [name.as_bytes(), value.as_bytes()]);

        let parts = [request.url.as_str().as_bytes(), &request.body];
        for part in parts.into_iter().chain(headers) {
            for run in part.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()) {
                (!is_the_time(run, now)).then_some(run).hash(&mut hasher);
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
        let fingerprints = Fingerprints::default();
        let now = UNIX_EPOCH.elapsed().unwrap().as_millis();
        let beat = |time: u128, order: u64| {
            let url = format!("https://shop.test/beat?_={time}");
            fingerprints.of(&Request::post(
                &url,
                "",
                &format!("[{},{order}]", time / 1000),
            ))
        };

        let first = beat(now - 5000, 1_000_000_001);
        assert_eq!(beat(now, 1_000_000_001), first);
        assert_ne!(beat(now, 1_000_000_002), first);
        assert_ne!(beat(now + 86_400_000, 1_000_000_001), first);
    }

    #[test]
    fn a_header_makes_another_request_unless_it_only_traces_it() {
        let fingerprints = Fingerprints::default();
        for (name, same) in [("Next-Action", false), ("traceparent", true)] {
            let with = |value| fingerprints.of(&Request::with_header("POST", name, value));
            assert_eq!(with("status") == with("delete"), same, "{name}");
        }
    }
}
