//! A click lands on its element wherever that is, or fails and says why.

use countersign_proto::v1::action::Kind;
use countersign_proto::v1::{self, MouseButton, Reason};

use super::rig::*;

async fn assert_clicks(rig: &Rig, cases: &[&str]) {
    each(cases, async |html| {
        let html = html.replace("GO", GO);
        rig.open(&html).await;
        // Twice, since the first click in a document takes more care than later ones.
        for _ in 0..2 {
            rig.click("Go")
                .await
                .unwrap_or_else(|failure| panic!("{html}: {failure}"));
            rig.expect(&html, &["go"]).await;
        }
    })
    .await;
}

#[tokio::test]
async fn a_click_reaches_an_element_in_any_layout() {
    let cases = [
        "<style>html{scroll-behavior:smooth}</style><div style='position:fixed;top:0;height:450px;width:100%;background:red'></div>\
         <div style=height:5000px></div>GO<div style=height:5000px></div>",
        "<div style='height:100px;width:100px;overflow:auto'><div style='margin:300px 0 0 900px'>GO</div></div>",
        "<style>@keyframes in{from{margin-left:900px}}button{animation:in .7s linear}</style>GO",
        "<style>@keyframes beat{to{scale:1.2}}button{animation:beat .3s infinite}</style>GO",
        "GO<script>let x = 400; const slide = () => { $('button').style.marginLeft = (x -= 10) + 'px'; if (x) requestAnimationFrame(slide) }; slide()</script>",
        "<div style='transform:rotate(130deg) scale(.5);margin:200px;width:50px'>GO</div>",
        "<p style='width:30ch;font:16px/3 monospace'>xxxxxxxxxxxxxxxxxxxxxxxxxx <a href=# onclick=did('go')>Go along</a></p>",
        "<button onclick=did('go') style='width:200px;height:60px'>Go</button><div style='position:absolute;top:0;left:50px;width:300px;height:99px'></div>",
        "<button disabled onclick=did('go')>Go</button><script>setTimeout(() => $('button').disabled = false, 400)</script>",
        "<a href=# onclick=did('go') style=display:contents><b>Go</b></a>",
        "<div style=height:9000px></div><section style=content-visibility:auto><p style=height:2000px></p>GO</section>",
        "<div style=height:3000px></div>GO<div style='position:fixed;bottom:0;left:0;height:200px;width:100%;background:red'></div><div style=height:300px></div>",
        "<div dir=rtl style='width:200px;overflow:auto'><div style='width:2000px;text-align:left'>GO</div></div>",
        "<div style='height:99px;overflow:auto'><div style='position:sticky;top:0;height:70px;background:red'></div><p style=height:400px></p>GO<p style=height:400px></div>",
        "<button style='width:3000px;height:3000px;border-radius:50%' onclick=did('go')>Go</button>",
        "<button style='clip-path:inset(0 0 0 85%);width:200px' onclick=did('go')>Go</button>",
        "<dialog>GO</dialog><script>$('dialog').showModal()</script>",
        "<div popover=manual>GO</div><script>$('div').showPopover()</script>",
        "GO<div id=s style=position:fixed;inset:0>Wait</div><script>setTimeout(() => s.remove(), 400)</script>",
        "<a href=# onclick=did('go')><div style=float:left>Go</div></a>",
        "<label><input type=checkbox onchange=did('go') style='position:absolute;left:-9999px'>Go</label>",
        "<label><input type=checkbox onchange=did('go') style='position:absolute;width:1px;height:1px;clip:rect(0,0,0,0)'>Go</label>",
        "<div style=position:relative><input type=checkbox aria-label=Go onchange=did('go') id=c>\
         <label for=c style='position:absolute;inset:0;background:red'></label></div>",
        "<style>a::after{content:'';position:absolute;inset:0}</style>\
         <div style=position:relative>Card<a href=# aria-label=Go onclick=did('go')></a></div>",
        "<svg width=99 height=50><g onclick=did('go')><text y=20>Go</text></g></svg>",
        "<img usemap=#m width=300 height=200 src=\"data:image/svg+xml,<svg xmlns='http://www.w3.org/2000/svg'/>\">\
         <map name=m><area shape=rect coords=10,10,60,40 href=# alt=Go onclick=did('go')></map>",
        "<label style=position:relative><input type=checkbox onchange=did('go') style='position:absolute;opacity:0;z-index:-1'><span style=padding:9px>Go</span></label>",
        "<input type=checkbox id=c hidden onchange=did('go')><label for=c>Go</label>",
        "<div role=button aria-label=Go onclick=did('go') style='padding:20px;width:60px'><button onclick=\"event.stopPropagation();did('inner')\" style=width:60px>x</button>y</div>",
        "<form><input name=firstChild><input name=parentNode><input name=localName><input name=getAttribute><input name=elements><input name=id>\
         <button type=button onclick=did('go')>Go</button></form>",
        "<script>Element.prototype.getBoundingClientRect = document.elementFromPoint = Array.prototype.map = JSON.stringify = null</script>GO",
        "<script>onload = () => { const report = did; document.write('<button>Go</button>'); document.close(); $('button').onclick = () => report('go') }</script>",
    ];
    assert_clicks(&Rig::new().await, &cases).await;
}

