//! A ref stands for the control that the agent read about, under that role and name.

use countersign_proto::v1::{ObserveOptions, Reason};

use super::rig::*;

async fn read_then(rig: &Rig, html: &str, change: &str) -> String {
    rig.open(&format!(
        "{html}<p>Elsewhere</p><script>onCue(() => {{ {change} }})</script>"
    ))
    .await;
    let reference = rig.find("Show").await;
    rig.cue().await;
    reference
}

#[tokio::test]
async fn a_control_that_was_relabelled_since_the_agent_read_it_is_refused() {
    let rig = Rig::new().await;
    let rename = "x.textContent = 'Publish'";
    let cases = [
        (
            "<input type=checkbox id=c onclick=did(1)><label for=c id=x>Show</label>",
            rename,
            r#"was the checkbox "Show" when you read it, and is now the checkbox "Publish""#,
        ),
        (
            "<button id=x onclick=did(1)>Show</button>",
            rename,
            "Publish",
        ),
        ("<div id=x onclick=did(1)>Show</div>", rename, "Publish"),
        (
            "<button id=x onclick=did(1)>Show 3 orders</button>",
            "x.textContent = 'Show 4 orders'",
            "4 orders",
        ),
        (
            "<a id=x href=/did/1>Show</a>",
            "x.role = 'button'",
            r#"now the button "Show""#,
        ),
    ];
    each(cases, async |(html, change, words)| {
        let reference = read_then(&rig, html, change).await;
        assert_fails(rig.run(click(&reference)).await, Reason::Stale, words);
        assert_fails(rig.prepare(click(&reference)).await, Reason::Stale, words);

        // The host sees the new label in a search for something else, but the agent does not.
        let search = ObserveOptions {
            find: "Elsewhere".into(),
            ..Default::default()
        };
        rig.look(search).await.unwrap();
        assert_fails(rig.run(click(&reference)).await, Reason::Stale, words);
        rig.expect(html, &[]).await;

        rig.snapshot().await;
        rig.act(click(&reference)).await.unwrap();
        rig.expect(html, &["1"]).await;
    })
    .await;
}

#[tokio::test]
async fn a_label_that_a_result_showed_or_that_only_aged_refuses_nothing() {
    let rig = Rig::new().await;
    rig.open("<button onclick=\"did(this.textContent); this.textContent = 'Hide'\">Show</button>")
        .await;
    let toggle = rig.find("Show").await;
    assert_has(&rig.act(click(&toggle)).await.unwrap().snapshot, "Hide");
    rig.act(click(&toggle)).await.unwrap();
    rig.expect("a toggle", &["Show", "Hide"]).await;

    let names = [
        ("Show edit of 1 minute ago", "Show edit of 2 minutes ago"),
        ("Show inbox (3)", "Show inbox (4)"),
    ];
    each(names, async |(before, after)| {
        let html = format!("<button id=x onclick=did(1)>{before}</button>");
        let reference = read_then(&rig, &html, &format!("x.textContent = '{after}'")).await;
        rig.act(click(&reference)).await.unwrap();
        rig.expect(before, &["1"]).await;
    })
    .await;
}

#[tokio::test]
async fn an_icon_keeps_its_name_when_our_pointer_makes_its_label_appear() {
    let rig = Rig::new().await;
    rig.open(
        "<style>a { padding: 20px } a:not(:hover) span { display: none }</style>
        <a href=# title='Edit this page [e]' onclick=did('edit')><span>Edit</span></a>",
    )
    .await;

    rig.click("Edit this page").await.unwrap();
    rig.expect("icon", &["edit"]).await;
}
