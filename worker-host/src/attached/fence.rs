//! The origin policy in a browser that has no proxy: each request of a tab waits until it has been
//! checked.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use countersign_proto::origin::Origin;
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::sync::Semaphore;
use url::{Host, Url};

use crate::cdp::{self, Connection, Ignored, Reply, Session, SessionId, command};
use crate::driver::TargetHook;
use crate::egress::{Egress, Network};

const NAME_LIFE: Duration = Duration::from_secs(30);
const NAMES_KEPT: usize = 512;
/// Requests beyond this many that wait for a name are refused.
const WAITING: usize = 1024;

pub(crate) struct Fence {
    egress: Arc<Egress>,
    network: Arc<dyn Network>,
    names: Mutex<HashMap<String, (Instant, Vec<IpAddr>)>>,
    /// The gate is to see bodies.
    for_gate: bool,
    next: OnceLock<Next>,
}

/// Takes over a request that the fence admits, given the parameters of `Fetch.requestPaused`.
type Next = Box<dyn Fn(&Session, &RawValue) + Send + Sync>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Paused {
    request_id: String,
    request: Request,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct NewTab {
    session_id: SessionId,
}

#[derive(Deserialize)]
struct Request {
    url: String,
}

impl Fence {
    /// Call this before the driver starts, and give the result to the driver as its hook.
    pub(crate) fn new(
        connection: &Connection,
        egress: Arc<Egress>,
        network: Arc<dyn Network>,
        for_gate: bool,
    ) -> Arc<Self> {
        let fence = Arc::new(Self {
            egress,
            network,
            names: Mutex::default(),
            for_gate,
            next: OnceLock::new(),
        });
        let (listening, waiting) = (fence.clone(), Arc::new(Semaphore::new(WAITING)));
        connection.listen(move |event| {
            // A tab is not paused for the hook, and the driver may navigate it at once.
            if event.method == "Target.attachedToTarget"
                && *event.session.id() == SessionId::default()
                && let Some(NewTab { session_id }) = event.parse()
            {
                event
                    .session
                    .connection()
                    .session(session_id)
                    .send(listening.interception());
            }
            let paused = (event.method == "Fetch.requestPaused")
                .then(|| event.parse::<Paused>())
                .flatten();
            let Some(Paused {
                request_id,
                request,
            }) = paused
            else {
                return;
            };
            let (fence, session) = (listening.clone(), event.session.clone());
            let Ok(place) = waiting.clone().try_acquire_owned() else {
                return answer(&session, &request_id, Err("Failed"));
            };
            let whole = event.parse::<Box<RawValue>>();
            tokio::spawn(async move {
                match (fence.check(&request.url).await, fence.next.get().zip(whole)) {
                    (Ok(()), Some((next, whole))) => next(&session, &whole),
                    (verdict, _) => answer(&session, &request_id, verdict),
                }
                drop(place);
            });
        });
        fence
    }

    /// Call this before the driver starts.
    pub(crate) fn hand_on(&self, next: impl Fn(&Session, &RawValue) + Send + Sync + 'static) {
        let _ = self.next.set(Box::new(next));
    }

    fn interception(&self) -> command::EnableFetch {
        command::EnableFetch {
            patterns: None,
            for_gate: self.for_gate.then_some(true),
            handle_auth_requests: None,
        }
    }

    /// The error is one of CDP's `Network.ErrorReason`.
    async fn check(&self, url: &str) -> Result<(), &'static str> {
        const REFUSED: &str = "BlockedByClient";
        let url = Url::parse(url).map_err(|_| REFUSED)?;
        let origin = match (Origin::of(&url), url.scheme()) {
            (Some(origin), _) => origin,
            // These never leave the browser. The last is for what the person's other extensions add
            // to a page.
            (None, "data" | "blob" | "about" | "chrome-extension") => return Ok(()),
            (None, _) => return Err(REFUSED),
        };
        // A refused name is not even resolved: the query itself would carry data out.
        self.egress.admit(&origin).map_err(|_| REFUSED)?;
        let addresses = match &origin.host {
            Host::Ipv4(address) => vec![(*address).into()],
            Host::Ipv6(address) => vec![(*address).into()],
            Host::Domain(name) => self.resolve(name).await.ok_or("NameNotResolved")?,
        };
        self.egress
            .admit_at(&origin, &addresses)
            .then_some(())
            .ok_or(REFUSED)
    }

    async fn resolve(&self, name: &str) -> Option<Vec<IpAddr>> {
        if let Some((_, addresses)) = self
            .names
            .lock()
            .get(name)
            .filter(|(since, _)| since.elapsed() < NAME_LIFE)
        {
            return Some(addresses.clone());
        }
        let addresses = self.network.resolve(name).await.ok()?;
        let mut names = self.names.lock();
        if names.len() >= NAMES_KEPT {
            names.clear();
        }
        names.insert(name.to_owned(), (Instant::now(), addresses.clone()));
        Some(addresses)
    }
}

