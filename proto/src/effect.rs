//! How much an action can change, judged from the live element. The broker classifies to decide
//! whether to ask; the host classifies again just before input.

use crate::keys::{CONTROL, Chord, Key, META, SHIFT};
use crate::subject::Subject;
use crate::v1::action::Kind;
use crate::v1::{Binding, Effect, Element, ElementKind, FormKind, MouseButton};

impl Effect {
    /// Whether a person is asked first, unless the profile says otherwise.
    pub fn is_gated(self) -> bool {
        matches!(self, Self::ExternalCommit | Self::Unknown)
    }
}

pub fn classify(binding: &Binding) -> Effect {
    let kind = match binding.subject() {
        Some(Subject::Action(kind)) => kind,
        Some(Subject::Write(_)) => return Effect::ExternalCommit,
        None => return Effect::Unknown,
    };
    let absent = Element::default();
    let element = binding.elements.first().unwrap_or(&absent);
    match kind {
        Kind::Scroll(_)
        | Kind::Hover(_)
        | Kind::Wait(_)
        | Kind::SelectTab(_)
        | Kind::Emulate(_) => Effect::Read,
        Kind::Dialog(answer) if answer.accept => Effect::ExternalCommit,
        Kind::Dialog(_) => Effect::Read,
        Kind::Back(_) | Kind::Forward(_) | Kind::Reload(_) if binding.resubmits => {
            Effect::ExternalCommit
        }
        Kind::Navigate(_)
        | Kind::OpenTab(_)
        | Kind::Back(_)
        | Kind::Forward(_)
        | Kind::Reload(_) => Effect::Navigation,
        Kind::Click(click) if click.button() == MouseButton::Right => Effect::LocalEdit,
        Kind::Click(_) => of_click(element),
        Kind::Fill(fill) if fill.submit => of_enter(element),
        Kind::Fill(_) | Kind::Type(_) | Kind::Select(_) | Kind::Check(_) | Kind::FillForm(_) => {
            // These may click their element, so they are no cheaper than that click.
            let clicks = binding.elements.iter().map(of_click);
            clicks.fold(Effect::LocalEdit, Ord::max)
        }
        Kind::Press(press) => press
            .key
            .parse()
            .map_or(Effect::Unknown, |chord| of_key(chord, element)),
        Kind::Drag(_)
        | Kind::Drop(_)
        | Kind::Upload(_)
        | Kind::Download(_)
        | Kind::CloseTab(_)
        | Kind::Evaluate(_) => Effect::Unknown,
    }
}

fn of_click(element: &Element) -> Effect {
    match element.kind() {
        ElementKind::PlainLink => Effect::Navigation,
        ElementKind::Field | ElementKind::Editor | ElementKind::Choice | ElementKind::Opener => {
            Effect::LocalEdit
        }
        ElementKind::Submit if element.form() == FormKind::Search => Effect::Navigation,
        ElementKind::Submit | ElementKind::Button => Effect::ExternalCommit,
        ElementKind::Other | ElementKind::Unspecified => Effect::Unknown,
    }
}

fn of_enter(element: &Element) -> Effect {
    match (element.kind(), element.form()) {
        (ElementKind::Field | ElementKind::Choice, FormKind::Search) => Effect::Navigation,
        (ElementKind::Field | ElementKind::Choice, FormKind::Other) => Effect::ExternalCommit,
        // Chat boxes and to-do lists send on Enter.
        (ElementKind::Field | ElementKind::Editor, _) => Effect::Unknown,
        _ => of_click(element),
    }
}

