//! Moves files and live frames between host and broker, on a connection apart from the control
//! stream.

use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use countersign_proto::digest::Sha256;
use countersign_proto::ids::SessionId;
use countersign_proto::limits::CHUNK_BYTES;
use countersign_proto::text::quoted;
use countersign_proto::v1::host_service_client::HostServiceClient;
use countersign_proto::v1::store_artifact_request::Part;
use countersign_proto::v1::{
    Artifact, FetchArtifactRequest, Frame, StoreArtifactRequest, StoreHeader, StreamFramesRequest,
};
use countersign_proto::{Failure, Reason, files};
use futures_util::{Stream, StreamExt, stream};
use parking_lot::Mutex;
use rustix::fs::{Mode, OFlags};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_util::io::ReaderStream;
use tonic::transport::Channel;

const RETRY_PAUSE: Duration = Duration::from_millis(250);

#[derive(Debug, Default)]
pub(crate) struct Transfer {
    channel: Mutex<Option<Channel>>,
}

impl Transfer {
    /// Each link brings a new channel, since whatever broke the last link may have left the old one
    /// hanging.
    pub(crate) fn use_channel(&self, channel: Channel) {
        *self.channel.lock() = Some(channel);
    }

    /// Writes the artifact to a new file, and fails unless its content is the one that was bound.
    pub(crate) async fn fetch(
        &self,
        session: &SessionId,
        artifact: &Artifact,
        path: &Path,
    ) -> Result<(), Failure> {
        let unwritable = |error| files::unwritable(path, &error);
        let request = FetchArtifactRequest {
            session_id: session.to_string(),
            artifact_id: artifact.artifact_id.clone(),
        };
        let mut chunks = self.client()?.fetch_artifact(request).await?.into_inner();
        let created = files::private_file().create_new(true).open(path);
        let mut file = tokio::fs::File::from_std(created.map_err(unwritable)?);

        let (mut digest, mut size) = (Sha256::default(), 0);
        while size <= artifact.size
            && let Some(response) = chunks.message().await?
        {
            size += response.chunk.len() as u64;
            digest.update(&response.chunk);
            file.write_all(&response.chunk).await.map_err(unwritable)?;
        }
        file.flush().await.map_err(unwritable)?;
        if size != artifact.size || digest.hex() != artifact.sha256 {
            let name = quoted(&artifact.name);
            let message =
                format!("The file {name} is not the one that was uploaded. Upload it again.");
            return Err(Failure::new(Reason::Stale, message));
        }
        Ok(())
    }

    pub(crate) async fn store_bytes(
        &self,
        header: StoreHeader,
        content: Bytes,
    ) -> Result<Artifact, Failure> {
        let chunks = content.chunks(CHUNK_BYTES);
        let chunks: Vec<Bytes> = chunks.map(|chunk| content.slice_ref(chunk)).collect();
        let size = content.len() as u64;
        let header = StoreHeader { size, ..header };
        self.store(header, stream::iter(chunks)).await
    }

    /// Keeps trying while the broker is away: the click that fetched the file cannot be repeated.
    pub(crate) async fn store_file(
        &self,
        header: StoreHeader,
        path: &Path,
        limit: u64,
    ) -> Result<Artifact, Failure> {
        let unreadable =
            |error| Failure::internal(format!("The downloaded file cannot be read: {error}."));
        loop {
            // The browser wrote this folder, so a link in it must not lead to the host's own files.
            let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
            let opened = rustix::fs::open(path, flags, Mode::empty());
            let file = std::fs::File::from(opened.map_err(|error| unreadable(error.into()))?);
            let size = file.metadata().map_err(unreadable)?.len();
            if size > limit {
                let message = format!(
                    "The download has {size} bytes, more than the limit of {limit}, and was deleted."
                );
                return Err(Failure::new(Reason::DriverRejected, message));
            }

            // A failed read ends the stream short, which the broker refuses.
            let content = tokio::fs::File::from_std(file).take(size);
            let chunks = ReaderStream::with_capacity(content, CHUNK_BYTES);
            let chunks = chunks.filter_map(|chunk| std::future::ready(chunk.ok()));
            let header = header.clone();
            match self.store(StoreHeader { size, ..header }, chunks).await {
                Err(away) if away.reason() == Reason::BrokerUnavailable => {
                    tokio::time::sleep(RETRY_PAUSE).await
                }
                stored => return stored,
            }
        }
    }

    /// Returns once nobody watches. A frame is taken only when the stream has room for it.
    pub(crate) async fn stream_frames(
        &self,
        session: &SessionId,
        frames: impl Stream<Item = Frame> + Send + 'static,
    ) -> Result<(), Failure> {
        let session_id = session.to_string();
        // The first message names the session, so that the broker can answer although the page
        // never paints.
        let frames = stream::iter([None]).chain(frames.map(Some));
        let requests = frames.map(move |frame| StreamFramesRequest {
            session_id: session_id.clone(),
            frame,
        });
        self.client()?.stream_frames(requests).await?;
        Ok(())
    }

    async fn store(
        &self,
        header: StoreHeader,
        chunks: impl Stream<Item = Bytes> + Send + 'static,
    ) -> Result<Artifact, Failure> {
        let parts = stream::iter([Part::Header(header)]).chain(chunks.map(Part::Chunk));
        let requests = parts.map(|part| StoreArtifactRequest { part: Some(part) });
        let response = self.client()?.store_artifact(requests).await?;
        let artifact = response.into_inner().artifact;
        artifact.ok_or_else(|| Failure::internal("The broker named no artifact."))
    }

    fn client(&self) -> Result<HostServiceClient<Channel>, Failure> {
        let client = self.channel.lock().clone().map(HostServiceClient::new);
        client.ok_or_else(|| Failure::new(Reason::BrokerUnavailable, "The host has no link."))
    }
}
