//! Whoever is revoked or suspended loses at once all that they have running.

use countersign_proto::identity::Role;
use countersign_proto::v1::admin_service_client::AdminServiceClient;
use countersign_proto::v1::approval_service_client::ApprovalServiceClient;
use countersign_proto::v1::*;
use countersign_proto::{Failure, renewal};

use crate::enrollment::for_role;
use crate::fake_host::FakeHost;
use crate::rig::{Agent, RAN, Rig, approval_of, canceled, fate, refusal, until};

impl Rig {
    pub async fn revoke(&self, role: &str, name: &str) -> Result<u32, Failure> {
        let request = RevokeIdentityRequest {
            role: role.into(),
            name: name.into(),
            ..Default::default()
        };
        Ok(self
            .admin()
            .await
            .revoke_identity(request)
            .await?
            .into_inner()
            .ended_sessions)
    }

    async fn suspend(&self, tenant: &str, lift: bool) -> Result<u32, Failure> {
        let request = SuspendTenantRequest {
            tenant: tenant.into(),
            lift,
            ..Default::default()
        };
        Ok(self
            .admin()
            .await
            .suspend_tenant(request)
            .await?
            .into_inner()
            .ended_sessions)
    }
}

#[tokio::test]
async fn a_revoked_agent_loses_its_sessions_and_streams_and_nobody_else_does() {
    let mut rig = Rig::new("").await;
    let other = rig.open("").await.unwrap();
    let mut agent = Agent::open(rig.channel_of("default", Role::Agent, "bot").await, "")
        .await
        .unwrap();
    let request = WatchSessionRequest {
        session_id: agent.session_id.clone(),
        ..Default::default()
    };
    let mut watching = agent
        .client
        .watch_session(request)
        .await
        .unwrap()
        .into_inner();
    watching.message().await.unwrap();

    assert_eq!(refusal(rig.revoke("agent", "bto").await), Reason::NotFound);
    assert_eq!(rig.revoke("agent", "bot").await.unwrap(), 1);
    assert_eq!(
        [
            refusal(watching.message().await),
            refusal(agent.observe().await)
        ],
        [Reason::Denied; 2]
    );
    until("its browser is closed", async || {
        !rig.host
            .memory
            .lock()
            .sessions
            .contains_key(&agent.session_id)
    })
    .await;
    assert_eq!(fate(&other.click("1", "link").await.unwrap()), RAN);

    rig.stop().await;
    rig.start().await;
    assert_eq!(
        refusal(
            rig.identify(&rig.credentials("default", Role::Agent, "bot"))
                .await
        ),
        Reason::Denied
    );
}

#[tokio::test]
async fn a_revoked_host_is_cut_off_and_its_running_action_is_unknown() {
    let mut rig = Rig::new("").await;
    let agent = rig.open("").await.unwrap();
    rig.host.hanging.send_replace(true);
    let revoking = async {
        until("the action runs", async || !rig.host.ran().is_empty()).await;
        rig.revoke("host", "host").await.unwrap()
    };
    let (clicked, ended) = tokio::join!(agent.click("1", "link"), revoking);
    assert_eq!(
        (clicked.unwrap().state(), ended),
        (InvocationState::Unknown, 1)
    );
    assert_eq!(agent.session().await.unwrap().state(), SessionState::Lost);
    assert_eq!(
        rig.link.take().unwrap().ended.await.unwrap().reason(),
        Reason::Denied
    );
    assert_eq!(
        refusal(rig.host.connect(rig.channel(Role::Host).await, 1).await),
        Reason::Denied
    );
}

#[tokio::test]
async fn a_revoked_approver_leaves_no_approval_grant_or_takeover_behind() {
    let rig = Rig::new("").await;
    let mut leaver =
        ApprovalServiceClient::new(rig.channel_of("default", Role::Approver, "leaver").await);
    let (paying, driven) = (rig.open("").await.unwrap(), rig.open("").await.unwrap());
    let asked = paying.click("1", "pay").await.unwrap();
    leaver
        .approve(ApproveRequest {
            for_session: true,
            ..approval_of(&asked)
        })
        .await
        .unwrap();
    let take_over = ControlSessionRequest {
        session_id: driven.session_id.clone(),
        control: Control::TakeOver.into(),
    };
    leaver.control_session(take_over).await.unwrap();
    let mut inbox = leaver
        .watch_approvals(WatchApprovalsRequest {})
        .await
        .unwrap()
        .into_inner();
    inbox.message().await.unwrap();

    rig.revoke("approver", "leaver").await.unwrap();
    assert_eq!(refusal(inbox.message().await), Reason::Denied);
    assert_eq!(
        fate(&paying.execute(&asked.action_id).await.unwrap()),
        canceled(Reason::Canceled)
    );
    assert_eq!(
        paying.click("2", "pay").await.unwrap().state(),
        InvocationState::Prepared
    );
    assert_eq!(
        driven.session().await.unwrap().controller(),
        Controller::Paused
    );
    assert!(rig.host.ran().is_empty());
}

