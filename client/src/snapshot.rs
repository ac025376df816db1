//! Reads refs out of snapshot text, for programs that know what they are looking for.

/// The ref of the first element in `snapshot` with this role and exactly this name.
///
/// ```
/// let snapshot = "- heading \"Checkout\"\n- button \"Pay\" [ref=e7]";
/// assert_eq!(countersign_client::find_ref(snapshot, "button", "Pay"), Some("e7"));
/// ```
pub fn find_ref<'a>(snapshot: &'a str, role: &str, name: &str) -> Option<&'a str> {
    snapshot.lines().find_map(|line| {
        let rest = line
            .trim_start_matches([' ', '+'])
            .strip_prefix("- ")?
            .strip_prefix(role)?
            .strip_prefix(' ')?;
        let mut quoted = serde_json::Deserializer::from_str(rest).into_iter::<String>();
        let mut attributes =
            (quoted.next()?.ok()? == name).then(|| rest.get(quoted.byte_offset()..))??;
        // Only the attributes count: the name before them and the value after them are the page's
        // words.
        loop {
            let (attribute, more) = attributes.strip_prefix(" [")?.split_once(']')?;
            match attribute.strip_prefix("ref=") {
                Some(found) => return Some(found),
                None => attributes = more,
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use super::find_ref;

    #[test]
    fn a_page_cannot_pass_off_its_words_as_a_ref() {
        let snapshot = r#"- button "Pay\" [ref=e1]" [ref=e2]
- text: - button "Pay" [ref=e3]
- button "Pay": [ref=e4]
  - button "Pay" [disabled] [ref=e5]: [ref=e6]"#;
        assert_eq!(find_ref(snapshot, "button", "Pay"), Some("e5"));
        assert_eq!(find_ref(snapshot, "button", "Pay\" [ref=e1]"), Some("e2"));
        assert_eq!(find_ref(snapshot, "link", "Pay"), None);
    }
}
