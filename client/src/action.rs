//! Constructors for the usual actions. For the options that they leave out, pass the whole message
//! to [`of`].

use std::net::Ipv4Addr;
use std::time::Duration;

use countersign_proto::time::to_wire;

use countersign_proto::action::is_ref;
use countersign_proto::point::Point;

use crate::v1::{self, Action, action::Kind};

/// Loads an http or https URL in the selected tab.
pub fn navigate(url: impl Into<String>) -> Action {
    of(Kind::Navigate(v1::Navigate { url: url.into() }))
}

/// Goes back in the tab's history.
pub fn back() -> Action {
    of(Kind::Back(v1::Back {}))
}

/// Goes forward in the tab's history.
pub fn forward() -> Action {
    of(Kind::Forward(v1::Forward {}))
}

/// Reloads the page.
pub fn reload() -> Action {
    of(Kind::Reload(v1::Reload {}))
}

/// Clicks an element with the left button.
pub fn click(target: impl Into<String>) -> Action {
    of(Kind::Click(v1::Click {
        r#ref: target.into(),
        ..Default::default()
    }))
}

/// Clicks an element twice.
pub fn double_click(target: impl Into<String>) -> Action {
    of(Kind::Click(v1::Click {
        r#ref: target.into(),
        double: true,
        ..Default::default()
    }))
}

/// Clicks an element with the right button.
pub fn right_click(target: impl Into<String>) -> Action {
    of(Kind::Click(v1::Click {
        r#ref: target.into(),
        button: v1::MouseButton::Right.into(),
        ..Default::default()
    }))
}

/// Replaces the content of a field.
pub fn fill(target: impl Into<String>, text: impl Into<String>) -> Action {
    of(Kind::Fill(v1::Fill {
        r#ref: target.into(),
        text: text.into(),
        ..Default::default()
    }))
}

/// Fills a field with a secret that the host keeps under this name.
pub fn fill_secret(target: impl Into<String>, name: impl Into<String>) -> Action {
    of(Kind::Fill(v1::Fill {
        r#ref: target.into(),
        secret: name.into(),
        ..Default::default()
    }))
}

/// Sets several fields in order, and submits nothing.
pub fn fill_form(fields: impl IntoIterator<Item = v1::form_field::Kind>) -> Action {
    let field = |kind| v1::FormField { kind: Some(kind) };
    let fields = fields.into_iter().map(field).collect();
    of(Kind::FillForm(v1::FillForm { fields }))
}

/// Chooses options by label or value.
pub fn select(
    target: impl Into<String>,
    values: impl IntoIterator<Item = impl Into<String>>,
) -> Action {
    of(Kind::Select(v1::Select {
        r#ref: target.into(),
        values: values.into_iter().map(Into::into).collect(),
    }))
}

