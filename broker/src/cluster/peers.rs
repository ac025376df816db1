//! Connections to the other replicas, made with the broker's own certificate.

use std::num::NonZeroUsize;

use countersign_proto::Failure;
use countersign_proto::dial::Dialer;
use lru::LruCache;
use parking_lot::Mutex;
use tonic::transport::Channel;

use crate::authority::ServerIdentity;

/// Addresses come and go with the replicas; beyond this many, the least recently used is dropped.
const MOST: NonZeroUsize = NonZeroUsize::new(64).unwrap();

pub struct Peers(Mutex<LruCache<String, (ServerIdentity, Channel)>>);

impl Peers {
    pub fn new() -> Self {
        Self(LruCache::new(MOST).into())
    }

    pub fn channel(&self, address: &str, own: ServerIdentity) -> Result<Channel, Failure> {
        let mut peers = self.0.lock();
        if let Some((_, channel)) = peers
            .get(address)
            .filter(|(made_with, _)| *made_with == own)
        {
            return Ok(channel.clone());
        }

        let channel = Dialer::new(address, &own.chain, &own.key, &own.authority)?.connect_lazy();
        peers.put(address.to_owned(), (own, channel.clone()));
        Ok(channel)
    }
}
