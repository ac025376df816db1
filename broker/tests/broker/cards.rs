//! What a person and an agent are told of writes: pictures, files, the audit log, and crashes.

use countersign_proto::Failure;
use countersign_proto::identity::Role;
use countersign_proto::ids::ActionId;
use countersign_proto::v1::artifact_service_client::ArtifactServiceClient;
use countersign_proto::v1::host_service_client::HostServiceClient;
use countersign_proto::v1::*;

use crate::fake_host::receipt;
use crate::rig::*;

const WRITE: &str = "[profiles.default]\napproval = \"write\"";
const IN_DOUBT: (InvocationState, Dispatch) = (InvocationState::Unknown, Dispatch::MaybeDispatched);

async fn connect(rig: &mut Rig) {
    let info = HostInfo {
        capacity: 10,
        features: vec!["write".into()],
        ..Default::default()
    };
    let channel = rig.channel(Role::Host).await;
    rig.link = Some(rig.host.connect_as(channel, info).await.unwrap());
}

async fn start(config: &str) -> (Rig, Agent) {
    let mut rig = Rig::stopped(config);
    rig.start().await;
    connect(&mut rig).await;
    let agent = rig.open("").await.unwrap();
    (rig, agent)
}

/// Reports a write of two requests, and waits for its record.
async fn hold(rig: &Rig, agent: &Agent, adjust: impl FnOnce(&mut Binding)) -> Invocation {
    let request = |path: &str| RequestSummary {
        method: "POST".into(),
        url: format!("https://shop.example/{path}"),
        ..Default::default()
    };
    let mut binding = Binding {
        request: Some(request("pay")),
        write: Some(WriteDetails {
            further_requests: vec![request("ship")],
            ..Default::default()
        }),
        ..Default::default()
    };
    adjust(&mut binding);

    let id = ActionId::generate().to_string();
    let held = RequestHeld {
        action_id: id.clone(),
        binding: Some(binding),
        ..Default::default()
    };
    (rig.link()).report(&agent.session_id, session_event::Kind::RequestHeld(held));
    testkit::eventually("it is recorded", async || agent.get(&id).await.ok()).await
}

async fn ended(agent: &Agent, id: &str) -> Invocation {
    let ended = async || agent.get(id).await.ok().filter(|it| it.outcome.is_some());
    testkit::eventually("it has ended", ended).await
}

async fn deny(rig: &Rig, write: &Invocation) {
    let request = DenyRequest {
        action_id: write.action_id.clone(),
        ..Default::default()
    };
    rig.approver().await.deny(request).await.unwrap();
}

fn ending(record: &Invocation) -> (InvocationState, Dispatch) {
    (fate(record).0, fate(record).1)
}

#[tokio::test]
async fn a_picture_outlasts_other_files_and_is_no_download() {
    use store_artifact_request::Part;
    let (rig, agent) = start(&format!("{WRITE}\n[limits]\nartifact = \"10ms\"")).await;
    let write = hold(&rig, &agent, |_| {}).await;
    let mut host = HostServiceClient::new(rig.channel(Role::Host).await);
    for content in ["first", "later"] {
        let header = StoreHeader {
            session_id: agent.session_id.clone(),
            action_id: write.action_id.clone(),
            size: 5,
            picture: true,
            ..Default::default()
        };
        let parts = [Part::Header(header), Part::Chunk(content.into())];
        let parts = parts.map(|part| StoreArtifactRequest { part: Some(part) });
        host.store_artifact(tokio_stream::iter(parts))
            .await
            .unwrap();
    }

    rig.approve(&write).await.unwrap();
    let sent = ended(&agent, &write.action_id).await;
    assert_eq!(sent.outcome.unwrap().downloads, []);
    let other = upload(rig.channel(Role::Agent).await, 1, "1")
        .await
        .unwrap();
    until("a later file has expired", async || {
        (download(rig.channel(Role::Agent).await, &other.artifact_id).await).is_err()
    })
    .await;

    let request = PreviewApprovalRequest {
        action_id: write.action_id,
        kept: true,
    };
    let kept = rig.approver().await.preview_approval(request).await;
    assert_eq!(kept.unwrap().into_inner().preview.unwrap().jpeg, "first");
}

#[tokio::test]
async fn an_approver_reads_the_files_of_a_card_also_later_and_no_other_agents() {
    let (rig, agent) = start(WRITE).await;
    let stranger = rig.channel_of("default", Role::Agent, "other").await;
    let foreign = upload(stranger, 1, "1").await.unwrap();
    let own = upload(rig.channel(Role::Agent).await, 1, "2")
        .await
        .unwrap();
    let unlisted = upload(rig.channel(Role::Agent).await, 1, "3")
        .await
        .unwrap();
    let files = vec![own.clone(), foreign.clone()];
    let write = hold(&rig, &agent, |binding| binding.artifacts = files).await;
    deny(&rig, &write).await;

    let mut client = ArtifactServiceClient::new(rig.channel(Role::Approver).await);
    for (file, is_readable) in [(own, true), (foreign, false), (unlisted, false)] {
        let request = DownloadArtifactRequest {
            artifact_id: file.artifact_id,
            action_id: write.action_id.clone(),
            owner: None,
        };
        assert_eq!(client.download_artifact(request).await.is_ok(), is_readable);
    }
}

