//! Signing in and out, and the unary calls: JSON in, the same method as over gRPC, JSON out.

use std::time::SystemTime;

use axum::Json;
use axum::body::{Body, Bytes};
use axum::extract::{FromRequestParts, Path, State};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use countersign_proto::certificate::Certified;
use countersign_proto::text::quoted;
use countersign_proto::v1::SendInputRequest;
use countersign_proto::v1::admin_service_server::AdminService;
use countersign_proto::v1::approval_service_server::ApprovalService;
use countersign_proto::v1::artifact_service_server::ArtifactService;
use countersign_proto::v1::delegation_service_server::DelegationService;
use countersign_proto::v1::download_artifact_response::Part;
use countersign_proto::v1::oversight_service_server::OversightService;
use countersign_proto::{Failure, Reason, json};
use futures_util::TryStreamExt;
use prost::Name;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tonic::{Code, Request, Status};

use super::Console;
use crate::saved_sign_ins::is_link_token;
use crate::sign_in::Credential;

pub type Answer = Result<Json<Value>, Refusal>;

/// A failure as an HTTP response.
pub struct Refusal(pub Failure);

/// The bearer token of a request; empty if it has none.
pub struct Token(pub String);

#[derive(Deserialize)]
struct Link {
    link: String,
}

/// `CreateConsoleLink` is left out, or a sign-in could prolong itself without the certificate.
pub async fn call(
    State(console): State<Console>,
    Path(method): Path<String>,
    Token(token): Token,
    body: Bytes,
) -> Answer {
    if is_link_token(&token) && method == "SendInput" {
        let (who, session_id) = console.visit(&token).await?;
        let SendInputRequest { inputs, .. } = json::from_value(parse(&body)?)?;
        let request = from(&who, SendInputRequest { session_id, inputs });
        return reply(console.api.send_input(request).await);
    }

    let (api, who) = (&console.api, console.admit(&token).await?.holder);
    let body = parse(&body)?;
    match method.as_str() {
        "GetApproval" => reply(api.get_approval(request(who, body)?).await),
        "PreviewApproval" => reply(api.preview_approval(request(who, body)?).await),
        "Approve" => reply(api.approve(request(who, body)?).await),
        "ListGrants" => reply(api.list_grants(request(who, body)?).await),
        "RevokeGrant" => reply(api.revoke_grant(request(who, body)?).await),
        "ListBudgets" => reply(api.list_budgets(request(who, body)?).await),
        "GetReceipt" => reply(api.get_receipt(request(who, body)?).await),
        "ListPasskeys" => reply(api.list_passkeys(request(who, body)?).await),
        "RemovePasskey" => reply(api.remove_passkey(request(who, body)?).await),
        "Deny" => reply(api.deny(request(who, body)?).await),
        "SurveySessions" => reply(api.survey_sessions(request(who, body)?).await),
        "GetTimeline" => reply(api.get_timeline(request(who, body)?).await),
        "ControlSession" => reply(api.control_session(request(who, body)?).await),
        "SendInput" => reply(api.send_input(request(who, body)?).await),
        "VerifyAudit" => reply(api.verify_audit(request(who, body)?).await),
        "SearchAudit" => reply(api.search_audit(request(who, body)?).await),
        _ => Err(no_such_method(&method).into()),
    }
}

/// A file of a card. It is asked for by POST with the bearer token, so no browser can be led to it,
/// and it has no type, so that none would show it if it were.
pub async fn file(
    State(console): State<Console>,
    Token(token): Token,
    body: Bytes,
) -> Result<Response, Refusal> {
    let who = console.admit(&token).await?.holder;
    let parts = console.api.download_artifact(request(who, parse(&body)?)?);
    let parts = parts.await.map_err(Failure::from)?.into_inner();

    let chunks = parts.map_ok(|message| match message.part {
        Some(Part::Chunk(chunk)) => chunk,
        Some(Part::Artifact(_)) | None => Bytes::new(),
    });
    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream"),
        (header::CONTENT_DISPOSITION, "attachment"),
    ];
    Ok((headers, Body::from_stream(chunks)).into_response())
}

pub async fn inspect_link(State(console): State<Console>, body: Bytes) -> Answer {
    let Link { link } = parse(&body)?;
    Ok(Json(describe(&console.sign_ins.inspect(&link).await?)))
}

