//! What was written for Playwright MCP: its options, and its further tools and arguments.

use countersign_client::Home;
use serde_json::{Value, json};

use crate::harness::{Deployment, Mcp, Site, command, descendants, eventually, is_running, run};
use crate::mcp::visit;

fn step(tool: &str, arguments: Value) -> Value {
    json!({ "tool": tool, "arguments": arguments })
}

#[tokio::test]
async fn options_make_a_profile_that_no_other_server_gets_or_replaces() {
    let (folder, site) = (tempfile::tempdir().unwrap(), Site::start().await);
    let home = Home::at(folder.path().join("home"));
    let cookie = json!({ "name": "who", "value": "dana", "domain": "127.0.0.1", "path": "/", "expires": -1 });
    let state = json!({ "cookies": [cookie], "origins": [] });
    std::fs::write(folder.path().join("state.json"), state.to_string()).unwrap();
    let server = |flags: &[&str]| {
        let mut server = command(&home, &[&["mcp", "--allow", &site.origin], flags].concat());
        server.current_dir(folder.path());
        server
    };
    let flags = [
        "--headless",
        "--viewport-size=900x640",
        "--storage-state=state.json",
        "--output-dir=out",
        "--image-responses=omit",
    ];
    let shows = "<p></p><script>document.querySelector('p').append(`${innerWidth} (${document.cookie})`)</script>";

    let (mut first, mut same) = (
        Mcp::start(server(&flags)).await,
        Mcp::start(server(&flags)).await,
    );
    for mcp in [&mut first, &mut same] {
        let page = visit(mcp, &site, shows).await.text;
        assert!(page.contains("900 (who=dana)"), "{page}");
    }
    let elsewhere = json!({ "url": "http://127.0.0.1:1/" });
    let advice = first.refused("browser_navigate", elsewhere).await.text;
    assert!(advice.contains("this server's options"), "{advice}");
    let picture = first.ok("browser_take_screenshot", json!({})).await;
    assert_eq!(picture.content.as_array().unwrap().len(), 1);
    assert_eq!(folder.path().join("out").read_dir().unwrap().count(), 1);

    let mut plain = Mcp::start(server(&[])).await;
    assert!(
        visit(&mut plain, &site, shows)
            .await
            .text
            .contains("1280 ()")
    );
    let mut other = Mcp::start(server(&["--blocked-origins", &site.origin])).await;
    let refused = other
        .refused("browser_navigate", json!({ "url": site.origin }))
        .await;
    assert!(
        refused
            .text
            .contains("other settings than --blocked-origins"),
        "{refused:?}"
    );

    let up = descendants(first.pid())[0].0;
    for mcp in [first, same, plain, other] {
        mcp.hang_up().await;
    }
    eventually("up ended", async || (!is_running(up)).then_some(())).await;

    std::fs::write(
        home.path().join("config.toml"),
        "[profiles.default]\ndry_run = true",
    )
    .unwrap();
    let refused = run(server(&["--user-agent=Bot"]), "").await;
    refused.failed_saying(&["--user-agent", "config.toml", "`user_agent`"]);
}

#[tokio::test]
async fn a_batch_stops_at_the_first_failure_or_card_and_runs_no_step_twice() {
    let world = Deployment::start("approval = \"write\"").await;
    let mut mcp = world.mcp("0s").await;
    assert_eq!(
        mcp.ok("browser_status", json!({})).await.facts["open"],
        false
    );
    let html = "<input id=note><button onclick=\"record(note.value)\">Save</button>";
    let open = step(
        "browser_navigate",
        json!({ "url": world.site.page("/page", html) }),
    );
    let write = |text: &str| step("browser_type", json!({ "target": "#note", "text": text }));
    let click = |target: &str| step("browser_click", json!({ "target": target }));

    let wrong = json!({ "steps": [open, step("browser_click", json!({}))] });
    assert!(
        mcp.refused("browser_batch", wrong)
            .await
            .text
            .contains("step 2")
    );
    assert!(world.site.hits().is_empty());
    let failed = json!({ "steps": [open, click("#absent"), click("button")] });
    assert_eq!(
        mcp.refused("browser_batch", failed).await.facts["steps_done"],
        1
    );

    let steps = json!({ "steps": [write("first"), click("text=Save"), write("second"), click("text=Save")] });
    let asked = mcp.ok("browser_batch", steps.clone()).await;
    assert_eq!(
        (asked.status(), &asked.facts["steps_done"]),
        ("awaiting_approval", &json!(1))
    );
    let status = mcp.ok("browser_status", json!({})).await;
    assert_eq!(
        status.facts["awaiting_approval"],
        json!([asked.action_id()])
    );

    let early = mcp.ok("browser_batch", steps.clone()).await;
    assert_eq!(
        (early.action_id(), &early.facts["replayed"]),
        (asked.action_id(), &json!(true))
    );

    world.json(&["approve", asked.action_id()]).await;
    let again = mcp.ok("browser_batch", steps).await;
    assert!(
        again.status() == "succeeded" && again.text.contains("No later step ran"),
        "{again:?}"
    );
    assert_eq!(world.site.records(), ["first"]);
}

