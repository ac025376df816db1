//! The MCP server as real clients use it: parallel calls, time-outs, limits on a
//! message's size, and the protocol revision without a handshake.

use std::time::{Duration, Instant};

use countersign_client::Approver;
use countersign_client::v1::Invocation;
use serde_json::{Value, json};

use crate::harness::{CHECKOUT, Deployment, Mcp, eventually};
use crate::mcp::visit;

const PAY_BY_SCRIPT: &str =
    "<button onclick=\"record('paid')\">Pay</button><input aria-label=Note>";
/// After this, OpenAI's Agents SDK gives up on a call. With MCP's first Python SDK it says nothing.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(5);

/// Opens the page, and gives the arguments that click Pay and that type a note.
async fn checkout(mcp: &mut Mcp, world: &Deployment, html: &str) -> (Value, Value) {
    let page = visit(mcp, &world.site, html).await;
    (
        json!({ "target": page.ref_of("button", "Pay") }),
        json!({ "target": page.ref_of("textbox", "Note"), "text": "x" }),
    )
}

async fn card(approver: &Approver) -> Invocation {
    let waiting = async || approver.pending().await.unwrap().pop();
    eventually("an action waited", waiting).await
}

async fn cards(approver: &Approver) -> Vec<String> {
    let pending = approver.pending().await.unwrap();
    pending.into_iter().map(|card| card.action_id).collect()
}

#[tokio::test]
async fn parallel_calls_all_run_in_the_order_sent() {
    let world = Deployment::start("").await;
    let mut mcp = world.mcp("0s").await;
    let html: String = (0..8)
        .map(|n| format!("<input aria-label=F{n} oninput=\"$('p').append(this.value)\">"))
        .collect();
    let page = visit(&mut mcp, &world.site, &format!("{html}<p>Order:</p>")).await;

    let mut calls = Vec::new();
    for n in 0..8 {
        let target = page.ref_of("textbox", &format!("F{n}"));
        let arguments = json!({ "target": target, "text": n.to_string() });
        calls.push(mcp.begin("browser_type", arguments).await);
    }
    let text = mcp.ok("browser_page_text", json!({})).await.text;

    assert!(text.contains("Order:01234567"), "{text}");
    for call in calls {
        assert_eq!(mcp.finish(call).await.status(), "succeeded");
    }
}

#[tokio::test]
async fn a_call_beyond_a_full_queue_is_refused_and_canceling_a_wait_frees_the_queue() {
    let world = Deployment::start("").await;
    let mut mcp = world.mcp("0s").await;
    visit(&mut mcp, &world.site, CHECKOUT).await;

    let wait = mcp.begin("browser_wait_for", json!({ "time": 55 })).await;
    let mut last = 0;
    for _ in 1..64 {
        last = mcp.begin("browser_console_messages", json!({})).await;
    }
    let refused = mcp.refused("browser_reload", json!({})).await;
    assert_eq!(refused.facts["reason"], "BUSY");
    assert_eq!(refused.facts["dispatch"], "not_dispatched");

    let canceled = Instant::now();
    mcp.cancel(wait).await;
    assert!(!mcp.finish(last).await.is_error);
    assert!(canceled.elapsed() < Duration::from_secs(40));
}

#[tokio::test]
async fn input_sent_along_with_a_gated_click_does_not_void_its_approval() {
    let world = Deployment::start("").await;
    let mut mcp = world.mcp("0s").await;
    let (pay, note) = checkout(&mut mcp, &world, CHECKOUT).await;

    // The wait keeps the click from being answered before the typing has been sent.
    let wait = mcp.begin("browser_wait_for", json!({ "time": 55 })).await;
    let click = mcp.begin("browser_click", pay).await;
    let typing = mcp.begin("browser_type", note).await;
    mcp.cancel(wait).await;
    let (asked, refused) = (mcp.finish(click).await, mcp.finish(typing).await);
    assert_eq!(asked.status(), "awaiting_approval");
    assert!(refused.is_error && refused.text.contains(asked.action_id()));

    world.json(&["approve", asked.action_id()]).await;
    let id = json!({ "action_id": asked.action_id() });
    assert_eq!(mcp.ok("browser_continue", id).await.status(), "succeeded");
    assert_eq!(world.site.records(), ["paid"]);
}

