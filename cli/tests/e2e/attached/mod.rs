//! A person's own browser: the extension in real Chromium, against a real broker and host.

mod acting;
mod control;
mod interruption;
mod origins;
mod pairing;
mod person;
mod remote;
mod setup;
mod several;
mod writes;

use countersign_client::v1::{self, Controller, Invocation, Owner};
use countersign_client::{Agent, Session, Status, Step, action};
use serde_json::Value;

use self::person::{Person, Tab};
use crate::harness::{Deployment, Ran, Relay, command, eventually, run};

const SETTINGS: &str = "storage = \"attached\"\n[host.attached]";

/// The button stays, so a second click would be recorded.
const SHOP: &str = "<script>document.title = 'Shop'</script><p id=total>Total: $10</p>\
    <button id=pay onclick=\"record('paid')\">Pay</button> <button id=mine onclick=\"record('mine')\">Mine</button>";

/// A deployment, and the browser of the person `ann`, paired through a relay that the test can cut.
struct Desk {
    ann: Person,
    world: Deployment,
    wire: Relay,
}

impl Desk {
    async fn start() -> Self {
        Self::start_with(SETTINGS).await
    }

    async fn start_with(settings: &str) -> Self {
        let world = Deployment::start(settings).await;
        let ann = new_browser(&world).await;
        let code = new_code(&world, "ann").await;
        let (port, secret) = code.split_once('-').unwrap();
        let wire = Relay::to(&format!("127.0.0.1:{port}")).await;
        ann.enter(&format!(
            "{}-{secret}",
            wire.address.rsplit_once(':').unwrap().1
        ))
        .await;
        ann.sees("Ready").await;
        Self { ann, world, wire }
    }

    async fn also_allow(&self, origin: &str) {
        let config = std::fs::read_to_string(&self.world.config).unwrap();
        std::fs::write(
            &self.world.config,
            config.replace("origins = [", &format!("origins = [{origin:?}, ")),
        )
        .unwrap();
        self.world.json(&["policy", "reload"]).await;
    }

    /// Has the person open a page with the title Shop and grant it, and their agent open a session.
    async fn share(&self, html: &str) -> (Tab, Session) {
        let tab = self.ann.visit(&self.world.site.page("/shop", html)).await;
        self.ann.grant("Shop").await;
        (tab, self.open().await)
    }

    async fn open(&self) -> Session {
        self.status_when("a session can open", |status| status["ready"] == true)
            .await;
        self.agent_for("ann").await.open("default").await.unwrap()
    }

    async fn agent_for(&self, person: &str) -> Agent {
        self.world.agent().await.for_owner(Owner {
            actor_id: person.into(),
            ..Default::default()
        })
    }

    /// What `countersign extension status` says of the profile, once that satisfies `check`.
    async fn status_when(&self, what: &str, check: impl Fn(&Value) -> bool) -> Value {
        let status = async || {
            self.world.json(&["extension", "status"]).await["profiles"][0]["attached"].take()
        };
        eventually(what, async || Some(status().await).filter(&check)).await
    }

    async fn approved_click(&self, session: &Session, name: &str) -> Invocation {
        let step = session
            .act(action::click(session.locate("button", name).await.unwrap()))
            .await
            .unwrap();
        assert_eq!(step.status(), Status::AwaitingApproval);
        self.world
            .approver()
            .await
            .approve(&step.invocation)
            .await
            .unwrap()
    }

    /// Runs an action, approving it if that is asked for.
    async fn attempt(&self, session: &Session, action: v1::Action) -> Step {
        let step = session.act(action).await.unwrap();
        if step.status() != Status::AwaitingApproval {
            return step;
        }
        self.world
            .approver()
            .await
            .approve(&step.invocation)
            .await
            .unwrap();
        session.agent().execute(step.action_id()).await.unwrap()
    }

    async fn perform(&self, session: &Session, action: v1::Action) -> Step {
        self.attempt(session, action).await.succeeded().unwrap()
    }

    /// The person presses Resume, and then the agent takes the session back.
    async fn resume(&self, session: &Session) {
        self.ann.press("Resume").await;
        record_when(session, "it is handed back", |record| {
            record.controller() == Controller::ResumePending
        })
        .await;
        session.resume().await.unwrap();
    }
}

/// `countersign extension …` on the host's machine.
async fn extension(world: &Deployment, arguments: &[&str]) -> Ran {
    run(
        command(&world.host_home, &[&["extension"], arguments].concat()),
        "",
    )
    .await
}

async fn new_browser(world: &Deployment) -> Person {
    Person::with_extension(
        extension(world, &["--json"]).await.succeeded().json()["folder"]
            .as_str()
            .unwrap(),
    )
    .await
}

async fn new_code(world: &Deployment, person: &str) -> String {
    extension(world, &["pair", person])
        .await
        .succeeded()
        .stdout
        .trim()
        .to_owned()
}

async fn record_when(
    session: &Session,
    what: &str,
    check: impl Fn(&v1::Session) -> bool,
) -> v1::Session {
    eventually(what, async || {
        Some(session.record().await.unwrap()).filter(&check)
    })
    .await
}

async fn tab_titles(session: &Session) -> Vec<String> {
    session
        .snapshot()
        .await
        .unwrap()
        .tabs
        .into_iter()
        .map(|tab| tab.title)
        .collect()
}

fn titled(title: &str, html: &str) -> String {
    format!("<script>document.title = '{title}'</script>{html}")
}
