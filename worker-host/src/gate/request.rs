//! A request that the browser has paused, and its body read as fields.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use url::Url;

/// Deeper JSON stays one field, so that decoding takes a bounded number of passes.
const JSON_DEPTH: usize = 12;
const NAME_BYTES: usize = 200;
/// A body with more fields is judged as plain text.
const FIELD_LIMIT: usize = 20_000;

/// The parameters of `Fetch.requestPaused`. They hold typed text, so there is no `Debug`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Paused {
    pub request_id: String,
    pub network_id: Option<String>,
    #[serde(default)]
    pub frame_id: String,
    #[serde(default)]
    pub resource_type: String,
    pub request: Wire,
}

/// The same event, when the site has answered a request or the browser has given up on it.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Responded {
    pub request_id: String,
    pub response_status_code: Option<u32>,
    pub response_error_reason: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Wire {
    url: String,
    method: String,
    #[serde(default)]
    headers: std::collections::BTreeMap<String, String>,
    #[serde(default)]
    has_post_data: bool,
    #[serde(default)]
    post_data_entries: Vec<WirePart>,
}

/// Without bytes it stands for a file or a stream.
#[derive(Deserialize)]
struct WirePart {
    bytes: Option<String>,
}

pub(super) struct Request {
    /// All that the server may take for its method, as far as they change state; if none does, the
    /// real one.
    pub methods: Vec<String>,
    /// With their names in lower case.
    pub headers: Vec<Field>,
    pub url: Url,
    pub media_type: String,
    /// With a file's description in place of its content, where Chromium gave none.
    pub body: Vec<u8>,
    /// Part of the body is neither given nor a file that was uploaded in this session.
    pub unreadable: bool,
    pub query: Vec<Field>,
    /// `None` for a body that is not made of fields.
    pub fields: Option<Vec<Field>>,
}

pub(super) type Field = (String, String);

/// A file that an upload has given to the page.
#[derive(Clone, Debug)]
pub(super) struct BoundFile {
    pub name: String,
    pub size: u64,
    pub sha256: String,
}

impl Request {
    pub(super) fn read(wire: &Wire, files: &[BoundFile]) -> Option<Self> {
        let url = Url::parse(&wire.url).ok()?;
        let header = |name: &str| {
            wire.headers
                .iter()
                .find(|(key, _)| key.eq_ignore_ascii_case(name))
                .map(|(_, v)| v)
        };
        // Many servers obey these in place of the real method.
        let overrides = [
            "x-http-method-override",
            "x-http-method",
            "x-method-override",
        ]
        .into_iter()
        .filter_map(header);
        let mut methods: Vec<_> = [&wire.method]
            .into_iter()
            .chain(overrides)
            .map(|it| it.to_ascii_uppercase())
            .collect();
        if methods.iter().any(|method| changes_state(method)) {
            methods.retain(|method| changes_state(method));
        } else {
            methods.truncate(1);
        }
        methods.dedup();
        let headers = wire
            .headers
            .iter()
            .map(|(name, value)| (name.to_ascii_lowercase(), value.clone()))
            .collect();
        let content_type = header("content-type").map_or("", String::as_str);
        let media_type = content_type
            .split(';')
            .next()
            .unwrap_or_default()
            .trim()
            .to_ascii_lowercase();
        let boundary =
            parameter(content_type, "boundary").filter(|_| media_type == "multipart/form-data");

        let mut body = Vec::new();
        let mut unreadable = wire.has_post_data && wire.post_data_entries.is_empty();
        for part in &wire.post_data_entries {
            if let Some(bytes) = &part.bytes {
                unreadable |= BASE64_STANDARD.decode_vec(bytes, &mut body).is_err();
            } else if let Some(file) =
                boundary.and_then(|boundary| announced_file(&body, boundary, files))
            {
                body.extend(file.bytes());
            } else {
                unreadable = true;
            }
        }
        let fields = match boundary {
            Some(boundary) => multipart(&body, boundary),
            // Pages send JSON under any media type, to avoid a preflight. The server may then read
            // it either way.
            None if media_type == "application/x-www-form-urlencoded" => Some(match json(&body) {
                Some(members) => members
                    .into_iter()
                    .chain(form(&body).into_iter().skip(1))
                    .collect(),
                None => form(&body),
            }),
            None => json(&body),
        };
        let fields = fields.filter(|fields| !fields.is_empty() && fields.len() <= FIELD_LIMIT);
        let query = form(url.query().unwrap_or_default().as_bytes());
        Some(Self {
            methods,
            headers,
            url,
            media_type,
            body,
            unreadable,
            query,
            fields,
        })
    }

