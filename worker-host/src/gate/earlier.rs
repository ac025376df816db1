//! The writes that were lately decided on this host, so that a card can say that it repeats one.
//! They outlive their sessions, since an agent that starts again is what orders twice.

use std::num::NonZeroUsize;
use std::time::SystemTime;

use countersign_proto::ids::ActionId;
use countersign_proto::time::timestamp;
use countersign_proto::v1::EarlierWrite;
use lru::LruCache;
use parking_lot::Mutex;

use super::classify::Trace;

const REMEMBERED: NonZeroUsize = NonZeroUsize::new(10_000).unwrap();

/// By profile, since only its approvers may learn of its writes, and by a request's identity.
pub(crate) struct EarlierWrites(Mutex<LruCache<(String, u64), EarlierWrite>>);

impl EarlierWrites {
    pub(super) fn record(&self, profile: &str, request: &Trace, id: &ActionId, sent: bool) {
        let key = (profile.to_owned(), request.identity);
        let mut writes = self.0.lock();
        // That it has been sent matters more than that a repeat was turned down.
        if sent || !writes.get(&key).is_some_and(|earlier| earlier.sent) {
            let write = EarlierWrite {
                action_id: id.to_string(),
                sent,
                decide_time: Some(timestamp(SystemTime::now())),
            };
            writes.put(key, write);
        }
    }

    pub(super) fn find(&self, profile: &str, request: &Trace) -> Option<EarlierWrite> {
        let key = (profile.to_owned(), request.identity);
        self.0.lock().get(&key).cloned()
    }
}

impl Default for EarlierWrites {
    fn default() -> Self {
        Self(Mutex::new(LruCache::sparse(REMEMBERED)))
    }
}
