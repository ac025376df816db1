//! The inbox: what the person sees is what they decide on.

use countersign_client::{Reason, Status, action};
use serde_json::json;

use super::{Person, ask_to_click};
use crate::harness::{CHECKOUT, Deployment, Site, TIMEOUT, eventually};

#[tokio::test]
async fn a_person_denies_one_order_with_a_reason_and_approves_the_next() {
    let world = Deployment::start("").await;
    let person = Person::signed_in(&world, &[]).await;
    person.sees("Nothing is waiting for you").await;
    let session = world.open(CHECKOUT).await;

    let first = ask_to_click(&session, "Pay").await;
    person
        .until("document.querySelector('.preview canvas')?.width > 600")
        .await;
    let card = person.text(".card").await;
    for shown in [
        "agent asks for approval",
        "Click button \"Pay\"",
        &world.site.origin,
        "$10",
        "alice",
        " left",
    ] {
        assert!(card.contains(shown), "no {shown:?} in {card}");
    }
    assert_eq!(
        person.evaluate("document.title").await,
        "(1) Inbox · Countersign"
    );
    person.type_text("dOver budget\n").await;
    let denied = session
        .agent()
        .execute(&first.action_id)
        .wait_for_approval(TIMEOUT)
        .await
        .unwrap();
    let failure = denied.failure().unwrap();
    assert!(
        failure.reason() == Reason::Denied && failure.message.ends_with("reason: Over budget"),
        "{failure}"
    );
    person.sees("Denied, did not run").await;
    assert_eq!(world.site.records(), [""; 0]);

    let second = ask_to_click(&session, "Pay").await;
    person.sees(&second.action_hash).await;
    person.press("Approve").await;
    let paid = session
        .agent()
        .execute(&second.action_id)
        .wait_for_approval(TIMEOUT)
        .await
        .unwrap();
    assert_eq!(paid.status(), Status::Succeeded);
    world.site.expect(&["paid"]).await;
    person.sees("Approved, ran once").await;

    // The third changes after its approval, and the card says what.
    let _ = session
        .act(action::navigate(
            world.site.page("/again", &Site::changeable(CHECKOUT)),
        ))
        .await
        .unwrap();
    let third = ask_to_click(&session, "Pay").await;
    person.sees(&third.action_hash).await;
    person.press("Approve").await;
    person.sees("Approved, not run yet").await;
    world
        .site
        .run_in_page("$('#total').textContent = 'Total: $900'")
        .await;
    let _ = session.agent().execute(&third.action_id).await.unwrap();
    person.sees("Refused, did not run").await;
    assert!(person.text(".verdict").await.contains("$900"));
    assert_eq!(world.site.records(), ["paid"]);

    person.press("Watch it live").await;
    person.sees("Last error").await;
    person
        .until("document.querySelectorAll('.timeline .step').length === 5")
        .await;
    let timeline = person.text(".timeline").await;
    assert!(
        timeline.contains("Approved by approver") && timeline.contains("Over budget"),
        "{timeline}"
    );
    person.press("Hosts").await;
    person.sees("1 of ").await;
    person.press("Audit").await;
    for event in ["action.denied", "action.approved"] {
        person.sees(event).await;
    }

    // What belongs to no profile is for admins.
    person
        .visit(&super::link(&world, &["--identity", "admin"]).await)
        .await;
    person.press("Sign in").await;
    person.press("Audit").await;
    person.sees("console.signed_in").await;
    person.press("Verify the chain").await;
    person.sees("The chain is intact").await;
    person.met_no_fault();
}

#[tokio::test]
async fn the_picture_rings_the_element_even_far_down_and_in_a_frame_of_another_process() {
    let world = Deployment::start("").await;
    let button = "<button style='margin:40px;width:200px;height:60px;border:0;background:#00f;color:#00f'>Pay</button>";
    let frame = world.site.page("/frame", button);
    let page = format!(
        "<div style=height:300vh></div><iframe sandbox src={frame} style=margin-left:500px></iframe>"
    );
    let session = world.open(&page).await;
    eventually("the frame had loaded", async || {
        session.locate("button", "Pay").await.ok()
    })
    .await;
    ask_to_click(&session, "Pay").await;
    let person = Person::signed_in(&world, &[]).await;
    person
        .until("document.querySelector('.preview canvas')")
        .await;
    let boxes =
        "(canvas => { const { data, width } = canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height);
        return [(r, g, b) => r < 40 && b > 220, (r, g, b) => r > 230 && g < 30 && b > 90].map(matches => {
            const box = [1e9, 1e9, 0, 0];
            for (let at = 0; at < data.length; at += 4) {
                if (!matches(data[at], data[at + 1], data[at + 2])) continue;
                const point = [at / 4 % width, Math.floor(at / 4 / width)];
                box.forEach((edge, side) => box[side] = (side < 2 ? Math.min : Math.max)(edge, point[side % 2]));
            }
            return box;
        }) })(document.querySelector('.preview canvas'))";
    let [button, ring]: [[i64; 4]; 2] =
        serde_json::from_value(person.evaluate(boxes).await).unwrap();
    // It was scrolled just into view, so the picture may end with its lower edge.
    let gaps = [
        button[0] - ring[0],
        button[1] - ring[1],
        ring[2] - button[2],
    ];
    assert!(
        gaps.iter().all(|gap| (5..20).contains(gap)),
        "the button is at {button:?}, and the ring at {ring:?}"
    );
    person.met_no_fault();
}

