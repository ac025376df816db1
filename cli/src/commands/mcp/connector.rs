//! Connects an MCP server to its broker, and starts a local `up` if there is none.
//!
//! Each MCP server holds a shared lock on one file in the home. An `up` that one of them started
//! waits for the exclusive lock, so it serves them all and ends with the last, however that one
//! ends.

use std::fs::File;
use std::process::Stdio;
use std::time::Duration;

use countersign_broker::Profile;
use countersign_client::{Agent, Failure, Home, Reason, Result};
use countersign_proto::files::{private_file, private_folder, unwritable, write_private};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::sync::OnceCell;

use crate::access::Access;
use crate::local::{ConfigFile, FIRST_CONFIG, broker_folder, has_own_broker};
use crate::playwright::OwnProfile;

const USERS: &str = "mcp.lock";
const STARTER: &str = "starting.lock";
/// The configuration that Playwright MCP's options stand for.
const OPTIONS_CONFIG: &str = "mcp-options.toml";
/// A client's list of tools does not wait longer for a broker that is out of reach.
const ASK_TIMEOUT: Duration = Duration::from_secs(2);

/// Why options cannot make the policy: it is somebody's choice already, which they must not replace.
pub(super) fn obstacle_to_options(access: &Access, profile: &str) -> Option<String> {
    if !has_own_broker(access) {
        return Some("The policy is in the configuration of the broker and its hosts.".into());
    }

    let home = &access.home;
    let file = ConfigFile::from_environment().path(home);
    let is_untouched = match &file {
        Some(file) => {
            let first = FIRST_CONFIG.parse::<toml::Table>().ok();
            countersign_proto::config::read(file).ok() == first
        }
        None => !broker_folder(home).exists(),
    };
    let file = file.unwrap_or_else(|| home.path().join("config.toml"));
    (!is_untouched || profile != "default")
        .then(|| format!("The policy of this home belongs in {}.", file.display()))
}

/// Completes once no MCP server is left. The lock is then kept until this process ends, so that a
/// server which starts meanwhile waits, and starts a new `up`.
pub async fn until_unused(home: &Home) -> Result<()> {
    lock(home, USERS, File::lock).await.map(std::mem::forget)
}

pub(super) struct Connector {
    pub access: Access,
    pub allow: Vec<String>,
    pub own_profile: Option<OwnProfile>,
    pub using: OnceCell<File>,
}

impl Connector {
    /// Whether the profile lets script run, as far as can be told without starting a broker.
    pub async fn evaluates(&self, profile: &str) -> bool {
        let asked = async { self.access.agent().await?.targets().await };
        if let Ok(Ok(answer)) = tokio::time::timeout(ASK_TIMEOUT, asked).await {
            let mut profiles = answer.targets.iter().flat_map(|it| &it.profiles);
            return profiles.any(|it| it.name == profile && it.evaluate);
        }

        let config = match &self.own_profile {
            Some(own) => countersign_broker::Config::parse(&own.config),
            None => ConfigFile::from_environment().for_broker(&self.access.home),
        };
        config.is_ok_and(|it| it.profiles.get(profile).is_some_and(Profile::evaluates))
    }

    pub async fn start_if_local(&self) -> Result<()> {
        if has_own_broker(&self.access) {
            self.connect().await?;
        }
        Ok(())
    }

    pub async fn connect(&self) -> Result<Agent> {
        let access = &self.access;
        if !has_own_broker(access) {
            return access.agent().await;
        }
        self.using
            .get_or_try_init(|| lock(&access.home, USERS, File::lock_shared))
            .await?;
        let _alone = lock(&access.home, STARTER, File::lock).await?;
        let absent = match access.agent().await {
            Ok(agent) => return self.check_running(&agent).await.map(|()| agent),
            Err(absent) => absent,
        };
        // `up` also renews an expired identity, and leaves a port that another program has taken
        // since.
        if !matches!(
            absent.reason(),
            Reason::BrokerUnavailable | Reason::Unauthenticated
        ) {
            return Err(absent);
        }
        match self.start_up().await {
            Ok(()) => access.agent().await,
            Err(failure) if absent.reason() == Reason::BrokerUnavailable => Err(failure),
            Err(failure) => Err(Failure::new(absent.reason(), format!("{absent} {failure}"))),
        }
    }

