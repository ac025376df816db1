//! How an identity comes to a machine: `pair` makes a token, and `join` or `host --join` spends it.

use std::io::Read;
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use countersign_client::{Connection, Credentials, Failure, Reason, Result, v1};
use countersign_proto::identity::{Role, check_name};
use countersign_proto::json::to_value;
use countersign_proto::renewal::FIRST_AUTHORITY_FILE;
use countersign_proto::time::{system_time, to_wire};
use serde_json::json;

use super::Context;
use super::fleet::{Tenant, date, member_role};
use crate::access::Access;
use crate::card::roughly;
use crate::output::{COMMAND, Exit, FAINT, GOOD, WARY, counted, styled};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a token with which another machine joins this broker
    Pair(PairArgs),
    /// Spend a join token on an identity for this machine. The key is made here, and stays here
    Join {
        /// What `countersign pair` printed, or - to read it from standard input
        #[arg(env = "COUNTERSIGN_JOIN_TOKEN", hide_env_values = true)]
        token: String,
        /// What a host calls itself if the token names none [default: this machine's name]
        #[arg(long)]
        name: Option<String>,
        /// Replace the identity that is here
        #[arg(long)]
        force: bool,
    },
    /// Ask the broker whom it takes an identity for, and renew the certificate if that is due
    Whoami,
}

#[derive(clap::Args)]
pub struct PairArgs {
    #[arg(value_parser = member_role(), default_value = "host")]
    role: Role,
    /// The name of the identity. A host without one names itself
    name: Option<String>,
    /// The broker as the other machine reaches it [default: its `names`, or else its own addresses]
    #[arg(long, value_name = "HOST:PORT")]
    address: Option<String>,
    /// How many hosts may join with it
    #[arg(long, default_value_t = 1, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    uses: u32,
    /// How long it can be used
    #[arg(long, default_value = "5m", value_parser = countersign_proto::duration::parse, value_name = "DURATION")]
    lifetime: Duration,
    /// Make a token useless instead. `countersign identities` lists the ids
    #[arg(long, value_name = "TOKEN_ID", conflicts_with_all = ["role", "name", "address", "uses", "lifetime"])]
    withdraw: Option<String>,
    #[command(flatten)]
    tenant: Tenant,
}

/// The options with which `host` joins a broker.
#[derive(clap::Args)]
pub struct JoinArgs {
    /// Join with this token from `countersign pair`, unless this host has joined already; - reads
    /// standard input
    #[arg(
        long,
        env = "COUNTERSIGN_JOIN_TOKEN",
        hide_env_values = true,
        value_name = "TOKEN"
    )]
    join: Option<String>,
    /// What to call this host if the token names none [default: this machine's name]
    #[arg(long)]
    name: Option<String>,
}

impl Command {
    pub async fn run(self, context: &Context<'_>) -> Result<Exit> {
        match self {
            Self::Pair(args) => pair(args, context).await?,
            Self::Join { token, name, force } => join(&token, name, force, context).await?,
            Self::Whoami => whoami(context).await?,
        }
        Ok(Exit::Done)
    }
}

async fn pair(args: PairArgs, Context { out, access }: &Context<'_>) -> Result<()> {
    let fleet = args.tenant.fleet(access).await?;
    if let Some(token_id) = args.withdraw {
        fleet.withdraw(&token_id).await?;
        out.say(format!(
            "Withdrew {token_id}. Whoever has joined with it stays."
        ));
        out.value(&json!({ "withdrawn": token_id }));
        return Ok(());
    }
    let made = fleet.pair(v1::CreateJoinTokenRequest {
        role: args.role.to_string(),
        name: args.name.unwrap_or_default(),
        address: args.address.unwrap_or_default(),
        uses: args.uses,
        lifetime: Some(to_wire(args.lifetime)),
        ..Default::default()
    });
    let made = made.await?;
    out.value(&to_value(&made)?);
    out.say(&made.token);
    if out.is_json() {
        return Ok(());
    }

    let (uses, life) = (counted(args.uses as usize, "use"), roughly(args.lifetime));
    let at = made.addresses.join(" or ");
    out.hint(format!(
        "This secret is good for {uses} within {life}, at {at}."
    ));
    let command = if args.role == Role::Host {
        "countersign host --join TOKEN"
    } else {
        "countersign join TOKEN"
    };
    out.remark(styled(FAINT, "On the other machine, run ").styled(COMMAND, command));

    let is_loopback = |at: &String| at.parse().is_ok_and(|at: SocketAddr| at.ip().is_loopback());
    if made.addresses.iter().all(is_loopback) {
        let remedy = "For others, start the broker with --listen 0.0.0.0:7443.";
        out.remark(styled(WARY, "Only this machine can reach that address. ").plain(remedy));
    }
    Ok(())
}

async fn join(
    text: &str,
    name: Option<String>,
    force: bool,
    Context { out, access }: &Context<'_>,
) -> Result<()> {
    let token = read_token(text, access)?;
    let folder = access.identity_folder(token.role.parse()?);
    if !force && folder.join("cert.pem").exists() {
        return Err(occupied(&folder, "Add --force to replace it"));
    }

    let name = name.unwrap_or_else(machine_name);
    let joined = token.enroll(&name, &folder).await?;

    let identity = joined.principal().uri();
    let address = access.address_for(joined.principal().role)?;
    let (folder, expires) = (folder.display().to_string(), date(joined.expires()));
    out.line(styled(GOOD, "Joined ").plain(format!("{address} as {identity}.")));
    out.say(format!(
        "The identity is in {folder}, and renews itself while it is used."
    ));
    out.value(&json!({ "identity": identity, "broker": address, "folder": folder, "expire_time": expires }));
    Ok(())
}

