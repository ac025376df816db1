//! Tells whether this machine can run a host, and what would mend it.

use std::path::Path;

use countersign_proto::v1::SessionPolicy;
use serde::Serialize;

use crate::browsers::{Installation, Scratch, sandbox_remedy};
use crate::config::Config;
use crate::launch::sandbox::Sandbox;
use crate::launch::{chromium_sandbox_possible, process};
use crate::setup::Setup;

/// redb grows a file by more than it needs at once.
const LEAST_FREE_BYTES: u64 = 4 << 20;

/// The result of one check.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    pub name: &'static str,
    /// `false`: sessions cannot open until this is mended.
    pub ok: bool,
    pub detail: String,
    /// What would mend or improve it. Empty if nothing would, or if `detail` says it.
    pub remedy: String,
}

/// Starts a browser as a session would, and ends it again.
pub async fn diagnose(config: &Config) -> Vec<Finding> {
    diagnose_setup(&config.clone().into()).await
}

/// The same, on the setup's desktop if it has one.
pub async fn diagnose_setup(setup: &Setup) -> Vec<Finding> {
    let installation = match Installation::inspect(setup).await {
        Ok(installation) => installation,
        Err(failure) => return vec![broken(failure.message)],
    };
    let launched = async {
        let scratch = Scratch::create(&std::env::temp_dir())?;
        let usual = installation.character(&SessionPolicy::default());
        installation.clone().launch(scratch, None, &usual).await
    };
    match launched.await {
        Ok(fresh) => fresh.browser.kill().await,
        Err(failure) => return vec![broken(failure.message)],
    }

    let found = format!("{} at {}", installation.version, installation.executable);
    let browser = working("browser", found, "");
    let isolation = match &installation.sandbox {
        Ok(_) => working("isolation", "bubblewrap", ""),
        Err(why) => working(
            "isolation",
            format!("none, so only the proxy confines the browser: {why}"),
            &sandbox_remedy(why),
        ),
    };

    let (state, remedy) = match (installation.chromium_sandbox, chromium_sandbox_possible()) {
        (true, _) => ("on", ""),
        (false, true) => ("off", "Remove `chromium_sandbox = false` under [host]."),
        (false, false) => (
            "off, since it cannot run as root",
            "Run the host as an ordinary user.",
        ),
    };
    let own = working("chromium sandbox", state, remedy);
    vec![
        browser,
        isolation,
        own,
        limits(installation.sandbox.as_ref().ok()),
    ]
}

/// A cgroup is the host's own process's, so only a running host can report one.
fn limits(sandbox: Option<&Sandbox>) -> Finding {
    let files = process::descriptor_limit();
    let storage = match sandbox.map(Sandbox::temporary_bytes) {
        Some(Some(bytes)) => format!("{} MiB each for /tmp and a profile in memory", bytes >> 20),
        Some(None) => "no limit on temporary files, which needs bubblewrap 0.7".to_owned(),
        None => "no limit on temporary files, which needs the sandbox".to_owned(),
    };
    // Below its heading, the list has a line for each device.
    let swap = match std::fs::read_to_string("/proc/swaps").map(|list| list.lines().count()) {
        Ok(..=1) => "no swap, since this machine has none",
        _ => "swap may be used, unless the host has a delegated cgroup",
    };
    let (rest, remedy) = match sandbox {
        Some(_) => (
            "memory, CPU and processes are limited only on a host with a delegated cgroup",
            "The packaged service has one. Elsewhere: systemd-run --user --scope -p Delegate=yes countersign up",
        ),
        None => ("no limit on memory, CPU and processes", ""),
    };

    let detail =
        format!("{files} open files a process, and no core dumps\n{storage}\n{swap}\n{rest}");
    working("limits", detail, remedy)
}

/// Whether the file system that holds `path` has next to no room or no free inode.
pub fn disk_is_full(path: &Path) -> bool {
    rustix::fs::statvfs(path).is_ok_and(|disk| {
        // A file system without such a limit reports a total of 0.
        let free_bytes = disk.f_bavail.saturating_mul(disk.f_frsize);
        (disk.f_blocks > 0 && free_bytes < LEAST_FREE_BYTES)
            || (disk.f_files > 0 && disk.f_favail == 0)
    })
}

fn working(name: &'static str, detail: impl Into<String>, remedy: &str) -> Finding {
    Finding {
        name,
        ok: true,
        detail: detail.into(),
        remedy: remedy.into(),
    }
}

fn broken(detail: String) -> Finding {
    Finding {
        name: "browser",
        ok: false,
        detail,
        remedy: String::new(),
    }
}
