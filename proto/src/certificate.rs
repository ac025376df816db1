//! What a certificate says: whom it names, and when it was issued and expires.

use std::time::{Duration, SystemTime};

use uuid::Uuid;
use x509_parser::prelude::{FromDer, X509Certificate};

use crate::Failure;
use crate::identity::Principal;

/// Starts the serial number of each certificate from a broker's own CA.
const SERIAL_TAG: &[u8] = b"CSv1";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Certified {
    pub principal: Principal,
    /// A revocation refuses for good what was issued before it.
    pub issued: SystemTime,
    pub expires: SystemTime,
    /// It is from a broker's own CA, so that broker can issue the next.
    pub renewable: bool,
}

impl Certified {
    /// Reads a certificate. The caller must have verified it, or own it.
    pub fn from_der(der: &[u8]) -> Result<Self, Failure> {
        let (principal, expires) = Principal::from_certificate(der)?;
        let parsed = X509Certificate::from_der(der).ok();
        let certificate = parsed.as_ref().map(|(_, certificate)| certificate);

        let exact = certificate.and_then(|it| issue_time(it.raw_serial()));
        let stated = certificate.map(|it| it.validity().not_before.to_datetime().into());
        let issued = exact.or(stated).unwrap_or(SystemTime::UNIX_EPOCH);
        Ok(Self {
            principal,
            issued,
            expires,
            renewable: exact.is_some(),
        })
    }

    /// Half of its life is over, which leaves the other half for a holder that is seldom online.
    pub fn is_due(&self, now: SystemTime) -> bool {
        self.renewable && now >= self.issued + self.lifetime() / 2
    }

    pub fn lifetime(&self) -> Duration {
        self.expires.duration_since(self.issued).unwrap_or_default()
    }
}

/// A serial number that holds the time of issue. `notBefore` cannot: it counts whole seconds, and
/// is set early for peers whose clocks are behind.
pub fn serial_number(issued: SystemTime) -> Vec<u8> {
    let since_epoch = issued.duration_since(SystemTime::UNIX_EPOCH);
    let nanos = since_epoch.unwrap_or_default().as_nanos() as u64;
    let (_, random) = Uuid::new_v4().as_u64_pair();
    [SERIAL_TAG, &nanos.to_be_bytes(), &random.to_be_bytes()].concat()
}

fn issue_time(serial: &[u8]) -> Option<SystemTime> {
    let ([nanos, _random], []) = serial.strip_prefix(SERIAL_TAG)?.as_chunks() else {
        return None;
    };
    SystemTime::UNIX_EPOCH.checked_add(Duration::from_nanos(u64::from_be_bytes(*nanos)))
}
