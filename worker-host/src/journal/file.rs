//! The journal's redb file.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

use countersign_proto::ids::{ActionId, random_token};
use countersign_proto::time::{system_time, timestamp};
use countersign_proto::v1::Receipt;
use countersign_proto::{Failure, Reason, files};
use prost::Message;
use prost_types::Timestamp;
use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition, WriteTransaction};

use super::{Changes, Entry, Store};

/// The layout of the file. A change that an older host would misread must raise it.
const FORMAT: u32 = 1;
const META: TableDefinition<&str, &[u8]> = TableDefinition::new("meta");
const HEADER: &str = "header";
const ENTRIES: TableDefinition<&str, &[u8]> = TableDefinition::new("invocations");
const CACHE_BYTES: usize = 4 << 20;
/// Ids sort by age, so pruning need only look at the first ones. Few enough not to hold up a
/// waiting action.
const PRUNE_BATCH: usize = 1000;

type Error = Box<dyn std::error::Error>;

#[derive(Clone, Message)]
struct Header {
    #[prost(uint32, tag = "1")]
    format: u32,
    #[prost(string, tag = "2")]
    id: String,
    #[prost(message, optional, tag = "3")]
    watermark: Option<Timestamp>,
}

#[derive(Message)]
struct Record {
    #[prost(message, optional, tag = "1")]
    expires: Option<Timestamp>,
    #[prost(message, optional, tag = "2")]
    receipt: Option<Receipt>,
}

#[derive(Debug)]
pub(super) struct FileStore {
    path: PathBuf,
    id: String,
    /// `None` after an error: redb refuses all work until the file is opened again.
    database: Option<Database>,
    /// Whether the last commit failed.
    pub(super) failing: Arc<AtomicBool>,
}

impl FileStore {
    pub(super) fn open(path: &Path) -> Result<Self, Failure> {
        let unreadable = |error: Error| {
            Failure::internal(format!(
                "Cannot open the journal {}: {error}. If it is damaged, move it away; the actions that it recorded \
                 are then reported as unknown, and never run again.",
                path.display()
            ))
        };
        if path.symlink_metadata().is_err() {
            create(path)?;
        }

        // redb trusts a page that it reads, and panics on a damaged one.
        let database = builder()
            .set_check_integrity_on_open(true)
            .open(path)
            .map_err(|error| unreadable(error.into()))?;
        let header = header_of(&database).map_err(unreadable)?;
        if header.format > FORMAT {
            let message = format!(
                "The journal {} has format {}, and this Countersign reads format {FORMAT}. Upgrade Countersign.",
                path.display(),
                header.format
            );
            return Err(Failure::new(Reason::DriverIncompatible, message));
        }
        Ok(Self {
            path: path.into(),
            id: header.id,
            database: Some(database),
            failing: Arc::default(),
        })
    }

    pub(super) fn id(&self) -> &str {
        &self.id
    }

    fn with<T>(&mut self, work: impl FnOnce(&Database) -> Result<T, Error>) -> Result<T, Failure> {
        let attempt = || -> Result<T, Error> {
            // Never `create`: an empty journal under the old id would vouch that nothing has run.
            let kept = self.database.take();
            let database = kept.map_or_else(|| builder().open(&self.path), Ok)?;
            let result = work(&database)?;
            self.database = Some(database);
            Ok(result)
        };
        attempt().map_err(|error| {
            tracing::error!(path = %self.path.display(), %error, "the journal failed");
            let message =
                format!("The host's journal cannot be written ({error}). Free space on the host and try again.");
            Failure::new(Reason::StoreFull, message)
        })
    }
}

impl Store for FileStore {
    fn get(&mut self, id: &ActionId) -> Result<Option<Entry>, Failure> {
        self.with(|database| {
            let entries = database.begin_read()?.open_table(ENTRIES)?;
            let Some(bytes) = entries.get_owned(id.as_str())? else {
                return Ok(None);
            };
            let Record { expires, receipt } = Record::decode(bytes.value())?;
            let expires = system_time(expires);
            Ok(Some(Entry { expires, receipt }))
        })
    }

    fn watermark(&mut self) -> Result<Option<SystemTime>, Failure> {
        self.with(|database| {
            let header = header_of(database)?;
            Ok(header.watermark.map(|time| system_time(Some(time))))
        })
    }

    fn expired(&mut self, time: SystemTime) -> Result<Vec<(ActionId, SystemTime)>, Failure> {
        self.with(|database| {
            let mut expired = Vec::new();
            let entries = database.begin_read()?.open_table(ENTRIES)?;
            for row in entries.iter()?.take(PRUNE_BATCH) {
                let (id, bytes) = row?;
                let expires = system_time(Record::decode(bytes.value())?.expires);
                if expires < time {
                    expired.push((id.value().parse()?, expires));
                }
            }
            Ok(expired)
        })
    }

