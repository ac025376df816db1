//! A broker and a host in this process, with their state in a home.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use countersign_broker::{Authority, Broker, Profile};
use countersign_client::{Credentials, Failure, Home, Reason, Result};
use countersign_host::{BrowserCheck, Host, Setup};
use countersign_proto::credentials::ADDRESS_FILE;
use countersign_proto::digest::sha256_hex;
use countersign_proto::files::{private_folder, write_private};
use countersign_proto::identity::{DEFAULT_TENANT, Role};
use countersign_proto::trust::share_authority;

use crate::access::Access;

/// What a new home gets as its `config.toml`.
pub const FIRST_CONFIG: &str = include_str!("../templates/config.toml");

pub fn broker_folder(home: &Home) -> PathBuf {
    home.path().join("broker")
}

/// A home with an address and no broker's folder was set up for a broker elsewhere.
pub fn has_own_broker(access: &Access) -> bool {
    let home = &access.home;
    access.is_local() && (broker_folder(home).exists() || !home.address_file().exists())
}

pub fn host_folder(home: &Home) -> PathBuf {
    home.path().join("host")
}

/// The configuration file: the one that was named, or else the home's if it has one.
#[derive(clap::Args, Clone)]
pub struct ConfigFile {
    /// The configuration file [default: config.toml in the home, if there is one]
    #[arg(long, env = "COUNTERSIGN_CONFIG", hide_env = true, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl ConfigFile {
    /// What a command gets that is not given `--config`.
    pub fn from_environment() -> Self {
        Self {
            config: std::env::var_os("COUNTERSIGN_CONFIG").map(PathBuf::from),
        }
    }

    pub fn path(&self, home: &Home) -> Option<PathBuf> {
        // A dangling link is a file that cannot be read, not the absence of a policy.
        let own =
            || Some(home.path().join("config.toml")).filter(|path| path.symlink_metadata().is_ok());
        self.config.clone().or_else(own)
    }

    pub fn for_broker(&self, home: &Home) -> Result<countersign_broker::Config> {
        match self.path(home) {
            Some(path) => countersign_broker::Config::load(&path),
            None => Ok(Default::default()),
        }
    }

    pub fn for_host(&self, home: &Home) -> Result<Setup> {
        match self.path(home) {
            Some(path) => Setup::load(&path),
            None => Ok(Default::default()),
        }
    }
}

/// Moves the broker to another address. Whoever lets the system pick that port gets a free one for
/// the console too, unless the configuration names it.
pub fn listen_on(config: &mut countersign_broker::Config, address: SocketAddr) {
    config.broker.listen = address;
    let usual = countersign_broker::Config::default().broker.console;
    if address.port() == 0
        && config.broker.console == usual
        && let Some(console) = &mut config.broker.console
    {
        console.set_port(0);
    }
}

/// Starts the broker, and leaves in the home what the other commands need to reach it.
pub async fn start_broker(
    home: &Home,
    config: countersign_broker::Config,
) -> Result<(Broker, SocketAddr)> {
    private_folder(home.path())?;
    let own_authority = config.broker.identity.is_none();
    if own_authority {
        refuse_if_joined(home)?;
    }
    // First, because it takes the lock that keeps a second broker from rewriting the identities and
    // the address.
    let broker = Broker::start(config, &broker_folder(home)).await?;
    let mut address = broker.address();
    match address.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
        _ => {}
    }
    if own_authority {
        let authority = Authority::open(&broker_folder(home))?;
        for role in [Role::Agent, Role::Approver, Role::Admin, Role::Host] {
            ensure_identity(&authority, role, home)?;
        }
    }
    write_private(&home.address_file(), format!("{address}\n").as_bytes())?;
    Ok((broker, address))
}

