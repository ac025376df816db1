//! Reads a request's body as fields.

use std::convert::Infallible;

use bytes::Bytes;
use countersign_proto::digest::sha256_hex;
use futures_util::{FutureExt, stream};
use memchr::memmem;
use mime::Mime;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

/// Deeper JSON stays one field, so that decoding takes a bounded number of passes.
const JSON_DEPTH: usize = 12;
const NAME_BYTES: usize = 200;
/// A body with more fields is judged as plain text.
pub(super) const FIELD_LIMIT: usize = 20_000;
/// A text file up to this size is shown in full.
const SHOWN_FILE_BYTES: usize = 1000;

/// Begins the value that stands for a file in a form.
pub(super) const FILE_PREFIX: &str = "file ";

pub(super) type Field = (String, String);

/// One part of a multipart form.
pub(super) struct Part {
    name: String,
    pub file_name: Option<String>,
    pub content: Bytes,
}

/// `None` for a body that is not made of fields.
pub(super) fn fields(body: &[u8], media_type: Option<&Mime>) -> Option<Vec<Field>> {
    // Pages send JSON under any media type, to avoid a preflight.
    let fields = match media_type.map(Mime::essence_str) {
        Some("multipart/form-data") => {
            let parts = parts(body, media_type?)?;
            parts.into_iter().map(Part::into_field).collect()
        }
        // The server may read it either way.
        Some("application/x-www-form-urlencoded") => match json(body) {
            Some(members) => [members, form(body).into_iter().skip(1).collect()].concat(),
            None => form(body),
        },
        _ => json(body)?,
    };
    (1..=FIELD_LIMIT).contains(&fields.len()).then_some(fields)
}

pub(super) fn form(bytes: &[u8]) -> Vec<Field> {
    let fields = url::form_urlencoded::parse(bytes).into_owned();
    fields.take(FIELD_LIMIT + 1).collect()
}

/// `None` if anything stands before or after the parts, which the approver must see too.
pub(super) fn parts(body: &[u8], media_type: &Mime) -> Option<Vec<Part>> {
    let boundary = multer::parse_boundary(media_type).ok()?;
    let closing = format!("\r\n--{boundary}--");
    let epilogue = &body[memmem::find(body, closing.as_bytes())? + closing.len()..];
    if !body.starts_with(format!("--{boundary}\r\n").as_bytes())
        || !epilogue.trim_ascii().is_empty()
    {
        return None;
    }

    let whole = Ok::<_, Infallible>(Bytes::copy_from_slice(body));
    let mut multipart = multer::Multipart::new(stream::iter([whole]), boundary);
    let read = async {
        let mut parts = Vec::new();
        while parts.len() <= FIELD_LIMIT
            && let Some(field) = multipart.next_field().await.ok()?
        {
            parts.push(Part {
                name: field.name()?.to_owned(),
                file_name: field.file_name().map(str::to_owned),
                content: field.bytes().await.ok()?,
            });
        }
        Some(parts)
    };
    // The whole body is at hand, so nothing waits.
    read.now_or_never()?
}

impl Part {
    fn into_field(self) -> Field {
        let Self { content, .. } = &self;
        let value = match (self.file_name.as_deref(), str::from_utf8(content)) {
            (None, _) => String::from_utf8_lossy(content).into_owned(),
            (Some(""), Ok("")) => String::new(),
            (Some(name), Ok(text)) if text.len() <= SHOWN_FILE_BYTES => {
                format!("{FILE_PREFIX}{name}: {text}")
            }
            (Some(name), _) => {
                let (size, sha256) = (content.len(), sha256_hex(content));
                format!("{FILE_PREFIX}{name}: {size} bytes, SHA-256 {sha256}")
            }
        };
        (self.name, value)
    }
}

pub(super) fn json(body: &[u8]) -> Option<Vec<Field>> {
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
