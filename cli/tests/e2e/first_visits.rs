//! Reads that a profile holds: the first visit to an origin, and a GET that a rule names.

use countersign_client::{Session, Status, Step, action};
use testkit::Site;

use crate::harness::{Deployment, TIMEOUT, eventually};

/// A deployment whose profile may also reach `other`, and asks before it goes there.
async fn asking_about(other: &Site, mode: &str) -> Deployment {
    let profile = format!(
        "[profiles.wary]\napproval = \"{mode}\"\nnetwork = \"origins\"\norigins = [\"{{site}}\", \"{}\"]\n\
         new_origins = \"ask\"\nknown_origins = [\"{{site}}\"]\n\
         rules = [{{ decision = \"ask\", request = {{ method = \"GET\", url = \"/unsubscribe\" }} }}]",
        other.origin
    );
    Deployment::start(&profile).await
}

async fn follow(session: &Session, link: &str) -> Step {
    let link = session.locate("link", link).await.unwrap();
    session.act(action::click(link)).await.unwrap()
}

async fn each_way_to_a_new_origin_waits(mode: &str) {
    let other = Site::start().await;
    let world = asking_about(&other, mode).await;
    let approver = world.approver().await;
    let visits =
        |site: &Site, path: &str| site.hits().iter().filter(|hit| hit.path == path).count();

    let frame = other.page("/frame", "Framed");
    let target = other.page("/target", "<a href=/next>Next</a>");
    other.page("/next", "Further");
    let away = world
        .site
        .respond("/away", 302, &[("location", &target)], "");
    let start = world.site.page(
        "/start",
        &format!(
            "<iframe src={frame}></iframe><a href={target}>Link</a> <a href={away}>Redirect</a> \
             <a href={target} target=_blank>Popup</a> <a href=/unsubscribe>Leave</a>"
        ),
    );
    let session = world.agent().await.open("wary").await.unwrap();
    let begin = async || {
        let arrived = session.act(action::navigate(&start)).await.unwrap();
        assert_eq!(arrived.status(), Status::Succeeded);
    };

    for link in ["Leave", "Link", "Redirect", "Popup"] {
        begin().await;
        let step = follow(&session, link).await;
        assert_eq!(step.status(), Status::AwaitingApproval, "{link}");
        approver.deny(step.action_id(), "").await.unwrap();
    }
    assert_eq!(
        (
            visits(&other, "/target"),
            visits(&world.site, "/unsubscribe")
        ),
        (0, 0)
    );
    assert!(visits(&other, "/frame") > 0);

    begin().await;
    let step = follow(&session, "Link").await;
    assert!(
        step.decisive().summary.contains("for the first time"),
        "{}",
        step.decisive().summary
    );
    approver.approve(step.decisive()).await.unwrap();
    let finishing = session.agent().execute(step.action_id());
    let _ = finishing
        .wait_for_approval(TIMEOUT)
        .await
        .unwrap()
        .succeeded()
        .unwrap();

    eventually("the page came", async || {
        session.locate("link", "Next").await.ok()
    })
    .await;
    assert_eq!(follow(&session, "Next").await.status(), Status::Succeeded);
    assert_eq!((visits(&other, "/target"), visits(&other, "/next")), (1, 1));
}

#[tokio::test]
async fn a_link_redirect_or_popup_to_a_new_origin_waits_and_a_frame_does_not() {
    each_way_to_a_new_origin_waits("write").await;
}

#[tokio::test]
async fn a_first_visit_waits_also_where_nothing_else_is_asked() {
    each_way_to_a_new_origin_waits("none").await;
}
