//! The database as operators really run it: behind a pooler, with few rights, with client
//! certificates, and after an accident.

use std::os::unix::fs::PermissionsExt;

use testkit::{Postgres, TestCa};

use crate::harness::{LoneBroker, Service};

/// Runs `statement` for each of the ledger's tables, whose name stands for `%I`.
fn for_each_table(statement: &str) -> String {
    format!(
        "DO $$ DECLARE t text; BEGIN
           FOR t IN SELECT tablename FROM pg_tables WHERE schemaname = 'countersign'
           LOOP EXECUTE format('{statement}', t); END LOOP;
         END $$;"
    )
}

fn broker_on(url: &str) -> LoneBroker {
    let broker = LoneBroker::new();
    broker.configure(&format!("[broker]\nledger = \"{url}\""));
    broker
}

fn tool(database: &Postgres, name: &str, arguments: &[&str]) -> String {
    let mut command = database.program(name);
    let output = command
        .args(["--dbname", &database.url()])
        .args(arguments)
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn psql(database: &Postgres, sql: &str) -> String {
    tool(database, "psql", &["-XAtc", sql]).trim().to_owned()
}

fn dump(database: &Postgres) {
    tool(
        database,
        "pg_dump",
        &["--schema", "countersign", "--file", "dump.sql"],
    );
}

/// Does what the manual says, and finds the revocation in what comes back.
async fn assert_dump_restores(database: &Postgres, broker: &LoneBroker) {
    tool(
        database,
        "psql",
        &["-X", "--set", "ON_ERROR_STOP=1", "--file", "dump.sql"],
    );
    broker.run(&["ledger", "restored"]).await.succeeded();

    let mut running = broker.start().await;
    broker.assert_approver_is_revoked().await;
    broker.run(&["audit", "verify"]).await.succeeded();
    running.stop().await;
}

#[tokio::test]
async fn behind_pgbouncer_the_ledger_works_and_the_documented_backup_holds_it() {
    for mode in ["session", "transaction"] {
        let database = Postgres::start();
        let pooler = database.pooler(mode);
        // The default search path starts with the role's name, which would hide a wrong one.
        psql(&database, "ALTER ROLE countersign SET search_path = public");
        let broker = broker_on(&pooler.url());

        let mut running = broker.start().await;
        broker.revoke_approver().await;
        running.stop().await;

        dump(&database);
        psql(&database, "DROP SCHEMA countersign CASCADE");
        assert_dump_restores(&database, &broker).await;
    }
}

#[tokio::test]
async fn tables_that_an_earlier_version_left_in_public_move_to_the_schema() {
    let database = Postgres::start();
    let broker = broker_on(&database.url());
    let mut running = broker.start().await;
    broker.revoke_approver().await;
    running.stop().await;
    // That version did not have these tables, so the start must also add them.
    psql(
        &database,
        "DROP TABLE countersign.delegations, countersign.call_rates",
    );
    psql(
        &database,
        &for_each_table("ALTER TABLE countersign.%I SET SCHEMA public"),
    );

    let mut running = broker.start().await;
    broker.assert_approver_is_revoked().await;
    running.stop().await;

    let in_public = "SELECT count(*) FROM pg_tables WHERE schemaname = 'public'";
    assert_eq!(psql(&database, in_public), "0");

    psql(&database, &for_each_table("CREATE TABLE public.%I ()"));
    broker
        .refusal()
        .await
        .failed_saying(&["countersign and public"]);
}

#[tokio::test]
async fn a_role_that_owns_only_the_schema_is_enough() {
    let database = Postgres::start();
    psql(&database, "CREATE ROLE narrow LOGIN");
    let broker = broker_on(&database.url().replace("countersign@", "narrow@"));
    broker
        .refusal()
        .await
        .failed_saying(&["CREATE SCHEMA countersign AUTHORIZATION"]);

    psql(&database, "CREATE SCHEMA countersign AUTHORIZATION narrow");
    let _running = broker.start().await;
    broker.revoke_approver().await;
}

#[tokio::test]
async fn an_emptied_or_dropped_schema_is_never_taken_for_a_new_ledger() {
    let database = Postgres::start();
    let broker = broker_on(&database.url());
    let mut running = broker.start().await;
    broker.revoke_approver().await;
    dump(&database);

    // The command retries for ten seconds, in which the replica rereads who is revoked.
    psql(&database, &for_each_table("DELETE FROM countersign.%I"));
    broker
        .run(&["audit", "verify"])
        .await
        .failed_saying(&["emptied"]);
    broker.assert_approver_is_revoked().await;
    running.kill().await;

    let assert_refused = async || {
        broker
            .refusal()
            .await
            .failed_saying(&["countersign ledger restored"]);
        broker
            .run(&["ledger", "restored"])
            .await
            .failed_saying(&["dump"]);
        assert!(broker.diagnosis("ledger").await.is_some());
    };
    assert_refused().await;
    psql(&database, "INSERT INTO countersign.migrations VALUES (1)");
    assert_refused().await;
    psql(&database, "DROP SCHEMA countersign CASCADE");
    assert_refused().await;

    assert_dump_restores(&database, &broker).await;

    // Nor does a lost setting start an empty ledger in a file.
    broker.configure("[profiles.default]");
    broker.refusal().await.failed_saying(&["set `ledger`"]);
}

#[tokio::test]
async fn the_systems_roots_and_a_client_certificate_are_used() {
    let authority = TestCa::new("database authority");
    let database = Postgres::start_with(|data| {
        let (certificate, key) = authority.issue("127.0.0.1");
        for (name, content) in [
            ("server.crt", certificate.as_str()),
            ("server.key", &key),
            ("ca.crt", &authority.pem()),
            ("postgresql.auto.conf", "ssl = on\nssl_ca_file = 'ca.crt'"),
            ("pg_hba.conf", "hostssl all all 127.0.0.1/32 cert"),
        ] {
            std::fs::write(data.join(name), content).unwrap();
            std::fs::set_permissions(data.join(name), PermissionsExt::from_mode(0o600)).unwrap();
        }
    });

    let broker = LoneBroker::new();
    let save = |name: &str, content: &str| {
        std::fs::write(broker.path(name), content).unwrap();
        broker.path(name).display().to_string()
    };
    let (certificate, key) = authority.issue("countersign");
    broker.configure(&format!(
        "[broker]\nledger = \"{}?sslrootcert=system&sslcert={}&sslkey={}\"",
        database.url(),
        save("client.crt", &certificate),
        save("client.key", &key),
    ));
    broker
        .refusal()
        .await
        .failed_saying(&["invalid peer certificate"]);

    let mut trusting = broker.command();
    trusting.env("SSL_CERT_FILE", save("roots.pem", &authority.pem()));
    let _running = Service::start(trusting).await;
    broker.revoke_approver().await;
}
