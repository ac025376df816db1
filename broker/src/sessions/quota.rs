//! Counts each agent's pending approvals over all its sessions.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

/// By tenant and agent.
#[derive(Default)]
pub struct ApprovalQuotas(Mutex<HashMap<(String, String), Weak<AtomicUsize>>>);

/// One session's part of its agent's count. Dropping it gives that back.
pub struct Share {
    total: Arc<AtomicUsize>,
    own: usize,
}

impl ApprovalQuotas {
    pub fn share(&self, tenant: &str, agent: &str) -> Share {
        let mut totals = self.0.lock();
        let key = (tenant.to_owned(), agent.to_owned());
        let total = totals.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let total = Arc::default();
            totals.retain(|_, total| total.strong_count() > 0);
            totals.insert(key, Arc::downgrade(&total));
            total
        });
        Share { total, own: 0 }
    }
}

impl Share {
    /// Takes one more place, unless the agent has `limit` already.
    pub fn reserve(&mut self, limit: usize) -> bool {
        let grow = |total| (total < limit).then_some(total + 1);
        let reserved = (self.total).fetch_update(Ordering::SeqCst, Ordering::SeqCst, grow);
        self.own += usize::from(reserved.is_ok());
        reserved.is_ok()
    }

    /// Replaces the reservations with what is committed.
    pub fn settle(&mut self, pending: usize) {
        let before = std::mem::replace(&mut self.own, pending);
        // Wraps around to a subtraction where the count has fallen.
        (self.total).fetch_add(pending.wrapping_sub(before), Ordering::SeqCst);
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.settle(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_agents_sessions_share_one_limit_and_an_ended_one_frees_its_places() {
        let quotas = ApprovalQuotas::default();
        let [mut one, mut two, mut other] = ["a", "a", "b"].map(|agent| quotas.share("t", agent));

        assert!(one.reserve(2) && one.reserve(2) && other.reserve(2));
        assert!(!two.reserve(2));
        one.settle(1);
        assert!(two.reserve(2) && !two.reserve(2));
        drop(one);
        assert!(two.reserve(2));
    }
}
