//! A request that the browser has paused.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use countersign_proto::ids::random_token;
use countersign_proto::policy::{SOCKET_METHOD, changes_state};
use countersign_proto::v1::Artifact;
use mime::Mime;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use url::Url;

use super::body::{self, Field};
use super::message;

/// Many servers obey these in place of the real method.
const METHOD_OVERRIDES: [&str; 3] = [
    "x-http-method-override",
    "x-http-method",
    "x-method-override",
];

/// Frameworks let a form or a link do the same with this field.
const METHOD_FIELD: &str = "_method";
/// WebDAV's and HTTP's further methods that are defined as safe.
const SAFE_METHODS: [&str; 4] = ["PROPFIND", "REPORT", "SEARCH", "QUERY"];

/// Begins what stands for a body that is an uploaded file.
pub(super) const WHOLE_FILE: &str = "The content of the file ";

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
    #[serde(default)]
    response_headers: Vec<Header>,
    request: Address,
}

#[derive(Deserialize)]
struct Header {
    name: String,
    value: String,
}

#[derive(Deserialize)]
struct Address {
    url: String,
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
    /// An `XMLHttpRequest` sends it, which cannot send a stream. The event does not say so.
    #[serde(skip)]
    pub by_xhr: bool,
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
    /// Its body is or holds a file.
    pub has_file: bool,
    /// It is for a tab's own document.
    pub opens_page: bool,
    pub query: Vec<Field>,
    /// `None` for a body that is not made of fields.
    pub fields: Option<Vec<Field>>,
}

impl Request {
    /// `files` are those that uploads have given to the page.
    pub(super) fn read(wire: &Wire, files: &[Artifact]) -> Option<Self> {
        let url = Url::parse(&wire.url).ok()?;
        let lower = |(name, value): (&String, &String)| (name.to_ascii_lowercase(), value.clone());
        let headers: Vec<Field> = wire.headers.iter().map(lower).collect();
        let header = |wanted: &str| Some(&headers.iter().find(|(name, _)| name == wanted)?.1);

        let overrides = METHOD_OVERRIDES.into_iter().filter_map(header);
        let methods = methods_among(std::iter::once(&wire.method).chain(overrides));

        let content_type = header("content-type").map_or("", String::as_str);
        let parsed = content_type.parse::<Mime>().ok();
        let (body, unreadable) = wire.body(parsed.as_ref(), files);
        let fields = body::fields(&body, parsed.as_ref());
        let is_multipart = parsed
            .as_ref()
            .is_some_and(|it| it.type_() == mime::MULTIPART);
        let is_file = |(_, value): &Field| value.starts_with(body::FILE_PREFIX);

        Some(Self {
            methods,
            has_file: body.starts_with(WHOLE_FILE.as_bytes())
                || (is_multipart && fields.iter().flatten().any(is_file)),
            media_type: parsed
                .as_ref()
                .map_or(content_type, Mime::essence_str)
                .to_owned(),
            query: body::form(url.query().unwrap_or_default().as_bytes()),
            fields,
            opens_page: false,
            headers,
            url,
            body,
            unreadable,
        })
    }

    /// A message on a WebSocket. The query of its address was the handshake's, and is no part of it.
    pub(super) fn message(url: &str, content: Option<Vec<u8>>) -> Option<Self> {
        Some(Self {
            methods: vec![SOCKET_METHOD.into()],
            headers: Vec::new(),
            url: Url::parse(url).ok()?,
            media_type: String::new(),
            unreadable: content.is_none(),
            has_file: false,
            opens_page: false,
            query: Vec::new(),
            fields: content.as_deref().and_then(message::fields),
            body: content.unwrap_or_default(),
        })
    }

    pub(super) fn obey_method_field(&mut self) {
        let named = self.all_fields().filter(|(name, _)| name == METHOD_FIELD);
        let is_method = |value: &&String| (1..=16).contains(&value.len());
        let named = named.map(|(_, value)| value).filter(is_method).take(4);
        self.methods = methods_among(self.methods.iter().chain(named));
    }

    pub(super) fn is_message(&self) -> bool {
        matches!(self.url.scheme(), "ws" | "wss")
    }

    /// Whether its method is defined as one that only reads.
    pub(super) fn is_safe(&self) -> bool {
        let is_safe = |it: &String| !changes_state(it) || SAFE_METHODS.contains(&it.as_str());
        self.methods.iter().all(is_safe)
    }

    pub(super) fn header(&self, wanted: &str) -> Option<&str> {
        Some(&self.headers.iter().find(|(name, _)| name == wanted)?.1)
    }

