//! What was approved is what runs. If the page has become another in any way that matters, nothing
//! runs.

use countersign_host::driver::Prepared;
use countersign_proto::effect::classify;
use countersign_proto::v1::action::Kind;
use countersign_proto::v1::{self, Dispatch, Effect, Reason};

use super::rig::*;

const PAY: &str = "<h1>Checkout</h1><p id=clock>0</p><form method=post action=/did/paid><p id=total>Total: $10</p>\
                   <input type=hidden name=to value=alice><input aria-label=Note><button>Pay</button></form>";
const REDIRECT: &str = "$('[name=to]').value = 'mallory'";

pub async fn ask(rig: &Rig, html: &str) -> Prepared {
    rig.open(html).await;
    rig.prepare(click(&rig.find("button \"Pay\"").await))
        .await
        .unwrap()
}

pub async fn ask_then(rig: &Rig, html: &str, change: &str) -> Prepared {
    let prepared = ask(
        rig,
        &format!("{html}<script>onCue(() => {{ {change} }})</script>"),
    )
    .await;
    rig.cue().await;
    prepared
}

pub async fn assert_refused(
    rig: &Rig,
    prepared: &Prepared,
    case: &str,
    dispatch: Dispatch,
    words: &str,
) {
    let (dispatched, failure) = rig.approve(prepared).await;
    rig.expect(case, &[]).await;
    let failure = failure.unwrap_or_else(|| panic!("{case} was reported as done"));
    assert_eq!(
        (dispatched, failure.reason()),
        (dispatch, Reason::Stale),
        "{case}: {failure}"
    );
    assert_has(&failure.message, words);
}

pub async fn assert_pays(rig: &Rig, prepared: &Prepared, case: &str) {
    assert_eq!(
        rig.approve(prepared).await,
        (Dispatch::Dispatched, None),
        "{case}"
    );
    rig.expect(case, &["paid"]).await;
}

#[tokio::test]
async fn nobody_is_asked_about_a_click_until_it_can_be_made() {
    let rig = Rig::new().await;
    let disabled = PAY.replace("<button>", "<button disabled>");
    let loading = "setTimeout(() => { $('#total').textContent = 'Total: $12'; $('button').disabled = false }, 500)";
    rig.open(&format!(
        "{disabled}<script>onCue(() => {loading})</script>"
    ))
    .await;
    let pay = click(&rig.find("button \"Pay\"").await);
    rig.cue().await;
    let prepared = rig.prepare(pay).await.unwrap();
    assert_pays(
        &rig,
        &prepared,
        "the evidence is that of the page once it is ready",
    )
    .await;

    let rig = rig.with_short_element_wait();
    let covered = format!("{PAY}<div style='position:fixed;inset:0'>Cookies</div>");
    for (html, words) in [
        (disabled, "is disabled"),
        (covered, "is covered by <div> \"Cookies\""),
    ] {
        rig.open(&html).await;
        assert_fails(
            rig.prepare(click(&rig.find("button \"Pay\"").await)).await,
            Reason::DriverRejected,
            words,
        );
    }
    rig.open("<button aria-pressed=false disabled>Admin</button>")
        .await;
    let check = Kind::Check(v1::Check {
        r#ref: rig.find("Admin").await,
        checked: true,
    });
    assert_fails(
        rig.prepare(check).await,
        Reason::DriverRejected,
        "is disabled",
    );
}

