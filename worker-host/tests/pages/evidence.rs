//! All that a page shows is evidence, unless there is a reason to think a change harmless.

use std::time::Instant;

use countersign_proto::v1::action::Kind;
use countersign_proto::v1::{self, Dispatch};

use super::approvals::{ask, ask_then, assert_pays, assert_refused};
use super::rig::*;

const BUTTON: &str = "<button onclick=did('paid')>Pay</button>";
const FORM: &str =
    "<form method=post action=/did/paid><p>Total: $84.00</p><button>Pay</button></form>";

/// A checkout with something else on its page, outside the form.
fn beside(html: &str) -> String {
    format!("<main><h1>Checkout</h1>{FORM}</main>{html}")
}

fn within(html: &str) -> String {
    FORM.replace("<button>", &format!("{html}<button>"))
}

fn set(text: &str) -> String {
    format!("x.textContent = '{text}'")
}

async fn assert_all_refused(cases: Vec<(String, String, &str)>) {
    let rig = Rig::new().await;
    each(cases, async |(html, change, words)| {
        let prepared = ask_then(&rig, &html, &change).await;
        let notice = rig.driver.page_change(&prepared, &budget()).await.unwrap();
        assert_refused(&rig, &prepared, &html, Dispatch::NotDispatched, words).await;
        assert!(notice.is_some(), "the card would not have said so");
    })
    .await;
}

async fn assert_all_pay(cases: Vec<(String, String)>) {
    let rig = Rig::new().await;
    each(cases, async |(html, change)| {
        let prepared = ask_then(&rig, &html, &change).await;
        let notice = rig.driver.page_change(&prepared, &budget()).await.unwrap();
        assert_eq!(notice, None, "{html}");
        assert_pays(&rig, &prepared, &html).await;
    })
    .await;
}

#[tokio::test]
async fn any_text_on_show_is_evidence() {
    let texts = [
        (
            "<ul><li id=x>Green tea</ul>",
            "Gift card",
            r#"was "Green tea" and is now "Gift card""#,
        ),
        (
            "<aside><h2>Order summary</h2><address id=x>12 Harbour Road</address></aside>",
            "9 Other St",
            "9 Other St",
        ),
        (
            "<header><nav><button id=x>Staging</button></nav></header>",
            "Production",
            r#""Staging""#,
        ),
        (
            "<header>Workspace <b id=x>1</b></header>",
            "2",
            "Workspace 2",
        ),
        (
            "<nav><a href=/cart>Cart <span class=badge id=x>1</span></a></nav>",
            "2",
            "Cart 2",
        ),
        (
            "<footer style=margin-top:300vh id=x>Once</footer>",
            "Monthly",
            "Monthly",
        ),
        (
            "<div role=status id=x>3 selected</div>",
            "300 selected",
            "300 selected",
        ),
        ("<p>Table at <b id=x>10:00</b></p>", "14:17", "14:17"),
        (
            "<p>Table at <time id=x datetime=10:00>10:00</time></p>",
            "10:30",
            "10:30",
        ),
        (
            "<p>Arrives <b id=x>in 3 days</b></p>",
            "in 30 days",
            "in 30 days",
        ),
        ("<p>Rent for <b id=x>2 hours</b></p>", "3 hours", "3 hours"),
        (
            "<p>Backup of <b id=x>1 minute ago</b></p>",
            "3 years ago",
            "3 years ago",
        ),
        ("<p id=x>Ann, 1 minute ago</p>", "Bob, 2 minutes ago", "Bob"),
        ("<p id=x>Saved card 4242</p>", "Saved card 1881", "1881"),
        ("<p id=x>You saved $5</p>", "You saved $1", "$1"),
        (
            "<div class=promo>Code applied: <b id=x>-$10</b></div>",
            "-$1",
            "-$1",
        ),
        (
            "<aside><p>You may like mugs</p><p>Total <b id=x>$5</b></p></aside>",
            "$50",
            "$50",
        ),
        (
            "<section><h2>Your basket</h2><div class=carousel id=x>Tea</div></section>",
            "Gin",
            "Gin",
        ),
        (
            "<div class=carousel><label><input type=radio checked><b id=x>Visa</b></label></div>",
            "Amex",
            "Amex",
        ),
        (
            "<div class=address-card id=x>Oslo</div>",
            "Bergen",
            "Bergen",
        ),
    ];
    let mut cases: Vec<_> = (texts.iter())
        .map(|(html, text, words)| (beside(html), set(text), *words))
        .collect();
    let others = [
        (
            "<div id=x>To: <span>Ann</span></div>",
            "x.append(' Bob')",
            "Ann Bob",
        ),
        (
            "<ul id=x><li>Tea</ul>",
            "x.innerHTML += '<li>Gin'",
            r#"now has "Gin""#,
        ),
        (
            "<ul><li id=x>Tea<li>Gin</ul>",
            "x.remove()",
            r#"no longer has "Tea""#,
        ),
        (
            "<p id=x></p>",
            "x.innerHTML = '<b role=alert>Out of stock</b>'",
            "Out of stock",
        ),
        (
            "<p id=x></p><script>r = x.attachShadow({mode: 'closed'}); r.append('Ann')</script>",
            "r.textContent = 'Bob'",
            "Bob",
        ),
        (
            "<img id=x src=/tea.png width=40 height=40>",
            "x.src = '/gin.png'",
            "/gin.png",
        ),
        (
            "<img id=x src=/photo?id=1 width=40 height=40>",
            "x.src = '/photo?id=2'",
            "id=2",
        ),
        (
            "<p id=x style='height:9px;background:url(/ann.png)'>",
            "x.style.background = 'url(/bob.png)'",
            "/bob.png",
        ),
        (
            "<style>.a{background:url(/ann.png)} .b{background:url(/bob.png)}</style><b id=x class=a></b>",
            "x.className = 'b'",
            "/bob.png",
        ),
        (
            "<button id=x aria-label=Staging>W</button>",
            "x.ariaLabel = 'Live'",
            "Live",
        ),
        (
            "<a id=x href=/item/1>Draft</a>",
            "x.href = '/item/2'",
            "/item/2",
        ),
        (
            "<time id=x datetime=2030-01-01>Tuesday</time>",
            "x.dateTime = '2030-01-08'",
            "2030-01-08",
        ),
        (
            "<iframe id=x srcdoc=Ann></iframe>",
            "x.contentDocument.body.textContent = 'Bob'",
            "Bob",
        ),
        ("<iframe id=x srcdoc=Ann></iframe>", "x.remove()", "frame"),
    ];
    cases.extend(others.map(|(html, change, words)| (beside(html), change.into(), words)));
    assert_all_refused(cases).await;
}

