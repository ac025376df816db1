//! Where tabs and downloads come from. Only this module uses the browser's own session: all else
//! needs no more than a channel to each tab, which an extension can also supply.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use serde::Deserialize;

use crate::cdp::protocol::{Browser, Target};
use crate::cdp::{Error, Session, command};

/// A source of tabs. It announces each with `Target.attachedToTarget`, and its end with
/// `Target.detachedFromTarget`.
#[async_trait]
pub trait TabSource: Send + Sync {
    async fn start(&self) -> Result<(), Error>;
    /// Opens a blank tab and gives its target id.
    async fn open(&self) -> Result<String, Error>;
    /// Closes a tab without asking its page.
    fn close(&self, target: &str);
    /// Titles by target id.
    async fn titles(&self) -> Result<HashMap<String, String>, Error>;
    /// Where downloads are saved under their ids, if this source can download.
    fn download_folder(&self) -> Option<&Path>;
    fn cancel_download(&self, id: &str);
}

/// A browser that this host has launched, all of whose tabs are the session's.
pub struct OwnBrowser {
    browser: Session,
    downloads: PathBuf,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TargetInfo {
    pub target_id: String,
    #[serde(default, rename = "type")]
    pub kind: String,
    #[serde(default)]
    pub title: String,
    #[serde(default)]
    pub url: String,
    pub opener_id: Option<String>,
    pub parent_frame_id: Option<String>,
}

impl OwnBrowser {
    pub fn new(browser: Session, downloads: PathBuf) -> Self {
        Self { browser, downloads }
    }
}

#[async_trait]
impl TabSource for OwnBrowser {
    async fn start(&self) -> Result<(), Error> {
        let downloads = self.browser.send(Browser::SetDownloadBehavior {
            behavior: Browser::SetDownloadBehaviorBehaviorOption::AllowAndName,
            browser_context_id: None,
            download_path: Some(self.downloads.to_string_lossy().into_owned()),
            events_enabled: Some(true),
        });
        let kinds = ["page", "shared_worker"].map(command::TargetFilter::Type);
        let pages = command::AutoAttach::paused(Some(kinds.into()));
        tokio::try_join!(downloads, self.browser.send(pages)).map(drop)
    }

    async fn open(&self) -> Result<String, Error> {
        let created = self
            .browser
            .call::<TargetInfo, _>(command::CreateTarget { url: "about:blank" });
        Ok(created.await?.target_id)
    }

    fn close(&self, target: &str) {
        let target_id = target.to_owned();
        self.browser
            .send(Target::CloseTarget { target_id })
            .log_refusal();
    }

    async fn titles(&self) -> Result<HashMap<String, String>, Error> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Targets {
            target_infos: Vec<TargetInfo>,
        }
        let targets: Targets = self
            .browser
            .call(Target::GetTargets { filter: None })
            .await?;
        Ok(targets
            .target_infos
            .into_iter()
            .map(|target| (target.target_id, target.title))
            .collect())
    }

    fn download_folder(&self) -> Option<&Path> {
        Some(&self.downloads)
    }

    fn cancel_download(&self, id: &str) {
        self.browser.send(Browser::CancelDownload {
            guid: id.to_owned(),
            browser_context_id: None,
        });
    }
}
