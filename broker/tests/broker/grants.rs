//! A grant covers what its card said, for as long as its approver said, and can be seen and ended.

use countersign_proto::identity::Role;
use countersign_proto::v1::browser_service_client::BrowserServiceClient;
use countersign_proto::v1::delegation_service_client::DelegationServiceClient;
use countersign_proto::v1::*;
use futures_util::future::join_all;

use crate::rig::{Agent, RAN, Rig, canceled, fate, refusal};
use crate::writes::*;

fn denial(record: &Invocation) -> DenyRequest {
    DenyRequest {
        action_id: record.action_id.clone(),
        ..Default::default()
    }
}

#[tokio::test]
async fn a_grant_covers_its_shape_as_often_as_it_says() {
    let (rig, agent) = Rig::writing("").await;
    let card = rig.write(&agent, delete(1)).await;
    let offered = card.grant_offer.clone().unwrap().covers;
    assert_eq!(offered, "DELETE https://shop.example/rows/{id} for any id");
    assert_eq!(
        rig.grant(&card, |it| it.uses = 4).await.unwrap().covers,
        offered
    );

    assert!(asks(
        &rig.write(&agent, request("DELETE", "/users/1", &[])).await
    ));
    let stranger = rig.channel_of("default", Role::Agent, "other").await;
    assert!(asks(
        &rig.write(&Agent::open(stranger, "").await.unwrap(), delete(2))
            .await
    ));

    // Requests that go out together are still a use each.
    assert!(asks(
        &hold(rig.link(), &agent, &[2, 3, 4, 5].map(delete)).await
    ));
    assert!(went_unasked(
        &hold(rig.link(), &agent, &[2, 3].map(delete)).await
    ));
    assert_eq!(rig.grants().await[0].uses, 3);

    assert!(went_unasked(&rig.write(&agent, delete(4)).await));
    assert!(asks(&rig.write(&agent, delete(5)).await));
    assert_eq!(rig.grants().await, []);
}

#[tokio::test]
async fn a_card_of_many_requests_does_not_multiply_a_grants_uses() {
    let (rig, agent) = Rig::writing("").await;
    let card = hold(rig.link(), &agent, &[1, 2, 3].map(delete)).await;
    let grant = rig.grant(&card, |it| it.uses = 3).await.unwrap();
    assert_eq!(
        grant.covers,
        "DELETE https://shop.example/rows/{id} for any id"
    );

    let write = async |rows: &[u32]| {
        let requests = Vec::from_iter(rows.iter().copied().map(delete));
        hold(rig.link(), &agent, &requests).await
    };
    assert!(asks(&write(&[4, 5, 6]).await));
    assert!(went_unasked(&write(&[4, 5]).await));
}

#[tokio::test]
async fn a_grant_names_every_address_that_it_covers() {
    let (rig, agent) = Rig::writing("").await;
    let names = Vec::from_iter((0..150).map(|it| format!("a_long_name_of_a_field_{it}")));
    let fields = Vec::from_iter(names.iter().map(|name| (name.as_str(), "")));

    let requests = [request("POST", "/draft", &fields), delete(1)];
    let card = hold(rig.link(), &agent, &requests).await;
    let covers = card.grant_offer.unwrap().covers;
    assert!(covers.contains("and the 138 other fields"), "{covers}");
    assert!(covers.ends_with("/rows/{id} for any id"), "{covers}");
}

