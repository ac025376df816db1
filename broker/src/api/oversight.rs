//! `OversightService`: what a person looks up.

use std::time::Duration;

use countersign_proto::identity::Role;
use countersign_proto::v1::oversight_service_server::OversightService;
use countersign_proto::v1::*;
use tonic::{Request, Response};

use super::routing::serve;
use super::{Answer, Api, wrong_reply};
use crate::audit_search::Query;

const OVERSEER: &[Role] = &[Role::Approver, Role::Admin];
const TIMEOUT: Duration = Duration::from_secs(10);

#[tonic::async_trait]
impl OversightService for Api {
    async fn search_audit(
        &self,
        request: Request<SearchAuditRequest>,
    ) -> Answer<SearchAuditResponse> {
        let caller = self.caller(&request, OVERSEER)?;
        let query = Query::parse(request.into_inner())?;

        let (ledger, tenant) = (self.0.ledger.store.as_ref(), &caller.principal.tenant);
        let visible = |entry: &AuditEntry| caller.oversees(&entry.tenant, &entry.profile);
        Ok(Response::new(query.run(ledger, tenant, visible).await?))
    }

    async fn get_site_data(
        &self,
        request: Request<GetSiteDataRequest>,
    ) -> Answer<GetSiteDataResponse> {
        let caller = self.caller(&request, OVERSEER)?;
        serve(&caller, request.into_inner(), async |id, _| {
            let found = caller.session(&id).await?;
            let (link, call) = (found.live()?.link()?, call::Kind::SiteData(SiteDataCall {}));

            match link.ask(&found.session, TIMEOUT, call).await? {
                Some(reply::Result::SiteData(data)) => Ok(Response::new(data)),
                _ => Err(wrong_reply().into()),
            }
        })
        .await
    }
}
