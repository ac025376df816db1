//! Tells whether this machine can run a host, and what would mend it.

use serde::Serialize;

use crate::browsers::{Installation, Scratch};
use crate::config::Config;
use crate::launch::chromium_sandbox_possible;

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
        installation
            .clone()
            .launch(Scratch::create(&std::env::temp_dir())?, None)
            .await
    };
    match launched.await {
        Ok(fresh) => fresh.browser.kill().await,
        Err(failure) => return vec![broken(failure.message)],
    }
    let browser = working(
        "browser",
        format!("{} at {}", installation.version, installation.executable),
        "",
    );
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
    let name = "chromium sandbox";
    let own = match (installation.chromium_sandbox, chromium_sandbox_possible()) {
        (true, _) => working(name, "on", ""),
        (false, true) => working(
            name,
            "off",
            "Remove `chromium_sandbox = false` under [host].",
        ),
        (false, false) => working(
            name,
            "off, since it cannot run as root",
            "Run the host as an ordinary user.",
        ),
    };
    vec![browser, isolation, own]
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
