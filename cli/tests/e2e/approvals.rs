//! What was approved is what runs, once, and only its owner and an approver have a say.

use countersign_client::v1::{Dispatch, Invocation, Owner};
use countersign_client::{Agent, Approver, Decision, Reason, Session, Status, action};
use serde_json::json;

use crate::harness::{CHECKOUT, Deployment, Site, TIMEOUT, eventually};

async fn ask_to_pay(session: &Session) -> Invocation {
    let step = session
        .act(action::click(
            session.locate("button", "Pay").await.unwrap(),
        ))
        .await
        .unwrap();
    assert_eq!(step.status(), Status::AwaitingApproval);
    step.invocation
}

#[tokio::test]
async fn fifty_concurrent_executes_of_one_approval_reach_the_site_once() {
    let world = Deployment::start("").await;
    // The button stays, so a second click would be recorded.
    let session = world
        .open("<button onclick=\"record('paid')\">Pay</button><a href=/record/last>Last</a>")
        .await;
    let pay = ask_to_pay(&session).await;
    let mut agents = Vec::new();
    for _ in 0..50 {
        agents.push(world.agent().await);
    }
    assert_eq!(world.site.records(), [""; 0]);
    world.approver().await.approve(&pay).await.unwrap();

    let steps = futures_util::future::join_all(
        agents
            .iter()
            .map(|agent| agent.execute(&pay.action_id).into_future()),
    )
    .await;
    for step in steps {
        assert_eq!(step.unwrap().status(), Status::Succeeded);
    }
    assert!(
        session
            .agent()
            .execute(&pay.action_id)
            .await
            .unwrap()
            .replayed
    );
    let _ = session
        .act(action::click(session.locate("link", "Last").await.unwrap()))
        .await
        .unwrap();
    world.site.expect(&["paid", "last"]).await;
}

#[tokio::test]
async fn a_write_that_the_site_refuses_is_a_plain_success_to_nobody() {
    let world = Deployment::start("").await;
    let html = "<input aria-label=Name oninput=\"fetch('/gone', {method: 'PUT'})\">";
    let url = world.site.page("/page", html);
    let write = format!("PUT {}/gone => 404", world.site.origin);

    let mut mcp = world.mcp("0s").await;
    let page = mcp.ok("browser_navigate", json!({ "url": url })).await;
    let fill = json!({ "target": page.ref_of("textbox", "Name"), "text": "Ann" });
    let reply = mcp.ok("browser_type", fill).await;
    assert!(
        reply
            .text
            .starts_with("The action ran, but the site answered 404."),
        "{}",
        reply.text
    );
    assert_eq!(reply.facts["writes"][0]["status"], 404);

    let session = world.open(html).await;
    let field = session.locate("textbox", "Name").await.unwrap();
    let fill = ["fill", &field, "Ann", "--session", session.id()];
    let said = world.run(&fill).await.succeeded().stdout;
    assert!(
        said.starts_with("Ran, but the site answered 404") && said.contains(&write),
        "{said}"
    );

    let audit = world.run(&["audit", "--json"]).await.succeeded().stdout;
    assert_eq!(audit.matches(&write).count(), 2, "{audit}");
}

#[tokio::test]
async fn captured_output_does_not_say_how_to_approve() {
    let world = Deployment::start("").await;
    let session = world.open(CHECKOUT).await;
    let pay = session.locate("button", "Pay").await.unwrap();

    let said = world.run(&["click", &pay, "--session", session.id()]).await;

    assert!(
        said.stdout.contains("A person decides  act_"),
        "{}",
        said.stdout
    );
}

#[tokio::test]
async fn an_agent_cannot_approve_and_an_approver_cannot_act() {
    let world = Deployment::start("").await;
    let session = world.open(CHECKOUT).await;
    let pay = ask_to_pay(&session).await;

    for role in ["agent", "admin", "host"] {
        let pretender = Approver::new(world.connect(role).await);
        assert_eq!(
            pretender.approve(&pay).await.unwrap_err().reason(),
            Reason::Denied,
            "{role}"
        );
    }
    world
        .run(&[
            "approve",
            &pay.action_id,
            "--hash",
            &pay.action_hash,
            "--identity",
            "agent",
        ])
        .await
        .failed_saying(&["approver"]);
    let pretender = Agent::new(world.connect("approver").await);
    assert_eq!(
        pretender
            .execute(&pay.action_id)
            .await
            .unwrap_err()
            .reason(),
        Reason::Denied
    );
    let wrong_hash = world
        .approver()
        .await
        .approve_hash(&pay.action_id, &"0".repeat(64), Decision::Once)
        .await;
    assert_eq!(wrong_hash.unwrap_err().reason(), Reason::Conflict);

    assert_eq!(
        session
            .agent()
            .execute(&pay.action_id)
            .await
            .unwrap()
            .status(),
        Status::AwaitingApproval
    );
    assert_eq!(world.site.records(), [""; 0]);
}

