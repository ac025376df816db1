//! `countersign mcp`, and the local `up` that it starts if there is none.
//!
//! Each MCP server holds a shared lock on one file in the home. An `up` that one of them started
//! waits for the exclusive lock, so it serves them all and ends with the last, however that one
//! ends.

use std::fs::File;
use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use countersign_client::mcp::{self, Connect};
use countersign_client::{Agent, Failure, Home, Reason, Result};
use countersign_proto::files::{private_file, private_folder, unwritable, write_private};
use countersign_proto::identity::Role;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::sync::OnceCell;

use super::Context;
use crate::access::Access;
use crate::local::{ConfigFile, broker_folder, has_own_broker, host_folder};
use crate::output::{Exit, plain};
use crate::playwright::{self, OwnProfile};
use crate::signals::Stop;

const USERS: &str = "mcp.lock";
const STARTER: &str = "starting.lock";
const FIRST_CONFIG: &str = r#"[profiles.default]
# The agent acts freely, and you are asked once for each thing that would change a site.
approval = "write"
"#;
/// The configuration that Playwright MCP's options stand for.
const OPTIONS_CONFIG: &str = "mcp-options.toml";

#[derive(clap::Args)]
#[command(
    after_help = "It also takes Playwright MCP's options, such as --caps vision,pdf, --viewport-size, \
    --allowed-origins, --storage-state, --proxy-server and --config. See docs/playwright.md."
)]
pub struct Args {
    /// The profile under which the browser runs
    #[arg(long, default_value = "default")]
    profile: String,
    /// How long a call waits for a person before it answers awaiting_approval
    #[arg(long, default_value = "45s", value_parser = countersign_proto::duration::parse, value_name = "DURATION")]
    wait_approval: Duration,
    /// A folder for uploads and downloads. May be repeated [default: the working folder and the
    /// client's roots]
    #[arg(long, value_name = "FOLDER")]
    root: Vec<PathBuf>,
    /// If this starts the local broker, let its default profile reach this origin. May be repeated
    #[arg(long, value_name = "ORIGIN")]
    allow: Vec<String>,
    #[command(flatten)]
    playwright: playwright::Options,
}

pub async fn run(args: Args, Context { access, out }: &Context<'_>) -> Result<Exit> {
    if std::io::stdin().is_terminal() {
        let hint = format!(
            "This waits for an MCP client on standard input; Ctrl-C stops. {}",
            mcp::SETUP
        );
        hint.lines().for_each(|line| out.remark(plain(line)));
    }
    let mut stop = Stop::listen()?;
    // An identity that is not there yet is made by `up`, and any other fault in it is reported on
    // first use.
    if let Some(role) = access.role_held(Role::Agent)
        && role != Role::Agent
    {
        let message = format!(
            "The MCP server takes only an agent's identity, and this one has the role {role}. Name another with --identity."
        );
        return Err(Failure::new(Reason::Denied, message));
    }
    for origin in &args.allow {
        countersign_broker::Config::default().allow(origin)?;
    }

    let obstacle = obstacle_to_options(access, &args.profile);
    let given = args
        .playwright
        .complete(|name| std::env::var(name).ok(), obstacle.is_some())?;
    let settings = given.settings(&args.allow, obstacle.as_deref())?;
    if let Some(OwnProfile {
        name,
        storage_state: Some(file),
        ..
    }) = &settings.profile
    {
        private_folder(access.home.path())?;
        countersign_host::Profiles::open(host_folder(&access.home))?.import(name, file)?;
    }

    let options = mcp::Options {
        profile: settings
            .profile
            .as_ref()
            .map_or(args.profile, |own| own.name.clone()),
        wait_approval: args.wait_approval,
        roots: args.root,
        forbidden: vec![
            access.home.path().to_owned(),
            access.identity_folder(Role::Agent),
        ],
    };
    let connector = Arc::new(Connector {
        access: access.clone(),
        allow: args.allow,
        own_profile: settings.profile,
        using: OnceCell::new(),
    });
    let connect: Connect = Box::new(move || {
        let connector = connector.clone();
        Box::pin(async move { connector.connect().await })
    });

    let transport = rmcp::transport::stdio_pipes();
    mcp::serve_with(
        transport,
        options,
        settings.extras,
        connect,
        stop.requested(),
    )
    .await?;
    Ok(Exit::Done)
}

/// Why options cannot make the policy: it is somebody's choice already, which they must not replace.
fn obstacle_to_options(access: &Access, profile: &str) -> Option<String> {
    if !has_own_broker(access) {
        return Some("The policy is in the configuration of the broker and its hosts.".into());
    }

    let home = &access.home;
    let file = ConfigFile::from_environment().path(home);
    let is_untouched = match &file {
        Some(file) => std::fs::read(file).is_ok_and(|text| text == FIRST_CONFIG.as_bytes()),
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

struct Connector {
    access: Access,
    allow: Vec<String>,
    own_profile: Option<OwnProfile>,
    using: OnceCell<File>,
}

impl Connector {
    async fn connect(&self) -> Result<Agent> {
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
