//! Runs a browser under bubblewrap: no network but its proxy, and no files but the system's and its
//! own.

mod cgroup;
#[cfg(target_os = "linux")]
mod namespace;
mod online;

use std::ffi::OsString;
use std::io::{self, Write};
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

pub(crate) use cgroup::Cgroup;
pub use cgroup::Cgroups;
use tokio::io::AsyncReadExt;

use crate::config::ResourceLimits;
use crate::launch::process::{self, Process};
use crate::launch::{Character, Executable, Launch, locate};

/// The proxy's port in the sandbox's own network.
pub(crate) const PROXY_PORT: u16 = 1080;

pub(crate) const NOT_INSTALLED: &str = "bubblewrap is not installed";

const SETUP_TIMEOUT: Duration = Duration::from_secs(20);
/// Chromium keeps its shared memory in /tmp, and cannot draw a page with much less.
const LEAST_TEMPORARY_BYTES: u64 = 128 << 20;

/// All that a browser sees of the machine, read-only.
const SYSTEM: &[&str] = &[
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/etc/alternatives",
    "/etc/ca-certificates",
    "/etc/chromium",
    "/etc/chromium.d",
    "/etc/fonts",
    "/etc/ld.so.cache",
    "/etc/localtime",
    "/etc/opt/chrome",
    "/etc/pki/ca-trust",
    "/etc/ssl/certs",
    "/etc/timezone",
    "/sys/devices/system/cpu",
    "/var/cache/fontconfig",
];

/// A bubblewrap that has been seen to run the browser.
#[derive(Clone, Debug)]
pub struct Sandbox {
    bwrap: PathBuf,
    /// Folders to cover up, should they lie inside a visible one.
    private: Vec<PathBuf>,
    cgroups: Option<Cgroups>,
    /// The size of each file system in memory. `None`: this bubblewrap cannot set one.
    temporary_bytes: Option<u64>,
    /// `None` where the kernel takes no seccomp filter.
    filter: Option<Vec<u8>>,
}

impl Sandbox {
    /// Runs `browser --version` in a sandbox, and gives what it printed. The error says why that
    /// failed.
    pub async fn probe(browser: &Executable) -> Result<(Self, String), String> {
        let bwrap = locate(Path::new("bwrap")).ok_or(NOT_INSTALLED)?;
        let mut sandbox = Self {
            bwrap,
            private: Vec::new(),
            cgroups: None,
            temporary_bytes: Some(temporary_bytes(ResourceLimits::default())),
            filter: online::filter(),
        };

        // An older bubblewrap or kernel still confines the browser, without what it lacks.
        loop {
            let version = tokio::time::timeout(SETUP_TIMEOUT, sandbox.version(browser)).await;
            let why = match version.map_err(|_| "the browser does not answer under bubblewrap")? {
                Ok(version) => return Ok((sandbox, version)),
                Err(error) => error.to_string(),
            };
            let lacks_size = why.contains("--size") && sandbox.temporary_bytes.take().is_some();
            let lacks_filter = why.contains("SECCOMP") && sandbox.filter.take().is_some();
            if !lacks_size && !lacks_filter {
                return Err(why);
            }
        }
    }

    pub(crate) fn sized_for(mut self, limits: ResourceLimits) -> Self {
        self.temporary_bytes = self.temporary_bytes.map(|_| temporary_bytes(limits));
        self
    }

    pub(crate) fn temporary_bytes(&self) -> Option<u64> {
        self.temporary_bytes
    }

    /// Keeps these folders from each browser, wherever they lie.
    pub fn hiding(self, private: &[PathBuf]) -> Self {
        let existing = private.iter().filter_map(|it| it.canonicalize().ok());
        let private = existing.collect();
        Self { private, ..self }
    }

    /// Gives each browser a cgroup of its own among these.
    pub fn limited_by(self, cgroups: Option<Cgroups>) -> Self {
        Self { cgroups, ..self }
    }

    pub(crate) fn is_limited(&self) -> bool {
        self.cgroups.is_some()
    }

    /// Starts the browser, and gives the only socket that it can reach.
    pub(crate) async fn spawn(
        &self,
        launch: &Launch,
        character: &Character,
        home: &Path,
        writable: &[&PathBuf],
        arguments: &[OsString],
        channel: Vec<OwnedFd>,
    ) -> io::Result<(Process, TcpListener)> {
        let mut command = self.command(&launch.executable, home);
        character.set_environment(&mut command);
        if let Some(display) = &character.display {
            for path in display.authority.iter().chain([&display.socket]) {
                command.arg("--ro-bind").args([path, path]);
            }
            // The X server's cookie is filed under the machine's name.
            let machine = rustix::system::uname();
            command
                .arg("--hostname")
                .arg(&*machine.nodename().to_string_lossy());
        }

        // Each writable folder is a mount of its own, which the browser cannot swap for a link to
        // the host's files.
        command.arg("--ro-bind").args([&launch.folder; 2]);
        for own in writable {
            if **own == launch.profile && launch.has_blank_profile() {
                // Chromium syncs dozens of new databases before its first page, and none of them is
                // to be kept.
                self.mount_in_memory(&mut command, own);
                let file = crate::launch::preferences::FILE;
                let template = launch.profile_template().join(file);
                command.arg("--ro-bind").args([template, own.join(file)]);
            } else {
                command.arg("--bind").args([own, own]);
            }
        }
        self.start(command, &launch.executable, arguments, channel)
            .await
    }

