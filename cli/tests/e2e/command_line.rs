//! Driving and deciding from the shell.

use std::process::Stdio;

use countersign_client::v1::Control;
use countersign_client::{Status, action};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::harness::{CHECKOUT, Deployment, TIMEOUT, eventually, ref_in, run};

#[tokio::test]
async fn an_order_goes_from_open_to_close_and_the_exit_code_says_where_it_stands() {
    let world = Deployment::start("").await;
    world
        .run(&["observe"])
        .await
        .failed_saying(&["countersign open"]);
    let page = world
        .run(&["open", &world.site.page("/page", CHECKOUT)])
        .await
        .succeeded()
        .stdout;
    let (note, pay) = (
        ref_in(&page, "textbox", "Note"),
        ref_in(&page, "button", "Pay"),
    );
    run(
        world.command(&["fill", &format!("@{note}"), "--stdin"]),
        "by the door\n",
    )
    .await
    .succeeded();

    let click = ["click", &pay, "--request-id", "order-1", "--json"];
    let asked = world.run(&click).await.exited(3).json();
    let id = asked["action_id"].as_str().unwrap();
    let shown = world.run(&["approvals"]).await.succeeded().stdout;
    for words in [
        id,
        "Pay",
        "Total: $10",
        "(hidden) = \"alice\"",
        "by the door",
    ] {
        assert!(shown.contains(words), "no {words:?} in\n{shown}");
    }
    world.run(&["continue", id]).await.exited(3);
    world
        .run(&["approve", id, "--hash", "0123"])
        .await
        .failed_saying(&["hash"]);
    assert_eq!(world.site.records(), [""; 0]);

    world
        .json(&[
            "approve",
            id,
            "--hash",
            asked["invocation"]["action_hash"].as_str().unwrap(),
        ])
        .await;
    assert!(
        world
            .run(&["continue", id])
            .await
            .succeeded()
            .stdout
            .contains("Recorded")
    );
    assert_eq!(world.run(&click).await.succeeded().json()["replayed"], true);
    assert_eq!(world.site.records(), ["paid"]);
    assert_eq!(
        world.site.hits().last().unwrap().body,
        "to=alice&note=by+the+door"
    );

    let session = asked["session_id"].as_str().unwrap();
    assert!(
        world
            .run(&["sessions"])
            .await
            .succeeded()
            .stdout
            .contains(session)
    );
    assert!(
        world
            .run(&["sessions", session])
            .await
            .succeeded()
            .stdout
            .contains("approver")
    );
    assert_eq!(
        world.json(&["close"]).await["state"],
        "SESSION_STATE_CLOSED"
    );
    assert_eq!(world.json(&["sessions"]).await, serde_json::json!([]));
}

#[tokio::test]
async fn each_actor_keeps_a_current_session_of_their_own() {
    let world = Deployment::start("").await;
    for actor in ["first", "second"] {
        world
            .json(&[
                "open",
                &world.site.page(&format!("/{actor}"), actor),
                "--actor",
                actor,
            ])
            .await;
    }
    world.json(&["close", "--actor", "second"]).await;
    assert!(
        world
            .run(&["text", "--actor", "first"])
            .await
            .succeeded()
            .stdout
            .contains("first")
    );
    world
        .run(&["text"])
        .await
        .failed_saying(&["countersign open"]);

    let asked = world
        .run(&["tabs", "close", "--actor", "first"])
        .await
        .exited(3)
        .stdout;
    let hint = asked
        .lines()
        .find_map(|line| line.split_once("run it with  countersign "))
        .unwrap()
        .1;
    world
        .run(&hint.split(' ').collect::<Vec<_>>())
        .await
        .exited(3);
}

#[tokio::test]
async fn an_action_that_may_have_run_or_whose_report_is_lost_exits_with_four() {
    let world = Deployment::start("").await;
    let html = "<p>Total: $<b>10</b><button onpointerdown=\"$('b').textContent++\">Pay</button><input aria-label=Note>";
    let page = world
        .run(&["open", &world.site.page("/page", html)])
        .await
        .succeeded()
        .stdout;
    let asked = world
        .run(&["click", &ref_in(&page, "button", "Pay"), "--json"])
        .await
        .exited(3)
        .json();
    world
        .json(&["approve", asked["action_id"].as_str().unwrap()])
        .await;
    let cut = world
        .run(&["continue", asked["action_id"].as_str().unwrap(), "--json"])
        .await
        .exited(4)
        .json();
    assert_eq!(
        [&cut["status"], &cut["dispatch"]],
        ["failed", "maybe_dispatched"]
    );

    let mut fill = world.command(&["fill", &ref_in(&page, "textbox", "Note"), "x", "--json"]);
    fill.stdout(std::fs::File::create("/dev/full").unwrap())
        .stderr(Stdio::null());
    assert_eq!(fill.status().await.unwrap().code(), Some(4));
}

