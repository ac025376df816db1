//! What a grant covers, as text that is only ever compared.

use crate::digest::sha256_hex;
use crate::origin::Origin;
use crate::v1::action::Kind;
use crate::v1::{Binding, Click, RequestSummary};

const VISIT: &str = "visit:";

/// The origin that a grant with this scope lets the agent visit.
pub fn visited_origin(scope: &str) -> Option<&str> {
    scope.strip_prefix(VISIT)
}

pub fn visit_scope(url: &str) -> Option<String> {
    Some(format!("{VISIT}{}", Origin::of(&url.parse().ok()?)?))
}

/// A request's shape holds its origin.
pub(super) fn request_scope(request: &RequestSummary) -> Option<String> {
    if request.visit {
        return visit_scope(&request.url);
    }
    let shape = request.shape.as_ref().filter(|it| !it.digest.is_empty())?;
    Some(format!("write:{}", shape.digest))
}

/// This gesture on an element of this role, name and destination, on these origins. A ref would not
/// do, since it ends with its page.
pub(super) fn action_scope(kind: &Kind, binding: &Binding) -> Option<String> {
    let gesture = match kind {
        Kind::Click(Click {
            r#ref: _,
            button,
            double,
            modifiers,
        }) => format!("click {button} {double} {modifiers:?}"),
        Kind::Press(press) => format!("press {}", press.key),
        Kind::Fill(fill) if fill.submit && fill.secret.is_empty() => "press Enter".to_owned(),
        Kind::Download(_) => "download".to_owned(),
        _ => return None,
    };

    let element = binding.elements.first().filter(|it| !it.name.is_empty())?;
    let parts = [
        &gesture,
        &binding.origin,
        &element.origin,
        &element.role,
        &element.name,
        &element.destination,
    ];
    Some(sha256_hex(serde_json::json!(parts).to_string().as_bytes()))
}
