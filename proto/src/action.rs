//! Checks an action's own fields, before any page is asked.

use crate::Failure;
use crate::ids::ArtifactId;
use crate::keys::{Chord, modifier};
use crate::limits::{ID_BYTES, LIST_ITEMS};
use crate::origin::page_url;
use crate::v1::action::Kind;
use crate::v1::{self, Action, Emulate, Fill, MouseButton, Select, form_field};

/// What each side of a viewport may measure, in CSS pixels.
#[doc(hidden)]
pub const VIEWPORT_SIDE: std::ops::RangeInclusive<u32> = 100..=8192;

/// The configurable bounds on an action.
#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    pub text_bytes: usize,
    pub url_bytes: usize,
}

impl Kind {
    /// The URL that the action asks a site for, if it names one. A blank page is on no site.
    pub fn url(&self) -> Option<&str> {
        let url = match self {
            Self::Navigate(navigate) => &navigate.url,
            Self::OpenTab(tab) if !tab.url.is_empty() => &tab.url,
            _ => return None,
        };
        (url != "about:blank").then_some(url)
    }

    /// The files that the action gives to the page.
    #[doc(hidden)]
    pub fn artifact_ids(&self) -> &[String] {
        match self {
            Self::Upload(upload) => &upload.artifact_ids,
            Self::Drop(drop) => &drop.artifact_ids,
            _ => &[],
        }
    }
}

impl Emulate {
    /// Each media query that can be set: its name in CSS, the values that it takes, and the one given.
    #[doc(hidden)]
    pub fn queries(&self) -> [(&'static str, [&'static str; 2], Option<&str>); 5] {
        [
            ("media", ["screen", "print"], &self.media),
            (
                "prefers-color-scheme",
                ["light", "dark"],
                &self.color_scheme,
            ),
            (
                "prefers-reduced-motion",
                ["reduce", "no-preference"],
                &self.reduced_motion,
            ),
            ("forced-colors", ["active", "none"], &self.forced_colors),
            (
                "prefers-contrast",
                ["more", "no-preference"],
                &self.contrast,
            ),
        ]
        .map(|(name, values, given)| (name, values, given.as_deref()))
    }
}

/// Whether the text has the form of a ref from a snapshot, `e7` or `f2e7`.
#[doc(hidden)]
pub fn is_ref(text: &str) -> bool {
    split_ref(text).is_some()
}

/// The digits of a ref's frame, unless that is the main one, and those of its element.
#[doc(hidden)]
pub fn split_ref(text: &str) -> Option<(Option<&str>, &str)> {
    let is_number = |part: &str| !part.is_empty() && part.bytes().all(|it| it.is_ascii_digit());
    let (frame, element) = match text.split_once('e')? {
        ("", element) => (None, element),
        (frame, element) => (Some(frame.strip_prefix('f')?), element),
    };
    (frame.is_none_or(is_number) && is_number(element)).then_some((frame, element))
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
        }
        Kind::Download(download) => required_ref(&download.r#ref)?,
        Kind::Emulate(emulate) => validate_emulate(emulate)?,
        Kind::Drop(drop) => validate_drop(drop, bounds)?,
        Kind::Type(typed) => {
            within("text", &typed.text, bounds.text_bytes)?;
            if typed.text.is_empty() || typed.text.contains(char::is_control) {
                let why =
                    "The text is empty, or has a line break or tab. Press those keys instead.";
                return Err(Failure::invalid(why));
            }
        }
        Kind::Evaluate(script) => {
            within("ref", &script.r#ref, ID_BYTES)?;
            within("script", &script.function, bounds.text_bytes)?;
            if script.function.trim().is_empty() {
                let why = "The script is empty. Give a function, such as `() => document.title`.";
                return Err(Failure::invalid(why));
            }
        }
    }
    for id in kind.artifact_ids() {
        id.parse::<ArtifactId>()?;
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

fn validate_emulate(emulate: &Emulate) -> Result<(), Failure> {
    if *emulate == Emulate::default() {
        let why = "There is nothing to emulate. Give a size or a media feature.";
        return Err(Failure::invalid(why));
    }

    let sides = [emulate.width, emulate.height];
    if sides != [0, 0] && !sides.iter().all(|side| VIEWPORT_SIDE.contains(side)) {
        let why = "A viewport has a width and a height, each between 100 and 8192.";
        return Err(Failure::invalid(why));
    }

    for (name, values @ [one, other], given) in emulate.queries() {
        if given.is_some_and(|given| !given.is_empty() && !values.contains(&given)) {
            let why = format!("`{name}` is \"{one}\" or \"{other}\", or empty to reset it.");
            return Err(Failure::invalid(why));
        }
    }
    Ok(())
}

fn validate_drop(drop: &v1::DropOn, bounds: Bounds) -> Result<(), Failure> {
    required_ref(&drop.r#ref)?;
    some("files or texts", drop.artifact_ids.len() + drop.items.len())?;

    for item in &drop.items {
        within("media type", &item.media_type, ID_BYTES)?;
        if item.media_type.is_empty() || !item.media_type.bytes().all(|it| it.is_ascii_graphic()) {
            let why = "Each text of a drop needs a media type, such as text/plain.";
            return Err(Failure::invalid(why));
        }
    }
    let texts: String = drop.items.iter().map(|item| item.text.as_str()).collect();
    within("text", &texts, bounds.text_bytes)
}