/// A broker puts its own identities where those of a joined one are, and commands would then reach
/// it unawares.
fn refuse_if_joined(home: &Home) -> Result<()> {
    let read = |path: PathBuf| std::fs::read_to_string(path).ok();
    let own = read(broker_folder(home).join("authority.pem")).unwrap_or_default();
    for role in Role::ALL {
        let folder = home.identity(role.as_str());
        if let (Some(address), Some(issuer)) =
            (read(folder.join(ADDRESS_FILE)), read(folder.join("ca.pem")))
            && !share_authority(own.as_bytes(), issuer.as_bytes())
        {
            let why = format!(
                "This home has joined the broker at {} as {role}, so no other starts in it. Join that broker in each \
                 role that you need, or set another COUNTERSIGN_HOME, or delete {}.",
                address.trim(),
                folder.display()
            );
            return Err(Failure::new(Reason::Conflict, why));
        }
    }
    Ok(())
}

/// An identity of another broker that was put under the same name is set aside, since its key
/// cannot be made again.
fn ensure_identity(authority: &Authority, role: Role, home: &Home) -> Result<()> {
    let folder = home.identity(role.as_str());
    let read = |file| std::fs::read(folder.join(file)).ok();
    let before = ["ca.pem", "cert.pem", "key.pem"].map(|file| (file, read(file)));
    let name = if role == Role::Host {
        "local"
    } else {
        role.as_str()
    };
    // Somebody has put an identity of their own here, with `join --force`.
    let chosen = |held: Credentials| {
        let who = held.principal();
        who.role == role && who.name != name && authority.has_issued(&held)
    };
    if Credentials::load(&folder).is_ok_and(chosen) {
        return Ok(());
    }
    authority.ensure(DEFAULT_TENANT, role, name, &folder)?;
    if let [(_, Some(issuer)), ..] = &before
        && !share_authority(&read("ca.pem").unwrap_or_default(), issuer)
    {
        let fingerprint: String = sha256_hex(issuer).chars().take(8).collect();
        let aside = home.identity(&format!("{role}-{fingerprint}"));
        for (file, content) in &before {
            if let Some(content) = content {
                write_private(&aside.join(file), content)?;
            }
        }
        let aside = aside.display();
        tracing::warn!("The identity {role} was from another CA. It is now in {aside}.");
    }
    Ok(())
}

pub async fn start_host(
    home: &Home,
    setup: Setup,
    broker: String,
    identity: &Path,
) -> Result<Host> {
    let check = BrowserCheck::begin_with(&setup);
    Host::start_after(check, host_options(home, setup.config, broker, identity)?).await
}

fn host_options(
    home: &Home,
    config: countersign_host::Config,
    broker: String,
    identity: &Path,
) -> Result<countersign_host::Options> {
    let credentials = Credentials::load(identity)?;
    private_folder(home.path())?;
    Ok(countersign_host::Options {
        config,
        state_dir: host_folder(home),
        broker,
        credentials,
    })
}

/// Both, joined by mutual TLS like any other pair.
pub struct Local {
    pub broker: Broker,
    pub host: Host,
    pub address: SocketAddr,
}

impl Local {
    /// Returns once a session can open.
    pub async fn start(
        home: &Home,
        broker: countersign_broker::Config,
        host: Setup,
    ) -> Result<Self> {
        let usual = broker.profiles.get("default");
        let check = BrowserCheck::begin_with(&host)
            .expecting_session(usual.is_some_and(Profile::takes_blank_browser));
        let (broker, address) = start_broker(home, broker).await?;
        let joined = async {
            let options = host_options(
                home,
                host.config,
                address.to_string(),
                &home.identity("host"),
            )?;
            let host = Host::start_after(check, options).await?;
            let failure = tokio::select! {
                _ = host.connected() => None,
                failure = host.ended() => Some(failure),
                () = tokio::time::sleep(Duration::from_secs(20)) => Some(Failure::new(
                    Reason::HostUnavailable,
                    format!("The host could not reach the broker at {address}. The log above says why."),
                )),
            };
            failure.map_or(Ok(host), Err)
        };
        match joined.await {
            Ok(host) => Ok(Self {
                broker,
                host,
                address,
            }),
            Err(failure) => {
                broker.shutdown().await;
                Err(failure)
            }
        }
    }

    /// The host goes first, while the broker can still record how its sessions and actions ended.
    pub async fn stop(self) {
        self.host.shutdown().await;
        self.broker.shutdown().await;
    }
}
