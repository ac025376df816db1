//! Limits how fast each identity may call.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use countersign_proto::identity::Principal;
use countersign_proto::{Failure, Reason};
use parking_lot::Mutex;

/// A caller may be this far ahead of its rate.
const BURST: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct RateLimiter(Mutex<HashMap<Principal, Account>>);

struct Account {
    /// The time by which its calls so far are paid for.
    paid: Instant,
    /// What the calls cost of which the other replicas have not been told.
    untold: Duration,
}

impl RateLimiter {
    pub fn admit(&self, caller: &Principal, per_second: u32, now: Instant) -> Result<(), Failure> {
        let mut accounts = self.0.lock();
        if accounts.len() >= 10_000 {
            accounts.retain(|_, account| account.paid > now);
        }

        let account = accounts.entry(caller.clone()).or_insert(Account::new(now));
        let cost = Duration::from_secs(1) / per_second.max(1);
        let paid = account.paid.max(now) + cost;
        if paid > now + BURST {
            let why = format!(
                "This identity makes over {per_second} calls a second (`requests_per_second`), so this one did nothing. \
                 Slow down."
            );
            return Err(Failure::new(Reason::Busy, why));
        }
        (account.paid, account.untold) = (paid, account.untold + cost);
        Ok(())
    }

    /// What each identity's calls have cost since this was last asked.
    pub fn take_untold(&self) -> Vec<(String, Duration)> {
        let mut accounts = self.0.lock();
        let active = accounts.iter_mut().filter(|(_, it)| !it.untold.is_zero());
        let told = active.map(|(who, it)| (who.uri(), std::mem::take(&mut it.untold)));
        told.collect()
    }

    /// Takes over how long each identity needs to pay for its calls at all replicas.
    pub fn learn(&self, debts: Vec<(String, Duration)>, now: Instant) {
        let mut accounts = self.0.lock();
        for (who, debt) in debts {
            let Ok(who) = who.parse() else { continue };
            let account = accounts.entry(who).or_insert(Account::new(now));
            account.paid = account.paid.max(now + debt + account.untold);
        }
    }
}

impl Account {
    fn new(now: Instant) -> Self {
        Self {
            paid: now,
            untold: Duration::ZERO,
        }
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
