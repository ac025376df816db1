//! Files to and from the broker, streamed in chunks and checked against their digest.

use std::path::Path;

use countersign_proto::digest::Sha256;
use countersign_proto::limits::CHUNK_BYTES;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio_stream::wrappers::ReceiverStream;

use crate::connection::{required, rpc};
use crate::v1::artifact_service_client::ArtifactServiceClient as ArtifactRpc;
use crate::v1::owner_service_client::OwnerServiceClient as OwnerRpc;
use crate::v1::{
    self, Artifact, download_artifact_response::Part as Received,
    upload_artifact_request::Part as Sent,
};
use crate::{Agent, Approver, Connection, Failure, Reason, Result};

impl Agent {
    /// Stores a local file for [`crate::action::upload`], under its own name.
    pub async fn upload(&self, path: &Path) -> Result<Artifact> {
        let unreadable = |error| file_failure("read", path, error);
        // Asked before opening, because opening a pipe would wait for ever.
        let metadata = tokio::fs::metadata(path).await.map_err(unreadable)?;
        if !metadata.is_file() {
            return Err(unreadable(not_regular()));
        }
        let file = tokio::fs::File::open(path).await.map_err(unreadable)?;
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        self.upload_from(&name, metadata.len(), file).await
    }

    /// Stores exactly `size` bytes for [`crate::action::upload`]. The media type follows from the
    /// name.
    #[tracing::instrument(name = "client.upload", skip_all, fields(size))]
    pub async fn upload_from(
        &self,
        name: &str,
        size: u64,
        mut content: impl AsyncRead + Unpin,
    ) -> Result<Artifact> {
        let media_type = mime_guess::from_path(name).first_raw();
        let header = v1::UploadHeader {
            owner: self.owner(),
            name: name.into(),
            media_type: media_type.unwrap_or_default().into(),
            size,
        };

        let (parts, receiver) = tokio::sync::mpsc::channel(2);
        let message = |part| v1::UploadArtifactRequest { part: Some(part) };
        let feed = async move {
            let mut digest = Sha256::default();
            let mut part = Sent::Header(header);
            // Sending fails once the broker has refused the file; its answer says why.
            while parts.send(message(part)).await.is_ok() {
                let mut chunk = Vec::with_capacity(CHUNK_BYTES);
                let mut next = (&mut content).take(CHUNK_BYTES as u64);
                let read = next.read_to_end(&mut chunk).await;
                if read.map_err(|error| file_failure("read", Path::new(name), error))? == 0 {
                    break;
                }
                digest.update(&chunk);
                part = Sent::Chunk(chunk.into());
            }
            Ok(digest.hex())
        };

        let stream = ReceiverStream::new(receiver);
        let store = async { rpc!(self.once, ArtifactRpc::upload_artifact, stream) };
        let (sha256, stored) = tokio::try_join!(feed, store)?;
        intact(required(stored.artifact)?, &sha256)
    }

    /// The owner's uploads, downloads and screenshots that have not expired, newest first.
    pub async fn artifacts(&self) -> Result<Vec<Artifact>> {
        let mut artifacts = Vec::new();
        let mut request = v1::ListArtifactsRequest {
            owner: self.owner(),
            page_size: 1000,
            ..Default::default()
        };
        loop {
            let page = rpc!(self.repeating, OwnerRpc::list_artifacts, request.clone())?;
            artifacts.extend(page.artifacts);
            if page.next_page_token.is_empty() {
                return Ok(artifacts);
            }
            request.page_token = page.next_page_token;
        }
    }

    /// Saves an artifact at `path`, in place of any file there. The file appears only once it is
    /// whole and checked.
    pub async fn download(&self, artifact_id: &str, path: &Path) -> Result<Artifact> {
        let (artifact, partial) = self.download_beside(artifact_id, path).await?;
        let saved = partial.persist(path);
        saved.map_err(|refused| file_failure("write", path, refused.error))?;
        Ok(artifact)
    }

    /// Saves an artifact at `path` or, if that is taken, under a numbered name beside it. Returns
    /// where it is.
    pub async fn download_new(&self, artifact_id: &str, path: &Path) -> Result<std::path::PathBuf> {
        let (_, partial) = self.download_beside(artifact_id, path).await?;
        persist_new(partial, path)
    }

    /// Reads a whole artifact into memory.
    pub async fn read(&self, artifact_id: &str) -> Result<Vec<u8>> {
        let mut content = Vec::new();
        self.download_to(artifact_id, &mut content).await?;
        Ok(content)
    }