/// Trades a link for a sign-in, which replaces the one that the browser had.
pub async fn sign_in(State(console): State<Console>, Token(earlier): Token, body: Bytes) -> Answer {
    let (services, Link { link }) = (&console.api.0, parse(&body)?);
    let Credential { holder, .. } = console.sign_ins.inspect(&link).await?;
    console.api.admit_overseer(&holder)?;

    let lifetime = services.limits.console_sign_in;
    let (token, credential) = console.sign_ins.redeem(&link, lifetime).await?;
    let (ledger, who) = (&services.ledger, &credential.holder.principal);
    ledger.record(who, "console.signed_in", &[]).await?;
    console.sign_ins.sign_out(&earlier).await?;
    Ok(Json(json!({ "token": token })))
}

pub async fn sign_out(State(console): State<Console>, Token(token): Token) -> Answer {
    if let Some(credential) = console.sign_ins.sign_out(&token).await? {
        // It has happened, whether or not the ledger can take note.
        let (ledger, who) = (&console.api.0.ledger, &credential.holder.principal);
        let _ = ledger.record(who, "console.signed_out", &[]).await;
    }
    Ok(Json(json!({})))
}

pub async fn identity(State(console): State<Console>, Token(token): Token) -> Answer {
    Ok(Json(describe(&console.admit(&token).await?)))
}

impl Console {
    /// The sign-in, as long as the broker would still take a call from its identity.
    pub(super) async fn admit(&self, token: &str) -> Result<Credential, Failure> {
        let credential = self.sign_ins.signed_in(token).await?;
        match self.api.admit_overseer(&credential.holder) {
            // Revoked or suspended. To the page that is the end of the sign-in, after which it
            // shows nothing more.
            Err(why) if why.reason() == Reason::Denied => {
                Err(Failure::new(Reason::Unauthenticated, why.message))
            }
            admitted => admitted.map(|()| credential),
        }
    }
}

/// A gRPC request that [`crate::api::Api`] takes to come from `who`.
pub fn request<M: Name + Default>(who: Certified, body: Value) -> Result<Request<M>, Failure> {
    Ok(from(&who, json::from_value(body)?))
}

pub fn from<M>(who: &Certified, message: M) -> Request<M> {
    let mut request = Request::new(message);
    request.extensions_mut().insert(who.clone());
    request
}

pub fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Failure> {
    // The parser's own message could quote what a person typed.
    serde_json::from_slice(body)
        .map_err(|_| Failure::invalid("The request is not the JSON that was expected."))
}

pub fn no_such_method(method: &str) -> Failure {
    let method = quoted(method);
    let why = format!("The console has no method {method}. Reload the page.");
    Failure::new(Reason::NotFound, why)
}

pub fn failure_json(failure: &Failure) -> Value {
    json!({ "failure": { "reason": failure.reason().as_str_name(), "message": failure.message } })
}

fn reply<M: Name>(answer: Result<tonic::Response<M>, Status>) -> Answer {
    let response = answer.map_err(Failure::from)?;
    Ok(Json(json::to_value(response.get_ref())?))
}

/// With the broker's time, so that countdowns are right on a device whose clock is not.
fn describe(credential: &Credential) -> Value {
    let principal = &credential.holder.principal;
    let now = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
    json!({ "name": principal.name, "role": principal.role.as_str(), "tenant": principal.tenant, "now": now })
}

impl<S: Sync> FromRequestParts<S> for Token {
    type Rejection = std::convert::Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Self::Rejection> {
        let value = parts.headers.get(header::AUTHORIZATION);
        let token = value.and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
        Ok(Self(token.unwrap_or_default().to_owned()))
    }
}

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        Self(failure)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let status = match self.0.reason().code() {
            Code::InvalidArgument => StatusCode::BAD_REQUEST,
            Code::Unauthenticated => StatusCode::UNAUTHORIZED,
            Code::PermissionDenied => StatusCode::FORBIDDEN,
            Code::NotFound => StatusCode::NOT_FOUND,
            Code::Aborted | Code::FailedPrecondition | Code::Cancelled => StatusCode::CONFLICT,
            Code::ResourceExhausted => StatusCode::TOO_MANY_REQUESTS,
            Code::Unavailable | Code::DeadlineExceeded => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        (status, Json(failure_json(&self.0))).into_response()
    }
}
