//! Answers a site's HTTP authentication with the secret that is bound to its origin.
//!
//! The browser sends a request again with the answer. That is harmless for a read, and for a write
//! that went out as nobody's. A write that may have carried credentials could have had its effect
//! before the site said 401, so it is not answered, and ends with that status.

use std::collections::HashSet;
use std::num::NonZeroUsize;
use std::sync::Arc;

use countersign_proto::origin::Origin;
use countersign_proto::policy::changes_state;
use lru::LruCache;
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::Gate;
use crate::cdp::command::{AuthAnswer, ContinueWithAuth};
use crate::secrets::Login;

/// A secret with a `*` is for any number of origins.
const MOST_ORIGINS: usize = 1024;
const REQUESTS_KEPT: NonZeroUsize = NonZeroUsize::new(1024).unwrap();

/// The parameters of `Fetch.authRequired`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Challenged {
    request_id: String,
    request: Sent,
    auth_challenge: Challenge,
}

#[derive(Deserialize)]
struct Sent {
    method: String,
    #[serde(default)]
    headers: std::collections::BTreeMap<String, IgnoredAny>,
}

#[derive(Deserialize)]
struct Challenge {
    #[serde(default)]
    source: String,
    origin: String,
}

/// What the browser has been given. From then on it sends that by itself.
#[derive(Default)]
pub(super) struct Given {
    origins: HashSet<Origin>,
    requests: Option<LruCache<String, ()>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Declined {
    NoSecret,
    Rejected,
    WouldResend,
    TooMany,
}

impl Gate {
    pub(super) fn on_challenge(self: &Arc<Self>, challenged: Challenged) {
        let (id, challenge) = (challenged.request_id, challenged.auth_challenge);
        let origin = challenge.origin.parse::<Origin>().ok();
        let Some(origin) = origin.filter(|_| challenge.source != "Proxy") else {
            return self.answer_challenge(id, None);
        };

        // Judged as it arrives: what the browser is given later, this request cannot have carried.
        let request = challenged.request;
        let is_write = changes_state(&request.method) || self.parts.writes.is_following(&id);
        let mut names = request.headers.keys();
        let has_own = names.any(|name| name.eq_ignore_ascii_case("authorization"));
        let verdict = (self.state.lock().given).may_answer(&id, &origin, is_write, has_own);

        let gate = self.clone();
        tokio::task::spawn_blocking(move || {
            let login = gate.parts.secrets.login_for(&origin);
            let login = login.ok_or(Declined::NoSecret).and_then(|login| {
                verdict?;
                gate.hand_over(&id, &origin, &login)?;
                Ok(login)
            });

            if let Err(declined) = login {
                let warning = gate.parts.driver.redact(&declined.explain(&origin));
                gate.state.lock().warn(warning);
            }
            gate.answer_challenge(id, login.ok());
        });
    }

    /// A site may show the header that it was sent, so the mask must know it first.
    fn hand_over(&self, id: &str, origin: &Origin, login: &Login) -> Result<(), Declined> {
        for secret in [&login.password, &login.pair()] {
            let masked = self.parts.driver.keep_masked(secret.expose_secret());
            masked.map_err(|_| Declined::TooMany)?;
        }
        self.state.lock().given.note(id, origin)
    }

    fn answer_challenge(&self, request_id: String, login: Option<Login>) {
        let auth_challenge_response = match login {
            Some(Login { user, password }) => AuthAnswer::ProvideCredentials {
                username: user,
                password: password.expose_secret().to_owned(),
            },
            None => AuthAnswer::CancelAuth,
        };
        drop(self.parts.browser.send(ContinueWithAuth {
            request_id,
            auth_challenge_response,
        }));
    }
}

impl Given {
    fn may_answer(
        &self,
        id: &str,
        origin: &Origin,
        is_write: bool,
        has_own_credentials: bool,
    ) -> Result<(), Declined> {
        if self.requests.as_ref().is_some_and(|it| it.contains(id)) {
            Err(Declined::Rejected)
        } else if is_write && (has_own_credentials || self.origins.contains(origin)) {
            Err(Declined::WouldResend)
        } else {
            Ok(())
        }
    }

    fn note(&mut self, id: &str, origin: &Origin) -> Result<(), Declined> {
        if self.origins.len() >= MOST_ORIGINS && !self.origins.contains(origin) {
            return Err(Declined::TooMany);
        }
        self.origins.insert(origin.clone());

        let requests = (self.requests).get_or_insert_with(|| LruCache::new(REQUESTS_KEPT));
        requests.put(id.to_owned(), ());
        Ok(())
    }
}

impl Declined {
    fn explain(self, origin: &Origin) -> String {
        let command = format!("`countersign secret set NAME --origin {origin} --http-user USER`");
        match self {
            Self::NoSecret => format!(
                "{origin} asks for HTTP authentication, and the profile's `secrets` has none for it. A person can \
                 store one on the host with {command}."
            ),
            Self::Rejected => format!(
                "{origin} refused the user name and password of its secret. A person can correct them on the host \
                 with {command}."
            ),
            Self::WouldResend => format!(
                "{origin} answered a write with a request for HTTP authentication. The write was not sent again, \
                 since it may have carried credentials. Open the page anew, and check it before you repeat the write."
            ),
            Self::TooMany => format!(
                "{origin} asks for HTTP authentication, and this session has used too many secrets. Open a new one."
            ),
        }
    }
}
