//! Sessions: who drives, who holds a profile, and when they end.

use countersign_proto::Failure;
use countersign_proto::identity::Role;
use countersign_proto::v1::approval_service_client::ApprovalServiceClient;
use countersign_proto::v1::*;
use futures_util::TryStreamExt;
use futures_util::future::join_all;

use crate::rig::*;

async fn ask_for_help(agent: &Agent) {
    let request = RequestHandoffRequest {
        session_id: agent.session_id.clone(),
        prompt: "Sign in".into(),
        owner: None,
    };
    agent.client.clone().request_handoff(request).await.unwrap();
}

async fn resume(agent: &Agent) -> Result<(), Failure> {
    agent
        .client
        .clone()
        .resume_session(ResumeSessionRequest {
            session_id: agent.session_id.clone(),
            owner: None,
        })
        .await?;
    Ok(())
}

#[tokio::test]
async fn a_handoff_voids_what_was_prepared_and_blinds_the_agent_until_it_resumes() {
    let rig = Rig::new("").await;
    let agent = rig.open("").await.unwrap();
    let approved = rig
        .approve(&agent.click("1", "pay").await.unwrap())
        .await
        .unwrap();
    let mut inbox = rig
        .approver()
        .await
        .watch_approvals(WatchApprovalsRequest {})
        .await
        .unwrap()
        .into_inner();
    ask_for_help(&agent).await;
    while inbox
        .message()
        .await
        .unwrap()
        .unwrap()
        .help_requests
        .is_empty()
    {}

    let input = SendInputRequest {
        session_id: agent.session_id.clone(),
        inputs: Vec::new(),
    };
    assert_eq!(
        refusal(rig.approver().await.send_input(input.clone()).await),
        Reason::NotInControl
    );
    rig.control(&agent, Control::TakeOver).await.unwrap();
    rig.approver()
        .await
        .send_input(input.clone())
        .await
        .unwrap();
    assert_eq!(
        rig.host.memory.lock().controllers[&agent.session_id],
        Controller::Human
    );
    let mut colleague =
        ApprovalServiceClient::new(rig.channel_of("default", Role::Approver, "other").await);
    assert_eq!(
        refusal(colleague.send_input(input).await),
        Reason::NotInControl
    );
    assert_eq!(refusal(agent.observe().await), Reason::NotInControl);
    assert_eq!(
        refusal(agent.click("2", "more").await),
        Reason::NotInControl
    );
    assert_eq!(refusal(resume(&agent).await), Reason::NotInControl);

    rig.control(&agent, Control::Release).await.unwrap();
    resume(&agent).await.unwrap();
    assert_eq!(refusal(agent.click("2", "more").await), Reason::Stale);
    agent.observe().await.unwrap();
    assert_eq!(fate(&agent.click("2", "more").await.unwrap()), RAN);
    assert_eq!(
        fate(&agent.execute(&approved.action_id).await.unwrap()),
        canceled(Reason::NotInControl)
    );
}

#[tokio::test]
async fn an_expired_handoff_leaves_the_session_paused_and_waiting_is_not_idling() {
    let mut rig = Rig::new("[limits]\nhandoff = \"100ms\"").await;
    let (paused, asking) = (rig.open("").await.unwrap(), rig.open("").await.unwrap());
    ask_for_help(&paused).await;
    asking.click("r", "pay").await.unwrap();
    rig.stop().await;
    rig.configure("[limits]\nidle = \"3s\"");
    rig.start().await;
    rig.connect_host().await;
    let (paused, asking) = (rig.rejoin(&paused).await, rig.rejoin(&asking).await);
    // Opened last, so the others have been unused for longer. Polling its state must not renew it.
    rig.open("")
        .await
        .unwrap()
        .await_state(SessionState::Expired)
        .await;

    assert_eq!(asking.session().await.unwrap().state(), SessionState::Ready);
    assert_eq!(
        paused.session().await.unwrap().controller(),
        Controller::Paused
    );
    assert_eq!(refusal(resume(&paused).await), Reason::NotInControl);
    rig.control(&paused, Control::Unpause).await.unwrap();
    resume(&paused).await.unwrap();
}

