//! Starts one Chromium with CDP on a private channel, and makes sure that it ends.

mod character;
mod desktop;
mod executable;
mod flags;
pub(crate) mod preferences;
pub(crate) mod process;
pub mod sandbox;
mod trust;

use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use countersign_proto::Failure;
use countersign_proto::v1::Reason;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

pub(crate) use character::Character;
pub(crate) use desktop::Display;
pub use executable::Executable;
pub(crate) use executable::locate;
use process::Process;

use self::sandbox::Sandbox;
use crate::obstacles;

/// The one folder in [`Launch::folder`], besides its home and profile, that a sandboxed browser can
/// write.
pub const DOWNLOADS: &str = "downloads";

const START_TIMEOUT: Duration = Duration::from_secs(45);
const GREETING: &str = r#"{"id":1,"method":"Browser.getVersion"}"#;
const OPEN_TAB: &str = r#"{"id":2,"method":"Target.createTarget","params":{"url":"about:blank"}}"#;

/// How to start a browser.
#[derive(Clone, Debug)]
pub struct Launch {
    pub executable: Executable,
    /// A folder of the browser's own. The caller removes it once the browser has exited.
    pub folder: PathBuf,
    /// Chromium's user data folder.
    pub profile: PathBuf,
    /// Send all traffic to the socket that [`Browser::take_proxy_listener`] gives.
    pub proxied: bool,
    pub sandbox: Option<Sandbox>,
    pub chromium_sandbox: bool,
    /// Offer WebGL, drawn in software.
    pub webgl: bool,
}

impl Launch {
    /// A browser with a fresh profile, and neither proxy nor bubblewrap.
    pub fn new(executable: Executable, folder: impl Into<PathBuf>) -> Self {
        let folder = folder.into();
        Self {
            executable,
            profile: folder.join("profile"),
            folder,
            proxied: false,
            sandbox: None,
            chromium_sandbox: chromium_sandbox_possible(),
            webgl: false,
        }
    }

    /// Holds the preferences for a profile that the sandbox keeps in memory.
    pub(crate) fn profile_template(&self) -> PathBuf {
        self.folder.join("template")
    }

    /// Whether the profile is empty, and goes with the browser's folder.
    pub(crate) fn has_blank_profile(&self) -> bool {
        let is_empty =
            std::fs::read_dir(&self.profile).is_ok_and(|mut entries| entries.next().is_none());
        is_empty && self.profile.starts_with(&self.folder)
    }
}

/// Chromium refuses to start its own sandbox as root.
pub fn chromium_sandbox_possible() -> bool {
    !rustix::process::geteuid().is_root()
}

/// A running browser. Dropping it kills all of its processes.
#[derive(Debug)]
pub struct Browser {
    process: Process,
    proxy_listener: Option<TcpListener>,
}

impl Browser {
    /// Returns once the browser answers. The stream carries CDP messages both ways, each ended by a
    /// NUL.
    pub async fn launch(launch: &Launch) -> Result<(Self, UnixStream), Failure> {
        Self::launch_as(launch, &Character::default()).await
    }

    pub(crate) async fn launch_as(
        launch: &Launch,
        character: &Character,
    ) -> Result<(Self, UnixStream), Failure> {
        let cannot_start = |error: std::io::Error| {
            let message = format!(
                "The browser {} could not be started: {error}. `countersign doctor` on the host says more.",
                launch.executable
            );
            Failure::new(Reason::DriverIncompatible, message)
        };
        let (browser, mut channel) = Self::spawn(launch, character).await.map_err(cannot_start)?;
        match tokio::time::timeout(START_TIMEOUT, ask(&mut channel, GREETING)).await {
            Ok(Ok(())) => Ok((browser, channel)),
            Ok(Err(_)) => {
                browser.process.let_exit().await;
                Err(exited_early(launch, &browser.process.last_words()))
            }
            Err(_) => {
                browser.kill().await;
                let why = format!("no answer in {} s", START_TIMEOUT.as_secs());
                Err(cannot_start(std::io::Error::other(why)))
            }
        }
    }

    /// The socket on which the browser expects its SOCKS proxy.
    pub fn take_proxy_listener(&mut self) -> Option<TcpListener> {
        self.proxy_listener.take()
    }

    /// The process that leads the browser's process group.
    pub fn id(&self) -> u32 {
        self.process.id()
    }

    pub fn is_running(&self) -> bool {
        self.process.is_running()
    }

    /// Resolves once the browser has ended, for whatever reason.
    pub fn exited(&self) -> impl Future<Output = ()> + Send + use<> {
        self.process.exited()
    }