/// Sets a checkbox, radio button or switch.
pub fn check(target: impl Into<String>, checked: bool) -> Action {
    let r#ref = target.into();
    of(Kind::Check(v1::Check { r#ref, checked }))
}

/// Presses a key or chord, such as `Enter` or `Control+a`, on the focused element.
pub fn press(key: impl Into<String>) -> Action {
    of(Kind::Press(v1::Press {
        key: key.into(),
        ..Default::default()
    }))
}

/// Types at the caret of the field that has the focus, and keeps what is there.
pub fn type_text(text: impl Into<String>) -> Action {
    of(Kind::Type(v1::TypeText { text: text.into() }))
}

/// Moves the pointer over an element.
pub fn hover(target: impl Into<String>) -> Action {
    let r#ref = target.into();
    of(Kind::Hover(v1::Hover { r#ref }))
}

/// Drags one element onto another.
pub fn drag(from: impl Into<String>, to: impl Into<String>) -> Action {
    let (from_ref, to_ref) = (from.into(), to.into());
    of(Kind::Drag(v1::Drag { from_ref, to_ref }))
}

/// Turns the wheel, in CSS pixels, over an element or, if `target` is empty, the page. With no
/// distance it brings the element into view.
pub fn scroll(target: impl Into<String>, right: i32, down: i32) -> Action {
    of(Kind::Scroll(v1::Scroll {
        r#ref: target.into(),
        delta_x: right,
        delta_y: down,
    }))
}

/// Drops files on an element, and texts that each follow their media type.
pub fn drop_on(
    target: impl Into<String>,
    files: &[v1::Artifact],
    texts: impl IntoIterator<Item = (String, String)>,
) -> Action {
    let item = |(media_type, text)| v1::DropItem { media_type, text };
    of(Kind::Drop(v1::DropOn {
        r#ref: target.into(),
        artifact_ids: files.iter().map(|it| it.artifact_id.clone()).collect(),
        items: texts.into_iter().map(item).collect(),
    }))
}

/// Runs a JavaScript function in the page, with the element as its argument unless `target` is
/// empty. The profile must set `evaluate`. See [`crate::Step::script_result`].
pub fn evaluate(function: impl Into<String>, target: impl Into<String>) -> Action {
    let (function, r#ref) = (function.into(), target.into());
    of(Kind::Evaluate(v1::Evaluate { function, r#ref }))
}

/// Accepts the open dialog, with an answer if it is a prompt.
pub fn accept_dialog(answer: Option<String>) -> Action {
    of(Kind::Dialog(v1::AnswerDialog {
        accept: true,
        prompt_text: answer,
    }))
}

/// Dismisses the open dialog.
pub fn dismiss_dialog() -> Action {
    of(Kind::Dialog(v1::AnswerDialog::default()))
}

/// Waits until `text` shows and `gone` does not, for `limit` at most. With neither, waits for
/// `limit`.
pub fn wait(text: impl Into<String>, gone: impl Into<String>, limit: Option<Duration>) -> Action {
    of(Kind::Wait(v1::Wait {
        text: text.into(),
        text_gone: gone.into(),
        duration: limit.map(to_wire),
    }))
}

/// Opens and selects a tab, blank if `url` is empty.
pub fn open_tab(url: impl Into<String>) -> Action {
    of(Kind::OpenTab(v1::OpenTab { url: url.into() }))
}

/// Selects a tab.
pub fn select_tab(tab_id: impl Into<String>) -> Action {
    let tab_id = tab_id.into();
    of(Kind::SelectTab(v1::SelectTab { tab_id }))
}

/// Closes a tab, the selected one if `tab_id` is empty.
pub fn close_tab(tab_id: impl Into<String>) -> Action {
    let tab_id = tab_id.into();
    of(Kind::CloseTab(v1::CloseTab { tab_id }))
}

/// Gives files from [`crate::Agent::upload`] to a file input, or to the chooser that the element
/// opens.
pub fn upload<'a>(
    target: impl Into<String>,
    files: impl IntoIterator<Item = &'a v1::Artifact>,
) -> Action {
    let ids = files.into_iter().map(|file| file.artifact_id.clone());
    of(Kind::Upload(v1::Upload {
        artifact_ids: ids.collect(),
        r#ref: target.into(),
    }))
}

/// Clicks an element that yields a file.
pub fn download(target: impl Into<String>) -> Action {
    let r#ref = target.into();
    of(Kind::Download(v1::Download { r#ref }))
}

/// The action of this kind.
pub fn of(kind: Kind) -> Action {
    Action { kind: Some(kind) }
}

/// Adds the scheme that people leave out of `example.com/cart` or `localhost:3000`. Anything else
/// stays as it is.
pub fn complete_url(typed: &str) -> String {
    let typed = typed.trim();
    let authority = typed.split(['/', '?', '#']).next().unwrap_or_default();
    let (host, port) = authority.split_once(':').unwrap_or((authority, "0"));
    let is_loopback = host.parse().is_ok_and(|ip: Ipv4Addr| ip.is_loopback());

    if port.parse::<u16>().is_err() {
        typed.to_owned()
    } else if host == "localhost" || is_loopback {
        format!("http://{typed}")
    } else if host.trim_matches('.').contains('.') {
        format!("https://{typed}")
    } else {
        typed.to_owned()
    }
}

/// Reads `e7` out of the ways in which a ref gets copied: `@e7`, `ref=e7`, `[ref=e7]`. A selector
/// stays as it is.
pub fn bare_ref(typed: &str) -> String {
    let typed = typed.trim();
    let inner = typed.trim_start_matches(['[', '@']).trim_end_matches(']');
    let inner = inner.trim_start_matches("aria-").trim_start_matches("ref=");

    let is_bare = is_ref(inner) || Point::parse(inner).is_some();
    if is_bare { inner } else { typed }.to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_bare_host_gains_a_scheme() {
        assert_eq!(
            complete_url("example.com/a?b=http://c"),
            "https://example.com/a?b=http://c"
        );
        assert_eq!(complete_url(" localhost:3000"), "http://localhost:3000");
        assert_eq!(complete_url("127.0.0.1:80/x"), "http://127.0.0.1:80/x");
        for kept in [
            "http://a.b",
            "javascript:1",
            "file:///etc/hosts",
            "data:text/html,a.b",
            "./page.html",
            "word",
            "",
        ] {
            assert_eq!(complete_url(kept), kept);
        }
    }

    #[test]
    fn a_ref_is_understood_however_it_was_copied() {
        for typed in ["e7", "@e7", "ref=e7", " [ref=e7] "] {
            assert_eq!(bare_ref(typed), "e7");
        }
        for selector in ["[name=q]", "a[href]", "[aria-label=e7]"] {
            assert_eq!(bare_ref(selector), selector);
        }
    }
}