#[tokio::test]
async fn a_click_that_is_canceled_before_its_turn_asks_nobody() {
    let world = Deployment::start("").await;
    let (mut mcp, approver) = (world.mcp("0s").await, world.approver().await);
    let (pay, _) = checkout(&mut mcp, &world, CHECKOUT).await;

    let wait = mcp.begin("browser_wait_for", json!({ "time": 55 })).await;
    let click = mcp.begin("browser_click", pay.clone()).await;
    mcp.cancel(click).await;
    mcp.cancel(wait).await;

    // This runs after both have ended, so no card can still be on its way.
    let next = mcp.ok("browser_snapshot", json!({})).await;
    assert!(next.text.contains("did not run"), "{next:?}");
    assert_eq!(cards(&approver).await, [""; 0]);

    let asked = mcp.ok("browser_click", pay).await;
    assert_eq!(cards(&approver).await, [asked.action_id()]);
}

#[tokio::test]
async fn a_time_out_keeps_the_card_and_repeating_the_call_makes_no_second_one() {
    for (mode, cancels) in [("action", true), ("action", false), ("request", true)] {
        let world = Deployment::start(&format!("approval = {mode:?}")).await;
        let (mut mcp, approver) = (world.mcp("10m").await, world.approver().await);
        let (pay, note) = checkout(&mut mcp, &world, PAY_BY_SCRIPT).await;

        let call = mcp.begin("browser_click", pay.clone()).await;
        let card = card(&approver).await;
        tokio::time::sleep(CLIENT_TIMEOUT).await;
        if cancels {
            mcp.cancel(call).await;
        }

        let refused = mcp.refused("browser_type", note).await;
        assert!(refused.text.contains(&card.action_id), "{refused:?}");
        // Now that the server knows this client, it answers before the client gives up.
        let repeat = mcp.ok("browser_click", pay.clone()).await;
        assert_eq!(repeat.status(), "awaiting_approval");
        assert_eq!(cards(&approver).await, [card.action_id.as_str()]);

        approver.approve(&card).await.unwrap();
        let done = mcp.ok("browser_click", pay).await;
        assert_eq!(done.status(), "succeeded", "{mode}: {done:?}");
        assert_eq!(done.action_id(), card.action_id);
        world.site.expect(&["paid"]).await;
    }
}

#[tokio::test]
async fn an_outcome_that_the_client_missed_reaches_the_next_call_and_a_repeat_runs_nothing() {
    let world = Deployment::start("approval = \"none\"").await;
    let mut mcp = world.mcp("0s").await;
    // The click keeps its page busy until the site answers, so it cannot end before it is canceled.
    let blocking = "<button onclick=\"const request = new XMLHttpRequest(); \
        request.open('POST', '/record/sent', false); request.send()\">Send</button>";
    let page = visit(&mut mcp, &world.site, blocking).await;
    let send = json!({ "target": page.ref_of("button", "Send") });

    world.site.hold(true);
    let call = mcp.begin("browser_click", send.clone()).await;
    world.site.expect(&["sent"]).await;
    mcp.cancel(call).await;
    mcp.request("ping", json!({})).await;
    world.site.hold(false);

    let next = mcp.ok("browser_snapshot", json!({})).await;
    let repeat = mcp.ok("browser_click", send).await;
    assert_eq!(repeat.facts["replayed"], true, "{repeat:?}");
    assert_eq!(repeat.status(), "succeeded");
    assert!(next.text.contains("succeeded") && next.text.contains(repeat.action_id()));
    assert_eq!(world.site.records(), ["sent"]);
}

