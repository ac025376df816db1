//! For which sites the browser keeps something, so that a person can be told whether they have
//! signed in. No name or value leaves the host.

use std::collections::BTreeMap;

use countersign_proto::Failure;
use countersign_proto::v1::SiteData;
use serde::Deserialize;
use tokio::time::timeout;
use url::Url;

use super::Driver;
use super::page::{Budget, Stop};
use crate::cdp::command;
use crate::timing;

const MOST_SITES: usize = 200;

#[derive(Deserialize)]
struct Cookies {
    cookies: Vec<Cookie>,
}

#[derive(Deserialize)]
struct Cookie {
    domain: String,
    name: String,
    value: String,
}

#[derive(Deserialize)]
struct Items {
    entries: Vec<[String; 2]>,
}

/// Names and values.
#[derive(Default)]
struct Kept {
    cookies: Vec<[String; 2]>,
    items: Vec<[String; 2]>,
}

impl Driver {
    pub(crate) async fn site_data(&self, budget: &Budget) -> Result<Vec<SiteData>, Failure> {
        let asked = self.0.connection.browser().call(command::GetCookies {});
        let Cookies { cookies } = budget.limit(asked).await?.map_err(Stop::from)?;

        let mut sites = BTreeMap::<String, Kept>::new();
        for cookie in cookies {
            let site = sites.entry(cookie.domain.trim_start_matches('.').to_owned());
            site.or_default().cookies.push([cookie.name, cookie.value]);
        }
        if let Some((site, items)) = self.local_storage().await {
            sites.entry(site).or_default().items = items;
        }

        let described = sites.into_iter().take(MOST_SITES).map(|(site, mut kept)| {
            kept.cookies.sort();
            kept.items.sort();
            let parts = kept.cookies.iter().chain(&kept.items).flatten();
            let parts: Vec<&[u8]> = parts.map(String::as_bytes).collect();
            SiteData {
                site: self.redact(&site),
                cookies: kept.cookies.len() as u32,
                stored_items: kept.items.len() as u32,
                digest: self.0.digest_key.digest(&parts),
            }
        });
        Ok(described.collect())
    }

    /// The selected tab's site and its items, if it has any and its page answers.
    async fn local_storage(&self) -> Option<(String, Vec<[String; 2]>)> {
        let (url, session) = self.read(|state| {
            let tab = state.tabs.get(state.tabs.selected()?)?;
            Some((tab.frames.url().parse::<Url>().ok()?, tab.session.clone()))
        })?;
        let storage_id = command::StorageId {
            security_origin: url.origin().ascii_serialization(),
            is_local_storage: true,
        };

        let asked = session.call(command::GetStorageItems { storage_id });
        let Items { entries } = timeout(timing::FRAME_TIMEOUT, asked).await.ok()?.ok()?;
        Some((url.host_str()?.to_owned(), entries)).filter(|(_, items)| !items.is_empty())
    }
}
