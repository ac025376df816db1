//! A real host with real browsers, under the scripted broker, and websites that record what reaches
//! them.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use countersign_host::{BrowserCheck, Host, Options, Setup};
use countersign_proto::credentials::Credentials;
use countersign_proto::ids::{ActionId, SessionId};
use countersign_proto::time::{timestamp, to_wire};
use countersign_proto::v1::*;
use countersign_proto::{effect, hash, pem};
pub use testkit::eventually;
use testkit::{Route, Site, SiteOptions, TIMEOUT, TestCa, ref_near};

use crate::broker::Broker;

const PRELUDE: &str = "<!doctype html><meta charset=utf-8><script>\
    const did = (what, body) => fetch('/did/' + what, {method: 'POST', body});</script>";

/// A site at 127.0.0.`last_byte` that answers every path.
pub async fn start_site(last_byte: u8) -> Site {
    let options = SiteOptions {
        prelude: PRELUDE,
        fallback: |_| Route::html("<h1>Recorded</h1>").uncached(),
    };
    Site::start_with(&format!("127.0.0.{last_byte}"), options).await
}

pub struct Rig {
    pub broker: Arc<Broker>,
    pub site: Site,
    /// Another site that the policy allows.
    pub partner: Site,
    pub host: Option<Host>,
    setup: Setup,
    address: String,
    pub home: tempfile::TempDir,
}

impl Rig {
    /// `config` is the body of the `[host]` table.
    pub async fn start(config: &str) -> Self {
        let home = tempfile::tempdir().unwrap();
        let (broker, address) = Broker::start(&home.path().join("identity"));
        let setup = Setup::parse(&format!("[host]\n{config}")).unwrap();
        let (site, partner) = (start_site(1).await, start_site(2).await);
        let mut rig = Self {
            broker,
            site,
            partner,
            host: None,
            setup,
            address,
            home,
        };
        rig.restart().await;
        rig
    }

    pub fn options(&self) -> Options {
        let credentials = Credentials::load(&self.home.path().join("identity")).unwrap();
        Options {
            config: self.setup.config.clone(),
            state_dir: self.state_dir(),
            broker: self.address.clone(),
            credentials,
        }
    }

    pub fn state_dir(&self) -> PathBuf {
        self.home.path().join("host")
    }

    pub async fn restart(&mut self) {
        self.stop().await;
        let check = BrowserCheck::begin_with(&self.setup);
        self.host
            .insert(Host::start_after(check, self.options()).await.unwrap())
            .connected()
            .await;
    }

    pub async fn stop(&mut self) {
        if let Some(host) = self.host.take() {
            host.shutdown().await;
        }
    }

    pub fn policy(&self) -> SessionPolicy {
        let seconds = |seconds| Some(to_wire(Duration::from_secs(seconds)));
        SessionPolicy {
            profile: "default".into(),
            network: Some(NetworkRules {
                origins: vec![self.site.origin.clone(), self.partner.origin.clone()],
                ..Default::default()
            }),
            limits: Some(SessionLimits {
                lifetime: seconds(600),
                prepared: seconds(300),
                action: seconds(60),
                element_wait: seconds(5),
                tabs: 16,
                snapshot_characters: 24_000,
                screenshot_bytes: 8 << 20,
                file_bytes: 4 << 20,
            }),
            viewport_width: 800,
            viewport_height: 600,
            ..SessionPolicy::default()
        }
    }

    /// A policy that also allows these origins, and every secret.
    pub fn reaching(&self, origins: &[&str]) -> SessionPolicy {
        let mut policy = self.policy();
        let listed = &mut policy.network.as_mut().unwrap().origins;
        listed.extend(origins.iter().map(ToString::to_string));
        policy.secrets = vec!["*".into()];
        policy
    }

    /// The same, with a CA.
    pub fn trusting(&self, ca: &TestCa, origins: &[&str]) -> SessionPolicy {
        let der = pem::certificates(&ca.pem()).unwrap()[0].to_vec();
        let settings = BrowserSettings {
            ca_certificates: vec![der.into()],
            ..Default::default()
        };
        SessionPolicy {
            browser: Some(settings),
            ..self.reaching(origins)
        }
    }

    pub async fn try_open(&self, policy: SessionPolicy) -> Result<Remote, Failure> {
        let session = Remote {
            broker: self.broker.clone(),
            id: SessionId::generate().to_string(),
            generation: 1,
            policy,
        };
        session
            .call(call::Kind::Open(OpenCall {
                policy: Some(session.policy.clone()),
                proof: "proof".into(),
                ..Default::default()
            }))
            .await?;
        Ok(session)
    }

    /// A session that shows `html` on the site.
    pub async fn open(&self, policy: SessionPolicy, html: &str) -> Remote {
        let session = self.try_open(policy).await.unwrap();
        succeeded(session.goto(&self.site.page("/page", html)).await);
        session
    }
}

/// A session, as the broker drives it.
#[derive(Clone)]
pub struct Remote {
    broker: Arc<Broker>,
    pub id: String,
    pub generation: u64,
    pub policy: SessionPolicy,
}

impl Remote {
    pub fn call(
        &self,
        kind: call::Kind,
    ) -> impl Future<Output = Result<Option<reply::Result>, Failure>> + use<> {
        self.broker.call(Call {
            session_id: self.id.clone(),
            timeout: Some(to_wire(Duration::from_secs(60))),
            controller_generation: self.generation,
            kind: Some(kind),
            ..Call::default()
        })
    }

