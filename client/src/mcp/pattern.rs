//! `browser_find` with a regular expression. The search runs here, so that no model's pattern costs
//! a host any time.

use regex::{Regex, RegexBuilder};

use super::answer::Answer;
use super::calls::RESULT_BYTES;
use super::turn::Turn;
use crate::v1::ObserveOptions;
use crate::{Failure, Result};

impl Turn<'_> {
    pub async fn find_pattern(&self, pattern: &str, cursor: Option<String>) -> Result<Answer> {
        let (pattern, session) = (compile(pattern)?, self.server.browser.session().await?);
        let (mut found, mut cursor) = (String::new(), cursor.unwrap_or_default());
        loop {
            let mut page = session
                .observe(ObserveOptions {
                    cursor,
                    ..Default::default()
                })
                .await?;
            let lines = page
                .snapshot
                .lines()
                .map(str::trim_start)
                .filter(|line| pattern.is_match(line));
            found.extend(lines.flat_map(|line| [line, "\n"]));
            if page.next_cursor.is_empty() || found.len() >= RESULT_BYTES / 2 {
                let answer = Answer::default();
                let answer = if found.is_empty() {
                    answer.say("No line of the snapshot matches.")
                } else {
                    answer
                };
                page.snapshot = found;
                return Ok(answer.page(Vec::new(), &[page], "browser_find again"));
            }
            cursor = page.next_cursor;
        }
    }
}

/// Reads `pattern`, or `/pattern/flags` as JavaScript writes it.
fn compile(written: &str) -> Result<Regex> {
    let delimited = written
        .strip_prefix('/')
        .and_then(|rest| rest.rsplit_once('/'));
    let delimited =
        delimited.filter(|(_, flags)| flags.chars().all(|flag| "dgimsuvy".contains(flag)));
    let (pattern, flags) = delimited.unwrap_or((written, ""));
    RegexBuilder::new(pattern)
        .case_insensitive(flags.contains('i'))
        .build()
        .map_err(|error| {
            let error = error.to_string();
            let why = error
                .lines()
                .last()
                .unwrap_or_default()
                .trim_start_matches("error: ")
                .trim_end_matches('.');
            Failure::invalid(format!(
                "`regex` cannot be used: {why}. Correct it, or give `text`."
            ))
        })
}

#[cfg(test)]
mod tests {
    use super::compile;

    #[test]
    fn slashes_delimit_a_pattern_only_when_flags_follow() {
        assert!(compile("/error/i").unwrap().is_match("An ERROR"));
        assert!(!compile("error").unwrap().is_match("An ERROR"));
        assert!(!compile("/api/orders").unwrap().is_match("api"));
        assert!(
            compile("a(?=b)")
                .unwrap_err()
                .message
                .contains("look-around")
        );
    }
}
