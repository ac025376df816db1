//! A person at the wheel of a remote browser.

use std::process::Stdio;

use countersign_client::v1::{Control, Controller, InvocationState, SessionState, View};
use countersign_client::{Approver, Reason, Session, Status, action};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};
use tokio::time::timeout;

use super::{Person, ask_to_click};
use crate::harness::{Deployment, Site, TIMEOUT, eventually};

/// Green, and with a password field that only scrolling brings under the middle of the screen.
const SIGN_IN: &str = "<body style='margin:0;background:#0f0;height:300vh'>\
    <form method=post action=/session><button>Continue</button>\
    <input type=password name=password aria-label=Password \
    style='position:absolute;top:100vh;left:0;width:100%;height:200vh;background:#00f'></form>";

/// A careless site repeats the password wherever an agent can read.
const ECHO: &str = "<meta charset=utf-8><p>You typed Tr0ub4dor-pasted-李</p><script>\
    const typed = 'Tr0ub4dor-pasted-李'; console.log(typed); fetch('/seen/' + encodeURIComponent(typed))</script>";

async fn controller_is(session: &Session, wanted: Controller) {
    let holds = async || (session.record().await.unwrap().controller() == wanted).then_some(());
    eventually(&format!("the controller was {wanted:?}"), holds).await;
}

async fn line_with(output: impl AsyncRead + Unpin, wanted: &str) -> String {
    let mut lines = BufReader::new(output).lines();
    loop {
        let line = timeout(TIMEOUT, lines.next_line())
            .await
            .unwrap()
            .unwrap()
            .expect(wanted);
        if line.contains(wanted) {
            return line;
        }
    }
}

#[tokio::test]
async fn a_person_signs_in_for_the_agent_which_goes_on_without_ever_reading_the_password() {
    let world = Deployment::start("").await;
    let headers = [
        ("content-type", "text/html"),
        ("set-cookie", "user=dana; HttpOnly"),
    ];
    world.site.serve(
        "/session",
        &headers,
        format!("<h1>Welcome</h1><a href=/record/orders>Orders</a>{ECHO}"),
    );
    let session = world.open(SIGN_IN).await;
    let prepared = ask_to_click(&session, "Continue").await;
    world.approver().await.approve(&prepared).await.unwrap();
    session.request_help("Please sign in").await.unwrap();
    let mut watch = world
        .command(&["approvals", "--watch"])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    line_with(
        watch.stdout.take().unwrap(),
        &format!("countersign console {}", session.id()),
    )
    .await;

    let person = Person::signed_in(&world, &[]).await;
    person.sees("Please sign in").await;
    person.press("Take over").await;
    person.sees("You drive").await;
    person.sees_colour(1).await;
    assert_eq!(
        session.snapshot().await.unwrap_err().reason(),
        Reason::NotInControl
    );
    assert_eq!(
        session
            .screenshot(Default::default())
            .await
            .unwrap_err()
            .reason(),
        Reason::NotInControl
    );
    assert_eq!(
        session.resume().await.unwrap_err().reason(),
        Reason::NotInControl
    );

    let (x, y) = person.middle_of_page().await;
    let wheel = json!({ "type": "mouseWheel", "x": x, "y": y, "deltaX": 0, "deltaY": 1000 });
    person.send("Input.dispatchMouseEvent", wheel).await;
    person.sees_colour(2).await;
    person.click((x, y)).await;
    person.type_text("Tr0ub").await;

    // More time in the middle of a word: the rest still goes to the page, where "4" is no shortcut.
    let lease = "document.querySelector('.controls time').dateTime";
    let before = person.evaluate(lease).await;
    person.press("More time").await;
    person.until(&format!("{lease} !== {before}")).await;
    person.type_text("4dor-").await;
    let paste = "const clipboardData = new DataTransfer(); clipboardData.setData('text/plain', 'pasted-'); \
        document.activeElement.dispatchEvent(new ClipboardEvent('paste', { clipboardData, cancelable: true }))";
    person.evaluate(paste).await;
    person
        .send(
            "Input.imeSetComposition",
            json!({ "text": "li", "selectionStart": 2, "selectionEnd": 2 }),
        )
        .await;
    person
        .send("Input.insertText", json!({ "text": "李" }))
        .await;
    person.type_text("\n").await;
    let posted = async || {
        world
            .site
            .hits()
            .into_iter()
            .find(|hit| hit.path == "/session")
    };
    assert_eq!(
        eventually("the form arrived", posted).await.body,
        "password=Tr0ub4dor-pasted-%E6%9D%8E"
    );
    person.sees("/session").await;

    person.press("Hand back").await;
    controller_is(&session, Controller::ResumePending).await;
    session.resume().await.unwrap();

    let old = session.agent().execute(&prepared.action_id).await.unwrap();
    assert_eq!(
        (old.status(), old.failure().unwrap().reason()),
        (Status::Canceled, Reason::NotInControl)
    );
    let read = (
        session.snapshot().await.unwrap(),
        session.view(View::Text).await.unwrap(),
        session.console_messages().await.unwrap(),
        session.network_requests().await.unwrap(),
        session.record().await.unwrap(),
        session
            .act(action::click(
                session.locate("link", "Orders").await.unwrap(),
            ))
            .await
            .unwrap(),
    );
    let all = format!(
        "{read:?}{}{}{}",
        world.json(&["audit"]).await,
        world.broker.log(),
        world.host.log()
    );
    assert!(
        all.contains("Welcome") && !all.contains("Tr0ub4dor") && !all.contains("pasted-"),
        "{all}"
    );
    let hits = world.site.hits();
    assert_eq!(
        hits.iter()
            .find(|hit| hit.path == "/record/orders")
            .unwrap()
            .headers["cookie"],
        "user=dana"
    );
    assert_eq!(hits.iter().filter(|hit| hit.path == "/session").count(), 1);
    person.met_no_fault();
}

