//! Supplies each session with a browser that no other has used, under the best isolation that this
//! machine offers.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use countersign_proto::{Failure, Reason, files};
use parking_lot::Mutex;
use tokio::net::UnixStream;
use tokio_util::task::AbortOnDropHandle;

use crate::config::{Config, SandboxMode};
use crate::launch::process::{self, Process};
use crate::launch::sandbox::{self, Cgroups, Sandbox};
use crate::launch::{self, Browser, Executable, Launch, chromium_sandbox_possible};

const VERSION_TIMEOUT: Duration = Duration::from_secs(20);

/// The browser that is installed, and how it can be run here.
#[derive(Clone, Debug)]
pub(crate) struct Installation {
    pub executable: Executable,
    pub version: String,
    /// The error says why there is none.
    pub sandbox: Result<Sandbox, String>,
    pub chromium_sandbox: bool,
    webgl: bool,
}

#[derive(Debug)]
pub(crate) struct Browsers {
    pub installation: Installation,
    folder: PathBuf,
    /// `None` inside: there is no spare at the moment. `None` outside: none is wanted.
    spare: Option<Mutex<Option<Spare>>>,
}

type Spare = AbortOnDropHandle<Result<Fresh, Failure>>;

/// A browser that has not loaded anything yet.
#[derive(Debug)]
pub(crate) struct Fresh {
    pub browser: Browser,
    pub channel: UnixStream,
    pub scratch: Scratch,
}

/// The folder of one browser, removed on drop.
#[derive(Debug)]
pub(crate) struct Scratch(PathBuf);

impl Installation {
    pub(crate) async fn inspect(config: &Config) -> Result<Self, Failure> {
        let executable = Executable::find(config.browser.as_deref())?;
        let probed = match config.sandbox {
            SandboxMode::Off => Err("it is turned off under [host]".to_owned()),
            SandboxMode::Auto | SandboxMode::Required => Sandbox::probe(&executable).await,
        };
        let (sandbox, version) = match probed {
            Ok((sandbox, version)) => (Ok(sandbox), version),
            Err(why) => (Err(why), version_of(&executable).await?),
        };
        if let (Err(why), SandboxMode::Required) = (&sandbox, config.sandbox) {
            return Err(no_sandbox("`sandbox = \"required\"` under [host]", why));
        }
        Ok(Self {
            executable,
            version,
            sandbox,
            chromium_sandbox: config.chromium_sandbox && chromium_sandbox_possible(),
            webgl: config.webgl,
        })
    }

    pub(crate) fn isolation(&self) -> &'static str {
        if self.sandbox.is_ok() {
            "bubblewrap"
        } else {
            "none"
        }
    }

    pub(crate) fn has_resource_limits(&self) -> bool {
        self.sandbox.as_ref().is_ok_and(Sandbox::is_limited)
    }

    pub(crate) async fn launch(
        self,
        scratch: Scratch,
        profile: Option<PathBuf>,
    ) -> Result<Fresh, Failure> {
        let launch = Launch {
            executable: self.executable,
            folder: scratch.0.clone(),
            profile: profile.unwrap_or_else(|| scratch.user_data()),
            proxied: true,
            sandbox: self.sandbox.ok(),
            chromium_sandbox: self.chromium_sandbox,
            webgl: self.webgl,
        };
        let (browser, channel) = Browser::launch(&launch).await?;
        Ok(Fresh {
            browser,
            channel,
            scratch,
        })
    }
}

pub(crate) fn no_sandbox(who: &str, why: &str) -> Failure {
    let message = format!(
        "{who} asks for the sandbox, which this host lacks: {why}. Install bubblewrap (on Debian: `sudo apt-get \
         install bubblewrap`) and allow unprivileged user namespaces."
    );
    Failure::new(Reason::DriverIncompatible, message)
}

