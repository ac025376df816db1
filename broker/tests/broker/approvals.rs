//! Nothing gated runs without its approval, and nothing runs twice.

use countersign_proto::identity::Role;
use countersign_proto::time::to_wire;
use countersign_proto::v1::approval_service_client::ApprovalServiceClient;
use countersign_proto::v1::*;
use futures_util::future::join_all;

use crate::rig::*;

#[tokio::test]
async fn fifty_concurrent_calls_prepare_one_action_and_run_it_once() {
    let rig = Rig::new("").await;
    let agent = rig.open("").await.unwrap();
    let asked: Vec<_> = join_all((0..50).map(|_| agent.click("r", "pay")))
        .await
        .into_iter()
        .map(Result::unwrap)
        .collect();
    assert!(asked.iter().all(|invocation| *invocation == asked[0]));
    let id = &asked[0].action_id;
    assert_eq!(refusal(agent.execute(id).await), Reason::ApprovalRequired);
    assert_eq!(rig.host.ran(), [""; 0]);

    rig.approve(&asked[0]).await.unwrap();
    let (executed, acted) = tokio::join!(
        join_all((0..25).map(|_| agent.execute(id))),
        join_all((0..25).map(|_| agent.click("r", "pay")))
    );
    assert!(
        executed
            .into_iter()
            .chain(acted)
            .all(|result| fate(&result.unwrap()) == RAN)
    );
    assert_eq!(rig.host.ran(), [id.as_str()]);
    let events: Vec<_> = rig
        .audit()
        .await
        .into_iter()
        .map(|entry| (entry.event, entry.principal))
        .collect();
    let expected = [
        ("session.opened", "agent/agent"),
        ("action.approval_requested", "agent/agent"),
        ("action.approved", "approver/approver"),
        ("action.accepted", "agent/agent"),
        ("action.succeeded", "agent/agent"),
    ];
    assert_eq!(
        events,
        expected.map(|(event, by)| (event.to_owned(), by.to_owned()))
    );
}

#[tokio::test]
async fn a_request_id_names_one_action_for_as_long_as_its_session_is_kept() {
    let rig = Rig::new("").await;
    let agent = rig.open("").await.unwrap();
    let first = agent.click("r", "more").await.unwrap();
    assert_eq!(refusal(agent.click("r", "other").await), Reason::Conflict);
    assert_eq!(refusal(agent.click("", "more").await), Reason::Invalid);
    agent.close().await;
    assert_eq!(agent.click("r", "more").await.unwrap(), first);
    assert_eq!(
        refusal(agent.click("new", "more").await),
        Reason::SessionEnded
    );
    assert_eq!(rig.host.ran().len(), 1);
}

#[tokio::test]
async fn an_approval_holds_only_for_the_hash_that_was_shown() {
    let rig = Rig::new("").await;
    let agent = rig.open("").await.unwrap();
    let (one, two) = (
        agent.click("1", "pay").await.unwrap(),
        agent.click("2", "pay").await.unwrap(),
    );
    for action_hash in [two.action_hash, String::new()] {
        assert_eq!(
            refusal(
                rig.approve(&Invocation {
                    action_hash,
                    ..one.clone()
                })
                .await
            ),
            Reason::Conflict
        );
    }
    assert_eq!(
        refusal(agent.execute(&one.action_id).await),
        Reason::ApprovalRequired
    );
}

#[tokio::test]
async fn a_denial_reaches_the_waiting_agent_with_its_reason_and_is_final() {
    let rig = Rig::new("").await;
    let agent = rig.open("").await.unwrap();
    let asked = agent.click("r", "pay").await.unwrap();
    let approval_wait = Some(to_wire(std::time::Duration::from_secs(60)));
    let wait = ExecuteActionRequest {
        action_id: asked.action_id.clone(),
        approval_wait,
        ..Default::default()
    };
    let deny = DenyRequest {
        action_id: asked.action_id.clone(),
        reason: "Too dear".into(),
        ..Default::default()
    };
    let (mut client, mut approver) = (agent.client.clone(), rig.approver().await);
    let (waited, _) = tokio::try_join!(client.execute_action(wait), approver.deny(deny)).unwrap();
    let denied = waited.into_inner().invocation.unwrap();
    assert_eq!(fate(&denied), canceled(Reason::Denied));
    assert!(
        denied
            .outcome
            .unwrap()
            .failure
            .unwrap()
            .message
            .contains("Too dear")
    );
    assert_eq!(refusal(rig.approve(&asked).await), Reason::Conflict);
    assert_eq!(rig.host.ran(), [""; 0]);
}