    pub(super) fn changes_state(&self) -> bool {
        self.methods.iter().any(|method| changes_state(method))
    }

    pub(super) fn method(&self) -> String {
        self.methods.join("/")
    }

    /// The query's parameters, then the body's fields.
    pub(super) fn all_fields(&self) -> impl Iterator<Item = &Field> {
        self.query.iter().chain(self.fields.iter().flatten())
    }
}

pub(crate) fn changes_state(method: &str) -> bool {
    !["GET", "HEAD", "OPTIONS"]
        .iter()
        .any(|safe| method.trim().eq_ignore_ascii_case(safe))
}

/// The value of `name=` among a header's parameters.
fn parameter<'a>(header: &'a str, name: &str) -> Option<&'a str> {
    let mut in_quotes = false;
    let mut parts = header.split(|c| {
        in_quotes ^= c == '"';
        c == ';' && !in_quotes
    });
    let value = parts.find_map(|part| {
        part.split_once('=')
            .filter(|(key, _)| key.trim().eq_ignore_ascii_case(name))
    });
    value.map(|(_, value)| value.trim().trim_matches('"'))
}

fn disposition<'a>(headers: &'a str, name: &str) -> Option<&'a str> {
    let line = headers.lines().find(|line| {
        line.to_ascii_lowercase()
            .starts_with("content-disposition:")
    })?;
    parameter(line, name)
}

/// Describes the bound file whose part's headers `body` ends with. Only its name is known, which
/// several may have.
fn announced_file(body: &[u8], boundary: &str, files: &[BoundFile]) -> Option<String> {
    let tail = String::from_utf8_lossy(body.get(body.len().saturating_sub(4096)..)?);
    let headers = tail
        .rsplit_once(boundary)?
        .1
        .strip_suffix("\r\n\r\n")
        .filter(|headers| !headers.contains("\r\n\r\n"))?;
    let name = disposition(headers, "filename")?;
    let named = files
        .iter()
        .filter(|file| file.name.replace('"', "%22") == name);
    let described: Vec<_> = named
        .map(|file| format!("{} bytes, SHA-256 {}", file.size, file.sha256))
        .collect();
    (!described.is_empty()).then(|| described.join(", or "))
}

fn form(bytes: &[u8]) -> Vec<Field> {
    url::form_urlencoded::parse(bytes)
        .into_owned()
        .take(FIELD_LIMIT + 1)
        .collect()
}

fn multipart(body: &[u8], boundary: &str) -> Option<Vec<Field>> {
    let delimiter = format!("\r\n--{boundary}");
    let mut rest = body.strip_prefix(delimiter.trim_start().as_bytes())?;
    let mut fields = Vec::new();
    while rest.trim_ascii_end() != b"--" && fields.len() <= FIELD_LIMIT {
        let (part, after) = split_once(rest, delimiter.as_bytes())?;
        let (headers, content) = split_once(part, b"\r\n\r\n")?;
        let headers = String::from_utf8_lossy(headers);
        let text = std::str::from_utf8(content).ok();
        let value = match (disposition(&headers, "filename"), text) {
            (None, _) => String::from_utf8_lossy(content).into_owned(),
            (Some(""), Some("")) => String::new(),
            (Some(name), Some(text)) if text.len() <= 1000 => format!("file {name}: {text}"),
            (Some(name), _) => {
                format!(
                    "file {name}: {} bytes, SHA-256 {}",
                    content.len(),
                    countersign_proto::digest::sha256_hex(content)
                )
            }
        };
        fields.push((disposition(&headers, "name")?.to_owned(), value));
        rest = after;
    }
    Some(fields)
}

