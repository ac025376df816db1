//! An action as it may be stored and shown: without secrets, queries or very long texts.

use countersign_proto::keys::{Chord, Key, SHIFT};
use countersign_proto::origin::without_query;
use countersign_proto::v1::action::Kind as Action;
use countersign_proto::v1::{self, form_field};

use super::Plan;
use super::card::Room;
use crate::driver::redact::{MASK, Mask};
use crate::secrets::names::is_credential;

/// Also says whether a text was too long to be shown whole.
pub(super) fn shown_action(plan: &Plan, mask: &Mask) -> (Action, bool) {
    let secret = |index: usize| {
        plan.targets
            .get(index)
            .is_some_and(|target| target.facts.secret)
    };
    let mut room = Room::new(mask);
    let mut hide = |text: &mut String, secret: bool| {
        *text = if secret && !text.is_empty() {
            MASK.into()
        } else {
            room.value(text)
        };
    };
    let mut action = plan.action.clone();
    match &mut action {
        Action::Navigate(v1::Navigate { url }) | Action::OpenTab(v1::OpenTab { url }) => {
            *url = mask.apply(&without_query(url)).into_owned();
        }
        Action::Fill(fill) => hide(&mut fill.text, secret(0)),
        Action::Type(typed) => hide(&mut typed.text, secret(0)),
        Action::FillForm(form) => {
            for (index, field) in form
                .fields
                .iter_mut()
                .filter_map(|field| field.kind.as_mut())
                .enumerate()
            {
                if let form_field::Kind::Fill(fill) = field {
                    hide(&mut fill.text, secret(index));
                }
            }
        }
        Action::Press(press) => {
            // Another character, so that the key's effect stays the same.
            let types = |chord: Chord| {
                matches!(chord.key, Key::Character(_)) && chord.modifiers & !SHIFT == 0
            };
            if secret(0) && press.key.parse().is_ok_and(types) {
                press.key = "*".into();
            }
        }
        Action::Dialog(answer) => {
            let asks_password = plan
                .binding
                .dialog
                .as_ref()
                .is_some_and(|dialog| asks_for_password(&dialog.message));
            answer
                .prompt_text
                .iter_mut()
                .for_each(|text| hide(text, asks_password));
        }
        Action::Wait(wait) => [&mut wait.text, &mut wait.text_gone]
            .into_iter()
            .for_each(|text| hide(text, false)),
        Action::Drop(drop) => {
            (drop.items.iter_mut()).for_each(|item| hide(&mut item.text, secret(0)))
        }
        Action::Evaluate(script) => hide(&mut script.function, false),
        Action::Back(_)
        | Action::Emulate(_)
        | Action::Forward(_)
        | Action::Reload(_)
        | Action::Click(_)
        | Action::Select(_)
        | Action::Scroll(_)
        | Action::Hover(_)
        | Action::Check(_)
        | Action::Drag(_)
        | Action::SelectTab(_)
        | Action::CloseTab(_)
        | Action::Upload(_)
        | Action::Download(_) => {}
    }
    (action, room.exceeded)
}

/// Whether a dialog asks for a secret, whatever the answer is.
pub(super) fn asks_for_password(message: &str) -> bool {
    is_credential(message, "answer")
}
