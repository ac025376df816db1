//! A snapshot redoes only what has changed, and is the same as one that does it all.

use super::rig::*;

const PAGE: &str = "<style>.gone{display:none} #on:checked~ul .deep{visibility:hidden}</style>\
    <p id=first>Name</p><input type=checkbox id=on aria-label=On>\
    <ul><li>One <b class=deep>deep</b><i>er</i> <a href=/a>Link</a><span class=last>Last</span></ul>\
    <fieldset><div><button id=save>Save</button></div></fieldset>\
    <section><p><button aria-labelledby=first></button></p></section>\
    <article><p><button><u></u></button></p><div id=box style=height:20px>Box<br>and<br>more</div></article>\
    <script>const rule = text => document.styleSheets[0].insertRule(text)</script>";

fn without_refs(snapshot: &str) -> String {
    let pieces = snapshot.split(" [ref=").enumerate();
    pieces
        .map(|(index, piece)| {
            piece
                .split_once(']')
                .filter(|_| index > 0)
                .map_or(piece, |it| it.1)
        })
        .collect()
}

#[tokio::test]
async fn a_change_from_anywhere_shows_as_in_a_first_snapshot() {
    let rig = Rig::new().await;
    let changes = [
        "$('b').firstChild.data = 'shallow'",
        "$('a').href = '/b'",
        "$('.last').className = 'gone'",
        "$('#on').checked = true",
        "rule('.deep{display:none}')",
        "rule('.deep{display:block}')",
        "rule('.last{cursor:pointer}')",
        "rule('.last::after{content:\"ing\"}')",
        "rule('#save::before{content:\"Do not \"}')",
        "rule('#box{overflow:auto}')",
        "rule('body:has(#save) i{visibility:hidden}')",
        "$('fieldset').disabled = true",
        "$('#first').textContent = 'Other'",
        "$('#first').insertAdjacentHTML('afterend', '<label for=save>Keep</label>')",
        "$('article').title = $('u').title = 'Close'",
        "$('.last').attachShadow({mode: 'open'}).append('Open')",
        "$('.last').attachShadow({mode: 'closed'}).append('Closed')",
        "$('.last').addEventListener('click', () => {})",
        "$('.last').editContext = new EditContext()",
        "$('ul').setAttribute('aria-hidden', true)",
        "$('section').append($('ul'))",
        "const li = $('li'); li.remove(); await new Promise(requestAnimationFrame); li.querySelector('b').append('!'); $('ul').append(li)",
        "for (let n = 0; n < 3000; n++) $('i').textContent = n",
    ];

    each(changes, async |change| {
        let script = format!("<script>const change = async () => {{ {change} }}</script>");
        rig.open(&format!(
            "{PAGE}{script}<button onclick=change()>Go</button>"
        ))
        .await;
        // Parts are kept once the page has been acted on.
        rig.click("Save").await.unwrap();
        let before = rig.snapshot().await.replace(" [active]", "");
        rig.click("Go").await.unwrap();
        let redone = without_refs(&rig.snapshot().await).replace(" [active]", "");
        assert_ne!(redone, without_refs(&before));

        let first = rig
            .open(&format!(
                "{PAGE}{script}<button>Go</button><script>change()</script>"
            ))
            .await;
        assert_eq!(redone, without_refs(&first));
    })
    .await;
}

#[tokio::test]
async fn the_focus_shows_where_it_is_now() {
    let rig = Rig::new().await;
    rig.open("<p><button>One</button></p><p><button>Two</button></p>")
        .await;

    for name in ["One", "Two", "One"] {
        rig.click(name).await.unwrap();
        let snapshot = rig.snapshot().await;
        assert_has(&snapshot, &format!("\"{name}\" [active]"));
        assert_eq!(snapshot.matches("[active]").count(), 1, "{snapshot}");
    }
}

#[tokio::test]
async fn lines_that_come_and_go_among_equal_ones_are_counted_right() {
    let rig = Rig::new().await;
    let next = "$('div').innerHTML = [...steps.shift()].map(letter => letter + '<hr>').join('')";
    let steps = ["aaa", "aa", "aaaa", "", "aba", "abba", "ba", "ab"];
    rig.open(&format!(
        "<script>const steps = {steps:?}</script><button onclick=\"{next}\">Go</button><div></div>"
    ))
    .await;

    for step in steps {
        rig.click("Go").await.unwrap();
        let snapshot = rig.snapshot().await;
        let letters = snapshot.lines().filter_map(|it| it.split_once("text: "));
        assert_eq!(letters.map(|it| it.1).collect::<String>(), step);
    }
}
