//! Which host a session goes to.

use countersign_proto::Failure;
use countersign_proto::identity::Role;
use countersign_proto::v1::browser_service_client::BrowserServiceClient;
use countersign_proto::v1::*;

use crate::fake_host::{FakeHost, FakeLink};
use crate::rig::{Agent, RAN, Rig, fate, refusal};

impl Rig {
    async fn empty(config: &str) -> Self {
        let mut rig = Self::stopped(config);
        rig.start().await;
        rig
    }

    async fn add_host(&self, name: &str, info: HostInfo) -> FakeLink {
        FakeHost::new()
            .connect_as(self.channel_of("default", Role::Host, name).await, info)
            .await
            .unwrap()
    }

    async fn placed(&self, profile: &str) -> Result<String, Failure> {
        Ok(self.open(profile).await?.session().await?.host)
    }

    async fn drain(&self, name: &str, lift: bool) -> Result<Host, Failure> {
        let request = DrainHostRequest {
            name: name.into(),
            lift,
            ..Default::default()
        };
        Ok(self
            .admin()
            .await
            .drain_host(request)
            .await?
            .into_inner()
            .host
            .unwrap())
    }
}

fn room_for(capacity: u32) -> HostInfo {
    HostInfo {
        capacity,
        ..Default::default()
    }
}

fn in_region(region: &str) -> HostInfo {
    HostInfo {
        labels: [("region".into(), region.into())].into(),
        ..room_for(9)
    }
}

#[tokio::test]
async fn sessions_spread_by_share_of_capacity_and_a_full_pool_says_busy() {
    let rig = Rig::empty("[limits]\nqueue = \"50ms\"").await;
    let _links = [
        rig.add_host("a", room_for(1)).await,
        rig.add_host("b", room_for(3)).await,
    ];
    for expected in ["a", "b", "b", "b"] {
        assert_eq!(rig.placed("").await.unwrap(), expected);
    }
    assert_eq!(refusal(rig.open("").await), Reason::Busy);
}

#[tokio::test]
async fn labels_select_hosts_but_take_none_from_a_target_that_it_names() {
    let config = |region| {
        format!(
            "[profiles.eu]\ntarget = \"eu\"\n[targets.eu]\nlabels = {{ region = \"{region}\" }}"
        )
    };
    let rig = Rig::empty(&config("eu")).await;
    let _elsewhere = rig.add_host("a", in_region("us")).await;
    let _reserved = rig
        .add_host(
            "b",
            HostInfo {
                target: "payments".into(),
                ..in_region("eu")
            },
        )
        .await;
    let failure = rig.placed("eu").await.unwrap_err();
    assert!(
        failure
            .message
            .contains("The host a lacks the label region=eu."),
        "{failure}"
    );

    let _fitting = rig.add_host("c", in_region("eu")).await;
    assert_eq!(
        [
            rig.placed("eu").await.unwrap(),
            rig.placed("eu").await.unwrap()
        ],
        ["c", "c"]
    );
    rig.configure(&config("us"));
    rig.admin()
        .await
        .reload_policy(ReloadPolicyRequest {})
        .await
        .unwrap();
    assert_eq!(rig.placed("eu").await.unwrap(), "a");
}

#[tokio::test]
async fn an_action_that_a_host_lacks_is_refused_by_name_and_a_target_can_require_it() {
    let rig = Rig::empty(
        "[profiles.default]\n[profiles.nav]\ntarget = \"nav\"\n[targets.nav]\nactions = [\"back\"]",
    )
    .await;
    let clicker = HostInfo {
        actions: vec!["click".into()],
        ..room_for(9)
    };
    let _links = [
        rig.add_host("a", clicker.clone()).await,
        rig.add_host(
            "b",
            HostInfo {
                target: "nav".into(),
                ..clicker
            },
        )
        .await,
    ];
    assert!(
        rig.placed("nav")
            .await
            .unwrap_err()
            .message
            .contains("The host b lacks the action back.")
    );
    let agent = rig.open("").await.unwrap();
    let failure = agent
        .act("1", action::Kind::Back(Back {}))
        .await
        .unwrap_err();
    assert!(
        failure.reason() == Reason::DriverIncompatible && failure.message.contains("host a"),
        "{failure}"
    );
    assert_eq!(fate(&agent.click("2", "link").await.unwrap()), RAN);
}

