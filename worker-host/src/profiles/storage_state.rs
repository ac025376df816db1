//! Reads the file that Playwright's `storageState` writes.

use std::io::Read;
use std::path::Path;

use countersign_proto::Failure;
use countersign_proto::origin::Origin;
use countersign_proto::text::quoted;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::state::{Cookie, Item, SavedState};

const MAX_BYTES: u64 = 32 << 20;

#[derive(Deserialize)]
struct File {
    cookies: Vec<Cookie>,
    #[serde(default)]
    origins: Vec<Site>,
}

#[derive(Deserialize)]
struct Site {
    origin: String,
    #[serde(default, rename = "localStorage")]
    local_storage: Vec<Item>,
    #[serde(default, rename = "indexedDB")]
    indexed_db: Vec<IgnoredAny>,
}

pub(super) fn read(path: &Path) -> Result<SavedState, Failure> {
    let refuse =
        |why: String| Failure::invalid(format!("Cannot import {}: {why}.", path.display()));
    let mut bytes = Vec::new();
    let read =
        std::fs::File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
    if read.map_err(|error| refuse(error.to_string()))? as u64 > MAX_BYTES {
        return Err(refuse("it is larger than 32 MiB".into()));
    }
    parse(&bytes).map_err(refuse)
}

pub(super) fn parse(bytes: &[u8]) -> Result<SavedState, String> {
    // The parser's own message would quote a value, which may be a credential.
    let file: File = serde_json::from_slice(bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes)).map_err(|error| {
        format!(
            "at line {}, column {}, it is not a Playwright storage state: UTF-8 JSON with \"cookies\" (each with name, \
             value and domain) and \"origins\"",
            error.line(),
            error.column()
        )
    })?;
    let mut state = SavedState {
        cookies: file.cookies,
        ..SavedState::default()
    };
    for cookie in &mut state.cookies {
        if cookie.domain.is_empty()
            || !matches!(
                cookie.same_site.as_deref(),
                None | Some("Strict" | "Lax" | "None")
            )
        {
            return Err(format!(
                "the cookie {} needs a domain, and a sameSite of Strict, Lax or None",
                quoted(&cookie.name)
            ));
        }
        // Other browsers export this pair for a cookie that named no SameSite; Chromium would
        // refuse it.
        cookie
            .same_site
            .take_if(|same_site| same_site == "None" && !cookie.secure);
        if let Some(Value::String(site)) = &cookie.partition_key {
            cookie.partition_key =
                Some(json!({ "topLevelSite": site, "hasCrossSiteAncestor": true }));
        }
    }
    for site in file.origins {
        if !site.indexed_db.is_empty() {
            return Err(
                "it holds IndexedDB data, which cannot be imported. Save it without `indexedDB: true`, or sign \
                        in with a persistent profile"
                    .into(),
            );
        }
        let origin: Origin = site
            .origin
            .parse()
            .map_err(|_| format!("{} is not an origin", quoted(&site.origin)))?;
        state
            .local_storage
            .entry(origin.to_string())
            .or_default()
            .extend(site.local_storage);
    }
    Ok(state)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_of_another_kind_is_refused_without_quoting_its_values() {
        for text in [
            "",
            "{}",
            r#"[{"name":"a","value":"canary"}]"#,
            r#"{"cookies":[{"name":"a","value":"x","domain":"a.test","secure":"canary"}]}"#,
            r#"{"cookies":[{"name":"a","value":"canary","domain":""}]}"#,
            r#"{"cookies":[],"origins":[{"origin":"file:///"}]}"#,
            r#"{"cookies":[],"origins":[{"origin":"https://a.test","indexedDB":[{}]}]}"#,
        ] {
            assert!(
                parse(text.as_bytes()).is_err_and(|why| !why.contains("canary")),
                "{text}"
            );
        }
        assert!(parse(b"\xef\xbb\xbf{\"cookies\":[]}\r\n").is_ok());
    }
}
