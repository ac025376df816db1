//! What a model and a person at the terminal read of a write: its card, its receipt, and why.

use serde_json::{Value, json};

use crate::harness::{Deployment, Mcp, Site};

/// A form with a change, a file and fields that matter less, whose site redirects to a message.
pub fn settings_page(site: &Site) -> String {
    site.respond("/save", 303, &[("location", "/saved")], "");
    site.page("/saved", "<p role=status>Settings saved</p>");
    let form = "<title>Settings</title><form method=post action=/save enctype=multipart/form-data>\
        <input type=hidden name=csrf_token value=9f8e7d6c5b4a39281706><input type=hidden name=plan value=gold>\
        <p><label>Company <input name=f1 value=Acme></label>\
        <p><label>Billing email <input name=f2 value=old@example.com></label>\
        <p><label>Contract <input type=file name=f3></label><p>Total: $24.00</p><button>Save</button></form>";
    site.page("/settings", form)
}

async fn change_and_save(mcp: &mut Mcp, url: &str) -> crate::harness::Reply {
    let page = mcp.ok("browser_navigate", json!({ "url": url })).await;
    let email =
        json!({ "target": page.ref_of("textbox", "Billing email"), "text": "new@example.com" });
    mcp.ok("browser_type", email).await;
    let file = json!({ "target": page.ref_of("button", "Contract"), "paths": ["terms.txt"] });
    mcp.ok("browser_file_upload", file).await;
    mcp.ok(
        "browser_click",
        json!({ "target": page.ref_of("button", "Save") }),
    )
    .await
}

#[track_caller]
fn has_all(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in\n{text}");
    }
}

#[tokio::test]
async fn a_write_is_told_from_its_card_to_its_receipt_and_a_dry_run_lists_it() {
    let dry = "[profiles.dry]\norigins = [\"{site}\"]\napproval = \"write\"\ndry_run = true";
    let world = Deployment::start(&format!("approval = \"write\"\n{dry}")).await;
    let url = settings_page(&world.site);
    std::fs::write(world.work.join("terms.txt"), "Net 30").unwrap();
    let said = async |arguments: &[&str]| world.run(arguments).await.succeeded().stdout;

    let mut mcp = world.mcp("0s").await;
    let held = change_and_save(&mut mcp, &url).await;
    let id = held.action_id();
    has_all(
        &held.text,
        &["awaiting_approval", "Do not redo", "can still read"],
    );
    let card = said(&["approvals", id, "--save", "seen"]).await;
    let top = card.lines().take(10).collect::<String>();
    has_all(
        &top,
        &[
            "\"Save\"",
            "Billing email: \"old@example.com\" → \"new@example.com\"",
            "$24.00",
        ],
    );
    has_all(
        &card,
        &[
            "plan = \"gold\"",
            "1 unchanged field, 1 technical field",
            "terms.txt",
        ],
    );
    assert!(!card.contains("9f8e7d6c"), "{card}");
    assert_eq!(
        std::fs::read(world.work.join("seen/terms.txt")).unwrap(),
        b"Net 30"
    );

    said(&["approve", id]).await;
    let answer = format!("/save => 303 to {}/saved", world.site.origin);
    let receipt = mcp.ok("browser_continue", json!({ "action_id": id })).await;
    has_all(
        &receipt.text,
        &[&answer, "The page then said: \"Settings saved\""],
    );
    has_all(
        &said(&["approvals", id]).await,
        &["=> 303", "Settings saved"],
    );
    has_all(&said(&["audit"]).await, &[&answer, "Settings saved"]);
    has_all(
        &said(&["explain"]).await,
        &[&answer, "Approved by approver", "Plain reads"],
    );

    let mut rehearsal = Mcp::start(world.command(&["mcp", "--profile", "dry"])).await;
    let withheld = change_and_save(&mut rehearsal, &url).await;
    has_all(
        &withheld.text,
        &[
            "its writes were not sent",
            "Dry run, not sent: POST",
            "new@example.com",
        ],
    );
    let listed = world.json(&["explain"]).await["requests"].clone();
    assert_eq!(
        (&listed[0]["fate"], &listed[1]),
        (&json!("withheld"), &Value::Null)
    );
    has_all(&listed[0].to_string(), &["Save", "new@example.com"]);
    assert_eq!(world.site.writes(), ["/save"]);
}

#[tokio::test]
async fn the_rule_that_explain_gives_for_a_dropped_request_lets_it_through() {
    let tracker = Site::start_on("127.0.0.2").await;
    let settings = format!(
        "[profiles.tracked]\norigins = [\"{{site}}\", \"{}\"]\napproval = \"write\"",
        tracker.origin
    );
    let world = Deployment::start(&settings).await;
    let page = format!(
        "<script>navigator.sendBeacon('{}/record/seen')</script>",
        tracker.origin
    );
    let url = world.site.page("/page", &page);
    world.json(&["open", &url, "--profile", "tracked"]).await;

    let dropped = async || {
        let first = world.json(&["explain"]).await["requests"][0].clone();
        (first["fate"] == "dropped").then_some(first)
    };
    let dropped = crate::harness::eventually("the beacon was dropped", dropped).await;
    assert_eq!(tracker.records(), [""; 0]);

    world.configure(&format!(
        "{settings}\n{}",
        dropped["rule"].as_str().unwrap()
    ));
    world.json(&["policy", "reload"]).await;
    world.json(&["reload"]).await;
    tracker.expect(&["seen"]).await;
}
