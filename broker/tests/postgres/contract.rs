//! The PostgreSQL ledger keeps the contract of every ledger, and takes in what a release stored.

use countersign_broker::ledger::PostgresLedger;
use countersign_broker::migrate;
use testkit::{Pooler, Postgres};

use crate::format_1::{self, SETTINGS};
use crate::ledger::conformance;

async fn direct() -> (Postgres, PostgresLedger) {
    let database = Postgres::start();
    let ledger = PostgresLedger::connect(&database.url().parse().unwrap()).await;
    (database, ledger.unwrap())
}

async fn behind_pgbouncer() -> ((Pooler, Postgres), PostgresLedger) {
    let database = Postgres::start();
    let pooler = database.pooler("transaction");
    let ledger = PostgresLedger::connect(&pooler.url().parse().unwrap()).await;
    ((pooler, database), ledger.unwrap())
}

conformance!(direct);
conformance!(behind_pgbouncer);

#[tokio::test]
async fn the_first_format_moves_to_postgresql_whole() {
    let (rig, database) = (format_1::stopped_broker(), Postgres::start());
    migrate(&rig.state_dir(), &database.url().parse().unwrap())
        .await
        .unwrap();
    rig.configure(&format!("{SETTINGS}[broker]\n{}", database.config()));
    format_1::holds_everything(rig).await;
}
