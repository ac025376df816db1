//! An action in plain words, for the person who decides on it.

use countersign_proto::point::Point;
use countersign_proto::subject::Subject;
use countersign_proto::text::{clip, printable, quoted};
use countersign_proto::v1::action::Kind;
use countersign_proto::v1::{Binding, Fill, MouseButton, RequestSummary, WriteDetails, form_field};
use url::Url;

pub fn summarize(binding: &Binding) -> String {
    match (binding.subject(), &binding.write) {
        (Some(Subject::Action(kind)), _) => one_line(&action(kind, binding)),
        (Some(Subject::Write(first)), _) if binding.requests().all(|it| it.visit) => one_line(
            &format!("Go on to {}, for the first time on that site", first.url),
        ),
        (Some(Subject::Write(first)), Some(details)) => one_line(&write(first, details, binding)),
        (Some(Subject::Write(first)), None) => {
            one_line(&format!("Send {} {}", first.method, first.url))
        }
        (None, _) => String::new(),
    }
}

/// A write goes by what the agent did, since its address means nothing to most people.
fn write(first: &RequestSummary, details: &WriteDetails, binding: &Binding) -> String {
    let url = first.url.parse::<Url>().ok();
    let site = url.as_ref().map_or(first.url.as_str(), Url::authority);
    let cause = details.cause.clone().unwrap_or_default();
    let Some(kind) = cause.action.and_then(|action| action.kind) else {
        let page = quoted(&binding.title);
        return format!("The page {page} writes to {site} by itself");
    };

    let done = Binding {
        elements: cause.elements,
        dialog: cause.dialog,
        artifacts: cause.artifacts,
        ..Binding::default()
    };
    let done = clip(&action(&kind, &done), 400);
    if cause.late {
        format!("{done}, after which the page writes to {site}")
    } else {
        format!("{done}, which writes to {site}")
    }
}

fn action(kind: &Kind, binding: &Binding) -> String {
    let element = |index: usize| match binding.elements.get(index) {
        Some(element) if element.name.is_empty() => element.role.clone(),
        Some(element) => format!("{} {}", element.role, quoted(&element.name)),
        None => "the page".to_owned(),
    };
    let place = |index: usize, reference: &str| match Point::parse(reference) {
        Some(point) => format!("{} at {point}", element(index)),
        None => element(index),
    };

    let again = if binding.resubmits {
        ", which may send a form again"
    } else {
        ""
    };
    match kind {
        Kind::Navigate(navigate) => format!("Go to {}", navigate.url),
        Kind::Back(_) => format!("Go back{again}"),
        Kind::Forward(_) => format!("Go forward{again}"),
        Kind::Reload(_) => format!("Reload the page{again}"),
        Kind::Click(click) => {
            let verb = match (click.button(), click.double) {
                (MouseButton::Right, _) => "Right-click",
                (MouseButton::Middle, _) => "Middle-click",
                (MouseButton::Left | MouseButton::Unspecified, true) => "Double-click",
                (MouseButton::Left | MouseButton::Unspecified, false) => "Click",
            };
            let held = String::from_iter(click.modifiers.iter().map(|key| format!("{key}+")));
            format!("{held}{verb} {}", place(0, &click.r#ref))
        }
        Kind::Fill(fill) => format!("Type {}", typing(fill, &element(0))),
        Kind::Type(typed) => format!("Type {} in {}", quoted(&typed.text), element(0)),
        Kind::Select(select) => format!("Select {} in {}", list(select.values.iter()), element(0)),
        Kind::Press(press) => format!("Press {} on {}", press.key, element(0)),
        Kind::Scroll(_) => format!("Scroll {}", element(0)),
        Kind::Dialog(answer) => {
            let verb = if answer.accept { "Accept" } else { "Dismiss" };
            let dialog = binding.dialog.clone().unwrap_or_default();
            let with = |text| format!(" with {}", quoted(text));
            let with = dialog.answer_of(answer).map(with).unwrap_or_default();
            let message = quoted(&dialog.message);
            format!("{verb} the {} dialog {message}{with}", dialog.r#type)
        }
        Kind::Hover(_) => format!("Hover over {}", element(0)),
        Kind::Check(check) if check.checked => format!("Check {}", element(0)),
        Kind::Check(_) => format!("Uncheck {}", element(0)),
        Kind::Drag(drag) => {
            let (from, to) = (place(0, &drag.from_ref), place(1, &drag.to_ref));
            format!("Drag {from} onto {to}")
        }
        Kind::FillForm(form) => {
            let fields = form.fields.iter().filter_map(|field| field.kind.as_ref());
            let parts = fields.enumerate().map(|(index, field)| match field {
                form_field::Kind::Fill(fill) => typing(fill, &element(index)),
                form_field::Kind::Select(select) => {
                    format!("{} in {}", list(select.values.iter()), element(index))
                }
                form_field::Kind::Check(check) if check.checked => format!("{} on", element(index)),
                form_field::Kind::Check(_) => format!("{} off", element(index)),
            });
            format!("Fill in {}", parts.collect::<Vec<_>>().join("; "))
        }
        Kind::Wait(_) => "Wait".to_owned(),
        Kind::OpenTab(tab) if tab.url.is_empty() => "Open a tab".to_owned(),
        Kind::OpenTab(tab) => format!("Open a tab on {}", tab.url),
        Kind::SelectTab(tab) => format!("Switch to tab {}", tab.tab_id),
        Kind::CloseTab(_) => format!("Close the tab {}", quoted(&binding.title)),
        Kind::Upload(_) => {
            let files = list(binding.artifacts.iter().map(|file| &file.name));
            format!("Upload {files} with {}", element(0))
        }
        Kind::Download(_) => format!("Download with {}", element(0)),
        Kind::Emulate(emulate) if emulate.width > 0 => {
            format!("Resize the page to {} by {}", emulate.width, emulate.height)
        }
        Kind::Emulate(_) => "Change the page's media features".to_owned(),
        Kind::Evaluate(script) => format!("Run the script {}", quoted(&script.function)),
        Kind::Drop(drop) => {
            let files = binding.artifacts.iter().map(|file| &file.name);
            let dropped = list(files.chain(drop.items.iter().map(|item| &item.text)));
            format!("Drop {dropped} onto {}", element(0))
        }
    }
}

/// What the audit log and webhooks call it, such as "click".
pub fn subject_name(binding: &Binding) -> &'static str {
    match binding.subject() {
        Some(Subject::Action(kind)) => kind.name(),
        Some(Subject::Write(_)) | None => "request",
    }
}

fn typing(fill: &Fill, element: &str) -> String {
    let what = if fill.secret.is_empty() {
        quoted(&fill.text)
    } else {
        format!("the secret {}", quoted(&fill.secret))
    };
    let then = if fill.submit { " and press Enter" } else { "" };
    format!("{what} into {element}{then}")
}

fn list<'a>(items: impl Iterator<Item = &'a String>) -> String {
    let items: Vec<_> = items.map(|item| quoted(item)).collect();
    items.join(", ")
}

fn one_line(text: &str) -> String {
    printable(&clip(text, 600))
}
