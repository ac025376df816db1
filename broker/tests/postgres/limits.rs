//! An agent's limits hold over replicas that each have a host.

use std::time::{Duration, Instant};

use countersign_broker::Broker;
use countersign_proto::identity::Role;
use countersign_proto::v1::browser_service_client::BrowserServiceClient;
use countersign_proto::v1::*;
use futures_util::future::join_all;
use testkit::Postgres;
use tonic::transport::Channel;

use crate::fake_host::{FakeHost, FakeLink};
use crate::rig::{Agent, Rig, canceled, fate, refusal, until, upload};
use crate::writes::{asks, delete, hold, host_info};

struct Pair {
    rig: Rig,
    /// The agent's connection to each replica.
    channels: [Channel; 2],
    /// Its session on each one's host.
    agents: [Agent; 2],
    second_link: FakeLink,
    _running: (Broker, Postgres),
}

impl Pair {
    async fn start(limit: &str) -> Self {
        let database = Postgres::start();
        let config = format!("[limits]\n{limit}\n[broker]\n{}", database.config());
        let (rig, first) = Rig::writing(&config).await;
        let other = Broker::start(rig.config(), rig.state_dir()).await.unwrap();
        let on_other = async |role, name| {
            let credentials = rig.credentials("default", role, name);
            credentials
                .connect(&other.address().to_string())
                .await
                .unwrap()
        };

        let (host, channel) = (FakeHost::new(), on_other(Role::Host, "second").await);
        let second_link = host.connect_as(channel, host_info()).await.unwrap();
        let channels = [
            rig.channel(Role::Agent).await,
            on_other(Role::Agent, "agent").await,
        ];
        let second = Agent::open(channels[1].clone(), "").await.unwrap();
        assert_eq!(second.session().await.unwrap().host, "second");

        Self {
            rig,
            channels,
            agents: [first, second],
            second_link,
            _running: (other, database),
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_burst_at_both_replicas_opens_only_the_agents_sessions() {
    let pair = Pair::start("sessions_per_agent = 5").await;
    let open = |channel: &Channel| Agent::open(channel.clone(), "");
    let results = join_all(pair.channels.iter().cycle().take(16).map(open)).await;

    let (opened, refused): (Vec<_>, Vec<_>) = results.into_iter().partition(Result::is_ok);
    assert_eq!(opened.len(), 3);
    for failure in refused.into_iter().filter_map(Result::err) {
        assert!(
            failure.message.contains("`sessions_per_agent`"),
            "{failure}"
        );
    }
    for channel in &pair.channels {
        let mut client = BrowserServiceClient::new(channel.clone());
        let listed = client.list_targets(ListTargetsRequest::default()).await;
        let profile = &listed.unwrap().into_inner().targets[0].profiles[0];
        assert_eq!(profile.readiness(), Readiness::AgentLimit);
    }

    pair.agents[0].close().await;
    until("there is room again", async || {
        open(&pair.channels[1]).await.is_ok()
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn writes_at_both_replicas_make_only_the_agents_cards() {
    let pair = Pair::start("approvals_per_agent = 4").await;
    let places = [
        (pair.rig.link(), &pair.agents[0]),
        (&pair.second_link, &pair.agents[1]),
    ];
    let writes = (0..8).zip(places.iter().cycle());
    let held = writes.map(async |(row, (link, agent))| hold(link, agent, &[delete(row)]).await);

    let (cards, refused): (Vec<_>, Vec<_>) = join_all(held).await.into_iter().partition(asks);
    assert_eq!(cards.len(), 4);
    assert!(refused.iter().all(|it| fate(it) == canceled(Reason::Busy)));

    pair.rig.approve(&cards[0]).await.unwrap();
    assert!(asks(
        &hold(&pair.second_link, &pair.agents[1], &[delete(9)]).await
    ));
}

#[tokio::test(flavor = "multi_thread")]
async fn uploads_at_both_replicas_share_the_agents_bytes_and_a_refused_one_leaves_no_file() {
    let pair = Pair::start("artifact_bytes_per_agent = 131072").await;
    for channel in &pair.channels {
        upload(channel.clone(), 5, "hello").await.unwrap();
    }

    for channel in &pair.channels {
        assert_eq!(
            refusal(upload(channel.clone(), 5, "hello").await),
            Reason::StoreFull
        );
    }
    let files = std::fs::read_dir(pair.rig.state_dir().join("artifacts")).unwrap();
    let stored = files.filter(|file| file.as_ref().unwrap().file_name() != "FORMAT");
    assert_eq!(stored.count(), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn calls_at_both_replicas_share_the_agents_rate() {
    let pair = Pair::start("requests_per_second = 20").await;
    let list = async |channel: &Channel| {
        let mut client = BrowserServiceClient::new(channel.clone());
        client
            .list_sessions(ListSessionsRequest::default())
            .await
            .is_ok()
    };

    let (started, mut admitted) = (Instant::now(), 0);
    while started.elapsed() < Duration::from_secs(8) {
        admitted += join_all(pair.channels.iter().map(list))
            .await
            .iter()
            .filter(|it| **it)
            .count();
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    // 8 s at the rate, a burst of 2 s, and a round's excess. Counted apart, it would be 400.
    assert!((100..300).contains(&admitted), "{admitted}");
    until("the agent may call again", async || {
        list(&pair.channels[0]).await
    })
    .await;
}
