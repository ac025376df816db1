//! Files travel between client and browser in a stream, whole or not at all.

use countersign_client::{Reason, action};
use countersign_proto::digest::sha256_hex;

use crate::harness::{Deployment, status_field};

const LIMIT: usize = 32 << 20;
const PAGE: &str = "<input type=file aria-label=Attachment onchange=\"record(this.files[0].name, this.files[0])\">\
    <a href=/export download>Export</a>";

#[tokio::test]
async fn the_largest_file_goes_up_and_comes_down_whole_without_passing_through_the_brokers_memory()
{
    let world = Deployment::start("approval = \"none\"").await;
    let session = world.open(PAGE).await;
    let (agent, path) = (session.agent(), world.work.join("large.bin"));
    let mut content = vec![0; LIMIT];
    fastrand::Rng::with_seed(1).fill(&mut content);
    std::fs::write(&path, &content).unwrap();
    let peak_kib = || {
        status_field(world.broker.pid, "VmHWM")
            .parse::<usize>()
            .unwrap()
    };
    let before = peak_kib();

    let sent = agent.upload(&path).await.unwrap();
    assert_eq!(sent.sha256, sha256_hex(&content));
    let input = session.find("Attachment").await.unwrap().snapshot;
    let input = testkit::first_ref(&input).unwrap();
    let _ = session
        .act(action::upload(&input, [&sent]))
        .await
        .unwrap()
        .succeeded()
        .unwrap();
    world.site.expect(&["large.bin"]).await;

    // The site gives back what it received, so one digest covers both ways.
    let received = world
        .site
        .hits()
        .into_iter()
        .find(|hit| hit.path == "/record/large.bin")
        .unwrap()
        .body;
    world.site.serve(
        "/export",
        &[("content-disposition", "attachment; filename=back.bin")],
        received,
    );
    let step = session
        .act(action::download(
            session.locate("link", "Export").await.unwrap(),
        ))
        .await
        .unwrap()
        .succeeded()
        .unwrap();
    let back = world.work.join("back.bin");
    agent
        .download(&step.downloads().next().unwrap().artifact_id, &back)
        .await
        .unwrap();
    assert_eq!(sha256_hex(&std::fs::read(back).unwrap()), sent.sha256);

    let growth = peak_kib() - before;
    println!("The broker's peak memory grew by {growth} KiB.");
    assert!(
        growth < (LIMIT >> 10) / 2,
        "the broker grew by {growth} KiB"
    );

    content.push(0);
    std::fs::write(&path, &content).unwrap();
    let too_large = agent.upload(&path).await.unwrap_err();
    assert!(
        too_large.reason() == Reason::Invalid && too_large.message.contains(&LIMIT.to_string()),
        "{too_large}"
    );
    for unreadable in ["absent.bin", "."] {
        world
            .run(&["upload", &input, unreadable, "--session", session.id()])
            .await
            .failed_saying(&["Cannot read"]);
    }
    world.site.serve(
        "/export",
        &[("content-disposition", "attachment; filename=over.bin")],
        content,
    );
    let export = session.locate("link", "Export").await.unwrap();
    world
        .run(&["download", &export, "--session", session.id()])
        .await
        .failed_saying(&[&LIMIT.to_string()]);
    assert!(!world.work.join("over.bin").exists());
    assert_eq!(world.site.records(), ["large.bin"]);
}
