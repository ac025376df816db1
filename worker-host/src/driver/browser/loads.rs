//! Remembers which of a tab's pages were the result of a POST, since loading one of those again
//! sends it again.

use std::collections::VecDeque;

/// More entries than Chromium keeps in a tab's history.
const HISTORY: usize = 200;

#[derive(Default)]
pub struct Loads {
    /// The URLs of pages that were the result of a POST, the newest first.
    posted: VecDeque<String>,
    /// The loader of the latest navigation, and its URL if it is a POST.
    started: Option<(String, Option<String>)>,
    shows_post: bool,
    /// The tab was in use before it was attached, so a page whose load was not seen may have been a
    /// POST.
    inherited: bool,
}

impl Loads {
    pub fn inherited() -> Self {
        Self {
            shows_post: true,
            inherited: true,
            ..Self::default()
        }
    }

    pub fn start(&mut self, loader: &str, method: &str, url: &str) {
        self.started = Some((loader.to_owned(), (method != "GET").then(|| url.to_owned())));
    }

    pub fn commit(&mut self, loader: &str) {
        let post = self
            .started
            .as_ref()
            .filter(|(id, _)| id == loader)
            .and_then(|(_, url)| url.clone());
        self.shows_post = post.is_some() || (self.inherited && self.started.is_none());
        if let Some(url) = post {
            self.posted.truncate(HISTORY - 1);
            self.posted.push_front(url);
        }
    }

    pub fn shows_post(&self) -> bool {
        self.shows_post
    }

    /// Whether going to an entry of the history may send a form again. `transition` is Chromium's
    /// word for how it came.
    pub fn resends(&self, url: &str, transition: &str) -> bool {
        (self.posted.iter().any(|posted| posted == url) && transition != "typed")
            || (self.inherited && matches!(transition, "form_submit" | "reload"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn in_a_tab_that_was_in_use_any_page_that_a_form_led_to_stays_in_doubt() {
        let mut loads = Loads::inherited();
        assert!(
            loads.shows_post()
                && loads.resends("/search", "form_submit")
                && !loads.resends("/search", "link")
        );
        loads.start("1", "GET", "/search");
        loads.commit("1");
        assert!(!loads.shows_post() && loads.resends("/search", "form_submit"));
        loads.start("2", "POST", "/search");
        loads.commit("2");
        assert!(
            loads.shows_post()
                && loads.resends("/search", "link")
                && !loads.resends("/search", "typed")
        );
    }
}
