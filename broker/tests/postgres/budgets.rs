//! Budgets and grants on replicas that each have a host.

use countersign_broker::{Broker, migrate};
use countersign_proto::identity::Role;
use countersign_proto::v1::delegation_service_client::DelegationServiceClient;
use countersign_proto::v1::*;
use testkit::Postgres;

use crate::fake_host::FakeHost;
use crate::rig::{Agent, Rig, until};
use crate::writes::*;

#[tokio::test(flavor = "multi_thread")]
async fn fifty_sessions_on_two_replicas_share_one_budget_and_their_grants() {
    let database = Postgres::start();
    let (rig, first) = Rig::writing(&format!("{BUDGET}[broker]\n{}", database.config())).await;
    let mut sessions = vec![(rig.link(), first)];
    let channel = rig.channel(Role::Agent).await;
    while sessions.len() < 25 {
        sessions.push((rig.link(), Agent::open(channel.clone(), "").await.unwrap()));
    }

    // New sessions go to the emptier host, which is on the other replica.
    let other = Broker::start(rig.config(), rig.state_dir()).await.unwrap();
    let on_other = async |role, name| {
        let (credentials, address) = (rig.credentials("default", role, name), other.address());
        credentials.connect(&address.to_string()).await.unwrap()
    };
    let (host, info) = (
        FakeHost::new(),
        HostInfo {
            capacity: 1000,
            ..host_info()
        },
    );
    let link = host
        .connect_as(on_other(Role::Host, "second").await, info)
        .await
        .unwrap();
    until("both hosts are known", async || {
        let listed = rig
            .admin()
            .await
            .list_hosts(ListHostsRequest::default())
            .await;
        listed
            .unwrap()
            .get_ref()
            .hosts
            .iter()
            .filter(|it| it.info.is_some())
            .count()
            == 2
    })
    .await;
    let channel = on_other(Role::Agent, "agent").await;
    while sessions.len() < 50 {
        let agent = Agent::open(channel.clone(), "").await.unwrap();
        assert_eq!(agent.session().await.unwrap().host, "second");
        sessions.push((&link, agent));
    }

    // In turns, so that neither replica has a head start.
    for index in (1..25).step_by(2) {
        sessions.swap(index, index + 25);
    }
    race_for_the_budget(&rig, &sessions).await;
    assert_eq!(rig.host.ran().len() + host.ran().len(), 14);

    let ((_, here), (_, there)) = (&sessions[0], &sessions[1]);
    let rename = request("PUT", "/name", &[]);
    let (row, name) = (
        rig.write(here, delete(1)).await,
        rig.write(here, rename.clone()).await,
    );
    let lasting = rig.grant(&row, |it| it.always = true).await.unwrap();
    let passing = rig.grant(&name, |it| it.for_session = true).await.unwrap();
    assert!(went_unasked(&hold(&link, there, &[delete(2)]).await));

    let mut client = DelegationServiceClient::new(on_other(Role::Approver, "approver").await);
    for (grant, write) in [(lasting, delete(3)), (passing, rename)] {
        client.revoke_grant(revocation_of(&grant)).await.unwrap();
        assert!(asks(&rig.write(here, write).await));
    }
}

#[tokio::test]
async fn a_move_to_the_database_takes_grants_and_spending_along() {
    let (database, (mut rig, agent)) = (Postgres::start(), Rig::writing(BUDGET).await);
    let card = rig.write(&agent, delete(1)).await;
    rig.grant(&card, |it| it.always = true).await.unwrap();
    rig.write(&agent, order("40")).await;

    rig.stop().await;
    migrate(&rig.state_dir(), &database.url().parse().unwrap())
        .await
        .unwrap();
    rig.configure(&format!("{WRITE}{BUDGET}[broker]\n{}", database.config()));
    let agent = rig.start_writing().await;

    assert_eq!(rig.budget().await.spent, "40");
    assert!(went_unasked(&rig.write(&agent, delete(2)).await));
}
