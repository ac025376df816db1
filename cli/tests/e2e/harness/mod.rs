//! What the tests start: a broker and a host as separate processes that share no folder, and a site
//! of their own.

mod lone_broker;
mod mcp;
mod orders;
mod process;
mod relay;
mod tls_front;

use std::path::{Path, PathBuf};

use countersign_client::{Admin, Agent, Approver, Connection, Credentials, Home, Session, action};
use serde_json::Value;
use tempfile::TempDir;
pub use testkit::{Site, TIMEOUT, eventually};

pub use self::lone_broker::LoneBroker;
pub use self::mcp::{Mcp, Reply};
pub use self::orders::Orders;
pub use self::process::{
    Ran, Service, browsers_under, command, descendants, is_running, kill, program, run,
    status_field,
};
pub use self::relay::Relay;
pub use self::tls_front::tls_front;

/// A page whose "Pay" button posts `paid` to the site.
pub const CHECKOUT: &str = "<h1>Checkout</h1><form method=post action=/record/paid><p id=total>Total: $10</p>\
    <input type=hidden name=to value=alice><input name=note aria-label=Note><button>Pay</button></form>";

pub struct Deployment {
    pub host: Service,
    pub broker: Service,
    pub site: Site,
    /// The broker's home, with the identities `agent`, `approver` and `admin`.
    pub home: Home,
    pub host_home: Home,
    /// The working folder of commands and MCP servers.
    pub work: PathBuf,
    /// The configuration file of both services.
    pub config: PathBuf,
    environment: Vec<(String, String)>,
    _folder: TempDir,
}

impl Deployment {
    /// Starts everything. The default profile reaches only the site; `settings` continues its table
    /// and may add others. `{site}` in it stands for the site's origin.
    pub async fn start(settings: &str) -> Self {
        Self::start_with(settings, &[]).await
    }

    /// The same, with environment variables for every process.
    pub async fn start_with(settings: &str, environment: &[(&str, &str)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let site = Site::start().await;
        let [home, host_home] = ["broker", "host"].map(|name| Home::at(folder.path().join(name)));
        let (work, config) = (
            folder.path().join("work"),
            folder.path().join("config.toml"),
        );
        std::fs::create_dir(&work).unwrap();
        write_config(&config, &site, settings);
        let environment: Vec<_> = environment
            .iter()
            .map(|(name, value)| ((*name).to_owned(), (*value).to_owned()))
            .collect();
        let broker = start_broker(&home, &config, "127.0.0.1:0", &environment).await;
        let host = start_host(
            &host_home,
            &config,
            &broker.address,
            &home.identity("host"),
            &environment,
        )
        .await;
        Self {
            host,
            broker,
            site,
            home,
            host_home,
            work,
            config,
            environment,
            _folder: folder,
        }
    }

    /// Rewrites the configuration file, as [`Self::start`] wrote it.
    pub fn configure(&self, settings: &str) {
        write_config(&self.config, &self.site, settings);
    }

    /// Kills the broker if it still runs, and starts it again at the same address.
    pub async fn restart_broker(&mut self) {
        self.broker.kill().await;
        self.broker = start_broker(
            &self.home,
            &self.config,
            &self.broker.address,
            &self.environment,
        )
        .await;
    }

    /// Kills the host if it still runs, and starts it again, dialling `broker`.
    pub async fn restart_host(&mut self, broker: &str) {
        self.host.kill().await;
        self.host = start_host(
            &self.host_home,
            &self.config,
            broker,
            &self.home.identity("host"),
            &self.environment,
        )
        .await;
    }

    pub async fn agent(&self) -> Agent {
        Agent::new(self.connect("agent").await)
    }

    pub async fn approver(&self) -> Approver {
        Approver::new(self.connect("approver").await)
    }

    pub async fn admin(&self) -> Admin {
        Admin::new(self.connect("admin").await)
    }

    pub async fn connect(&self, identity: &str) -> Connection {
        self.connect_through(&self.broker.address, identity).await
    }

    pub async fn connect_through(&self, address: &str, identity: &str) -> Connection {
        Connection::open(
            address,
            &Credentials::load(&self.home.identity(identity)).unwrap(),
        )
        .await
        .unwrap()
    }

    /// Issues another identity, and connects with it.
    pub async fn issue(&self, tenant: &str, role: &str, name: &str) -> Connection {
        self.json(&["identity", "issue", role, name, "--tenant", tenant])
            .await;
        self.connect(name).await
    }

    /// A new session of the default profile, on a page of the site with this body.
    pub async fn open(&self, html: &str) -> Session {
        let session = self.agent().await.open("default").await.unwrap();
        let _ = session
            .act(action::navigate(self.site.page("/page", html)))
            .await
            .unwrap()
            .succeeded()
            .unwrap();
        session
    }

    /// The command line, in the broker's home and the working folder.
    pub fn command(&self, arguments: &[&str]) -> tokio::process::Command {
        let mut command = command(&self.home, arguments);
        command
            .current_dir(&self.work)
            .envs(self.environment.iter().cloned());
        command
    }

    pub async fn run(&self, arguments: &[&str]) -> Ran {
        run(self.command(arguments), "").await
    }

    /// Runs a command with `--json`, which must succeed.
    pub async fn json(&self, arguments: &[&str]) -> Value {
        self.run(&[arguments, &["--json"]].concat())
            .await
            .succeeded()
            .json()
    }

    pub async fn mcp(&self, wait_approval: &str) -> Mcp {
        Mcp::start(self.command(&["mcp", "--wait-approval", wait_approval])).await
    }
}

/// How much a test does: `short`, unless the variable asks for its long form.
pub fn size(variable: &str, short: usize) -> usize {
    std::env::var(variable).map_or(short, |number| number.parse().unwrap())
}

/// The ref of an element in snapshot text.
pub fn ref_in(snapshot: &str, role: &str, name: &str) -> String {
    countersign_client::find_ref(snapshot, role, name)
        .unwrap_or_else(|| panic!("no {role} {name:?} in\n{snapshot}"))
        .into()
}

fn write_config(path: &Path, site: &Site, settings: &str) {
    let text = format!(
        "[profiles.default]\nnetwork = \"origins\"\norigins = [\"{{site}}\"]\n{settings}\n"
    );
    std::fs::write(path, text.replace("{site}", &site.origin)).unwrap();
}

async fn start_broker(
    home: &Home,
    config: &Path,
    address: &str,
    environment: &[(String, String)],
) -> Service {
    let mut broker = command(home, &["broker", "--listen", address, "--config"]);
    broker.arg(config).envs(environment.iter().cloned());
    Service::start(broker).await
}

async fn start_host(
    home: &Home,
    config: &Path,
    broker: &str,
    identity: &Path,
    environment: &[(String, String)],
) -> Service {
    let mut host = command(home, &["host", "--broker", broker, "--config"]);
    host.arg(config)
        .arg("--identity")
        .arg(identity)
        .envs(environment.iter().cloned());
    Service::start(host).await
}
