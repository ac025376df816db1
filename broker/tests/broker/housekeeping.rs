//! What a gateway asks around its sessions: readiness, its files, closing all, and the ledger's cap.

use countersign_proto::identity::Role;
use countersign_proto::time::system_time;
use countersign_proto::v1::browser_service_client::BrowserServiceClient;
use countersign_proto::v1::owner_service_client::OwnerServiceClient;
use countersign_proto::v1::*;
use testkit::until;

use crate::rig::*;

fn owner(actor: &str) -> Option<Owner> {
    Some(Owner {
        actor_id: actor.into(),
        ..Default::default()
    })
}

/// Of the one target, and then of each profile by name.
async fn readiness(rig: &Rig) -> Vec<Readiness> {
    let mut client = BrowserServiceClient::new(rig.channel(Role::Agent).await);
    let listed = client.list_targets(ListTargetsRequest::default()).await;
    let target = listed.unwrap().into_inner().targets.remove(0);
    for profile in &target.profiles {
        let is_ready = profile.readiness() == Readiness::Ready;
        assert_eq!(profile.problem.is_empty(), is_ready, "{profile:?}");
    }

    let profiles = target.profiles.iter().map(Profile::readiness);
    std::iter::once(target.readiness())
        .chain(profiles)
        .collect()
}

#[tokio::test]
async fn readiness_says_of_each_profile_what_opening_it_would_meet() {
    use Readiness::*;
    let mut rig = Rig::stopped(
        "[limits]\nsessions_per_agent = 2\n[profiles.a]\n[profiles.b]\nstorage = \"persistent\"\n\
         [profiles.c]\nstorage = \"per_user\"",
    );
    rig.start().await;
    assert_eq!(readiness(&rig).await, [NoHost, NoHost, NoHost, NoSignIn]);

    rig.connect_host().await;
    assert_eq!(readiness(&rig).await, [Ready, Ready, Ready, NoSignIn]);
    assert_eq!(refusal(rig.open("c").await), Reason::NotFound);

    let holder = rig.open("b").await.unwrap();
    assert_eq!(readiness(&rig).await, [Ready, Ready, InUse, NoSignIn]);
    rig.open("a").await.unwrap();
    assert_eq!(readiness(&rig).await, [Ready, AgentLimit, InUse, NoSignIn]);

    holder.close().await;
    assert_eq!(readiness(&rig).await, [Ready, Ready, Ready, NoSignIn]);
}

#[tokio::test]
async fn last_use_moves_with_the_agents_work_and_not_with_a_look_at_the_record() {
    let rig = Rig::new("").await;
    let agent = rig.open("").await.unwrap();
    let last_use = async || {
        let activity = agent.session().await.unwrap().activity.unwrap();
        system_time(activity.last_use_time)
    };

    let opened = last_use().await;
    assert_eq!(last_use().await, opened);
    agent.observe().await.unwrap();
    assert!(last_use().await > opened);
}

#[tokio::test]
async fn closing_all_reaches_one_owner_or_one_agent_and_no_further() {
    let rig = Rig::new("").await;
    let other = rig.channel_of("default", Role::Agent, "other").await;
    let other = Agent::open(other, "").await.unwrap();
    let mut client = BrowserServiceClient::new(rig.channel(Role::Agent).await);
    let mut ids = Vec::new();
    for actor in ["ana", "ana", "ben"] {
        let request = OpenSessionRequest {
            owner: owner(actor),
            ..Default::default()
        };
        let opened = client.open_session(request).await.unwrap().into_inner();
        ids.push(opened.session.unwrap().session_id);
    }

    let mut client = OwnerServiceClient::new(rig.channel(Role::Agent).await);
    for (every_owner, expected) in [(false, &ids[..2]), (false, &[][..]), (true, &ids[2..])] {
        let owner = owner("ana");
        let closing = client.close_all_sessions(CloseAllSessionsRequest { owner, every_owner });
        let mut closed = closing.await.unwrap().into_inner().session_ids;
        closed.sort();
        assert_eq!(closed, expected);
    }
    assert_eq!(other.session().await.unwrap().state(), SessionState::Ready);
    assert_eq!(rig.host.memory.lock().sessions.len(), 1);
}

#[tokio::test]
async fn an_owner_lists_its_own_files_newest_first_and_page_by_page() {
    let rig = Rig::new("").await;
    let channel = rig.channel(Role::Agent).await;
    let mut files = Vec::new();
    for _ in 0..3 {
        files.insert(0, upload(channel.clone(), 1, "1").await.unwrap());
    }
    let other = rig.channel_of("default", Role::Agent, "other").await;
    upload(other, 1, "2").await.unwrap();

    let list = async |owner, page_token| {
        let request = ListArtifactsRequest {
            owner,
            page_size: 2,
            page_token,
        };
        let mut client = OwnerServiceClient::new(channel.clone());
        client.list_artifacts(request).await.unwrap().into_inner()
    };
    let first = list(None, String::new()).await;
    let second = list(None, first.next_page_token).await;
    assert_eq!([first.artifacts, second.artifacts].concat(), files);
    assert_eq!(second.next_page_token, "");
    assert_eq!(list(owner("ana"), String::new()).await.artifacts, []);
}

#[tokio::test]
async fn at_the_ledgers_cap_nothing_new_starts_and_what_was_approved_still_runs() {
    let mut rig = Rig::new("[storage]\nledger_bytes = 1048576").await;
    let agent = rig.open("").await.unwrap();
    let waiting = agent.click("pay", "pay").await.unwrap();

    // Random, since the ledger compresses what it can.
    let noise = || (0..2000).map(|_| fastrand::alphanumeric()).collect();
    let noted = RequestNoted {
        url: noise(),
        reason: noise(),
        ..Default::default()
    };
    let filler = rig.open("").await.unwrap();
    let before = rig.audit().await.len();
    for sent in (100..=900).step_by(100) {
        for _ in 0..100 {
            let event = session_event::Kind::RequestNoted(noted.clone());
            rig.link().report(&filler.session_id, event);
        }
        if readiness(&rig).await[0] == Readiness::LedgerFull {
            break;
        }
        until("a hundred more are audited", async || {
            rig.audit().await.len() >= before + sent
        })
        .await;
    }
    until("the cap is reached", async || {
        readiness(&rig).await[0] == Readiness::LedgerFull
    })
    .await;

    assert_eq!(refusal(rig.open("").await), Reason::StoreFull);
    assert_eq!(refusal(agent.click("new", "more").await), Reason::StoreFull);
    rig.approve(&waiting).await.unwrap();
    let ran = agent.click("pay", "pay").await.unwrap();
    assert_eq!(ran.state(), InvocationState::Succeeded);
    agent.close().await;

    // The file stays as large as it was.
    rig.stop().await;
    rig.configure("[storage]\nledger_bytes = 1048576\n[limits]\nretention = \"50ms\"");
    rig.start().await;
    rig.connect_host().await;
    until("retention has made room", async || {
        rig.audit().await.len() < 100 && readiness(&rig).await[0] == Readiness::Ready
    })
    .await;
}
