//! The redb file: one thread commits the waiting writes together, and reopens the file after a
//! failure.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use countersign_proto::{Failure, Reason};
use parking_lot::RwLock;
use redb::{Database, ReadTransaction, ReadableDatabase, ReadableTable, TableError};
use tokio::sync::{mpsc, oneshot};

use super::tables::{self, FILE_FORMAT, META};
use super::watch::FileWatch;
use super::write::Group;
use crate::ledger::Fault;

/// The most writes in one commit.
const GROUP: usize = 512;
/// A write that arrives this soon after a transaction began still joins it. With no limit, all
/// callers would come to wait for the same commit, and leave the processor idle meanwhile.
const BOARDING: Duration = Duration::from_millis(5);

pub type Opener = Box<dyn Fn() -> Result<Database, redb::DatabaseError> + Send + Sync>;

/// Does its work in the transaction, and returns what to call once that is durable. Dropping either
/// tells the caller that the commit failed.
type Work = Box<dyn FnOnce(&mut Group<'_>) -> Result<Box<dyn FnOnce() + Send>, Fault> + Send>;

pub enum Job {
    Write(Work),
    Close(oneshot::Sender<()>),
}

/// What to do with a file that holds no tables.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unused {
    Initialise,
    Refuse,
}

pub struct Store {
    name: String,
    open: Opener,
    /// `None` after a failure, until the file opens again.
    database: RwLock<Option<Database>>,
    closed: AtomicBool,
    last_fault: RwLock<Option<String>>,
    watch: Option<FileWatch>,
}

impl Store {
    /// `open` opens the file again after a failure.
    pub fn new(
        name: String,
        database: Database,
        open: Opener,
        unused: Unused,
    ) -> Result<Self, Failure> {
        let found = format(&database, unused).map_err(|fault| unusable(&name, &fault))?;
        if !(1..=FILE_FORMAT).contains(&found) {
            return Err(Failure::invalid(format!(
                "The ledger {name} has format {found}, and this Countersign reads format {FILE_FORMAT}. Upgrade Countersign."
            )));
        }
        if found < FILE_FORMAT {
            upgrade(&database).map_err(|fault| unusable(&name, &fault))?;
        }

        Ok(Self {
            name,
            open,
            database: Some(database).into(),
            closed: false.into(),
            last_fault: None.into(),
            watch: None,
        })
    }

    /// Refuses all writes once the file at `path` is no longer the one that was opened.
    pub fn watching(mut self, path: &Path) -> Result<Self, Failure> {
        let watch = FileWatch::new(path).map_err(|error| unusable(&self.name, &error))?;
        self.watch = Some(watch);
        Ok(self)
    }

    pub fn check_file(&self) -> Result<(), Failure> {
        let Some(damage) = self.watch.as_ref().and_then(FileWatch::damage) else {
            return Ok(());
        };
        let message = format!(
            "The ledger {} was {damage} while the broker ran. Stop the broker, and put a backup \
             in place with `countersign restore FILE`.",
            self.name
        );
        Err(Failure::new(Reason::BrokerUnavailable, message))
    }

    pub fn read<T>(
        &self,
        query: impl FnOnce(&ReadTransaction) -> Result<T, Fault>,
    ) -> Result<T, Failure> {
        let view = self.with_database(|database| Ok(database.begin_read()?));
        view.and_then(|view| query(&view)).map_err(|fault| {
            let name = &self.name;
            let message = format!("The ledger {name} cannot be read: {fault}. Try again later.");
            Failure::new(Reason::BrokerUnavailable, message)
        })
    }

    /// The body of the writer thread.
    pub fn serve(&self, mut jobs: mpsc::Receiver<Job>) {
        let (mut group, mut closers) = (VecDeque::new(), Vec::new());
        while let Some(first) = jobs.blocking_recv() {
            let (began, mut room) = (Instant::now(), GROUP);
            let (mut first, mut open) = (Some(first), true);
            let next = || {
                while open
                    && room > 0
                    && let Some(job) = first.take().or_else(|| jobs.try_recv().ok())
                {
                    room -= 1;
                    match job {
                        Job::Write(work) => group.push_back(work),
                        Job::Close(closer) => closers.push(closer),
                    }
                }
                open = began.elapsed() < BOARDING;
                group.pop_front()
            };
            let mut writes = std::iter::from_fn(next).peekable();
            if writes.peek().is_some() {
                self.commit(writes);
            }
            // What a failed commit did not get to fails with it.
            group.clear();
            if !closers.is_empty() {
                jobs.close();
            }
        }
        self.closed.store(true, Ordering::SeqCst);
        self.watch.iter().for_each(FileWatch::allow_shrinking);
        self.database.write().take();
    }

