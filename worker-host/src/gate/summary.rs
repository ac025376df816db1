//! What an approver sees of a request: decoded, bounded, and with secrets masked.

use std::iter::repeat;

use countersign_proto::digest::sha256_hex;
use countersign_proto::origin::without_query;
use countersign_proto::text::clip;
use countersign_proto::v1::{EvidenceField, FieldNote, RequestSummary};

use super::request::Request;
use crate::secrets::codes::spelled_out;
use crate::secrets::names::{is_credential, mask_credentials_in};

const FIELDS: usize = 200;
const NAME_BYTES: usize = 200;
const URL_BYTES: usize = 2000;
/// Room for a long article. A card folds what does not fit on a screen.
const VALUE_BYTES: usize = 64 << 10;
pub(super) const TOTAL_BYTES: usize = 128 << 10;
pub(super) const MASK: &str = "••••";
/// Headers that name the function which a request calls.
const ROUTING: [&str; 3] = ["next-action", "soapaction", "x-amz-target"];

/// What the page tells about one of a request's fields.
#[derive(Clone, Default)]
pub(super) struct Remark {
    pub note: FieldNote,
    pub caption: String,
    pub secret: bool,
}

/// `remarks` are for the request's fields, in their order, and may be absent. `redact` hides the
/// secrets that were typed in this session.
pub(super) fn summarise(
    request: &Request,
    remarks: &[Remark],
    mut room: usize,
    redact: &dyn Fn(&str) -> String,
) -> RequestSummary {
    let mut truncated = false;
    // Masked before it is cut, or the start of a secret could remain.
    let mut shown = |text: &str, limit: usize| {
        let masked = mask_credentials_in(&redact(text), MASK);
        truncated |= masked.len() > limit;
        clip(&masked, limit)
    };
    let mut summary = RequestSummary {
        method: shown(&request.method(), 32),
        url: shown(&without_query(request.url.as_str()), URL_BYTES),
        media_type: shown(&request.media_type, NAME_BYTES),
        ..RequestSummary::default()
    };

    let none = Remark::default();
    let routing = request.headers.iter();
    let routing = routing.filter(|(name, _)| ROUTING.contains(&name.as_str()));
    let own = request
        .all_fields()
        .zip(remarks.iter().chain(repeat(&none)));
    let mut all: Vec<_> = routing.zip(repeat(&none)).chain(own).collect();
    // What there is no room for is what matters least.
    if all.len() > FIELDS {
        all.sort_by_key(|(_, it)| matches!(it.note, FieldNote::Unchanged | FieldNote::Technical));
    }

    let values = all
        .iter()
        .take(FIELDS)
        .map(|((_, value), _)| value.as_str());
    let code = spelled_out(&values.collect::<Vec<_>>(), redact);
    let value_bytes = VALUE_BYTES.min(room / 2);
    for (position, ((name, value), remark)) in all.iter().take(FIELDS).enumerate() {
        let is_secret = is_credential(name, value) || (remark.secret && !value.is_empty());
        let field = EvidenceField {
            label: shown(name, NAME_BYTES),
            value: match is_secret || code.contains(&position) {
                true => MASK.into(),
                false => shown(value, value_bytes),
            },
            note: remark.note.into(),
            caption: clip(&redact(&remark.caption), NAME_BYTES),
            hidden: false,
        };
        let size = field.label.len() + field.value.len() + field.caption.len();
        let Some(left) = room.checked_sub(size) else {
            break;
        };
        room = left;
        summary.fields.push(field);
    }

    if request.fields.is_none() {
        summary.body = match std::str::from_utf8(&request.body) {
            Ok(text) => shown(text, value_bytes),
            Err(_) => format!(
                "{} bytes that are not text, SHA-256 {}",
                request.body.len(),
                sha256_hex(&request.body)
            ),
        };
    }
    summary.truncated = truncated || summary.fields.len() < all.len();
    summary
}

#[cfg(test)]
mod tests {
    use super::*;

    fn summarise(request: &Request, redact: &dyn Fn(&str) -> String) -> RequestSummary {
        super::summarise(request, &[], TOTAL_BYTES, redact)
    }

    fn summary(content_type: &str, body: &str) -> RequestSummary {
        let request = Request::post(
            "https://shop.test/in?access_token=abc#x",
            content_type,
            body,
        );
        summarise(&request, &|text| text.replace("tulip 93", MASK))
    }

    #[test]
    fn typed_secrets_and_credentials_are_masked_and_the_rest_is_shown() {
        let summary = summary(
            "application/x-www-form-urlencoded",
            "q=tulip+93&user%5Bpassword2%5D=x&shipping=air&token_amount=5",
        );
        let values: Vec<_> = summary
            .fields
            .iter()
            .map(|field| field.value.as_str())
            .collect();
        assert_eq!(values, [MASK, MASK, MASK, "air", "5"]);
        assert_eq!(
            (summary.url.as_str(), summary.truncated),
            ("https://shop.test/in", false)
        );
        let routed = summarise(
            &Request::with_header("POST", "SOAPAction", "Delete"),
            &str::to_owned,
        );
        assert_eq!(routed.fields[0].value, "Delete");
    }

    #[test]
    fn a_token_inside_a_value_or_a_text_is_masked_too() {
        let next = summary(
            "application/json",
            r#"{"next":"/x?_wpnonce=9f8e7d6c&a=1","d":"{\"csrf_token\":\"9f8e7d6c\"}"}"#,
        );
        let values: Vec<_> = next.fields.iter().skip(1).map(|it| &it.value).collect();
        assert_eq!(values, ["/x?_wpnonce=••••&a=1", r#"{"csrf_token":"••••"}"#]);

        let xml = summary("text/xml", "<apiKey>9f8e7d6c</apiKey><token>USDC</token>");
        assert_eq!(xml.body, "<apiKey>••••</apiKey><token>USDC</token>");
    }

    #[test]
    fn a_code_that_is_sent_one_character_a_field_is_masked() {
        let body = "item=tea&c1=4&c2=8&c3=1&c4=5&c5=1&c6=6&size=XL&count=2";
        let request = Request::post(
            "https://shop.test/",
            "application/x-www-form-urlencoded",
            body,
        );
        let summary = summarise(&request, &|text| text.replace("481516", MASK));

        let values: Vec<_> = summary.fields.iter().map(|field| &field.value).collect();
        assert_eq!(
            values,
            ["tea", MASK, MASK, MASK, MASK, MASK, MASK, "XL", "2"]
        );
    }

    #[test]
    fn a_field_is_masked_by_its_name_and_value_and_a_long_one_is_whole() {
        let letter = "word ".repeat(2000);
        let body = serde_json::json!({"token": "USDC", "private_key": "k", "text": letter});
        let summary = summary("application/json", &body.to_string());

        let values: Vec<_> = summary.fields.iter().map(|field| &field.value).collect();
        assert_eq!(values, [MASK, "USDC", MASK, &letter]);
        assert!(!summary.truncated);
    }

    #[test]
    fn whatever_is_left_out_is_flagged_and_no_cut_reveals_a_secret() {
        let long = summary(
            "text/plain",
            &format!("{}tulip 93", "x".repeat(VALUE_BYTES - 7)),
        );
        assert!(long.truncated && !long.body.contains("tu"));
        let many = summary("application/json", &format!("[{}0]", "0,".repeat(FIELDS)));
        assert!(many.truncated && many.fields.len() == FIELDS);
    }
}