#[tokio::test]
async fn a_dropped_file_is_held_like_an_upload_and_readings_go_to_files_whole() {
    let world = Deployment::start("approval = \"write\"").await;
    let folder = tempfile::tempdir().unwrap();
    let mut server = world.command(&["mcp", "--wait-approval=0s"]);
    server.current_dir(folder.path());
    let mut mcp = Mcp::start(server).await;
    let zone = "<div id=zone ondragover=event.preventDefault() \
                ondrop=\"event.dataTransfer.files[0].text().then(record)\">Drop here</div>";
    let rows: String = (0..1500)
        .map(|n| format!("<p>A row with the number {n}</p>"))
        .collect();
    visit(&mut mcp, &world.site, &format!("{zone}{rows}")).await;

    std::fs::write(folder.path().join("page.yml"), "mine").unwrap();
    let saved = mcp
        .ok("browser_snapshot", json!({ "filename": "page.yml" }))
        .await;
    let whole = std::fs::read_to_string(saved.facts["files"][0].as_str().unwrap()).unwrap();
    assert!(whole.contains("Drop here") && whole.contains("number 1499"));
    mcp.refused("browser_snapshot", json!({ "filename": "../page.yml" }))
        .await;
    let found = mcp
        .ok(
            "browser_find",
            json!({ "regex": "number \\d+", "maxResults": 3 }),
        )
        .await;
    assert_eq!(found.text.matches("A row").count(), 3);

    let asked = mcp
        .ok(
            "browser_drop",
            json!({ "target": "#zone", "paths": ["page.yml"] }),
        )
        .await;
    assert_eq!(
        (asked.status(), world.site.records().len()),
        ("awaiting_approval", 0)
    );
    world.json(&["approve", asked.action_id()]).await;
    world.site.expect(&["mine"]).await;

    let listed = mcp.ok("browser_network_requests", json!({})).await.text;
    assert!(listed.contains("1. [GET]"), "{listed}");
    let one = mcp
        .ok("browser_network_request", json!({ "index": 1 }))
        .await
        .text;
    assert!(
        one.contains("/page => 200") && one.contains("Type: document"),
        "{one}"
    );
    mcp.refused(
        "browser_network_request",
        json!({ "index": 1, "part": "request-headers" }),
    )
    .await;
}

#[tokio::test]
async fn init_installs_an_entry_that_reaches_the_allowed_site_and_replaces_no_policy() {
    let (folder, site) = (tempfile::tempdir().unwrap(), Site::start().await);
    let home = Home::at(folder.path().join("home"));
    let init = |flags: &[&str]| {
        let mut init = command(
            &home,
            &[&["init", "claude-code", "--install"], flags].concat(),
        );
        init.current_dir(folder.path());
        run(init, "")
    };
    init(&["--allow", &site.origin, "--skill=skills"])
        .await
        .succeeded();
    assert!(folder.path().join("skills/countersign/SKILL.md").exists());
    init(&["--allow=http://localhost:1"])
        .await
        .failed_saying(&["stays as it is"]);
    assert!(
        init(&[])
            .await
            .succeeded()
            .stdout
            .contains("has it already")
    );

    let settings = std::fs::read(folder.path().join(".mcp.json")).unwrap();
    let entry =
        serde_json::from_slice::<Value>(&settings).unwrap()["mcpServers"]["countersign"].take();
    let mut server = tokio::process::Command::new(entry["command"].as_str().unwrap());
    server
        .arg(entry["args"][0].as_str().unwrap())
        .arg("--wait-approval=0s");
    server.env(
        "COUNTERSIGN_HOME",
        entry["env"]["COUNTERSIGN_HOME"].as_str().unwrap(),
    );

    let mut mcp = Mcp::start(server).await;
    visit(&mut mcp, &site, crate::harness::CHECKOUT).await;
    let asked = mcp.ok("browser_click", json!({ "target": "button" })).await;
    assert!(asked.text.contains("which writes to"), "{asked:?}");

    let up = descendants(mcp.pid())[0].0;
    mcp.hang_up().await;
    eventually("up ended", async || (!is_running(up)).then_some(())).await;
}

#[tokio::test]
async fn the_command_line_drops_and_emulates_also_in_a_frame_of_another_site() {
    let world = Deployment::start("approval = \"none\"").await;
    let other = world.site.origin.replace("127.0.0.1", "localhost");
    let settings = std::fs::read_to_string(&world.config).unwrap();
    std::fs::write(
        &world.config,
        settings.replace("origins = [", &format!("origins = [\"{other}\", ")),
    )
    .unwrap();
    world.json(&["policy", "reload"]).await;

    let scheme = "<style>i { display: none } @media (prefers-color-scheme: dark) { i { display: block } }</style><i>Dark</i>";
    world.site.page("/frame", scheme);
    let html = format!(
        "<iframe src={other}/frame></iframe><div id=zone ondragover=event.preventDefault() \
         ondrop=\"record(event.dataTransfer.files[0].name + event.dataTransfer.getData('text/plain'))\">Zone</div>"
    );
    world
        .json(&["open", &world.site.page("/page", &html)])
        .await;
    world.json(&["emulate", "--color-scheme=dark"]).await;
    for _ in 0..2 {
        let shows = async || {
            world
                .run(&["observe"])
                .await
                .stdout
                .contains("Dark")
                .then_some(())
        };
        eventually("the frame is dark", shows).await;
        world.json(&["reload"]).await;
    }

    std::fs::write(world.work.join("a"), "content").unwrap();
    let drop = ["drop", "#zone", "a", "--text=b", "--request-id=1"];
    world.json(&drop).await;
    assert_eq!(world.json(&drop).await["replayed"], true);
    world.site.expect(&["ab"]).await;
}
