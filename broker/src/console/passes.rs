//! Where sign-in links and sign-ins are kept. A store holds only digests, so reading it signs
//! nobody in.

use std::collections::HashMap;
use std::time::SystemTime;

use async_trait::async_trait;
use countersign_proto::certificate::Certified;
use countersign_proto::{Failure, Reason};
use parking_lot::Mutex;

/// Of each kind. An identity's oldest gives way to its newest, so that it can never lock itself
/// out.
pub(super) const PER_IDENTITY: usize = 32;
const IN_ALL: usize = 16_384;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Link,
    SignIn,
}

/// Names a pass by the SHA-256 of its token. The kind is part of it, so a link never serves as a
/// sign-in.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    pub kind: Kind,
    pub digest: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pass {
    /// The certificate that asked for the link. Nothing that follows from the link outlives it, or
    /// its revocation.
    pub holder: Certified,
    pub expires: SystemTime,
}

#[async_trait]
pub trait Passes: Send + Sync {
    /// `Busy`: the store is full.
    async fn put(&self, key: Key, pass: Pass, now: SystemTime) -> Result<(), Failure>;

    /// The pass, unless it has expired.
    async fn get(&self, key: &Key, now: SystemTime) -> Result<Option<Pass>, Failure>;

    /// Removes the pass and returns it unless it has expired. Of callers that race, one gets it.
    async fn take(&self, key: &Key, now: SystemTime) -> Result<Option<Pass>, Failure>;
}

/// A restart signs everyone out, which also makes a token worthless to whatever listens on the port
/// next.
#[derive(Default)]
pub struct MemoryPasses(Mutex<HashMap<Key, Pass>>);

#[async_trait]
impl Passes for MemoryPasses {
    async fn put(&self, key: Key, pass: Pass, now: SystemTime) -> Result<(), Failure> {
        let mut passes = self.0.lock();
        passes.retain(|_, kept| kept.expires > now);
        let own = || {
            passes.iter().filter(|(other, kept)| {
                other.kind == key.kind && kept.holder.principal == pass.holder.principal
            })
        };
        let oldest = own()
            .min_by_key(|(_, kept)| kept.expires)
            .map(|(other, _)| other.clone());
        if let Some(oldest) = oldest.filter(|_| own().count() >= PER_IDENTITY) {
            passes.remove(&oldest);
        }
        if passes.len() >= IN_ALL {
            return Err(Failure::new(
                Reason::Busy,
                "The console has too many links and sign-ins. Try again later.",
            ));
        }
        passes.insert(key, pass);
        Ok(())
    }

    async fn get(&self, key: &Key, now: SystemTime) -> Result<Option<Pass>, Failure> {
        Ok(self
            .0
            .lock()
            .get(key)
            .filter(|pass| pass.expires > now)
            .cloned())
    }

    async fn take(&self, key: &Key, now: SystemTime) -> Result<Option<Pass>, Failure> {
        Ok(self.0.lock().remove(key).filter(|pass| pass.expires > now))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test]
    async fn a_flood_of_links_displaces_only_that_identitys_older_links() {
        let (passes, now) = (MemoryPasses::default(), SystemTime::now());
        let key = |kind, number: u64| Key {
            kind,
            digest: number.to_string(),
        };
        let pass = |name: &str, number: u64| {
            let expires = now + Duration::from_secs(1 + number);
            let principal = format!("spiffe://d/t/approver/{name}").parse().unwrap();
            Pass {
                holder: Certified {
                    principal,
                    issued: now,
                    expires,
                    renewable: false,
                },
                expires,
            }
        };
        passes
            .put(key(Kind::Link, 0), pass("other", 0), now)
            .await
            .unwrap();
        passes
            .put(key(Kind::SignIn, 1), pass("flood", 0), now)
            .await
            .unwrap();
        for number in 1..=100 {
            passes
                .put(key(Kind::Link, number), pass("flood", number), now)
                .await
                .unwrap();
        }
        assert_eq!(passes.0.lock().len(), PER_IDENTITY + 2);
        for (key, kept) in [
            (key(Kind::Link, 0), true),
            (key(Kind::SignIn, 1), true),
            (key(Kind::Link, 1), false),
            (key(Kind::Link, 100), true),
        ] {
            assert_eq!(
                passes.get(&key, now).await.unwrap().is_some(),
                kept,
                "{key:?}"
            );
        }
    }
}