#[tokio::test]
async fn an_approval_that_comes_after_a_silent_time_out_pays_once() {
    let world = Deployment::start("").await;
    let (mut mcp, approver) = (world.mcp("10m").await, world.approver().await);
    let (pay, _) = checkout(&mut mcp, &world, PAY_BY_SCRIPT).await;

    let call = mcp.begin("browser_click", pay.clone()).await;
    let card = card(&approver).await;
    tokio::time::sleep(CLIENT_TIMEOUT).await;
    approver.approve(&card).await.unwrap();
    // The answer that such a client throws away.
    mcp.finish(call).await;

    let repeat = mcp.ok("browser_click", pay.clone()).await;
    assert_eq!(repeat.status(), "succeeded");
    assert_eq!(repeat.action_id(), card.action_id);
    assert_eq!(world.site.records(), ["paid"]);

    mcp.begin("browser_click", pay).await;
    assert_ne!(self::card(&approver).await.action_id, card.action_id);
}

#[tokio::test]
async fn a_navigation_that_the_client_gave_up_on_does_not_hold_up_one_elsewhere() {
    let world = Deployment::start("").await;
    let mut mcp = world.mcp("0s").await;
    visit(&mut mcp, &world.site, CHECKOUT).await;

    world.site.hold(true);
    let slow = json!({ "url": format!("{}/record/slow", world.site.origin) });
    let call = mcp.begin("browser_navigate", slow).await;
    world.site.expect(&["slow"]).await;
    mcp.cancel(call).await;

    let canceled = Instant::now();
    let other = json!({ "url": format!("{}/record/other", world.site.origin) });
    let call = mcp.begin("browser_navigate", other).await;
    world.site.expect(&["slow", "other"]).await;
    assert!(canceled.elapsed() < Duration::from_secs(25));

    world.site.hold(false);
    assert_eq!(mcp.finish(call).await.status(), "succeeded");
}

#[tokio::test]
async fn waiting_for_absent_text_reports_progress_and_gives_up_within_seconds() {
    let world = Deployment::start("").await;
    let mut mcp = world.mcp("0s").await;
    visit(&mut mcp, &world.site, CHECKOUT).await;

    let earlier = mcp.progress(0).await.len();
    for arguments in [json!({ "text": "Absent" }), json!({ "textGone": "Total" })] {
        let started = Instant::now();
        let refused = mcp.refused("browser_wait_for", arguments).await;
        assert_eq!(refused.facts["reason"], "TIMEOUT");
        assert!((4..20).contains(&started.elapsed().as_secs()));
    }
    assert!(mcp.progress(0).await.len() >= earlier + 2);
}

#[tokio::test]
async fn a_picture_too_large_for_a_message_is_saved_whole_and_shown_as_a_jpeg() {
    let world = Deployment::start("").await;
    let mut mcp = world.mcp("0s").await;
    // Noise does not compress: three bytes a pixel, just under the host's limit of 8 MiB.
    let noise = "<body style=margin:0><canvas width=1200 height=2250></canvas><script>\
        const context = $('canvas').getContext('2d'), image = context.createImageData(1200, 2250);\
        for (let i = 0; i < image.data.length; i++) image.data[i] = i % 4 == 3 ? 255 : Math.random() * 256;\
        context.putImageData(image, 0, 0)</script>";
    let page = visit(&mut mcp, &world.site, &format!("{noise}<p>Noise</p>")).await;
    assert!(page.text.contains("Noise"));

    let arguments = json!({ "fullPage": true, "filename": "noise.png" });
    let shown = mcp.ok("browser_take_screenshot", arguments).await;

    assert_eq!(shown.content[1]["mimeType"], "image/jpeg");
    let saved = std::fs::read(world.work.join("noise.png")).unwrap();
    assert!(saved.starts_with(b"\x89PNG") && saved.len() > (10 << 20) / 4 * 3);
}