#[tokio::test]
async fn taking_an_identity_back_revives_nothing_from_before() {
    let rig = Rig::new("").await;
    let old = rig
        .join(&rig.token(for_role("agent", "bot")).await, "")
        .await
        .unwrap();
    let earlier_token = rig.token(for_role("agent", "bot")).await;
    rig.revoke("agent", "bot").await.unwrap();
    let new = rig
        .join(&rig.token(for_role("agent", "bot")).await, "")
        .await
        .unwrap();
    let session = Agent::open(new.connect(&rig.address()).await.unwrap(), "")
        .await
        .unwrap();
    assert_eq!(refusal(rig.identify(&old).await), Reason::Denied);
    assert_eq!(
        refusal(renewal::renew(&old, old.connect(&rig.address()).await.unwrap()).await),
        Reason::Denied
    );
    assert_eq!(refusal(rig.join(&earlier_token, "").await), Reason::Denied);

    // One that is issued offline counts only once an admin says so.
    rig.identify(&rig.credentials("default", Role::Host, "host"))
        .await
        .unwrap();
    rig.identify(
        &rig.join(&rig.token(for_role("host", "b")).await, "")
            .await
            .unwrap(),
    )
    .await
    .unwrap();
    rig.revoke("host", "b").await.unwrap();
    let offline = rig.credentials("default", Role::Host, "b");
    assert_eq!(refusal(rig.identify(&offline).await), Reason::Denied);
    let request = ReinstateIdentityRequest {
        role: "host".into(),
        name: "b".into(),
        ..Default::default()
    };
    rig.admin().await.reinstate_identity(request).await.unwrap();
    rig.identify(&offline).await.unwrap();
    assert_eq!(fate(&session.click("1", "link").await.unwrap()), RAN);
}

#[tokio::test]
async fn a_revoked_admins_tokens_are_void_and_no_admin_can_lock_themselves_out() {
    let rig = Rig::new("").await;
    let mut second =
        AdminServiceClient::new(rig.channel_of("default", Role::Admin, "second").await);
    let token = second
        .create_join_token(for_role("admin", "spare"))
        .await
        .unwrap()
        .into_inner()
        .token;
    rig.revoke("admin", "second").await.unwrap();
    assert_eq!(
        refusal(rig.join(&token.parse().unwrap(), "").await),
        Reason::Denied
    );
    assert_eq!(refusal(rig.revoke("admin", "admin").await), Reason::Invalid);
    assert_eq!(
        refusal(rig.suspend("default", false).await),
        Reason::Invalid
    );
}

#[tokio::test]
async fn a_revoked_member_of_a_pool_does_not_come_back_with_the_pools_token() {
    let rig = Rig::new("").await;
    let token = rig
        .token(CreateJoinTokenRequest {
            uses: 9,
            ..for_role("host", "")
        })
        .await;
    rig.join(&token, "pod-0").await.unwrap();
    rig.revoke("host", "pod-0").await.unwrap();
    assert_eq!(refusal(rig.join(&token, "pod-0").await), Reason::Denied);
}

#[tokio::test]
async fn a_suspended_tenant_is_shut_out_whole_until_it_is_resumed() {
    let rig = Rig::new("").await;
    let ours = rig.open("").await.unwrap();
    let host = FakeHost::new();
    let link = host
        .connect(rig.channel_of("acme", Role::Host, "h").await, 5)
        .await
        .unwrap();
    let theirs = Agent::open(rig.channel_of("acme", Role::Agent, "bot").await, "")
        .await
        .unwrap();
    let mut admin = AdminServiceClient::new(rig.channel_of("acme", Role::Admin, "admin").await);
    let token = admin
        .create_join_token(for_role("agent", "late"))
        .await
        .unwrap()
        .into_inner()
        .token;
    let rival = SuspendTenantRequest {
        tenant: "other".into(),
        force: true,
        ..Default::default()
    };
    assert_eq!(refusal(admin.suspend_tenant(rival).await), Reason::Denied);

    assert_eq!(refusal(rig.suspend("acne", false).await), Reason::NotFound);
    assert_eq!(rig.suspend("acme", false).await.unwrap(), 1);
    assert!(link.ended.await.unwrap().message.contains("suspended"));
    assert_eq!(refusal(theirs.session().await), Reason::Denied);
    assert_eq!(
        refusal(admin.list_hosts(ListHostsRequest::default()).await),
        Reason::Denied
    );
    assert_eq!(
        refusal(rig.join(&token.parse().unwrap(), "").await),
        Reason::Denied
    );
    assert_eq!(fate(&ours.click("1", "link").await.unwrap()), RAN);

    rig.suspend("acme", true).await.unwrap();
    assert_eq!(theirs.session().await.unwrap().state(), SessionState::Lost);
    assert!(
        admin
            .verify_audit(VerifyAuditRequest {})
            .await
            .unwrap()
            .into_inner()
            .intact
    );
}