#[tokio::test]
async fn a_paused_session_can_be_watched_but_not_touched_and_stops_during_a_hung_action() {
    let world = Deployment::start("approval = \"none\"").await;
    let page = "<body style='background:#0f0;height:100vh' onmousedown=\"record('pressed')\">\
        <button onclick=\"record('hanging'); for (;;);\">Hang</button>";
    let session = world.open(&Site::changeable(page)).await;
    let person = Person::signed_in(&world, &[session.id()]).await;
    person.sees_colour(1).await;
    person.press("Pause").await;
    controller_is(&session, Controller::Paused).await;
    person.click(person.middle_of_page().await).await;
    world
        .site
        .run_in_page("document.body.style.background = '#f00'")
        .await;
    person.sees_colour(0).await;
    person.press("Resume").await;
    controller_is(&session, Controller::ResumePending).await;
    session.resume().await.unwrap();
    assert_eq!(world.site.records(), [""; 0]);

    let hang = session.act(action::click(
        session.locate("button", "Hang").await.unwrap(),
    ));
    let stopping = async {
        person
            .until("document.querySelector('.about')?.innerText.includes('Click button \"Hang\"')")
            .await;
        person.press("Pause").await;
        controller_is(&session, Controller::Paused).await;
        // The buttons are drawn anew once the console has heard of it too.
        person.find("Resume").await;
        person.press("Stop").await;
        person.press("Stop the session").await;
        person.sees("This session has ended").await;
    };
    let (hung, ()) = tokio::join!(hang.into_future(), stopping);
    assert_ne!(
        hung.unwrap().failure().map(|failure| failure.reason()),
        Some(Reason::PageHung),
        "it ran to its limit"
    );
    assert_eq!(
        session.record().await.unwrap().state(),
        SessionState::Closed
    );
    person.met_no_fault();
}

