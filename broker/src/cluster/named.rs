//! A caller as one line of text, in which one replica tells another whom it has authenticated.

use std::time::{Duration, SystemTime};

use countersign_proto::certificate::Certified;

pub fn name_caller(caller: &Certified) -> String {
    let nanos = |time: SystemTime| {
        time.duration_since(SystemTime::UNIX_EPOCH)
            .unwrap_or_default()
            .as_nanos()
    };
    format!(
        "{} {} {}",
        caller.principal.uri(),
        nanos(caller.issued),
        nanos(caller.expires)
    )
}

pub fn named_caller(line: &[u8]) -> Option<Certified> {
    let mut parts = std::str::from_utf8(line).ok()?.split(' ');
    let principal = parts.next()?.parse().ok()?;
    let mut time = || {
        let nanos: u128 = parts.next()?.parse().ok()?;
        SystemTime::UNIX_EPOCH
            .checked_add(Duration::from_nanos(nanos.try_into().unwrap_or(u64::MAX)))
    };
    Some(Certified {
        principal,
        issued: time()?,
        expires: time()?,
        renewable: false,
    })
}
