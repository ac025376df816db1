//! Rules on writes, budgets and first visits.

use countersign_broker::{Config, restore};
use countersign_proto::identity::Role;
use countersign_proto::v1::*;
use futures_util::TryStreamExt;
use futures_util::future::join_all;

use crate::rig::{RAN, Rig, canceled, fate, refusal, until};
use crate::writes::*;

#[tokio::test]
async fn a_budget_is_spent_to_the_cent_and_holds_across_a_restart_and_a_new_limit() {
    let (mut rig, agent) = Rig::writing(BUDGET).await;
    for total in ["49.9", "49.8 USD", "0.1"] {
        assert!(
            went_unasked(&rig.write(&agent, order(total)).await),
            "{total}"
        );
    }

    rig.stop().await;
    rig.configure(&format!(
        "{WRITE}{}",
        BUDGET.replace("each = 50", "each = 60")
    ));
    let agent = rig.start_writing().await;
    let over = rig.write(&agent, order("0.21")).await;
    assert!(asks(&over));
    assert_eq!(
        over.ask_reason,
        "Rule 1 allows 100 in 1day. 99.8 is spent, and this is 0.21."
    );
    assert_eq!(
        refusal(rig.grant(&over, |it| it.always = true).await),
        Reason::Invalid
    );

    // What a person approves is not taken from the budget.
    rig.approve(&over).await.unwrap();
    let last = rig.write(&agent, order("0.2")).await;
    assert_eq!(
        last.approval.unwrap().rules,
        "Rule 1 allows it, for 0.2 of its budget."
    );
    assert_eq!(rig.budget().await.spent, "100");
}

#[tokio::test]
async fn an_amount_that_a_server_could_read_otherwise_asks() {
    let (rig, agent) = Rig::writing(BUDGET).await;
    let with = |fields: &[(&str, &str)]| request("POST", "/order", fields);
    let values = [
        "50.01",
        "-5",
        "+5",
        "1,200",
        "1.200",
        "1e9",
        "",
        "null",
        "€5",
        "5 EUR",
        "٥",
        "••••",
    ];
    let others = [
        with(&[("n", "1")]),
        with(&[("total", "1"), ("total", "900")]),
        with(&[("total[0]", "1"), ("total[1]", "900")]),
        with(&[("total", "1"), ("Total", "900")]),
        with(&[("total", "1"), ("price.currencyCode", "KWD")]),
        RequestSummary {
            truncated: true,
            ..order("1")
        },
        RequestSummary {
            body: "<total>900</total>".into(),
            ..order("1")
        },
        RequestSummary {
            method: "POST/DELETE".into(),
            ..order("1")
        },
    ];

    for unclear in values.map(order).into_iter().chain(others) {
        assert!(
            asks(&rig.write(&agent, unclear.clone()).await),
            "{unclear:?}"
        );
    }
    assert_eq!((rig.host.ran().len(), &*rig.budget().await.spent), (0, "0"));
    assert!(went_unasked(
        &rig.write(&agent, with(&[("total", "5"), ("currency", "usd")]))
            .await
    ));
}

#[tokio::test]
async fn a_write_of_several_requests_goes_unasked_only_if_all_are_covered_together() {
    let denying =
        "[[profiles.default.rules]]\ndecision = \"deny\"\nrequest = { url = \"/users/*\" }";
    let (rig, agent) = Rig::writing(&format!("{BUDGET}{denying}")).await;
    let write = async |requests: &[RequestSummary]| hold(rig.link(), &agent, requests).await;

    assert!(asks(&write(&[order("30"), order("30")]).await));
    assert!(asks(&write(&[order("30"), delete(1)]).await));
    let denied = write(&[order("30"), request("DELETE", "/users/1", &[])]).await;
    assert_eq!(fate(&denied), canceled(Reason::Denied));
    assert_eq!(rig.budget().await.spent, "0");

    assert!(went_unasked(&write(&[order("30"), order("20")]).await));
    assert_eq!(rig.budget().await.spent, "50");
}

