//! `AuthorityService`: rotating the broker's own CA.

use countersign_proto::v1::authority_service_server::AuthorityService;
use countersign_proto::v1::*;
use tonic::{Request, Response};

use super::enrollment::MEMBER;
use super::{Answer, Api};
use crate::fleet::rotation;

#[tonic::async_trait]
impl AuthorityService for Api {
    async fn rotate_authority(
        &self,
        request: Request<RotateAuthorityRequest>,
    ) -> Answer<RotateAuthorityResponse> {
        let (operator, fleet) = (self.operator(&request)?.principal, &self.0.fleet);
        let request = request.into_inner();
        match request.step() {
            RotationStep::Unspecified => {}
            RotationStep::Begin => rotation::begin(fleet, &operator).await?,
            RotationStep::Finish => rotation::finish(fleet, &operator, request.force).await?,
        }

        // Other replicas follow within a second.
        let status = rotation::status(fleet).await?;
        self.0.tls.reload()?;
        Ok(Response::new(status))
    }

    async fn check_authority(
        &self,
        request: Request<CheckAuthorityRequest>,
    ) -> Answer<CheckAuthorityResponse> {
        let caller = self.caller(&request, MEMBER)?;
        let (who, issuer) = (&caller.principal, &request.get_ref().issuer_sha256);
        let authority = rotation::check_in(&self.0.fleet, (who, caller.expires), issuer).await?;
        Ok(Response::new(CheckAuthorityResponse { authority }))
    }
}
