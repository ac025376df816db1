//! `HostService`: the control stream, and the streams that a host opens beside it.

use std::sync::Arc;

use countersign_proto::identity::Role;
use countersign_proto::time::to_wire;
use countersign_proto::v1::host_service_server::HostService;
use countersign_proto::v1::*;
use countersign_proto::{Failure, PROTOCOL_REVISION, Reason};
use futures_util::{StreamExt, TryStreamExt, stream};
use tonic::{Request, Response, Streaming};

use super::artifact::misplaced_header;
use super::caller::shutting_down;
use super::routing::serve_upload;
use super::{Answer, Api, Feed, host_events};
use crate::hosts::Link;
use crate::ledger::ArtifactRecord;
use crate::machine::Event;
use crate::sessions::{Message, collect_late_receipts};
use crate::{artifacts, replicas};

const HOST: &[Role] = &[Role::Host];

#[tonic::async_trait]
impl HostService for Api {
    type LinkStream = Feed<LinkResponse>;
    type FetchArtifactStream = Feed<FetchArtifactResponse>;

    async fn link(&self, request: Request<Streaming<LinkRequest>>) -> Answer<Self::LinkStream> {
        let caller = self.caller(&request, HOST)?;
        let (services, host, barred) = (
            Arc::clone(&self.0),
            caller.principal.clone(),
            caller.barred(),
        );
        let mut inbound = request.into_inner();
        let first = tokio::time::timeout(services.limits.heartbeat * 3, inbound.message()).await;
        let Ok(Ok(Some(LinkRequest {
            message: Some(link_request::Message::Hello(hello)),
        }))) = first
        else {
            return Err(Failure::invalid("A link starts with Hello.").into());
        };
        check(&hello, &host.name)?;
        if services.lifecycle.stopping.is_cancelled() {
            return Err(shutting_down().into());
        }
        services
            .fleet
            .access
            .admission()
            .admit(&host, caller.issued)?;
        let epoch = services.ledger.begin_link(&host.tenant, &host.name).await?;
        let (link, outbox) = Link::new(&host, epoch, &hello);
        let sessions = match &services.sessions.cluster {
            None => services.sessions.reconcile(&link, &hello),
            Some(cluster) => {
                replicas::follow_leases(&services.sessions, cluster).await?;
                let tenure = || cluster.tenure(&host.tenant, &host.name).token;
                let (before, sessions, after) = (
                    tenure(),
                    services.sessions.reconcile(&link, &hello),
                    tenure(),
                );
                // Without the lease the list may be short, and the host ends whatever is not on it.
                Some(sessions)
                    .filter(|_| before != 0 && before == after)
                    .ok_or_else(replicas::lease_lost)?
            }
        };
        link.post(link_response::Message::Welcome(Welcome {
            epoch,
            heartbeat: Some(to_wire(services.limits.heartbeat)),
            grace: Some(to_wire(services.limits.grace)),
            session_ids: sessions
                .iter()
                .filter(|(_, hosted)| *hosted)
                .map(|(handle, _)| handle.id.to_string())
                .collect(),
        }));
        if !services.sessions.roster.replace(&link) {
            return Err(link.closed().await.into());
        }
        tracing::info!(
            host = link.name,
            tenant = link.tenant,
            epoch,
            "a host has connected"
        );
        services.sessions.vacancy.notify_waiters();

        let watched = Arc::clone(&link);
        tokio::spawn(async move {
            tokio::select! {
                refusal = barred => watched.close(refusal),
                _ = watched.closed() => {}
            }
        });
        let served = Arc::clone(&link);
        tokio::spawn(async move {
            for (handle, hosted) in sessions {
                let link = Arc::clone(&served);
                if !handle.tell(Message::Linked { link, hosted }).await && hosted {
                    let close = call::Kind::Close(CloseCall {});
                    drop(served.call(&handle.session(), services.limits.action, close));
                }
            }
            let announcing = async {
                if let Some(cluster) = &services.sessions.cluster {
                    let _ = cluster.announce(&services.sessions.roster).await;
                }
            };
            let collecting = collect_late_receipts(&services.sessions, &served);
            tokio::join!(
                host_events::serve(&services.sessions, &served, inbound),
                collecting,
                announcing
            );
        });
        Ok(Response::new(
            stream::try_unfold((link, outbox), |(link, mut outbox)| async {
                let message = tokio::select! {
                    biased;
                    why = link.closed() => return Err(why.into()),
                    message = outbox.recv() => message,
                };
                Ok(message.map(|message| (message, (link, outbox))))
            })
            .boxed(),
        ))
    }