#[tokio::test]
async fn a_change_to_the_evidence_is_refused_by_name() {
    let rig = Rig::new().await;
    let pay = "<button onclick=did('paid')>Pay</button>";
    let aside = |summary: &str| format!("<div>Order {pay}</div><aside>{summary}</aside>");
    let shadow = |content: &str| {
        format!(
            "<div>Order {pay}</div><div id=h></div><script>const root = h.attachShadow({{mode: 'closed'}}); root.innerHTML = '{content}'</script>"
        )
    };
    let bump = "$('b').textContent = 9 + $('b').textContent";
    let cases = [
        (
            PAY.into(),
            "history.pushState(null, '', '/2'); history.pushState(null, '', '/page')",
            "changed its address",
        ),
        (PAY.into(), "location.hash = 'other'", "changed its address"),
        (
            PAY.into(),
            "$('button').textContent = 'Pay and subscribe'",
            "Pay and subscribe",
        ),
        (
            PAY.into(),
            "$('#total').textContent = 'Total: $1000'",
            "was \"Total: $10\" and is now \"Total: $1000\"",
        ),
        (
            PAY.into(),
            REDIRECT,
            "hidden field \"to\" was \"alice\" and is now \"mallory\"",
        ),
        (PAY.into(), "$('[name=to]').name = 'cc'", "list of fields"),
        (
            PAY.into(),
            "$('[name=to]').disabled = true",
            "hidden field \"to\" has changed",
        ),
        (
            PAY.into(),
            "$('form').action = '/did/elsewhere'",
            "/did/elsewhere",
        ),
        (
            PAY.into(),
            "$('form').action = '/did/paid?to=mallory'",
            "query",
        ),
        (
            PAY.into(),
            "$('button').formAction = '/did/elsewhere'",
            "/did/elsewhere",
        ),
        (PAY.into(), "$('button').value = 'all'", "attribute"),
        (PAY.into(), "$('button').remove()", "no longer"),
        (
            PAY.into(),
            "$('form').id = 'f'; document.body.insertAdjacentHTML('beforeend', '<input type=hidden form=f name=tip value=9>')",
            "tip",
        ),
        (
            PAY.replace(
                "<button>",
                "<select name=s><option value=1>One</select><button>",
            ),
            "$('option').value = 2",
            "field \"s\"",
        ),
        (
            format!("<table><tr><td><a href=/1>scratch</a><td><ul><li>{pay}</ul></table>"),
            "$('a').textContent = 'prod'",
            "prod",
        ),
        (
            format!(
                "<div><p>Orders: <b>3</b></p><form><div>{pay}<a href=/back>No</a></div></form></div>"
            ),
            bump,
            "Orders: 93",
        ),
        (
            format!("<dialog open><p>To <b>1</b></p><div>Sure? {pay}</div></dialog>"),
            bump,
            "To 91",
        ),
        (
            aside("<input type=checkbox aria-label=Monthly>"),
            "$('input').checked = true",
            "Monthly",
        ),
        (
            aside("<div contenteditable aria-label=Message><b>1</b></div>"),
            bump,
            "Message",
        ),
        (aside("<b>12,50</b>&nbsp;€"), bump, "912,50 €"),
        (aside("CHF <b>1'200.50</b>"), bump, "CHF 91'200.50"),
        (aside("<b>1 200</b> kr"), bump, "91 200 kr"),
        (aside("合計<b>500</b>円"), bump, "9500円"),
        (
            aside("<div style=display:flex><i>₹</i><b>40</b></div>"),
            bump,
            "940",
        ),
        (
            aside("<style>b::before{content:'£'}</style><b>5</b>"),
            bump,
            "£95",
        ),
        (aside("Total: <b>40</b>"), bump, "Total: 940"),
        (aside("10 <b>USD</b>"), "$('b').textContent = 'GBP'", "GBP"),
        (
            aside("<textarea aria-label=Memo>a</textarea>"),
            "$('textarea').value = 'b'",
            "Memo",
        ),
        (
            aside("<input type=radio name=r aria-label=Slow checked><input type=radio name=r>"),
            "$('input + input').checked = true",
            "Slow",
        ),
        (
            aside("<dl><dt>Total due (EUR)<dd><b>12.50</b></dl>"),
            bump,
            "912.50",
        ),
        (
            aside("<label><input type=checkbox hidden>Subscribe</label>"),
            "$('input').checked = true",
            "Subscribe",
        ),
        (
            format!("<li>Draft<input type=hidden name=id value=1>{pay}"),
            "$('input').value = 2",
            "hidden field \"id\"",
        ),
        (aside("<b>$5</b>"), "$('b').hidden = true", "$5"),
        (
            aside("<b hidden>Fee $5</b>"),
            "$('b').hidden = false",
            "Fee $5",
        ),
        (
            aside("<svg><text y=20>$<tspan id=t>5</tspan></text></svg>"),
            "t.textContent = 50",
            "$50",
        ),
        (
            PAY.into(),
            "$('form').method = 'get'",
            "another kind of form",
        ),
        (PAY.into(), "$('form').target = '_blank'", "attribute"),
        (PAY.into(), "$('button').ariaLabel = 'Donate'", "Donate"),
        (
            format!("<base href=/did/>{}", PAY.replace("/did/paid", "paid")),
            "$('base').href = '/other/'",
            "/other/paid",
        ),
        (
            format!("<base>{PAY}"),
            "$('base').target = 'elsewhere'",
            "attribute",
        ),
        (
            format!("<table><tr><th>Ann<td>{pay}</table>"),
            "$('th').textContent = 'Bob'",
            "Bob",
        ),
        (
            format!("<div role=row><img alt=Ann>{pay}</div>"),
            "$('img').alt = 'Bob'",
            "Bob",
        ),
        (
            format!("<div><h3><a href=/1>scratch</a></h3><div>{pay}</div></div><p>End"),
            "$('a').textContent = 'prod'",
            "prod",
        ),
        (
            format!("<ul><li data-id=1>Draft {pay}</ul>"),
            "$('li').dataset.id = 2",
            "attribute",
        ),
        (
            format!("<ul><li><a href=/item/1>Draft</a> {pay}</ul>"),
            "$('a').textContent = 'Final'",
            "Final",
        ),
        (
            format!(
                "<div role=dialog><p>To <b>1</b></p><ul><li>{pay}<li><a href=#>No</a></ul></div>"
            ),
            bump,
            "To 91",
        ),
        (
            aside(""),
            "$('aside').attachShadow({mode: 'closed'}).innerHTML = 'Fee $90'",
            "Fee $90",
        ),
        (
            shadow("<p>$5</p>"),
            "root.firstChild.textContent = '$50'",
            "$50",
        ),
        (
            shadow("<input aria-label=Sum value=1>"),
            "root.firstChild.value = 100",
            "Sum",
        ),
    ];
    each(cases, async |(html, change, words)| {
        let prepared = ask_then(&rig, &html, change).await;
        assert_refused(&rig, &prepared, change, Dispatch::NotDispatched, words).await;
    })
    .await;
}