#[tokio::test]
async fn an_unasked_takeover_answers_dialogs_approves_nothing_and_leaves_the_session_paused_when_it_lapses()
 {
    let mut world = Deployment::start("").await;
    let page = "<body style='background:#0f0;height:100vh' onclick=\"record(confirm('Really?'))\"><button>Buy</button>";
    let session = world.open(page).await;
    let buy = ask_to_click(&session, "Buy").await;
    let person = Person::signed_in(&world, &[session.id()]).await;
    person.press("Take over").await;
    person.sees("You drive").await;
    person.sees_colour(1).await;
    for answer in ["Dismiss", "Accept"] {
        person.click(person.middle_of_page().await).await;
        person.sees("Really?").await;
        person.press(answer).await;
        person
            .until("!document.querySelector('.page-dialog')")
            .await;
    }
    world.site.expect(&["false", "true"]).await;
    let record = world.approver().await.action(&buy.action_id).await.unwrap();
    assert_eq!(
        (record.state(), record.approval),
        (InvocationState::Canceled, None)
    );

    let other = Approver::new(world.issue("default", "approver", "other").await);
    assert_eq!(
        other
            .control(session.id(), Control::TakeOver)
            .await
            .unwrap_err()
            .reason(),
        Reason::Conflict
    );
    assert_eq!(
        other
            .send_input(session.id(), Vec::new())
            .await
            .unwrap_err()
            .reason(),
        Reason::NotInControl
    );
    person.met_no_fault();

    world.configure("[limits]\nhandoff = \"1s\"");
    world.restart_broker().await;
    let approver = world.approver().await;
    eventually("the lease was renewed", async || {
        approver.control(session.id(), Control::TakeOver).await.ok()
    })
    .await;
    controller_is(&session, Controller::Paused).await;
    assert_eq!(
        approver
            .send_input(session.id(), Vec::new())
            .await
            .unwrap_err()
            .reason(),
        Reason::NotInControl
    );
    assert_eq!(
        session.resume().await.unwrap_err().reason(),
        Reason::NotInControl
    );
    assert_eq!(
        session.snapshot().await.unwrap_err().reason(),
        Reason::NotInControl
    );
}

#[tokio::test]
async fn a_person_picks_from_a_list_and_finds_the_way_back_from_a_new_tab() {
    let world = Deployment::start("").await;
    let filling = "position:fixed;inset:0;width:100%;height:100%";
    world.site.page("/more", "<body style=background:#f00>");
    world.site.page(
        "/terms",
        &format!("<a href=/more style='{filling};background:#00f'></a>"),
    );
    let page = format!(
        "<a href=/terms target=_blank style='{filling};background:#0f0'></a>\
        <select onchange=record(value) style='position:fixed;top:0;width:100%;height:45%;background:#fff'>\
        <option style='height:20px;min-height:0'>first<option style='height:300px;background:#f00'>second</select>"
    );
    let session = world.open(&Site::changeable(&page)).await;
    let person = Person::signed_in(&world, &[session.id()]).await;
    person.press("Take over").await;
    person.sees("You drive").await;
    person.sees_colour(1).await;
    let (x, y) = person.middle_of_page().await;
    person.click((x, y - 100.0)).await;
    person.sees_colour(0).await;
    person.click((x, y)).await;
    world.site.expect(&["second"]).await;
    person.sees_colour(1).await;

    for colour in [2, 0] {
        person.click((x, y)).await;
        person.sees_colour(colour).await;
    }
    for colour in [2, 1] {
        person.press("Back").await;
        person.sees_colour(colour).await;
    }
    person.press("Back").await;
    person.press("Hand back").await;
    controller_is(&session, Controller::ResumePending).await;
    session.resume().await.unwrap();
    let seen = session.snapshot().await.unwrap();
    assert_eq!(
        (seen.tabs.len(), seen.url),
        (1, format!("{}/page", world.site.origin))
    );
    world
        .site
        .run_in_page("record(document.adoptedStyleSheets.length)")
        .await;
    world.site.expect(&["second", "0"]).await;
    person.met_no_fault();
}

#[tokio::test]
async fn login_keeps_what_a_person_did_in_the_live_view_and_calls_nobody_else() {
    let world =
        Deployment::start("[profiles.shop]\nstorage = \"persistent\"\norigins = [\"{site}\"]")
            .await;
    let form = "<form method=post action=/session><input type=password name=password \
        style='position:fixed;inset:0;width:100%;background:#0f0'></form>";
    world.site.serve(
        "/session",
        &[("content-type", "text/html"), ("set-cookie", "user=dana")],
        "Welcome",
    );
    let mut login = world.command(&["login", "shop", &world.site.page("/sign-in", form)]);
    let mut login = login
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let link = line_with(login.stderr.as_mut().unwrap(), "#/sign-in/").await;

    let person = Person::start().await;
    person.visit(link.trim()).await;
    person.press("Sign in").await;
    person.sees("You drive").await;
    person.sees_colour(1).await;
    person.click(person.middle_of_page().await).await;
    person.type_text("sesame\n").await;
    person.sees("/session").await;
    person.press("Hand back").await;
    assert!(
        timeout(TIMEOUT, login.wait())
            .await
            .unwrap()
            .unwrap()
            .success()
    );
    line_with(login.stdout.as_mut().unwrap(), "127.0.0.1: 1 cookie").await;
    person.sees("This session has ended").await;
    person.met_no_fault();

    let next = world.agent().await.open("shop").await.unwrap();
    let _ = next
        .act(action::navigate(world.site.page("/account", "")))
        .await
        .unwrap()
        .succeeded()
        .unwrap();
    let hit = |path| {
        world
            .site
            .hits()
            .into_iter()
            .find(|hit| hit.path == path)
            .unwrap()
    };
    assert_eq!(hit("/session").body, "password=sesame");
    assert_eq!(hit("/account").headers["cookie"], "user=dana");
    assert!(
        !world
            .json(&["audit"])
            .await
            .to_string()
            .contains("help_requested")
    );
}

