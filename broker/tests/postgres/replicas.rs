//! Three replicas on one PostgreSQL database. `cli/tests/e2e/replicas` kills and freezes real
//! ones.

use countersign_broker::Broker;
use countersign_proto::identity::Role;
use countersign_proto::v1::admin_service_client::AdminServiceClient;
use countersign_proto::v1::approval_service_client::ApprovalServiceClient;
use countersign_proto::v1::browser_service_client::BrowserServiceClient;
use countersign_proto::v1::host_service_client::HostServiceClient;
use countersign_proto::v1::*;
use futures_util::future::join_all;
use futures_util::{TryStreamExt, stream};
use testkit::Postgres;
use tonic::transport::Channel;

use crate::rig::{Agent, RAN, Rig, approval_of, canceled, fate, refusal, until};

/// The rig's own broker is replica 0, and has the host.
pub struct Replicas {
    pub rig: Rig,
    others: Vec<Broker>,
    pub database: Postgres,
}

impl Replicas {
    pub async fn start() -> Self {
        let database = Postgres::start();
        let rig = Rig::new(&format!("[broker]\n{}", database.config())).await;
        let others = join_all([(); 2].map(|()| Broker::start(rig.config(), rig.state_dir()))).await;
        let replicas = Self {
            rig,
            others: others.into_iter().map(Result::unwrap).collect(),
            database,
        };
        until("every replica knows of the host", async || {
            replicas.hosts(1).await + replicas.hosts(2).await == 2
        })
        .await;
        replicas
    }

    pub fn address(&self, replica: usize) -> String {
        replica.checked_sub(1).map_or_else(
            || self.rig.address(),
            |other| self.others[other].address().to_string(),
        )
    }

    pub async fn channel(&self, replica: usize, role: Role) -> Channel {
        self.rig
            .credentials("default", role, role.as_str())
            .connect(&self.address(replica))
            .await
            .unwrap()
    }

    pub async fn agent_on(&self, replica: usize, agent: &Agent) -> Agent {
        Agent {
            client: BrowserServiceClient::new(self.channel(replica, Role::Agent).await),
            ..agent.clone()
        }
    }

    async fn approver(&self, replica: usize) -> ApprovalServiceClient<Channel> {
        ApprovalServiceClient::new(self.channel(replica, Role::Approver).await)
    }

    async fn admin(&self, replica: usize) -> AdminServiceClient<Channel> {
        AdminServiceClient::new(self.channel(replica, Role::Admin).await)
    }

    async fn hosts(&self, replica: usize) -> usize {
        let listed = self
            .admin(replica)
            .await
            .list_hosts(ListHostsRequest::default())
            .await
            .unwrap()
            .into_inner();
        listed
            .hosts
            .iter()
            .filter(|host| host.info.is_some())
            .count()
    }
}

#[tokio::test]
async fn prepared_on_one_approved_on_another_and_executed_on_all_it_runs_once() {
    let replicas = Replicas::start().await;
    let agent = Agent::open(replicas.channel(1, Role::Agent).await, "")
        .await
        .unwrap();
    let prepared = agent.click("r", "pay").await.unwrap();
    replicas
        .approver(2)
        .await
        .approve(approval_of(&prepared))
        .await
        .unwrap();
    let everywhere = join_all((0..3).map(|replica| replicas.agent_on(replica, &agent))).await;
    let results = join_all(
        everywhere
            .iter()
            .cycle()
            .take(30)
            .map(|agent| agent.execute(&prepared.action_id)),
    )
    .await;
    assert!(
        results
            .iter()
            .all(|result| fate(result.as_ref().unwrap()) == RAN)
    );
    assert_eq!(replicas.rig.host.ran(), [prepared.action_id]);
    // The audit log names the caller, not the replica that passed the call on.
    let audit = replicas.rig.audit().await;
    assert_eq!(
        audit
            .iter()
            .find(|entry| entry.event == "action.approved")
            .unwrap()
            .principal,
        "approver/approver"
    );
    assert_eq!(everywhere[2].close().await.state(), SessionState::Closed);
}

#[tokio::test]
async fn a_host_that_moves_takes_its_sessions_along_and_its_old_replica_forwards() {
    let replicas = Replicas::start().await;
    let agent = replicas.rig.open("").await.unwrap();
    let approved = replicas
        .rig
        .approve(&agent.click("r", "pay").await.unwrap())
        .await
        .unwrap();
    replicas.rig.host.hanging.send_replace(true);
    let moving = async {
        until("it runs", async || !replicas.rig.host.ran().is_empty()).await;
        let link = replicas
            .rig
            .host
            .connect(replicas.channel(1, Role::Host).await, 100)
            .await
            .unwrap();
        until("the old link ends", async || {
            replicas.rig.link().ended.is_finished()
        })
        .await;
        replicas.rig.host.hanging.send_replace(false);
        link
    };
    // The call that waits on the old replica either learns the outcome or is told to call again.
    let (first, _link) = tokio::join!(agent.execute(&approved.action_id), moving);
    assert!(first.as_ref().map_or_else(
        |why| why.reason() == Reason::BrokerUnavailable,
        |it| fate(it) == RAN
    ));
    assert_eq!(
        fate(&agent.execute(&approved.action_id).await.unwrap()),
        RAN
    );
    assert_eq!(fate(&agent.click("next", "more").await.unwrap()), RAN);
    assert_eq!(replicas.rig.host.ran().len(), 2);
}