#[tokio::test]
async fn a_click_reaches_into_shadow_roots_and_elements_without_a_role() {
    let deep = format!(
        "{}<div><template shadowrootmode=closed>GO</template></div>",
        "<div>".repeat(80)
    );
    let cases = [
        "<div><template shadowrootmode=open>GO</template></div>",
        "<div><template shadowrootmode=closed><p><template shadowrootmode=closed>GO</template></p></template></div>",
        "<x-y><template shadowrootmode=closed><button onclick=did('go')><slot></slot></button></template>Go</x-y>",
        "<div><template shadowrootmode=closed><p><slot name=s></slot></p></template><button slot=s onclick=did('go')>Go</button></div>",
        "<span id=h></span><script>h.attachShadow({mode: 'closed'}).innerHTML = `<b>Go</b>`; h.onclick = () => did('go')</script>",
        &deep,
        "<p>Press <span id=s>Go</span> now</p><script>s.addEventListener('click', () => did('go'))</script>",
        "<p>Press <span style=cursor:pointer>Go</span></p><script>document.onclick = e => e.target.matches('span') && did('go')</script>",
        "<div><div>Go</div><div>Stop</div></div><script>document.onclick = e => did(e.target.textContent.toLowerCase())</script>",
    ];
    assert_clicks(&Rig::new().await, &cases).await;
}

#[tokio::test]
async fn a_click_reaches_into_frames_of_every_kind() {
    let rig = Rig::new().await;
    let cross = rig.page("/inner", &format!("<div style=height:400px></div>{GO}"));
    let closed = rig.page(
        "/closed",
        &format!("<div><template shadowrootmode=closed>{GO}</template></div>"),
    );
    let middle = rig.page(
        "/middle",
        &format!("<p>Middle</p><iframe src={}/inner></iframe>", rig.origin),
    );
    let local = rig.page(
        "/local",
        "<iframe src=/inner style='margin:30px;border:9px solid;padding:7px;scale:.7'></iframe>",
    );
    let cases = [
        "<iframe src=/inner></iframe>".to_owned(),
        "<iframe src=/local width=500 height=300 style=rotate:20deg;margin:90px></iframe>".into(),
        "<iframe srcdoc=\"<button onclick=parent.go()>Go</button>\"></iframe><script>go = () => did('go')</script>".into(),
        "<iframe></iframe><script>frames[0].document.body.innerHTML = '<button>Go</button>'; frames[0].onclick = () => did('go')</script>".into(),
        format!("<div style=height:3000px></div><iframe src={cross}></iframe>"),
        format!("<iframe src={cross} style='transform:rotate(160deg) scale(.6);margin:99px'></iframe>"),
        format!("<iframe src={cross} style='transform:perspective(300px) rotateY(40deg);margin:99px'></iframe>"),
        format!("<div style=height:900px></div><iframe src={middle} width=500 height=300></iframe>"),
        format!("<iframe src={local} width=500 height=300></iframe>"),
        format!("<div><template shadowrootmode=closed><iframe src={closed}></iframe></template></div>"),
        "<iframe sandbox=allow-scripts src=/inner></iframe>".into(),
        "<object data=/inner type=text/html></object>".into(),
        format!("<embed src={cross} type=text/html>"),
        "<frameset cols=50%,50%><frame src=/none><frame src=/inner></frameset>".into(),
        format!("<div style=zoom:1.5><iframe src={cross} style=margin:50px></iframe></div>"),
        format!("<div style=zoom:.7><iframe src={local} width=500 height=300 style=margin:50px></iframe></div>"),
        format!("<div style='height:80px;overflow:auto'><div style=height:300px></div><iframe src={cross} height=300></iframe></div>"),
        format!("<div style='position:fixed;top:0;height:400px;width:100%;background:red'></div><div style=height:2000px></div>\
                 <iframe src={cross}></iframe><div style=height:2000px></div>"),
    ];
    assert_clicks(&rig, &cases.each_ref().map(String::as_str)).await;

    rig.page("/plain", "<a href=/did/go>Go</a>");
    rig.open("<iframe sandbox src=/plain></iframe>").await;
    assert_has(&rig.click("Go").await.unwrap().snapshot, "Recorded");
    rig.expect("a frame without scripts", &["go"]).await;
    let headers = vec![(
        "content-security-policy",
        "sandbox; default-src 'none'".into(),
    )];
    rig.route(
        "/strict",
        Route {
            body: "<a href=/did/go>Go</a>".into(),
            headers,
            ..Default::default()
        },
    );
    rig.act(navigate(&format!("{}/strict", rig.origin)))
        .await
        .unwrap();
    rig.click("Go").await.unwrap();
    rig.expect("a page without scripts", &["go"]).await;
}

