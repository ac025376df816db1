//! A selector stands for one element, and is no way to learn what a snapshot hides.

use countersign_proto::v1::action::Kind;
use countersign_proto::v1::{self, ObserveOptions, Reason, View};

use super::rig::*;

const FORM: &str = "<label>Mail <input id=mail name=user[mail] placeholder=you@example onclick=did('mail')></label>\
    <input type=password id=password><input type=hidden name=csrf value=abc123>\
    <button data-testid=go onclick=did('go')><span>Sign in</span></button><button hidden>Sign in</button>\
    <button onclick=did('help')>Sign in help</button><p id=echo></p>";

#[tokio::test]
async fn each_form_of_selector_reaches_its_one_element() {
    let rig = Rig::new().await;
    let cases = [
        ("#mail", "mail"),
        ("css=input[name='user[mail]']", "mail"),
        ("getByLabel('mail')", "mail"),
        ("page.getByPlaceholder(\"you@\")", "mail"),
        ("getByTestId('go')", "go"),
        ("text=\"Sign in\"", "go"),
        ("role=button[name=\"Sign in\"]", "go"),
        (
            "getByRole('button', { name: 'Sign in', exact: true })",
            "go",
        ),
        ("getByRole('button', { name: 'HELP' })", "help"),
        ("button:has-text('help')", "help"),
        ("text=in help", "help"),
    ];
    each(cases, async |(selector, report)| {
        rig.open(FORM).await;
        rig.act(click(selector)).await.unwrap();
        rig.expect(selector, &[report]).await;
    })
    .await;

    for (selector, reason, words) in [
        ("button", Reason::Invalid, "matches 2 elements"),
        ("#absent", Reason::NotFound, "Nothing on show"),
        ("[name=csrf]", Reason::NotFound, "Nothing on show"),
        ("//button[1]", Reason::Invalid, "neither a ref"),
    ] {
        assert_fails(rig.act(click(selector)).await, reason, words);
    }
}

#[tokio::test]
async fn a_selector_cannot_test_a_token_or_a_secret() {
    let rig = Rig::new().await;
    rig.open(&format!(
        "{FORM}<script>onCue(() => echo.title = echo.textContent = password.value)</script>"
    ))
    .await;
    for selector in [
        "body:has([value^=a]) #mail",
        "body:has([ VALUE ^= 'a' ]) #mail",
        "body:has([v\\61lue^=a]) #mail",
        "body:has([value/*]*/^=a]) #mail",
        "body:has([id='[value^=a]'], [*|value^=a]) #mail",
        "a[href*=token]",
    ] {
        assert_fails(
            rig.act(click(selector)).await,
            Reason::Invalid,
            "only these attributes",
        );
    }

    rig.act(Kind::Fill(fill("#password", "orchid-71-zk")))
        .await
        .unwrap();
    rig.act(click("text=help")).await.unwrap();
    rig.cue().await;
    for selector in ["text=orc", "text=xyz", "p:has-text('o')", "[title^=o]"] {
        assert_fails(
            rig.act(click(selector)).await,
            Reason::Denied,
            "shows a secret",
        );
    }
    rig.act(click("#mail")).await.unwrap();
}

#[tokio::test]
async fn a_control_that_was_relabelled_is_refused_by_its_selector_too() {
    let rig = Rig::new().await;
    rig.open("<button id=x onclick=did('ran')>Save</button><script>onCue(() => x.textContent = 'Delete')</script>").await;
    rig.cue().await;
    assert_fails(rig.act(click("#x")).await, Reason::Stale, "Delete");
}

#[tokio::test]
async fn a_reading_can_be_cut_by_selector_depth_and_count() {
    let rig = Rig::new().await;
    let items: String = (0..5)
        .map(|n| format!("<li><a href=/{n}>needle {n}</a>"))
        .collect();
    rig.open(&format!("<h1>Top</h1><ul id=all>{items}</ul>"))
        .await;
    let read = async |options: ObserveOptions| rig.look(options).await.unwrap().snapshot;
    let within = |view: View| ObserveOptions {
        view: view.into(),
        r#ref: "#all".into(),
        ..Default::default()
    };

    for view in [View::Full, View::Text] {
        let part = read(within(view)).await;
        assert!(part.contains("needle 4") && !part.contains("Top"), "{part}");

        let first = read(ObserveOptions {
            find: "needle".into(),
            max_matches: 2,
            ..within(view)
        })
        .await;
        assert!(
            first.matches("needle").count() == 2 && first.contains("3 more"),
            "{first}"
        );
    }
    let shallow = read(ObserveOptions {
        depth: 1,
        ..Default::default()
    })
    .await;
    assert!(
        shallow.contains("Top") && !shallow.contains("needle"),
        "{shallow}"
    );

    let options = v1::ScreenshotOptions {
        r#ref: "h1".into(),
        ..Default::default()
    };
    rig.driver.screenshot(&options, &budget()).await.unwrap();
}
