//! The input of a person who has taken over.

use std::time::Duration;

use countersign_proto::Failure;
use countersign_proto::keys::{CONTROL, META};
use countersign_proto::v1::human_input::Kind;
use countersign_proto::v1::{self, KeyInput, PointerInput, PointerPhase, Reason};
use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::Driver;
use super::page::{Budget, Page, Stop};

const INPUT_PATIENCE: Duration = Duration::from_secs(1);
const YIELD_PATIENCE: Duration = Duration::from_secs(3);

impl Driver {
    /// Passes a person's input to the selected tab.
    pub async fn input(&self, inputs: &[v1::HumanInput], budget: &Budget) -> Result<(), Failure> {
        if !self.read(|state| state.human) {
            return Err(Failure::new(
                Reason::NotInControl,
                "Take the browser over before sending it input.",
            ));
        }
        let page = self.selected_page(budget).await?;
        // Input takes another road into the page, and a guard that has not heard of the person
        // would swallow it.
        let yielded = join_all(self.update(|state| std::mem::take(&mut state.yielding)));
        let _ = timeout(YIELD_PATIENCE, page.wait(yielded)).await;
        let prompt = page.read(|tab| {
            tab.dialog
                .as_ref()
                .map(|dialog| dialog.shown.default_prompt.clone())
        })?;
        let mut last = None;
        let mut pointing = false;
        for kind in inputs.iter().filter_map(|input| input.kind.as_ref()) {
            // Chromium hit-tests the pointer first, so a key could overtake the click that gives it
            // its field.
            let was_pointing = std::mem::replace(&mut pointing, matches!(kind, Kind::Pointer(_)));
            if let Some(reply) = last.take_if(|_| was_pointing && !pointing) {
                let _ = timeout(INPUT_PATIENCE, page.wait(reply)).await;
            }
            let (method, parameters) = match kind {
                Kind::Pointer(pointer) => ("Input.dispatchMouseEvent", pointer_event(pointer)),
                Kind::Key(key) if key.key == "BrowserBack" => {
                    if key.down {
                        self.go_back(&page).await?;
                    }
                    continue;
                }
                Kind::Key(key) => ("Input.dispatchKeyEvent", key_event(key)),
                Kind::Text(text) => ("Input.insertText", json!({ "text": text })),
                Kind::AcceptDialog(accept) => {
                    let answer = json!({"accept": accept, "promptText": prompt.as_deref().unwrap_or_default()});
                    ("Page.handleJavaScriptDialog", answer)
                }
            };
            last = Some(page.session.send_raw(method, parameters));
        }
        // Only to keep input from piling up. A page that is busy or shows a dialog must not stop
        // the person.
        if let Some(reply) = last {
            let _ = timeout(INPUT_PATIENCE, page.wait(reply)).await;
        }
        Ok(())
    }

    /// A person has no list of tabs, so as on a phone, going back from a tab's first page returns
    /// to its opener.
    async fn go_back(&self, page: &Page) -> Result<(), Stop> {
        let history = page.history().await?;
        let (earlier, opener, target) = page.read(|tab| {
            // Returning to a form's result could send the form again, and this browser does not ask
            // first.
            let mut earlier = history.entries.iter().take(history.current_index).rev();
            let earlier =
                earlier.find(|entry| entry.url.starts_with("http") && !entry.resends(tab));
            (
                earlier.map(|entry| entry.id),
                tab.opener,
                tab.main_frame.clone(),
            )
        })?;
        if let Some(id) = earlier {
            page.session
                .send_raw("Page.navigateToHistoryEntry", json!({ "entryId": id }));
        } else if self.read(|state| opener.and_then(|opener| state.tab(opener)).is_some()) {
            self.0.tabs.close(&target);
        }
        Ok(())
    }
}

fn pointer_event(pointer: &PointerInput) -> Value {
    let pressed = ["left", "middle", "right", "back", "forward"]
        .get(pointer.button as usize)
        .unwrap_or(&"none");
    let (kind, button) = match pointer.phase() {
        PointerPhase::Down => ("mousePressed", *pressed),
        PointerPhase::Up => ("mouseReleased", *pressed),
        PointerPhase::Wheel => ("mouseWheel", "none"),
        PointerPhase::Move | PointerPhase::Unspecified => (
            "mouseMoved",
            if pointer.buttons & 1 == 1 {
                "left"
            } else {
                "none"
            },
        ),
    };
    json!({
        "type": kind, "x": pointer.x, "y": pointer.y, "button": button, "buttons": pointer.buttons,
        "clickCount": pointer.click_count, "deltaX": pointer.delta_x, "deltaY": pointer.delta_y,
        "modifiers": pointer.modifiers,
    })
}

fn key_event(key: &KeyInput) -> Value {
    let command = u32::from(CONTROL | META);
    // Control with Alt is how Windows reports AltGr, which types characters.
    let shortcut = key.modifiers & command != 0 && key.modifiers & 1 == 0;
    let text = match key.key.as_str() {
        _ if !key.down || shortcut => "",
        "Enter" => "\r",
        character if character.chars().count() == 1 => character,
        _ => "",
    };
    // The remote browser knows Control where a person on a Mac presses Command.
    let modifiers = if shortcut {
        key.modifiers & !command | u32::from(CONTROL)
    } else {
        key.modifiers
    };
    let modifiers = if text.is_empty() {
        modifiers
    } else {
        modifiers & 8
    };
    json!({
        "type": if key.down { "keyDown" } else { "keyUp" }, "key": key.key, "code": key.code, "text": text,
        "windowsVirtualKeyCode": key.key_code, "modifiers": modifiers,
    })
}
