//! The replicas' database: fencing, outages, TLS, formats, and the move from redb.

use std::os::unix::fs::PermissionsExt;

use countersign_broker::ledger::{Change, Ledger, PostgresLedger, Tenure};
use countersign_broker::{Broker, mark_restored, migrate};
use countersign_proto::identity::Role;
use countersign_proto::v1::*;
use testkit::Postgres;
use tonic_health::pb::health_check_response::ServingStatus;

use crate::replicas::Replicas;
use crate::rig::{RAN, Rig, await_health, fate, refusal, until};

async fn connect(database: &Postgres) -> PostgresLedger {
    PostgresLedger::connect(&database.url().parse().unwrap())
        .await
        .unwrap()
}

async fn client(database: &Postgres) -> tokio_postgres::Client {
    let (client, connection) = tokio_postgres::connect(&database.url(), tokio_postgres::NoTls)
        .await
        .unwrap();
    tokio::spawn(connection);
    client
}

async fn run_sql(database: &Postgres, sql: &str) {
    client(database).await.batch_execute(sql).await.unwrap();
}

#[tokio::test]
async fn a_reload_waits_for_the_commits_that_began_under_the_old_policy() {
    let replicas = Replicas::start().await;
    let agent = replicas.rig.open("").await.unwrap();
    let (holder, watcher) = (
        client(&replicas.database).await,
        client(&replicas.database).await,
    );
    let waits = async |kind: &str| {
        !watcher
            .query(
                "SELECT FROM pg_locks WHERE NOT granted AND locktype = $1",
                &[&kind],
            )
            .await
            .unwrap()
            .is_empty()
    };
    replicas.rig.configure(&format!(
        "[broker]\n{}\n[profiles.default]\ndry_run = true",
        replicas.database.config()
    ));
    let mut admin = replicas.rig.admin().await;
    holder
        .batch_execute("BEGIN; SELECT FROM countersign.sessions FOR UPDATE")
        .await
        .unwrap();
    let reload = async {
        until("the commit waits", async || waits("transactionid").await).await;
        admin.reload_policy(ReloadPolicyRequest {}).await.unwrap();
    };
    let release = async {
        until("the reload waits", async || waits("advisory").await).await;
        holder.batch_execute("COMMIT").await.unwrap();
    };
    let (asked, (), ()) = tokio::join!(agent.click("r", "pay"), reload, release);
    assert!(!asked.unwrap().prepared.unwrap().dry_run);
}

#[tokio::test]
async fn a_write_needs_the_newest_token_and_a_lease_that_the_database_says_is_running() {
    let database = Postgres::start();
    let (old, new) = (connect(&database).await, connect(&database).await);
    let under = |token| Change {
        session: Some(crate::ledger::session()),
        tenure: Some(Tenure {
            tenant: "t".into(),
            host: "h".into(),
            token,
        }),
        ..Default::default()
    };
    old.begin_link("t", "h").await.unwrap();
    new.begin_link("t", "h").await.unwrap();
    run_sql(
        &database,
        "UPDATE countersign.links SET expires = now() + '1 hour'",
    )
    .await;
    assert_eq!(
        refusal(old.commit(under(1)).await),
        Reason::BrokerUnavailable
    );
    new.commit(under(2)).await.unwrap();
    run_sql(&database, "UPDATE countersign.links SET expires = now()").await;
    assert_eq!(
        refusal(new.commit(under(2)).await),
        Reason::BrokerUnavailable
    );
    assert_eq!(new.unfinished_sessions().await.unwrap().len(), 1);
}

#[tokio::test]
async fn while_the_database_is_away_nothing_is_dispatched_and_service_returns_unaided() {
    let mut replicas = Replicas::start().await;
    let agent = replicas.rig.open("").await.unwrap();
    let approved = replicas
        .rig
        .approve(&agent.click("r", "pay").await.unwrap())
        .await
        .unwrap();
    replicas.database.crash();
    await_health(&replicas.rig, ServingStatus::NotServing).await;
    for replica in 0..3 {
        let refused = replicas
            .agent_on(replica, &agent)
            .await
            .execute(&approved.action_id)
            .await;
        assert_eq!(refusal(refused), Reason::BrokerUnavailable);
    }
    until("the host is let go", async || {
        replicas.rig.link().ended.is_finished()
    })
    .await;
    assert_eq!(replicas.rig.host.ran(), [""; 0]);

    replicas.database.resume();
    await_health(&replicas.rig, ServingStatus::Serving).await;
    let channel = replicas.channel(2, Role::Host).await;
    until("the host is back", async || {
        replicas.rig.link = replicas.rig.host.connect(channel.clone(), 100).await.ok();
        replicas.rig.link.is_some()
    })
    .await;
    agent.await_host(true).await;
    assert_eq!(
        fate(&agent.execute(&approved.action_id).await.unwrap()),
        RAN
    );
}

