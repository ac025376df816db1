//! What is typed into a password, card or code field, and a named secret in any field, never comes
//! back.

use countersign_proto::v1::action::Kind;
use countersign_proto::v1::{self, Reason, ScreenshotOptions, View};

use super::rig::*;

const TYPED: &str = "orchid-71-zk";

/// All that the driver will say about the page, and about a click on "Pay".
pub async fn everything(rig: &Rig) -> String {
    let mut said = String::new();
    for view in [View::Full, View::Interactive, View::Text] {
        said += &format!("{:?}", rig.observe(view).await);
    }
    let prepared = rig
        .prepare(click(&rig.find("\"Pay\"").await))
        .await
        .unwrap();
    // The digits of a time could pass for a short secret.
    let mut logs = rig.driver.logs();
    logs.messages.iter_mut().for_each(|entry| entry.time = None);
    logs.requests.iter_mut().for_each(|entry| entry.time = None);
    said + &format!("{:?} {logs:?}", prepared.binding())
}

async fn fill_named(rig: &Rig, field: &str) -> Result<v1::Observation, countersign_proto::Failure> {
    rig.act(Kind::Fill(v1::Fill {
        secret: "login".into(),
        ..fill(&rig.find(field).await, "")
    }))
    .await
}

#[tokio::test]
async fn a_secret_field_never_shows_its_value() {
    let rig = Rig::new().await;
    let cases = [
        ("type=password", "fern-28-ql"),
        ("autocomplete=current-password", "moss-39-wd"),
        ("autocomplete=cc-number", "4111111111111111"),
        ("autocomplete=cc-csc", "737"),
        ("autocomplete=one-time-code", "902713"),
        ("name=cardNumber", "5500005555555559"),
        ("name=card", "4012888888881881"),
        ("name=cvv", "848"),
        ("placeholder='Verification code'", "615243"),
        ("style=-webkit-text-security:disc", "reed-40-kc"),
    ];
    each(cases, async |(attributes, text)| {
        // The value is set by the page, so that only the kind of field can tell.
        rig.open(&format!(
            "<form><input aria-label=Field {attributes} value={text}><button>Pay</button></form>\
             <button onclick=\"$('input').type = 'text'; $('input').style = ''\">Show</button>"
        ))
        .await;
        rig.click("Show").await.unwrap();
        let said = everything(&rig).await;
        assert_has(&said, "[secret]");
        assert_lacks(&said, &format!(": {text}"));
        assert_lacks(&said, &format!("\"{text}\""));
        assert_lacks(&said, &format!("{text} Pay"));
    })
    .await;
}

#[tokio::test]
async fn a_typed_secret_is_masked_wherever_the_page_repeats_it() {
    let rig = Rig::new().await;
    let echoes = [
        "$('p').textContent = 'You typed ' + v",
        "$('p').innerHTML = [...v].map(c => `<b>${c}</b>`).join('')",
        "$('p').innerHTML = `<a href='/x?p=${encodeURIComponent(v)}' title='${v}'></a><input value='${v}'>`",
        "$('p').innerHTML = `<input type=hidden name=copy value='${v}'><select><option>${v}</select>`",
        "this.replaceWith(Object.assign(document.createElement('input'), {value: v}))",
        "document.title = v; history.replaceState(null, '', '/' + v + '?' + v)",
        "console.log({v}, btoa(v)); fetch('/' + v); throw Error(v)",
        "console.log({long: 'x'.repeat(42) + v + 'y'.repeat(99)}, ['x'.repeat(42) + v + 'y'.repeat(99)])",
        "$('p').innerHTML = `<iframe srcdoc='${v}'></iframe>`",
        "$('p').innerHTML = `<button>${'x'.repeat(292)}${v}</button><a href=/${'x'.repeat(290)}${v}>y</a>`",
    ];
    each(echoes, async |echo| {
        rig.open(&format!(
            "<form><input type=password aria-label=Word oninput=\"did(this.value); const v = this.value; {echo}\"><p></p>\
             <button>Pay</button></form>"
        ))
        .await;
        let typing = Kind::Fill(fill(&rig.find("Word").await, TYPED));
        let said = format!("{:?} {:?}", rig.prepare(typing.clone()).await.unwrap().binding(), rig.act(typing).await);
        rig.expect(echo, &[TYPED]).await;
        assert_lacks(&(said + &everything(&rig).await), "orchid");
    })
    .await;

    rig.open(
        "<input type=password aria-label=Word><p></p><button onclick=\"$('p').append($('input').value)\">Pay</button>",
    )
    .await;
    rig.click("Word").await.unwrap();
    for key in ["q", "u", "i", "n", "z"] {
        assert_has(
            &format!(
                "{:?}",
                rig.prepare(press(key)).await.unwrap().binding().action
            ),
            "\"*\"",
        );
        rig.act(press(key)).await.unwrap();
    }
    assert_has(&rig.click("Pay").await.unwrap().snapshot, "paragraph");
    assert_lacks(&everything(&rig).await, "quinz");
}

