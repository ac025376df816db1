//! How a certificate becomes a sign-in: its holder asks for a link over gRPC, and a browser trades
//! the link in once.

pub mod passkeys;
mod postgres;
mod store;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use countersign_proto::certificate::Certified;
use countersign_proto::digest::sha256_hex;
use countersign_proto::ids::random_token;
use countersign_proto::time::timestamp;
use countersign_proto::v1::CreateConsoleLinkResponse;
use countersign_proto::{Failure, Reason};
use url::Url;

use self::postgres::PostgresStore;
pub use self::store::Credential;
use self::store::{Key, Kind, MemoryStore, Store};
use crate::cluster::Cluster;

/// For how long after its start a sign-in may add a passkey.
const FRESH: Duration = Duration::from_mins(10);

pub struct SignIns {
    url: Url,
    store: Box<dyn Store>,
}

impl SignIns {
    pub fn new(url: Url, cluster: Option<&Cluster>) -> Self {
        let store: Box<dyn Store> = match cluster {
            Some(cluster) => Box::new(PostgresStore(Arc::clone(&cluster.ledger))),
            None => Box::new(MemoryStore::default()),
        };
        Self { url, store }
    }

    /// Where people decide. It holds no credential.
    pub fn url(&self) -> &str {
        self.url.as_str()
    }

    /// A link that opens on the session with this id, or with none on the inbox.
    ///
    /// The token is in the fragment, so no proxy logs it and no preview that fetches the link can
    /// spend it.
    pub async fn link(
        &self,
        holder: Certified,
        lifetime: Duration,
        session_id: &str,
    ) -> Result<CreateConsoleLinkResponse, Failure> {
        let (token, credential) = self.issue(Kind::Link, holder, lifetime).await?;
        let url = format!("{}#/sign-in/{token}/{session_id}", self.url)
            .trim_end_matches('/')
            .to_owned();
        Ok(CreateConsoleLinkResponse {
            url,
            expire_time: Some(timestamp(credential.expires)),
        })
    }

    /// Whom the link would sign in. It stays unspent.
    pub async fn inspect(&self, link: &str) -> Result<Credential, Failure> {
        let (key, now) = (key(Kind::Link, link), SystemTime::now());
        self.store.get(&key, now).await?.ok_or_else(spent)
    }

    /// Spends the link, and returns the token of a new sign-in.
    pub async fn redeem(
        &self,
        link: &str,
        lifetime: Duration,
    ) -> Result<(String, Credential), Failure> {
        let (key, now) = (key(Kind::Link, link), SystemTime::now());
        let link = self.store.take(&key, now).await?.ok_or_else(spent)?;
        self.begin(link.holder, lifetime).await
    }

    /// Signs in one who has shown who they are, and returns the token.
    pub async fn begin(
        &self,
        holder: Certified,
        lifetime: Duration,
    ) -> Result<(String, Credential), Failure> {
        let (token, credential) = self.issue(Kind::SignIn, holder, lifetime).await?;

        let now = SystemTime::now();
        let fresh = Credential {
            expires: credential.expires.min(now + FRESH),
            holder: credential.holder.clone(),
        };
        self.store.put(key(Kind::Fresh, &token), fresh, now).await?;
        Ok((token, credential))
    }

    pub async fn is_fresh(&self, token: &str) -> Result<bool, Failure> {
        let (key, now) = (key(Kind::Fresh, token), SystemTime::now());
        Ok(self.store.get(&key, now).await?.is_some())
    }

    pub async fn signed_in(&self, token: &str) -> Result<Credential, Failure> {
        let why =
            "The sign-in has ended: its time was up, it was signed out, or the broker restarted.";
        let (key, now) = (key(Kind::SignIn, token), SystemTime::now());
        let credential = self.store.get(&key, now).await?;
        credential.ok_or_else(|| Failure::new(Reason::Unauthenticated, why))
    }

    pub async fn sign_out(&self, token: &str) -> Result<Option<Credential>, Failure> {
        self.store
            .take(&key(Kind::SignIn, token), SystemTime::now())
            .await
    }

    async fn issue(
        &self,
        kind: Kind,
        holder: Certified,
        lifetime: Duration,
    ) -> Result<(String, Credential), Failure> {
        let (token, now) = (random_token(), SystemTime::now());
        let credential = Credential {
            expires: holder.expires.min(now + lifetime),
            holder,
        };
        self.store
            .put(key(kind, &token), credential.clone(), now)
            .await?;
        Ok((token, credential))
    }
}

fn key(kind: Kind, token: &str) -> Key {
    Key {
        kind,
        digest: sha256_hex(token.as_bytes()),
    }
}

fn spent() -> Failure {
    Failure::new(
        Reason::Expired,
        "This link has been used or has expired. Run `countersign console` for a new one.",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_hours(1);

    async fn link(certified_until: SystemTime, lifetime: Duration) -> (SignIns, String) {
        let sign_ins = SignIns::new("http://127.0.0.1:1".parse().unwrap(), None);
        let principal = "spiffe://d/t/approver/a".parse().unwrap();
        let holder = Certified {
            principal,
            issued: SystemTime::now(),
            expires: certified_until,
            renewable: false,
        };
        let url = sign_ins.link(holder, lifetime, "").await.unwrap().url;
        (
            sign_ins,
            url.strip_prefix("http://127.0.0.1:1/#/sign-in/")
                .unwrap()
                .to_owned(),
        )
    }

    #[tokio::test]
    async fn a_link_signs_in_once_and_is_itself_no_sign_in() {
        let (sign_ins, link) = link(SystemTime::now() + HOUR, HOUR).await;
        assert!(sign_ins.signed_in(&link).await.is_err());
        sign_ins.inspect(&link).await.unwrap();
        let (token, _) = sign_ins.redeem(&link, HOUR).await.unwrap();
        assert_eq!(sign_ins.redeem(&link, HOUR).await, Err(spent()));
        assert_eq!(
            sign_ins.redeem(&token, HOUR).await,
            Err(spent()),
            "a sign-in cannot renew itself"
        );
        sign_ins.signed_in(&token).await.unwrap();
        sign_ins.sign_out(&token).await.unwrap();
        assert!(sign_ins.signed_in(&token).await.is_err());
    }

    #[tokio::test]
    async fn nothing_outlives_its_time_or_the_certificate() {
        let until = SystemTime::now() + HOUR;
        let (sign_ins, expired) = link(until, Duration::ZERO).await;
        assert_eq!(sign_ins.redeem(&expired, HOUR).await, Err(spent()));
        let (sign_ins, fresh) = link(until, HOUR).await;
        assert_eq!(
            sign_ins.redeem(&fresh, HOUR * 12).await.unwrap().1.expires,
            until
        );
    }
}
