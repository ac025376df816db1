//! A one-time code is a secret also when each of its characters has a box of its own.

use countersign_proto::v1::action::Kind;

use super::rig::*;
use super::secrets::everything;

/// Letters that occur nowhere else in what the driver says.
const CODE: &str = "ÞÐÆØŁŊ";

/// A heading, the attributes of the first box, and those of every box.
const LAYOUTS: [(&str, &str, &str); 5] = [
    ("", "autocomplete=one-time-code", "maxlength=1"),
    ("", "", "maxlength=1"),
    ("", "autocomplete=one-time-code", "style=width:40px"),
    ("Enter the 6-digit code", "", "maxlength=6 style=width:40px"),
    ("Two-factor authentication", "", "size=1"),
];

/// Spreads what is typed over the boxes, and repeats the whole code in text and in a hidden field.
fn code_page((heading, first, every): (&str, &str, &str)) -> String {
    let boxes: String = (1..=6)
        .map(|number| {
            let own = if number == 1 { first } else { "" };
            format!("<span><input name=c{number} aria-label='Box {number}' {own} {every}></span>")
        })
        .collect();
    format!(
        "<body style='font:16px monospace'><form><h2>{heading}</h2><div>{boxes}</div>
         <input type=hidden name=whole><p></p><button>Pay</button></form><script>
         const boxes = [...document.querySelectorAll('span input')];
         $('div').oninput = ({{target}}) => {{
           const [at, typed] = [boxes.indexOf(target), [...target.value]];
           typed.forEach((character, index) => boxes[at + index].value = character);
           boxes[at + typed.length]?.focus();
           const code = boxes.map(box => box.value).join('');
           if (code.length < 6) return;
           $('p').textContent = $('[name=whole]').value = code;
           target.blur();
           did(code);
         }}</script>"
    )
}

async fn enter(rig: &Rig, code: &str, box_by_box: bool) -> String {
    let parts: Vec<String> = if box_by_box {
        code.chars().map(String::from).collect()
    } else {
        vec![code.into()]
    };

    let mut said = String::new();
    for (number, part) in (1..).zip(parts) {
        let typing = Kind::Fill(fill(&rig.find(&format!("Box {number}")).await, &part));
        said += &format!("{:?}", rig.prepare(typing.clone()).await.unwrap().binding());
        said += &format!("{:?}", rig.act(typing).await.unwrap());
    }
    rig.expect("the page has the code", &[code]).await;
    said
}

#[tokio::test]
async fn a_code_in_boxes_is_in_no_snapshot_text_or_card() {
    let cases = LAYOUTS.map(|layout| [(layout, false), (layout, true)]);
    each(cases.concat(), async |(layout, box_by_box)| {
        // A browser of its own, which has not seen the code in an earlier case.
        let rig = Rig::new().await;
        rig.open(&code_page(layout)).await;
        let said = enter(&rig, CODE, box_by_box).await + &everything(&rig).await;
        assert!(!said.contains(|letter| CODE.contains(letter)), "{said}");
    })
    .await;
}

#[tokio::test]
async fn a_picture_does_not_depend_on_the_code_in_its_boxes() {
    let rig = Rig::new().await;
    let cases = [
        (LAYOUTS[1], true, ["481516", "902713"]),
        (LAYOUTS[2], false, ["234289", "615243"]),
    ];
    each(cases, async |(layout, box_by_box, codes)| {
        let mut pictures = Vec::new();
        for code in codes {
            rig.open(&code_page(layout)).await;
            enter(&rig, code, box_by_box).await;
            let picture = rig.driver.screenshot(&Default::default(), &budget()).await;
            pictures.push(picture.unwrap().bytes);
        }
        assert!(pictures[0] == pictures[1], "the code shows");
    })
    .await;
}

#[tokio::test]
async fn small_fields_that_hold_no_code_stay_readable() {
    let rig = Rig::new().await;
    let row = |attributes: &str, count| format!("<input {attributes} value=7>").repeat(count);
    let pages = [
        format!(
            "<h2>Quantities by product code</h2><div>{}</div>",
            row("size=1", 6)
        ),
        format!("<h2>Sudoku</h2><div>{}</div>", row("maxlength=1", 81)),
        format!("<h2>ZIP code</h2><div>{}</div>", row("maxlength=1", 5)),
    ];
    each(pages, async |page| {
        assert_lacks(&rig.open(&page).await, "[secret]")
    })
    .await;
}