    async fn version(&self, browser: &Executable) -> io::Result<String> {
        // The sandbox waits for a byte, so that it is still there when its socket is made.
        let (hold, mut release) = io::pipe()?;
        let mut command = self.command(browser, Path::new("/tmp"));
        command.args(["--block-fd", "3"]);
        let (process, _listener) = self
            .start(command, browser, &["--version".into()], vec![hold.into()])
            .await?;
        let _ = release.write_all(b"x");
        process.exited().await;
        let words = process.last_words();
        let why = format!("the browser does not run under bubblewrap: {words}");
        version_in(&words).ok_or_else(|| io::Error::other(why))
    }

    fn command(&self, browser: &Executable, home: &Path) -> Command {
        let mut command = Command::new(&self.bwrap);
        process::scrub_environment(&mut command, home);

        command.args(["--unshare-user", "--unshare-pid", "--unshare-net"]);
        command.args(["--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try"]);
        command.args(["--hostname", "browser", "--cap-drop", "ALL"]);
        command.args(["--die-with-parent", "--as-pid-1", "--chdir", "/"]);
        command.args(["--proc", "/proc", "--dev", "/dev", "--remount-ro", "/dev"]);
        self.mount_in_memory(&mut command, Path::new("/tmp"));
        for path in SYSTEM {
            match std::fs::read_link(path) {
                Ok(target) => command.arg("--symlink").arg(target).arg(path),
                Err(_) => command.args(["--ro-bind-try", path, path]),
            };
        }
        let installation = browser.installation();
        let visible = |folder: &Path| {
            folder.starts_with(installation) || SYSTEM.iter().any(|s| folder.starts_with(s))
        };
        command.arg("--ro-bind").args([installation, installation]);
        for folder in &self.private {
            if visible(folder) && !installation.starts_with(folder) {
                self.mount_in_memory(&mut command, folder);
            }
        }
        command
    }

    fn mount_in_memory(&self, command: &mut Command, folder: &Path) {
        if let Some(bytes) = self.temporary_bytes {
            command.arg("--size").arg(bytes.to_string());
        }
        command.arg("--tmpfs").arg(folder);
    }

    async fn start(
        &self,
        mut command: Command,
        browser: &Executable,
        arguments: &[OsString],
        mut descriptors: Vec<OwnedFd>,
    ) -> io::Result<(Process, TcpListener)> {
        if let Some(filter) = &self.filter {
            let (reader, mut writer) = io::pipe()?;
            writer.write_all(filter)?;
            command
                .arg("--seccomp")
                .arg((3 + descriptors.len()).to_string());
            descriptors.push(reader.into());
        }

        let (info, info_writer) = io::pipe()?;
        let info_fd = (3 + descriptors.len()).to_string();
        command.args(["--remount-ro", "/", "--info-fd", &info_fd, "--"]);
        command.arg(browser.path()).args(arguments);
        descriptors.push(info_writer.into());

        let cgroup = self.cgroups.as_ref().map(Cgroups::create).transpose()?;
        let process = Process::spawn(command, descriptors, cgroup).await?;
        match tokio::time::timeout(SETUP_TIMEOUT, connect(&process, info.into())).await? {
            Ok(listener) => Ok((process, listener)),
            Err(error) => {
                process.let_exit().await;
                let words = process.last_words();
                Err(io::Error::other(if words.is_empty() {
                    format!("bubblewrap failed: {error}")
                } else {
                    words
                }))
            }
        }
    }
}

/// Half of its memory for /tmp, and half for a profile.
fn temporary_bytes(limits: ResourceLimits) -> u64 {
    ((u64::from(limits.memory_mb.get()) << 20) / 2).max(LEAST_TEMPORARY_BYTES)
}

/// Picks "Chromium 156.0.8078.73" out of what `--version` printed.
pub(crate) fn version_in(words: &str) -> Option<String> {
    let words: Vec<&str> = words.split_whitespace().collect();
    let is_number = |word: &&str| {
        word.split('.').count() == 4 && word.split('.').all(|n| n.parse::<u32>().is_ok())
    };
    let number = words.iter().position(is_number)?;
    Some(words.get(number.saturating_sub(1)..=number)?.join(" "))
}

/// Learns from bubblewrap which process is the sandbox's first, and opens the proxy's socket beside
/// it.
async fn connect(process: &Process, info: OwnedFd) -> io::Result<TcpListener> {
    #[derive(serde::Deserialize)]
    struct Info {
        #[serde(rename = "child-pid")]
        child: i32,
    }
    let mut text = Vec::new();
    let pipe = tokio::net::unix::pipe::Receiver::from_owned_fd(info)?;
    pipe.take(4096).read_to_end(&mut text).await?;
    let Info { child } = serde_json::from_slice(&text)?;
    #[cfg(target_os = "linux")]
    {
        let pid = rustix::process::Pid::from_raw(child).ok_or(io::ErrorKind::InvalidData)?;
        let pidfd = rustix::process::pidfd_open(pid, rustix::process::PidfdFlags::empty())?;
        process.set_init(pidfd);
        tokio::task::spawn_blocking(move || namespace::listen_beside(child, PROXY_PORT)).await?
    }
    #[cfg(not(target_os = "linux"))]
    {
        let _ = (process, child);
        Err(io::ErrorKind::Unsupported.into())
    }
}
