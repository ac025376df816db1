//! Writes straight to a ledger. The records are those that the session machine makes for a click on
//! a link.

use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use countersign_broker::ledger::{Change, EmbeddedLedger, Ledger, SessionRecord};
use countersign_broker::machine::{Context, Event, LinkState, Machine, Proposal, Revised};
use countersign_broker::{Limits, Profile};
use countersign_proto::ids::{ActionId, SessionId, random_token};
use countersign_proto::v1::*;
use futures_util::future::join_all;

use crate::fake_host::{binding, receipt};

/// One session that makes changes for as long as it is asked.
struct Writer {
    machine: Machine,
    profile: Revised,
    epoch: u64,
}

impl Writer {
    async fn open(ledger: &dyn Ledger, epoch: u64) -> Self {
        let profile = Revised::new("default", &Profile::default());
        let [tenant, host, target] = ["default", "host", "default"].map(str::to_owned);
        let session = Session {
            session_id: SessionId::generate().to_string(),
            tenant,
            host,
            target,
            ..Default::default()
        };
        let record = SessionRecord {
            session,
            policy_revision: profile.revision.clone(),
            ..Default::default()
        };
        let mut writer = Self {
            machine: Machine::new(record, Vec::new()),
            profile,
            epoch,
        };
        for event in [Event::Open, Event::Opened] {
            ledger.commit(writer.step(event)).await.unwrap();
        }
        writer
    }

    /// The acceptance of one action, and its end.
    fn action(&mut self) -> [Change; 2] {
        let (id, action) = (
            ActionId::generate(),
            Some(action::Kind::Click(Click::default()).into()),
        );
        let found = binding(PrepareCall {
            action,
            ..Default::default()
        });
        let proposal = Proposal {
            id: id.clone(),
            request_id: random_token()[..32].to_owned(),
            fingerprint: random_token(),
            binding: Binding {
                action_digest: random_token(),
                ..found
            },
            effect: Effect::Unspecified,
            parent: None,
            asked_under: Some((1, self.profile.revision.clone())),
            may_ask: true,
            execute: Some(ObserveOptions::default()),
        };
        let ended = Event::Receipt(id, Box::new(receipt(Dispatch::Dispatched, None)));
        [Event::Propose(Box::new(proposal)), ended].map(|event| self.step(event))
    }

    fn step(&mut self, event: Event) -> Change {
        let (now, link) = (
            SystemTime::now(),
            LinkState::Up {
                epoch: self.epoch,
                hosted: true,
                same_journal: true,
            },
        );
        let context = Context {
            now,
            limits: &Limits::default(),
            profile: Some(&self.profile),
            link,
            since: now,
            last_used: now,
        };
        let change = self.machine.step(event, &context).unwrap().change;
        self.machine.apply(&change);
        change
    }
}

/// What the disk gives redb alone: one small row in each durable commit.
pub fn single_commits_per_second(path: &Path, run: Duration) -> f64 {
    let (database, started, mut commits) =
        (redb::Database::create(path).unwrap(), Instant::now(), 0u32);
    while started.elapsed() < run {
        let transaction = database.begin_write().unwrap();
        transaction
            .open_table(redb::TableDefinition::<u32, u32>::new("t"))
            .unwrap()
            .insert(commits, 0)
            .unwrap();
        transaction.commit().unwrap();
        commits += 1;
    }
    f64::from(commits) / started.elapsed().as_secs_f64()
}

/// Each writer waits for one commit before its next. The changes are made beforehand, so only the
/// ledger is timed.
pub async fn changes_per_second(ledger: &dyn Ledger, writers: usize, actions_each: usize) -> f64 {
    let epoch = ledger.begin_link("default", "host").await.unwrap();
    let writers = join_all((0..writers).map(|_| Writer::open(ledger, epoch)))
        .await
        .into_iter();
    let work: Vec<Vec<Change>> = writers
        .map(|mut it| (0..actions_each).flat_map(|_| it.action()).collect())
        .collect();
    let (count, started) = (work.iter().map(Vec::len).sum::<usize>(), Instant::now());
    let writing = work.into_iter().map(async |changes| {
        for change in changes {
            ledger.commit(change).await.unwrap();
        }
    });
    join_all(writing).await;
    count as f64 / started.elapsed().as_secs_f64()
}

/// Makes a redb ledger that holds ended sessions of 100 actions each.
pub async fn fill(folder: &Path, invocations: usize) {
    std::fs::create_dir_all(folder).unwrap();
    let ledger = EmbeddedLedger::open(&folder.join("ledger.redb")).unwrap();
    let epoch = ledger.begin_link("default", "host").await.unwrap();
    let session = async |_| {
        let mut writer = Writer::open(&ledger, epoch).await;
        for _ in 0..100 {
            // Queued in order, so they may share a commit.
            join_all(writer.action().map(|change| ledger.commit(change)))
                .await
                .into_iter()
                .for_each(Result::unwrap);
        }
        for event in [Event::Close, Event::BrowserClosed] {
            ledger.commit(writer.step(event)).await.unwrap();
        }
    };
    for _ in 0..invocations / 100 / 250 {
        join_all((0..250).map(session)).await;
    }
    ledger.close().await;
}