#[tokio::test]
async fn fields_files_tabs_and_dialogs_all_have_a_command() {
    let world = Deployment::start("approval = \"none\"").await;
    world.site.serve(
        "/report",
        &[("content-disposition", "attachment; filename=report.csv")],
        "a,b",
    );
    let html = "<form method=post action=/record/form><input name=sum aria-label=Sum><input type=checkbox name=ok aria-label=Ok>\
        <select name=size aria-label=Size><option>S<option>M<option>L</select></form><a href=/report>Report</a>\
        <button onclick=\"console.warn('asking'); record(prompt('Name?'))\">Ask</button>";
    let page = world
        .run(&["open", &world.site.page("/page", html)])
        .await
        .succeeded()
        .stdout;
    let [sum, ok, size, report, ask] = [
        ("textbox", "Sum"),
        ("checkbox", "Ok"),
        ("combobox", "Size"),
        ("link", "Report"),
        ("button", "Ask"),
    ]
    .map(|(role, name)| ref_in(&page, role, name));
    let said = async |arguments: &[&str]| world.run(arguments).await.succeeded().stdout;

    assert!(said(&["click", &ask]).await.contains("Name?"));
    said(&["dialog", "accept", "answer"]).await;
    assert!(said(&["logs", "console"]).await.contains("asking"));
    said(&["download", &report]).await;
    assert_eq!(
        std::fs::read_to_string(world.work.join("downloads/report.csv")).unwrap(),
        "a,b"
    );
    said(&["screenshot"]).await;
    assert!(
        std::fs::read(world.work.join("screenshot.png"))
            .unwrap()
            .starts_with(b"\x89PNG")
    );
    said(&["tabs", "new", &world.site.page("/other", "<p>Elsewhere")]).await;
    assert!(said(&["text"]).await.contains("Elsewhere"));
    for word in ["Done: ", "Done earlier: "] {
        assert!(
            said(&["tabs", "close", "1", "--request-id", "close"])
                .await
                .starts_with(word)
        );
    }
    assert_eq!(world.json(&["tabs"]).await.as_array().unwrap().len(), 1);
    assert!(said(&["find", "size"]).await.contains(&size));

    said(&[
        "fill-form",
        &format!("{sum}=a=b"),
        &format!("check:{ok}"),
        &format!("select:{size}=M"),
    ])
    .await;
    let refused = world.run(&["select", &size, "XXL"]).await.exited(1).stdout;
    assert!(
        refused.contains("no option \"XXL\"") && refused.matches("did not run").count() == 1,
        "{refused}"
    );
    said(&["fill", &sum, "-5", "--submit"]).await;
    world.site.expect(&["answer", "form"]).await;
    assert_eq!(
        world.site.hits().last().unwrap().body,
        "sum=-5&ok=on&size=M"
    );
}