    async fn fetch_artifact(
        &self,
        request: Request<FetchArtifactRequest>,
    ) -> Answer<Self::FetchArtifactStream> {
        let caller = self.caller(&request, HOST)?;
        let found = caller
            .session(&request.get_ref().session_id.parse()?)
            .await?;
        if found.session.end_time.is_some() {
            found.live()?;
        }
        let session = found.session;
        let owned = |record: &ArtifactRecord| {
            record.tenant == session.tenant
                && record.agent == session.agent
                && Some(&record.owner) == session.owner.as_ref()
        };

        let id = request.get_ref().artifact_id.parse()?;
        let record = artifacts::find(&*self.0.ledger.store, &id, owned).await?;
        let chunks = self.0.artifacts.read(&record).await?;
        caller.feed(chunks.map_ok(|chunk| FetchArtifactResponse { chunk }))
    }

    async fn store_artifact(
        &self,
        request: Request<Streaming<StoreArtifactRequest>>,
    ) -> Answer<StoreArtifactResponse> {
        use store_artifact_request::Part;
        let caller = self.caller(&request, HOST)?;
        serve_upload(&caller, request.into_inner(), async |id, first, parts| {
            let Some(Part::Header(header)) = first.part else {
                return Err(misplaced_header().into());
            };
            let found = caller.session(&id).await?;
            let artifact = Artifact {
                name: header.name,
                media_type: header.media_type,
                size: header.size,
                ..Default::default()
            };
            let chunks = parts.map(|message| match message?.part {
                Some(Part::Chunk(chunk)) => Ok(chunk),
                Some(Part::Header(_)) | None => Err(misplaced_header()),
            });
            if header.picture {
                let id = header.action_id.parse()?;
                let stored = caller.store_picture(&found, (&id, None), artifact, chunks);
                let artifact = Some(stored.await?);
                return Ok(Response::new(StoreArtifactResponse { artifact }));
            }

            let session = found.session;
            let record = ArtifactRecord {
                artifact,
                tenant: session.tenant,
                agent: session.agent,
                owner: session.owner.unwrap_or_default(),
                profile: session.profile,
            };
            let (limits, action) = (&self.0.limits, header.action_id.parse().ok());
            let most = if action.is_some() {
                limits.file_bytes
            } else {
                limits.screenshot_bytes
            };
            let record = caller
                .while_admitted(self.0.artifacts.receive(record, limits, most, chunks))
                .await?
                .keep();
            // A download is committed together with its invocation, which can then complete whatever
            // dies.
            let attached = match (action, found.handle) {
                (Some(id), Some(handle)) => {
                    let event = Event::Downloaded(id, Box::new(record.clone()));
                    let committed = handle.request(event, None).await;
                    self.0.artifacts.settle(&record, committed)?
                }
                _ => None,
            };
            let artifact = Some(record.artifact.clone());
            if attached.is_none() {
                self.0.artifacts.commit(&self.0.ledger, &record).await?;
            }
            Ok(Response::new(StoreArtifactResponse { artifact }))
        })
        .await
    }

    async fn stream_frames(
        &self,
        request: Request<Streaming<StreamFramesRequest>>,
    ) -> Answer<StreamFramesResponse> {
        let caller = self.caller(&request, HOST)?;
        serve_upload(&caller, request.into_inner(), async |id, first, frames| {
            let found = caller.session(&id).await?;
            if let Some((screen, handle)) = self.0.screens.get(&id).zip(found.handle) {
                screen.send_replace(first.frame);
                let relay = frames.try_for_each(|next| {
                    screen.send_replace(next.frame);
                    std::future::ready(Ok(()))
                });
                let mut changes = handle.watch();
                tokio::select! {
                    relayed = relay => relayed?,
                    () = screen.closed() => {}
                    _ = changes.wait_for(|view| view.record.has_ended()) => {}
                }
            }
            Ok(Response::new(StreamFramesResponse {}))
        })
        .await
    }
}

fn check(hello: &Hello, name: &str) -> Result<(), Failure> {
    if hello.protocol_revision != PROTOCOL_REVISION {
        let why = format!(
            "The host {name} speaks protocol revision {}, and this broker {PROTOCOL_REVISION}. Upgrade the older one.",
            hello.protocol_revision
        );
        tracing::warn!("{why}");
        return Err(Failure::new(Reason::DriverIncompatible, why));
    }
    let info_bytes = hello.info.as_ref().map_or(0, prost::Message::encoded_len);
    if hello.journal_id.is_empty() || hello.journal_id.len() + info_bytes > 64 << 10 {
        return Err(Failure::invalid(
            "Hello needs a journal id, and at most 64 KiB about the host.",
        ));
    }
    let target = hello.info.as_ref().map_or("", |info| &info.target);
    if target.is_empty() {
        Ok(())
    } else {
        countersign_proto::identity::check_name("target", target)
    }
}