#[tokio::test]
async fn an_action_that_nobody_executes_expires() {
    let rig = Rig::new("[limits]\nprepared = \"200ms\"").await;
    let agent = rig.open("").await.unwrap();
    let asked = agent.click("r", "pay").await.unwrap();
    until("the host is told", async || {
        rig.host.memory.lock().discarded.contains(&asked.action_id)
    })
    .await;
    assert_eq!(refusal(rig.approve(&asked).await), Reason::Conflict);
    assert_eq!(
        fate(&agent.execute(&asked.action_id).await.unwrap()),
        canceled(Reason::Expired)
    );
}

#[tokio::test]
async fn a_standing_grant_covers_one_gesture_in_one_session() {
    let rig = Rig::new("").await;
    let (agent, other) = (rig.open("").await.unwrap(), rig.open("").await.unwrap());
    let asked = agent.click("1", "pay").await.unwrap();
    rig.approver()
        .await
        .approve(ApproveRequest {
            for_session: true,
            ..approval_of(&asked)
        })
        .await
        .unwrap();
    let again = agent.click("2", "pay").await.unwrap();
    assert_eq!(
        (fate(&again), again.approval.unwrap().standing),
        (RAN, true)
    );
    assert_eq!(
        other.click("1", "pay").await.unwrap().state(),
        InvocationState::Prepared
    );
    let double = action::Kind::Click(Click {
        r#ref: "pay".into(),
        double: true,
        ..Default::default()
    });
    assert_eq!(
        agent
            .act("3", double)
            .await
            .unwrap()
            .invocation
            .unwrap()
            .state(),
        InvocationState::Prepared
    );
}

#[tokio::test]
async fn a_caller_can_raise_an_effect_and_cannot_lower_it() {
    let rig = Rig::new("").await;
    let agent = rig.open("").await.unwrap();
    for (target, effect) in [("more", Effect::ExternalCommit), ("pay", Effect::Read)] {
        let request = ActRequest {
            session_id: agent.session_id.clone(),
            request_id: target.into(),
            action: Some(
                action::Kind::Click(Click {
                    r#ref: target.into(),
                    ..Default::default()
                })
                .into(),
            ),
            options: Some(PrepareOptions {
                effect: effect.into(),
                ..Default::default()
            }),
            ..Default::default()
        };
        let invocation = agent
            .client
            .clone()
            .act(request)
            .await
            .unwrap()
            .into_inner()
            .invocation
            .unwrap();
        assert_eq!(
            (invocation.state(), invocation.prepared.unwrap().effect()),
            (InvocationState::Prepared, Effect::ExternalCommit)
        );
    }
}

#[tokio::test]
async fn approval_alone_releases_a_held_request_once() {
    let rig = Rig::new("[profiles.default]\napproval = \"request\"").await;
    let agent = rig.open("").await.unwrap();
    assert_eq!(fate(&agent.click("r", "pay").await.unwrap()), RAN);
    let id = rig.link().hold(&agent.session_id);
    until("the request is recorded", async || {
        agent.get(&id).await.is_ok()
    })
    .await;
    let held = agent.get(&id).await.unwrap();
    assert_eq!(held.summary, "Send POST https://shop.example/pay");
    rig.approve(&held).await.unwrap();
    until("it is released", async || rig.host.ran().contains(&id)).await;
    assert_eq!(fate(&agent.execute(&id).await.unwrap()), RAN);
    assert_eq!(rig.host.ran().len(), 2);
}