#[tokio::test]
async fn a_host_that_would_ignore_a_profiles_browser_settings_runs_nothing() {
    let rig = Rig::new("[profiles.default]\nlocale = \"de\"").await;
    let agent = rig.open("").await.unwrap();

    let failure = agent.click("1", "link").await.unwrap_err();
    assert_eq!(failure.reason(), Reason::DriverIncompatible);
    assert!(failure.message.contains("browser-settings"), "{failure}");
}

#[tokio::test]
async fn a_host_of_another_protocol_revision_is_refused_by_name() {
    let rig = Rig::empty("").await;
    let hello = Hello {
        protocol_revision: countersign_proto::PROTOCOL_REVISION + 1,
        ..Default::default()
    };
    let first = futures_util::stream::iter([LinkRequest {
        message: Some(link_request::Message::Hello(hello)),
    }]);
    let mut host = host_service_client::HostServiceClient::new(
        rig.channel_of("default", Role::Host, "newer").await,
    );
    let failure = Failure::from(host.link(first).await.unwrap_err());
    assert!(
        failure.reason() == Reason::DriverIncompatible && failure.message.contains("host newer"),
        "{failure}"
    );
}

#[tokio::test]
async fn a_draining_host_keeps_its_sessions_and_gets_no_more_even_after_a_restart() {
    let mut rig = Rig::new("[profiles.default]\n[profiles.mail]\nstorage = \"persistent\"").await;
    rig.open("mail").await.unwrap().close().await;
    let agent = rig.open("").await.unwrap();
    assert_eq!(refusal(rig.drain("hots", false).await), Reason::NotFound);
    assert_eq!(
        rig.drain("host", false)
            .await
            .map(|host| (host.draining, host.sessions)),
        Ok((true, 1))
    );
    assert_eq!(fate(&agent.click("1", "link").await.unwrap()), RAN);

    rig.stop().await;
    rig.start().await;
    rig.connect_host().await;
    let _other = rig.add_host("other", room_for(1)).await;
    assert_eq!(rig.placed("").await.unwrap(), "other");
    assert!(
        rig.placed("mail")
            .await
            .unwrap_err()
            .message
            .contains("host host, which is draining")
    );
    let (queued, lifted) = tokio::join!(rig.placed(""), rig.drain("host", true));
    assert_eq!(
        (queued.unwrap().as_str(), lifted.unwrap().draining),
        ("host", false)
    );
}

#[tokio::test]
async fn closing_an_owners_sessions_leaves_the_others() {
    let rig = Rig::new("").await;
    let mut client = BrowserServiceClient::new(rig.channel(Role::Agent).await);
    let owner = |actor: &str, key: &str| {
        Some(Owner {
            actor_id: actor.into(),
            session_key: key.into(),
            ..Default::default()
        })
    };
    let mut ids = Vec::new();
    for owner in [owner("ana", "1"), owner("ana", "2"), owner("bo", "1")] {
        let opened = client
            .open_session(OpenSessionRequest {
                owner,
                ..Default::default()
            })
            .await
            .unwrap();
        ids.push(opened.into_inner().session.unwrap().session_id);
    }
    let other = Agent::open(rig.channel_of("default", Role::Agent, "other").await, "")
        .await
        .unwrap();

    let mut admin = rig.admin().await;
    assert_eq!(
        refusal(admin.close_sessions(CloseSessionsRequest::default()).await),
        Reason::Invalid
    );
    let anas = CloseSessionsRequest {
        owner: owner("ana", ""),
        ..Default::default()
    };
    assert_eq!(
        admin
            .close_sessions(anas)
            .await
            .unwrap()
            .into_inner()
            .session_ids,
        ids[..2]
    );
    let rest = CloseSessionsRequest {
        agent: "agent".into(),
        ..Default::default()
    };
    assert_eq!(
        admin
            .close_sessions(rest)
            .await
            .unwrap()
            .into_inner()
            .session_ids,
        ids[2..]
    );
    crate::rig::until("one browser is left", async || {
        rig.host.memory.lock().sessions.len() == 1
    })
    .await;
    assert_eq!(fate(&other.click("1", "link").await.unwrap()), RAN);
}