#[tokio::test]
async fn a_click_that_cannot_land_says_why_and_sends_nothing() {
    let rig = Rig::new().await.with_short_element_wait();
    let frame = rig.page("/inner", GO);
    let banner =
        "<div onclick=did('banner') style='position:fixed;inset:0;background:#0008'>Cookies</div>";
    for (html, why) in [
        (GO.replace("<button", "<button disabled"), "is disabled"),
        (format!("<fieldset disabled>{GO}</fieldset>"), "is disabled"),
        (
            GO.replace("<button", "<button aria-disabled=true"),
            "is disabled",
        ),
        (format!("{GO}{banner}"), "is covered by <div> \"Cookies\""),
        (
            format!("<iframe src={frame}></iframe>{banner}"),
            "is covered by <div> \"Cookies\"",
        ),
        (
            format!("{GO}<iframe src=/none style='position:fixed;inset:0;opacity:0'></iframe>"),
            "is covered by iframe",
        ),
        (
            format!("{GO}<dialog>Wait</dialog><script>$('dialog').showModal()</script>"),
            "modal dialog",
        ),
        (
            format!("<div style=pointer-events:none>{GO}</div>"),
            "ignores the pointer",
        ),
        (
            format!("<div style=position:fixed;left:-999px>{GO}</div>"),
            "out of view",
        ),
        (
            format!(
                "{GO}<script>$('button').onmouseover = () => document.body.insertAdjacentHTML('beforeend', `{banner}`)</script>"
            ),
            "Cookies",
        ),
    ] {
        rig.open(&html).await;
        let refused = rig.click("Go").await;
        assert_fails(refused.clone(), Reason::DriverRejected, why);
        assert_fails(refused, Reason::DriverRejected, "did not run");
        rig.expect(&html, &[]).await;
    }
}

#[tokio::test]
async fn a_widget_that_acts_on_the_press_has_succeeded_and_nothing_behind_it_is_clicked() {
    let rig = Rig::new().await;
    let behind = "<button onclick=did('behind') onmouseup=did('behind') style='width:300px;height:99px'>Behind</button>";
    for widget in [
        "<div role=menuitem onmousedown=\"did('go'); this.remove()\" style=position:absolute>Go</div>",
        "<div role=menuitem onpointerdown=\"did('go'); this.hidden = true\" style=position:absolute>Go</div>",
        "<button aria-haspopup=menu onpointerdown=\"did('go'); this.style.zIndex = -1\" style=position:absolute>Go</button>",
    ] {
        rig.open(&format!("{widget}{behind}")).await;
        rig.click("Go").await.unwrap();
        rig.expect(widget, &["go"]).await;
    }
}

