//! Cookies and imported local storage, on their way out of a browser and into another.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::cdp::{self, Connection, SessionId, command};

/// It holds credentials, so it has no `Debug`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct SavedState {
    pub cookies: Vec<Cookie>,
    /// By origin. Only an import has any: a browser that has run keeps its own.
    #[serde(default)]
    pub local_storage: BTreeMap<String, Vec<Item>>,
}

/// A cookie as CDP and Playwright both write it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Cookie {
    pub name: String,
    value: String,
    pub domain: String,
    #[serde(default = "root_path")]
    path: String,
    /// Seconds since 1970. A session cookie has none, or -1.
    #[serde(default, skip_serializing_if = "lasts_for_the_session")]
    expires: Option<f64>,
    #[serde(default)]
    http_only: bool,
    #[serde(default)]
    pub secure: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub same_site: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub partition_key: Option<Value>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Item {
    name: String,
    value: String,
}

impl SavedState {
    pub(crate) async fn capture(connection: &Connection) -> Result<Self, cdp::Error> {
        connection.browser().call(command::GetCookies {}).await
    }

    /// Must come before the driver starts, which would otherwise follow the tab used here.
    pub(crate) async fn restore(&self, connection: &Connection) -> Result<(), cdp::Error> {
        let browser = connection.browser();
        // What Chromium has on disk may be older, and hold a sign-in that has since been ended.
        browser.send(command::ClearCookies {}).await?;
        // One by one, since Chromium refuses a whole list for one cookie that it would not accept.
        let set = self.cookies.iter().map(|cookie| {
            browser.send(command::SetCookies {
                cookies: vec![json!(cookie)],
            })
        });
        let refused = join_all(set)
            .await
            .into_iter()
            .filter(Result::is_err)
            .count();
        if refused > 0 {
            tracing::warn!(refused, "the browser refused some saved cookies");
        }
        if self.local_storage.is_empty() {
            Ok(())
        } else {
            self.restore_local_storage(connection).await
        }
    }

    /// Visits each origin in a tab whose requests are all answered with an empty page, so that
    /// nothing is sent.
    async fn restore_local_storage(&self, connection: &Connection) -> Result<(), cdp::Error> {
        #[derive(Deserialize)]
        struct Named<T = String> {
            #[serde(alias = "targetId", alias = "sessionId", alias = "requestId")]
            id: T,
        }
        let browser = connection.browser();
        let target: Named = browser
            .call(command::CreateTarget { url: "about:blank" })
            .await?;
        let attach = command::AttachToTarget {
            target_id: target.id,
            flatten: true,
        };
        let Named::<SessionId> { id } = browser.call(attach).await?;

        let tab = connection.session(id.clone());
        connection.listen(move |event| {
            if event.method == "Fetch.requestPaused"
                && *event.session.id() == id
                && let Some(request) = event.parse::<Named>()
            {
                let html = command::Header {
                    name: "Content-Type",
                    value: "text/html",
                };
                let page = command::FulfillRequest {
                    request_id: request.id,
                    response_code: 200,
                    response_headers: vec![html],
                    body: String::new(),
                };
                drop(event.session.send(page));
            }
        });
        tab.send(command::EnableFetch::default()).await?;
        for (origin, items) in &self.local_storage {
            tab.send(command::Navigate {
                url: origin.clone(),
            })
            .await?;
            // Answered only once the new document is there.
            tab.send(command::GetFrameTree {}).await?;
            let storage = command::StorageId {
                security_origin: origin.clone(),
                is_local_storage: true,
            };
            let set = items.iter().map(|Item { name, value }| {
                tab.send(command::SetStorageItem {
                    storage_id: storage.clone(),
                    key: name.clone(),
                    value: value.clone(),
                })
            });
            join_all(set)
                .await
                .into_iter()
                .try_for_each(|set| set.map(drop))?;
        }
        // Leaving the last origin makes its renderer hand over what it has written.
        tab.send(command::Navigate {
            url: "about:blank".into(),
        })
        .await?;
        tab.send(command::GetFrameTree {}).await?;
        tab.send(command::ResetHistory {}).await?;
        // The tab stays, as the session's first: the full browser drops session cookies when its
        // last tab closes.
        browser
            .send(command::DetachFromTarget {
                session_id: tab.id().clone(),
            })
            .await
            .map(drop)
    }
}

fn root_path() -> String {
    "/".into()
}

fn lasts_for_the_session(expires: &Option<f64>) -> bool {
    expires.is_none_or(|seconds| seconds < 0.0)
}
