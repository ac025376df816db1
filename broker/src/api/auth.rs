//! Authenticates every gRPC call before its message is read, health and reflection included.

use std::time::Instant;

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use countersign_proto::certificate::Certified;
use countersign_proto::identity::Role;
use countersign_proto::{Failure, Reason};
use tonic::{Code, Status};

use super::Api;
use super::routing::{CALLER_HEADER, Forwarded};
use crate::cluster::named_caller;
use crate::saved_sign_ins::LINK_AGENT;
use crate::tls::Presented;

/// The one call that needs no certificate.
const ENROLL: &str = "/countersign.v1.EnrollmentService/Enroll";

pub async fn admit(State(api): State<Api>, mut request: Request, next: Next) -> Response {
    let (uri, started) = (request.uri().clone(), Instant::now());
    let response = match (uri.path() != ENROLL)
        .then(|| certified(&api, &mut request))
        .transpose()
    {
        Err(refusal) => Status::from(refusal).into_http(),
        Ok(peer) => {
            peer.map(|peer| request.extensions_mut().insert(peer));
            next.run(request).await
        }
    };
    // A call that fails at once has its status in the headers.
    let code = response
        .headers()
        .get(Status::GRPC_STATUS)
        .map_or(Code::Ok, |code| Code::from_bytes(code.as_bytes()));
    api.0
        .ledger
        .metrics
        .called(uri.path(), code, started.elapsed());
    response
}

fn certified(api: &Api, request: &mut Request) -> Result<Certified, Failure> {
    let presented = request
        .extensions()
        .get::<Presented>()
        .cloned()
        .unwrap_or_default();
    let peer = presented.certified()?;
    api.admit(&peer)?;
    if peer.principal.name == LINK_AGENT {
        let why = format!("The name {LINK_AGENT} is the broker's own. Use another identity.");
        return Err(Failure::new(Reason::Denied, why));
    }
    let Some(named) = request.headers().get(CALLER_HEADER) else {
        return Ok(peer);
    };
    let is_replica = peer.principal.role == Role::Broker
        && peer.principal.tenant == api.0.fleet.principal.tenant;
    let caller =
        named_caller(named.as_bytes()).filter(|_| is_replica && api.0.sessions.cluster.is_some());
    request.extensions_mut().insert(Forwarded);
    caller.ok_or_else(|| {
        Failure::new(
            Reason::Denied,
            "Only a replica of this broker may call in another's name.",
        )
    })
}
