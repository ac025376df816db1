//! `countersign approvals --save`: a card's files, for the approver to open.

use std::path::{Path, PathBuf};

use countersign_client::v1::{Artifact, Invocation};
use countersign_client::{Approver, Result};
use countersign_proto::files::unwritable;
use countersign_proto::text::safe_file_name;

use crate::output::{Output, plain};

pub async fn save(
    approver: &Approver,
    record: &Invocation,
    folder: &Path,
    out: &Output,
) -> Result<()> {
    let binding = record.prepared.iter().flat_map(|it| &it.binding);
    let files = binding.flat_map(|it| &it.artifacts).chain(&record.picture);
    let files: Vec<_> = files.collect();
    if files.is_empty() {
        out.hint("This card has no files and no picture.");
        return Ok(());
    }

    std::fs::create_dir_all(folder).map_err(|error| unwritable(folder, &error))?;
    for file in files {
        let path = save_one(approver, &record.action_id, file, folder).await?;
        out.remark(plain(format!("Saved {}", path.display())));
    }
    Ok(())
}

/// The agent chose the name, so it replaces no file that is there.
async fn save_one(
    approver: &Approver,
    action_id: &str,
    file: &Artifact,
    folder: &Path,
) -> Result<PathBuf> {
    let draft = tempfile::NamedTempFile::new_in(folder);
    let (sink, mut draft) = draft
        .map_err(|error| unwritable(folder, &error))?
        .into_parts();
    let sink = tokio::fs::File::from_std(sink);
    (approver.download_from_card(action_id, &file.artifact_id, sink)).await?;

    let name = safe_file_name(&file.name);
    let (mut path, mut number) = (folder.join(&name), 1);
    loop {
        match draft.persist_noclobber(&path) {
            Ok(()) => return Ok(path),
            Err(taken) if taken.error.kind() == std::io::ErrorKind::AlreadyExists => {
                (draft, number) = (taken.path, number + 1);
                path = folder.join(format!("{number}-{name}"));
            }
            Err(refused) => return Err(unwritable(&path, &refused.error)),
        }
    }
}
