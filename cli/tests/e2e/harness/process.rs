//! Runs the binary, and looks at the processes that it starts.

use std::path::PathBuf;
use std::process::Stdio;

use countersign_client::Home;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::NamedTempFile;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};
use tokio::time::timeout;

use super::TIMEOUT;

/// The binary under test: the one that Cargo has built, unless `COUNTERSIGN_PROGRAM` names another.
pub fn program() -> PathBuf {
    std::env::var_os("COUNTERSIGN_PROGRAM")
        .map_or_else(|| env!("CARGO_BIN_EXE_countersign").into(), PathBuf::from)
}

/// The binary in this home, with none of the developer's own settings but the choice of browser.
pub fn command(home: &Home, arguments: &[&str]) -> Command {
    let mut command = Command::new(program());
    for name in std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
        let ours = ["COUNTERSIGN_", "OTEL_", "RUST_LOG", "CLICOLOR"]
            .iter()
            .any(|prefix| name.starts_with(prefix));
        if ours && name != "COUNTERSIGN_BROWSER" {
            command.env_remove(name);
        }
    }
    command
        .args(arguments)
        .env("COUNTERSIGN_HOME", home.path())
        .kill_on_drop(true);
    command
}

/// A command that has ended.
#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub async fn run(mut command: Command, input: &str) -> Ran {
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    // A command that fails early may never read it.
    let _ = child
        .stdin
        .take()
        .unwrap()
        .write_all(input.as_bytes())
        .await;
    let output = timeout(TIMEOUT, child.wait_with_output())
        .await
        .expect("the command hung")
        .unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(!stderr.contains("panicked"), "{stderr}");
    Ran {
        code: output.status.code(),
        stdout,
        stderr,
    }
}

impl Ran {
    #[track_caller]
    pub fn succeeded(self) -> Self {
        self.exited(0)
    }

    #[track_caller]
    pub fn exited(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}{}", self.stdout, self.stderr);
        self
    }

    /// Checks that it failed, with a message that holds each of `words`.
    #[track_caller]
    pub fn failed_saying(self, words: &[&str]) {
        assert!(self.code.is_some_and(|code| code != 0), "{self:?}");
        for word in words {
            assert!(
                self.stderr.contains(word) || self.stdout.contains(word),
                "no {word:?} in {self:?}"
            );
        }
    }

    /// Standard output, which must be exactly one JSON value.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

/// A process that has printed `ready ADDRESS`. It is killed when dropped, and a failed test shows
/// its log.
pub struct Service {
    pub address: String,
    pub pid: u32,
    child: Child,
    log: NamedTempFile,
}

impl Service {
    pub async fn start(mut command: Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(log.reopen().unwrap())
            .kill_on_drop(true);
        let mut child = command.spawn().unwrap();
        let mut stdout = BufReader::new(child.stdout.take().unwrap());
        let mut service = Self {
            address: String::new(),
            pid: child.id().unwrap(),
            child,
            log,
        };
        let mut line = String::new();
        timeout(TIMEOUT, stdout.read_line(&mut line))
            .await
            .expect("the service never became ready")
            .unwrap();
        service.address = line
            .trim()
            .strip_prefix("ready ")
            .expect("the service ended before it was ready")
            .into();
        service
    }

    /// What it has written to standard error.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.log.path()).unwrap_or_default()).into()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.pid as i32).unwrap(), signal).unwrap();
    }

    /// `kill -9`.
    pub async fn kill(&mut self) {
        let _ = self.child.kill().await;
        assert!(!self.log().contains("panicked"));
    }

    /// Sends SIGTERM, and checks that it ends cleanly.
    pub async fn stop(&mut self) {
        self.signal(Signal::TERM);
        assert!(
            timeout(TIMEOUT, self.child.wait())
                .await
                .expect("the service did not stop")
                .unwrap()
                .success()
        );
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            let last: Vec<_> = log
                .lines()
                .skip(log.lines().count().saturating_sub(40))
                .collect();
            eprintln!(
                "--- the end of the log of process {} ---\n{}",
                self.pid,
                last.join("\n")
            );
        }
        // Its folder is removed next, which only works once it has stopped writing there.
        if self.child.start_kill().is_ok() {
            while matches!(self.child.try_wait(), Ok(None)) {
                std::thread::sleep(std::time::Duration::from_millis(2));
            }
        }
    }
}

/// The processes below `pid`, with their command lines.
pub fn descendants(pid: u32) -> Vec<(u32, String)> {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task"))
        .into_iter()
        .flatten()
        .flatten();
    let lists: Vec<_> = threads
        .filter_map(|thread| std::fs::read_to_string(thread.path().join("children")).ok())
        .collect();
    let children = lists
        .iter()
        .flat_map(|list| list.split_whitespace())
        .map(|child| child.parse::<u32>().unwrap());
    let described = |child| {
        let line = std::fs::read_to_string(format!("/proc/{child}/cmdline")).unwrap_or_default();
        std::iter::once((child, line.replace('\0', " "))).chain(descendants(child))
    };
    children.flat_map(described).collect()
}

/// The main process of each browser below `pid`.
pub fn browsers_under(pid: u32) -> Vec<u32> {
    let is_main = |(pid, line): &(u32, String)| {
        line.contains("--remote-debugging-pipe")
            && !line.contains("--type=")
            && status_field(*pid, "Name") != "bwrap"
    };
    descendants(pid)
        .into_iter()
        .filter(is_main)
        .map(|(pid, _)| pid)
        .collect()
}

/// `kill -9` of a process from [`descendants`].
pub fn kill(pid: u32) {
    let _ = kill_process(Pid::from_raw(pid as i32).unwrap(), Signal::KILL);
}

pub fn is_running(pid: u32) -> bool {
    !matches!(status_field(pid, "State").as_str(), "" | "Z" | "X")
}

/// The first word of a line of `/proc/PID/status`; empty once the process is gone.
pub fn status_field(pid: u32, name: &str) -> String {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let value = status.lines().find_map(|line| {
        line.strip_prefix(name)?
            .strip_prefix(':')?
            .split_whitespace()
            .next()
    });
    value.unwrap_or_default().into()
}
