//! The worker hosts that are connected, and the calls that the broker makes to them.

mod link;

use std::collections::HashMap;
use std::sync::Arc;

use countersign_proto::{Failure, Reason};
use parking_lot::Mutex;

pub use self::link::{Link, Unanswered};

/// The newest link of each host, by tenant and name.
#[derive(Default)]
pub struct Roster(Mutex<HashMap<(String, String), Arc<Link>>>);

impl Roster {
    /// Makes `link` the host's link and ends the older one. A link that was overtaken while it
    /// started ends instead.
    pub fn replace(&self, link: &Arc<Link>) -> bool {
        let mut links = self.0.lock();
        let slot = links
            .entry((link.tenant.clone(), link.name.clone()))
            .or_insert_with(|| Arc::clone(link));
        let newest = slot.epoch <= link.epoch;
        let older = if newest {
            std::mem::replace(slot, Arc::clone(link))
        } else {
            Arc::clone(link)
        };
        if !Arc::ptr_eq(&older, slot) {
            let why = "Another connection with this host's identity has replaced this one. Give each host its own.";
            older.close(Failure::new(Reason::Conflict, why));
        }
        newest
    }

    pub fn remove(&self, link: &Arc<Link>) {
        self.0
            .lock()
            .retain(|_, current| !Arc::ptr_eq(current, link));
    }

    /// The open links, by tenant and name.
    pub fn links(&self) -> Vec<Arc<Link>> {
        let mut links: Vec<Arc<Link>> = self
            .0
            .lock()
            .values()
            .filter(|link| !link.is_closed())
            .cloned()
            .collect();
        links.sort_by(|a, b| (&a.tenant, &a.name).cmp(&(&b.tenant, &b.name)));
        links
    }
}