    pub async fn observe(&self) -> Result<Observation, Failure> {
        let Some(reply::Result::Observation(seen)) =
            self.call(call::Kind::Observe(Default::default())).await?
        else {
            panic!()
        };
        Ok(seen)
    }

    /// The ref on the snapshot's first line that holds `text`. A navigation waits only a short time
    /// for frames.
    pub async fn find(&self, text: &str) -> String {
        let deadline = tokio::time::Instant::now() + TIMEOUT;
        loop {
            let Observation {
                snapshot, warnings, ..
            } = self.observe().await.unwrap();
            if let Some(found) = ref_near(&snapshot, text) {
                return found;
            }
            let loading = warnings.concat().contains("still loading")
                && tokio::time::Instant::now() < deadline;
            assert!(loading, "no {text} in {snapshot}");
        }
    }

    pub async fn prepare_with(
        &self,
        kind: action::Kind,
        artifacts: Vec<Artifact>,
    ) -> Result<ExecuteCall, Failure> {
        let action_id = ActionId::generate().to_string();
        let call = PrepareCall {
            action_id: action_id.clone(),
            action: Some(kind.into()),
            artifacts,
            ..Default::default()
        };
        let Some(reply::Result::Binding(binding)) = self.call(call::Kind::Prepare(call)).await?
        else {
            panic!()
        };
        Ok(self.accept(action_id, binding))
    }

    pub async fn prepare(&self, kind: action::Kind) -> Result<ExecuteCall, Failure> {
        self.prepare_with(kind, Vec::new()).await
    }

    pub async fn prepare_click(&self, name: &str) -> ExecuteCall {
        let r#ref = self.find(&format!("\"{name}\"")).await;
        self.prepare(action::Kind::Click(Click {
            r#ref,
            ..Default::default()
        }))
        .await
        .unwrap()
    }

    pub fn accept(&self, action_id: String, binding: Binding) -> ExecuteCall {
        hashed(PreparedAction {
            action_id,
            session_id: self.id.clone(),
            controller_generation: self.generation,
            effect: effect::classify(&binding).into(),
            expire_time: Some(timestamp(SystemTime::now() + Duration::from_secs(300))),
            binding: Some(binding),
            ..PreparedAction::default()
        })
    }

    pub fn execute(&self, call: &ExecuteCall) -> impl Future<Output = Receipt> + use<> {
        receipt(self.call(call::Kind::Execute(call.clone())))
    }

    pub fn resolve(&self, call: &ExecuteCall) -> impl Future<Output = Receipt> + use<> {
        let PreparedAction {
            action_id,
            expire_time,
            ..
        } = call.prepared.clone().unwrap();
        receipt(self.call(call::Kind::Resolve(ResolveCall {
            action_id,
            expire_time,
        })))
    }

    pub async fn act(&self, kind: action::Kind) -> Receipt {
        self.execute(&self.prepare(kind).await.unwrap()).await
    }

    pub async fn goto(&self, url: &str) -> Receipt {
        self.act(action::Kind::Navigate(Navigate { url: url.into() }))
            .await
    }

    pub async fn click(&self, name: &str) -> Receipt {
        self.execute(&self.prepare_click(name).await).await
    }

    pub async fn sync(&self, controller: Controller) -> Result<(), Failure> {
        let sync = SyncCall {
            controller: controller.into(),
            policy: Some(self.policy.clone()),
            ..Default::default()
        };
        self.call(call::Kind::Sync(sync)).await.map(drop)
    }

    pub async fn close(&self) {
        self.call(call::Kind::Close(CloseCall {})).await.unwrap();
    }

    /// What `pick` makes of this session's events so far.
    pub fn events<T>(&self, pick: impl Fn(session_event::Kind) -> Option<T>) -> Vec<T> {
        let state = self.broker.state.lock();
        state
            .events
            .iter()
            .filter(|event| event.session_id == self.id)
            .filter_map(|event| pick(event.kind.clone()?))
            .collect()
    }

    pub async fn end_cause(&self) -> Failure {
        let ended = |event| {
            if let session_event::Kind::Ended(cause) = event {
                Some(cause)
            } else {
                None
            }
        };
        eventually("the session's end", async || self.events(ended).pop()).await
    }
}

pub fn hashed(prepared: PreparedAction) -> ExecuteCall {
    ExecuteCall {
        action_hash: hash::action_hash(&prepared).unwrap(),
        prepared: Some(prepared),
        ..Default::default()
    }
}

#[track_caller]
pub fn succeeded(receipt: Receipt) -> Outcome {
    let outcome = receipt.outcome.unwrap();
    assert_eq!(
        (&outcome.failure, outcome.dispatch()),
        (&None, Dispatch::Dispatched)
    );
    outcome
}

#[track_caller]
pub fn failure_of(receipt: Receipt) -> String {
    receipt.outcome.unwrap().failure.unwrap().message
}

#[track_caller]
pub fn not_dispatched(receipt: Receipt) -> Failure {
    let outcome = receipt.outcome.unwrap();
    assert_eq!(
        (receipt.unknown, outcome.dispatch()),
        (false, Dispatch::NotDispatched),
        "{outcome:?}"
    );
    outcome.failure.unwrap()
}

async fn receipt(reply: impl Future<Output = Result<Option<reply::Result>, Failure>>) -> Receipt {
    let Some(reply::Result::Receipt(receipt)) = reply.await.unwrap() else {
        panic!("no receipt")
    };
    receipt
}
