//! What a host does with the broker's calls, also when they are wrong, repeated or cut off.

use std::time::Duration;

use countersign_host::{Host, SecretKind, Secrets};
use countersign_proto::time::to_wire;
use countersign_proto::v1::action::Kind;
use countersign_proto::v1::*;

use crate::launch::processes_using;
use crate::rig::{Rig, eventually, hashed, not_dispatched, succeeded};

const PAY: &str = "<button onclick=did('paid')>Pay</button>";

#[tokio::test]
async fn repeated_dispatches_reach_the_site_once_even_across_a_restart() {
    let mut rig = Rig::start("").await;
    let session = rig.open(rig.policy(), PAY).await;
    let pay = session.prepare_click("Pay").await;
    for receipt in
        futures_util::future::join_all((0..100).map(|_| session.execute(&pay)).collect::<Vec<_>>())
            .await
    {
        // One that overflows the queue may get to the journal first, and then none runs.
        assert!(!receipt.unknown);
    }
    let first = session.resolve(&pay).await.outcome.unwrap().dispatch();
    assert_eq!(
        rig.site.writes().len(),
        usize::from(first == Dispatch::Dispatched)
    );

    rig.site.take_hits();
    let pay = session.prepare_click("Pay").await;
    for receipt in
        futures_util::future::join_all((0..20).map(|_| session.execute(&pay)).collect::<Vec<_>>())
            .await
    {
        succeeded(receipt);
    }
    rig.restart().await;
    assert_eq!(session.end_cause().await.reason(), Reason::HostLost);
    succeeded(session.execute(&pay).await);
    succeeded(session.resolve(&pay).await);
    assert_eq!(rig.site.writes(), ["/did/paid"]);
    let hellos = rig.broker.state.lock().hellos.clone();
    assert_eq!(
        (&hellos[1].journal_id, hellos[1].sessions.len()),
        (&hellos[0].journal_id, 0)
    );
}

#[tokio::test]
async fn nothing_runs_that_is_barred_discarded_or_other_than_what_was_prepared() {
    let rig = Rig::start("").await;
    let session = rig.open(rig.policy(), PAY).await;
    let changes: [fn(&mut PreparedAction); 4] = [
        |action| action.binding.as_mut().unwrap().elements[0].name = "Cancel".into(),
        |action| action.set_effect(Effect::Read),
        |action| action.controller_generation += 1,
        |action| action.dry_run = true,
    ];
    for change in changes {
        let mut action = session.prepare_click("Pay").await.prepared.unwrap();
        change(&mut action);
        not_dispatched(session.execute(&hashed(action)).await);
    }
    let wrong_hash = ExecuteCall {
        action_hash: "0".repeat(64),
        ..session.prepare_click("Pay").await
    };
    not_dispatched(session.execute(&wrong_hash).await);

    let barred = session.prepare_click("Pay").await;
    not_dispatched(session.resolve(&barred).await);
    not_dispatched(session.execute(&barred).await);

    let discarded = session.prepare_click("Pay").await;
    let action_id = discarded.prepared.clone().unwrap().action_id;
    session
        .call(call::Kind::Discard(DiscardCall { action_id }))
        .await
        .unwrap();
    let canceled = session.execute(&discarded).await;
    assert_eq!(
        canceled.outcome.clone().unwrap().failure.unwrap().reason(),
        Reason::Canceled
    );
    not_dispatched(canceled);

    succeeded(session.click("Pay").await);
    assert_eq!(rig.site.writes(), ["/did/paid"]);
}