#[tokio::test]
async fn the_pointer_the_keys_and_the_history_all_have_a_command() {
    let world = Deployment::start("approval = \"none\"").await;
    let html = "<button onmouseover=\"record('hover'); this.onmouseover = null\" ondblclick=\"record('double')\" \
        oncontextmenu=\"record('right'); return false\">Target</button>\
        <button draggable=true ondragstart=\"event.dataTransfer.setData('text', 'card')\">Card</button>\
        <button ondragover='return false' ondrop=\"record(event.dataTransfer.getData('text')); return false\">Bin</button>\
        <input aria-label=Keys onkeydown=\"event.ctrlKey && event.key == 'k' && record('chord')\">\
        <input type=checkbox aria-label=Box onchange=record(this.checked)>\
        <input type=date aria-label=Day onchange=record(this.value)>\
        <input type=file hidden onchange='this.files[0].text().then(record)'>\
        <button onclick=\"$('[type=file]').click()\">Attach</button><p></p><div style=height:3000px></div>\
        <script>onscroll = () => setTimeout(() => $('p').textContent = 'More rows', 700)</script>";
    let page = world
        .run(&["open", &world.site.page("/page", html)])
        .await
        .succeeded()
        .stdout;
    let [target, card, bin, attach] =
        ["Target", "Card", "Bin", "Attach"].map(|name| ref_in(&page, "button", name));
    let [keys, day] = ["Keys", "Day"].map(|name| ref_in(&page, "textbox", name));
    let tick = ref_in(&page, "checkbox", "Box");
    let said = async |arguments: &[&str]| world.run(arguments).await.succeeded().stdout;
    std::fs::write(world.work.join("note.txt"), "hello").unwrap();

    let mut expected = Vec::new();
    for (arguments, record) in [
        (&["hover", &target][..], "hover"),
        (&["click", &target, "--double"], "double"),
        (&["click", &target, "--button", "right"], "right"),
        (&["drag", &card, &bin], "card"),
        (&["press", "Control+k", "--ref", &keys], "chord"),
        (&["check", &tick], "true"),
        (&["uncheck", &tick], "false"),
        (&["fill", &day, "2031-02-03"], "2031-02-03"),
        (
            &["upload", &attach, "note.txt", "--request-id", "attach"],
            "hello",
        ),
    ] {
        said(arguments).await;
        expected.push(record);
        world.site.expect(&expected).await;
    }
    let again = ["upload", &attach, "note.txt", "--request-id", "attach"];
    assert_eq!(world.json(&again).await["replayed"], true);
    std::fs::write(world.work.join("note.txt"), "other").unwrap();
    world.run(&again).await.failed_saying(&["another action"]);
    said(&["scroll"]).await;
    said(&["wait", "More rows"]).await;
    assert!(
        !said(&["observe", "--interactive"])
            .await
            .contains("More rows")
    );
    let part = said(&["observe", &card]).await;
    assert!(part.contains("Card") && !part.contains("Bin"), "{part}");
    assert!(said(&["logs", "network"]).await.contains("/record/chord"));
    said(&["screenshot", "card.jpg", "--ref", &card]).await;
    assert!(
        std::fs::read(world.work.join("card.jpg"))
            .unwrap()
            .starts_with(b"\xff\xd8")
    );

    said(&["navigate", &world.site.page("/next", "<h1>Next</h1>")]).await;
    for (command, words) in [("back", "Attach"), ("forward", "Next"), ("reload", "Next")] {
        assert!(said(&[command]).await.contains(words), "{command}");
    }
}

#[tokio::test]
async fn an_approval_for_the_session_covers_that_button_only_and_a_dry_run_sends_nothing() {
    let world =
        Deployment::start("[profiles.rehearsal]\norigins = [\"{site}\"]\ndry_run = true").await;
    let html = "<button onclick=\"record('next')\">Next</button><button onclick=\"record('paid')\">Pay</button>\
        <input aria-label=Note oninput=\"record('saved', this.value)\">";
    let url = world.site.page("/page", html);
    let page = world.run(&["open", &url]).await.succeeded().stdout;
    let [next, pay] = ["Next", "Pay"].map(|name| ref_in(&page, "button", name));
    let asked = async |target| {
        world
            .run(&["click", target, "--json"])
            .await
            .exited(3)
            .json()["action_id"]
            .take()
    };
    let id = asked(&next).await;
    let said = world
        .run(&["approve", id.as_str().unwrap(), "--for-session"])
        .await
        .succeeded()
        .stdout;
    assert!(said.contains("again without asking"), "{said}");
    world.json(&["continue", id.as_str().unwrap()]).await;
    world.json(&["click", &next]).await;
    let id = asked(&pay).await;
    world.json(&["cancel", id.as_str().unwrap()]).await;
    world
        .run(&["approve", id.as_str().unwrap()])
        .await
        .failed_saying(&["cancel"]);

    let page = world
        .run(&["open", &url, "--profile", "rehearsal"])
        .await
        .succeeded()
        .stdout;
    world
        .run(&["click", &ref_in(&page, "button", "Pay")])
        .await
        .failed_saying(&["dry run", "did not run"]);
    let said = world
        .run(&["fill", &ref_in(&page, "textbox", "Note"), "draft"])
        .await
        .succeeded()
        .stdout;
    assert!(
        said.contains("Dry run, not sent: POST") && said.contains("/record/saved"),
        "{said}"
    );
    assert_eq!(world.site.records(), ["next", "next"]);
}

#[tokio::test]
async fn nothing_that_a_page_or_an_agent_wrote_can_steer_the_terminal() {
    let world = Deployment::start("").await;
    let script = r"const bad = 'x\x1b[2J\x9b1m\u202e\u2066\ry'; document.title = $('#total').textContent = $('[name=to]').value = bad;
        $('button').append(bad); console.log(bad);";
    let url = world
        .site
        .page("/page", &format!("{CHECKOUT}<script>{script}</script>"));
    let mut runs = vec![
        world
            .run(&["open", &url, "--actor", "a\u{202e}b"])
            .await
            .succeeded(),
    ];
    let (_, rest) = runs[0].stdout.split_once("button \"Pay").unwrap();
    let pay = testkit::first_ref(rest).unwrap();
    for arguments in [
        &["click", &pay][..],
        &["approvals"],
        &["text"],
        &["logs", "console"],
        &["audit"],
        &["handoff", "\x1b[2J"],
        &["status"],
    ] {
        for mode in [&[][..], &["--json"]] {
            runs.push(
                world
                    .run(&[arguments, mode, &["--actor", "a\u{202e}b"]].concat())
                    .await,
            );
        }
    }
    assert!(
        runs[3].stdout.contains("Pay"),
        "the approval was shown: {:?}",
        runs[3]
    );
    for ran in runs {
        let steers = |c: char| {
            (c.is_control() && c != '\n')
                || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
        };
        assert!(
            !ran.stdout.contains(steers) && !ran.stderr.contains(steers),
            "{ran:?}"
        );
    }
}

