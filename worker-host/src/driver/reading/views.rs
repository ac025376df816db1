//! The views of a snapshot: whole, a subtree, interactive elements, matches and changes; and
//! paging.

use std::collections::HashSet;
use std::iter::repeat_n;
use std::time::Instant;

use countersign_proto::v1::{ObserveOptions, View};
use similar::{Algorithm, DiffTag};

use super::lines::Line;
use crate::timing;

/// The view that was made and its text, or `None` if no line has the ref that `options` names.
pub fn render(
    lines: &[Line],
    earlier: Option<&[Line]>,
    options: &ObserveOptions,
) -> Option<(View, String)> {
    let whole = options.r#ref.is_empty() && options.find.is_empty() && options.depth == 0;
    if let (View::Changes, true, Some(earlier)) = (options.view(), whole, earlier)
        && let Some(changes) = changes(earlier, lines)
    {
        return Some((View::Changes, changes));
    }
    let lines = if options.r#ref.is_empty() {
        lines
    } else {
        subtree(lines, &options.r#ref)?
    };
    let (mut shown, left_out) = if options.find.is_empty() {
        (vec![true; lines.len()], 0)
    } else {
        matches(lines, &options.find, or_all(options.max_matches))
    };
    let interactive = options.view() == View::Interactive;
    if interactive {
        shown
            .iter_mut()
            .zip(lines)
            .for_each(|(shown, line)| *shown &= line.interactive);
    }
    let top = lines.first().map_or(0, |line| line.depth);
    let mut text = String::new();
    let is_shown = |(index, line): &(usize, &Line)| {
        shown[*index] && line.depth.saturating_sub(top) < or_all(options.depth)
    };
    for (index, line) in lines.iter().enumerate().filter(is_shown) {
        let depth = if interactive {
            0
        } else {
            line.depth.saturating_sub(top)
        };
        write(
            &mut text,
            "",
            depth,
            &line.text,
            !interactive && opens(lines, index),
        );
    }
    text += &more_matches(left_out);
    Some((
        if interactive {
            View::Interactive
        } else {
            View::Full
        },
        text,
    ))
}

pub fn find_in_text(text: &str, options: &ObserveOptions) -> String {
    let wanted = fold(&options.find);
    let mut found = (text.lines()).filter(|line| line.to_lowercase().contains(&wanted));

    let first = found.by_ref().take(or_all(options.max_matches));
    let first: String = first.flat_map(|line| [line, "\n"]).collect();
    first + &more_matches(found.count())
}

/// A limit, where 0 stands for none.
fn or_all(limit: u32) -> usize {
    match limit {
        0 => usize::MAX,
        limit => limit as usize,
    }
}

fn more_matches(count: usize) -> String {
    match count {
        0 => String::new(),
        count => format!("({count} more not shown)\n"),
    }
}

/// At most `characters` from `offset` on, ending at a line's end where it can, and the offset of
/// what follows.
pub fn page_of(text: &str, offset: usize, characters: usize) -> (&str, Option<usize>) {
    let rest = text.get(offset..).unwrap_or_default();
    let Some((limit, _)) = rest.char_indices().nth(characters.max(1)) else {
        return (rest, None);
    };
    let end = rest[..limit]
        .rfind('\n')
        .map_or(limit, |newline| newline + 1);
    (&rest[..end], Some(offset + end))
}

pub fn fold(text: &str) -> String {
    text.split_whitespace()
        .collect::<Vec<_>>()
        .join(" ")
        .to_lowercase()
}

fn write(text: &mut String, mark: &str, depth: usize, line: &str, opens: bool) {
    text.extend(
        [mark]
            .into_iter()
            .chain(repeat_n("  ", depth))
            .chain(["- ", line]),
    );
    // A line that has a value already has its colon.
    *text += if opens && line.ends_with(['"', ']']) && !line.contains("]: ") {
        ":\n"
    } else {
        "\n"
    };
}

fn opens(lines: &[Line], index: usize) -> bool {
    lines
        .get(index + 1)
        .is_some_and(|next| next.depth > lines[index].depth)
}

fn end_of(lines: &[Line], index: usize) -> usize {
    index
        + 1
        + lines[index + 1..]
            .iter()
            .take_while(|line| line.depth > lines[index].depth)
            .count()
}

fn subtree<'a>(lines: &'a [Line], reference: &str) -> Option<&'a [Line]> {
    let index = lines
        .iter()
        .position(|line| line.reference() == Some(reference))?;
    Some(&lines[index..end_of(lines, index)])
}