#[tokio::test]
async fn a_takeover_stops_a_hung_action_at_once_and_only_the_person_drives() {
    let rig = Rig::start("").await;
    let agent = rig
        .open(
            rig.policy(),
            "<button style='position:fixed;inset:0;width:100%' onclick=did('paid')>Pay</button>",
        )
        .await;
    let pay = agent.prepare_click("Pay").await;
    let click = |phase: PointerPhase| {
        let pointer = PointerInput {
            phase: phase.into(),
            x: 50.0,
            y: 5.0,
            click_count: 1,
            ..Default::default()
        };
        HumanInput {
            kind: Some(human_input::Kind::Pointer(pointer)),
        }
    };
    let input = call::Kind::Input(InputCall {
        inputs: vec![click(PointerPhase::Down), click(PointerPhase::Up)],
    });
    assert_eq!(
        agent.call(input.clone()).await.unwrap_err().reason(),
        Reason::NotInControl
    );

    let preview = PreviewCall {
        action_id: pay.prepared.clone().unwrap().action_id,
    };
    let wait = agent
        .prepare(Kind::Wait(Wait {
            text: "never".into(),
            ..Default::default()
        }))
        .await
        .unwrap();
    let (hung, queued) = (agent.execute(&wait), agent.execute(&pay));
    let Ok(Some(reply::Result::Preview(taken))) = agent.call(call::Kind::Preview(preview)).await
    else {
        panic!("no preview")
    };
    assert!(taken.jpeg.starts_with(b"\xff\xd8"));

    let mut person = agent.clone();
    person.generation += 1;
    person.sync(Controller::Human).await.unwrap();
    let stopped = tokio::time::timeout(Duration::from_secs(20), hung)
        .await
        .unwrap();
    assert!(stopped.outcome.unwrap().failure.is_some() && stopped.observation.is_none());
    assert_eq!(not_dispatched(queued.await).reason(), Reason::NotInControl);
    for session in [&agent, &person] {
        assert_eq!(
            session.observe().await.unwrap_err().reason(),
            Reason::NotInControl
        );
    }
    assert_eq!(
        (rig.site.writes().len(), rig.broker.state.lock().frames),
        (0, 0)
    );

    person
        .call(call::Kind::Screencast(ScreencastCall {}))
        .await
        .unwrap();
    eventually("a frame", async || {
        (rig.broker.state.lock().frames > 0).then_some(())
    })
    .await;
    person.call(input).await.unwrap();
    rig.site.hit("/did/paid").await;
}

#[tokio::test]
async fn a_session_and_its_running_download_outlast_a_cut_link() {
    let rig = Rig::start("").await;
    let session = rig
        .open(rig.policy(), "<a href=/wait/report>Report</a>")
        .await;
    let download = session
        .prepare(Kind::Download(Download {
            r#ref: session.find("Report").await,
        }))
        .await
        .unwrap();
    drop(session.execute(&download));
    rig.site.hit("/wait/report").await;
    rig.broker.go_away();
    rig.site.respond(
        "/wait/report",
        200,
        &[("content-disposition", "attachment; filename=\"../.a.csv\"")],
        "1,2",
    );
    rig.broker.state.lock().away = false;
    eventually("a new link", async || rig.broker.is_linked().then_some(())).await;

    assert_eq!(
        rig.broker.state.lock().hellos[1].sessions,
        [HostedSession {
            session_id: session.id.clone(),
            proof: "proof".into()
        }]
    );
    let file = succeeded(session.resolve(&download).await)
        .downloads
        .remove(0);
    assert!(
        file.name.ends_with("a.csv") && !file.name.starts_with('.') && !file.name.contains('/'),
        "{file:?}"
    );
    assert_eq!(
        (
            file.media_type.as_str(),
            &rig.broker.state.lock().artifacts[&file.artifact_id][..]
        ),
        ("text/csv", &b"1,2"[..])
    );
    assert_eq!(
        rig.site
            .hits()
            .iter()
            .filter(|hit| hit.path == "/wait/report")
            .count(),
        1
    );
}

