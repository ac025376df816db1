//! `countersign mcp`: the MCP server, on standard input and output or on HTTP.

mod connector;
mod http;

use std::io::IsTerminal;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use countersign_client::mcp::{self, Connect};
use countersign_client::{Failure, Reason, Result};
use countersign_proto::files::private_folder;
use countersign_proto::identity::Role;
use tokio::sync::OnceCell;

pub use self::connector::until_unused;
use self::connector::{Connector, obstacle_to_options};
use super::Context;
use crate::local::host_folder;
use crate::output::{Exit, plain};
use crate::playwright::{self, OwnProfile};
use crate::signals::Stop;

#[derive(clap::Args)]
#[command(
    after_help = "It also takes Playwright MCP's options, such as --caps vision,pdf, --viewport-size, \
    --allowed-origins, --storage-state, --proxy-server and --config. See docs/playwright.md.\n\n\
    With --port PORT it serves HTTP, to agents with a token from `countersign token create`. --host and \
    --allowed-hosts go with that."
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
    http: http::Args,
    #[command(flatten)]
    playwright: playwright::Options,
}

pub async fn run(args: Args, Context { access, out }: &Context<'_>) -> Result<Exit> {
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
    let mut settings = given.settings(&args.allow, obstacle.as_deref())?;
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
    if let Some(listen) = settings.listen {
        let terms = http::Terms {
            options,
            extras: settings.extras,
            connector,
        };
        return http::serve(listen, args.http, terms, stop, out).await;
    }
    args.http.refuse_any()?;

    if std::io::stdin().is_terminal() {
        let hint = format!(
            "This waits for an MCP client on standard input; Ctrl-C stops. {}",
            mcp::SETUP
        );
        hint.lines().for_each(|line| out.remark(plain(line)));
    }
    settings.extras.evaluate = connector.evaluates(&options.profile).await;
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
