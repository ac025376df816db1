//! A PostgreSQL server and a PgBouncer of the test's own, from Debian's packages, on free loopback
//! ports.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::TempDir;

use crate::TIMEOUT;

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

pub struct Postgres {
    folder: TempDir,
    port: u16,
    server: Option<Child>,
}

/// PgBouncer with its default settings, but for the mode.
pub struct Pooler {
    port: u16,
    process: Child,
}

impl Postgres {
    pub fn start() -> Self {
        Self::start_with(|_| {})
    }

    /// `prepare` may change the data folder before the server first starts.
    pub fn start_with(prepare: impl FnOnce(&Path)) -> Self {
        let mut postgres = Self {
            folder: TempDir::new().unwrap(),
            port: unused_port(),
            server: None,
        };
        own(postgres.folder.path());
        let mut initdb = postgres.program("initdb");
        let made = initdb.args([
            "--no-sync",
            "--no-locale",
            "-E",
            "UTF8",
            "-A",
            "trust",
            "-U",
            "countersign",
            "-D",
            "data",
        ]);
        let made = made.output().unwrap();
        assert!(
            made.status.success(),
            "initdb failed: {}",
            String::from_utf8_lossy(&made.stderr)
        );
        let data = postgres.folder.path().join("data");
        prepare(&data);
        std::fs::read_dir(&data)
            .unwrap()
            .for_each(|entry| own(&entry.unwrap().path()));
        postgres.resume();
        postgres
    }

    pub fn url(&self) -> String {
        format!("postgres://countersign@127.0.0.1:{}/postgres", self.port)
    }

    /// The line for `[broker]`.
    pub fn config(&self) -> String {
        format!("ledger = \"{}\"", self.url())
    }

    /// Stops it as a crash would: without a checkpoint, so that the next start recovers from the
    /// log.
    pub fn crash(&mut self) {
        if let Some(mut server) = self.server.take() {
            kill_process(Pid::from_child(&server), Signal::QUIT).unwrap();
            server.wait().unwrap();
        }
    }

    pub fn resume(&mut self) {
        let (port, log) = (self.port.to_string(), self.folder.path().join("log"));
        let mut server = self.program("postgres");
        server.args([
            "-D",
            "data",
            "-h",
            "127.0.0.1",
            "-p",
            &port,
            "-k",
            "",
            "-c",
            "shared_buffers=64MB",
        ]);
        self.server = Some(
            server
                .stdout(Stdio::null())
                .stderr(std::fs::File::create(&log).unwrap())
                .spawn()
                .unwrap(),
        );
        let deadline = Instant::now() + TIMEOUT;
        while !std::fs::read_to_string(&log)
            .unwrap()
            .contains("ready to accept connections")
        {
            assert!(
                Instant::now() < deadline,
                "PostgreSQL did not start: {}",
                std::fs::read_to_string(&log).unwrap()
            );
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    /// `mode` is "session" or "transaction".
    pub fn pooler(&self, mode: &str) -> Pooler {
        let port = unused_port();
        // Few connections to the server, so that clients really share them.
        let size = if mode == "transaction" { 4 } else { 60 };
        let settings = format!(
            "[databases]\n* = host=127.0.0.1 port={} user=countersign\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n\
             auth_type = any\npool_mode = {mode}\ndefault_pool_size = {size}\n",
            self.port
        );
        let file = self.folder.path().join(format!("pgbouncer-{port}.ini"));
        std::fs::write(&file, settings).unwrap();

        let mut command = self.program("/usr/sbin/pgbouncer");
        let process = command.arg("--quiet").arg(file).spawn().unwrap();
        let pooler = Pooler { port, process };

        let deadline = Instant::now() + TIMEOUT;
        while std::net::TcpStream::connect(("127.0.0.1", port)).is_err() {
            assert!(Instant::now() < deadline, "PgBouncer did not start");
            std::thread::sleep(Duration::from_millis(20));
        }
        pooler
    }

    /// One of PostgreSQL's programs, such as `pg_dump`.
    pub fn program(&self, name: &str) -> Command {
        let versions = std::fs::read_dir("/usr/lib/postgresql")
            .into_iter()
            .flatten()
            .flatten();
        let debian = versions
            .map(|version| version.path().join("bin").join(name))
            .filter(|path| path.exists())
            .max();
        let mut command = Command::new(debian.unwrap_or_else(|| PathBuf::from(name)));
        if geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command.current_dir(self.folder.path());
        command
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.crash();
    }
}

impl Pooler {
    pub fn url(&self) -> String {
        format!("postgres://countersign@127.0.0.1:{}/postgres", self.port)
    }
}

impl Drop for Pooler {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// A port below the range from which the system picks, so that nothing else takes it while its
/// server restarts.
pub fn unused_port() -> u16 {
    let mut ports = std::iter::repeat_with(|| fastrand::u16(12_000..32_000));
    ports
        .find(|port| std::net::TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .unwrap()
}

fn own(path: &Path) {
    if geteuid().is_root() {
        std::os::unix::fs::chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
    }
}
