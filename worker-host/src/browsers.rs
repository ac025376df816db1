//! Supplies each session with a browser that no other has used, under the best isolation that this
//! machine offers.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use countersign_proto::v1::{BrowserSettings, SessionPolicy};
use countersign_proto::{Failure, Reason, files};
use parking_lot::Mutex;
use tokio::net::UnixStream;
use tokio_util::task::AbortOnDropHandle;

use crate::config::{Config, SandboxMode};
use crate::launch::process::{self, Process};
use crate::launch::sandbox::{self, Cgroups, Sandbox};
use crate::launch::{
    self, Browser, Character, Display, Executable, Launch, chromium_sandbox_possible,
};
use crate::obstacles;
use crate::setup::Setup;

const VERSION_TIMEOUT: Duration = Duration::from_secs(20);
const EXPECTED_WITHIN: Duration = Duration::from_secs(10);
const IS_SNAP: &str = "the browser is a Snap";

/// The browser that is installed, and how it can be run here.
#[derive(Clone, Debug)]
pub(crate) struct Installation {
    pub executable: Executable,
    pub version: String,
    /// The error says why there is none.
    pub sandbox: Result<Sandbox, String>,
    pub chromium_sandbox: bool,
    webgl: bool,
    headed: bool,
    display: Option<Display>,
}

#[derive(Debug)]
pub(crate) struct Browsers {
    pub installation: Installation,
    folder: PathBuf,
    spare: Mutex<Option<Spare>>,
    /// A spare that is taken is replaced.
    keeps_spare: bool,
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
    pub(crate) async fn inspect(setup: &Setup) -> Result<Self, Failure> {
        let (config, headed) = (&setup.config, setup.environment.headed);
        let executable = Executable::find_for(config.browser.as_deref(), headed)?;
        let display = headed.then(|| Display::find(setup.environment.display.as_deref()));
        let display = display.transpose()?.flatten();

        let probed = match config.sandbox {
            SandboxMode::Off => Err("it is turned off under [host]".to_owned()),
            _ if executable.is_snap() => Err(IS_SNAP.to_owned()),
            SandboxMode::Auto | SandboxMode::Required => Sandbox::probe(&executable).await,
        };
        let (sandbox, version) = match probed {
            Ok((sandbox, version)) => (Ok(sandbox.sized_for(config.limits)), version),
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
            headed,
            display,
        })
    }

    pub(crate) fn character(&self, policy: &SessionPolicy) -> Character {
        let viewport = (policy.viewport_width, policy.viewport_height);
        Character {
            settings: policy.browser.clone().unwrap_or_default(),
            version: self.version.rsplit(' ').next().unwrap_or_default().into(),
            window: self.headed.then_some(viewport),
            display: self.display.clone(),
        }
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
        character: &Character,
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
        let (browser, channel) = Browser::launch_as(&launch, character).await?;
        Ok(Fresh {
            browser,
            channel,
            scratch,
        })
    }
}

pub(crate) fn no_sandbox(who: &str, why: &str) -> Failure {
    let remedy = sandbox_remedy(why);
    let message = format!("{who} asks for the sandbox, which this host lacks: {why}. {remedy}");
    Failure::new(Reason::DriverIncompatible, message)
}

/// `why` is an [`Installation`]'s reason for having no sandbox.
pub(crate) fn sandbox_remedy(why: &str) -> String {
    let install = "Install bubblewrap (on Debian: `sudo apt-get install bubblewrap`)";
    match obstacles::user_namespaces() {
        _ if why == IS_SNAP => obstacles::SNAP.to_owned(),
        Some(advice) if why == sandbox::NOT_INSTALLED => format!("{install}.\n{advice}"),
        Some(advice) => advice,
        None => format!("{install}, and allow unprivileged user namespaces."),
    }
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
            spare: Mutex::default(),
            keeps_spare: config.warm_spare,
        };
        browsers.replenish();
        Ok(browsers)
    }

    pub(crate) fn scratch(&self) -> Result<Scratch, Failure> {
        Scratch::create(&self.folder)
    }

    /// A browser with an empty profile: the spare, if there is a live one and it fits.
    pub(crate) async fn blank(&self, character: &Character) -> Result<Fresh, Failure> {
        if character.settings == BrowserSettings::default()
            && let Some(fresh) = self.take_spare().await
            && fresh.browser.is_running()
        {
            return Ok(fresh);
        }

        let installation = self.installation.clone();
        installation.launch(self.scratch()?, None, character).await
    }

    /// Starts a spare, if one is wanted and missing.
    pub(crate) fn replenish(&self) {
        if self.keeps_spare {
            self.start_spare();
        }
    }

    /// Has a browser ready for a session that comes soon, and ends it if none does.
    pub(crate) async fn expect_session(&self) {
        self.start_spare();
        tokio::time::sleep(EXPECTED_WITHIN).await;
        if !self.keeps_spare {
            self.end_spare().await;
        }
    }

    fn start_spare(&self) {
        // A headed spare would be a stray window.
        if self.installation.headed {
            return;
        }
        self.spare.lock().get_or_insert_with(|| {
            let (installation, scratch) = (self.installation.clone(), self.scratch());
            AbortOnDropHandle::new(tokio::spawn(async move {
                let usual = installation.character(&SessionPolicy::default());
                let mut fresh = installation.launch(scratch?, None, &usual).await?;
                let opened = launch::open_first_tab(&mut fresh.channel).await;
                opened.map_err(|error| Failure::internal(error.to_string()))?;
                Ok(fresh)
            }))
        });
    }

    pub(crate) async fn end_spare(&self) {
        if let Some(fresh) = self.take_spare().await {
            fresh.browser.kill().await;
        }
    }

    async fn take_spare(&self) -> Option<Fresh> {
        let spare = self.spare.lock().take()?;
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
        if executable.is_snap() {
            return Failure::new(Reason::DriverIncompatible, obstacles::SNAP);
        }
        let message = format!(
            "{executable} does not answer like Chromium or Chrome. Name another browser in $COUNTERSIGN_BROWSER. Asked \
             for its version, it said: {}",
            if said.is_empty() { "nothing" } else { &said }
        );
        Failure::new(Reason::DriverIncompatible, message)
    })
}