#[tokio::test]
async fn a_click_meant_for_one_card_never_approves_another() {
    let world = Deployment::start("").await;
    let page = "<button onclick=\"record('pay')\">Pay</button><button onclick=\"record('wipe')\">Wipe</button>";
    let session = world.open(page).await;
    let pay = ask_to_click(&session, "Pay").await;
    let person = Person::signed_in(&world, &[]).await;
    let approve = person.find("Approve").await;

    let wipe = ask_to_click(&session, "Wipe").await;
    person
        .until("document.querySelectorAll('.need').length === 2")
        .await;
    assert_eq!(
        person.find("Approve").await,
        approve,
        "an arrival moved the button"
    );
    session.agent().cancel(&pay.action_id).await.unwrap();
    person.sees("Canceled, did not run").await;
    assert!(person.text(".card h2").await.contains("Pay"));
    person.click(approve).await;

    // A press that begins as the card appears counts for nothing, however long it is held.
    let at_once = "[...document.querySelectorAll('.need')].at(-1).click(); \
        document.querySelector('.decision .primary').dispatchEvent(new PointerEvent('pointerdown'))";
    person.evaluate(at_once).await;
    person.find("Approve").await;
    let release = "(button => (button.click(), button.ariaBusy))(document.querySelector('.decision .primary'))";
    assert_eq!(person.evaluate(release).await, json!(null));
    let pending = world.approver().await.pending().await.unwrap();
    assert!(pending.iter().map(|it| &it.action_id).eq([&wipe.action_id]));

    person.type_text("a\n").await;
    let _ = session
        .agent()
        .execute(&wipe.action_id)
        .wait_for_approval(TIMEOUT)
        .await
        .unwrap();
    world.site.expect(&["wipe"]).await;
    person.met_no_fault();
}

#[tokio::test]
async fn a_grant_for_the_session_covers_the_next_click_and_a_held_request_shows_its_body() {
    let world = Deployment::start(
        "[profiles.held]\nnetwork = \"origins\"\norigins = [\"{site}\"]\napproval = \"request\"",
    )
    .await;
    let session = world
        .open("<button onclick=\"record('liked')\">Like</button>")
        .await;
    let like = ask_to_click(&session, "Like").await;
    let person = Person::signed_in(&world, &[]).await;
    person.press("Grant…").await;
    person.sees("without asking").await;
    person.press("Approve and grant").await;
    let _ = session
        .agent()
        .execute(&like.action_id)
        .wait_for_approval(TIMEOUT)
        .await
        .unwrap();
    let again = session
        .act(action::click(
            session.locate("button", "Like").await.unwrap(),
        ))
        .await
        .unwrap();
    assert_eq!(again.status(), Status::Succeeded);
    world.site.expect(&["liked", "liked"]).await;
    person.sees("Approved, ran once").await;

    let held = world.agent().await.open("held").await.unwrap();
    let _ = held
        .act(action::navigate(world.site.page("/checkout", CHECKOUT)))
        .await
        .unwrap();
    ask_to_click(&held, "Pay").await;
    person
        .sees(&format!("POST {}/record/paid", world.site.origin))
        .await;
    person
        .until("document.querySelector('.fields')?.innerText.includes('alice')")
        .await;
    assert_eq!(world.site.records().len(), 2);
    person.press("Approve").await;
    world.site.expect(&["liked", "liked", "paid"]).await;
    person.met_no_fault();
}

