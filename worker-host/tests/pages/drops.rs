//! Files and texts that are dropped from outside the page.

use countersign_host::driver::Prepared;
use countersign_proto::v1::action::Kind;
use countersign_proto::v1::{self, Dispatch, Reason};

use super::approvals::assert_refused;
use super::rig::*;

const ZONE: &str = "<h1>Inbox of Ann</h1><div id=zone ondragover=event.preventDefault() ondrop=take(event.dataTransfer)>Drop here</div>\
    <script>const take = async data => did(data.getData('text/plain') + ' ' + data.files[0].name + ' ' + await data.files[0].text());\
    onCue(() => $('h1').textContent = 'Inbox of Bob')</script>";

async fn prepare(rig: &Rig, target: &str) -> Prepared {
    let file = rig.folder.path().join("note.txt");
    std::fs::write(&file, "hello").unwrap();
    let drop = v1::DropOn {
        r#ref: target.into(),
        items: vec![v1::DropItem {
            media_type: "text/plain".into(),
            text: "for you".into(),
        }],
        ..Default::default()
    };
    let call = v1::PrepareCall {
        action: Some(Kind::Drop(drop).into()),
        ..Default::default()
    };
    rig.driver
        .prepare(&call, vec![file], &budget())
        .await
        .unwrap()
}

#[tokio::test]
async fn a_drop_reaches_the_zone_that_was_approved_and_opens_nothing_elsewhere() {
    let rig = Rig::new().await;
    rig.open(ZONE).await;
    assert_eq!(
        rig.approve(&prepare(&rig, "#zone").await).await,
        (Dispatch::Dispatched, None)
    );
    rig.expect("the zone", &["for you note.txt hello"]).await;

    let (_, failure) = rig.approve(&prepare(&rig, "h1").await).await;
    assert_fails(
        failure.map_or(Ok(()), Err),
        Reason::DriverRejected,
        "takes no drop",
    );
    assert_has(&rig.snapshot().await, "Inbox of Ann");

    let prepared = prepare(&rig, "#zone").await;
    rig.cue().await;
    assert_refused(
        &rig,
        &prepared,
        "another inbox",
        Dispatch::NotDispatched,
        "Bob",
    )
    .await;
}
