//! The commands with which an admin sees and restricts identities, hosts and tenants.

use std::time::{Duration, SystemTime};

use clap::builder::{NonEmptyStringValueParser as Filled, PossibleValuesParser, TypedValueParser};
use countersign_client::{Failure, Fleet, Reason, Result, v1};
use countersign_proto::identity::Role;
use countersign_proto::json::to_value;
use countersign_proto::time::system_time;
use serde_json::json;

use super::Context;
use crate::access::Access;
use crate::output::{Exit, FAINT, Output, counted, styled};

#[derive(clap::Args)]
pub struct Tenant {
    /// The tenant [default: the admin's own]
    #[arg(long, value_name = "NAME", value_parser = Filled::new())]
    tenant: Option<String>,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the hosts, with their load, versions and labels
    Hosts(Tenant),
    /// Give a host no new sessions. Those that it has go on
    Drain {
        host: String,
        /// Wait this long for its last session to end, and fail if one is left
        #[arg(long, value_parser = countersign_proto::duration::parse, value_name = "DURATION")]
        wait: Option<Duration>,
        /// Give it sessions again
        #[arg(long, conflicts_with = "wait")]
        undo: bool,
        #[command(flatten)]
        tenant: Tenant,
    },
    /// List the identities that the broker knows, and the join tokens that can still be used
    Identities(Tenant),
    /// Shut an identity out, and end its streams and sessions at once
    Revoke {
        #[arg(value_parser = member_role())]
        role: Role,
        name: String,
        #[command(flatten)]
        terms: Terms,
        #[command(flatten)]
        tenant: Tenant,
    },
    /// List the tenants
    Tenants,
    /// Shut a whole tenant out, and end its streams and sessions at once
    Suspend {
        #[arg(value_parser = Filled::new())]
        tenant: String,
        #[command(flatten)]
        terms: Terms,
    },
    /// Close every session of an owner. Each option that is given must match
    CloseSessions(CloseArgs),
}

#[derive(clap::Args)]
pub struct Terms {
    /// Why, for the audit log
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Even if the broker has never seen that name
    #[arg(long)]
    force: bool,
    /// Lift it. Certificates from before a revocation stay refused
    #[arg(long, conflicts_with_all = ["reason", "force"])]
    undo: bool,
}

/// An empty value, as from a variable that is not set, would match everything, so none is taken.
#[derive(clap::Args)]
pub struct CloseArgs {
    /// The name in the agent's certificate
    #[arg(long, value_name = "NAME", value_parser = Filled::new())]
    agent: Option<String>,
    /// The owner's actor_id: the person for whom the agent acts
    #[arg(long, value_name = "NAME", value_parser = Filled::new())]
    actor: Option<String>,
    /// The owner's agent_id
    #[arg(long, value_name = "ID", value_parser = Filled::new())]
    agent_id: Option<String>,
    /// The owner's session_key
    #[arg(long, value_name = "KEY", value_parser = Filled::new())]
    session_key: Option<String>,
    /// The owner's execution_id
    #[arg(long, value_name = "ID", value_parser = Filled::new())]
    execution_id: Option<String>,
    /// Tells the owner why
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    #[command(flatten)]
    tenant: Tenant,
}

impl Tenant {
    pub async fn fleet(&self, access: &Access) -> Result<Fleet> {
        let tenant = self.tenant.as_deref().unwrap_or_default();
        Ok(access.admin().await?.fleet(tenant))
    }
}

impl Command {
    pub async fn run(self, Context { out, access }: &Context<'_>) -> Result<Exit> {
        match self {
            Self::Hosts(tenant) => hosts(&tenant.fleet(access).await?.hosts().await?, out)?,
            Self::Drain {
                host,
                wait,
                undo,
                tenant,
            } => drain(&tenant.fleet(access).await?, &host, !undo, wait, out).await?,
            Self::Identities(tenant) => {
                identities(tenant.fleet(access).await?.identities().await?, out)?
            }
            Self::Revoke {
                role,
                name,
                terms,
                tenant,
            } => revoke(&tenant.fleet(access).await?, role, &name, terms, out).await?,
            Self::Tenants => tenants(access.admin().await?.tenants().await?, out)?,
            Self::Suspend { tenant, terms } => {
                suspend(&access.admin().await?.fleet(&tenant), &tenant, terms, out).await?;
            }
            Self::CloseSessions(args) => close_sessions(args, access, out).await?,
        }
        Ok(Exit::Done)
    }
}

/// The roles that an admin can pair or revoke.
pub fn member_role() -> impl TypedValueParser<Value = Role> {
    PossibleValuesParser::new(["host", "agent", "approver", "admin"])
        .try_map(|role| role.parse::<Role>())
}

pub fn date(time: SystemTime) -> String {
    humantime::format_rfc3339_seconds(time).to_string()
}

fn hosts(hosts: &[v1::Host], out: &Output) -> Result<()> {
    out.value(&hosts.iter().map(to_value).collect::<Result<_>>()?);
    if hosts.is_empty() {
        out.say("No host has joined. `countersign pair` makes a token for one.");
        return Ok(());
    }
    let row = |host: &v1::Host| {
        let info = host.info.clone().unwrap_or_default();
        let (state, load) = match (&host.info, host.draining) {
            (None, false) => ("away", host.sessions.to_string()),
            (None, true) => ("away, draining", host.sessions.to_string()),
            (Some(_), false) => ("ready", format!("{}/{}", host.sessions, info.capacity)),
            (Some(_), true) => ("draining", format!("{}/{}", host.sessions, info.capacity)),
        };
        let label = |(key, value)| format!("{key}={value}");
        let labels = info.labels.iter().map(label).collect::<Vec<_>>().join(",");
        [
            host.name.clone(),
            state.into(),
            info.target,
            load,
            info.version,
            info.browser,
            info.isolation,
            labels,
        ]
    };
    let heading = [
        "HOST",
        "STATE",
        "TARGET",
        "SESSIONS",
        "VERSION",
        "BROWSER",
        "ISOLATION",
        "LABELS",
    ];
    out.table(heading, hosts.iter().map(row));
    Ok(())
}

