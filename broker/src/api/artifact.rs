//! `ArtifactService`: files to and from agents and approvers.

use countersign_proto::Failure;
use countersign_proto::identity::Role;
use countersign_proto::v1::artifact_service_server::ArtifactService;
use countersign_proto::v1::*;
use futures_util::{StreamExt, TryStreamExt, stream};
use tonic::{Request, Response, Streaming};

use super::caller::Caller;
use super::{Answer, Api, Feed};
use crate::artifacts;
use crate::ledger::{ArtifactRecord, InvocationRecord};

#[tonic::async_trait]
impl ArtifactService for Api {
    type DownloadArtifactStream = Feed<DownloadArtifactResponse>;

    async fn upload_artifact(
        &self,
        request: Request<Streaming<UploadArtifactRequest>>,
    ) -> Answer<UploadArtifactResponse> {
        use upload_artifact_request::Part;
        let caller = self.caller(&request, &[Role::Agent])?;
        let mut parts = request.into_inner();
        let Some(Part::Header(header)) = parts.message().await?.and_then(|first| first.part) else {
            return Err(misplaced_header().into());
        };
        let Caller {
            principal, owner, ..
        } = caller.clone().owning(header.owner)?;
        let artifact = Artifact {
            name: header.name,
            media_type: header.media_type,
            size: header.size,
            ..Default::default()
        };
        let record = ArtifactRecord {
            artifact,
            tenant: principal.tenant,
            agent: principal.name,
            owner,
            profile: String::new(),
        };
        let chunks = parts.map(|message| match message?.part {
            Some(Part::Chunk(chunk)) => Ok(chunk),
            Some(Part::Header(_)) | None => Err(misplaced_header()),
        });
        let receiving =
            self.0
                .artifacts
                .receive(record, &self.0.limits, self.0.limits.file_bytes, chunks);
        let record = caller.while_admitted(receiving).await?.keep();
        let artifact = Some(record.artifact.clone());
        self.0.artifacts.commit(&self.0.ledger, &record).await?;
        Ok(Response::new(UploadArtifactResponse { artifact }))
    }

    async fn download_artifact(
        &self,
        request: Request<DownloadArtifactRequest>,
    ) -> Answer<Self::DownloadArtifactStream> {
        use download_artifact_response::Part;
        let caller = self.caller(&request, &[Role::Agent, Role::Approver])?;
        let DownloadArtifactRequest {
            owner,
            artifact_id,
            action_id,
        } = request.into_inner();
        let caller = caller.owning(owner)?;
        let cards = match caller.principal.role {
            Role::Approver if action_id.is_empty() => caller.awaiting_approval().await?,
            Role::Approver => vec![caller.invocation(&action_id.parse()?).await?],
            _ => Vec::new(),
        };
        let on_card = |record: &ArtifactRecord| cards.iter().any(|card| lists(card, record));
        let visible = |record: &ArtifactRecord| match caller.principal.role {
            Role::Agent => caller.owns_artifact(record),
            _ => on_card(record) || caller.oversees(&record.tenant, &record.profile),
        };
        let record =
            artifacts::find(self.0.ledger.store.as_ref(), &artifact_id.parse()?, visible).await?;
        let chunks = self.0.artifacts.read(&record).await?.map_ok(Part::Chunk);
        let parts = stream::iter([Ok(Part::Artifact(record.artifact))]).chain(chunks);
        caller.feed(parts.map_ok(|part| DownloadArtifactResponse { part: Some(part) }))
    }
}

impl Caller {
    pub(super) fn owns_artifact(&self, record: &ArtifactRecord) -> bool {
        self.owns(&record.tenant, &record.agent, Some(&record.owner))
    }
}

/// An agent's own file belongs to no profile, so an approver sees it only by way of a card. The host
/// says which files a card has, and must not be able to name somebody else's.
fn lists(card: &InvocationRecord, file: &ArtifactRecord) -> bool {
    let (prepared, binding) = (card.prepared(), card.binding());
    let is_owners = (&prepared.tenant, &prepared.agent) == (&file.tenant, &file.agent)
        && prepared.owner.as_ref() == Some(&file.owner);
    let is_card = card.invocation.approval_required || binding.write.is_some();
    let is_it = |listed: &Artifact| listed.artifact_id == file.artifact.artifact_id;

    is_owners && is_card && binding.artifacts.iter().any(is_it)
}

pub(super) fn misplaced_header() -> Failure {
    Failure::invalid("A file is sent as one header and then its chunks. Nothing was stored.")
}
