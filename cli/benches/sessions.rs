//! What a session costs: the time to open one, cold and from a warm spare, and how many fit in a
//! gigabyte.
//!
//! `$COUNTERSIGN_PROGRAM` names another binary to measure, and `$COUNTERSIGN_BROWSER` the browser.

use std::error::Error;
use std::process::Stdio;
use std::time::{Duration, Instant};

use countersign_client::{Agent, Home, Session, action};
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::time::sleep;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const OPENINGS: usize = 5;
const SESSIONS: u64 = 10;
/// Long enough for a spare to start, and for a browser to finish what it does after it has started.
const REST: Duration = Duration::from_millis(1500);

/// `countersign up` with its default isolation.
struct Up {
    agent: Agent,
    child: Child,
    pid: u32,
    _folder: tempfile::TempDir,
}

#[tokio::main]
async fn main() -> Result<()> {
    let site = serve_catalogue().await?;
    let up = Up::start(&site, true).await?;
    let warm = up.median_opening().await?;
    up.stop().await?;
    let up = Up::start(&site, false).await?;
    let cold = up.median_opening().await?;
    for (until, (cold, warm)) in ["open", "first snapshot"]
        .into_iter()
        .zip(cold.into_iter().zip(warm))
    {
        let share = warm.div_duration_f64(cold);
        println!(
            "{until:17} {} ms cold, {} ms warm ({share:.2} of cold)",
            cold.as_millis(),
            warm.as_millis()
        );
    }

    let mut sessions = vec![up.show(&site).await?];
    sleep(REST).await;
    let first = memory_kb(up.pid);
    for _ in 1..SESSIONS {
        sessions.push(up.show(&site).await?);
    }
    sleep(REST).await;
    let all = memory_kb(up.pid);
    let each = all.saturating_sub(first) / (SESSIONS - 1);
    println!(
        "one session       {} MiB, with broker and host",
        first >> 10
    );
    println!("{SESSIONS} sessions       {} MiB", all >> 10);
    println!(
        "each further one  {} MiB ({:.1} a GiB)",
        each >> 10,
        f64::from(1 << 20) / each as f64
    );
    up.stop().await
}

impl Up {
    async fn start(site: &str, warm_spare: bool) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let (home, config) = (
            Home::at(folder.path().join("home")),
            folder.path().join("config.toml"),
        );
        std::fs::write(&config, format!("[host]\nwarm_spare = {warm_spare}\n"))?;
        let program = std::env::var_os("COUNTERSIGN_PROGRAM")
            .unwrap_or(env!("CARGO_BIN_EXE_countersign").into());
        let mut up = Command::new(program);
        up.args([
            "up",
            "--json",
            "--listen",
            "127.0.0.1:0",
            "--allow",
            site,
            "--config",
        ])
        .arg(config);
        up.env("COUNTERSIGN_LOG", "warn");
        let mut child = up
            .env("COUNTERSIGN_HOME", home.path())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        BufReader::new(child.stdout.as_mut().ok_or("no output")?)
            .read_line(&mut String::new())
            .await?;
        let pid = child.id().ok_or("`up` has ended")?;
        Ok(Self {
            agent: Agent::new(home.connect("agent").await?),
            child,
            pid,
            _folder: folder,
        })
    }

    /// The time until a session is open, and until it has also given its first snapshot.
    async fn median_opening(&self) -> Result<[Duration; 2]> {
        let (mut opened, mut seen) = (Vec::new(), Vec::new());
        for _ in 0..OPENINGS {
            sleep(REST).await;
            let started = Instant::now();
            let session = self.agent.open("default").await?;
            opened.push(started.elapsed());
            session.snapshot().await?;
            seen.push(started.elapsed());
            session.close().await?;
        }
        Ok([opened, seen].map(|mut times| *times.select_nth_unstable(OPENINGS / 2).1))
    }

    async fn show(&self, site: &str) -> Result<Session> {
        let session = self.agent.open("default").await?;
        let _ = session.act(action::navigate(site)).await?.succeeded()?;
        Ok(session)
    }

    async fn stop(mut self) -> Result<()> {
        kill_process(
            Pid::from_raw(self.pid.try_into()?).ok_or("no process")?,
            Signal::TERM,
        )?;
        self.child.wait().await?;
        Ok(())
    }
}

async fn serve_catalogue() -> Result<String> {
    let rows = (0..50)
        .map(|n| format!("<tr><td><a href=/{n}>Item {n}</a><td>${n}.99<td><button>Buy</button>"));
    let page = axum::response::Html(format!(
        "<!doctype html><table>{}</table>",
        rows.collect::<String>()
    ));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let origin = format!("http://{}", listener.local_addr()?);
    tokio::spawn(async move {
        axum::serve(
            listener,
            axum::Router::new().fallback(move || std::future::ready(page)),
        )
        .await
    });
    Ok(origin)
}

/// The proportional set size of a process and all below it, in which a shared page counts once.
fn memory_kb(pid: u32) -> u64 {
    let rollup = std::fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).unwrap_or_default();
    let own = rollup.lines().find_map(|line| {
        line.strip_prefix("Pss:")?
            .split_whitespace()
            .next()?
            .parse()
            .ok()
    });
    let threads = std::fs::read_dir(format!("/proc/{pid}/task"))
        .into_iter()
        .flatten()
        .flatten();
    let children: String = threads
        .filter_map(|thread| std::fs::read_to_string(thread.path().join("children")).ok())
        .collect();
    own.unwrap_or(0)
        + children
            .split_whitespace()
            .filter_map(|child| child.parse().ok())
            .map(memory_kb)
            .sum::<u64>()
}
