//! The picture of a card's page, which is kept for as long as the card.

use countersign_proto::ids::ActionId;
use countersign_proto::v1::{Artifact, Preview, Region};
use countersign_proto::{Failure, Reason};
use futures_util::{Stream, TryStreamExt, stream};
use prost::bytes::Bytes;

use super::caller::{Caller, Found};
use crate::ledger::{ArtifactRecord, InvocationRecord};
use crate::machine::Event;
use crate::{Limits, artifacts};

/// A picture is given back in one message.
const PICTURE_BYTES: u64 = 2 << 20;

impl Caller {
    /// Stores a picture, and gives it to the invocation if that is open and has none.
    pub(super) async fn store_picture(
        &self,
        found: &Found,
        (id, element): (&ActionId, Option<Region>),
        artifact: Artifact,
        chunks: impl Stream<Item = Result<Bytes, Failure>> + Unpin,
    ) -> Result<Artifact, Failure> {
        let (services, session) = (&self.services, &found.session);
        let record = ArtifactRecord {
            artifact,
            tenant: session.tenant.clone(),
            // No agent's name has a slash. So pictures have a quota of their own, and a week of them
            // never stands in the way of an upload.
            agent: format!("{}/pictures", session.agent),
            owner: Default::default(),
            profile: session.profile.clone(),
        };
        let limits = Limits {
            artifact: services.limits.session + services.limits.retention,
            ..services.limits.clone()
        };

        let receiving = (services.artifacts).receive(record, &limits, PICTURE_BYTES, chunks);
        let record = self.while_admitted(receiving).await?.keep();
        let picture = record.artifact.clone();
        services.artifacts.commit(&services.ledger, &record).await?;

        if let Some(handle) = &found.handle {
            let event = Event::pictured(id, picture.clone(), element)?;
            handle.request(event, None).await?;
        }
        Ok(picture)
    }

    /// Keeps the first preview of a card. The person gets it whether or not that works.
    pub(super) async fn keep_preview(
        &self,
        found: &Found,
        record: &InvocationRecord,
        preview: &Preview,
    ) {
        if !record.awaits_approval() || record.invocation.picture.is_some() {
            return;
        }

        let artifact = Artifact {
            name: "page.jpg".to_owned(),
            media_type: "image/jpeg".to_owned(),
            size: preview.jpeg.len() as u64,
            ..Artifact::default()
        };
        let (id, chunks) = (record.action_id(), stream::iter([Ok(preview.jpeg.clone())]));
        let stored = self.store_picture(found, (&id, preview.element), artifact, chunks);
        if let Err(failure) = stored.await {
            tracing::warn!(%failure, action = %id, "a card's picture was not kept");
        }
    }

    pub(super) async fn kept_picture(&self, id: &ActionId) -> Result<Preview, Failure> {
        let invocation = self.invocation(id).await?.invocation;
        let none = || Failure::new(Reason::NotFound, "No picture of this page was kept.");
        let picture_id = invocation.picture.ok_or_else(none)?.artifact_id.parse()?;

        let ledger = self.services.ledger.store.as_ref();
        let record = artifacts::find(ledger, &picture_id, |_| true).await?;
        let chunks = self.services.artifacts.read(&record).await?;
        let jpeg: Vec<u8> = chunks.map_ok(Vec::from).try_concat().await?;

        Ok(Preview {
            jpeg: jpeg.into(),
            element: invocation.picture_element,
        })
    }
}
