//! The text of the PDFs that the latest action downloaded. Observations show it after the page,
//! until the next action.

use countersign_proto::text::{printable, quoted};
use countersign_proto::v1::{ObserveOptions, View};

use super::lines::defuse;
use super::views::find_in_text;
use crate::driver::redact::Mask;
use crate::driver::{Download, Driver};
use crate::pdf;

/// Each may take its whole time, for which the action's caller waits.
const MOST_PDFS: usize = 2;

#[derive(Default)]
pub struct Pdfs {
    /// Masked, as lines of a snapshot.
    lines: String,
    /// An observation has had them, so they are no longer a change.
    told: bool,
}

impl Driver {
    /// Reads those of an action's downloads that are PDFs.
    pub(crate) async fn read_pdfs(&self, downloads: &[Download]) {
        let (mut lines, mut count) = (String::new(), 0);
        for Download { path, name } in downloads {
            if count == MOST_PDFS {
                let warning = format!("Only the first {MOST_PDFS} PDFs of an action are read.");
                self.update(|state| state.warnings.add(warning));
                break;
            }
            if let Some(text) = pdf::read(path).await {
                lines += &as_lines(name, &text, &self.mask());
                count += 1;
            }
        }
        self.update(|state| state.pdfs = Pdfs { lines, told: false });
    }
}

impl Pdfs {
    /// Adds to a view of the page what it should show of them.
    pub(super) fn append(&mut self, text: &mut String, options: &ObserveOptions) {
        let wanted = match options.view() {
            View::Unspecified | View::Full | View::Text => true,
            View::Changes => !self.told,
            View::Interactive | View::Summary => false,
        };
        if wanted && options.r#ref.is_empty() {
            *text += &find_in_text(&self.lines, options);
            self.told = true;
        }
    }
}

fn as_lines(name: &str, text: &pdf::Text, mask: &Mask) -> String {
    let mut lines = format!("- document {} [downloaded]:\n", defuse(&quoted(name)));
    for (number, page) in (1..).zip(&text.pages) {
        lines += &format!("  - page {number}:\n");
        for line in masked_lines(page, mask) {
            lines += &format!("    - text: {}\n", defuse(&printable(&line)));
        }
    }

    let is_blank = text.pages.iter().all(|page| page.trim().is_empty());
    match (text.shortfall, is_blank) {
        (Some(why), true) => lines + &format!("  - note: Its text was not read: {why}.\n"),
        (Some(why), false) => lines + &format!("  - note: The rest was not read: {why}.\n"),
        (None, true) => lines + "  - note: It has no text, and may be a scan.\n",
        (None, false) => lines,
    }
}

fn masked_lines(page: &str, mask: &Mask) -> Vec<String> {
    let tidy = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    let lines = page.lines().map(|line| tidy(&mask.apply(line)));
    let lines: Vec<_> = lines.filter(|line| !line.is_empty()).collect();

    // A line may break in the middle of a secret.
    let mut joined = [" ", ""].into_iter().map(|gap| lines.join(gap));
    match joined.find(|whole| !mask.within(whole).is_empty()) {
        Some(whole) => vec![mask.apply(&whole).into_owned()],
        None => lines,
    }
}
