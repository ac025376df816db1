//! A child process and all that it starts, none of which outlives its handle or this process.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::process::{Pid, Resource, Rlimit, Signal, WaitId, WaitIdOptions};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use crate::launch::sandbox::Cgroup;

const LAST_WORDS_BYTES: usize = 1500;
/// As many as Chromium asks for on a desktop.
const MOST_DESCRIPTORS: u64 = 8192;
const STRAGGLER_WAIT: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub(crate) struct Process {
    id: u32,
    shared: Arc<Shared>,
}

#[derive(Debug, Default)]
struct Shared {
    /// The group's leader, until it is reaped and its id could be given to a stranger.
    leader: Mutex<Option<Pid>>,
    /// A pidfd of the first process of the sandbox's PID namespace.
    #[cfg_attr(not(target_os = "linux"), allow(dead_code))]
    init: Mutex<Option<OwnedFd>>,
    last_words: Mutex<Vec<u8>>,
    reaped: CancellationToken,
    /// Every process that shared the output pipe has closed it.
    silent: CancellationToken,
}

/// Leaves a child none of this process's variables, which may hold credentials or name another
/// proxy.
pub(crate) fn scrub_environment(command: &mut Command, home: &Path) {
    command.env_clear().env("HOME", home);
    command.env("PATH", "/usr/local/bin:/usr/bin:/bin");
    for name in ["LANG", "LANGUAGE", "LC_ALL", "TZ"] {
        if let Some(value) = std::env::var_os(name) {
            command.env(name, value);
        }
    }
}

/// How many files each process of a browser may have open.
pub(crate) fn descriptor_limit() -> u64 {
    let own = rustix::process::getrlimit(Resource::Nofile).maximum;
    own.map_or(MOST_DESCRIPTORS, |own| own.min(MOST_DESCRIPTORS))
}

impl Process {
    /// Runs `command` as the leader of a new session. It gets `descriptors` as 3, 4 and so on.
    pub(crate) async fn spawn(
        mut command: Command,
        descriptors: Vec<OwnedFd>,
        cgroup: Option<Cgroup>,
    ) -> io::Result<Self> {
        let (output, writer) = io::pipe()?;
        command.stdin(Stdio::null());
        command.stdout(writer.try_clone()?).stderr(writer);
        let procs_file = cgroup.as_ref().map(Cgroup::procs_file).transpose()?;
        prepare_child(&mut command, descriptors, procs_file)?;
        let output = pipe::Receiver::from_owned_fd(output.into())?;

        let shared = Arc::<Shared>::default();
        tokio::spawn(keep_last_words(output, shared.clone()));
        let (started, start) = oneshot::channel();
        // The parent-death signal fires when the spawning thread ends, so that thread must live as
        // long as the child.
        std::thread::Builder::new()
            .name("browser".into())
            .spawn(move || supervise(command, shared, cgroup, started))?;
        start.await.map_err(io::Error::other)?
    }

    pub(crate) fn id(&self) -> u32 {
        self.id
    }

    /// From now on, kills by way of the namespace's first process: the kernel then ends and reaps
    /// all the others before the leader exits, so nothing is left for this machine's init to
    /// collect.
    #[cfg(target_os = "linux")]
    pub(crate) fn set_init(&self, pidfd: OwnedFd) {
        *self.shared.init.lock() = Some(pidfd);
    }

    pub(crate) fn is_running(&self) -> bool {
        !self.shared.reaped.is_cancelled()
    }

    pub(crate) fn kill(&self) {
        #[cfg(target_os = "linux")]
        if let Some(init) = &*self.shared.init.lock()
            && rustix::process::pidfd_send_signal(init, Signal::KILL).is_ok()
        {
            // A stopped leader would never notice.
            return self.shared.signal_group(Signal::CONT);
        }
        self.shared.signal_group(Signal::KILL);
    }

    pub(crate) fn exited(&self) -> impl Future<Output = ()> + Send + use<> {
        let shared = self.shared.clone();
        async move {
            shared.reaped.cancelled().await;
            let _ = tokio::time::timeout(STRAGGLER_WAIT, shared.silent.cancelled()).await;
        }
    }

    /// Gives a failing process a moment to say why, then ends it.
    pub(crate) async fn let_exit(&self) {
        let _ = tokio::time::timeout(STRAGGLER_WAIT, self.exited()).await;
        self.kill();
        self.exited().await;
    }

    /// The end of its output, on one line.
    pub(crate) fn last_words(&self) -> String {
        String::from_utf8_lossy(&self.shared.last_words.lock())
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

impl Shared {
    fn signal_group(&self, signal: Signal) {
        if let Some(leader) = *self.leader.lock() {
            let _ = rustix::process::kill_process_group(leader, signal);
        }
    }
}

fn supervise(
    mut command: Command,
    shared: Arc<Shared>,
    cgroup: Option<Cgroup>,
    started: oneshot::Sender<io::Result<Process>>,
) {
    let spawned = command.spawn();
    // It holds the child's ends of the pipes, which must close with the child.
    drop(command);
    let mut child = match spawned {
        Ok(child) => child,
        Err(error) => return drop(started.send(Err(error))),
    };
    let leader = Pid::from_child(&child);
    *shared.leader.lock() = Some(leader);
    let _ = started.send(Ok(Process {
        id: child.id(),
        shared: shared.clone(),
    }));

    // Left unreaped, the leader keeps the group's id reserved while the rest of the group is
    // killed.
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
    let _ = rustix::io::retry_on_intr(|| rustix::process::waitid(WaitId::Pid(leader), options));
    shared.signal_group(Signal::KILL);
    *shared.leader.lock() = None;
    let _ = child.wait();
    drop(cgroup);
    shared.reaped.cancel();
}

async fn keep_last_words(mut output: pipe::Receiver, shared: Arc<Shared>) {
    let mut buffer = [0; 4096];
    while let Ok(read @ 1..) = output.read(&mut buffer).await {
        let mut words = shared.last_words.lock();
        words.extend_from_slice(&buffer[..read]);
        let excess = words.len().saturating_sub(LAST_WORDS_BYTES);
        words.drain(..excess);
    }
    shared.silent.cancel();
}

#[allow(unsafe_code)]
fn prepare_child(
    command: &mut Command,
    descriptors: Vec<OwnedFd>,
    cgroup: Option<OwnedFd>,
) -> io::Result<()> {
    // Moved out of the way first, so that placing one cannot overwrite the next.
    let sources = descriptors
        .iter()
        .map(|fd| rustix::io::fcntl_dupfd_cloexec(fd, 16))
        .collect::<Result<Vec<_>, _>>()?;
    // A core dump would hold secrets and cookies.
    let limits = [(Resource::Nofile, descriptor_limit()), (Resource::Core, 0)];
    let in_child = move || {
        if let Some(cgroup) = &cgroup {
            rustix::io::write(cgroup, b"0")?;
        }
        rustix::process::setsid()?;
        #[cfg(target_os = "linux")]
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
        for (source, target) in sources.iter().zip(3..) {
            // SAFETY: `source` is open, and the child uses nothing that `target` may have named in
            // the parent.
            if unsafe { libc::dup2(source.as_raw_fd(), target) } < 0 {
                return Err(io::Error::last_os_error());
            }
        }
        for (resource, most) in limits {
            let (current, maximum) = (Some(most), Some(most));
            rustix::process::setrlimit(resource, Rlimit { current, maximum })?;
        }
        Ok(())
    };
    // SAFETY: the closure only makes system calls; it neither allocates nor locks.
    unsafe { command.pre_exec(in_child) };
    Ok(())
}
