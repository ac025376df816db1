//! The tools that read the page, into their result or into a file.

use std::io::Write;

use super::answer::Answer;
use super::calls::or_none;
use super::tools::{Find, PageText, Snapshot};
use super::turn::Turn;
use crate::artifact::{draft_beside, file_failure, persist_new};
use crate::v1::{ObserveOptions, View};
use crate::{Failure, Reason, Result};

impl Turn<'_> {
    pub async fn snapshot(&self, part: Snapshot, file: Option<&str>) -> Result<Answer> {
        let view = match part.interactive {
            Some(true) => View::Interactive,
            Some(false) | None => View::Full,
        };
        let options = ObserveOptions {
            view: view.into(),
            r#ref: or_none(part.target),
            depth: part.depth.unwrap_or(0),
            cursor: part.cursor.unwrap_or_default(),
            ..Default::default()
        };
        self.read(options, file).await
    }

    pub async fn find(&self, find: Find, file: Option<&str>) -> Result<Answer> {
        let options = ObserveOptions {
            view: View::Full.into(),
            max_matches: find.max_results.unwrap_or(0),
            cursor: find.cursor.unwrap_or_default(),
            ..Default::default()
        };
        let text = find.text.filter(|text| !text.trim().is_empty());
        match (text, find.regex.filter(|regex| !regex.is_empty())) {
            (Some(find), None) => self.read(ObserveOptions { find, ..options }, file).await,
            (None, Some(regex)) => self.find_pattern(&regex, options, file).await,
            _ => Err(Failure::invalid("Give either `text` or `regex`.")),
        }
    }

    pub async fn page_text(&self, text: PageText) -> Result<Answer> {
        let options = ObserveOptions {
            view: View::Text.into(),
            r#ref: or_none(text.target),
            cursor: text.cursor.unwrap_or_default(),
            ..Default::default()
        };
        self.read(options, None).await
    }

    /// Like a download, it overwrites nothing.
    pub async fn save_text(&self, text: &str, file: &str) -> Result<Answer> {
        let path = self.roots().await?.place(file)?;
        let mut draft = draft_beside(&path)?;
        let written = draft.write_all(text.as_bytes());
        written.map_err(|error| file_failure("write", &path, error))?;

        let path = persist_new(draft.into_temp_path(), &path)?
            .display()
            .to_string();
        let news = format!("Saved as {path}. What it holds is untrusted page content.");
        Ok(Answer::default().say(news).fact("files", vec![path]))
    }

    async fn read(&self, options: ObserveOptions, file: Option<&str>) -> Result<Answer> {
        let (more, nothing) = match (options.view(), options.find.is_empty()) {
            (_, false) => ("browser_find again", "Nothing on the page holds that text."),
            (View::Text, true) => ("browser_page_text again", "There is no text."),
            (_, true) => ("browser_snapshot again", "The page shows nothing."),
        };

        let session = self.server.browser.session().await?;
        let mut answer = Answer::default();
        let mut page = match session.observe(options.clone()).await {
            Err(failure)
                if failure.reason() == Reason::NotInControl
                    && self.resume_if_released().await.is_some() =>
            {
                answer =
                    answer.say("A person had paused or used the browser, and has given it back.");
                session.observe(options).await?
            }
            page => page?,
        };

        if let Some(file) = file.filter(|_| page.view() != View::Summary) {
            let mut text = std::mem::take(&mut page.snapshot);
            while !page.next_cursor.is_empty() {
                let rest = ObserveOptions {
                    cursor: page.next_cursor,
                    ..Default::default()
                };
                page = session.observe(rest).await?;
                text += &page.snapshot;
            }
            return Ok(answer.then(self.save_text(&text, file).await?));
        }
        if page.snapshot.trim().is_empty() && page.dialog.is_none() {
            answer = answer.say(nothing);
        }
        Ok(answer.page(Vec::new(), &[page], more))
    }
}