/// For each line, the index of the line that contains it.
fn parents(lines: &[Line]) -> Vec<Option<usize>> {
    let mut open: Vec<usize> = Vec::new();
    let parent = |(index, line): (usize, &Line)| {
        while open
            .pop_if(|above| lines[*above].depth >= line.depth)
            .is_some()
        {}
        let parent = open.last().copied();
        open.push(index);
        parent
    };
    lines.iter().enumerate().map(parent).collect()
}

/// The matching lines with those above them. A match brings its row or list item, whose buttons are
/// what it is for. Also gives how many matches there were beyond `most`.
fn matches(lines: &[Line], wanted: &str, most: usize) -> (Vec<bool>, usize) {
    const RECORD_LINES: usize = 30;
    let (wanted, parents) = (fold(wanted), parents(lines));
    let mut shown = vec![false; lines.len()];
    let has_text = |line: &Line| {
        let text = line.text.to_lowercase();
        text.contains(&wanted)
            || (text.contains('\\')
                && text
                    .replace("\\\"", "\"")
                    .replace("\\\\", "\\")
                    .contains(&wanted))
    };
    let mut found = (0..lines.len()).filter(|&index| has_text(&lines[index]));
    for index in found.by_ref().take(most) {
        let lineage = std::iter::successors(Some(index), |&at| parents[at]);
        let is_record = |at: &usize| {
            ["row ", "listitem "]
                .iter()
                .any(|role| lines[*at].text.starts_with(role))
        };
        for start in lineage.clone().find(is_record).into_iter().chain([index]) {
            let nearby = &lines[..lines.len().min(start + RECORD_LINES + 1)];
            let end = end_of(nearby, start);
            if end - start <= RECORD_LINES {
                shown[start..end].fill(true);
            }
        }
        lineage.for_each(|at| shown[at] = true);
    }
    let left_out = found.filter(|&index| !shown[index]).count();
    (shown, left_out)
}

/// New and changed lines after "+", lines that are gone after "-", and the lines that contain them
/// after a space. `None` if so much has changed that the whole snapshot is easier to read.
fn changes(earlier: &[Line], lines: &[Line]) -> Option<String> {
    let differences = similar::capture_diff_slices_deadline(
        Algorithm::Myers,
        earlier,
        lines,
        Some(Instant::now() + timing::DIFF_TIMEOUT),
    );
    let differences: Vec<_> = differences
        .iter()
        .filter(|difference| difference.tag() != DiffTag::Equal)
        .collect();
    let added = || {
        differences
            .iter()
            .flat_map(|difference| &lines[difference.new_range()])
    };
    if added().count() > 20 && added().count() * 4 > lines.len() * 3 {
        return None;
    }
    let still_there: HashSet<_> = added().filter_map(Line::reference).collect();
    let parents = parents(lines);
    let (mut text, mut written) = (String::new(), vec![false; lines.len()]);
    // Writes the lines that would contain one of this depth if it stood at `index`.
    let place = |text: &mut String, written: &mut [bool], index: usize, depth: usize| {
        let lineage = std::iter::successors(index.checked_sub(1), |&at| parents[at]);
        let above: Vec<_> = lineage
            .filter(|&at| lines[at].depth < depth && !written[at])
            .collect();
        for at in above.into_iter().rev() {
            write(text, "  ", lines[at].depth, &lines[at].text, true);
            written[at] = true;
        }
    };
    for difference in &differences {
        let (old, new) = (difference.old_range(), difference.new_range());
        let mut index = old.start;
        while index < old.end {
            let line = &earlier[index];
            if line
                .reference()
                .is_some_and(|reference| still_there.contains(reference))
            {
                index += 1;
                continue;
            }
            // Of a subtree that is gone, enough to recognise it.
            let end = end_of(&earlier[..old.end], index);
            place(&mut text, &mut written, new.start, line.depth);
            for gone in earlier[index..end].iter().take(3) {
                write(
                    &mut text,
                    "- ",
                    gone.depth,
                    &gone.without_reference(),
                    false,
                );
            }
            index = end;
        }
        for index in new {
            place(&mut text, &mut written, index, lines[index].depth);
            write(
                &mut text,
                "+ ",
                lines[index].depth,
                &lines[index].text,
                opens(lines, index),
            );
            written[index] = true;
        }
    }
    Some(text)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn pages_fit_their_budget_and_add_up_to_the_text(text in "[a-cé李\n]{0,200}", budget in 1usize..40) {
            let (mut joined, mut offset) = (String::new(), Some(0));
            while let Some(at) = offset {
                let (page, next) = page_of(&text, at, budget);
                prop_assert!(page.chars().count() <= budget);
                joined += page;
                offset = next;
            }
            prop_assert_eq!(joined, text);
        }
    }
}
