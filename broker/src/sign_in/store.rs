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
    /// Marks a sign-in that began a moment ago, under the same token.
    Fresh,
}

/// Names a credential by the SHA-256 of its token. The kind is part of it, so a link never
/// serves as a sign-in.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    pub kind: Kind,
    pub digest: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Credential {
    /// The certificate that asked for the link. Nothing that follows from the link outlives it, or
    /// its revocation.
    pub holder: Certified,
    pub expires: SystemTime,
}

#[async_trait]
pub trait Store: Send + Sync {
    /// `Busy`: the store is full.
    async fn put(&self, key: Key, credential: Credential, now: SystemTime) -> Result<(), Failure>;

    /// The credential, unless it has expired.
    async fn get(&self, key: &Key, now: SystemTime) -> Result<Option<Credential>, Failure>;

    /// Removes it, and returns it unless it has expired. Of callers that race, one gets it.
    async fn take(&self, key: &Key, now: SystemTime) -> Result<Option<Credential>, Failure>;
}

/// A restart signs everyone out, which also makes a token worthless to whatever listens on the port
/// next.
#[derive(Default)]
pub struct MemoryStore(Mutex<HashMap<Key, Credential>>);

#[async_trait]
impl Store for MemoryStore {
    async fn put(&self, key: Key, credential: Credential, now: SystemTime) -> Result<(), Failure> {
        let mut store = self.0.lock();
        store.retain(|_, kept| kept.expires > now);
        let own = || {
            store.iter().filter(|(other, kept)| {
                other.kind == key.kind && kept.holder.principal == credential.holder.principal
            })
        };
        let oldest = own()
            .min_by_key(|(_, kept)| kept.expires)
            .map(|(other, _)| other.clone());
        if let Some(oldest) = oldest.filter(|_| own().count() >= PER_IDENTITY) {
            store.remove(&oldest);
        }
        if store.len() >= IN_ALL {
            return Err(Failure::new(
                Reason::Busy,
                "The console has too many links and sign-ins. Try again later.",
            ));
        }
        store.insert(key, credential);
        Ok(())
    }

    async fn get(&self, key: &Key, now: SystemTime) -> Result<Option<Credential>, Failure> {
        let stored = self.0.lock().get(key).cloned();
        Ok(stored.filter(|credential| credential.expires > now))
    }

    async fn take(&self, key: &Key, now: SystemTime) -> Result<Option<Credential>, Failure> {
        let stored = self.0.lock().remove(key);
        Ok(stored.filter(|credential| credential.expires > now))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test]
    async fn a_flood_of_links_displaces_only_that_identitys_older_links() {
        let (store, now) = (MemoryStore::default(), SystemTime::now());
        let key = |kind, number: u64| Key {
            kind,
            digest: number.to_string(),
        };
        let credential = |name: &str, number: u64| {
            let expires = now + Duration::from_secs(1 + number);
            let principal = format!("spiffe://d/t/approver/{name}").parse().unwrap();
            Credential {
                holder: Certified {
                    principal,
                    issued: now,
                    expires,
                    renewable: false,
                },
                expires,
            }
        };
        store
            .put(key(Kind::Link, 0), credential("other", 0), now)
            .await
            .unwrap();
        store
            .put(key(Kind::SignIn, 1), credential("flood", 0), now)
            .await
            .unwrap();
        for number in 1..=100 {
            store
                .put(key(Kind::Link, number), credential("flood", number), now)
                .await
                .unwrap();
        }
        assert_eq!(store.0.lock().len(), PER_IDENTITY + 2);
        for (key, kept) in [
            (key(Kind::Link, 0), true),
            (key(Kind::SignIn, 1), true),
            (key(Kind::Link, 1), false),
            (key(Kind::Link, 100), true),
        ] {
            assert_eq!(
                store.get(&key, now).await.unwrap().is_some(),
                kept,
                "{key:?}"
            );
        }
    }
}
