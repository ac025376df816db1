//! Searching the audit log, and what stays of a session and of its request for help.

use std::time::{Duration, SystemTime};

use countersign_broker::Broker;
use countersign_broker::ledger::{Change, EmbeddedLedger, Ledger};
use countersign_proto::identity::Role;
use countersign_proto::time::timestamp;
use countersign_proto::v1::admin_service_client::AdminServiceClient;
use countersign_proto::v1::oversight_service_client::OversightServiceClient;
use countersign_proto::v1::*;
use futures_util::TryStreamExt;

use crate::rig::*;

const ENTRIES: u64 = 2500;

/// Entry `number` is from this long ago.
fn time_of(number: u64, now: SystemTime) -> Option<prost_types::Timestamp> {
    Some(timestamp(now - Duration::from_mins(ENTRIES - number)))
}

/// A log with one entry a minute, of which only the first three are of the profile `shop`.
async fn with_long_log(now: SystemTime) -> Rig {
    let entry = |number: u64| {
        let (profile, person) = if number <= 3 {
            ("shop", "Dana")
        } else {
            ("other", "Lee")
        };
        let details = [
            ("person", person.to_owned()),
            ("origin", format!("https://site-{}.example", number % 1000)),
            ("summary", format!("Pay Order #{number}.")),
        ];
        AuditEntry {
            tenant: "default".into(),
            time: time_of(number, now),
            event: "action.approved".into(),
            profile: profile.into(),
            details: details.map(|(name, value)| (name.to_owned(), value)).into(),
            ..Default::default()
        }
    };
    let mut rig = Rig::stopped("[profiles.shop]\n[profiles.other]\napprovers = [\"lee\"]");
    let ledger = EmbeddedLedger::open(&rig.folder.path().join("long.redb")).unwrap();
    let change = Change {
        audit: (1..=ENTRIES).map(entry).collect(),
        ..Default::default()
    };
    ledger.commit(change).await.unwrap();

    let started = Broker::start_on(rig.config(), rig.state_dir(), || Ok(ledger));
    rig.broker = Some(started.await.unwrap());
    rig
}

/// The numbers of the entries on all pages.
async fn search(rig: &Rig, role: Role, mut request: SearchAuditRequest) -> Vec<u64> {
    let mut client = OversightServiceClient::new(rig.channel(role).await);
    let mut found = Vec::new();
    loop {
        let page = client
            .search_audit(request.clone())
            .await
            .unwrap()
            .into_inner();
        found.extend(page.entries.iter().map(|entry| entry.sequence));
        if page.next_page_token.is_empty() {
            return found;
        }
        request.page_token = page.next_page_token;
    }
}

#[tokio::test]
async fn a_search_reaches_the_whole_log_by_text_site_person_and_date() {
    let now = SystemTime::now();
    let rig = with_long_log(now).await;
    let terms = |text: &str, site: &str, person: &str| SearchAuditRequest {
        text: text.into(),
        site: site.into(),
        person: person.into(),
        ..Default::default()
    };
    let dated = SearchAuditRequest {
        start_time: time_of(700, now),
        end_time: time_of(703, now),
        page_size: 2,
        ..Default::default()
    };

    for (request, expected) in [
        (terms("", "", ""), (1..=ENTRIES).rev().collect()),
        (terms("#2. ORDER", "", ""), vec![2]),
        (terms("", "SITE-7.example", ""), vec![2007, 1007, 7]),
        (terms("", "site-1.", "dana"), vec![1]),
        (terms("", "order", ""), vec![]),
        (dated, vec![702, 701, 700]),
    ] {
        assert_eq!(search(&rig, Role::Admin, request).await, expected);
    }
}

#[tokio::test]
async fn an_approver_of_one_profile_finds_its_entries_behind_thousands_of_others() {
    let rig = with_long_log(SystemTime::now()).await;
    assert_eq!(
        search(&rig, Role::Approver, Default::default()).await,
        [3, 2, 1]
    );

    let tail = ReadAuditRequest {
        tail: 2,
        ..Default::default()
    };
    let mut client = AdminServiceClient::new(rig.channel(Role::Approver).await);
    let batches = client.read_audit(tail).await.unwrap().into_inner();
    let entries = batches.map_ok(|it| it.entries).try_concat().await.unwrap();
    assert_eq!(
        entries.iter().map(|it| it.sequence).collect::<Vec<_>>(),
        [2, 3]
    );
}

#[tokio::test]
async fn a_request_for_help_stays_in_the_inbox_until_the_agent_can_go_on() {
    let rig = Rig::new("[limits]\nhandoff = \"1s\"").await;
    let agent = rig.open("").await.unwrap();
    let ask = async || {
        let request = RequestHandoffRequest {
            session_id: agent.session_id.clone(),
            prompt: "Sign in".into(),
            ..Default::default()
        };
        agent.client.clone().request_handoff(request).await.unwrap();
    };
    let watching = rig
        .approver()
        .await
        .watch_approvals(WatchApprovalsRequest {})
        .await;
    let mut inboxes = watching.unwrap().into_inner();
    let mut stalled_become = async |states: &[HelpState]| loop {
        let next = tokio::time::timeout(testkit::TIMEOUT, inboxes.message()).await;
        let stalled = next.unwrap().unwrap().unwrap().stalled_help_requests;
        let now = stalled.iter().map(|it| it.help.as_ref().unwrap().state());
        if now.eq(states.iter().copied()) {
            break;
        }
    };
    let control = async |control| rig.control(&agent, control).await.unwrap();

    ask().await;
    stalled_become(&[HelpState::Lapsed]).await;
    assert_eq!(
        control(Control::TakeOver).await.handoff.unwrap().prompt,
        "Sign in"
    );
    control(Control::Pause).await;
    stalled_become(&[HelpState::Paused]).await;

    control(Control::TakeOver).await;
    control(Control::Release).await;
    stalled_become(&[]).await;
    // A later pause has nothing to do with it.
    let help = control(Control::Pause).await.help.unwrap();
    assert_eq!(
        (help.state(), &*help.principal),
        (HelpState::Helped, "approver/approver")
    );
}

#[tokio::test]
async fn an_ended_session_keeps_its_last_page_and_the_steps_that_were_refused() {
    let rig = Rig::new("").await;
    let agent = rig.open("").await.unwrap();
    agent.observe().await.unwrap();
    agent.click("r", "off").await.unwrap_err();
    agent.close().await;

    let request = SurveySessionsRequest {
        include_ended: true,
        ..Default::default()
    };
    until("the ledger alone knows the session", async || {
        let survey = rig.approver().await.survey_sessions(request.clone()).await;
        let activity = survey.unwrap().into_inner().sessions.remove(0).activity;
        activity.is_some_and(|it| !it.host_connected && it.url == "https://shop.example/")
    })
    .await;
    let audit = rig.audit().await;
    let refused = audit.iter().find(|entry| entry.event == "action.refused");
    assert_eq!(refused.unwrap().details["why"], "It is disabled.");
}
