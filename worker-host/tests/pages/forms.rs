//! Fields take what is typed or chosen, or the action fails and says why.

use countersign_proto::v1::action::Kind;
use countersign_proto::v1::{self, Reason, form_field};

use super::rig::*;

const VALUE: &str = "$('#f').value";

/// Fills the field "Field", then has the page report `read`.
async fn assert_fills(rig: &Rig, html: &str, text: &str, read: &str, sent: &str) {
    rig.open(&format!(
        "{html}<button onclick=\"did({read})\">Send</button>"
    ))
    .await;
    rig.fill("\"Field\"", text).await.unwrap();
    rig.click("Send").await.unwrap();
    rig.expect(html, &[sent]).await;
}

#[tokio::test]
async fn a_field_of_any_kind_takes_its_text() {
    let rig = Rig::new().await;
    let frame = rig.page(
        "/frame",
        "<input aria-label=Field oninput=\"parent.postMessage(this.value, '*')\">",
    );
    let frame = format!(
        "<iframe src={frame}></iframe><input id=f hidden><script>onmessage = e => f.value = e.data</script>"
    );
    let editor = "$('#f').innerText.trim()";
    let cases = [
        (
            "<input id=f aria-label=Field value=old>",
            "Zoë 李明 مرحبا 👩‍👩‍👧 \"q\" `$x` <b>",
            VALUE,
        ),
        ("<input id=f aria-label=Field value=old>", "", VALUE),
        ("<input id=f aria-label=Field>", "  padded ", VALUE),
        (
            "<textarea id=f aria-label=Field>old</textarea>",
            "one\n\ttwo\n",
            VALUE,
        ),
        (
            "<input id=f type=number aria-label=Field value=3>",
            "-12.5",
            VALUE,
        ),
        (
            "<input id=f type=email aria-label=Field value=a@b.c>",
            "ann@example.com",
            VALUE,
        ),
        (
            "<input id=f aria-label=Field list=l><datalist id=l><option>Oslo</datalist>",
            "Os",
            VALUE,
        ),
        (
            "<input id=f placeholder=Field onfocus=\"placeholder = ''\" onblur=\"placeholder = 'Field'\">",
            "x",
            VALUE,
        ),
        (
            "<input id=f aria-label=Field readonly onfocus=this.readOnly=false>",
            "x",
            VALUE,
        ),
        (
            "<input id=f aria-label=Field value=old onfocus='setTimeout(() => this.setSelectionRange(3, 3))'>",
            "new",
            VALUE,
        ),
        (
            "<p style=position:relative><input id=f><label for=f style=position:absolute;inset:0>Field</label></p>",
            "x",
            VALUE,
        ),
        (
            "<div style=height:4000px></div><input id=f aria-label=Field>",
            "x",
            VALUE,
        ),
        (
            "<input id=f aria-label=Field onchange='window.kept = event.isTrusted && this.value'>",
            "Oslo",
            "kept",
        ),
        (
            "<input id=f aria-label=Field><script>let state = ''; f.oninput = e => { if (e.isTrusted) state = f.value };\
             f.onblur = () => f.value = state</script>",
            "Oslo",
            "state",
        ),
        (
            "<div id=h></div><script>const root = h.attachShadow({mode: 'closed'}); root.innerHTML = '<input aria-label=Field value=old>'</script>",
            "new",
            "root.firstChild.value",
        ),
        (&frame, "across", VALUE),
        (
            "<div id=f contenteditable aria-label=Field><p>old <b>text</b></p><p>more</div>",
            "new text",
            editor,
        ),
        (
            "<div id=f contenteditable aria-label=Field>old</div>",
            "one\ntwo",
            editor,
        ),
        (
            "<div id=f contenteditable aria-label=Field>old</div>",
            "",
            editor,
        ),
        (
            "<div id=h></div><script>const root = h.attachShadow({mode: 'open'}); root.innerHTML = '<p contenteditable aria-label=Field>old</p>'</script>",
            "new",
            "root.textContent",
        ),
        (
            "<div id=f contenteditable aria-label=Field>old</div>\
             <script>f.onbeforeinput = e => { e.preventDefault(); f.textContent = e.data }</script>",
            "modelled",
            editor,
        ),
        (
            "<iframe srcdoc='<body contenteditable aria-label=Field>old'></iframe>",
            "new",
            "frames[0].document.body.innerText",
        ),
    ];
    each(cases, async |(html, text, read)| {
        assert_fills(&rig, html, text, read, text).await
    })
    .await;

    let masked = "<input id=f aria-label=Field oninput=\"this.value = this.value.replace(/(\\d{3})(\\d{4})/, '$1-$2')\">";
    assert_fills(&rig, masked, "5551234", VALUE, "555-1234").await;
    let dialled = "<input id=f aria-label=Field oninput=\"this.value = '+47 ' + this.value\">";
    assert_fills(&rig, dialled, "5551234", VALUE, "+47 5551234").await;
}