#[tokio::test]
async fn a_rule_that_asks_is_not_passed_over_because_its_field_is_hidden() {
    let rules = r#"rules = [
        { decision = "ask", request = { url = "/mail", fields = { to = "*@rival.example" } } },
        { decision = "allow", request = { url = "/mail" } },
    ]"#;
    let (rig, agent) = Rig::writing(rules).await;
    let mail = |to: &[&str]| {
        request(
            "POST",
            "/mail",
            &Vec::from_iter(to.iter().map(|it| ("to", *it))),
        )
    };

    assert!(went_unasked(
        &rig.write(&agent, mail(&["a@own.example"])).await
    ));
    for doubtful in [
        mail(&["a@rival.example"]),
        mail(&["a@own.example", "a@rival.example"]),
        mail(&["••••"]),
        mail(&["A@Rival.example"]),
        request("POST", "/mail", &[("To[]", "a@rival.example")]),
        RequestSummary {
            body: "<to>a@rival.example</to>".into(),
            ..mail(&[])
        },
        RequestSummary {
            truncated: true,
            ..mail(&["a@own.example"])
        },
    ] {
        assert!(
            asks(&rig.write(&agent, doubtful.clone()).await),
            "{doubtful:?}"
        );
    }
}

#[tokio::test]
async fn a_rule_for_any_site_sends_nothing_to_a_new_one() {
    let profile = r#"new_origins = "ask"
        rules = [
            { decision = "allow", request = { url = "/order" } },
            { decision = "allow", request = { url = "https://shop.example/rows/*" } },
        ]"#;
    let (rig, agent) = Rig::writing(profile).await;

    assert!(asks(&rig.write(&agent, order("5")).await));
    assert!(went_unasked(&rig.write(&agent, delete(1)).await));
}

#[tokio::test]
async fn a_write_in_doubt_counts_as_spent() {
    let (mut rig, agent) = Rig::writing(BUDGET).await;
    rig.host.memory.lock().deaf = true;
    let spending = until("it is accepted", async || rig.budget().await.spent == "40");
    tokio::select! {
        record = rig.write(&agent, order("40")) => panic!("{record:?}"),
        () = spending => {}
    }

    rig.link = None;
    rig.stop().await;
    rig.host = crate::fake_host::FakeHost::new();
    rig.start_writing().await;
    assert_eq!(rig.budget().await.spent, "40");
}

#[tokio::test(flavor = "multi_thread")]
async fn fifty_sessions_that_race_for_a_budget_do_not_overspend_it() {
    let (rig, _) = Rig::writing(BUDGET).await;
    let channel = rig.channel(Role::Agent).await;
    let open = async || crate::rig::Agent::open(channel.clone(), "").await.unwrap();
    let opening = (0..50).map(async |_| (rig.link(), open().await));
    race_for_the_budget(&rig, &join_all(opening).await).await;
    assert_eq!(rig.host.ran().len(), 14);
}

#[tokio::test]
async fn a_restore_brings_back_no_grant_and_no_spent_money() {
    let (mut rig, agent) = Rig::writing(BUDGET).await;
    let card = rig.write(&agent, delete(1)).await;
    rig.grant(&card, |it| it.uses = 2).await.unwrap();
    rig.write(&agent, order("10")).await;

    let chunks = rig.admin().await.backup(BackupRequest {}).await.unwrap();
    let content = chunks
        .into_inner()
        .map_ok(|it| it.chunk.to_vec())
        .try_concat();
    let backup = rig.folder.path().join("backup");
    std::fs::write(&backup, content.await.unwrap()).unwrap();
    assert!(went_unasked(&rig.write(&agent, delete(2)).await));
    rig.write(&agent, order("50")).await;

    rig.stop().await;
    restore(&backup, &rig.state_dir()).await.unwrap();
    let agent = rig.start_writing().await;
    assert!(asks(&rig.write(&agent, delete(3)).await));
    assert!(asks(&rig.write(&agent, order("50")).await));
    let budget = rig.budget().await;
    assert_eq!((&*budget.spent, budget.in_doubt), ("10", true));

    let resume = async |role| {
        rig.delegation(role)
            .await
            .resume_budgets(ResumeBudgetsRequest {})
            .await
    };
    assert_eq!(refusal(resume(Role::Approver).await), Reason::Denied);
    resume(Role::Admin).await.unwrap();
    assert!(went_unasked(&rig.write(&agent, order("50")).await));
}