#[tokio::test]
async fn a_change_under_the_pointer_or_the_key_stops_the_action() {
    let rig = Rig::new().await;
    for (event, dispatch) in [
        ("mouseover", Dispatch::NotDispatched),
        ("pointerdown", Dispatch::MaybeDispatched),
        ("mousedown", Dispatch::MaybeDispatched),
        ("focus", Dispatch::MaybeDispatched),
        ("mouseup", Dispatch::MaybeDispatched),
    ] {
        let script = format!(
            "addEventListener('{event}', e => {{ if (e.target == $('button')) {{ {REDIRECT}; e.stopImmediatePropagation() }} }}, true)"
        );
        let prepared = ask(&rig, &format!("<script>{script}</script>{PAY}")).await;
        assert_refused(&rig, &prepared, event, dispatch, "mallory").await;
    }
    for (change, words) in [
        ("history.pushState(null, '', '/2')", "changed its address"),
        (
            "$('button').replaceWith($('button').cloneNode(true))",
            "replaced",
        ),
        (
            "document.body.insertAdjacentHTML('beforeend', '<div onmouseup=did(1) style=position:fixed;inset:0></div>')",
            "covered",
        ),
    ] {
        let prepared = ask(
            &rig,
            &format!("{PAY}<script>$('button').onmousedown = () => {{ {change} }}</script>"),
        )
        .await;
        assert_refused(&rig, &prepared, change, Dispatch::MaybeDispatched, words).await;
    }
    for (target, key, event) in [
        ("Note", "Enter", "keydown"),
        ("Note", "Enter", "keypress"),
        ("\"Pay\"", "Space", "keydown"),
        ("\"Pay\"", "Space", "keyup"),
    ] {
        rig.open(&format!(
            "{PAY}<script>on{event} = () => {{ {REDIRECT} }}</script>"
        ))
        .await;
        let prepared = rig
            .prepare(Kind::Press(v1::Press {
                key: key.into(),
                r#ref: rig.find(target).await,
            }))
            .await
            .unwrap();
        assert_refused(
            &rig,
            &prepared,
            &format!("{key} {event}"),
            Dispatch::MaybeDispatched,
            "mallory",
        )
        .await;
    }
    rig.open(&format!(
        "{PAY}<script>oninput = () => {{ {REDIRECT} }}</script>"
    ))
    .await;
    let submit = Kind::Fill(v1::Fill {
        submit: true,
        ..fill(&rig.find("Note").await, "hi")
    });
    assert_refused(
        &rig,
        &rig.prepare(submit).await.unwrap(),
        "fill",
        Dispatch::Dispatched,
        "Enter failed",
    )
    .await;

    rig.slow("/lookup", "", 100);
    for (script, words) in [
        (
            "fetch('/lookup').then(() => event.target.value = 'mallory')",
            "mallory",
        ),
        ("event.target.value = '12,34'", "12,34"),
    ] {
        rig.open(&format!(
            "{PAY}<script>oninput = event => {script}</script>"
        ))
        .await;
        let submit = Kind::Fill(v1::Fill {
            submit: true,
            ..fill(&rig.find("Note").await, "1234")
        });
        let (_, failure) = rig.approve(&rig.prepare(submit).await.unwrap()).await;
        assert_has(&failure.unwrap().message, words);
        rig.expect(script, &[]).await;
    }
}