#[tokio::test]
async fn a_guess_at_the_beginning_of_a_secret_reads_the_same_whether_right_or_wrong() {
    let rig = Rig::new().await;
    rig.open("<input aria-label=Plain><textarea aria-label=Pad></textarea>")
        .await;
    fill_named(&rig, "Plain").await.unwrap();
    let padding = "x ".repeat(1997);
    for (typed, shown) in [
        ("tuli… tula… 7475… 7476…".into(), "tuli… tula… 7475… 7476…"),
        (format!("{padding}tulip -94"), "x tulip…"),
        (format!("{}{SECRET}", &padding[4..]), "x [secret]…"),
    ] {
        rig.fill("Pad", &typed).await.unwrap();
        assert_has(&rig.snapshot().await, shown);
    }
}

#[tokio::test]
async fn a_code_that_is_drawn_one_character_a_box_is_masked() {
    let rig = Rig::new().await;
    rig.open(&format!(
        "<form><div style=display:flex>{}</div><input autocomplete=one-time-code aria-label=Code \
         oninput=\"[...value].forEach((c, i) => previousSibling.children[i].textContent = c)\"><button>Pay</button></form>",
        "<div></div>".repeat(4)
    ))
    .await;
    rig.fill("Code", "QZJX").await.unwrap();
    let said = everything(&rig).await;
    assert!(
        said.contains('•') && !said.contains(['Q', 'Z', 'J', 'X']),
        "{said}"
    );
}

#[tokio::test]
async fn the_picture_for_an_approver_voids_no_approval() {
    let rig = Rig::new().await;
    rig.open("<input aria-label=Plain>").await;
    fill_named(&rig, "Plain").await.unwrap();
    rig.open(&format!(
        "<form method=post action=/did/paid><input aria-label=Again value='{SECRET}'><button>Pay</button></form>"
    ))
    .await;
    let (pay, pinned_refs) = (click(&rig.find("Pay").await), vec![rig.find("Again").await]);
    let call = v1::PrepareCall {
        action: Some(pay.into()),
        pinned_refs,
        ..Default::default()
    };
    let prepared = rig.prepare_with(call).await.unwrap();
    rig.driver.preview(&prepared, &budget()).await.unwrap();
    assert_eq!(rig.approve(&prepared).await.1, None);
    rig.expect("approved", &["paid"]).await;
}

#[tokio::test]
async fn errors_and_dialogs_quote_no_secret() {
    let rig = Rig::new().await.with_short_element_wait();
    let field = |handler: &str| {
        format!(
            "<input type=password aria-label=Word oninput=\"{handler}\"><p>Note</p><button>Pay</button>"
        )
    };
    rig.open(&field("this.value = this.value.slice(0, -2)"))
        .await;
    assert_lacks(
        &rig.fill("Word", TYPED).await.unwrap_err().message,
        "orchid",
    );

    rig.open(&field(
        "$('p').textContent = this.value; $('p').style = 'position:fixed;inset:0;margin:0'",
    ))
    .await;
    rig.fill("Word", TYPED).await.unwrap();
    assert_fails(
        rig.click("Pay").await,
        Reason::DriverRejected,
        "covered by paragraph \"[secret]\"",
    );

    rig.open(&(field("") + "<script>onCue(() => $('p').textContent = $('input').value)</script>"))
        .await;
    rig.fill("Word", TYPED).await.unwrap();
    let prepared = rig.prepare(click(&rig.find("Pay").await)).await.unwrap();
    rig.cue().await;
    assert_has(
        &rig.approve(&prepared).await.1.unwrap().message,
        "is now \"[secret]\"",
    );

    rig.open(&field("alert(this.value)")).await;
    assert_eq!(
        rig.fill("Word", TYPED)
            .await
            .unwrap()
            .dialog
            .unwrap()
            .message,
        "[secret]"
    );
}

