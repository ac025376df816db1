//! Controls that their page gives no name, and things that only look like controls.

use countersign_proto::v1::Reason;

use super::rig::*;

const STYLE: &str = "<style>i, svg, .box { display: inline-block; width: 20px; height: 20px } \
                     .glyph::before { content: '\\f1f8' }</style>";

#[tokio::test]
async fn a_nameless_control_is_named_by_what_a_person_would_go_by_and_can_be_used_by_that_name() {
    let rig = Rig::new().await;
    let cases = [
        (
            "<button @><i class='fa fa-lg fa-trash-can glyph'></i></button>",
            "button \"trash can\" [guessed]",
        ),
        (
            "<button @ title=Remove><i class=glyph></i></button>",
            "button \"Remove\" [ref",
        ),
        (
            "<button @><i class=glyph></i> Remove</button>",
            "button \"Remove\" [ref",
        ),
        (
            "<span @><svg><use href='#icon-arrow-left'/></svg></span>",
            "generic \"arrow left\" [guessed]",
        ),
        (
            "<div @ class=box><i title=Settings></i></div>",
            "generic \"Settings\" [guessed]",
        ),
        (
            "<div @ class='box px-2' data-testid=archiveRow-17></div>",
            "generic \"archive row\" [guessed]",
        ),
        (
            "<div @ class='box modal__close'></div>",
            "generic \"modal close\" [guessed]",
        ),
        (
            "<p><input @ type=checkbox> Buy <b>long</b> nails</p>",
            "checkbox \"Buy long nails\" [guessed]",
        ),
        (
            "<div>Town</div><div><input @></div><div>Street</div><input>",
            "textbox \"Town\" [guessed]",
        ),
        (
            "<div @><h3>Order 7</h3><p>Green tea</p></div>",
            "generic \"Order 7\" [guessed]",
        ),
        (
            "<div @ aria-hidden=true><svg><style>.a { fill: red }</style></svg>Menu</div>",
            "]: Menu",
        ),
    ];
    each(cases, async |(html, line)| {
        let html = html.replace('@', "onclick=did('hit')");
        let snapshot = rig.open(&format!("{STYLE}{html}")).await;
        assert_has(&snapshot, line);
        assert_lacks(&snapshot, "fill: red");
        rig.click(line).await.unwrap();
        rig.expect(line, &["hit"]).await;
    })
    .await;
}

#[tokio::test]
async fn an_icon_that_has_become_another_is_refused() {
    let rig = Rig::new().await;
    let html = "<button onclick=did('hit')><i class=icon-eye></i></button>\
                <script>onCue(() => $('i').className = 'icon-trash')</script>";
    rig.open(&format!("{STYLE}{html}")).await;
    let button = rig.find("\"eye\"").await;

    rig.cue().await;
    assert_fails(rig.act(click(&button)).await, Reason::Stale, "\"trash\"");
    rig.expect("another icon", &[]).await;
}

#[tokio::test]
async fn a_guess_gives_away_no_part_of_a_secret() {
    let rig = Rig::new().await;
    rig.open(
        "<input type=password aria-label=Word oninput=\"for (const b of document.querySelectorAll('b')) \
         { b.textContent = value.slice(0, 5); b.after(value.slice(5)) }\">\
         <p><input type=checkbox><b></b></p><div onclick=1><p><b></b></p><p>More</p></div>",
    )
    .await;
    rig.fill("Word", "tulip-93xq").await.unwrap();

    let snapshot = rig.snapshot().await;
    assert_eq!(
        snapshot.matches("\"[secret]\" [guessed]").count(),
        2,
        "{snapshot}"
    );
    assert_lacks(&snapshot, "tulip");
}

#[tokio::test]
async fn a_listener_makes_no_control_of_a_wrapper_and_a_drop_zone_keeps_its_ref() {
    let rig = Rig::new().await;
    let snapshot = rig
        .open(
            "<form class=l>Query <span class=l><button class=l><span class=l></span>Go</button></span></form>\
             <div class=l style=height:300px><button>Card</button></div>\
             <script>for (const it of document.querySelectorAll('.l')) it.onmousedown = () => {}</script>",
        )
        .await;
    let expected = "- form [ref=e1]:\n  - text: Query\n  - button \"Go\" [ref=e2]\n\
                    - generic [ref=e3]:\n  - button \"Card\" [ref=e4]\n";
    assert_eq!(snapshot, expected);
}
