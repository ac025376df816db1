//! `approval = "write"` in a person's own tab.

use countersign_client::v1::{Dispatch, InvocationState};
use countersign_client::{Status, action};

use super::{Desk, SETTINGS};
use crate::harness::eventually;

const PAGE: &str = "<script>document.title = 'Shop';
    const socket = new WebSocket(origin.replace('http', 'ws') + '/socket')</script>
    <button onclick=\"this.textContent = 'Open'\">Details</button>
    <button onclick=\"record('paid', JSON.stringify({sum: 10}))\">Pay</button>
    <button id=chat onclick=\"socket.send('send hello')\">Chat</button>";

#[tokio::test]
async fn a_write_waits_for_its_card_and_is_not_sent_when_the_extension_is_cut_off() {
    let desk = Desk::start_with(&format!("approval = \"write\"\n{SETTINGS}")).await;
    let (site, approver) = (&desk.world.site, desk.world.approver().await);
    let (tab, session) = desk.share(PAGE).await;
    let click = async |name| {
        let target = session.locate("button", name).await.unwrap();
        session.act(action::click(target)).await.unwrap()
    };
    let card =
        async || eventually("a card", async || approver.pending().await.unwrap().pop()).await;
    assert_eq!(click("Details").await.status(), Status::Succeeded);

    let _ = click("Pay").await;
    let pay = card().await;
    let binding = pay.prepared.clone().unwrap().binding.unwrap();
    assert_eq!(binding.request.unwrap().fields[0].value, "10");
    assert!(site.records().is_empty());
    approver.approve(&pay).await.unwrap();
    let paid = session.agent().execute(&pay.action_id).await.unwrap();
    assert_eq!(paid.writes().next().unwrap().status, 200);

    let _ = click("Chat").await;
    let chat = card().await;
    assert!(site.messages().is_empty());
    approver.approve(&chat).await.unwrap();
    eventually("it is sent", async || site.messages().pop()).await;

    let _ = click("Pay").await;
    let cut_off = card().await;
    desk.wire.cut();
    desk.ann.sees("Paused").await;
    let ended = eventually("it ends", async || {
        let record = session.agent().action(&cut_off.action_id).await.unwrap();
        Some(record).filter(|it| it.state() != InvocationState::Prepared)
    })
    .await;
    // The broker cannot know that the extension had the time to abort it.
    assert_eq!(ended.outcome.unwrap().dispatch(), Dispatch::MaybeDispatched);

    // The page is the person's again, with its socket.
    tab.click("#chat").await;
    eventually("theirs is sent", async || {
        (site.messages().len() == 2).then_some(())
    })
    .await;
    assert_eq!(site.records(), ["paid"]);
}
