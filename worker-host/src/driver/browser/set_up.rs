//! Sends a new target's set-up commands all at once, and checks their replies as they come.
//!
//! Nothing waits for the check, since a paused target answers only once it runs. A tab in which a
//! command stays refused cannot be used: part of what happens in it would go unseen.

use futures_util::future::{BoxFuture, join_all};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::sleep;

use crate::cdp::protocol::types::Method;
use crate::cdp::{Error, Ignored, Session};
use crate::timing;

/// Chromium refuses a command that a navigation cuts off, so a refusal is final only when repeated.
const ATTEMPTS: usize = 5;

pub struct SetUp {
    session: Session,
    /// It is a tab or a frame. Workers and worklets each lack some domains.
    has_documents: bool,
    replies: Vec<BoxFuture<'static, Result<Ignored, Error>>>,
}

impl SetUp {
    pub fn new(session: &Session, has_documents: bool) -> Self {
        Self {
            session: session.clone(),
            has_documents,
            replies: Vec::new(),
        }
    }

    pub fn send<C: Method + Serialize + Clone + Send + Sync + 'static>(&mut self, command: C) {
        self.check(insist(&self.session, command));
    }

    pub fn check(&mut self, reply: impl Future<Output = Result<Ignored, Error>> + Send + 'static) {
        self.replies.push(Box::pin(reply));
    }

    /// The first refusal that matters. A target that has gone or crashed is reported by its event.
    pub async fn refusal(self) -> Option<Error> {
        let mut errors = join_all(self.replies)
            .await
            .into_iter()
            .filter_map(Result::err);
        errors.find(|error| {
            tracing::debug!(%error, "a set-up command failed");
            matches!(error, Error::Refused { .. }) && (self.has_documents || !is_unknown(error))
        })
    }
}

/// Sends a command at once, and again while it is refused.
pub(super) fn insist<T, C>(
    session: &Session,
    command: C,
) -> impl Future<Output = Result<T, Error>> + use<T, C>
where
    T: DeserializeOwned,
    C: Method + Serialize + Clone,
{
    let (first, session) = (session.call(command.clone()), session.clone());
    async move {
        match first.await {
            Err(error @ Error::Refused { .. }) if !is_unknown(&error) => {}
            answer => return answer,
        }
        retry(|| session.call(command.clone())).await
    }
}

pub(super) async fn retry<T, F>(command: impl Fn() -> F) -> Result<T, Error>
where
    F: Future<Output = Result<T, Error>>,
{
    for _ in 1..ATTEMPTS {
        if let Ok(answer) = command().await {
            return Ok(answer);
        }
        sleep(timing::SET_UP_RETRY_INTERVAL).await;
    }
    command().await
}

/// Whether the target does not have the command at all.
fn is_unknown(error: &Error) -> bool {
    matches!(error, Error::Refused { message, .. } if message.ends_with("wasn't found"))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use countersign_proto::digest::DigestKey;
    use countersign_proto::{Failure, Reason};
    use secrecy::SecretString;
    use serde_json::{Value, json};
    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

    use super::*;
    use crate::cdp::{Connection, command};
    use crate::driver::{Budget, Driver, Options, Secrets};

    struct NoSecrets;

    impl Secrets for NoSecrets {
        fn reveal(&self, _: &str, _: &str) -> Result<SecretString, Failure> {
            Err(Failure::invalid("There are no secrets."))
        }
    }

    /// A browser with one tab, which refuses `Log.enable` so many times, in these words.
    fn browser(mut refusals: usize, why: &'static str) -> Connection {
        let (ours, theirs) = tokio::io::duplex(4096);
        let (reader, mut writer) = tokio::io::split(theirs);
        tokio::spawn(async move {
            let mut commands = BufReader::new(reader).split(0);
            while let Some(command) = commands.next_segment().await.unwrap() {
                let command: Value = serde_json::from_slice(&command).unwrap();
                let mut messages = vec![json!({"id": command["id"], "result": {}})];
                if command["method"] == "Log.enable" && refusals > 0 {
                    refusals -= 1;
                    messages[0] = json!({"id": command["id"], "error": {"message": why}});
                } else if command["params"]["filter"].is_array() {
                    let target = json!({"targetId": "main", "type": "page"});
                    let tab = json!({"sessionId": "tab", "targetInfo": target});
                    messages.insert(
                        0,
                        json!({"method": "Target.attachedToTarget", "params": tab}),
                    );
                }
                for message in messages {
                    let _ = writer.write_all(format!("{message}\0").as_bytes()).await;
                }
            }
        });
        let (reader, writer) = tokio::io::split(ours);
        Connection::new(reader, writer)
    }

    #[tokio::test]
    async fn a_passing_refusal_and_a_domain_that_a_worker_lacks_do_not_count() {
        for (refusals, why, has_documents, counts) in [
            (2, "Not attached to an active page", true, false),
            (1, "'Log.enable' wasn't found", false, false),
            (1, "'Log.enable' wasn't found", true, true),
            (usize::MAX, "Not allowed", false, true),
        ] {
            let mut set_up = SetUp::new(&browser(refusals, why).browser(), has_documents);
            set_up.send(command::EnableLog {});
            assert_eq!(set_up.refusal().await.is_some(), counts, "{why}");
        }
    }

    #[tokio::test]
    async fn a_tab_whose_set_up_stays_refused_fails_and_names_the_command() {
        let options = Options {
            policy: Default::default(),
            downloads: Default::default(),
            digest_key: DigestKey::generate(),
            secrets: Arc::new(NoSecrets),
            hook: None,
        };
        let driver = Driver::listen(browser(usize::MAX, "Not allowed"), options);
        driver.0.source.start().await.unwrap();

        let budget = Budget::new(timing::DEFAULT_ACTION_TIMEOUT, Default::default());
        let barred = driver.until(|state| state.tabs.iter().next()?.readiness.failure());
        budget.limit(barred).await.unwrap();

        let failure = driver.selected_page(&budget).await.err().unwrap();
        assert_eq!(failure.reason(), Reason::DriverIncompatible);
        assert!(failure.message.contains("Log.enable: Not allowed"));
    }
}