#[tokio::test]
async fn a_grant_for_one_person_does_not_serve_another_through_the_same_agent() {
    let (rig, agent) = Rig::writing("").await;
    let card = rig.write(&agent, delete(1)).await;
    rig.grant(&card, |it| it.always = true).await.unwrap();

    let owner = Owner {
        actor_id: "another".into(),
        ..Default::default()
    };
    let open = OpenSessionRequest {
        owner: Some(owner),
        ..Default::default()
    };
    let mut gateway = BrowserServiceClient::new(rig.channel(Role::Agent).await);
    let session = gateway
        .open_session(open)
        .await
        .unwrap()
        .into_inner()
        .session;

    let binding = Binding {
        request: Some(delete(2)),
        ..Default::default()
    };
    let action_id = countersign_proto::ids::ActionId::generate().to_string();
    let held = RequestHeld {
        action_id: action_id.clone(),
        binding: Some(binding),
        ..Default::default()
    };
    rig.link().report(
        &session.unwrap().session_id,
        session_event::Kind::RequestHeld(held),
    );
    crate::rig::until("it asks", async || {
        let listed = rig
            .approver()
            .await
            .list_approvals(ListApprovalsRequest {})
            .await;
        listed
            .unwrap()
            .get_ref()
            .invocations
            .iter()
            .any(|it| it.action_id == action_id)
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn sessions_that_race_for_a_grant_get_no_more_than_its_uses() {
    let (rig, agent) = Rig::writing("").await;
    let card = rig.write(&agent, delete(1)).await;
    rig.grant(&card, |it| it.uses = 6).await.unwrap();

    let channel = rig.channel(Role::Agent).await;
    let agents = join_all((0..20).map(|_| Agent::open(channel.clone(), ""))).await;
    let writes = agents
        .iter()
        .map(|it| rig.write(it.as_ref().unwrap(), delete(2)));
    assert_eq!(
        join_all(writes)
            .await
            .iter()
            .filter(|it| went_unasked(it))
            .count(),
        5
    );
}

#[tokio::test]
async fn a_lasting_grant_outlives_a_restart_and_one_for_the_session_does_not_leave_it() {
    let (mut rig, agent) = Rig::writing("").await;
    let (row, purchase) = (
        rig.write(&agent, delete(1)).await,
        rig.write(&agent, order("5")).await,
    );
    let lasting = rig.grant(&row, |it| it.always = true).await.unwrap();
    let passing = rig
        .grant(&purchase, |it| it.for_session = true)
        .await
        .unwrap();

    rig.stop().await;
    let (later, agent) = (rig.start_writing().await, rig.rejoin(&agent).await);
    agent.await_host(true).await;
    assert!(went_unasked(&rig.write(&later, delete(2)).await));
    assert!(asks(&rig.write(&later, order("5")).await));
    assert!(went_unasked(&rig.write(&agent, order("900")).await));

    let mut outsider = DelegationServiceClient::new(rig.channel_of("acme", Role::Admin, "a").await);
    for (grant, write) in [(lasting, delete(3)), (passing, order("5"))] {
        let revoke = async |role| {
            rig.delegation(role)
                .await
                .revoke_grant(revocation_of(&grant))
                .await
        };
        assert_eq!(
            refusal(outsider.revoke_grant(revocation_of(&grant)).await),
            Reason::NotFound
        );
        assert_eq!(refusal(revoke(Role::Agent).await), Reason::Denied);

        assert_eq!(
            revoke(Role::Approver)
                .await
                .unwrap()
                .into_inner()
                .grant
                .unwrap()
                .uses,
            2
        );
        assert_eq!(refusal(revoke(Role::Approver).await), Reason::NotFound);
        assert!(asks(&rig.write(&agent, write).await));
    }
    let events = rig.audit().await;
    assert_eq!(
        events.iter().filter(|it| it.event == "grant.ended").count(),
        2
    );
}

#[tokio::test]
async fn withdrawing_an_approval_ends_its_grant_and_what_that_has_approved() {
    let rig = Rig::new("").await;
    let agent = rig.open("").await.unwrap();
    let card = agent.click("1", "pay").await.unwrap();
    assert_eq!(
        refusal(rig.grant(&card, |it| it.always = true).await),
        Reason::Invalid
    );
    rig.grant(&card, |it| it.for_session = true).await.unwrap();
    assert!(
        rig.grants().await[0]
            .covers
            .starts_with("Click button \"Pay\" on https://shop.example")
    );
    assert_eq!(fate(&agent.click("2", "pay").await.unwrap()), RAN);

    let pay = action::Kind::Click(Click {
        r#ref: "pay".into(),
        ..Default::default()
    });
    let prepare = PrepareActionRequest {
        session_id: agent.session_id.clone(),
        request_id: "3".into(),
        action: Some(pay.into()),
        ..Default::default()
    };
    let granted = agent.client.clone().prepare_action(prepare).await.unwrap();
    let granted = granted.into_inner().invocation.unwrap();

    rig.approver().await.deny(denial(&card)).await.unwrap();
    assert_eq!(
        fate(&agent.execute(&granted.action_id).await.unwrap()),
        canceled(Reason::Canceled)
    );
    assert!(asks(&agent.click("4", "pay").await.unwrap()));
}

#[tokio::test]
async fn denying_a_write_that_has_gone_still_ends_its_grant() {
    let (rig, agent) = Rig::writing("").await;
    let card = rig.write(&agent, delete(1)).await;
    rig.grant(&card, |it| it.always = true).await.unwrap();

    let refused = rig.approver().await.deny(denial(&card)).await.unwrap_err();
    assert!(
        refused.message().contains("Its grant is revoked"),
        "{refused}"
    );
    assert!(asks(&rig.write(&agent, delete(2)).await));
}

#[tokio::test]
async fn a_revoked_approver_leaves_no_lasting_grant() {
    let (rig, agent) = Rig::writing("").await;
    let card = rig.write(&agent, delete(1)).await;
    rig.grant(&card, |it| it.always = true).await.unwrap();

    rig.revoke("approver", "approver").await.unwrap();
    assert!(asks(&rig.write(&agent, delete(2)).await));
    assert_eq!(rig.grants().await, []);
    assert!(rig.audit().await.iter().any(|it| it.event == "grant.ended"));
}

#[tokio::test]
async fn a_grant_that_is_not_made_is_an_error() {
    let rule = "rules = [{ decision = \"ask\", request = { url = \"/order\" } }]";
    let (rig, agent) = Rig::writing(rule).await;
    let ruled = rig.write(&agent, order("5")).await;
    let shapeless = rig
        .write(
            &agent,
            RequestSummary {
                shape: None,
                ..delete(1)
            },
        )
        .await;
    for card in [ruled, shapeless] {
        assert_eq!(
            refusal(rig.grant(&card, |it| it.for_session = true).await),
            Reason::Invalid
        );
        assert!(asks(&agent.get(&card.action_id).await.unwrap()));
    }

    let (once, twice) = (
        rig.write(&agent, delete(1)).await,
        rig.write(&agent, delete(2)).await,
    );
    rig.approve(&once).await.unwrap();
    assert_eq!(
        refusal(rig.grant(&once, |it| it.uses = 3).await),
        Reason::Conflict
    );

    let made = rig.grant(&twice, |it| it.uses = 3).await.unwrap();
    assert_eq!(rig.grant(&twice, |it| it.uses = 3).await.unwrap(), made);
    assert_eq!(
        refusal(rig.grant(&twice, |it| it.always = true).await),
        Reason::Conflict
    );
    assert_eq!(rig.grants().await, [made]);
}

#[tokio::test]
async fn a_grant_as_the_first_release_stored_it_holds_and_can_be_revoked() {
    use countersign_broker::ledger::{self, Change, EmbeddedLedger, Ledger};

    let mut rig = Rig::new("").await;
    let agent = rig.open("").await.unwrap();
    rig.stop().await;

    let store = EmbeddedLedger::open(&rig.state_dir().join("ledger.redb")).unwrap();
    let mut record = store.session(&agent.session_id).await.unwrap().unwrap();
    let scope =
        r#"["click 0 false []","https://shop.example","https://shop.example","button","Pay",""]"#;
    record.session.revision += 1;
    record.grants.push(ledger::Grant {
        scope: countersign_proto::digest::sha256_hex(scope.as_bytes()),
        approver: "approver".into(),
        person: String::new(),
    });
    let change = Change {
        session: Some(record),
        ..Default::default()
    };
    store.commit(change).await.unwrap();
    store.close().await;

    rig.start().await;
    rig.connect_host().await;
    let agent = rig.rejoin(&agent).await;
    agent.await_host(true).await;
    assert_eq!(fate(&agent.click("1", "pay").await.unwrap()), RAN);

    let revocation = revocation_of(&rig.grants().await[0]);
    rig.delegation(Role::Admin)
        .await
        .revoke_grant(revocation)
        .await
        .unwrap();
    assert!(asks(&agent.click("2", "pay").await.unwrap()));
}