#[tokio::test]
async fn a_named_secret_goes_only_to_its_origin_and_stays_secret_in_any_field() {
    let rig = Rig::new().await;
    let frame = rig.page("/frame", "<input aria-label=Foreign oninput=did('leaked')>");
    rig.open(&format!(
        "<input aria-label=Plain oninput=did(this.value)><iframe src={frame}></iframe><button>Pay</button>"
    ))
    .await;
    assert_fails(fill_named(&rig, "Foreign").await, Reason::Denied, "origin");
    fill_named(&rig, "Plain").await.unwrap();
    rig.expect("its own origin", &[SECRET]).await;
    for key in ["Backspace", "z", "Control+z"] {
        assert_fails(
            rig.act(press(key)).await,
            Reason::Denied,
            "cannot be edited in part",
        );
    }
    for key in ["Control+a", "a", "b", "Backspace"] {
        rig.act(press(key)).await.unwrap();
    }
    rig.expect("keys can replace it whole", &["a", "ab", "a"])
        .await;
    assert_lacks(&everything(&rig).await, "ulip");

    let boxes = "<input maxlength=1>".repeat(SECRET.len() - 1);
    rig.open(&format!(
        "<p oninput=event.target.nextSibling?.focus()><input maxlength=1 aria-label=Code>{boxes}"
    ))
    .await;
    fill_named(&rig, "Code").await.unwrap();
    assert_eq!(
        rig.snapshot().await.matches(": [secret]").count(),
        SECRET.len(),
        "a box for each character"
    );
}

#[tokio::test]
async fn the_clipboard_carries_no_secret() {
    let rig = Rig::new().await;
    let key = async |name: &str, key: &str| {
        rig.act(Kind::Press(v1::Press {
            key: key.into(),
            r#ref: rig.find(name).await,
        }))
        .await
    };
    rig.open(
        "<input aria-label=Plain oninput=\"$('#copy').value = $('span').textContent = this.value\"><input id=copy aria-label=Copy>\
         <textarea aria-label=Pad oninput=did(this.value)></textarea><input aria-label=Other value=harmless>\
         <p><span tabindex=0 aria-label=Echo></span></p><button>Pay</button>",
    )
    .await;
    key("Other", "Control+a").await.unwrap();
    key("Other", "Control+c").await.unwrap();
    fill_named(&rig, "Plain").await.unwrap();
    for field in ["Plain", "Copy"] {
        for chord in ["Control+c", "Control+x", "Control+Insert", "Shift+Delete"] {
            key(field, "Home").await.unwrap();
            key(field, "Control+Shift+ArrowRight").await.unwrap();
            assert_fails(key(field, chord).await, Reason::Denied, "secret");
        }
    }
    let echo = rig.find("Echo").await;
    rig.act(Kind::Click(v1::Click {
        r#ref: echo,
        double: true,
        ..Default::default()
    }))
    .await
    .unwrap();
    assert_fails(rig.act(press("Control+c")).await, Reason::Denied, "secret");
    key("Pad", "Control+v").await.unwrap();
    rig.expect("what was copied before", &["harmless"]).await;

    // On Linux the middle button pastes what was last selected.
    key("Plain", "Home").await.unwrap();
    key("Plain", "Control+Shift+ArrowRight").await.unwrap();
    let middle = v1::Click {
        r#ref: rig.find("Pad").await,
        button: v1::MouseButton::Middle.into(),
        ..Default::default()
    };
    rig.act(Kind::Click(middle)).await.unwrap();
    assert_lacks(&everything(&rig).await, "tulip");
}