#[tokio::test]
async fn a_form_that_validates_as_its_field_is_left_is_sent() {
    let rig = Rig::new().await;
    let cases = [
        ("onblur=\"$('p').innerHTML = 'Looks good<br><br>'\"", ""),
        ("onchange=\"$('button').disabled = false\"", "disabled"),
        ("onkeyup=\"$('button').disabled = false\"", "disabled"),
    ];
    each(cases, async |(field, button)| {
        rig.open(&format!(
            "<form method=post action=/did/sent><input aria-label=Field {field}><p></p><button {button}>Send</button>"
        ))
        .await;
        rig.fill("Field", "x").await.unwrap();
        rig.click("Send").await.unwrap();
        rig.expect(field, &["sent"]).await;
    })
    .await;
}

#[tokio::test]
async fn a_picked_value_arrives_as_one_trusted_change() {
    let rig = Rig::new().await;
    let cases = [
        ("type=date", "2031-03-04"),
        ("type=date value=2020-01-31", "2032-02-29"),
        ("type=date min=2031-03-01 max=2031-06-10", "2031-06-10"),
        ("type=date", "2031-12-31"),
        ("type=time", "14:30"),
        ("type=time step=1", "00:00:59"),
        ("type=datetime-local", "2031-03-04T14:30"),
        ("type=month", "2031-12"),
        ("type=week", "2031-W10"),
        ("type=range", "100"),
        ("type=range min=0 max=1 step=0.1", "0.3"),
        ("type=range min=0 max=10 step=3", "9"),
    ];
    each(cases, async |(attributes, text)| {
        rig.open(&format!(
            "<input aria-label=Field {attributes} onchange='did(event.isTrusted && this.value)'>"
        ))
        .await;
        rig.fill("Field", text).await.unwrap();
        rig.expect(attributes, &[text]).await;
    })
    .await;
    rig.open(
        "<input type=date aria-label=Field onclick=this.showPicker() onchange=did(this.value)>",
    )
    .await;
    rig.click("Field").await.unwrap();
    rig.fill("Field", "2031-03-04").await.unwrap();
    rig.expect("with its picker open", &["2031-03-04"]).await;
    let narrow = "<input id=f type=date aria-label=Field min=2031-03-01 max=2031-03-04>";
    assert_fills(&rig, narrow, "2031-03-04", VALUE, "2031-03-04").await;
    assert_fills(
        &rig,
        "<input id=f type=color aria-label=Field>",
        "#ff8800",
        VALUE,
        "#ff8800",
    )
    .await;
    assert_fills(
        &rig,
        "<input id=f type=date value=2020-01-01 aria-label=Field>",
        "",
        VALUE,
        "",
    )
    .await;
}