#[tokio::test]
async fn a_host_ends_the_sessions_that_its_broker_has_forgotten_or_cannot_be_asked_about() {
    let rig = Rig::start("").await;
    let gone = async || processes_using(&rig.state_dir()).is_empty().then_some(());
    let forgotten = rig.try_open(rig.policy()).await.unwrap();
    rig.broker.go_away();
    {
        let mut state = rig.broker.state.lock();
        (state.away, state.forgetful, state.grace) =
            (false, true, Some(Duration::from_millis(200)));
    }
    forgotten.end_cause().await;
    assert!(gone().await.is_some());

    rig.try_open(rig.policy()).await.unwrap();
    rig.broker.go_away();
    eventually("the end of the browser", gone).await;
}

#[tokio::test]
async fn a_killed_browser_and_an_outlived_one_each_end_their_session_by_name() {
    let rig = Rig::start("capacity = 1\n[host.policy]\nprofiles = ['default']").await;
    let session = rig.open(rig.policy(), PAY).await;
    assert_eq!(
        rig.try_open(rig.policy()).await.err().unwrap().reason(),
        Reason::Busy
    );
    let pay = session.prepare_click("Pay").await;
    for pid in processes_using(&rig.state_dir()) {
        let _ = rustix::process::kill_process(
            rustix::process::Pid::from_raw(pid as i32).unwrap(),
            rustix::process::Signal::KILL,
        );
    }
    assert_eq!(session.end_cause().await.reason(), Reason::BrowserCrashed);
    not_dispatched(session.execute(&pay).await);

    let other = SessionPolicy {
        profile: "other".into(),
        ..rig.policy()
    };
    assert!(
        rig.try_open(other)
            .await
            .err()
            .unwrap()
            .message
            .contains("[host.policy]")
    );
    let mut policy = rig.policy();
    policy.limits.as_mut().unwrap().lifetime = Some(to_wire(Duration::ZERO));
    assert_eq!(
        rig.try_open(policy)
            .await
            .unwrap()
            .end_cause()
            .await
            .reason(),
        Reason::Expired
    );
    assert_eq!(
        std::fs::read_dir(rig.state_dir().join("browsers"))
            .unwrap()
            .count(),
        0
    );
}

#[tokio::test]
async fn a_second_host_is_refused_and_the_next_one_sweeps_what_the_first_left() {
    let mut rig = Rig::start("sandbox = 'off'").await;
    let left = rig.state_dir().join("browsers/browser-left/profile");
    std::fs::create_dir_all(&left).unwrap();
    assert!(
        Host::start(rig.options())
            .await
            .unwrap_err()
            .message
            .contains("Another host is using")
    );
    assert!(left.exists());
    rig.restart().await;
    assert!(!left.exists());
    let refusal = rig
        .try_open(SessionPolicy {
            require_sandbox: true,
            ..rig.policy()
        })
        .await
        .err()
        .unwrap();
    assert!(refusal.message.contains("turned off"), "{refusal}");
}

#[tokio::test]
async fn a_warm_spare_serves_one_session_and_is_replaced() {
    let mut rig = Rig::start("warm_spare = true").await;
    let folders = || {
        std::fs::read_dir(rig.state_dir().join("browsers"))
            .unwrap()
            .map(|entry| entry.unwrap().path())
            .collect::<Vec<_>>()
    };
    let [spare] = &folders()[..] else {
        panic!("not one spare")
    };
    rig.open(
        rig.policy(),
        "<script>document.cookie = 'who=first'</script>",
    )
    .await
    .close()
    .await;
    assert!(!spare.exists() && folders().len() == 1);
    assert_eq!(
        rig.open(rig.policy(), "")
            .await
            .observe()
            .await
            .unwrap()
            .tabs
            .len(),
        1
    );
    assert_eq!(rig.site.hit("/page").await.cookies(), "");
    rig.stop().await;
    assert_eq!(processes_using(&rig.state_dir()), [0; 0]);
}

