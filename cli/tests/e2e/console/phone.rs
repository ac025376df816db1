//! The console on a phone.

use serde_json::json;

use super::{Person, ask_to_click};
use crate::harness::{Deployment, TIMEOUT};

const WIDTH: u32 = 360;

async fn touch(person: &Person, kind: &str, points: &[(f64, f64)]) {
    let points: Vec<_> = points
        .iter()
        .map(|(x, y)| json!({ "x": x, "y": y }))
        .collect();
    person
        .send(
            "Input.dispatchTouchEvent",
            json!({ "type": kind, "touchPoints": points }),
        )
        .await;
}

async fn tap(person: &Person, point: (f64, f64)) {
    touch(person, "touchStart", &[point]).await;
    touch(person, "touchEnd", &[]).await;
}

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
    let metrics = json!({ "width": WIDTH, "height": 740, "deviceScaleFactor": 1, "mobile": true });
    person
        .send("Emulation.setDeviceMetricsOverride", metrics)
        .await;
    person
        .send(
            "Emulation.setTouchEmulationEnabled",
            json!({ "enabled": true }),
        )
        .await;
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
    tap(&person, person.find("Approve").await).await;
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
        tap(&person, person.find(view).await).await;
        fits(selector).await;
    }
    tap(&person, person.find("Needs help").await).await;
    tap(&person, person.find("Take over").await).await;
    fits(".driving").await;
    person.sees_colour(1).await;
    person.find("Keyboard").await;
    tap(&person, person.middle_of_page().await).await;
    world.site.expect(&["paid", "tapped"]).await;
    tap(&person, person.find("Zoom").await).await;
    fits(".zoomed").await;
    person.met_no_fault();
}
