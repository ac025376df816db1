//! Cookies and imported local storage, on their way out of a browser and into another.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::cdp::{self, Connection, SessionId};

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
        connection
            .browser()
            .call_raw("Storage.getCookies", json!({}))
            .await
    }

    /// Must come before the driver starts, which would otherwise follow the tab used here.
    pub(crate) async fn restore(&self, connection: &Connection) -> Result<(), cdp::Error> {
        let browser = connection.browser();
        // What Chromium has on disk may be older, and hold a sign-in that has since been ended.
        browser.send_raw("Storage.clearCookies", json!({})).await?;
        // One by one, since Chromium refuses a whole list for one cookie that it would not accept.
        let set = self
            .cookies
            .iter()
            .map(|cookie| browser.send_raw("Storage.setCookies", json!({ "cookies": [cookie] })));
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
        struct Named {
            #[serde(alias = "targetId", alias = "sessionId", alias = "requestId")]
            id: Value,
        }
        let browser = connection.browser();
        let target: Named = browser
            .call_raw("Target.createTarget", json!({ "url": "about:blank" }))
            .await?;
        let attach = json!({ "targetId": target.id, "flatten": true });
        let attached: Named = browser.call_raw("Target.attachToTarget", attach).await?;
        let id: SessionId =
            serde_json::from_value(attached.id.clone()).map_err(|_| cdp::Error::Detached)?;
        let tab = connection.session(id.clone());
        connection.listen(move |event| {
            if event.method == "Fetch.requestPaused"
                && *event.session.id() == id
                && let Some(request) = event.parse::<Named>()
            {
                let html = [json!({ "name": "Content-Type", "value": "text/html" })];
                let page = json!({ "requestId": request.id, "responseCode": 200, "responseHeaders": html, "body": "" });
                drop(event.session.send_raw("Fetch.fulfillRequest", page));
            }
        });
        tab.send_raw("Fetch.enable", json!({})).await?;
        for (origin, items) in &self.local_storage {
            tab.send_raw("Page.navigate", json!({ "url": origin }))
                .await?;
            // Answered only once the new document is there.
            tab.send_raw("Page.getFrameTree", json!({})).await?;
            let storage = json!({ "securityOrigin": origin, "isLocalStorage": true });
            let set = items.iter().map(|Item { name, value }| {
                tab.send_raw(
                    "DOMStorage.setDOMStorageItem",
                    json!({ "storageId": storage, "key": name, "value": value }),
                )
            });
            join_all(set)
                .await
                .into_iter()
                .try_for_each(|set| set.map(drop))?;
        }
        // Leaving the last origin makes its renderer hand over what it has written.
        tab.send_raw("Page.navigate", json!({ "url": "about:blank" }))
            .await?;
        tab.send_raw("Page.getFrameTree", json!({})).await?;
        tab.send_raw("Page.resetNavigationHistory", json!({}))
            .await?;
        // The tab stays, as the session's first: the full browser drops session cookies when its
        // last tab closes.
        browser
            .send_raw(
                "Target.detachFromTarget",
                json!({ "sessionId": attached.id }),
            )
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
