//! Screenshots with refs drawn on them, and pages as PDFs.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use countersign_proto::Failure;
use countersign_proto::v1::{Reason, ScreenshotOptions};

use super::rig::*;

async fn take(rig: &Rig, refs: bool, pdf: bool) -> Result<Bytes, Failure> {
    let options = ScreenshotOptions {
        refs,
        pdf,
        ..Default::default()
    };
    Ok(rig.driver.screenshot(&options, &budget()).await?.bytes)
}

#[tokio::test]
async fn refs_are_drawn_at_the_controls_on_show_and_the_page_is_not_touched() {
    let rig = Rig::new().await;
    let link = |left: u32| {
        format!(
            "<a href=/x style=position:absolute;left:{left}px;top:100px;width:90px;height:40px></a>"
        )
    };
    let frame = rig.page("/frame", &link(100));
    rig.open(&format!(
        "{}{}<div style=position:absolute;left:290px;top:0;width:200px;height:300px></div>\
         <iframe src={frame} style=position:absolute;left:500px;top:0;border:0></iframe>\
         <script>onload = () => new MutationObserver(() => did('touched')).observe(document, {{subtree: true, childList: true, attributes: true}})</script>",
        link(100),
        link(300),
    ))
    .await;
    let picture = STANDARD.encode(take(&rig, true, false).await.unwrap());
    rig.expect("the page", &[]).await;

    // The page is all white, so each link's lower edge has a colour only if it was marked.
    rig.open(&format!(
        "<img src='data:image/png;base64,{picture}' onload=\"const pen = new OffscreenCanvas(1280, 720).getContext('2d');\
         pen.drawImage(this, 0, 0); did([140, 340, 640].map(x => pen.getImageData(x, 139, 1, 1).data[1] < 250))\">"
    ))
    .await;
    rig.expect("shown, covered and framed", &["true,false,true"])
        .await;
}

#[tokio::test]
async fn a_pdf_has_the_pages_text_and_no_secret() {
    let rig = Rig::new().await;
    let print = async |more: &str| {
        rig.open(&format!(
            "<h1>Receipt</h1><input aria-label=PIN oninput=\"$('b').textContent = $('i').textContent = value\">\
             <p>Yours is <b></b></p><i hidden></i>{more}"
        ))
        .await;
        rig.fill("PIN", "tulip93").await.unwrap();
        take(&rig, false, true).await
    };

    for more in ["", "<style>@media print { i { display: block } }</style>"] {
        let pdf = print(more).await.unwrap();
        let text = pdf_extract::extract_text_from_mem(&pdf)
            .unwrap()
            .replace(' ', "");
        assert_has(&text, "Receipt");
        assert_lacks(&text, "tulip");
    }

    let unblottable = [
        "<style>@media print { b { filter: none !important } }</style>",
        "<style>@media print { input { filter: none !important } }</style>",
        "<script>onbeforeprint = () => document.body.append($('input').value)</script>",
        "<a href=/x>More</a><script>oninput = e => $('a').search = e.target.value</script>",
    ];
    each(unblottable, async |more| {
        assert_fails(print(more).await, Reason::Denied, "secret");
    })
    .await;
}
