//! The console on a phone.

use super::{Person, ask_to_click};
use crate::harness::{Deployment, TIMEOUT};

const WIDTH: u32 = 360;

#[tokio::test]
async fn every_view_fits_whatever_a_page_says_and_a_finger_can_approve_and_drive() {
    let world = Deployment::start("").await;
    let long = "W".repeat(200);
    let page = format!(
        "<body style='background:#0f0;margin:0'><script>document.title = '{long}'</script>\
        <p>{long} $1{zeros}<input aria-label={long} value={long}><button onclick=\"record('paid')\">Pay</button></p>\
        <div onclick=\"record('tapped')\" style='height:100vh'></div>",
        zeros = "0".repeat(60)
    );
    let session = world.open(&page).await;
    let pay = ask_to_click(&session, "Pay").await;
    let person = Person::signed_in(&world, &[]).await;
    person.take_phone().await;
    let fits = async |selector: &str| {
        person
            .until(&format!("document.querySelector('{selector}')"))
            .await;
        assert_eq!(
            person
                .evaluate("document.documentElement.scrollWidth")
                .await,
            WIDTH,
            "{selector}"
        );
    };

    fits(".preview canvas").await;
    person.tap(person.find("Approve").await).await;
    let _ = session
        .agent()
        .execute(&pay.action_id)
        .wait_for_approval(TIMEOUT)
        .await
        .unwrap();
    session.request_help(&long).await.unwrap();
    fits(".card .primary").await;
    for (view, selector) in [
        ("Hosts", ".host"),
        ("Audit", ".entry"),
        ("Sessions", ".session-row"),
    ] {
        person.tap(person.find(view).await).await;
        fits(selector).await;
    }
    person.tap(person.find("Needs help").await).await;
    person.tap(person.find("Take over").await).await;
    fits(".driving").await;
    person.sees_colour(1).await;
    person.find("Keyboard").await;
    person.tap(person.middle_of_page().await).await;
    world.site.expect(&["paid", "tapped"]).await;
    person.tap(person.find("Zoom").await).await;
    fits(".zoomed").await;
    person.met_no_fault();
}
