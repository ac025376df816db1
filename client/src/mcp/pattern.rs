//! `browser_find` with a regular expression. The search runs here, so that no model's pattern costs
//! a host any time.

use regex::{Regex, RegexBuilder};

use super::answer::Answer;
use super::calls::RESULT_BYTES;
use super::turn::Turn;
use crate::v1::ObserveOptions;
use crate::{Failure, Result};

impl Turn<'_> {
    pub async fn find_pattern(
        &self,
        pattern: &str,
        mut options: ObserveOptions,
        file: Option<&str>,
    ) -> Result<Answer> {
        let (pattern, session) = (compile(pattern)?, self.server.browser.session().await?);
        let mut found = String::new();
        let mut room = match options.max_matches {
            0 => usize::MAX,
            most => most as usize,
        };

        loop {
            let mut page = session.observe(options.clone()).await?;
            let lines = page.snapshot.lines().map(str::trim_start);
            let lines: Vec<_> = lines.filter(|line| pattern.is_match(line)).collect();
            found.extend(lines.iter().take(room).flat_map(|line| [line, "\n"]));

            let mut answer = Answer::default();
            if let Some(left) = room.checked_sub(lines.len()) {
                room = left;
            } else {
                answer = answer.say("More lines match than `maxResults`.");
                (page.next_cursor, page.truncated) = Default::default();
            }
            if let (Some(file), true) = (file, page.next_cursor.is_empty()) {
                return Ok(answer.then(self.save_text(&found, file).await?));
            }
            if page.next_cursor.is_empty() || (file.is_none() && found.len() >= RESULT_BYTES / 2) {
                if found.is_empty() {
                    answer = answer.say("No line of the snapshot matches.");
                }
                page.snapshot = found;
                return Ok(answer.page(Vec::new(), &[page], "browser_find again"));
            }
            options.cursor = page.next_cursor;
        }
    }
}

/// Reads `pattern`, or `/pattern/flags` as JavaScript writes it.
fn compile(written: &str) -> Result<Regex> {
    let delimited = written.strip_prefix('/').and_then(|it| it.rsplit_once('/'));
    let delimited =
        delimited.filter(|(_, flags)| flags.chars().all(|flag| "dgimsuvy".contains(flag)));
    let (pattern, flags) = delimited.unwrap_or((written, ""));

    let ignore_case = flags.contains('i');
    let built = RegexBuilder::new(pattern)
        .case_insensitive(ignore_case)
        .build();
    built.map_err(|error| {
        let error = error.to_string();
        let last = error.lines().last().unwrap_or_default();
        let why = last.trim_start_matches("error: ").trim_end_matches('.');
        let message = format!("`regex` cannot be used: {why}. Correct it, or give `text`.");
        Failure::invalid(message)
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