#[tokio::test]
async fn another_owner_sees_nothing() {
    let world = Deployment::start("").await;
    let session = world.open(CHECKOUT).await;
    let picture = session
        .screenshot(Default::default())
        .await
        .unwrap()
        .artifact
        .unwrap();
    let pay = ask_to_pay(&session).await;
    world.approver().await.approve(&pay).await.unwrap();

    let narrowed = |owner| session.agent().for_owner(owner);
    let strangers = [
        Agent::new(world.issue("default", "agent", "colleague").await),
        Agent::new(world.issue("rival", "agent", "outsider").await),
        narrowed(Owner {
            actor_id: "x".into(),
            ..Default::default()
        }),
        narrowed(Owner {
            agent_id: "x".into(),
            ..Default::default()
        }),
        narrowed(Owner {
            session_key: "x".into(),
            ..Default::default()
        }),
        narrowed(Owner {
            execution_id: "x".into(),
            ..Default::default()
        }),
    ];
    for stranger in strangers {
        assert!(stranger.sessions(true).await.unwrap().is_empty());
        let theirs = stranger.session(session.id());
        for failure in [
            theirs.record().await.err(),
            theirs.snapshot().await.err(),
            theirs.act(action::reload()).await.err(),
            theirs.close().await.err(),
            stranger.action(&pay.action_id).await.err(),
            stranger.execute(&pay.action_id).await.err(),
            stranger.cancel(&pay.action_id).await.err(),
            stranger.read(&picture.artifact_id).await.err(),
        ] {
            assert_eq!(
                failure.map(|failure| failure.reason()),
                Some(Reason::NotFound)
            );
        }
    }
    let foreign = Approver::new(world.issue("rival", "approver", "their-approver").await);
    assert_eq!(
        foreign.deny(&pay.action_id, "").await.unwrap_err().reason(),
        Reason::NotFound
    );

    assert_eq!(world.site.records(), [""; 0]);
    let _ = session
        .agent()
        .execute(&pay.action_id)
        .await
        .unwrap()
        .succeeded()
        .unwrap();
    world.site.expect(&["paid"]).await;
}

#[tokio::test]
async fn a_total_that_changes_after_approval_is_named_and_nothing_is_sent() {
    let world = Deployment::start("").await;
    let session = world.open(&Site::changeable(CHECKOUT)).await;
    let approver = world.approver().await;
    let pay = ask_to_pay(&session).await;
    approver.approve(&pay).await.unwrap();
    world
        .site
        .run_in_page("$('#total').textContent = 'Total: $1000'")
        .await;

    let step = session.agent().execute(&pay.action_id).await.unwrap();
    assert_eq!(
        (step.status(), step.dispatch()),
        (Status::Failed, Dispatch::NotDispatched)
    );
    assert_eq!(step.failure().unwrap().reason(), Reason::Stale);
    assert!(
        step.failure().unwrap().message.contains("$1000"),
        "{:?}",
        step.failure()
    );
    assert_eq!(world.site.records(), [""; 0]);

    let again = approver.approve(&ask_to_pay(&session).await).await.unwrap();
    let _ = session
        .agent()
        .execute(again.action_id)
        .await
        .unwrap()
        .succeeded()
        .unwrap();
    world.site.expect(&["paid"]).await;
}

#[tokio::test]
async fn one_call_waits_for_every_request_that_its_click_caused() {
    let world = Deployment::start("approval = \"request\"").await;
    let script = "record('first').then(() => record('second')).then(() => $('p').textContent = 'Both saved')";
    let session = world
        .open(&format!(
            "<button onclick=\"{script}\">Save</button><p></p>"
        ))
        .await;
    let approver = world.approver().await;
    let save = session.act(action::click(
        session.locate("button", "Save").await.unwrap(),
    ));
    let decide = async {
        for already in [&[][..], &["first"]] {
            let held = eventually("a request was held", async || {
                approver.pending().await.unwrap().pop()
            })
            .await;
            assert_eq!(world.site.records(), already);
            approver.approve(&held).await.unwrap();
        }
    };

    let (step, ()) = tokio::join!(save.wait_for_approval(TIMEOUT).into_future(), decide);
    let step = step.unwrap().succeeded().unwrap();
    assert_eq!(step.requests.len(), 2);
    assert!(
        step.observation().unwrap().snapshot.contains("Both saved"),
        "{:?}",
        step.observations
    );
    assert_eq!(world.site.records(), ["first", "second"]);
}

#[tokio::test]
async fn an_approval_outlives_a_killed_broker_and_still_runs_once() {
    let mut world = Deployment::start("").await;
    let session = world.open(CHECKOUT).await;
    let pay = session.act(action::click(
        session.locate("button", "Pay").await.unwrap(),
    ));
    world
        .approver()
        .await
        .approve(&pay.clone().prepare().await.unwrap())
        .await
        .unwrap();

    world.restart_broker().await;
    eventually("the host was back", async || {
        session
            .record()
            .await
            .ok()?
            .activity?
            .host_connected
            .then_some(())
    })
    .await;
    assert!(!pay.clone().await.unwrap().succeeded().unwrap().replayed);

    world.broker.kill().await;
    let (retry, ()) = tokio::join!(pay.into_future(), world.restart_broker());
    assert!(retry.unwrap().succeeded().unwrap().replayed);
    assert_eq!(world.site.records(), ["paid"]);
}