async fn drain(
    fleet: &Fleet,
    name: &str,
    draining: bool,
    wait: Option<Duration>,
    out: &Output,
) -> Result<()> {
    let mut host = fleet.set_draining(name, draining).await?;
    let left = |host: &v1::Host| counted(host.sessions as usize, "session");
    if let Some(wait) = wait.filter(|_| host.sessions > 0) {
        out.hint(format!("Waiting for {} to end.", left(&host)));
        let start = std::time::Instant::now();
        while host.sessions > 0 {
            if start.elapsed() >= wait {
                let left = left(&host);
                let why = format!("The host {name} is draining, and still has {left}. Wait again.");
                return Err(Failure::new(Reason::Timeout, why));
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
            // A host that is revoked meanwhile leaves the list, and its sessions have ended.
            let hosts = fleet.hosts().await?;
            let listed = hosts.into_iter().find(|listed| listed.name == name);
            host = listed.unwrap_or_else(|| v1::Host {
                name: name.into(),
                ..Default::default()
            });
        }
    }

    let left = left(&host);
    out.say(match host.sessions {
        _ if !draining => format!("The host {name} takes sessions again."),
        0 => format!("The host {name} has no session and gets none, so it can be stopped."),
        _ => format!("The host {name} gets no new sessions. It still has {left}."),
    });
    out.value(&to_value(&host)?);
    Ok(())
}

fn identities(listed: v1::ListIdentitiesResponse, out: &Output) -> Result<()> {
    out.value(&to_value(&listed)?);
    let rows = listed.identities.into_iter().map(|identity| {
        let expires = identity.expire_time.map(|time| system_time(Some(time)));
        let state = match expires {
            _ if identity.revoked => "revoked",
            Some(time) if time < SystemTime::now() => "expired",
            Some(_) | None => "admitted",
        };
        let expires = expires.map(date).unwrap_or_default();
        [identity.role, identity.name, state.into(), expires]
    });
    out.table(["ROLE", "NAME", "STATE", "EXPIRES"], rows);
    if !listed.tokens.is_empty() {
        out.blank();
        let rows = listed.tokens.into_iter().map(|token| {
            let uses = token.uses_left.to_string();
            let expires = date(system_time(token.expire_time));
            [token.token_id, token.role, token.name, uses, expires]
        });
        out.table(["TOKEN", "ROLE", "NAME", "USES LEFT", "EXPIRES"], rows);
    }
    Ok(())
}

async fn revoke(fleet: &Fleet, role: Role, name: &str, terms: Terms, out: &Output) -> Result<()> {
    let answer = if terms.undo {
        let identity = Some(fleet.reinstate(role.as_str(), name).await?);
        out.say(format!(
            "{role}/{name} is admitted with a certificate issued after its revocation."
        ));
        v1::RevokeIdentityResponse {
            identity,
            ended_sessions: 0,
        }
    } else {
        let (reason, force) = (terms.reason.unwrap_or_default(), terms.force);
        let answer = fleet.revoke(role.as_str(), name, &reason, force).await?;
        let ended = counted(answer.ended_sessions as usize, "session");
        out.say(format!("Revoked {role}/{name}, which ended {ended}."));
        answer
    };
    out.value(&to_value(&answer)?);
    Ok(())
}

fn tenants(tenants: Vec<v1::TenantStatus>, out: &Output) -> Result<()> {
    out.value(&tenants.iter().map(to_value).collect::<Result<_>>()?);
    let rows = tenants.into_iter().map(|tenant| {
        let state = if tenant.suspended {
            "suspended"
        } else {
            "active"
        };
        let (hosts, sessions) = (tenant.hosts.to_string(), tenant.sessions.to_string());
        [tenant.name, state.into(), hosts, sessions]
    });
    out.table(["TENANT", "STATE", "HOSTS", "SESSIONS"], rows);
    Ok(())
}

async fn suspend(fleet: &Fleet, tenant: &str, terms: Terms, out: &Output) -> Result<()> {
    let ended = if terms.undo {
        fleet.resume().await?;
        out.say(format!(
            "The tenant {tenant} is admitted again. Start its hosts."
        ));
        0
    } else {
        let reason = terms.reason.unwrap_or_default();
        let ended = fleet.suspend(&reason, terms.force).await?;
        let sessions = counted(ended as usize, "session");
        out.say(format!("Suspended {tenant}, which ended {sessions}."));
        ended
    };
    out.value(&json!({ "tenant": tenant, "suspended": !terms.undo, "ended_sessions": ended }));
    Ok(())
}

async fn close_sessions(args: CloseArgs, access: &Access, out: &Output) -> Result<()> {
    let agent = args.agent.unwrap_or_default();
    let reason = args.reason.unwrap_or_default();
    let owner = v1::Owner {
        actor_id: args.actor.unwrap_or_default(),
        agent_id: args.agent_id.unwrap_or_default(),
        session_key: args.session_key.unwrap_or_default(),
        execution_id: args.execution_id.unwrap_or_default(),
    };

    let fleet = args.tenant.fleet(access).await?;
    let closed = fleet.close_sessions(&agent, owner, &reason).await?;
    out.say(format!("Closed {}.", counted(closed.len(), "session")));
    closed.iter().for_each(|id| out.line(styled(FAINT, id)));
    out.value(&json!({ "session_ids": closed }));
    Ok(())
}