impl Browsers {
    /// The caller must hold the host's lock: whatever is in `folder` is taken for a dead host's
    /// leftovers.
    pub(crate) fn new(
        mut installation: Installation,
        config: &Config,
        folder: PathBuf,
    ) -> Result<Self, Failure> {
        for left in fs::read_dir(&folder).into_iter().flatten().flatten() {
            drop(Scratch(left.path()));
        }
        files::private_folder(&folder)?;
        installation.sandbox = installation.sandbox.map(|sandbox| {
            let adopted = Cgroups::delegated().map(|root| Cgroups::adopt(root, config.limits));
            if let Some(Err(error)) = &adopted {
                tracing::warn!(%error, "no resource limits");
            }
            sandbox.limited_by(adopted.and_then(Result::ok))
        });
        let browsers = Self {
            installation,
            folder,
            spare: config.warm_spare.then(Mutex::default),
        };
        browsers.replenish();
        Ok(browsers)
    }

    pub(crate) fn scratch(&self) -> Result<Scratch, Failure> {
        Scratch::create(&self.folder)
    }

    /// A browser with an empty profile: the spare, if there is a live one.
    pub(crate) async fn blank(&self) -> Result<Fresh, Failure> {
        if let Some(fresh) = self.take_spare().await
            && fresh.browser.is_running()
        {
            return Ok(fresh);
        }

        let installation = self.installation.clone();
        installation.launch(self.scratch()?, None).await
    }

    /// Starts a spare, if one is wanted and missing.
    pub(crate) fn replenish(&self) {
        if let Some(spare) = &self.spare {
            spare.lock().get_or_insert_with(|| {
                let (installation, scratch) = (self.installation.clone(), self.scratch());
                AbortOnDropHandle::new(tokio::spawn(async move {
                    let mut fresh = installation.launch(scratch?, None).await?;
                    let opened = launch::open_first_tab(&mut fresh.channel).await;
                    opened.map_err(|error| Failure::internal(error.to_string()))?;
                    Ok(fresh)
                }))
            });
        }
    }

    pub(crate) async fn end_spare(&self) {
        if let Some(fresh) = self.take_spare().await {
            fresh.browser.kill().await;
        }
    }

    async fn take_spare(&self) -> Option<Fresh> {
        let spare = self.spare.as_ref()?.lock().take()?;
        spare.await.ok()?.ok()
    }
}

impl Scratch {
    pub(crate) fn create(parent: &Path) -> Result<Self, Failure> {
        let scratch = Self(parent.join(format!("browser-{:016x}", fastrand::u64(..))));
        files::private_folder(&scratch.0)?;
        Ok(scratch)
    }

    pub(crate) fn user_data(&self) -> PathBuf {
        self.0.join("profile")
    }

    pub(crate) fn downloads(&self) -> PathBuf {
        self.0.join(crate::launch::DOWNLOADS)
    }

    /// A sandboxed browser can read this and not write it.
    pub(crate) fn uploads(&self) -> PathBuf {
        self.0.join("uploads")
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if let Err(error) = fs::remove_dir_all(&self.0) {
            tracing::warn!(folder = %self.0.display(), %error, "a browser's folder is left until the next start");
        }
    }
}

async fn version_of(executable: &Executable) -> Result<String, Failure> {
    let mut command = Command::new(executable.path());
    process::scrub_environment(command.arg("--version"), &std::env::temp_dir());
    let said = match Process::spawn(command, Vec::new(), None).await {
        Ok(process) => {
            let _ = tokio::time::timeout(VERSION_TIMEOUT, process.exited()).await;
            process.last_words()
        }
        Err(error) => error.to_string(),
    };
    sandbox::version_in(&said).ok_or_else(|| {
        let message = format!(
            "{executable} does not answer like Chromium or Chrome. Name another browser in $COUNTERSIGN_BROWSER. Asked \
             for its version, it said: {}",
            if said.is_empty() { "nothing" } else { &said }
        );
        Failure::new(Reason::DriverIncompatible, message)
    })
}
