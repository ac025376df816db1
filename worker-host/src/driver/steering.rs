//! The input of a person who has taken over.
//!
//! Chromium takes the pointer, keys and inserted text to a page by different routes, and picks the
//! frame for a key as it is sent. So whatever types waits until all before it has been handled, or
//! it could land in the field that had the focus before.

use std::collections::HashMap;

use countersign_proto::Failure;
use countersign_proto::keys::{CONTROL, META};
use countersign_proto::v1::human_input::Kind;
use countersign_proto::v1::{self, KeyInput, PointerInput, PointerPhase, Reason};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared, join_all};
use tokio::time::{sleep, timeout};

use super::Driver;
use super::page::{Budget, Page, Stop};
use crate::cdp::protocol::Page::HandleJavaScriptDialog;
use crate::cdp::{Ignored, Reply, Session, command};
use crate::timing;

/// Resolves once the page has answered a command.
type Answered = Shared<BoxFuture<'static, ()>>;

/// What a tab may not have handled yet. It outlasts a batch, since the next may follow at once.
#[derive(Clone, Default)]
pub(super) struct InFlight {
    /// The news that a person drives. Until it has that, the guard swallows their input.
    handover: Option<Answered>,
    button: Option<Answered>,
    typing: Option<Answered>,
    /// A click or Tab may have sent the focus to another frame.
    focus_moved: bool,
}

impl Driver {
    /// Passes a person's input to the selected tab.
    pub async fn input(&self, inputs: &[v1::HumanInput], budget: &Budget) -> Result<(), Failure> {
        if !self.read(|state| state.control.is_human()) {
            return Err(Failure::new(
                Reason::NotInControl,
                "Take the browser over before sending it input.",
            ));
        }
        let page = self.selected_page(budget).await?;

        let yielding = self.update(|state| state.control.take_yielding());
        if !yielding.is_empty() {
            let handover = answered(ping(&page.session));
            page.update(|tab| tab.input.in_flight.handover = Some(handover));
            let _ = timeout(timing::YIELD_TIMEOUT, page.wait(join_all(yielding))).await;
        }

        let mut last = None;
        for kind in inputs.iter().filter_map(|input| input.kind.as_ref()) {
            budget.check()?;
            last = match kind {
                Kind::Pointer(pointer) => Some(page.point(pointer).await?),
                Kind::Key(key) if key.key == "BrowserBack" => {
                    if key.down {
                        self.go_back(&page).await?;
                    }
                    None
                }
                Kind::Key(key) if key.key == "BrowserRefresh" => {
                    if key.down {
                        page.load_anew().await?;
                    }
                    None
                }
                Kind::Key(key) => Some(page.press_key(key).await?),
                Kind::Text(text) if is_code(text.trim()) => page.type_code(text.trim()).await?,
                Kind::Text(text) => Some(page.insert_text(text).await?),
                Kind::AcceptDialog(accept) => {
                    page.close_dialog(*accept).await?;
                    None
                }
            };
        }

        if let Some(last) = last {
            let _ = timeout(timing::INPUT_BATCH_TIMEOUT, page.wait(last)).await;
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
                tab.frames.main_id().to_owned(),
            )
        })?;
        if let Some(id) = earlier {
            page.session.send(command::GoToEntry { entry_id: id });
        } else if self.read(|state| opener.and_then(|opener| state.tabs.get(opener)).is_some()) {
            self.0.source.close(&target);
        }
        Ok(())
    }
}

impl Page {
    async fn point(&self, pointer: &PointerInput) -> Result<Answered, Stop> {
        let clicks = matches!(pointer.phase(), PointerPhase::Down | PointerPhase::Up);
        if clicks {
            let handover = self.read(|tab| tab.input.in_flight.handover.clone())?;
            self.await_handled([handover]).await?;
        }

        let event = pointer_event(pointer);
        let sent = answered(self.session.send(event));
        if clicks {
            self.update(|tab| {
                tab.input.in_flight.button = Some(sent.clone());
                tab.input.in_flight.focus_moved = true;
            });
        }
        Ok(sent)
    }

    async fn press_key(&self, key: &KeyInput) -> Result<Answered, Stop> {
        if key.down {
            self.await_focus().await?;
        }

        let sent = answered(self.session.send(key_event(key)));
        if key.down {
            self.update(|tab| {
                tab.input.in_flight.typing = Some(sent.clone());
                tab.input.in_flight.focus_moved = key.key == "Tab";
            });
        }
        Ok(sent)
    }

    async fn insert_text(&self, text: &str) -> Result<Answered, Stop> {
        self.await_focus().await?;
        self.refuse_text_under_dialog()?;

        let sent = answered(self.session.send(command::InsertText { text: text.into() }));
        self.update(|tab| {
            tab.input.in_flight.typing = Some(sent.clone());
            tab.input.in_flight.focus_moved = false;
        });
        Ok(sent)
    }

    /// A code may be for a row of boxes, each of which takes one key and passes the focus on.
    async fn type_code(&self, code: &str) -> Result<Option<Answered>, Stop> {
        let mut last = None;
        for character in code.chars() {
            self.await_focus().await?;
            sleep(timing::CODE_KEY_INTERVAL).await;
            self.refuse_text_under_dialog()?;
            if !character.is_ascii_alphanumeric() {
                last = Some(self.insert_text(&character.to_string()).await?);
                continue;
            }

            let name = character.to_ascii_uppercase();
            let kind = if name.is_ascii_digit() {
                "Digit"
            } else {
                "Key"
            };
            for down in [true, false] {
                let key = KeyInput {
                    down,
                    key: character.to_string(),
                    code: format!("{kind}{name}"),
                    key_code: name.into(),
                    modifiers: 0,
                };
                last = Some(self.press_key(&key).await?);
            }
        }
        Ok(last)
    }

