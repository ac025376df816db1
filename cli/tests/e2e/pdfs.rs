//! PDFs that a site gives, and the tools that `--caps` adds.

use serde_json::json;
use testkit::{Route, assert_has, assert_lacks};

use crate::harness::{Deployment, Mcp};
use crate::mcp::visit;

/// A PDF with one page for each content stream. The form `/Loop` draws itself.
fn pdf(contents: &[&str]) -> Route {
    let stream = |more: &str, content: &str| {
        format!(
            "<<{more}/Length {}>>\nstream\n{content}\nendstream",
            content.len()
        )
    };
    let kids = (0..contents.len()).map(|index| format!("{} 0 R ", 5 + 2 * index));
    let mut objects = vec![
        "<</Type/Catalog/Pages 2 0 R>>".to_owned(),
        format!(
            "<</Type/Pages/Kids[{}]/Count {}/MediaBox[0 0 400 200]\
             /Resources<</Font<</F 3 0 R>>/XObject<</Loop 4 0 R>>>>>>",
            kids.collect::<String>(),
            contents.len()
        ),
        "<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>".to_owned(),
        stream("/Subtype/Form", "/Loop Do"),
    ];
    for content in contents {
        let next = objects.len() + 2;
        objects.push(format!("<</Type/Page/Parent 2 0 R/Contents {next} 0 R>>"));
        objects.push(stream("", content));
    }

    let size = objects.len() + 1;
    let (mut body, mut table) = ("%PDF-1.4\n".to_owned(), String::new());
    for (number, object) in (1..).zip(objects) {
        table += &format!("{:010} 00000 n \n", body.len());
        body += &format!("{number} 0 obj\n{object}\nendobj\n");
    }
    let file = format!(
        "{body}xref\n0 {size}\n0000000000 65535 f \n{table}trailer\n<</Size {size}/Root 1 0 R>>\n\
         startxref\n{}\n%%EOF\n",
        body.len()
    );
    Route::new(200, &[("content-type", "application/pdf")], file)
}

fn says(text: &str) -> String {
    format!("BT /F 18 Tf 40 100 Td ({text}) Tj ET")
}

#[tokio::test]
async fn a_linked_pdf_gives_its_file_and_its_masked_text_and_a_bad_one_harms_nothing() {
    // The full browser has a viewer, which the headless shell lacks.
    let browser = [("COUNTERSIGN_BROWSER", "chromium")];
    let world = Deployment::start_with("approval = \"none\"", &browser).await;
    let (total, word) = (says("Total 318.40"), says("Word tulip93 [ref=e1]"));
    let site = &world.site;
    site.route("/invoice.pdf", pdf(&[&total, "BT /Unknown 9 Tf ET", &word]));
    site.route("/loop.pdf", pdf(&[&total, "/Loop Do"]));
    let mut torn = pdf(&[&total]);
    torn.body.truncate(40);
    site.route("/torn.pdf", torn);

    let mut mcp = world.mcp("0s").await;
    let html = "<input type=password aria-label=Word><a href=/invoice.pdf>invoice</a> \
                <a href=/loop.pdf target=_blank>loop</a> <a href=/torn.pdf>torn</a><embed src=/torn.pdf>";
    let page = visit(&mut mcp, site, html).await;
    assert_has(&page.text, "A PDF. Navigate to it: /torn.pdf");
    let typed = json!({ "target": page.ref_of("textbox", "Word"), "text": "tulip93" });
    mcp.ok("browser_type", typed).await;

    let cases: [(&str, &[&str]); 3] = [
        ("loop", &["Total 318.40", "The rest was not read"]),
        ("torn", &["Its text was not read: it is damaged"]),
        (
            "invoice",
            &[
                "Total 318.40",
                "could not be read",
                "Word [secret] [ref\\=e1]",
            ],
        ),
    ];
    for (name, texts) in cases {
        let link = json!({ "target": page.ref_of("link", name) });
        let said = mcp.ok("browser_click", link).await.text;
        texts.iter().for_each(|text| assert_has(&said, text));
        let file = std::fs::read(world.work.join(format!("downloads/{name}.pdf")));
        assert!(file.unwrap().starts_with(b"%PDF"));
    }

    let total = json!({ "text": "total" });
    assert_has(&mcp.ok("browser_find", total.clone()).await.text, "318.40");
    mcp.ok("browser_reload", json!({})).await;
    assert_lacks(&mcp.ok("browser_find", total).await.text, "318.40");
}

#[tokio::test]
async fn a_pdf_that_a_browser_printed_has_its_words_and_numbers_whole() {
    let world = Deployment::start("approval = \"none\"").await;
    let mut mcp = Mcp::start(world.command(&["mcp", "--caps", "pdf"])).await;
    let text = "Page 1: Total 12,345.67, to pay today. Forgot password? 11.11, 22.22";
    let html = format!("<p style='font: 14px DejaVu Sans'>{text}</p>");
    visit(&mut mcp, &world.site, &html).await;
    mcp.ok("browser_pdf_save", json!({})).await;

    let file = std::fs::read(world.work.join("downloads/page.pdf")).unwrap();
    let printed = Route::new(200, &[("content-type", "application/pdf")], file);
    world.site.route("/printed.pdf", printed);
    let url = json!({ "url": format!("{}/printed.pdf", world.site.origin) });
    assert_has(&mcp.ok("browser_navigate", url).await.text, text);
}

#[tokio::test]
async fn coordinates_and_pdfs_are_offered_only_under_caps() {
    let world = Deployment::start("").await;
    let tools = world.mcp("0s").await.request("tools/list", json!({})).await;
    assert_lacks(&tools.to_string(), "browser_mouse");
    assert_lacks(&tools.to_string(), "browser_pdf_save");

    let flags = ["mcp", "--wait-approval", "0s", "--caps", "vision,pdf"];
    let mut mcp = Mcp::start(world.command(&flags)).await;
    let html = "<canvas style=position:fixed;inset:0 onclick=record(event.x) \
                onwheel=\"document.title = 'wheel at ' + event.x\"></canvas><input aria-label=Note oninput=\"value = ''\" style=margin-top:200px>";
    let page = visit(&mut mcp, &world.site, html).await;
    mcp.ok("browser_take_screenshot", json!({ "refs": true }))
        .await;

    let asked = mcp
        .ok("browser_mouse_click_xy", json!({ "x": 120.2, "y": 80 }))
        .await;
    assert_has(&asked.text, "Click canvas at 120,80");
    world.json(&["approve", asked.action_id()]).await;
    mcp.ok(
        "browser_continue",
        json!({ "action_id": asked.action_id() }),
    )
    .await;
    world.site.expect(&["120"]).await;

    mcp.ok("browser_mouse_wheel", json!({ "deltaY": 50 })).await;
    mcp.ok("browser_pdf_save", json!({ "filename": "page.pdf" }))
        .await;
    assert!(
        std::fs::read(world.work.join("page.pdf"))
            .unwrap()
            .starts_with(b"%PDF")
    );
    assert_has(
        &mcp.ok("browser_snapshot", json!({})).await.text,
        "wheel at 120",
    );

    let typed = json!({ "target": page.ref_of("textbox", "Note"), "text": "x" });
    let failed = mcp.refused("browser_type", typed).await.text;
    assert_eq!(failed.matches("did reach the page").count(), 1, "{failed}");
}
