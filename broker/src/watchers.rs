//! Wakes the streams that watch one tenant, and leaves those of the others asleep.

use std::collections::HashMap;

use parking_lot::Mutex;
use tokio::sync::watch;

#[derive(Default)]
pub struct Watchers(Mutex<HashMap<String, watch::Sender<()>>>);

impl Watchers {
    pub fn subscribe(&self, tenant: &str) -> watch::Receiver<()> {
        let mut tenants = self.0.lock();
        tenants.retain(|_, sender| !sender.is_closed());
        tenants.entry(tenant.to_owned()).or_default().subscribe()
    }

    pub fn wake(&self, tenant: &str) {
        if let Some(sender) = self.0.lock().get(tenant) {
            sender.send_replace(());
        }
    }

    pub fn wake_all(&self) {
        for sender in self.0.lock().values() {
            sender.send_replace(());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_wakes_only_its_own_tenants_watchers() {
        let watchers = Watchers::default();
        let streams = ["a", "a", "b"].map(|tenant| watchers.subscribe(tenant));
        watchers.wake("a");
        assert_eq!(
            streams.map(|it| it.has_changed().unwrap()),
            [true, true, false]
        );
    }
}
