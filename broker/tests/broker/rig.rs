//! A broker in this process, with a simulated host and clients for each role.

use std::path::PathBuf;

use countersign_broker::{Authority, Broker, Config};
use countersign_proto::Failure;
use countersign_proto::credentials::Credentials;
use countersign_proto::identity::Role;
use countersign_proto::v1::admin_service_client::AdminServiceClient;
use countersign_proto::v1::approval_service_client::ApprovalServiceClient;
use countersign_proto::v1::artifact_service_client::ArtifactServiceClient;
use countersign_proto::v1::browser_service_client::BrowserServiceClient;
use countersign_proto::v1::*;
use futures_util::TryStreamExt;
use tempfile::TempDir;
pub use testkit::until;
use tonic::transport::Channel;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use crate::fake_host::{FakeHost, FakeLink};

pub struct Rig {
    pub broker: Option<Broker>,
    pub host: FakeHost,
    pub link: Option<FakeLink>,
    pub folder: TempDir,
}

/// One session, as its agent uses it.
#[derive(Clone)]
pub struct Agent {
    pub client: BrowserServiceClient<Channel>,
    pub session_id: String,
}

impl Rig {
    pub fn stopped(config: &str) -> Self {
        let rig = Self {
            broker: None,
            host: FakeHost::new(),
            link: None,
            folder: TempDir::new().unwrap(),
        };
        rig.configure(config);
        rig
    }

    pub async fn new(config: &str) -> Self {
        let mut rig = Self::stopped(config);
        rig.start().await;
        rig.connect_host().await;
        rig
    }

    pub fn state_dir(&self) -> PathBuf {
        self.folder.path().join("broker")
    }

    /// No text means the defaults.
    pub fn configure(&self, text: &str) {
        let text = if text.is_empty() {
            "[profiles.default]"
        } else {
            text
        };
        std::fs::write(self.folder.path().join("config.toml"), text).unwrap();
    }

    pub fn config(&self) -> Config {
        let mut config = Config::load(&self.folder.path().join("config.toml")).unwrap();
        config.broker.listen.set_port(0);
        if let (Some(console), None) = (&mut config.broker.console, &config.broker.console_url) {
            console.set_port(0);
        }
        config
    }

    pub async fn start(&mut self) {
        self.broker = Some(
            Broker::start(self.config(), self.state_dir())
                .await
                .unwrap(),
        );
    }

    pub async fn stop(&mut self) {
        self.link = None;
        self.broker.take().unwrap().shutdown().await;
    }

    pub async fn connect_host(&mut self) {
        self.link = Some(
            self.host
                .connect(self.channel(Role::Host).await, 100)
                .await
                .unwrap(),
        );
    }

    pub fn link(&self) -> &FakeLink {
        self.link.as_ref().unwrap()
    }

    pub fn address(&self) -> String {
        self.broker.as_ref().unwrap().address().to_string()
    }

    pub fn credentials(&self, tenant: &str, role: Role, name: &str) -> Credentials {
        let folder = self.folder.path().join(format!("{tenant}-{role}-{name}"));
        Authority::open(&self.state_dir())
            .unwrap()
            .ensure(tenant, role, name, &folder)
            .unwrap();
        Credentials::load(&folder).unwrap()
    }

    pub async fn channel_of(&self, tenant: &str, role: Role, name: &str) -> Channel {
        self.credentials(tenant, role, name)
            .connect(&self.address())
            .await
            .unwrap()
    }

    pub async fn channel(&self, role: Role) -> Channel {
        self.channel_of("default", role, role.as_str()).await
    }

    pub async fn approver(&self) -> ApprovalServiceClient<Channel> {
        ApprovalServiceClient::new(self.channel(Role::Approver).await)
    }

    pub async fn admin(&self) -> AdminServiceClient<Channel> {
        AdminServiceClient::new(self.channel(Role::Admin).await)
    }

    pub async fn open(&self, profile: &str) -> Result<Agent, Failure> {
        Agent::open(self.channel(Role::Agent).await, profile).await
    }

    /// The same session over a new connection, as after a restart.
    pub async fn rejoin(&self, agent: &Agent) -> Agent {
        Agent {
            client: BrowserServiceClient::new(self.channel(Role::Agent).await),
            ..agent.clone()
        }
    }

    pub async fn approve(&self, invocation: &Invocation) -> Result<Invocation, Failure> {
        Ok(self
            .approver()
            .await
            .approve(approval_of(invocation))
            .await?
            .into_inner()
            .invocation
            .unwrap())
    }

    pub async fn control(&self, agent: &Agent, control: Control) -> Result<Session, Failure> {
        let request = ControlSessionRequest {
            session_id: agent.session_id.clone(),
            control: control.into(),
        };
        Ok(self
            .approver()
            .await
            .control_session(request)
            .await?
            .into_inner()
            .session
            .unwrap())
    }

    pub async fn audit(&self) -> Vec<AuditEntry> {
        let batches = self
            .admin()
            .await
            .read_audit(ReadAuditRequest::default())
            .await
            .unwrap()
            .into_inner();
        batches
            .map_ok(|batch| batch.entries)
            .try_concat()
            .await
            .unwrap()
    }
}

impl Agent {
    pub async fn open(channel: Channel, profile: &str) -> Result<Self, Failure> {
        let mut client = BrowserServiceClient::new(channel);
        let opened = client
            .open_session(OpenSessionRequest {
                profile: profile.into(),
                ..Default::default()
            })
            .await?;
        Ok(Self {
            client,
            session_id: opened.into_inner().session.unwrap().session_id,
        })
    }

