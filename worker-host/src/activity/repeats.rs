//! Counts how often a page has made a request by itself, which is how a poll is known.

use std::hash::Hash;
use std::num::NonZeroUsize;

use lru::LruCache;

const REMEMBERED: NonZeroUsize = NonZeroUsize::new(2000).unwrap();

pub(super) struct Repeats<K>(LruCache<K, u8>);

impl<K: Hash + Eq + Clone> Repeats<K> {
    pub(super) fn count(&self, key: &K) -> u8 {
        self.0.peek(key).copied().unwrap_or_default()
    }

    pub(super) fn add(&mut self, key: K) {
        let count = self.count(&key).saturating_add(1);
        self.set(key, count);
    }

    pub(super) fn set(&mut self, key: K, count: u8) {
        self.0.put(key, count);
    }

    pub(super) fn forget(&mut self, chosen: impl Fn(&K) -> bool) {
        let keys = self.0.iter().map(|(key, _)| key);
        let keys: Vec<K> = keys.filter(|key| chosen(key)).cloned().collect();
        for key in keys {
            self.0.pop(&key);
        }
    }
}

impl<K: Hash + Eq> Default for Repeats<K> {
    fn default() -> Self {
        Self(LruCache::sparse(REMEMBERED))
    }
}