#[tokio::test]
async fn a_picture_does_not_depend_on_the_secrets_in_it() {
    let rig = Rig::new().await;
    let frame = rig.page(
        "/frame",
        "<body style='font:16px monospace'><script>onmessage = e => document.body.textContent = e.data</script>",
    );
    let pictures = async |attributes: &str, text: &str| {
        rig.open(&format!(
            "<body style='font:16px monospace'><input aria-label=Word {attributes}><button onclick=\"const v = $('input').value;
             $('input').type = 'text'; $('b').textContent = $('textarea').value = v; frames[0].postMessage(v, '*')\">Show</button>
             <p>Yours is <b></b></p><textarea spellcheck=false></textarea><iframe src={frame}></iframe>"
        ))
        .await;
        rig.fill("Word", text).await.unwrap();
        rig.click("Show").await.unwrap();
        let mut taken = Vec::new();
        let element = ScreenshotOptions {
            r#ref: rig.find("Word").await,
            ..Default::default()
        };
        for options in [
            ScreenshotOptions::default(),
            ScreenshotOptions {
                full_page: true,
                ..Default::default()
            },
            element,
        ] {
            taken.push(
                rig.driver
                    .screenshot(&options, &budget())
                    .await
                    .unwrap()
                    .bytes,
            );
        }
        taken
    };
    let (one, other) = (
        pictures("", "plain-one").await,
        pictures("", "other-two").await,
    );
    assert!(
        one.iter().zip(&other).all(|(a, b)| a != b),
        "ordinary text shows"
    );
    let (one, other) = (
        pictures("type=password", "fern-28-ql").await,
        pictures("type=password", "MOSS+39+WD").await,
    );
    assert!(one == other, "a secret shows");

    rig.open("<style>input{filter:none!important}</style><input aria-label=Plain>")
        .await;
    fill_named(&rig, "Plain").await.unwrap();
    assert_fails(
        rig.driver.screenshot(&Default::default(), &budget()).await,
        Reason::Denied,
        "cannot be blotted",
    );
}

#[tokio::test]
async fn a_secret_stays_masked_however_many_others_follow() {
    let rig = Rig::new().await;
    rig.open(
        "<input type=password aria-label=Word oninput=\"$('p').textContent = this.value\"><p></p>\
         <input type=password aria-label=Other>",
    )
    .await;
    rig.fill("Word", TYPED).await.unwrap();

    // The last of these is typed, and the others only prepared, which is quicker and counts too.
    let other = rig.find("Other").await;
    for number in 0..300 {
        let filler = Kind::Fill(fill(&other, &format!("filler-{number:04}")));
        rig.prepare(filler).await.unwrap();
    }
    rig.open(&format!(
        "<p>{TYPED}</p><input type=password><button onclick=\"const field = $('input');
           for (let n = 0; n < 300; n++) {{
             field.select(); document.execCommand('insertText', false, 'typed-' + n) }}\">Pay</button>"
    ))
    .await;
    rig.click("Pay").await.unwrap();
    assert_lacks(&everything(&rig).await, TYPED);
}

#[tokio::test]
async fn a_session_that_cannot_remember_another_secret_refuses_it_and_shows_none() {
    let rig = Rig::new().await;
    rig.open(
        "<input type=password aria-label=Word oninput=did('typed')><button onclick=\"const field = $('input');
           field.oninput = null;
           for (let n = 0; n < 40; n++) {
             field.select(); document.execCommand('insertText', false, n + 'x'.repeat(16000)) }\">Flood</button>",
    )
    .await;
    let huge = "long secret ".repeat(30_000);
    assert_fails(rig.fill("Word", &huge).await, Reason::Busy, "new session");
    rig.expect("nothing was typed", &[]).await;

    let _ = rig.run(click(&rig.find("Flood").await)).await;
    assert_fails(
        rig.look(Default::default()).await,
        Reason::Busy,
        "new session",
    );
}
