//! The web console, driven in a real browser, and the webhooks that lead people to it.

mod access;
mod deciding;
mod delegating;
mod driving;
mod looking_back;
mod person;
mod phone;
mod queue;
mod rescuing;
mod visiting;
mod watching;
mod webhooks;

use countersign_client::v1::Invocation;
use countersign_client::{Session, Status, action};

use self::person::Person;
use crate::harness::Deployment;

/// The link that `countersign console` prints.
async fn link(world: &Deployment, arguments: &[&str]) -> String {
    world.json(&[&["console"], arguments].concat()).await["url"]
        .as_str()
        .unwrap()
        .to_owned()
}

/// Clicks a button, which must then await approval.
async fn ask_to_click(session: &Session, name: &str) -> Invocation {
    let step = session
        .act(action::click(session.locate("button", name).await.unwrap()))
        .await
        .unwrap();
    assert_eq!(step.status(), Status::AwaitingApproval);
    step.decisive().clone()
}
