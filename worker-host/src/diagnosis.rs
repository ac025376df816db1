//! Tells whether this machine can run a host, and what would mend it.

use std::path::Path;

use serde::Serialize;

use crate::browsers::{Installation, Scratch};
use crate::config::Config;
use crate::launch::chromium_sandbox_possible;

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
    let installation = match Installation::inspect(config).await {
        Ok(installation) => installation,
        Err(failure) => return vec![broken(failure.message)],
    };
    let launched = async {
        let scratch = Scratch::create(&std::env::temp_dir())?;
        installation.clone().launch(scratch, None).await
    };
    match launched.await {
        Ok(fresh) => fresh.browser.kill().await,
        Err(failure) => return vec![broken(failure.message)],
    }

    let found = format!("{} at {}", installation.version, installation.executable);
    let browser = working("browser", found, "");
    // Resource limits depend on the cgroup of the host's own process, so only a running host can
    // report them.
    let isolation = match &installation.sandbox {
        Ok(_) => working("isolation", "bubblewrap", ""),
        Err(why) => working(
            "isolation",
            format!("none, so only the proxy confines the browser: {why}"),
            "Install bubblewrap (on Debian: `sudo apt-get install bubblewrap`), and allow unprivileged user namespaces.",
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
    vec![browser, isolation, own]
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