async fn whoami(Context { out, access }: &Context<'_>) -> Result<()> {
    let roles = [Role::Agent, Role::Approver, Role::Admin, Role::Host];
    let role = access.first_at_hand(&roles).unwrap_or(Role::Agent);
    let address = access.address_for(role)?;
    let credentials = access.credentials(role)?;
    let known = Connection::open(&address, &credentials)
        .await?
        .identify()
        .await?;

    let (identity, expires) = (known.identity, date(system_time(known.expire_time)));
    out.say(format!("{identity} at {address}, until {expires}"));
    let folder = access.identity_folder(role).display().to_string();
    out.value(&json!({ "identity": identity, "broker": address, "folder": folder, "expire_time": expires }));
    Ok(())
}

impl JoinArgs {
    /// Gets the host its identity, if a token was given. A service restarts with the same command
    /// line, so a host that has joined keeps its name and spends nothing, unless its certificate
    /// has expired or been revoked.
    pub async fn ensure_joined(&self, access: &Access) -> Result<()> {
        let folder = access.identity_folder(Role::Host);
        let token = match self.join.as_deref().filter(|text| !text.is_empty()) {
            Some(text) => read_token(text, access)?,
            None if folder.exists() => return Ok(()),
            None => return Err(not_joined(&folder)),
        };
        if token.role != Role::Host.as_str() {
            return Err(Failure::invalid(format!(
                "That token is for the role {}, and is not spent. Use it with `countersign join`, or get a host's \
                 from `countersign pair host`.",
                token.role
            )));
        }

        let remedy = "To replace it, run `countersign join --force TOKEN`";
        let elsewhere = || occupied(&folder, remedy);
        let pins = |file| std::fs::read(folder.join(file)).is_ok_and(|ca| token.pins(&ca));
        if folder.join("cert.pem").exists() && !pins("ca.pem") && !pins(FIRST_AUTHORITY_FILE) {
            return Err(elsewhere());
        }
        let (name, unusable) = match Credentials::load(&folder) {
            Ok(held) if !would_give(&token, &held) => return Err(elsewhere()),
            Ok(held) => match revocation(&held, &access.address_for(Role::Host)?).await {
                // Under its old name, by which the broker keeps a revoked member of a pool out.
                Some(refusal) => (Some(held.principal().name.clone()), Some(refusal)),
                None => {
                    tracing::info!(identity = %held.principal(), "has joined already, so the token is not spent");
                    return Ok(());
                }
            },
            Err(failure) => (
                self.name.clone(),
                Some(failure).filter(|_| folder.join("cert.pem").exists()),
            ),
        };

        let name = name.unwrap_or_else(machine_name);
        match (token.enroll(&name, &folder).await, unusable) {
            (Ok(joined), _) => {
                tracing::info!(identity = %joined.principal(), "joined");
                Ok(())
            }
            (Err(failure), Some(cause)) if cause.message != failure.message => {
                Err(Failure::new(cause.reason(), format!("{cause}\n{failure}")))
            }
            (Err(failure), _) => Err(failure),
        }
    }
}

/// The token, with the address from `--broker` in place of its own.
fn read_token(text: &str, access: &Access) -> Result<v1::JoinToken> {
    let mut piped = String::new();
    if text == "-" {
        let read = std::io::stdin().take(16 << 10).read_to_string(&mut piped);
        read.map_err(|error| {
            let why = format!("Cannot read the token from standard input: {error}.");
            Failure::invalid(why)
        })?;
    }
    let mut token: v1::JoinToken = if text == "-" { &piped } else { text }.parse()?;
    if let Some(address) = access.named_broker() {
        token.addresses = vec![address.to_owned()];
    }
    Ok(token)
}

fn would_give(token: &v1::JoinToken, held: &Credentials) -> bool {
    let who = held.principal();
    who.role.as_str() == token.role
        && who.tenant == token.tenant
        && (token.name.is_empty() || who.name == token.name)
}

/// What the broker says if it has revoked the identity. A broker that is away has said nothing.
async fn revocation(held: &Credentials, address: &str) -> Option<Failure> {
    let asked = async { Connection::open(address, held).await?.identify().await };
    let answer = tokio::time::timeout(Duration::from_secs(15), asked).await;
    let refusal = answer.ok()?.err()?;
    (refusal.details.get("cause")? == "revoked").then_some(refusal)
}

fn not_joined(folder: &Path) -> Failure {
    let why = format!(
        "This host has no identity in {}. Get a token from `countersign pair` on the broker's machine, and run \
         `countersign host --join TOKEN`.",
        folder.display()
    );
    Failure::new(Reason::Unauthenticated, why)
}

fn occupied(folder: &Path, remedy: &str) -> Failure {
    let holder =
        Credentials::load(folder).map(|held| format!("the identity {}", held.principal().uri()));
    let holder = holder.unwrap_or_else(|_| "an identity".into());
    let why = format!(
        "{} holds {holder} already, so the token is not spent. {remedy}; or keep both, with --identity NAME.",
        folder.display()
    );
    Failure::new(Reason::Conflict, why)
}

/// Empty if it would not do as a name, and then the broker picks one.
fn machine_name() -> String {
    let node = rustix::system::uname();
    let full_name = node.nodename().to_str().unwrap_or_default();
    let name = full_name.split('.').next().unwrap_or_default();
    check_name("host", name).map_or(String::new(), |()| name.to_owned())
}
