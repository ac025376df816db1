//! Keys, as a US keyboard sends them.

use countersign_proto::keys::{Chord, Key, PUNCTUATION, SHIFT};
use countersign_proto::{Failure, Reason, v1};
use serde_json::{Value, json};

use super::Target;
use super::execute::Run;
use super::guard::{Armed, Delivery, Gesture, Input};
use super::settle::TimerWait;
use crate::cdp::command;
use crate::driver::page::{Stop, rejected};

/// A longer text is inserted at once, since no field that needs keys takes so much.
const KEYED_BYTES: usize = 64;
const SHIFTED_DIGITS: &str = ")!@#$%^&*(";

impl Run<'_> {
    pub(super) async fn press(&mut self, target: &Target, press: &v1::Press) -> Result<(), Stop> {
        if !press.r#ref.is_empty() {
            self.aim(target, &mut self.page.approach("focus")).await?;
            self.page
                .call::<()>(&target.document, "focus", &[json!(target.reference)])
                .await?;
        }
        self.type_into(
            target,
            Gesture::Key,
            Value::Null,
            keystroke(press.key.parse()?).into(),
        )
        .await
    }

    pub(super) async fn type_at_caret(&mut self, target: &Target, text: &str) -> Result<(), Stop> {
        let arguments = [json!(target.reference), json!("")];
        let content = (self.page).call::<Value>(&target.document, "compareValue", &arguments);
        if content.await?["empty"] != true && target.facts.secret {
            let why = "A secret cannot be edited in part. Clear the field first.";
            return Err(Failure::new(Reason::Denied, why).into());
        }

        if text.len() <= KEYED_BYTES {
            self.type_slowly(target, Gesture::Caret, text).await?;
        } else {
            let inputs = vec![insertion(text), end_of_typing()];
            (self.type_into(target, Gesture::Caret, Value::Null, inputs)).await?;
        }
        self.settle(TimerWait::Typing).await?;
        self.conclude()
    }

    pub(super) async fn type_into(
        &mut self,
        target: &Target,
        gesture: Gesture,
        step: Value,
        inputs: Vec<Input>,
    ) -> Result<(), Stop> {
        let armed = self.arm(target, gesture, step).await?;
        self.finish_typing(target, armed, inputs).await
    }

    /// Types a key for each character, each only once the page has taken the one before. What has
    /// been sent cannot be called back, and would go on arriving after a pause or takeover.
    pub(super) async fn type_slowly(
        &mut self,
        target: &Target,
        gesture: Gesture,
        text: &str,
    ) -> Result<(), Stop> {
        let armed = self.arm(target, gesture, Value::Null).await?;
        let mut characters = text.chars();
        let last = characters.next_back().map(keystrokes).unwrap_or_default();

        self.begin_input(true);
        for character in characters {
            let sent = self.send(keystrokes(character)).await;
            let Err(stop) = sent.and_then(|()| self.page.check()) else {
                continue;
            };
            let cause = Failure::from(stop);
            let ended = Err(cause.clone().into());
            let judged = self.judge(target, &armed, ended).await;
            return Err(match judged {
                Err(stop) if !self.delivered => stop,
                _ => cut_short("holds only the beginning of the text", cause),
            });
        }
        self.finish_typing(target, armed, last).await?;

        // The guard swallows a key that a pause has overtaken.
        let stopped = self.page.budget.check();
        stopped.map_err(|cause| cut_short("may hold only the beginning of the text", cause))
    }

    async fn finish_typing(
        &mut self,
        target: &Target,
        armed: Armed,
        inputs: Vec<Input>,
    ) -> Result<(), Stop> {
        match self.deliver(target, armed, inputs).await? {
            Delivery::Done => Ok(()),
            Delivery::Missed(obstacle) => {
                Err(rejected(format!("The {} {obstacle}.", self.name(target))).into())
            }
        }
    }
}