#[tokio::test]
async fn markup_and_direction_overrides_from_a_page_or_an_agent_stay_text() {
    const MARKUP: &str = "</td><img id=planted src=x onerror=alert(1)><b id=planted>";
    let world = Deployment::start("").await;
    let bad = format!("{MARKUP}\u{202e}01$");
    let page = format!(
        "<form method=post action=/record/paid><p></p><label><span></span><input name=a></label>\
        <input type=hidden><button></button></form><script>const bad = {};\
        document.title = $('p').textContent = $('span').textContent = $('input').value = bad;\
        $('[type=hidden]').name = $('[type=hidden]').value = $('button').textContent = bad;</script>",
        json!(bad)
    );
    let agent = world
        .agent()
        .await
        .for_owner(countersign_client::v1::Owner {
            actor_id: bad.clone(),
            ..Default::default()
        });
    let session = agent.open("default").await.unwrap();
    let _ = session
        .act(action::navigate(world.site.page("/page", &page)))
        .await
        .unwrap();
    let button = session
        .locate("button", &format!("{MARKUP} 01$"))
        .await
        .unwrap();
    assert_eq!(
        session.act(action::click(button)).await.unwrap().status(),
        Status::AwaitingApproval
    );
    let person = Person::signed_in(&world, &[]).await;

    let stays_text = async |selectors: &[&str]| {
        for selector in selectors {
            let script = format!(
                "document.querySelector({})?.textContent.includes({})",
                json!(selector),
                json!(MARKUP)
            );
            person.until(&script).await;
        }
        let harm = "Boolean(document.querySelector('#planted')) || document.body.outerHTML.includes('\\u202e')";
        assert_eq!(person.evaluate(harm).await, false);
    };
    stays_text(&[
        ".need",
        ".asker",
        ".card h2",
        ".origin",
        ".fields th",
        ".fields td",
        ".evidence blockquote",
    ])
    .await;
    person.sees("\\u{202e}01$").await;
    session.request_help(&bad).await.unwrap();
    person.press("Sessions").await;
    stays_text(&[".session-row"]).await;
    person
        .evaluate("document.querySelector('.session-row').click()")
        .await;
    stays_text(&["h1", ".controls blockquote", ".timeline"]).await;
    person.press("Audit").await;
    stays_text(&[".entry"]).await;
    person.met_no_fault();

    let parse = "try { document.body.innerHTML = '<b>'; 'parsed' } catch { 'refused' }";
    assert_eq!(
        person.evaluate(parse).await,
        "refused",
        "the policy is the second line of defence"
    );
}

#[tokio::test]
async fn a_person_who_is_elsewhere_is_notified_until_the_need_is_gone() {
    let world = Deployment::start("").await;
    let session = world.open(CHECKOUT).await;
    let person = Person::signed_in(&world, &[]).await;
    person.sees("Nothing is waiting for you").await;
    // A headless browser has no desktop to show them on.
    let desktop = "window.shown = []; document.hasFocus = () => false; window.Notification = class { \
        static async requestPermission() { return 'granted' } \
        constructor(title, { body }) { shown.push(this); this.text = title + ': ' + body } \
        close() { this.closed = true } }; null";
    person.evaluate(desktop).await;
    person.press("Desktop notifications").await;
    person
        .until("document.querySelector('[aria-pressed=true]')")
        .await;

    ask_to_click(&session, "Pay").await;
    person
        .until("shown[0]?.text.startsWith('agent asks for approval: Click button')")
        .await;
    session.request_help("Solve the puzzle").await.unwrap();
    person
        .until(
            "shown[0].closed && shown[1]?.text.startsWith('agent asks for help: Solve the puzzle')",
        )
        .await;
    assert_eq!(person.evaluate("shown.length").await, 2);
}

#[tokio::test]
async fn both_cards_show_all_of_a_long_text_and_the_answer_that_a_prompt_suggests() {
    let world = Deployment::start("").await;
    let session = world
        .open("<input aria-label=Chat><button aria-expanded=false onclick=\"prompt('To?', 'mallory')\">Ask</button>")
        .await;
    let person = Person::signed_in(&world, &[]).await;
    let mut fill = countersign_client::v1::Fill {
        submit: true,
        ..Default::default()
    };
    (fill.r#ref, fill.text) = (
        session.locate("textbox", "Chat").await.unwrap(),
        "hello ".repeat(150) + "goodbye",
    );
    let _ = session
        .act(countersign_client::v1::action::Kind::Fill(fill).into())
        .await
        .unwrap();
    person.sees("goodbye").await;
    assert!(
        world
            .run(&["approvals"])
            .await
            .succeeded()
            .stdout
            .contains("goodbye")
    );

    let _ = session
        .act(action::click(
            session.locate("button", "Ask").await.unwrap(),
        ))
        .await
        .unwrap();
    let answer = session.act(action::accept_dialog(None)).await.unwrap();
    assert!(
        answer.invocation.summary.ends_with("with \"mallory\""),
        "{answer:?}"
    );
}

#[tokio::test]
async fn a_card_unfolds_a_long_value_and_says_when_its_page_has_changed() {
    let world = Deployment::start("").await;
    let letter = format!(
        "Dear A\u{200b}nn\u{e0041}, {}wire it to Mallory",
        "and so on, ".repeat(600)
    );
    let page = CHECKOUT.replace(
        "<button",
        &format!("<textarea name=letter>{letter}</textarea><button"),
    );
    let session = world.open(&Site::changeable(&page)).await;
    ask_to_click(&session, "Pay").await;
    let person = Person::signed_in(&world, &[]).await;

    person.sees(r"Dear A\u{200b}nn\u{e0041}").await;
    assert!(!person.text(".card").await.contains("Mallory"));
    person.press(&person.text(".unfold").await).await;
    person.sees("wire it to Mallory").await;
    person
        .evaluate("document.querySelector('.unfold').click()")
        .await;

    world
        .site
        .run_in_page("$('#total').textContent = 'Total: $900'")
        .await;
    person.sees("The page has changed").await;
    assert!(person.text(".decision").await.contains("Total: $900"));
    assert!(person.text(".queue").await.contains("Page changed"));
    person.met_no_fault();
}