fn split_once<'a>(bytes: &'a [u8], delimiter: &[u8]) -> Option<(&'a [u8], &'a [u8])> {
    let (before, from) = bytes.split_at_checked(memchr::memmem::find(bytes, delimiter)?)?;
    Some((before, from.strip_prefix(delimiter)?))
}

fn json(body: &[u8]) -> Option<Vec<Field>> {
    let root: &RawValue = serde_json::from_slice(body).ok()?;
    let mut fields = Vec::new();
    root.get()
        .starts_with(['{', '['])
        .then(|| flatten(String::new(), root, JSON_DEPTH, &mut fields))?;
    Some(fields)
}

/// Keeps repeated keys, and numbers as they are written: the approver must see all that the server
/// may read.
fn flatten(path: String, value: &RawValue, depth: usize, fields: &mut Vec<Field>) {
    let text = value.get();
    let child = |name: String| countersign_proto::text::clip(&name, NAME_BYTES);
    let children: Vec<(String, &RawValue)> = match text.as_bytes().first() {
        Some(b'{') if depth > 0 => {
            let members = serde_json::Deserializer::from_str(text)
                .deserialize_map(Members)
                .unwrap_or_default();
            let dot = if path.is_empty() { "" } else { "." };
            members
                .into_iter()
                .map(|(key, value)| (child(format!("{path}{dot}{key}")), value))
                .collect()
        }
        Some(b'[') if depth > 0 => {
            let items: Vec<&RawValue> = serde_json::from_str(text).unwrap_or_default();
            let items = items.into_iter().take(FIELD_LIMIT + 1).enumerate();
            items
                .map(|(index, item)| (child(format!("{path}[{index}]")), item))
                .collect()
        }
        _ => Vec::new(),
    };
    if children.is_empty() {
        return fields.push((
            path,
            serde_json::from_str(text).unwrap_or_else(|_| text.to_owned()),
        ));
    }
    for (path, value) in children {
        if fields.len() <= FIELD_LIMIT {
            flatten(path, value, depth - 1, fields);
        }
    }
}

struct Members;

impl<'de> Visitor<'de> for Members {
    type Value = Vec<(String, &'de RawValue)>;

    fn expecting(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose())
            .take(FIELD_LIMIT + 1)
            .collect()
    }
}

#[cfg(test)]
impl Request {
    /// `None` among the parts is one that Chromium cannot give.
    pub(super) fn sample(
        method: &str,
        url: &str,
        content_type: &str,
        parts: &[Option<&[u8]>],
    ) -> Self {
        let wire = Wire {
            url: url.into(),
            method: method.into(),
            headers: [("Content-Type".into(), content_type.into())].into(),
            has_post_data: !parts.is_empty(),
            post_data_entries: parts
                .iter()
                .map(|part| WirePart {
                    bytes: part.map(|b| BASE64_STANDARD.encode(b)),
                })
                .collect(),
        };
        let file = |(name, sha256): (&str, &str)| BoundFile {
            name: name.into(),
            size: 9,
            sha256: sha256.into(),
        };
        Self::read(
            &wire,
            &[("a;b.pdf", "abc"), ("twin.pdf", "1"), ("twin.pdf", "2")].map(file),
        )
        .unwrap()
    }

    pub(super) fn with_header(method: &str, name: &str, value: &str) -> Self {
        let wire = serde_json::json!({"url": "https://shop.test/", "method": method, "headers": {name: value}});
        Self::read(&serde_json::from_value(wire).unwrap(), &[]).unwrap()
    }