    /// Chromium ignores keys under a dialog, but keeps text for whatever has the focus next.
    fn refuse_text_under_dialog(&self) -> Result<(), Stop> {
        if self.read(|tab| tab.dialog().is_some())? {
            let message =
                "The text was not typed, since the page shows a dialog. Answer that first.";
            return Err(Failure::new(Reason::DialogOpen, message).into());
        }
        Ok(())
    }

    /// Loads the page's address again, by GET also if the page was the result of a form.
    async fn load_anew(&self) -> Result<(), Stop> {
        let (url, is_plain, may_hang) = self.read(|tab| {
            let is_plain = !tab.traffic.loads.shows_post() && !tab.shows_load_error;
            let may_hang = !tab.is_crashed() && tab.dialog().is_none();
            // With its fragment, the address would only scroll the page.
            let url = tab.frames.url().split('#').next().unwrap_or_default();
            (url.to_owned(), is_plain, may_hang)
        })?;
        if may_hang
            && timeout(timing::SLOW_AFTER, ping(&self.session))
                .await
                .is_err()
        {
            let ended = self.session.send(command::TerminateExecution {});
            let _ = timeout(timing::TERMINATE_TIMEOUT, ended).await;
        }

        self.update(|tab| {
            tab.revive();
            tab.input.in_flight = InFlight::default();
        });
        if is_plain {
            self.session.send(command::Reload {});
        } else if url.starts_with("http") {
            self.session.send(command::Navigate { url });
        }
        Ok(())
    }

    async fn close_dialog(&self, accept: bool) -> Result<(), Stop> {
        let prompt = self.read(|tab| Some(tab.dialog()?.shown.default_prompt.clone()))?;
        let answer = HandleJavaScriptDialog {
            accept,
            prompt_text: Some(prompt.unwrap_or_default()),
        };
        let closed = self.session.send(answer);
        let _ = timeout(timing::INPUT_BATCH_TIMEOUT, closed).await;
        Ok(())
    }

    /// Waits until the focus is where the earlier input has put it.
    async fn await_focus(&self) -> Result<(), Stop> {
        let earlier = self.read(|tab| tab.input.in_flight.clone())?;
        self.await_handled([earlier.handover, earlier.button, earlier.typing])
            .await?;

        let processes: HashMap<_, _> = self.read(|tab| {
            let sessions = tab.frames.iter().map(|(_, frame)| frame.session().clone());
            sessions
                .map(|session| (session.id().clone(), session))
                .collect()
        })?;
        if earlier.focus_moved && processes.len() > 1 {
            // The focus passes from one process through the browser to another, which reports back.
            for _ in 0..2 {
                let answers = join_all(processes.values().map(ping));
                let _ = timeout(timing::FOCUS_TIMEOUT, self.wait(answers)).await;
            }
        }
        Ok(self.budget.check()?)
    }

    async fn await_handled(
        &self,
        earlier: impl IntoIterator<Item = Option<Answered>>,
    ) -> Result<(), Stop> {
        match self.watch(join_all(earlier.into_iter().flatten())).await {
            Err(Stop::Failed(failure)) if failure.reason() == Reason::Timeout => {
                let message =
                    "The page is still busy with earlier input, so the rest was not sent.";
                Err(Failure::new(Reason::PageHung, message).into())
            }
            Err(stop @ (Stop::Failed(_) | Stop::TabClosed)) => Err(stop),
            // No answer will come for now, and the person must be able to go on.
            Ok(_) | Err(Stop::Dialog(_) | Stop::Navigating | Stop::Replaced) => Ok(()),
        }
    }
}

/// Whether it looks like a one-time code. Other text is not typed key by key, since outside a field
/// its letters would be a page's shortcuts.
fn is_code(text: &str) -> bool {
    let mut bytes = text.bytes();
    (4..=12).contains(&text.len())
        && bytes.clone().any(|byte| byte.is_ascii_digit())
        && bytes.all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

fn ping(session: &Session) -> Reply<Ignored> {
    session.send(command::Evaluate::ping())
}

fn answered(reply: Reply<Ignored>) -> Answered {
    reply.map(drop).boxed().shared()
}

fn pointer_event(pointer: &PointerInput) -> command::MouseEvent {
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
    command::MouseEvent {
        button: Some(button),
        buttons: Some(pointer.buttons),
        click_count: Some(pointer.click_count),
        delta_x: Some(pointer.delta_x),
        delta_y: Some(pointer.delta_y),
        modifiers: Some(pointer.modifiers),
        ..command::MouseEvent::at(kind, pointer.x, pointer.y)
    }
}

fn key_event(key: &KeyInput) -> command::KeyEvent {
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
    command::KeyEvent {
        r#type: if key.down { "keyDown" } else { "keyUp" },
        key: key.key.clone(),
        code: Some(key.code.clone()),
        windows_virtual_key_code: Some(key.key_code),
        modifiers: Some(modifiers),
        text: Some(text.into()),
        unmodified_text: None,
    }
}