fn of_key(Chord { modifiers, key }: Chord, element: &Element) -> Effect {
    let edits = matches!(element.kind(), ElementKind::Field | ElementKind::Editor);
    let plain = modifiers & !SHIFT == 0;
    let command = matches!(modifiers & !SHIFT, CONTROL | META);

    match key {
        Key::Named("Enter") if modifiers == SHIFT && element.kind() == ElementKind::Editor => {
            Effect::LocalEdit
        }
        Key::Named("Enter") if plain => of_enter(element),
        Key::Named("Tab" | "Escape" | "PageUp" | "PageDown") if plain => Effect::LocalEdit,
        Key::Named("ArrowUp" | "ArrowDown" | "ArrowLeft" | "ArrowRight" | "Home" | "End")
            if plain || command =>
        {
            Effect::LocalEdit
        }
        Key::Named("Backspace" | "Delete") if edits && (plain || command) => Effect::LocalEdit,
        Key::Character(_) if edits && plain => Effect::LocalEdit,
        Key::Character(letter)
            if edits && command && "acvxyz".contains(letter.to_ascii_lowercase()) =>
        {
            Effect::LocalEdit
        }
        Key::Character(' ') if plain => of_click(element),
        // Outside a field a key may be a shortcut, such as "#" for delete.
        Key::Character(_) | Key::Named(_) => Effect::Unknown,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::v1::{Action, Check, Click, Fill, Press, Reload};

    fn effect(action: Kind, kind: ElementKind, form: FormKind) -> Effect {
        let element = Element {
            kind: kind.into(),
            form: form.into(),
            ..Default::default()
        };
        classify(&Binding {
            action: Some(Action { kind: Some(action) }),
            elements: vec![element],
            ..Default::default()
        })
    }

    fn press(key: &str) -> Kind {
        Kind::Press(Press {
            key: key.into(),
            ..Default::default()
        })
    }

    #[test]
    fn every_way_to_submit_a_form_is_gated_unless_it_searches() {
        let ways = [
            (Kind::Click(Click::default()), ElementKind::Submit),
            (press("Space"), ElementKind::Submit),
            (press("Enter"), ElementKind::Submit),
            (press("Shift+Enter"), ElementKind::Field),
            (press("\r"), ElementKind::Choice),
            (
                Kind::Fill(Fill {
                    submit: true,
                    ..Default::default()
                }),
                ElementKind::Field,
            ),
        ];
        for (action, kind) in ways {
            assert_eq!(
                effect(action.clone(), kind, FormKind::Other),
                Effect::ExternalCommit,
                "{action:?}"
            );
            assert_eq!(effect(action, kind, FormKind::Search), Effect::Navigation);
        }
        assert!(
            effect(
                Kind::Check(Check::default()),
                ElementKind::Submit,
                FormKind::Other
            )
            .is_gated()
        );
    }

    #[test]
    fn checking_or_choosing_is_gated_wherever_clicking_is() {
        for kind in (0..).map_while(|number| ElementKind::try_from(number).ok()) {
            let gated = |action| effect(action, kind, FormKind::Other).is_gated();
            let click = gated(Kind::Click(Click::default()));
            assert_eq!(
                [
                    Kind::Check(Check::default()),
                    Kind::Select(Default::default())
                ]
                .map(gated),
                [click; 2],
                "{kind:?}"
            );
        }
    }

    #[test]
    fn a_key_is_free_only_where_it_edits_or_moves() {
        for (key, kind, gated) in [
            ("#", ElementKind::Field, false),
            ("#", ElementKind::Other, true),
            ("Delete", ElementKind::Other, true),
            ("Control+a", ElementKind::Editor, false),
            ("Control+s", ElementKind::Editor, true),
            ("Enter", ElementKind::Editor, true),
            ("Shift+Tab", ElementKind::Button, false),
        ] {
            assert_eq!(
                effect(press(key), kind, FormKind::Unspecified).is_gated(),
                gated,
                "{key} on {kind:?}"
            );
        }
    }

    #[test]
    fn reloading_the_result_of_a_post_is_a_commit() {
        let action = Some(Action {
            kind: Some(Kind::Reload(Reload {})),
        });
        assert_eq!(
            classify(&Binding {
                action,
                resubmits: true,
                ..Default::default()
            }),
            Effect::ExternalCommit
        );
    }
}
