//! `up` as most people run it: not as root, and so with Chromium's own sandbox.

use std::os::unix::fs::{PermissionsExt, chown};

use countersign_client::{Agent, Approver, Home, action};

use crate::harness::{CHECKOUT, Service, Site, descendants, is_running, status_field};

const NOBODY: u32 = 65534;

#[tokio::test]
async fn an_ordinary_user_gets_a_sandboxed_browser_a_private_home_and_a_clean_stop() {
    let (folder, site) = (tempfile::tempdir().unwrap(), Site::start().await);
    let home = Home::at(folder.path().join("home"));
    // The checkout may be out of that user's reach. `cp` does the writing, since a file that this
    // process held open while another test forked could not be run.
    let program = folder.path().join("countersign");
    assert!(
        std::process::Command::new("cp")
            .arg(crate::harness::program())
            .arg(&program)
            .status()
            .unwrap()
            .success()
    );
    let mut up = tokio::process::Command::new(program);
    up.args(["up", "--listen", "127.0.0.1:0", "--allow", &site.origin])
        .current_dir(folder.path())
        .env_clear();
    up.envs(
        std::env::vars_os().filter(|(name, _)| name == "PATH" || name == "COUNTERSIGN_BROWSER"),
    );
    up.env("HOME", folder.path())
        .env("COUNTERSIGN_HOME", home.path());
    if rustix::process::geteuid().is_root() {
        chown(folder.path(), Some(NOBODY), Some(NOBODY)).unwrap();
        up.uid(NOBODY).gid(NOBODY);
    }
    let mut up = Service::start(up).await;

    let session = Agent::new(home.connect("agent").await.unwrap())
        .open("default")
        .await
        .unwrap();
    let _ = session
        .act(action::navigate(site.page("/page", CHECKOUT)))
        .await
        .unwrap()
        .succeeded()
        .unwrap();
    let pay = session.act(action::click(
        session.locate("button", "Pay").await.unwrap(),
    ));
    Approver::new(home.connect("approver").await.unwrap())
        .approve(&pay.clone().prepare().await.unwrap())
        .await
        .unwrap();
    let _ = pay.await.unwrap().succeeded().unwrap();
    site.expect(&["paid"]).await;

    let processes = descendants(up.pid);
    assert!(
        processes
            .iter()
            .all(|(_, line)| !line.contains("--no-sandbox")),
        "{processes:?}"
    );
    let filters = |pid| {
        status_field(pid, "Seccomp_filters")
            .parse::<u32>()
            .unwrap_or(0)
    };
    assert!(
        processes
            .iter()
            .any(|(pid, line)| line.contains("--type=renderer") && filters(*pid) > filters(up.pid))
    );
    for private in [
        home.path().to_owned(),
        home.identity("approver").join("key.pem"),
    ] {
        assert_eq!(
            private.metadata().unwrap().permissions().mode() & 0o077,
            0,
            "{private:?}"
        );
    }

    up.stop().await;
    crate::harness::eventually("the browser was gone", async || {
        processes
            .iter()
            .all(|(pid, _)| !is_running(*pid))
            .then_some(())
    })
    .await;
}