#[tokio::test]
async fn roots_count_under_the_stateless_revision_and_asking_for_them_keeps_the_order() {
    let world = Deployment::start("approval = \"none\"").await;
    let offered = world.work.with_file_name("offered files");
    std::fs::create_dir(&offered).unwrap();
    std::fs::write(offered.join("note.txt"), "hello").unwrap();
    let mut mcp = Mcp::start_stateless(world.command(&["mcp"]));
    let html = "<input type=file hidden><button onclick=\"$('input').click()\">Attach</button>\
        <button onclick=\"record($('input').files[0]?.name)\">Send</button>";
    let page = visit(&mut mcp, &world.site, html).await;
    let [attach, send] = ["Attach", "Send"].map(|name| page.ref_of("button", name));
    let arguments = json!({ "target": attach, "paths": [offered.join("note.txt")] });

    let uri = format!("file://{}", offered.display()).replace(' ', "%20");
    for (roots, sent) in [
        (json!([]), &["undefined"][..]),
        (json!([{ "uri": uri }]), &["undefined", "note.txt"]),
    ] {
        let upload = mcp.begin("browser_file_upload", arguments.clone()).await;
        let click = mcp.begin("browser_click", json!({ "target": send })).await;
        let question = mcp.result(upload).await;
        assert_eq!(question["resultType"], "input_required", "{question}");
        assert_eq!(question["inputRequests"]["roots"]["method"], "roots/list");

        let again = json!({
            "name": "browser_file_upload",
            "arguments": arguments,
            "inputResponses": { "roots": { "roots": roots } },
            "requestState": question["requestState"],
        });
        let upload = mcp.send_request("tools/call", again).await;
        assert_eq!(mcp.finish(upload).await.is_error, roots == json!([]));
        assert_eq!(mcp.finish(click).await.status(), "succeeded");
        world.site.expect(sent).await;
    }
}

#[tokio::test]
async fn ignored_roots_stay_ignored_where_the_working_folder_is_no_root() {
    let world = Deployment::start("approval = \"none\"").await;
    let offered = world.work.with_file_name("offered");
    std::fs::create_dir(&offered).unwrap();
    let file = offered.join("page.txt");

    for (folder, flags, is_saved) in [
        (world.work.as_path(), &["mcp", "--ignore-roots"][..], false),
        ("/".as_ref(), &["mcp", "--ignore-roots"], false),
        ("/".as_ref(), &["mcp"], true),
    ] {
        let mut server = world.command(flags);
        server.current_dir(folder);
        let mut mcp = Mcp::start_with_roots(server, &[&offered]).await;
        visit(&mut mcp, &world.site, "<p>Hello</p>").await;

        let saving = mcp
            .begin("browser_snapshot", json!({ "filename": file }))
            .await;
        let reply = mcp.finish(saving).await;
        assert_eq!(
            (reply.is_error, file.exists()),
            (!is_saved, is_saved),
            "{}",
            reply.text
        );
    }
}

#[tokio::test]
async fn the_person_is_told_how_to_approve_and_the_model_is_not() {
    let world = Deployment::start("").await;
    let log = world.work.join("mcp.log");
    let mut server = world.command(&["mcp", "--wait-approval", "1s"]);
    server.stderr(std::fs::File::create(&log).unwrap());
    let mut mcp = Mcp::start(server).await;
    let (pay, _) = checkout(&mut mcp, &world, CHECKOUT).await;

    let asked = mcp.ok("browser_click", pay).await;
    let id = json!({ "action_id": asked.action_id() });
    let continued = mcp.ok("browser_continue", id).await;
    let help = json!({ "prompt": "Please sign in" });
    let help = mcp.ok("browser_request_help", help).await;
    for reply in [&asked, &continued, &help] {
        assert!(!format!("{reply:?}").contains("countersign "), "{reply:?}");
    }

    let command = format!("countersign approve {}", asked.action_id());
    let progress = mcp.progress(1).await;
    assert!(progress.iter().any(|message| message.contains(&command)));
    assert!(std::fs::read_to_string(log).unwrap().contains(&command));
}