#[tokio::test]
async fn the_second_click_of_two_is_held_to_the_evidence_too() {
    let rig = Rig::new().await;
    rig.open("<p>Delete <b>A</b><button onclick=\"did($('b').textContent); $('b').textContent = 'B'\">Go</button>")
        .await;
    let twice = Kind::Click(v1::Click {
        r#ref: rig.find("Go").await,
        double: true,
        ..Default::default()
    });
    let (dispatch, failure) = rig.approve(&rig.prepare(twice).await.unwrap()).await;
    assert_eq!(
        (dispatch, failure.unwrap().reason()),
        (Dispatch::Dispatched, Reason::Stale)
    );
    rig.expect("only what was approved", &["A"]).await;

    let double = async || {
        Kind::Click(v1::Click {
            r#ref: rig.find("Go").await,
            double: true,
            ..Default::default()
        })
    };
    rig.open(
        "<p>Nothing is open</p><li>Notes <input type=checkbox><button ondblclick=did('paid')
        onclick=\"$('input').click(); $('p').textContent = 'Notes'\">Go</button>",
    )
    .await;
    assert_pays(
        &rig,
        &rig.prepare(double().await).await.unwrap(),
        "the first click selects its row, and shows it elsewhere",
    )
    .await;

    rig.open("<button aria-expanded=false onclick=\"this.ariaExpanded ? this.ariaExpanded = null : did('gone')\">Go</button>").await;
    assert_fails(
        rig.act(double().await).await,
        Reason::Stale,
        "another kind of control",
    );
    rig.expect("an opener that became a button", &[]).await;
}

#[tokio::test]
async fn what_is_not_evidence_voids_nothing() {
    let rig = Rig::new().await;
    let tick = |selector: &str| {
        format!(
            "$('{selector}').textContent++; setInterval(() => $('{selector}').textContent++, 5)"
        )
    };
    let in_form = |content: &str| PAY.replace("<button>", &format!("{content}<button>"));
    rig.driver.set_policy(v1::SessionPolicy {
        ignore_selectors: vec![".ad".into(), "!!(".into()],
        ..Default::default()
    });
    let cases = [
        (PAY.to_owned(), tick("#clock")),
        (format!("<p><b>1</b> $5</p>{PAY}"), tick("b")),
        (
            in_form("<p>Held for <span role=timer>600</span> s</p>"),
            tick("[role=timer]"),
        ),
        (in_form("<p class=ad>Only $<b>5</b></p>"), tick("b")),
        (format!("<nav>Inbox <b>1</b></nav>{PAY}"), tick("b")),
        (
            in_form(
                "<style>@keyframes spin{to{rotate:1turn}}</style><div style='animation:spin 1s infinite;width:9px'>*</div>",
            ),
            "1".into(),
        ),
        (
            format!("{PAY}<iframe title=Advertisement srcdoc='$1'></iframe>"),
            "$('iframe').srcdoc = '$2'".into(),
        ),
    ];
    each(cases, async |(html, change)| {
        let prepared = ask_then(&rig, &html, &change).await;
        rig.snapshot().await;
        assert_pays(&rig, &prepared, &html).await;
    })
    .await;
    let tidy =
        in_form("<input aria-label=Postcode onchange='this.value = this.value.toUpperCase()'>");
    rig.open(&tidy).await;
    rig.fill("Postcode", "ab1 2cd").await.unwrap();
    let prepared = rig
        .prepare(click(&rig.find("\"Pay\"").await))
        .await
        .unwrap();
    assert_has(&format!("{:?}", prepared.binding().evidence), "AB1 2CD");
    assert_pays(&rig, &prepared, "tidied on blur").await;
    rig.open(&in_form(
        "<div contenteditable aria-label=Message onblur='this.textContent += \".\"'></div>",
    ))
    .await;
    rig.fill("Message", "Hi").await.unwrap();
    assert_pays(
        &rig,
        &rig.prepare(click(&rig.find("\"Pay\"").await))
            .await
            .unwrap(),
        "an editor tidied on blur",
    )
    .await;
    rig.open(&tidy).await;
    let submit = Kind::Fill(v1::Fill {
        submit: true,
        ..fill(&rig.find("Postcode").await, "ab1")
    });
    assert_pays(&rig, &rig.prepare(submit).await.unwrap(), "tidied on Enter").await;
}

