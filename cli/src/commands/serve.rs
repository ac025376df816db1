//! The long-running commands: `up`, `broker` and `host`.

use std::net::SocketAddr;

use countersign_broker::{Broker, Profile};
use countersign_client::{Home, Result};
use countersign_proto::identity::Role;
use serde_json::json;
use tokio::signal::unix::Signal;

use super::Context;
use crate::local::{self, ConfigFile, Local};
use crate::output::{COMMAND, Exit, FAINT, Output, styled};
use crate::signals::{self, Stop};
use crate::telemetry::logs_are_json;

#[derive(clap::Args)]
pub struct BrokerArgs {
    #[command(flatten)]
    config: ConfigFile,
    /// Where the broker listens. Port 0 picks a free one
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// Also let the default profile reach this origin, such as http://localhost:3000. May be
    /// repeated
    #[arg(long, value_name = "ORIGIN")]
    allow: Vec<String>,
}

#[derive(clap::Args)]
pub struct UpArgs {
    #[command(flatten)]
    broker: BrokerArgs,
    /// Stop once no MCP server uses it. `countersign mcp` starts it this way
    #[arg(long, hide = true)]
    while_used: bool,
    /// Stop when standard input ends, so as not to outlive the program that started it
    #[arg(long)]
    while_stdin: bool,
}

#[derive(clap::Args)]
pub struct HostArgs {
    #[command(flatten)]
    config: ConfigFile,
    #[command(flatten)]
    joining: super::pairing::JoinArgs,
}

impl BrokerArgs {
    fn config(&self, home: &Home) -> Result<countersign_broker::Config> {
        let mut config = self.config.for_broker(home)?;
        for origin in &self.allow {
            config.allow(origin)?;
        }
        let address = self.listen.unwrap_or(config.broker.listen);
        local::listen_on(&mut config, address);
        Ok(config)
    }
}

pub async fn up(args: UpArgs, context: &Context<'_>) -> Result<Exit> {
    let home = &context.access.home;
    let (mut stop, reloads) = (Stop::listen()?, signals::reloads()?);
    let broker = args.broker.config(home)?;
    let mut host = args.broker.config.for_host(home)?;
    if broker.profiles.values().any(Profile::is_attached) {
        host.config.attached.get_or_insert_default();
    }
    let local = Local::start(home, broker, host).await?;
    announce(context.out, &local.broker, local.address);
    let hint = |task: &str, command: &str| {
        let line = styled(FAINT, format!("{task:22}")).styled(COMMAND, command);
        context.out.remark(line);
    };
    if !context.out.is_json() && !logs_are_json() && !args.while_used {
        hint("Decide in a terminal", "countersign review");
        hint("Drive a browser", "countersign open https://example.com");
        hint("Connect an agent", "countersign mcp");
    }
    let ended = tokio::select! {
        () = stop.requested() => Ok(Exit::Done),
        () = reload_when_told(&local.broker, reloads) => Ok(Exit::Done),
        unused = super::mcp::until_unused(home), if args.while_used => unused.map(|()| Exit::Done),
        () = end_of_stdin(), if args.while_stdin => Ok(Exit::Done),
        failure = local.host.ended() => Err(failure),
    };
    unless_told_again(&mut stop, local.stop()).await;
    ended
}

pub async fn broker(args: BrokerArgs, context: &Context<'_>) -> Result<Exit> {
    let home = &context.access.home;
    let (mut stop, reloads) = (Stop::listen()?, signals::reloads()?);
    let (broker, address) = local::start_broker(home, args.config(home)?).await?;
    announce(context.out, &broker, address);
    tokio::select! {
        () = stop.requested() => {}
        () = reload_when_told(&broker, reloads) => {}
    }
    unless_told_again(&mut stop, broker.shutdown()).await;
    Ok(Exit::Done)
}

pub async fn host(args: HostArgs, Context { out, access }: &Context<'_>) -> Result<Exit> {
    let config = args.config.for_host(&access.home)?;
    args.joining.ensure_joined(access).await?;
    let (mut stop, address) = (Stop::listen()?, access.address_for(Role::Host)?);
    let identity = access.identity_folder(Role::Host);
    let host = local::start_host(&access.home, config, address.clone(), &identity).await?;

    let announce = async {
        host.connected().await;
        out.say(format!("ready {address}"));
        out.value(&json!({ "ready": address }));
        std::future::pending().await
    };
    let ended = tokio::select! {
        () = stop.requested() => Ok(Exit::Done),
        () = announce => Ok(Exit::Done),
        failure = host.ended() => Err(failure),
    };
    unless_told_again(&mut stop, host.shutdown()).await;
    ended
}

fn announce(out: &Output, broker: &Broker, address: SocketAddr) {
    let console = broker.console_url().map(|url| url.to_string());
    out.say(format!("ready {address}"));
    out.value(&json!({ "ready": address, "console": console }));
    signals::tell_systemd_ready();
    if let Some(url) = console.filter(|_| !out.is_json() && !logs_are_json()) {
        let signing_in = styled(FAINT, format!("{:22}", "Decide in a browser"))
            .styled(COMMAND, "countersign console");
        out.remark(signing_in.styled(FAINT, format!(" signs you in to {url}")));
    }
}

async fn end_of_stdin() {
    let _ = tokio::io::copy(&mut tokio::io::stdin(), &mut tokio::io::sink()).await;
}

async fn reload_when_told(broker: &Broker, mut reloads: Signal) {
    while reloads.recv().await.is_some() {
        match broker.reload_policy().await {
            Ok(changed) => tracing::info!(?changed, "reloaded the policy"),
            Err(failure) => tracing::error!("The policy is unchanged. {failure}"),
        }
    }
}

/// A second signal cuts a clean stop short. That is as safe as a crash.
async fn unless_told_again(stop: &mut Stop, stopping: impl Future) {
    tokio::select! {
        _ = stopping => {}
        () = stop.requested() => {}
    }
}