fn cut_short(result: &str, cause: Failure) -> Stop {
    let message = format!(
        "Typing ended early, and the field {result}. {}",
        cause.message
    );
    Failure { message, ..cause }.into()
}

pub(super) fn named_key(name: &'static str) -> [Input; 2] {
    keystroke(Chord {
        modifiers: 0,
        key: Key::Named(name),
    })
}

pub(super) fn insertion(text: &str) -> Input {
    Input::Text(command::InsertText { text: text.into() })
}

/// What an on-screen keyboard sends after its text. Many pages look at a field only when a key
/// comes up.
pub(super) fn end_of_typing() -> Input {
    Input::Key(command::KeyEvent {
        r#type: "keyUp",
        key: "Unidentified".into(),
        ..Default::default()
    })
}

/// The events that type a character. A line break or tab is inserted, since its key would submit or
/// move on.
fn keystrokes(character: char) -> Vec<Input> {
    if character.is_control() || character.len_utf16() > 1 {
        return vec![insertion(&character.to_string())];
    }
    let key = Key::Character(character);
    keystroke(Chord { modifiers: 0, key }).into()
}

pub(super) fn keystroke(Chord { modifiers, key }: Chord) -> [Input; 2] {
    let (name, code, key_code, text) = match key {
        Key::Named(name) => {
            let side = if matches!(name, "Shift" | "Control" | "Alt" | "Meta") {
                "Left"
            } else {
                ""
            };
            (
                name.to_owned(),
                format!("{name}{side}"),
                named_key_code(name),
                if name == "Enter" {
                    "\r".into()
                } else {
                    String::new()
                },
            )
        }
        Key::Character(character) => {
            let (shifted, code, key_code) = physical_key(character);
            let character = if modifiers & SHIFT == 0 {
                character
            } else {
                shifted
            };
            (character.to_string(), code, key_code, character.to_string())
        }
    };
    let text = if modifiers & !SHIFT == 0 {
        text
    } else {
        String::new()
    };
    [("keyDown", text), ("keyUp", String::new())].map(|(kind, text)| {
        Input::Key(command::KeyEvent {
            r#type: kind,
            key: name.clone(),
            code: Some(code.clone()),
            windows_virtual_key_code: Some(key_code),
            modifiers: Some(modifiers.into()),
            text: Some(text.clone()),
            unmodified_text: Some(text),
        })
    })
}

/// What the character's key gives with Shift, its DOM code and its key code.
fn physical_key(character: char) -> (char, String, u32) {
    if character.is_ascii_alphabetic() {
        let capital = character.to_ascii_uppercase();
        return (capital, format!("Key{capital}"), capital.into());
    }
    let mut digits = ('0'..='9').zip(SHIFTED_DIGITS.chars());
    if let Some((digit, shifted)) =
        digits.find(|&(digit, shifted)| character == digit || character == shifted)
    {
        return (shifted, format!("Digit{digit}"), digit.into());
    }
    match PUNCTUATION
        .iter()
        .find(|(plain, shifted, ..)| character == *plain || character == *shifted)
    {
        Some(&(_, shifted, code, key_code)) => (shifted, code.into(), key_code),
        None => (character, String::new(), 0),
    }
}

fn named_key_code(name: &str) -> u32 {
    match name {
        "Backspace" => 8,
        "Tab" => 9,
        "Enter" => 13,
        "Shift" => 16,
        "Control" => 17,
        "Alt" => 18,
        "Escape" => 27,
        "PageUp" => 33,
        "PageDown" => 34,
        "End" => 35,
        "Home" => 36,
        "ArrowLeft" => 37,
        "ArrowUp" => 38,
        "ArrowRight" => 39,
        "ArrowDown" => 40,
        "Insert" => 45,
        "Delete" => 46,
        "Meta" => 91,
        "ContextMenu" => 93,
        _ => name
            .strip_prefix('F')
            .and_then(|number| number.parse::<u32>().ok())
            .map_or(0, |number| 111 + number),
    }
}