    pub(super) fn post(url: &str, content_type: &str, body: &str) -> Self {
        Self::sample("POST", url, content_type, &[Some(body.as_bytes())])
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const URL: &str = "https://shop.test/pay";
    const MULTIPART: &str = "multipart/form-data; boundary=B";

    fn shown(request: &Request) -> Vec<String> {
        request
            .all_fields()
            .map(|(name, value)| format!("{name}={value}"))
            .collect()
    }

    #[test]
    fn json_keeps_repeated_keys_and_exact_numbers() {
        let body = r#"{"to":"alice","to":"m\u0061llory","sum":10.50,"items":[{"id":12345678901234567890123}],"tags":[]}"#;
        assert_eq!(
            shown(&Request::post(
                "https://shop.test/pay?v=a+b",
                "text/plain",
                body
            )),
            [
                "v=a b",
                "to=alice",
                "to=mallory",
                "sum=10.50",
                "items[0].id=12345678901234567890123",
                "tags=[]"
            ]
        );
    }

    #[test]
    fn a_part_that_is_not_given_must_be_a_bound_file() {
        let upload = |name: &str| {
            let head = format!(
                "--B\r\nContent-Disposition: form-data; name=\"note\"\r\n\r\nhi\r\n\
                 --B\r\nContent-Disposition: form-data; name=\"f\"; filename=\"{name}\"\r\nContent-Type: x/y\r\n\r\n"
            );
            Request::sample(
                "POST",
                URL,
                MULTIPART,
                &[Some(head.as_bytes()), None, Some(b"\r\n--B--\r\n")],
            )
        };
        assert!(!upload("a;b.pdf").unreadable);
        assert_eq!(
            shown(&upload("a;b.pdf")),
            ["note=hi", "f=file a;b.pdf: 9 bytes, SHA-256 abc"]
        );
        assert_eq!(
            shown(&upload("twin.pdf"))[1],
            "f=file twin.pdf: 9 bytes, SHA-256 1, or 9 bytes, SHA-256 2"
        );
        assert!(
            upload("other.pdf").unreadable && Request::sample("PUT", URL, "", &[None]).unreadable
        );
    }

    #[test]
    fn what_a_server_may_read_in_two_ways_is_shown_in_both() {
        let both = Request::post(
            URL,
            "application/x-www-form-urlencoded",
            r#"{"to":"alice","x":"&to=mallory&"}"#,
        );
        assert!(
            ["to=alice", "to=mallory"]
                .iter()
                .all(|field| shown(&both).contains(&(*field).to_owned()))
        );
        for (real, claimed, method) in [
            ("DELETE", "POST", "DELETE/POST"),
            ("POST", "GET", "POST"),
            ("GET", "put", "PUT"),
        ] {
            assert_eq!(
                Request::with_header(real, "X-HTTP-Method", claimed).method(),
                method
            );
        }
    }

    #[test]
    fn a_body_with_anything_outside_its_fields_is_shown_whole() {
        let part = "--B\r\nContent-Disposition: form-data; name=\"a\"\r\n\r\n1\r\n--B--\r\n";
        assert!(Request::post(URL, MULTIPART, part).fields.is_some());
        assert!(
            Request::post(URL, MULTIPART, &format!("{part}to=mallory"))
                .fields
                .is_none()
        );
        assert!(
            Request::post(URL, "application/json", "{\"a\":1}{\"to\":\"mallory\"}")
                .fields
                .is_none()
        );
    }

    proptest! {
        #[test]
        fn no_body_upsets_the_decoder(body in r#"(--B|\r\n|--|[{}\[\]":,;=&é1]|Content-Disposition:|name|filename){0,30}"#) {
            for media_type in [MULTIPART, "application/json", "application/x-www-form-urlencoded"] {
                prop_assert_eq!(Request::post(URL, media_type, &body).body, body.as_bytes());
            }
        }
    }
}