#[tokio::test]
async fn files_pass_whole_and_a_swapped_or_oversized_one_does_not() {
    let rig = Rig::start("").await;
    rig.site.respond(
        "/big",
        200,
        &[("content-disposition", "attachment")],
        vec![0; (4 << 20) + 1],
    );
    let session = rig
        .open(rig.policy(), "<input type=file aria-label=File onchange=did('file',this.files[0])><a href=/big>Big</a>")
        .await;
    let content: bytes::Bytes = (0..1_000_000_u32).map(|n| (n % 251) as u8).collect();
    let artifact = rig.broker.keep("scan.pdf", content.clone());
    let upload = Kind::Upload(Upload {
        r#ref: session.find("\"File\"").await,
        artifact_ids: vec![artifact.artifact_id.clone()],
    });

    let swapped = Artifact {
        sha256: "0".repeat(64),
        ..artifact.clone()
    };
    assert_eq!(
        session
            .prepare_with(upload.clone(), vec![swapped])
            .await
            .unwrap_err()
            .reason(),
        Reason::Stale
    );
    succeeded(
        session
            .execute(&session.prepare_with(upload, vec![artifact]).await.unwrap())
            .await,
    );
    assert!(rig.site.hit("/did/file").await.body == content);

    let outcome = session
        .act(Kind::Download(Download {
            r#ref: session.find("Big").await,
        }))
        .await
        .outcome
        .unwrap();
    assert!(outcome.downloads.is_empty() && outcome.failure.unwrap().message.contains("limit"));
    let Ok(Some(reply::Result::Screenshot(shot))) = session
        .call(call::Kind::Screenshot(Default::default()))
        .await
    else {
        panic!()
    };
    assert!(
        rig.broker.state.lock().artifacts[&shot.artifact.unwrap().artifact_id]
            .starts_with(b"\x89PNG")
    );
}

#[tokio::test]
async fn a_secret_is_typed_only_at_its_origin_and_for_a_profile_that_may_use_it() {
    let rig = Rig::start("").await;
    let secrets = Secrets::open(rig.state_dir()).unwrap();
    for name in ["shop", "bank"] {
        secrets
            .set(
                name,
                "tulip-93-xq".into(),
                SecretKind::Text,
                std::slice::from_ref(&rig.site.origin),
            )
            .unwrap();
    }
    secrets
        .set(
            "code",
            "GEZDGNBVGY3TQOJQ".into(),
            SecretKind::Totp,
            std::slice::from_ref(&rig.site.origin),
        )
        .unwrap();
    let field = |name| format!("<input aria-label={name} oninput=did('typed',this.value)>");
    let html = format!(
        "{}<iframe src={}></iframe>",
        field("Own"),
        rig.partner.page("/frame", &field("Framed"))
    );
    let session = rig
        .open(
            SessionPolicy {
                secrets: vec!["shop".into(), "code".into()],
                ..rig.policy()
            },
            &html,
        )
        .await;
    let fill = async |field: &str, secret: &str| {
        session
            .prepare(Kind::Fill(Fill {
                r#ref: session.find(field).await,
                secret: secret.into(),
                ..Default::default()
            }))
            .await
    };
    for (field, secret) in [("Framed", "shop"), ("Own", "bank")] {
        assert_eq!(
            fill(field, secret).await.unwrap_err().reason(),
            Reason::Denied
        );
    }
    let call = fill("Own", "shop").await.unwrap();
    let receipt = session.execute(&call).await;
    assert!(!format!("{call:?}{receipt:?}").contains("tulip"));
    assert_eq!(
        (rig.site.hit("/did/typed").await.body, rig.partner.writes()),
        ("tulip-93-xq".into(), vec![])
    );

    let seen = session
        .execute(&fill("Own", "code").await.unwrap())
        .await
        .observation
        .unwrap();
    let typed = async || Some(rig.site.hits().last()?.body.clone()).filter(|body| body.len() == 6);
    let code = String::from_utf8(eventually("the current code", typed).await.into()).unwrap();
    assert!(
        code.parse::<u32>().is_ok() && !seen.snapshot.contains(&code),
        "{code} {seen:?}"
    );
}
