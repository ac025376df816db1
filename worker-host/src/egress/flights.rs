//! The writes that are on their way to a site, and that the browser must not send again.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::socks::Destination;

/// The proxy does not open TLS, so it knows a write's destination and not its connection.
#[derive(Default)]
pub(super) struct Flights(Mutex<Vec<Arc<Flight>>>);

pub(super) struct Flight {
    to: Destination,
    departed: AtomicBool,
    abandoned: AtomicBool,
    pub ended: CancellationToken,
}

/// Keeps the browser from sending a write again. Drop it once the write has an answer or has failed.
pub(crate) struct ResendGuard {
    flight: Arc<Flight>,
    /// The policy rules its origin out.
    pub forbidden: bool,
}

impl Flights {
    pub(super) fn begin(&self, to: Destination) -> ResendGuard {
        let flight = Arc::new(Flight {
            to,
            departed: AtomicBool::new(false),
            abandoned: AtomicBool::new(false),
            ended: CancellationToken::new(),
        });

        let mut flights = self.0.lock();
        flights.retain(|flight| flight.is_open());
        flights.push(flight.clone());
        ResendGuard {
            flight,
            forbidden: false,
        }
    }

    /// The writes that bytes for `to` may belong to, or `None` if the bytes may be a resend.
    pub(super) fn depart(&self, to: &Destination) -> Option<Vec<Arc<Flight>>> {
        let flights = self.0.lock();
        let open = flights
            .iter()
            .filter(|flight| flight.to == *to && flight.is_open());
        let open: Vec<_> = open.cloned().collect();

        let is_abandoned = |flight: &Arc<Flight>| flight.abandoned.load(Ordering::SeqCst);
        if open.iter().any(is_abandoned) {
            return None;
        }
        for flight in &open {
            flight.departed.store(true, Ordering::SeqCst);
        }
        Some(open)
    }
}

impl Flight {
    pub(super) fn is_open(&self) -> bool {
        !self.ended.is_cancelled()
    }

    /// The browser has given up on the write's connection, and is about to try another.
    pub(super) fn abandon(&self) {
        self.abandoned.store(true, Ordering::SeqCst);
    }
}

impl ResendGuard {
    /// False only if not one byte has gone to the site since the guard was made.
    pub(crate) fn may_have_left(&self) -> bool {
        self.flight.departed.load(Ordering::SeqCst)
    }
}

impl Drop for ResendGuard {
    fn drop(&mut self) {
        self.flight.ended.cancel();
    }
}