#[tokio::test]
async fn keys_that_were_meant_for_the_page_work_nothing_once_the_takeover_has_ended() {
    let world = Deployment::start("").await;
    let session = world.open("<body style='background:#0f0'>").await;
    let person = Person::signed_in(&world, &[session.id()]).await;
    person.press("Take over").await;
    person.sees("You drive").await;
    person.sees_colour(1).await;
    person.click(person.middle_of_page().await).await;
    person
        .until("document.activeElement.matches('.keyboard')")
        .await;
    world
        .approver()
        .await
        .control(session.id(), Control::Pause)
        .await
        .unwrap();
    person.sees("View only").await;

    let address = person.evaluate("location.hash").await;
    person.type_text("21 Harbour\t Road\n").await;
    assert_eq!(person.evaluate("location.hash").await, address);
    assert_eq!(
        session.record().await.unwrap().controller(),
        Controller::Paused
    );
    person.click(person.middle_of_page().await).await;
    person.type_text("1").await;
    person.sees("Nothing is waiting for you").await;
}

#[tokio::test]
async fn a_word_that_is_still_being_composed_stays_in_its_field_when_the_person_taps_another() {
    let world = Deployment::start("").await;
    let page = "<style>input { position: fixed; left: 0; width: 100%; background: #0f0 }</style>\
        <input type=password style='top:0;height:55%' oninput=\"record('password-' + value)\">\
        <input style='top:55%;height:45%' onfocus=\"record('left')\" oninput=\"record('name-' + value)\">";
    let session = world.open(page).await;
    let person = Person::signed_in(&world, &[session.id()]).await;
    person.press("Take over").await;
    person.sees("You drive").await;
    person.sees_colour(1).await;

    let (x, y) = person.middle_of_page().await;
    person.click((x, y - 40.0)).await;
    let composing = json!({ "text": "tulip", "selectionStart": 5, "selectionEnd": 5 });
    person.send("Input.imeSetComposition", composing).await;
    person.click((x, y + 100.0)).await;
    person.type_text("d").await;

    let heard = async || Some(world.site.records()).filter(|records| records.len() >= 3);
    let mut records = eventually("both fields had their text", heard).await;
    records.sort();
    assert_eq!(records, ["left", "name-d", "password-tulip"]);
    person.met_no_fault();
}

#[tokio::test]
async fn login_says_when_nobody_signed_in_and_frees_its_profile_when_the_terminal_closes() {
    let world =
        Deployment::start("[profiles.shop]\nstorage = \"persistent\"\norigins = [\"{site}\"]")
            .await;
    let page = world.site.page(
        "/sign-in",
        "<script>document.cookie = 'form=1'; localStorage.a = 1</script>",
    );
    let approver = world.approver().await;
    let start = async || {
        let mut login = world.command(&["login", "shop", &page]);
        login
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut login = login.spawn().unwrap();
        line_with(login.stderr.as_mut().unwrap(), "#/sign-in/").await;
        login
    };

    let mut abandoned = start().await;
    let pid = rustix::process::Pid::from_raw(abandoned.id().unwrap() as i32).unwrap();
    rustix::process::kill_process(pid, rustix::process::Signal::HUP).unwrap();
    timeout(TIMEOUT, abandoned.wait()).await.unwrap().unwrap();
    assert_eq!(approver.survey(false, 9).await.unwrap().0, []);

    let mut idle = start().await;
    let id = approver
        .survey(false, 9)
        .await
        .unwrap()
        .0
        .remove(0)
        .session_id;
    let kept = approver.site_data(&id).await.unwrap();
    assert_eq!((kept[0].cookies, kept[0].stored_items), (1, 1));
    approver
        .control(&id, countersign_client::v1::Control::Release)
        .await
        .unwrap();
    line_with(idle.stdout.as_mut().unwrap(), "No sign-in was seen").await;
}
