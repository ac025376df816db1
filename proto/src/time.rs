//! Converts between protobuf's times and the standard library's. What is absent or out of range
//! comes out as the epoch or as zero, which is "long expired" and "do not wait".

use std::time::{Duration, SystemTime};

use prost_types::Timestamp;

pub fn timestamp(time: SystemTime) -> Timestamp {
    time.into()
}

pub fn system_time(timestamp: Option<Timestamp>) -> SystemTime {
    timestamp
        .and_then(|timestamp| timestamp.try_into().ok())
        .unwrap_or(SystemTime::UNIX_EPOCH)
}

pub fn to_wire(duration: Duration) -> prost_types::Duration {
    duration.min(LONGEST).try_into().unwrap_or_default()
}

/// Capped, so that adding the result to a clock cannot overflow.
pub fn from_wire(duration: Option<prost_types::Duration>) -> Duration {
    duration
        .and_then(|duration| Duration::try_from(duration).ok())
        .unwrap_or_default()
        .min(LONGEST)
}

/// The longest duration that the protocol and the configuration take: about ten years.
pub const LONGEST: Duration = Duration::from_secs(3660 * 86_400);
