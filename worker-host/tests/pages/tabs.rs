//! Tabs, popups and dialogs.

use countersign_proto::v1::action::Kind;
use countersign_proto::v1::{self, Dispatch, Observation, Reason, View};

use super::rig::*;

fn select_tab(id: &str) -> Kind {
    Kind::SelectTab(v1::SelectTab { tab_id: id.into() })
}

fn close_tab() -> Kind {
    Kind::CloseTab(v1::CloseTab::default())
}

#[track_caller]
fn assert_dialog(seen: &Observation, kind: &str, message: &str) {
    let dialog = seen
        .dialog
        .as_ref()
        .unwrap_or_else(|| panic!("no dialog in {seen:?}"));
    assert_eq!(
        (dialog.r#type.as_str(), dialog.message.as_str()),
        (kind, message)
    );
}

#[tokio::test]
async fn a_result_names_the_tab_that_it_opened() {
    let rig = Rig::new().await;
    let across = rig.page("/second", GO);
    let cases = [
        "<a target=_blank href=/second>Next</a>".to_owned(),
        format!("<a target=_blank rel=opener href={across}>Next</a>"),
        format!("<button onclick=\"window.open('{across}', 'w', 'width=400,height=300')\">Next</button>"),
        "<button onclick=\"setTimeout(() => window.open('/second'), 100)\">Next</button>".into(),
        "<button onclick=\"window.open().location = '/second'\">Next</button>".into(),
        "<button onclick=\"const w = window.open(); w.document.write('<button>Go</button>'); w.document.close(); w.onclick = () => did('go')\">Next</button>".into(),
        "<form method=post target=_blank action=/second><button>Next</button></form>".into(),
    ];
    each(cases, async |html| {
        rig.open(&html).await;
        let outcome = rig
            .run(click(&rig.find("Next").await))
            .await
            .unwrap()
            .outcome;
        let [opened] = &outcome.opened_tab_ids[..] else {
            panic!("{outcome:?}")
        };
        assert_has(&rig.act(select_tab(opened)).await.unwrap().snapshot, "Go");
        rig.click("Go").await.unwrap();
        rig.expect(&html, &["go"]).await;
        let back = rig.act(close_tab()).await.unwrap();
        assert_eq!((back.tab_id.as_str(), back.tabs.len()), ("t1", 1));
    })
    .await;
}

#[tokio::test]
async fn a_click_that_closes_its_own_popup_has_succeeded() {
    let rig = Rig::new().await;
    rig.page(
        "/done",
        "<script>opener.postMessage('in', '*'); close()</script>",
    );
    let cases = [
        "<button onclick=\"opener.postMessage('in', '*'); window.close()\">Allow</button>",
        "<button onmousedown=\"opener.postMessage('in', '*'); window.close()\">Allow</button>",
        "<form method=post action=/done><button>Allow</button></form>",
    ];
    each(cases, async |html| {
        let popup = rig.page("/popup", html);
        rig.open(&format!(
            "<button onclick=window.open('{popup}')>Sign in</button><script>onmessage = e => did(e.data)</script>"
        ))
        .await;
        let tabs = rig.click("Sign in").await.unwrap().tabs;
        rig.act(select_tab(&tabs.last().unwrap().tab_id)).await.unwrap();
        let after = rig.click("Allow").await.unwrap();
        rig.expect(html, &["in"]).await;
        assert_eq!((after.tab_id.as_str(), after.tabs.len()), ("t1", 1));
    })
    .await;
}

#[tokio::test]
async fn tabs_keep_their_own_refs_and_their_limit() {
    let rig = Rig::new().await;
    rig.set_limits(v1::SessionLimits {
        tabs: 2,
        ..Default::default()
    });
    rig.open(GO).await;
    let first = rig.find("Go").await;
    let url = rig.page(
        "/other",
        "<script>document.title = 'Other'</script><button onclick=\"did('other'); window.open()\">Go</button>",
    );
    let opened = rig.act(Kind::OpenTab(v1::OpenTab { url })).await.unwrap();
    assert_eq!(
        opened
            .tabs
            .iter()
            .map(|tab| (tab.title.as_str(), tab.selected))
            .collect::<Vec<_>>(),
        [("case", false), ("Other", true)]
    );
    assert_fails(rig.act(click(&first)).await, Reason::Stale, "selected tab");
    assert_fails(
        rig.act(Kind::OpenTab(v1::OpenTab::default())).await,
        Reason::Busy,
        "Close one",
    );
    assert_has(
        &rig.click("Go").await.unwrap().warnings.concat(),
        "beyond the limit",
    );
    assert_fails(rig.act(select_tab("t9")).await, Reason::NotFound, "t1, t2");
    rig.act(select_tab("t1")).await.unwrap();
    rig.act(click(&first)).await.unwrap();
    rig.expect("one click in each", &["other", "go"]).await;
    rig.act(close_tab()).await.unwrap();
    rig.set_limits(v1::SessionLimits {
        tabs: 1,
        ..Default::default()
    });
    assert_eq!(rig.act(close_tab()).await.unwrap().url, "about:blank");
}

#[tokio::test]
async fn a_dialog_is_reported_at_once_and_takes_its_answer() {
    let rig = Rig::new().await;
    let button = |event: &str, code: &str| format!("<button on{event}=\"{code}\">Go</button>");
    let frame = rig.page("/frame", &button("click", "did(confirm('Sure?'))"));
    rig.slow("/rows", "", 100);
    let cases = [
        (button("click", "did(prompt('Sure?', 'draft'))"), "prompt", true, Some("tæx"), "tæx"),
        (button("click", "did(prompt('Sure?', 'draft'))"), "prompt", true, None, "draft"),
        (button("click", "did(prompt('Sure?'))"), "prompt", false, None, "null"),
        (button("click", "did(confirm('Sure?'))"), "confirm", false, None, "false"),
        (button("mousedown", "did(confirm('Sure?'))"), "confirm", true, None, "true"),
        (button("click", "setTimeout(() => did(alert('Sure?')), 50)"), "alert", true, None, "undefined"),
        (
            button("click", "fetch('/rows').then(r => r.text()).then(() => did(confirm('Sure?')))"),
            "confirm",
            true,
            None,
            "true",
        ),
        (
            "<form method=post action=/did/sent onsubmit=\"return confirm('Sure?')\"><button>Go</button></form>".into(),
            "confirm",
            true,
            None,
            "sent",
        ),
        ("<a href=/did/left onclick=\"return confirm('Sure?')\">Go</a>".into(), "confirm", true, None, "left"),
        (format!("<iframe src={frame}></iframe>"), "confirm", true, None, "true"),
    ];
    each(cases, async |(html, kind, accept, text, report)| {
        rig.open(&html).await;
        let go = rig.find("Go").await;
        assert_dialog(&rig.act(click(&go)).await.unwrap(), kind, "Sure?");
        assert_fails(rig.act(click(&go)).await, Reason::DialogOpen, "dismiss");
        assert_eq!(
            rig.act(answer_dialog(accept, text)).await.unwrap().dialog,
            None
        );
        rig.expect(&html, &[report]).await;
    })
    .await;
    assert_fails(
        rig.act(answer_dialog(true, None)).await,
        Reason::DriverRejected,
        "No dialog",
    );

    rig.open("<input aria-label=Name onkeydown=\"did(confirm('Sure?'))\">")
        .await;
    rig.click("Name").await.unwrap();
    assert_dialog(&rig.act(press("Enter")).await.unwrap(), "confirm", "Sure?");
    rig.act(answer_dialog(true, None)).await.unwrap();
    rig.expect("on a key", &["true"]).await;
}

#[tokio::test]
async fn dialogs_during_a_load_and_on_leaving_hang_nothing() {
    let rig = Rig::new().await;
    let url = rig.page(
        "/greets",
        &format!("<script>alert('One'); onload = () => alert('Two')</script>{GO}"),
    );
    assert_dialog(&rig.act(navigate(&url)).await.unwrap(), "alert", "One");
    let prepared = rig.prepare(answer_dialog(true, None)).await.unwrap();
    assert_dialog(
        &rig.act(answer_dialog(true, None)).await.unwrap(),
        "alert",
        "Two",
    );
    assert_eq!(
        rig.approve(&prepared).await.0,
        Dispatch::NotDispatched,
        "an answer is for one dialog"
    );
    assert_has(
        &rig.act(answer_dialog(false, None)).await.unwrap().snapshot,
        "Go",
    );
    rig.click("Go").await.unwrap();
    rig.expect("after the greetings", &["go"]).await;

    let away = format!("{}/did/left", rig.origin);
    for by_link in [true, false] {
        rig.open(&format!(
            "{GO}<a href={away}>Leave</a><script>onbeforeunload = e => e.preventDefault()</script>"
        ))
        .await;
        rig.click("Go").await.unwrap();
        for (accept, shown) in [(false, "Leave"), (true, "Recorded")] {
            let asked = if by_link {
                rig.click("Leave").await
            } else {
                rig.act(navigate(&away)).await
            };
            assert_dialog(&asked.unwrap(), "beforeunload", "");
            rig.act(answer_dialog(accept, None)).await.unwrap();
            assert_has(&rig.observe(View::Full).await.snapshot, shown);
        }
        rig.expect("left once", &["go", "left"]).await;
    }

    rig.open(&format!(
        "{GO}<script>onbeforeunload = e => e.preventDefault()</script>"
    ))
    .await;
    rig.click("Go").await.unwrap();
    assert_dialog(&rig.act(close_tab()).await.unwrap(), "beforeunload", "");
    assert_eq!(
        rig.act(answer_dialog(true, None)).await.unwrap().url,
        "about:blank"
    );
}
