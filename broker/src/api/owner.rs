//! `OwnerService`: all of an owner's sessions and files at once.

use std::sync::Arc;
use std::time::SystemTime;

use countersign_proto::Failure;
use countersign_proto::identity::Role;
use countersign_proto::time::system_time;
use countersign_proto::v1::owner_service_server::OwnerService;
use countersign_proto::v1::*;
use futures_util::future::join_all;
use tonic::{Request, Response};

use super::caller::{Caller, Found};
use super::{Answer, Api, cut_page, page};
use crate::machine::Event;
use crate::sessions::Handle;

#[tonic::async_trait]
impl OwnerService for Api {
    async fn close_all_sessions(
        &self,
        request: Request<CloseAllSessionsRequest>,
    ) -> Answer<CloseAllSessionsResponse> {
        let caller = self.caller(&request, &[Role::Agent])?;
        let request = request.into_inner();
        let caller = caller.owning(request.owner.clone())?;

        let mut session_ids = caller.close_all(request.every_owner).await?;
        for peer in caller.other_replicas().await? {
            let closed: CloseAllSessionsResponse = caller.ask(peer, request.clone()).await?;
            session_ids.extend(closed.session_ids);
        }
        Ok(Response::new(CloseAllSessionsResponse { session_ids }))
    }

    async fn list_artifacts(
        &self,
        request: Request<ListArtifactsRequest>,
    ) -> Answer<ListArtifactsResponse> {
        let caller = self.caller(&request, &[Role::Agent])?;
        let request = request.into_inner();
        let caller = caller.owning(request.owner)?;
        let page = page(request.page_size, request.page_token, 1000);

        let now = SystemTime::now();
        let is_due = |artifact: &Artifact| {
            let is_older = |last: &String| artifact.artifact_id < *last;
            system_time(artifact.expire_time) > now && page.before.as_ref().is_none_or(is_older)
        };
        let records = self.0.ledger.artifacts().await?.into_iter();
        let own = records.filter(|it| caller.owns_artifact(it));
        let mut artifacts: Vec<_> = own.map(|it| it.artifact).filter(is_due).collect();
        artifacts.sort_by(|a, b| b.artifact_id.cmp(&a.artifact_id));

        Ok(Response::new(ListArtifactsResponse {
            next_page_token: cut_page(&mut artifacts, &page, |it| &it.artifact_id),
            artifacts,
        }))
    }
}

impl Caller {
    /// Closes the caller's sessions that run in this broker, each even if another fails.
    async fn close_all(&self, every_owner: bool) -> Result<Vec<String>, Failure> {
        let is_own = |handle: &Handle| {
            let session = &handle.view().record.session;
            let owner = match every_owner {
                true => Some(&self.owner),
                false => session.owner.as_ref(),
            };
            session.end_time.is_none() && self.owns(&session.tenant, &session.agent, owner)
        };
        let close = |handle: Arc<Handle>| {
            let (session, handle) = (handle.session(), Some(handle));
            Found { session, handle }.end(Event::Close)
        };

        let own = self.services.sessions.matching(is_own);
        let closed = join_all(own.into_iter().map(close)).await;
        closed.into_iter().map(|it| Ok(it?.session_id)).collect()
    }
}