#[tokio::test]
async fn an_approval_cannot_be_spent_if_its_approver_was_revoked_while_no_replica_had_the_session()
{
    let mut replicas = Replicas::start().await;
    let agent = replicas
        .agent_on(1, &replicas.rig.open("").await.unwrap())
        .await;
    let approved = replicas
        .rig
        .approve(&agent.click("r", "pay").await.unwrap())
        .await
        .unwrap();
    replicas.rig.broker = None;
    let revoke = RevokeIdentityRequest {
        role: "approver".into(),
        name: "approver".into(),
        force: true,
        ..Default::default()
    };
    replicas
        .admin(1)
        .await
        .revoke_identity(revoke)
        .await
        .unwrap();
    let _link = replicas
        .rig
        .host
        .connect(replicas.channel(1, Role::Host).await, 100)
        .await
        .unwrap();
    agent.await_host(true).await;
    assert_eq!(
        fate(&agent.execute(&approved.action_id).await.unwrap()),
        canceled(Reason::Canceled)
    );
}

#[tokio::test]
async fn a_session_whose_replica_and_host_are_both_gone_is_still_ended() {
    let mut replicas = Replicas::start().await;
    let agent = replicas
        .agent_on(1, &replicas.rig.open("").await.unwrap())
        .await;
    replicas.rig.broker = None;
    let request = CloseSessionRequest {
        session_id: agent.session_id.clone(),
        ..Default::default()
    };
    until("another replica closes it", async || {
        match agent.client.clone().close_session(request.clone()).await {
            Ok(closed) => closed.into_inner().session.unwrap().state() == SessionState::Closed,
            refused => {
                refusal(refused) != Reason::BrokerUnavailable
                    && panic!("the error does not invite a repeat")
            }
        }
    })
    .await;
}

#[tokio::test]
async fn watches_and_listings_show_what_happens_on_another_replica() {
    let replicas = Replicas::start().await;
    let agent = replicas.rig.open("").await.unwrap();
    let mut approver = replicas.approver(1).await;
    let mut inbox = approver
        .watch_approvals(WatchApprovalsRequest {})
        .await
        .unwrap()
        .into_inner();
    let follow = ReadAuditRequest {
        follow: true,
        ..Default::default()
    };
    let mut audit = replicas
        .admin(2)
        .await
        .read_audit(follow)
        .await
        .unwrap()
        .into_inner();
    let watch = WatchSessionRequest {
        session_id: agent.session_id.clone(),
        ..Default::default()
    };
    let changes = replicas
        .agent_on(2, &agent)
        .await
        .client
        .watch_session(watch)
        .await
        .unwrap()
        .into_inner();

    agent.observe().await.unwrap();
    let prepared = agent.click("r", "pay").await.unwrap();
    while inbox
        .message()
        .await
        .unwrap()
        .unwrap()
        .invocations
        .is_empty()
    {}
    while !audit
        .message()
        .await
        .unwrap()
        .unwrap()
        .entries
        .iter()
        .any(|entry| entry.action_id == prepared.action_id)
    {}
    // A listing leaves out what a replica is slow to tell.
    until("the listing shows the other replica's page", async || {
        let listed = approver
            .survey_sessions(SurveySessionsRequest::default())
            .await
            .unwrap()
            .into_inner();
        let page = listed.sessions[0]
            .activity
            .as_ref()
            .map(|activity| activity.url.as_str());
        page == Some("https://shop.example/") && listed.targets[0].ready
    })
    .await;

    let help = RequestHandoffRequest {
        session_id: agent.session_id.clone(),
        ..Default::default()
    };
    agent.client.clone().request_handoff(help).await.unwrap();
    while inbox
        .message()
        .await
        .unwrap()
        .unwrap()
        .help_requests
        .is_empty()
    {}
    let closing = CloseSessionsRequest {
        agent: "agent".into(),
        ..Default::default()
    };
    let closed = replicas
        .admin(1)
        .await
        .close_sessions(closing)
        .await
        .unwrap()
        .into_inner();
    assert_eq!(closed.session_ids, [agent.session_id]);
    let last = changes
        .try_collect::<Vec<_>>()
        .await
        .unwrap()
        .pop()
        .unwrap();
    assert_eq!(last.session.unwrap().state(), SessionState::Closed);
}