    pub fn file_bytes(&self) -> Option<u64> {
        self.watch.as_ref()?.length()
    }

    pub fn is_writable(&self) -> bool {
        self.last_fault.read().is_none() && self.check_file().is_ok()
    }

    /// The answer to a write whose commit did not report success.
    pub fn write_failure(&self) -> Failure {
        if let Err(damaged) = self.check_file() {
            return damaged;
        }

        let (name, fault) = (&self.name, self.last_fault.read());
        if fault.is_none() && self.closed.load(Ordering::SeqCst) {
            let why = "The broker is shutting down. Try again shortly.";
            return Failure::new(Reason::BrokerUnavailable, why);
        }

        let fault = fault.as_deref().unwrap_or("the commit failed");
        let why = format!(
            "The ledger {name} cannot be written: {fault}. No new work starts until there is room on that disk."
        );
        Failure::new(Reason::StoreFull, why)
    }

    fn commit(&self, mut writes: impl Iterator<Item = Work>) {
        if self.check_file().is_err() {
            return;
        }
        self.watch.iter().for_each(FileWatch::allow_shrinking);

        let mut answers = Vec::new();
        let result = self.with_database(|database| {
            let mut transaction = database.begin_write()?;
            // Costs a second sync. With it, redb never takes a damaged commit for an unfinished one
            // and falls back to the one before, and reopening does not depend on the file's size.
            transaction.set_quick_repair(true);
            let mut group = Group::new(&transaction);
            for work in writes.by_ref() {
                answers.push(work(&mut group)?);
            }
            drop(group);
            super::tables::settle(&transaction)?;
            Ok(transaction.commit()?)
        });
        match result {
            Ok(()) => {
                self.watch.iter().for_each(FileWatch::note_length);
                self.last_fault.write().take();
                answers.into_iter().for_each(|answer| answer());
            }
            Err(fault) => {
                tracing::error!(ledger = self.name, %fault, "a commit failed");
                *self.last_fault.write() = Some(fault.to_string());
                // The commit may be durable. Only the reopened file can tell, so nobody may read
                // the old view again.
                self.database.write().take();
            }
        }
    }

    fn with_database<T>(
        &self,
        work: impl FnOnce(&Database) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        if self.database.read().is_none() {
            let mut slot = self.database.write();
            if slot.is_none() && !self.closed.load(Ordering::SeqCst) {
                *slot = Some((self.open)()?);
            }
        }
        work(self.database.read().as_ref().ok_or("it is closed")?)
    }
}

/// A job that does `work`, and the receiver of its result.
pub fn job<T: Send + 'static>(
    work: impl FnOnce(&mut Group<'_>) -> Result<T, Fault> + Send + 'static,
) -> (Job, oneshot::Receiver<T>) {
    let (answer, answered) = oneshot::channel();
    let work: Work = Box::new(move |group| {
        let result = work(group)?;
        Ok(Box::new(move || drop(answer.send(result))))
    });
    (Job::Write(work), answered)
}

pub fn unusable(name: &str, fault: &dyn std::fmt::Display) -> Failure {
    Failure::internal(format!(
        "Cannot open the ledger {name}: {fault}. If it is damaged, put a backup in place with \
         `countersign restore FILE`."
    ))
}

/// The file's format. One that is initialised is given the current one.
fn format(database: &Database, unused: Unused) -> Result<u64, Fault> {
    let view = database.begin_read()?;
    match view.open_table(META) {
        Ok(meta) => return Ok(meta.get("format")?.ok_or("it names no format")?.value()),
        Err(TableError::TableDoesNotExist(_)) if view.list_tables()?.next().is_none() => {}
        Err(_) => return Err("it is not a Countersign ledger".into()),
    }
    if unused == Unused::Refuse {
        return Err("it holds nothing".into());
    }

    let transaction = database.begin_write()?;
    tables::create_all(&transaction, None)?;
    transaction
        .open_table(META)?
        .insert("format", FILE_FORMAT)?;
    transaction.commit()?;
    Ok(FILE_FORMAT)
}

/// Adds the tables that a file in format 1 lacks. Its records are read as they are.
fn upgrade(database: &Database) -> Result<(), Fault> {
    let mut transaction = database.begin_write()?;
    transaction.set_quick_repair(true);
    tables::create_all(&transaction, None)?;
    transaction
        .open_table(META)?
        .insert("format", FILE_FORMAT)?;
    Ok(transaction.commit()?)
}
