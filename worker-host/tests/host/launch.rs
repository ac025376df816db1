//! Starting and ending browsers, with and without the sandbox.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use countersign_host::launch::{Browser, Executable, Launch};
use countersign_host::sandbox::Sandbox;
use countersign_host::{Config, diagnose};

/// The live processes whose command line names `folder`.
pub fn processes_using(folder: &Path) -> Vec<u32> {
    let needle = folder.to_str().unwrap();
    let entries = std::fs::read_dir("/proc").unwrap().flatten();
    entries
        .filter(|entry| {
            std::fs::read(entry.path().join("cmdline"))
                .is_ok_and(|c| String::from_utf8_lossy(&c).contains(needle))
        })
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect()
}

pub async fn sandboxed(folder: &Path) -> Launch {
    let executable = Executable::find(None).unwrap();
    let (sandbox, _) = Sandbox::probe(&executable).await.unwrap();
    Launch {
        sandbox: Some(sandbox),
        ..Launch::new(executable, folder)
    }
}

pub fn script(folder: &Path, body: &str) -> Executable {
    let path = folder.join("browser");
    // Written by another process: a descriptor of ours could leak into a concurrent fork and make
    // the file busy.
    let written = std::process::Command::new("sh")
        .args(["-c", "printf '#!/bin/sh\\n%s\\n' \"$1\" > \"$0\""])
        .arg(&path)
        .arg(body)
        .status();
    assert!(written.unwrap().success());
    std::fs::set_permissions(&path, std::fs::Permissions::from_mode(0o755)).unwrap();
    Executable::named(&path, "the test").unwrap()
}

#[tokio::test]
async fn no_process_outlives_a_dropped_browser_although_its_channel_stays_open() {
    let folder = tempfile::tempdir().unwrap();
    for launch in [
        Launch::new(Executable::find(None).unwrap(), folder.path()),
        sandboxed(folder.path()).await,
    ] {
        let (browser, _channel) = Browser::launch(&launch).await.unwrap();
        assert!(!processes_using(folder.path()).is_empty());
        let exited = browser.exited();
        drop(browser);
        tokio::time::timeout(Duration::from_secs(20), exited)
            .await
            .unwrap();
        assert_eq!(processes_using(folder.path()), [0; 0]);
    }
}

#[tokio::test]
async fn a_sandboxed_program_has_no_variable_process_or_file_of_the_hosts_and_writes_only_its_own_folders()
 {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("key.pem"), "key").unwrap();
    let own = folder.path().join("own");
    let body = format!(
        "cd {}; for place in / /usr /etc . .. downloads profile; do test -w $place && echo writes $place; done
        test -e ../key.pem && echo reads the key; test -e /proc/{}/exe && echo sees the host
        touch profile/cookies; env | grep CARGO; grep CapEff /proc/self/status",
        own.display(),
        std::process::id()
    );
    let launch = Launch {
        executable: script(folder.path(), &body),
        ..sandboxed(&own).await
    };
    let said = Browser::launch(&launch).await.unwrap_err().message;
    // The folder above is in the sandbox's own /tmp, if it is under /tmp.
    let said = said
        .split_once("It said: ")
        .unwrap()
        .1
        .replace("writes .. ", "");
    assert_eq!(
        said,
        "writes downloads writes profile CapEff: 0000000000000000"
    );
    assert!(
        !own.join("profile/cookies").exists(),
        "a blank profile reached the disk"
    );
}

#[test]
fn a_missing_browser_is_named_with_the_remedy() {
    let failure = Executable::named(Path::new("/no/such/chromium"), "the test").unwrap_err();
    assert!(
        failure.message.contains("/no/such/chromium")
            && failure.message.contains("apt-get install chromium")
    );
}

#[tokio::test]
async fn a_program_that_is_no_browser_is_quoted() {
    let folder = tempfile::tempdir().unwrap();
    let launch = Launch::new(
        script(folder.path(), "echo unknown option >&2; exit 2"),
        folder.path(),
    );
    let failure = Browser::launch(&launch).await.unwrap_err();
    assert!(
        failure.message.contains("exited before it answered")
            && failure.message.contains("unknown option")
    );
}

#[tokio::test]
async fn a_chromium_sandbox_that_cannot_start_is_explained_and_never_turned_off() {
    let folder = tempfile::tempdir().unwrap();
    let executable = script(
        folder.path(),
        "echo \"No usable sandbox! $*\" | grep -v -e --no-sandbox | cut -c-18; exit 1",
    );
    let launch = Launch {
        chromium_sandbox: true,
        ..Launch::new(executable, folder.path())
    };
    let failure = Browser::launch(&launch).await.unwrap_err();
    assert!(
        failure.message.contains("unprivileged user namespaces"),
        "{failure}"
    );
}

#[tokio::test]
async fn a_sandboxed_program_has_limited_descriptors_and_temporary_storage_without_a_cgroup() {
    let folder = tempfile::tempdir().unwrap();
    let own = folder.path().join("own");
    let body = format!(
        "test $(ulimit -Hn) -le 8192 && echo few; ulimit -Hc; test -w /dev/shm && echo unsized
        df -m --output=size /tmp {}/profile | tail -n 2",
        own.display()
    );
    let launch = Launch {
        executable: script(folder.path(), &body),
        ..sandboxed(&own).await
    };
    let said = Browser::launch(&launch).await.unwrap_err().message;
    assert!(said.ends_with("It said: few 0 1024 1024"), "{said}");
}

#[tokio::test]
async fn a_diagnosis_names_the_limits_in_force_and_knows_a_snap() {
    let findings = diagnose(&Config::parse("[host.limits]\nmemory_mb = 600").unwrap()).await;
    let limits = findings.iter().find(|it| it.name == "limits").unwrap();
    assert!(limits.detail.contains("300 MiB"), "{limits:?}");

    let folder = tempfile::tempdir().unwrap();
    let launcher = "echo 'requires the snap /snap/bin/chromium to be installed'; exit 1";
    let config = Config {
        browser: Some(script(folder.path(), launcher).path().into()),
        ..Config::default()
    };
    let finding = &diagnose(&config).await[0];
    assert!(!finding.ok && finding.detail.contains("is a Snap"));
}
