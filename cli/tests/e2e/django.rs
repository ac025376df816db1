//! Real work in an application that was not written for these tests: Django's admin, from Debian's
//! `python3-django`.

use std::path::Path;

use countersign_client::v1::{Action, Invocation};
use countersign_client::{Approver, Session, Status, action};
use serde_json::{Value, json};

use crate::harness::{Deployment, Service, TIMEOUT, run};

fn django(folder: &Path) -> tokio::process::Command {
    // The system's interpreter, which is the one that sees the system's packages.
    let mut command = tokio::process::Command::new("/usr/bin/python3");
    command
        .arg("-B")
        .arg(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/tests/e2e/django/serve.py"
        ))
        .arg(folder);
    command
}

async fn books(folder: &Path) -> Vec<Value> {
    let mut query = django(folder);
    query.arg("books");
    run(query, "")
        .await
        .succeeded()
        .json()
        .as_array()
        .unwrap()
        .clone()
}

/// An agent with a person beside it who approves everything, and keeps what they were shown.
struct Desk {
    session: Session,
    approver: Approver,
    shown: Vec<Invocation>,
}

impl Desk {
    async fn act(&mut self, action: Action) {
        let mut step = self.session.act(action).await.unwrap();
        while step.status() == Status::AwaitingApproval {
            let shown = self.approver.pending().await.unwrap().pop().unwrap();
            self.approver.approve(&shown).await.unwrap();
            step = self
                .session
                .agent()
                .execute(&shown.action_id)
                .wait_for_approval(TIMEOUT)
                .await
                .unwrap();
            self.shown.push(shown);
        }
        let _ = step.succeeded().unwrap();
    }

    /// Versions of Django differ in their punctuation and capitals, so this goes by the start of
    /// the name.
    async fn find(&self, roles: &[&str], name: &str) -> String {
        let page = self.session.snapshot().await.unwrap().snapshot;
        let starts = |line: &&str| {
            roles.iter().any(|role| {
                line.trim()
                    .to_lowercase()
                    .starts_with(&format!("- {role} \"{}", name.to_lowercase()))
            })
        };
        let found = page.lines().filter(starts).find_map(testkit::first_ref);
        found.unwrap_or_else(|| panic!("no {roles:?} {name:?} in\n{page}"))
    }

    async fn fill(&mut self, name: &str, text: &str) {
        self.act(action::fill(self.find(&["textbox"], name).await, text))
            .await;
    }

    async fn click(&mut self, name: &str) {
        self.act(action::click(self.find(&["button", "link"], name).await))
            .await;
    }
}

/// Signs in, searches, creates a book and deletes it: three writes. Returns what the approver was
/// asked.
async fn keep_a_library(approval: &str) -> Vec<Invocation> {
    let folder = tempfile::tempdir().unwrap();
    let admin = Service::start(django(folder.path())).await;
    let profile = format!(
        "[profiles.library]\nnetwork = \"origins\"\norigins = [\"{}\"]",
        admin.address
    );
    let world = Deployment::start(&format!("{profile}\napproval = \"{approval}\"")).await;
    let agent = world.agent().await;
    let mut desk = Desk {
        session: agent.open("library").await.unwrap(),
        approver: world.approver().await,
        shown: Vec::new(),
    };

    desk.act(action::navigate(format!("{}/admin/", admin.address)))
        .await;
    desk.fill("Username", "librarian").await;
    desk.fill("Password", "shelf-mark-42").await;
    desk.click("Log in").await;

    desk.click("Books").await;
    desk.fill("Search", "middle").await;
    desk.click("Search").await;
    let results = desk.session.snapshot().await.unwrap().snapshot;
    assert!(
        results.contains("Middlemarch") && !results.contains("Persuasion"),
        "{results}"
    );

    desk.act(action::navigate(format!(
        "{}/admin/library/book/add/",
        admin.address
    )))
    .await;
    desk.fill("Title", "Leaves of Grass").await;
    desk.fill("Published", "1855-07-04").await;
    desk.act(action::select(
        desk.find(&["combobox"], "Genre").await,
        ["Poetry"],
    ))
    .await;
    let cover = agent
        .upload_from("cover.txt", 5, &b"green"[..])
        .await
        .unwrap();
    desk.act(action::upload(
        desk.find(&["button"], "Cover").await,
        [&cover],
    ))
    .await;
    desk.click("Save\"").await;
    assert_eq!(
        books(folder.path()).await[2],
        json!(["Leaves of Grass", "1855-07-04", "poetry", "green"])
    );

    desk.click("Leaves of Grass").await;
    desk.click("Delete").await;
    desk.click("Yes").await;
    let titles: Vec<_> = books(folder.path())
        .await
        .into_iter()
        .map(|mut book| book[0].take())
        .collect();
    assert_eq!(titles, ["Middlemarch", "Persuasion"]);

    let deletion = format!("{:?}", desk.shown.last().unwrap().prepared);
    assert!(
        deletion.contains("Leaves of Grass"),
        "the approver did not see what would be deleted: {deletion}"
    );
    assert!(!format!("{:?}", desk.shown).contains("shelf-mark-42"));
    desk.shown
}

fn summaries(shown: &[Invocation]) -> Vec<&str> {
    shown.iter().map(|record| record.summary.as_str()).collect()
}

#[tokio::test]
async fn the_request_gate_asks_once_a_write() {
    let shown = keep_a_library("request").await;
    assert_eq!(shown.len(), 3, "{:#?}", summaries(&shown));
}

#[tokio::test]
async fn action_approval_asks_once_a_write_and_once_for_the_file() {
    let shown = keep_a_library("action").await;
    assert_eq!(shown.len(), 4, "{:#?}", summaries(&shown));
}

#[tokio::test]
async fn both_kinds_of_approval_together_never_ask_twice_for_a_write() {
    let shown = keep_a_library("both").await;
    assert_eq!(shown.len(), 4, "{:#?}", summaries(&shown));
}