    pub(super) fn method(&self) -> String {
        self.methods.join("/")
    }

    /// The query's parameters, then the body's fields.
    pub(super) fn all_fields(&self) -> impl Iterator<Item = &Field> {
        self.query.iter().chain(self.fields.iter().flatten())
    }
}

impl Responded {
    /// Where the answer redirects to.
    pub(super) fn location(&self) -> Option<Url> {
        self.response_status_code
            .filter(|status| (300..400).contains(status))?;
        let mut headers = self.response_headers.iter();
        let location = headers.find(|it| it.name.eq_ignore_ascii_case("location"))?;
        Url::parse(&self.request.url)
            .ok()?
            .join(&location.value)
            .ok()
    }
}

impl Wire {
    /// Chromium gives nothing of the body, so it is one file or a stream.
    pub(super) fn is_opaque(&self) -> bool {
        matches!(self.post_data_entries[..], [WirePart { bytes: None }])
    }

    /// The upload that the address or a header names, or the only one that there has been.
    fn sole_file<'a>(&self, files: &'a [Artifact]) -> Option<&'a Artifact> {
        let is_named = |file: &&Artifact| {
            let mut texts = self.headers.values().chain([&self.url]);
            texts.any(|text| {
                percent_decode_str(text)
                    .decode_utf8_lossy()
                    .contains(&file.name)
            })
        };
        let named: Vec<_> = files.iter().filter(is_named).collect();
        match (&named[..], files) {
            ([file], _) => Some(file),
            ([], [file]) => Some(file),
            _ => None,
        }
    }

    /// The body, and whether part of it is unknown. Chromium gives no file's content, so each file is
    /// described from the upload that its part names.
    fn body(&self, media_type: Option<&Mime>, files: &[Artifact]) -> (Vec<u8>, bool) {
        let entries = &self.post_data_entries;
        let join = |stand_ins: &mut dyn Iterator<Item = String>| {
            let mut body = Vec::new();
            for entry in entries {
                match &entry.bytes {
                    Some(bytes) => BASE64_STANDARD.decode_vec(bytes, &mut body).ok()?,
                    None => body.extend(stand_ins.next()?.bytes()),
                }
            }
            Some(body)
        };
        if let Some(body) = join(&mut std::iter::empty()) {
            return (body, self.has_post_data && entries.is_empty());
        }

        // A stream looks the same, and a page can fill that with anything after the approval.
        if self.is_opaque() {
            let described = self
                .sole_file(files)
                .filter(|_| self.by_xhr)
                .map(|file| format!("{WHOLE_FILE}{}", file.name));
            let unreadable = described.is_none();
            return (described.unwrap_or_default().into(), unreadable);
        }

        let mark = random_token();
        let described = join(&mut std::iter::repeat(mark.clone())).and_then(|marked| {
            let parts = body::parts(&marked, media_type?)?;
            let missing = parts.iter().filter(|part| part.content == mark);
            join(&mut missing.map_while(|part| describe(part.file_name.as_deref()?, files)))
        });
        let unreadable = described.is_none();
        (described.unwrap_or_default(), unreadable)
    }
}

/// Those that change state or, if none does, the first.
fn methods_among<'a>(named: impl Iterator<Item = &'a String>) -> Vec<String> {
    let mut methods: Vec<_> = named.map(|it| it.to_ascii_uppercase()).collect();
    if methods.iter().any(|method| changes_state(method)) {
        methods.retain(|method| changes_state(method));
    } else {
        methods.truncate(1);
    }
    methods.dedup();
    methods
}

/// Only a file's name is known, which several uploads may have.
fn describe(name: &str, files: &[Artifact]) -> Option<String> {
    let named = files
        .iter()
        .filter(|file| file.name.replace('"', "%22") == name);
    let described: Vec<_> = named
        .map(|file| format!("{} bytes, SHA-256 {}", file.size, file.sha256))
        .collect();
    (!described.is_empty()).then(|| described.join(", or "))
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
            by_xhr: true,
        };
        let file = |(name, sha256): (&str, &str)| Artifact {
            name: name.into(),
            size: 9,
            sha256: sha256.into(),
            ..Default::default()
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
    fn a_body_that_is_not_given_is_the_upload_that_its_address_names() {
        let put = |name| Request::sample("PUT", &format!("{URL}?name={name}"), "", &[None]);
        assert_eq!(put("a%3Bb.pdf").body, b"The content of the file a;b.pdf");
        assert!(put("twin.pdf").unreadable && put("other.pdf").unreadable);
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