    pub async fn act(
        &self,
        request_id: &str,
        action: action::Kind,
    ) -> Result<ActResponse, Failure> {
        let (session_id, request_id) = (self.session_id.clone(), request_id.to_owned());
        let request = ActRequest {
            session_id,
            request_id,
            action: Some(action.into()),
            ..Default::default()
        };
        Ok(self.client.clone().act(request).await?.into_inner())
    }

    pub async fn click(&self, request_id: &str, target: &str) -> Result<Invocation, Failure> {
        let click = action::Kind::Click(Click {
            r#ref: target.into(),
            ..Default::default()
        });
        Ok(self.act(request_id, click).await?.invocation.unwrap())
    }

    pub async fn execute(&self, id: &str) -> Result<Invocation, Failure> {
        let request = ExecuteActionRequest {
            action_id: id.into(),
            ..Default::default()
        };
        Ok(self
            .client
            .clone()
            .execute_action(request)
            .await?
            .into_inner()
            .invocation
            .unwrap())
    }

    pub async fn get(&self, id: &str) -> Result<Invocation, Failure> {
        let request = GetActionRequest {
            action_id: id.into(),
            ..Default::default()
        };
        Ok(self
            .client
            .clone()
            .get_action(request)
            .await?
            .into_inner()
            .invocation
            .unwrap())
    }

    pub async fn observe(&self) -> Result<Observation, Failure> {
        let request = ObserveRequest {
            session_id: self.session_id.clone(),
            ..Default::default()
        };
        Ok(self
            .client
            .clone()
            .observe(request)
            .await?
            .into_inner()
            .observation
            .unwrap())
    }

    pub async fn session(&self) -> Result<Session, Failure> {
        let request = GetSessionRequest {
            session_id: self.session_id.clone(),
            ..Default::default()
        };
        Ok(self
            .client
            .clone()
            .get_session(request)
            .await?
            .into_inner()
            .session
            .unwrap())
    }

    pub async fn close(&self) -> Session {
        let request = CloseSessionRequest {
            session_id: self.session_id.clone(),
            ..Default::default()
        };
        self.client
            .clone()
            .close_session(request)
            .await
            .unwrap()
            .into_inner()
            .session
            .unwrap()
    }

    /// Waits until the session's host is connected, or until it is not.
    pub async fn await_host(&self, connected: bool) {
        let shows = |session: Session| {
            session
                .activity
                .is_some_and(|activity| activity.host_connected == connected)
        };
        until("the link changes", async || {
            self.session().await.is_ok_and(shows)
        })
        .await;
    }

    pub async fn await_state(&self, state: SessionState) {
        until("the session changes state", async || {
            self.session().await.is_ok_and(|s| s.state() == state)
        })
        .await;
    }
}

pub fn approval_of(invocation: &Invocation) -> ApproveRequest {
    let Invocation {
        action_id,
        action_hash,
        ..
    } = invocation.clone();
    ApproveRequest {
        action_id,
        action_hash,
        ..Default::default()
    }
}

/// The state of an ended invocation, whether it was dispatched, and why it failed.
pub fn fate(invocation: &Invocation) -> (InvocationState, Dispatch, Option<Reason>) {
    let outcome = invocation.outcome.clone().unwrap_or_default();
    (
        invocation.state(),
        outcome.dispatch(),
        outcome.failure.map(|failure| failure.reason()),
    )
}

pub const RAN: (InvocationState, Dispatch, Option<Reason>) =
    (InvocationState::Succeeded, Dispatch::Dispatched, None);

pub fn canceled(reason: Reason) -> (InvocationState, Dispatch, Option<Reason>) {
    (
        InvocationState::Canceled,
        Dispatch::NotDispatched,
        Some(reason),
    )
}

pub fn refusal<T>(result: Result<T, impl Into<Failure>>) -> Reason {
    result
        .err()
        .expect("the call was not refused")
        .into()
        .reason()
}

pub async fn upload(
    channel: Channel,
    declared: u64,
    content: &'static str,
) -> Result<Artifact, Failure> {
    use upload_artifact_request::Part;
    let header = UploadHeader {
        name: "note.txt".into(),
        size: declared,
        ..Default::default()
    };
    let parts = [Part::Header(header), Part::Chunk(content.into())]
        .map(|part| UploadArtifactRequest { part: Some(part) });
    let stored = ArtifactServiceClient::new(channel)
        .upload_artifact(tokio_stream::iter(parts))
        .await?;
    Ok(stored.into_inner().artifact.unwrap())
}

pub async fn download(channel: Channel, id: &str) -> Result<Vec<u8>, Failure> {
    let request = DownloadArtifactRequest {
        artifact_id: id.into(),
        ..Default::default()
    };
    let mut parts = ArtifactServiceClient::new(channel)
        .download_artifact(request)
        .await?
        .into_inner();
    let mut content = Vec::new();
    while let Some(message) = parts.message().await? {
        if let Some(download_artifact_response::Part::Chunk(chunk)) = message.part {
            content.extend(chunk);
        }
    }
    Ok(content)
}

pub async fn await_health(rig: &Rig, status: ServingStatus) {
    let mut health = HealthClient::new(rig.channel(Role::Agent).await);
    until("health changes", async || {
        health
            .check(HealthCheckRequest::default())
            .await
            .unwrap()
            .get_ref()
            .status()
            == status
    })
    .await;
}
