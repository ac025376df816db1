//! A text of many lines is filled in one step, and ends as it would have line by line.

use super::rig::*;

const FIELDS: [&str; 6] = [
    "<textarea id=f aria-label=Field>old</textarea>",
    "<div id=f contenteditable aria-label=Field>old</div>",
    "<div id=f contenteditable aria-label=Field style=white-space:pre-wrap><p><b>old</b></p></div>",
    "<div id=f contenteditable aria-label=Field><ul><li>old</li></ul></div>",
    "<div id=f contenteditable=plaintext-only aria-label=Field>old</div>",
    "<span id=f contenteditable aria-label=Field>old</span>",
];

fn numbered(lines: usize) -> String {
    let lines: Vec<_> = (0..lines).map(|number| format!("line {number}")).collect();
    lines.join("\n")
}

/// Chromium lays the page out for each `input` event, so their number is what makes a fill slow.
#[tokio::test]
async fn the_page_hears_a_few_trusted_events_however_many_lines_are_filled() {
    let rig = Rig::new().await;
    let text = numbered(500);
    each(FIELDS, async |field| {
        rig.open(&format!(
            "<button onclick=\"did([asked, heard.length < 10, heard.every(Boolean), last, changed])\">Send</button>
             {field}<script>
             const [asked, heard] = [[], []];
             let [last, changed] = [0, !f.select];
             f.onbeforeinput = event => asked.push(event.data.length);
             f.onchange = event => changed = event.isTrusted;
             f.oninput = event => {{
               heard.push(event.isTrusted && event.inputType.startsWith('insert'));
               last = (f.value ?? f.innerText).match(/line \\d+/g).length;
             }}</script>"
        ))
        .await;
        rig.fill("\"Field\"", &text).await.unwrap();
        rig.click("Send").await.unwrap();
        rig.expect(field, &[&format!("{},true,true,500,true", text.len())])
            .await;
    })
    .await;
}

#[tokio::test]
async fn many_lines_end_as_chromium_itself_would_have_inserted_them() {
    let rig = Rig::new().await;
    each(FIELDS, async |field| {
        // Typed into a list, an empty line would end it. Here it is an empty item.
        let gap = if field.contains("<ul>") { "" } else { "\n" };
        let text = format!("{0}\n{gap}  <b>&amp; é \r\n{0}\n", numbered(20));
        let literal = serde_json::json!(text);
        rig.open(&format!(
            "<button onclick=compare()>Send</button><main>{field}</main><script>
             const fresh = $('main').innerHTML;
             const content = () => (f.value ?? f.innerHTML).replaceAll('&nbsp;', ' ');
             function compare() {{
               const filled = content();
               $('main').innerHTML = fresh;
               f.focus();
               f.select ? f.select() : getSelection().selectAllChildren(f);
               document.execCommand('insertText', false, {literal});
               did(filled === content() || filled + ' is not ' + content());
             }}</script>"
        ))
        .await;
        rig.fill("\"Field\"", &text).await.unwrap();
        rig.click("Send").await.unwrap();
        rig.expect(field, &["true"]).await;
    })
    .await;
}

#[tokio::test]
async fn an_editor_that_inserts_text_by_itself_gets_all_lines_once() {
    let rig = Rig::new().await;
    let text = numbered(100);
    each(["beforeinput", "textInput"], async |event| {
        rig.open(&format!(
            "<div id=f contenteditable aria-label=Field style=white-space:pre></div><script>
             document.addEventListener('{event}', event => {{
               event.preventDefault(); f.append(event.data); did(event.data.length) }})</script>"
        ))
        .await;
        rig.fill("\"Field\"", &text).await.unwrap();
        rig.expect(event, &[&text.len().to_string()]).await;
    })
    .await;
}
