//! The artifact store: one file for each record in the ledger, named by its id.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use countersign_proto::digest::Sha256;
use countersign_proto::files::{private_file, private_folder, unwritable, write_private};
use countersign_proto::ids::ArtifactId;
use countersign_proto::limits::CHUNK_BYTES;
use countersign_proto::text::safe_file_name;
use countersign_proto::time::{system_time, timestamp};
use countersign_proto::v1::Artifact;
use countersign_proto::{Failure, Reason};
use futures_util::{Stream, StreamExt, TryStreamExt};
use mime::Mime;
use parking_lot::Mutex;
use prost::bytes::Bytes;
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;
use tokio_util::io::ReaderStream;

use crate::Limits;
use crate::commits::ObservedLedger;
use crate::ledger::{ArtifactRecord, Change, Ledger};
use crate::limits::Quota;

const FORMAT: u64 = 1;
const FORMAT_FILE: &str = "FORMAT";

pub struct Artifacts {
    folder: PathBuf,
    stock: Mutex<Stock>,
}

/// The files that are stored or being stored.
#[derive(Default)]
struct Stock {
    files: HashMap<ArtifactId, Charge>,
    /// The sum of their weights for each agent.
    used: HashMap<Account, u64>,
}

/// A tenant and the name of one of its agents.
type Account = (String, String);

struct Charge {
    account: Account,
    weight: u64,
    /// `None` while the file is being received.
    expires: Option<SystemTime>,
}

/// A durable file that the ledger does not know yet. Dropping it removes the file.
pub struct Received<'a> {
    store: &'a Artifacts,
    pub record: ArtifactRecord,
    kept: bool,
}

impl Artifacts {
    pub fn open(folder: PathBuf) -> Result<Self, Failure> {
        private_folder(&folder)?;
        match std::fs::read_to_string(folder.join(FORMAT_FILE)) {
            Ok(found) if found.trim().parse() == Ok(FORMAT) => {}
            Ok(found) => {
                return Err(Failure::invalid(format!(
                    "The artifact store {} has format {}, and this Countersign reads format {FORMAT}. Upgrade Countersign.",
                    folder.display(),
                    found.trim().escape_default()
                )));
            }
            Err(_) => write_private(&folder.join(FORMAT_FILE), format!("{FORMAT}\n").as_bytes())?,
        }
        Ok(Self {
            folder,
            stock: Mutex::default(),
        })
    }

    /// Counts what `records` take up, and removes the files that have none and were last written
    /// over `grace` ago.
    pub fn take_stock(&self, records: &[ArtifactRecord], grace: Duration) -> Result<(), Failure> {
        let ids = records.iter().map(|record| &record.artifact.artifact_id);
        let recorded: HashSet<&str> = ids.map(String::as_str).collect();
        self.remove_older(grace, &recorded)?;

        // A file that `records` lacks may be on its way in, or have been committed since they were
        // read. So it counts for as long as it is being received or is on the disk.
        let mut stock = self.stock.lock();
        records.iter().for_each(|record| stock.charge(record));
        let unrecorded =
            stock.ids(|id, charge| charge.expires.is_some() && !recorded.contains(id.as_str()));
        drop(stock);

        for id in unrecorded {
            if !self.folder.join(id.as_str()).exists() {
                self.stock.lock().release(&id);
            }
        }
        Ok(())
    }

    /// Removes the files whose records are known to have expired, without asking the ledger.
    pub fn remove_expired(&self, now: SystemTime) {
        let has_expired =
            |_: &ArtifactId, charge: &Charge| charge.expires.is_some_and(|time| time <= now);
        let expired = self.stock.lock().ids(has_expired);
        expired.iter().for_each(|id| self.remove_file(id));
    }

    /// Removes the files that were last written over `age` ago, but for those named in `kept`.
    fn remove_older(&self, age: Duration, kept: &HashSet<&str>) -> Result<(), Failure> {
        let spare = |name: &str| name.parse::<ArtifactId>().is_ok() && !kept.contains(name);
        let entries = std::fs::read_dir(&self.folder);
        let entries = entries.map_err(|error| unwritable(&self.folder, &error))?;
        for entry in entries.flatten() {
            let own_age = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
            if entry.file_name().to_str().is_some_and(spare) && own_age().unwrap_or_default() >= age
            {
                let _ = std::fs::remove_file(entry.path());
            }
        }
        Ok(())
    }

