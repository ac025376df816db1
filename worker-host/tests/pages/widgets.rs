//! Widgets that a page builds by itself, and prompts that no one is there to answer.

use countersign_proto::v1::action::Kind;
use countersign_proto::v1::{self, Reason};

use super::rig::*;

#[tokio::test]
async fn an_editor_on_an_edit_context_has_its_text_replaced() {
    let rig = Rig::new().await;
    let editor = "<div id=f aria-label=Code style=min-height:60px>old</div>\
                  <button onclick=did(c.text)>Send</button><script>\
                  const c = f.editContext = new EditContext({text: 'old'});\
                  c.ontextupdate = () => f.textContent = c.text</script>";
    for text in ["let x\nlet y", ""] {
        rig.open(editor).await;
        let seen = rig.fill("textbox \"Code\"", text).await.unwrap();
        assert_eq!(seen.warnings, [""; 0]);
        rig.click("Send").await.unwrap();
        rig.expect(text, &[text]).await;
    }
}

#[tokio::test]
async fn a_code_editor_gets_its_text_unformatted_and_is_read_back_whole() {
    let rig = Rig::new().await;
    // As in Monaco: the input has no size, and has the whole text only while that is selected.
    let editor = |pasted: &str| {
        format!(
            "<div style=height:90px><div id=f aria-label=Code style=position:absolute></div><b>1</b><pre id=p class=view-lines>old</pre></div>\
             <button onclick=\"did([p.textContent, whole])\">Send</button><script>let whole = false;\
             const c = f.editContext = new EditContext(), tell = text => c.updateText(0, c.text.length, text);\
             f.onkeydown = e => tell((whole = e.ctrlKey && e.key == 'a') ? p.textContent : '');\
             c.ontextupdate = e => p.textContent = e.text.replace('(', '()');\
             f.onpaste = e => {{ e.preventDefault(); p.textContent = {pasted}; tell('') }}</script>"
        )
    };

    let snapshot = rig.open(&editor("e.clipboardData.getData('text')")).await;
    assert_has(&snapshot, "textbox \"Code\" [ref=e2]: old");
    let seen = rig.fill("textbox \"Code\"", "f(\n1)").await.unwrap();
    assert_eq!(seen.warnings, [""; 0]);
    rig.click("Send").await.unwrap();
    rig.expect("pasted", &["f(\n1),false"]).await;

    rig.open(&editor("'old'")).await;
    assert_fails(
        rig.fill("textbox \"Code\"", "new").await,
        Reason::DriverRejected,
        "holds \"old\"",
    );
}

#[tokio::test]
async fn a_mask_gets_keys_and_a_field_that_has_used_the_text_does_not_get_it_twice() {
    let rig = Rig::new().await;
    for blank in ["", "___-____"] {
        rig.open(&format!(
            "<input id=f aria-label=Phone value='{blank}'><button onclick=did(f.value)>Send</button><script>let d = '';\
             f.onkeydown = e => {{ if (/^\\d$/.test(e.key)) {{ e.preventDefault(); d += e.key; f.value = d.replace(/^(...)(.)/, '$1-$2') }} }};\
             f.oninput = () => f.value = '{blank}'</script>"
        ))
        .await;
        rig.fill("Phone", "5550142").await.unwrap();
        rig.click("Send").await.unwrap();
        rig.expect(blank, &["555-0142"]).await;
    }

    for using in ["did(value)", "$('p').append(value)"] {
        rig.open(&format!(
            "<input aria-label=Tag oninput=\"uses++; {using}; value = ''\"><p></p>\
             <button onclick=did(uses)>Send</button><script>let uses = 0</script>"
        ))
        .await;
        assert_fails(
            rig.fill("Tag", "red").await,
            Reason::DriverRejected,
            "holds nothing",
        );
        rig.site.take_hits();
        rig.click("Send").await.unwrap();
        rig.expect(using, &["1"]).await;
    }
}

#[tokio::test]
async fn a_hidden_box_is_set_through_what_is_drawn_for_it() {
    let rig = Rig::new().await.with_short_element_wait();
    let check = async || {
        let r#ref = rig.find("\"Terms\"").await;
        rig.act(Kind::Check(v1::Check {
            r#ref,
            checked: true,
        }))
        .await
    };
    let (set, size) = (
        "onclick=\"did(f.checked = true)\"",
        "width:24px;height:24px",
    );
    let cases = [
        format!(
            "<div {set} style={size}><input id=f type=checkbox aria-label=Terms style=position:absolute;opacity:0;width:0;height:0;pointer-events:none></div>"
        ),
        format!("<div {set}><input id=f type=radio hidden> Terms</div>"),
        format!(
            "<div><input id=f type=checkbox style=visibility:hidden><i {set} style=display:inline-block;{size}></i> Terms</div>"
        ),
        format!(
            "<div {set}><input id=f type=checkbox style='position:absolute;clip:rect(0 0 0 0)'>Terms</div>"
        ),
    ];
    each(cases, async |html| {
        rig.open(&html).await;
        check().await.unwrap();
        rig.expect(&html, &["true"]).await;
    })
    .await;

    // Setting a box asks nobody, and pressing a button would.
    rig.open("<button onclick=did('paid')>Pay<input type=checkbox aria-label=Terms style=opacity:0;pointer-events:none></button>").await;
    assert_fails(check().await, Reason::DriverRejected, "ignores the pointer");
    rig.expect("within a button", &[]).await;
}