#[tokio::test]
async fn watching_shows_each_new_action_and_reviewing_decides_it() {
    let world = Deployment::start("").await;
    let session = world.open(CHECKOUT).await;
    let mut watch = world
        .command(&["approvals", "--watch", "--json"])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut news = BufReader::new(watch.stdout.take().unwrap()).lines();
    let mut review = world
        .command(&["review"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let mut cards = BufReader::new(review.stdout.take().unwrap()).lines();
    let pay = session.locate("button", "Pay").await.unwrap();
    let mut ask = async || {
        let id = session
            .act(action::click(&pay))
            .prepare()
            .await
            .unwrap()
            .action_id;
        assert!(
            tokio::time::timeout(TIMEOUT, news.next_line())
                .await
                .unwrap()
                .unwrap()
                .unwrap()
                .contains(&id)
        );
        while !tokio::time::timeout(TIMEOUT, cards.next_line())
            .await
            .unwrap()
            .unwrap()
            .unwrap()
            .contains(&id)
        {}
        id
    };
    // A card that no longer waits makes way for the next by itself.
    session.agent().cancel(&ask().await).await.unwrap();

    for (answer, status) in [
        ("a bit much\nno, not today\n", Status::Canceled),
        ("y\n", Status::Succeeded),
    ] {
        let id = ask().await;
        review
            .stdin
            .as_mut()
            .unwrap()
            .write_all(answer.as_bytes())
            .await
            .unwrap();
        let step = session
            .agent()
            .execute(id)
            .wait_for_approval(TIMEOUT)
            .await
            .unwrap();
        assert_eq!(step.status(), status);
        assert!(
            step.failure()
                .is_none_or(|failure| failure.message.contains("not today"))
        );
    }
    assert_eq!(world.site.records(), ["paid"]);
}

#[tokio::test]
async fn a_sign_in_made_through_login_is_there_for_the_next_session() {
    let world =
        Deployment::start("[profiles.shop]\nstorage = \"persistent\"\norigins = [\"{site}\"]")
            .await;
    let url = world
        .site
        .page("/sign-in", "<button style='position:fixed;inset:0' onclick=\"fetch('/record/in').then(() => record('kept'))\">Sign in</button>");
    world.site.serve(
        "/record/in",
        &[("set-cookie", "user=pat; Path=/; Max-Age=3600")],
        "",
    );
    world
        .run(&["login", "default", &url])
        .await
        .failed_saying(&["storage = \"persistent\""]);

    let approver = world.approver().await;
    let person = async {
        let asking = async || {
            approver
                .survey(false, 1)
                .await
                .unwrap()
                .0
                .pop()
                .filter(|session| session.handoff.is_some())
        };
        let id = eventually("login asked for a person", asking)
            .await
            .session_id;
        approver.control(&id, Control::TakeOver).await.unwrap();
        approver
            .send_input(&id, click_at(20.0, 20.0))
            .await
            .unwrap();
        world.site.expect(&["in", "kept"]).await;
        approver.control(&id, Control::Release).await.unwrap();
    };
    let arguments = ["login", "shop", &url];
    let (login, ()) = tokio::join!(world.run(&arguments), person);
    assert!(login.succeeded().stderr.contains("http://127.0.0.1:"));

    world
        .json(&[
            "open",
            &world.site.page("/account", ""),
            "--profile",
            "shop",
        ])
        .await;
    assert_eq!(
        world.site.hits().last().unwrap().headers["cookie"],
        "user=pat"
    );
}

fn click_at(x: f64, y: f64) -> Vec<countersign_client::v1::HumanInput> {
    use countersign_client::v1::{HumanInput, PointerInput, PointerPhase, human_input::Kind};
    let input = |(phase, buttons): (PointerPhase, u32)| HumanInput {
        kind: Some(Kind::Pointer(PointerInput {
            phase: phase.into(),
            x,
            y,
            buttons,
            click_count: 1,
            ..Default::default()
        })),
    };
    [(PointerPhase::Down, 1), (PointerPhase::Up, 0)]
        .map(input)
        .into()
}