    /// Streams an artifact into `sink`. After an error, discard what was written.
    pub async fn download_to(
        &self,
        artifact_id: &str,
        sink: impl AsyncWrite + Unpin,
    ) -> Result<Artifact> {
        fetch(&self.connection, (self.owner(), ""), artifact_id, sink).await
    }

    async fn download_beside(
        &self,
        artifact_id: &str,
        path: &Path,
    ) -> Result<(Artifact, tempfile::TempPath)> {
        let (file, path) = draft_beside(path)?.into_parts();
        let sink = tokio::fs::File::from_std(file);
        Ok((self.download_to(artifact_id, sink).await?, path))
    }
}

impl Approver {
    /// Streams a file that an action would upload into `sink`. After an error, discard what was
    /// written.
    pub async fn download_to(
        &self,
        artifact_id: &str,
        sink: impl AsyncWrite + Unpin,
    ) -> Result<Artifact> {
        fetch(&self.connection, (None, ""), artifact_id, sink).await
    }

    /// The same for a file that the card of this action lists, also after the decision.
    pub async fn download_from_card(
        &self,
        action_id: &str,
        artifact_id: &str,
        sink: impl AsyncWrite + Unpin,
    ) -> Result<Artifact> {
        fetch(&self.connection, (None, action_id), artifact_id, sink).await
    }
}

#[tracing::instrument(name = "client.download", skip(connection, owner, sink))]
async fn fetch(
    connection: &Connection,
    (owner, action_id): (Option<v1::Owner>, &str),
    artifact_id: &str,
    mut sink: impl AsyncWrite + Unpin,
) -> Result<Artifact> {
    let request = v1::DownloadArtifactRequest {
        owner,
        artifact_id: artifact_id.into(),
        action_id: action_id.into(),
    };
    let mut parts = rpc!(on connection, repeating, ArtifactRpc::download_artifact, request)?;

    let unwritable = |error| file_failure("write", Path::new(artifact_id), error);
    let (mut artifact, mut digest) = (None, Sha256::default());
    while let Some(message) = parts.message().await? {
        match required(message.part)? {
            Received::Artifact(description) => artifact = Some(description),
            Received::Chunk(chunk) => {
                digest.update(&chunk);
                sink.write_all(&chunk).await.map_err(unwritable)?;
            }
        }
    }
    sink.flush().await.map_err(unwritable)?;
    intact(required(artifact)?, &digest.hex())
}

fn intact(artifact: Artifact, sha256: &str) -> Result<Artifact> {
    if artifact.sha256 == sha256 {
        return Ok(artifact);
    }
    let name = artifact.name;
    let why = format!("{name} was damaged on the way: its SHA-256 differs. Transfer it again.");
    Err(Failure::internal(why))
}

pub(crate) fn file_failure(verb: &str, path: &Path, error: std::io::Error) -> Failure {
    let reason = match error.kind() {
        std::io::ErrorKind::NotFound => Reason::NotFound,
        _ => Reason::Invalid,
    };
    let path = path.display();
    let why = format!("Cannot {verb} {path}: {error}. Check the path and its permissions.");
    Failure::new(reason, why)
}

pub(crate) fn not_regular() -> std::io::Error {
    std::io::Error::other("it is not a regular file")
}

/// Gives a draft the name `path` or, if that is taken, the same with a number.
pub(crate) fn persist_new(
    mut partial: tempfile::TempPath,
    path: &Path,
) -> Result<std::path::PathBuf> {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let ending = path.extension().map(|ending| ending.to_string_lossy());
    let ending = ending.map_or_else(String::new, |ending| format!(".{ending}"));

    let mut candidate = path.to_owned();
    for number in 2.. {
        match partial.persist_noclobber(&candidate) {
            Ok(()) => break,
            Err(refused) if refused.error.kind() == std::io::ErrorKind::AlreadyExists => {
                partial = refused.path
            }
            Err(refused) => return Err(file_failure("write", &candidate, refused.error)),
        }
        candidate.set_file_name(format!("{stem}-{number}{ending}"));
    }
    Ok(candidate)
}

/// A file that its owner alone can read, and that can later take the place of `path` in one step.
pub(crate) fn draft_beside(path: &Path) -> Result<tempfile::NamedTempFile> {
    let folder = path.parent().filter(|it| !it.as_os_str().is_empty());
    let folder = folder.unwrap_or(Path::new("."));
    let unwritable = |error| file_failure("write in", folder, error);

    // The error of `tempfile` would name the draft, which the caller has never heard of.
    folder.metadata().map_err(unwritable)?;
    tempfile::NamedTempFile::new_in(folder).map_err(|error| unwritable(error.kind().into()))
}