#[tokio::test]
async fn the_state_of_every_control_is_evidence() {
    let rows = |mark: &str| {
        beside(&format!(
            "<table><tr id=a {mark}><td>scratch<tr id=b><td>prod</table>"
        ))
    };
    let tiles = "<div><div id=a class='tile bg-blue'>S</div><div id=b class=tile>XL</div></div>";
    let swatches = "<p><i id=a title=Red class=selected></i><i id=b title=Blue></i></p>";
    let swap = "[a.className, b.className] = [b.className, a.className]";
    let cases = [
        (
            rows("aria-selected=true"),
            "a.ariaSelected = false; b.ariaSelected = true",
            "scratch",
        ),
        (rows("class=is-selected"), swap, "scratch"),
        (rows("class=css-1x9"), swap, "scratch"),
        (rows(""), "b.style.background = 'gold'", "prod"),
        (rows(""), "b.dataset.state = 'selected'", "prod"),
        (beside(tiles), swap, r#"the state of "S""#),
        (
            beside(swatches),
            swap,
            r#"the selection was "Red" and is now "Blue""#,
        ),
        (
            beside("<button id=a aria-pressed=false>Public</button>"),
            "a.ariaPressed = true",
            "Public",
        ),
        (
            beside("<button id=a aria-expanded=true>More</button>"),
            "a.ariaExpanded = false",
            "More",
        ),
        (
            beside("<a id=a aria-current=page>Test</a>"),
            "a.ariaCurrent = null",
            "Test",
        ),
        (
            beside("<div id=a role=switch aria-checked=false>Renew</div>"),
            "a.ariaChecked = true",
            "Renew",
        ),
        (
            within("<input id=a type=hidden name=token value=USDC>"),
            "a.value = 'DAI'",
            r#"was "USDC" and is now "DAI""#,
        ),
        (
            within("<input id=a type=hidden name=api_key value=maple-57>"),
            "a.value = 'birch-12'",
            r#""api_key" has changed"#,
        ),
    ];
    assert_all_refused(
        cases
            .map(|(html, change, words)| (html, change.into(), words))
            .into(),
    )
    .await;
}

#[tokio::test]
async fn time_passing_and_saving_void_nothing() {
    let texts = [
        (
            "<time id=x datetime=2030-01-01T10:00>1 minute ago</time>",
            "2 minutes ago",
        ),
        (
            "<time id=x datetime=2030-01-01T10:00>hetki sitten</time>",
            "minuutti sitten",
        ),
        (
            "<p>Edited <span id=x>just now</span> by Ann</p>",
            "a minute ago",
        ),
        ("<p id=x>59 minutes ago</p>", "about 1 hour ago"),
        ("<p id=x>Ann · 5m ago</p>", "Ann · 6m ago"),
        ("<p id=x>vor 1 Minute</p>", "vor 2 Minuten"),
        ("<p id=x>3 分前</p>", "4 分前"),
        ("<a href=/log id=x>59s</a>", "1m"),
        ("<p>Held for <b id=x>09:59</b></p>", "08:41"),
        (
            "<p>Offer ends <b id=x>in 10 minutes</b></p>",
            "in 9 minutes",
        ),
        ("<p id=x>4 min 30 s left</p>", "3 min 59 s left"),
        ("<p id=x>10:41:07</p>", "10:41:09"),
        ("<span class=countdown id=x>600</span>", "540"),
        ("<span id=x>Saving…</span>", "All changes saved"),
        ("<span id=x></span>", "Draft saved at 10:41"),
        ("<span id=x>Draft</span>", "Last saved: 10:41"),
        ("<span id=x class=autosave>Version 3</span>", "Version 4"),
        (
            "<h2>Letter <small id=x>Unsaved changes</small></h2>",
            "Saved 2 seconds ago",
        ),
        ("<p id=x>12 people viewing</p>", "15 people viewing"),
    ];
    let mut cases: Vec<_> = texts
        .iter()
        .map(|(html, text)| (within(html), set(text)))
        .collect();
    let custom = "<relative-time id=x datetime=2030-01-01></relative-time><script>x.attachShadow({mode: 'open'}).append('now')</script>";
    let others = [
        (within(custom), "x.shadowRoot.textContent = '1 minute ago'"),
        (
            within("<input type=hidden id=x name=authenticity_token value=9f8e7d>"),
            "x.value = '0a1b2c'",
        ),
        (
            FORM.replace("/paid", "/paid?csrf=9f8e"),
            "$('form').action = '/did/paid?csrf=0a1b'",
        ),
        (
            beside("<div id=x role=alert>Address added</div>"),
            "x.remove()",
        ),
        (
            beside("<img id=x src=/a.png?sig=1 width=9>"),
            "x.src = '/a.png?sig=2'",
        ),
        (
            beside("<img id=x src=/dot.gif data-src=/a.png width=9>"),
            "x.src = '/a.png'",
        ),
        (
            beside("<ul><li id=x class=row>A<li class=row>B</ul>"),
            "x.classList.add('fade-in')",
        ),
    ];
    cases.extend(others.map(|(html, change)| (html, change.into())));
    assert_all_pay(cases).await;
}

#[tokio::test]
async fn a_countdown_in_the_buttons_own_name_voids_nothing() {
    let rig = Rig::new().await;
    let page = FORM.replace("Pay<", "Pay <span id=x>(04:59 left)</span><");
    rig.open(&format!(
        "{page}<script>onCue(() => {})</script>",
        set("(04:31 left)")
    ))
    .await;
    let prepared = rig.prepare(click(&rig.find("Pay").await)).await.unwrap();
    rig.cue().await;
    assert_pays(&rig, &prepared, "countdown").await;
}

#[tokio::test]
async fn an_advert_voids_nothing() {
    let adverts = [
        "<aside>You may like <b id=x>Mug $3</b></aside>",
        "<div class=ad-slot id=x>Mug $3</div>",
        "<div><small>Sponsored</small><p id=x>Mug $3</p></div>",
        "<section aria-roledescription=carousel><p id=x>Mug $3</p></section>",
        "<aside><p>Total $84.00</p><div><h3>Customers also bought</h3><p id=x>Mug $3</p></div></aside>",
    ];
    let mut cases: Vec<_> = adverts
        .iter()
        .map(|html| (beside(html), set("Cap $9")))
        .collect();
    let slides =
        "<div class=carousel><p id=a class=active>Mug $3</p><p id=b hidden>Cap $9</p></div>";
    let framed = "<iframe id=x srcdoc='<p>Sponsored</p><p>Mug $3</p>'></iframe>";
    cases.extend([
        (
            beside(slides),
            "a.hidden = true; b.hidden = false; b.className = 'active'".into(),
        ),
        (
            beside(framed),
            "x.contentDocument.body.lastChild.textContent = 'Cap $9'".into(),
        ),
    ]);
    assert_all_pay(cases).await;
}

#[tokio::test]
async fn having_changed_before_excuses_an_advert_and_never_a_total_or_a_recipient() {
    let rig = Rig::new().await;
    let cases = [
        (
            "<aside id=x></aside>",
            "n => `${['Mug', 'Cap'][n % 2]} $${n}`",
            None,
        ),
        ("<div>Mugs from <b id=x></b></div>", "n => `$${n}`", None),
        ("<footer>Frame <b id=x></b></footer>", "n => n", None),
        (
            "<aside>Total <b id=x></b></aside>",
            "n => `$${n}`",
            Some("$6"),
        ),
        (
            "<aside id=x></aside>",
            "n => `Yhteensä ${n} €`",
            Some("6 €"),
        ),
        (
            "<aside>To: <b id=x></b> $5</aside>",
            "n => ['Ann', 'Bob'][n % 2]",
            Some("Ann"),
        ),
        (
            "<aside id=x></aside>",
            "n => ['Ann', 'Bob'][n % 2]",
            Some("Ann"),
        ),
        (
            "<aside>Basket <b id=x></b></aside>",
            "n => `${['Mug', 'Cap'][n % 2]} $${n}`",
            Some("Mug"),
        ),
        (
            "<aside>Seats <b id=x></b></aside>",
            "n => n",
            Some("Seats 6"),
        ),
    ];
    each(cases, async |(panel, show, refusal)| {
        let page = beside(panel).replace("<main>", "<main id=ready hidden>");
        let script = format!("const show = {show}; let n = 0; const turn = () => x.textContent = show(++n);
            onCue(async () => {{ onCue(turn);
              while (n < 5) {{ turn(); await new Promise(done => setTimeout(done, 30)) }} ready.hidden = false }})");
        rig.open(&format!("{page}<script>{script}</script>")).await;
        rig.cue().await;
        let shown = async { while !rig.snapshot().await.contains("Pay") {} };
        in_time(shown).await.unwrap();
        let prepared = rig.prepare(click(&rig.find("\"Pay\"").await)).await.unwrap();
        rig.cue().await;
        match refusal {
            Some(words) => assert_refused(&rig, &prepared, panel, Dispatch::NotDispatched, words).await,
            None => assert_pays(&rig, &prepared, panel).await,
        }
    })
    .await;
}

#[tokio::test]
async fn replacing_the_address_matters_only_if_it_names_something_else() {
    let page = |form: &str| {
        format!("<script>history.replaceState(null, '', '?id=1&utm_source=a')</script>{form}")
    };
    let replace = |address: &str| format!("history.replaceState({{at: 1}}, '', {address})");
    let kept = [
        "location.href",
        "'?id=1'",
        "'?id=1&scroll=400#reviews'",
        "'?id=1&opened=yes'",
    ];
    let mut cases: Vec<_> = kept.iter().map(|to| (page(FORM), replace(to))).collect();
    let restless = format!(
        "setInterval(() => {}, 60)",
        replace("'?id=1&t=' + Date.now()")
    );
    cases.push((
        page(&format!(
            "<form onsubmit='return false'>Sure? {BUTTON}</form>"
        )),
        restless,
    ));
    assert_all_pay(cases).await;

    let moved = [
        "'?id=2'",
        "'/other?id=1'",
        "'?id=1&account=9'",
        "'?id=1#/orders/2'",
    ];
    let mut cases: Vec<_> = moved
        .iter()
        .map(|to| (page(FORM), replace(to), "address"))
        .collect();
    cases.push((
        page(FORM),
        "history.pushState(null, '', location.href)".into(),
        "address",
    ));
    assert_all_refused(cases).await;
}

#[tokio::test]
async fn drawing_the_same_content_again_voids_nothing_and_keeps_the_row() {
    let list = |names: &str| {
        format!(
            "<div id=app></div><script>const draw = names => app.innerHTML = '<ul>' + names.map(name =>
               `<li>${{name}} <button onclick=\"did(this.parentNode.firstChild.data.trim())\">Pay</button>`).join('');
             draw({names})</script>"
        )
    };
    let redraw = "$('main').innerHTML += ''";
    assert_all_pay(vec![
        (beside(""), redraw.into()),
        (
            beside(""),
            format!("{redraw}; setInterval(() => {{ if (!$('button:hover')) {redraw} }}, 300)"),
        ),
        (
            within("<p id=x>Ann Lee</p>"),
            "x.innerHTML = '<span>Ann</span> <!-- -->Lee'".into(),
        ),
        (list("['paid', 'other']"), "draw(['paid', 'other'])".into()),
    ])
    .await;
    assert_all_refused(vec![
        (
            list("['a', 'b']"),
            "draw(['b', 'a'])".into(),
            r#"was "a" and is now "b""#,
        ),
        (
            list("['a', 'a']"),
            "$('ul').append($('li').cloneNode(true)); $('li').remove()".into(),
            "no longer",
        ),
        (
            beside(""),
            "$('main').innerHTML = $('main').innerHTML.replace('84', '99')".into(),
            "$99",
        ),
    ])
    .await;
}

#[tokio::test]
async fn what_our_own_pointer_and_focus_bring_up_voids_nothing() {
    let row = |cell: &str| {
        format!(
            "<style>.more {{ display: none }} tr:hover .more {{ display: inline }}</style>
                 <table><tr id=r><td id=c>report.pdf {cell}<td>{BUTTON}<tr><td>other.pdf</table>"
        )
    };
    let on = |event: &str, html: &str| {
        format!(
            "$('button').on{event} = () => document.body.insertAdjacentHTML('beforeend', '{html}')"
        )
    };
    let cases = [
        (row("<span class=more>✎</span>"), String::new()),
        (row("<span class=more>Rename</span>"), String::new()),
        (row("<a class=more href=/edit>Edit</a><input class=more type=checkbox>"), String::new()),
        (row(""), "r.onmouseenter = () => c.insertAdjacentHTML('beforeend', '<svg width=1 height=1></svg>')".into()),
        (row(""), "r.onmouseenter = () => r.className = 'bg-grey'".into()),
        (row(""), "r.onmousedown = () => r.ariaSelected = true".into()),
        (beside(""), "$('button').onmouseenter = event => event.target.append(' →')".into()),
        (beside(""), on("mouseenter", "<div role=tooltip>Charges your card</div>")),
        (beside(""), on("mouseenter", "<ul style=position:fixed;bottom:0><li role=menuitemradio aria-checked=true>Dark</ul>")),
        (beside("<div class=status-bar id=x>Mode: Edit</div>"), format!("$('button').onfocus = () => {}", set("Mode: Command"))),
        (beside("<div id=x role=button>results</div>"), "$('button').onfocus = () => x.role = null".into()),
        (beside("<p id=x role=tab aria-selected=true class='tab active'>Notes"), "$('button').onfocus = () => x.className = 'tab'".into()),
        (beside(""), on("focus", "<div style=position:fixed;bottom:0>Charges $84.00</div>")),
    ];
    assert_all_pay(cases.into()).await;
}

#[tokio::test]
async fn the_whole_page_is_held_to_the_last_moment() {
    let rig = Rig::new().await;
    let page = beside(
        "<ul id=x><li>Tea</ul><p id=to>To: <a href=#>Ann</a></p><iframe id=f srcdoc=Oslo></iframe>",
    );
    let changes = [
        ("x.firstChild.textContent = 'Gin'", "Gin"),
        ("x.innerHTML += '<li>Gin'", "Gin"),
        ("x.firstChild.className = 'selected'", "Tea"),
        ("to.innerHTML = 'To: <a href=#>Bob</a>'", "Bob"),
        ("f.contentDocument.body.textContent = 'Bergen'", "Bergen"),
        ("history.replaceState(null, '', '/other')", "address"),
    ];
    for (event, dispatch) in [
        ("mousemove", Dispatch::NotDispatched),
        ("mouseup", Dispatch::MaybeDispatched),
    ] {
        each(changes, async |(change, words)| {
            let listen = format!("$('button').on{event} = () => {{ {change} }}");
            let prepared = ask_then(&rig, &page, &listen).await;
            assert_refused(&rig, &prepared, change, dispatch, words).await;
        })
        .await;
    }
}

#[tokio::test]
async fn a_frame_of_another_site_beside_the_button_is_evidence() {
    let rig = Rig::new().await;
    let frame = rig.page(
        "/frame",
        "<p id=x>Oslo</p><script>onCue(() => x.textContent = 'Bergen')</script>",
    );
    let prepared = ask(&rig, &beside(&format!("<iframe src={frame}></iframe>"))).await;
    rig.cue().await;
    assert_refused(&rig, &prepared, "frame", Dispatch::NotDispatched, "Bergen").await;
}

#[tokio::test]
async fn what_a_page_makes_of_approved_typing_does_not_stop_its_enter() {
    let rig = Rig::new().await;
    let cases = [
        ("<p id=x>0/280</p>", "x.textContent = '5/280'", None),
        ("<p id=x></p>", "x.textContent = 'Preview: hello'", None),
        ("<p id=x class=error>Required</p>", "x.remove()", None),
        (
            "<ul id=x style=position:absolute;right:0></ul>",
            "x.innerHTML = '<li>help<li>helm'",
            None,
        ),
        (
            "<p id=x>To: Ann</p>",
            "x.textContent = 'To: Bob'",
            Some("Bob"),
        ),
    ];
    each(cases, async |(html, change, refusal)| {
        let field = format!("<input aria-label=Note oninput=\"{change}\">");
        rig.open(&format!("{}{html}", within(&field))).await;
        let submit = v1::Fill {
            submit: true,
            ..fill(&rig.find("Note").await, "hello")
        };
        let prepared = rig.prepare(Kind::Fill(submit)).await.unwrap();
        match refusal {
            Some(words) => assert_refused(&rig, &prepared, html, Dispatch::Dispatched, words).await,
            None => assert_pays(&rig, &prepared, html).await,
        }
    })
    .await;
}

#[tokio::test]
async fn a_card_masks_credentials_and_keeps_what_the_approver_needs() {
    let rig = Rig::new().await;
    let letter = format!("{}the end", "Dear Ann, ".repeat(900));
    let fields = format!(
        "<input type=hidden name=api_key value=maple-57-zr><input type=hidden name=_token value=9f8e7d>
         <input type=hidden name=token value=USDC><textarea name=body>{letter}</textarea>"
    );
    let prepared = ask(&rig, &within(&fields)).await;
    let evidence = prepared.binding().evidence.clone().unwrap();
    let values: Vec<_> = evidence
        .fields
        .iter()
        .map(|field| field.value.as_str())
        .collect();
    assert_eq!(values, ["[secret]", "[secret]", "USDC", &letter]);
}

#[tokio::test]
async fn two_thousand_rows_are_all_bound_and_the_card_stays_short() {
    let rig = Rig::new().await;
    let row = |n| {
        format!(
            "<tr class=row><td><input type=checkbox><td><a href=/{n}>File {n}</a><td class=age>1 minute ago<td>${n}"
        )
    };
    let page = format!(
        "{FORM}<table>{}</table>",
        (0..2000).map(row).collect::<String>()
    );

    let tick =
        "document.querySelectorAll('.age').forEach(age => age.textContent = '2 minutes ago')";
    for change in ["", tick] {
        rig.open(&format!(
            "{page}<script>onCue(() => {{ {change} }})</script>"
        ))
        .await;
        let pay = click(&rig.find("\"Pay\"").await);
        let began = Instant::now();
        let prepared = rig.prepare(pay).await.unwrap();
        let preparing = began.elapsed();
        assert!(format!("{:?}", prepared.binding().evidence).len() < 10_000);
        rig.cue().await;
        let began = Instant::now();
        assert_pays(&rig, &prepared, change).await;
        println!(
            "prepared in {preparing:?}, ran in {:?}: {change:?}",
            began.elapsed()
        );
    }

    let prepared = ask_then(&rig, &page, "$('tr:last-child a').textContent = 'prod'").await;
    assert_refused(
        &rig,
        &prepared,
        "the last row",
        Dispatch::NotDispatched,
        "File 1999",
    )
    .await;
}

#[tokio::test]
async fn an_action_that_nobody_is_asked_about_gets_the_same_card_and_no_baseline() {
    let rig = Rig::new().await;
    rig.open(&within("<label>Note <input value=urgent></label>"))
        .await;
    let call = v1::PrepareCall {
        action: Some(click(&rig.find("\"Pay\"").await).into()),
        pinned_refs: vec![rig.find("Note").await],
        ..Default::default()
    };
    let prepare = async |skip_baseline, always_evidence| {
        let call = v1::PrepareCall {
            skip_baseline,
            always_evidence,
            ..call.clone()
        };
        rig.prepare_with(call).await.unwrap()
    };

    let (bound, unbound) = (prepare(false, false).await, prepare(true, false).await);
    assert!(format!("{:?}", unbound.binding().evidence).contains("$84.00"));
    assert_eq!(unbound.binding().evidence, bound.binding().evidence);
    assert!(bound.has_evidence() && !unbound.has_evidence());
    assert!(prepare(true, true).await.has_evidence());
}