    /// A broker that this server did not start knows nothing of its options.
    async fn check_running(&self, agent: &Agent) -> Result<()> {
        let Some(own) = &self.own_profile else {
            if !self.allow.is_empty() {
                tracing::warn!("A broker runs already, so --allow changes nothing.");
            }
            return Ok(());
        };

        let targets = agent.targets().await?.targets;
        if targets
            .iter()
            .flat_map(|it| &it.profiles)
            .any(|it| it.name == own.name)
        {
            return Ok(());
        }
        let why = format!(
            "A broker runs in this home already, with other settings than {}. Stop it, or set another \
             COUNTERSIGN_HOME, or write each set of options as a profile in config.toml.",
            own.sources
        );
        Err(Failure::new(Reason::Conflict, why))
    }

    async fn start_up(&self) -> Result<()> {
        let home = &self.access.home;
        let log_path = home.path().join("up.log");
        let failed = |why: &dyn std::fmt::Display| {
            let why = format!("Could not start `countersign up`. {why}");
            Failure::new(Reason::BrokerUnavailable, why)
        };
        let log = private_file().create(true).truncate(true).open(&log_path);
        let log = log.map_err(|error| unwritable(&log_path, &error))?;

        let program = std::env::current_exe().map_err(|error| failed(&error))?;
        let mut command = tokio::process::Command::new(program);
        command.args(["up", "--json", "--while-used"]);
        command.args(self.allow.iter().map(|origin| format!("--allow={origin}")));
        let file = ConfigFile::from_environment();
        // In a file, so that the home behaves the same under `up`, and a person can see why.
        if file.path(home).is_none() && !broker_folder(home).exists() {
            write_private(&home.path().join("config.toml"), FIRST_CONFIG.as_bytes())?;
        }
        if let Some(own) = &self.own_profile {
            // The file may have been edited since this server started.
            if let Some(why) = obstacle_to_options(&self.access, "default") {
                return Err(failed(&format!("{why} Remove {}.", own.sources)));
            }
            let path = home.path().join(OPTIONS_CONFIG);
            write_private(&path, own.config.as_bytes())?;
            command.arg("--config").arg(path);
        }
        let config = file.for_broker(home)?;
        if config.broker.listen == countersign_broker::Config::default().broker.listen {
            command.arg("--listen=127.0.0.1:0");
        }
        // In a process group of its own, it survives a client that ends this server's whole group.
        command.process_group(0);
        command.env("COUNTERSIGN_HOME", home.path());
        command.stdin(Stdio::null()).stdout(Stdio::piped());
        let mut up = command.stderr(log).spawn().map_err(|why| failed(&why))?;

        let mut said = String::new();
        if let Some(stdout) = up.stdout.take() {
            let mut stdout = BufReader::new(stdout);
            let _ =
                tokio::time::timeout(Duration::from_secs(40), stdout.read_line(&mut said)).await;
        }
        let said: serde_json::Value = serde_json::from_str(&said).unwrap_or_default();
        if said.get("ready").is_some() {
            return Ok(());
        }
        let _ = up.kill().await;
        let see_log = format!("See {}, and run `countersign doctor`.", log_path.display());
        let why = said["error"]["message"].as_str().unwrap_or(&see_log);
        Err(failed(&why))
    }
}

async fn lock(home: &Home, name: &str, take: fn(&File) -> std::io::Result<()>) -> Result<File> {
    private_folder(home.path())?;
    let path = home.path().join(name);
    let file = private_file().read(true).create(true).open(&path);
    let file = file.map_err(|error| unwritable(&path, &error))?;

    let taken = tokio::task::spawn_blocking(move || take(&file).map(|()| file)).await;
    let taken = taken.unwrap_or_else(|error| Err(error.into()));
    taken.map_err(|error| unwritable(&path, &error))
}