#[tokio::test]
async fn pause_and_stop_answer_while_an_action_hangs_and_its_page_is_withheld() {
    let rig = Rig::new("").await;
    let agent = rig.open("").await.unwrap();
    let watch = WatchSessionRequest {
        session_id: agent.session_id.clone(),
        owner: None,
    };
    let states = agent
        .client
        .clone()
        .watch_session(watch)
        .await
        .unwrap()
        .into_inner();
    rig.host.hanging.send_replace(true);
    let click = action::Kind::Click(Click {
        r#ref: "more".into(),
        ..Default::default()
    });
    let (acted, ()) = tokio::join!(agent.act("r", click), async {
        until("it runs", async || !rig.host.ran().is_empty()).await;
        assert_eq!(
            agent.session().await.unwrap().activity.unwrap().summary,
            "Click link \"More\""
        );
        assert_eq!(
            rig.control(&agent, Control::Pause)
                .await
                .unwrap()
                .controller(),
            Controller::Paused
        );
        assert_eq!(
            rig.control(&agent, Control::Stop).await.unwrap().state(),
            SessionState::Closed
        );
        rig.host.hanging.send_replace(false);
    });
    let acted = acted.unwrap();
    assert_eq!(
        (fate(&acted.invocation.unwrap()), acted.observation),
        (RAN, None)
    );
    let states: Vec<_> = states
        .map_ok(|update| update.session.unwrap().state())
        .try_collect()
        .await
        .unwrap();
    assert_eq!(states.last(), Some(&SessionState::Closed));
}

#[tokio::test]
async fn a_persistent_profile_has_one_session_and_names_its_holder() {
    let mut rig = Rig::new("[profiles.default]\nstorage = \"persistent\"").await;
    let mut opened: Vec<_> = join_all((0..5).map(|_| rig.open("")))
        .await
        .into_iter()
        .flatten()
        .collect();
    let (holder, None) = (opened.pop().unwrap(), opened.pop()) else {
        panic!("two sessions hold the profile")
    };
    let busy = rig.open("").await.err().unwrap();
    assert_eq!(
        (busy.reason(), &busy.details["session_id"]),
        (Reason::Busy, &holder.session_id)
    );

    // The host comes back from a crash without the browser.
    rig.host.memory.lock().sessions.clear();
    rig.connect_host().await;
    holder.await_state(SessionState::Lost).await;
    rig.open("").await.unwrap();
}

#[tokio::test]
async fn opening_twice_under_one_request_id_gives_one_session() {
    let rig = Rig::new("").await;
    let client = rig.open("").await.unwrap().client;
    let open = async |_| {
        let request = OpenSessionRequest {
            request_id: "once".into(),
            ..Default::default()
        };
        client
            .clone()
            .open_session(request)
            .await
            .unwrap()
            .into_inner()
            .session
            .unwrap()
            .session_id
    };
    let ids = join_all((0..8).map(open)).await;
    assert!(ids.iter().all(|id| *id == ids[0]));
    assert_eq!(rig.host.memory.lock().sessions.len(), 2);
}

#[tokio::test]
async fn listing_pages_through_the_owners_sessions_only() {
    let rig = Rig::new("").await;
    let mut own = Vec::new();
    for _ in 0..3 {
        own.insert(0, rig.open("").await.unwrap());
        Agent::open(rig.channel_of("default", Role::Agent, "other").await, "")
            .await
            .unwrap();
    }
    let (mut listed, mut page_token) = (Vec::new(), String::new());
    for _ in 0..2 {
        let request = ListSessionsRequest {
            page_size: 2,
            page_token,
            ..Default::default()
        };
        let page = own[0]
            .client
            .list_sessions(request)
            .await
            .unwrap()
            .into_inner();
        listed.extend(page.sessions.into_iter().map(|session| session.session_id));
        page_token = page.next_page_token;
    }
    assert_eq!(
        (listed, page_token),
        (
            own.into_iter().map(|agent| agent.session_id).collect(),
            String::new()
        )
    );
}