    /// Writes `chunks` to a new file. `record` gives the owner, and the name, type and size as
    /// declared.
    pub async fn receive(
        &self,
        mut record: ArtifactRecord,
        limits: &Limits,
        most_bytes: u64,
        mut chunks: impl Stream<Item = Result<Bytes, Failure>> + Unpin,
    ) -> Result<Received<'_>, Failure> {
        let declared = record.artifact.size;
        if declared > most_bytes {
            let why = format!(
                "The file has {declared} bytes, and the limit is {most_bytes}. Nothing was stored."
            );
            return Err(Failure::invalid(why));
        }
        record.artifact = Artifact {
            artifact_id: ArtifactId::generate().to_string(),
            name: safe_file_name(&record.artifact.name),
            media_type: media_type(&record.artifact.media_type),
            expire_time: None,
            ..record.artifact
        };
        let mut received = self.reserve(record, limits)?;

        let path = self.path(&received.record);
        let failed = |error: std::io::Error| unwritable(&path, &error);
        let mut options = tokio::fs::OpenOptions::from(private_file());
        let mut file = options.create_new(true).open(&path).await.map_err(failed)?;

        let (mut size, mut digest) = (0, Sha256::default());
        let why = "The transfer stalled, so nothing was stored. Send it again.";
        let stalled = |_| Failure::new(Reason::Timeout, why);
        while size <= declared
            && let Some(chunk) = timeout(limits.action, chunks.try_next())
                .await
                .map_err(stalled)??
        {
            size += chunk.len() as u64;
            digest.update(&chunk);
            file.write_all(&chunk).await.map_err(failed)?;
        }
        if size != declared {
            let why = format!(
                "The content is not the {declared} bytes that were declared. Nothing was stored."
            );
            return Err(Failure::invalid(why));
        }

        file.flush().await.map_err(failed)?;
        file.sync_all().await.map_err(failed)?;
        let folder = tokio::fs::File::open(&self.folder).await.map_err(failed)?;
        folder.sync_all().await.map_err(failed)?;

        received.record.artifact.sha256 = digest.hex();
        received.record.artifact.expire_time = Some(timestamp(SystemTime::now() + limits.artifact));
        self.stock.lock().charge(&received.record);
        Ok(received)
    }

    pub async fn read(
        &self,
        record: &ArtifactRecord,
    ) -> Result<impl Stream<Item = Result<Bytes, Failure>> + use<>, Failure> {
        let unreadable = |error: std::io::Error| {
            let why = format!("The artifact's content cannot be read ({error}). Store it again.");
            Failure::new(Reason::NotFound, why)
        };
        let file = tokio::fs::File::open(self.path(record)).await;
        let chunks = ReaderStream::with_capacity(file.map_err(unreadable)?, CHUNK_BYTES);
        Ok(chunks.map(move |chunk| chunk.map_err(unreadable)))
    }

    pub fn remove(&self, record: &ArtifactRecord) {
        self.remove_file(&record.id());
    }

    /// Passes on how the commit of a kept file ended. One that the replicas' shared quota refused
    /// is certainly not recorded, so it goes at once.
    pub fn settle<T>(
        &self,
        record: &ArtifactRecord,
        committed: Result<T, Failure>,
    ) -> Result<T, Failure> {
        if committed
            .as_ref()
            .is_err_and(|it| Quota::Files.has_caused(it))
        {
            self.remove(record);
        }
        committed
    }

    /// Records a file that no action has brought.
    pub async fn commit(
        &self,
        ledger: &ObservedLedger,
        record: &ArtifactRecord,
    ) -> Result<(), Failure> {
        let change = Change {
            artifact: Some(record.clone()),
            ..Change::default()
        };
        self.settle(record, ledger.commit(change).await)
    }

    fn remove_file(&self, id: &ArtifactId) {
        let _ = std::fs::remove_file(self.folder.join(id.as_str()));
        self.stock.lock().release(id);
    }

    fn reserve(&self, record: ArtifactRecord, limits: &Limits) -> Result<Received<'_>, Failure> {
        let mut stock = self.stock.lock();
        let used = stock.used.get(&account(&record)).copied().unwrap_or(0);
        if used.saturating_add(record.weight()) > limits.artifact_bytes_per_agent {
            return Err(Quota::Files.refusal(limits));
        }
        stock.charge(&record);
        Ok(Received {
            store: self,
            record,
            kept: false,
        })
    }

    fn path(&self, record: &ArtifactRecord) -> PathBuf {
        self.folder.join(&record.artifact.artifact_id)
    }
}

impl Stock {
    /// Counts the file once, however often it is charged.
    fn charge(&mut self, record: &ArtifactRecord) {
        let id = record.id();
        self.release(&id);

        let expiry = record.artifact.expire_time;
        let charge = Charge {
            account: account(record),
            weight: record.weight(),
            expires: expiry.map(|time| system_time(Some(time))),
        };
        *self.used.entry(charge.account.clone()).or_default() += charge.weight;
        self.files.insert(id, charge);
    }