#[tokio::test]
async fn the_first_visit_to_an_origin_asks_and_opens_it_to_the_session() {
    let (rig, agent) =
        Rig::writing("new_origins = \"ask\"\norigins = [\"https://own.example\"]").await;
    let go = async |agent: &crate::rig::Agent, url: &str| {
        let navigate = action::Kind::Navigate(Navigate { url: url.into() });
        agent.act(url, navigate).await.unwrap().invocation.unwrap()
    };
    assert_eq!(fate(&go(&agent, "https://own.example/a").await), RAN);

    let first = go(&agent, "https://new.example/a").await;
    assert!(asks(&first));
    rig.approve(&first).await.unwrap();
    assert_eq!(fate(&agent.execute(&first.action_id).await.unwrap()), RAN);
    assert_eq!(go(&agent, "https://new.example/b").await.approval, None);

    // A link leads to the shop.
    let visit = RequestSummary {
        visit: true,
        ..request("GET", "/", &[])
    };
    let linked = rig.write(&agent, visit).await;
    let grant = rig.grant(&linked, |it| it.always = true).await.unwrap();
    assert_eq!(grant.covers, "Visits to https://shop.example");
    settled(&agent, &linked.action_id).await;
    let gate = rig.host.memory.lock().gates[&agent.session_id].clone();
    assert_eq!(
        gate.known_origins.unwrap().origins,
        [
            "https://own.example",
            "https://new.example",
            "https://shop.example"
        ]
    );

    let later = rig.open("").await.unwrap();
    assert!(went_unasked(&go(&later, "https://shop.example/").await));
    assert!(asks(&go(&later, "https://new.example/").await));
    assert!(asks(
        &rig.write(&later, request("GET", "/unsubscribe", &[])).await
    ));
}

#[tokio::test]
async fn a_host_that_would_ignore_a_rule_runs_nothing() {
    let rig = Rig::new(&format!(
        "[profiles.default]\napproval = \"none\"\n{BUDGET}"
    ))
    .await;
    let clicked = async { rig.open("").await?.click("r", "more").await };
    assert!(clicked.await.is_err());
    assert_eq!(rig.host.ran(), [""; 0]);
}

#[test]
fn a_rule_that_would_not_do_what_it_says_is_refused() {
    let rule = |keys: &str| format!("rules = [{{ decision = \"allow\", {keys} }}]");
    let budget = |keys: &str| {
        rule(&format!(
            "request = {{ url = \"/\" }}, budget = {{ field = \"t\", {keys} }}"
        ))
    };
    let escalation =
        |keys: &str| format!("escalations = [{{ request = {{ url = \"/\" }}, {keys} }}]");

    for (settings, expected) in [
        (
            rule("request = { url = \"/\" }, name = \"Pay\""),
            "about no action",
        ),
        (rule("request = { url = \"/?a=1\" }"), "with `fields`"),
        (
            rule("request = { url = \"/\", method = \"PSOT\" }"),
            "`POST`",
        ),
        (
            rule("budget = { field = \"t\", each = 1 }"),
            "needs `request`",
        ),
        (
            budget("each = 1").replace("allow", "deny"),
            "a rule that allows",
        ),
        (budget("currency = \"USD\""), "sets no limit"),
        (budget("sum = 5"), "go together"),
        (budget("each = -5"), "not an amount"),
        (budget("each = \"1,200\""), "not an amount"),
        (budget("each = nan"), "not an amount"),
        (budget("sum = 5, per = \"1M\""), "minutes or months"),
        (escalation("above = 5, approvers = 2"), "go together"),
        (escalation("approvers = 1"), "nothing more"),
        (
            escalation("approvers = 2") + "\napprovers = [\"a\"]",
            "admits 1",
        ),
        (escalation("passkey = true"), "`console_url`"),
    ] {
        let message = Config::parse(&format!("{WRITE}{settings}"))
            .unwrap_err()
            .message;
        assert!(message.contains(expected), "{settings}: {message}");
    }
}
