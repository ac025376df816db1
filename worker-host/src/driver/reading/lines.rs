//! Writes the lines of a snapshot from the records that `snapshot.js` makes of each frame.

use std::borrow::Cow;
use std::collections::HashMap;

use crate::driver::redact::Mask;

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Line {
    pub depth: usize,
    /// Something to act on.
    pub interactive: bool,
    /// Without indentation and dash: `button "Pay" [ref=e7]`.
    pub text: String,
    /// Where in `text` its ref is.
    reference: (usize, usize),
}

impl Line {
    pub fn reference(&self) -> Option<&str> {
        self.text
            .get(self.reference.0..self.reference.1)
            .filter(|reference| !reference.is_empty())
    }

    /// The line without its ref, for an element that is gone.
    pub fn without_reference(&self) -> String {
        self.reference().map_or_else(
            || self.text.clone(),
            |own| self.text.replacen(&format!(" [ref={own}]"), "", 1),
        )
    }
}

/// The lines of a frame, with those of each child frame under its element. Each outline is taken as
/// it is used.
pub fn compose(
    frame_id: &str,
    depth: usize,
    outlines: &mut HashMap<String, String>,
    mask: &Mask,
    lines: &mut Vec<Line>,
) {
    let Some(outline) = outlines.remove(frame_id) else {
        let text = "text: (This frame has not loaded, or does not answer.)".into();
        return lines.push(Line {
            depth,
            interactive: false,
            text,
            reference: (0, 0),
        });
    };
    let present = mask.within(&outline);
    for record in outline.lines() {
        let mut fields = record.splitn(7, '\t');
        let [mark, level, role, name, states, reference, content] =
            [(); 7].map(|()| fields.next().unwrap_or_default());
        let depth = depth + usize::from(level.parse::<u16>().unwrap_or_default());
        let mut text = String::with_capacity(record.len() + 12);
        text += role;
        if !name.is_empty() {
            let name = present.apply(name);
            let escaped = if name.contains(['\\', '"']) {
                name.replace('\\', "\\\\").replace('"', "\\\"").into()
            } else {
                name
            };
            text.extend([" \"", &defuse(&escaped), "\""]);
        }
        text += states;
        let mut span = (0, 0);
        if !reference.is_empty() {
            text.extend([" [ref=", reference, "]"]);
            span = (text.len() - 1 - reference.len(), text.len() - 1);
        }
        if mark != "f" && !content.is_empty() {
            text.extend([": ", &defuse(&present.apply(content))]);
        }
        lines.push(Line {
            depth,
            interactive: mark == "i",
            text,
            reference: span,
        });
        if mark == "f" {
            compose(content, depth + 1, outlines, mask, lines);
        }
    }
}

/// Keeps page text from passing for a ref.
pub fn defuse(text: &str) -> Cow<'_, str> {
    if text.contains("[ref=") {
        text.replace("[ref=", "[ref\\=").into()
    } else {
        text.into()
    }
}
