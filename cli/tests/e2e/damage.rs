//! A damaged ledger or journal, a full disk, and an unusable identity.

use std::path::Path;

use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

use crate::harness::{Deployment, LoneBroker, command, eventually, program, run};

type Damage = fn(&Path);

const DAMAGES: [(&str, Damage); 4] = [
    ("emptied", |file| rewrite(file, Vec::clear)),
    ("halved", |file| {
        rewrite(file, |bytes| bytes.truncate(bytes.len() / 2))
    }),
    ("zeroed after its header", |file| {
        rewrite(file, |bytes| bytes[4096..].fill(0))
    }),
    ("zeroed from the middle of its content", |file| {
        rewrite(file, |bytes| {
            let used = bytes.iter().rposition(|byte| *byte != 0).unwrap();
            bytes[used / 2..].fill(0);
        })
    }),
];
const DELETED: (&str, Damage) = ("deleted", |file| std::fs::remove_file(file).unwrap());

fn rewrite(file: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = std::fs::read(file).unwrap();
    change(&mut bytes);
    std::fs::write(file, bytes).unwrap();
}

#[tokio::test]
async fn a_home_that_has_had_a_ledger_starts_only_with_a_whole_one() {
    let broker = LoneBroker::new();
    let (ledger, backup) = (broker.path("broker/ledger.redb"), broker.path("backup"));
    let backup = backup.to_str().unwrap();

    let mut running = broker.start().await;
    broker.revoke_approver().await;
    broker.run(&["backup", backup]).await.succeeded();
    assert_eq!(broker.diagnosis("ledger").await, None);
    running.kill().await;
    let after_a_crash = std::fs::read(&ledger).unwrap();
    assert_eq!(broker.diagnosis("ledger").await, None);
    assert!(std::fs::read(&ledger).unwrap() == after_a_crash);
    broker.start().await.stop().await;
    let after_a_stop = std::fs::read(&ledger).unwrap();

    for whole in [after_a_crash, after_a_stop] {
        for (how, damage) in DAMAGES.into_iter().chain([DELETED]) {
            std::fs::write(&ledger, &whole).unwrap();
            damage(&ledger);

            let diagnosis = broker.diagnosis("ledger").await.expect(how);
            assert!(diagnosis.contains("countersign restore"), "{diagnosis}");
            // Twice, since a refusal must not leave a ledger that the next start accepts.
            for _ in 0..2 {
                let refusal = broker.refusal().await;
                refusal.failed_saying(&["ledger.redb", "countersign restore"]);
            }
        }
    }

    // `restore` looks for revocations in the ledger that it replaces.
    for (_, damage) in DAMAGES.into_iter().chain([DELETED]) {
        broker.run(&["restore", backup]).await.succeeded();
        damage(&ledger);
    }
    let restored = broker.run(&["restore", backup]).await.succeeded();
    assert!(restored.stderr.contains("Revoke again"), "{restored:?}");
    let _running = broker.start().await;
    broker.assert_approver_is_revoked().await;
}

#[tokio::test]
async fn a_ledger_that_is_lost_under_a_running_broker_is_neither_written_nor_called_intact() {
    // Half may be only unused pages, and a broker that stops then leaves a whole ledger.
    let cut: Damage = |file| rewrite(file, |bytes| bytes.truncate(8192));
    let check = async |(how, damage): (&str, Damage)| {
        let broker = LoneBroker::new();
        let mut running = broker.start().await;
        broker.revoke_approver().await;
        broker.run(&["audit", "verify"]).await.succeeded();

        damage(&broker.path("broker/ledger.redb"));
        let (verify, write) = tokio::join!(broker.run(&["audit", "verify"]), broker.run(&["pair"]));
        verify.failed_saying(&["countersign restore"]);
        write.failed_saying(&["countersign restore"]);
        broker.assert_approver_is_revoked().await;
        assert!(broker.diagnosis("ledger").await.is_some(), "{how}");

        running.stop().await;
        broker
            .refusal()
            .await
            .failed_saying(&["countersign restore"]);
    };
    tokio::join!(check(DAMAGES[0]), check(("cut", cut)), check(DELETED));
}

#[tokio::test]
async fn a_damaged_journal_is_refused_until_it_is_moved_away() {
    let local = LoneBroker::new();
    let journal = local.path("host/journal.redb");
    let _broker = local.start().await;
    let host = || crate::harness::Service::start(command(&local.home, &["host"]));

    let mut running = host().await;
    assert_eq!(local.diagnosis("journal").await, None);
    running.stop().await;
    let whole = std::fs::read(&journal).unwrap();

    for (how, damage) in DAMAGES {
        std::fs::write(&journal, &whole).unwrap();
        damage(&journal);

        assert!(local.diagnosis("journal").await.is_some(), "{how}");
        let refusal = local.run(&["host"]).await.exited(1);
        refusal.failed_saying(&["journal.redb", "move it away"]);
    }

    std::fs::remove_file(&journal).unwrap();
    host().await.stop().await;
}

#[tokio::test]
async fn doctor_notices_a_full_disk_under_the_hosts_folder() {
    let local = LoneBroker::new();
    let script = r#"mkdir "$COUNTERSIGN_HOME/host" && cd "$COUNTERSIGN_HOME" &&
        mount -t tmpfs -o size=8m none host && head -c 8M /dev/zero > host/ballast &&
        exec "$0" doctor"#;

    let mut doctor = tokio::process::Command::new("unshare");
    if !rustix::process::geteuid().is_root() {
        doctor.args(["--user", "--map-root-user"]);
    }
    doctor
        .args(["--mount", "sh", "-c", script])
        .arg(program())
        .env("COUNTERSIGN_HOME", local.home.path())
        .env("COUNTERSIGN_BROWSER", local.path("no-browser"));
    run(doctor, "").await.failed_saying(&["host is full"]);
}

#[tokio::test]
async fn doctor_names_a_connected_host_that_cannot_write_its_journal() {
    let world = Deployment::start("[limits]\nheartbeat = \"1s\"").await;
    let session = world.open("<p>Hello").await;
    let no_room = Rlimit {
        current: Some(0),
        ..getrlimit(Resource::Fsize)
    };
    prlimit(
        Pid::from_raw(world.host.pid as i32),
        Resource::Fsize,
        no_room,
    )
    .unwrap();

    let load = countersign_client::action::navigate(&world.site.origin);
    assert!(
        session
            .act(load)
            .await
            .and_then(|step| step.succeeded())
            .is_err()
    );
    let report = eventually("doctor found a fault", async || {
        Some(world.run(&["doctor"]).await).filter(|report| report.code != Some(0))
    });
    report
        .await
        .failed_saying(&["host local", "Free some space"]);
}

#[tokio::test]
async fn what_cannot_be_read_is_named_and_not_taken_for_the_lack_of_a_session() {
    let world = Deployment::start("").await;
    world.run(&["open"]).await.succeeded();
    let refusals_say = async |words: &str| {
        for arguments in [&["snapshot"][..], &["click", "e1"], &["close"], &["open"]] {
            world.run(arguments).await.failed_saying(&[words]);
        }
    };

    let mut remembered = std::fs::read_dir(world.home.path().join("current-sessions")).unwrap();
    std::fs::write(remembered.next().unwrap().unwrap().path(), [0xff]).unwrap();
    refusals_say("current-sessions").await;

    std::fs::write(world.home.identity("agent").join("cert.pem"), "").unwrap();
    refusals_say("cert.pem").await;
}
