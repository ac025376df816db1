//! Limits how fast each identity may call.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use countersign_proto::identity::Principal;
use countersign_proto::{Failure, Reason};
use parking_lot::Mutex;

/// A caller may be this far ahead of its rate.
const BURST: Duration = Duration::from_secs(2);

/// For each identity, the time by which its calls so far are paid for.
#[derive(Default)]
pub struct RateLimiter(Mutex<HashMap<Principal, Instant>>);

impl RateLimiter {
    pub fn admit(&self, caller: &Principal, per_second: u32, now: Instant) -> Result<(), Failure> {
        let mut paid = self.0.lock();
        if paid.len() >= 10_000 {
            paid.retain(|_, until| *until > now);
        }
        let until = paid.get(caller).map_or(now, |until| now.max(*until))
            + Duration::from_secs(1) / per_second.max(1);
        if until > now + BURST {
            let why = format!(
                "This identity makes over {per_second} calls a second (`requests_per_second`), so this one did nothing. \
                 Slow down."
            );
            return Err(Failure::new(Reason::Busy, why));
        }
        paid.insert(caller.clone(), until);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_identity_running_over_slows_no_other_and_recovers() {
        let (limiter, now) = (RateLimiter::default(), Instant::now());
        let [a, b] = ["a", "b"].map(|name| format!("spiffe://d/t/agent/{name}").parse().unwrap());
        assert_eq!(
            (0..100)
                .filter(|_| limiter.admit(&a, 10, now).is_ok())
                .count(),
            20
        );
        assert!(limiter.admit(&b, 10, now).is_ok());
        assert!(
            limiter
                .admit(&a, 10, now + Duration::from_millis(100))
                .is_ok()
        );
    }
}