#[async_trait]
impl TargetHook for Fence {
    async fn attached(&self, session: &Session, kind: &str) -> Result<(), cdp::Error> {
        // A dedicated worker has no Fetch domain: its requests are paused in its page's session.
        if kind == "worker" {
            return Ok(());
        }
        // A paused target does not answer these, so `confirm` asks again.
        drop(close_detours(session, kind));
        session.send(self.interception()).await.map(drop)
    }

    async fn confirm(&self, session: &Session, kind: &str) -> Result<(), cdp::Error> {
        if kind == "worker" {
            return Ok(());
        }
        try_join_all(close_detours(session, kind)).await.map(drop)
    }
}

/// A service worker or a prerendered page would make requests where they cannot be seen.
fn close_detours(session: &Session, kind: &str) -> Vec<Reply<Ignored>> {
    let bypass = session.send(command::BypassServiceWorker { bypass: true });
    let prerendering =
        (kind == "page").then(|| session.send(command::AllowPrerendering { is_allowed: false }));
    [bypass].into_iter().chain(prerendering).collect()
}

fn answer(session: &Session, request_id: &str, verdict: Result<(), &str>) {
    match verdict {
        Ok(()) => session.send(command::ContinueRequest {
            request_id: request_id.into(),
            intercept_response: None,
        }),
        Err(reason) => session.send(command::FailRequest {
            request_id: request_id.into(),
            error_reason: reason.into(),
        }),
    };
}

#[cfg(test)]
mod tests {
    use std::io;
    use std::net::SocketAddr;

    use countersign_proto::v1::NetworkRules;

    use super::*;
    use crate::egress::{Policy, Stream};

    #[derive(Default)]
    struct Names(Mutex<Vec<String>>);

    #[async_trait]
    impl Network for Names {
        async fn resolve(&self, name: &str) -> io::Result<Vec<IpAddr>> {
            self.0.lock().push(name.to_owned());
            match name {
                "shop.example" => Ok(vec![[93, 184, 216, 34].into()]),
                "inside.example" => Ok(vec![[93, 184, 216, 34].into(), [10, 0, 0, 1].into()]),
                _ => Err(io::ErrorKind::NotFound.into()),
            }
        }

        async fn dial(&self, _: SocketAddr) -> io::Result<Box<dyn Stream>> {
            Err(io::ErrorKind::Unsupported.into())
        }
    }

    #[tokio::test]
    async fn a_request_passes_only_if_its_origin_and_every_address_of_its_name_are_allowed() {
        let rules = NetworkRules {
            public: true,
            deny_origins: vec!["https://ads.example".into()],
            origins: vec![],
        };
        let names = Arc::new(Names::default());
        let egress = Egress::new(
            names.clone(),
            Policy::new("own", &rules, &Default::default()).unwrap(),
            drop,
        );
        let fence = Fence {
            egress,
            network: names.clone(),
            names: Mutex::default(),
            for_gate: false,
            next: OnceLock::new(),
        };
        for (url, verdict) in [
            ("https://shop.example/a", Ok(())),
            ("https://shop.example/b", Ok(())),
            ("https://ads.example/", Err("BlockedByClient")),
            ("https://inside.example/", Err("BlockedByClient")),
            ("http://192.168.0.1/", Err("BlockedByClient")),
            ("file:///notes.txt", Err("BlockedByClient")),
            ("https://typo.example/", Err("NameNotResolved")),
        ] {
            assert_eq!(fence.check(url).await, verdict, "{url}");
        }
        assert_eq!(
            *names.0.lock(),
            ["shop.example", "inside.example", "typo.example"]
        );
    }
}