#[tokio::test]
async fn text_that_a_field_does_not_take_is_a_failure() {
    let rig = Rig::new().await.with_short_element_wait();
    let cases = [
        ("disabled", "x", "is disabled"),
        ("readonly", "x", "is read-only"),
        ("maxlength=3", "four", "at most 3"),
        ("", "one\ntwo", "line break"),
        ("type=number", "ten", "only a number"),
        ("type=date", "4 March", "such as 2031-03-04"),
        ("type=date max=2030-01-01", "2031-03-04", "up to 2030-01-01"),
        ("type=range", "101", "a number"),
        ("onbeforeinput='return false'", "x", "holds nothing"),
        ("oninput=\"this.value = 'old'\"", "x", "holds \"old\""),
        (
            "oninput=\"setTimeout(() => this.value = '', 100)\"",
            "x",
            "holds nothing",
        ),
        (
            "oninput=\"this.value = this.value.replace(/\\D/g, '')\"",
            "-1.5",
            "holds \"15\"",
        ),
        (
            "oninput=\"this.value = this.value.slice(0, 2)\"",
            "abc",
            "holds \"ab\"",
        ),
        ("onfocus=this.blur()", "x", "does not take the focus"),
    ];
    each(cases, async |(attributes, text, why)| {
        rig.open(&format!("<input aria-label=Field {attributes}>"))
            .await;
        assert_fails(rig.fill("Field", text).await, Reason::DriverRejected, why);
    })
    .await;
    rig.open("<input aria-label=Field oninput=\"this.outerHTML = '<input>'\">")
        .await;
    assert_has(
        &rig.fill("Field", "x").await.unwrap().warnings.concat(),
        "could not be read back",
    );
    rig.open(GO).await;
    assert_fails(rig.fill("Go", "x").await, Reason::Invalid, "not a field");
    rig.expect("a button was filled", &[]).await;
}

#[tokio::test]
async fn keys_reach_fields_that_listen_for_them() {
    let rig = Rig::new().await;
    let slowly = async |text| {
        rig.act(Kind::Fill(v1::Fill {
            slowly: true,
            ..fill(&rig.find("Field").await, text)
        }))
        .await
    };
    rig.open(
        "<input aria-label=Field onkeyup=\"event.key == '!' && did(this.value + event.code)\">",
    )
    .await;
    slowly("Hé y!").await.unwrap();
    rig.expect("slowly", &["Hé y!Digit1"]).await;

    let boxes = "<input maxlength=1>".repeat(3);
    rig.open(&format!(
        "<p><input maxlength=1 aria-label=Field>{boxes}</p><script>oninput = e => e.target.nextSibling ? \
         e.target.nextSibling.focus() : did([...$('p').children].map(box => box.value).join(''))</script>"
    ))
    .await;
    for code in ["4711", "0815"] {
        rig.fill("Field", code).await.unwrap();
        rig.expect("a box for each digit", &[code]).await;
    }
    assert_fails(slowly("47110").await, Reason::DriverRejected, "at most");

    rig.open(
        "<form method=post action=/did/sent onsubmit=\"this.action += $('#a').value + $('#b').value\">\
         <input id=a aria-label=Field><input id=b><button>Send</button></form>",
    )
    .await;
    rig.fill("Field", "one two").await.unwrap();
    for key in [
        "Control+Shift+ArrowLeft",
        "Control+x",
        "Backspace",
        "Tab",
        "Shift+a",
        "Control+v",
        "Enter",
    ] {
        rig.act(press(key)).await.unwrap();
    }
    rig.expect("chords", &["sentoneAtwo"]).await;
}