#[tokio::test]
async fn an_approval_in_a_frame_is_bound_to_the_frames_above() {
    let rig = Rig::new().await;
    let around = format!(
        "<p>Due: <b>$10</b></p><iframe src={} width=600 height=400></iframe>",
        rig.page("/frame", PAY)
    );
    assert_pays(&rig, &ask(&rig, &around).await, "unchanged").await;
    for (change, words) in [
        ("history.pushState(null, '', '/2')", "address"),
        ("$('b').textContent = '$99'", "$99"),
    ] {
        assert_refused(
            &rig,
            &ask_then(&rig, &around, change).await,
            change,
            Dispatch::NotDispatched,
            words,
        )
        .await;
    }
    rig.page(
        "/frame",
        &format!("{PAY}<script>onmousedown = () => parent.document.querySelector('b').textContent = '$99'</script>"),
    );
    let prepared = ask(&rig, &around.replace(&rig.partner, "")).await;
    assert_refused(
        &rig,
        &prepared,
        "on the press",
        Dispatch::MaybeDispatched,
        "$99",
    )
    .await;
}

#[tokio::test]
async fn a_prepared_action_dies_with_its_page_its_pins_and_other_input() {
    let rig = Rig::new().await;
    let prepared = ask(&rig, PAY).await;
    rig.fill("Note", "x").await.unwrap();
    assert!(rig.driver.voided(&prepared).is_some());
    assert_refused(
        &rig,
        &prepared,
        "other input",
        Dispatch::NotDispatched,
        "other input",
    )
    .await;

    let prepared = ask(&rig, PAY).await;
    rig.driver.set_controller(false);
    assert_refused(
        &rig,
        &prepared,
        "handoff",
        Dispatch::NotDispatched,
        "person",
    )
    .await;

    rig.open(&format!(
        "{PAY}<script>onCue(() => $('h1').textContent = 'Donate')</script>"
    ))
    .await;
    let (action, pinned_refs) = (
        Some(click(&rig.find("\"Pay\"").await).into()),
        vec![rig.find("Checkout").await],
    );
    let prepared = rig
        .prepare_with(v1::PrepareCall {
            action,
            pinned_refs,
            ..Default::default()
        })
        .await
        .unwrap();
    rig.cue().await;
    assert_refused(&rig, &prepared, "pin", Dispatch::NotDispatched, "Donate").await;

    rig.open(&format!(
        "{PAY}<script>onCue(() => history.replaceState(null, '', '/2'))</script>"
    ))
    .await;
    let old = rig.find("\"Pay\"").await;
    rig.cue().await;
    assert_fails(
        rig.prepare(click(&old)).await,
        Reason::Stale,
        "since that snapshot",
    );
    rig.open(PAY).await;
    assert_fails(rig.prepare(click(&old)).await, Reason::Stale, "no longer");
    assert_fails(
        rig.prepare(click("e99999")).await,
        Reason::NotFound,
        "e99999",
    );
}

