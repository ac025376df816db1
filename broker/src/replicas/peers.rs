//! Connections to the other replicas, made with the broker's own certificate.

use std::collections::HashMap;

use countersign_proto::Failure;
use countersign_proto::dial::Dialer;
use parking_lot::Mutex;
use tonic::transport::Channel;

use crate::tls::ServerIdentity;

/// Addresses come and go with the replicas; beyond this many, all are forgotten and dialled anew.
const MOST: usize = 64;

#[derive(Default)]
pub struct Peers(Mutex<HashMap<String, (ServerIdentity, Channel)>>);

impl Peers {
    pub fn channel(&self, address: &str, own: ServerIdentity) -> Result<Channel, Failure> {
        let mut peers = self.0.lock();
        if let Some((_, channel)) = peers
            .get(address)
            .filter(|(made_with, _)| *made_with == own)
        {
            return Ok(channel.clone());
        }
        if peers.len() >= MOST {
            peers.clear();
        }
        let channel = Dialer::new(address, &own.chain, &own.key, &own.authority)?.connect_lazy();
        peers.insert(address.to_owned(), (own, channel.clone()));
        Ok(channel)
    }
}