#[tokio::test]
async fn a_form_that_the_browser_will_not_submit_is_a_failure() {
    let rig = Rig::new().await;
    rig.open(
        "<form method=post action=/did/sent><input type=email aria-label=Mail required><button>Send</button></form>",
    )
    .await;
    assert_fails(
        rig.click("Send").await,
        Reason::DriverRejected,
        "not submitted: the textbox \"Mail\"",
    );
    let enter = async |text| {
        rig.act(Kind::Fill(v1::Fill {
            submit: true,
            ..fill(&rig.find("Mail").await, text)
        }))
        .await
    };
    assert_fails(enter("ann").await, Reason::DriverRejected, "not submitted");
    enter("ann@example.com").await.unwrap();
    rig.expect("valid at last", &["sent"]).await;

    rig.open(
        "<form method=post action=/did/sent><input aria-label=Mail><button disabled>Send</button></form>\
         <script>oninput = e => setTimeout(() => $('button').disabled = !e.target.value.includes('@'), 200)</script>",
    )
    .await;
    assert_fails(
        enter("ann").await,
        Reason::DriverRejected,
        "its button \"Send\" is disabled",
    );
    enter("ann@example.com").await.unwrap();
    rig.expect("enabled after a pause", &["sent"]).await;
    rig.open("<form><input aria-label=Mail><button onclick=\"disabled = true; did('sent'); return false\">Send</button></form>").await;
    enter("ann").await.unwrap();
    rig.expect("disabled as it is pressed", &["sent"]).await;

    rig.open("<form oninput=this.checkValidity()><input aria-label=Name><input required><button>Send</button></form>")
        .await;
    rig.click("Name").await.unwrap();
    assert_has(&rig.act(press("x")).await.unwrap().snapshot, ": x");
}

#[tokio::test]
async fn an_option_is_chosen_by_label_or_value_in_any_list() {
    let rig = Rig::new().await;
    let list = |attributes: &str| {
        format!(
            "<select aria-label=List {attributes} onchange=\"did(event.isTrusted && [...this.selectedOptions].map(o => o.value))\">\
             <option value=no>Norway<option disabled>Peru<optgroup label=Africa><option value=ci>Côte  d'Ivoire\
             <option value=ke selected>Kenya</optgroup>{}<option value=last>Zambia</select>",
            "<option>x".repeat(50)
        )
    };
    let custom = "<div role=combobox aria-label=List aria-controls=l onclick=l.hidden=false>None</div>\
                  <ul id=l role=listbox hidden onclick=did(event.target.textContent)><li role=option>Norway<li role=option>Kenya</ul>";
    let cases: [(String, &[&str], &[&str]); 10] = [
        (list(""), &["Côte d'Ivoire"], &["ci"]),
        (list(""), &["no"], &["no"]),
        (list(""), &["zambia"], &["last"]),
        (list(""), &["Kenya"], &[]),
        (list("style=opacity:0"), &["Norway"], &["no"]),
        (
            list("") + "<style>select, ::picker(select) {appearance: base-select}</style>",
            &["Norway"],
            &["no"],
        ),
        (
            list("onfocus=this.nextSibling.focus()") + "<input>",
            &["Norway"],
            &["no"],
        ),
        (list("size=3"), &["Zambia"], &["last"]),
        (list("multiple"), &["Kenya", "Zambia"], &["ke,last"]),
        (custom.into(), &["Kenya"], &["Kenya"]),
    ];
    each(cases, async |(html, values, sent)| {
        rig.open(&html).await;
        rig.act(Kind::Select(select(&rig.find("List").await, values)))
            .await
            .unwrap();
        rig.expect(&html, sent).await;
    })
    .await;
    let rig = rig.with_short_element_wait();
    let refused: [(String, &[&str], &str); 6] = [
        (
            list(""),
            &["Narnia"],
            "no option \"Narnia\". It has \"Norway\"",
        ),
        (list(""), &["Peru"], "disabled"),
        (list(""), &["Norway", "Kenya"], "exactly one"),
        (list("disabled"), &["Norway"], "is disabled"),
        (
            list("oninput=\"this.value = 'ke'\""),
            &["Norway"],
            "did not keep the choice",
        ),
        (custom.into(), &["Narnia"], "no option"),
    ];
    each(refused, async |(html, values, why)| {
        rig.open(&html).await;
        assert_fails(
            rig.act(Kind::Select(select(&rig.find("List").await, values)))
                .await,
            Reason::DriverRejected,
            why,
        );
    })
    .await;
}