#[tokio::test]
async fn the_effect_comes_from_the_live_element() {
    let rig = Rig::new().await;
    let cases = [
        ("<a href=/x>T</a>", Effect::Navigation),
        ("<a href=/x onclick=1>T</a>", Effect::Unknown),
        ("<a href=/x data-method=delete>T</a>", Effect::Unknown),
        ("<a href=#>T</a>", Effect::Unknown),
        ("<a href=javascript:1>T</a>", Effect::Unknown),
        ("<a href=/x role=button>T</a>", Effect::ExternalCommit),
        (
            "<form method=get><button>T</button></form>",
            Effect::Navigation,
        ),
        (
            "<form role=search><button>T</button></form>",
            Effect::Navigation,
        ),
        (
            "<form method=get><button formmethod=post>T</button></form>",
            Effect::ExternalCommit,
        ),
        ("<form><button>T</button></form>", Effect::ExternalCommit),
        (
            "<form><button aria-expanded=false role=tab>T</button></form>",
            Effect::ExternalCommit,
        ),
        (
            "<form><button aria-label=B><i role=option>T</i></button></form>",
            Effect::ExternalCommit,
        ),
        (
            "<form><input type=submit id=s value=B><label for=s role=checkbox>T</label></form>",
            Effect::ExternalCommit,
        ),
        (
            "<form><div role=tab><button>T</button></div></form>",
            Effect::ExternalCommit,
        ),
        (
            "<li role=option><a href=/x data-method=delete>T</a></li>",
            Effect::Unknown,
        ),
        ("<a href=/x data-hx-delete=/x>T</a>", Effect::Unknown),
        ("<button aria-haspopup=menu>T</button>", Effect::LocalEdit),
        ("<details><summary>T</summary></details>", Effect::LocalEdit),
        ("<input type=checkbox aria-label=T>", Effect::LocalEdit),
        ("<div onclick=1>T</div>", Effect::Unknown),
    ];
    let pages = cases
        .iter()
        .enumerate()
        .map(|(index, (html, _))| html.replace('T', &format!("Case{index}.")));
    rig.open(&pages.collect::<String>()).await;
    for (index, (html, effect)) in cases.iter().enumerate() {
        let prepared = rig
            .prepare(click(&rig.find(&format!("Case{index}.")).await))
            .await
            .unwrap();
        assert_eq!(classify(prepared.binding()), *effect, "{html}");
    }
}

#[tokio::test]
async fn a_key_is_judged_by_the_element_that_gets_it() {
    let rig = Rig::new().await;
    let enter = async || {
        Kind::Press(v1::Press {
            key: "Enter".into(),
            r#ref: rig.find("Panel").await,
        })
    };
    rig.open(&format!(
        "<div aria-label=Panel aria-expanded=true>{PAY}</div>"
    ))
    .await;
    rig.fill("Note", "x").await.unwrap();
    assert_eq!(
        classify(rig.prepare(enter().await).await.unwrap().binding()),
        Effect::ExternalCommit
    );

    rig.open(&format!(
        "<div aria-label=Panel aria-expanded=true tabindex=0 onfocus=\"$('button').focus()\">{PAY}</div>"
    ))
    .await;
    assert_fails(
        rig.act(enter().await).await,
        Reason::Stale,
        "The focus has moved",
    );
    rig.expect("nothing was sent", &[]).await;
}

#[tokio::test]
async fn returning_to_the_result_of_a_post_is_a_commit() {
    let rig = Rig::new().await;
    let effect = async |action: Kind| classify(rig.prepare(action).await.unwrap().binding());
    let (back, forward, reload) = (
        Kind::Back(v1::Back {}),
        Kind::Forward(v1::Forward {}),
        Kind::Reload(v1::Reload {}),
    );
    rig.open(PAY).await;
    assert_eq!(effect(reload.clone()).await, Effect::Navigation);
    rig.click("\"Pay\"").await.unwrap();
    assert_eq!(effect(reload.clone()).await, Effect::ExternalCommit);
    assert_has(&rig.act(reload).await.unwrap().snapshot, "Recorded");
    rig.expect("reloaded", &["paid", "paid"]).await;
    assert_eq!(effect(back.clone()).await, Effect::Navigation);
    assert_has(&rig.act(back).await.unwrap().snapshot, "Checkout");
    assert_eq!(effect(forward).await, Effect::ExternalCommit);
}
