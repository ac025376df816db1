//! The cap on the ledger's size. At the cap no new work starts; what has started is still recorded,
//! and no record goes before its retention is over.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use countersign_proto::{Failure, Reason};
use serde::Deserialize;

use crate::ledger::Ledger;

const LEAST_BYTES: u64 = 1 << 20;
const LEAST_PAUSE: Duration = Duration::from_secs(1);

/// The `[storage]` table.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Storage {
    ledger_bytes: Option<u64>,
}

pub struct LedgerCap {
    bytes: Option<u64>,
    is_reached: AtomicBool,
}

impl Storage {
    pub fn check(&self) -> Result<(), Failure> {
        match self.ledger_bytes {
            Some(..LEAST_BYTES) => Err(Failure::invalid(format!(
                "`ledger_bytes` must be at least {LEAST_BYTES}."
            ))),
            _ => Ok(()),
        }
    }
}

impl LedgerCap {
    pub fn new(storage: Storage) -> Self {
        Self {
            bytes: storage.ledger_bytes,
            is_reached: false.into(),
        }
    }

    pub fn check(&self) -> Result<(), Failure> {
        let Some(bytes) = self
            .bytes
            .filter(|_| self.is_reached.load(Ordering::Relaxed))
        else {
            return Ok(());
        };
        let why = format!(
            "The ledger holds over {bytes} bytes, so nothing new starts. Raise `ledger_bytes` under [storage], or \
             shorten `retention` under [limits]."
        );
        Err(Failure::new(Reason::StoreFull, why))
    }

    /// Measures the ledger again and again, for at most a twentieth of the time.
    pub async fn follow(&self, ledger: &dyn Ledger) {
        let Some(bytes) = self.bytes else { return };
        loop {
            let began = Instant::now();
            match ledger.holds_more_than(bytes).await {
                Ok(is_reached) => {
                    if !self.is_reached.swap(is_reached, Ordering::Relaxed) && is_reached {
                        tracing::error!(bytes, "the ledger is at its cap, so nothing new starts");
                    }
                }
                Err(failure) => tracing::warn!(%failure, "the ledger could not be measured"),
            }
            tokio::time::sleep(LEAST_PAUSE.max(began.elapsed() * 20)).await;
        }
    }
}