#[tokio::test]
async fn a_held_request_beyond_a_limit_is_recorded_as_canceled() {
    for (limit, words) in [
        ("max_steps = 1", "max_steps"),
        ("[limits]\napprovals_per_agent = 1", "awaiting approval"),
    ] {
        let rig = Rig::new(&format!(
            "[profiles.default]\napproval = \"request\"\n{limit}"
        ))
        .await;
        let agent = rig.open("").await.unwrap();
        let first = rig.link().hold(&agent.session_id);
        until("the first is recorded", async || {
            agent.get(&first).await.is_ok()
        })
        .await;
        // This passes through the session's task, which has then counted the first.
        assert_eq!(
            refusal(agent.execute(&first).await),
            Reason::ApprovalRequired
        );
        let second = rig.link().hold(&agent.session_id);
        until("the second is aborted", async || {
            rig.host.memory.lock().discarded.contains(&second)
        })
        .await;
        let record = agent.get(&second).await.unwrap();
        assert_eq!(record.state(), InvocationState::Canceled);
        assert!(
            record
                .outcome
                .unwrap()
                .failure
                .unwrap()
                .message
                .contains(words)
        );
    }
}

#[tokio::test]
async fn a_burst_of_held_requests_from_several_sessions_stays_within_the_agents_limit() {
    let config = "[profiles.default]\napproval = \"request\"\n[limits]\napprovals_per_agent = 3";
    let rig = Rig::new(config).await;
    let sessions = [rig.open("").await.unwrap(), rig.open("").await.unwrap()];

    let burst = sessions.iter().cycle().take(16);
    let held: Vec<_> = burst
        .map(|it| (it, rig.link().hold(&it.session_id)))
        .collect();

    let mut waiting = 0;
    for (agent, id) in &held {
        until("it is recorded", async || agent.get(id).await.is_ok()).await;
        waiting += usize::from(agent.get(id).await.unwrap().state() == InvocationState::Prepared);
    }
    assert_eq!(waiting, 3);
}

#[tokio::test]
async fn a_write_that_an_approval_covered_is_audited_past_the_cap_on_notes() {
    let rig = Rig::new("").await;
    let agent = rig.open("").await.unwrap();

    let note = |verdict: &str| {
        let noted = RequestNoted {
            verdict: verdict.into(),
            ..Default::default()
        };
        let event = session_event::Kind::RequestNoted(noted);
        rig.link().report(&agent.session_id, event);
    };

    // Each note is a commit, and a slow disk cannot do a thousand within one wait.
    let before = rig.audit().await.len();
    for sent in (100..=1000).step_by(100) {
        (0..100).for_each(|_| note("passed"));
        until("a hundred more are audited", async || {
            rig.audit().await.len() >= before + sent
        })
        .await;
    }
    note("passed");
    note("covered");

    until("it is audited", async || {
        let audit = rig.audit().await;
        let [.., gap, last] = &audit[..] else {
            return false;
        };
        gap.event == "session.notes_capped"
            && last
                .details
                .get("verdict")
                .is_some_and(|it| it == "covered")
    })
    .await;
}

#[tokio::test]
async fn a_repeat_whose_caller_has_left_starts_nothing_after_the_first_was_refused() {
    let rig = Rig::new("").await;
    let agent = rig.open("").await.unwrap();
    rig.host.hanging.send_replace(true);
    let (first, ()) = tokio::join!(agent.click("r", "off"), async {
        until("the first is at the host", async || {
            rig.host.memory.lock().refusals == 1
        })
        .await;
        // A later call on the same connection shows that the broker has had the repeat, and then
        // its end.
        tokio::select! {
            biased;
            _ = agent.click("r", "off") => panic!("the repeat did not wait"),
            _ = agent.observe() => {}
        }
        agent.observe().await.unwrap();
        rig.host.hanging.send_replace(false);
    });
    assert_eq!(refusal(first), Reason::DriverRejected);
    agent.observe().await.unwrap();
    assert_eq!(rig.host.memory.lock().refusals, 1);
}

