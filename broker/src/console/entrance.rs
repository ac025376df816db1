//! How a certificate becomes a sign-in: its holder asks for a link over gRPC, and a browser trades
//! the link in once.

use std::time::{Duration, SystemTime};

use countersign_proto::certificate::Certified;
use countersign_proto::digest::sha256_hex;
use countersign_proto::ids::random_token;
use countersign_proto::time::timestamp;
use countersign_proto::v1::CreateConsoleLinkResponse;
use countersign_proto::{Failure, Reason};
use url::Url;

use super::passes::{Key, Kind, Pass, Passes};

pub struct Entrance {
    url: Url,
    passes: Box<dyn Passes>,
}

impl Entrance {
    pub(super) fn new(url: Url, passes: Box<dyn Passes>) -> Self {
        Self { url, passes }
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
        let (token, pass) = self.issue(Kind::Link, holder, lifetime).await?;
        let url = format!("{}#/sign-in/{token}/{session_id}", self.url)
            .trim_end_matches('/')
            .to_owned();
        Ok(CreateConsoleLinkResponse {
            url,
            expire_time: Some(timestamp(pass.expires)),
        })
    }

    /// Whom the link would sign in. It stays unspent.
    pub(super) async fn inspect(&self, link: &str) -> Result<Pass, Failure> {
        self.passes
            .get(&key(Kind::Link, link), SystemTime::now())
            .await?
            .ok_or_else(spent)
    }

    /// Spends the link, and returns the token of a new sign-in.
    pub(super) async fn redeem(
        &self,
        link: &str,
        lifetime: Duration,
    ) -> Result<(String, Pass), Failure> {
        let link = self
            .passes
            .take(&key(Kind::Link, link), SystemTime::now())
            .await?
            .ok_or_else(spent)?;
        self.issue(Kind::SignIn, link.holder, lifetime).await
    }

    pub(super) async fn signed_in(&self, token: &str) -> Result<Pass, Failure> {
        let why =
            "The sign-in has ended: its time was up, it was signed out, or the broker restarted.";
        let pass = self
            .passes
            .get(&key(Kind::SignIn, token), SystemTime::now())
            .await?;
        pass.ok_or_else(|| Failure::new(Reason::Unauthenticated, why))
    }

    pub(super) async fn sign_out(&self, token: &str) -> Result<Option<Pass>, Failure> {
        self.passes
            .take(&key(Kind::SignIn, token), SystemTime::now())
            .await
    }

    async fn issue(
        &self,
        kind: Kind,
        holder: Certified,
        lifetime: Duration,
    ) -> Result<(String, Pass), Failure> {
        let (token, now) = (random_token(), SystemTime::now());
        let pass = Pass {
            expires: holder.expires.min(now + lifetime),
            holder,
        };
        self.passes
            .put(key(kind, &token), pass.clone(), now)
            .await?;
        Ok((token, pass))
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
    use super::super::passes::MemoryPasses;
    use super::*;

    const HOUR: Duration = Duration::from_hours(1);

    async fn link(certified_until: SystemTime, lifetime: Duration) -> (Entrance, String) {
        let entrance = Entrance::new(
            "http://127.0.0.1:1".parse().unwrap(),
            Box::new(MemoryPasses::default()),
        );
        let principal = "spiffe://d/t/approver/a".parse().unwrap();
        let holder = Certified {
            principal,
            issued: SystemTime::now(),
            expires: certified_until,
            renewable: false,
        };
        let url = entrance.link(holder, lifetime, "").await.unwrap().url;
        (
            entrance,
            url.strip_prefix("http://127.0.0.1:1/#/sign-in/")
                .unwrap()
                .to_owned(),
        )
    }

    #[tokio::test]
    async fn a_link_signs_in_once_and_is_itself_no_sign_in() {
        let (entrance, link) = link(SystemTime::now() + HOUR, HOUR).await;
        assert!(entrance.signed_in(&link).await.is_err());
        entrance.inspect(&link).await.unwrap();
        let (token, _) = entrance.redeem(&link, HOUR).await.unwrap();
        assert_eq!(entrance.redeem(&link, HOUR).await, Err(spent()));
        assert_eq!(
            entrance.redeem(&token, HOUR).await,
            Err(spent()),
            "a sign-in cannot renew itself"
        );
        entrance.signed_in(&token).await.unwrap();
        entrance.sign_out(&token).await.unwrap();
        assert!(entrance.signed_in(&token).await.is_err());
    }

    #[tokio::test]
    async fn nothing_outlives_its_time_or_the_certificate() {
        let until = SystemTime::now() + HOUR;
        let (entrance, expired) = link(until, Duration::ZERO).await;
        assert_eq!(entrance.redeem(&expired, HOUR).await, Err(spent()));
        let (entrance, fresh) = link(until, HOUR).await;
        assert_eq!(
            entrance.redeem(&fresh, HOUR * 12).await.unwrap().1.expires,
            until
        );
    }
}
