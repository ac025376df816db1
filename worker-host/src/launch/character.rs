//! How one browser differs from the next: what it calls itself, whom it trusts, and its window.

use std::process::Command;

use countersign_proto::v1::BrowserSettings;

use super::Display;

const USUAL_LOCALE: &str = "en-US";
/// Chrome names the same platform on every processor.
const PLATFORM: &str = if cfg!(target_os = "macos") {
    "Macintosh; Intel Mac OS X 10_15_7"
} else {
    "X11; Linux x86_64"
};
/// The height of the tabs, the address bar and a notice above the page.
const TOOLBAR_HEIGHT: u32 = 144;

#[derive(Clone, Debug, Default)]
pub(crate) struct Character {
    pub settings: BrowserSettings,
    /// Such as "156.0.8078.73". Empty if it is not known.
    pub version: String,
    /// Set for a headed browser: the size of its pages.
    pub window: Option<(u32, u32)>,
    pub display: Option<Display>,
}

impl Character {
    pub(crate) fn major_version(&self) -> &str {
        self.version.split('.').next().unwrap_or_default()
    }

    /// `None`: the browser's own.
    pub(crate) fn user_agent(&self) -> Option<String> {
        if !self.settings.user_agent.is_empty() {
            return Some(self.settings.user_agent.clone());
        }
        let major = Some(self.major_version()).filter(|major| !major.is_empty())?;
        Some(format!(
            "Mozilla/5.0 ({PLATFORM}) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/{major}.0.0.0 Safari/537.36"
        ))
    }

    pub(crate) fn locale(&self) -> &str {
        match self.settings.locale.as_str() {
            "" => USUAL_LOCALE,
            locale => locale,
        }
    }

    /// The locale, and then its language alone.
    pub(crate) fn languages(&self) -> String {
        match self.locale().split_once('-') {
            Some((language, _)) => format!("{},{language}", self.locale()),
            None => self.locale().to_owned(),
        }
    }

    /// A flag, unlike a command, holds from the first request of every frame and worker.
    pub(super) fn flags(&self) -> Vec<String> {
        let mut flags = vec![format!("--accept-lang={}", self.languages())];
        flags.extend(self.user_agent().map(|it| format!("--user-agent={it}")));

        match self.window {
            Some((width, height)) => {
                let height = height.saturating_add(TOOLBAR_HEIGHT);
                flags.push(format!("--window-size={width},{height}"));
            }
            None => flags.extend(["--headless", "--hide-scrollbars"].map(Into::into)),
        }
        if self.display.is_some() {
            // The sandbox shares no memory with the X server.
            flags.extend(["--ozone-platform=x11", "--no-xshm"].map(Into::into));
        }
        flags
    }

    pub(super) fn set_environment(&self, command: &mut Command) {
        if !self.settings.time_zone.is_empty() {
            command.env("TZ", &self.settings.time_zone);
        }
        if let Some(display) = &self.display {
            display.announce(command);
        }
    }
}