#[tokio::test]
async fn options_that_come_late_are_waited_for() {
    let rig = Rig::new().await;
    let page = |attributes: &str, meanwhile: &str| {
        format!(
            "<div role=combobox aria-label=Size {attributes} tabindex=0 id=c>Choose</div><div id=l></div>\
             <div role=listbox><div role=option onclick=did('other')>Large</div></div><script>\
             const draw = all => l.innerHTML = all.map(it => `<div role=option onclick=did('${{it}}')>${{it}}</div>`).join('');\
             c.onclick = () => {{ draw([{meanwhile}]); setTimeout(() => draw(['Small', 'Large']), 400) }}</script>"
        )
    };
    each(
        [("aria-controls=l", "'Loading'"), ("", "")],
        async |(attributes, meanwhile)| {
            rig.open(&page(attributes, meanwhile)).await;
            let large = select(&rig.find("Size").await, &["Large"]);
            rig.act(Kind::Select(large)).await.unwrap();
            rig.expect(attributes, &["Large"]).await;
        },
    )
    .await;
}

#[tokio::test]
async fn a_scroll_with_no_target_moves_the_main_panel() {
    let rig = Rig::new().await;
    let panel = |name: &str, place: &str| {
        format!(
            "<div onscroll=did('{name}') style='position:fixed;top:0;bottom:0;overflow:auto;{place}'>\
             <div style=height:9000px></div></div>"
        )
    };
    let frame = rig.page("/frame", "<body onscroll=did('list') style=height:9000px>");
    let cases = [
        panel("list", "left:0;width:300px"),
        panel("menu", "left:0;width:200px") + &panel("list", "right:0;width:400px"),
        format!(
            "<body style=height:730px>{}",
            panel("list", "left:0;width:500px")
        ),
        format!(
            "<body style=height:9000px;overflow:hidden>{}",
            panel("list", "left:0;width:300px")
        ),
        format!(
            "<body style=height:9000px onscroll=did('list')>{}",
            panel("menu", "left:400px;width:400px")
        ),
        format!("<iframe src={frame} width=400 height=600></iframe>"),
    ];
    each(cases, async |html| {
        rig.open(&html).await;
        let down = v1::Scroll {
            delta_y: 500,
            ..Default::default()
        };
        rig.act(Kind::Scroll(down)).await.unwrap();
        rig.expect(&html, &["list"]).await;
    })
    .await;
}

#[tokio::test]
async fn a_label_in_a_diagram_is_clicked_through_its_shape_and_not_through_a_cover() {
    let rig = Rig::new().await.with_short_element_wait();
    let shape = "<rect width=200 height=60 fill=transparent onclick=did('node') />";
    let label = "<text x=20 y=30 pointer-events=none>Start</text>";
    let cases = [
        format!("{shape}{label}"),
        format!("<g><text x=20 y=30>Start</text>{shape}</g>"),
        format!(
            "{shape}<foreignObject width=200 height=60 pointer-events=none><p>Start</p></foreignObject>"
        ),
    ];
    each(cases, async |drawing| {
        rig.open(&format!("<svg>{drawing}</svg>")).await;
        rig.click("Start").await.unwrap();
        rig.expect(&drawing, &["node"]).await;
    })
    .await;

    rig.open(&format!("<svg><g>{label}</g>{shape}</svg>")).await;
    assert_fails(
        rig.click("Start").await,
        Reason::DriverRejected,
        "covered by",
    );
    rig.expect("a shape drawn over it", &[]).await;
}

#[tokio::test]
async fn a_passkey_prompt_is_declined_and_the_agent_is_told() {
    let rig = Rig::new().await;
    let key = "{challenge: new Uint8Array(16), rp: {name: 'a'}, pubKeyCredParams: [], \
               user: {id: new Uint8Array(1), name: 'a', displayName: 'a'}}";
    for call in ["get", "create"] {
        rig.open(&format!(
            "<button onclick=\"navigator.credentials.{call}({{publicKey: {key}}}).catch(e => did(e.name))\">Sign in</button>"
        ))
        .await;
        assert_has(
            &rig.click("Sign in").await.unwrap().warnings.concat(),
            "passkey",
        );
        rig.expect(call, &["NotAllowedError"]).await;
    }
}