#[tokio::test]
async fn a_whole_form_is_filled_in_order_and_says_where_it_stopped() {
    let rig = Rig::new().await;
    rig.open(
        "<form onsubmit=\"did(new URLSearchParams(new FormData(this))); return false\"><input name=n aria-label=Name>\
         <select name=s aria-label=Size><option>S<option>M</select><input type=checkbox name=g aria-label=Gift>\
         <input type=checkbox name=k aria-label=Kept checked><input type=radio name=r value=post aria-label=Post>\
         <input type=checkbox aria-label=Stuck onclick='return false'><button>Send</button></form>\
         <div role=switch aria-checked=false onclick=\"this.ariaChecked = true\">Dark</div>",
    )
    .await;
    let check = async |name, checked| v1::Check {
        r#ref: rig.find(name).await,
        checked,
    };
    let form = |fields: Vec<form_field::Kind>| {
        Kind::FillForm(v1::FillForm {
            fields: fields
                .into_iter()
                .map(|kind| v1::FormField { kind: Some(kind) })
                .collect(),
        })
    };
    let mut fields = vec![
        form_field::Kind::Fill(fill(&rig.find("Name").await, "Ann")),
        form_field::Kind::Select(select(&rig.find("Size").await, &["M"])),
    ];
    for name in ["Gift", "Kept", "Post", "Dark"] {
        fields.push(form_field::Kind::Check(check(name, true).await));
    }
    assert_has(
        &rig.act(form(fields.clone())).await.unwrap().snapshot,
        "switch \"Dark\" [checked]",
    );
    rig.click("Send").await.unwrap();
    rig.expect("the form", &["n=Ann&s=M&g=on&k=on&r=post"])
        .await;

    fields.insert(1, form_field::Kind::Check(check("Stuck", true).await));
    assert_fails(
        rig.act(form(fields)).await,
        Reason::DriverRejected,
        "Field 2 of 7 failed",
    );
    assert_fails(
        rig.act(Kind::Check(check("Post", false).await)).await,
        Reason::DriverRejected,
        "choosing another",
    );

    rig.open(
        "<input aria-label=City onblur=\"value = ''\"><input aria-label=Name><button aria-pressed=false>Admin</button>",
    )
    .await;
    let [city, name] = [rig.find("City").await, rig.find("Name").await]
        .map(|at| form_field::Kind::Fill(fill(&at, "x")));
    assert_fails(
        rig.act(form(vec![city, name.clone()])).await,
        Reason::DriverRejected,
        "was set and now holds nothing",
    );
    let toggle = form_field::Kind::Check(check("Admin", true).await);
    assert_fails(
        rig.act(form(vec![name, toggle])).await,
        Reason::Invalid,
        "Act on it separately",
    );
}

#[tokio::test]
async fn typing_goes_to_the_caret_and_never_into_part_of_a_secret() {
    let typed = |text: &str| {
        let text = text.into();
        Kind::Type(countersign_proto::v1::TypeText { text })
    };
    let rig = Rig::new().await;
    rig.open("<input aria-label=Note value=ac><input type=password aria-label=Password>")
        .await;
    assert_has(
        &rig.act(typed("lost")).await.unwrap_err().message,
        "No field has the focus",
    );

    for key in ["Tab", "Home", "ArrowRight"] {
        rig.act(press(key)).await.unwrap();
    }
    assert_has(&rig.act(typed("b")).await.unwrap().snapshot, "abc");
    let long = "é".repeat(40);
    assert_has(
        &rig.act(typed(&long)).await.unwrap().snapshot,
        &format!("ab{long}c"),
    );

    rig.act(press("Tab")).await.unwrap();
    let shown = rig.act(typed("tulip-93")).await.unwrap().snapshot;
    assert!(!shown.contains("tulip"), "{shown}");
    assert_has(&rig.act(typed("x")).await.unwrap_err().message, "in part");
}