    /// Ends all of its processes at once, and waits for that.
    pub async fn kill(&self) {
        self.process.kill();
        self.process.exited().await;
    }

    async fn spawn(launch: &Launch, character: &Character) -> std::io::Result<(Self, UnixStream)> {
        let home = launch.folder.join("home");
        let writable = [&home, &launch.profile, &launch.folder.join(DOWNLOADS)];
        writable.iter().try_for_each(std::fs::create_dir_all)?;
        if launch.sandbox.is_some() && launch.has_blank_profile() {
            preferences::write(&launch.profile_template())?;
        } else {
            preferences::write(&launch.profile)?;
        }

        if !character.settings.ca_certificates.is_empty() {
            let (home, certificates) = (home.clone(), character.settings.ca_certificates.clone());
            tokio::task::spawn_blocking(move || trust::write(&home, &certificates)).await??;
        }

        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let channel = vec![theirs.try_clone()?.into(), theirs.into()];

        let browser = if let Some(sandbox) = &launch.sandbox {
            let port = launch.proxied.then_some(sandbox::PROXY_PORT);
            let arguments = flags::all(launch, character, port);
            let (process, listener) = sandbox
                .spawn(launch, character, &home, &writable, &arguments, channel)
                .await?;
            Self {
                process,
                proxy_listener: launch.proxied.then_some(listener),
            }
        } else {
            let bind = || TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
            let listener = launch.proxied.then(bind).transpose()?;
            let address = listener.as_ref().map(TcpListener::local_addr).transpose()?;
            let port = address.map(|address| address.port());

            let mut command = Command::new(launch.executable.path());
            command.args(flags::all(launch, character, port));
            process::scrub_environment(&mut command, &home);
            character.set_environment(&mut command);
            // A killed Chromium leaves its temporary files, so they go with its folder. The full
            // browser puts a socket there, whose path must be short.
            if cfg!(target_os = "linux") {
                command.current_dir(&home).env("TMPDIR", "/proc/self/cwd");
            }
            Self {
                process: Process::spawn(command, channel, None).await?,
                proxy_listener: listener,
            }
        };
        Ok((browser, UnixStream::from_std(ours)?))
    }
}

/// Opens a blank tab in a browser that has just been launched, which takes as long again as the
/// launch.
pub(crate) async fn open_first_tab(channel: &mut UnixStream) -> std::io::Result<()> {
    tokio::time::timeout(START_TIMEOUT, ask(channel, OPEN_TAB)).await?
}

/// One round trip. Nothing is enabled yet, so the answer is all that the browser sends.
async fn ask(channel: &mut UnixStream, command: &str) -> std::io::Result<()> {
    channel.write_all(format!("{command}\0").as_bytes()).await?;
    let mut buffer = [0; 1024];
    loop {
        match channel.read(&mut buffer).await? {
            0 => return Err(std::io::ErrorKind::UnexpectedEof.into()),
            read if buffer[..read].contains(&0) => return Ok(()),
            _ => {}
        }
    }
}

fn exited_early(launch: &Launch, last_words: &str) -> Failure {
    // Chromium gives the same exit status for every fatal error, so its words are all there is to
    // go by.
    let signs = [
        "No usable sandbox",
        "SUID sandbox",
        "move to new namespace",
        "credentials.cc",
    ];
    let sandbox_failed = signs.iter().any(|sign| last_words.contains(sign));

    let executable = &launch.executable;
    let said = Some(last_words).filter(|words| !words.is_empty());
    let sandbox_failed = launch.chromium_sandbox && sandbox_failed;
    let message = if executable.is_snap() {
        format!("{} It said: {}", obstacles::SNAP, said.unwrap_or("nothing"))
    } else if let Some(advice) = obstacles::user_namespaces().filter(|_| sandbox_failed) {
        format!(
            "The sandbox of {executable} cannot start on this host. {advice}\nIt said: {last_words}"
        )
    } else if sandbox_failed {
        format!(
            "The sandbox of {executable} cannot start on this host. Allow unprivileged user namespaces, or install the package \
             chromium-sandbox; inside a container that isolates the host, you may set `chromium_sandbox = false` \
             under [host]. It said: {last_words}"
        )
    } else {
        format!(
            "The browser {executable} exited before it answered. Check that it is Chromium or Chrome, or name another in \
             $COUNTERSIGN_BROWSER. It said: {}",
            said.unwrap_or("nothing")
        )
    };
    Failure::new(Reason::DriverIncompatible, message)
}