#[tokio::test]
async fn a_click_whose_request_the_broker_refuses_has_not_succeeded() {
    let world = Deployment::start("approval = \"request\"\nmax_steps = 2").await;
    let session = world
        .open("<button onclick=\"record('paid')\">Pay</button>")
        .await;
    let step = session
        .act(action::click(
            session.locate("button", "Pay").await.unwrap(),
        ))
        .await
        .unwrap();
    assert_eq!(step.status(), Status::Canceled);
    assert!(
        step.failure().unwrap().message.contains("max_steps"),
        "{step:?}"
    );
    assert_eq!(world.site.records(), [""; 0]);
}

#[tokio::test]
async fn a_denied_request_tells_of_the_one_that_was_sent_beside_it() {
    let world = Deployment::start("approval = \"request\"").await;
    let session = world
        .open("<button onclick=\"record('a'); record('b')\">Save</button>")
        .await;
    let (agent, approver) = (session.agent(), world.approver().await);
    let step = session
        .act(action::click(
            session.locate("button", "Save").await.unwrap(),
        ))
        .await
        .unwrap();
    let [sent, denied] = &step.requests[..] else {
        panic!("{step:?}")
    };
    approver.approve(sent).await.unwrap();
    approver.deny(&denied.action_id, "").await.unwrap();
    let _ = agent.execute(&sent.action_id).await.unwrap();
    let step = agent.execute(&denied.action_id).await.unwrap();
    assert_eq!(
        (step.status(), step.dispatch()),
        (Status::Canceled, Dispatch::Dispatched)
    );
}

#[tokio::test]
async fn an_approved_click_has_succeeded_whatever_became_of_a_request_held_before_it() {
    let world = Deployment::start("approval = \"both\"").await;
    let html = "<input aria-label=Note onblur=\"record('saved')\"><button onclick=\"record('paid')\">Pay</button>";
    let (session, approver) = (world.open(html).await, world.approver().await);
    let note = session.locate("textbox", "Note").await.unwrap();
    let _ = session
        .act(action::click(note))
        .await
        .unwrap()
        .succeeded()
        .unwrap();
    let pay = ask_to_pay(&session).await;
    let other = async || {
        approver
            .pending()
            .await
            .unwrap()
            .into_iter()
            .find(|held| held.action_id != pay.action_id)
    };
    approver
        .deny(&eventually("the save was held", other).await.action_id, "")
        .await
        .unwrap();
    approver.approve(&pay).await.unwrap();
    assert_eq!(
        session
            .agent()
            .execute(&pay.action_id)
            .await
            .unwrap()
            .status(),
        Status::Succeeded
    );
    world.site.expect(&["paid"]).await;
}

#[tokio::test]
async fn a_waiting_card_says_that_its_page_has_changed_until_it_changes_back() {
    use std::process::Stdio;

    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

    let world = Deployment::start("").await;
    let letter = format!(
        "<textarea name=letter>{}Mallory</textarea><button",
        "and so on, ".repeat(600)
    );
    let page = Site::changeable(&CHECKOUT.replace("<button", &letter));
    let session = world.open(&page).await;
    let (pay, approver) = (ask_to_pay(&session).await, world.approver().await);
    let mut review = world.command(&["review"]);
    review
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    let mut review = review.spawn().unwrap();
    let mut lines = BufReader::new(review.stdout.take().unwrap()).lines();
    let mut review_says = async |words: &str| {
        let said = async { while !lines.next_line().await.unwrap().unwrap().contains(words) {} };
        tokio::time::timeout(TIMEOUT, said).await.expect(words);
    };
    review_says(&pay.action_hash[..32]).await;
    review
        .stdin
        .as_mut()
        .unwrap()
        .write_all(b"m\n")
        .await
        .unwrap();
    review_says("Mallory").await;

    world
        .site
        .run_in_page("$('#total').textContent = 'Total: $900'")
        .await;
    review_says("The page has changed").await;
    let change = approver.action(&pay.action_id).await.unwrap().page_change;
    assert!(
        change.contains(r#"was "Total: $10" and is now "Total: $900""#),
        "{change}"
    );
    let listed = world.run(&["approvals"]).await.succeeded().stdout;
    assert!(listed.contains("The page has changed") && !listed.contains("Mallory"));
    let whole = world.run(&["approvals", "--full", &pay.action_id]).await;
    assert!(whole.succeeded().stdout.contains("Mallory"));

    world
        .site
        .run_in_page("$('#total').textContent = 'Total: $10'")
        .await;
    review_says("again as the card shows it").await;
    approver.approve(&pay).await.unwrap();
    let paid = session.agent().execute(&pay.action_id).await.unwrap();
    assert_eq!(paid.status(), Status::Succeeded);
    world.site.expect(&["paid"]).await;
}