    fn release(&mut self, id: &ArtifactId) {
        let Some(charge) = self.files.remove(id) else {
            return;
        };
        if let Entry::Occupied(mut used) = self.used.entry(charge.account) {
            *used.get_mut() -= charge.weight;
            if *used.get() == 0 {
                used.remove();
            }
        }
    }

    fn ids(&self, wanted: impl Fn(&ArtifactId, &Charge) -> bool) -> Vec<ArtifactId> {
        let found = self.files.iter().filter(|(id, charge)| wanted(id, charge));
        found.map(|(id, _)| id.clone()).collect()
    }
}

impl Received<'_> {
    /// Call this before the commit, since one that fails may have stored the record all the same.
    pub fn keep(mut self) -> ArtifactRecord {
        self.kept = true;
        std::mem::take(&mut self.record)
    }
}

impl Drop for Received<'_> {
    fn drop(&mut self) {
        if !self.kept {
            self.store.remove(&self.record);
        }
    }
}

/// The record of an artifact that has not expired and passes `visible`.
pub async fn find(
    ledger: &dyn Ledger,
    id: &ArtifactId,
    visible: impl FnOnce(&ArtifactRecord) -> bool,
) -> Result<ArtifactRecord, Failure> {
    match ledger.artifact(id.as_str()).await?.filter(visible) {
        Some(record) if system_time(record.artifact.expire_time) > SystemTime::now() => Ok(record),
        Some(_) => Err(Failure::new(
            Reason::NotFound,
            format!("The artifact {id} has expired. Store it again."),
        )),
        None => Err(id.not_found()),
    }
}

fn account(record: &ArtifactRecord) -> Account {
    (record.tenant.clone(), record.agent.clone())
}

/// The type without its parameters, if it has the form of one.
fn media_type(given: &str) -> String {
    let essence = given.split(';').next().unwrap_or_default().trim();
    let is_concrete =
        |parsed: &Mime| essence.len() <= 255 && !essence.contains('*') && parsed.subtype() != "";
    let parsed = essence.parse().ok().filter(is_concrete);
    parsed.unwrap_or(mime::APPLICATION_OCTET_STREAM).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_hours(1);

    #[test]
    fn a_media_type_is_stored_bare_and_a_malformed_one_as_bytes() {
        assert_eq!(
            media_type(" Image/SVG+xml ; charset=utf-8"),
            "image/svg+xml"
        );
        for malformed in ["", "text", "text/", "/plain", "*/*", "a/b\r\nc", "a/b/c"] {
            assert_eq!(
                media_type(malformed),
                "application/octet-stream",
                "{malformed:?}"
            );
        }
    }

    #[test]
    fn taking_stock_keeps_the_reservation_of_a_file_on_its_way_in() {
        let folder = tempfile::tempdir().unwrap();
        let store = Artifacts::open(folder.path().into()).unwrap();
        let limits = Limits {
            artifact_bytes_per_agent: ArtifactRecord::LEAST_BYTES,
            ..Limits::default()
        };
        let reserve = || {
            let mut record = ArtifactRecord::default();
            record.artifact.artifact_id = ArtifactId::generate().to_string();
            store.reserve(record, &limits)
        };

        let first = reserve().unwrap();
        store.take_stock(&[], HOUR).unwrap();
        assert_eq!(reserve().err().unwrap().reason(), Reason::StoreFull);

        drop(first);
        reserve().unwrap();
    }

    #[tokio::test]
    async fn a_stored_file_counts_once_whether_or_not_the_ledger_showed_it_yet() {
        let folder = tempfile::tempdir().unwrap();
        let store = Artifacts::open(folder.path().into()).unwrap();
        let limits = Limits {
            artifact_bytes_per_agent: 2 * ArtifactRecord::LEAST_BYTES,
            ..Default::default()
        };
        let receive = || {
            store.receive(
                Default::default(),
                &limits,
                1,
                futures_util::stream::empty(),
            )
        };

        let first = receive().await.unwrap().keep();
        store
            .take_stock(std::slice::from_ref(&first), HOUR)
            .unwrap();
        let second = receive().await.unwrap().keep();
        store
            .take_stock(std::slice::from_ref(&first), HOUR)
            .unwrap();
        assert_eq!(receive().await.err().unwrap().reason(), Reason::StoreFull);

        // As when another replica has pruned it.
        std::fs::remove_file(store.path(&second)).unwrap();
        store.take_stock(&[first], HOUR).unwrap();
        receive().await.unwrap();
    }
}