#[tokio::test]
async fn a_control_that_a_fields_message_pushes_away_is_clicked_or_the_click_fails() {
    let rig = Rig::new().await;
    let field = "<input aria-label=Mail onblur=$('p').hidden=false><p hidden style=height:60px>Invalid</p><br>";
    for (control, works) in [
        (
            "<details ontoggle=did('go')><summary>More</summary></details>",
            true,
        ),
        (
            "<input type=checkbox aria-label=More onchange=did('go')>",
            true,
        ),
        (
            "<button aria-expanded=false onclick=did('go')>More</button>",
            false,
        ),
        (
            "<button role=combobox aria-label=More onclick=did('go')>None</button>",
            false,
        ),
        ("<div role=tab onclick=did('go')>More</div>", false),
    ] {
        rig.open(&format!("{field}{control}")).await;
        rig.fill("Mail", "x").await.unwrap();
        if !works {
            assert_fails(rig.click("More").await, Reason::Stale, "moved away");
        }
        rig.click("More").await.unwrap();
        rig.expect(control, &["go"]).await;
    }
}

#[tokio::test]
async fn buttons_modifiers_hovering_and_the_wheel_act_as_a_persons_would() {
    let rig = Rig::new().await;
    rig.open(
        "<style>nav a{display:none}nav:hover a{display:block}</style><nav><button>Account</button><a href=#>Billing</a></nav>\
         <button ondblclick=did('double') oncontextmenu=\"did('menu'); return false\" onclick=\"event.shiftKey && did('shift')\">Go</button>\
         <div aria-label=Panel style='height:50px;overflow:auto' onscrollend=did(this.scrollTop)><p style=height:900px>Long</div>\
         <p style=margin-top:3000px>End</p><script>onscrollend = () => did('page ' + (scrollY > 999 || scrollY))</script>",
    )
    .await;
    let (go, panel) = (rig.find("\"Go\"").await, rig.find("Panel").await);
    let plain = v1::Click {
        r#ref: go,
        ..Default::default()
    };
    let scroll = |reference: &str, delta_y| {
        Kind::Scroll(v1::Scroll {
            r#ref: reference.into(),
            delta_x: 0,
            delta_y,
        })
    };
    let hovered = rig
        .act(Kind::Hover(v1::Hover {
            r#ref: rig.find("Account").await,
        }))
        .await
        .unwrap();
    assert_has(&hovered.snapshot, "link \"Billing\"");
    for (action, report) in [
        (
            Kind::Click(v1::Click {
                double: true,
                ..plain.clone()
            }),
            "double",
        ),
        (
            Kind::Click(v1::Click {
                button: MouseButton::Right.into(),
                ..plain.clone()
            }),
            "menu",
        ),
        (
            Kind::Click(v1::Click {
                modifiers: vec!["Shift".into()],
                ..plain
            }),
            "shift",
        ),
        (scroll(&panel, 120), "120"),
        (scroll("", 300), "page 300"),
        (scroll(&rig.find("End").await, 0), "page true"),
    ] {
        rig.act(action).await.unwrap();
        rig.expect(report, &[report]).await;
    }
    assert_has(
        &rig.act(scroll("", 300)).await.unwrap().warnings.concat(),
        "Nothing scrolled",
    );
}

#[tokio::test]
async fn a_drag_is_dropped_on_its_zone_or_fails() {
    let rig = Rig::new().await;
    let drag = async || {
        rig.act(Kind::Drag(v1::Drag {
            from_ref: rig.find("Card").await,
            to_ref: rig.find("Done").await,
        }))
        .await
    };
    let card =
        "<div draggable=true ondragstart=\"event.dataTransfer.setData('text', 'card')\">Card</div>";
    let takes =
        "ondragover=event.preventDefault() ondrop=\"did(event.dataTransfer.getData('text'))\"";
    for html in [
        format!("{card}<div style=margin-top:200px;height:90px {takes}>Done</div>"),
        format!("{card}<div style=margin-top:3000px {takes}>Done</div>"),
        "<div id=c style='width:90px;user-select:none'>Card</div><div id=z style='margin-top:200px;height:90px'>Done</div><script>
         c.onmousedown = () => { c.style.position = 'fixed';
           onmousemove = e => { c.style.left = e.x - 20 + 'px'; c.style.top = e.y - 9 + 'px' };
           onmouseup = e => did(document.elementsFromPoint(e.x, e.y).includes(z) ? 'card' : 'elsewhere') }</script>"
            .into(),
    ] {
        rig.open(&html).await;
        drag().await.unwrap();
        rig.expect(&html, &["card"]).await;
    }
    rig.open(&format!("{card}<p>Done</p>{GO}")).await;
    assert_fails(
        drag().await,
        Reason::DriverRejected,
        "did not take the drop",
    );
    rig.click("Go").await.unwrap();
    rig.expect("the mouse was let go", &["go"]).await;
}