#[tokio::test]
async fn a_migrated_ledger_is_whole_and_only_one_copy_stays_in_force() {
    let (database, mut rig) = (Postgres::start(), Rig::new("").await);
    let (url, settings) = (
        database.url().parse().unwrap(),
        format!("[broker]\n{}", database.config()),
    );
    let agent = rig.open("").await.unwrap();
    let ran = agent.click("ran", "more").await.unwrap();
    let approved = rig
        .approve(&agent.click("r", "pay").await.unwrap())
        .await
        .unwrap();
    let audit = rig.audit().await;
    assert_eq!(
        refusal(migrate(&rig.state_dir(), &url).await),
        Reason::Conflict
    );
    rig.stop().await;

    let refused = async |rig: &Rig| {
        Broker::start(rig.config(), rig.state_dir())
            .await
            .err()
            .unwrap()
            .message
    };
    rig.configure(&settings);
    assert!(refused(&rig).await.contains("countersign ledger migrate"));
    let moved = migrate(&rig.state_dir(), &url).await.unwrap();
    assert_eq!(
        (
            moved["sessions"],
            moved["invocations"],
            moved["audit_entries"]
        ),
        (1, 2, audit.len() as u64)
    );
    rig.configure("");
    assert!(refused(&rig).await.contains("was moved to PostgreSQL"));

    rig.configure(&settings);
    rig.start().await;
    rig.connect_host().await;
    let agent = rig.rejoin(&agent).await;
    assert_eq!(
        (rig.audit().await, agent.click("ran", "more").await.unwrap()),
        (audit, ran)
    );
    agent.await_host(true).await;
    assert_eq!(
        fate(&agent.execute(&approved.action_id).await.unwrap()),
        RAN
    );
    assert!(
        rig.admin()
            .await
            .verify_audit(VerifyAuditRequest {})
            .await
            .unwrap()
            .get_ref()
            .intact
    );

    let mut other = Rig::new("").await;
    other.stop().await;
    assert!(
        migrate(&other.state_dir(), &url)
            .await
            .unwrap_err()
            .message
            .contains("already holds a ledger")
    );
    other.start().await;
}

#[tokio::test]
async fn a_restored_database_cannot_revive_an_approval() {
    let database = Postgres::start();
    let mut rig = Rig::new(&format!("[broker]\n{}", database.config())).await;
    let agent = rig.open("").await.unwrap();
    let approved = rig
        .approve(&agent.click("r", "pay").await.unwrap())
        .await
        .unwrap();
    rig.stop().await;
    mark_restored(&database.url().parse().unwrap())
        .await
        .unwrap();
    rig.start().await;
    rig.connect_host().await;
    let state = rig
        .rejoin(&agent)
        .await
        .execute(&approved.action_id)
        .await
        .unwrap()
        .state();
    assert_eq!((state, rig.host.ran().len()), (InvocationState::Unknown, 0));
}

#[tokio::test]
async fn another_state_folder_and_a_newer_schema_are_refused_by_name() {
    let database = Postgres::start();
    let settings = format!("[broker]\n{}", database.config());
    let (_first, stranger) = (Rig::new(&settings).await, Rig::stopped(&settings));
    let refused = async || {
        Broker::start(stranger.config(), stranger.state_dir())
            .await
            .err()
            .unwrap()
            .message
    };
    assert!(refused().await.contains("All replicas must share one"));
    run_sql(&database, "INSERT INTO countersign.migrations VALUES (99)").await;
    assert!(refused().await.contains("has format 99"));
}

#[tokio::test]
async fn the_databases_certificate_is_verified() {
    let [own, foreign] =
        [(); 2].map(|()| rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap());
    let database = Postgres::start_with(|data| {
        std::fs::write(data.join("server.crt"), own.cert.pem()).unwrap();
        std::fs::write(data.join("server.key"), own.signing_key.serialize_pem()).unwrap();
        std::fs::set_permissions(data.join("server.key"), PermissionsExt::from_mode(0o600))
            .unwrap();
        std::fs::write(data.join("postgresql.auto.conf"), "ssl = on").unwrap();
        std::fs::write(
            data.join("pg_hba.conf"),
            "hostssl all all 127.0.0.1/32 trust",
        )
        .unwrap();
    });
    let trusting = async |pem: String| {
        let root = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&root, pem).unwrap();
        let url = format!("{}?sslrootcert={}", database.url(), root.path().display());
        PostgresLedger::connect(&url.parse().unwrap())
            .await
            .map(drop)
    };
    trusting(own.cert.pem()).await.unwrap();
    assert!(
        trusting(foreign.cert.pem())
            .await
            .unwrap_err()
            .message
            .contains("invalid peer certificate")
    );
}

#[tokio::test]
async fn an_outage_deletes_only_the_files_that_have_expired() {
    let mut database = Postgres::start();
    let settings = format!("[broker]\n{}", database.config());
    let mut rig = Rig::new(&settings).await;
    let upload = async |rig: &Rig| {
        let stored = crate::rig::upload(rig.channel(Role::Agent).await, 5, "hello").await;
        rig.state_dir()
            .join("artifacts")
            .join(stored.unwrap().artifact_id)
    };
    let lasting = upload(&rig).await;
    rig.stop().await;

    // The first file keeps its two hours, though it is older than what files get from now on.
    rig.configure(&format!("{settings}\n[limits]\nartifact = \"2s\""));
    rig.start().await;
    let brief = upload(&rig).await;
    database.crash();

    until("the expired file is gone", async || !brief.exists()).await;
    assert!(lasting.exists());
}

#[tokio::test]
async fn replicas_that_start_together_on_a_new_database_all_start() {
    let database = Postgres::start();
    let pooler = database.pooler("transaction");
    let rig = Rig::stopped(&format!("[broker]\nledger = \"{}\"", pooler.url()));

    let starts = [(); 3].map(|()| Broker::start(rig.config(), rig.state_dir()));
    for started in futures_util::future::join_all(starts).await {
        started.unwrap().shutdown().await;
    }
}
