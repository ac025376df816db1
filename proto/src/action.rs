//! Checks an action's own fields, before any page is asked.

use crate::Failure;
use crate::ids::ArtifactId;
use crate::keys::{Chord, modifier};
use crate::limits::{ID_BYTES, LIST_ITEMS};
use crate::origin::page_url;
use crate::v1::action::Kind;
use crate::v1::{Action, Fill, MouseButton, Select, form_field};

/// The configurable bounds on an action.
#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    pub text_bytes: usize,
    pub url_bytes: usize,
}

impl Kind {
    /// The URL that the action asks for, if it names one.
    pub fn url(&self) -> Option<&str> {
        match self {
            Self::Navigate(navigate) => Some(&navigate.url),
            Self::OpenTab(tab) if !tab.url.is_empty() => Some(&tab.url),
            _ => None,
        }
    }
}

impl crate::v1::Dialog {
    /// The text that the page gets, if this is a prompt and it is accepted.
    pub fn answer_of<'a>(&'a self, answer: &'a crate::v1::AnswerDialog) -> Option<&'a str> {
        let text = answer.prompt_text.as_ref().unwrap_or(&self.default_prompt);
        (answer.accept && self.r#type == "prompt").then_some(text)
    }
}

impl From<Kind> for Action {
    fn from(kind: Kind) -> Self {
        Self { kind: Some(kind) }
    }
}

/// The action's kind, if all its fields are well formed and within bounds.
pub fn validate(action: &Action, bounds: Bounds) -> Result<&Kind, Failure> {
    let kind = action.kind.as_ref().ok_or_else(|| {
        Failure::invalid("The action is empty or unknown to this broker. Set one, such as `click` or `navigate`.")
    })?;
    if let Some(url) = kind.url() {
        within("URL", url, bounds.url_bytes)?;
        page_url(url)?;
    }
    match kind {
        Kind::Navigate(_)
        | Kind::OpenTab(_)
        | Kind::Back(_)
        | Kind::Forward(_)
        | Kind::Reload(_) => {}
        Kind::Click(click) => {
            required_ref(&click.r#ref)?;
            MouseButton::try_from(click.button)
                .map_err(|_| Failure::invalid("The mouse button is unknown."))?;
            at_most("modifiers", click.modifiers.len())?;
            for name in &click.modifiers {
                modifier(name)?;
            }
        }
        Kind::Fill(fill) => validate_fill(fill, bounds)?,
        Kind::Select(select) => validate_select(select, bounds)?,
        Kind::Press(press) => {
            within("ref", &press.r#ref, ID_BYTES)?;
            within("key", &press.key, ID_BYTES)?;
            press.key.parse::<Chord>()?;
        }
        Kind::Scroll(scroll) => within("ref", &scroll.r#ref, ID_BYTES)?,
        Kind::Dialog(answer) => within("text", answer.prompt_text(), bounds.text_bytes)?,
        Kind::Hover(hover) => required_ref(&hover.r#ref)?,
        Kind::Check(check) => required_ref(&check.r#ref)?,
        Kind::Drag(drag) => required_ref(&drag.from_ref).and(required_ref(&drag.to_ref))?,
        Kind::FillForm(form) => {
            some("fields", form.fields.len())?;
            form.fields.iter().try_for_each(|field| match &field.kind {
                Some(form_field::Kind::Fill(fill)) if !fill.submit => validate_fill(fill, bounds),
                Some(form_field::Kind::Select(select)) => validate_select(select, bounds),
                Some(form_field::Kind::Check(check)) => required_ref(&check.r#ref),
                _ => Err(Failure::invalid(
                    "Each field of a form is a fill, select or check, and none may submit.",
                )),
            })?;
        }
        Kind::Wait(wait) => {
            within("text", &wait.text, bounds.text_bytes)?;
            within("text", &wait.text_gone, bounds.text_bytes)?;
            if wait.text.is_empty() && wait.text_gone.is_empty() && wait.duration.is_none() {
                let why = "There is nothing to wait for. Give a text or a duration.";
                return Err(Failure::invalid(why));
            }
        }
        Kind::SelectTab(tab) => within("tab id", &tab.tab_id, ID_BYTES)?,
        Kind::CloseTab(tab) => within("tab id", &tab.tab_id, ID_BYTES)?,
        Kind::Upload(upload) => {
            within("ref", &upload.r#ref, ID_BYTES)?;
            some("files", upload.artifact_ids.len())?;
            for id in &upload.artifact_ids {
                id.parse::<ArtifactId>()?;
            }
        }
        Kind::Download(download) => required_ref(&download.r#ref)?,
    }
    Ok(kind)
}

/// Refuses text longer than `limit` bytes, without repeating it.
pub fn within(what: &str, text: &str, limit: usize) -> Result<(), Failure> {
    let size = text.len();
    if size <= limit {
        return Ok(());
    }
    let why =
        format!("The {what} is too long: {size} bytes, and the limit is {limit}. Shorten it.");
    Err(Failure::invalid(why))
}

/// Refuses a list longer than [`LIST_ITEMS`].
pub fn at_most(what: &str, count: usize) -> Result<(), Failure> {
    if count <= LIST_ITEMS {
        return Ok(());
    }
    let why =
        format!("There are {count} {what}, and the limit is {LIST_ITEMS}. Send fewer at a time.");
    Err(Failure::invalid(why))
}

fn some(what: &str, count: usize) -> Result<(), Failure> {
    if count == 0 {
        let why = format!("The action has no {what}. Give at least one.");
        return Err(Failure::invalid(why));
    }
    at_most(what, count)
}

fn required_ref(reference: &str) -> Result<(), Failure> {
    if reference.is_empty() {
        let why = "The action names no element. Give a ref from the snapshot, such as e7.";
        return Err(Failure::invalid(why));
    }
    within("ref", reference, ID_BYTES)
}

fn validate_fill(fill: &Fill, bounds: Bounds) -> Result<(), Failure> {
    required_ref(&fill.r#ref)?;
    if !fill.secret.is_empty() && !fill.text.is_empty() {
        let why = "A fill takes a text or the name of a secret, not both.";
        return Err(Failure::invalid(why));
    }
    within("secret's name", &fill.secret, ID_BYTES)?;
    within("text", &fill.text, bounds.text_bytes)
}

fn validate_select(select: &Select, bounds: Bounds) -> Result<(), Failure> {
    required_ref(&select.r#ref)?;
    at_most("options", select.values.len())?;
    let options = select.values.concat();
    within("list of options", &options, bounds.text_bytes)
}
