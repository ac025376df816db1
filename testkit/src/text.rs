//! Reads snapshots and messages, with the whole text in view when a test fails.

/// The first ref in a snapshot or in a part of one.
pub fn first_ref(text: &str) -> Option<String> {
    let (_, rest) = text.split_once("[ref=")?;
    Some(rest.split_once(']')?.0.to_owned())
}

/// The first ref on a line of the snapshot that holds `text`.
pub fn ref_near(snapshot: &str, text: &str) -> Option<String> {
    let lines = snapshot.lines();
    lines.filter(|line| line.contains(text)).find_map(first_ref)
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

#[track_caller]
pub fn assert_lacks(text: &str, part: &str) {
    assert!(!text.contains(part), "{part:?} is in:\n{text}");
}
