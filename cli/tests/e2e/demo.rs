//! `countersign demo` tells its whole story with no set-up, and leaves nothing behind.

use countersign_client::Home;

use crate::harness::{Ran, command, run};

async fn demo(arguments: &[&str], input: &str) -> Ran {
    let folder = tempfile::tempdir().unwrap();
    let mut demo = command(
        &Home::at(folder.path().join("home")),
        &[&["demo"], arguments].concat(),
    );
    demo.current_dir(folder.path()).env("TMPDIR", folder.path());
    let ran = run(demo, input).await;
    assert_eq!(
        std::fs::read_dir(folder.path())
            .unwrap()
            .flatten()
            .map(|left| left.path())
            .next(),
        None
    );
    ran
}

#[tokio::test]
async fn an_approved_order_arrives_once_and_a_changed_one_never() {
    let said = demo(&[], "y\ny\n").await.succeeded().stdout;
    let mut rest = said.as_str();
    for words in [
        "button \"Pay\"",
        "which writes to",
        "12 Harbour Road",
        "Total: $24.00",
        "succeeded",
        "answered 200",
        "stored result",
        "refused",
        "$240.00",
        "received 1 order",
    ] {
        rest = rest
            .split_once(words)
            .unwrap_or_else(|| panic!("no {words:?}, or out of order, in\n{said}"))
            .1;
    }
    assert_eq!(
        rest.trim(),
        "Order 1: Sencha, 250 g, to 12 Harbour Road, for $24.00"
    );
}

#[tokio::test]
async fn a_script_gets_the_same_story_as_json() {
    let story = demo(&["--yes", "--json"], "").await.succeeded().json();
    assert_eq!(story["orders"].as_array().unwrap().len(), 1);
    assert_eq!(
        (&story["retry"]["action_id"], &story["retry"]["replayed"]),
        (&story["first"]["action_id"], &true.into())
    );
    assert_eq!(story["second"]["status"], "failed");
}

#[tokio::test]
async fn nothing_is_ordered_without_a_yes() {
    assert!(
        demo(&[], "n\n\n")
            .await
            .succeeded()
            .stdout
            .trim_end()
            .ends_with("received 0 orders")
    );
    demo(&[], "").await.failed_saying(&["--yes"]);
}