#[tokio::test]
async fn a_revocation_on_one_replica_ends_the_link_and_sessions_on_another() {
    let replicas = Replicas::start().await;
    let agent = replicas.rig.open("").await.unwrap();
    let revoke = RevokeIdentityRequest {
        role: "host".into(),
        name: "host".into(),
        ..Default::default()
    };
    assert_eq!(
        replicas
            .admin(1)
            .await
            .revoke_identity(revoke)
            .await
            .unwrap()
            .get_ref()
            .ended_sessions,
        1
    );
    agent.await_state(SessionState::Lost).await;
    until("the link ends", async || {
        replicas.rig.link().ended.is_finished()
    })
    .await;
    assert_eq!(
        refusal(
            replicas
                .rig
                .host
                .connect(replicas.channel(0, Role::Host).await, 1)
                .await
        ),
        Reason::Denied
    );
}

#[tokio::test]
async fn an_approval_does_not_outlive_a_policy_reloaded_elsewhere_and_a_restart_keeps_that_policy()
{
    let mut replicas = Replicas::start().await;
    let agent = replicas.rig.open("").await.unwrap();
    let approved = replicas
        .rig
        .approve(&agent.click("r", "pay").await.unwrap())
        .await
        .unwrap();
    let (before, mut admin) = (replicas.rig.config(), replicas.admin(1).await);
    replicas
        .rig
        .configure("[profiles.default]\nmax_steps = 9\n[profiles.added]");
    admin.reload_policy(ReloadPolicyRequest {}).await.unwrap();
    // At once, before the holder has looked at the ledger again.
    until("it has ended", async || {
        agent.execute(&approved.action_id).await.is_ok()
    })
    .await;
    assert_eq!(
        fate(&agent.get(&approved.action_id).await.unwrap()),
        canceled(Reason::Stale)
    );
    assert_eq!(replicas.rig.host.ran(), [""; 0]);

    replicas.others[1] = Broker::start(before, replicas.rig.state_dir())
        .await
        .unwrap();
    Agent::open(replicas.channel(2, Role::Agent).await, "added")
        .await
        .unwrap();
}

#[tokio::test]
async fn a_file_that_a_host_stores_through_one_replica_is_read_through_another() {
    use store_artifact_request::Part;
    let replicas = Replicas::start().await;
    let session_id = replicas.rig.open("").await.unwrap().session_id;
    let header = Part::Header(StoreHeader {
        session_id,
        size: 5,
        ..Default::default()
    });
    let parts =
        [header, Part::Chunk("hello".into())].map(|part| StoreArtifactRequest { part: Some(part) });
    let stored = HostServiceClient::new(replicas.channel(1, Role::Host).await)
        .store_artifact(stream::iter(parts))
        .await;
    let id = stored.unwrap().into_inner().artifact.unwrap().artifact_id;
    assert_eq!(
        crate::rig::download(replicas.channel(2, Role::Agent).await, &id)
            .await
            .unwrap(),
        b"hello"
    );
}

#[tokio::test]
async fn no_client_can_call_in_anothers_name() {
    let replicas = Replicas::start().await;
    let prepared = replicas
        .rig
        .open("")
        .await
        .unwrap()
        .click("r", "pay")
        .await
        .unwrap();
    let approver = replicas
        .rig
        .credentials("default", Role::Approver, "approver");
    for role in [Role::Agent, Role::Approver, Role::Host, Role::Admin] {
        let mut request = tonic::Request::new(approval_of(&prepared));
        let name = format!("{} 0 {}", approver.principal().uri(), u64::MAX);
        request
            .metadata_mut()
            .insert("countersign-caller", name.parse().unwrap());
        let answer = ApprovalServiceClient::new(replicas.channel(0, role).await)
            .approve(request)
            .await;
        assert_eq!(refusal(answer), Reason::Denied);
    }
    let pair = CreateJoinTokenRequest {
        role: "broker".into(),
        name: "b".into(),
        ..Default::default()
    };
    assert_eq!(
        refusal(replicas.admin(0).await.create_join_token(pair).await),
        Reason::Invalid
    );
}

#[tokio::test]
async fn a_console_link_from_one_replica_signs_in_once_at_any() {
    let replicas = Replicas::start().await;
    let link = replicas
        .approver(0)
        .await
        .create_console_link(CreateConsoleLinkRequest::default())
        .await
        .unwrap();
    let body = serde_json::json!({ "link": link.get_ref().url.rsplit('/').next() }).to_string();
    let _ = rustls::crypto::CryptoProvider::install_default(
        (*countersign_proto::credentials::crypto()).clone(),
    );
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let sign_in = async |broker: &Broker| {
        let url = broker.console_url().unwrap();
        let request = client
            .post(format!("{url}api/sign-in"))
            .header("origin", url.trim_end_matches('/'));
        request
            .header("content-type", "application/json")
            .body(body.clone())
            .send()
            .await
            .unwrap()
            .status()
            .is_success()
    };
    let results = join_all(replicas.others.iter().map(sign_in)).await;
    assert_eq!(results.iter().filter(|signed_in| **signed_in).count(), 1);
}