#[tokio::test]
async fn the_audit_log_has_every_request_the_sites_answer_and_the_hosts_reasons() {
    let (mut rig, agent) = start(WRITE).await;
    let noted = RequestNoted {
        verdict: "dropped".into(),
        reason: "it is telemetry".into(),
        ..Default::default()
    };
    (rig.link()).report(&agent.session_id, session_event::Kind::RequestNoted(noted));
    let write = hold(&rig, &agent, |_| {}).await;
    rig.host.memory.lock().deaf = true;
    rig.approve(&write).await.unwrap();

    let mut answered = receipt(Dispatch::Dispatched, None);
    let outcome = answered.outcome.as_mut().unwrap();
    outcome.page_message = "Order placed".into();
    outcome.writes.push(Write {
        method: "POST".into(),
        url: "/pay".into(),
        state: WriteState::Answered.into(),
        status: 303,
        location: "/thanks".into(),
    });
    (rig.host.memory.lock().journal).insert(write.action_id.clone(), answered);
    connect(&mut rig).await;
    ended(&agent, &write.action_id).await;

    let audit = rig.audit().await;
    let details = |event| &audit.iter().find(|it| it.event == event).unwrap().details;
    assert_eq!(details("request.noted")["why"], "it is telemetry");
    assert_eq!(
        details("action.approved")["requests"],
        "POST https://shop.example/pay; POST https://shop.example/ship"
    );
    assert_eq!(
        details("action.succeeded")["writes"],
        "POST /pay => 303 to /thanks"
    );
    assert_eq!(details("action.succeeded")["page_message"], "Order placed");
}

#[tokio::test]
async fn a_write_that_a_persons_browser_let_go_of_is_never_said_not_to_have_been_sent() {
    let (mut rig, agent) = start(&format!("{WRITE}\n[limits]\ngrace = \"300ms\"")).await;
    let escapes = |binding: &mut Binding| binding.write.as_mut().unwrap().may_escape = true;
    let let_go = |write: &Invocation| {
        let voided = ActionVoided {
            action_id: write.action_id.clone(),
            cause: Some(Failure::new(Reason::HostLost, "It was not sent.")),
            maybe_sent: true,
        };
        (rig.link()).report(&agent.session_id, session_event::Kind::Voided(voided));
    };

    rig.host.memory.lock().deaf = true;
    let (waiting, released) = (
        hold(&rig, &agent, escapes).await,
        hold(&rig, &agent, escapes).await,
    );
    rig.approve(&released).await.unwrap();
    for write in [waiting, released] {
        let_go(&write);
        let write = ended(&agent, &write.action_id).await;
        assert_eq!(ending(&write), IN_DOUBT);
        assert!(
            !write
                .outcome
                .unwrap()
                .failure
                .unwrap()
                .message
                .contains("not sent")
        );
    }

    let denied = hold(&rig, &agent, escapes).await;
    deny(&rig, &denied).await;
    let_go(&denied);
    let late = async || agent.get(&denied.action_id).await.unwrap().late_outcome;
    let late = testkit::eventually("the news is attached", late).await;
    assert_eq!(late.dispatch(), Dispatch::MaybeDispatched);

    // With its host gone, nothing aborts it. The host's own browser would take it along.
    let (orphan, ordinary) = (
        hold(&rig, &agent, escapes).await,
        hold(&rig, &agent, |_| {}).await,
    );
    rig.link = None;
    assert_eq!(ending(&ended(&agent, &orphan.action_id).await), IN_DOUBT);
    let ordinary = ended(&agent, &ordinary.action_id).await;
    assert_eq!(fate(&ordinary), canceled(Reason::SessionEnded));
}

/// The end of a click during which `meanwhile` happens, and then the host dies and starts again.
async fn click_through_a_crash(
    config: &str,
    loses_browser: bool,
    meanwhile: impl AsyncFnOnce(&Rig, &Agent),
) -> Invocation {
    let (mut rig, agent) = start(config).await;
    rig.host.memory.lock().deaf = true;
    let clicker = agent.clone();
    tokio::spawn(async move { clicker.click("r", "pay").await });
    let running = async || {
        let id = agent.session().await.ok()?.activity?.action_id;
        Some(id).filter(|id| !id.is_empty())
    };
    let id = testkit::eventually("the click runs", running).await;
    meanwhile(&rig, &agent).await;

    {
        let mut memory = rig.host.memory.lock();
        memory.sessions.retain(|_, _| !loses_browser);
        memory.journal.insert(id.clone(), Receipt::default());
    }
    connect(&mut rig).await;
    ended(&agent, &id).await
}

#[tokio::test]
async fn a_click_that_dies_with_its_browser_sent_nothing_if_every_write_was_held() {
    let asked = async |rig: &Rig, agent: &Agent| drop(hold(rig, agent, |_| {}).await);
    let click = click_through_a_crash(WRITE, true, asked).await;
    assert_eq!(click.state(), InvocationState::Failed);
    assert!(click.outcome.unwrap().no_write_sent);
}

#[tokio::test]
async fn a_click_stays_in_doubt_if_any_write_of_it_could_have_gone_or_could_still_go() {
    let nothing = async |_: &Rig, _: &Agent| {};
    let released = async |rig: &Rig, agent: &Agent| {
        rig.approve(&hold(rig, agent, |_| {}).await).await.unwrap();
    };
    let taken_over = async |rig: &Rig, agent: &Agent| {
        rig.control(agent, Control::TakeOver).await.unwrap();
    };
    let with_rule = format!("{WRITE}\nsafe_requests = [{{ url = \"/like\" }}]");

    for click in [
        click_through_a_crash(WRITE, true, released).await,
        click_through_a_crash(WRITE, true, taken_over).await,
        click_through_a_crash(WRITE, false, nothing).await,
        click_through_a_crash(&with_rule, true, nothing).await,
        click_through_a_crash("[profiles.default]\napproval = \"none\"", true, nothing).await,
    ] {
        assert_eq!(ending(&click), IN_DOUBT);
        assert!(!click.outcome.unwrap().no_write_sent);
    }
}
