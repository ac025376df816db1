//! A takeover that meets trouble: each thing works, or the console says why not.

use countersign_client::action;

use super::Person;
use crate::harness::{Deployment, Site};

/// Each box takes one digit and passes the focus on, a moment later, as a framework does.
const BOXES: &str = "<body style=background:#0f0><script>for (let n = 0; n < 6; n++) {\
    const box = document.body.appendChild(document.createElement('input')); box.maxLength = 1;\
    box.oninput = () => setTimeout(() => n < 5 ? box.nextSibling.focus() :\
        record([...document.querySelectorAll('input')].map(box => box.value).join(''))) }\
    onclick = () => $('input').focus(); fetch('/loaded')</script>";

#[tokio::test]
async fn a_code_is_pasted_into_its_boxes_on_a_phone_and_a_useless_page_says_why() {
    let world = Deployment::start("").await;
    let session = world.open(&Site::changeable(BOXES)).await;
    let person = Person::signed_in(&world, &[session.id()]).await;
    person.take_phone().await;
    person.tap(person.find("Take over").await).await;
    person.find("Paste").await;
    person.sees_colour(1).await;

    person.tap(person.middle_of_page().await).await;
    // The browser is not allowed to read the clipboard, so the console offers a field.
    let denied =
        serde_json::json!({ "permission": { "name": "clipboard-read" }, "setting": "denied" });
    person.send("Browser.setPermission", denied).await;
    person.tap(person.find("Paste").await).await;
    let type_it = person.find("Type it").await;
    person
        .send("Input.insertText", serde_json::json!({ "text": "481516 " }))
        .await;
    person.tap(type_it).await;
    world.site.expect(&["481516"]).await;
    person.tap(person.find("Zoom").await).await;
    person.looks_at("takeover-phone").await;

    world
        .site
        .run_in_page("afterwards = () => { for (;;); }")
        .await;
    person.sees("The page does not answer").await;
    person.looks_at("hung-phone").await;
    world.site.take_hits();
    person.tap(person.find("Reload").await).await;
    // Until the new page is there, the old one runs again, and could take the next script with it.
    world.site.hit("/loaded").await;
    person
        .until("!document.querySelector('.trouble').innerText")
        .await;

    let unlisted = Site::start().await;
    let leave = format!("afterwards = () => location = '{}'", unlisted.origin);
    world.site.run_in_page(&leave).await;
    person
        .sees(&format!(
            "does not let the browser reach {}",
            unlisted.origin
        ))
        .await;
    person.looks_at("blocked-phone").await;

    person.tap(person.find("Hand back").await).await;
    person.sees("Handed back").await;
    session.resume().await.unwrap();
    let challenge = [
        ("www-authenticate", "Basic realm=\"staff\""),
        ("content-type", "text/html"),
    ];
    world.site.respond("/staff", 401, &challenge, "No entry");
    let _ = session
        .act(action::navigate(format!("{}/staff", world.site.origin)))
        .await
        .unwrap();
    person.sees("by HTTP authentication").await;
    person.met_no_fault();
}