#[tokio::test]
async fn a_reload_voids_the_approvals_of_the_changed_profile_and_no_others() {
    let rig = Rig::new("[profiles.a]\n[profiles.b]").await;
    let (a, b) = (rig.open("a").await.unwrap(), rig.open("b").await.unwrap());
    let (in_a, in_b) = (
        a.click("r", "pay").await.unwrap(),
        b.click("r", "pay").await.unwrap(),
    );
    rig.approve(&in_a).await.unwrap();
    rig.approve(&in_b).await.unwrap();

    rig.configure("[profiles.a]\ndry_run = tru");
    assert_eq!(
        refusal(
            rig.admin()
                .await
                .reload_policy(ReloadPolicyRequest {})
                .await
        ),
        Reason::Invalid
    );
    assert_eq!(
        a.get(&in_a.action_id).await.unwrap().state(),
        InvocationState::Prepared
    );

    rig.configure("[profiles.a]\ndry_run = true\n[profiles.b]");
    let reloaded = rig
        .admin()
        .await
        .reload_policy(ReloadPolicyRequest {})
        .await
        .unwrap()
        .into_inner();
    assert_eq!(reloaded.changed_profiles, ["a"]);
    assert_eq!(
        fate(&a.execute(&in_a.action_id).await.unwrap()),
        canceled(Reason::Stale)
    );
    assert_eq!(fate(&b.execute(&in_b.action_id).await.unwrap()), RAN);
    assert_eq!(
        fate(&a.click("again", "pay").await.unwrap()),
        canceled(Reason::DryRun)
    );
}

#[tokio::test]
async fn a_profile_is_hidden_from_those_it_does_not_admit() {
    let rig = Rig::new("[profiles.default]\nagents = [\"agent\"]\napprovers = [\"finance\"]").await;
    assert_eq!(
        refusal(Agent::open(rig.channel_of("default", Role::Agent, "other").await, "").await),
        Reason::NotFound
    );
    let asked = rig.open("").await.unwrap().click("r", "pay").await.unwrap();
    assert_eq!(
        rig.approver()
            .await
            .list_approvals(ListApprovalsRequest {})
            .await
            .unwrap()
            .into_inner()
            .invocations,
        []
    );
    assert_eq!(refusal(rig.approve(&asked).await), Reason::NotFound);
    let mut finance =
        ApprovalServiceClient::new(rig.channel_of("default", Role::Approver, "finance").await);
    assert_eq!(
        finance
            .list_approvals(ListApprovalsRequest {})
            .await
            .unwrap()
            .into_inner()
            .invocations,
        [asked]
    );
}

#[tokio::test]
async fn each_limit_refuses_by_name_and_the_session_lives_on() {
    let config = "[limits]\nsessions_per_agent = 1\napprovals_per_agent = 1\ntext_bytes = 8\n[profiles.default]\nmax_steps = 2";
    let rig = Rig::new(config).await;
    let agent = rig.open("").await.unwrap();
    let fill = |bytes| {
        action::Kind::Fill(Fill {
            r#ref: "e1".into(),
            text: "x".repeat(bytes),
            ..Default::default()
        })
    };
    let says = |failure: Option<countersign_proto::Failure>, words: &str| {
        assert!(
            failure
                .as_ref()
                .is_some_and(|failure| failure.message.contains(words)),
            "{failure:?}"
        );
    };
    says(rig.open("").await.err(), "sessions_per_agent");
    says(
        agent.act("0", fill(9)).await.err(),
        "9 bytes, and the limit is 8",
    );
    says(agent.act("0", fill(3 << 20)).await.err(), "too large");
    says(
        agent
            .act(
                "0",
                action::Kind::Navigate(Navigate {
                    url: "http://127.0.0.1:9/".into(),
                }),
            )
            .await
            .err(),
        "--allow",
    );
    agent.click("1", "pay").await.unwrap();
    says(agent.click("2", "pay").await.err(), "awaiting approval");
    assert_eq!(fate(&agent.click("2", "more").await.unwrap()), RAN);
    says(agent.click("3", "more").await.err(), "max_steps");
    agent.observe().await.unwrap();
}
