//! `EnrollmentService`: how an identity gets its certificates.

use countersign_proto::identity::Role;
use countersign_proto::time::timestamp;
use countersign_proto::v1::enrollment_service_server::EnrollmentService;
use countersign_proto::v1::*;
use tonic::{Request, Response};

use super::caller::shutting_down;
use super::{Answer, Api};
use crate::fleet::enrollment;

pub(super) const MEMBER: &[Role] = &[Role::Agent, Role::Approver, Role::Host, Role::Admin];

#[tonic::async_trait]
impl EnrollmentService for Api {
    async fn enroll(&self, request: Request<EnrollRequest>) -> Answer<EnrollResponse> {
        if self.0.lifecycle.stopping.is_cancelled() {
            return Err(shutting_down().into());
        }
        Ok(Response::new(
            enrollment::enroll(&self.0.fleet, request.get_ref()).await?,
        ))
    }

    async fn renew(&self, request: Request<RenewRequest>) -> Answer<RenewResponse> {
        let caller = self.caller(&request, MEMBER)?;
        let (held, wanted) = (
            (caller.issued, caller.expires),
            &request.get_ref().certificate_request,
        );
        let renewed = enrollment::renew(&self.0.fleet, &caller.principal, held, wanted).await?;
        Ok(Response::new(renewed))
    }

    async fn identify(&self, request: Request<IdentifyRequest>) -> Answer<IdentifyResponse> {
        let caller = self.caller(&request, MEMBER)?;
        let expire_time = Some(timestamp(caller.expires));
        Ok(Response::new(IdentifyResponse {
            identity: caller.principal.uri(),
            expire_time,
        }))
    }
}