    fn commit(&mut self, changes: &Changes) -> Result<(), Failure> {
        let id = self.id.clone();
        let committed = self.with(|database| {
            let mut transaction = database.begin_write()?;
            // Otherwise redb takes a damaged commit for an unfinished one and falls back to the one
            // before, and the journal would vouch that an action which ran had never started.
            transaction.set_two_phase_commit(true);

            let mut entries = transaction.open_table(ENTRIES)?;
            for (id, entry) in &changes.entries {
                match entry {
                    Some(Entry { expires, receipt }) => {
                        let record = Record {
                            expires: Some(timestamp(*expires)),
                            receipt: receipt.clone(),
                        };
                        entries.insert(id.as_str(), record.encode_to_vec().as_slice())?
                    }
                    None => entries.remove(id.as_str())?,
                };
            }
            drop(entries);

            if let Some(watermark) = changes.watermark {
                write_header(&transaction, id, Some(timestamp(watermark)))?;
            }
            Ok(transaction.commit()?)
        });
        self.failing.store(committed.is_err(), Ordering::Relaxed);
        committed
    }
}

fn builder() -> redb::Builder {
    let mut builder = Database::builder();
    builder.set_cache_size(CACHE_BYTES);
    builder
}

fn header_of(database: &Database) -> Result<Header, Error> {
    let meta = database.begin_read()?.open_table(META)?;
    let bytes = meta.get(HEADER)?.ok_or("its header is missing")?;
    Ok(Header::decode(bytes.value())?)
}

fn write_header(
    to: &WriteTransaction,
    id: String,
    watermark: Option<Timestamp>,
) -> Result<(), Error> {
    let header = Header {
        format: FORMAT,
        id,
        watermark,
    };
    let mut meta = to.open_table(META)?;
    meta.insert(HEADER, header.encode_to_vec().as_slice())?;
    Ok(())
}

/// Puts a new journal at `path` whole or not at all, so that an empty file there is always damage.
fn create(path: &Path) -> Result<(), Failure> {
    let draft = path.with_extension("draft");
    let make = || -> Result<(), Error> {
        files::private_file()
            .create(true)
            .truncate(true)
            .open(&draft)?;
        initialise(builder().create(&draft)?)?;
        std::fs::rename(&draft, path)?;

        let whole = std::path::absolute(path)?;
        Ok(std::fs::File::open(whole.parent().unwrap_or(&whole))?.sync_all()?)
    };

    tracing::info!(path = %path.display(), "starting a new journal");
    make().map_err(|error| match error.downcast::<std::io::Error>() {
        Ok(error) => files::unwritable(path, &error),
        Err(error) => files::unwritable(path, &std::io::Error::other(error.to_string())),
    })
}

fn initialise(database: Database) -> Result<(), Error> {
    let transaction = database.begin_write()?;
    write_header(&transaction, random_token(), None)?;
    transaction.open_table(ENTRIES)?;
    transaction.commit()?;
    Ok(database.close()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_format_is_refused_by_name() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("journal.redb");
        let database = Database::create(&path).unwrap();
        let transaction = database.begin_write().unwrap();
        let header = Header {
            format: FORMAT + 1,
            ..Header::default()
        }
        .encode_to_vec();
        transaction
            .open_table(META)
            .unwrap()
            .insert(HEADER, header.as_slice())
            .unwrap();
        transaction.commit().unwrap();
        drop(database);
        let message = FileStore::open(&path).unwrap_err().message;
        assert!(
            message.contains("journal.redb has format 2") && message.contains("Upgrade"),
            "{message}"
        );
    }

    #[test]
    fn no_damaged_page_makes_the_journal_forget_that_an_action_started() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("journal.redb");
        let mut store = FileStore::open(&path).unwrap();
        let id = ActionId::generate();
        let started = Entry {
            expires: SystemTime::now(),
            receipt: None,
        };
        let changes = Changes {
            entries: [(id.clone(), Some(started))].into(),
            watermark: None,
        };
        store.commit(&changes).unwrap();

        // The file as a killed host leaves it.
        let whole = std::fs::read(&path).unwrap();
        drop(store);

        let mut refused = 0;
        for (number, page) in whole.chunks(4096).enumerate() {
            if page.iter().all(|byte| *byte == 0) {
                continue;
            }
            let mut damaged = whole.clone();
            damaged[number * 4096..][..page.len()].fill(0);
            std::fs::write(&path, damaged).unwrap();

            match FileStore::open(&path) {
                Ok(mut store) => assert!(store.get(&id).unwrap().is_some(), "page {number}"),
                Err(_) => refused += 1,
            }
        }
        assert!(refused > 0);
    }

    #[test]
    fn the_file_is_opened_again_after_an_error_but_never_made_anew() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("journal.redb");
        let mut store = FileStore::open(&path).unwrap();
        let id = ActionId::generate();
        let entry = Entry {
            expires: SystemTime::now(),
            receipt: None,
        };
        let changes = Changes {
            entries: [(id.clone(), Some(entry.clone()))].into(),
            watermark: None,
        };

        let failure = store.with::<()>(|_| Err("no space".into())).unwrap_err();
        assert_eq!(failure.reason(), Reason::StoreFull);
        store.commit(&changes).unwrap();
        assert_eq!(store.get(&id).unwrap(), Some(entry));

        store.with::<()>(|_| Err("no space".into())).unwrap_err();
        std::fs::remove_file(&path).unwrap();
        assert!(store.get(&id).is_err());
    }
}
